"""Which files count. One rule serves folders and globs, and each file counts once."""

import errno
import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from streammetrics.core.stores import is_url
from streammetrics.sources import names, tables
from streammetrics.sources.files import STDIN, LogFile, head_of, identity
from streammetrics.sources.filters import Filter
from streammetrics.sources.folders import (
    Folders,
    Status,
    absolute,
    from_parts,
    is_within,
    join,
    normal,
    parts_of,
    real,
)
from streammetrics.sources.names import HIDDEN, some_of
from streammetrics.sources.partitions import Partition, Pruning, partition_of

_BACKUP = "a backup or temporary file"
_WILD = re.compile(r"[*?[]")
_EVERYTHING = ("**",)


@dataclass
class Listing:
    """The files that count, why others do not, and the real paths of the tables among them."""

    files: list[LogFile] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # The key of each one's original.
    tables: list[str] = field(default_factory=list)
    missing: list[FileNotFoundError] = field(default_factory=list)
    is_fixed: bool = True  # Whether every source is one file.
    folders: Folders = field(default_factory=Folders)

    def check(self, known: Collection[str] = (), *, follow: bool = False) -> "Listing":
        """Refuse a source that gave no file, unless it gave `known` ones or may yet give some."""
        for error in self.missing:
            source = absolute(error.filename)
            searched = self.folders.isdir(source) or bool(_WILD.search(error.filename))
            searched = searched or (follow and is_url(source))  # A store has no empty folders.
            inside = (is_within(path, source) for path in known)
            if not ((searched and (follow or known)) or any(inside)):
                raise error
        return self


def find_files(
    sources: Iterable[str | LogFile],
    *,
    suffixes: Collection[str] = names.LOG_SUFFIXES,
    outputs: Iterable[str] = (),
    where: Sequence[Filter] = (),
) -> Listing:
    """The files that paths, folders and globs stand for. The caller's `outputs` match none.

    A partition that the filters in `where` rule out is not listed, and is not passed over either.
    """
    search, given = _Search(suffixes, outputs, where), list(sources)
    folders = search.listing.folders
    try:
        folders.stat_ahead(normal(x) for x in given if is_url(x) and not _WILD.search(x))
        for source in given:
            if isinstance(source, LogFile):
                search.listing.files.append(source)
            else:
                search.add(source, alone=len(given) == 1)
    finally:
        folders.cancel()
    search.drop_copies()
    return search.listing


