"""Where points of a plane lie, on a grid that is as fine as a budget of cells allows.

Only occupied cells are kept, so no range is declared and an outlier costs one cell. Cells are
squares whose width is a power of two. They nest, so the finest grid that fits is the same however
the rows arrive, and a few rows keep their exact values.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.index import Index
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import Context, Routes, Statistic, require
from streammetrics.statistics.cells import Cells

LEAST_CELLS = 64  # The coarsest grid covers all floats with so many.
_SHARED_CELLS = 1 << 18
_FINEST, _COARSEST = -1074, 1022
_LARGEST = sys.float_info.max
_SIDE = 248  # Of a window. Rows a power of two apart would evict each other from the cache.
_BLOCK, _CROWD, _PIECE = 512, 1 << 11, 1 << 15
_TABLES = 4  # Of a window, for as many threads.


class Points(NamedTuple):
    """Rows for the store. Those on a line have no `y`."""

    x: Array
    y: Array | None
    weights: Array | None
    slots: Array | None

    def take(self, rows: Array | slice) -> "Points":
        return Points(self.x[rows], *(None if c is None else frozen(c[rows]) for c in self[1:]))


class Grid(NamedTuple):
    """The occupied cells in ascending order: the least (x, y) of each, and its weight."""

    corners: Array
    weights: Array
    width: float  # 0 while each cell is a single point.


class _Window(NamedTuple):
    """Weights in a square of one slot's cells, or in a line of as many, that are yet to be hashed.

    `left` and `bottom` count cells from 0.
    """

    slot: int
    width: float
    side: int
    left: float
    bottom: float
    tables: Array


@scalar
def _corner(value: float, width: float) -> int:
    steps = np.floor(value / width)
    if abs(steps) < 2.0**53:
        steps -= steps * width > value  # A tiny negative quotient has underflowed to 0.
        value = max(steps * width, -_LARGEST)
    return reinterpret(value + 0.0)  # type: ignore[no-any-return]


@kernel
def _snap(keys: Array, widths: Array, out: Array) -> None:
    for i in range(len(keys)):
        out[i, 0] = slot = keys[i, 0]
        for j in (1, 2):
            out[i, j] = _corner(reinterpret(keys[i, j]), widths[slot])


def _snapped(keys: Array, powers: Array) -> Array:
    """Rows of (slot, bits of x, bits of y), moved to the corners of their slots' cells."""
    out = np.empty_like(keys)
    _snap(keys, np.ldexp(1.0, powers), out)
    return out


@scalar
def _column(value: float, scale: float, first: float) -> float:
    steps = np.floor(value * scale)
    return (min(steps, -1.0) if value < 0 else steps) - first


@threaded
def _fill_window(
    chunk: int,
    start: int,
    stop: int,
    x: Array,
    y: Array | None,
    weights: Array | None,
    window: tuple[float, float, float],
    tables: Array,
    outside: Array,
) -> None:
    """Add up the rows in a square of cells, and flag the others."""
    table, cells = tables[chunk], np.empty(_BLOCK, np.uint32)
    scale, left, bottom = window
    side = float(len(table) - 1 if y is None else _SIDE)
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        xs, ys, flags = x[low:high], part(y, low, high), outside[low:high]
        for i in range(len(xs)):
            a = _column(np.float64(xs[i]), scale, left)
            b = _column(np.float64(at(ys, i, 0.0)), scale, bottom)
            flags[i] = beyond = (a < 0) | (a >= side) | (b < 0) | (b >= side)
            cells[i] = np.int32(_SIDE * _SIDE if beyond else b * side + a)
        heavy = part(weights, low, high)
        for i in range(len(xs)):
            table[cells[i]] += at(heavy, i, 1.0)


