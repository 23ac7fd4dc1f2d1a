"""Bring the parts of queries together, and shorten them to what a cut-off can still depend on.

An item below the k best scores never gets back among them, so it is as good as not retrieved. A
gain below the k best is no part of the ideal order, so only its sum with its ties matters. What is
left is a query of at most 2k + 3 entries, with the same measures whatever items join it later.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.queries import Queries
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.threads import chunks_for, get_num_threads, threaded
from streammetrics.kernels.vectors import prefetch
from streammetrics.statistics.retrieval.standings import (
    COUNTS,
    GAINS,
    SCORES,
    fill,
    new_work,
    stand,
)

_POOL, _POOLED, _ABOVE, _LEVEL, _ROWS = range(3, 8)  # Further rows of `work`.
_AT_ONCE, _BLOCK = 48, 256


class Depth(NamedTuple):
    """How many of a query's best scores matter, and how many of its best gains."""

    scores: int
    gains: int

    @property
    def entries(self) -> int:
        """The most that a query keeps. It is shortened only where that would halve it."""
        return 2 * (self.scores + self.gains + 4)


def of_entries(starts: Array, stops: Array, entries: Array) -> Queries:
    """Queries whose entries are rows of a gain, a score and a count."""
    return Queries(starts, stops, entries[:, GAINS], entries[:, SCORES], entries[:, COUNTS])


@scalar
def _kth(work: Array, row: int, size: int, k: int) -> float:
    """The k-th greatest value of a row of `work`, or -inf if there are fewer."""
    pool, pooled, above, level = work[_POOL], work[_POOLED], work[_ABOVE], work[_LEVEL]
    bar, held, room = -np.inf, np.uint64(0), np.uint64(_AT_ONCE + 2 * k)
    for i in range(np.uint64(size)):
        pool[held], pooled[held] = work[row, i], work[COUNTS, i]
        held += np.uint64(work[row, i] > bar)
        if held == room or i + np.uint64(1) == size:
            stand(pool, pooled, np.int64(held), np.int64(held), above, level)  # type: ignore[arg-type]
            for j in range(held):
                bar = pool[j] if (above[j] < k) & (level[j] >= k) else bar
            if i + np.uint64(1) < size:
                waiting, held = held, np.uint64(0)
                for j in range(waiting):
                    value = pool[j]
                    pool[held], pooled[held] = value, pooled[j]
                    held += np.uint64(value > bar)
    return bar


@scalar
def _shortened(work: Array, size: int, gaining: int, depth: Depth, kinds: Array, out: Array) -> int:
    """Write the entries that stand alone, and then one for each kind of the others.

    A kind's score is below the bar or on it, and its gain is none, below the least of the ideal
    order, or that. `kinds` gets the count and the total gain of each.
    """
    bar = _kth(work, SCORES, size, depth.scores)
    least = max(_kth(work, GAINS, gaining, depth.gains), 0.0) if depth.gains else np.inf
    kinds[:] = 0
    kept, left = np.uint64(0), np.uint64(gaining)
    for j in range(left, np.uint64(size)):  # What has no gain and is below the bar is forgotten.
        score = work[SCORES, j]
        work[SCORES, left], work[COUNTS, left] = score, work[COUNTS, j]
        left += np.uint64(score >= bar)
    for j in range(left):
        gain, score, count = work[GAINS, j], work[SCORES, j], work[COUNTS, j]
        out[kept, GAINS], out[kept, COUNTS] = gain, count
        out[kept, SCORES] = score if score >= bar else -np.inf
        alone = (score > bar) | (gain > least)
        kept += np.uint64(alone)
        kind = np.uint64(3 * (score == bar) + (gain > 0) + ((gain > 0) & (gain == least)))
        kinds[kind * np.uint64(not alone), 0] += count
        kinds[kind * np.uint64(not alone), 1] += count * gain
    for place in range(1, 6):
        count = kinds[place, 0]
        out[kept, GAINS] = least if place % 3 == 2 else kinds[place, 1] / count
        out[kept, SCORES], out[kept, COUNTS] = bar if place >= 3 else -np.inf, count
        kept += np.uint64(count > 0)
    return np.int64(kept)  # type: ignore[return-value]


