"""The largest absolute error, and the extremes of a column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.kernels.compile import Array, helper, scalar
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.rows import block_rows, blockwise
from streammetrics.kernels.threads import chunks_for
from streammetrics.roles import VALUES, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.partials import DeviceBatch, Partial
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import verified
from streammetrics.statistics.table import Table


@blockwise
@helper
def _largest(
    y: Array, p: Array, unused: float, weights: None, slots: Any, table: Array, which: int
) -> None:
    """Maxima of the errors' bits, which vectorise, and in which NaN is above all numbers."""
    most = 0
    for i in range(len(y)):
        bits = reinterpret(abs(np.float64(y[i]) - np.float64(p[i])))
        if slots is None:
            most = max(most, bits)
        else:
            table[slots[i], which, 0] = max(table[slots[i], which, 0], bits)
    table[0, which, 0] = max(table[0, which, 0], most)


def _keep_largest(table: Array, parts: Array, targets: Array) -> None:
    kept = np.flatnonzero(targets[: parts.shape[1]] >= 0)
    np.maximum.at(table, targets[kept], parts.max(axis=0)[kept])


class LargestError(Statistic):
    """The largest absolute difference of `y_true` and `y_pred`, for each output."""

    key = "LargestError()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def store(self) -> Table:
        return Table(1, _keep_largest)

    def summarise(self, batch: Batch) -> Array:
        y, p = batch.pair(strided=True)
        slots, outputs = batch.all_slots.size, y.size // len(y)
        tables = np.zeros((chunks_for(y.size, slots * outputs), slots, outputs, 1))
        step, bits = block_rows(outputs), tables.view(np.int64)
        _largest(len(y), len(tables), step, y, p, 0.0, None, batch.slots, bits)
        return verified(batch, tables, **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        errors = abs(np.subtract(*batch.pair()))
        batch.require(errors < np.inf)
        return Partial(batch.largest(errors)[..., None], combine=np.maximum)

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, context.seen.form.get(OUTPUTS), weighed=False)

    def read(self, store: Table, slot: int, context: Context) -> Array:
        return store.data[slot, :, 0].T


@scalar
def _widen(cell: Array, value: float) -> None:
    """A NaN stays."""
    cell[0] = value if (value < cell[0]) | (value != value) else cell[0]
    cell[1] = value if value > cell[1] else cell[1]


@blockwise
@helper
def _ends(
    x: Array, absent: None, unused: float, weights: None, slots: Any, table: Array, which: int
) -> None:
    """Of floats. Their bits vectorise, and have the ends and any NaN among three extremes."""
    if slots is not None:
        for i in range(len(x)):
            _widen(table[slots[i], which], x[i])
        return
    least = most = reinterpret(x[0])
    for i in range(len(x)):
        least, most = min(least, reinterpret(x[i])), max(most, reinterpret(x[i]))
    most_negative = least
    for i in range(len(x)):
        most_negative = max(most_negative, reinterpret(x[i]) if reinterpret(x[i]) < 0 else least)
    for bits in (least, most, most_negative):
        _widen(table[0, which], reinterpret(bits))


def _keep_ends(table: Array, parts: Array, targets: Array) -> None:
    """The fields are 1 if there is a row, and then the least and the greatest value."""
    for part in parts[:, : len(targets)]:
        kept = np.flatnonzero((targets[: len(part)] >= 0) & (part[:, 0, 0] > 0))
        new = kept[table[targets[kept], 0, 0] == 0]
        table[targets[new]] = part[new]
        np.minimum.at(table[..., 1], targets[kept], part[kept, :, 1])
        np.maximum.at(table[..., 2], targets[kept], part[kept, :, 2])


def _ends_on_device(a: Any, b: Any) -> Any:
    both = a[..., 0], np.minimum(a[..., 1], b[..., 1]), np.maximum(a[..., 2], b[..., 2])
    return np.where(a[..., :1] == 0, b, np.where(b[..., :1] == 0, a, np.stack(both, -1)))


class Extremes(Statistic):
    """The least and the greatest of `values`, or of each output of `y_true`."""

    role: str = VALUES
    key = "Extremes(role={role!r})"

    @property
    def inputs(self) -> Mapping[str, Domain]:
        return {VALUES: FINITE} if self.role == VALUES else {Y_TRUE: FINITE, Y_PRED: FINITE}

    def store(self) -> Table:
        return Table(3, _keep_ends)

    def summarise(self, batch: Batch) -> Array:
        x = batch.values() if self.role == VALUES else batch.pair()[0]
        x = x if x.dtype.kind == "f" else frozen(x.astype(np.float64))
        slots, outputs = batch.all_slots.size, x.size // len(x)
        ends = np.full((chunks_for(x.size, slots * outputs), slots, outputs, 2), [np.inf, -np.inf])
        _ends(len(x), len(ends), block_rows(outputs), x, None, 0.0, None, batch.slots, ends)
        filled, table = batch.slot_rows() > 0, np.ones((1, slots, outputs, 3))
        table[0, ..., 1], table[0, ..., 2] = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
        table[0, ~filled] = 0
        return verified(batch, table, **{self.role: FINITE})

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        x = batch.checked(self.role, FINITE)
        most = batch.largest(x)
        filled = np.broadcast_to(batch.weight() > 0, most.shape)
        return Partial(np.stack([filled, 0 - batch.largest(-x), most], -1), combine=_ends_on_device)

    def check_saved(self, store: Table, context: Context) -> None:
        outputs = 1 if self.role == VALUES else context.seen.form.get(OUTPUTS)
        store.check(context, outputs, signed=True)
        require((store.data[..., 1] <= store.data[..., 2]).all(), "the order of its extremes")

    def read(self, store: Table, slot: int, context: Context) -> Array:
        ends: Array = store.data[slot].T[1:]
        return ends
