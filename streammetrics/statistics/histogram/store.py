"""The histogram as a statistic: rows pass a sieve, wait to be sorted, and settle into bins."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.batch.scores import binary_scores
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import at
from streammetrics.statistics.base import Context, Routes, Statistic, require
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.ranking import Ranking, score_of
from streammetrics.statistics.histogram.sieve import Rows, Sieve

MAX_BINS = 1 << 16  # A slot is exact up to this many distinct scores,
BUDGET = 1 << 21  # while all slots together have no more than this.
_WAITING = 1 << 17
_WORTH_SIFTING = 1 << 14
_PIECE = 1 << 20


@kernel
def _as_bins(
    scores: Array, positive: Array, weights: Array | None, keys: Array, mass: Array
) -> None:
    for i in range(len(scores)):
        keys[i, 0] = keys[i, 1] = ordered(scores[i])
        weight = np.float64(at(weights, i, 1.0))
        mass[i, 0], mass[i, 1] = (0.0, weight) if positive[i] else (weight, 0.0)


class Histogram:
    """The store of score bins."""

    def __init__(self) -> None:
        self._bins = Bins()
        self._slots = 0
        self._sieve: Sieve | None = None
        self._sifted = False
        self._wait_afresh(0)

    def _wait_afresh(self, capacity: int) -> None:
        """Unsorted bins wait in `_keys`, `_mass` and `_where`, up to row `_waiting`."""
        self._keys, self._mass = np.empty((capacity, 2), np.int64), np.empty((capacity, 2))
        self._where, self._waiting = np.empty(capacity, np.int32), 0

    def _room(self, rows: int) -> slice:
        used = self._waiting
        if used + rows > len(self._keys):
            old = self._keys, self._mass, self._where
            self._wait_afresh(max(used + rows, 2 * used))
            for new, kept in zip((self._keys, self._mass, self._where), old, strict=True):
                new[:used] = kept[:used]
        self._waiting = used + rows
        return slice(used, used + rows)

    def _queue(self, keys: Array, mass: Array, slots: Array | int) -> None:
        room = self._room(len(keys))
        self._keys[room], self._mass[room], self._where[room] = keys, mass, slots

    def add(self, part: Rows, routes: Routes) -> None:
        self._slots = max(self._slots, routes.size)
        start = 0
        while start < len(part.scores):
            patience = max(_WAITING, min(len(self._bins.keys), BUDGET) // 2)
            sift = self._slots == 1 and len(self._bins.keys) and len(part.scores) >= _WORTH_SIFTING
            stop = start + (_PIECE if sift else patience)
            rows, start = part.take(slice(start, stop)), stop
            if routes.targets.min() < 0:
                kept = routes.targets[0 if rows.slots is None else rows.slots] >= 0
                rows = rows.take(np.flatnonzero(np.broadcast_to(kept, len(rows.scores))))
            elif sift:
                self._sieve = self._sieve or Sieve.fitting(self._bins)
                rows, self._sifted = self._sieve.sift(rows), True
            room = self._room(len(rows.scores))
            _as_bins(*rows[:3], self._keys[room], self._mass[room])
            self._where[room] = routes.targets[0 if rows.slots is None else rows.slots]
            if self._waiting >= patience:
                self.settled()
                self._sieve = None

    def settled(self) -> Bins:
        """All rows so far, as bins."""
        if self._sieve is not None and self._sifted:
            self._queue(*self._sieve.drain(), 0)
            self._sifted = False
        if used := self._waiting:
            new = Bins.of(self._keys[:used], self._mass[:used], self._where[:used], self._slots)
            self._wait_afresh(0)
            self._bins = self._bins.merged(new, MAX_BINS, BUDGET)
        self._bins = self._bins.padded(self._slots)
        return self._bins

    def merge(self, other: "Histogram", routes: Routes) -> None:
        theirs = other.settled()
        if not len(theirs.keys):
            return
        self._slots = max(self._slots, routes.size)
        if np.array_equal(routes.targets, np.arange(len(routes.targets))):
            ours = self.settled()
            self._bins = ours.merged(theirs, MAX_BINS, BUDGET) if len(ours.keys) else theirs
        else:
            slots = routes.targets[theirs.slots()]
            kept = np.flatnonzero(slots >= 0)
            self._queue(theirs.keys.take(kept, axis=0), theirs.mass.take(kept, axis=0), slots[kept])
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


@dataclass(frozen=True)
class ScoreHistogram(Statistic):
    """The scores of the positive and the negative class."""

    roles = ("y_true", "y_score", "y_logit")

    def store(self) -> Histogram:
        return Histogram()

    def summarise(self, batch: Batch) -> Rows:
        positive, scores = binary_scores(batch)
        return Rows(scores, positive, batch.weights, batch.slots)

    def read(self, store: Histogram, slot: int, context: Context) -> Ranking:
        keys, mass, starts = store.settled()
        own = slice(starts[slot], starts[slot + 1])
        return Ranking(keys[own], mass[own], int(context.rows[slot]))
