"""Where the relevant items of a query stand among all its items. Nothing short is sorted.

A kernel copies one query at a time into the rows of a `work` array, with the relevant entries
first. So the loops here are compiled for float64 alone, and read from the cache.
"""

from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, helper, scalar, summing
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.sort import argsort
from streammetrics.kernels.vectors import LANES, cast, load, store, where

GAINS, SCORES, COUNTS = range(3)  # The first rows of `work`.
_MANY = 200  # From so many entries, sorting beats comparing each with all.
_LONG = 200  # From so many, a vector of entries for each wanted one beats a vector of those.


@helper
def new_work(starts: Array, stops: Array, rows: int) -> Array:
    longest = 0
    for i in range(len(starts)):
        longest = max(longest, stops[i] - starts[i])
    work = np.zeros((rows, longest + LANES))
    work[COUNTS] = 1
    return work


@scalar
def fill(work: Array, start: int, stop: int, gains: Array, scores: Array, counts: Any) -> int:
    """Copy a query with the entries that have a gain first, in their order, and count those."""
    front, back = np.uint64(0), np.uint64(stop - start - 1)
    for i in range(np.uint64(start), np.uint64(stop)):
        relevant = gains[i] != 0
        place = where(relevant, front, back)
        work[GAINS, place], work[SCORES, place] = gains[i], scores[i]
        if counts is not None:
            work[COUNTS, place] = counts[i]
        front, back = front + np.uint64(relevant), back - np.uint64(not relevant)
    return np.int64(front)  # type: ignore[return-value]


@helper
def _by_sorting(
    values: Array, counts: Array, size: int, wanted: int, above: Array, level: Array
) -> None:
    keys, order = np.empty(size, np.int64), np.empty(size, np.uint64)
    for i in range(size):
        bits = reinterpret(0.0 - values[i])
        keys[i] = bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
    argsort(keys, order, np.empty_like(order))
    start, before, total = 0, 0.0, 0.0
    for i in range(size):
        total += counts[order[i]]
        if i + 1 == size or keys[order[i + 1]] != keys[order[i]]:
            for j in range(start, i + 1):
                above[order[j]], level[order[j]] = before, total
            start, before = i + 1, total


@summing
def _standing(values: Array, counts: Array, size: int, own: float) -> tuple[float, float]:
    greater = reached = 0.0
    for i in range(np.uint64(size)):
        greater += where(own < values[i], counts[i], 0.0)
        reached += where(own <= values[i], counts[i], 0.0)
    return greater, reached


@scalar
def stand(values: Array, counts: Array, size: int, wanted: int, above: Array, level: Array) -> None:
    """For the first `wanted` of `size` values: the count of greater ones, and with equal ones."""
    if wanted > _MANY:
        _by_sorting(values, counts, size, wanted, above, level)
        return
    if size > _LONG:
        for j in range(wanted):
            above[j], level[j] = _standing(values, counts, size, values[j])
        return
    for j in range(0, wanted, LANES):
        own, greater, reached = load(values, j), cast(0.0, values), cast(0.0, values)
        for i in range(np.uint64(size)):
            greater = where(own < values[i], greater + counts[i], greater)
            reached = where(own <= values[i], reached + counts[i], reached)
        store(above, j, greater)
        store(level, j, reached)
