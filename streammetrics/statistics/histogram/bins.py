"""Sorted bins of scores, and how they merge and coarsen.

A bin is the least and greatest key of its scores, with their negative and positive weight. Bins
may overlap, as in a q-digest: each belongs to the smallest aligned power-of-two range of keys that
holds it, and bins are ordered by the middles of those ranges. So a score lies under at most 64
mixed bins, and coarsening keeps each below `SHARE / limit` of either class. That is what bounds
the share of pairs whose order is unknown, for any input, order and merge tree.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel, scalar
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.maths import flipped
from streammetrics.kernels.sort import sort

SHARE = 2.2
# A bin also stays below this many `1 / limit` of the weight above it, since precision near the top
# of a ranking turns on few rows.
TOP_SHARE = 64
# The outermost of every 8 bins, up to this many, never join. A percentile of a few thousand rows
# lies among values that are some 2% apart, and so needs each of them.
_MOST_OUTER = 256
_RAMP = 8  # A quantile's bins are finer still within this many times the weight of those.
_FINE = 1 / 3000  # No mixed bin of a histogram that is alone has so large a share of a class.
_ONE = np.uint64(1)  # Unsigned positions spare numba's checks for negative ones.
flip = inspect.unwrap(flipped)  # For arrays.


def score_of(keys: Array) -> Array:
    """The scores that have these keys."""
    scores: Array = flip(keys).view(np.float64)
    return scores


@scalar
def middle(low: int, high: int) -> int:
    shift = max(bit_length(low ^ high) - 1, 0)
    return int(high >> shift << shift)


@kernel
def _middles(keys: Array, out: Array) -> None:
    for i in range(len(keys)):
        out[i] = middle(keys[i, 0], keys[i, 1])


def middles_of(keys: Array) -> Array:
    middles = np.empty(len(keys), np.int64)
    _middles(keys, middles)
    return middles


@scalar
def _put(keys: Array, mass: Array, place: Any, source: Array, weights: Array, i: Any) -> None:
    keys[place, 0], keys[place, 1] = source[i, 0], source[i, 1]
    mass[place, 0], mass[place, 1] = weights[i, 0], weights[i, 1]


@scalar
def _join(keys: Array, mass: Array, place: Any, source: Array, weights: Array, i: Any) -> None:
    keys[place, 0], keys[place, 1] = (
        min(keys[place, 0], source[i, 0]),
        max(keys[place, 1], source[i, 1]),
    )
    mass[place, 0] += weights[i, 0]
    mass[place, 1] += weights[i, 1]


@kernel
def _collapse(
    source: Array,
    weights: Array,
    middles: Array,
    order: Array,
    starts: Array,
    keys: Array,
    mass: Array,
) -> None:
    """Join bins with one middle: first the mixed ones, then those that hold just that score."""
    size = 0
    for slot in range(len(starts) - 1):
        first, stop = starts[slot], starts[slot + 1]
        starts[slot] = size
        while first < stop:
            last = first + 1
            while last < stop and middles[last] == middles[first]:
                last += 1
            for single in (False, True):
                begun = size
                for k in range(first, last):
                    i = order[k]
                    if (source[i, 0] == source[i, 1]) != single:
                        continue
                    if size == begun:
                        _put(keys, mass, size, source, weights, i)
                        size += 1
                    else:
                        _join(keys, mass, begun, source, weights, i)
            first = last
    starts[-1] = size


@kernel
def interleave(
    a_keys: Array, a_mass: Array, b_keys: Array, b_mass: Array, keys: Array, mass: Array
) -> int:
    """Put two runs of bins in one order, and count them. `b` may lie in the output, past `a`."""
    i = j = size = np.uint64(0)
    while i < len(a_keys) and j < len(b_keys):
        ours, theirs = middle(a_keys[i, 0], a_keys[i, 1]), middle(b_keys[j, 0], b_keys[j, 1])
        if ours == theirs:  # Mixed bins come first.
            ours, theirs = a_keys[i, 0] == a_keys[i, 1], b_keys[j, 0] == b_keys[j, 1]
        if ours < theirs:
            _put(keys, mass, size, a_keys, a_mass, i)
            i += _ONE
        else:
            _put(keys, mass, size, b_keys, b_mass, j)
            j += _ONE
            if ours == theirs:
                _join(keys, mass, size, a_keys, a_mass, i)
                i += _ONE
        size += _ONE
    for rest in range(i, np.uint64(len(a_keys))):
        _put(keys, mass, size + rest - i, a_keys, a_mass, rest)
    size += np.uint64(len(a_keys)) - i
    for rest in range(j, np.uint64(len(b_keys))):
        _put(keys, mass, size + rest - j, b_keys, b_mass, rest)
    return int(np.int64(size - j) + len(b_keys))


@scalar
def _in_range_of(keys: Array, i: Any, low: int, high: int) -> bool:
    """Whether a bin lies in the aligned range that holds two keys."""
    return bool(bit_length((keys[i, 0] ^ low) | (keys[i, 1] ^ low)) <= bit_length(low ^ high))


@helper
def _join_light(keys: Array, mass: Array, share: float, outer: int, whole: bool) -> int:
    """Join the longest light groups of neighbours, in place, and count them.

    The `outer` bins at the top stay as they are. Quantiles, whose histograms have no positives,
    need both tails. A `whole` group is all that an aligned range holds. Its rows are then evenly
    spread, which estimates assume, and groups from different times and workers nest.
    """
    negatives = positives = 0.0
    for row in range(len(mass)):
        negatives, positives = negatives + mass[row, 0], positives + mass[row, 1]
    above, least = negatives + positives, (negatives + positives) / 65536
    most_negative, most_positive = share * negatives, share * positives
    size, first, stop = np.uint64(0), np.uint64(0), np.uint64(len(keys))
    lowest, highest = np.uint64(0 if positives else outer), stop - np.uint64(outer)
    bottom = top = 0.0
    for row in range(0 if positives else outer):
        bottom, top = bottom + mass[row, 0], top + mass[len(mass) - 1 - row, 0]
    while first < stop:
        tail = above
        if not positives:
            tail, end = (above, top) if 2 * above < negatives else (negatives - above, bottom)
            tail *= 0.5 * (tail / (_RAMP * end) if tail < _RAMP * end else 1.0)
        most = share * max(tail * (TOP_SHARE / SHARE), least)
        low, high = keys[first, 0], keys[first, 1]
        negative, positive = mass[first, 0], mass[first, 1]
        group, first = (low, high, negative, positive), first + _ONE
        for i in range(first, highest if first > lowest else first):
            negative, positive = negative + mass[i, 0], positive + mass[i, 1]
            low, high = min(low, keys[i, 0]), max(high, keys[i, 1])
            if negative > most_negative or positive > most_positive or negative + positive > most:
                break
            if whole and size and _in_range_of(keys, size - _ONE, low, high):
                break
            if not whole or i + _ONE == stop or not _in_range_of(keys, i + _ONE, low, high):
                group, first = (low, high, negative, positive), i + _ONE
        keys[size, 0], keys[size, 1], mass[size, 0], mass[size, 1] = group
        above -= group[2] + group[3]
        size += _ONE
    return int(np.int64(size))


@helper
def coarsen(keys: Array, mass: Array, limit: int, allowed: int) -> int:
    """Bring well over `limit` bins to about that many, and at most `allowed`. Counts them."""
    size, share, whole = len(keys), SHARE / limit, True
    # Whole ranges are the most accurate, but only full groups are sure to be few.
    while size > (limit * 3 // 2 if whole else allowed):
        size = _join_light(keys[:size], mass[:size], share, min(limit // 8, _MOST_OUTER), whole)
        share, whole = share * (0.25 if whole else 2), False
    return size


@kernel
def _find_mixed(keys: Array, starts: Array, mixed: Array) -> None:
    for slot in range(len(mixed)):
        i = starts[slot]
        while i < starts[slot + 1] and keys[i, 0] == keys[i, 1]:
            i += 1
        mixed[slot] = i < starts[slot + 1]


@kernel
def _find_coarse(keys: Array, mass: Array, starts: Array, coarse: Array) -> None:
    for slot in range(len(coarse)):
        negatives = positives = negative = positive = 0.0
        for i in range(np.uint64(starts[slot]), np.uint64(starts[slot + 1])):
            negatives, positives = negatives + mass[i, 0], positives + mass[i, 1]
            if keys[i, 0] != keys[i, 1]:
                negative, positive = max(negative, mass[i, 0]), max(positive, mass[i, 1])
        coarse[slot] = negative > _FINE * negatives or positive > _FINE * positives


@kernel
def in_order(keys: Array, starts: Array) -> bool:
    """Whether `Bins.of` would leave these bins as they are."""
    fine = True
    for slot in range(len(starts) - 1):
        own = keys[starts[slot] : starts[slot + 1]]
        for i in range(1, len(own)):
            before, after = middle(own[i - 1, 0], own[i - 1, 1]), middle(own[i, 0], own[i, 1])
            mixed_first = (own[i - 1, 0] != own[i - 1, 1]) & (own[i, 0] == own[i, 1])
            fine &= (before < after) | ((before == after) & mixed_first)
    return fine


class Bins(NamedTuple):
    """The bins of all slots; those of slot s are `starts[s]:starts[s + 1]`. Never changed."""

    keys: Array = np.empty((0, 2), np.int64)  # Least and greatest.
    mass: Array = np.empty((0, 2))  # Negative and positive.
    starts: Array = np.zeros(1, np.int64)

    @classmethod
    def of(cls, keys: Array, mass: Array, slots: Array | None, size: int) -> "Bins":
        """Order bins that come in any order, from slots below `size`."""
        middles, order, starts = sort(middles_of(keys), slots if size > 1 else None, size)
        bins = cls(np.empty_like(keys), np.empty_like(mass), starts)
        _collapse(keys, mass, middles, order, starts, bins.keys, bins.mass)
        return bins.trimmed()

    def moved(self, targets: Array, size: int) -> "Bins":
        """With each slot's bins in its target, which is below `size`; a negative one drops them."""
        counts = np.diff(self.starts)
        sources = np.flatnonzero((targets[: len(counts)] >= 0) & (counts[: len(targets)] > 0))
        sources = sources[np.argsort(targets[sources], kind="stable")]
        parents, counts = targets[sources], counts[sources]
        places = np.repeat(self.starts[sources + 1] - counts.cumsum(), counts)
        places += np.arange(len(places))
        keys, mass = self.keys.take(places, axis=0), self.mass.take(places, axis=0)
        if not np.diff(parents).all():
            return Bins.of(keys, mass, parents.repeat(counts), size)
        starts = np.zeros(size + 1, np.int64)
        starts[parents + 1] = counts
        return Bins(keys, mass, starts.cumsum())

    def trimmed(self) -> "Bins":
        """Without the unused end of arrays that were just made."""
        size = self.starts[-1]
        # Giving memory back makes the next allocation fault it in again, so a little stays.
        if len(self.keys) > size + min(2 * size, 1 << 17):
            for array in (self.keys, self.mass):
                array.resize((size, 2), refcheck=False)
        return Bins(self.keys[:size], self.mass[:size], self.starts)

    def padded(self, size: int) -> "Bins":
        """With empty slots added, up to `size`."""
        missing = size + 1 - len(self.starts)
        if missing <= 0:
            return self
        return self._replace(starts=np.append(self.starts, np.full(missing, len(self.keys))))

    def slots(self) -> Array:
        """The slot of each bin."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def mixed(self) -> Array:
        """For each slot, whether one of its bins holds several scores."""
        mixed = np.zeros(len(self.starts) - 1, np.bool_)
        if len(self.keys):
            _find_mixed(self.keys, self.starts, mixed)
        return mixed

    def coarse(self) -> Array:
        """For each slot, whether a mixed bin is heavier than one could be without other slots."""
        coarse = np.zeros(len(self.starts) - 1, np.bool_)
        # A lone exact histogram is spared a compilation.
        if len(coarse) > 1 or (self.keys[:, 0] != self.keys[:, 1]).any():
            _find_coarse(*self, coarse)
        return coarse
