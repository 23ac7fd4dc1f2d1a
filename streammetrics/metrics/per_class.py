"""Precision, recall and F-score side by side."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from streammetrics.core.help import explain_options
from streammetrics.core.results import POSITIVE, SHARE, flat
from streammetrics.metrics.labels import SomeClassesMetric, bias_of_macro
from streammetrics.metrics.rates import FBeta, Precision, Recall
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["ClassificationReport", "PrecisionRecallFScore"]

_COLUMNS = ("precision", "recall", "f1-score", "support")
_SCORES = np.array([1, 1, 1, 0])  # Which of those are scores.


class ClassScores(NamedTuple):
    precision: Any
    recall: Any
    fscore: Any
    support: Any


class PrecisionRecallFScore(SomeClassesMetric[ClassScores]):
    """Precision, recall, F-score and true weight of each class, or their averages.

    >>> PrecisionRecallFScore().update([0, 1, 1], [0, 0, 1]).compute().recall
    array([1. , 0.5])
    """

    beta: float = 1.0
    average: Literal["binary", "micro", "macro", "weighted", "samples"] | None = None
    zero_division: Literal["warn"] | float = "warn"
    sklearn = ("precision_recall_fscore_support",)
    takes_multilabel = True
    value_range = SHARE
    field_ranges: ClassVar = {"support": POSITIVE}

    @cached_property
    def _parts(self) -> tuple[Precision, Recall, FBeta]:
        names = ("average", "zero_division", "threshold", "multilabel", "classes")
        options = {name: getattr(self, name) for name in names}
        return Precision(**options), Recall(**options), FBeta(self.beta, **options)

    def is_binary(self) -> bool:
        return self.average == "binary"

    def statistics(self) -> tuple[Statistic, ...]:
        return (*super().statistics(), *(part.statistics()[0] for part in self._parts))

    def formula(self, counts: Counts, *summaries: Counts | Sums) -> ClassScores:
        precision, recall, fscore = (
            part.formula(summary) for part, summary in zip(self._parts, summaries, strict=True)
        )
        counts = self.chosen(counts)
        support = counts.binary().support[1] if self.is_binary() else counts.support.sum()
        return ClassScores(
            precision, recall, fscore, float(support) if self.average else counts.support
        )

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        bias = (
            bias_of_macro(self.chosen(summaries[0]), row) * _SCORES
            if self.average == "macro"
            else 0.0
        )
        return bias, bias

    def without_rows(self) -> ClassScores:
        return ClassScores(*[math.nan] * 4)


class ClassificationReport(SomeClassesMetric[dict[str, Any]]):
    """Scores of each class and their averages, as scikit-learn's report with `output_dict=True`.

    >>> report = ClassificationReport().update(["a", "b", "b"], ["a", "a", "b"]).compute()
    >>> list(report), report["b"]["recall"]
    (['a', 'b', 'accuracy', 'macro avg', 'weighted avg'], 0.5)
    """

    zero_division: Literal["warn"] | float = "warn"
    sklearn = ("classification_report",)
    takes_multilabel = True
    value_range = SHARE
    field_ranges: ClassVar = {"support": POSITIVE}

    @cached_property
    def _lines(self) -> dict[str | None, PrecisionRecallFScore]:
        names = ("zero_division", "threshold", "multilabel", "classes")
        options = {name: getattr(self, name) for name in names}
        averages: Any = [None, "micro", "macro", "weighted"]
        averages += ["samples"] * (self.multilabel and self.classes is None)
        return {average: PrecisionRecallFScore(average=average, **options) for average in averages}

    def statistics(self) -> tuple[Statistic, ...]:
        by_row = self._lines.get("samples") or self._lines[None]
        return by_row.statistics()

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        lines = self.formula(*summaries)
        macro = bias_of_macro(self.chosen(summaries[0]), row) * _SCORES
        bias = flat(
            {name: macro if name == "macro avg" else 0 * flat(lines[name]) for name in lines}
        )
        return bias, bias

    def without_rows(self) -> dict[str, Any]:
        return {}

    def formula(self, counts: Counts, *by_row: Counts | Sums) -> dict[str, Any]:
        totals: dict[Any, Any] = {}
        labels = self.chosen(counts).labels
        for average, line in self._lines.items():
            if average == "micro" and not self.multilabel and {*counts.labels} <= {*labels}:
                totals["accuracy"] = float(counts.tp.sum() / counts.support.sum())
                continue
            scores = line.formula(counts, *(by_row if average == "samples" else [counts] * 3))
            if average is None:
                names = self._settings.named(labels)
                rows = zip(names, *(column.tolist() for column in scores), strict=True)
            else:
                totals[f"{average} avg"] = dict(zip(_COLUMNS, scores, strict=True))
        # A class called "accuracy" is quoted, so that the total does not overwrite it.
        classes = {
            repr(label) if label in totals else str(label): dict(zip(_COLUMNS, row, strict=True))
            for label, *row in rows
        }
        return classes | totals


explain_options(PrecisionRecallFScore, FBeta)
explain_options(ClassificationReport, FBeta)
