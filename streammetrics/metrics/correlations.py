"""Rank correlations: exact for few distinct pairs, else bounded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.core.results import SIGNED
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.quantiles import Estimated
from streammetrics.metrics.regression import RegressionMetric
from streammetrics.statistics.ranks import JointRanks, Order, RankTable, concordance
from streammetrics.statistics.statistic import Statistic

__all__ = ["Kendall", "Spearman"]

Three = tuple[float, float, float]


class RankCorrelation(RegressionMetric, Estimated[float]):
    """A correlation of the orders of two columns, in which weights count as repeats."""

    higher_is_better = True
    value_range = SIGNED

    def statistics(self) -> tuple[Statistic, ...]:
        return (self._histogram(JointRanks),)

    def correlate(self, table: RankTable, truth: Order, guess: Order, weights: Array) -> Three:
        """The least that it may be, its estimate and the greatest, from the cells' weights."""
        raise NotImplementedError

    def _of_output(self, table: RankTable) -> Three:
        scale = 2.0 ** -math.frexp(table.truth.weights.sum())[1]  # Cubes of weights could overflow.
        truth, guess = Order.of(table.truth, scale), Order.of(table.guess, scale)
        if not (truth.untied and guess.untied):
            value = self.undefined(worded("{y_true} or {y_pred} is constant"))
            return value, value, value
        low, value, high = np.clip(
            self.correlate(table, truth, guess, table.weights * scale), -1, 1
        )
        if table.exact:
            return value, value, value
        value = np.clip(value, low, high)
        if table.is_coarse:
            self._warn_if_wide(value, high - low)
        return low, value, high

    def three(self, tables: list[RankTable]) -> Sequence[Any]:
        return [self.combine(values) for values in np.array([*map(self._of_output, tables)]).T]


def _length(order: Order) -> float:
    """The root of the ranks' sum of squares, if no values within a mixed bin tie."""
    total = order.weights.sum()
    return math.sqrt(order.weights @ (order.others * (total + order.ties)) / 12)


def _angle(order: Order) -> float:
    """The most that the true ranks, as a vector, may be turned from those of the bins."""
    error = math.sqrt((order.mixed**3).sum() / 12) + math.sqrt(order.weights @ order.unsure**2)
    length = math.sqrt(order.weights @ order.ranks**2)
    return math.asin(error / length) if error < length else math.pi


class Spearman(RankCorrelation):
    """Spearman's correlation: Pearson's, of the ranks. Tied values share their mean rank.

    >>> round(Spearman().update([1, 2, 3, 4], [10, 30, 20, 900]).compute(), 6)
    0.8
    """

    torchmetrics = "SpearmanCorrCoef"

    def row_range(self, rows: float) -> tuple[float, float]:
        return -5, 5  # One row at the wrong end takes 6 / rows from a correlation of 1.

    def correlate(self, table: RankTable, truth: Order, guess: Order, weights: Array) -> Three:
        products = np.einsum("i,i,i", weights, truth.ranks[table.rows], guess.ranks[table.columns])
        lengths = [math.sqrt(x.weights @ x.ranks**2) for x in (truth, guess)]
        between = math.acos(np.clip(products / lengths[0] / lengths[1], -1, 1))
        slack = _angle(truth) + _angle(guess)
        return (
            math.cos(min(between + slack, math.pi)),
            products / _length(truth) / _length(guess),
            math.cos(max(between - slack, 0)),
        )


class Kendall(RankCorrelation):
    """Kendall's tau-b: the pairs of rows that both columns order alike, less those that they order
    oppositely, over the geometric mean of the pairs that each column does not tie.

    >>> round(Kendall().update([1, 2, 3, 4], [10, 30, 20, 900]).compute(), 6)
    0.666667
    """

    torchmetrics = "KendallRankCorrCoef"

    def row_range(self, rows: float) -> tuple[float, float]:
        return -3, 3  # One row at the wrong end takes 4 / rows from a correlation of 1.

    def correlate(self, table: RankTable, truth: Order, guess: Order, weights: Array) -> Three:
        def by_places(*, paired: bool) -> tuple[float, float]:
            """The balance of the pairs, and the weight of those that share a mixed place."""
            down, across = truth.places(paired=paired), guess.places(paired=paired)
            shared = np.append(np.bincount(down, truth.mixed), np.bincount(across, guess.mixed))
            balance = concordance(down[table.rows], across[table.columns], weights)
            return balance, float(shared @ shared / 2)

        balance, shared = by_places(paired=False)
        most = math.sqrt(truth.untied) * math.sqrt(guess.untied)
        if not shared:
            return balance / most, balance / most, balance / most
        # Pairs within a bin are taken to agree as much as those of neighbouring bins do.
        coarser, wider = by_places(paired=True)
        agreement = np.clip((balance - coarser) / (wider - shared or 1), -1, 1)
        estimate = balance + agreement * (shared - truth.hidden - guess.hidden)
        estimate /= np.sqrt(truth.untied - truth.hidden) * np.sqrt(guess.untied - guess.hidden)
        overlapping = [x.weights @ x.unsure / 2 for x in (truth, guess)]
        slack, least = shared + 2 * sum(overlapping), 1.0
        for order, unsure in zip((truth, guess), overlapping, strict=True):
            least *= math.sqrt(max(order.untied - unsure - order.mixed @ order.mixed / 2, 1e-300))
        ends = np.divide.outer([balance - slack, balance + slack], [least, most])
        return ends.min(), estimate, ends.max()
