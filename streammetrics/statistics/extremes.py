"""The largest absolute error, and the extremes of a column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.kernels.compile import Array, helper, kernel, scalar
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.maths import flipped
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
def _widen(cell: Array, least: float, most: float) -> None:
    """The fields are 1 if there is a row, and then the least and the greatest. A NaN stays."""
    cell[1] = least if (cell[0] == 0) | (least < cell[1]) | (least != least) else cell[1]
    cell[2] = most if (cell[0] == 0) | (most > cell[2]) | (most != most) else cell[2]
    cell[0] = 1


@blockwise
@helper
def _ends(
    x: Array, absent: None, unused: float, weights: None, slots: Any, table: Array, which: int
) -> None:
    """Sort keys vectorise, and put any NaN at one end."""
    if slots is not None:
        for i in range(len(x)):
            _widen(table[slots[i], which], np.float64(x[i]), np.float64(x[i]))
        return
    least = most = flipped(reinterpret(np.float64(x[0])))
    for i in range(len(x)):
        key = flipped(reinterpret(np.float64(x[i])))
        least, most = min(least, key), max(most, key)
    _widen(table[0, which], reinterpret(flipped(least)), reinterpret(flipped(most)))


@kernel
def _keep_ends(table: Array, parts: Array, targets: Array) -> None:
    for chunk in range(len(parts)):
        for slot in range(min(parts.shape[1], len(targets))):
            for which in range(parts.shape[2]):
                part = parts[chunk, slot, which]
                if targets[slot] >= 0 and part[0] > 0:
                    _widen(table[targets[slot], which], part[1], part[2])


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
        x = batch.values(strided=True) if self.role == VALUES else batch.pair(strided=True)[0]
        slots, outputs = batch.all_slots.size, x.size // len(x)
        tables = np.zeros((chunks_for(x.size, slots * outputs), slots, outputs, 3))
        _ends(len(x), len(tables), block_rows(outputs), x, None, 0.0, None, batch.slots, tables)
        return verified(batch, tables, **{self.role: FINITE})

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
