"""ROC and precision-recall curves, and their areas."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Statistic
from streammetrics.statistics.histogram import Ranking, ScoreHistogram

__all__ = ["ROCAUC", "AveragePrecision", "PRCurve", "ROCCurve"]

_ROUNDING = 1e-12  # Room in bounds for the rounding of sums over bins.


class ROCPoints(NamedTuple):
    fpr: Array
    tpr: Array
    thresholds: Array


class PRPoints(NamedTuple):
    precision: Array
    recall: Array
    thresholds: Array


class RankingMetric(Metric):
    """A formula over the order of the scores."""

    def statistics(self) -> tuple[Statistic, ...]:
        return (ScoreHistogram(),)


def _at_thresholds(ranking: Ranking) -> tuple[Array, Array, Array]:
    """From the highest threshold down: the false and the true positives, and the threshold."""
    steps = ranking.steps
    return np.cumsum(steps.negative), np.cumsum(steps.positive), steps.thresholds


def _with_ends(inner: Array) -> Array:
    return np.concatenate([[True], inner, [True]])


def _around(estimate: float, low: float, high: float) -> tuple[float, float]:
    return max(0.0, min(float(low), estimate) - _ROUNDING), min(
        1.0, max(float(high), estimate) + _ROUNDING
    )


class ROCCurve(RankingMetric):
    """False and true positive rates at each threshold, from the highest down.

    drop_intermediate: leave out points on a straight stretch.

    >>> ROCCurve().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().tpr
    array([0. , 0.5, 0.5, 1. , 1. ])
    """

    drop_intermediate: bool = True

    def formula(self, ranking: Ranking) -> ROCPoints:
        false, true, thresholds = _at_thresholds(ranking)
        if self.drop_intermediate and len(true) > 2:
            corner = _with_ends((np.diff(false, 2) != 0) | (np.diff(true, 2) != 0))
            false, true, thresholds = false[corner], true[corner], thresholds[corner]
        if not (ranking.negatives and ranking.positives):
            self.undefined("y_true has only one class")
        rates = (np.append(0, count) / count[-1] for count in (false, true))
        return ROCPoints(*rates, np.append(math.inf, thresholds))  # type: ignore[call-arg]

    def without_rows(self) -> ROCPoints:
        return ROCPoints(np.full(1, math.nan), np.full(1, math.nan), np.full(1, math.inf))


class PRCurve(RankingMetric):
    """Precision and recall at each threshold from the lowest up, and then the point (1, 0).

    drop_intermediate: leave out points inside a run of equal recall.

    >>> PRCurve().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().recall
    array([1. , 1. , 0.5, 0.5, 0. ])
    """

    drop_intermediate: bool = False

    def formula(self, ranking: Ranking) -> PRPoints:
        false, true, thresholds = _at_thresholds(ranking)
        if self.drop_intermediate and len(true) > 2:
            corner = _with_ends(true[2:] != true[:-2])
            false, true, thresholds = false[corner], true[corner], thresholds[corner]
        recall = true / true[-1]
        if not ranking.positives:
            recall[:] = self.undefined("y_true has no positive row, and so no recall", 1.0)
        precision = true / (true + false)
        return PRPoints(
            np.append(precision[::-1], 1), np.append(recall[::-1], 0), thresholds[::-1].copy()
        )

    def without_rows(self) -> PRPoints:
        return PRPoints(np.full(1, math.nan), np.full(1, math.nan), np.zeros(0))


class ROCAUC(RankingMetric, BoundedMetric):
    """Area under the ROC curve: the chance that a positive outscores a negative, ties as half.

    >>> auc = ROCAUC().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8])
    >>> auc.compute(), auc.bounds()
    (0.75, (0.75, 0.75))
    """

    name = "roc_auc"
    higher_is_better = True

    def formula(self, ranking: Ranking) -> float:
        if not (ranking.negatives and ranking.positives):
            return self.undefined("y_true has only one class")
        _, negative, positive, _ = ranking.steps
        outscoring = (np.cumsum(positive) - positive / 2) / ranking.positives
        return min(1.0, float((negative * outscoring).sum() / ranking.negatives))

    def enclosure(self, ranking: Ranking) -> tuple[float, float]:
        area = self.formula(ranking)
        if ranking.exact or math.isnan(area):
            return area, area
        possible, certain = ranking.overlaps
        ties = ranking.positive * ranking.tied / 2
        share = ranking.negative / ranking.negatives
        low, high = (share * (certain[1] + ties)).sum(), (share * (possible[1] - ties)).sum()
        return _around(area, low / ranking.positives, high / ranking.positives)


class AveragePrecision(RankingMetric, BoundedMetric):
    """Area under the precision-recall curve: the mean precision at the positives' scores.

    >>> round(AveragePrecision().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute(), 6)
    0.833333
    """

    higher_is_better = True

    def formula(self, ranking: Ranking) -> float:
        if not ranking.positives:
            return self.undefined("y_true has no positive row", 0.0)
        _, negative, positive, tied = ranking.steps
        false, true = np.cumsum(negative), np.cumsum(positive)
        if not ranking.exact:
            # A row in a mixed step has half of the step's other rows above it, on average.
            row = (ranking.negatives + ranking.positives) / ranking.rows
            false -= ~tied * negative / 2
            true -= ~tied * (positive - row) / 2
        return min(1.0, float((positive * (true / (true + false))).sum() / ranking.positives))

    def enclosure(self, ranking: Ranking) -> tuple[float, float]:
        area = self.formula(ranking)
        if ranking.exact or not ranking.positives:
            return area, area
        counted = ranking.positive > 0
        own, tied = ranking.positive[counted], ranking.tied[counted]
        (most_false, most_true), (false, true) = (side[:, counted] for side in ranking.overlaps)
        false = false + ranking.negative[counted] * tied
        # At worst a mixed bin's positives come one by one, after every negative that they may.
        # Precision is concave in them, so its mean is at least that of its two ends.
        last = (true + own) / (true + own + most_false)
        first = np.where(tied | (most_false == 0), last, true / (true + most_false))
        low, high = (
            (own * (first + last) / 2).sum(),
            (own * (most_true / (most_true + false))).sum(),
        )
        return _around(area, low / ranking.positives, high / ranking.positives)
