"""Number the distinct strings of a column without making a Python object of each row.

Each string becomes two words: itself and its length up to 15 bytes, and beyond that a 120-bit hash.
"""

from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.index import Index, id_of_pair, scramble
from streammetrics.kernels.internals import vector
from streammetrics.kernels.threads import chunks_for, threaded

_FIRST_ROWS = 1 << 14  # These usually hold every string, and threads look up the rest.
_INLINE = 12  # Arrow keeps a string this short inside its view.
# A layout starts with these fields, and goes on with the address and size of each buffer.
_KIND, _WIDTH, _MISSING, _BUFFERS = range(4)
_CELLS, _OFFSETS, _VIEWS = range(3)
_NO_TEXT: Any = np.int64(-1), np.int64(-1)
_MASKS = (255 * np.tri(16, k=-1, dtype=np.uint8)).view(np.int64)  # Keep that many first bytes.


@scalar
def _key(base: int, size: int, start: int, length: int) -> tuple[int, int]:
    """The words for a span of a buffer. One that leaves the buffer counts as empty."""
    address = base + start
    if (np.uint64(length) < np.uint64(16)) & (start >= 0) & (start <= size - 16):
        words, masks = vector(address, 2, np.int64), _MASKS[np.uint64(length)]
        return words[0] & masks[0], words[1] & masks[1] | length << 56
    if not (0 <= start <= size and 0 <= length <= size - start):
        return 0, 0
    if length < 16:
        low, high = 0, length << 56
        for i in range(length):
            byte: Any = np.int64(vector(address, length, np.uint8)[i]) << 8 * (i & 7)
            low, high = (low | byte, high) if i < 8 else (low, high | byte)
        return low, high
    a, b = np.uint64(length), np.uint64(0)
    for offset in range(0, length, 8):
        a, b = b ^ scramble(a, vector(address + min(offset, length - 8), 1, np.int64)[0]), a
    return np.int64(a), np.int64(b >> np.uint64(8)) | 16 << 56  # type: ignore[return-value]


@threaded
def _look_up(
    chunk: int,
    start: int,
    stop: int,
    table: Array,
    keys: Array,
    layout: Array,
    ids: Array,
    counts: Array,
) -> None:
    """For `Index`: number the rows that have no id yet."""
    kind, width, missing = layout[_KIND], layout[_WIDTH], layout[_MISSING]
    first, last, size, row = layout[_BUFFERS], len(layout) - 2, counts[0], start + counts[1]
    while row < stop and size < len(keys):
        if ids[np.uint64(row)] < 0:
            place, begin, length = _BUFFERS, width * row, width
            long, short = vector(first + begin, 2, np.int64), vector(first + begin, 4, np.int32)
            if kind == _VIEWS:
                begin, length = begin + 4, short[0]
                if length > _INLINE:
                    place, begin = min(_BUFFERS + 2 + 2 * max(short[2], 0), last), short[3]
            elif kind == _OFFSETS:
                place, begin = last, long[0] if width == 8 else short[0]
                length = (long[1] if width == 8 else short[1]) - begin
            key = _key(layout[np.uint64(place)], layout[np.uint64(place + 1)], begin, length)
            if missing and vector(missing + row, 1, np.uint8)[0]:
                key = _NO_TEXT
            ids[np.uint64(row)] = found = id_of_pair(table, keys, size, key)
            if found == size >= 0:
                size += 1
        row += 1
    if size >= 0:
        counts[0], counts[1] = size, row


@kernel
def _first_rows(ids: Array, rows: Array) -> None:
    found = row = 0
    while found < len(rows):
        rows[found] = row
        found += ids[row] == found
        row += 1


def _number(
    rows: int, kind: int, width: int, missing: Array | None, *buffers: Any
) -> tuple[Array, Array]:
    flags = 0 if missing is None else missing.ctypes.data
    layout = np.array([kind, width, flags, *(x for buffer in buffers for x in buffer)])
    ids, index = np.full(rows, -1, np.int32), Index(2)
    index.extend(_look_up, layout, ids[:_FIRST_ROWS])
    if rows > _FIRST_ROWS and (
        2 * index.size > _FIRST_ROWS or index.search(_look_up, layout, ids).min() < 0
    ):
        index.extend(_look_up, layout, ids)
    first = np.empty(index.size, np.int64)
    _first_rows(ids, first)
    return ids, first


@threaded
def _narrow(chunk: int, start: int, stop: int, points: Array, letters: Array, wide: Array) -> None:
    source, target, bits = points[start:stop], letters[start:stop], np.uint32(0)
    for i in range(len(source)):
        target[i] = source[i] & 255
        bits = np.uint32(bits | source[i])
    wide[chunk] = bits > 255


def _in_bytes(cells: Array) -> Array:
    """Unicode with one byte a letter where that holds them all, so that few need a hash."""
    points = cells.reshape(-1).view(np.uint32)
    points.setflags(write=False)
    letters, wide = (
        np.empty(len(points), np.uint8),
        np.empty(chunks_for(len(points) // 4), np.bool_),
    )
    _narrow(len(points), len(wide), points, letters, wide)
    return cells if wide.any() else letters.view(f"S{cells.itemsize // 4}")


def number_cells(cells: Array) -> tuple[Array, Array]:
    """For NumPy's strings of one width: each row's id, and the first row of each id."""
    cells = np.ascontiguousarray(cells)
    if cells.dtype.kind == "U" and cells.itemsize >= 16:
        cells = _in_bytes(cells)
    return _number(cells.size, _CELLS, cells.itemsize, None, (cells.ctypes.data, cells.nbytes))


def number_arrow(array: Any, width: int, missing: Array | None) -> tuple[Array, Array]:
    """The same for Arrow's strings, with offsets or views of `width` bytes.

    The missing rows get an id of their own.
    """
    (address, size), *data = ((x.address, x.size) if x else (0, 0) for x in array.buffers()[1:])
    kind, skipped = _VIEWS if width == 16 else _OFFSETS, width * array.offset
    if size < skipped + width * (len(array) + (kind == _OFFSETS)):
        raise ValueError("an Arrow column of text is longer than its buffers")
    return _number(len(array), kind, width, missing, (address + skipped, size - skipped), *data)


def number_spans(letters: Array, offsets: Array) -> tuple[Array, Array]:
    """The same for strings that lie in an array of bytes, between int64 offsets."""
    buffers = ((x.ctypes.data, x.nbytes) for x in (offsets, letters))
    return _number(len(offsets) - 1, _OFFSETS, 8, None, *buffers)
