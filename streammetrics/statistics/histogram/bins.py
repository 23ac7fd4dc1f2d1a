"""Sorted bins of scores, and how they merge and coarsen.

A bin is the least and greatest key of its scores, with their negative and positive weight. Bins
may overlap, as in a q-digest: each belongs to the smallest aligned power-of-two range of keys that
holds it, and bins are ordered by the middles of those ranges. So a score lies under at most 64
mixed bins, and coarsening keeps each below `SHARE / limit` of either class. That is what bounds
the share of pairs whose order is unknown, for any input, order and merge tree.
"""

from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.sort import sort

SHARE = 2.2
# A bin also stays below this many `1 / limit` of the weight above it, since precision near the top
# of a ranking turns on few rows.
_TOP_SHARE = 64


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
def _put(keys: Array, mass: Array, place: int, source: Array, weights: Array, i: int) -> None:
    keys[place, 0], keys[place, 1] = source[i, 0], source[i, 1]
    mass[place, 0], mass[place, 1] = weights[i, 0], weights[i, 1]


@scalar
def _join(keys: Array, mass: Array, place: int, source: Array, weights: Array, i: int) -> None:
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


@scalar
def _rank(keys: Array, i: int) -> tuple[int, bool]:
    return middle(keys[i, 0], keys[i, 1]), keys[i, 0] == keys[i, 1]


@kernel
def _interleave(a: tuple[Array, ...], b: tuple[Array, ...], out: tuple[Array, ...]) -> None:
    (a_keys, a_mass, a_starts), (b_keys, b_mass, b_starts), (keys, mass, starts) = a, b, out
    size = 0
    for slot in range(len(starts) - 1):
        starts[slot] = size
        i, j, a_stop, b_stop = (
            a_starts[slot],
            b_starts[slot],
            a_starts[slot + 1],
            b_starts[slot + 1],
        )
        while i < a_stop or j < b_stop:
            if j == b_stop or (i < a_stop and _rank(a_keys, i) <= _rank(b_keys, j)):
                _put(keys, mass, size, a_keys, a_mass, i)
                if j < b_stop and _rank(a_keys, i) == _rank(b_keys, j):
                    _join(keys, mass, size, b_keys, b_mass, j)
                    j += 1
                i += 1
            else:
                _put(keys, mass, size, b_keys, b_mass, j)
                j += 1
            size += 1
    starts[-1] = size


@scalar
def _in_range_of(keys: Array, i: int, low: int, high: int) -> bool:
    """Whether a bin lies in the aligned range that holds two keys."""
    return bool(bit_length((keys[i, 0] ^ low) | (keys[i, 1] ^ low)) <= bit_length(low ^ high))


@scalar
def _group_end(
    keys: Array,
    mass: Array,
    before: int,
    first: int,
    stop: int,
    caps: tuple[float, ...],
    whole: bool,
) -> int:
    """Where the longest light group from `first` ends; `before` is the previous bin, or -1.

    A `whole` group is all that an aligned range holds. Its rows are then evenly spread, which
    estimates assume, and groups from different times and workers nest.
    """
    negative, positive, low, high = mass[first, 0], mass[first, 1], keys[first, 0], keys[first, 1]
    end = first + 1
    for i in range(first + 1, stop):
        negative, positive = negative + mass[i, 0], positive + mass[i, 1]
        low, high = min(low, keys[i, 0]), max(high, keys[i, 1])
        if negative > caps[0] or positive > caps[1] or negative + positive > caps[2]:
            break
        if whole and before >= 0 and _in_range_of(keys, before, low, high):
            break
        if not whole or i + 1 == stop or not _in_range_of(keys, i + 1, low, high):
            end = i + 1
    return end


@kernel
def _coarsen(keys: Array, mass: Array, starts: Array, limit: int, most: int, whole: bool) -> None:
    """In each slot with more than `most` bins, join light neighbours, in place."""
    size = 0
    for slot in range(len(starts) - 1):
        first, stop = starts[slot], starts[slot + 1]
        starts[slot], crowded = size, stop - first > most
        negative = positive = 0.0
        for i in range(first, stop):
            negative, positive = negative + mass[i, 0], positive + mass[i, 1]
        above, share = negative + positive, SHARE / limit
        least = above * share / 65536
        while first < stop:
            # Quantiles, whose histograms have no positives, need both tails.
            tail = above if positive else min(above, negative - above)
            caps = share * negative, share * positive, max(tail * _TOP_SHARE / limit, least)
            end = first + 1
            if crowded:
                before = size - 1 if size > starts[slot] else -1
                end = _group_end(keys, mass, before, first, stop, caps, whole)
            _put(keys, mass, size, keys, mass, first)
            for i in range(first + 1, end):
                _join(keys, mass, size, keys, mass, i)
            above -= mass[size, 0] + mass[size, 1]
            first, size = end, size + 1
    starts[-1] = size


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
        return bins._trimmed()

    def _trimmed(self) -> "Bins":
        """Release the unused end of arrays that were just made."""
        for array in (self.keys, self.mass):
            array.resize((self.starts[-1], 2), refcheck=False)
        return self

    def padded(self, size: int) -> "Bins":
        """With empty slots added, up to `size`."""
        missing = size + 1 - len(self.starts)
        if missing <= 0:
            return self
        return self._replace(starts=np.append(self.starts, np.full(missing, len(self.keys))))

    def slots(self) -> Array:
        """The slot of each bin."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def merged(self, other: "Bins", most: int, budget: int) -> "Bins":
        """Both together, coarsened if a slot has over `most` bins, or all over `budget`."""
        slots, size = max(len(self.starts), len(other.starts)) - 1, len(self.keys) + len(other.keys)
        out = Bins(
            np.empty((size, 2), np.int64), np.empty((size, 2)), np.empty(slots + 1, np.int64)
        )
        _interleave(tuple(self.padded(slots)), tuple(other.padded(slots)), tuple(out))
        counts, limit = np.diff(out.starts), most
        while limit > 64 and np.minimum(counts, limit).sum() > budget:
            limit = limit * 7 // 8
        # Whole ranges are the most accurate, but only full groups are sure to be few.
        for fineness, whole in ((1, True), (4, False), (2, False), (1, False)):
            allowed = limit if whole else limit * 31 // 16
            if np.diff(out.starts).max(initial=0) <= allowed:
                break
            _coarsen(*out, fineness * limit, allowed, whole)
        return out._trimmed()
