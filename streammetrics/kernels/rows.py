"""Helpers that let one loop serve optional and multi-output columns.

numba picks each helper's form from the argument types, so an absent column costs nothing. Loops
run over slices from index 0, because numba's wraparound checks otherwise stop vectorisation.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from streammetrics.kernels.compile import Array, helper

BLOCK = 2048


@helper
def block_rows(outputs: int) -> int:
    """Rows to take at a time, so that they stay cached while each output is gathered."""
    return max(64, min(BLOCK, 2 * BLOCK // outputs))


def part(column: Array | None, start: int, stop: int) -> Any:
    """`column[start:stop]`, or None for an absent column."""
    raise NotImplementedError("only kernels can call this")


def at(column: Array | None, row: int, default: float) -> Any:
    """`column[row]`, or `default` for an absent column."""
    raise NotImplementedError("only kernels can call this")


def spare(column: Array | None, rows: int) -> Any:
    """Scratch space for `output`."""
    raise NotImplementedError("only kernels can call this")


def output(column: Array | None, which: int, start: int, stop: int, scratch: Any) -> Any:
    """Rows `start:stop` of one output, contiguous: gathered into `scratch` if there are several."""
    raise NotImplementedError("only kernels can call this")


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


@overload(spare)
def _spare(column, rows):  # type: ignore[no-untyped-def]
    if column == types.none or column.ndim == 1:
        return lambda column, rows: None
    return lambda column, rows: np.empty(rows, column.dtype)


@overload(output)
def _output(column, which, start, stop, scratch):  # type: ignore[no-untyped-def]
    if scratch == types.none:
        return lambda column, which, start, stop, scratch: part(column, start, stop)

    def gather(column, which, start, stop, scratch):  # type: ignore[no-untyped-def]
        source = column[start:stop, which]
        for i in range(len(source)):
            scratch[i] = source[i]
        return scratch[: len(source)]

    return gather
