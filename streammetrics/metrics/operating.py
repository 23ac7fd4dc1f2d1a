"""What the highest scores catch, and at what price: numbers that are read off the ROC curve."""

import math
from collections.abc import Sequence
from dataclasses import field
from numbers import Real
from typing import Any, Literal

import numpy as np

from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.areas import AreaMetric
from streammetrics.metrics.curves import ROUNDING, at_least, at_thresholds
from streammetrics.statistics.histogram import Ranking

__all__ = ["EER", "FPRAtRecall", "Lift", "LogAUC", "RecallAtFPR"]


class ROCMetric(AreaMetric):
    """A number of the ROC curve that moves one way as positives rise above negatives.

    average: with more than two score columns or `multilabel`, "macro" and "weighted" average the
        classes that occur, equally or by their weight; "micro" pools them; None gives an array.
    """

    average: Literal["micro", "macro", "weighted"] | None = "macro"
    _needs_distributions = True

    def check_options(self) -> None:
        self.require_one_of("average", "micro", "macro", "weighted", None)

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        """The value, from the rates at each threshold. They rise from 0 to 1."""
        raise NotImplementedError

    def area(self, ranking: Ranking) -> float:
        if not (ranking.negatives and ranking.positives):
            return self.undefined(worded("{y_true} has only one class"))
        fpr, tpr = (np.append(0, x) / x[-1] for x in at_thresholds(ranking)[:2])
        base_rate = ranking.positives / (ranking.positives + ranking.negatives)
        return float(np.clip(self.of_curve(fpr, tpr, base_rate), *self.value_range))

    def limits(self, ranking: Ranking) -> tuple[float, float]:
        value = self.area(ranking)
        if ranking.exact or math.isnan(value):
            return value, value
        ends, most = [value, *map(self.area, ranking.extremes)], self.value_range[1]
        return max(0.0, min(ends) - ROUNDING * most), min(most, max(ends) + ROUNDING * most)

    def rows_behind(self, ranking: Ranking) -> float:
        """`weight_behind`, for one class against the rest."""
        return ranking.rarer

    def weight_behind(self, *summaries: Any) -> Any:
        return self._averaged(summaries[0], self.rows_behind)


class EER(ROCMetric):
    """Equal error rate: where the false positive rate meets the false negative rate.

    Between two thresholds, the ROC curve is taken as straight.

    >>> EER().update([0, 0, 0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]).compute()
    0.25
    """

    higher_is_better = False
    torchmetrics = "EER"

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        return np.interp(1, fpr + tpr, fpr)


class RecallAtFPR(ROCMetric):
    """The greatest recall of a threshold whose false positive rate is at most `max_fpr`.

    max_fpr: the share of the negatives that may be predicted positive, from 0 to 1.

    >>> RecallAtFPR(max_fpr=0.1).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    0.5
    """

    max_fpr: float = field(default=0.01, kw_only=False)
    torchmetrics = "SensitivityAtSpecificity"

    def check_options(self) -> None:
        super().check_options()
        self.require_share("max_fpr")

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        return tpr[fpr.searchsorted(self.max_fpr * (1 + ROUNDING), "right") - 1]

    def rows_behind(self, ranking: Ranking) -> float:
        return min(ranking.rarer, 2 * self.max_fpr * ranking.negatives)


class FPRAtRecall(ROCMetric):
    """The least false positive rate of a threshold whose recall is at least `min_recall`.

    min_recall: the least recall that a threshold must have, from 0 to 1.

    >>> FPRAtRecall(min_recall=0.95).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    0.5
    """

    min_recall: float = field(default=0.95, kw_only=False)
    higher_is_better = False
    torchmetrics = "SpecificityAtSensitivity"

    def check_options(self) -> None:
        super().check_options()
        self.require_share("min_recall")

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        return fpr[tpr.searchsorted(at_least(self.min_recall))]

    def rows_behind(self, ranking: Ranking) -> float:
        return min(ranking.rarer, 2 * (1 - self.min_recall) * ranking.positives)


class Lift(ROCMetric):
    """How many times as common positives are among the `top` scored rows as among all rows.

    top: that share of the rows, above 0 and at most 1. Rows that tie at the cut count in part.

    >>> Lift(top=0.25).update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute()
    2.0
    """

    top: float = field(default=0.1, kw_only=False)

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return 0.0, 1 / self.top

    def check_options(self) -> None:
        super().check_options()
        self.require("top", isinstance(self.top, Real) and 0 < self.top <= 1, "above 0, up to 1")

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        return np.interp(self.top, base_rate * tpr + (1 - base_rate) * fpr, tpr) / self.top

    def rows_behind(self, ranking: Ranking) -> float:
        return min(ranking.rarer, self.top * (ranking.positives + ranking.negatives))

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        """Where the top rows are nearly all of one class, resamples miss the other's."""

        def unseen(ranking: Ranking) -> Array:
            one_hit = np.divide(row, self.top * ranking.positives)
            hits, rows = self.area(ranking) / one_hit, self.top * ranking.mass.sum() / row
            return np.asarray(3 * one_hit / (1 + np.array([rows - hits, hits])) ** 2)

        over, under = self._averaged(summaries[0], unseen).T
        return over, under


class LogAUC(ROCMetric):
    """Mean height of the ROC curve over a logarithmic axis, which stresses the first hits.

    fpr_range: the false positive rates at which that axis begins and ends.

    >>> round(LogAUC().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute(), 6)
    0.5
    """

    fpr_range: Sequence[float] = (0.001, 0.1)
    torchmetrics = "LogAUC"

    def check_options(self) -> None:
        super().check_options()
        ends = np.asarray(self.fpr_range, np.float64)
        rising = ends.shape == (2,) and 0 < ends[0] < ends[1] <= 1
        self.require("fpr_range", rising, "two rising rates, above 0 and up to 1")
        self.fpr_range = tuple(ends.tolist())

    def of_curve(self, fpr: Array, tpr: Array, base_rate: float) -> Any:
        low, high = self.fpr_range
        inside = fpr.clip(low, high)
        k = np.flatnonzero(np.diff(inside))
        slope, run = np.diff(tpr)[k] / np.diff(fpr)[k], np.diff(inside)[k]
        areas = (tpr[k] - slope * fpr[k]) * np.log1p(run / inside[k]) + slope * run
        return areas.sum() / math.log(high / low)

    def rows_behind(self, ranking: Ranking) -> float:
        return min(ranking.rarer, 2 * self.fpr_range[0] * ranking.negatives)
