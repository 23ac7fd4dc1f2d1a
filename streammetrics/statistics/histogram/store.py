"""The store of a histogram: rows pass a sieve, wait to be sorted, and settle into bins."""

from collections.abc import Mapping

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import at
from streammetrics.statistics.base import Routes, require
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.ranking import score_of
from streammetrics.statistics.histogram.sieve import Grid, Rows, Sieve, Ties
from streammetrics.statistics.histogram.slot_sieve import SlotSieve

MAX_BINS = 1 << 16  # A slot is exact up to this many distinct scores,
BUDGET = 1 << 21  # while all slots together have no more than this.
_WAITING = 1 << 17
_WORTH_SIFTING = 1 << 14
_PIECE = 1 << 20
_SAMPLE = 1 << 14


@kernel
def _as_bins(
    scores: Array, positive: Array, weights: Array | None, keys: Array, mass: Array
) -> None:
    for i in range(len(scores)):
        keys[i, 0] = keys[i, 1] = ordered(scores[i])
        weight = np.float64(at(weights, i, 1.0))
        mass[i, 0], mass[i, 1] = (0.0, weight) if positive[i] else (weight, 0.0)


class _Queue:
    """Bins that wait to be sorted."""

    def __init__(self) -> None:
        self.size = 0
        self.arrays: list[Array] = [np.empty((0, 2), np.int64), np.empty((0, 2)), np.empty(0, int)]

    def _extend(self, rows: int) -> list[Array]:
        used, self.size = self.size, self.size + rows
        if self.size > len(self.arrays[0]):
            for i, old in enumerate(self.arrays):
                self.arrays[i] = np.empty((max(self.size, 2 * used), *old.shape[1:]), old.dtype)
                self.arrays[i][:used] = old[:used]
        return [array[used : self.size] for array in self.arrays]

    def put_bins(self, keys: Array, mass: Array, slots: Array | int) -> None:
        for room, new in zip(self._extend(len(keys)), (keys, mass, slots), strict=True):
            room[:] = new

    def put_rows(self, rows: Rows, slots: Array | int) -> "_Queue":
        keys, mass, where = self._extend(len(rows.scores))
        _as_bins(*rows.columns(), keys, mass)
        where[:] = slots
        return self

    def rows(self) -> Rows | None:
        """These bins as rows, if each is one."""
        keys, mass, where = (array[: self.size] for array in self.arrays)
        if (keys[:, 0] != keys[:, 1]).any() or ((mass[:, 0] > 0) & (mass[:, 1] > 0)).any():
            return None
        positive = (mass[:, 1] > 0).view(np.uint8)
        return Rows(score_of(keys[:, 0]), positive, mass[:, 0] + mass[:, 1], where)

    def sorted(self, slots: int) -> Bins:
        keys, mass, where = (array[: self.size] for array in self.arrays)
        return Bins.of(keys, mass, where, slots)


def _sample(rows: Rows) -> Bins:
    size = len(rows.scores)
    chosen = np.linspace(0, size - 1, min(size, _SAMPLE), dtype=np.int64)
    return _Queue().put_rows(rows.take(chosen), 0).sorted(1)


