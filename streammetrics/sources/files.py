"""Find log files, and read them as bytes of UTF-8, however they are compressed or encoded."""

import codecs
import errno
import glob
import os
import select
import stat
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

BLOCK = 4 << 20
SMALL = 1 << 17  # So few bytes are parsed sooner than another thread would take them over.
STDIN = "-"
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_SUFFIXES = frozenset(
    f".{suffix}"
    for kinds in ("csv tsv tab txt log json jsonl ndjson", "parquet pq arrow arrows feather ipc")
    for suffix in (*kinds.split(), "gz", "zst")
)
_EDGE, _MANY_COLUMNS = 256, 200


class LogFile(NamedTuple):
    """`key` tells it from all others of a replay. One that a pattern `matched` may be empty."""

    path: str
    key: str
    matched: bool = False
    alias: str = ""

    @property
    def name(self) -> str:
        return "standard input" if self.path == STDIN else self.alias or self.path

    def anchored(self) -> "LogFile":
        """The same file, under the same name, for a process with another working directory."""
        return self._replace(path=str(Path(self.path).absolute()), alias=self.name)

    @property
    def size(self) -> int | None:
        """None for what can be read only once, such as a pipe."""
        path = Path(self.path)
        return path.stat().st_size if self.path != STDIN and path.is_file() else None


def find_files(patterns: Iterable[str | LogFile]) -> list[LogFile]:
    """The files that paths, folders and globs stand for. Patterns match each file only once."""
    files, times = [], Counter[str]()
    for pattern in patterns:
        if isinstance(pattern, LogFile):
            files.append(pattern)
            continue
        path = Path(pattern).expanduser()
        named = pattern == STDIN or (path.exists() and not path.is_dir())
        for found in [pattern if pattern == STDIN else str(path)] if named else _matches(path):
            key = os.path.abspath(found)  # noqa: PTH100
            if named or not times[key]:
                files.append(LogFile(found, key + "+" * times[key], not named))
                times[key] += 1
    return files


def _matches(pattern: Path) -> list[str]:
    roots = [str(pattern)] if pattern.is_dir() else glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    found: list[str] = []
    for root in map(Path, sorted(roots)):
        found += map(str, _logs_in(root) if root.is_dir() else [root])
    if not found:
        reason = "no log files in this folder" if roots else "no such file"
        raise FileNotFoundError(errno.ENOENT, reason, str(pattern))
    return found


def _logs_in(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, it does not pass over a folder that cannot be read."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name[0] in "._" or entry.name == "lost+found":
            continue
        path = folder / entry.name
        if entry.is_dir(follow_symlinks=False):
            yield from _logs_in(path)
        elif entry.is_file() and _SUFFIXES & set(map(str.lower, path.suffixes or [".log"])):
            yield path


class Stream:
    """An open file. A `plain` one is on disk just as it is read, so it can be sought in.

    Each block has a cost for each of the `columns` that are wanted, so many make it larger.
    """

    def __init__(self, path: str, encoding: str, columns: int = 1) -> None:
        self._block = BLOCK if columns < _MANY_COLUMNS else 2 * BLOCK
        target = sys.stdin.fileno() if path == STDIN else path
        self.file = open(target, "rb", closefd=path != STDIN)  # noqa: SIM115
        status = os.fstat(self.file.fileno())
        self.stat = (status.st_ino, status.st_size, status.st_mtime_ns)
        self.regular = stat.S_ISREG(status.st_mode)
        self.start = self.file.peek(8)[:8]
        codec = next((name for x, name in _CODECS.items() if self.start.startswith(x)), None)
        self.compressed = codec is not None
        self._source: Any = pa.CompressedInputStream(self.file, codec) if codec else self.file
        self._ahead = b""
        if codec:
            self.start = self._ahead = self._source.read(8)
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
        self.plain = self.regular and not codec and not self._decoder
        self._first = self._last = b""
        self._waiting, self._piped = bool(self.start), 0

    def read_bytes(self) -> bytes | None:
        """The next bytes, not decoded; none at the end; None while a pipe has nothing to give."""
        if not (self.regular or self.compressed or os.name == "nt"):
            piped = self._read_pipe()
            self._piped += len(piped or b"")
            return piped
        data: bytes = self._ahead + self._source.read(self._block)
        self._ahead, self._piped = b"", self._piped + len(data)
        if not self.compressed:
            self._first = self._first or data[:_EDGE]
            self._last = data[-_EDGE:] or self._last
        return data

    def _read_pipe(self) -> bytes | None:
        pieces, size, deadline = [], 0, time.monotonic() + 0.2
        while size < self._block and (left := deadline - time.monotonic()) > 0:
            if self._waiting or select.select([self.file], [], [], left)[0]:
                self._waiting = False
                pieces.append(self.file.read1(1 << 16))
                size += len(pieces[-1])
                if not pieces[-1]:
                    break
        return b"".join(pieces) if pieces else None

    def read(self, *, growing: bool = False) -> bytes | None:
        """Like `read_bytes`, in UTF-8. A `growing` file may end inside a character."""
        data = self.read_bytes()
        if data is None or not self._decoder:
            return data
        text = self._decoder.decode(data, final=not data and not growing)
        return text.encode() or (None if data else b"")

    def read_at(self, offset: int, size: int) -> bytes:
        """Bytes as they are on disk now, leaving the position as it is."""
        return os.pread(self.file.fileno(), size, offset)

    def seek(self, offset: int) -> None:
        self.file.seek(offset)
        self._last = self.read_at(max(0, offset - _EDGE), min(offset, _EDGE))

    @property
    def position(self) -> int:
        return self.file.tell() if self.regular else self._piped

    def was_truncated(self) -> bool:
        """Whether what has been read is gone, even if new text has taken its place."""
        last = self.read_at(self.position - len(self._last), len(self._last))
        return last != self._last or self.read_at(0, len(self._first)) != self._first

    def was_replaced(self, path: str) -> bool:
        """Whether the path now leads to another file, to which the writer has moved."""
        try:
            status = Path(path).stat()
        except FileNotFoundError:
            return False
        return status.st_ino != self.stat[0] and status.st_size > 0

    def close(self) -> None:
        self.file.close()
