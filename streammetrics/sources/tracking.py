"""Find the files that marks are about, wherever rotation has taken them, and the new ones.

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
from pathlib import Path

from streammetrics.sources import names
from streammetrics.sources.chunk import Mark
from streammetrics.sources.disk import Disk, File
from streammetrics.sources.files import HEAD, Stream
from streammetrics.sources.finding import Listing
from streammetrics.sources.names import is_compressed
from streammetrics.sources.text import holds_text

OLD, COPY = "a rotation from before the start", "a copy of a log that is read"
_MOST_NUMBERED = 99  # Larger numbers are no count of rotations.


def fingerprint(head: bytes) -> tuple[int, int]:
    return len(head), zlib.crc32(head)


def starts_as_marked(head: bytes, mark: Mark) -> bool:
    return fingerprint(head[: mark.first[0]]) == tuple(mark.first)


def _has_rows(mark: Mark) -> bool:
    rowless = {(0, 0), fingerprint(mark.header or b"")}
    return not {tuple(mark.first), (mark.offset, mark.checksum)} <= rowless


def _is_like(file: File, patterns: Collection[re.Pattern[str]]) -> bool:
    return not patterns or any(x.fullmatch(names.unpacked(file.name)) for x in patterns)


def _stays(file: File, mark: Mark) -> bool:
    """Whether an ignored file is not asked for now."""
    return not (file.listed and mark.ignored == OLD)


class Survey:
    """One look at the files. `marks` are the old ones brought up to date, and those of new files.

    `files` has the file of each mark that has one, and `gaps` says where rows may be gone.
    The files of `checked` keys were read by this process, and those of `held` ones are still open.
    """

    def __init__(
        self,
        listing: Listing,
        before: Mapping[str, Mark],
        encoding: str,
        checked: Collection[str],
        held: Collection[str],
        since: str,
    ) -> None:
        self.disk, self.marks = Disk(listing, encoding), dict(before)
        self.files: dict[str, File] = {}
        self.gaps: list[str] = []
        self.passed_over: dict[str, str] = {}
        self._moved: set[str] = set()  # The logs to which more has happened than growth.
        self._listing, self._before, self._encoding = listing, before, encoding
        self._checked, self._held, self._since = checked, held, since
        self._keys: dict[File, str] = {}
        self._logs: dict[str, list[str]] = defaultdict(list)
        for key, mark in before.items():
            self._logs[mark.log].append(key)
        self._live = {mark.log for mark in before.values() if mark.live}
        # Most files are where they were, so that only few are left to search among.
        self._spare_rotations = cache(lambda log: self._spare(self.disk.rotations(log)))
        self._spare_in = cache(lambda folder: self._spare(self.disk.in_folder(folder)))
        lost = self._find_all()
        self._check_listed(lost)
        new = self._new_files(lost)
        for key in lost:
            self._give_up(key, new.get(before[key].log, []))
        for log, files in new.items():
            self._add_all(log, files)
        for key, file in self.files.items():
            if file.listed and self.marks[key].ignored:
                self.passed_over[file.path] = self.marks[key].ignored

    def is_current(self) -> bool:
        """Whether no log that has been rotated is in the midst of that, or was rotated again."""
        return self.disk.is_current({x.log for x in self.marks.values() if x.live} & self._moved)

    def _spare(self, files: list[File]) -> list[File]:
        return [file for file in files if file not in self._keys]

    def _find_all(self) -> list[str]:
        """Give each mark its file, and return the keys of those whose file has just gone."""
        counted = {key: mark for key, mark in self._before.items() if not mark.ignored}
        present = {key: mark for key, mark in counted.items() if not mark.gone}
        for key, mark in self._before.items():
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
            unread = not _has_rows(mark._replace(first=(0, 0)))
            mendable = not (unread and (key in self._checked or self.disk.rotations(mark.log)))
            if key not in self.files and file and mendable and (mark.lines or not mark.offset):
                self._try(key, [file], mark._replace(first=(0, 0)))
        for key, mark in self._before.items():
            if mark.ignored and key not in self.files:
                self._find_ignored(key, mark)
        if any(file not in self._keys for file in self.disk.listed) or self._moved:
            for key in counted.keys() - present.keys():
                self._try(key, self._same_file(counted[key]))
                self._try(key, () if key in self.files else self._namesakes(counted[key]))
        return [key for key in left if key not in self.files]

    @cached_property
    def _unclaimed(self) -> Mapping[Hashable, list[File]]:
        """The listed files that are not as some mark left them, by number, times and name."""
        index: dict[Hashable, list[File]] = defaultdict(list)
        for file in self.disk.listed:
            if file not in self._keys:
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
            untouched = file.stat[1:] == (size, modified) and (file.stat[0] == number or size)
            if grown or untouched:
                own = file.listed or names.log_of(file.path, self._logs) == mark.log
                if own or mark.first[0] or mark.offset:
                    yield file

    def _namesakes(self, mark: Mark) -> Iterator[File]:
        yield from filter(None, [self.disk.at(mark.path)])
        yield from self._unclaimed.get(names.unpacked(os.path.basename(mark.path)), ())

    def _relatives(self, mark: Mark) -> Iterator[File]:
        """The files to which its text may have been copied, or compressed."""
        if not _has_rows(mark):
            yield from filter(None, [self.disk.at(mark.path)])
            return
        spare = self._spare_rotations(mark.log)
        known = {tuple(self._before[key].stat) for key in self._logs[mark.log]} if spare else ()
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
            if file not in self._keys and self._holds(file, key, mark or self._before[key]):
                self._pair(key, file)
                return

    def _holds(self, file: File, key: str, mark: Mark) -> bool:
        if not starts_as_marked(self.disk.head(file), mark):
            return False
        if not mark.offset or file.stat[1:] == tuple(mark.stat[1:]):
            return True
        if not mark.lines:  # It is columnar, and has no checksum.
            grown = not mark.finished and file.stat[1] > mark.stat[1]
            return bool(mark.first[0]) and (
                grown or is_compressed(file.path) > is_compressed(mark.path)
            )
        quick = key in self._checked and file.stat[0] == mark.stat[0] and mark.first[0] > 0
        try:
            with closing(Stream(file.path, self._encoding, growing=True)) as stream:
                return holds_text(stream, mark, quick=quick)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            return False

    def _pair(self, key: str, file: File) -> None:
        if file in self._keys:
            return
        mark = self._before[key]
        if file.stat != tuple(mark.stat):
            finished = mark.finished and file.stat[1:] == tuple(mark.stat[1:])
            first = fingerprint(self.disk.head(file))
            mark = mark._replace(stat=file.stat, first=first, finished=finished)
        if self.disk.at(mark.path) is not file:
            mark = mark._replace(path=os.path.realpath(file.path))
            self._moved.add(mark.log)
        rotated = self.disk.at(mark.log) is not file
        if (rotated, False) != (mark.rotated, mark.gone):
            mark = mark._replace(rotated=rotated, gone=False)
            self._moved.add(mark.log)
        self.marks[key], self.files[key], self._keys[file] = mark, file, key

    def _find_ignored(self, key: str, mark: Mark) -> None:
        for file in (self.disk.at(mark.path), *self._rotations(mark.log)):
            if file and file not in self._keys and _stays(file, mark):
                # Another writer's log may grow.
                same = file is self.disk.at(mark.path) and file.stat[0] == mark.stat[0]
                same = same and mark.ignored == OLD and names.may_be_own_log(file.name)
                same = same and starts_as_marked(self.disk.head(file), mark)
                if same or fingerprint(self.disk.head(file)) == tuple(mark.first):
                    self._pair(key, file)
                    return
        del self.marks[key]

    def _check_listed(self, lost: list[str]) -> None:
        """Refuse marks of files that are still there, or were in a table, and no longer count."""
        left = {key: self.marks[key] for key, file in self.files.items() if not file.listed}
        passed = {os.path.abspath(path): path for path in self._listing.passed_over if left}
        for key, mark in (left | {key: self._before[key] for key in lost}).items():
            for root in self._listing.tables if mark.offset else ():
                if Path(os.path.realpath(mark.path or mark.log)).is_relative_to(root):
                    raise ValueError(
                        f"{root}: rows that were counted have since been deleted or rewritten in "
                        "this Delta table, and cannot be taken back; start again, with a new "
                        "checkpoint if there is one"
                    )
            if key not in left or mark.ignored or (mark.rotated and mark.log in self._live):
                continue
            if path := passed.get(mark.log) or passed.get(mark.path):
                self.passed_over[path] = "but its rows are in the checkpoint"
                del self.files[key]
            else:
                raise ValueError(
                    f"the checkpoint is of {mark.log}, which is no longer among the files; "
                    "name it too, or delete the checkpoint to start again"
                )

    def _new_files(self, lost: list[str]) -> dict[str, list[File]]:
        """By log, and oldest first, the files without a mark that are listed or are rotations."""
        new: dict[str, list[File]] = defaultdict(list)
        for file in self.disk.listed:
            if file not in self._keys:
                new[
                    file.path if file.path in self._logs else names.log_of(file.path, self._logs)
                ].append(file)
        for log in self._live | {log for log, files in new.items() if self.disk.at(log) in files}:
            for file in reversed(self._rotations(log)):
                # One that is being compressed has two files.
                halfway = is_compressed(file.path) and self.disk.at(names.unpacked(file.path))
                if not (file in self._keys or file.listed or halfway):
                    new[log].insert(0, file)
        return new

    def _rotations(self, log: str) -> list[File]:
        """Those of the usual names, and those named like the ones that were seen to be made."""
        own, patterns = os.path.basename(log), set()
        for key in self._logs.get(log, ()):
            mark = self.marks[key] if key in self.files else None
            if mark and mark.live and mark.rotated and names.log_of(mark.path, self._logs) != log:
                folder, name = os.path.split(mark.path)
                just_now = not self._before[key].rotated and self.disk.at(log)
                if just_now or name.startswith(os.path.splitext(own)[0]):
                    patterns.add((folder, names.rotations_like(own, name)))
        alike = {
            file
            for folder, pattern in patterns
            for file in self._spare_in(folder)
            if _is_like(file, [pattern])
        }
        return [*self._spare_rotations(log), *sorted(alike, key=lambda x: (x.stat[2], x.name))]

    def _give_up(self, key: str, new: list[File]) -> None:
        """A mark's file is nowhere. Its rows stay, and so does the mark, in case it comes back."""
        mark = self._before[key]
        self._moved.add(mark.log)
        if key in self._held:
            self.marks[key] = mark._replace(path="", rotated=True)
            return
        self.marks[key] = mark._replace(gone=True)
        successor = self.disk.at(mark.path)
        shifted = mark.rotated and self.disk.at(mark.log) and not self._is_in_place(mark.log)
        if successor and successor not in self._keys and not shifted:
            self.gaps.append(f"{mark.path} has changed {self._since}, and has no copy beside it")
            self._drop_short_copy(mark, successor, new)
        elif not mark.finished and mark.stat[1]:
            self.gaps.append(f"{mark.path or mark.log} was deleted before it was read to its end")

    def _drop_short_copy(self, mark: Mark, successor: File, new: list[File]) -> None:
        """Rows may be read between a log's copying and its truncation. The copy then has fewer."""
        if successor.stat[0] == mark.stat[0] and new and new[0] is not successor and mark.offset:
            head = self.disk.head(new[0])
            if len(head) < min(mark.offset, HEAD) or starts_as_marked(head, mark):
                self._add(mark.log, new.pop(0), COPY)

    def _is_in_place(self, log: str) -> bool:
        """Whether the log has not been rotated since the last survey, as far as can be told."""
        file = self.disk.at(log)
        mark = self._before.get(self._keys.get(file, "")) if file else None
        return bool(file and mark and (_has_rows(mark) or file.stat == tuple(mark.stat)))

    def _add_all(self, log: str, files: list[File]) -> None:
        before = {key: self._before[key] for key in self._logs.get(log, ())}
        # Checkpoints of 0.3.0 have no marks for the rotations that were there from the start.
        since = max((mark.stat[2] + (mark.header is None) for mark in before.values()), default=0)
        rotated = bool(before) and not self._is_in_place(log)
        last = [self.files[k] for k, x in before.items() if k in self.files and not x.rotated]
        # Once a log has been seen to move, only files that are named alike are its rotations.
        moved = (self.marks[key] for key, mark in before.items() if mark.live)
        seen = {os.path.basename(mark.path) for mark in moved if mark.rotated and mark.path}
        patterns = {names.rotations_like(os.path.basename(log), name) for name in seen}
        added = []
        for file in files:
            if file in self._keys:
                continue
            if file is not self.disk.at(log) and any(self._is_copy(file, x, log) for x in last):
                self._add(log, file, COPY)
            elif file.listed or (rotated and file.stat[2] >= since and _is_like(file, patterns)):
                added.append(self._add(log, file))
            else:
                self._add(log, file, OLD)
        self._check_none_missed(log, before, [self.files[key] for key in added])

    def _is_copy(self, file: File, source: File, log: str) -> bool:
        """A log has a copy just before it is truncated. A later rotation is never one."""
        written = (
            self._before[self._keys[source]].stat if is_compressed(source.path) else source.stat
        )
        earlier = source is self.disk.at(log) or file.stat[2] < written[2]
        return earlier and self.disk.head(source).startswith(self.disk.head(file))

    def _add(self, log: str, file: File, ignored: str = "") -> str:
        live, key = self.disk.at(log) is file, f"{file.stat[2]} {file.path}"
        while key in self.marks or key in self._before:
            key += "+"
        self.marks[key] = Mark(
            file.stat,
            first=fingerprint(self.disk.head(file)),
            path=os.path.realpath(file.path),
            log=log,
            live=live,
            rotated=not live,
            ignored=ignored,
        )
        self.files[key], self._keys[file] = file, key
        self._moved.add(log)
        return key

    def _check_none_missed(self, log: str, before: Mapping[str, Mark], added: list[File]) -> None:
        """Look for rotations that were both made and deleted since the last survey."""
        for key, mark in before.items():
            if mark.rotated or mark.gone or mark.ignored or not (file := self.files.get(key)):
                continue
            others = before.keys() - {key}
            # Any file passes for one without rows, so only older ones can show that none is missed.
            unsure = not _has_rows(mark) and file.stat[0] != mark.stat[0] and set(added) - {file}
            if unsure and others and not others & self.files.keys():
                self.gaps.append(f"{log} was rotated more often than its rotations are kept")
            last = (
                names.rotation_number(file.name)
                if names.log_of(file.path, self._logs) == log
                else None
            )
            if last is None or last > _MOST_NUMBERED:
                continue
            numbers = {x: names.rotation_number(x.name) or 0 for x in self.disk.rotations(log)}
            newer = [number for x, number in numbers.items() if x in added]
            older = [number for x, number in numbers.items() if x not in added]
            rising = max(newer, default=0) > last or min(older, default=last) < last
            between = range(last, max(newer, default=0)) if rising else range(1, last)
            if missed := set(between) - set(numbers.values()):
                self.gaps.append(f"rotation {min(missed)} of {log} was deleted before it was read")
