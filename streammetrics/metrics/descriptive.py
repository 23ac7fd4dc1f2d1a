"""Summaries of one column."""

import math

from streammetrics.core.metric import Metric
from streammetrics.metrics.regression import Dispersion
from streammetrics.statistics.base import Statistic
from streammetrics.statistics.losses import Total
from streammetrics.statistics.moments import Spread, ValueMoments
from streammetrics.statistics.sums import Sums

__all__ = ["Mean", "Std", "Variance"]


class Mean(Metric):
    """Mean of a column.

    >>> Mean().update([1, 2, 6]).compute()
    3.0
    """

    torchmetrics = "MeanMetric"

    def statistics(self) -> tuple[Statistic, ...]:
        return (Total(),)

    def formula(self, values: Sums) -> float:
        return float(values.mean[0])


class Variance(Dispersion):
    """Variance of a column.

    >>> Variance(ddof=1).update([1, 2, 6]).compute()
    7.0
    """

    def statistics(self) -> tuple[Statistic, ...]:
        return (ValueMoments(),)

    def formula(self, spread: Spread) -> float:
        return float(spread.truth.squares[0] / self.freedom(spread))


class Std(Variance):
    """Standard deviation of a column.

    >>> Std().update([1, 5]).compute()
    2.0
    """

    def formula(self, spread: Spread) -> float:
        return math.sqrt(super().formula(spread))
