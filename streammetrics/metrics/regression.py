"""Errors and agreement of predicted values, for one output or several."""

import math
from collections.abc import Sequence
from dataclasses import field
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import Metric, slotwise
from streammetrics.core.results import POSITIVE, SIGNED, UP_TO_ONE
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_TRUE
from streammetrics.statistics.base import plain
from streammetrics.statistics.extremes import Extremes
from streammetrics.statistics.losses import AbsoluteError, SquaredError
from streammetrics.statistics.moments import Moments, Spread
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "MAE",
    "MSE",
    "NRMSE",
    "R2",
    "RMSE",
    "SSE",
    "AdjustedR2",
    "Concordance",
    "Covariance",
    "ExplainedVariance",
    "Pearson",
    "RelativeSquaredError",
]


class OutputsMetric(Metric[Result]):
    """A metric with a value for each output.

    multioutput: for several outputs, "uniform_average" gives the mean of their values, a list of
        weights a weighted mean, and "raw_values" an array.
    """

    multioutput: str | Sequence[float] = "uniform_average"
    _averages: ClassVar[tuple[str, ...]] = ("uniform_average", "raw_values")

    def check_options(self) -> None:
        if isinstance(self.multioutput, str):
            self.require_one_of("multioutput", *self._averages)
            return
        weights = np.asarray(self.multioutput, np.float64)
        usable = weights.ndim == 1 and np.isfinite(weights).all() and weights.min(initial=0) >= 0
        self.require("multioutput", usable and weights.any(), "a weight, not negative, per output")
        self.multioutput = tuple(weights.tolist())

    def outputs(self) -> int | None:
        return None if isinstance(self.multioutput, str) else len(self.multioutput)

    def combine(self, values: Array) -> Any:
        """The result, from a value for each output."""
        if self.multioutput == "raw_values":
            return values.copy()
        if isinstance(self.multioutput, str):
            return plain(values[0] if len(values) == 1 else values.mean(axis=0))
        return plain(np.average(values, axis=0, weights=self.multioutput))

    def divide(self, above: Array, below: Array, reason: str) -> Array:
        """A ratio for each output, undefined for this reason where `below` is not positive."""
        ratio: Array = self.unless(below <= 0, reason, above / below)
        return ratio


class RegressionMetric(OutputsMetric[float]):
    """A number for each output, from one prediction of each true value."""


class MeanOfRows(RegressionMetric):
    """The mean of a sum that the subclass names."""

    @slotwise
    def formula(self, sums: Sums) -> Any:
        return self.combine(sums.mean)


class MSE(MeanOfRows):
    """Mean squared error: the mean of (y_true - y_pred)^2.

    >>> MSE().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.25
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_squared_error",)
    torchmetrics = "MeanSquaredError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (SquaredError(),)


class RMSE(MSE):
    """Root of the mean squared error, taken for each output before they are averaged.

    >>> RMSE().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.5
    """

    sklearn = ("root_mean_squared_error",)
    torchmetrics = "MeanSquaredError"

    @slotwise
    def formula(self, squares: Sums) -> Any:
        return self.combine(np.sqrt(squares.mean))


class SSE(MSE):
    """Sum of squared errors, (y_true - y_pred)^2.

    >>> SSE().update([0, 1, 2, 3], [0, 1, 2, 5]).compute()
    4.0
    """

    @slotwise
    def formula(self, squares: Sums) -> Any:
        return self.combine(squares.total)


class MAE(MeanOfRows):
    """Mean absolute error: the mean of |y_true - y_pred|.

    >>> MAE().update([0, 1, 2, 3], [0, 1, 2, 5]).compute()
    0.5
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_absolute_error",)
    torchmetrics = "MeanAbsoluteError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (AbsoluteError(),)


class MomentsMetric(RegressionMetric):
    """A formula over the centred moments of truth and prediction."""

    def statistics(self) -> tuple[Statistic, ...]:
        return (Moments(),)


class R2(MomentsMetric):
    """Coefficient of determination: the share of the truth's variance that is explained.

    It is 1 - sum((y_true - y_pred)^2) / sum((y_true - mean of y_true)^2).

    multioutput: for several outputs, "uniform_average", "variance_weighted" or a list of weights
        averages their values, and "raw_values" gives an array.
    force_finite: with a constant truth, give 1 for perfect predictions and otherwise 0.

    >>> R2().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.8
    """

    force_finite: bool = True
    higher_is_better = True
    value_range = UP_TO_ONE
    _averages = ("uniform_average", "raw_values", "variance_weighted")
    sklearn = ("r2_score",)
    torchmetrics = "R2Score"

    @slotwise
    def formula(self, spread: Spread) -> Any:
        result = self.explained(spread.squared_error, spread.truth.squares)
        return self.unless(spread.rows < 2, "it needs at least two rows", result)

    def explained(self, unexplained: Array, total: Array) -> Any:
        """The result, from the two sums of squares of each output."""
        scores = 1 - unexplained / total
        if self.force_finite:
            scores = np.where(total == 0, unexplained == 0, scores)
        elif not total.all():
            self.undefined(worded("{y_true} is constant"))
        if self.multioutput == "variance_weighted":
            return plain(np.average(scores, axis=0, weights=np.where(total.any(axis=0), total, 1)))
        return self.combine(scores)


