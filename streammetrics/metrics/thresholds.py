"""The best threshold for a purpose. Rows from the threshold up are predicted positive."""

import math
from dataclasses import field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streammetrics.batch.settings import Settings
from streammetrics.core.access import settings_of
from streammetrics.core.metric import is_slotwise
from streammetrics.core.redrawing import singly
from streammetrics.core.results import ANY, SHARE
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.binned import CheckedMetric
from streammetrics.metrics.curves import ROUNDING, RankingMetric, at_least, at_thresholds
from streammetrics.metrics.labels import LabelMetric
from streammetrics.statistics.class_counts import ClassCounts, Counts
from streammetrics.statistics.histogram import Ranking
from streammetrics.statistics.histogram.pieces import unit
from streammetrics.statistics.matches import Matches

__all__ = [
    "BestF1Threshold",
    "KSStatistic",
    "MetricAtThresholds",
    "ThresholdAtPrecision",
    "ThresholdAtRecall",
    "YoudenThreshold",
]


class OperatingPoint(NamedTuple):
    """A threshold, on the scale of the scores or logits, and the value that it reaches."""

    threshold: float
    value: float


class ValuesAtThresholds(NamedTuple):
    values: Array
    thresholds: Array


_NOWHERE = OperatingPoint(math.nan, math.nan)


def _gaps(ranking: Ranking) -> Array:
    false, true, _ = at_thresholds(ranking)
    false, true = false * unit(false[-1]), true * unit(true[-1])  # Or tiny products underflow.
    # One division, so that thresholds with equal gaps tie exactly.
    gaps: Array = (true * false[-1] - false * true[-1]) / (true[-1] * false[-1])
    return gaps


def _by_chance(gap: float, ranking: Ranking, row: float) -> float:
    """The part of a largest gap that two samples of one distribution might show."""
    chance = row / ranking.negatives + row / ranking.positives
    return gap - math.sqrt(max(gap * gap - chance, 0))


class KSStatistic(RankingMetric[float], CheckedMetric[float]):
    """Kolmogorov-Smirnov distance between the scores of the two classes: the largest |TPR - FPR|.

    >>> KSStatistic().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    0.5
    """

    higher_is_better = True
    value_range = SHARE

    def formula(self, ranking: Ranking) -> float:
        if not (ranking.negatives and ranking.positives):
            return self.undefined(worded("{y_true} has only one class"))
        return float(np.abs(_gaps(ranking)).max())

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        return _by_chance(self.formula(*summaries), summaries[0], row), 0.0

    def enclosure(self, ranking: Ranking) -> tuple[float, float]:
        distance = self.formula(ranking)
        if ranking.exact or math.isnan(distance):
            return distance, distance
        worst, best = map(_gaps, ranking.extremes)
        low, high = max(worst.max(), -best.min()), max(best.max(), -worst.min())
        return max(0.0, float(low) - ROUNDING), min(1.0, float(high) + ROUNDING)


class ThresholdSearch(RankingMetric[OperatingPoint], CheckedMetric[OperatingPoint]):
    """The threshold at which an objective is greatest. `bounds` gives two such points."""

    value_range = SHARE
    field_ranges: ClassVar = {"threshold": ANY}
    _lowest_of_ties: ClassVar[bool] = False

    def objective(self, ranking: Ranking) -> Array:
        """At each threshold from the highest down: a value that true positives never lower and
        false ones never raise, or -inf where a requirement is not met.
        """
        raise NotImplementedError

    def formula(self, ranking: Ranking) -> OperatingPoint:
        if not ranking.positives:
            self.undefined(worded("{y_true} has no positive row"))
            return _NOWHERE
        values = self.objective(ranking)
        if not (most := values.max()) > -math.inf:
            self.undefined(
                worded("{y_true} has only one class")
                if math.isnan(most)
                else "no threshold meets the requirement"
            )
            return _NOWHERE
        best = np.flatnonzero(values == most)[-1 if self._lowest_of_ties else 0]
        return OperatingPoint(float(ranking.steps.thresholds[best]), float(most))

    def enclosure(self, ranking: Ranking) -> tuple[OperatingPoint, OperatingPoint]:
        if ranking.exact or not ranking.positives:
            return (self.formula(ranking),) * 2
        worst, best = ranking.extremes
        sure, hoped = self.objective(worst).max() - ROUNDING, self.objective(best)
        if not hoped.max() > -math.inf:
            return (self.formula(ranking),) * 2
        # Any threshold may be the best whose most hopeful value reaches the surest one.
        first, last = np.flatnonzero((hoped >= sure) & (hoped > -math.inf))[[0, -1]]
        least, greatest = ranking.range
        edges = np.append(best.steps.thresholds, least).tolist()
        return (
            OperatingPoint(edges[last + 1], max(0.0, float(sure))),
            OperatingPoint(
                edges[first] if sure > 0 else greatest, min(1.0, float(hoped.max()) + ROUNDING)
            ),
        )

    def _check_bounds(self, summary: Ranking, value: OperatingPoint) -> None:
        # Far apart thresholds may be nearly as good, so only the value that is reached counts.
        low, high = self.enclosure(summary)
        self._warn_if_wide(value.value, high.value - low.value)

    def without_rows(self) -> OperatingPoint:
        return _NOWHERE


