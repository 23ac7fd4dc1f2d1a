"""Curves of a binary problem, with a point for each threshold."""

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.binned import BinnedMetric
from streammetrics.statistics.histogram import Ranking, ScoreHistogram
from streammetrics.statistics.statistic import Statistic

__all__ = ["ConfusionAtThresholds", "DETCurve", "PRCurve", "ROCCurve"]

ROUNDING = 1e-12  # Room in bounds for the rounding of sums over bins.


class ROCPoints(NamedTuple):
    fpr: Array
    tpr: Array
    thresholds: Array


class PRPoints(NamedTuple):
    precision: Array
    recall: Array
    thresholds: Array


class DETPoints(NamedTuple):
    fpr: Array
    fnr: Array
    thresholds: Array


class ConfusionPoints(NamedTuple):
    tns: Array
    fps: Array
    fns: Array
    tps: Array
    thresholds: Array


class RankingMetric(BinnedMetric[Result]):
    """A formula over the order of the scores of two classes."""

    def is_binary(self) -> bool:
        return True

    def weight_behind(self, *summaries: Any) -> Any:
        return summaries[0].rarer

    def statistics(self) -> tuple[Statistic, ...]:
        return (self._histogram(ScoreHistogram),)


def at_least(share: float) -> float:
    """What a rate must reach to meet a share, though sums of fractional weights round it."""
    return share * (1 - ROUNDING) if share < 1 else 1.0


def at_thresholds(ranking: Ranking) -> tuple[Array, Array, Array]:
    """From the highest threshold down: the false and the true positives, and the threshold."""
    steps = ranking.steps
    return np.cumsum(steps.negative), np.cumsum(steps.positive), steps.thresholds


def _with_ends(inner: Array) -> Array:
    return np.concatenate([[True], inner, [True]])


class ROCCurve(RankingMetric[ROCPoints]):
    """False and true positive rates at each threshold, from the highest down.

    drop_intermediate: leave out points on a straight stretch.

    >>> ROCCurve().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().tpr
    array([0. , 0.5, 0.5, 1. , 1. ])
    """

    drop_intermediate: bool = True
    sklearn = ("roc_curve",)
    torchmetrics = "ROC"

    def formula(self, ranking: Ranking) -> ROCPoints:
        false, true, thresholds = at_thresholds(ranking)
        if self.drop_intermediate and len(true) > 2:
            corner = _with_ends((np.diff(false, 2) != 0) | (np.diff(true, 2) != 0))
            false, true, thresholds = false[corner], true[corner], thresholds[corner]
        if not (ranking.negatives and ranking.positives):
            self.undefined(worded("{y_true} has only one class"))
        rates = (np.append(0, count) / count[-1] for count in (false, true))
        return ROCPoints(*rates, np.append(math.inf, thresholds))  # type: ignore[call-arg]

    def without_rows(self) -> ROCPoints:
        return ROCPoints(np.full(1, math.nan), np.full(1, math.nan), np.full(1, math.inf))


class PRCurve(RankingMetric[PRPoints]):
    """Precision and recall at each threshold from the lowest up, and then the point (1, 0).

    drop_intermediate: leave out points inside a run of equal recall.

    >>> PRCurve().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().recall
    array([1. , 1. , 0.5, 0.5, 0. ])
    """

    drop_intermediate: bool = False
    sklearn = ("precision_recall_curve",)
    torchmetrics = "PrecisionRecallCurve"

    def formula(self, ranking: Ranking) -> PRPoints:
        false, true, thresholds = at_thresholds(ranking)
        if self.drop_intermediate and len(true) > 2:
            corner = _with_ends(true[2:] != true[:-2])
            false, true, thresholds = false[corner], true[corner], thresholds[corner]
        recall = true / true[-1]
        if not ranking.positives:
            recall[:] = self.undefined(
                worded("{y_true} has no positive row, and so no recall"), 1.0
            )
        precision = true / (true + false)
        return PRPoints(
            np.append(precision[::-1], 1), np.append(recall[::-1], 0), thresholds[::-1].copy()
        )

    def without_rows(self) -> PRPoints:
        return PRPoints(np.full(1, math.nan), np.full(1, math.nan), np.zeros(0))


class DETCurve(RankingMetric[DETPoints]):
    """False positive and false negative rates at each threshold, from the lowest up.

    drop_intermediate: leave out points inside a run of equal false negative rate.

    >>> DETCurve().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().fnr
    array([0. , 0.5, 0.5])
    """

    drop_intermediate: bool = False
    sklearn = ("det_curve",)

    def formula(self, ranking: Ranking) -> DETPoints:
        if not (ranking.negatives and ranking.positives):
            self.undefined(worded("{y_true} has only one class"))
            return self.without_rows()
        false, true, thresholds = map(np.append, (0, 0, math.inf), at_thresholds(ranking))
        if self.drop_intermediate and len(true) > 2:
            corner = _with_ends(true[2:] != true[:-2])
            false, true, thresholds = false[corner], true[corner], thresholds[corner]
        kept = np.arange(
            np.searchsorted(true, true[-1]), np.searchsorted(false, 0, "right") - 2, -1
        )
        return DETPoints(
            false[kept] / false[-1], (true[-1] - true[kept]) / true[-1], thresholds[kept]
        )

    def without_rows(self) -> DETPoints:
        return DETPoints(np.full(1, math.nan), np.full(1, math.nan), np.full(1, math.inf))


class ConfusionAtThresholds(RankingMetric[ConfusionPoints]):
    """The weights of the four outcomes at each threshold, from the highest down.

    >>> ConfusionAtThresholds().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute().tps
    array([1., 1., 2., 2.])
    """

    sklearn = ("confusion_matrix_at_thresholds",)

    def formula(self, ranking: Ranking) -> ConfusionPoints:
        false, true, thresholds = at_thresholds(ranking)
        return ConfusionPoints(false[-1] - false, false, true[-1] - true, true, thresholds.copy())

    def without_rows(self) -> ConfusionPoints:
        return ConfusionPoints(*np.zeros((5, 0)))
