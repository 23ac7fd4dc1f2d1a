"""Read a file as bytes of UTF-8, however it is compressed or encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import queue
import re
import stat
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple, TypeGuard

import pyarrow as pa

from streammetrics.core.stores import MOST_REQUESTS, ObjectStatus, is_url
from streammetrics.sources.folders import Status
from streammetrics.sources.partitions import Partition, partition_of
from streammetrics.sources.remote import MOST_AHEAD, PIECE, ObjectFile

BLOCK = 4 << 20
SMALL = 1 << 17  # So few bytes are parsed sooner than another thread would take them over.
HEAD = 1 << 16  # So many bytes tell one log from another.
STDIN = "-"
WHOLE = (0, 1)
_CODECS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: pa.input_stream(file, "zstd"),
    rb"BZh[1-9](?:1AY&|\x17rE8)": bz2.BZ2File,
    rb"\xfd7zXZ\0": lzma.LZMAFile,
}
_COMPRESSED = re.compile(b"|".join(b"(%b)" % start for start in _CODECS))
_EDGE, _MANY_COLUMNS = 256, 200
_PIPE_BYTES, _PIPE_SECONDS = 1 << 16, 0.2


class ChangedError(ValueError):
    """A file no longer holds what was read from it, or what was found in it."""

    def __init__(self) -> None:
        super().__init__("it was rotated or rewritten while it was read; run again")


class LogFile(NamedTuple):
    """`key` tells it from all others of a replay. One that a pattern `matched` may be empty.

    `status` is from when it was found. What can be read only once, such as a pipe, has none.
    `remote` is set by `read_ahead`. `logged` is the partition that a table's log gives it.
    A `part` (i, n) is the row groups that start in the i-th of n equal shares of the rows. A file
    without row groups is all in part 0.
    """

    path: str
    key: str
    matched: bool = False
    alias: str = ""
    status: Status | None = None
    remote: ObjectFile | None = None
    logged: Partition | None = None
    part: tuple[int, int] = WHOLE

    @property
    def partition(self) -> Partition:
        return partition_of(os.path.split(self.name)[0]) if self.logged is None else self.logged

    @property
    def name(self) -> str:
        return "standard input" if self.path == STDIN else self.alias or self.path

    def anchored(self) -> "LogFile":
        """The same file, under the same name, for a process with another working directory."""
        return self._replace(path=self.key, alias=self.name)

    @property
    def size(self) -> int | None:
        return self.status.st_size if self.status else None


def read_ahead(files: Iterable[LogFile]) -> Iterator[LogFile]:
    """The same files. Those in a store are being fetched, as are the next ones."""
    waiting, held = deque[tuple[LogFile, int]](), 0
    for file in files:
        remote = ObjectFile(file.path, file.status) if is_object(file.status) else None
        waiting.append((file._replace(remote=remote), remote.begin()) if remote else (file, 0))
        held += waiting[-1][1]
        while waiting and (len(waiting) > 2 * MOST_REQUESTS or not 0 < held < MOST_AHEAD * PIECE):
            held -= waiting[0][1]
            yield waiting.popleft()[0]
    while waiting:
        yield waiting.popleft()[0]


def contents(file: LogFile) -> bytes:
    """All the bytes of a small file that `read_ahead` gave, as they are stored."""
    if file.remote:
        return file.remote.twin().read()
    with io.FileIO(file.path) as opened:
        status = os.fstat(opened.fileno())
        if file.status and stamp(status) != stamp(file.status):
            raise ChangedError
        data = opened.read(status.st_size)
        return data if len(data) == status.st_size else data + opened.readall()


def is_object(status: Status | None) -> TypeGuard[ObjectStatus]:
    return isinstance(status, ObjectStatus)


def identity(path: str, status: Status) -> Hashable:
    """What all names of one file share. Some file systems give their files no numbers."""
    if isinstance(status, ObjectStatus):
        return path
    if status.st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def stamp(status: Status) -> tuple[int, int, int]:
    """A file's number, size and time of modification."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def head_of(path: str, encoding: str = "utf-8", remote: ObjectFile | None = None) -> bytes:
    """The first `HEAD` bytes of a file's text, or as many as it gives without an error."""
    head = b""
    try:
        with closing(Stream(path, encoding, growing=True, remote=remote)) as stream:
            stream.block = HEAD // 4 if stream.compressed else HEAD
            while len(head) < HEAD and (piece := stream.read()) != b"":
                head += piece or b""
    except UnicodeError:  # It may be columnar.
        return head_of(path, remote=remote)
    except (OSError, ChangedError) as error:
        if getattr(error, "errno", None):
            raise
    return head[:HEAD]


