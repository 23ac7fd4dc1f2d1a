"""A store of weights for the occupied cells of a two-way table, in each slot."""

from collections.abc import Mapping

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index
from streammetrics.kernels.sort import partition
from streammetrics.statistics.base import Routes, require

Part = tuple[Array, Array]  # Rows of (slot, a, b), and their weights.


@kernel
def _add_at(totals: Array, ids: Array, weights: Array) -> None:
    for i in range(len(ids)):
        totals[ids[i]] += weights[i]


class Cells:
    """Weights by (slot, a, b), where a and b are any int64. Whole weights are exact to 2**53."""

    def __init__(self) -> None:
        self._index = Index(3, 256)
        self._weights = np.zeros(0)
        self._by_slot: tuple[Array, Array] | None = None
        self._slots = 0

    def add(self, part: Part, routes: Routes) -> None:
        keys, weights = part
        if len(routes.targets) != 1 or routes.targets[0]:
            keys = keys.copy()
            keys[:, 0] = routes.targets[keys[:, 0]]
            if routes.targets.min() < 0:
                keys, weights = keys[keys[:, 0] >= 0], weights[keys[:, 0] >= 0]
        ids = self._index.ids(keys)
        if self._index.size > len(self._weights):
            self._weights = np.concatenate([self._weights, np.zeros(self._index.size)])
        _add_at(self._weights, ids, weights)
        self._by_slot, self._slots = None, max(self._slots, routes.size)

    def merge(self, other: "Cells", routes: Routes) -> None:
        self.add(other._all(), routes)

    def _all(self) -> Part:
        return self._index.keys, self._weights[: self._index.size]

    def of_slots(self, first: int, last: int) -> Part:
        """The cells of a run of slots, in no stated order."""
        keys, weights = self._all()
        if self._slots > 1:
            if self._by_slot is None:
                self._by_slot = partition(keys[:, 0], self._slots)
            order, starts = self._by_slot
            chosen = order[starts[first] : starts[last + 1]]
            keys, weights = keys.take(chosen, axis=0), weights[chosen]
        return keys, weights

    def of_slot(self, slot: int) -> tuple[Array, Array, Array]:
        """The a, b and weight of a slot's cells."""
        keys, weights = self.of_slots(slot, slot)
        return keys[:, 1], keys[:, 2], weights

    def dump(self) -> dict[str, Array]:
        return dict(zip(("keys", "weights"), self._all(), strict=True))

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        keys, weights = np.array(arrays["keys"], np.int64), np.array(arrays["weights"], np.float64)
        require(weights.ndim == 1 and keys.shape == (len(weights), 3), "the shape of its cells")
        require(((keys[:, 0] >= 0) & (keys[:, 0] < slots)).all(), "a cell's slot")
        require((weights > 0).all(), "a cell's weight")
        if len(keys):
            self.add((keys, weights), Routes(np.arange(slots), slots))
