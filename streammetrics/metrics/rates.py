"""Ratios that each class has against the rest, and their averages."""

import math
from collections.abc import Callable
from dataclasses import field
from numbers import Real
from typing import Any, Literal

import numpy as np

from streammetrics.core.intervals import wilson
from streammetrics.core.metric import slotwise
from streammetrics.core.results import SHARE
from streammetrics.kernels.compile import Array
from streammetrics.metrics.labels import SomeClassesMetric, bias_of_macro
from streammetrics.statistics.base import plain
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.label_counts import RowRatios
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "F1",
    "NPV",
    "Dice",
    "FBeta",
    "FalsePositiveRate",
    "Jaccard",
    "Precision",
    "Recall",
    "SelectionRate",
    "Sensitivity",
    "Specificity",
]


class AveragedMetric(SomeClassesMetric[float]):
    """A ratio that each class has against the rest.

    average: "binary" reports `pos_label` alone; "micro" pools the counts; "macro" and "weighted"
        average the classes that occur, equally or by their true weight; None gives an array.
        With `multilabel`, "samples" takes the ratio within each row and averages the rows.
    zero_division: what stands for 0 / 0: 0, 1 or NaN. "warn" is 0 with a warning.
    """

    average: Literal["binary", "micro", "macro", "weighted", "samples"] | None = "binary"
    zero_division: Literal["warn"] | float = "warn"
    takes_multilabel = True
    _warned_stand_in = 0.0

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("average", "binary", "micro", "macro", "weighted", "samples", None)
        if self.multilabel:
            self.require(
                "average", not self.is_binary(), '"macro" or the like with multilabel=True'
            )
        if self.classes is not None:
            by_class = self.average not in ("binary", "samples")
            self.require("average", by_class, '"macro", "micro", "weighted" or None with classes')
        if not (isinstance(self.zero_division, float) and math.isnan(self.zero_division)):
            self.require_one_of("zero_division", "warn", 0, 1, math.nan)

    def is_binary(self) -> bool:
        return self.average == "binary"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        """The numerator and the denominator for each class, both linear in the counts."""
        raise NotImplementedError

    def statistics(self) -> tuple[Statistic, ...]:
        if self.average != "samples":
            return super().statistics()
        tp, fp, fn, tn = np.eye(4)
        above, below = (tuple(x.tolist()) for x in self.ratio(Counts(tp, fp, fn, fp + tn, None)))
        return (RowRatios(self.threshold, above=above, below=below),)

    @slotwise
    def formula(self, counts: Counts | Sums) -> Any:
        if isinstance(counts, Sums):
            return self._mean_of_rows(*counts.mean)
        counts = counts.binary() if self.average == "binary" else self.chosen(counts)
        above, below = self.ratio(counts)
        if self.average is None:
            return self._divide(above, below)
        if self.average == "binary":
            return plain(self._divide(above[1:], below[1:])[0])
        present = (counts.support + counts.fp > 0) | (self.multilabel or self.classes is not None)
        if self.average == "micro":
            pooled = ((x * present).sum(axis=0, keepdims=True) for x in (above, below))
            return plain(self._divide(*pooled)[0])
        values = self._divide(above, np.where(present, below, math.nan))
        if self.average == "macro" and not math.isnan(values.sum()):
            return plain(values.sum(axis=0) / len(values))
        weights = defined = ~np.isnan(values)
        if self.average == "weighted":
            support = counts.support * defined
            weights = np.where(support.any(axis=0), support, defined)
        return plain(np.where(defined, values * weights, 0).sum(axis=0) / weights.sum(axis=0))

    def _divide(self, above: Array, below: Array) -> Array:
        values: Array = above / below
        if not below.all():
            values[below == 0] = self._stand_in("class")
        return values

    def _mean_of_rows(self, defined: Array, undefined: Array) -> Any:
        stand_in = self._stand_in("row") if undefined.any() else 0.0
        return plain(
            defined / (1 - undefined) if math.isnan(stand_in) else defined + undefined * stand_in
        )

    def _stand_in(self, what: str) -> float:
        if self.zero_division == "warn":
            return self.undefined(
                f"it is 0 / 0 for a {what}; see zero_division", self._warned_stand_in
            )
        return self.zero_division

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        bias = bias_of_macro(self.chosen(summaries[0]), row) if self.average == "macro" else 0.0
        return bias, bias

    def _wilson(
        self, share: Callable[[Counts], tuple[Array, Array]], counts: Counts, level: float
    ) -> tuple[Any, Any] | None:
        """The interval of a share of some rows, unless the classes are averaged."""
        if self.average is None:
            return wilson(*share(self.chosen(counts)), level)
        if self.average != "binary":
            return None
        above, below = share(counts.binary())
        return wilson(above[1], below[1], level)


class Proportion(AveragedMetric):
    """A ratio that, for one class, is a share of some rows."""

    value_range = SHARE

    def confidence(self, level: float, *summaries: Any) -> tuple[Any, Any] | None:
        return self._wilson(self.ratio, summaries[0], level)


