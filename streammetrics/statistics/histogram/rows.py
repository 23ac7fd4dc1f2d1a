"""Rows on their way into a histogram, and the steps that make sorted bins of one column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, helper, kernel, scalar
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.maths import ordered
from streammetrics.kernels.rows import BLOCK
from streammetrics.kernels.sort import argsort, partition

_ODD = np.uint64(0x9E3779B97F4A7C15)
_CACHED = 1 << 20
_NO_SCORES = frozen(np.empty((0, 1), np.float32)), frozen(np.empty((0, 1)))
_NO_WEIGHTS, _NO_ORDER = frozen(np.empty(0)), np.empty(0, np.int64)


class Rows(NamedTuple):
    """Scores and whether each is positive, of shape (rows, columns), and what else rows have.

    Each column has a histogram in each slot. With `lanes`, which are below the number of columns,
    it has one for each lane.
    """

    scores: Array = _NO_SCORES[0]
    positive: Array = frozen(np.empty((0, 1), np.uint8))
    weights: Array | None = None
    slots: Array | None = None
    lanes: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        def column(arrays: Sequence[Array | None], default: Any) -> Array | None:
            if all(array is None for array in arrays):
                return None
            pairs = zip(arrays, parts, strict=True)
            return np.concatenate(
                [np.full(len(part.scores), default) if x is None else x for x, part in pairs]
            )

        if len(parts) == 1:
            return parts[0]
        return cls(*map(column, zip(*parts, strict=True), (0, 0, 1.0, np.int32(0), 0)))  # type: ignore[arg-type]

    @property
    def width(self) -> int:
        """The number of histograms in a slot."""
        columns: int = self.scores.shape[1]
        return columns if self.lanes is None else columns * columns

    def take(self, chosen: Array | slice) -> "Rows":
        if isinstance(chosen, slice):
            return Rows(*(None if x is None else x[chosen] for x in self))  # type: ignore[arg-type]
        return Rows(*(None if x is None else x.take(chosen, axis=0) for x in self))  # type: ignore[arg-type]

    def routed(self, targets: Array) -> "Rows":
        """With each slot's target in its place, and without the rows whose target is -1."""
        if not targets.any():
            return self._replace(slots=None)
        if self.slots is None:
            slots = np.full(len(self.scores), targets[0], np.int32)
        elif np.array_equal(targets, np.arange(len(targets))):
            slots = self.slots.astype(np.int32, copy=False)
        else:
            slots = targets.astype(np.int32).take(self.slots)
        rows = self._replace(slots=slots)
        return rows.take(np.flatnonzero(slots >= 0)) if targets.min() < 0 else rows

    def copy(self) -> "Rows":
        return Rows(*(None if x is None else x.copy() for x in self))  # type: ignore[arg-type]

    def layout(self) -> tuple[Array, int]:
        """Each row's first histogram, and how far on that of each next column is."""
        lanes = self.width // self.scores.shape[1]
        firsts = np.zeros(len(self.scores), np.int32) if self.slots is None else self.slots
        if self.width > 1:
            firsts = firsts * self.width + (0 if self.lanes is None else self.lanes)
        return frozen(firsts.astype(np.int32, copy=False)), lanes

    def cells(self, chosen: Array) -> "Rows":
        """Some scores, by their flat positions, as rows whose slots are their histograms."""
        if (columns := self.scores.shape[1]) == 1:
            return self.take(chosen)
        (row, column), (firsts, step) = np.divmod(chosen, columns), self.layout()
        scores, positive = (x.take(chosen)[:, None] for x in self[:2])
        weights = None if self.weights is None else self.weights[row]
        return Rows(scores, positive, weights, (firsts[row] + step * column).astype(np.int32))

    def distinct(self, histograms: int, most: int) -> Array:
        """For each histogram, a count that its distinct scores reach, from `most` of all scores."""
        first, counts = (
            self.take(slice(most // self.scores.shape[1] + 1)),
            np.zeros(histograms, int),
        )
        size = 1 << max(first.scores.size - 1, 1).bit_length()
        # A table that would leave the cache is kept denser. Its collisions only lower the counts.
        seen = np.zeros(min(size, max(_CACHED, size // 4)), np.uint8)
        _count_hashes(frozen(first.scores), *first.layout(), seen, counts)
        return counts

    def listed(self, histograms: int) -> tuple[Array, ...]:
        """The arguments of `gather`, in one form for all rows, so that it is compiled once.

        They end with the numbers of the rows by slot and lane, and each histogram's first and last
        place among those and its column.
        """
        narrow, wide = _NO_SCORES
        if self.scores.dtype == np.float32:
            narrow = frozen(self.scores)
        else:
            wide = frozen(np.asarray(self.scores, np.float64))
        weights = _NO_WEIGHTS if self.weights is None else np.asarray(self.weights, np.float64)
        columns, slots = self.scores.shape[1], histograms // self.width
        lanes, groups = self.width // columns, self.slots
        if self.lanes is not None:
            groups = self.lanes if groups is None else groups * np.int64(lanes) + self.lanes
        if groups is None:
            order, starts = _NO_ORDER, np.full(slots + 1, len(self.scores))
            starts[0] = 0
        else:
            order, starts = partition(groups, slots * lanes)
        spans = np.empty((slots, columns, lanes, 3), np.int64)
        spans[..., 0] = starts[:-1].reshape(slots, 1, lanes)
        spans[..., 1] = starts[1:].reshape(slots, 1, lanes)
        spans[..., 2] = np.arange(columns)[:, None]
        return narrow, wide, frozen(self.positive), frozen(weights), order, spans.reshape(-1, 3)


class SomeCells(NamedTuple):
    """Rows of which only the cells at the flat positions `chosen` count."""

    rows: Rows
    chosen: Array


@helper
def gather(rows: tuple[Array, ...], start: int, column: int, keys: Array, signed: Array) -> None:
    """Read a column's keys from a place in the order. Negatives get negative weights."""
    narrow, wide, positive, weights, order = rows
    own = np.uint64(column)
    for i in range(len(keys)):
        row = np.uint64(order[np.uint64(start + i)] if len(order) else start + i)
        keys[i] = ordered(narrow[row, own] if len(narrow) else wide[row, own])
        signed[i] = (weights[row] if len(weights) else 1.0) * (2.0 * positive[row, own] - 1)


@scalar
def _hashed(key: Any, bits: int) -> np.uint64:
    return np.uint64(key ^ (key >> 32)) * _ODD >> np.uint64(64 - bits)


@kernel
def _count_hashes(scores: Array, firsts: Array, step: int, seen: Array, counts: Array) -> None:
    bits = bit_length(len(seen)) + 2
    codes = np.empty(BLOCK, np.uint64)
    for low in range(0, len(scores), BLOCK):
        block, owners = scores[low : low + BLOCK], firsts[low : low + BLOCK]
        for column in range(scores.shape[1]):
            own = counts[step * column :]
            for i in range(len(block)):  # Apart from the counting, this vectorises.
                salt = np.int64(np.uint64(owners[i] + step * column) * _ODD)
                codes[i] = _hashed(ordered(block[i, column]) ^ salt, bits)
            for i in range(len(block)):
                byte, bit = codes[i] >> np.uint64(3), np.int64(codes[i]) & 7
                own[np.uint64(owners[i])] += ~np.int64(seen[byte]) >> bit & 1
                seen[byte] |= 1 << bit


@helper
def _fold_ties(keys: Array, signed: Array, table: Array) -> int:
    """If ties are common, add most of them to an earlier row, in place. Counts the rows left."""
    bits, size, trial = min(bit_length(len(keys)) - 1, 14), np.uint64(0), 64 + len(keys) // 64
    table[: 1 << bits] = 0
    for i in range(len(keys)):
        if i == trial and size > trial - trial // 64:
            for rest in range(i, len(keys) if size < i else 0):
                keys[np.int64(size) + rest - i] = keys[rest]
                signed[np.int64(size) + rest - i] = signed[rest]
            return int(np.int64(size) + len(keys) - i)
        key, weight = keys[i], signed[i]
        entry = _hashed(key, bits) ^ np.uint64(weight > 0)
        place = table[entry]
        if place < size and keys[place] == key and (signed[place] > 0) == (weight > 0):
            signed[place] += weight
        else:
            keys[size], signed[size], table[entry] = key, weight, size
            size += np.uint64(1)
    return int(np.int64(size))


@helper
def tally(
    source: Array, signed: Array, order: Array, spare: Array, keys: Array, mass: Array
) -> int:
    """Make a bin of each distinct key that `gather` has read, in order, and count them."""
    rows = _fold_ties(source, signed, spare) if len(source) > 128 else len(source)
    argsort(source[:rows], order, spare)
    size, last, negative, positive = 0, ~source[order[0]], 0.0, 0.0
    for i in range(rows):
        key, weight = source[order[i]], signed[order[i]]
        if key != last:
            size, last, negative, positive = size + 1, key, 0.0, 0.0
        share = max(weight, 0.0)
        negative, positive, place = (
            negative + (share - weight),
            positive + share,
            np.uint64(size - 1),
        )
        keys[place, 0], keys[place, 1], mass[place, 0], mass[place, 1] = (
            key,
            key,
            negative,
            positive,
        )
    return size
