"""How good predicted probabilities and decision scores are."""

import math
import sys
from dataclasses import field
from typing import Any, Literal

import numpy as np

from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SHARE, UP_TO_ONE
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import plain
from streammetrics.statistics.class_counts import others
from streammetrics.statistics.class_scores import Hinges, Priors, SquaredMisses, TopHits
from streammetrics.statistics.cross_entropy import CrossEntropy
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "BrierScore",
    "D2Brier",
    "D2LogLoss",
    "HingeLoss",
    "LogLoss",
    "NormalizedEntropy",
    "Perplexity",
    "TopKAccuracy",
]


class LogLoss(Metric[float]):
    """Mean of minus the log probability of the true class.

    Probabilities are clipped at float64's epsilon. Logits are never clipped. With `multilabel` it
    is the mean over the labels. The truth may be soft: the probability of class 1, of each label,
    or of each class.

    normalize: if false, give the sum over the rows in place of the mean.

    >>> round(LogLoss().update([0, 1], [0.5, 0.5]).compute(), 6)
    0.693147
    """

    normalize: bool = True
    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("log_loss",)
    takes_multilabel = True

    def row_range(self, rows: float) -> tuple[float, float] | None:
        # An outcome that no row has shown may have a chance of about 1 / rows.
        return (0.0, math.log(rows)) if self.normalize else None

    def statistics(self) -> tuple[Statistic, ...]:
        return (CrossEntropy(),)

    @slotwise
    def formula(self, losses: Sums) -> Any:
        return plain((losses.mean if self.normalize else losses.total).mean(axis=0))


class Perplexity(Metric[float]):
    """The exponential of the log loss.

    >>> round(Perplexity().update([[0, 3]], y_logit=[[[0.0] * 4] * 2]).compute(), 6)
    4.0
    """

    higher_is_better = False
    value_range = (1.0, math.inf)
    torchmetrics = "Perplexity"

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return 1.0, 1 + math.log(rows)

    def statistics(self) -> tuple[Statistic, ...]:
        return (CrossEntropy(),)

    @slotwise
    def formula(self, losses: Sums) -> Any:
        return plain(np.exp(losses.mean[0]))


class NormalizedEntropy(Metric[float]):
    """Log loss over that of always predicting the classes' frequencies.

    >>> round(NormalizedEntropy().update([0, 1], [0.25, 0.75]).compute(), 6)
    0.415037
    """

    higher_is_better = False
    value_range = POSITIVE

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return 0.0, math.log2(rows)

    def weight_behind(self, *summaries: Any) -> Any:
        return others(summaries[1]).min()

    def statistics(self) -> tuple[Statistic, ...]:
        return CrossEntropy(), Priors()

    def formula(self, losses: Sums, priors: Array) -> float:
        if np.count_nonzero(priors) < 2:
            return self.undefined(worded("{y_true} has only one class"))
        shares = np.clip(priors / priors.sum(), sys.float_info.epsilon, 1 - sys.float_info.epsilon)
        return float(losses.total[0] / -(priors @ np.log(shares)))


class D2LogLoss(NormalizedEntropy):
    """Share of the log loss of always predicting the classes' frequencies that is avoided.

    >>> round(D2LogLoss().update([0, 1], [0.25, 0.75]).compute(), 6)
    0.584963
    """

    higher_is_better = True
    value_range = UP_TO_ONE
    sklearn = ("d2_log_loss_score",)

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return 1 - math.log2(rows), 1.0

    def formula(self, losses: Sums, priors: Array) -> float:
        return 1 - super().formula(losses, priors)


class BrierScore(Metric[float]):
    """Mean over rows of the squared errors of their probabilities.

    scale_by_half: halve the sum over the classes; "auto" does so for two, which gives the usual
        binary score. With `multilabel` each label is binary, and the labels are averaged.

    >>> BrierScore().update([0, 1], [0.5, 1.0]).compute()
    0.125
    """

    scale_by_half: bool | Literal["auto"] = "auto"
    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("brier_score_loss",)
    takes_multilabel = True

    def check_options(self) -> None:
        self.require_one_of("scale_by_half", "auto", True, False)

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return SHARE

    def statistics(self) -> tuple[Statistic, ...]:
        return (SquaredMisses(),)

    @slotwise
    def formula(self, misses: tuple[Sums, int]) -> Any:
        squares, classes = misses
        halved = classes == 2 if self.scale_by_half == "auto" else self.scale_by_half
        return plain(squares.mean.mean(axis=0) / (2 if halved else 1))


class D2Brier(Metric[float]):
    """Share of the Brier score of always predicting the classes' frequencies that is avoided.

    >>> D2Brier().update([0, 1], [0.25, 0.75]).compute()
    0.75
    """

    higher_is_better = True
    value_range = UP_TO_ONE
    sklearn = ("d2_brier_score",)

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return -3.0, 1.0

    def statistics(self) -> tuple[Statistic, ...]:
        return SquaredMisses(), Priors()

    def formula(self, misses: tuple[Sums, int], priors: Array) -> float:
        if np.count_nonzero(priors) < 2:
            return self.undefined(worded("{y_true} has only one class"))
        lesser, greater = np.sort([priors, others(priors)], axis=0)
        return float(1 - misses[0].total[0] / (lesser @ (greater / priors.sum())))


class HingeLoss(Metric[float]):
    """Mean shortfall of the margin from 1; with a score for each class, Crammer and Singer's.

    A row's loss is max(0, 1 - margin). The margin is the score, negated for a negative row, or the
    true class's score less the best of the others.

    >>> HingeLoss().update([0, 1], [-2.0, 0.5]).compute()
    0.25
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("hinge_loss",)
    torchmetrics = "HingeLoss"

    def statistics(self) -> tuple[Statistic, ...]:
        return (Hinges(),)

    @slotwise
    def formula(self, hinges: Sums) -> Any:
        return plain(hinges.mean[0])


class TopKAccuracy(Metric[float]):
    """Share of the rows whose true class is among the `k` best scored. Later classes win ties.

    k: how many of the best scored classes count as right.
    normalize: if false, give the weight of those rows in place of their share.

    >>> TopKAccuracy(2).update([1, 2], [[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]).compute()
    0.5
    """

    k: int = field(default=2, kw_only=False)
    normalize: bool = True
    higher_is_better = True
    sklearn = ("top_k_accuracy_score",)
    torchmetrics = "Accuracy"

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return SHARE if self.normalize else POSITIVE

    def check_options(self) -> None:
        self.require_count("k")

    def statistics(self) -> tuple[Statistic, ...]:
        return (TopHits(self.k),)

    @slotwise
    def formula(self, hits: Sums) -> Any:
        return plain((hits.mean if self.normalize else hits.total)[0])
