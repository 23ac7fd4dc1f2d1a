"""Agreement of predicted classes with true ones, beyond what chance would give."""

import math
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import slotwise
from streammetrics.core.results import POSITIVE, SHARE, SIGNED
from streammetrics.errors import worded
from streammetrics.metrics.labels import LabelMetric
from streammetrics.statistics.base import plain
from streammetrics.statistics.class_counts import Counts, others
from streammetrics.statistics.contingency import GradePairs, Grades
from streammetrics.statistics.statistic import Statistic

__all__ = ["MCC", "CohenKappa", "LikelihoodRatios"]


class Ratios(NamedTuple):
    positive: float
    negative: float


class MCC(LabelMetric[float]):
    """Matthews correlation of true and predicted classes; 0 if either has only one.

    For two classes it is (TP TN - FP FN) / sqrt((TP + FP) (TP + FN) (TN + FP) (TN + FN)).

    >>> MCC().update([0, 0, 1, 1], [0, 1, 0, 1]).compute()
    0.0
    """

    higher_is_better = True
    value_range = SIGNED
    sklearn = ("matthews_corrcoef",)
    torchmetrics = "MatthewsCorrCoef"

    @slotwise
    def formula(self, counts: Counts) -> Any:
        total, predicted = counts.support.sum(axis=0), counts.predicted
        tp, fp, fn, tn = (x / total for x in (counts.tp, counts.fp, counts.fn, counts.tn))
        true_spread = (counts.support / total * (counts.negatives / total)).sum(axis=0)
        spread = (predicted / total * (others(predicted) / total)).sum(axis=0)
        scale, agreement = np.sqrt(true_spread * spread), (tp * tn - fp * fn).sum(axis=0)
        return plain(np.where(scale, np.clip(agreement / scale, -1, 1), 0))


class WithStandIn(LabelMetric[Result]):
    """A metric that some counts leave undefined.

    replace_undefined_by: what stands for an undefined value, with a warning.
    """

    replace_undefined_by: float = math.nan

    def check_options(self) -> None:
        super().check_options()
        self.require(
            "replace_undefined_by", isinstance(self.replace_undefined_by, Real), "a number"
        )

    def replaced(self, reason: str) -> float:
        return self.undefined(reason, float(self.replace_undefined_by))


class CohenKappa(WithStandIn[float]):
    """Cohen's kappa: one less the disagreement as a share of that expected by chance.

    weights: "linear" or "quadratic" in the distance between grades. Integer grades keep their
        distances; those in `labels=`, which text grades need, are a step apart.

    >>> round(CohenKappa(weights="quadratic").update([0, 1, 4, 4], [1, 1, 4, 0]).compute(), 6)
    0.291667
    """

    weights: Literal["linear", "quadratic"] | None = None
    higher_is_better = True
    value_range = SIGNED
    sklearn = ("cohen_kappa_score",)
    torchmetrics = "CohenKappa"

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("weights", None, "linear", "quadratic")

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return SHARE

    def statistics(self) -> tuple[Statistic, ...]:
        return (GradePairs(self.threshold),) if self.weights else super().statistics()

    def formula(self, counts: Counts | Grades) -> float:
        if isinstance(counts, Grades):
            observed, expected = self._distances(counts)
        else:
            observed = counts.fn.sum()
            expected = counts.support / counts.support.sum() @ others(counts.predicted)[:-1]
        if not expected > 0:
            return self.replaced(worded("{y_true} and {y_pred} have only one class"))
        return float(1 - observed / expected)

    def _distances(self, table: Grades) -> tuple[float, float]:
        grades, total = table.grades, table.cells.sum()
        true, guess = (
            np.bincount(x, table.cells, len(grades)) for x in (table.rows, table.columns)
        )
        gaps = np.abs(grades[table.rows] - grades[table.columns])
        observed = math.fsum(
            (table.cells * (gaps if self.weights == "linear" else gaps**2)).tolist()
        )
        if not observed and len(table.cells) < 2:
            return 0.0, 0.0
        if self.weights == "linear":
            below = np.cumsum([true, guess], axis=1)[:, :-1]
            above = np.cumsum([true[::-1], guess[::-1]], axis=1)[:, -2::-1]
            return observed, np.diff(grades) @ (below / total * above[::-1]).sum(axis=0)
        a, b = true @ grades / total, guess @ grades / total
        return observed, true @ (grades - a) ** 2 + guess @ (grades - b) ** 2 + total * (a - b) ** 2


class LikelihoodRatios(WithStandIn[Ratios]):
    """How a positive and a negative prediction multiply the odds: TPR / FPR and FNR / TNR.

    >>> LikelihoodRatios().update([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]).compute()
    Ratios(positive=4.0, negative=0.0)
    """

    sklearn = ("class_likelihood_ratios",)
    value_range = POSITIVE

    def is_binary(self) -> bool:
        return True

    def formula(self, counts: Counts) -> Ratios:
        counts = counts.binary()
        (tn, tp), fp, fn = counts.tp.tolist(), float(counts.fp[1]), float(counts.fn[1])
        if not tp + fn:
            return Ratios(*[self.replaced(worded("{y_true} has no positive row"))] * 2)
        odds = (tn + fp) / (tp + fn)
        return Ratios(
            tp / fp * odds if fp else self.replaced("there is no false positive"),
            fn / tn * odds if tn else self.replaced("there is no true negative"),
        )

    def without_rows(self) -> Ratios:
        return Ratios(math.nan, math.nan)
