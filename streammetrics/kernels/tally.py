"""Total weight for each distinct combination of up to three integer columns."""

import math
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel
from streammetrics.kernels.index import Index
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import prefetch

Window = tuple[int, int]  # The least value of a column, and how many values follow from it.

_SAMPLE = 2048
_BLOCK = 256
_MOST_CELLS = 1 << 23
_PADDING = 32  # Keeps threads off each other's cache lines. Its last entry flags an outside row.


@kernel
def _extent(column: Array) -> tuple[int, int]:
    low = high = column[0]
    for i in range(len(column)):
        low, high = min(low, column[i]), max(high, column[i])
    return low, high


def window(column: Array | None, *, guess: bool = False) -> Window:
    """The range of a column that has rows, or with `guess` that of its first rows."""
    if column is None:
        return 0, 1
    low, high = _extent(column[:_SAMPLE] if guess else column)
    return low, high - low + 1


@helper
def _locate(
    a: Array,
    b: Array | None,
    c: Array | None,
    box: tuple[int, ...],
    lanes: int,
    side: int | None,
    cells: Array,
) -> bool:
    low_a, span_a, low_b, span_b, low_c, span_c = box
    outside: Any = False
    for i in range(len(a)):
        x, y = np.int64(a[i]), np.int64(at(b, i, 0))
        if side is not None:
            x, y = y if side else x, 2 * side + (x == y)
        x, y, z = x - low_a, y - low_b, at(c, i, 0) - low_c
        outside |= np.uint64(x) >= np.uint64(span_a)
        outside |= np.uint64(y) >= np.uint64(span_b)
        outside |= np.uint64(z) >= np.uint64(span_c)
        cells[i] = ((z * span_a + x) * span_b + y) * lanes + (i & (lanes - 1))
    return not outside


@helper
def _scatter(cells: Array, weights: Array | None, table: Array, a: Array, b: Array | None) -> None:
    adjacent = a.strides[0] == a.itemsize  # Asking for strided rows would slow them.
    for i in range(len(cells)):
        if adjacent and not i % 8:  # The next rows load meanwhile.
            prefetch(a.ctypes.data + a.itemsize * (i + 2 * _BLOCK))
            if b is not None:
                prefetch(b.ctypes.data + b.itemsize * (i + 2 * _BLOCK))
        table[cells[i]] += at(weights, i, 1)


@threaded
def _count(
    chunk: int,
    start: int,
    stop: int,
    a: Array,
    b: Array | None,
    c: Array | None,
    weights: Array | None,
    box: tuple[int, ...],
    lanes: int,
    sides: tuple[Any, ...],
    tables: Array,
) -> None:
    cells = np.empty(_BLOCK, np.uint32)
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        x, y, z = a[low:high], part(b, low, high), part(c, low, high)
        for side in sides:
            if not _locate(x, y, z, box, lanes, side, cells):
                tables[chunk, -1] = 1
                return
            _scatter(cells[: high - low], part(weights, low, high), tables[chunk], x, y)


@kernel
def _fold(tables: Array, lanes: int, totals: Array) -> bool:
    for table in tables:
        if table[-1]:
            return False
        for lane in range(lanes):
            own = table[lane::lanes]
            for cell in range(len(totals)):
                totals[cell] += own[cell]
    return True


def count(
    a: Array,
    b: Array | None,
    c: Array | None,
    weights: Array | None,
    windows: list[Window],
    sides: tuple[Any, ...] = (None,),
) -> Array | None:
    """A flat table of totals indexed by (c, a, b), or None if a row lies outside the windows."""
    box = windows[0] + windows[1] + windows[2]
    cells = math.prod(box[1::2])
    # Neighbouring rows often share a cell; separate counters spare them waiting on each other.
    lanes = 4 if cells <= 1024 <= len(a) else 1
    chunks = chunks_for(len(a), cells // len(sides) ** 2)
    narrow = weights is None and len(a) < chunks << 31
    tables = np.zeros((chunks, cells * lanes + _PADDING), np.uint32 if narrow else np.float64)
    _count(len(a), chunks, a, b, c, weights, box, lanes, sides, tables)
    totals = np.zeros(cells)
    return totals if _fold(tables, lanes, totals) else None


@kernel
def _list_cells(totals: Array, box: tuple[int, ...], kinds: int, keys: Array, kept: Array) -> int:
    low_a, span_a, low_b, span_b, low_c, span_c = box
    size = 0
    for z in range(span_c):
        for x in range(span_a):
            for y in range(kinds):
                keys[size, 0], keys[size, 1], keys[size, 2] = low_c + z, low_a + x, low_b + y
                kept[size] = totals[(z * span_a + x) * span_b + y]
                size += kept[size] != 0
    return size


def occupied(totals: Array, box: tuple[int, ...], kinds: int) -> tuple[Array, Array]:
    """The cells that have weight, among the first `kinds` values of b."""
    room = np.count_nonzero(totals != 0) + 1
    keys, kept = np.empty((room, 3), np.int64), np.empty(room)
    size = _list_cells(totals, box, kinds, keys, kept)
    return keys[:size], kept[:size]


def _is_dense(rows: int, windows: list[Window]) -> bool:
    return windows[0][1] * windows[1][1] * windows[2][1] <= min(8 * rows + 4096, _MOST_CELLS)


def tally(
    a: Array, b: Array | None, slots: Array | None, weights: Array | None
) -> tuple[Array, Array]:
    """The distinct rows (slot, a, b), with 0 for an absent column, and the weight of each.

    The range of the first rows usually holds them all, which spares a pass to find it.
    """
    for guess in (True, False):
        windows = [window(column, guess=guess) for column in (a, b, slots)]
        if not _is_dense(len(a), windows):
            break
        if (totals := count(a, b, slots, weights, windows)) is not None:
            return occupied(totals, windows[0] + windows[1] + windows[2], windows[1][1])
    columns = {j: column for j, column in enumerate((slots, a, b)) if column is not None}
    index = Index(len(columns))
    ids = index.ids(np.stack([*columns.values()], axis=1))
    keys = np.zeros((index.size, 3), np.int64)
    keys[:, [*columns]] = index.keys
    return keys, np.bincount(ids, weights).astype(np.float64)


def tally_matches(
    a: Array, b: Array, slots: Array | None, weights: Array | None, likely: Window
) -> tuple[Array, Array] | None:
    """Like `tally`, for rows (slot, value, kind), or None if the values lie too far apart.

    The kind is 0 for a value of a that b misses, 1 for a match, and 2 for a value of b that is no
    match. `likely` is where the values are looked for first.
    """
    for guess in (True, False):
        values = likely if guess else spanning(window(a), window(b))
        windows = [values, (0, 4), window(slots)]
        if _is_dense(len(a), windows) and (
            (totals := count(a, b, slots, weights, windows, (0, 1))) is not None
        ):
            return occupied(totals, windows[0] + windows[1] + windows[2], 3)
    return None


def spanning(*windows: Window) -> Window:
    low = min(low for low, _ in windows)
    return low, max(start + span for start, span in windows) - low


def distinct(column: Array) -> Array:
    """The distinct values of an integer column that has rows, in no stated order."""
    return tally(column, None, None, None)[0][:, 1]
