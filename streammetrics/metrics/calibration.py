"""Whether events happen as often as their predicted probabilities say."""

import math
from dataclasses import field
from typing import Any, Literal, NamedTuple

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SHARE
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.binned import BinnedMetric, CheckedMetric
from streammetrics.metrics.curves import ROUNDING
from streammetrics.statistics.calibration import CalibrationBins, PositiveSums, Reliability
from streammetrics.statistics.equal_bins import ProbabilityHistogram, equal_bins, gap_limits
from streammetrics.statistics.histogram import Ranking
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["CalibrationCurve", "CalibrationRatio", "ExpectedCalibrationError"]

_MOST_BINS = 1 << 16


class CalibrationPoints(NamedTuple):
    prob_true: Array
    prob_pred: Array


class CalibrationRatio(Metric[float]):
    """Expected positives over actual ones: the mean probability over the share of positives.

    It is 1 for a calibrated model, and above 1 for one that predicts too many.

    >>> CalibrationRatio().update([0, 0, 0, 1], [0.25, 0.25, 0.25, 0.75]).compute()
    1.5
    """

    value_range = POSITIVE

    def is_binary(self) -> bool:
        return True

    def statistics(self) -> tuple[Statistic, ...]:
        return (PositiveSums(),)

    def weight_behind(self, *summaries: Any) -> Any:
        return summaries[0].total[1]

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return SHARE

    @slotwise
    def formula(self, sums: Sums) -> Any:
        expected, actual = sums.total
        return self.unless(actual == 0, worded("{y_true} has no positive row"), expected / actual)


class CalibrationMetric(BinnedMetric[Result]):
    """A formula over bins of the predicted probability.

    n_bins: how many bins, closed on the right. With one or two score columns they bin the
        probability of the positive class. With more they bin that of the top class, against
        whether it is right.
    strategy: "uniform" bins divide [0, 1] evenly, and are exact. "quantile" bins have equal weight,
        as rare events need, and come from a histogram. Equal probabilities share a bin.
    """

    n_bins: int = field(default=10, kw_only=False)
    strategy: Literal["uniform", "quantile"] = "uniform"
    value_range = SHARE

    def check_options(self) -> None:
        self.require_count("n_bins")
        self.require("n_bins", self.n_bins <= _MOST_BINS, f"at most {_MOST_BINS}")
        self.require_one_of("strategy", "uniform", "quantile")

    def statistics(self) -> tuple[Statistic, ...]:
        even = self.strategy == "uniform"
        return (CalibrationBins(self.n_bins) if even else self._histogram(ProbabilityHistogram),)

    def bins(self, summary: Reliability | Ranking) -> Reliability:
        return equal_bins(summary, self.n_bins) if isinstance(summary, Ranking) else summary


class ExpectedCalibrationError(CalibrationMetric[float], CheckedMetric[float]):
    """Gap between the mean probability and the frequency in each bin, weighted by its rows.

    norm: the mean gap ("l1"), its root mean square ("l2"), or the largest ("max").

    >>> ExpectedCalibrationError().update([1, 0], [0.75, 0.75]).compute()
    0.25
    """

    norm: Literal["l1", "l2", "max"] = "l1"
    higher_is_better = False
    torchmetrics = "CalibrationError"

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("norm", "l1", "l2", "max")

    def formula(self, summary: Reliability | Ranking) -> float:
        bins = self.bins(summary)
        return self._norm(np.abs(bins.frequency - bins.confidence), bins.shares)

    def enclosure(self, summary: Reliability | Ranking) -> tuple[float, float]:
        value = self.formula(summary)
        if isinstance(summary, Reliability) or summary.exact:
            return value, value
        low, high = (self._norm(*limit) for limit in gap_limits(summary, self.n_bins))
        return max(0.0, min(low, value) - ROUNDING), min(1.0, max(high, value) + ROUNDING)

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        """Chance alone opens a gap in each bin, even for a model that is calibrated."""
        bins = self.bins(*summaries)
        chance = np.maximum(bins.confidence * (1 - bins.confidence), 0) * row / bins.weight
        chance *= 2 + 2 * math.log(len(chance)) * (self.norm == "max")
        beyond = np.maximum((bins.frequency - bins.confidence) ** 2 - chance, 0)
        return max(self.formula(bins) - self._norm(np.sqrt(beyond), bins.shares), 0.0), 0.0

    def _norm(self, gaps: Array, shares: Array) -> float:
        power = 2 if self.norm == "l2" else 1
        return float(gaps.max() if self.norm == "max" else (gaps**power @ shares) ** (1 / power))


class CalibrationCurve(CalibrationMetric[CalibrationPoints]):
    """Frequency and mean probability of each occupied bin, as `sklearn.calibration` gives them.

    >>> CalibrationCurve().update([0, 1, 0], [0.0, 0.75, 0.75]).compute()
    CalibrationPoints(prob_true=array([0. , 0.5]), prob_pred=array([0.  , 0.75]))
    """

    n_bins: int = field(default=5, kw_only=False)

    def formula(self, summary: Reliability | Ranking) -> CalibrationPoints:
        bins = self.bins(summary)
        return CalibrationPoints(bins.frequency, bins.confidence)

    def weight_behind(self, *summaries: Any) -> Any:
        return self.bins(*summaries).weight

    def without_rows(self) -> CalibrationPoints:
        return CalibrationPoints(np.zeros(0), np.zeros(0))
