"""A store of weights for the occupied cells of a two-way table, in each slot."""

import math
from collections.abc import Mapping

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index
from streammetrics.kernels.sort import partition
from streammetrics.kernels.tally import occupied, window
from streammetrics.statistics.base import Context, Routes, require

_FEW = 4096
Part = tuple[Array, Array]  # Rows of (slot, a, b), and their weights.


@kernel
def _add_at(totals: Array, ids: Array, weights: Array) -> None:
    for i in range(len(ids)):
        totals[ids[i]] += weights[i]


@kernel
def _add_inside(
    block: Array, box: tuple[int, ...], keys: Array, weights: Array, outside: Array
) -> None:
    """Add the cells that lie in a box of windows for a, b and the slot; flag the others.

    The block's last entry counts its occupied cells.
    """
    low_a, span_a, low_b, span_b, low_c, span_c = box
    new = 0
    for i in range(len(keys)):
        z, x, y = keys[i, 0] - low_c, keys[i, 1] - low_a, keys[i, 2] - low_b
        outside[i] = not (0 <= z < span_c and 0 <= x < span_a and 0 <= y < span_b)
        if not outside[i]:
            cell = (z * span_a + x) * span_b + y
            new += block[cell] == 0
            block[cell] += weights[i]
    block[-1] += new


def joined(one: Part, other: Part) -> Part:
    """The cells of both, without a copy if either has none."""
    if not (len(one[1]) and len(other[1])):
        return one if len(one[1]) else other
    return np.concatenate([one[0], other[0]]), np.concatenate([one[1], other[1]])


class Cells:
    """Weights by (slot, a, b), where a and b are any int64. Whole weights are exact to 2**53.

    Many cells that lie close together are kept in a dense block, and all others in a hash table.
    """

    def __init__(self) -> None:
        self._clear()
        self._slots = self._arranged = 0

    @property
    def size(self) -> int:
        return self._index.size + (0 if self._block is None else int(self._block[0][-1]))

    def _clear(self) -> None:
        self._index, self._weights = Index(3, 256), np.zeros(0)
        self._block: tuple[Array, tuple[int, ...]] | None = None
        self._listed: Part | None = None
        self._by_slot: tuple[Array, Array] | None = None

    def add(self, part: Part, routes: Routes) -> None:
        keys, weights = part
        if len(routes.targets) != 1 or routes.targets[0]:
            keys = keys.copy()
            keys[:, 0] = routes.targets[keys[:, 0]]
            if routes.targets.min() < 0:
                keys, weights = keys[keys[:, 0] >= 0], weights[keys[:, 0] >= 0]
        keys, weights = self._beside_block(keys, weights)
        if self._index.size + len(keys) > max(_FEW, 2 * self._arranged):
            keys, weights = self._arrange(keys, weights)
        ids = self._index.ids(keys)
        if self._index.size > len(self._weights):
            self._weights = np.concatenate([self._weights, np.zeros(self._index.size)])
        _add_at(self._weights, ids, weights)
        self._listed, self._by_slot, self._slots = None, None, max(self._slots, routes.size)

    def _beside_block(self, keys: Array, weights: Array) -> Part:
        """Add the cells that the block covers, and return the rest."""
        if self._block is None:
            return keys, weights
        outside = np.empty(len(keys), np.bool_)
        _add_inside(*self._block, keys, weights, outside)
        rest = np.flatnonzero(outside)
        self._listed = None
        return keys[rest], weights[rest]

    def _arrange(self, keys: Array, weights: Array) -> Part:
        """Move all cells and these to one block, if they fill enough of it. Returns any left."""
        every = joined(self.listed(), (keys, weights))
        box = window(every[0][:, 1]) + window(every[0][:, 2]) + window(every[0][:, 0])
        dense = math.prod(box[1::2]) <= 8 * len(every[0])
        self._arranged = len(every[0]) // (8 if dense else 1)
        if not dense:
            return keys, weights
        self._clear()
        self._block = np.zeros(math.prod(box[1::2]) + 1), box
        return self._beside_block(*every)

    def merge(self, other: "Cells", routes: Routes) -> None:
        in_place = np.array_equal(routes.targets[: other._slots], np.arange(other._slots))
        if other._block is None or not in_place or not self._add_block(*other._block):
            self.add(other.listed(), routes)
        else:
            self.add(other._scattered(), routes)

    def _add_block(self, block: Array, box: tuple[int, ...]) -> bool:
        """Add a whole block, if there are no cells yet or one with the same box."""
        if not self.size:
            self._block, self._arranged = (block.copy(), box), int(block[-1]) // 8
        elif self._block is not None and self._block[1] == box:
            own = self._block[0]
            own += block
            own[-1] = np.count_nonzero(own[:-1] != 0)
        else:
            return False
        return True

    def _scattered(self) -> Part:
        return self._index.keys, self._weights[: self._index.size]

    def dense(self) -> tuple[Array, tuple[int, ...]] | None:
        """The weights by (slot, a, b) and the first one's key, if the block holds all cells."""
        if self._block is None or self._index.size:
            return None
        block, (low_a, span_a, low_b, span_b, low_c, span_c) = self._block
        return block[:-1].reshape(span_c, span_a, span_b), (low_c, low_a, low_b)

    def listed(self) -> Part:
        """All cells, in no stated order."""
        if self._listed is None:
            self._listed = self._scattered()
            if self._block is not None:
                self._listed = joined(occupied(*self._block, self._block[1][3]), self._listed)
        return self._listed

    def of_slots(self, first: int, last: int) -> Part:
        """The cells of a run of slots, in no stated order."""
        keys, weights = self.listed()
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

    def check(self, context: Context) -> None:
        """`require` of restored cells that just the slots with rows have some."""
        if dense := self.dense():
            slots = dense[1][0] + np.flatnonzero(dense[0].max(axis=(1, 2)))
        else:
            slots = self.listed()[0][:, 0]
        counts = np.bincount(slots, minlength=len(context.rows))
        require(np.array_equal(counts > 0, context.rows > 0), "its cells do not match its rows")

    def dump(self) -> dict[str, Array]:
        if (dense := self.dense()) and dense[0].size <= 4 * self.size:  # A listed cell takes four.
            return {"block": dense[0], "corner": np.array(dense[1], np.int64)}
        return dict(zip(("keys", "weights"), self.listed(), strict=True))

    def _restore_block(self, grid: Array, corner: list[int], slots: int) -> None:
        require(grid.ndim == len(corner) == 3 and grid.size, "the shape of its cells")
        windows = [*zip(corner, grid.shape, strict=True)]
        require(0 <= corner[0] <= slots - len(grid), "a cell's slot")
        require(max(map(sum, windows)) <= 2**63, "a cell's key")
        require(grid.min() >= 0 and grid.max() < math.inf, "a cell's weight")
        block = np.append(grid, float(np.count_nonzero(grid != 0)))
        self._add_block(block, windows[1] + windows[2] + windows[0])
        self._slots = slots

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        if "block" in arrays:
            corner = np.array(arrays["corner"], np.int64).ravel().tolist()
            self._restore_block(np.asarray(arrays["block"], np.float64), corner, slots)
            return
        keys, weights = np.array(arrays["keys"], np.int64), np.array(arrays["weights"], np.float64)
        require(weights.ndim == 1 and keys.shape == (len(weights), 3), "the shape of its cells")
        require(((keys[:, 0] >= 0) & (keys[:, 0] < slots)).all(), "a cell's slot")
        require(((weights > 0) & (weights < math.inf)).all(), "a cell's weight")
        if len(keys):
            self.add((keys, weights), Routes(np.arange(slots), slots))
