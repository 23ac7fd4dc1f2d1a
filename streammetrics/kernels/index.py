"""A hash table that numbers rows of integers in the order of their first appearance."""

import copy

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
def _glance(table: Array, keys: Array, rows: Array, places: Array, ids: Array) -> None:
    """Each row's first place in the table, and its id if it is there, else -1.

    Without branches, the cache misses of many rows overlap.
    """
    mask = np.uint64(len(table) - 1)
    for i in range(len(rows)):
        places[i] = 0
    for j in range(keys.shape[1] - 1):
        for i in range(len(rows)):
            mixed = (places[i] ^ np.uint64(rows[i, j])) * _ODD
            places[i] = mixed ^ (mixed >> np.uint64(29))
    for i in range(len(rows)):
        places[i] = scramble(places[i], rows[i, keys.shape[1] - 1])
        ids[i] = table[places[i] & mask]
    for j in range(keys.shape[1]):
        for i in range(len(rows)):
            ids[i] |= -np.int64(keys[np.uint64(max(ids[i], 0)), j] != rows[i, j])


@scalar
def _probe(table: Array, keys: Array, row: Array, place: np.uint64) -> tuple[np.uint64, int]:
    """A row's place in the table from a start, and its id there, or -1 if the place is free."""
    while True:
        place &= np.uint64(len(table) - 1)
        found = table[place]
        if found < 0:
            return place, found
        difference = 0
        for j in range(len(row)):
            difference |= keys[np.uint64(found), j] ^ row[j]
        if difference == 0:
            return place, found
        place += np.uint64(1)


@scalar
def _number(table: Array, keys: Array, size: int, rows: Array, ids: Array, places: Array) -> int:
    """Number a block of rows, adding new ones after `size` unless it is -1. Returns the size."""
    _glance(table, keys, rows, places, ids)
    for i in range(len(rows)):
        if ids[i] < 0:
            place, ids[i] = _probe(table, keys, rows[i], places[i])
            if ids[i] < 0 <= size:
                for j in range(keys.shape[1]):
                    keys[size, j] = rows[i, j]
                table[place] = ids[i] = size
                size += 1
    return size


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
    """`counts` has the size, or -1 to add nothing. It gets the rows done once `keys` is full."""
    places, size = np.empty(_BLOCK, np.uint64), counts[0]
    while start < stop and size + 32 <= len(keys):
        end = min(start + _BLOCK, stop, stop if size < 0 else start + len(keys) - size)
        size, start = _number(table, keys, size, rows[start:end], ids[start:end], places), end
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
        ids = np.empty(len(rows), np.int64)
        rows, chunks = self._shaped(rows), chunks_for(4 * len(ids))
        _look_up(len(ids), chunks, self.table, self._keys, rows, ids, _ONLY_LOOK)
        return ids

    def copy(self) -> "Index":
        twin = copy.copy(self)
        twin._keys, twin.table = self._keys.copy(), self.table.copy()
        return twin

    def _shaped(self, rows: Array) -> Array:
        view = np.ascontiguousarray(rows, np.int64).reshape(len(rows), self._keys.shape[1])
        view.setflags(write=False)
        return view

    def _add(self, rows: Array) -> Array:
        rows, ids, start = self._shaped(rows), np.empty(len(rows), np.int64), 0
        while start < len(rows):
            counts = np.array((self.size, 0))
            _look_up(len(ids) - start, 1, self.table, self._keys, rows[start:], ids[start:], counts)
            self.size, done = counts.tolist()
            start += done
            if start < len(rows):
                self._grow(4 * self.size)
        return ids

    def _grow(self, least: int) -> None:
        old, capacity = self.keys, 1 << (least - 1).bit_length()
        self._keys, self.size = np.empty((capacity, old.shape[1]), np.int64), 0
        # A small table is kept sparse, since each collision is a mispredicted branch.
        self.table = np.full(max(2 * capacity, min(16 * capacity, 1 << 15)), -1, np.int32)
        self._add(old)