class BestF1Threshold(ThresholdSearch):
    """The threshold with the greatest F1, and that F1. Of equals, the highest threshold.

    >>> BestF1Threshold().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    OperatingPoint(threshold=0.35, value=0.8)
    """

    def objective(self, ranking: Ranking) -> Array:
        false, true, _ = at_thresholds(ranking)
        scores: Array = 2 * true / (true + false + true[-1])
        return scores


class YoudenThreshold(ThresholdSearch):
    """The threshold with the greatest Youden's J = TPR - FPR, and that J. Of equals, the highest.

    >>> YoudenThreshold().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    OperatingPoint(threshold=0.8, value=0.5)
    """

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        return (0.0, _by_chance(self.formula(*summaries).value, summaries[0], row)), 0.0

    def objective(self, ranking: Ranking) -> Array:
        return _gaps(ranking)


class ThresholdAtPrecision(ThresholdSearch):
    """The threshold with the greatest recall among those of `min_precision`, and that recall.

    min_precision: the least precision that a threshold must have, from 0 to 1.

    >>> ThresholdAtPrecision(0.9).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    OperatingPoint(threshold=0.8, value=0.5)
    """

    min_precision: float = field(kw_only=False)
    torchmetrics = "RecallAtFixedPrecision"

    def check_options(self) -> None:
        self.require_share("min_precision")

    def objective(self, ranking: Ranking) -> Array:
        false, true, _ = at_thresholds(ranking)
        met = true / (true + false) >= at_least(self.min_precision)
        return np.where(met, true / true[-1], -math.inf)


class ThresholdAtRecall(ThresholdSearch):
    """The threshold with the greatest precision among those of `min_recall`, and that precision.

    min_recall: the least recall that a threshold must have, from 0 to 1.

    >>> ThresholdAtRecall(0.5).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    OperatingPoint(threshold=0.8, value=1.0)
    """

    min_recall: float = field(kw_only=False)
    torchmetrics = "PrecisionAtFixedRecall"
    _lowest_of_ties = True

    def check_options(self) -> None:
        self.require_share("min_recall")

    def objective(self, ranking: Ranking) -> Array:
        false, true, _ = at_thresholds(ranking)
        met = true / true[-1] >= at_least(self.min_recall)
        return np.where(met, true / (true + false), -math.inf)


class MetricAtThresholds(RankingMetric[ValuesAtThresholds]):
    """A label metric's value at each threshold, from the highest down.

    metric: an empty metric of class counts, such as `F1()` or `MCC()`. Only its formula is used.

    >>> from streammetrics import Accuracy
    >>> MetricAtThresholds(Accuracy()).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().values
    array([0.75, 0.5 , 0.75, 0.5 ])
    """

    metric: LabelMetric = field(kw_only=False)
    sklearn = ("metric_at_thresholds",)

    def check_options(self) -> None:
        counted = (ClassCounts(),), (Matches(),)
        counts = isinstance(self.metric, LabelMetric) and self.metric.statistics() in counted
        plain = counts and settings_of(self.metric) == Settings()
        plain = plain and not getattr(self.metric, "classes", None)
        self.require("metric", plain, "a metric of class counts without settings, such as F1()")

    def formula(self, ranking: Ranking) -> ValuesAtThresholds:
        false, true, thresholds = at_thresholds(ranking)
        tp, fp = np.array([false[-1] - false, true]), np.array([true[-1] - true, false])
        negatives = np.broadcast_to([[true[-1]], [false[-1]]], tp.shape)
        counts = Counts(tp, fp, fp[::-1], negatives, 1)
        values: Any
        if is_slotwise(self.metric):
            values = np.moveaxis(self.metric.formula(counts), -1, 0)
        else:
            values = [self.metric.formula(each) for each in singly(counts)]
        return ValuesAtThresholds(np.array(values), thresholds.copy())

    def without_rows(self) -> ValuesAtThresholds:
        return ValuesAtThresholds(np.zeros(0), np.zeros(0))
