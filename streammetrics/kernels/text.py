"""Number the distinct strings of a column without making a Python object of each row.

Each string becomes two words: itself and its length up to 15 bytes, and beyond that a 120-bit hash.
"""

from collections.abc import Callable

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.intrinsics import vector
from streammetrics.kernels.threads import chunks_for, threaded

_SLAB = 1 << 16  # Rows whose words stay in the cache.
_INLINE = 12  # Arrow keeps a string this short inside its view.


@scalar
def _word(address: int, count: int, end: int) -> int:
    """The first `count` of 8 bytes, reading none from `end` on."""
    count = max(0, min(count, 8))
    if address + 8 <= end:
        return int(vector(address, 1, np.int64)[0] & ((1 << 4 * count << 4 * count) - 1))
    word = 0
    for i in range(count):
        word |= np.int64(vector(address, count, np.uint8)[i]) << 8 * i  # type: ignore[assignment]
    return word


@scalar
def _key(base: int, size: int, start: int, length: int) -> tuple[int, int]:
    """The words for a span of a buffer. One that leaves the buffer counts as empty."""
    if not (0 <= start <= size and 0 <= length <= size - start):
        return 0, 0
    address, end = base + start, base + size
    if length < 16:
        return _word(address, length, end), _word(address + 8, length - 8, end) | length << 56
    a, b = np.uint64(length), np.uint64(0)
    for offset in range(0, length, 8):
        a, b = b ^ scramble(a, vector(address + min(offset, length - 8), 1, np.int64)[0]), a
    return np.int64(a), np.int64(b >> np.uint64(8)) | 16 << 56  # type: ignore[return-value]


@threaded
def _of_cells(
    chunk: int, start: int, stop: int, first: int, base: int, size: int, width: int, keys: Array
) -> None:
    for i in range(start, stop):
        keys[i, 0], keys[i, 1] = _key(base, size, width * (first + i), width)


@threaded
def _of_offsets(
    chunk: int, start: int, stop: int, first: int, base: int, size: int, ends: Array, keys: Array
) -> None:
    ends, keys = ends[first + start :], keys[start:stop]
    for i in range(len(keys)):
        keys[i, 0], keys[i, 1] = _key(base, size, ends[i], np.int64(ends[i + 1]) - ends[i])


@threaded
def _of_views(
    chunk: int, start: int, stop: int, first: int, views: Array, buffers: Array, keys: Array
) -> None:
    views, keys = views[first + start :], keys[start:stop]
    for i in range(len(keys)):
        length, which, offset = views[i, 0], views[i, 2] + 1, views[i, 3]
        if length <= _INLINE or not 0 < which < len(buffers):
            which, offset = 0, 16 * (first + start + i) + 4
        keys[i, 0], keys[i, 1] = _key(buffers[which, 0], buffers[which, 1], offset, length)


@kernel
def _first_rows(ids: Array, rows: Array) -> None:
    found = row = 0
    while found < len(rows):
        rows[found] = row
        found += ids[row] == found
        row += 1


def _number(
    fill: Callable[..., None], rows: int, missing: Array | None, *layout: object
) -> tuple[Array, Array]:
    ids, words, index = (
        np.empty(rows, np.int32),
        np.empty((min(rows, _SLAB), 2), np.int64),
        Index(2),
    )
    for start in range(0, rows, _SLAB):
        keys = words[: rows - start]
        fill(len(keys), chunks_for(4 * len(keys)), start, *layout, keys)
        if missing is not None:
            keys[missing[start : start + _SLAB]] = -1
        ids[start : start + _SLAB] = index.ids(keys)
    first = np.empty(index.size, np.int64)
    _first_rows(ids, first)
    return ids, first


def number_cells(cells: Array) -> tuple[Array, Array]:
    """For NumPy's strings of one width: each row's id, and the first row of each id."""
    cells = np.ascontiguousarray(cells)
    return _number(_of_cells, cells.size, None, cells.ctypes.data, cells.nbytes, cells.itemsize)


def number_spans(offsets: Array, data: Array, missing: Array | None) -> tuple[Array, Array]:
    """The same for bytes cut at offsets. The missing rows get an id of their own."""
    return _number(_of_offsets, len(offsets) - 1, missing, data.ctypes.data, len(data), offsets)


def number_views(views: Array, data: list[Array], missing: Array | None) -> tuple[Array, Array]:
    """The same for Arrow's views, as rows of four int32, into buffers of bytes."""
    buffers = np.array([(buffer.ctypes.data, buffer.nbytes) for buffer in (views, *data)])
    return _number(_of_views, len(views), missing, views, buffers)
