"""A sieve for rows of many slots: one grid, with a table of its cells for each slot."""

import numpy as np

from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import get_num_threads, threaded
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.sieve import OUTSIDE, Grid, Rows

_BLOCK = 256
_ROOM = 6  # A mixed cell holds at most this many times an even share of its slot's class.


@scalar
def _own_rows(
    slots: Array, targets: Array, low: int, mine: Array, rows: Array, places: Array
) -> int:
    """List the rows of a block whose slots are this thread's, with those slots."""
    size = 0
    for i in range(low, min(low + _BLOCK, len(slots))):
        slot = targets[np.uint64(slots[i])]
        rows[size], places[size] = i, slot
        size += mine[np.uint64(slot)]
    return size


@threaded
def _absorb(
    chunk: int,
    first: int,
    last: int,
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
    rows, places = np.empty(_BLOCK + 1, np.uint32), np.empty(_BLOCK + 1, np.uint32)
    mine, held = np.zeros(len(table), np.uint8), np.empty(_BLOCK)
    mine[first:last] = 1
    for start in range(0, len(scores), _BLOCK):
        for k in range(_own_rows(slots, targets, start, mine, rows, places)):
            totals[places[k], positive[rows[k]]] += at(weights, rows[k], 1.0)
            totals[places[k], 2] += 1
    for start in range(0, len(scores), _BLOCK):
        size = _own_rows(slots, targets, start, mine, rows, places)
        for k in range(size):  # With no branch between them, these loads wait for memory together.
            held[k] = table[places[k], cells[rows[k]], 3]
        for k in range(size):
            i, slot = rows[k], places[k]
            cell, side, key = cells[i], np.uint64(positive[i]), ordered(scores[i])
            own, other = np.uint64(2) + side, np.uint64(3) - side
            weight = table[slot, cell, own] + at(weights, i, 1.0)
            low, high = min(keys[slot, cell, 0], key), max(keys[slot, cell, 1], key)
            fits = (cell < top) & (totals[slot, 2] > exact_rows)
            fits &= table[slot, cell, other] <= share * totals[slot, np.uint64(1) - side]
            fits &= weight <= share * totals[slot, side]
            if (fits | (low == high)) & (cell >= OUTSIDE):
                keys[slot, cell, 0], keys[slot, cell, 1], table[slot, cell, own] = low, high, weight
            else:
                left[i] = True


class SlotSieve:
    """About `cells` cells for each of `slots`. Slots of up to `exact_rows` rows stay exact."""

    def __init__(self, sample: Bins, slots: int, cells: int, exact_rows: int) -> None:
        self.grid, self.slots = Grid(sample, cells), slots
        self.limits = self.grid.inner[1], exact_rows, _ROOM / cells
        self.totals = np.zeros((slots, 3))  # The negative and the positive weight, and the rows.
        # A cell's least and greatest key and its two weights share a cache line.
        empty = np.array([np.iinfo(np.int64).max, np.iinfo(np.int64).min, 0, 0]).view(np.float64)
        self.table = np.tile(empty, (slots, len(self.grid.mass), 1))

    def sift(self, rows: Rows, targets: Array) -> Rows:
        """Count the rows that fit, and return the others. Their slots go to `targets`."""
        (scores, positive, weights), size = rows.columns(), len(rows.scores)
        slots = np.zeros(size, np.int64) if rows.slots is None else rows.slots
        cells, left = np.empty(size, np.uint32), np.zeros(size, np.bool_)
        self.grid.locate(scores, cells)
        _absorb(
            self.slots,
            get_num_threads() if size > 1 << 14 else 1,  # Slots are independent of each other.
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
