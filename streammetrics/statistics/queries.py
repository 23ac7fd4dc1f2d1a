"""How well the scores within each row rank its relevant entries."""

import numpy as np

from streammetrics.batch import multilabel
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FLAGS
from streammetrics.batch.scores import OF_RANKS
from streammetrics.kernels.compile import Array, helper, scalar
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import LANES, cast, count, load, store
from streammetrics.roles import Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import sum_rows
from streammetrics.statistics.table import Table

COVERAGE, PRECISION, MISORDERED, AREA, NO_POSITIVE, ONE_CLASS = range(6)
_MANY = 100  # From so many relevant entries a row, sorting beats comparing each with all.


def _floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else frozen(values.astype(np.float64))


def _crowding(relevance: Array) -> float:
    """The mean number of relevant entries in a row, where that can be many."""
    return np.count_nonzero(relevance) / len(relevance) if relevance.shape[1] > 2 * _MANY else 0


def _sorted(values: Array, ordered: bool) -> Array:
    return frozen(np.sort(values, axis=1)) if ordered else values


@helper
def _new_pool(scores: Array) -> Array:
    return np.empty(scores.shape[1] + LANES, scores.dtype)


@scalar
def _fill(pool: Array, values: Array) -> None:
    """Copy a row, and NaN after it, so that it can be read in whole vectors."""
    for j in range(len(values)):
        pool[j] = values[j]
    store(pool, len(values), cast(np.nan, pool))


@scalar
def _relevant(relevance: Array, places: Array) -> int:
    """List where the entries other than 0 are, without a branch that depends on them."""
    size = np.uint64(0)
    for j in range(len(relevance)):
        places[size] = j
        size += np.uint64(relevance[j] != 0)
    return np.int64(size)  # type: ignore[return-value]


@scalar
def _standing(pool: Array, size: int, ordered: bool, score: float) -> tuple[int, int]:
    """How many of a pool are above a score, and how many are at least that."""
    above = level = 0
    if ordered:
        step = size
        while step > 1:
            half = step >> 1
            level += half * (pool[np.uint64(level + half)] < score)
            above += half * (pool[np.uint64(above + half)] <= score)
            step -= half
        above, level = size - above - (pool[above] <= score), size - level - (pool[level] < score)
    else:
        for j in range(0, size, LANES):
            above, level = (
                above + count(load(pool, j) > score),
                level + count(load(pool, j) >= score),
            )
    return above, level


@threaded
def _orders(
    chunk: int,
    start: int,
    stop: int,
    flags: Array,
    scores: Array,
    pools: Array,
    ordered: bool,
    out: Array,
) -> None:
    items = flags.shape[1]
    pool, places = _new_pool(scores), np.empty(items, np.uint32)
    aboves, levels, hits = (
        np.empty_like(places),
        np.empty_like(places),
        np.zeros(items + 1, np.int32),
    )
    for i in range(start, stop):
        relevant, coverage, wrong, beaten, precision = _relevant(flags[i], places), 0, 0, 0, 0.0
        _fill(pool, pools[i])
        for j in range(relevant):
            aboves[j], levels[j] = _standing(pool, items, ordered, scores[i, places[j]])
            hits[levels[j]] += 1
            coverage = max(coverage, levels[j])
        ahead = np.int32(0)
        for rank in range(items + 1):  # Now `hits[r]` counts the relevant among the first r.
            hits[rank] = ahead = np.int32(ahead + hits[rank])
        for j in range(relevant):
            above, level = aboves[j], levels[j]
            precision += hits[level] / level
            wrong, beaten = wrong + level - hits[level], beaten + above - hits[above]
        for rank in range(items + 1):
            hits[rank] = 0
        pairs, row = relevant * (items - relevant), out[i]
        row[COVERAGE], row[PRECISION] = coverage, precision / max(relevant, 1)
        row[MISORDERED] = wrong / max(pairs, 1)
        row[AREA] = (pairs - (wrong + beaten) / 2) / max(pairs, 1)
        row[NO_POSITIVE], row[ONE_CLASS] = relevant == 0, pairs == 0


class LabelOrders(Statistic):
    """Sums of how each row ranks its own labels, with outputs `COVERAGE` to `ONE_CLASS`."""

    key = "LabelOrders()"
    inputs = OF_RANKS | {Y_TRUE: FLAGS}

    def summarise(self, batch: Batch) -> Array:
        scores, flags = _floats(multilabel.ranking_scores(batch)), multilabel.true_flags(batch)
        ordered, out = bool(_crowding(flags) > _MANY), np.empty((batch.size, 6))
        chunks = min(batch.size, chunks_for(8 * flags.size))
        _orders(batch.size, chunks, flags, scores, _sorted(scores, ordered), ordered, out)
        return sum_rows(batch, out)

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, ONE_CLASS + 1)
