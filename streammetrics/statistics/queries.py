"""How well the scores within each row rank its relevant entries."""

from dataclasses import dataclass

import numpy as np

from streammetrics.batch import multilabel
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.sums import Sum, sum_rows

COVERAGE, PRECISION, MISORDERED, AREA, NO_POSITIVE, ONE_CLASS = range(6)
_WIDE = 256  # Up to here, comparing with every entry is quicker than sorting.
_GAINS = Domain(0.0, FINITE.high, "relevance must not be negative")


def _pool(scores: Array) -> Array:
    return frozen(np.sort(scores, axis=1)) if scores.shape[1] > _WIDE else scores


@scalar
def _standing(pool: Array, score: float) -> tuple[int, int]:
    """How many of a row of `_pool` are above a score, and how many are at least that."""
    size = len(pool)
    if size <= _WIDE:
        above = level = np.int32(0)
        for j in range(size):
            above = np.int32(above + (pool[j] > score))
            level = np.int32(level + (pool[j] >= score))
        return int(above), int(level)
    first = last = 0
    while size > 1:
        half = size >> 1
        first += half * (pool[first + half] < score)
        last += half * (pool[last + half] <= score)
        size -= half
    return len(pool) - last - (pool[last] <= score), len(pool) - first - (pool[first] < score)


@threaded
def _gains(
    chunk: int,
    start: int,
    stop: int,
    gains: Array,
    scores: Array,
    pool: Array,
    sums: Array,
    out: Array,
) -> None:
    """`sums[r]` adds the discounts of the first r ranks. Tied entries share those they span."""
    for i in range(start, stop):
        total = 0.0
        for j in range(gains.shape[1]):
            if gains[i, j]:
                above, level = _standing(pool[i], scores[i, j])
                total += gains[i, j] * (sums[level] - sums[above]) / (level - above)
        out[i] = total


@threaded
def _orders(
    chunk: int,
    start: int,
    stop: int,
    flags: Array,
    scores: Array,
    pool: Array,
    hits: Array,
    out: Array,
) -> None:
    """`hits` is the pool with -inf for each entry that is not relevant."""
    for i in range(start, stop):
        relevant = coverage = wrong = beaten = 0
        precision = 0.0
        for j in range(flags.shape[1]):
            relevant += flags[i, j]
        for j in range(flags.shape[1]):
            if flags[i, j]:
                above, level = _standing(pool[i], scores[i, j])
                hits_above, hits_level = _standing(hits[i], scores[i, j])
                hits_level = min(hits_level, relevant)
                coverage, precision = max(coverage, level), precision + hits_level / level
                wrong, beaten = wrong + level - hits_level, beaten + above - hits_above
        pairs = relevant * (flags.shape[1] - relevant)
        out[COVERAGE, i], out[PRECISION, i] = coverage, precision / max(relevant, 1)
        out[MISORDERED, i] = wrong / max(pairs, 1)
        out[AREA, i] = (pairs - (wrong + beaten) / 2) / max(pairs, 1)
        out[NO_POSITIVE, i], out[ONE_CLASS, i] = relevant == 0, pairs == 0


@dataclass(frozen=True)
class Gains(Sum):
    """The sum of the rows' discounted gains down to rank `k`, or of their shares of the ideal."""

    k: int | None
    normalized: bool
    roles = ("y_true", "y_score", "y_logit")

    def summarise(self, batch: Batch) -> Array:
        scores, domain = multilabel.ranking_scores(batch), _GAINS if self.normalized else FINITE
        gains = batch.checked("y_true", domain)
        discounts = 1 / np.log2(np.arange(gains.shape[1]) + 2)
        discounts[self.k or len(discounts) :] = 0
        sums, chunks = (
            np.append(0, np.cumsum(discounts)),
            min(batch.size, chunks_for(16 * gains.size)),
        )
        found, ideal = np.empty((2, batch.size))
        _gains(batch.size, chunks, gains, scores, _pool(scores), sums, found)
        if self.normalized:
            _gains(batch.size, chunks, gains, gains, _pool(gains), sums, ideal)
            found = np.minimum(found / np.where(ideal, ideal, 1), 1)
        return sum_rows(batch, found)


class LabelOrders(Sum):
    """Sums of how each row ranks its own labels, with outputs `COVERAGE` to `ONE_CLASS`."""

    roles = Gains.roles

    def summarise(self, batch: Batch) -> Array:
        scores, flags = multilabel.ranking_scores(batch), multilabel.true_flags(batch)
        hits = _pool(frozen(np.where(flags, scores, -np.inf)))
        out, chunks = np.empty((6, batch.size)), min(batch.size, chunks_for(16 * flags.size))
        _orders(batch.size, chunks, flags, scores, _pool(scores), hits, out)
        return sum_rows(batch, *out)
