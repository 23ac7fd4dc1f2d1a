"""Quality of the ranking within each row: its columns are labels."""

from streammetrics.core.metric import Metric
from streammetrics.core.results import POSITIVE, SHARE
from streammetrics.statistics import queries
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["CoverageError", "LabelRankingAveragePrecision", "LabelRankingLoss"]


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
