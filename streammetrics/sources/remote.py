"""Read objects as files, with requests under way before their bytes are needed."""

import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from streammetrics.core import stores

T = TypeVar("T")

PIECE = 2 << 20  # Bytes in one request.
MOST_AHEAD = 16  # Pieces that wait to be read. As many are kept after that.
_WHOLE = 4  # An object of so few pieces is fetched whole.


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(stores.MOST_REQUESTS, "streammetrics-store")


def in_background(request: Callable[..., T], *arguments: Any) -> Future[T]:
    return _pool(os.getpid()).submit(request, *arguments)


class ObjectFile(io.RawIOBase):
    """One version of an object. Unless it is told what to `expect`, it reads ahead in order."""

    def __init__(self, url: str, status: stores.ObjectStatus | None = None) -> None:
        self._ahead: dict[int, Future[bytes]] = {}
        self._used: dict[int, Future[bytes]] = {}  # The most recent is last.
        self._expected: deque[int] | None = None
        self._position, self._lock = 0, threading.Lock()
        self.name, self.status = url, status or stores.status_of(url)
        self._count = -(-self.status.st_size // PIECE)

    def begin(self) -> int:
        """Fetch the ends, which tell the format and hold any index. Returns how many bytes."""
        pieces = range(self._count) if self._count <= _WHOLE else (0, self._count - 1)
        self._used = {piece: self._fetch(piece) for piece in pieces}
        return min(self.status.st_size, len(pieces) * PIECE)

    def twin(self) -> "ObjectFile":
        """Another file with the same pieces, and a position of its own."""
        other = ObjectFile(self.name, self.status)
        other._used = dict(self._used)
        return other

    def expect(self, offsets: Iterable[int]) -> None:
        """Say which bytes will be read, in order, by an offset within each `PIECE` of them."""
        with self._lock:
            self._expected = deque(dict.fromkeys(offset // PIECE for offset in offsets))
            self._fetch_ahead()

    def _fetch(self, piece: int) -> Future[bytes]:
        end = min((piece + 1) * PIECE, self.status.st_size)
        return in_background(stores.read, self.name, self.status, piece * PIECE, end)

    def _fetch_ahead(self) -> None:
        while self._expected and len(self._ahead) < MOST_AHEAD:
            if (piece := self._expected.popleft()) not in self._used and piece < self._count:
                self._ahead[piece] = self._fetch(piece)

    def _piece(self, piece: int) -> Future[bytes]:
        with self._lock:
            if self._expected is None and piece:
                self._expected = deque(range(piece + 1, self._count))
            found = self._used.pop(piece, None) or self._ahead.pop(piece, None)
            found = self._used[piece] = found or self._fetch(piece)
            if len(self._used) > MOST_AHEAD:
                del self._used[next(iter(self._used))]
            self._fetch_ahead()
            return found

    def read(self, size: int = -1) -> bytes:
        start, whole = self._position, self.status.st_size
        end = whole if size < 0 else min(start + size, whole)
        if end <= start:
            return b""
        pieces = {x * PIECE: self._piece(x) for x in range(start // PIECE, -(-end // PIECE))}
        views = [memoryview(x.result())[max(0, start - at) : end - at] for at, x in pieces.items()]
        self._position = end
        return b"".join(views)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.status.st_size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        for request in self._ahead.values():
            request.cancel()
        self._ahead, self._used = {}, {}
        super().close()
