"""Reduce a matrix of class scores to one value a row, in place whatever its strides."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.lib.stride_tricks import as_strided

from streammetrics.batch.arrays import BFLOAT16, HALVES
from streammetrics.kernels.compile import Array, scalar, summing
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.maths import exp, exp32
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import chunks_for, threaded

Layout = tuple[int, int, int, int, int]  # Classes, inner rows, and the three strides.


class Matrix(NamedTuple):
    """Scores of shape (outer rows, inner rows, classes), as flat memory and the rows to read.

    Cells of uint16 hold bfloat16, and those of int16 float16; see `number`.
    """

    cells: Array
    layout: Layout
    rows: Array | None
    size: int

    @classmethod
    def of(cls, data: Array, rows: Array | None) -> "Matrix":
        if data.dtype in HALVES:
            data = data.view(np.uint16 if data.dtype == BFLOAT16 else np.int16)
        elif data.dtype.kind != "f":
            data = data.astype(np.float32 if data.itemsize <= 2 else np.float64)
        if any(stride < 0 or stride % data.itemsize for stride in data.strides):
            data = np.ascontiguousarray(data)
        data = data[None] if data.ndim == 2 else data
        outer, inner, classes = data.shape
        a, b, c = (stride // data.itemsize for stride in data.strides)
        extent = (outer - 1) * a + (inner - 1) * b + (classes - 1) * c + 1
        flat = (
            data.reshape(-1)
            if data.flags.c_contiguous
            else as_strided(data, (extent,), (data.itemsize,))
        )
        flat.setflags(write=False)
        return cls(
            flat, (classes, inner, a, b, c), rows, outer * inner if rows is None else len(rows)
        )

    @property
    def classes(self) -> int:
        return self.layout[0]

    @property
    def precision(self) -> Any:
        return np.float64 if self.cells.itemsize == 8 else np.float32

    def reduce(self, kernel: Any, dtype: Any, *args: Any) -> Array:
        """Run a kernel that writes one value for each row, which may be an array."""
        out: Array = np.empty(self.size, dtype)
        chunks = min(self.size, chunks_for(self.size * (self.classes + 16)))
        kernel(self.size, chunks, self.cells, self.layout, self.rows, *args, out)
        return out


@scalar
def first_cell(layout: Layout, row: int) -> int:
    _, inner, outer_stride, inner_stride, _ = layout
    if row < inner:
        return row * inner_stride
    return row // inner * outer_stride + row % inner * inner_stride


def number(cell: Any) -> Any:
    """The float32 or float64 that a cell holds."""
    raise NotImplementedError("only kernels can call this")


def load(cells: Array, layout: Layout, row: int, scratch: Array) -> Array:
    """One row's scores, contiguous."""
    raise NotImplementedError("only kernels can call this")


@overload(number, jit_options={"forceinline": True})
def _typed_number(cell):  # type: ignore[no-untyped-def]
    def of_float16(cell):  # type: ignore[no-untyped-def]
        size = np.int32((np.int32(cell) & 0x7FFF) << 13)
        special = reinterpret(np.int32(size | 0x7F80_0000))
        value = special if size >= 0x7C00 << 13 else reinterpret(size) * np.float32(2.0**112)
        return -value if cell < 0 else value

    if cell == types.uint16:
        return lambda cell: reinterpret(np.int32(np.int32(cell) << 16))
    return of_float16 if cell == types.int16 else lambda cell: cell


@overload(load)
def _typed_load(cells, layout, row, scratch):  # type: ignore[no-untyped-def]
    plain = cells.dtype == scratch.dtype

    def load(cells, layout, row, scratch):  # type: ignore[no-untyped-def]
        classes, start, stride = layout[0], first_cell(layout, row), layout[4]
        if plain:  # noqa: SIM102 (numba prunes a branch only on a lone constant test)
            if stride == 1:
                return cells[start : start + classes]
        for j in range(classes):
            scratch[j] = number(cells[np.uint64(start + j * stride)])
        return scratch

    return load


def _key(value: Any) -> Any:
    """An integer of the float's width that sorts as it does, with any NaN above all numbers."""
    raise NotImplementedError("only kernels can call this")


def _exp(value: Any) -> Any:
    """The exponential in the precision of its argument."""
    raise NotImplementedError("only kernels can call this")


@overload(_key, jit_options={"forceinline": True})
def _typed_key(value):  # type: ignore[no-untyped-def]
    whole = np.int32 if value == types.float32 else np.int64
    largest = np.iinfo(whole).max

    def key(value):  # type: ignore[no-untyped-def]
        bits = reinterpret(value)
        size = whole(bits & largest)
        return whole(-size) if value < 0 else size

    return key


@overload(_exp, jit_options={"forceinline": True})
def _typed_exp(value):  # type: ignore[no-untyped-def]
    return (lambda value: exp32(value)) if value == types.float32 else (lambda value: exp(value))


@scalar
def _first_largest(scores: Array) -> int:
    """Where the largest score, or a NaN, is. Integer maxima vectorise; those of floats do not."""
    best = _key(scores[0])
    for j in range(len(scores)):
        best = max(best, _key(scores[j]))
    first = np.int32(len(scores))
    for j in range(len(scores)):
        first = min(first, np.int32(j) if _key(scores[j]) == best else np.int32(len(scores)))
    return int(first)


