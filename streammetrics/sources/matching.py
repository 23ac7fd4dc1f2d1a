"""Find the files that marks are about, wherever rotation has taken them.

A mark belongs to a file's text and not to its name. Names, numbers and times only say which files
to try; a checksum decides.
"""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, cached_property

from streammetrics.sources import names
from streammetrics.sources.chunk import Mark
from streammetrics.sources.disk import Disk, File
from streammetrics.sources.files import Stream, is_object
from streammetrics.sources.folders import real
from streammetrics.sources.names import is_compressed
from streammetrics.sources.partitions import partition_of
from streammetrics.sources.text import holds_text

OLD = "a rotation from before the start"


def fingerprint(head: bytes) -> tuple[int, int]:
    return len(head), zlib.crc32(head)


def starts_as_marked(head: bytes, mark: Mark) -> bool:
    return fingerprint(head[: mark.first[0]]) == tuple(mark.first)


def has_rows(mark: Mark) -> bool:
    rowless = {(0, 0), fingerprint(mark.header or b"")}
    return not {tuple(mark.first), (mark.offset, mark.checksum)} <= rowless


def is_like(file: File, patterns: Collection[re.Pattern[str]]) -> bool:
    return not patterns or any(x.fullmatch(names.unpacked(file.name)) for x in patterns)


def _stays(file: File, mark: Mark) -> bool:
    """Whether an ignored file is not asked for now."""
    return not (file.listed and mark.ignored == OLD)


