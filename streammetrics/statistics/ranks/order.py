"""What a table tells of the order of its rows."""

from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.sort import sort
from streammetrics.statistics.histogram.bins import score_of
from streammetrics.statistics.ranks.axis import Axis


@kernel
def _overlaps(low: Array, high: Array, weights: Array, ranks: Array, unsure: Array) -> None:
    """Mend ranks that took each bin to lie wholly below the next, in order of their low ends."""
    for a in range(len(low)):
        for b in range(a + 1, len(low)):
            if low[b] > high[a]:
                break
            # The chance that a row of b is below one of a, if both are spread evenly.
            end = min(high[a], high[b])
            inside = (end - low[b]) / (high[b] - low[b]) if high[b] > low[b] else 1.0
            above = (high[a] - end) + (end - low[b]) / 2
            chance = inside * above / (high[a] - low[a]) if high[a] > low[a] else 0.0
            ranks[a] += chance * weights[b]
            ranks[b] -= chance * weights[a]
            unsure[a] += weights[b]
            unsure[b] += weights[a]


def _ranked(low: Array, high: Array, weights: Array) -> Array:
    """The mean ranks of these intervals, about 0, and the weight that overlaps each."""
    order, found = np.argsort(low, kind="stable"), np.zeros((2, len(low)))
    low, high, weights = low[order], high[order], weights[order]
    found[0, 1:] = np.cumsum(weights[:-1]) / 2
    found[0, :-1] -= np.cumsum(weights[:0:-1])[::-1] / 2
    if (low < high).any():
        _overlaps(low, high, weights, found[0], found[1])
    found[:, order] = found.copy()
    return found


class Order(NamedTuple):
    """The bins of one slot and column, with weights that are scaled to add up to about 1.

    `ranks` are the bins' mean ranks, about 0. `ties` and `mixed` are their own weights, if they
    have one value and if they have more. `unsure` is the weight of the others that overlap them.
    `hidden` estimates the weight of the pairs of rows that tie within mixed bins.
    """

    ranks: Array
    ties: Array
    mixed: Array
    unsure: Array
    hidden: float

    @classmethod
    def of(cls, axis: Axis, scale: float) -> "Order":
        weights, low, high = axis.weights * scale, score_of(axis.low), score_of(axis.high)
        if not (mixed := weights * axis.mixed).any():
            return cls(_ranked(low, low, weights)[0], weights, mixed, mixed, 0.0)
        # Rows are taken to be spread evenly about their mean, as widely as their bin allows.
        start, width = axis.spans
        lean = (2.0 * axis.centres - 1) * width
        first, last = start + np.maximum(lean, 0), start + width + np.minimum(lean, 0)
        ranks = _ranked(first, np.maximum(first, last), weights)[0]
        unsure = _ranked(low, high, weights)[1]
        # Either all of a bin's values are as heavy as its least, or one stands out.
        tied = np.maximum(axis.lowest, axis.peaks**2)
        return cls(ranks, weights - mixed, mixed, unsure, float(mixed**2 @ tied / 2))

    @property
    def weights(self) -> Array:
        return self.ties + self.mixed

    @property
    def others(self) -> Array:
        """For each bin, the weight that is not known to tie with it. No subtraction rounds it."""
        ends = (np.cumsum(np.append(0.0, x[:-1])) for x in (self.weights, self.weights[::-1]))
        return next(ends) + next(ends)[::-1] + self.mixed  # type: ignore[no-any-return]

    @property
    def untied(self) -> float:
        """The weight of the pairs of rows that are not known to tie."""
        return float(self.weights @ self.others / 2)

    def places(self, *, paired: bool = False) -> Array:
        """Each bin's place in order of rank. With `paired`, mixed neighbours share one."""
        if not self.mixed.any():
            return np.arange(len(self.ranks))
        order, places = np.argsort(self.ranks, kind="stable"), np.empty(len(self.ranks), np.int64)
        mixed = self.mixed[order] > 0
        follows = paired & mixed & np.append(False, mixed[:-1]) & (np.cumsum(mixed) % 2 == 0)
        places[order] = np.cumsum(~follows) - 1
        return places


@kernel
def _concordance(rows: Array, columns: Array, weights: Array, size: int, out: Array) -> None:
    """Sum over cells in order of their rows, with Fenwick trees of those to either side."""
    lower, higher, first = np.zeros(size + 1), np.zeros(size + 1), 0
    for stop in range(1, len(rows) + 1):
        if stop < len(rows) and rows[stop] == rows[first]:
            continue
        for tree, sign in ((lower, 1), (higher, -1)):
            total = 0.0
            for i in range(first, stop):
                node, found = columns[i] if sign > 0 else size - 1 - columns[i], 0.0
                while node:
                    found, node = found + tree[node], node & (node - 1)
                total += weights[i] * found
            out[0] += sign * total
            for i in range(first, stop):
                node = columns[i] + 1 if sign > 0 else size - columns[i]
                while node <= size:
                    tree[node] += weights[i]
                    node += node & -node
        first = stop


def concordance(rows: Array, columns: Array, weights: Array) -> float:
    """The weight of the pairs of cells that rise together, less that of those that disagree."""
    rows, order, _ = sort(rows)
    out = np.zeros(1)
    _concordance(rows, columns[order], weights[order], int(columns.max()) + 1, out)
    return float(out[0])
