"""Copy small columns into a stage's buffer, checking their values on the way."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import literal_unroll, types
from numba.extending import overload

from streammetrics.batch.domains import admits
from streammetrics.kernels.compile import Array, kernel, scalar, summing
from streammetrics.kernels.intrinsics import pointer

# The buffer starts with the rows held, their limit, and room to describe a tensor.
HELD, CAPACITY, SCRATCH, HEADER = 0, 1, 2, 8
# Then come these fields for each column.
_START, _WIDTH, _LOW, _HIGH, _WHOLE, _ALSO, _SLACK, _SPREAD, FIELDS = range(9)
_ABSENT = -2


def _put(buffer: Array, fields: int, rows: int, column: Any) -> int:
    """Copy a column after the rows held. Returns its rows, or -1 if it does not qualify.

    `rows` are those of the columns before it, over which a single key is spread.
    """
    raise NotImplementedError("only kernels can call this")


@summing
def _rows_sum_to_one(matrix: Array, slack: float) -> bool:
    for row in matrix:
        total = 0.0
        for j in range(len(row)):
            total += row[j]
        if not abs(total - 1) <= slack:
            return False
    return True


@overload(_put, jit_options={"forceinline": True, "_nrt": False})
def _typed_put(buffer, fields, rows, column):  # type: ignore[no-untyped-def]
    if column == types.none:
        return lambda buffer, fields, rows, column: _ABSENT
    single = not isinstance(column, types.Array)
    dtype = column if single else column.dtype
    dtype = types.uint8 if dtype == types.boolean else dtype
    ndim, fractions = 0 if single else column.ndim, isinstance(dtype, types.Float)

    def put(buffer, fields, rows, column):  # type: ignore[no-untyped-def]
        held, width, fine = int(buffer[HELD]), int(buffer[fields + _WIDTH]), True
        low, high, also = buffer[fields + _LOW], buffer[fields + _HIGH], buffer[fields + _ALSO]
        whole, slack = buffer[fields + _WHOLE] != 0, buffer[fields + _SLACK]
        target = pointer(buffer, dtype)
        start = int(buffer[fields + _START]) + held * width
        if ndim == 0:
            rows = rows if buffer[fields + _SPREAD] else 1
            for i in range(max(rows, 1)):
                target[start + i] = column if single else column.item()
            return rows if admits(np.float64(target[start]), low, high, whole, also) else -1
        if held + len(column) >= buffer[CAPACITY] or column.size != len(column) * width:
            return -1
        for i in range(column.size):
            target[start + i] = value = column[i] if ndim == 1 else column.flat[i]
            fine &= admits(np.float64(value), low, high, False, np.nan)
        if not fine or (whole and fractions):
            fine = True
            for i in range(column.size):
                fine &= admits(np.float64(target[start + i]), low, high, whole, also)
        if ndim == 2:  # noqa: SIM102 (numba prunes a branch only on a lone constant test)
            if slack < np.inf:
                fine &= _rows_sum_to_one(column, slack)
        return len(column) if fine else -1

    return put


@scalar
def take_columns(buffer: Array, *columns: Any) -> bool:
    if buffer[HELD] + 1 >= buffer[CAPACITY]:
        return False
    fields, rows = HEADER, -1
    for column in literal_unroll(columns):
        copied = _put(buffer, fields, rows, column)
        if copied != _ABSENT:
            if copied < 0 or (rows >= 0 and copied != rows):
                return False
            fields, rows = fields + FIELDS, copied
    buffer[HELD] += rows
    return True


def _take_two(buffer: Array, a: Any, b: Any) -> bool:
    return take_columns(buffer, a, b)


def _take_any(buffer: Array, *columns: Any) -> bool:
    return take_columns(buffer, *columns)


@functools.cache
def taker(kinds: tuple[Any, ...]) -> Callable[..., bool]:
    """The kernel for exactly these types. It raises TypeError for others, which spares checks."""
    function, arguments = (
        (_take_two, kinds) if len(kinds) == 2 else (_take_any, [types.Tuple(kinds)])
    )
    dispatcher: Any = kernel(function, brief=True)
    dispatcher.compile((types.float64[::1], *arguments))
    dispatcher.disable_compile()
    return dispatcher  # type: ignore[no-any-return]
