"""Count most rows of a large batch without sorting them.

They are counted in fixed cells, laid out from the bins so far. Rows in no cell, or in one that
turns too heavy, are handed back to be sorted, so a stream that drifts is slower but never wrong.
"""

from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import BLOCK, at
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import TOP_SHARE, Bins, score_of
from streammetrics.statistics.histogram.rows import Rows
from streammetrics.statistics.histogram.scratch import scratch

_PAGES = 4096
CELLS = 40_000
_PROBES = 1 << 14
_MOST_LEVELS = 7
_OUTSIDE = 2  # Cells below this stand for rows outside the fixed bins.
_HEAVY = 2.0**-12  # The share of either class that a mixed cell of the finest grid may hold.
_ENDS = 2.0**-12  # A grid need not reach this share of the highest scores, or of the lowest.
# A coarse grid of values takes none of this share, nor of so many rows, at either end of a batch.
_TAIL_SHARE, _TAIL_ROWS = 1 / 32, 32
_INFINITY = int(np.float64(np.inf).view(np.int64))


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
    offsets = np.empty(BLOCK, np.uint64)
    for low in range(start, stop, BLOCK):
        source, cells = scores[low : min(low + BLOCK, stop)], out[low:stop]
        for i in range(len(source)):
            offsets[i] = ordered(source[i]) - first
            page = offsets[i] >> np.uint64(shift)
            cells[i] = np.int64(page) + _OUTSIDE if page < np.uint64(count) else 0
        for level in levels:
            table = splits[level:]
            for i in range(len(source)):
                split = table[cells[i]]
                cells[i] = np.int64(offsets[i] >> np.uint64(split & 63)) + (split >> 6)


@threaded
def _by_hash(
    chunk: int, start: int, stop: int, scores: Array, table: Array, keys: Array, out: Array
) -> None:
    mask = np.uint64(len(table) - 1)
    for low in range(start, stop, BLOCK):
        source, cells = scores[low : min(low + BLOCK, stop)], out[low:stop]
        for i in range(len(source)):
            cells[i] = scramble(np.uint64(0), ordered(source[i])) & mask
        for i in range(len(source)):
            key, place = ordered(source[i]), np.uint64(cells[i])
            while table[place] >= 0 and keys[np.uint64(table[place]), 0] != key:
                place = (place + np.uint64(1)) & mask
            cells[i] = table[place] + _OUTSIDE


@threaded
def _place(
    chunk: int, start: int, stop: int, firsts: Array, step: int, offsets: Array, cells: Array
) -> None:
    if cells.shape[1] == 1:  # A loop over one column would cost more than its work.
        for row in range(np.uint64(start), np.uint64(stop)):
            cells[row, 0] += offsets[np.uint64(firsts[row])]
        return
    for row in range(np.uint64(start), np.uint64(stop)):
        for column in range(cells.shape[1]):
            cells[row, column] += offsets[np.uint64(firsts[row] + step * column)]


@threaded
def _count(
    chunk: int, start: int, stop: int, cells: Array, sides: Array, weights: Any, tables: Array
) -> None:
    table = tables[chunk]
    for cell in range(len(table)):
        table[cell] = 0
    for row in range(np.uint64(start), np.uint64(stop)):
        table[np.uint64(2 * cells[row] + sides[row])] += at(weights, row, 1)


@threaded
def _admit(
    chunk: int,
    first: int,
    last: int,
    tables: Array,
    masses: Array,
    totals: Array,
    rows: float,
    share: float,
    ends: tuple[float, float],
    mixed: Array,
    refusals: Array,
) -> None:
    """Add a batch's counts to each table, but for the cells that they would make heavy."""
    for table in range(first, last):
        counts, mass, refused = tables[table], masses[table], refusals[table]
        negative = positive = 0.0
        for cell in range(len(counts)):
            negative, positive = negative + counts[cell, 0], positive + counts[cell, 1]
        totals[table, 0] += negative
        totals[table, 1] += positive
        full_negative, full_positive = share * totals[table, 0], share * totals[table, 1]
        # A cell that is heavy in this batch alone, beyond chance, is turned away before it fills.
        chance = 8 * (negative + positive) / rows
        most_negative, most_positive = share * negative + chance, share * positive + chance
        # Cells are finer towards the top, as bins are, and quantiles need the bottom too.
        below, above, tail = 0.0, negative + positive, min(TOP_SHARE * share, 1 / 8)
        outer = max(ends[0] * (negative + positive), ends[1])
        for cell in range(len(counts)):
            n, p = np.float64(counts[cell, 0]), np.float64(counts[cell, 1])
            heavy = (n > most_negative) | (mass[cell, 0] + n > full_negative)
            heavy |= (p > most_positive) | (mass[cell, 1] + p > full_positive)
            above -= n + p
            heavy |= n + p > tail * min(above, 8 * below)
            heavy |= min(above, below) < outer
            below += (n + p) * (cell >= _OUTSIDE)
            closed = (mixed[cell] & heavy) | (cell < _OUTSIDE)
            refused[cell] = closed & (n + p > 0)
            mass[cell, 0] += 0.0 if closed else n
            mass[cell, 1] += 0.0 if closed else p