class Grids:
    """A grid for each slot. Many slots share a budget, down to `LEAST_CELLS` each."""

    def __init__(self, most: int) -> None:
        self._most, self._cells = most, Cells()
        self._powers: Array = np.zeros(0, np.int32)  # Of each slot's width.
        self._settled, self._due = True, 2 * most
        self._window: _Window | None = None

    def add(self, part: Points, routes: Routes) -> None:
        self._grow(routes.size)
        self._limit()
        if part.slots is None and len(part.x) > _CROWD and routes.targets[0] >= 0:
            part = self._add_crowd(part, routes.targets[0])
        for start in range(0, len(part.x), _PIECE):
            self._add_points(part.take(slice(start, start + _PIECE)), routes.targets)

    def _add_crowd(self, points: Points, slot: int) -> Points:
        """Add the rows near the middle of a slot without hashing each, and return the others."""
        if self._powers[slot] == _FINEST and len(points.x) > 2 * _PIECE:
            self._add_points(points.take(slice(_PIECE)), np.array([slot]))
            self._settle()
            points = points.take(slice(_PIECE, None))
        if (window := self._window_for(points, slot)) is None:
            return points
        rows, outside = len(points.x), np.empty(len(points.x), np.bool_)
        place = 1 / window.width, window.left, window.bottom
        chunks = min(chunks_for(rows), _TABLES)
        _fill_window(rows, chunks, *points[:3], place, window.tables, outside)
        self._settled = False
        return points.take(np.flatnonzero(outside))

    def _window_for(self, points: Points, slot: int) -> _Window | None:
        """A window about the middle of these points: the open one, if that is near enough."""
        if abs(self._powers[slot]) > 900:
            return None
        width, side = 2.0 ** int(self._powers[slot]), _SIDE * _SIDE if points.y is None else _SIDE
        left, bottom = (
            0.0 if sample is None else float(np.sort(sample)[len(sample) // 2]) // width - side // 2
            for sample in points.take(slice(None, None, len(points.x) // 256 + 1))[:2]
        )
        if not max(abs(left), abs(bottom)) < 2.0**52:
            return None
        old = self._window
        same = old is not None and (old.slot, old.width) == (slot, width)
        if not (old and same and max(abs(old.left - left), abs(old.bottom - bottom)) < side / 8):
            self._close_window()
            tables = np.zeros((_TABLES, _SIDE * _SIDE + 1))
            self._window = _Window(slot, width, side, left, bottom, tables)
        return self._window

    def _close_window(self) -> None:
        if self._window is not None:
            (slot, width, side, left, bottom, tables), self._window = self._window, None
            totals = tables[:, :-1].sum(axis=0)
            up, across = np.divmod(occupied := np.flatnonzero(totals > 0), side)
            places = np.column_stack([left + across, bottom + up]) * width
            keys = np.column_stack([np.full(len(places), slot), places.view(np.int64)])
            self._fill(keys, totals[occupied])

    def _add_points(self, points: Points, targets: Array) -> None:
        keys = np.empty((len(points.x), 3), np.int64)
        keys[:, 0] = targets[0 if points.slots is None else points.slots]
        places = keys.view(np.float64)
        places[:, 1], places[:, 2] = points.x, 0 if points.y is None else points.y
        self._put(keys, np.ones(len(keys)) if points.weights is None else points.weights)

    def _put(self, keys: Array, weights: Array) -> None:
        if not (kept := keys[:, 0] >= 0).all():
            keys, weights = keys.compress(kept, axis=0), weights[kept]
        self._fill(keys, weights)
        self._settled = False
        self._limit()

    def _limit(self) -> None:
        if self._cells.size > self._due:
            self._settle()

    def _fill(self, keys: Array, weights: Array) -> None:
        if len(keys):
            slots = len(self._powers)
            cells = _snapped(keys, self._powers), np.array(weights, np.float64)
            self._cells.add(cells, Routes(np.arange(slots), slots))

    def _grow(self, slots: int) -> None:
        if slots > len(self._powers):
            new = np.full(slots - len(self._powers), _FINEST, np.int32)
            self._powers, self._settled = np.append(self._powers, new), False

    def _settle(self) -> None:
        """Give each slot the finest grid that fits its budget."""
        if self._settled:
            return
        self._close_window()
        slots, (keys, weights) = len(self._powers), self._cells.listed()
        budget = min(self._most, max(LEAST_CELLS, _SHARED_CELLS // slots))
        low = self._powers
        # Cells as wide as the largest value hold all in four. Most grids are a little finer.
        largest = np.zeros(slots)
        np.maximum.at(largest, keys[:, 0], np.maximum(*np.abs(keys[:, 1:].view(np.float64).T)))
        widest, leap = np.clip(np.frexp(largest)[1], low, _COARSEST), 8
        high = np.where(np.bincount(keys[:, 0], minlength=slots) > budget, widest, low)
        while (open_ := low < high).any():
            # A grid that has been chosen before seldom needs more than one step.
            near = (self._powers > _FINEST) & (low < self._powers + 3)
            leap = min(2 * leap, _COARSEST)
            trial = np.where(near, low, np.maximum((low + high) // 2, high - leap))
            tried = keys if open_.all() else keys.compress(open_[keys[:, 0]], axis=0)
            index = Index(3, len(tried))
            index.ids(_snapped(tried, trial))
            fits = np.bincount(index.keys[:, 0], minlength=slots) <= budget
            low, high = np.where(open_ & ~fits, trial + 1, low), np.where(fits, trial, high)
        self._powers, self._cells = low, Cells()
        self._fill(keys, weights)
        self._settled, self._due = True, 2 * max(self._most, self._cells.size)

    def merge(self, other: "Grids", routes: Routes) -> None:
        other._close_window()
        self._grow(routes.size)
        targets = routes.targets[: len(other._powers)]
        kept = np.flatnonzero(targets >= 0)
        np.maximum.at(self._powers, targets[kept], other._powers[kept])
        keys, weights = other._cells.listed()
        self._put(np.column_stack([routes.targets[keys[:, 0]], keys[:, 1:]]), weights)

    def of_slot(self, slot: int) -> Grid:
        self._settle()
        *bits, weights = self._cells.of_slot(slot)
        corners, power = np.column_stack(bits).view(np.float64), int(self._powers[slot])
        order = np.lexsort(corners.T[::-1])
        return Grid(corners[order], weights[order], 0.0 if power == _FINEST else 2.0**power)

    def dump(self) -> dict[str, Array]:
        self._settle()
        return self._cells.dump() | {"powers": self._powers}

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        powers = np.array(arrays["powers"], np.int64)
        require(powers.ndim == 1 and len(powers) <= slots, "its number of grids")
        require(((powers >= _FINEST) & (powers <= _COARSEST)).all(), "the width of a grid")
        self._powers = powers.astype(np.int32)
        self._cells.restore(arrays, len(powers))
        keys, weights = self._cells.listed()
        require(np.isfinite(keys.view(np.float64)).all(), "a cell's place")
        require(np.isfinite(weights).all(), "a cell's weight")

    def slots(self) -> Array:
        """The slots that have cells."""
        return np.unique(self._cells.listed()[0][:, 0])


@dataclass(frozen=True)
class PairGrid(Statistic):
    """The points (`y_true`, `y_pred`) of all outputs together."""

    cells: int
    roles = ("y_true", "y_pred")
    memory = "occupied cells"

    def store(self) -> Grids:
        return Grids(self.cells)

    def summarise(self, batch: Batch) -> Points:
        batch.pair()
        y, p = (batch.checked(role, FINITE).reshape(-1) for role in self.roles)
        outputs = len(y) // batch.size
        weights, slots = (
            column if column is None or outputs == 1 else column.repeat(outputs)
            for column in (batch.weights, batch.slots)
        )
        return Points(y, p, weights, slots)

    def check(self, store: Grids, context: Context) -> None:
        require(np.array_equal(store.slots(), np.flatnonzero(context.rows)), "a slot's cells")

    def read(self, store: Grids, slot: int, context: Context) -> Grid:
        return store.of_slot(slot)


class ResidualGrid(PairGrid):
    """The differences `y_true - y_pred`, along a line."""

    def summarise(self, batch: Batch) -> Points:
        y, p, weights, slots = super().summarise(batch)
        assert p is not None
        with np.errstate(over="ignore"):
            residuals = np.subtract(y, p, dtype=np.float64)
        return Points(frozen(residuals.clip(-_LARGEST, _LARGEST, residuals)), None, weights, slots)
