"""What the bins of one slot say about the order of its rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.sort import sort


def score_of(keys: Array) -> Array:
    """The scores that have these keys."""
    scores: Array = (keys ^ ((keys >> 63) & 0x7FFF_FFFF_FFFF_FFFF)).view(np.float64)
    return scores


class Steps(NamedTuple):
    """Disjoint ranges of scores from the highest down: the least score, and the weights in each.

    A step that is `tied` holds a single score. Others are estimates, which take each bin's weight
    as spread evenly over its keys.
    """

    thresholds: Array
    negative: Array
    positive: Array
    tied: Array


class Overlaps(NamedTuple):
    """For each bin, the (negative, positive) weight that may, and that must, score as high."""

    possible: Array  # With the bin's own.
    certain: Array  # Without it.


@kernel
def _number_edges(edges: Array, order: Array, spans: Array) -> int:
    """Keep each edge once, and note its position for the bins that it begins or ends."""
    size = 0
    for k in range(len(edges)):
        if not size or edges[k] != edges[size - 1]:
            edges[size] = edges[k]
            size += 1
        spans[order[k]] = size - 1
    return size


@kernel
def _distribute(edges: Array, spans: Array, mass: Array, pieces: Array) -> None:
    for i in range(len(spans)):
        first, stop = spans[i, 0], spans[i, 1]
        width = np.float64(np.uint64(edges[stop] - edges[first]))
        for piece in range(first, stop):
            share = np.float64(np.uint64(edges[piece + 1] - edges[piece])) / width
            pieces[0, piece] += share * mass[i, 0]
            pieces[1, piece] += share * mass[i, 1]


class Ranking:
    """Bins in ascending order, with their `negative` and `positive` weights."""

    def __init__(self, keys: Array, mass: Array, rows: int) -> None:
        self.keys, self.mass, self.rows = keys, mass, rows
        self.negative, self.positive = mass[:, 0], mass[:, 1]
        self.negatives, self.positives = float(self.negative.sum()), float(self.positive.sum())
        self.tied: Array = keys[:, 0] == keys[:, 1]
        self.exact = bool(self.tied.all())

    @cached_property
    def _cuts(self) -> tuple[Array, Array]:
        """The keys at which bins begin or have ended, and each bin's two positions among them."""
        ends = self.keys.copy()
        ends[:, 1] += 1
        edges, order, _ = sort(ends.reshape(-1))
        size = _number_edges(edges, order, ends.reshape(-1))
        return edges[:size], ends

    @cached_property
    def steps(self) -> Steps:
        if self.exact:
            down = slice(None, None, -1)
            return Steps(
                score_of(self.keys[down, 0]), self.negative[down], self.positive[down], self.tied
            )
        edges, spans = self._cuts
        pieces = np.zeros((2, len(edges)))
        _distribute(edges, spans, self.mass, pieces)
        kept = np.flatnonzero(pieces[0] + pieces[1] > 0)[::-1]
        lows = edges[kept]
        return Steps(score_of(lows), pieces[0][kept], pieces[1][kept], lows + 1 == edges[kept + 1])

    @cached_property
    def overlaps(self) -> Overlaps:
        edges, spans = self._cuts
        first, stop = spans.T

        def from_the_top(position: Array, start: Array) -> Array:
            totals = (np.bincount(position, side, len(edges)) for side in self.mass.T)
            return np.array([np.cumsum(total[::-1])[::-1][start] for total in totals])

        return Overlaps(from_the_top(stop, first + 1), from_the_top(first, stop))