class Precision(Proportion):
    """Share of the predicted positives that are positive: TP / (TP + FP).

    >>> Precision().update([0, 1, 1, 1], [1, 1, 0, 0]).compute()
    0.5
    """

    higher_is_better = True
    sklearn = ("precision_score",)
    torchmetrics = "Precision"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp, counts.tp + counts.fp


class Recall(Proportion):
    """Share of the actual positives that were predicted positive: TP / (TP + FN).

    >>> Recall().update([0, 1, 1], [1, 1, 0]).compute()
    0.5
    """

    higher_is_better = True
    sklearn = ("recall_score",)
    torchmetrics = "Recall"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp, counts.support


class Sensitivity(Recall):
    """Recall, under the name that goes with specificity: TP / (TP + FN).

    >>> Sensitivity().update([0, 1, 1], y_score=[0.9, 0.8, 0.3]).compute()
    0.5
    """


class Specificity(Proportion):
    """Share of the actual negatives that were predicted negative: TN / (TN + FP).

    >>> Specificity().update([0, 0, 0, 0, 1], [0, 0, 0, 1, 1]).compute()
    0.75
    """

    higher_is_better = True
    torchmetrics = "Specificity"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tn, counts.negatives


class FalsePositiveRate(Proportion):
    """Share of the actual negatives that were predicted positive: FP / (TN + FP).

    >>> FalsePositiveRate().update([0, 0, 0, 0, 1], [0, 0, 0, 1, 1]).compute()
    0.25
    """

    higher_is_better = False

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.fp, counts.negatives


class SelectionRate(Proportion):
    """Share of all rows that were predicted positive. Its gap between groups is demographic parity.

    >>> SelectionRate().update([0, 1, 1, 1], [0, 0, 0, 1]).compute()
    0.25
    """

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp + counts.fp, counts.support + counts.negatives


class F1(AveragedMetric):
    """Harmonic mean of precision and recall: 2 TP / (2 TP + FP + FN).

    >>> F1().update([0, 1, 1, 0], [1, 1, 0, 0]).compute()
    0.5
    """

    higher_is_better = True
    value_range = SHARE
    sklearn = ("f1_score",)
    torchmetrics = "F1Score"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return 2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn

    def confidence(self, level: float, *summaries: Any) -> tuple[Any, Any] | None:
        """F1 is 2 J / (1 + J), where Jaccard's J is a share of some rows."""
        ends = self._wilson(lambda x: (x.tp, x.support + x.fp), summaries[0], level)
        return ends and (2 * ends[0] / (1 + ends[0]), 2 * ends[1] / (1 + ends[1]))


class Dice(F1):
    """Overlap of predicted and true masks: 2 TP / (2 TP + FP + FN), which is F1 of their pixels.

    With `classes` or `multilabel` the average is "macro" unless it is set.

    zero_division: what stands for a class that neither mask has: 0, 1, or NaN, which averages
        leave out. "warn" is NaN with a warning.

    >>> Dice(classes=[1, 2]).update([[[0, 1], [2, 2]]], [[[1, 1], [2, 2]]]).compute()
    0.833333...
    """

    torchmetrics = "DiceScore"
    _warned_stand_in = math.nan

    def check_options(self) -> None:
        if self.average == "binary" and (self.multilabel or self.classes is not None):
            self.average = "macro"
        super().check_options()


class FBeta(AveragedMetric):
    """Harmonic mean of precision and recall, in which recall counts `beta` squared times.

    It is (1 + beta^2) TP / ((1 + beta^2) TP + beta^2 FN + FP).

    beta: above 1 the F-score favours recall, and below 1 precision.

    >>> FBeta(2).update([0, 1, 1], [1, 1, 1]).compute()
    0.909090...
    """

    beta: float = field(default=1.0, kw_only=False)
    higher_is_better = True
    value_range = SHARE
    sklearn = ("fbeta_score",)
    torchmetrics = "FBetaScore"

    def check_options(self) -> None:
        super().check_options()
        self.require("beta", isinstance(self.beta, Real) and self.beta >= 0, "at least 0")

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        square = float(self.beta) * float(self.beta)
        if math.isinf(square):
            return counts.tp, counts.support
        return (1 + square) * counts.tp, (1 + square) * counts.tp + square * counts.fn + counts.fp


class Jaccard(Proportion):
    """Intersection over union of the predicted and the actual positives: TP / (TP + FP + FN).

    >>> Jaccard().update([0, 1, 1], [0, 1, 0]).compute()
    0.5
    """

    higher_is_better = True
    sklearn = ("jaccard_score",)
    torchmetrics = "JaccardIndex"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp, counts.support + counts.fp


class NPV(Proportion):
    """Negative predictive value, the share of predicted negatives that are so: TN / (TN + FN).

    >>> NPV().update([0, 1, 1], [0, 1, 0]).compute()
    0.5
    """

    higher_is_better = True
    torchmetrics = "NegativePredictiveValue"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tn, counts.tn + counts.fn
