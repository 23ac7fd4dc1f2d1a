"""Summaries of one column."""

from typing import Any

import numpy as np

from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE
from streammetrics.metrics.regression import Dispersion
from streammetrics.statistics.base import plain
from streammetrics.statistics.losses import Total
from streammetrics.statistics.moments import Spread, ValueMoments
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["Mean", "Std", "Variance"]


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
