"""A hash table that numbers rows of integers in the order of their first appearance."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar

_ODD = np.uint64(0x9E3779B97F4A7C15)


@scalar
def scramble(seed: np.uint64, key: int) -> np.uint64:
    """Mix a key into a hash whose low bits depend on all of the key's."""
    mixed = (seed ^ np.uint64(key)) * _ODD
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
    return mixed ^ (mixed >> np.uint64(32))


@kernel
def _insert(table: Array, keys: Array, size: int, new: Array, ids: Array) -> tuple[int, int]:
    """Number the rows of `new` until `keys` is full. Returns the rows done and the new size."""
    mask, width = np.uint64(len(table) - 1), keys.shape[1]
    for row in range(len(new)):
        place = np.uint64(0)
        for j in range(width):
            place = scramble(place, new[row, j])
        while True:
            place &= mask
            found = table[place]
            if found < 0:
                if size == len(keys):
                    return row, size
                for j in range(width):
                    keys[size, j] = new[row, j]
                table[place] = found = size
                size += 1
                break
            difference = 0
            for j in range(width):
                difference |= keys[found, j] ^ new[row, j]
            if difference == 0:
                break
            place += np.uint64(1)
        ids[row] = found
    return len(new), size


class Index:
    """Distinct rows of `width` int64 values. A row's id is its position in `keys`."""

    def __init__(self, width: int, capacity: int = 64) -> None:
        self._keys, self.size = np.empty((0, width), np.int64), 0
        self._grow(capacity)

    @property
    def keys(self) -> Array:
        return self._keys[: self.size]

    def ids(self, rows: Array) -> Array:
        """The id of each row, adding those that are new."""
        rows = np.require(rows, np.int64, ("C", "W")).reshape(len(rows), self._keys.shape[1])
        ids, start = np.empty(len(rows), np.int64), 0
        while True:
            done, self.size = _insert(self.table, self._keys, self.size, rows[start:], ids[start:])
            start += done
            if start == len(rows):
                return ids
            self._grow(4 * self.size)

    def _grow(self, least: int) -> None:
        old, capacity = self.keys, 1 << (least - 1).bit_length()
        keys = np.empty((capacity, old.shape[1]), np.int64)
        table = np.full(2 * capacity, -1, np.int32)
        _insert(table, keys, 0, old, np.empty(len(old), np.int64))
        self._keys, self.table = keys, table
