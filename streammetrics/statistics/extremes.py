"""The largest absolute error."""

from typing import Any

import numpy as np

from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array, helper
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.rows import block_rows, blockwise
from streammetrics.kernels.threads import chunks_for
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context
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

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, context.seen.form.get(OUTPUTS), weighed=False)

    def read(self, store: Table, slot: int, context: Context) -> Array:
        return store.data[slot, :, 0].T
