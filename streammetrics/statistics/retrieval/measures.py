"""The measures of single queries. Each is the mean over all orders of tied items."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.batch.queries import Queries
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.retrieval.standings import (
    COUNTS,
    GAINS,
    SCORES,
    fill,
    new_work,
    stand,
)

MEASURES = ("dcg", "ndcg", "ap", "rr", "hit", "auc", "precision", "recall", "r_precision")
_DCG, _NDCG, _AP, _RR, _HIT, _AUC, _PRECISION, _RECALL, _R_PRECISION = range(len(MEASURES))
RELEVANT, ITEMS = -2, -1  # The rows of `measured` after the measures.

# Further rows of `work`. An entry's items and their ties take the ranks after _ABOVE, to _LEVEL.
# Among the relevant items alone those are _AHEAD and _ABREAST, and by gain _BETTER and _AS_GOOD.
_HITS, _SHARE, _ABOVE, _LEVEL, _AHEAD, _ABREAST, _BETTER, _AS_GOOD, _ROWS = range(3, 12)
_SHORT = 1 << 12
_LIFT = 2.0**200  # Discounts are this much larger, so that no tiny grade times one underflows.


@scalar
def _between(sums: Array, first: float, last: float, k: float) -> float:
    """The sum over the ranks after `first`, up to `last` and `k`."""
    return sums[np.uint64(min(last, k))] - sums[np.uint64(min(first, k))]  # type: ignore[no-any-return]


@scalar
def _gain(work: Array, size: int, k: float, discounts: Array) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        discount = _between(discounts, work[_ABOVE, j], work[_LEVEL, j], k)
        total += work[GAINS, j] * (work[_SHARE, j] * discount)
    return total


@scalar
def _ideal_gain(work: Array, size: int, k: float, discounts: Array) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        first, last = work[_BETTER, j], work[_AS_GOOD, j]
        share = work[COUNTS, j] / (last - first)
        total += work[GAINS, j] * (share * _between(discounts, first, last, k))
    return total


@scalar
def _hits(work: Array, size: int, k: float) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        ranks = min(work[_LEVEL, j], k) - min(work[_ABOVE, j], k)
        total += (work[GAINS, j] > 0) * work[_SHARE, j] * ranks
    return total


@scalar
def _precisions(work: Array, size: int, k: float, harmonic: Array) -> float:
    """The sum of the precisions at the ranks of the relevant items."""
    total = 0.0
    for j in range(np.uint64(size)):
        first, last, ahead = work[_ABOVE, j], work[_LEVEL, j], work[_AHEAD, j]
        if last - first == 1:
            precisions = (last <= k) * (ahead + 1) / last
        else:  # Each tied item before this one is relevant with the same chance.
            chance = (work[_ABREAST, j] - ahead - 1) / (last - first - 1)
            precisions = (ahead + 1 - chance * (first + 1)) * _between(harmonic, first, last, k)
            precisions += chance * (min(last, k) - min(first, k))
        total += (work[GAINS, j] > 0) * work[_SHARE, j] * precisions
    return total


@scalar
def _first_hit(work: Array, size: int, k: float, reciprocal: bool) -> float:
    """The chance of a relevant item up to rank k, or the mean of one over the first one's rank."""
    for j in range(np.uint64(size)):
        if work[GAINS, j] > 0 and work[_SHARE, j] and not work[_AHEAD, j]:
            rank, last, hits = work[_ABOVE, j], work[_LEVEL, j], work[_ABREAST, j]
            unseen, total = 1.0, 0.0
            while rank < k and unseen > 1e-18:
                here = unseen * (hits / (last - rank))
                unseen, rank = unseen - here, rank + 1
                total += here / rank
            return total if reciprocal else 1 - unseen
    return 0.0


@scalar
def _misordered(work: Array, size: int) -> float:
    """How many pairs have an irrelevant item before a relevant one. A tie is half of that."""
    total = 0.0
    for j in range(np.uint64(size)):
        others = work[_ABOVE, j] - work[_AHEAD, j] + work[_LEVEL, j] - work[_ABREAST, j]
        total += work[_HITS, j] * others
    return total / 2


@scalar
def _count(work: Array, size: int, retrieved: bool) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        total += work[COUNTS, j] * (not retrieved or work[SCORES, j] > -np.inf)
    return total


