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

from streammetrics.batch.arrays import is_tensor, quick_converter
from streammetrics.batch.domains import NUMBERS, Domain
from streammetrics.core.stage_kernels import FIELDS, HEADER, HELD, address_taker, taker
from streammetrics.kernels.compile import Array

_BYTES = 1 << 19
MOST_CELLS = 1 << 15  # Larger batches repay the full path.
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))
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

        start = HEADER + FIELDS * len(arrays)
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
        except (TypeError, ValueError, OverflowError):
            return False

    def waiting(self) -> dict[str, Array] | None:
        """The rows held, which stay until `clear`."""
        held = int(self.buffer[HELD])
        return {role: column[:held] for role, column in self.columns.items()} if held else None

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
