"""A two-way table of the bins of truth and prediction, and how tables merge within a budget."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.sort import sort
from streammetrics.statistics.histogram.budget import Budget
from streammetrics.statistics.ranks.axis import FINEST, Axis, binned, joined, key_of, stacked

_CELLS_A_PAIR = 3  # An exact cell may need two bins of its own, so this many others cost the same.
_PLAIN = 100  # A table that is alone keeps a fineness of 200 or more.
_MOST_WORDS = 1 << 19  # A table with a bit for each cell in so many words needs no sort.
_ONE, _WORD, _BIT = np.uint64(1), np.uint64(6), np.uint64(63)


class RankTable(NamedTuple):
    """The weights of the occupied cells, whose bins are `rows` of `truth` and `columns` of `guess`.

    Each slot has bins of its own, which were joined at its `fineness`; 0 means that they are exact.
    Cells from `of_pairs` and `of_many` may repeat, and have no `weights` if each weighs 1.
    """

    truth: Axis
    guess: Axis
    rows: Array
    columns: Array
    weights: Array
    fineness: Array

    @classmethod
    def of_pairs(cls, y: Array, p: Array, weights: Array, slots: Array) -> "RankTable":
        truth, guess = (Axis.of_values(slots, key_of(values), weights) for values in (y, p))
        own = np.arange(len(y), dtype=np.int32)
        return cls(truth, guess, own, own, weights, np.zeros(0))

    @classmethod
    def of_many(
        cls, y: Array, p: Array, weights: Array | None, slot: int, fineness: int
    ) -> "RankTable":
        """Many pairs of one slot, in fine bins."""
        (truth, rows), (guess, columns) = (binned(x, weights, slot, fineness) for x in (y, p))
        weights = np.zeros(0) if weights is None else weights
        return cls(truth, guess, rows, columns, weights, np.zeros(0))

    @property
    def exact(self) -> bool:
        return not (self.truth.mixed.any() or self.guess.mixed.any())

    @property
    def is_coarse(self) -> bool:
        """Whether a shared budget has left one slot less fine than a plain metric would be."""
        return bool(0 < self.fineness[0] < _PLAIN)

    def moved(self, targets: Array) -> "RankTable":
        """With each slot in the place of its target, and without those whose target is -1."""
        axes, places = [], []
        for axis, bins in ((self.truth, self.rows), (self.guess, self.columns)):
            kept = (slots := targets[axis.slots]) >= 0
            axes.append(axis._replace(slots=slots.astype(np.int32)).take(kept))
            places.append(np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1)[bins])
        kept, fineness = places[0] >= 0, np.zeros(targets.max() + 2)
        np.maximum.at(fineness, targets[: len(self.fineness)], self.fineness[: len(targets)])
        rows, columns = (x[kept] for x in places)
        return RankTable(axes[0], axes[1], rows, columns, self.weights[kept], fineness[:-1])

    def of_slot(self, slot: int) -> "RankTable":
        """One slot of a table that is in order."""
        ends = np.array([slot, slot + 1], np.int32)
        down, across = (slice(*x.slots.searchsorted(ends)) for x in self[:2])
        own = slice(*self.rows.searchsorted(np.array([down.start, down.stop], np.int32)))
        rows, columns = self.rows[own] - down.start, self.columns[own] - across.start
        bins = self.truth.take(down), self.guess.take(across)
        return RankTable(*bins, rows, columns, self.weights[own], self.fineness[slot : slot + 1])


# A table, and a number for each of its rows and columns, whose sum numbers a merged cell.
_Placed = tuple[RankTable, Array, Array]


def _joined(axes: Sequence[Axis], fineness: Array) -> tuple[Axis, list[Array]]:
    axis, targets = joined(stacked(axes), fineness)
    return axis, np.split(targets, np.cumsum([x.size for x in axes[:-1]]))


@kernel
def _mark(rows: Array, columns: Array, down: Array, across: Array, marks: Array) -> None:
    """Set a bit for each occupied cell."""
    for i in range(len(rows)):
        cell = np.uint64(down[np.uint64(rows[i])] + across[np.uint64(columns[i])])
        marks[cell >> _WORD] |= _ONE << (cell & _BIT)


@scalar
def _ones(word: np.uint64) -> np.uint64:
    """The number of set bits. The compiler knows this idiom, and makes one instruction of it."""
    word -= word >> _ONE & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + (word >> np.uint64(2) & pairs)
    word = word + (word >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return word * np.uint64(0x0101010101010101) >> np.uint64(56)


@kernel
def _list(marks: Array, words: int, rows: Array, columns: Array) -> None:
    """The row and column of each set bit. A row has so many words."""
    size = np.uint64(0)
    for row in range(len(marks) // words):
        for i in range(words):
            word = marks[row * words + i]
            while word:
                rows[size], columns[size] = row, 64 * i + np.int64(_ones(~word & (word - _ONE)))
                word, size = word & (word - _ONE), size + _ONE


@kernel
def _add(
    rows: Array,
    columns: Array,
    weights: Array,
    down: Array,
    across: Array,
    marks: Array,
    ends: Array,
    sums: Array,
) -> None:
    """Add up the occupied cells in order. `ends` counts them up to each word of `marks`."""
    for i in range(len(rows)):
        cell = np.uint64(down[np.uint64(rows[i])] + across[np.uint64(columns[i])])
        place = ends[cell >> _WORD] - _ones(marks[cell >> _WORD] >> (cell & _BIT))
        sums[place] += weights[i] if len(weights) else 1.0


def _by_marks(parts: list[_Placed], height: int, words: int) -> tuple[Array, Array, Array]:
    """The occupied cells' rows, columns and weights, by way of a bit for every cell."""
    marks = np.zeros(height * words, np.uint64)
    for table, down, across in parts:
        _mark(table.rows, table.columns, down, across, marks)
    ends = np.bitwise_count(marks).cumsum(dtype=np.uint64)
    size = int(ends.max(initial=0))
    (rows, columns), weights = np.empty((2, size), np.int32), np.zeros(size)
    _list(marks, words, rows, columns)
    for table, down, across in parts:
        _add(table.rows, table.columns, table.weights, down, across, marks, ends, weights)
    return rows, columns, weights


