"""Agreement of predicted classes with true ones."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.batch.settings import label_list
from streammetrics.core.accumulator import Result
from streammetrics.core.intervals import wilson
from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SHARE, SIGNED
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Context, plain
from streammetrics.statistics.class_counts import ClassCounts, Counts
from streammetrics.statistics.contingency import Confusions
from streammetrics.statistics.label_counts import LabelCounts, RowMatches
from streammetrics.statistics.matches import Matches
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "Accuracy",
    "BalancedAccuracy",
    "ConfusionMatrix",
    "ErrorRate",
    "HammingLoss",
    "MultilabelConfusionMatrix",
]


class LabelMetric(Metric[Result]):
    """A metric of predicted labels, which it can also derive from scores.

    threshold: a single score predicts the positive class from this value up (0.5 by default). For
        logits it is a probability too. If set, it takes scores in preference to `y_pred`, and
        predictions that come in order are scores.
    """

    threshold: float | None = None

    def check_options(self) -> None:
        if self.threshold is not None:
            number = isinstance(self.threshold, Real) and not math.isnan(self.threshold)
            self.require("threshold", number, "a number")
            self.threshold = float(self.threshold)

    def statistics(self) -> tuple[Statistic, ...]:
        return ((LabelCounts if self.multilabel else ClassCounts)(self.threshold),)


class SomeClassesMetric(LabelMetric[Result]):
    """A metric that can report on some of the classes.

    classes: report on and average over these alone, as scikit-learn's `labels` does. The rows of
        other classes still count, as false positives of these.
    """

    classes: Sequence[Label] | np.ndarray | None = None

    def check_options(self) -> None:
        super().check_options()
        if self.classes is None:
            return
        declared = self._settings.labels or ()
        by_name = dict(zip(self._settings.named(declared), declared, strict=True))
        given = label_list("classes", self.classes)
        self.classes = tuple(x if x in declared else by_name.get(x, x) for x in given)
        known = not declared or {*self.classes} <= {*declared}
        self.require("classes", known, "among the labels or class_names")
        counted = self.multilabel or self.ignore_index not in self.classes
        self.require("classes", counted, "others than ignore_index")

    def chosen(self, counts: Counts) -> Counts:
        return counts if self.classes is None else counts.only(tuple(self.classes))

    def _entry_names(self, context: Context) -> list[Label]:
        return context.names if self.classes is None else self._settings.named(self.classes)


def bias_of_macro(counts: Counts, row: float) -> float:
    """How far an even average of the classes may be from that of a population with more classes.

    Classes of at most one row are the sign of unseen ones. In simulations of 10 to 1,000 classes,
    the bias of a macro F1 was up to a fifth of their share.
    """
    support = counts.support[counts.support + counts.fp > 0]
    return float(np.count_nonzero(support < 1.5 * row) / max(len(support), 1) / 4)


def whole_if_possible(weights: Array) -> Array:
    """Counts as integers, unless weights have made them fractional or too large."""
    whole = weights.astype(np.int64)
    return whole if (whole == weights).all() else weights


def _two_by_two(counts: Counts) -> Array:
    return np.stack([counts.tn, counts.fp, counts.fn, counts.tp], axis=1).reshape(-1, 2, 2)


class ConfusionMatrix(LabelMetric[Array]):
    """Weight of each true class (rows) and predicted class (columns), in the order of `labels`.

    With `multilabel` it gives a 2 x 2 matrix for each label.

    normalize: divide by the totals of "true" classes, of "pred" classes, or of "all".

    >>> ConfusionMatrix().update(["a", "b", "b"], ["a", "a", "b"]).compute()
    array([[1, 0],
           [1, 1]])
    """

    normalize: Literal["true", "pred", "all"] | None = None
    sklearn = ("confusion_matrix",)
    torchmetrics = "ConfusionMatrix"
    takes_multilabel = True

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return SHARE if self.normalize else POSITIVE

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("normalize", None, "true", "pred", "all")

    def statistics(self) -> tuple[Statistic, ...]:
        return super().statistics() if self.multilabel else (Confusions(self.threshold),)

    def formula(self, counts: Array | Counts) -> Any:
        matrix = _two_by_two(counts) if isinstance(counts, Counts) else counts
        if self.normalize is None:
            return whole_if_possible(matrix)
        axis = {"true": (-1,), "pred": (-2,), "all": (-2, -1)}[self.normalize]
        return np.nan_to_num(matrix / matrix.sum(axis, keepdims=True))

    def without_rows(self) -> Array:
        size = len(self.labels)
        return np.zeros((size, 2, 2) if self.multilabel else (size, size), np.int64)


class MultilabelConfusionMatrix(SomeClassesMetric[Array]):
    """[[TN, FP], [FN, TP]] of each class against the rest, in the order of `labels`.

    >>> MultilabelConfusionMatrix().update([0, 1, 2], [0, 2, 2]).compute()[2].tolist()
    [[1, 1], [0, 1]]
    """

    sklearn = ("multilabel_confusion_matrix",)
    torchmetrics = "StatScores"
    takes_multilabel = True
    value_range = POSITIVE

    def formula(self, counts: Counts) -> Array:
        return whole_if_possible(_two_by_two(self.chosen(counts)))

    def without_rows(self) -> Array:
        return np.zeros(
            (len(self.labels if self.classes is None else self.classes), 2, 2), np.int64
        )


class WholeRowMetric(LabelMetric[float]):
    """A share of the rows.

    normalize: if false, give the weight of those rows in place of their share.
    """

    normalize: bool = True
    takes_multilabel = True

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return SHARE if self.normalize else POSITIVE

    def statistics(self) -> tuple[Statistic, ...]:
        return ((RowMatches if self.multilabel else Matches)(self.threshold),)

    def right_and_wrong(self, rows: Counts | Sums) -> Array:
        both = rows.total if isinstance(rows, Sums) else np.array([rows.tp, rows.fn]).sum(axis=1)
        return both / both.sum(axis=0) if self.normalize else both

    def confidence(self, level: float, *summaries: Any) -> tuple[Any, Any]:
        (rows,) = summaries
        total = rows.weight if isinstance(rows, Sums) else rows.support.sum()
        scale = 1 if self.normalize else float(total)
        low, high = wilson(np.rint(self.formula(rows) / scale * total), total, level)
        return low * scale, high * scale


class Accuracy(WholeRowMetric):
    """Share of the rows that were predicted right. A multilabel row needs all its labels right.

    >>> Accuracy().update([0, 1, 2, 2], [0, 1, 2, 1]).compute()
    0.75
    """

    higher_is_better = True
    sklearn = ("accuracy_score",)
    torchmetrics = "Accuracy"

    @slotwise
    def formula(self, rows: Counts | Sums) -> Any:
        return plain(self.right_and_wrong(rows)[0])


class ErrorRate(WholeRowMetric):
    """Share of the rows that were predicted wrong. A multilabel row is wrong if any label is.

    >>> ErrorRate().update([0, 1, 2, 2], [0, 1, 2, 1]).compute()
    0.25
    """

    higher_is_better = False
    sklearn = ("zero_one_loss",)

    @slotwise
    def formula(self, rows: Counts | Sums) -> Any:
        return plain(self.right_and_wrong(rows)[1])


class HammingLoss(LabelMetric[float]):
    """Share of the labels that were predicted wrong.

    >>> HammingLoss(multilabel=True).update([[0, 1], [1, 1]], [[0, 1], [0, 1]]).compute()
    0.25
    """

    higher_is_better = False
    value_range = SHARE
    sklearn = ("hamming_loss",)
    torchmetrics = "HammingDistance"
    takes_multilabel = True

    def statistics(self) -> tuple[Statistic, ...]:
        return super().statistics() if self.multilabel else (Matches(self.threshold),)

    def confidence(self, level: float, *summaries: Any) -> tuple[Any, Any] | None:
        (rows,) = summaries
        return None if self.multilabel else wilson(rows.fn.sum(), rows.support.sum(), level)

    @slotwise
    def formula(self, counts: Counts) -> Any:
        wrong, total = counts.fn, counts.support
        if self.multilabel:
            wrong, total = wrong + counts.fp, total + counts.negatives
        return plain(wrong.sum(axis=0) / total.sum(axis=0))


class BalancedAccuracy(LabelMetric[float]):
    """Mean recall of the classes that occur in the truth.

    adjusted: rescale it so that chance, which is 1 / classes, scores 0.

    >>> BalancedAccuracy().update([0, 0, 1], [0, 1, 1]).compute()
    0.75
    """

    adjusted: bool = False
    higher_is_better = True
    sklearn = ("balanced_accuracy_score",)

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return SIGNED if self.adjusted else SHARE

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        bias = bias_of_macro(summaries[0], row)
        return bias, bias

    @slotwise
    def formula(self, counts: Counts) -> Any:
        occurs = counts.support > 0
        classes = occurs.sum(axis=0)
        recall = np.where(occurs, counts.tp / counts.support, 0).sum(axis=0) / classes
        if not self.adjusted:
            return plain(recall)
        gain = (recall - 1 / classes) / (1 - 1 / classes)
        return self.unless(classes < 2, worded("{y_true} has only one class"), gain)
