"""Agreement of predicted classes with true ones."""

import math
from numbers import Real
from typing import Any, Literal

import numpy as np

from streammetrics.core.metric import Metric
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Statistic
from streammetrics.statistics.class_counts import ClassCounts, Counts
from streammetrics.statistics.contingency import Confusions

__all__ = [
    "F1",
    "Accuracy",
    "BalancedAccuracy",
    "ConfusionMatrix",
    "ErrorRate",
    "FalsePositiveRate",
    "Precision",
    "Recall",
    "Sensitivity",
    "Specificity",
]


class LabelMetric(Metric):
    """A metric of predicted labels, which it can also derive from scores.

    threshold: a single score predicts the positive class from this value up (0.5 by default). For
        logits it is a probability too. If set, it takes scores in preference to `y_pred`.
    """

    threshold: float | None = None

    def check_options(self) -> None:
        if self.threshold is not None:
            number = isinstance(self.threshold, Real) and not math.isnan(self.threshold)
            self.require("threshold", number, "a number")
            self.threshold = float(self.threshold)

    def statistics(self) -> tuple[Statistic, ...]:
        return (ClassCounts(self.threshold),)


class ConfusionMatrix(LabelMetric):
    """Weight of each true class (rows) and predicted class (columns), in the order of `labels`.

    normalize: divide by the totals of "true" classes, of "pred" classes, or of "all".

    >>> ConfusionMatrix().update(["a", "b", "b"], ["a", "a", "b"]).compute()
    array([[1, 0],
           [1, 1]])
    """

    normalize: Literal["true", "pred", "all"] | None = None

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("normalize", None, "true", "pred", "all")

    def statistics(self) -> tuple[Statistic, ...]:
        return (Confusions(self.threshold),)

    def formula(self, matrix: Array) -> Any:
        if self.normalize is None:
            whole = matrix.astype(np.int64)
            return whole if (whole == matrix).all() else matrix
        axis = {"true": 1, "pred": 0, "all": None}[self.normalize]
        return np.nan_to_num(matrix / matrix.sum(axis, keepdims=True))

    def without_rows(self) -> Array:
        return np.zeros((len(self.labels),) * 2, np.int64)


class Accuracy(LabelMetric):
    """Share of the rows that were predicted right, or with `normalize=False` their weight.

    >>> Accuracy().update([0, 1, 2, 2], [0, 1, 2, 1]).compute()
    0.75
    """

    normalize: bool = True
    higher_is_better = True

    def formula(self, counts: Counts) -> float:
        return float(counts.tp.sum() / (counts.support.sum() if self.normalize else 1))


class ErrorRate(LabelMetric):
    """Share of the rows that were predicted wrong, or with `normalize=False` their weight.

    >>> ErrorRate().update([0, 1, 2, 2], [0, 1, 2, 1]).compute()
    0.25
    """

    normalize: bool = True
    higher_is_better = False

    def formula(self, counts: Counts) -> float:
        return float(counts.fn.sum() / (counts.support.sum() if self.normalize else 1))


class BalancedAccuracy(LabelMetric):
    """Mean recall of the classes that occur in the truth; `adjusted` makes chance score 0.

    >>> BalancedAccuracy().update([0, 0, 1], [0, 1, 1]).compute()
    0.75
    """

    adjusted: bool = False
    higher_is_better = True

    def formula(self, counts: Counts) -> float:
        recalls = (counts.tp / counts.support)[counts.support > 0]
        if not self.adjusted:
            return float(recalls.mean())
        if len(recalls) < 2:
            return self.undefined("y_true has only one class")
        chance = 1 / len(recalls)
        return float((recalls.mean() - chance) / (1 - chance))


class AveragedMetric(LabelMetric):
    """A ratio that each class has against the rest.

    average: "binary" reports `pos_label` alone; "micro" pools the counts; "macro" and "weighted"
        average the classes that occur, equally or by their true weight; None gives an array.
    zero_division: what stands for 0 / 0: 0, 1 or NaN. "warn" is 0 with a warning.
    """

    average: Literal["binary", "micro", "macro", "weighted"] | None = "binary"
    zero_division: Literal["warn"] | float = "warn"

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("average", "binary", "micro", "macro", "weighted", None)
        if not (isinstance(self.zero_division, float) and math.isnan(self.zero_division)):
            self.require_one_of("zero_division", "warn", 0, 1, math.nan)

    def is_binary(self) -> bool:
        return self.average == "binary"

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        """The numerator and the denominator for each class."""
        raise NotImplementedError

    def formula(self, counts: Counts) -> Any:
        if self.average == "binary":
            counts = counts.binary()
        above, below = self.ratio(counts)
        if self.average is None:
            return self._divide(above, below)
        if self.average == "binary":
            return float(self._divide(above[1:], below[1:])[0])
        present = counts.support + counts.fp > 0
        above, below = above[present], below[present]
        if self.average == "micro":
            return float(self._divide(above.sum(keepdims=True), below.sum(keepdims=True))[0])
        values = self._divide(above, below)
        defined = ~np.isnan(values)
        if not defined.any():
            return math.nan
        weights = counts.support[present][defined]
        weighted = self.average == "weighted" and weights.any()
        return float(np.average(values[defined], weights=weights if weighted else None))

    def _divide(self, above: Array, below: Array) -> Array:
        values: Array = above / below
        if not below.all():
            stand_in = self.zero_division
            if stand_in == "warn":
                stand_in = self.undefined("it is 0 / 0 for a class; see zero_division", 0.0)
            values[below == 0] = stand_in
        return values


class Precision(AveragedMetric):
    """Share of the predicted positives that are positive: TP / (TP + FP).

    >>> Precision().update([0, 1, 1, 1], [1, 1, 0, 0]).compute()
    0.5
    """

    higher_is_better = True

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp, counts.tp + counts.fp


class Recall(AveragedMetric):
    """Share of the actual positives that were predicted positive: TP / (TP + FN).

    >>> Recall().update([0, 1, 1], [1, 1, 0]).compute()
    0.5
    """

    higher_is_better = True

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tp, counts.support


class Sensitivity(Recall):
    """Recall, under the name that goes with specificity.

    >>> Sensitivity().update([0, 1, 1], y_score=[0.9, 0.8, 0.3]).compute()
    0.5
    """


class Specificity(AveragedMetric):
    """Share of the actual negatives that were predicted negative: TN / (TN + FP).

    >>> Specificity().update([0, 0, 0, 0, 1], [0, 0, 0, 1, 1]).compute()
    0.75
    """

    higher_is_better = True

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.tn, counts.negatives


class FalsePositiveRate(AveragedMetric):
    """Share of the actual negatives that were predicted positive: FP / (TN + FP).

    >>> FalsePositiveRate().update([0, 0, 0, 0, 1], [0, 0, 0, 1, 1]).compute()
    0.25
    """

    higher_is_better = False

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return counts.fp, counts.negatives


class F1(AveragedMetric):
    """Harmonic mean of precision and recall: 2 TP / (2 TP + FP + FN).

    >>> F1().update([0, 1, 1, 0], [1, 1, 0, 0]).compute()
    0.5
    """

    higher_is_better = True

    def ratio(self, counts: Counts) -> tuple[Array, Array]:
        return 2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn
