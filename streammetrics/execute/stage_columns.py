"""Text and timestamps as the numbers that a stage can hold, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics.batch.arrays import FEW_TEXTS, Column, text_lister, to_column
from streammetrics.batch.domains import Domain
from streammetrics.kernels.compile import Array
from streammetrics.roles import TIME

MOST_CELLS = 1 << 15  # Larger batches repay the full path.


class Texts(dict[Any, int]):
    """Numbers the strings of a column, with -1 for those that are not allowed."""

    domain = Domain(0, math.inf)

    def __init__(self, allowed: frozenset[str], lister: Callable[[Any], Any]) -> None:
        self.allowed, self.lister = allowed, lister

    def __missing__(self, text: Any) -> int:
        return self.setdefault(text, len(self)) if text in self.allowed else -1

    def __call__(self, column: Any) -> Array | int:
        if isinstance(column, str):
            return self[column]
        if len(column) <= FEW_TEXTS:
            return np.fromiter(map(self.__getitem__, self.lister(column)), np.int32, len(column))
        if len(column) <= MOST_CELLS:
            positions, names, missing = to_column("", column)
            if names and missing is None and positions.ndim == 1:
                return np.fromiter(map(self.__getitem__, names), np.int32).take(positions)
        raise ValueError("this is no short column of text")

    def restored(self, numbers: Array) -> Column:
        return Column(numbers, [*self])


class Timestamps:
    """NumPy's datetimes, in an array or a series, as microseconds."""

    def __init__(self, domain: Domain, dtype: np.dtype[Any]) -> None:
        self.domain, self.dtype = domain, dtype

    def __call__(self, column: Any) -> Array:
        if column.dtype != self.dtype:
            raise TypeError("this column has another dtype")
        moments = np.asarray(getattr(column, "values", column))
        return moments.astype("M8[us]", copy=False).view(np.int64)

    def restored(self, numbers: Array) -> Array:
        return numbers.view("M8[us]")


def coder(role: str, value: Any, domain: Domain) -> Texts | Timestamps | None:
    """What turns columns like this one into numbers, if they need it."""
    if domain.texts and (lister := text_lister(value)):
        return Texts(domain.texts, lister)
    dtype = getattr(value, "dtype", None)
    if role == TIME and isinstance(dtype, np.dtype) and dtype.kind == "M":
        return Timestamps(domain, dtype)
    return None
