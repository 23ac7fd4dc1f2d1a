"""Count most rows of a large batch without sorting them.

A sieve is a fixed set of cells, laid out from the bins so far. Rows in no cell, or in one that
turns too heavy, are handed back to be sorted, so a stream that drifts is slower but never wrong.
"""

from typing import NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import BLOCK
from streammetrics.kernels.tally import count
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.ranking import score_of

_PAGES = 4096
_CELLS = 40_000
_PROBES = 1 << 14
_MOST_LEVELS = 7
OUTSIDE = 2  # Cells below this stand for rows outside the sieve.
_HEAVY = 2.0**-12  # The share of either class that a mixed cell may hold.
_TOP = 2.0**-9  # This share of the highest scores is always sorted; see `bins._TOP_SHARE`.
_INFINITY = int(np.float64(np.inf).view(np.int64))


class Rows(NamedTuple):
    """Scores, whether each is positive, and their weights and slots if they have any."""

    scores: Array
    positive: Array
    weights: Array | None
    slots: Array | None

    def columns(self) -> tuple[Array, Array, Array | None]:
        """The scores, classes and weights, in the one form that kernels are compiled for."""
        weights = None if self.weights is None else frozen(self.weights)
        return frozen(self.scores), frozen(self.positive), weights

    def take(self, chosen: Array | slice) -> "Rows":
        scores, positive, weights, slots = (None if x is None else x[chosen] for x in self)
        assert scores is not None
        assert positive is not None
        return Rows(scores, positive, weights, slots)


@threaded
def _by_levels(
    chunk: int,
    start: int,
    stop: int,
    scores: Array,
    pages: tuple[int, int, int],
    splits: Array,
    levels: Array,
    out: Array,
) -> None:
    first, shift, count = pages
    offsets, cells = np.empty(BLOCK, np.uint64), np.empty(BLOCK, np.uint32)
    for low in range(start, stop, BLOCK):
        source, target = scores[low : min(low + BLOCK, stop)], out[low:stop]
        for i in range(len(source)):
            offsets[i] = ordered(source[i]) - first
            page = offsets[i] >> np.uint64(shift)
            cells[i] = np.int64(page) + OUTSIDE if page < np.uint64(count) else 0
        for level in levels:
            table = splits[level:]
            for i in range(len(source)):
                split = table[cells[i]]
                cells[i] = np.int64(offsets[i] >> np.uint64(split & 63)) + (split >> 6)
        for i in range(len(source)):
            target[i] = cells[i]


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
        target[i] = table[place] + OUTSIDE


