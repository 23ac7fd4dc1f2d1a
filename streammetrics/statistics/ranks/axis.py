"""The bins of one column, and how they join.

As in the score histogram, a bin is its least and greatest key, and belongs to the smallest aligned
power-of-two range of keys that holds it. All bins of such a range join once it is light enough. So
the bins of different workers nest, and no number of merges makes one wider than its range.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.sort import sort
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import flip, middle, score_of

FINEST = 1 << 11  # Joined bins may have 1 / FINEST of the weight, or more if cells are too many.
_SAMPLE = 12  # Values for each bin that is wanted.
_BUCKETS = 1 << 13
_BLOCK = 512


def key_of(values: Array) -> Array:
    """Whole numbers that sort as these values do, and alike for both zeros."""
    keys: Array = flip(np.add(values, 0.0, dtype=np.float64).view(np.int64))
    return keys


class Axis(NamedTuple):
    """Each bin's slot, least and greatest key, and weight. An empty one has `low` above `high`.

    For estimates, `centres` has how far from `low` to `high` the mean of a mixed bin lies, and
    `lowest` how much of its weight is known to be at `low`. `peaks` is the most that is known to be
    at any one value, and `modes` a hash of that value. All four lie from 0 to 1.
    """

    slots: Array
    low: Array
    high: Array
    weights: Array
    centres: Array
    lowest: Array
    peaks: Array
    modes: Array

    @classmethod
    def of_values(cls, slots: Array, keys: Array, weights: Array) -> "Axis":
        zeros, ones = (np.broadcast_to(np.float32(x), len(keys)) for x in (0, 1))
        modes = ((keys * 0x2545F4914F6CDD1D >> 40) + 2**23).astype(np.float32) / 2**24
        return cls(slots.astype(np.int32), keys, keys, weights, zeros, ones, ones, modes)

    @property
    def spans(self) -> tuple[Array, Array]:
        """Where each bin starts and how wide it is, both halved so as not to overflow."""
        low = score_of(self.low) / 2
        return low, score_of(self.high) / 2 - low

    @property
    def size(self) -> int:
        return len(self.slots)

    @property
    def mixed(self) -> Array:
        """Which bins hold more than one value."""
        return self.low < self.high

    def take(self, chosen: Array | slice) -> "Axis":
        return Axis(*(column[chosen] for column in self))


def stacked(axes: Sequence[Axis]) -> Axis:
    return Axis(*map(np.concatenate, zip(*axes, strict=True)))


@kernel
def _middles(low: Array, high: Array, out: Array) -> None:
    for i in range(len(low)):
        out[i] = middle(low[i], high[i])


@kernel
def _number(
    low: Array, high: Array, weights: Array, starts: Array, fineness: Array, ids: Array
) -> None:
    """Give sorted bins their new numbers. A `fineness` of 0 joins only equal values."""
    levels, spanned = np.empty(len(low), np.int64), np.empty(len(low))
    ends, stack, last = np.empty(len(low) + 1), np.empty(len(low), np.int64), -1
    for slot in range(len(starts) - 1):
        first, stop, depth = starts[slot], starts[slot + 1], 0
        ends[first] = 0.0
        for i in range(first, stop):
            ends[i + 1] = ends[i] + weights[i]
        # The gap before bin i lies in a range of `levels[i]` bits, which reaches on either side to
        # the nearest gap of a higher level, and has the weight `spanned[i]`.
        for i in range(first + 1, stop + 1):
            level = 65
            if i < stop:
                level = levels[i] = bit_length(min(low[i - 1], low[i]) ^ max(high[i - 1], high[i]))
            while depth and levels[stack[depth - 1]] < level:
                depth -= 1
                spanned[stack[depth]] += ends[i]
            if i < stop:
                before = stack[depth - 1] if depth else first
                spanned[i] = spanned[before] if depth and levels[before] == level else -ends[before]
                stack[depth], depth = i, depth + 1
        most = ends[stop] / fineness[slot] if fineness[slot] else -1.0
        for i in range(first, stop):
            alike = i > first and (levels[i] == 0 or spanned[i] <= most)
            if i > first and low[i - 1] < high[i - 1] and low[i] < high[i]:
                alike |= middle(low[i - 1], high[i - 1]) == middle(low[i], high[i])
            last += not alike
            ids[i] = last


def joined(axis: Axis, fineness: Array) -> tuple[Axis, Array]:
    """Bins in order, joined up to 1 / `fineness` of each slot's weight, and where each one went."""
    # A range's middle is also a value. The stable sort leaves the range's own bins before that.
    order = np.append(np.flatnonzero(axis.mixed), np.flatnonzero(axis.low == axis.high))
    middles, targets = np.empty_like(order), np.empty(axis.size, np.int64)
    _middles(axis.low[order], axis.high[order], middles)
    _, places, starts = sort(middles, axis.slots[order], len(fineness))
    axis = axis.take(order := order[places])
    ids = np.empty_like(order)
    _number(axis.low, axis.high, axis.weights, starts, fineness, ids)
    targets[order], firsts = ids, np.flatnonzero(np.diff(ids, prepend=-1))
    low, high = np.minimum.reduceat(axis.low, firsts), np.maximum.reduceat(axis.high, firsts)
    bins = Axis.of_values(axis.slots[firsts], low, np.bincount(ids, axis.weights))
    if (low < high).any():
        bins = _shaped(bins._replace(high=high), axis, ids, firsts)
    return bins, targets