class ExplainedVariance(R2):
    """Like R2, but a constant offset of the predictions costs nothing.

    It is 1 - variance(y_true - y_pred) / variance(y_true).

    >>> ExplainedVariance().update([0, 1, 2], [5, 6, 7]).compute()
    1.0
    """

    sklearn = ("explained_variance_score",)
    torchmetrics = "ExplainedVariance"

    @slotwise
    def formula(self, spread: Spread) -> Any:
        return self.explained(spread.residual.squares, spread.truth.squares)


class AdjustedR2(R2):
    """R2, less what `n_features` predictors would explain by chance.

    For n rows it is 1 - (1 - R2) (n - 1) / (n - n_features - 1). Weights count as repeats.

    n_features: how many predictors the model has, without its intercept.

    >>> round(AdjustedR2(1).update([0, 1, 2, 3], [0, 1, 2, 4]).compute(), 6)
    0.7
    """

    n_features: int = field(kw_only=False)
    torchmetrics = "R2Score"

    def check_options(self) -> None:
        super().check_options()
        whole = isinstance(self.n_features, Integral) and self.n_features >= 0
        self.require("n_features", whole, "a whole number, not negative")

    @slotwise
    def formula(self, spread: Spread) -> Any:
        freedom = spread.weight - self.n_features - 1
        reason = "it needs more rows, or total weight, than n_features + 1"
        scale = (spread.weight - 1) / self.unless(freedom <= 0, reason, freedom)
        return 1 - (1 - super().formula(spread)) * scale


class RelativeSquaredError(MomentsMetric):
    """Squared error over that of always predicting the mean of the truth, which is 1 - R2.

    >>> RelativeSquaredError().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.2
    """

    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "RelativeSquaredError"

    @slotwise
    def formula(self, spread: Spread) -> Any:
        reason = worded("{y_true} is constant")
        return self.combine(self.divide(spread.squared_error, spread.truth.squares, reason))


class NRMSE(MomentsMetric):
    """Root mean squared error over the size of the truth.

    normalization: that size: the absolute "mean" of the truth, its "range", its "std", or its "l2"
        norm.

    >>> NRMSE().update([2, 6], [3, 5]).compute()
    0.25
    """

    normalization: Literal["mean", "range", "std", "l2"] = "mean"
    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "NormalizedRootMeanSquaredError"

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("normalization", "mean", "range", "std", "l2")

    def statistics(self) -> tuple[Statistic, ...]:
        return (Moments(), Extremes(Y_TRUE)) if self.normalization == "range" else (Moments(),)

    def weight_behind(self, *summaries: Any) -> Any:
        # A range and a norm grow with the sample, and estimate nothing of its population.
        return math.inf if self.normalization in ("mean", "std") else 0.0

    @slotwise
    def formula(self, spread: Spread, extremes: Any = (0, 0)) -> Any:
        mean, squares = spread.truth
        size = {
            "mean": abs(mean),
            "range": extremes[1] - extremes[0],
            "std": np.sqrt(squares / spread.weight),
            "l2": np.sqrt(squares + spread.weight * mean**2),
        }[self.normalization]
        reason = worded("the {} of {y_true} is 0", self.normalization)
        return self.combine(
            self.divide(np.sqrt(spread.squared_error / spread.weight), size, reason)
        )


class Pearson(MomentsMetric):
    """Pearson's correlation: covariance(y_true, y_pred) / (std(y_true) std(y_pred)).

    >>> round(Pearson().update([0, 1, 2, 3], [0, 1, 2, 4]).compute(), 6)
    0.982708
    """

    higher_is_better = True
    value_range = SIGNED
    torchmetrics = "PearsonCorrCoef"

    @slotwise
    def formula(self, spread: Spread) -> Any:
        scale = np.sqrt(spread.truth.squares) * np.sqrt(spread.prediction.squares)
        correlation = self.divide(
            spread.products, scale, worded("{y_true} or {y_pred} is constant")
        )
        correlation = self.unless(~np.isfinite(scale), "the squares overflow float64", correlation)
        return self.combine(np.clip(correlation, -1, 1))


class Concordance(MomentsMetric):
    """Lin's concordance correlation: Pearson's, less for any shift or change of scale.

    It is 2 covariance / (variance(y_true) + variance(y_pred) + (difference of the means)^2).

    >>> Concordance().update([0, 2], [1, 3]).compute()
    0.666666...
    """

    higher_is_better = True
    value_range = SIGNED
    torchmetrics = "ConcordanceCorrCoef"

    @slotwise
    def formula(self, spread: Spread) -> Any:
        scale = spread.truth.squares + spread.prediction.squares
        scale = scale + spread.weight * spread.residual.mean**2
        reason = worded("{y_true} and {y_pred} are one constant")
        return self.combine(np.clip(self.divide(2 * spread.products, scale, reason), -1, 1))


class Dispersion(Metric[float]):
    """A centred sum over the total weight less `ddof`.

    ddof: taken from the total weight, in which weights count as repeats. 0 describes these rows,
        and 1 estimates their population.
    """

    ddof: float = 0

    def check_options(self) -> None:
        super().check_options()
        self.require("ddof", isinstance(self.ddof, Real) and self.ddof >= 0, "at least 0")

    def freedom(self, spread: Spread) -> Any:
        reason = "it needs more rows, or total weight, than ddof"
        return self.unless(spread.weight <= self.ddof, reason, spread.weight - self.ddof)


class Covariance(Dispersion, MomentsMetric):
    """Covariance of truth and prediction.

    It is the sum of the products of their deviations, over the total weight less `ddof`.

    >>> Covariance().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    1.625
    """

    @slotwise
    def formula(self, spread: Spread) -> Any:
        return self.combine(spread.products / self.freedom(spread))