@threaded
def _shorten(
    chunk: int,
    first: int,
    last: int,
    starts: Array,
    stops: Array,
    gains: Array,
    scores: Array,
    counts: Any,
    depth: Depth,
    most: int,
    places: Array,
    ends: Array,
    out: Array,
) -> None:
    """A chunk fills its part of `out` without gaps, and moves `places` up."""
    work, kinds = new_work(starts[first:last], stops[first:last], _ROWS), np.empty((6, 2))
    place = places[first]
    for i in range(first, last):
        size = stops[i] - starts[i]
        if size > most:
            gaining = fill(work, starts[i], stops[i], gains, scores, counts)
            size = _shortened(work, size, gaining, depth, kinds, out[place:])
        else:
            _copy(starts[i], stops[i], gains, scores, counts, out, place)
        places[i], ends[i], place = place, place + size, place + size


@scalar
def _copy(
    start: int, stop: int, gains: Array, scores: Array, counts: Any, out: Array, place: int
) -> None:
    for j in range(stop - start):
        i, row = np.uint64(start + j), np.uint64(place + j)
        out[row, GAINS], out[row, SCORES] = gains[i], scores[i]
        out[row, COUNTS] = 1 if counts is None else counts[i]


def shortened(queries: Queries, depth: Depth) -> Queries:
    """A copy in which no query is longer than it has to be. To do this twice changes nothing."""
    lengths = queries.stops - queries.starts
    room = np.where(lengths > depth.entries, depth.entries // 2, lengths)
    places, ends = np.cumsum(room) - room, np.empty_like(room)
    entries = np.zeros((int(room.sum()), 3))
    if len(lengths):
        chunks = min(len(lengths), chunks_for(8 * int(lengths.sum())))
        _shorten(len(lengths), chunks, *queries, depth, depth.entries, places, ends, entries)
    return of_entries(places, ends, entries)


@kernel
def tally(targets: Array, starts: Array, stops: Array, totals: Array) -> None:
    """Add to each target's number of parts, and of entries."""
    for i in range(len(targets)):
        totals[np.uint64(targets[i]), 0] += 1
        totals[np.uint64(targets[i]), 1] += stops[i] - starts[i]


@threaded
def _scatter(
    chunk: int,
    first: int,
    last: int,
    targets: Array,
    starts: Array,
    stops: Array,
    gains: Array,
    scores: Array,
    counts: Any,
    places: Array,
    out: Array,
) -> None:
    """Each chunk looks through all parts, for those of its own targets."""
    own, rows = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    for low in range(0, len(targets), _BLOCK):
        found = np.uint64(0)
        for j, target in enumerate(targets[low : low + _BLOCK]):
            own[found] = low + j
            found += np.uint64((first <= target) & (target < last))
        for j in range(found):
            i = np.uint64(own[j])
            rows[j] = places[np.uint64(targets[i])]
            places[np.uint64(targets[i])] += stops[i] - starts[i]
            prefetch(np.int64(out.ctypes.data) + rows[j] * out.strides[0])
        for j in range(found):
            i = np.uint64(own[j])
            if stops[i] - starts[i] == 1:  # A loop of a known length costs nothing.
                _copy(starts[i], starts[i] + 1, gains, scores, counts, out, rows[j])
            else:
                _copy(starts[i], stops[i], gains, scores, counts, out, rows[j])


def joined(parts: Sequence[tuple[Array, Queries]], lengths: Array) -> tuple[Array, Array]:
    """The entries of queries of these lengths, and where each ends. Parts come with targets."""
    places, entries = np.cumsum(lengths) - lengths, np.empty((int(lengths.sum()), 3))
    for targets, part in parts:
        chunks = min(get_num_threads(), chunks_for(len(targets)))
        _scatter(len(lengths), chunks, targets, *part, places, entries)
    return entries, places