class _Pipe:
    """Gives what has come so far. A thread reads, since Windows cannot poll a pipe."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._pieces = queue.Queue[bytes | OSError](BLOCK // _PIPE_BYTES + 2)
        self._pieces.put(first := file.read1())
        self._ended = False
        if first:
            threading.Thread(target=self._pump, args=[os.dup(file.fileno())], daemon=True).start()

    def _pump(self, descriptor: int) -> None:
        try:
            while not self._ended and (piece := os.read(descriptor, _PIPE_BYTES)):
                self._pieces.put(piece)
            self._pieces.put(b"")
        except OSError as error:
            self._pieces.put(error)
        finally:
            os.close(descriptor)

    def read(self, most: int) -> bytes | None:
        pieces, size, deadline = [], 0, time.monotonic() + _PIPE_SECONDS
        with suppress(queue.Empty):
            while size < most and not self._ended and (left := deadline - time.monotonic()) > 0:
                if isinstance(piece := self._pieces.get(timeout=left), OSError):
                    raise piece
                pieces.append(piece)
                size, self._ended = size + len(piece), not piece
        return b"".join(pieces) if pieces or self._ended else None

    def close(self) -> None:
        self._ended = True
        while not self._pieces.empty():  # The thread may be waiting for room.
            self._pieces.get()


class Stream:
    """An open file. A `plain` one is on disk just as it is read, so it can be sought in.

    Each block has a cost for each of the `columns` that are wanted, so many make it larger.
    A `growing` file may end inside a character. A file is read up to its size in `stat`.
    One in a store is `remote`, and stays the version that it was.
    """

    def __init__(
        self,
        path: str,
        encoding: str,
        columns: int = 1,
        *,
        growing: bool = False,
        remote: ObjectFile | None = None,
    ) -> None:
        self.block, self._growing = BLOCK if columns < _MANY_COLUMNS else 2 * BLOCK, growing
        self.remote = remote.twin() if remote else ObjectFile(path) if is_url(path) else None
        self.file = self.remote or io.FileIO(
            sys.stdin.fileno() if path == STDIN else path, closefd=path != STDIN
        )
        status = self.remote.status if self.remote else os.fstat(self.file.fileno())
        self.identity, self.stat = identity(path, status), stamp(status)
        self.regular = stat.S_ISREG(status.st_mode)
        buffer: Any = self.file if self.regular else io.BufferedReader(self.file)
        self._source = self._buffer = buffer  # A buffer that is dropped closes its file.
        self.start = self.read_at(self.file.tell(), 8) if self.regular else self._buffer.peek()[:8]
        self._first = self._last = self._ahead = b""
        self._piped = 0
        self.compressed = bool(codec := _COMPRESSED.match(self.start))
        if codec:
            self._source = list(_CODECS.values())[codec.groups().index(codec[0])](self._buffer)
            try:
                self.start = self._ahead = self._unpack(8)
            except OSError:
                self.close()
                raise
        elif not self.regular:
            self._source = _Pipe(self._buffer)
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
        self.plain = self.regular and not codec and not self._decoder

    def _unpack(self, size: int) -> bytes:
        try:
            return bytes(self._source.read(size))
        except (EOFError, zlib.error, lzma.LZMAError) as error:
            raise OSError(str(error)) from error

    def read_bytes(self) -> bytes | None:
        """The next bytes, not decoded; none at the end; None while a pipe has nothing to give."""
        if self.compressed:
            data, self._ahead = self._ahead + self._unpack(self.block), b""
        elif self.regular:
            return self._read_file()
        else:
            data = self._source.read(self.block)
        self._piped += len(data or b"")
        return data

    def _read_file(self) -> bytes:
        position = self.file.tell()
        if position >= self.stat[1]:
            return b""
        data = self.file.read(min(self.block, self.stat[1] - position))
        if not data or (self._last and not self.remote and not self.still_holds(position)):
            raise ChangedError
        self._first = self._first or (b"" if position else data[:_EDGE])
        self._last = (self._last + data[-_EDGE:])[-_EDGE:]
        return data

    def read(self) -> bytes | None:
        """Like `read_bytes`, in UTF-8."""
        data = self.read_bytes()
        if data is None or not self._decoder:
            return data
        text = self._decoder.decode(data, final=not data and not self._growing)
        return text.encode() or (self.read() if data else b"")

    def read_at(self, offset: int, size: int) -> bytes:
        """Bytes as they are on disk now, leaving the position as it is."""
        position = self.file.tell()
        self.file.seek(offset)
        data = self.file.read(size)
        self.file.seek(position)
        return data

    def seek(self, offset: int) -> None:
        self.file.seek(offset)
        self._last = self.read_at(max(0, offset - _EDGE), min(offset, _EDGE))

    @property
    def position(self) -> int:
        return self.file.tell() if self.regular else self._piped

    def refresh(self) -> None:
        self.stat = stamp(os.fstat(self.file.fileno()))

    def still_holds(self, end: int) -> bool:
        """Whether what was read up to `end` is there, which it is not after a truncation."""
        last = self.read_at(end - len(self._last), len(self._last))
        return last == self._last and self.read_at(0, len(self._first)) == self._first

    def close(self) -> None:
        self._source.close()
        self.file.close()