def _shaped(bins: Axis, parts: Axis, ids: Array, firsts: Array) -> Axis:
    """With the columns for estimates, from parts that went to the bins `ids`, in order."""
    (start, width), (origin, extent) = parts.spans, bins.spans
    shares = parts.weights / bins.weights[ids]
    means = np.bincount(ids, shares * (start - origin[ids] + parts.centres * width))
    lowest = np.bincount(ids, shares * parts.lowest * (parts.low == bins.low[ids]))
    known, modes = shares * parts.peaks, bins.modes.copy()
    heaviest = known == np.maximum.reduceat(known, firsts)[ids]
    modes[ids[heaviest]] = parts.modes[heaviest]
    peaks = np.bincount(ids, known * (parts.modes == modes[ids]))
    lowest, peaks = np.where(bins.mixed, np.minimum([lowest, peaks], 1), 1).astype(np.float32)
    return bins._replace(centres=_share(means, extent), lowest=lowest, peaks=peaks, modes=modes)


def _share(part: Array, whole: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.fmin(np.fmax(part / whole, 0), 1).astype(np.float32)


def _cuts(values: Array, weights: Array | None, fineness: int) -> Array:
    """The ends of the ranges that a sample's bins belong to."""
    size = _SAMPLE * fineness
    places = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    if weights is None:
        rows = (places * len(values)).astype(np.int64)
    else:
        rows = np.searchsorted(ends := np.cumsum(weights), places * ends[-1])
    keys, counts = np.unique(key_of(values.take(rows, mode="clip")), return_counts=True)
    ids, own = np.empty_like(keys), np.array([float(fineness * (len(keys) > fineness))])
    _number(keys, keys, counts.astype(np.float64), np.array([0, len(keys)]), own, ids)
    edges = np.flatnonzero(np.diff(ids, prepend=-1, append=-1) != 0)
    low, high = keys[edges[:-1]], keys[edges[1:] - 1]
    inside: Array = low ^ high
    for shift in (1, 2, 4, 8, 16, 32):
        inside |= inside >> shift
    cuts = score_of(np.column_stack([low & ~inside, (low | inside) + 1]).ravel())
    return np.extract(np.isfinite(cuts) & np.append(True, cuts[1:] > cuts[:-1]), cuts)


@scalar
def _bucket(value: float, origin: float, scale: float) -> np.uint64:
    return np.uint64(min(max((value / 2 - origin) * scale, 0.0), _BUCKETS - 1))


@kernel
def _count_buckets(cuts: Array, origin: float, scale: float, counts: Array) -> None:
    for cut in cuts:
        counts[_bucket(cut, origin, scale)] += 1


def _guide(cuts: Array) -> tuple[tuple[float, float, int], Array, Array]:
    """For a search: even buckets with the longest step in one, the first cut of each, the cuts."""
    origin, counts = float(cuts[0] / 2), np.zeros(_BUCKETS, np.uint16)
    scale = _BUCKETS / max(float(cuts[-1] / 2 - origin), 1e-300)
    _count_buckets(cuts, origin, scale, counts)
    step = 1 << int(counts.max()).bit_length() - 1
    firsts = np.cumsum(counts, dtype=np.uint16) - counts
    return (origin, scale, step), firsts, np.append(cuts, np.full(2 * step, np.inf))


@threaded
def _locate(
    chunk: int,
    start: int,
    stop: int,
    values: Array,
    weights: Array,
    places: Array,
    found: Array,
    buckets: tuple[float, float, int],
    firsts: Array,
    cuts: Array,
) -> None:
    """Find each value's place among the cuts, and each place's least, greatest, weight and sum."""
    origin, scale, longest = buckets
    block, at, own = np.empty(_BLOCK), np.empty(_BLOCK, np.uint64), found[chunk]
    for first in range(start, stop, _BLOCK):
        size, step = min(_BLOCK, stop - first), np.uint64(longest)
        some, out = values[first : first + size], places[first : first + size]
        for i in range(size):
            block[i] = some[i]
            at[i] = firsts[_bucket(block[i], origin, scale)]
        while step:  # A level at a time for all values, so that none waits for its last load.
            level = cuts[step - np.uint64(1) :]
            for i in range(size):
                at[i] += step * np.uint64(block[i] >= level[at[i]])
            step >>= np.uint64(1)
        for i in range(size):
            out[i] = place = at[i]
            own[place, 0] = min(own[place, 0], block[i])
            own[place, 1] = max(own[place, 1], block[i])
            weight = weights[first + i] if len(weights) else 1.0
            own[place, 2] += weight
            own[place, 3] += weight * block[i]


def binned(values: Array, weights: Array | None, slot: int, fineness: int) -> tuple[Axis, Array]:
    """Fine bins for many values, and each value's bin, without a sort. Some bins may be empty."""
    cuts, places = _cuts(values, weights, fineness), np.empty(len(values), np.uint16)
    chunks = min(chunks_for(len(values)), 8)
    found = np.tile([np.inf, -np.inf, 0.0, 0.0], (chunks, len(cuts) + 1, 1))
    given = np.zeros(0) if weights is None else weights
    _locate(len(values), chunks, values, given, places, found, *_guide(cuts))
    low, high, totals = found[..., 0].min(0), found[..., 1].max(0), found[..., 2].sum(0)
    with np.errstate(all="ignore"):
        centres = _share(found[..., 3].sum(0) / totals - low, high - low)
    axis = Axis.of_values(np.full(len(low), slot), key_of(low), totals)
    known = (low == high).astype(np.float32)
    return axis._replace(high=key_of(high), centres=centres, lowest=known, peaks=known), places
