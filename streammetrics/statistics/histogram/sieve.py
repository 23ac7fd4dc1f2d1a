"""Count most rows of a large batch without sorting them.

A sieve is a fixed set of cells, laid out from the bins so far. Rows in no cell, or in one that
turns too heavy, are handed back to be sorted, so a stream that drifts is slower but never wrong.
"""

from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.tally import count
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import Bins

_PAGES = 4096
_CELLS = 40_000
_OUTSIDE = 2  # Cells below this stand for rows outside the sieve.
_HEAVY = 2.0**-12  # The share of either class that a mixed cell may hold.
_TOP = 2.0**-9  # This share of the highest scores is always sorted; see `bins._TOP_SHARE`.
_INFINITY = int(np.float64(np.inf).view(np.int64))


class Rows(NamedTuple):
    """Scores, whether each is positive, and their weights and slots if they have any."""

    scores: Array
    positive: Array
    weights: Array | None
    slots: Array | None

    def take(self, chosen: Array | slice) -> "Rows":
        scores, positive, weights, slots = (None if x is None else x[chosen] for x in self)
        assert scores is not None
        assert positive is not None
        return Rows(scores, positive, weights, slots)


@threaded
def _by_page(
    chunk: int,
    start: int,
    stop: int,
    scores: Array,
    first: int,
    shift: int,
    pages: Array,
    out: Array,
) -> None:
    source, target = scores[start:stop], out[start:stop]
    for i in range(len(source)):
        offset = np.uint64(ordered(source[i]) - first)
        page = pages[min(offset >> np.uint64(shift), np.uint64(_PAGES))]
        target[i] = np.int64(offset >> np.uint64(page & 63)) + (page >> 6)


@threaded
def _by_hash(
    chunk: int, start: int, stop: int, scores: Array, table: Array, keys: Array, out: Array
) -> None:
    source, target, mask = scores[start:stop], out[start:stop], np.uint64(len(table) - 1)
    for i in range(len(source)):
        key = ordered(source[i])
        place = scramble(np.uint64(0), key) & mask
        while table[place] >= 0 and keys[np.uint64(table[place]), 0] != key:
            place = (place + np.uint64(1)) & mask
        target[i] = table[place] + _OUTSIDE


@kernel
def _admit(
    counts: Array, mass: Array, totals: Array, rows: int, top: int, mixed: bool, refused: Array
) -> bool:
    """Add a batch's counts, but for cells that they would make heavy. Says if any was refused."""
    negative = positive = 0.0
    for cell in range(len(counts)):
        negative, positive = negative + counts[cell, 0], positive + counts[cell, 1]
    totals[0] += negative
    totals[1] += positive
    # A cell that is heavy in this batch alone, beyond chance, is turned away before it fills.
    chance = 8 * (negative + positive) / rows
    most_negative, most_positive = _HEAVY * negative + chance, _HEAVY * positive + chance
    some = False
    for cell in range(len(counts)):
        n, p = counts[cell, 0], counts[cell, 1]
        heavy = (n > most_negative) | (mass[cell, 0] + n > _HEAVY * totals[0])
        heavy |= (p > most_positive) | (mass[cell, 1] + p > _HEAVY * totals[1])
        refused[cell] = closed = (heavy & mixed) | (cell < _OUTSIDE) | (cell >= top)
        mass[cell, 0] += 0.0 if closed else n
        mass[cell, 1] += 0.0 if closed else p
        some |= closed & (n + p > 0)
    return some


@threaded
def _mark(chunk: int, start: int, stop: int, cells: Array, refused: Array, out: Array) -> None:
    source, target = cells[start:stop], out[start:stop]
    for i in range(len(source)):
        target[i] = refused[source[i]]