class Matching:
    """The file of each mark, and the marks brought up to date. `lost` ones have just lost theirs.

    `logs` has the keys of each log's marks, and `moved` the logs to which more has happened than
    growth. The files of `checked` keys were read by this process, and need only a quick check.
    Those of `held` keys are still open, so no other file can have their numbers.
    """

    def __init__(
        self,
        disk: Disk,
        before: Mapping[str, Mark],
        checked: Collection[str],
        held: Collection[str],
    ) -> None:
        self._open = {before[key].log for key in held}
        self.disk, self.before, self.marks, self._checked = disk, before, dict(before), checked
        self.files: dict[str, File] = {}
        self.keys: dict[File, str] = {}
        self.moved: set[str] = set()
        self.logs: dict[str, list[str]] = defaultdict(list)
        for key, mark in before.items():
            self.logs[mark.log].append(key)
        # Most files are where they were, so that only few are left to search among.
        self._spare_rotations = cache(lambda log: self._spare(disk.rotations(log)))
        self._spare_in = cache(lambda folder: self._spare(disk.in_folder(folder)))
        self.lost = self._find_all()

    def log_of(self, path: str) -> str:
        return names.log_of(path, self.logs)

    def _spare(self, files: list[File]) -> list[File]:
        return [file for file in files if file not in self.keys]

    def _find_all(self) -> list[str]:
        """Give each mark its file, and return the keys of those whose file has just gone."""
        counted = {key: mark for key, mark in self.before.items() if not mark.ignored}
        present = {key: mark for key, mark in counted.items() if not mark.gone}
        for key, mark in self.before.items():
            file = None if mark.gone else self.disk.at(mark.path)
            if file and file.stat == tuple(mark.stat) and (not mark.ignored or _stays(file, mark)):
                self._pair(key, file)
        left = [key for key in present if key not in self.files]
        left.sort(key=lambda key: -present[key].offset)  # A short text may start any file.
        for candidates in (self._same_file, self._relatives):
            for key in left:
                self._try(key, () if key in self.files else candidates(present[key]))
        for key in left:  # What follows the part that was read may have been mended.
            mark, file = present[key], self.disk.at(present[key].path)
            unread = not has_rows(mark._replace(first=(0, 0)))
            mendable = not (unread and (key in self._checked or self.disk.rotations(mark.log)))
            if key not in self.files and file and mendable and (mark.lines or not mark.offset):
                self._try(key, [file], mark._replace(first=(0, 0)))
        for key, mark in self.before.items():
            if mark.ignored and key not in self.files:
                self._find_ignored(key, mark)
        if any(file not in self.keys for file in self.disk.listed) or self.moved:
            for key in counted.keys() - present.keys():
                self._try(key, self._same_file(counted[key]))
                self._try(key, () if key in self.files else self._namesakes(counted[key]))
        return [key for key in left if key not in self.files]

    @cached_property
    def _unclaimed(self) -> Mapping[Hashable, list[File]]:
        """The listed files that are not as some mark left them, by number, times and name."""
        index: dict[Hashable, list[File]] = defaultdict(list)
        for file in self.disk.listed:
            if file not in self.keys:
                for clue in (file.stat[0], file.stat[1:], names.unpacked(file.name)):
                    index[clue].append(file)
        return index

    def _same_file(self, mark: Mark) -> Iterator[File]:
        """The file itself, under any name. A number alone may have passed to a new file."""
        number, size, modified = mark.stat

        def nearby() -> Iterator[File]:
            yield from filter(None, [self.disk.at(mark.path)])
            yield from self._unclaimed.get((size, modified), ())
            yield from self._unclaimed.get(number, ())
            yield from self._spare_rotations(mark.log)
            if not mark.gone:
                yield from self._spare_in(os.path.dirname(mark.path or mark.log))

        for file in nearby():
            grown = file.stat[0] == number != 0 and file.stat[1] > size
            untouched = file.is_as(mark.stat) and (file.stat[0] == number or size)
            if is_object(file.status) and self.log_of(file.path) != mark.log:
                continue  # Equal bytes have equal ETags, and may be other rows.
            if untouched or (grown and self._may_have_become(mark, file)):
                own = file.listed or self.log_of(file.path) == mark.log
                if own or mark.first[0] or mark.offset:
                    yield file

    def _may_have_become(self, mark: Mark, file: File) -> bool:
        """Whether more than its number, which is soon reused, ties a longer file to a mark."""
        named = f"{file.name}.".startswith(os.path.basename(mark.path or mark.log) + ".")
        rotated = self.log_of(file.path) == mark.log or self.disk.at(mark.log)
        return bool(named or rotated or not file.listed or mark.log in self._open)

    def _namesakes(self, mark: Mark) -> Iterator[File]:
        yield from filter(None, [self.disk.at(mark.path)])
        partition = partition_of(os.path.dirname(mark.log))
        for file in self._unclaimed.get(names.unpacked(os.path.basename(mark.path)), ()):
            if partition_of(os.path.dirname(file.path)) == partition:  # Or it holds other rows.
                yield file

    def _relatives(self, mark: Mark) -> Iterator[File]:
        """The files to which its text may have been copied, or compressed."""
        if not has_rows(mark):
            yield from filter(None, [self.disk.at(mark.path)])
            return
        spare = self._spare_rotations(mark.log)
        known = {tuple(self.before[key].stat) for key in self.logs[mark.log]} if spare else ()
        rotations = [
            file
            for file in spare
            if file.stat not in known
            and (not mark.rotated or is_compressed(file.path) != is_compressed(mark.path))
        ]
        yield from (file for file in rotations if file.stat[2] >= mark.stat[2])
        yield from self._namesakes(mark)
        yield from rotations
        if self.disk.at(mark.log):
            stem = os.path.splitext(os.path.basename(mark.log))[0]
            for file in self._spare_in(os.path.dirname(mark.path or mark.log)):
                akin = not mark.rotated or (file.name.startswith(stem) and is_compressed(file.path))
                if akin and file.stat[2] >= mark.stat[2]:
                    yield file

    def _try(self, key: str, files: Iterable[File], mark: Mark | None = None) -> None:
        for file in files:
            if file not in self.keys and self._holds(file, key, mark or self.before[key]):
                self._pair(key, file)
                return

    def _holds(self, file: File, key: str, mark: Mark) -> bool:
        if is_object(file.status) and file.is_as(mark.stat):
            return True
        if not starts_as_marked(self.disk.head(file), mark):
            return False
        if not mark.offset or file.is_as(mark.stat):
            return True
        if not mark.lines:  # It is columnar, and has no checksum.
            grown = not mark.finished and file.stat[1] > mark.stat[1]
            return bool(mark.first[0]) and (
                grown or is_compressed(file.path) > is_compressed(mark.path)
            )
        quick = key in self._checked and file.stat[0] == mark.stat[0] and mark.first[0] > 0
        try:
            with closing(
                Stream(file.path, self.disk.encoding, growing=True, remote=file.remote())
            ) as stream:
                return holds_text(stream, mark, quick=quick)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            return False

    def _pair(self, key: str, file: File) -> None:
        if file in self.keys:
            return
        mark = self.before[key]
        if file.stat != tuple(mark.stat):
            finished = mark.finished and file.is_as(mark.stat)
            first = fingerprint(self.disk.head(file))
            mark = mark._replace(stat=file.stat, first=first, finished=finished)
        if self.disk.at(mark.path) is not file:
            mark = mark._replace(path=real(file.path))
            self.moved.add(mark.log)
        rotated = self.disk.at(mark.log) is not file
        if (rotated, False) != (mark.rotated, mark.gone):
            mark = mark._replace(rotated=rotated, gone=False)
            self.moved.add(mark.log)
        self.marks[key], self.files[key], self.keys[file] = mark, file, key

    def _find_ignored(self, key: str, mark: Mark) -> None:
        for file in (self.disk.at(mark.path), *self.rotations(mark.log)):
            if file and file not in self.keys and _stays(file, mark):
                # Another writer's log may grow.
                same = file is self.disk.at(mark.path) and file.stat[0] == mark.stat[0]
                same = same and mark.ignored == OLD and names.may_be_own_log(file.name)
                same = same and starts_as_marked(self.disk.head(file), mark)
                if same or fingerprint(self.disk.head(file)) == tuple(mark.first):
                    self._pair(key, file)
                    return
        del self.marks[key]

    def rotations(self, log: str) -> list[File]:
        """Those of the usual names, and those named like the ones that were seen to be made."""
        own, patterns = os.path.basename(log), set()
        for key in self.logs.get(log, ()):
            mark = self.marks[key] if key in self.files else None
            if mark and mark.live and mark.rotated and self.log_of(mark.path) != log:
                folder, name = os.path.split(mark.path)
                just_now = not self.before[key].rotated and self.disk.at(log)
                if just_now or name.startswith(os.path.splitext(own)[0]):
                    patterns.add((folder, names.rotations_like(own, name)))
        alike = {
            file
            for folder, pattern in patterns
            for file in self._spare_in(folder)
            if is_like(file, [pattern])
        }
        return [*self._spare_rotations(log), *sorted(alike, key=lambda x: (x.stat[2], x.name))]
