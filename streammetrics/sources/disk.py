"""The files around some logs, at one moment."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from streammetrics.core.stores import is_url
from streammetrics.sources import names
from streammetrics.sources.files import LogFile, head_of, identity, is_object, read_ahead, stamp
from streammetrics.sources.finding import Listing
from streammetrics.sources.folders import Folders, Status, join
from streammetrics.sources.remote import ObjectFile


@dataclass(eq=False)
class File:
    """A file, which is the same under any name. It is `listed` if a source gave it."""

    path: str
    stat: tuple[int, int, int]
    identity: Hashable
    status: Status
    listed: bool = False

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def remote(self) -> ObjectFile | None:
        return ObjectFile(self.path, self.status) if is_object(self.status) else None

    def is_as(self, stat: Sequence[int]) -> bool:
        """Whether it holds what a file with this `stat` did. An object tells by its version."""
        return self.stat[0] == stat[0] if is_object(self.status) else self.stat[1:] == (*stat[1:],)


class Disk:
    """The files as one survey sees them: each path and folder is looked at once."""

    def __init__(self, listing: Listing, encoding: str) -> None:
        self.encoding = encoding
        self.head = lru_cache(16)(partial(_head, encoding=encoding))
        self._files: dict[Hashable, File] = {}
        self._paths: dict[str, File | None] = {}
        self._logs_in = cache(partial(_by_log, listing.folders))
        self._rotations: dict[str, list[File]] = {}
        self.listed = [self._add(x.key, x.status) for x in listing.files if x.status]
        for file in self.listed:
            file.listed = True
        self._copies, self._folders = listing.copies, listing.folders

    def _add(self, path: str, status: Status) -> File:
        key = identity(path, status)
        file = self._paths[path] = self._files.setdefault(
            key, File(path, stamp(status), key, status)
        )
        return file

    def at(self, path: str) -> File | None:
        """A copy that was passed over stands for its original."""
        if (path := self._copies.get(path, path)) not in self._paths:
            self._paths[path] = None
            if (status := self._folders.find(path)) and stat.S_ISREG(status.st_mode):
                self._add(path, status)
        return self._paths[path]

    def heads(self, files: Collection[File]) -> Iterator[tuple[File, bytes]]:
        """Like `head` for each, without waiting for one object before asking for the next."""
        ahead = read_ahead(LogFile(file.path, "", status=file.status) for file in files)
        for file, log in zip(files, ahead, strict=True):
            yield (
                file,
                head_of(log.path, self.encoding, log.remote) if log.remote else self.head(file),
            )

    def names_of(self, log: str) -> list[str]:
        folder, own = os.path.split(log)
        return self._logs_in(folder).get(own, [])

    def _all(self, folder: str, found: Iterable[str]) -> list[File]:
        return list(filter(None, (self.at(join(folder, name)) for name in found)))

    def rotations(self, log: str) -> list[File]:
        """The files with the log's name and a number or date, oldest first."""
        if log not in self._rotations:
            folder, own = os.path.split(log)
            found = names.oldest_first({*self.names_of(log), own})
            self._rotations[log] = self._all(folder, (name for name in found if name != own))
        return self._rotations[log]

    def in_folder(self, folder: str) -> list[File]:
        return self._all(folder, (x for some in self._logs_in(folder).values() for x in some))

    def is_current(self, logs: Iterable[str]) -> bool:
        """Whether these logs and their rotations are still the files that were seen, and whole."""
        now = Disk(Listing(copies=self._copies), "")
        for log in (log for log in logs if not is_url(log)):  # Objects are read by version.
            seen, found = ([*filter(None, [x.at(log)]), *x.rotations(log)] for x in (self, now))
            if self.names_of(log) != now.names_of(log):
                return False
            if [x.identity for x in found] != [x.identity for x in seen]:
                return False
            if any(x.stat[1] < y.stat[1] for x, y in zip(found, seen, strict=True)):
                return False
        return True


def _head(file: File, encoding: str) -> bytes:
    try:
        return head_of(file.path, encoding, file.remote())
    except PermissionError:
        if file.listed:
            raise
        return b""  # It may be anything that lies beside a log.


def _by_log(folders: Folders, folder: str) -> dict[str, list[str]]:
    logs = defaultdict(list)
    # A file may be readable in a folder that is not.
    with suppress(PermissionError if is_url(folder) else OSError):
        for name in sorted(folders.listdir(folder)):
            if not name.startswith("."):
                logs[names.rotation(name)[0]].append(name)
    return logs
