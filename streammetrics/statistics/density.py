"""Where points of a plane lie, on a grid that is as fine as a budget of cells allows.

Only occupied cells are kept, so no range is declared and an outlier costs one cell. Cells are
squares whose width is a power of two. They nest, so the finest grid that fits is the same however
the rows arrive, and a few rows keep their exact values.
"""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, Seen
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array, helper, kernel, scalar
from streammetrics.kernels.index import scramble
from streammetrics.kernels.intrinsics import bit_length, reinterpret
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.sort import partition
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, Routes, require
from streammetrics.statistics.cells import Cells, Part, joined
from streammetrics.statistics.guards import Changes
from streammetrics.statistics.statistic import Statistic

LEAST_CELLS = 64  # The coarsest grid covers all floats with so many.
_SHARED_CELLS = 1 << 18  # All slots have at least so many together,
_FULL_GRIDS = 16  # and at least so many times as many as one alone.
_FINEST, _COARSEST = -1074, 1022
_LARGEST = sys.float_info.max
_SIDE = 248  # Of a window. Rows a power of two apart would evict each other from the cache.
_BLOCK, _CROWD, _PIECE = 512, 1 << 11, 1 << 15
_TABLES = 4  # Of a window, for as many threads.


class GridRows(NamedTuple):
    """Rows for the store: the points (x, y), or with `line` the points (x - y, 0)."""

    x: Array
    y: Array
    weights: Array | None
    slots: Array | None
    line: bool

    def take(self, rows: Array | slice) -> "GridRows":
        x, y, weights, slots = (None if c is None else frozen(c[rows]) for c in self[:4])
        return self._replace(x=x, y=y, weights=weights, slots=slots)  # type: ignore[arg-type]

    def keys(self, targets: Array) -> Array:
        """Rows of (slot, bits of x, bits of y)."""
        keys = np.zeros((len(self.x), 3), np.int64)
        keys[:, 0] = targets[0 if self.slots is None else self.slots]
        places = keys.view(np.float64)
        if self.line:
            with np.errstate(over="ignore"):
                places[:, 1] = np.subtract(self.x, self.y, dtype=float).clip(-_LARGEST, _LARGEST)
        else:
            places[:, 1], places[:, 2] = self.x, self.y
        return keys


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
    """Move keys to the corners of their slots' cells."""
    for i in range(len(keys)):
        out[i, 0] = slot = keys[i, 0]
        for j in (1, 2):
            out[i, j] = _corner(reinterpret(keys[i, j]), widths[slot])


@helper
def _exceeds(keys: Array, rows: Array, width: float, budget: int, seen: Array) -> bool:
    """Whether rows are sure to occupy over `budget` cells. Cells with one hash count as one."""
    mask = np.uint64(len(seen) - 1)
    for entry in range(len(seen)):
        seen[entry] = 0
    for row in rows:
        x, y = _corner(reinterpret(keys[row, 1]), width), _corner(reinterpret(keys[row, 2]), width)
        # Whole hashes are kept: a slot that seems to fit, and does not, costs a pass over all.
        code = scramble(scramble(np.uint64(0), x), y) | np.uint64(1)
        place = code >> np.uint64(1) & mask
        while seen[place] and seen[place] != code:
            place = (place + np.uint64(1)) & mask
        budget -= not seen[place]
        seen[place] = code
        if budget < 0:
            return True
    return False


