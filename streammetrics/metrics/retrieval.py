"""Quality of the ranking within each query, as search and recommendation report it."""

import math
from collections.abc import Iterable
from dataclasses import field
from numbers import Real
from typing import Any, ClassVar, Literal, Self

from streammetrics.core.access import empty_like
from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import ANY, SHARE
from streammetrics.statistics.retrieval.statistics import PairOrders, QueryStatistic
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "DCG",
    "MAP",
    "MRR",
    "NDCG",
    "GroupAUC",
    "HitRate",
    "PrecisionAtK",
    "RPrecision",
    "RecallAtK",
]

_CUTOFFS = (1, 2, 3, 5, 10, 20, 50, 100)


class QueryMetric(Metric[float]):
    """A mean over queries: rows of matrices, lists, or the rows that share an id in `query=`.

    An item is relevant if its `y_true` is above 0, and was not retrieved if its score is -inf.

    contiguous: promises that the rows of each query are adjacent, so that memory stays flat.
    """

    contiguous: bool = False
    higher_is_better = True
    takes_multilabel = True
    value_range = SHARE
    _lack: ClassVar[str] = "no query has a relevant item"
    _graded: ClassVar[bool] = False

    def check_options(self) -> None:
        self.require("contiguous", self.contiguous in (False, True), "True or False")
        self.contiguous = bool(self.contiguous)
        fits = self._graded or self.pos_label in (None, 1)
        self.require("pos_label", fits, "1, as a truth above 0 is relevant")

    @slotwise
    def formula(self, sums: Sums) -> Any:
        return self.unless(sums.weight == 0, self._lack, sums.mean[0])


class RetrievalMetric(QueryMetric):
    """A measure of trec_eval.

    empty: a query with no relevant item scores "zero", or is left out by "skip".
    """

    empty: Literal["zero", "skip"] = "zero"
    _measure: ClassVar[str]

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("empty", "zero", "skip")

    def _statistic(self, k: int | None) -> tuple[Statistic, ...]:
        return (QueryStatistic(self._measure, k, self.empty == "skip", self.contiguous),)


class CutoffMetric(RetrievalMetric):
    """A measure of the first ranks.

    k: count only this many ranks; by default all.
    """

    k: int | None = field(default=None, kw_only=False)

    def check_options(self) -> None:
        super().check_options()
        if self.k is not None:
            self.require_count("k")

    def statistics(self) -> tuple[Statistic, ...]:
        return self._statistic(self.k)

    def at_cutoffs(self, cutoffs: Iterable[int] | None = None) -> dict[int, Self]:
        """An empty twin for each cut-off; by default for the usual ones below its own `k`."""
        if cutoffs is None:
            cutoffs = (k for k in _CUTOFFS if k < (self.k or math.inf))
        return {k: empty_like(self, k=k) for k in cutoffs}


class DCG(CutoffMetric):
    """Mean discounted cumulative gain: each item's relevance over the logarithm of its rank + 1.

    log_base: the base of the logarithm that discounts the ranks.

    >>> round(DCG().update([[0, 0, 4]], [[0.9, 0.5, 0.1]]).compute(), 6)
    2.0
    """

    log_base: float = 2
    sklearn = ("dcg_score",)
    value_range = ANY
    _measure = "dcg"
    _graded = True

    def check_options(self) -> None:
        super().check_options()
        self.require("log_base", isinstance(self.log_base, Real) and self.log_base > 1, "above 1")

    @slotwise
    def formula(self, sums: Sums) -> Any:
        return super().formula(sums) * math.log2(self.log_base)


class NDCG(CutoffMetric):
    """Mean of each query's discounted gain over that of its ideal order.

    >>> round(NDCG().update([0, 0, 4, 1], [0.9, 0.5, 0.1, 0.3], query=[7, 7, 7, 8]).compute(), 6)
    0.75
    """

    sklearn = ("ndcg_score",)
    torchmetrics = "RetrievalNormalizedDCG"
    _measure = "ndcg"
    _graded = True


class MRR(CutoffMetric):
    """Mean reciprocal rank: one over the rank of each query's first relevant item.

    >>> MRR().update([[0, 1, 1], [1, 0]], [[0.9, 0.5, 0.1], [0.7, 0.2]]).compute()
    0.75
    """

    torchmetrics = "RetrievalMRR"
    _measure = "rr"


class MAP(CutoffMetric):
    """Mean average precision: the precisions at a query's hits, over all its relevant items.

    >>> MAP(k=2).update([[0, 1, 1]], [[0.9, 0.5, 0.1]]).compute()
    0.25
    """

    torchmetrics = "RetrievalMAP"
    _measure = "ap"


class PrecisionAtK(CutoffMetric):
    """Mean share of the first k ranks that hold a relevant item; without k, of all retrieved.

    >>> PrecisionAtK(k=2).update([[0, 1, 1]], [[0.9, 0.5, 0.1]]).compute()
    0.5
    """

    torchmetrics = "RetrievalPrecision"
    _measure = "precision"


class RecallAtK(CutoffMetric):
    """Mean share of a query's relevant items that are among its first k.

    >>> RecallAtK(k=2).update([[0, 1, 1]], [[0.9, 0.5, 0.1]]).compute()
    0.5
    """

    torchmetrics = "RetrievalRecall"
    _measure = "recall"


class HitRate(CutoffMetric):
    """Share of the queries that have a relevant item among their first k.

    >>> HitRate(k=1).update([[0, 1], [1, 0]], [[0.9, 0.5], [0.7, 0.2]]).compute()
    0.5
    """

    torchmetrics = "RetrievalHitRate"
    _measure = "hit"


class RPrecision(RetrievalMetric):
    """Mean precision at rank R, for a query that has R relevant items.

    >>> RPrecision().update([[0, 1, 1]], [[0.9, 0.5, 0.1]]).compute()
    0.5
    """

    torchmetrics = "RetrievalRPrecision"
    _measure = "r_precision"

    def statistics(self) -> tuple[Statistic, ...]:
        return self._statistic(None)


class GroupAUC(QueryMetric):
    """Mean ROC AUC within each query or user. Those with items of one class only are left out.

    weighting: "queries" count alike, or each counts by its number of "rows".

    >>> GroupAUC().update([0, 1, 0, 1], [0.1, 0.5, 0.9, 0.3], query=["a", "a", "a", "b"]).compute()
    0.5
    """

    weighting: Literal["queries", "rows"] = "queries"
    torchmetrics = "RetrievalAUROC"
    _lack = "no query has both a relevant item and another"

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("weighting", "queries", "rows")

    def statistics(self) -> tuple[Statistic, ...]:
        return (PairOrders("auc", None, True, self.contiguous, self.weighting == "rows"),)
