"""Agreement of two partitions of the rows, whatever their labels are called."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streammetrics.core.metric import Metric
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Statistic
from streammetrics.statistics.contingency import Contingency, Crossing
from streammetrics.statistics.losses import SelfPairs
from streammetrics.statistics.sums import Sums

__all__ = ["AdjustedRandIndex", "MutualInfo", "RandIndex"]


class Pairs(NamedTuple):
    """Ordered pairs of rows, by where they are together. Exact, since the counts nearly cancel."""

    both: Fraction
    only_true: Fraction
    only_predicted: Fraction
    neither: Fraction


def _sum_of_squares(weights: Array) -> Fraction:
    whole = weights.astype(np.int64)
    if (whole != weights).any():
        return Fraction(math.fsum((weights * weights).tolist()))
    if weights.sum() < 2**31:
        return Fraction(int(whole @ whole))
    return Fraction(sum(weight * weight for weight in whole.tolist()))


def count_pairs(table: Crossing, selves: Sums) -> Pairs:
    cells, rows, columns = map(
        _sum_of_squares, (table.cells, table.row_totals, table.column_totals)
    )
    # With one class or one cluster, no rounding may leave pairs that it holds apart.
    total = rows if len(table.row_totals) == 1 else columns
    if min(len(table.row_totals), len(table.column_totals)) > 1:
        total = Fraction(float(table.cells.sum())) ** 2
    both = max(cells - Fraction(float(selves.total[0])), Fraction(0))
    return Pairs(both, rows - cells, columns - cells, total - rows - columns + cells)


class PairMetric(Metric):
    """A formula over pairs of rows."""

    higher_is_better = True

    def statistics(self) -> tuple[Statistic, ...]:
        return Contingency(), SelfPairs()


class RandIndex(PairMetric):
    """Share of the pairs of rows that both partitions keep together, or both keep apart.

    >>> round(RandIndex().update([0, 0, 1, 1], ["a", "a", "b", "c"]).compute(), 6)
    0.833333
    """

    def formula(self, table: Crossing, selves: Sums) -> float:
        pairs = count_pairs(table, selves)
        if not pairs.only_true and not pairs.only_predicted:
            return 1.0
        return float((pairs.both + pairs.neither) / sum(pairs))


class AdjustedRandIndex(PairMetric):
    """The Rand index, scaled so that chance scores 0 and equal partitions 1.

    >>> round(AdjustedRandIndex().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.571429
    """

    def formula(self, table: Crossing, selves: Sums) -> float:
        both, true, predicted, neither = count_pairs(table, selves)
        scale = (both + true) * (true + neither) + (both + predicted) * (predicted + neither)
        if not scale or not (true or predicted):
            return 1.0
        return float(2 * (both * neither - true * predicted) / scale)


class MutualInfo(Metric):
    """Mutual information of the two partitions, in nats.

    >>> round(MutualInfo().update([0, 0, 1, 1], [5, 5, 3, 3]).compute(), 6)
    0.693147
    """

    higher_is_better = True

    def statistics(self) -> tuple[Statistic, ...]:
        return (Contingency(),)

    def formula(self, table: Crossing) -> float:
        if min(len(table.row_totals), len(table.column_totals)) == 1:
            return 0.0
        total = table.cells.sum()
        expected = table.row_totals[table.rows] / total * table.column_totals[table.columns]
        terms = table.cells * np.log(table.cells / expected)
        # `fsum` gives the same bits in whatever order the cells arrived.
        return max(0.0, float(math.fsum(terms.tolist()) / total))
