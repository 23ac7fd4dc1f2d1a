"""What a statistic keeps on a device, and how compiled terms come to run there."""

import dataclasses
import functools
import math
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import is_jitted

from streammetrics.batch.batch import Seen
from streammetrics.batch.labels import code_of
from streammetrics.batch.settings import Settings
from streammetrics.kernels import maths, vectors
from streammetrics.kernels.compile import Array
from streammetrics.statistics.cells import Part

if TYPE_CHECKING:
    from streammetrics.device.batch import DeviceBatch as DeviceBatch
    from streammetrics.device.rows import Placed
else:  # Statistics name it in annotations, and must not import torch.
    DeviceBatch = Any


def _as_table(totals: Array) -> Array:
    return np.ascontiguousarray(totals[None], np.float64)


@dataclasses.dataclass(frozen=True)
class Partial:
    """An array on a device, by slot, to which `combine` adds that of later batches.

    On the host, `finish` makes of it a part for the store; it must hold on to no batch. If that
    part is cells, `classes` and `clusters` say which columns of their keys hold labels, and
    `coarsen` may then drop those.
    """

    totals: Any
    finish: Callable[[Array], Any] = _as_table
    combine: Callable[[Any, Any], Any] = np.add
    classes: tuple[int, ...] = ()
    clusters: tuple[int, ...] = ()
    coarsen: Callable[[Part], Any] | None = None

    def read(self, totals: Array, settings: Settings, seen: Seen) -> tuple[Any, Seen]:
        """From the totals on the host: the part, and what has been seen with its labels."""
        part, ignored = self.finish(totals), settings.ignore_index
        for j in self.classes:
            codes = part[0][:, j]
            codes = codes if ignored is None else codes[codes != code_of(ignored)]
            seen = seen._replace(classes=seen.classes.union(np.unique(codes), {}))
        for j in self.clusters:
            seen = seen._replace(clusters=seen.clusters.union(np.unique(part[0][:, j]), {}))
        return self.coarsen(part) if self.coarsen else part, seen


def summarised(seen: Seen, *, weighted: bool = False) -> Any:
    """Stands for the batch in an entry. A commit asks what it saw, and if any weight was not 1."""
    return SimpleNamespace(seen=seen, weights=np.zeros(1) if weighted else None)


def summed(batch: DeviceBatch, terms: Any, weight: Any = None) -> Partial:
    """`Sums` of a number, or a row of numbers, for each row. One that is not finite is doubted."""
    totals, weight = batch.total(terms), batch.weight() if weight is None else weight
    return Partial(np.stack([np.broadcast_to(weight, totals.shape), totals], -1))


def counted(batch: DeviceBatch, a: "Placed", b: "Placed | None" = None, **fields: Any) -> Partial:
    """`Cells` for the pairs of two columns, or for one column."""
    codes = np.zeros(1, np.int64) if b is None else b.codes
    cells = a.positions if b is None else a.positions * len(codes) + b.positions
    totals = batch.count(cells, len(a.codes) * len(codes))
    return Partial(totals, functools.partial(as_cells, a.codes, codes), **fields)


def as_cells(first: Array, second: Array, totals: Array) -> Part:
    """The occupied cells of a table of (slot, first * second)."""
    slots, cells = totals.nonzero()
    a, b = np.divmod(cells, len(second))
    return np.column_stack([slots, first[a], second[b]]), totals[slots, cells].astype(np.float64)


def _split_ratio(a: Any, b: Any) -> tuple[Any, Any, Any]:
    close = (a > b * math.sqrt(0.5)) & (b > a * math.sqrt(0.5))
    coarse = np.where(close, 0.0, np.where(a > 0, np.log(a) - np.log(b), -1.0))
    return coarse, np.where(close, a * 0.5, 1.0), np.where(close, b * 0.5, 1.0)


def _halved_towards(a: Any, b: Any) -> tuple[Any, Any]:
    close = b > a * math.sqrt(0.5)
    return np.where(close, 0.0, np.log(a) - np.log(b)), np.where(close, a, b)


_OPERATIONS: dict[Any, Any] = {
    vectors.where: np.where,
    vectors.exp: np.exp,
    vectors.log1p: np.log1p,
    maths.log: np.log,
    maths.split_ratio: _split_ratio,
    maths.halved_towards: _halved_towards,
}


@functools.cache
def on_arrays(term: Any) -> Callable[..., Any]:
    """A function that numba compiles for one row, as a function of whole columns.

    It may use operators, `abs`, `min`, `max`, NumPy's functions, those of `_OPERATIONS`, and
    compiled helpers that do the same. It chooses between rows' values by `where`, never by `if`.
    """
    term = term.py_func if is_jitted(term) else term
    names = {**term.__globals__, "min": np.minimum, "max": np.maximum}
    for name in term.__code__.co_names:
        if callable(called := names.get(name)) and called in _OPERATIONS:
            names[name] = _OPERATIONS[called]
        elif is_jitted(called):
            names[name] = on_arrays(called)
    return FunctionType(term.__code__, names, closure=term.__closure__)