class _Search:
    def __init__(
        self, suffixes: Collection[str], outputs: Iterable[str], where: Sequence[Filter]
    ) -> None:
        self.listing, self._suffixes = Listing(), {"", *suffixes}
        self._outputs = set(map(absolute, outputs))
        self._folders, self._pruning = self.listing.folders, Pruning(where)
        self._commits = tables.Commits(self._folders)
        self._counted: dict[Hashable, LogFile] = {}
        self._outside_tables: set[str] = set()
        # These are about the source at hand.
        self._source, self._matches = "", 0
        self._entered: set[tuple[Hashable, Sequence[str]]] = set()
        self._links: deque[tuple[str, Sequence[str], str]] = deque()

    def add(self, source: str, *, alone: bool) -> None:
        """A file that is not `alone` may be from a shell's glob."""
        path = source if source == STDIN else normal(source)
        self._source, self._matches, self._entered = path, 0, set()
        before = len(self.listing.passed_over)
        status = None if source == STDIN else self._folders.find(path)
        is_folder = status and stat.S_ISDIR(status.st_mode)
        if source == STDIN:
            self._count(path, None, matched=False)
        elif is_folder:
            self._enter(path, _EVERYTHING)
        elif status:
            if alone:
                self._count(path, status, matched=False)
            else:
                self._count_if_current(path, status, matched=False)
        elif _WILD.search(path):
            parts = parts_of(path)
            fixed = next(i for i, part in enumerate(parts) if _WILD.search(part))
            self._visit(from_parts(parts[:fixed]), parts[fixed:], "")
        self.listing.is_fixed &= source == STDIN or bool(status and not self._entered)
        while self._links:  # They come last, so that a file counts under its own name.
            self._visit(*self._links.popleft())
        if not self._matches:
            reason = "no log files in this folder" if is_folder else "no such file"
            if passed := dict(list(self.listing.passed_over.items())[before:]):
                reason = f"none of its files counts; passed over {some_of(passed)}"
            self.listing.missing.append(FileNotFoundError(errno.ENOENT, reason, path))

    def _visit(self, path: str, rest: Sequence[str], pattern: str) -> None:
        """A path whose name has matched `pattern`, and below which `rest` is to match."""
        try:
            status = self._folders.stat(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            if os.path.islink(path):
                self.listing.passed_over[path] = "a broken link"
            return
        if stat.S_ISDIR(status.st_mode):
            self._enter(path, rest or _EVERYTHING)
        elif not rest and not (self._outputs and absolute(path) in self._outputs):
            if reason := self._objection(os.path.basename(path), pattern, status):
                self.listing.passed_over[path] = reason
            else:
                self._count_if_current(path, status, matched=True)

    def _objection(self, name: str, pattern: str, status: Status) -> str | None:
        """Why a file does not count. A glob that spells out an ending asks for such files."""
        if not stat.S_ISREG(status.st_mode):
            return "not a regular file"
        if names.is_backup(name) and not names.is_backup(pattern.rstrip("*")):
            return _BACKUP
        suffix = names.suffix(name)
        spelt = pattern[-1] not in "*?]" or f".{suffix}" in pattern.lower()
        return None if spelt or suffix in self._suffixes else "another suffix"

    def _enter(self, folder: str, parts: Sequence[str]) -> None:
        place = (identity(folder, self._folders.stat(folder)), parts)
        if place in self._entered:
            if os.path.islink(folder):
                self.listing.passed_over[folder] = "a link to a folder that was read"
            return
        self._entered.add(place)
        if self._is_pruned(folder):
            self._matches += 1
            return
        first, rest = parts[0], parts[1:]
        self._folders.list_ahead([folder] if _WILD.search(first) else [])
        if parts == _EVERYTHING and (kind := tables.table_kind(folder, self._folders)):
            self._add_table(folder, kind)
        elif not _WILD.search(first):
            self._visit(join(folder, first), rest, first)
        else:
            # Unlike `glob`, this does not pass over a folder that cannot be read.
            entries = self._folders.scandir(folder)
            if first == "**" and rest:
                self._enter(folder, rest)
            matches = names.oldest_first(fnmatch.filter(entries, first))
            self._pruning.judge(partition_of(name) for name in matches)
            if is_url(folder):
                inside = (join(folder, name) for name in matches if not names.is_hidden(name))
                below = filter(self._folders.isdir, inside)
                self._folders.list_ahead(x for x in below if not self._is_pruned(x))
            for name in matches:
                self._consider(folder, name, entries[name], first, rest)

    def _is_pruned(self, folder: str) -> bool:
        return self._pruning.rules_out(partition_of(folder))

    def _consider(
        self, folder: str, name: str, is_link: bool, pattern: str, rest: Sequence[str]
    ) -> None:
        path = join(folder, name)
        if rest and not self._folders.isdir(path):
            return
        below = (pattern, *rest) if pattern == "**" and rest else rest
        if (names.is_hidden(name) and name[0] != pattern[0]) or name == "lost+found":
            self.listing.passed_over[path] = HIDDEN
        elif is_link:
            self._links.append((path, below, pattern))
        else:
            self._visit(path, below, pattern)

    def _add_table(self, folder: str, kind: str) -> None:
        root, files = real(folder), tables.current_files(folder, kind)
        self._pruning.judge(files.values())
        current = {path: x for path, x in files.items() if not self._pruning.rules_out(x)}
        self._matches += len(files) - len(current)
        self._folders.list_ahead(map(os.path.dirname, current))
        for path, partition in current.items():
            if is_within(path, root):
                path = join(folder, path[len(root) + 1 :])
            logged = (*partition_of(folder), *partition)
            self._count(path, self._folders.stat(path), matched=True, logged=logged)
        self.listing.tables.append(root)

    def _count_if_current(self, path: str, status: Status, *, matched: bool) -> None:
        self._refuse_table_file(path)
        if self._commits.lack(path):
            self.listing.passed_over[path] = "not committed by Spark's stream"
        else:
            self._count(path, status, matched=matched)

    def _refuse_table_file(self, path: str) -> None:
        if names.suffix(os.path.basename(path)) not in ("parquet", ""):
            return
        folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
        if folder not in self._outside_tables:
            parts = parts_of(real(folder))
            for above in (from_parts(parts[:depth]) for depth in range(len(parts), 0, -1)):
                known = above in self._outside_tables
                if not known and (kind := tables.table_kind(above, self._folders)):
                    raise tables.reaching_into(self._source, above, kind)
                self._outside_tables.add(above)
            self._outside_tables.add(folder)

    def _count(
        self, path: str, status: Status | None, *, matched: bool, logged: Partition | None = None
    ) -> None:
        self._matches += 1
        status = status if status and stat.S_ISREG(status.st_mode) else None
        file = LogFile(path, absolute(path), matched, status=status, logged=logged)
        if ("=" in path or logged) and self._pruning.rules_out(file.partition):
            return
        first = self._counted.setdefault(identity(path, status) if status else path, file)
        if first is file:
            self.listing.files.append(file)
        elif first.key != file.key:
            self.listing.passed_over[path] = f"the same file as {first.name}"
        elif not (matched or first.matched):
            self.listing.passed_over[file.name] = "named again"

    def drop_copies(self) -> None:
        """Those that only the other files show to be copies or backups."""
        files = {file.key: file for file in self.listing.files if file.status}
        named = (key for key, file in files.items() if not file.matched)
        backups = {key for key in named if names.is_backup(os.path.basename(key))}
        reasons: dict[str, str] = {}
        namesakes: dict[str, list[LogFile]] = {}
        for key, file in files.items():
            folder, name = os.path.split(key)
            if key in backups and len(backups) < len(files):
                if (
                    name.endswith("~")
                    or names.suffix(name.rpartition(".")[0]) in names.LOG_SUFFIXES
                ):
                    reasons[key] = _BACKUP
            elif (source := names.original(name)) != name:
                source = join(folder, source)
                namesakes.setdefault(source, [files[source]] if source in files else []).append(
                    file
                )
        for group in namesakes.values():
            group.sort(key=lambda x: (names.is_compressed(x.path), -(x.size or 0)))
            heads: dict[LogFile, bytes] = {}
            for file in group if len(group) > 1 else ():
                try:
                    head = head_of(file.path)
                except FileNotFoundError:  # Its compression has just ended.
                    continue
                # A copy may be unfinished, or from earlier. A log may just have been emptied.
                other = next((x for x in heads if heads[x].startswith(head)), None)
                if other and (file.key not in namesakes or b"\n" in head.strip()):
                    reasons[file.key] = f"a copy of {other.name}"
                    self.listing.copies[file.key] = other.key
                else:
                    heads[file] = head
        self.listing.files = [file for file in self.listing.files if file.key not in reasons]
        self.listing.passed_over |= {files[key].path: why for key, why in reasons.items()}
        for file in self.listing.files if self.listing.passed_over else ():
            if self.listing.passed_over.get(file.path) in (HIDDEN, _BACKUP, "another suffix"):
                del self.listing.passed_over[file.path]  # Another source has asked for it.
