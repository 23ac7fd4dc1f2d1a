"""Storages whose slots have keys."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streammetrics.core.state import Need, State
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index
from streammetrics.statistics.base import Routes, require

# The columns of a key; those of the group come last. One that no wrapper uses holds 0.
PANE, BAG, GROUP = range(3)
MOST_COLUMNS = 16  # Of a group.
ALL_PANES = 0
_MANY = 1 << 13  # Keys, past which their index outgrows the cache.

# Which keyed state of a wrapper: a number for its breakdown and model, and whether it has bags.
Variant = tuple[int, bool]


@kernel
def _in_step(known: Array, keys: Array, ids: Array) -> None:
    """Find the keys that come in the order of the known ones, with few left out between them."""
    expected = 0
    for i in range(len(keys)):
        for place in range(expected, min(expected + 8, len(known))):
            difference = 0
            for j in range(keys.shape[1]):
                difference |= known[place, j] ^ keys[i, j]
            if not difference:
                ids[i], expected = place, place + 1
                break


class KeyedState(State):
    """A state whose slot s has the key `keys[s]`. Its owner does the locking.

    With a `block`, results over many slots stay accurate. It is how many panes share a pool, or
    `ALL_PANES` if none expires.
    """

    def __init__(self, needs: Iterable[Need], block: int | None = None) -> None:
        super().__init__(needs)
        self.index, self.block = Index(GROUP), block

    @property
    def keys(self) -> Array:
        return self.index.keys

    def size_with(self, keys: Array) -> int:
        """How many slots there would be with these keys."""
        index = self.index.copy() if self.index.size else Index(keys.shape[1])
        index.ids(keys)
        return index.size

    def routes(self, keys: Array, kept: Array | None = None) -> Routes:
        """Where slots with these keys go; new keys get new slots. Those not `kept` go nowhere."""
        if not self.index.size:
            self.index = Index(keys.shape[1], max(len(keys), 1))
        if kept is None and len(keys):
            targets = self._ids(keys)
        else:
            targets = np.full(max(len(keys), 1), -1)
            chosen = np.flatnonzero(kept if kept is not None else ())
            targets[chosen] = self.index.ids(keys.take(chosen, axis=0))
        pooled = self.block is not None and self.index.size > 1
        return Routes(targets, max(self.index.size, 1), self._pools if pooled else None)

    def _ids(self, keys: Array) -> Array:
        """A long batch has nearly all keys, in the order of the last, which spares hashing them."""
        if not _MANY <= 0.9 * self.index.size <= len(keys) or keys.shape[1] != self.keys.shape[1]:
            return self.index.ids(keys)
        ids = np.full(len(keys), -1)
        _in_step(self.keys, keys, ids)
        rest = np.flatnonzero(ids < 0)
        ids[rest] = self.index.ids(keys.take(rest, axis=0))
        return ids

    def _pools(self) -> list[Array]:
        """The pool of each slot: by block of panes, by pane, and by group if no pane expires."""
        panes, groups = self.keys[:, PANE : PANE + 1], self.keys[:, GROUP:]
        ways = [0 * panes, panes, groups]
        if self.block:
            stride = np.gcd.reduce(np.diff(panes[:, 0])) or 1  # Rows may come every so many panes.
            ways = [panes // stride // self.block, panes]
        return [Index(keys.shape[1]).ids(keys) for keys in ways if keys.size]

    def rekeyed(
        self, moves: Iterable[tuple[Array, Array | None]], *, pooled: bool = True
    ) -> "KeyedState":
        """A new keyed state. Each move gives new keys for these slots, and which slots it takes."""
        keyed = KeyedState(self.needs, self.block if pooled else None)
        for keys, kept in moves:
            keyed.absorb(self, keyed.routes(keys, kept))
        return keyed

    def parents(self, bagged: "KeyedState") -> Array:
        """For each slot of a keyed state with bags, the slot here that it is a part of."""
        keys = bagged.keys.copy()
        keys[:, BAG] = 0
        return self.routes(keys).targets

    def dump(self) -> dict[str, Any]:
        return super().dump() | {"keys": self.keys}

    def restore(self, tree: Mapping[str, Any]) -> None:
        super().restore(tree)
        keys = np.array(tree["keys"], np.int64)
        require(keys.ndim == 2 and GROUP <= keys.shape[1] <= GROUP + MOST_COLUMNS, "its keys")
        self.routes(keys)
        slots = max(len(storage.slot_rows) for storage in self.storages.values())
        require(self.index.size == len(keys) and slots <= max(len(keys), 1), "its keys")
