"""Gather small batches, so that one pass through the statistics serves hundreds of them.

After a batch has passed the full checks, a stage takes later ones of the same layout in a single
compiled call, which copies them and checks that their values lie where they are sure to pass too.
Anything else takes the full path, so every refusal still comes from the update that caused it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import call
from typing import Any

import numba
import numpy as np

from streammetrics.batch.arrays import quick_converter
from streammetrics.batch.domains import NUMBERS, Domain
from streammetrics.batch.tensors import is_plain_tensor
from streammetrics.execute.stage_columns import Texts, Timestamps, coder
from streammetrics.execute.stage_kernels import FIELDS, HEADER, HELD, SCRATCH, taker
from streammetrics.execute.stage_tensors import tensor_taker
from streammetrics.kernels.compile import Array
from streammetrics.roles import KEYS

_BYTES = 1 << 20
MOST_ROWS = 1 << 17
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
_SCALARS = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_, type(None))


class Stage:
    """Rows that wait, from calls with the same keywords and types of arguments."""

    def __init__(self) -> None:
        """A stage that takes nothing."""
        self.keywords: tuple[str, ...] = ()
        self.types: tuple[type, ...] | None = None
        self.convert: Sequence[Callable[[Any], Any]] = ()
        self.buffer = np.zeros(HEADER)
        self.columns: dict[str, Array] = {}
        self.coders: dict[str, Texts | Timestamps] = {}
        self.kernel: Callable[..., bool] = bool

    @classmethod
    def after(
        cls,
        given: Mapping[str, Any],
        values: tuple[Any, ...],
        named: Mapping[str, Any],
        domains: Mapping[str, Domain],
        axes: int = 1,
    ) -> "Stage":
        """A stage for calls like one that has just passed, if its columns are small and plain.

        Its arguments, but for None, are the columns in `given`. Each has rows on its first `axes`.
        """
        stage, passed = cls(), (*values, *named.values())
        domains = {role: domains.get(role, NUMBERS) for role in given}
        try:
            values = stage._choose_converters(passed, domains)
            values = _as_rows(values, axes) if axes > 1 else values
            arrays = dict(zip(given, (np.asarray(x) for x in values if x is not None), strict=True))
        except Exception:  # The batch has been counted, so nothing may refuse it now.
            return cls()
        if not stage._lay_out(arrays, domains | {r: x.domain for r, x in stage.coders.items()}):
            return cls()
        stage.kernel = taker(tuple(map(numba.typeof, values)))
        stage.keywords, stage.types = tuple(named), tuple(map(type, passed))
        if axes > 1:
            kernel = stage.kernel
            stage.kernel = lambda buffer, *columns: kernel(buffer, *_as_rows(columns, axes))
        elif len(passed) == 2 and all(map(is_plain_tensor, passed)) and not stage.coders:
            a, b = values
            stage.kernel, stage.convert = tensor_taker(passed[0], a, b, stage.kernel), ()
        return stage

    def _choose_converters(
        self, values: tuple[Any, ...], domains: Mapping[str, Domain]
    ) -> tuple[Any, ...]:
        """Returns the values as the kernel will get them. Those that are not None have domains."""
        converters: list[Any] = []
        roles = iter(domains)
        for value in values:
            convert = quick_converter(value)
            if value is not None:
                domain = domains[role := next(roles)]
                if (code := coder(role, value, domain)) is not None:
                    convert = self.coders[role] = code
                elif convert is None or domain.low > domain.high:
                    raise ValueError("no value is sure to pass")
            converters.append(convert)
        if not self.coders and all(type(x) is np.ndarray or type(x) in _SCALARS for x in values):
            return values
        self.convert = converters
        return tuple(map(call, self.convert, values))

    def _lay_out(self, arrays: dict[str, Array], domains: Mapping[str, Domain]) -> bool:
        """Make room for columns like these, unless they are too large or not plain."""
        spread = {role for role in [*arrays][1:] if role in KEYS and not arrays[role].ndim}
        lengths = {len(a) if a.ndim else 1 for role, a in arrays.items() if role not in spread}
        if len(lengths) > 1 or any(a.dtype not in _DTYPES or a.ndim > 2 for a in arrays.values()):
            return False
        row_bytes = sum(a.itemsize * math.prod(a.shape[1:]) for a in arrays.values())
        capacity = min(_BYTES // row_bytes // 8 * 8, MOST_ROWS)
        if 4 * lengths.pop() >= capacity:
            return False
        start = HEADER + FIELDS * len(arrays)
        self.buffer = np.empty(start + _BYTES // 8)
        header: list[float] = [0, capacity, *[0] * (HEADER - SCRATCH)]
        for role, array in arrays.items():
            width, domain = math.prod(array.shape[1:]), domains[role]
            header += start * 8 // array.itemsize, width, domain.low, domain.high, domain.whole
            header += domain.also, domain.slack, role in spread
            cells = self.buffer[start:].view(array.dtype)[: capacity * width]
            self.columns[role] = cells.reshape(capacity, *array.shape[1:])
            start += cells.nbytes // 8
        self.buffer[: len(header)] = header
        return True

    def take(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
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
        except Exception:  # The full path takes the batch, or names its fault.
            return False

    @property
    def rows(self) -> int:
        return int(self.buffer[HELD])

    def waiting(self) -> dict[str, Any] | None:
        """The rows held, which stay until `clear`."""
        if not (held := self.rows):
            return None
        rows = {role: column[:held] for role, column in self.columns.items()}
        return rows | {role: coder.restored(rows[role]) for role, coder in self.coders.items()}

    def clear(self, kept: int = 0) -> None:
        self.buffer[HELD] = kept


def _as_rows(columns: tuple[Any, ...], axes: int) -> tuple[Any, ...]:
    """Columns whose first `axes` are alike, with those as one."""
    shape, rows = columns[0].shape[:axes], []
    for column in columns:
        if column.ndim < axes or column.shape[:axes] != shape:
            raise ValueError("the columns have different rows")
        rows.append(column.reshape(-1, *column.shape[axes:]))
    return tuple(rows)