class Histogram:
    """The store of score bins."""

    def __init__(self) -> None:
        self._bins, self._queue, self._slots = Bins(), _Queue(), 0
        self._sieve: Sieve | None = None
        self._slot_sieve: SlotSieve | None = None
        self._sifted = False

    @property
    def limits(self) -> tuple[int, int]:
        """The most bins in a slot, and in all slots."""
        return MAX_BINS, BUDGET

    @property
    def patience(self) -> int:
        """How many rows may wait to be sorted."""
        return max(_WAITING, len(self._bins.keys) // 2)

    def add(self, part: Rows, routes: Routes) -> None:
        self._slots = max(self._slots, routes.size)
        if routes.targets.min() < 0:
            kept = routes.targets[0 if part.slots is None else part.slots] >= 0
            part = part.take(np.flatnonzero(np.broadcast_to(kept, len(part.scores))))
        if self._slots > 1:
            self._add_by_slot(part, routes.targets)
            return
        start = 0
        while start < len(part.scores):
            patience = self.patience
            sift = len(self._bins.keys) and len(part.scores) >= _WORTH_SIFTING
            stop = start + (_PIECE if sift else patience)
            rows, start = part.take(slice(start, stop)), stop
            rows = self._sift(rows) if sift else rows
            self._queue.put_rows(rows, 0)
            if self._queue.size >= patience:
                self.settled()
                self._sieve = None

    def _add_by_slot(self, part: Rows, targets: Array) -> None:
        """Rows wait until all slots cannot stay exact; most then need no sorting at all."""
        most, budget = self.limits
        room = min(budget, 2 * most * self._slots)
        if self._slot_sieve and self._slot_sieve.slots < self._slots:
            self._close_slot_sieve()
        for start in range(0, len(part.scores), _PIECE):
            rows = part.take(slice(start, start + _PIECE))
            size = len(self._bins.keys) + self._queue.size + len(rows.scores)
            if not self._slot_sieve and size > room and (size - len(self._bins.keys)) > room // 4:
                self._open_slot_sieve(rows)
            if self._slot_sieve:
                rows = self._slot_sieve.sift(rows, targets)
            self._queue.put_rows(rows, targets[0 if rows.slots is None else rows.slots])
            if self._queue.size > room:
                self.settled()

    def _open_slot_sieve(self, coming: Rows) -> None:
        most, budget = self.limits
        slots, waiting = self._slots + self._slots // 8, self._queue.rows()
        cells = min(budget // 4 // slots, most // 2)
        if cells < 32 or waiting is None:
            return
        sample = _sample(max(waiting, coming, key=lambda rows: len(rows.scores)))
        if len(sample.keys) > 0.95 * _SAMPLE:  # Few distinct scores may well stay exact.
            self._slot_sieve = SlotSieve(sample, slots, cells, min(most, budget // slots))
            left, self._queue = self._slot_sieve.sift(waiting, np.arange(slots)), _Queue()
            self._queue.put_rows(left, 0 if left.slots is None else left.slots)

    def _close_slot_sieve(self) -> None:
        if self._slot_sieve:
            keys, mass, starts = self._slot_sieve.bins()
            sifted, self._slot_sieve = Bins(keys, mass, starts[: self._slots + 1]), None
            self._bins = self._bins.merged(sifted, *self.limits) if len(self._bins.keys) else sifted

    def _sift(self, rows: Rows) -> Rows:
        if self._sieve is None:
            exact = (self._bins.keys[:, 0] == self._bins.keys[:, 1]).all()
            self._sieve = Ties(self._bins) if exact else Grid(self._bins)
        rows, self._sifted = self._sieve.sift(rows), True
        if isinstance(self._sieve, Grid) and len(rows.scores) >= _WAITING:
            # The stream has moved, or is sorted: fit a sieve to a sample of these rows alone.
            sieve = Grid(_sample(rows))
            rows = sieve.sift(rows)
            self._queue.put_bins(*sieve.drain(), 0)
        return rows

    def settled(self) -> Bins:
        """All rows so far, as bins."""
        if self._sieve is not None and self._sifted:
            self._queue.put_bins(*self._sieve.drain(), 0)
            self._sifted = False
        self._close_slot_sieve()
        if self._queue.size:
            new, self._queue = self._queue.sorted(self._slots), _Queue()
            self._bins = self._bins.merged(new, *self.limits)
        self._bins = self._bins.padded(self._slots)
        return self._bins

    def merge(self, other: "Histogram", routes: Routes) -> None:
        theirs = other.settled()
        if not len(theirs.keys):
            return
        self._slots = max(self._slots, routes.size)
        if np.array_equal(routes.targets, np.arange(len(routes.targets))):
            ours = self.settled()
            self._bins = ours.merged(theirs, *self.limits) if len(ours.keys) else theirs
        else:
            slots = routes.targets[theirs.slots()]
            kept = np.flatnonzero(slots >= 0)
            self._queue.put_bins(
                theirs.keys.take(kept, axis=0), theirs.mass.take(kept, axis=0), slots[kept]
            )
            self.settled()
        self._sieve = None

    def dump(self) -> dict[str, Array]:
        return self.settled()._asdict()

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        keys, starts = np.array(arrays["keys"], np.int64), np.array(arrays["starts"], np.int64)
        mass = np.array(arrays["mass"], np.float64)
        require(keys.ndim == 2 and keys.shape == mass.shape == (len(keys), 2), "its bins' shape")
        require(starts.ndim == 1 and 0 < len(starts) <= slots + 1, "its bins' slots")
        ascending = starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
        require(ascending and starts[-1] == len(keys), "its bins' slots")
        require((keys[:, 0] <= keys[:, 1]).all() and not np.isnan(score_of(keys)).any(), "a score")
        require((mass >= 0).all() and (mass[:, 0] + mass[:, 1] > 0).all(), "a bin's weight")
        self._slots = len(starts) - 1
        if len(keys):
            self._bins = Bins.of(keys, mass, Bins(keys, mass, starts).slots(), self._slots)