@threaded
def _list_refused(
    chunk: int, start: int, stop: int, cells: Array, refused: Array, spans: Array
) -> None:
    """Overwrite the start of a chunk's cells with the positions of those that were refused."""
    own, size = cells[start:stop], np.uint64(0)
    for i in range(len(own)):
        if refused[own[i]]:
            own[size] = start + i
            size += np.uint64(1)
    spans[chunk, 0], spans[chunk, 1] = start, start + np.int64(size)


class FixedBins:
    """Cells with a range of keys each, and a table of their weights for some histograms.

    `chosen` lists those, if there are several. A mixed cell holds at most `share` of either class.
    """

    def __init__(self, keys: Array, share: float = 0, chosen: Array | None = None) -> None:
        self.keys, self.share, self.chosen = keys, share, chosen
        self.spares_tails = False
        self.mixed = np.append(np.ones(_OUTSIDE, np.bool_), keys[:, 0] != keys[:, 1])
        tables = 1 if chosen is None else len(chosen)
        self.mass, self.totals = np.zeros((tables, len(self.mixed), 2)), np.zeros((tables, 2))

    def locate(self, scores: Array, out: Array) -> None:
        raise NotImplementedError

    def sift(self, rows: Rows, histograms: int) -> Rows:
        """Count the scores that fit, and return the others."""
        (tables, cells, _), size = self.mass.shape, rows.scores.size
        scores, positive = (frozen(x).reshape(-1) for x in rows[:2])
        weights = None if rows.weights is None else frozen(rows.weights)
        if weights is not None and size > len(weights):
            weights = frozen(weights.repeat(size // len(weights)))
        others = histograms > 1  # Those without a table share one more, which takes nothing.
        refused = np.ones((tables + others, cells), np.bool_)
        with scratch(size, np.uint32) as located:
            self.locate(scores, located)
            if others:
                offsets = np.full(histograms, tables * cells, np.uint32)
                offsets[[0] if self.chosen is None else self.chosen] = np.arange(tables) * cells
                by_row = located.reshape(rows.scores.shape)
                _place(len(by_row), chunks_for(size), *rows.layout(), offsets, by_row)
            self._weigh(located, positive, weights, size / histograms, refused)
            spans = np.zeros((chunks_for(size), 2), np.int64)
            if refused.any():
                _list_refused(size, len(spans), located, refused.reshape(-1), spans)
            return rows.cells(np.concatenate([located[a:b] for a, b in spans.tolist()]))

    def _weigh(self, cells: Array, sides: Array, weights: Any, rows: float, refused: Array) -> None:
        """Add up the scores in their cells, and flag the cells that turn them away."""
        size, tables = 2 * refused.size, len(self.mass)
        chunks = chunks_for(len(cells), size)
        # Padding keeps threads off each other's cache lines.
        with scratch((chunks, size + 32), np.uint32 if weights is None else np.float64) as parts:
            _count(len(cells), chunks, cells, sides, weights, parts)
            counts = parts[0, :size]
            for part in parts[1:, :size]:
                counts += part
            ends = 0.0, 0.0
            if self.spares_tails:
                ends = _TAIL_SHARE, _TAIL_ROWS * (1.0 if weights is None else float(weights.mean()))
            state = self.mass, self.totals, rows, self.share, ends, self.mixed, refused
            chunks = min(tables, chunks_for(refused.size))
            _admit(tables, chunks, counts.reshape(len(refused), -1, 2), *state)

    def drain(self) -> Bins:
        """The occupied cells, which start again from 0."""
        tables, cells, _ = self.mass.shape
        mass = self.mass.reshape(-1, 2)
        occupied = np.flatnonzero((mass > 0).view(np.uint16) > 0)
        ends = np.searchsorted(occupied, np.arange(tables + 1) * cells)
        mass = mass.take(occupied, axis=0)
        occupied -= np.repeat(np.arange(tables) * cells, np.diff(ends)) if tables > 1 else 0
        occupied -= _OUTSIDE
        if self.chosen is not None:
            ends = ends[np.searchsorted(self.chosen, np.arange(self.chosen[-1] + 2))]
        self.mass[:], self.totals[:] = 0, 0
        return Bins(self.keys.take(occupied, axis=0), mass, ends)


class ExactBins(FixedBins):
    """A cell for each score seen, which keeps an exact histogram exact."""

    def __init__(self, bins: Bins) -> None:
        keys = bins.keys[bins.keys[:, 0] == bins.keys[:, 1]]
        super().__init__(keys)
        self.index = Index(1, 4 * len(keys) + 2048)  # Roomy, since each collision is a branch.
        self.index.ids(keys[:, 0])

    def locate(self, scores: Array, out: Array) -> None:
        _by_hash(len(out), chunks_for(len(out)), scores, self.index.table, self.index.keys, out)


class PagedBins(FixedBins):
    """Equal pages of keys, each split by a power of two that follows its load.

    Where that leaves much weight in heavy cells (a tie, a cluster, scores that crowd towards 1),
    further levels of splits come first. Cells stay aligned, as bins are.
    """

    def __init__(self, bins: Bins, size: int = CELLS, chosen: Array | None = None) -> None:
        probes, pages, share = _probes(bins), min(_PAGES, size // 4), max(_HEAVY, 8 / size)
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
            heavy = final[(final > 1.5 * share) & (shifts > 0)].sum()
            if heavy < 0.02 or len(self.levels) == _MOST_LEVELS:
                break
            self.levels.pop()
            cells = self._split(*cells, load * pages)
        keys = np.empty((len(lows), 2), np.int64)  # Cells adjoin.
        keys[:, 0], keys[-1, 1] = lows, lows[-1] + ((1 << shifts[-1]) - 1)
        np.subtract(lows[1:], 1, keys[:-1, 1])
        super().__init__(keys.clip(~_INFINITY, _INFINITY, keys), share, chosen)
        self.spares_tails = share > _HEAVY and not bins.mass[:, 1].any()

    def _load(self, scores: Array, cells: int) -> Array:
        located = np.empty(len(scores), np.uint32)
        self.locate(scores, located)
        return np.bincount(located, minlength=_OUTSIDE + cells)[_OUTSIDE:] / len(scores)

    def _split(self, lows: Array, shifts: Array, wanted: Array) -> tuple[Array, Array]:
        """Add a level. Returns the new cells' least keys and the log2 of their widths."""
        bits = np.minimum(np.log2(np.maximum(wanted, 1)).astype(np.int64), shifts)
        sizes, shifts = 1 << bits, shifts - bits
        # A key's new cell is its offset from `first`, shifted, plus a base; overflow cancels.
        shifted = (lows - self.first).view(np.uint64) >> shifts.view(np.uint64)
        bases = np.cumsum(sizes) - sizes - shifted.view(np.int64)
        self.levels.append(np.append([63] * _OUTSIDE, (bases + _OUTSIDE) << 6 | shifts))
        lows = np.repeat(1 << shifts, sizes)  # The widths, until they are summed.
        lows[1:], lows[0] = lows[:-1], self.first
        return lows.cumsum(out=lows), np.repeat(shifts, sizes)

    def locate(self, scores: Array, out: Array) -> None:
        starts = np.cumsum([0, *map(len, self.levels)])[:-1]
        splits = np.concatenate([np.zeros(0, np.int64), *self.levels])
        _by_levels(len(out), chunks_for(len(out)), scores, self.pages, splits, starts, out)


def _probes(bins: Bins) -> Array:
    """Keys at even steps of the need for cells."""
    weight = np.cumsum(bins.mass[:, 0] + bins.mass[:, 1])
    first, last = np.searchsorted(weight, [weight[-1] * _ENDS, weight[-1] * (1 - _ENDS)])
    keys = bins.keys[first : last + 1, 0]
    need = weight[first : last + 1] / weight[-1] + np.arange(1, len(keys) + 1) * (2 / len(keys))
    steps = np.floor(need * (_PROBES / need[-1])).astype(np.int64)
    return np.repeat(keys, np.diff(steps, prepend=0))
