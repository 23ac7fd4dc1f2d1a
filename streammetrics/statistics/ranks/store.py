"""The statistic of rank correlations, and its store: pairs wait, and then settle in a table."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, Routes, require
from streammetrics.statistics.guards import Changes
from streammetrics.statistics.histogram.bins import score_of
from streammetrics.statistics.histogram.budget import Budget
from streammetrics.statistics.histogram.columns import Histogram
from streammetrics.statistics.ranks.axis import FINEST, Axis, joined, key_of
from streammetrics.statistics.ranks.table import RankTable, settled

_MANY = 1 << 16  # So many pairs of a slot are binned without a sort.
_PIECE = 1 << 21
_ROOM = 7 << 20  # Bytes, for a table and the pairs that wait. Each settling costs milliseconds.


class Observations(NamedTuple):
    """Rows of a batch, with a column for each output."""

    y: Array
    p: Array
    weights: Any  # These two are None if all rows weigh 1, or are in slot 0.
    slots: Any

    def take(self, rows: Array | slice) -> "Observations":
        columns: list[Any] = [x if x is None else x[rows] for x in self]
        return Observations(*columns)

    @property
    def is_of_one_slot(self) -> bool:
        """Whether the slots are one number, broadcast."""
        return not self.slots.strides[0]

    def copied(self) -> "Observations":
        weights = None if self.weights is None else self.weights.copy()
        slots = self.slots if self.is_of_one_slot else self.slots.copy()
        return Observations(self.y.copy(), self.p.copy(), weights, slots)

    def given_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights.astype(np.float64)


def _joined(parts: list[Observations]) -> Observations:
    y, p, weights, slots = zip(*parts, strict=True)
    plain = all(x is None for x in weights)
    alike = all(x.is_of_one_slot and x.slots[0] == slots[0][0] for x in parts)
    return Observations(
        np.concatenate(y),
        np.concatenate(p),
        None if plain else np.concatenate([x.given_weights() for x in parts]),
        np.broadcast_to(slots[0][0], sum(map(len, y))) if alike else np.concatenate(slots),
    )


def _bytes(arrays: Iterable[Array | None]) -> int:
    """The memory of these columns. One that is absent or broadcast takes none."""
    return sum(x.nbytes for x in arrays if x is not None and x.strides[0])


def _distinct(y: Array, p: Array) -> int:
    """At most the number of distinct pairs."""
    hashes = np.sort(key_of(y) * 0x2545F4914F6CDD1D + key_of(p))
    return int(np.count_nonzero(np.diff(hashes)))


def _restored(saved: Array, bins: Array, weights: Array) -> Axis:
    """An axis from its slots and ends, and from the bins and weights of the cells."""
    require(saved.ndim == 2 and len(saved) == 3, "the shape of its bins")
    slots, low, high = saved
    require(np.array_equal(np.unique(bins), np.arange(len(slots))), "a cell's bin")
    require((np.diff(slots, prepend=0, append=2**31 - 1) >= 0).all(), "its bins' slots")
    require((low <= high).all() and np.isfinite(score_of(saved[1:])).all(), "a bin's ends")
    return Axis.of_values(slots, low, np.bincount(bins, weights))._replace(high=high)


class _Resamples(NamedTuple):
    """Tables that are read as one store, with `size` slots from each in turn."""

    tables: list[RankTable]
    size: int
    width: int

    def of_slot(self, slot: int) -> list[RankTable]:
        table, first = self.tables[slot // self.size], slot % self.size * self.width
        return [table.of_slot(first + output) for output in range(self.width)]


class RankTables:
    """A table for each slot and output. All share one budget of cells."""

    def __init__(self, min_bins: int = 0) -> None:
        self.min_bins = min_bins
        self.width, self._size = 1, 1  # The second counts the tables of all slots.
        nothing = np.zeros(0)
        self._table = RankTable.of_pairs(nothing, nothing, nothing, np.zeros(0, np.int64))
        self._waiting: list[Observations] = []
        self._held = self._bytes = 0  # Of the pairs that wait.
        self.changes = Changes()  # Those that a read makes.

    @property
    def _budget(self) -> Budget:
        return Budget(self._size, self.width, self.min_bins)

    def _inner(self, slots: Array) -> Array:
        """The tables of these slots, a row for each; -1 for slot -1."""
        inner: Array = np.maximum(slots[:, None] * self.width + np.arange(self.width), -1)
        return inner

    def add(self, part: Observations, routes: Routes) -> None:
        self.width = part.y.shape[1]
        self._size = max(self._size, routes.size * self.width)
        if part.slots is not None and np.ptp(routes.targets):
            part = part._replace(slots=(slots := routes.targets[part.slots]))
            part = part.take(slots >= 0) if routes.targets.min() < 0 else part
        elif routes.targets[0] < 0:
            return
        else:
            part = part._replace(slots=np.broadcast_to(routes.targets[0], len(part.y)))
        step = max(_PIECE // self.width, _MANY)
        for start in range(0, len(part.y), step):
            self._take_in(part.take(slice(start, start + step)))

    def _take_in(self, pairs: Observations) -> None:
        if len(pairs.y) >= _MANY and 2 * _bytes(pairs) > _ROOM:
            self._settle(self._tables(pairs))
            return
        self._waiting.append(pairs.copied())
        self._held, self._bytes = self._held + pairs.y.size, self._bytes + _bytes(pairs)
        if len(self._waiting) > 256 + self._held // 1024:  # Tiny parts outweigh their rows.
            self._waiting = [_joined(self._waiting)]
        truth, guess, *cells = self._table
        full = self._bytes + _bytes([*truth, *guess, *cells]) > _ROOM
        if full and self._held >= max(_MANY, len(self._table.rows) // 2):
            self._settle([])

    def _tables(self, pairs: Observations) -> list[RankTable]:
        """These pairs as tables: in fine bins where a slot has many, and else each on its own."""
        alike = pairs.is_of_one_slot
        counts = np.bincount(pairs.slots[:1]) * len(pairs.y) if alike else np.bincount(pairs.slots)
        tables: list[RankTable] = []
        left = np.ones(len(pairs.y), np.bool_)
        for slot in np.flatnonzero(counts >= _MANY).tolist():
            own = slice(None) if counts[slot] == len(left) else np.flatnonzero(pairs.slots == slot)
            if found := self._binned(pairs.take(own), slot):
                tables, left[own] = tables + found, False
        if left.any():
            y, p, _, slots = pairs = pairs if left.all() else pairs.take(left)
            weights, slots = pairs.given_weights().repeat(self.width), self._inner(slots).ravel()
            tables.append(RankTable.of_pairs(y.ravel(), p.ravel(), weights, slots))
        return tables

    def _binned(self, pairs: Observations, slot: int) -> list[RankTable]:
        """Many pairs of one slot in fine bins, unless that loses what the budget could keep."""
        tables, most = [], self._budget.most
        weights = None if pairs.weights is None else np.array(pairs.weights, np.float64)
        for output, inner in enumerate(self._inner(np.array([slot]))[0].tolist()):
            y, p = frozen(pairs.y[:, output]), frozen(pairs.p[:, output])
            known = self._table.fineness[inner : inner + 1].sum()
            fineness = min(int(3 * known) + 64, FINEST) if known else FINEST
            tables.append(table := RankTable.of_many(y, p, weights, inner, fineness))
            if not (known or table.exact) and _distinct(y[: 2 * most], p[: 2 * most]) < most:
                return []
        return tables

    def _settle(self, tables: list[RankTable]) -> None:
        if self._waiting:
            tables, self._waiting = tables + self._tables(_joined(self._waiting)), []
            self._held = self._bytes = 0
        if any(len(table.rows) for table in tables):
            self._table = settled([self._table, *tables], self._budget)

    def settled(self) -> RankTable:
        """All rows so far."""
        if self._waiting:
            with self.changes:
                self._settle([])
        return self._table

    def merge(self, other: "RankTables", routes: Routes) -> None:
        if len((theirs := other.settled()).rows):
            self.width = other.width
            self._size = max(self._size, routes.size * self.width)
            self._settle([theirs.moved(self._inner(routes.targets).ravel())])

    def of_slot(self, slot: int) -> list[RankTable]:
        return [self.settled().of_slot(slot * self.width + x) for x in range(self.width)]

    def resampler(self, parents: Array, rows: Array) -> Callable[[Array], "_Resamples"]:
        """A quick way to merge these slots into their parents, which have `rows`, many times over.

        It takes a row of repeats of the slots for each copy of the parents that is wanted.
        """
        own = self.settled()
        moved = own.moved(self._inner(parents).ravel())
        fineness = settled([moved], self._budget._replace(size=len(rows) * self.width)).fineness
        (truth, down), (guess, across) = (joined(axis, fineness) for axis in moved[:2])
        keys = down[moved.rows] * guess.size + across[moved.columns]
        keys, cells = np.unique(keys, return_inverse=True)
        places = np.array(np.divmod(keys, guess.size), np.int32)
        sources = own.truth.slots[own.rows] // self.width

        def drawn(repeats: Array) -> RankTable:
            weights = np.bincount(cells, own.weights * repeats[sources])
            a, b = (
                axis._replace(weights=np.bincount(bins, weights))
                for axis, bins in zip((truth, guess), places, strict=True)
            )
            return RankTable(a, b, places[0], places[1], weights, fineness)

        return lambda repeats: _Resamples([*map(drawn, repeats)], len(rows), self.width)

    def dump(self) -> dict[str, Array]:
        truth, guess, rows, columns, weights, fineness = self.settled()
        return {
            "truth": np.array(truth[:3]),
            "guess": np.array(guess[:3]),
            "shapes": np.hstack([np.array(x[4:], np.float64)[:, x.mixed] for x in (truth, guess)]),
            "cells": np.array([rows, columns], np.int64),
            "weights": weights,
            "fineness": fineness,
            "width": np.array([self.width]),
        }

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        weights, fineness = (np.array(arrays[x], np.float64) for x in ("weights", "fineness"))
        cells, width = np.array(arrays["cells"], np.int64), int(np.asarray(arrays["width"]).item())
        require(weights.ndim == 1 and cells.shape == (2, len(weights)), "the shape of its cells")
        require(((weights > 0) & (weights < 1e150)).all(), "a cell's weight")
        require(fineness.ndim == 1 and len(fineness) <= slots * width, "its tables")
        require(0 < width <= max(len(fineness), 1), "its number of outputs")
        require(((fineness >= 0) & (fineness <= FINEST)).all(), "a table's fineness")
        shapes, axes = np.array(arrays["shapes"], np.float64), []
        require(shapes.ndim == 2 and ((shapes >= 0) & (shapes <= 1)).all(), "a bin's shape")
        for name, bins in zip(("truth", "guess"), cells, strict=True):
            axis = _restored(np.array(arrays[name], np.int64), bins, weights)
            require(axis.slots.max(initial=-1) < len(fineness), "a bin's slot")
            require(fineness[axis.slots[axis.mixed]].all(), "a table's fineness")
            own, shapes = np.split(shapes, [axis.mixed.sum()], axis=1)
            require(own.shape == (4, axis.mixed.sum()), "its bins' shapes")
            if own.size:
                (filled := np.array(axis[4:]))[:, axis.mixed] = own
                axis = Axis(*axis[:4], *filled)
            axes.append(axis)
        rows, columns = cells.astype(np.int32)
        require((np.diff(rows) >= 0).all(), "the order of its cells")
        require(np.array_equal(axes[0].slots[rows], axes[1].slots[columns]), "a cell's slot")
        self.width, self._size = width, max(len(fineness), 1)
        self._table = RankTable(axes[0], axes[1], rows, columns, weights, fineness)


class JointRanks(Histogram):
    """For each output, how the ranks of `y_true` and `y_pred` go together."""

    key = "JointRanks()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}
    memory = "table of ranks"

    def store(self) -> RankTables:  # type: ignore[override]
        return RankTables(self.min_bins)

    def summarise(self, batch: Batch) -> Observations:
        batch.pair()
        y, p = (batch.checked(role, FINITE).reshape(batch.size, -1) for role in self.inputs)
        return Observations(y, p, batch.weights, batch.slots)

    def read(self, store: RankTables, slot: int, context: Context) -> list[RankTable]:
        return store.of_slot(slot)

    def check_saved(self, store: RankTables, context: Context) -> None:
        filled, width = np.flatnonzero(context.rows), store.width
        require(not len(filled) or width == context.seen.form.get(OUTPUTS), "its outputs")
        tables = (filled[:, None] * width + np.arange(width)).ravel()
        require(np.array_equal(np.unique(store.settled().truth.slots), tables), "its tables")
