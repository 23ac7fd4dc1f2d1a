"""What the bins of one slot say about the order of its rows."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.kernels.sort import sort
from streammetrics.statistics.histogram.bins import Bins, score_of
from streammetrics.statistics.histogram.pieces import (
    Areas,
    Limits,
    areas_of,
    cuts,
    enclose,
    measure,
    pieces,
)
from streammetrics.statistics.histogram.settling import settled

_MOST_POOLED = 1 << 18


class Steps(NamedTuple):
    """Disjoint ranges of scores from the highest down: the least score, and the weights in each.

    A step that is `tied` holds a single score. Others are estimates, which take each bin's weight
    as spread evenly over its keys.
    """

    thresholds: Array
    negative: Array
    positive: Array
    tied: Array


class Ranking:
    """Bins in ascending order, with their `negative` and `positive` weights.

    They are `coarse` if a shared budget has made some heavier than a plain metric's can be.
    """

    def __init__(self, keys: Array, mass: Array, rows: int, coarse: bool = False) -> None:
        self.keys, self.mass, self.rows, self.coarse = keys, mass, rows, coarse

    @property
    def negative(self) -> Array:
        return self.mass[:, 0]

    @property
    def positive(self) -> Array:
        return self.mass[:, 1]

    @cached_property
    def negatives(self) -> float:
        return float(self.negative.sum())

    @cached_property
    def positives(self) -> float:
        return float(self.positive.sum())

    @property
    def rarer(self) -> float:
        """The weight of the lighter class."""
        return min(self.negatives, self.positives)

    @cached_property
    def tied(self) -> Array:
        tied: Array = self.keys[:, 0] == self.keys[:, 1]
        return tied

    @cached_property
    def exact(self) -> bool:
        return bool(self.tied.all())

    @cached_property
    def areas(self) -> Areas:
        return Areas(*measure(self.mass, *self._pieces, float(self.rows)))

    @cached_property
    def limits(self) -> Limits:
        return Limits(*enclose(self.mass, *cuts(self.keys)))

    @cached_property
    def _pieces(self) -> tuple[Array, Array]:
        """Like the bins, but with no overlaps."""
        return (self.keys, self.mass) if self.exact else pieces(self.keys, self.mass)

    @cached_property
    def steps(self) -> Steps:
        keys, mass = (x[::-1] for x in self._pieces)
        return Steps(score_of(keys[:, 0]), mass[:, 0], mass[:, 1], keys[:, 0] == keys[:, 1])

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
        if self.exact:
            return [self.middles] * 3
        weights = self.negative + self.positive
        least, greatest = (
            (score_of(keys), weights[order]) for keys, order, _ in map(sort, self.keys.T)
        )
        return [least, self.middles, greatest]

    @cached_property
    def middles(self) -> tuple[Array, Array]:
        """The ascending scores that stand for the steps, and their weights."""
        (lows, highs), (negative, positive) = (x.T for x in self._pieces)
        return score_of((lows >> 1) + (highs >> 1) + (lows & highs & 1)), negative + positive

    def points(self, heaviest: float) -> tuple[Array, Array]:
        """Ascending scores and weights that stand for the bins.

        A bin of several scores is spread over points, none with more than this share of the weight.
        """
        keys, mass = self._pieces
        weights = mass[:, 0] + mass[:, 1]
        if self.exact:
            return score_of(keys[:, 0]), weights
        parts = np.where(keys[:, 0] == keys[:, 1], 1, np.ceil(weights / weights.sum() / heaviest))
        owners = np.repeat(np.arange(len(keys)), parts.astype(np.int64))
        shares = (np.arange(len(owners)) + 0.5 - (parts.cumsum() - parts)[owners]) / parts[owners]
        lows, highs = keys.take(owners, axis=0).T
        steps = ((highs - lows).view(np.uint64) * shares).astype(np.uint64).view(np.int64)
        return score_of(lows + steps), (weights / parts)[owners]

    def around(self, least: float, most: float) -> "Ranking":
        """Fewer bins with the same quantiles between two shares: far ones move to the two ends."""
        (lows, highs), weights = self.keys.T, self.negative
        ends, slack = np.cumsum(weights), 2 / self.rows
        shares = np.array([least - slack - 1e-3, most + slack + 1e-3])
        first, last = ends[:-1].searchsorted(shares * ends[-1])
        below, above = highs < lows[first], lows > highs[last]
        near = np.flatnonzero(~(below | above))
        far = np.array([weights.sum(where=below), weights.sum(where=above)])
        # Wide bins that reach past the margins could move a bound among the far ones.
        reaching = weights[near] @ np.c_[lows[near] < lows[first], highs[near] > highs[last]]
        room = (np.array([least, 1 - most]) - slack) * ends[-1]
        if not far.all() or (far + reaching >= room).any():
            return self
        keys = np.vstack([[lows.min()] * 2, self.keys[near], [highs.max()] * 2])
        return Ranking(keys, np.vstack([[far[0], 0], self.mass[near], [far[1], 0]]), self.rows)

    def between(self, ranks: Array) -> Array:
        """The score with this much weight below it, or NaN where that is in a tie."""
        keys, mass = self._pieces
        ends = np.cumsum(weights := mass[:, 0] + mass[:, 1])
        found = np.searchsorted(ends[:-1], ranks)
        low, high = score_of(keys[found]).T
        share = np.clip((ends[found] - ranks) / weights[found], 0, 1)
        return np.where(low == high, np.nan, share * low + (1 - share) * high)


def _sorted(keys: Array, mass: Array, rows: int) -> Ranking:
    return Ranking(*Bins.of(keys, mass, None, 1)[:2], rows)


class Rankings:
    """A ranking for each class or output. If `paired`, for each class's scores in each class."""

    def __init__(self, bins: Bins, rows: int, paired: bool = False, coarse: bool = False) -> None:
        self.bins, self.rows, self.paired, self.coarse = bins, rows, paired, coarse

    def __len__(self) -> int:
        return len(self.bins.starts) - 1

    def __getitem__(self, column: int) -> Ranking:
        own = slice(*self.bins.starts[column : column + 2])
        return Ranking(self.bins.keys[own], self.bins.mass[own], self.rows, self.coarse)

    def __iter__(self) -> Iterator[Ranking]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def areas(self) -> Areas:
        return areas_of(self.bins, np.full(len(self), self.rows), enclosed=self.coarse)

    @property
    def positives(self) -> Array:
        """The weight of each class."""
        if not self.paired:
            return np.asarray(self.areas.positives)
        own = range(0, len(self), math.isqrt(len(self)) + 1)
        return np.array([self[pair].positives for pair in own])

    @cached_property
    def pooled(self) -> Ranking:
        """All columns as one, in few enough bins that its area takes little memory."""
        pooled = Bins.of(self.bins.keys, self.bins.mass, None, 1)
        keys, mass, _ = settled(pooled, Bins(), 1, _MOST_POOLED)
        return Ranking(keys, mass, self.rows * len(self))

    def against(self, own: int, scales: Array) -> Ranking:
        """Of paired rankings: one class against the others, with their weights scaled."""
        starts = self.bins.starts[own * len(scales) : (own + 1) * len(scales) + 1]
        mass = self.bins.mass[starts[0] : starts[-1]].copy()
        mass[:, 0] *= np.repeat(scales, np.diff(starts))
        return _sorted(self.bins.keys[starts[0] : starts[-1]], mass, self.rows)
