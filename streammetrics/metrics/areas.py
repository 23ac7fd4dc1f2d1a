"""Areas under the ROC and the precision-recall curve, for two classes or many."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from streammetrics.core.intervals import Scatter
from streammetrics.core.redrawing import Tables
from streammetrics.core.results import SHARE
from streammetrics.core.state import State
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.binned import CheckedMetric
from streammetrics.metrics.curves import ROUNDING
from streammetrics.statistics import queries
from streammetrics.statistics.histogram import Ranking, Rankings, ScoreHistogram
from streammetrics.statistics.histogram.columns import MOST_PAIRED
from streammetrics.statistics.histogram.pieces import areas_of
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["ROCAUC", "AveragePrecision"]


def _around(estimate: float, low: float, high: float) -> tuple[float, float]:
    low, high = min(float(low), estimate), max(float(high), estimate)
    return max(0.0, low - ROUNDING), min(1.0, high + ROUNDING)


class AreaMetric(CheckedMetric[float]):
    """An area that each class has against the rest.

    average: with more than two score columns or `multilabel`, "macro" and "weighted" average the
        classes that occur, equally or by their weight; "micro" pools them; None gives an array.
        With `multilabel`, "samples" takes the area within each row and averages the rows.
    """

    average: Literal["micro", "macro", "weighted", "samples"] | None = "macro"
    higher_is_better = True
    value_range = SHARE
    takes_multilabel = True

    def check_options(self) -> None:
        self.require_one_of("average", "micro", "macro", "weighted", "samples", None)

    def statistics(self) -> tuple[Statistic, ...]:
        if self.average == "samples":
            return (queries.LabelOrders(),)
        return (self._histogram(ScoreHistogram),)

    @property
    def _whole_area(self) -> str | None:
        """The field of `Areas` that `area` gives wherever it is defined, if there is one."""
        return None

    def area(self, ranking: Ranking) -> float:
        """The estimate for one class against the rest."""
        raise NotImplementedError

    def limits(self, ranking: Ranking) -> tuple[float, float]:
        """The least and the greatest value that `area` may stand for."""
        raise NotImplementedError

    def within_rows(self, orders: Sums) -> float:
        raise NotImplementedError

    def formula(self, summary: Ranking | Rankings | Sums) -> Any:
        if isinstance(summary, Sums):
            return self.within_rows(summary)
        result = self._averaged(summary, self.area)
        return result if result.ndim else float(result)

    def enclosure(self, summary: Ranking | Rankings | Sums) -> tuple[Any, Any]:
        if isinstance(summary, Sums):
            return (self.within_rows(summary),) * 2
        limits = self._averaged(summary, self.limits)
        low, high = limits.T if limits.ndim > 1 else limits.tolist()
        return low, high

    def _check_bounds(self, summary: Ranking | Rankings, value: Any) -> None:
        self._warn_if_wide(value, self._averaged(summary, self._width))

    def _width(self, ranking: Ranking) -> float:
        low, high = self.limits(ranking)
        return high - low

    def _averaged(self, summary: Ranking | Rankings, measure: Callable[[Ranking], Any]) -> Array:
        if isinstance(summary, Ranking):
            return np.array(measure(summary))
        if self.average == "micro":
            return np.array(measure(summary.pooled))
        if self.average is None:
            labels = self._settings.labels or range(len(summary))
            kept = (k for k, x in enumerate(labels) if self.multilabel or x != self.ignore_index)
            return self._of_columns(summary, list(kept), measure)
        support = summary.positives
        every = (self.multilabel and self.average == "macro") or not support.any()
        counted = np.flatnonzero((support > 0) | every).tolist()
        weights = (
            support[counted] if self.average == "weighted" and not every else np.ones(len(counted))
        )
        return _mean(self._of_columns(summary, counted, measure), weights)

    def _of_columns(
        self, summary: Rankings, columns: list[int], measure: Callable[[Ranking], Any]
    ) -> Array:
        if measure == self.area and self._whole_area:
            found = getattr(summary.areas, self._whole_area)[columns].tolist()
            return np.array(_or_else(found, columns, lambda k: measure(summary[k])))
        if measure == self._width and self._whole_area:
            return np.asarray(getattr(summary.areas, f"{self._whole_area}_width")[columns])
        return np.array([measure(summary[k]) for k in columns])

    def weight_behind(self, *summaries: Any) -> Any:
        (summary,) = summaries
        if isinstance(summary, Sums):
            return math.inf
        if isinstance(summary, Ranking):
            return summary.rarer
        support = summary.positives
        if self.average is None:
            return self._averaged(summary, lambda ranking: ranking.rarer)
        if self.average != "macro":
            return support.sum()
        # A mean of areas varies as one area with this many positives would.
        return np.count_nonzero(support) ** 2 / (1 / support[support > 0]).sum()

    def _of_tables(self, tables: Tables, summaries: Sequence[Any], size: int) -> Array:
        assert isinstance(tables, Rankings)
        return self._of_columns(tables, list(range(len(tables))), self.area)[:, None]

    def _evaluate_each(self, state: State, slots: Array) -> list[Any]:
        storage = state.storages[self._settings]
        store = storage.stores[self.statistics()[0]]
        if self.average == "samples" or store.width > 1 or not self._whole_area:
            return super()._evaluate_each(state, slots)
        areas = areas_of(store.settled(), storage.slot_rows, enclosed=store.coarse().any())
        found = getattr(areas, self._whole_area)[slots]
        self._warn_if_wide(found, getattr(areas, f"{self._whole_area}_width")[slots])
        return _or_else(found.tolist(), slots.tolist(), partial(self._evaluate, state))


def _or_else(areas: list[float], places: list[int], singly: Callable[[int], Any]) -> list[Any]:
    """Areas that were found at once. The undefined ones go singly, which gives their warnings."""
    return [singly(k) if math.isnan(x) else x for x, k in zip(areas, places, strict=True)]


def _mean(values: Array, weights: Array) -> Array:
    """Along the first axis, with the same bits for an estimate as for its bounds."""
    weights = weights / weights.max()
    sums = [math.fsum(column * weights) for column in values.reshape(len(values), -1).T]
    return np.reshape(np.divide(sums, math.fsum(weights)), values.shape[1:])


class ROCAUC(AreaMetric):
    """Area under the ROC curve: the chance that a positive outscores a negative, ties as half.

    max_fpr: the area up to this false positive rate, scaled so that chance scores 0.5 (McClish).
    multi_class: for more than two score columns, "ovr" sets each class against the rest, and "ovo"
        averages all pairs of up to 128 classes (Hand and Till). "raise" refuses them.

    >>> auc = ROCAUC().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8])
    >>> auc.compute(), auc.bounds()
    (0.75, (0.75, 0.75))
    """

    max_fpr: float | None = None
    multi_class: Literal["raise", "ovr", "ovo"] = "raise"
    name = "roc_auc"
    sklearn = ("roc_auc_score",)
    torchmetrics = "AUROC"
    _needs_distributions = True

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("multi_class", "raise", "ovr", "ovo")
        if self.max_fpr is not None:
            share = isinstance(self.max_fpr, Real) and 0 < self.max_fpr <= 1
            self.require("max_fpr", share, "above 0 and at most 1")
            plain = self.average != "samples" and not self._by_pairs
            self.require("max_fpr", plain or self.max_fpr == 1, 'None with "samples" or "ovo"')
        if self._by_pairs:
            self.require_one_of("average", "macro", "weighted")

    @property
    def _by_pairs(self) -> bool:
        return self.multi_class == "ovo" and not self.multilabel

    def is_binary(self) -> bool:
        return self.multi_class == "raise" and not self.multilabel

    def statistics(self) -> tuple[Statistic, ...]:
        if self._by_pairs:
            return (self._histogram(ScoreHistogram, pairs=True),)
        return super().statistics()

    def _scatter(self, summaries: Sequence[Any]) -> Scatter | None:
        """DeLong's variance, from the share of the other class that each row outranks."""
        if not self._whole_area:
            return None
        (ranking,) = summaries
        _, negative, positive, _ = ranking.steps
        of_negative = (np.cumsum(positive) - positive / 2) / ranking.positives
        of_positive = 1 - (np.cumsum(negative) - negative / 2) / ranking.negatives
        return Scatter(
            positive @ (of_positive - ranking.areas.roc) ** 2 / ranking.positives**2
            + negative @ (of_negative - ranking.areas.roc) ** 2 / ranking.negatives**2
        )

    @property
    def _whole_area(self) -> str | None:
        return "roc" if type(self) is ROCAUC and self.max_fpr in (None, 1) else None

    def area(self, ranking: Ranking) -> float:
        if math.isnan(whole := ranking.areas.roc):
            return self.undefined(worded("{y_true} has only one class"))
        if self.max_fpr is None or self.max_fpr == 1:
            return float(whole)
        _, negative, positive, _ = ranking.steps
        negative, positive = negative / ranking.negatives, positive / ranking.positives
        inside = np.clip(self.max_fpr - (np.cumsum(negative) - negative), 0, negative)
        heights = np.cumsum(positive) - positive * (
            1 - inside / np.where(negative, 2 * negative, 1)
        )
        area, chance = (inside * heights).sum(), self.max_fpr**2 / 2
        return min(1.0, float(1 + (area - chance) / (self.max_fpr - chance)) / 2)

    def limits(self, ranking: Ranking) -> tuple[float, float]:
        area = self.area(ranking)
        if ranking.exact or math.isnan(area):
            return area, area
        whole = self._whole_area
        return _around(area, *(ranking.limits.roc if whole else map(self.area, ranking.extremes)))

    def within_rows(self, orders: Sums) -> float:
        if orders.total[queries.ONE_CLASS]:
            return self.undefined("a row has all its labels, or none")
        return float(orders.mean[queries.AREA])

    def _averaged(self, summary: Ranking | Rankings, measure: Callable[[Ranking], Any]) -> Array:
        if isinstance(summary, Ranking) or not self._by_pairs:
            return super()._averaged(summary, measure)
        support = summary.positives
        present, values, weights = np.flatnonzero(support).tolist(), [], []
        if len(present) < 2:
            return np.array(measure(summary[0]))
        if not summary.paired:  # A state that was saved before so many classes were refused.
            if not np.ptp(support[present]):
                return super()._averaged(summary, measure)
            self.undefined(f"this state has no pairs of classes, as it has over {MOST_PAIRED}")
            return np.full(np.shape(measure(summary[0])), math.nan)
        # An area is linear in the negatives' weights, so all of a class's pairs make one ranking.
        for own in present:
            shares = (support > 0) * (support + support[own] if self.average == "weighted" else 1.0)
            shares[own] = 0
            weights.append(shares.sum())
            values.append(
                measure(summary.against(own, shares / shares.sum() / np.where(support, support, 1)))
            )
        return _mean(np.array(values), np.array(weights))


class AveragePrecision(AreaMetric):
    """Area under the precision-recall curve: the mean precision at the positives' scores.

    >>> round(AveragePrecision().update([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]).compute(), 6)
    0.833333
    """

    sklearn = ("average_precision_score",)
    torchmetrics = "AveragePrecision"

    @property
    def _whole_area(self) -> str | None:
        return "precision" if type(self) is AveragePrecision else None

    def area(self, ranking: Ranking) -> float:
        if not ranking.areas.positives:
            return self.undefined(worded("{y_true} has no positive row"), 0.0)
        return float(ranking.areas.precision)

    def limits(self, ranking: Ranking) -> tuple[float, float]:
        area = self.area(ranking)
        if ranking.exact or not ranking.positives:
            return area, area
        return _around(area, *ranking.limits.precision)

    def within_rows(self, orders: Sums) -> float:
        if orders.total[queries.NO_POSITIVE]:
            self.undefined("a row has no true label", 0.0)
        return float(orders.mean[queries.PRECISION])
