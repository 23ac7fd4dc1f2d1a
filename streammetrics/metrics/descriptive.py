"""Summaries of one column."""

from typing import Any

import numpy as np

from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE
from streammetrics.kernels.compile import Array
from streammetrics.metrics.regression import Dispersion
from streammetrics.statistics.base import plain
from streammetrics.statistics.extremes import Extremes
from streammetrics.statistics.losses import Total
from streammetrics.statistics.moments import Spread, ValueMoments
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["Max", "Mean", "Min", "Std", "Sum", "Variance"]


class Mean(Metric[float]):
    """Mean of a column: the sum of weight times value, over the total weight.

    >>> Mean().update([1, 2, 6]).compute()
    3.0
    """

    torchmetrics = "MeanMetric"

    def statistics(self) -> tuple[Statistic, ...]:
        return (Total(),)

    @slotwise
    def formula(self, values: Sums) -> Any:
        return plain(values.mean[0])


class Sum(Mean):
    """Sum of a column, with each value times its weight.

    >>> Sum().update([1, 2, 6]).compute()
    9.0
    """

    torchmetrics = "SumMetric"

    @slotwise
    def formula(self, values: Sums) -> Any:
        return plain(values.total[0])


class Extreme(Metric[float]):
    """An end of a column's range."""

    def statistics(self) -> tuple[Statistic, ...]:
        return (Extremes(),)

    def weight_behind(self, *summaries: Any) -> Any:
        return 0.0  # No sample says how far the extremes of its population reach.


class Min(Extreme):
    """Least value of a column.

    >>> Min().update([2, 1, 6]).compute()
    1.0
    """

    torchmetrics = "MinMetric"

    @slotwise
    def formula(self, ends: Array) -> Any:
        return plain(ends[0, 0])


class Max(Extreme):
    """Greatest value of a column.

    >>> Max().update([2, 6, 1]).compute()
    6.0
    """

    torchmetrics = "MaxMetric"

    @slotwise
    def formula(self, ends: Array) -> Any:
        return plain(ends[1, 0])


class Variance(Dispersion):
    """Variance of a column: the sum of (value - mean)^2, over the total weight less `ddof`.

    >>> Variance(ddof=1).update([1, 2, 6]).compute()
    7.0
    """

    value_range = POSITIVE

    def statistics(self) -> tuple[Statistic, ...]:
        return (ValueMoments(),)

    @slotwise
    def formula(self, spread: Spread) -> Any:
        return plain(spread.truth.squares[0] / self.freedom(spread))


class Std(Variance):
    """Standard deviation of a column: the root of its variance.

    >>> Std().update([1, 5]).compute()
    2.0
    """

    @slotwise
    def formula(self, spread: Spread) -> Any:
        return plain(np.sqrt(super().formula(spread)))
