"""Quality of the ranking within each row: a row is a query, and its columns are the items."""

import math
from dataclasses import field
from numbers import Real

from streammetrics.core.metric import Metric
from streammetrics.core.results import POSITIVE, SHARE
from streammetrics.statistics import queries
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["DCG", "NDCG", "CoverageError", "LabelRankingAveragePrecision", "LabelRankingLoss"]


class GainMetric(Metric[float]):
    """A mean of discounted gains.

    k: count only this many ranks; by default all. Tied items share their ranks' discounts.
    """

    k: int | None = field(default=None, kw_only=False)
    higher_is_better = True
    takes_multilabel = True

    def check_options(self) -> None:
        if self.k is not None:
            self.require_count("k")


class DCG(GainMetric):
    """Mean discounted cumulative gain: each item's relevance over the logarithm of its rank + 1.

    log_base: the base of the logarithm that discounts the ranks.

    >>> round(DCG().update([[0, 0, 4]], [[0.9, 0.5, 0.1]]).compute(), 6)
    2.0
    """

    log_base: float = 2
    sklearn = ("dcg_score",)

    def check_options(self) -> None:
        super().check_options()
        self.require("log_base", isinstance(self.log_base, Real) and self.log_base > 1, "above 1")

    def statistics(self) -> tuple[Statistic, ...]:
        return (queries.Gains(self.k, normalized=False),)

    def formula(self, gains: Sums) -> float:
        return float(gains.mean[0] * math.log2(self.log_base))


class NDCG(GainMetric):
    """Mean of each row's discounted gain over that of its ideal order; 0 if nothing is relevant.

    >>> round(NDCG().update([[0, 0, 4]], [[0.9, 0.5, 0.1]]).compute(), 6)
    0.5
    """

    sklearn = ("ndcg_score",)
    torchmetrics = "RetrievalNormalizedDCG"
    value_range = SHARE

    def statistics(self) -> tuple[Statistic, ...]:
        return (queries.Gains(self.k, normalized=True),)

    def formula(self, gains: Sums) -> float:
        return float(gains.mean[0])


class LabelOrderMetric(Metric[float]):
    """A mean over rows of 0 and 1, with a score for each label."""

    takes_multilabel = True

    def statistics(self) -> tuple[Statistic, ...]:
        return (queries.LabelOrders(),)


class CoverageError(LabelOrderMetric):
    """Mean number of top-scored labels that it takes to include all the true ones.

    >>> CoverageError().update([[1, 0, 1]], [[0.9, 0.5, 0.1]]).compute()
    3.0
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("coverage_error",)
    torchmetrics = "MultilabelCoverageError"

    def formula(self, orders: Sums) -> float:
        return float(orders.mean[queries.COVERAGE])


class LabelRankingAveragePrecision(LabelOrderMetric):
    """Mean of each row's average precision; a row without a true label scores 1.

    >>> LabelRankingAveragePrecision().update([[0, 1, 0]], [[0.9, 0.5, 0.1]]).compute()
    0.5
    """

    higher_is_better = True
    value_range = SHARE
    sklearn = ("label_ranking_average_precision_score",)
    torchmetrics = "MultilabelRankingAveragePrecision"

    def formula(self, orders: Sums) -> float:
        return float(orders.mean[queries.PRECISION] + orders.mean[queries.NO_POSITIVE])


class LabelRankingLoss(LabelOrderMetric):
    """Mean share of a row's pairs of a true and a false label that are tied or out of order.

    >>> LabelRankingLoss().update([[0, 1, 0]], [[0.9, 0.5, 0.1]]).compute()
    0.5
    """

    higher_is_better = False
    value_range = SHARE
    sklearn = ("label_ranking_loss",)
    torchmetrics = "MultilabelRankingLoss"

    def formula(self, orders: Sums) -> float:
        return float(orders.mean[queries.MISORDERED])
