"""The commonest reductions of `matrix`, for classes that are few or lie apart in memory.

Loops over such classes do not vectorise, so these turn a block of rows round and loop over rows.
"""

import inspect
import math
from collections.abc import Callable

import numpy as np

from streammetrics.batch.matrix import Layout, first_cell, number
from streammetrics.kernels.compile import Array, helper, scalar
from streammetrics.kernels.maths import exp, log1p
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import threaded


def _over_tiles(body: Callable[..., None]) -> Callable[..., None]:
    return threaded(body, inspect.unwrap(first_cell))


@helper
def _new_tile(cells: Array, layout: Layout) -> Array:
    return np.empty((layout[0], max(32, 2048 // layout[0] // 32 * 32)), type(number(cells[0])))


@scalar
def _load(
    cells: Array, layout: Layout, rows: Array | None, low: int, size: int, tile: Array
) -> None:
    """Put the scores of `size` rows in the tile's columns."""
    classes, inner, _, step, stride = layout
    if rows is None and low % inner + size <= inner:
        first = first_cell(layout, low)
        for j in range(classes):
            for i in range(size):
                tile[j, i] = number(cells[np.uint64(first + i * step + j * stride)])
    else:
        for i in range(size):
            first = first_cell(layout, at(rows, low + i, low + i))
            for j in range(classes):
                tile[j, i] = number(cells[np.uint64(first + j * stride)])


@scalar
def _largest(tile: Array, size: int, largest: Array, best: Array) -> None:
    """Each row's first largest score, or a NaN that it has."""
    for i in range(size):
        largest[i], best[i] = tile[0, i], 0
    for j in range(1, len(tile)):
        for i in range(size):
            score, leader, place = tile[j, i], largest[i], best[i]
            ahead = (score > leader) | (score != score)
            largest[i], best[i] = score if ahead else leader, np.int32(j) if ahead else place


@_over_tiles
def top_class(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    most: float,
    out: Array,
) -> None:
    tile = _new_tile(cells, layout)
    largest = np.empty_like(tile[0])
    for low in range(start, stop, len(largest)):
        best = out[low : min(low + len(largest), stop)]
        _load(cells, layout, rows, low, len(best), tile)
        _largest(tile, len(best), largest, best)
        for i in range(len(best)):
            best[i] = best[i] if largest[i] <= most else -1


@_over_tiles
def cross_entropy(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    out: Array,
) -> None:
    tile = _new_tile(cells, layout)
    largest, best = np.empty_like(tile[0]), np.empty(tile.shape[1], np.int32)
    for low in range(start, stop, len(largest)):
        losses, own = out[low : min(low + len(largest), stop)], truth[low:]
        _load(cells, layout, rows, low, len(losses), tile)
        _largest(tile, len(losses), largest, best)
        losses[:] = 0
        for j in range(len(tile)):
            for i in range(len(losses)):
                term = exp(np.float64(tile[j, i]) - np.float64(largest[i]))
                losses[i] += 0.0 if best[i] == j else term
        for i in range(len(losses)):
            losses[i] = log1p(losses[i]) if abs(largest[i]) < math.inf else math.nan
        for i in range(len(losses)):
            losses[i] += np.float64(largest[i]) - np.float64(tile[np.uint64(own[i]), i])


@_over_tiles
def true_probability(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    slack: float,
    out: Array,
) -> None:
    tile = _new_tile(cells, layout)
    for low in range(start, stop, tile.shape[1]):
        sums, own = out[low : min(low + tile.shape[1], stop)], truth[low:]
        _load(cells, layout, rows, low, len(sums), tile)
        sums[:] = 0
        for j in range(len(tile)):
            for i in range(len(sums)):
                sums[i] += tile[j, i] if (tile[j, i] >= 0) & (tile[j, i] <= 1) else math.nan
        for i in range(len(sums)):
            sums[i] = tile[np.uint64(own[i]), i] if abs(sums[i] - 1) <= slack else math.nan