@scalar
def _rank(work: Array, size: int, gaining: int, among_relevant: bool, by_gain: bool) -> float:
    """Fill the rows of `work` for the entries that have a gain, and count the relevant items."""
    scores, counts, relevant = work[SCORES], work[COUNTS], 0.0
    stand(scores, counts, size, gaining, work[_ABOVE], work[_LEVEL])
    for j in range(np.uint64(gaining)):
        work[_HITS, j] = counts[j] * (work[GAINS, j] > 0)
        work[_SHARE, j] = counts[j] * (scores[j] > -np.inf) / (work[_LEVEL, j] - work[_ABOVE, j])
        relevant += work[_HITS, j]
    if among_relevant:
        stand(scores, work[_HITS], gaining, gaining, work[_AHEAD], work[_ABREAST])
    if by_gain:
        stand(work[GAINS], counts, gaining, gaining, work[_BETTER], work[_AS_GOOD])
    return relevant


@scalar
def _measure(
    work: Array, size: int, gaining: int, relevant: float, kind: int, k: float, sums: Array
) -> float:
    if kind == _DCG:
        return _gain(work, gaining, k, sums[0]) / _LIFT
    if not relevant:
        return 0.0
    if kind == _NDCG:
        value = _gain(work, gaining, k, sums[0]) / _ideal_gain(work, gaining, k, sums[0])
    elif kind == _AP:
        value = _precisions(work, gaining, k, sums[1]) / relevant
    elif kind in (_RR, _HIT):
        value = _first_hit(work, gaining, k, kind == _RR)
    elif kind == _AUC:
        pairs = relevant * (_count(work, size, False) - relevant)
        value = 1 - _misordered(work, gaining) / max(pairs, 1)
    elif kind == _PRECISION:
        value = _hits(work, gaining, k) / (k if k < np.inf else max(_count(work, size, True), 1))
    else:
        value = _hits(work, gaining, k if kind == _RECALL else relevant) / relevant
    return min(value, 1.0)


@threaded
def _evaluate(
    chunk: int,
    first: int,
    last: int,
    starts: Array,
    stops: Array,
    gains: Array,
    scores: Array,
    counts: Any,
    kinds: Array,
    cutoffs: Array,
    sums: Array,
    out: Array,
) -> None:
    work = new_work(starts[first:last], stops[first:last], _ROWS)
    among_relevant = by_gain = False
    for kind in kinds:
        among_relevant |= _AP <= kind <= _AUC
        by_gain |= kind == _NDCG
    for i in range(first, last):
        size, gaining = stops[i] - starts[i], fill(work, starts[i], stops[i], gains, scores, counts)
        relevant = _rank(work, size, gaining, among_relevant, by_gain)
        for m in range(len(kinds)):
            out[m, i] = _measure(work, size, gaining, relevant, kinds[m], cutoffs[m], sums)
        out[RELEVANT, i], out[ITEMS, i] = relevant, size


def _rank_sums(ranks: int) -> Array:
    """The running sums of the ranks' discounts, and of their reciprocals."""
    sums, numbers = np.zeros((2, ranks + 1)), np.arange(1.0, ranks + 1)
    np.cumsum([_LIFT / np.log2(numbers + 1), 1 / numbers], axis=1, out=sums[:, 1:])
    return sums


_short_sums = functools.cache(functools.partial(_rank_sums, _SHORT))


def measured(queries: Queries, measures: Sequence[tuple[str, int | None]]) -> Array:
    """A row for each measure and cut-off, with a column for each query. Each is ranked once.

    The row `ITEMS` holds only if no query has been shortened.
    """
    kinds = np.array([MEASURES.index(name) for name, _ in measures])
    cutoffs = np.array([k or math.inf for _, k in measures], np.float64)
    lengths = queries.stops - queries.starts
    if (ranks := cutoffs.max()) > _SHORT:
        added = 0 if queries.counts is None else np.maximum(queries.counts - 1, 0).sum()
        ranks = min(ranks, lengths.max(initial=0) + added)
    sums = _rank_sums(int(ranks)) if ranks > _SHORT else _short_sums()
    out = np.empty((len(measures) + 2, len(lengths)))
    chunks = min(max(len(lengths), 1), chunks_for(8 * int(lengths.sum())))
    _evaluate(len(lengths), chunks, *queries, kinds, cutoffs, sums, out)
    return out