@kernel
def _coarsen(keys: Array, order: Array, starts: Array, budget: int, powers: Array) -> None:
    """Raise each slot's power past those that are sure to be too fine for its keys."""
    seen = np.empty(2 << bit_length(min(budget, len(keys))), np.uint64)
    for slot in range(len(powers)):
        rows, low = order[starts[slot] : starts[slot + 1]], powers[slot]
        if len(rows) <= budget:
            continue
        # Cells as wide as the largest value hold all in four. Most grids are a little finer.
        high, leap, trial = _FINEST, 8, low
        for row in rows:
            high = max(high, (keys[row, 1] >> 52 & 2047) - 1022, (keys[row, 2] >> 52 & 2047) - 1022)
        high = min(high, _COARSEST)
        while low < high:
            if _exceeds(keys, rows, math.ldexp(1.0, int(trial)), budget, seen):
                low = trial + 1
            else:
                high = trial
            # A grid that has been chosen before seldom needs more than one step.
            near, leap = powers[slot] > _FINEST and low < powers[slot] + 3, 2 * leap
            trial = low if near else max((low + high) // 2, high - leap)
        powers[slot] = low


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
    y: Array,
    weights: Array | None,
    window: tuple[float, float, float, bool],
    tables: Array,
    outside: Array,
) -> None:
    """Add up the rows in a square of cells, and flag the others."""
    table, cells = tables[chunk], np.empty(_BLOCK, np.uint32)
    scale, left, bottom, line = window
    side = float(_SIDE * _SIDE if line else _SIDE)
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        xs, ys, flags = x[low:high], y[low:high], outside[low:high]
        for i in range(len(xs)):
            u, v = np.float64(xs[i]), np.float64(ys[i])
            a = _column(u - v if line else u, scale, left)
            b = 0.0 if line else _column(v, scale, bottom)
            flags[i] = beyond = (a < 0) | (a >= side) | (b < 0) | (b >= side)
            cells[i] = np.int32(_SIDE * _SIDE if beyond else b * side + a)
        heavy = part(weights, low, high)
        for i in range(len(xs)):
            table[cells[i]] += at(heavy, i, 1.0)