class Sieve:
    """Cells with a range of keys each, and the weight counted in them."""

    mixed: bool

    def __init__(self, keys: Array, top: int) -> None:
        self.keys, self.top = keys, top
        self.mass, self.totals = np.zeros((_OUTSIDE + len(keys), 2)), np.zeros(2)

    @staticmethod
    def fitting(bins: Bins) -> "Sieve":
        return _Ties(bins) if (bins.keys[:, 0] == bins.keys[:, 1]).all() else _Grid(bins)

    def locate(self, scores: Array, out: Array) -> None:
        raise NotImplementedError

    def sift(self, rows: Rows) -> Rows:
        """Count the rows that fit, and return the others."""
        size, cells = len(rows.scores), len(self.mass)
        located = np.empty(size, np.uint16 if cells <= 1 << 16 else np.uint32)
        self.locate(rows.scores, located)
        counts = count(located, rows.positive, None, rows.weights, [(0, cells), (0, 2), (0, 1)])
        assert counts is not None
        refused = np.empty(cells, np.bool_)
        if not _admit(
            counts.reshape(-1, 2), self.mass, self.totals, size, self.top, self.mixed, refused
        ):
            return rows.take(slice(0))
        left = np.empty(size, np.bool_)
        _mark(size, chunks_for(size), located, refused, left)
        return rows.take(np.flatnonzero(left))

    def drain(self) -> tuple[Array, Array]:
        """The keys and weights of the occupied cells, which start again from 0."""
        mass = self.mass[_OUTSIDE:]
        occupied = np.flatnonzero(mass[:, 0] + mass[:, 1])
        taken = self.keys.take(occupied, axis=0), mass.take(occupied, axis=0)
        self.mass[:], self.totals[:] = 0, 0
        return taken


class _Ties(Sieve):
    """A cell for each score seen, which keeps an exact histogram exact."""

    mixed = False

    def __init__(self, bins: Bins) -> None:
        super().__init__(bins.keys, _OUTSIDE + len(bins.keys))
        self.index = Index(1, 4 * len(bins.keys))
        self.index.ids(bins.keys[:, 0])

    def locate(self, scores: Array, out: Array) -> None:
        _by_hash(len(out), chunks_for(len(out)), scores, self.index.table, self.index.keys, out)


class _Grid(Sieve):
    """Equal pages of keys, each cut into a power of two of cells that follows its number of bins."""

    mixed = True

    def __init__(self, bins: Bins) -> None:
        share = np.cumsum(bins.mass[:, 0] + bins.mass[:, 1])
        ends = np.searchsorted(share, [share[-1] * _TOP / 8, share[-1] * (1 - _TOP)])
        inner = bins.keys[ends[0] : ends[1] + 1, 0]
        low, high = int(inner.min()), int(inner.max())
        self.shift = max(0, ((high - low) // (_PAGES - 2)).bit_length())
        self.first = low >> self.shift << self.shift
        load = np.bincount((inner >> self.shift) - (low >> self.shift))
        bits = np.log2(np.maximum(load * (_CELLS / len(inner)), 1)).astype(np.int64)
        bits = np.minimum(bits, self.shift)
        sizes, shifts = 1 << bits, self.shift - bits
        # Cell c of a page holds the offsets from `first` that, shifted, equal c - base.
        bases = np.cumsum(sizes) - sizes - (np.arange(len(sizes)) << bits)
        self.pages = np.full(_PAGES + 1, 63)
        self.pages[: len(sizes)] = (bases + _OUTSIDE) << 6 | shifts
        shifts = np.repeat(shifts, sizes)
        lows = self.first + ((np.arange(len(shifts)) - np.repeat(bases, sizes)) << shifts)
        keys = np.stack([lows, lows + ((1 << shifts) - 1)], axis=1).clip(~_INFINITY, _INFINITY)
        super().__init__(keys, _OUTSIDE + int(np.searchsorted(lows, high)))

    def locate(self, scores: Array, out: Array) -> None:
        _by_page(len(out), chunks_for(len(out)), scores, self.first, self.shift, self.pages, out)
