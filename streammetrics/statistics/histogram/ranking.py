"""What the bins of one slot say about the order of its rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.sort import sort
from streammetrics.statistics.histogram.bins import Bins

_MOST_POOLED = 1 << 18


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
        lows, highs, negative, positive = self._pieces
        return Steps(score_of(lows), negative, positive, lows == highs)

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array, Array]:
        """The least and greatest key of each step, and its two weights."""
        edges, spans = self._cuts
        pieces = np.zeros((2, len(edges)))
        _distribute(edges, spans, self.mass, pieces)
        kept = np.flatnonzero(pieces[0] + pieces[1] > 0)[::-1]
        return edges[kept], edges[kept + 1] - 1, pieces[0][kept], pieces[1][kept]

    @property
    def range(self) -> tuple[float, float]:
        """Two scores between which all lie."""
        least, greatest = score_of(np.array([self.keys.min(), self.keys.max()])).tolist()
        return least, greatest

    @property
    def extremes(self) -> tuple["Ranking", "Ranking"]:
        """The worst and the best exact rankings that the bins allow."""
        apart = (self.mass.T[:, :, None] * np.eye(2)[:, None]).reshape(-1, 2)
        occupied = self.mass.T.reshape(-1) > 0
        worst, best = (
            ends.T.reshape(-1, 1)[occupied].repeat(2, axis=1)
            for ends in (self.keys[:, ::-1], self.keys)
        )
        return _sorted(worst, apart[occupied], self.rows), _sorted(best, apart[occupied], self.rows)

    @cached_property
    def spreads(self) -> list[tuple[Array, Array]]:
        """Ascending scores and their weights: at their lowest, as estimated, at their highest."""
        weights = self.negative + self.positive
        if self.exact:
            return [(score_of(self.keys[:, 0]), weights)] * 3
        least, greatest = (
            (score_of(keys), weights[order]) for keys, order, _ in map(sort, self.keys.T)
        )
        lows, highs, negative, positive = (x[::-1] for x in self._pieces)
        middles = score_of((lows >> 1) + (highs >> 1) + (lows & highs & 1))
        return [least, (middles, negative + positive), greatest]

    @cached_property
    def overlaps(self) -> Overlaps:
        edges, spans = self._cuts
        first, stop = spans.T

        def from_the_top(position: Array, start: Array) -> Array:
            totals = (np.bincount(position, side, len(edges)) for side in self.mass.T)
            return np.array([np.cumsum(total[::-1])[::-1][start] for total in totals])

        return Overlaps(from_the_top(stop, first + 1), from_the_top(first, stop))


def _sorted(keys: Array, mass: Array, rows: int) -> Ranking:
    return Ranking(*Bins.of(keys, mass, None, 1)[:2], rows)


class Rankings:
    """A ranking for each class or output. If `paired`, for each class's scores in each class."""

    def __init__(self, bins: Bins, rows: int, paired: bool = False) -> None:
        self.bins, self.rows, self.paired = bins, rows, paired

    def __len__(self) -> int:
        return len(self.bins.starts) - 1

    def __getitem__(self, column: int) -> Ranking:
        own = slice(*self.bins.starts[column : column + 2])
        return Ranking(self.bins.keys[own], self.bins.mass[own], self.rows)

    def __iter__(self) -> Iterator[Ranking]:
        return map(self.__getitem__, range(len(self)))

    @property
    def positives(self) -> Array:
        return np.bincount(self.bins.slots(), self.bins.mass[:, 1], len(self))

    def pooled(self) -> Ranking:
        """All columns as one, in few enough bins that its area takes little memory."""
        pooled = Bins.of(self.bins.keys, self.bins.mass, None, 1)
        keys, mass, _ = pooled.merged(Bins(), _MOST_POOLED, _MOST_POOLED)
        return Ranking(keys, mass, self.rows * len(self))

    def against(self, own: int, scales: Array) -> Ranking:
        """Of paired rankings: one class against the others, with their weights scaled."""
        starts = self.bins.starts[own * len(scales) : (own + 1) * len(scales) + 1]
        mass = self.bins.mass[starts[0] : starts[-1]].copy()
        mass[:, 0] *= np.repeat(scales, np.diff(starts))
        return _sorted(self.bins.keys[starts[0] : starts[-1]], mass, self.rows)
