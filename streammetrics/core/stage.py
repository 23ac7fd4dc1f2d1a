"""Gather small batches, so that one pass through the statistics serves hundreds of them.

After a batch has passed the full checks, a stage takes later ones of the same layout in a single
compiled call, which copies them and checks that their values lie where they are sure to pass too.
Anything else takes the full path, so every refusal still comes from the update that caused it.
"""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from operator import call
from typing import Any

import numba
import numpy as np
from numba import literal_unroll, types
from numba.extending import overload

from streammetrics.batch.arrays import quick_converter
from streammetrics.batch.domains import NUMBERS, Domain, admits
from streammetrics.kernels.compile import Array, kernel, scalar, summing
from streammetrics.kernels.intrinsics import pointer

_BYTES = 1 << 19
MOST_CELLS = 1 << 15  # Larger batches repay the full path.
# The buffer starts with the rows held and their limit, and then these fields for each column.
_HELD, _CAPACITY, _HEADER = range(3)
_START, _WIDTH, _LOW, _HIGH, _WHOLE, _ALSO, _SLACK, _FIELDS = range(8)
_ABSENT = -2
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))
_SCALARS = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_, type(None))


def _put(buffer: Array, fields: int, column: Any) -> int:
    """Copy a column after the rows held. Returns its rows, or -1 if it does not qualify."""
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
def _typed_put(buffer, fields, column):  # type: ignore[no-untyped-def]
    if column == types.none:
        return lambda buffer, fields, column: _ABSENT
    single = not isinstance(column, types.Array)
    dtype = column if single else column.dtype
    dtype = types.uint8 if dtype == types.boolean else dtype
    ndim = 0 if single else column.ndim

    def put(buffer, fields, column):  # type: ignore[no-untyped-def]
        held, width, fine = int(buffer[_HELD]), int(buffer[fields + _WIDTH]), True
        low, high, also = buffer[fields + _LOW], buffer[fields + _HIGH], buffer[fields + _ALSO]
        whole, slack = buffer[fields + _WHOLE] != 0, buffer[fields + _SLACK]
        target = pointer(buffer, dtype)
        start = int(buffer[fields + _START]) + held * width
        if ndim == 0:
            target[start] = column if single else column.item()
            return 1 if admits(np.float64(target[start]), low, high, whole, also) else -1
        if held + len(column) >= buffer[_CAPACITY] or column.size != len(column) * width:
            return -1
        for i in range(column.size):
            target[start + i] = value = column.flat[i]
            fine &= admits(np.float64(value), low, high, whole, also)
        if ndim == 2:  # noqa: SIM102 (numba prunes a branch only on a lone constant test)
            if slack < np.inf:
                fine &= _rows_sum_to_one(column, slack)
        return len(column) if fine else -1

    return put


@scalar
def _take(buffer: Array, *columns: Any) -> bool:
    if buffer[_HELD] + 1 >= buffer[_CAPACITY]:
        return False
    fields, rows = _HEADER, -1
    for column in literal_unroll(columns):
        copied = _put(buffer, fields, column)
        if copied != _ABSENT:
            if copied < 0 or (rows >= 0 and copied != rows):
                return False
            fields, rows = fields + _FIELDS, copied
    buffer[_HELD] += rows
    return True


def _take_two(buffer: Array, a: Any, b: Any) -> bool:
    return _take(buffer, a, b)


def _take_any(buffer: Array, *columns: Any) -> bool:
    return _take(buffer, *columns)


@functools.cache
def _taker(kinds: tuple[Any, ...]) -> Callable[..., bool]:
    """The kernel for exactly these types. It raises TypeError for others, which spares checks."""
    function, arguments = (
        (_take_two, kinds) if len(kinds) == 2 else (_take_any, [types.Tuple(kinds)])
    )
    dispatcher: Any = kernel(function, sources=(inspect.unwrap(admits),), brief=True)
    dispatcher.compile((types.float64[::1], *arguments))
    dispatcher.disable_compile()
    return dispatcher  # type: ignore[no-any-return]


class Stage:
    """Rows that wait, from calls with the same keywords and types of arguments."""

    def __init__(self) -> None:
        """A stage that takes nothing."""
        self.keywords: tuple[str, ...] = ()
        self.types: tuple[type, ...] | None = None
        self.convert: Sequence[Callable[[Any], Any]] = ()
        self.buffer = np.zeros(_HEADER)
        self.columns: dict[str, Array] = {}
        self.kernel: Callable[..., bool] = bool

    @classmethod
    def after(
        cls,
        given: Mapping[str, Any],
        values: tuple[Any, ...],
        named: Mapping[str, Any],
        domains: Mapping[str, Domain],
    ) -> "Stage":
        """A stage for calls like one that has just passed, if its columns are small and plain."""
        stage, values = cls(), (*values, *named.values())
        kinds = tuple(map(type, values))
        direct = list(map(id, given.values())) == [id(x) for x in values if x is not None]
        if not direct or any(domain.low > domain.high for domain in domains.values()):
            return stage
        if not all(kind is np.ndarray or kind in _SCALARS for kind in kinds):
            converters = [convert for convert in map(quick_converter, values) if convert]
            if len(converters) < len(values):
                return stage
            stage.convert, values = converters, tuple(map(call, converters, values))
        arrays = [np.asarray(value) for value in values if value is not None]
        lengths = {len(array) if array.ndim else 1 for array in arrays}
        if len(lengths) > 1 or any(a.dtype not in _DTYPES or a.ndim > 2 for a in arrays):
            return stage
        capacity = _BYTES // sum(a.itemsize * math.prod(a.shape[1:]) for a in arrays) // 8 * 8
        if 4 * lengths.pop() >= capacity:
            return stage

        start = _HEADER + _FIELDS * len(arrays)
        stage.buffer = np.empty(start + _BYTES // 8)
        header: list[float] = [0, capacity]
        for role, array in zip(given, arrays, strict=True):
            width, domain = math.prod(array.shape[1:]), domains.get(role, NUMBERS)
            header += [
                start * 8 // array.itemsize,
                width,
                domain.low,
                domain.high,
                domain.whole,
                domain.also,
                domain.slack,
            ]
            cells = stage.buffer[start:].view(array.dtype)[: capacity * width]
            stage.columns[role] = cells.reshape(capacity, *array.shape[1:])
            start += cells.nbytes // 8
        stage.buffer[: len(header)] = header
        stage.kernel = _taker(tuple(map(numba.typeof, values)))
        stage.keywords, stage.types = tuple(named), kinds
        return stage

    def take(self, values: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """Keep a batch if it is sure to pass and there is room."""
        if named or self.keywords:
            if tuple(named) != self.keywords:
                return False
            values = (*values, *named.values())
        try:
            if len(values) == 2:  # The usual call, spelled out: loops cost as much as the kernel.
                a, b = values
                if (type(a), type(b)) != self.types:
                    return False
                if convert := self.convert:
                    return self.kernel(self.buffer, convert[0](a), convert[1](b))
                return self.kernel(self.buffer, a, b)
            return tuple(map(type, values)) == self.types and self.kernel(
                self.buffer, *(map(call, self.convert, values) if self.convert else values)
            )
        except (TypeError, ValueError, OverflowError):
            return False

    def waiting(self) -> dict[str, Array] | None:
        """The rows held, which stay until `clear`."""
        held = int(self.buffer[_HELD])
        return {role: column[:held] for role, column in self.columns.items()} if held else None

    def clear(self) -> None:
        self.buffer[_HELD] = 0