@kernel
def _admit(
    counts: Array,
    mass: Array,
    totals: Array,
    rows: int,
    inner: tuple[int, int],
    mixed: Array,
    refused: Array,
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
        refused[cell] = closed = (
            mixed[cell] & (heavy | (cell < inner[0]) | (cell >= inner[1]))
        ) | (cell < OUTSIDE)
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

    def __init__(self, keys: Array, inner: tuple[int, int]) -> None:
        self.keys, self.inner = keys, inner  # Mixed cells outside this range take no rows.
        self.mixed = np.append(np.ones(OUTSIDE, np.bool_), keys[:, 0] != keys[:, 1])
        self.mass, self.totals = np.zeros((OUTSIDE + len(keys), 2)), np.zeros(2)

    def locate(self, scores: Array, out: Array) -> None:
        raise NotImplementedError

    def sift(self, rows: Rows) -> Rows:
        """Count the rows that fit, and return the others."""
        size, cells = len(rows.scores), len(self.mass)
        located = np.empty(size, np.uint16 if cells <= 1 << 16 else np.uint32)
        scores, positive, weights = rows.columns()
        self.locate(scores, located)
        counts = count(located, positive, None, weights, [(0, cells), (0, 2), (0, 1)])
        assert counts is not None
        refused = np.empty(cells, np.bool_)
        if not _admit(
            counts.reshape(-1, 2), self.mass, self.totals, size, self.inner, self.mixed, refused
        ):
            return rows.take(slice(0))
        left = np.empty(size, np.bool_)
        _mark(size, chunks_for(size), located, refused, left)
        return rows.take(np.flatnonzero(left))

    def drain(self) -> tuple[Array, Array]:
        """The keys and weights of the occupied cells, which start again from 0."""
        mass = self.mass[OUTSIDE:]
        occupied = np.flatnonzero(mass[:, 0] + mass[:, 1])
        taken = self.keys.take(occupied, axis=0), mass.take(occupied, axis=0)
        self.mass[:], self.totals[:] = 0, 0
        return taken


class Ties(Sieve):
    """A cell for each score seen, which keeps an exact histogram exact."""

    def __init__(self, bins: Bins) -> None:
        super().__init__(bins.keys, (0, OUTSIDE + len(bins.keys)))
        self.index = Index(1, 4 * len(bins.keys))
        self.index.ids(bins.keys[:, 0])

    def locate(self, scores: Array, out: Array) -> None:
        _by_hash(len(out), chunks_for(len(out)), scores, self.index.table, self.index.keys, out)


class Grid(Sieve):
    """Equal pages of keys, each split by a power of two that follows its load.

    Where that leaves much weight in heavy cells (a tie, a cluster, scores that crowd towards 1),
    further levels of splits come first. Cells stay aligned, as bins are.
    """

    def __init__(self, bins: Bins, size: int = _CELLS) -> None:
        probes, top = _probes(bins)
        pages, most = min(_PAGES, max(size // 4, 8)), 1.5 * _HEAVY * _CELLS / size
        low, high = int(probes.min()), int(probes.max())
        shift = ((high - low) // (pages - 2)).bit_length()
        self.first = low >> shift << shift
        self.pages = self.first, shift, (high >> shift) - (low >> shift) + 1
        self.levels: list[Array] = []
        lows = self.first + (np.arange(self.pages[2]) << shift)
        cells, scores = (lows, np.full(len(lows), shift)), frozen(score_of(probes))
        while True:
            load = self._load(scores, len(cells[0]))
            lows, shifts = self._split(*cells, load * size)
            final = self._load(scores, len(lows))
            heavy = final[(final > most) & (shifts > 0)].sum()
            if heavy < 0.02 or len(self.levels) == _MOST_LEVELS:
                break
            self.levels.pop()
            cells = self._split(*cells, load * pages)
        keys = np.stack([lows, lows + ((1 << shifts) - 1)], axis=1).clip(~_INFINITY, _INFINITY)
        first, last = (OUTSIDE + np.searchsorted(lows, [low, top])).tolist()
        super().__init__(keys, (first, last))

    def _load(self, scores: Array, cells: int) -> Array:
        located = np.empty(len(scores), np.uint32)
        self.locate(scores, located)
        return np.bincount(located, minlength=OUTSIDE + cells)[OUTSIDE:] / len(scores)

    def _split(self, lows: Array, shifts: Array, wanted: Array) -> tuple[Array, Array]:
        """Add a level. Returns the new cells' least keys and the log2 of their widths."""
        bits = np.minimum(np.log2(np.maximum(wanted, 1)).astype(np.int64), shifts)
        sizes, shifts = 1 << bits, shifts - bits
        # A key's new cell is its offset from `first`, shifted, plus a base; overflow cancels.
        shifted = (lows - self.first).view(np.uint64) >> shifts.view(np.uint64)
        bases = np.cumsum(sizes) - sizes - shifted.view(np.int64)
        self.levels.append(np.append([63] * OUTSIDE, (bases + OUTSIDE) << 6 | shifts))
        shifts = np.repeat(shifts, sizes)
        return self.first + ((np.arange(len(shifts)) - np.repeat(bases, sizes)) << shifts), shifts

    def locate(self, scores: Array, out: Array) -> None:
        starts = np.cumsum([0, *map(len, self.levels)])[:-1]
        splits = np.concatenate([np.zeros(0, np.int64), *self.levels])
        _by_levels(len(out), chunks_for(len(out)), scores, self.pages, splits, starts, out)


def _probes(bins: Bins) -> tuple[Array, int]:
    """Keys at even steps of the need for cells, and the key from which rows are always sorted."""
    weight = np.cumsum(bins.mass[:, 0] + bins.mass[:, 1])
    first, last = np.searchsorted(weight, [weight[-1] * _TOP / 8, weight[-1] * (1 - _TOP)])
    keys = bins.keys[first : last + 1, 0]
    need = weight[first : last + 1] / weight[-1] + np.arange(1, len(keys) + 1) * (2 / len(keys))
    steps = np.floor(need * (_PROBES / need[-1])).astype(np.int64)
    return np.repeat(keys, np.diff(steps, prepend=0)), int(keys[-1])
