"""What has happened to some logs since their marks were made: new files, and rows that are gone."""

import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from itertools import islice

from streammetrics.errors import InputError
from streammetrics.sources import names
from streammetrics.sources.chunk import Mark
from streammetrics.sources.compaction import compacted, rows_of
from streammetrics.sources.disk import Disk, File
from streammetrics.sources.files import HEAD, LogFile, is_object
from streammetrics.sources.finding import Listing
from streammetrics.sources.folders import absolute, is_within, real
from streammetrics.sources.matching import (
    OLD,
    Matching,
    fingerprint,
    has_rows,
    is_like,
    starts_as_marked,
)
from streammetrics.sources.names import COLUMNAR_SUFFIXES, is_compressed
from streammetrics.sources.partitions import Partition, partition_of

_COPY, _COUNTED = "a copy of a log that is read", "a rotation that was read as the log"
_MOST_NUMBERED = 99  # Larger numbers are no count of rotations.
_MOST_REREAD = 3


class Survey(Matching):
    """One look at the files. New ones get marks too, and `gaps` says where rows may be gone.

    `doubts` names new files that may repeat rows. `since` says when the marks were made.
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
        super().__init__(Disk(listing, encoding), before, checked, held)
        self.gaps: list[str] = []
        self.passed_over: dict[str, str] = {}
        self._listing, self._held, self._since = listing, held, since
        self._live = {mark.log for mark in before.values() if mark.live}
        self._check_listed()
        new = self._new_files()
        self.doubts = list(self._repeats(new))
        for key in self.lost:
            self._give_up(key, new.get(before[key].log, []))
        self.doubts += self._rewritten(new)
        for log, files in new.items():
            self._add_all(log, files)
        for key, file in self.files.items():
            if file.listed and self.marks[key].ignored:
                self.passed_over[file.path] = self.marks[key].ignored

    def is_current(self) -> bool:
        """Whether no log that has been rotated is in the midst of that, or was rotated again."""
        return self.disk.is_current({x.log for x in self.marks.values() if x.live} & self.moved)

    def _check_listed(self) -> None:
        """Refuse marks of files that are still there, or were in a table, and no longer count."""
        left = {key: self.marks[key] for key, file in self.files.items() if not file.listed}
        passed = {absolute(path): path for path in self._listing.passed_over if left}
        for key, mark in (left | {key: self.before[key] for key in self.lost}).items():
            for root in self._listing.tables if mark.offset else ():
                if is_within(real(mark.path or mark.log), root):
                    raise InputError(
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
                raise InputError(
                    f"the checkpoint is of {mark.log}, which is no longer among the files",
                    "name it too, or delete the checkpoint to start again",
                )

    def _new_files(self) -> dict[str, list[File]]:
        """By log, and oldest first, the files without a mark that are listed or are rotations."""
        new: dict[str, list[File]] = defaultdict(list)
        for file in self.disk.listed:
            if file not in self.keys:
                new[file.path if file.path in self.logs else self.log_of(file.path)].append(file)
        for log in self._live | {log for log, files in new.items() if self.disk.at(log) in files}:
            for file in reversed(self.rotations(log)):
                # One that is being compressed has two files.
                halfway = is_compressed(file.path) and self.disk.at(names.unpacked(file.path))
                if not (file in self.keys or file.listed or halfway):
                    new[log].insert(0, file)
        return new

    def _repeats(self, new: Mapping[str, list[File]]) -> Iterator[str]:
        """A file that starts as a lost one did may be that one grown, or several joined, or new."""
        lost = {tuple(self.before[key].first): key for key in self.lost if key not in self._held}
        sizes = sorted({size for size, _ in lost})
        logs = {file: log for log, files in new.items() for file in files} if lost else {}
        for file, head in self.disk.heads(logs):
            log, checksum = logs[file], 0
            for start, end in zip([0, *sizes], sizes, strict=False):
                checksum = zlib.crc32(head[start:end], checksum)
                if not (key := lost.get((end, checksum))):
                    continue
                mark = self.before[key]
                longer = len(head) > end or (end == HEAD and file.stat[1] != mark.stat[1])
                has_text = mark.lines and has_rows(mark)
                moved = is_object(file.status) and file.is_as(mark.stat) and has_rows(mark)
                if moved or (
                    longer and has_text and mark.log != log and self._holds(file, key, mark)
                ):
                    yield (
                        f"{file.path} starts with all the rows of {mark.path}, which is gone, "
                        "so they may count twice"
                    )

    def _rewritten(self, new: Mapping[str, list[File]]) -> Iterator[str]:
        """A compaction, or a job that is run again, replaces files with others of new names.

        Those may come before the old ones go, or after, and may hold their rows in any order.
        """
        gone = {key: x for key, x in self.marks.items() if x.gone and x.offset and not x.replaced}
        lost, fresh = set(self.lost), {file for files in new.values() for file in files}
        for search in (self._later_files, self._with_their_rows) if lost or fresh else ():
            for key, path in search(dict(gone), lost, fresh) if gone else ():
                if mark := gone.pop(key, None):
                    self.marks[key] = mark._replace(replaced=True)
                    yield (
                        f"{mark.path or mark.log} is gone and may have been rewritten as "
                        f"{path}, so its rows may count twice"
                    )

    def _later_files(
        self, gone: Mapping[str, Mark], lost: set[str], fresh: set[File]
    ) -> Iterator[tuple[str, str]]:
        """In a partition any later file is suspect, and elsewhere a columnar one."""
        folders: dict[str, list[File]] = defaultdict(list)
        for file in self.disk.listed:
            folders[os.path.dirname(file.path)].append(file)

        @cache
        def latest(folder: str, any_format: bool) -> File | None:
            files = sorted(folders.get(folder, ()), key=lambda x: (x in fresh, x.stat[2]))[::-1]
            suspects = (x for x in files if any_format or names.suffix(x.name) in COLUMNAR_SUFFIXES)
            return next(suspects, None)

        for key, mark in gone.items():
            if self.disk.at(mark.log if mark.lines else mark.path):
                continue  # It was rotated, or has changed.
            partitioned = _is_partition(os.path.dirname(mark.log))
            for file in filter(None, (latest(x, partitioned) for x in _around(mark.log))):
                if file in fresh or (key in lost and file.stat[2] >= mark.stat[2]):
                    yield key, file.path

    def _with_their_rows(
        self, gone: Mapping[str, Mark], lost: set[str], fresh: set[File]
    ) -> Iterator[tuple[str, str]]:
        """Plain logs are deleted as they age, so a later one is suspect only for what it holds."""
        partitions: dict[Partition, set[str]] = defaultdict(set)
        for key, mark in self.marks.items():
            partitions[partition_of(os.path.dirname(mark.log))].add(key)
        logs, listed = {mark.log for mark in gone.values()}, defaultdict(list)
        for file in sorted(self.disk.listed, key=lambda x: -x.stat[2]):
            if self.log_of(file.path) not in logs:
                listed[partition_of(os.path.dirname(file.path))].append(file)
        for partition, keys in partitions.items():
            if not (marks := {key: gone[key] for key in sorted(keys & gone.keys())}):
                continue
            files, just_gone = listed[partition], sorted(lost & marks.keys())
            known = self._longer_files(files, [marks[key] for key in just_gone])
            suspects = [*(x for x in files if x in fresh), *islice(known, _MOST_REREAD)]
            opened = (LogFile(file.path, "", status=file.status) for file in suspects)
            rest = keys - marks.keys() - {self.keys.get(file) for file in suspects}
            others = [self.marks[key] for key in rest]
            yield from compacted(marks, just_gone, opened, others, self.disk.encoding)

    def _longer_files(self, files: list[File], lost: list[Mark]) -> Iterator[File]:
        """Those that were read before, and have grown or are long enough to have joined others."""
        since = min((mark.stat[2] for mark in lost), default=0)
        fewest = min(map(rows_of, lost), default=0)
        for file in files if lost else ():
            mark = self.marks.get(self.keys.get(file, ""))
            later = mark and not mark.ignored and file.stat[2] >= since
            if mark and later and (not mark.finished or rows_of(mark) >= 2 * fewest):
                yield file

    def _give_up(self, key: str, new: list[File]) -> None:
        """A mark's file is nowhere. Its rows stay, and so does the mark, in case it comes back."""
        mark = self.before[key]
        self.moved.add(mark.log)
        if key in self._held:
            self.marks[key] = mark._replace(path="", rotated=True)
            return
        self.marks[key] = mark._replace(gone=True, replaced=False)
        successor = self.disk.at(mark.path)
        shifted = mark.rotated and self.disk.at(mark.log) and not self._is_in_place(mark.log)
        if successor and successor not in self.keys and not shifted:
            self.gaps.append(f"{mark.path} has changed {self._since}, and has no copy beside it")
            self._drop_short_copy(mark, successor, new)
        elif not mark.finished and mark.stat[1]:
            self.gaps.append(f"{mark.path or mark.log} was deleted before it was read to its end")

    def _drop_short_copy(self, mark: Mark, successor: File, new: list[File]) -> None:
        """Rows may be read between a log's copying and its truncation. The copy then has fewer."""
        if successor.stat[0] == mark.stat[0] and new and new[0] is not successor and mark.offset:
            head = self.disk.head(new[0])
            if len(head) < min(mark.offset, HEAD) or starts_as_marked(head, mark):
                self._add(mark.log, new.pop(0), _COPY)

    def _is_in_place(self, log: str) -> bool:
        """Whether the log has not been rotated since the last survey, as far as can be told."""
        file = self.disk.at(log)
        mark = self.before.get(self.keys.get(file, "")) if file else None
        return bool(file and mark and (has_rows(mark) or file.stat == tuple(mark.stat)))

    def _add_all(self, log: str, files: list[File]) -> None:
        before = {key: self.before[key] for key in self.logs.get(log, ())}
        # Checkpoints of 0.3.0 have no marks for old rotations, nor for those that it followed.
        migrated = any(mark.live and mark.header is None for mark in before.values())
        since = max((mark.stat[2] + (mark.header is None) for mark in before.values()), default=0)
        rotated = bool(before) and not self._is_in_place(log)
        last = [self.files[k] for k, x in before.items() if k in self.files and not x.rotated]
        # Once a log has been seen to move, only files that are named alike are its rotations.
        moved = (self.marks[key] for key, x in before.items() if x.live and key in self.marks)
        seen = {os.path.basename(mark.path) for mark in moved if mark.rotated and mark.path}
        patterns = {names.rotations_like(os.path.basename(log), name) for name in seen}
        added = []
        for file in files:
            if file in self.keys:
                continue
            old = file.stat[2] < since
            if file is not self.disk.at(log) and any(self._is_copy(file, x, log) for x in last):
                self._add(log, file, _COPY)
            elif migrated and file.listed and old and not names.may_be_own_log(file.name):
                self._add(log, file, _COUNTED)
            elif file.listed or (rotated and not old and is_like(file, patterns)):
                added.append(self._add(log, file))
            else:
                self._add(log, file, OLD)
        self._check_none_missed(log, before, [self.files[key] for key in added])

    def _is_copy(self, file: File, source: File, log: str) -> bool:
        """A log has a copy just before it is truncated. A later rotation is never one."""
        written = self.before[self.keys[source]].stat if is_compressed(source.path) else source.stat
        earlier = source is self.disk.at(log) or file.stat[2] < written[2]
        return earlier and self.disk.head(source).startswith(self.disk.head(file))

    def _add(self, log: str, file: File, ignored: str = "") -> str:
        live, key = self.disk.at(log) is file, f"{file.stat[2]} {file.path}"
        while key in self.marks or key in self.before:
            key += "+"
        later = is_object(file.status) and not ignored  # Its start is noted when it is read.
        self.marks[key] = Mark(
            file.stat,
            first=fingerprint(b"" if later else self.disk.head(file)),
            path=real(file.path),
            log=log,
            live=live,
            rotated=not live,
            ignored=ignored,
        )
        self.files[key], self.keys[file] = file, key
        self.moved.add(log)
        return key

    def _check_none_missed(self, log: str, before: Mapping[str, Mark], added: list[File]) -> None:
        """Look for rotations that were both made and deleted since the last survey."""
        for key, mark in before.items():
            if mark.rotated or mark.gone or mark.ignored or not (file := self.files.get(key)):
                continue
            others = before.keys() - {key}
            # Any file passes for one without rows, so only older ones can show that none is missed.
            unsure = not has_rows(mark) and file.stat[0] != mark.stat[0] and set(added) - {file}
            if unsure and others and not others & self.files.keys():
                self.gaps.append(f"{log} was rotated more often than its rotations are kept")
            last = names.rotation_number(file.name) if self.log_of(file.path) == log else None
            if last is None or last > _MOST_NUMBERED:
                continue
            numbers = {x: names.rotation_number(x.name) or 0 for x in self.disk.rotations(log)}
            newer = [number for x, number in numbers.items() if x in added]
            older = [number for x, number in numbers.items() if x not in added]
            rising = max(newer, default=0) > last or min(older, default=last) < last
            between = range(last, max(newer, default=0)) if rising else range(1, last)
            if missed := set(between) - set(numbers.values()):
                self.gaps.append(f"rotation {min(missed)} of {log} was deleted before it was read")


def _around(path: str) -> Iterator[str]:
    """A file's folder, and those of which that is a partition."""
    yield (folder := os.path.dirname(path))
    if _is_partition(folder):
        yield from _around(folder)


def _is_partition(folder: str) -> bool:
    return "=" in os.path.basename(folder)