def _by_sorting(parts: list[_Placed], width: int) -> tuple[Array, Array, Array]:
    cells, order, _ = sort(np.concatenate([a[x.rows] + b[x.columns] for x, a, b in parts]))
    each = [x.weights if len(x.weights) else np.ones(len(x.rows)) for x, _, _ in parts]
    firsts = np.flatnonzero(np.diff(cells, prepend=-1))
    cells, weights = cells[firsts], np.add.reduceat(np.concatenate(each)[order], firsts)
    rows = cells // width
    return rows.astype(np.int32), (cells - rows * width).astype(np.int32), weights


def _merged(tables: Sequence[RankTable], fineness: Array) -> RankTable:
    """One table in order, whose bins are joined at this fineness for each slot."""
    truth, downs = _joined([x.truth for x in tables], fineness)
    guess, acrosses = _joined([x.guess for x in tables], fineness)
    words = guess.size // 64 + 1
    parts = [*zip(tables, (x * (64 * words) for x in downs), acrosses, strict=True)]
    few = truth.size * words <= min(_MOST_WORDS, 4 * sum(len(x.rows) for x in tables))
    cells = _by_marks(parts, truth.size, words) if few else _by_sorting(parts, 64 * words)
    return RankTable(truth, guess, *cells, fineness)


def settled(tables: Sequence[RankTable], budget: Budget) -> RankTable:
    """One table in order, with bins as fine as the budget for its cells allows."""
    fineness = np.zeros(budget.size)
    for table in tables:
        own = fineness[: len(table.fineness)]
        np.maximum(own, table.fineness, out=own)
    for axis in (x for table in tables if not len(table.fineness) for x in table[:2]):
        slots = axis.slots[axis.mixed]
        fineness[slots] = np.where(fineness[slots], fineness[slots], FINEST)
    while True:
        table = _merged(tables, fineness)
        ends = table.truth.slots.searchsorted(np.arange(budget.size + 1, dtype=np.int32))
        ends = table.rows.searchsorted(ends.astype(np.int32))
        counts = np.diff(ends) / np.where(fineness, _CELLS_A_PAIR, 1)
        limit = budget.limit(counts)
        if not (counts > limit).any():
            return table
        # Cells are at most the square of the bins, so this step is seldom longer than it must be.
        coarser = fineness * np.minimum(np.sqrt(limit / np.maximum(counts, 1)), 0.85)
        coarser[fineness == 0] = min(FINEST, limit)
        tables, fineness = [table], np.where(counts > limit, coarser, fineness)
