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

from streammetrics.batch.arrays import FEW_TEXTS, is_tensor, quick_converter, text_lister
from streammetrics.batch.domains import NUMBERS, Domain
from streammetrics.core.stage_kernels import FIELDS, HEADER, HELD, address_taker, taker
from streammetrics.kernels.compile import Array

_BYTES = 1 << 20
MOST_ROWS = 1 << 17
MOST_CELLS = 1 << 15  # Larger batches repay the full path.
_UNFIT = (TypeError, ValueError, OverflowError, KeyError)
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))
_SCALARS = (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_, type(None))


class _Texts(dict[str, int]):
    """Numbers the strings of a column, and raises KeyError for those that are not allowed."""

    def __init__(self, allowed: frozenset[str], lister: Callable[[Any], Any]) -> None:
        self.allowed, self.lister = allowed, lister

    def __missing__(self, text: str) -> int:
        if text not in self.allowed:
            raise KeyError(text)
        return self.setdefault(text, len(self))

    def __call__(self, column: Any) -> Array:
        if len(column) > FEW_TEXTS:
            raise KeyError
        return np.fromiter(map(self.__getitem__, self.lister(column)), np.int32)


class Stage:
    """Rows that wait, from calls with the same keywords and types of arguments."""

    def __init__(self) -> None:
        """A stage that takes nothing."""
        self.keywords: tuple[str, ...] = ()
        self.types: tuple[type, ...] | None = None
        self.convert: Sequence[Callable[[Any], Any]] = ()
        self.buffer = np.zeros(HEADER)
        self.columns: dict[str, Array] = {}
        self.texts: dict[str, _Texts] = {}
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
        stage, passed = cls(), (*values, *named.values())
        values = passed
        kinds = tuple(map(type, values))
        direct = list(map(id, given.values())) == [id(x) for x in values if x is not None]
        if not direct:
            return stage
        converters, roles = [], iter(given)
        for value in values:
            domain = NUMBERS if value is None else domains.get(role := next(roles), NUMBERS)
            convert = quick_converter(value) if domain.low <= domain.high else None
            if domain.texts and (lister := text_lister(value)):
                convert = stage.texts[role] = _Texts(domain.texts, lister)
            if convert is None:
                return cls()
            converters.append(convert)
        if stage.texts or not all(kind is np.ndarray or kind in _SCALARS for kind in kinds):
            try:
                stage.convert, values = converters, tuple(map(call, converters, values))
            except _UNFIT:
                return cls()
        arrays = [np.asarray(value) for value in values if value is not None]
        lengths = {len(array) if array.ndim else 1 for array in arrays}
        if len(lengths) > 1 or any(a.dtype not in _DTYPES or a.ndim > 2 for a in arrays):
            return stage
        capacity = _BYTES // sum(a.itemsize * math.prod(a.shape[1:]) for a in arrays) // 8 * 8
        capacity = min(capacity, MOST_ROWS)
        if 4 * lengths.pop() >= capacity:
            return stage

        start = HEADER + FIELDS * len(arrays)
        stage.buffer = np.empty(start + _BYTES // 8)
        header: list[float] = [0, capacity]
        for role, array in zip(given, arrays, strict=True):
            width = math.prod(array.shape[1:])
            domain = NUMBERS if role in stage.texts else domains.get(role, NUMBERS)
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
        stage.kernel = taker(tuple(map(numba.typeof, values)))
        stage.keywords, stage.types = tuple(named), kinds
        by_address = (
            len(passed) == 2 and not named and kinds[0] is kinds[1] and is_tensor(passed[0])
        )
        if by_address and all(
            a.ndim == 1 and str(x.dtype) == f"torch.{a.dtype}"
            for x, a in zip(passed, arrays, strict=True)
        ):
            return _TensorStage(stage, *passed)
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
        except _UNFIT:
            return False

    def waiting(self) -> dict[str, Array] | None:
        """The rows held, which stay until `clear`."""
        held = int(self.buffer[HELD])
        if not held:
            return None
        rows = {role: column[:held] for role, column in self.columns.items()}
        return rows | {role: np.array([*x], object)[rows[role]] for role, x in self.texts.items()}

    def clear(self) -> None:
        self.buffer[HELD] = 0


class _TensorStage(Stage):
    """Takes two plain vectors by their addresses: `Tensor.numpy` costs more than all the rest."""

    def __init__(self, stage: Stage, a: Any, b: Any) -> None:
        vars(self).update(vars(stage))
        self.kind, self.first, self.second = type(a), a.dtype, b.dtype
        self.copy = address_taker(*(column.dtype for column in stage.columns.values()))

    def take(self, values: tuple[Any, ...], named: dict[str, Any]) -> bool:
        if not named and len(values) == 2:
            a, b = values
            if (
                type(a) is type(b) is self.kind
                and a.dtype is self.first
                and b.dtype is self.second
                and a.is_cpu
                and b.is_cpu
                and a.stride() == b.stride() == (1,)
                and not (a.is_neg() or b.is_neg())
                and (rows := a.numel()) == b.numel()
                and (here := a.data_ptr())
                and (there := b.data_ptr())
            ):
                return self.copy(self.buffer, here, there, rows)
        return super().take(values, named)
