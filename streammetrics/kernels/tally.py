"""Total weight for each distinct combination of up to three integer columns."""

import math
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel
from streammetrics.kernels.index import Index
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.threads import chunks_for, threaded

Window = tuple[int, int]  # The least value of a column, and how many values follow from it.

_SAMPLE = 2048
_BLOCK = 256  # Short, so that the next rows load while these are counted.
_MOST_CELLS = 1 << 23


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
    a: Array, b: Array | None, c: Array | None, box: tuple[int, ...], lanes: int, cells: Array
) -> bool:
    low_a, span_a, low_b, span_b, low_c, span_c = box
    outside: Any = False
    for i in range(len(a)):
        x, y, z = np.int64(a[i]) - low_a, at(b, i, 0) - low_b, at(c, i, 0) - low_c
        outside |= np.uint64(x) >= np.uint64(span_a)
        outside |= np.uint64(y) >= np.uint64(span_b)
        outside |= np.uint64(z) >= np.uint64(span_c)
        cells[i] = ((z * span_a + x) * span_b + y) * lanes + (i & (lanes - 1))
    return not outside


@helper
def _scatter(cells: Array, weights: Array | None, table: Array) -> None:
    for i in range(len(cells)):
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
    tables: Array,
) -> None:
    cells = np.empty(_BLOCK, np.uint32)
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        if not _locate(a[low:high], part(b, low, high), part(c, low, high), box, lanes, cells):
            tables[chunk, -1] = 1
            return
        _scatter(cells[: high - low], part(weights, low, high), tables[chunk])


def count(
    a: Array, b: Array | None, c: Array | None, weights: Array | None, windows: list[Window]
) -> Array | None:
    """A flat table of totals indexed by (c, a, b), or None if a row lies outside the windows."""
    cells = math.prod(span for _, span in windows)
    # Neighbouring rows often share a cell; separate counters spare them waiting on each other.
    lanes = 4 if cells <= 1024 <= len(a) else 1
    chunks = chunks_for(len(a), cells)
    narrow = weights is None and len(a) < chunks << 31
    # The padding keeps threads off each other's cache lines; its last entry flags an outside row.
    tables = np.zeros((chunks, cells * lanes + 32), np.uint32 if narrow else np.float64)
    _count(len(a), chunks, a, b, c, weights, windows[0] + windows[1] + windows[2], lanes, tables)
    totals: Array = np.add.reduce(tables, 0, np.float64)
    if totals[-1]:
        return None
    return totals[:-32] if lanes == 1 else np.add.reduce(totals[:-32].reshape(cells, lanes), 1)


@kernel
def _occupied(totals: Array, box: tuple[int, ...], keys: Array, kept: Array) -> None:
    low_a, span_a, low_b, span_b, low_c, span_c = box
    cell = size = 0
    for z in range(span_c):
        for x in range(span_a):
            for y in range(span_b):
                if totals[cell]:
                    keys[size, 0], keys[size, 1], keys[size, 2] = low_c + z, low_a + x, low_b + y
                    kept[size] = totals[cell]
                    size += 1
                cell += 1


def tally(
    a: Array, b: Array | None, slots: Array | None, weights: Array | None
) -> tuple[Array, Array]:
    """The distinct rows (slot, a, b), with 0 for an absent column, and the weight of each.

    The range of the first rows usually holds them all, which spares a pass to find it.
    """
    for guess in (True, False):
        windows = [window(column, guess=guess) for column in (a, b, slots)]
        if math.prod(span for _, span in windows) > min(8 * len(a) + 4096, _MOST_CELLS):
            break
        if (totals := count(a, b, slots, weights, windows)) is not None:
            size = np.count_nonzero(totals)
            keys, kept = np.empty((size, 3), np.int64), np.empty(size)
            _occupied(totals, windows[0] + windows[1] + windows[2], keys, kept)
            return keys, kept
    rows = np.zeros((len(a), 3), np.int64)
    for position, column in enumerate((slots, a, b)):
        if column is not None:
            rows[:, position] = column
    index = Index(3)
    ids = index.ids(rows)
    return index.keys, np.bincount(ids, weights).astype(np.float64)


def distinct(column: Array) -> Array:
    """The distinct values of an integer column that has rows, in no stated order."""
    return tally(column, None, None, None)[0][:, 1]
