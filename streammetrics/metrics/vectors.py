"""How alike two vectors are, such as embeddings or distributions. Each row has one of each."""

import math
from typing import Any

import numpy as np

from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SIGNED
from streammetrics.statistics.base import plain
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums
from streammetrics.statistics.vectors import Cosines, MixtureEntropies, RelativeEntropies

__all__ = ["CosineSimilarity", "JensenShannonDivergence", "KLDivergence"]


class VectorMetric(Metric[float]):
    """The mean of a value that each row's two vectors have."""

    @slotwise
    def formula(self, sums: Sums) -> Any:
        return plain(np.clip(sums.mean[0], *self.value_range))


class CosineSimilarity(VectorMetric):
    """Mean cosine of the angle between the rows of `y_true` and `y_pred`; 0 for a row of zeros.

    >>> CosineSimilarity().update([[1, 0], [0, 2]], [[3, 0], [1, 0]]).compute()
    0.5
    """

    higher_is_better = True
    value_range = SIGNED
    torchmetrics = "CosineSimilarity"

    def statistics(self) -> tuple[Statistic, ...]:
        return (Cosines(),)


class KLDivergence(VectorMetric):
    """Mean over rows of sum(y_true log(y_true / y_pred)), once each row is scaled to sum to 1.

    >>> round(KLDivergence().update([[1, 0]], [[0.5, 0.5]]).compute(), 6)
    0.693147
    """

    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "KLDivergence"

    def statistics(self) -> tuple[Statistic, ...]:
        return (RelativeEntropies(),)


class JensenShannonDivergence(VectorMetric):
    """Mean KL divergence of a row's two distributions from their average, in nats.

    >>> round(JensenShannonDivergence().update([[1, 0]], [[0, 1]]).compute(), 6)
    0.693147
    """

    higher_is_better = False
    value_range = (0.0, math.log(2))
    torchmetrics = "JensenShannonDivergence"

    def statistics(self) -> tuple[Statistic, ...]:
        return (MixtureEntropies(),)
