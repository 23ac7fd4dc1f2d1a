"""The promise of `contiguous=True`: which queries have ended, and which may go on."""

from collections.abc import Mapping

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.statistics.base import require

RECENT = 1 << 16
_NONE = np.zeros(0, np.int64)


def index_of(ids: Array) -> Index:
    index = Index(1, len(ids) + 32)
    index.ids(ids)
    return index


class Order:
    """Rows come in stretches, such as files or shards, and any stretch may cut a query in two.

    `ends` has the first and the last id of the current stretch, if it has rows, and `cut` those of
    all others. These queries stay open. `recent` has at least the last `RECENT` ids.
    """

    def __init__(self) -> None:
        self.recent, self.cut, self.ends = Index(1), Index(1), _NONE

    @property
    def open(self) -> Array:
        return np.append(self.cut.keys, self.ends)

    def returning(self, ids: Array) -> Array:
        """Which of the ids of a batch's queries, in their order, are of a query that has ended."""
        ended: Array = self.recent.find(ids) >= 0
        ended[0] &= ids[0] not in self.ends[1:]
        if not (ids[1:] > ids[:-1]).all():
            numbers = Index(1, len(ids) + 32).ids(ids)
            ended[1:] |= numbers[1:] <= np.maximum.accumulate(numbers)[:-1]
        return ended & (self.cut.find(ids) < 0) if ended.any() else ended

    def add(self, ids: Array) -> None:
        self.ends = np.array([self.ends[0] if len(self.ends) else ids[0], ids[-1]])
        self._remember(ids)

    def _remember(self, ids: Array) -> None:
        if self.recent.size + len(ids) > 4 * RECENT:
            self.recent = index_of(np.append(self.recent.keys[-RECENT:], ids)[-RECENT:])
        else:
            self.recent.ids(ids)

    def end_stretch(self) -> None:
        self.cut.ids(self.ends)
        self.ends = _NONE

    def clashes(self, other: "Order") -> bool:
        """Whether a query that has ended in one has rows in the other."""
        theirs = np.append(other.recent.keys, other.open)
        ours = self.open
        shared = theirs[(self.recent.find(theirs) >= 0) | np.isin(theirs, ours)]
        return not (np.isin(shared, ours) & np.isin(shared, other.open)).all()

    def merge(self, other: "Order") -> None:
        if not (len(self.ends) or self.cut.size):  # A copy goes on where its original is.
            self.ends = other.ends
        elif len(other.ends) or other.cut.size:
            self.end_stretch()
            self.cut.ids(other.ends)
        self.cut.ids(other.cut.keys)
        self._remember(other.recent.keys[:, 0])

    def dump(self) -> dict[str, Array]:
        recent, cut = self.recent.keys[-RECENT:, 0], self.cut.keys[:, 0]
        return {"recent": recent, "cut": cut, "ends": self.ends}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        recent, cut, ends = (np.array(arrays[x], np.int64) for x in ("recent", "cut", "ends"))
        require(recent.ndim == cut.ndim == 1 and ends.shape in ((0,), (2,)), "its recent queries")
        self.recent, self.cut, self.ends = index_of(recent), index_of(cut), ends
