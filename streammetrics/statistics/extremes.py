"""The largest absolute error."""

from dataclasses import dataclass

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.rows import at, block_rows, output, part, spare
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import Context, Statistic
from streammetrics.statistics.sums import all_finite
from streammetrics.statistics.table import Table


@threaded
def _largest(
    chunk: int, start: int, stop: int, y: Array, p: Array, slots: Array | None, tables: Array
) -> None:
    """Maxima of the errors' bits, which vectorise, and in which NaN is above all numbers."""
    table, step = tables[chunk], block_rows(tables.shape[2])
    spare_y, spare_p = spare(y, step), spare(p, step)
    for low in range(start, stop, step):
        high = min(low + step, stop)
        for which in range(tables.shape[2]):
            a, b = output(y, which, low, high, spare_y), output(p, which, low, high, spare_p)
            own, most = part(slots, low, high), 0
            for i in range(len(a)):
                bits = reinterpret(abs(np.float64(a[i]) - np.float64(b[i])))
                if slots is None:
                    most = max(most, bits)
                else:
                    table[at(own, i, 0), which, 0] = max(table[at(own, i, 0), which, 0], bits)
            table[0, which, 0] = max(table[0, which, 0], most)


def _keep_largest(table: Array, parts: Array, targets: Array) -> None:
    kept = np.flatnonzero(targets[: parts.shape[1]] >= 0)
    np.maximum.at(table, targets[kept], parts.max(axis=0)[kept])


@dataclass(frozen=True)
class LargestError(Statistic):
    """The largest absolute difference of `y_true` and `y_pred`, for each output."""

    roles = ("y_true", "y_pred")

    def store(self) -> Table:
        return Table(1, _keep_largest)

    def summarise(self, batch: Batch) -> Array:
        y, p = batch.pair()
        slots, outputs = batch.all_slots.size, y.size // len(y)
        tables = np.zeros((chunks_for(y.size, slots * outputs), slots, outputs, 1))
        _largest(len(y), len(tables), y, p, batch.slots, tables.view(np.int64))
        if not all_finite(tables):
            for role in self.roles:
                batch.verify(role, FINITE)
        return tables

    def read(self, store: Table, slot: int, context: Context) -> Array:
        return store.data[slot, :, 0].T
