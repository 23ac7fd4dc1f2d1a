"""Forecasts against a naive one, and forecasts that state their own uncertainty."""

import math
from typing import Any, ClassVar, NamedTuple

from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SHARE
from streammetrics.core.undefined import undefined
from streammetrics.errors import worded
from streammetrics.metrics.regression import OutputsMetric, RegressionMetric
from streammetrics.statistics.base import plain
from streammetrics.statistics.forecasts import EnsembleError, Intervals, NaiveError
from streammetrics.statistics.losses import AbsoluteError
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["CRPS", "MASE", "IntervalCoverage"]


class Coverage(NamedTuple):
    coverage: float
    width: float


class MASE(RegressionMetric):
    """Mean absolute scaled error: the MAE of `y_pred` over that of `y_naive`, on the same rows.

    >>> MASE().update([3, 5, 4], [4, 5, 4], y_naive=[2, 3, 5]).compute()
    0.25
    """

    higher_is_better = False
    value_range = POSITIVE

    def statistics(self) -> tuple[Statistic, ...]:
        return AbsoluteError(), NaiveError()

    @slotwise
    def formula(self, errors: Sums, naive: Sums) -> Any:
        return self.combine(
            self.divide(errors.total, naive.total, worded("{y_naive} has no error"))
        )


class IntervalCoverage(OutputsMetric[Coverage]):
    """Share of the true values that lie from `y_lower` to `y_upper`, and the mean width.

    In place of those, `y_pred` may have a column for each end. An interval whose ends are the wrong
    way round is empty: it covers nothing and has no width, and a warning says so.

    >>> IntervalCoverage().update([1, 5], y_lower=[0, 2], y_upper=[1, 4]).compute()
    Coverage(coverage=0.5, width=1.5)
    """

    value_range = SHARE
    field_ranges: ClassVar = {"width": POSITIVE}

    def statistics(self) -> tuple[Statistic, ...]:
        return (Intervals(),)

    def formula(self, sums: Sums) -> Coverage:
        covered, width, crossed = sums.mean
        if crossed.any():
            undefined(
                f"{self.name} takes intervals as empty where the lower end is above the upper"
            )
        return Coverage(self.combine(covered), self.combine(width))

    def without_rows(self) -> Coverage:
        return Coverage(math.nan, math.nan)


class CRPS(Metric[float]):
    """Continuous ranked probability score of an ensemble: a column of `y_pred` for each member.

    It is the members' mean distance from the truth, less half their mean distance from each other.

    >>> CRPS().update([1], [[0, 2]]).compute()
    0.5
    """

    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "ContinuousRankedProbabilityScore"

    def statistics(self) -> tuple[Statistic, ...]:
        return (EnsembleError(),)

    @slotwise
    def formula(self, errors: Sums) -> Any:
        return plain(errors.mean[0])
