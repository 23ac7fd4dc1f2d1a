"""A sieve for rows of many slots: one grid, with a table of its cells for each slot."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import at
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.sieve import OUTSIDE, Grid, Rows

_ROOM = 6  # A mixed cell holds at most this many times an even share of its slot's class.


@kernel
def _absorb(
    scores: Array,
    positive: Array,
    weights: Array | None,
    slots: Array,
    targets: Array,
    cells: Array,
    limits: tuple[int, int, float],
    totals: Array,
    table: Array,
    left: Array,
) -> None:
    """A cell takes ties with its one score; others only in a large slot, and while it is light."""
    (top, exact_rows, share), keys = limits, table.view(np.int64)
    for i in range(len(scores)):
        slot = np.uint64(targets[np.uint64(slots[i])])
        totals[slot, positive[i]] += at(weights, i, 1.0)
        totals[slot, 2] += 1
    for i in range(len(scores)):
        slot, cell, side = np.uint64(targets[np.uint64(slots[i])]), cells[i], positive[i]
        key, weight = ordered(scores[i]), table[slot, cell, 2 + side] + at(weights, i, 1.0)
        low, high = min(keys[slot, cell, 0], key), max(keys[slot, cell, 1], key)
        fits = (cell < top) & (totals[slot, 2] > exact_rows)
        fits &= table[slot, cell, 3 - side] <= share * totals[slot, 1 - side]
        fits = (fits & (weight <= share * totals[slot, side]) | (low == high)) & (cell >= OUTSIDE)
        left[i] = not fits
        if fits:
            keys[slot, cell, 0], keys[slot, cell, 1], table[slot, cell, 2 + side] = (
                low,
                high,
                weight,
            )


class SlotSieve:
    """About `cells` cells for each of `slots`. Slots of up to `exact_rows` rows stay exact."""

    def __init__(self, sample: Bins, slots: int, cells: int, exact_rows: int) -> None:
        self.grid, self.slots = Grid(sample, cells), slots
        self.limits = self.grid.top, exact_rows, _ROOM / cells
        self.totals = np.zeros((slots, 3))  # The negative and the positive weight, and the rows.
        # A cell's least and greatest key and its two weights share a cache line.
        self.table = np.zeros((slots, len(self.grid.mass), 4))
        self.table.view(np.int64)[..., :2] = np.iinfo(np.int64).max, np.iinfo(np.int64).min

    def sift(self, rows: Rows, targets: Array) -> Rows:
        """Count the rows that fit, and return the others. Their slots go to `targets`."""
        (scores, positive, weights), size = rows.columns(), len(rows.scores)
        slots = np.zeros(size, np.int64) if rows.slots is None else rows.slots
        cells, left = np.empty(size, np.uint32), np.empty(size, np.bool_)
        self.grid.locate(scores, cells)
        _absorb(
            scores,
            positive,
            weights,
            slots,
            targets,
            cells,
            self.limits,
            self.totals,
            self.table,
            left,
        )
        return rows.take(np.flatnonzero(left))

    def bins(self) -> Bins:
        """The occupied cells, which are in order already."""
        cells = self.table.reshape(-1, 4)
        kept = np.flatnonzero(cells[:, 2] + cells[:, 3] > 0)
        starts = np.searchsorted(kept, np.arange(self.slots + 1) * self.table.shape[1])
        halves = cells.reshape(-1, 2)
        return Bins(
            halves.take(2 * kept, axis=0).view(np.int64), halves.take(2 * kept + 1, axis=0), starts
        )