def _cells_for(slots: int, most: int) -> int:
    """The budget of each of so many slots, where one alone has `most`."""
    share = max(_SHARED_CELLS, _FULL_GRIDS * most) // slots
    return min(most, max(share, LEAST_CELLS, LEAST_CELLS * _FULL_GRIDS * most // _SHARED_CELLS))


class Grids:
    """A grid for each slot. Many slots share a budget, and keep at least `LEAST_CELLS` each."""

    def __init__(self, most: int) -> None:
        self._most, self._cells = most, Cells()
        self._powers: Array = np.zeros(0, np.int32)  # Of each slot's width.
        self._settled, self._due = True, 2 * most
        self._window: _Window | None = None
        self.changes = Changes()  # Those that a read makes.

    def add(self, part: GridRows, routes: Routes) -> None:
        self._grow(routes.size)
        self._limit()
        slot = routes.targets[0]
        if crowded := slot >= 0 and (routes.targets == slot).all():
            part = part._replace(slots=None)
        if crowded and self._powers[slot] == _FINEST and len(part.x) > self._budget:
            self._coarsen(part.take(slice(2 * self._budget)).keys(routes.targets))
        while len(part.x):
            if crowded and len(part.x) > _CROWD and (window := self._window_for(part, slot)):
                part, crowded = self._add_crowd(part, window), False
            piece, part = part.take(slice(_PIECE)), part.take(slice(_PIECE, None))
            weights = np.ones(len(piece.x)) if piece.weights is None else piece.weights
            self._put(piece.keys(routes.targets), weights)

    def _add_crowd(self, points: GridRows, window: _Window) -> GridRows:
        """Add the rows in a window without hashing each, and return the others."""
        rows, outside = len(points.x), np.empty(len(points.x), np.bool_)
        place = 1 / window.width, window.left, window.bottom, points.line
        chunks = min(chunks_for(rows), _TABLES)
        _fill_window(rows, chunks, *points[:3], place, window.tables, outside)
        return points.take(np.flatnonzero(outside))

    def _window_for(self, points: GridRows, slot: int) -> _Window | None:
        """A window about the middle of these points: the open one, if that is near enough."""
        if abs(self._powers[slot]) > 900:
            return None
        width, side = 2.0 ** int(self._powers[slot]), _SIDE * _SIDE if points.line else _SIDE
        sample = points.take(slice(None, None, len(points.x) // 128 + 1)).keys(np.zeros(1))
        _, x, y = np.sort(sample.view(np.float64), axis=0)[len(sample) // 2].tolist()
        left, bottom = x // width - side // 2, 0.0 if points.line else y // width - side // 2
        if not max(abs(left), abs(bottom)) < 2.0**52:
            return None
        old = self._window
        same = old is not None and (old.slot, old.width) == (slot, width)
        if not (old and same and max(abs(old.left - left), abs(old.bottom - bottom)) < side / 8):
            self._fill(*self._close_window())
            tables = np.zeros((_TABLES, _SIDE * _SIDE + 1))
            self._window = _Window(slot, width, side, left, bottom, tables)
        return self._window

    def _close_window(self) -> Part:
        """The occupied cells of the open window, which the caller must add."""
        if self._window is None:
            return np.empty((0, 3), np.int64), np.empty(0)
        (slot, width, side, left, bottom, tables), self._window = self._window, None
        totals = tables[:, :-1].sum(axis=0)
        up, across = np.divmod(occupied := np.flatnonzero(totals > 0), side)
        cells = GridRows((left + across) * width, (bottom + up) * width, None, None, line=False)
        return cells.keys(np.array([slot])), totals[occupied]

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
            slots, corners = len(self._powers), np.empty_like(keys)
            _snap(keys, np.ldexp(1.0, self._powers), corners)
            cells = corners, np.array(weights, np.float64)
            self._cells.add(cells, Routes(np.arange(slots), slots))

    def _grow(self, slots: int) -> None:
        if slots > len(self._powers):
            new = np.full(slots - len(self._powers), _FINEST, np.int32)
            self._powers, self._settled = np.append(self._powers, new), False

    @property
    def _budget(self) -> int:
        return _cells_for(len(self._powers), int(self._most))

    def _coarsen(self, keys: Array) -> None:
        _coarsen(keys, *partition(keys[:, 0], len(self._powers)), self._budget, self._powers)

    def _settle(self) -> None:
        if not self._settled:
            with self.changes:
                self._refit()

    def _refit(self) -> None:
        """Give each slot the finest grid that fits its budget."""
        keys, weights = joined(self._cells.listed(), self._close_window())
        self._coarsen(keys)
        while True:
            self._cells = Cells()
            self._fill(keys, weights)
            keys, weights = self._cells.listed()
            over = np.bincount(keys[:, 0], minlength=len(self._powers)) > self._budget
            if not over.any():
                break
            self._powers += over
        self._settled, self._due = True, 2 * max(self._most, self._cells.size)

    def merge(self, other: "Grids", routes: Routes) -> None:
        with other.changes:
            other._fill(*other._close_window())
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


class PairGrid(Statistic):
    """The points (`y_true`, `y_pred`) of all outputs together."""

    cells: int
    key = "PairGrid(cells={cells!r})"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}
    line = False
    memory = "occupied cells"

    def store(self) -> Grids:
        return Grids(self.cells)

    def summarise(self, batch: Batch) -> GridRows:
        batch.pair()
        y, p = (batch.checked(role, FINITE).reshape(-1) for role in self.inputs)
        outputs = len(y) // batch.size
        weights, slots = (
            column if column is None or outputs == 1 else column.repeat(outputs)
            for column in (batch.weights, batch.slots)
        )
        return GridRows(y, p, weights, slots, self.line)

    def is_crowded(self, slots: int, rows: int, seen: Seen) -> bool:
        return _cells_for(slots, self.cells) < self.cells

    def check_saved(self, store: Grids, context: Context) -> None:
        require(np.array_equal(store.slots(), np.flatnonzero(context.rows)), "a slot's cells")

    def read(self, store: Grids, slot: int, context: Context) -> Grid:
        return store.of_slot(slot)


class ResidualGrid(PairGrid):
    """The differences `y_true - y_pred`, along a line."""

    key = "ResidualGrid(cells={cells!r})"
    line = True
