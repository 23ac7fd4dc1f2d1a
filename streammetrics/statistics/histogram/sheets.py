"""Rows with a score for each class or output, and a sieve for all their histograms at once."""

import inspect
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import SHARE, Bins, middle

_BLOCK = 128
_TOP = 2.0**-9  # Mixed bins in this share of the highest scores take no rows; see `bins`.


class Sheet(NamedTuple):
    """Scores and whether each is positive, of shape (rows, columns), and what else rows have.

    Each column has a histogram. With `lanes`, which are below the number of columns, it has one for
    each lane.
    """

    scores: Array
    positive: Array
    weights: Array | None
    slots: Array | None
    lanes: Array | None = None

    @property
    def width(self) -> int:
        """The number of histograms in a slot."""
        columns: int = self.scores.shape[1]
        return columns if self.lanes is None else columns * columns


@scalar
def _border(keys: Array, i: int) -> int:
    """The most aligned key between a bin and the next. Bins that never cross it stay in order."""
    return middle(middle(keys[i, 0], keys[i, 1]), middle(keys[i + 1, 0], keys[i + 1, 1]))


def _choose(
    keys: Array,
    mass: Array,
    starts: Array,
    caps: Array,
    chance: float,
    chosen: Array,
    reach: Array,
    firsts: Array,
    totals: Array,
) -> None:
    """Choose the bins that take rows, and the least and greatest key that each takes.

    Once a slot is inexact, a light bin below the top takes all keys between its borders. Any other
    takes only ties with its single score.
    """
    size = 0
    for slot in range(len(starts) - 1):
        first, stop, firsts[slot], mixed = starts[slot], starts[slot + 1], size, False
        for i in range(first, stop):
            totals[slot, 0] += mass[i, 0]
            totals[slot, 1] += mass[i, 1]
            mixed |= keys[i, 0] != keys[i, 1]
        above = whole = totals[slot, 0] + totals[slot, 1]
        for i in range(first, stop):
            above -= mass[i, 0] + mass[i, 1]
            low = _border(keys, i - 1) if i > first else keys[i, 0]
            high = _border(keys, i) - 1 if i + 1 < stop else keys[i, 1]
            light = mass[i, 0] <= caps[slot] * totals[slot, 0] + chance
            light &= mass[i, 1] <= caps[slot] * totals[slot, 1] + chance
            inside = low <= keys[i, 0] and keys[i, 1] <= high
            if not (mixed and light and inside and above > _TOP * whole):
                if keys[i, 0] != keys[i, 1]:
                    continue
                low = high = keys[i, 0]
            chosen[size], reach[0, size], reach[1, size] = i, low, high
            size += 1
    firsts[-1] = size


_open_bins = kernel(_choose, sources=(inspect.unwrap(middle),))


@scalar
def _page(rulers: Array, slot: Any, key: int) -> int:
    """A key's place in the guide. A slot's ruler is its origin, scale, first page and last page."""
    page = (np.float64(key) - rulers[slot, 0]) * rulers[slot, 1] + rulers[slot, 2]
    return int(min(max(page, rulers[slot, 2]), rulers[slot, 3]))


