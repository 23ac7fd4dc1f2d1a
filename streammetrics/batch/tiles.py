"""Walk a matrix of class scores in tiles, so that one reduction serves every layout in memory.

A tile is read in steps of one vector. If a row's classes are many and adjacent, a tile is that row
as it lies, and the lanes run *along* it. Otherwise rows are turned round so that each has a lane,
and a step is a class. Either way a reduction keeps a result in each lane, and ends in a `fold`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.lib.stride_tricks import as_strided

from streammetrics.batch.arrays import BFLOAT16, HALVES, frozen
from streammetrics.kernels import vectors
from streammetrics.kernels.compile import Array, helper, scalar, summing
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import (
    LANES,
    Vector,
    cast,
    count,
    gather,
    lanes,
    load,
    store,
    view,
    where,
)

_WIDE = 128  # From here on, folding a row's lanes costs less than turning it round.
_BLOCK = 16 * LANES  # Rows that are located, and later finished, together.
# How far to prefetch. Classes that lie apart all compete for the same few places in the cache.
_AHEAD_BYTES, _AHEAD_ROWS = 1 << 13, 4 * LANES
NONE = frozen(np.zeros(0, np.int64))
_NO_ROWS = np.zeros(0), np.zeros(0, np.bool_)

# Inner rows and classes, then the strides in cells of outer rows, inner rows and classes.
Layout = tuple[int, ...]


class Tile(NamedTuple):
    """`steps` vectors of `cells`, from `start` on."""

    cells: Array
    start: int
    classes: int
    steps: int
    along: bool
    ahead: int  # Where a later tile's cells are, and how many bytes lie between its steps.
    pitch: int


Kernel = Callable[[Tile, Vector, float], Vector]
"""From a tile, a class chosen for each row, and a parameter: a float64 a row, NaN if it is bad."""


class Phases(NamedTuple):
    """A kernel whose `scan` gives three values a row, of which `finish` makes the one.

    The finish is a loop of its own, with a row in each lane however the tiles lie. There its long
    chains of operations overlap.
    """

    scan: Kernel
    finish: Callable[[Vector, Vector, Vector], Vector]


class Matrix:
    """Scores by (rows, classes) or (outer rows, inner rows, classes), and which rows count."""

    def __init__(self, data: Array, rows: Array | None) -> None:
        if data.dtype in HALVES:  # See `_number`.
            data = data.view(np.uint16 if data.dtype == BFLOAT16 else np.int16)
        elif data.dtype.kind != "f":
            data = data.astype(np.float32 if data.itemsize <= 2 else np.float64)
        self.classes, self.rows = data.shape[-1], NONE if rows is None else frozen(rows)
        self.size = data.size // self.classes if rows is None else len(rows)
        if (
            data.flags.c_contiguous
            or data.size < LANES * self.classes
            or any(stride < 0 or stride % data.itemsize for stride in data.strides)
        ):
            self.cells = frozen(data).reshape(-1)
            self.layout: Layout = data.size // self.classes, self.classes, 0, self.classes, 1
            return
        data = data[None] if data.ndim == 2 else data
        strides = [stride // data.itemsize for stride in data.strides]
        extent = 1 + sum((n - 1) * stride for n, stride in zip(data.shape, strides, strict=True))
        self.cells = as_strided(data, (extent,), (data.itemsize,), writeable=False)
        self.layout = (*data.shape[1:], *strides)

    def reduce(
        self, kernel: Kernel | Phases, chosen: Array, parameter: float = 0.0, dtype: Any = float
    ) -> tuple[Array, Array]:
        """A value for each row, and flags for the rows that are bad."""
        out, bad = np.empty(self.size, dtype), np.empty(self.size, np.bool_)
        self._walk(kernel, chosen, parameter, out, bad)
        return frozen(out), bad

    def total(self, kernel: Kernel | Phases, chosen: Array, parameter: float) -> float:
        """The sum of the rows' values, which is NaN if one is bad. This spares storing them."""
        return sum(self._walk(kernel, chosen, parameter, *_NO_ROWS).tolist())

    def _walk(
        self, kernel: Kernel | Phases, chosen: Array, parameter: float, out: Array, bad: Array
    ) -> Array:
        row_stride, class_stride = self.layout[3:]
        along = class_stride == 1 and self.classes >= _WIDE
        height = 1 if along else LANES
        if class_stride == 1:
            lead = max(height * row_stride, _AHEAD_BYTES // self.cells.itemsize)
        else:
            lead = _AHEAD_ROWS * row_stride
        tiles = -(-self.size // height)
        totals = np.zeros(min(chunks_for(self.size * (self.classes + 8) // 2), tiles))
        given = self.cells, self.layout, self.rows, self.size, lead, chosen, parameter
        _walker(kernel, along)(tiles, len(totals), *given, out, bad, totals)
        return totals


def _number(cells: Vector) -> Vector:
    """The floats in cells, of which uint16 stands for bfloat16 and int16 for float16."""
    if cells.dtype.kind != "f":
        raise NotImplementedError("only compiled kernels read half precision")
    return cells


@overload(_number, jit_options={"forceinline": True})
def _typed_number(cells):  # type: ignore[no-untyped-def]
    def of_float16(cells):  # type: ignore[no-untyped-def]
        bits = cast(cells, np.int32)
        size = (bits & 0x7FFF) << 13
        # No step passes through a subnormal float32, which a process may have set to count as 0.
        small = view(cast(bits & 0x3FF, np.float32) * 2.0**-24, bits)
        finite = where(size < (0x400 << 13), small, size + (112 << 23))
        size = where(size < (0x7C00 << 13), finite, size | 0x7F80_0000)
        return view(size | (bits >> 31 << 31), np.float32)

    if cells.dtype == types.uint16:
        return lambda cells: view(cast(cells, np.int32) << 16, np.float32)
    return of_float16 if cells.dtype == types.int16 else lambda cells: cells


@scalar
def filled(tile: Tile, value: float) -> Vector:
    """A value in each lane, in the precision of the scores."""
    return cast(value, _number(cast(0, tile.cells)))


@scalar
def scores_at(tile: Tile, step: int, filler: float) -> Vector:
    """The scores of a step, with `filler` in the lanes past the end of a row."""
    if tile.along and step == tile.steps - 1:
        last = _number(load(tile.cells, tile.start + tile.classes - LANES))
        return where(lanes() < tile.steps * LANES - tile.classes, filler, last)
    return _number(load(tile.cells, tile.start + step * LANES))


@scalar
def classes_at(tile: Tile, step: int) -> Vector:
    """The class of each score of a step. That of a filler has been seen before."""
    if tile.along:
        return lanes() + min(step * LANES, tile.classes - LANES)
    return cast(step, np.int32)


@scalar
def others_at(tile: Tile, step: int, chosen: Vector, filler: float) -> Vector:
    """As `scores_at`, with `filler` for the chosen class too."""
    if tile.along and (step != vectors.first(chosen) // LANES) & (step != tile.steps - 1):
        return _number(load(tile.cells, tile.start + step * LANES))
    return where(classes_at(tile, step) == chosen, filler, scores_at(tile, step, filler))


@scalar
def look_ahead(tile: Tile, step: int) -> None:
    """For a reduction's slowest loop, so that memory is not idle meanwhile."""
    vectors.prefetch(tile.ahead + step * tile.pitch)
    if tile.cells.dtype.type(0.1) == 0.1:  # A vector of float64 spans two cache lines.
        vectors.prefetch(tile.ahead + step * tile.pitch + 64)


@scalar
def widen(values: Vector) -> Vector:
    return cast(values, np.float64)


@scalar
def across_sum(values: Vector) -> Vector:
    """The total of the lanes, in all of them."""
    for _ in range(4):
        even, odd = vectors.pairs(values)
        values = even + odd
    return values


@scalar
def across_max(values: Vector) -> Vector:
    for _ in range(4):
        even, odd = vectors.pairs(values)
        values = vectors.larger(even, odd)
    return values


@scalar
def fold_sum(tile: Tile, values: Vector) -> Vector:
    """Each row's total over its lanes, in all of them."""
    return across_sum(values) if tile.along else values


@scalar
def fold_max(tile: Tile, values: Vector) -> Vector:
    return across_max(values) if tile.along else values


@scalar
def score_of(tile: Tile, chosen: Vector) -> Vector:
    """Each row's score for its chosen class."""
    if tile.along:
        return _number(cast(tile.cells[np.uint64(tile.start + vectors.first(chosen))], tile.cells))
    own = filled(tile, 0)
    for step in range(tile.steps):
        own = where(chosen == step, scores_at(tile, step, 0), own)
    return own


@helper
def _locate(layout: Layout, rows: Array, low: int, size: int, starts: Array) -> None:
    """Where rows start among the cells. They ascend. The last one is repeated to fill a tile."""
    inner, _, outer_stride, row_stride, _ = layout
    kept = rows[low : low + size]
    first, last = (kept[0], kept[-1]) if len(rows) else (low, low + size - 1)
    outer = first // inner
    if last < (outer + 1) * inner:
        origin = outer * (outer_stride - inner * row_stride)
        for i in range(size):
            starts[i] = origin + (kept[i] if len(rows) else low + i) * row_stride
    else:
        for i in range(size):
            row = kept[i] if len(rows) else low + i
            if row >= (outer + 1) * inner:
                outer = row // inner
            starts[i] = outer * outer_stride + (row - outer * inner) * row_stride
    for i in range(size, size + LANES):
        starts[i] = starts[size - 1]


@scalar
def _turn(cells: Array, layout: Layout, starts: Array, low: int, tile: Array) -> None:
    """Fill a tile of (classes, lanes) with the rows that begin at `starts[low:]`."""
    classes, stride, rows = layout[1], layout[4], starts[low:]
    places, quick = load(rows, 0), 0
    if stride == 1:
        # Four classes at a time read and write past a row's last, which the last rows cannot.
        quick = 0 if count(places > len(cells) - classes - 3) else classes
        for j in range(0, quick, 4):
            for k, scores in enumerate(gather(cells, rows, j, 4)):
                store(tile, (j + k) * LANES, scores)
    elif count(places - cast(lanes(), places) == rows[0]) == LANES:  # The rows are adjacent.
        quick, start = classes, rows[0]
        for j in range(quick):
            store(tile, j * LANES, load(cells, start + j * stride))
    for j in range(quick, classes):
        store(tile, j * LANES, gather(cells, rows, j * stride, 1)[0])


@summing
def _sum(values: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += values[i]
    return total


@functools.cache
def _walker(kernel: Kernel | Phases, along: bool) -> Callable[..., None]:
    """The kernel that applies a reduction to one kind of tile."""
    height, phased = 1 if along else LANES, isinstance(kernel, Phases)
    scan, finish = kernel if isinstance(kernel, Phases) else (kernel, kernel)

    def walk(
        chunk: int,
        first: int,
        last: int,
        cells: Array,
        layout: Layout,
        rows: Array,
        length: int,
        lead: int,
        chosen: Array,
        parameter: float,
        out: Array,
        bad: Array,
        totals: Array,
    ) -> None:
        classes, class_stride = layout[1], layout[4]
        stop, width, total = min(last * height, length), cells.itemsize, 0.0
        room = _BLOCK + LANES
        starts, picks, found = (
            np.empty(room, np.int64),
            np.zeros(room, np.int32),
            np.empty(3 * room),
        )
        if along:
            source = cells
        else:
            source = np.empty((classes + 5) * LANES, cells.dtype)
            source = source[-np.int64(source.ctypes.data) % 64 // width :]  # From a cache line on.
        steps = (height * classes + LANES - 1) // LANES
        pitch = (LANES if class_stride == 1 else class_stride) * width
        for low in range(first * height, stop, _BLOCK):
            size = min(_BLOCK, stop - low)
            _locate(layout, rows, low, size, starts)
            given = chosen[low : low + size]
            for i in range(len(given)):
                picks[i] = given[i]
            for i in range(0, size, height):
                start = starts[np.uint64(i)]
                ahead = np.int64(cells.ctypes.data) + (start + lead) * width
                if not along:
                    _turn(cells, layout, starts, i, source)
                tile = Tile(source, start if along else 0, classes, steps, along, ahead, pitch)
                pick = cast(picks[i], picks) if along else load(picks, i)
                if phased:
                    for k, part in enumerate(scan(tile, pick, parameter)):
                        store(found, k * room + i, part)
                else:
                    store(found, i, scan(tile, pick, parameter))
            if phased:
                for i in range(0, size, LANES):
                    a, b, c = load(found, i), load(found, room + i), load(found, 2 * room + i)
                    store(found, i, finish(a, b, c))
            total += _sum(found, size)
            values, flags = out[low : low + size], bad[low : low + size]
            for i in range(len(values)):
                value = found[i]  # Read once, or the loop does not vectorise.
                flags[i], values[i] = math.isnan(value), 0 if math.isnan(value) else value
        totals[chunk] = total

    return threaded(walk)
