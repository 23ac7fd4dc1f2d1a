"""What your own metrics build on: base classes, and statistics with what formulas see of them."""

import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE
from streammetrics.core.access import own_options
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.kernels.compile import Array
from streammetrics.metrics.curves import RankingMetric
from streammetrics.metrics.labels import LabelMetric
from streammetrics.metrics.partitions import TableMetric
from streammetrics.metrics.rates import AveragedMetric
from streammetrics.metrics.regression import MeanOfRows, MomentsMetric
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Routes, Store
from streammetrics.statistics.class_counts import ClassCounts, Counts
from streammetrics.statistics.contingency import Confusions, Contingency, Crossing
from streammetrics.statistics.cross_entropy import CrossEntropy
from streammetrics.statistics.histogram import Ranking
from streammetrics.statistics.losses import AbsoluteError, SquaredError
from streammetrics.statistics.moments import Moments, Spread
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "AbsoluteError",
    "AveragedMetric",
    "Batch",
    "BoundedMetric",
    "ClassCounts",
    "Confusions",
    "Contingency",
    "Counts",
    "CrossEntropy",
    "Crossing",
    "LabelMetric",
    "MeanLoss",
    "Metric",
    "Moments",
    "MomentsMetric",
    "Ranking",
    "RankingMetric",
    "Routes",
    "Spread",
    "SquaredError",
    "Store",
    "Sums",
    "TableMetric",
]


class OwnLoss(Statistic):
    """The sum of a `MeanLoss`, by its name with its options. `code` tells namesakes apart."""

    name: str
    code: Any
    loss: Callable[[Array, Array], Any] = field(compare=False)
    key = "OwnLoss(key={name!r})"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}
    stageable = False

    @property
    def _width(self) -> str:
        return f"number of losses a row of {self.name}"

    @property
    def _term_name(self) -> str:
        return f"the loss of {self.name}"

    def term(self, y_true: Array, y_pred: Array) -> Any:
        return self.loss(y_true, y_pred)


class MeanLoss(MeanOfRows):
    """The weighted mean of a loss that each row has on its own.

    >>> class CubedError(MeanLoss):
    ...     def loss(self, y_true, y_pred):
    ...         return abs(y_true - y_pred) ** 3
    >>> CubedError().update([0, 0], [0, 2]).compute()
    4.0
    """

    @abstractmethod
    def loss(self, y_true: Array, y_pred: Array) -> Any:
        """A finite value for each row, or each row and output, of two read-only float64 arrays."""

    def statistics(self) -> tuple[Statistic, ...]:
        own = {name: x for name, x in own_options(self).items() if name != "multioutput"}
        text = json.dumps(own, sort_keys=True, default=lambda value: np.asarray(value).tolist())
        key = type(self).__name__ + (text if own else "")
        return (OwnLoss(key, getattr(self.loss, "__code__", None), self.loss),)