@threaded
def top_class(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    most: float,
    out: Array,
) -> None:
    """The first class with the largest score; -1 if that is NaN or above `most`."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        best = _first_largest(scores)
        out[i] = best if scores[best] <= most else -1


@scalar
def _relative(score: Any, largest: Any) -> Any:
    return _exp(score - largest)


@summing
def _sum_others(scores: Array, best: int, largest: Any) -> float:
    """The sum of exp(score - largest), in the type of `largest`, without the best class.

    Its 1 would swamp a small loss.
    """
    total, zero = 0.0, type(largest)(0)
    for start in range(0, len(scores), 1024):  # Short float32 sums keep their rounding small.
        block, skipped, partial = scores[start : start + 1024], np.int32(best - start), zero
        for j in range(len(block)):
            term = _relative(block[j], largest)
            partial += zero if np.int32(j) == skipped else term
        total += partial
    return total


@threaded
def cross_entropy(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    out: Array,
) -> None:
    """Minus the log-softmax at the true class; NaN if a row has NaN, +inf or only -inf."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        best = _first_largest(scores)
        largest = scores[best]
        others = _sum_others(scores, best, largest)
        if others < 1e-4 and cells.itemsize < 8:  # Wide gaps round too coarsely in float32.
            others = _sum_others(scores, best, np.float64(largest))
        loss = math.log1p(others) + (np.float64(largest) - np.float64(scores[truth[i]]))
        out[i] = loss if math.isfinite(largest) else math.nan


@summing
def _sum_of_probabilities(scores: Array) -> float:
    total, outside = 0.0, False
    for j in range(len(scores)):
        total += scores[j]
        outside |= (scores[j] < 0) | (scores[j] > 1)
    return math.nan if outside else total


@threaded
def true_probability(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    slack: float,
    out: Array,
) -> None:
    """The score of the true class; NaN unless the row is probabilities within `slack` of 1."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        out[i] = scores[truth[i]] if abs(_sum_of_probabilities(scores) - 1) <= slack else math.nan


@threaded
def class_column(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    chosen: Array,
    out: Array,
) -> None:
    """The score of a class chosen for each row."""
    for i in range(start, stop):
        out[i] = cells[first_cell(layout, at(rows, i, i)) + chosen[i] * layout[4]]


@threaded
def true_rank(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    most: Any,
    out: Array,
) -> None:
    """How many classes beat the true one, later ones on ties; -1 for NaN or above `most`."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        own, earlier, later = scores[truth[i]], scores[: truth[i]], scores[truth[i] :]
        rank, fine = np.int32(-1), True
        for j in range(len(earlier)):
            rank, fine = np.int32(rank + (earlier[j] > own)), fine & (earlier[j] <= most)
        for j in range(len(later)):
            rank, fine = np.int32(rank + (later[j] >= own)), fine & (later[j] <= most)
        out[i] = rank if fine else -1


@threaded
def hinge(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    out: Array,
) -> None:
    """What the true class's lead falls short of 1; NaN unless the row is finite."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        rival, fine = _key(scores[0 if truth[i] else 1]), True
        lowest, place = rival, np.int32(truth[i])
        for j in range(len(scores)):
            rival = max(rival, lowest if np.int32(j) == place else _key(scores[j]))
            fine &= abs(scores[j]) < np.inf
        best = np.float64(reinterpret(type(rival)(abs(rival)))) * (-1 if rival < 0 else 1)
        out[i] = max(1 - (np.float64(scores[place]) - best), 0.0) if fine else math.nan


@summing
def _squared_misses(scores: Array, truth: int, largest: Any, scale: float, logits: bool) -> float:
    total = rest = 0.0
    for j in range(len(scores)):
        chance = scale * _relative(scores[j], largest) if logits else np.float64(scores[j])
        chance = 0.0 if j == truth else chance
        total += chance * chance
        rest += chance
    return total + (rest if logits else 1 - np.float64(scores[truth])) ** 2


@threaded
def squared_misses(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    truth: Array,
    logits: bool,
    out: Array,
) -> None:
    """The squared distance from the truth; from logits, NaN as for `cross_entropy`."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        if logits:
            best = _first_largest(scores)
            scale = 1 / (1 + _sum_others(scores, best, scores[best]))
            total = _squared_misses(scores, truth[i], scores[best], scale, True)
            out[i] = total if math.isfinite(scores[best]) else math.nan
        else:
            out[i] = _squared_misses(scores, truth[i], scores[0], 1.0, False)


@threaded
def log_softmax(
    chunk: int,
    start: int,
    stop: int,
    cells: Array,
    layout: Layout,
    rows: Array | None,
    out: Array,
) -> None:
    """Log probabilities, which keep their order near 1; NaN as for `cross_entropy`."""
    scratch = np.empty(layout[0], type(number(cells[0])))
    for i in range(start, stop):
        scores = load(cells, layout, at(rows, i, i), scratch)
        best = _first_largest(scores)
        largest = np.float64(scores[best])
        rest = (
            math.log1p(_sum_others(scores, best, largest)) if math.isfinite(largest) else math.nan
        )
        for j in range(len(scores)):
            out[i, j] = (scores[j] - largest) - rest
