"""Summaries of a model's predictions that need no truth. Their states serve `drift`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.core.metric import Metric
from streammetrics.core.results import SHARE
from streammetrics.metrics.quantiles import Quantile
from streammetrics.roles import PREDICTIONS
from streammetrics.statistics.histogram import Rankings
from streammetrics.statistics.predictions import PredictedClasses, PredictionHistogram
from streammetrics.statistics.statistic import Statistic

__all__ = ["ClassShares", "PredictionQuantile"]


class PredictionQuantile(Quantile):
    """Quantile `q` of the scores or predicted values, or of each of their columns.

    of: the role of the predictions. Several logits a row are turned into probabilities, unless
        they are `multilabel`.

    >>> PredictionQuantile(0.5).update([[0.9, 0.1], [0.5, 0.5], [0.8, 0.2]]).compute()
    array([0.8, 0.2])
    """

    of: Literal["y_score", "y_logit", "y_pred"] = "y_score"
    takes_multilabel = True

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("of", *PREDICTIONS)

    def statistics(self) -> tuple[Statistic, ...]:
        return (self._histogram(PredictionHistogram, role=self.of),)

    def weight_behind(self, *summaries: Any) -> Any:
        weight, columns = super().weight_behind(*summaries), len(summaries[0])
        return weight if columns == 1 else np.tile(weight, columns)

    def three(self, columns: Rankings) -> Sequence[Any]:
        if len(columns) == 1:
            return super().three(columns)
        return list(np.stack([self._three_of(column) for column in columns], axis=1))


class ClassShares(Metric[dict[Label, float]]):
    """The share of the rows that each class is predicted for, by class.

    >>> ClassShares().update(["cat", "dog", "dog", "dog"]).compute()
    {'cat': 0.25, 'dog': 0.75}
    """

    value_range = SHARE

    def statistics(self) -> tuple[Statistic, ...]:
        return (PredictedClasses(),)

    def formula(self, weights: Mapping[Label, float]) -> dict[Label, float]:
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}
