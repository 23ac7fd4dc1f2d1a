"""Helpers that let one loop serve optional and multi-output columns.

numba picks each helper's form from the argument types, so an absent column costs nothing. Loops
run over slices from index 0, because numba's wraparound checks otherwise stop vectorisation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from streammetrics.kernels.compile import Array
from streammetrics.kernels.internals import vector
from streammetrics.kernels.threads import threaded
from streammetrics.kernels.vectors import LANES, load, pairs, store

BLOCK = 2048


def block_rows(outputs: int) -> int:
    """Rows to take at a time, so that they stay cached while each output is gathered."""
    return max(64, min(BLOCK, 2 * BLOCK // outputs))


def blockwise(reduce: Any) -> Callable[..., None]:
    """The threaded kernel that fills tables of (chunk, slot, output, field) from two columns.

    It calls `reduce(a, b, parameter, weights, slots, table, output)` on contiguous blocks.
    """

    def fill(
        chunk: int,
        start: int,
        stop: int,
        step: int,
        a: Array,
        b: Array | None,
        parameter: float,
        weights: Array | None,
        slots: Array | None,
        tables: Array,
    ) -> None:
        spare_a, spare_b = _spare(a, step), _spare(b, step)
        # Neighbours in `tables` share cache lines, which threads would pass to and fro.
        apart = len(tables) > 1
        table = np.zeros(tables.shape[1:], tables.dtype) if apart else tables[chunk]
        for low in range(start, stop, step):
            high = min(low + step, stop)
            mass, own = part(weights, low, high), part(slots, low, high)
            for which in range(tables.shape[2]):
                x, y = _output(a, which, low, high, spare_a), _output(b, which, low, high, spare_b)
                reduce(x, y, parameter, mass, own, table, which)
        for i in range(table.size if apart else 0):
            tables.flat[chunk * table.size + i] = table.flat[i]

    return threaded(fill)


def part(column: Array | None, start: int, stop: int) -> Any:
    """`column[start:stop]`, or None for an absent column."""
    return None if column is None else column[start:stop]


def at(column: Array | None, row: int, default: float) -> Any:
    """`column[row]`, or `default` for an absent column."""
    return default if column is None else column[row]


def _spare(column: Array | None, rows: int) -> Any:
    """Scratch space for `_output`, which needs none in Python."""


def _output(column: Array | None, which: int, start: int, stop: int, scratch: Any) -> Any:
    """Rows `start:stop` of one output, contiguous: gathered into `scratch` if need be."""
    several = column is not None and column.ndim > 1
    return part(column, start, stop)[:, which] if several else part(column, start, stop)


@overload(part)
def _part(column, start, stop):  # type: ignore[no-untyped-def]
    if column == types.none:
        return lambda column, start, stop: None
    return lambda column, start, stop: column[start:stop]


@overload(at, jit_options={"forceinline": True})
def _at(column, row, default):  # type: ignore[no-untyped-def]
    if column == types.none:
        return lambda column, row, default: default
    return lambda column, row, default: column[row]


@overload(_spare)
def _typed_spare(column, rows):  # type: ignore[no-untyped-def]
    if column == types.none or (column.ndim == 1 and column.layout == "C"):
        return lambda column, rows: None
    return lambda column, rows: np.empty(rows, column.dtype)


@overload(_output)
def _typed_output(column, which, start, stop, scratch):  # type: ignore[no-untyped-def]
    if scratch == types.none:
        return lambda column, which, start, stop, scratch: part(column, start, stop)

    several, dtype = column.ndim > 1, column.dtype

    def gather(column, which, start, stop, scratch):  # type: ignore[no-untyped-def]
        source = column[start:stop, which] if several else column[start:stop]
        done = 0
        if source.strides[0] == 2 * source.itemsize:  # One of two columns, such as `p[:, 1]`.
            cells = vector(source.ctypes.data, 2 * len(source) - 1, dtype)
            while done + LANES <= len(source):
                store(scratch, done, pairs(load(cells, 2 * done))[0])
                done += LANES // 2
        rest, target = source[done:], scratch[done:]
        for i in range(len(rest)):
            target[i] = rest[i]
        return scratch[: len(source)]

    return gather
