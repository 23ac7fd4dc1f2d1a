"""A hash table that numbers rows of integers in the order of their first appearance."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.threads import CHUNK, chunks_for, threaded

_BLOCK = 256
_SAMPLE = 4096
_ONLY_LOOK = np.array([-1, 0])
_ODD = np.uint64(0x9E3779B97F4A7C15)


@scalar
def scramble(seed: np.uint64, key: int) -> np.uint64:
    """Mix a key into a hash whose low bits depend on all of the key's."""
    mixed = (seed ^ np.uint64(key)) * _ODD
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
    return mixed ^ (mixed >> np.uint64(32))


@scalar
def _stir(seed: np.uint64, key: int) -> np.uint64:
    """Enough mixing for a key that is not the last of its row."""
    mixed = (seed ^ np.uint64(key)) * _ODD
    return mixed ^ (mixed >> np.uint64(29))


@scalar
def _glance(table: Array, keys: Array, rows: Array, places: Array, ids: Array) -> None:
    """Each row's first place in the table, and its id if it is there, else -1.

    Without branches, the cache misses of many rows overlap.
    """
    mask = np.uint64(len(table) - 1)
    for i in range(len(rows)):
        places[i] = 0
    for j in range(keys.shape[1] - 1):
        for i in range(len(rows)):
            places[i] = _stir(places[i], rows[i, j])
    for i in range(len(rows)):
        places[i] = scramble(places[i], rows[i, keys.shape[1] - 1])
        ids[i] = table[places[i] & mask]
    for j in range(keys.shape[1]):
        for i in range(len(rows)):
            ids[i] |= -np.int64(keys[np.uint64(max(ids[i], 0)), j] != rows[i, j])


@scalar
def _probe(table: Array, keys: Array, size: int, row: Any, place: np.uint64) -> int:
    """A row's id, looked for from a place on. A new row gets the id `size`, which may be -1."""
    while True:
        place &= np.uint64(len(table) - 1)
        found: int = table[place]
        if found < 0:
            if size >= 0:
                table[place] = size
                for j in range(len(row)):
                    keys[size, j] = row[j]
            return size
        difference = 0
        for j in range(len(row)):
            difference |= keys[np.uint64(found), j] ^ row[j]
        if difference == 0:
            return found
        place += np.uint64(1)


@scalar
def id_of_pair(table: Array, keys: Array, size: int, pair: tuple[int, int]) -> int:
    """`_probe` for kernels that make their rows one at a time."""
    return _probe(table, keys, size, pair, scramble(_stir(np.uint64(0), pair[0]), pair[1]))


@threaded
def _look_up(
    chunk: int,
    start: int,
    stop: int,
    table: Array,
    keys: Array,
    rows: Array,
    ids: Array,
    counts: Array,
) -> None:
    """`counts` has the size, or -1 to add nothing, and the first row; both move on.

    It stops early once `keys` is full.
    """
    places, size, start = np.empty(_BLOCK, np.uint64), counts[0], start + counts[1]
    while start < stop and size + 32 <= len(keys):
        end = min(start + _BLOCK, stop, stop if size < 0 else start + len(keys) - size)
        block, found = rows[start:end], ids[start:end]
        _glance(table, keys, block, places, found)
        for i in range(len(block)):
            if found[i] < 0:
                found[i] = _probe(table, keys, size, block[i], places[i])
                size += found[i] == size >= 0
        start = end
    if size >= 0:
        counts[0], counts[1] = size, start


class Index:
    """Distinct rows of `width` int64 values. A row's id is its position in `keys`."""

    def __init__(self, width: int, capacity: int = 64) -> None:
        self._keys, self.size = np.empty((0, width), np.int64), 0
        self._grow(max(capacity, 64))

    @property
    def keys(self) -> Array:
        return self._keys[: self.size]

    def ids(self, rows: Array) -> Array:
        """The id of each row, adding those that are new."""
        rows = self._shaped(rows)
        if len(rows) < CHUNK:
            return self._add(rows)
        before = self.size
        self._add(rows[:_SAMPLE])
        if self.size - before > _SAMPLE // 2:
            return self._add(rows)
        ids = self.find(rows)  # Threads can share this, and it leaves few rows to add.
        new = np.flatnonzero(ids < 0)
        ids[new] = self._add(rows[new])
        return ids

    def find(self, rows: Array) -> Array:
        """The id of each row, or -1."""
        return self.search(_look_up, self._shaped(rows), np.empty(len(rows), np.int64))

    def search(self, look_up: Callable[..., None], rows: Array, ids: Array) -> Array:
        """`find` by a kernel like `_look_up`, which may read `rows` in a way of its own."""
        look_up(len(ids), chunks_for(4 * len(ids)), self.table, self._keys, rows, ids, _ONLY_LOOK)
        return ids

    def extend(self, look_up: Callable[..., None], rows: Array, ids: Array) -> Array:
        """Like `search`, on one thread, adding the new rows."""
        counts = np.array((self.size, 0))
        while True:
            look_up(len(ids), 1, self.table, self._keys, rows, ids, counts)
            self.size, done = counts.tolist()
            if done == len(ids):
                return ids
            self._grow(4 * self.size)

    def copy(self) -> "Index":
        twin = copy.copy(self)
        twin._keys, twin.table = self._keys.copy(), self.table.copy()
        return twin

    def _shaped(self, rows: Array) -> Array:
        view = np.ascontiguousarray(rows, np.int64).reshape(len(rows), self._keys.shape[1])
        view.setflags(write=False)
        return view

    def _add(self, rows: Array) -> Array:
        return self.extend(_look_up, self._shaped(rows), np.empty(len(rows), np.int64))

    def _grow(self, least: int) -> None:
        old, capacity = self.keys, 1 << (least - 1).bit_length()
        self._keys, self.size = np.empty((capacity, old.shape[1]), np.int64), 0
        # A small table is kept sparse, since each collision is a mispredicted branch.
        self.table = np.full(max(2 * capacity, min(16 * capacity, 1 << 15)), -1, np.int32)
        if len(old):
            self._add(old)