@kernel
def _lay_out(lows: Array, starts: Array, rulers: Array, guide: Array) -> None:
    """Cut each slot's keys into even pages. Page p's lie in bins `guide[p]` to `guide[p + 1]`."""
    for slot in range(len(starts) - 1):
        first, stop = starts[slot], starts[slot + 1]
        size, page = stop - first, first + 2 * slot
        origin = np.float64(lows[first + size // 256])
        span = np.float64(lows[max(stop - 1 - size // 256, first)]) - origin
        rulers[slot, 0], rulers[slot, 1] = origin, size / max(span, 1.0)
        rulers[slot, 2], rulers[slot, 3] = page, page + size
        guide[page], below = first, first
        for after in range(page + 1, page + size + 2):
            while below < stop and _page(rulers, slot, lows[below]) < after:
                below += 1
            guide[after] = max(below - 1, first) if size else first - 1


@threaded
def _absorb(
    chunk: int,
    first: int,
    last: int,
    scores: Array,
    positive: Array,
    weights: Array | None,
    bases: Array,
    step: int,
    lows: Array,
    highs: Array,
    rulers: Array,
    guide: Array,
    ends: Array,
    mass: Array,
    totals: Array,
    caps: Array,
    chance: float,
    left: Array,
) -> None:
    """For some columns, add rows to the open bins that hold them and are light; flag the rest.

    The searches of a block go down level by level together, so that none waits for memory.
    """
    keys, places, sizes = (
        np.empty(_BLOCK, np.int64),
        np.empty(_BLOCK, np.uint32),
        np.empty(_BLOCK, np.uint32),
    )
    for column in range(first, last):
        for low in range(0, len(scores), _BLOCK):
            rows, widest = min(_BLOCK, len(scores) - low), 0
            for i in range(rows):
                slot = np.uint64(bases[low + i] + column * step)
                keys[i] = ordered(scores[np.uint64(low + i), column])
                page = np.uint64(_page(rulers, slot, keys[i]))
                places[i], sizes[i] = guide[page], guide[page + np.uint64(1)] - guide[page] + 1
                widest = max(widest, sizes[i])
            for _ in range(bit_length(widest)):
                for i in range(rows):
                    half = np.uint32(sizes[i] >> 1)
                    # A sign, since a comparison compiles to a branch. Halving rules out overflow,
                    # and the row that it misleads is only left to be sorted.
                    gap = (lows[np.uint32(places[i] + half)] >> 1) + ~(keys[i] >> 1)
                    places[i] += np.int64(half) & (gap >> 63)
                    sizes[i] -= half
            for i in range(rows):
                row, place = np.uint64(low + i), places[i]
                slot, side = np.uint64(bases[row] + column * step), positive[row, column]
                weight = np.float64(at(weights, low + i, 1.0))
                totals[slot, side] += weight
                light = mass[place, side] + weight <= caps[slot] * totals[slot, side] + chance
                fits = (sizes[i] > 0) & (lows[place] <= keys[i]) & (keys[i] <= highs[place])
                fits &= light | (lows[place] == highs[place])
                if fits:
                    mass[place, side] += weight
                    ends[place, 0] = min(ends[place, 0], keys[i])
                    ends[place, 1] = max(ends[place, 1], keys[i])
                left[column, row] = not fits


class OpenBins:
    """Those of some settled bins that rows can join without being sorted."""

    def __init__(self, bins: Bins, row: float) -> None:
        self.chance = 4 * row  # Small bins exceed their share by a few rows of the usual weight.
        self.bins, slots = bins, len(bins.starts) - 1
        chosen, starts = np.zeros(len(bins.keys) + 1, np.int32), np.empty(slots + 1, np.int64)
        self.totals, reach = np.zeros((slots, 2)), np.zeros((2, len(chosen)), np.int64)
        self.caps = 2 * SHARE / np.maximum(np.diff(bins.starts), 64)
        _open_bins(*bins, self.caps, self.chance, chosen, reach, starts, self.totals)
        self.chosen = chosen[: starts[-1] + 1]  # Searches in an empty last slot read one more.
        self.lows, self.highs = reach
        self.rulers, self.guide = np.empty((slots, 4)), np.empty(len(chosen) + 2 * slots, np.int32)
        _lay_out(self.lows, starts, self.rulers, self.guide)
        self.keys, self.mass = (x.take(self.chosen, axis=0) for x in bins[:2])

    def sift(
        self, scores: Array, positive: Array, weights: Array | None, bases: Array, step: int
    ) -> Array:
        """Take what fits, and flag the rest by (column, row).

        A score's histogram is its row's base plus `step` times its column.
        """
        columns, left = scores.shape[1], np.empty(scores.shape[::-1], np.bool_)
        rows = frozen(scores), frozen(positive), None if weights is None else frozen(weights), bases
        own = (
            self.lows,
            self.highs,
            self.rulers,
            self.guide,
            self.keys,
            self.mass,
            self.totals,
            self.caps,
        )
        _absorb(
            columns,
            min(columns, chunks_for(16 * scores.size)),
            *rows,
            step,
            *own,
            self.chance,
            left,
        )
        return left

    def closed(self) -> Bins:
        """All the bins, with the rows that have joined them."""
        keys, mass, starts = self.bins
        keys, mass = keys.copy(), mass.copy()
        for whole, part in ((keys, self.keys), (mass, self.mass)):
            whole.view("V16")[self.chosen[:-1], 0] = part.view("V16")[:-1, 0]  # Quicker than rows.
        return Bins(keys, mass, starts)
