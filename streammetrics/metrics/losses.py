"""Relative, robust and asymmetric errors of predicted values, and deviances."""

import math
from collections.abc import Sequence
from dataclasses import field
from numbers import Real
from typing import Any

import numpy as np

from streammetrics.core.metric import slotwise
from streammetrics.core.results import POSITIVE, UP_TO_ONE
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.regression import MeanOfRows, RegressionMetric
from streammetrics.statistics import losses
from streammetrics.statistics.deviances import Deviance, NullDeviance
from streammetrics.statistics.extremes import LargestError
from streammetrics.statistics.forecasts import Pinballs
from streammetrics.statistics.moments import Moments, Spread
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "MAPE",
    "MSLE",
    "RMSLE",
    "SMAPE",
    "WAPE",
    "Bias",
    "D2Tweedie",
    "GammaDeviance",
    "HuberLoss",
    "LogCoshError",
    "MaxError",
    "MinkowskiDistance",
    "PinballLoss",
    "PoissonDeviance",
    "TweedieDeviance",
]


class MAPE(MeanOfRows):
    """Mean of |error| / |y_true|, as a fraction. A truth of 0 counts as float64's epsilon.

    >>> MAPE().update([2, 4], [1, 4]).compute()
    0.25
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_absolute_percentage_error",)
    torchmetrics = "MeanAbsolutePercentageError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.RelativeError(),)


class SMAPE(MeanOfRows):
    """Mean of 2 |error| / (|y_true| + |y_pred|), from 0 to 2. Two zeros agree.

    >>> SMAPE().update([3, 0], [1, 0]).compute()
    0.5
    """

    higher_is_better = False
    value_range = (0.0, 2.0)
    torchmetrics = "SymmetricMeanAbsolutePercentageError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.SymmetricError(),)


class WAPE(RegressionMetric):
    """Sum of |error| over the sum of |y_true|.

    >>> WAPE().update([2, 6], [1, 7]).compute()
    0.25
    """

    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "WeightedMeanAbsolutePercentageError"

    def statistics(self) -> tuple[Statistic, ...]:
        return losses.AbsoluteError(), losses.AbsoluteTruth()

    @slotwise
    def formula(self, errors: Sums, truth: Sums) -> Any:
        return self.combine(self.divide(errors.total, truth.total, worded("{y_true} is always 0")))


class MSLE(MeanOfRows):
    """Mean squared difference of log(1 + y_true) and log(1 + y_pred).

    >>> round(MSLE().update([0, 1], [1, 1]).compute(), 6)
    0.240227
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_squared_log_error",)
    torchmetrics = "MeanSquaredLogError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.SquaredLogError(),)


class RMSLE(MSLE):
    """Root of the mean squared logarithmic error, taken for each output.

    >>> round(RMSLE().update([0], [1]).compute(), 6)
    0.693147
    """

    sklearn = ("root_mean_squared_log_error",)

    @slotwise
    def formula(self, sums: Sums) -> Any:
        return self.combine(np.sqrt(sums.mean))


class MaxError(RegressionMetric):
    """Largest absolute error, |y_true - y_pred|.

    >>> MaxError().update([0, 1, 2], [1, 1, -1]).compute()
    3.0
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("max_error",)

    def weight_behind(self, *summaries: Any) -> Any:
        return 0.0  # No sample says how far the extremes of its population reach.

    def statistics(self) -> tuple[Statistic, ...]:
        return (LargestError(),)

    @slotwise
    def formula(self, largest: Array) -> Any:
        return self.combine(largest)


class Bias(MeanOfRows):
    """Mean of y_pred - y_true: positive when predictions run high.

    >>> Bias().update([1, 2], [2, 2]).compute()
    0.5
    """

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.SignedError(),)


class PinballLoss(MeanOfRows):
    """Mean of the shortfalls times `alpha` and the excesses times `1 - alpha`.

    alpha: the quantile that the predictions aim at, or a list with one for each column of `y_pred`.
        The truth then has one column, and `multioutput` is about the quantiles.

    >>> PinballLoss(alpha=0.75).update([4, 0], [0, 4]).compute()
    2.0
    >>> PinballLoss([0.25, 0.75], multioutput="raw_values").update([4], [[2, 8]]).compute()
    array([0.5, 1. ])
    """

    alpha: float | Sequence[float] = field(default=0.5, kw_only=False)
    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_pinball_loss",)

    def check_options(self) -> None:
        super().check_options()
        self.require_shares("alpha")
        if isinstance(self.alpha, tuple):
            fits = super().outputs() in (None, len(self.alpha))
            self.require("multioutput", fits, "a weight for each alpha")

    def outputs(self) -> int | None:
        return None if isinstance(self.alpha, tuple) else super().outputs()

    def statistics(self) -> tuple[Statistic, ...]:
        alpha = self.alpha
        return (Pinballs(tuple(alpha)) if isinstance(alpha, Sequence) else losses.Pinball(alpha),)


class LogCoshError(MeanOfRows):
    """Mean of log(cosh(error)): like half the square for small errors, and the size for large ones.

    >>> round(LogCoshError().update([0], [1]).compute(), 6)
    0.433781
    """

    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "LogCoshError"

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.LogCosh(),)


class MinkowskiDistance(RegressionMetric):
    """The `p`-th root of the sum of |error|^p.

    p: the power, at least 1.

    >>> round(MinkowskiDistance(p=2).update([0, 0], [3, 4]).compute(), 6)
    5.0
    """

    p: float = field(default=2.0, kw_only=False)
    higher_is_better = False
    value_range = POSITIVE
    torchmetrics = "MinkowskiDistance"

    def check_options(self) -> None:
        super().check_options()
        self.require("p", isinstance(self.p, Real) and 1 <= self.p < math.inf, "at least 1")

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.PoweredError(float(self.p)),)

    @slotwise
    def formula(self, sums: Sums) -> Any:
        lost = np.isinf(sums.total) | ((sums.total > 0) & (sums.mean < 1e-290))
        total = self.unless(lost, "the powers leave the range of float64; lower p", sums.total)
        return self.combine(total ** (1 / self.p))


class HuberLoss(MeanOfRows):
    """Mean of half the squared error up to `delta`, continued in a straight line beyond it.

    delta: the size of error from which the loss is delta * (|error| - delta / 2).

    >>> HuberLoss().update([0, 0], [1, 3]).compute()
    1.5
    """

    delta: float = field(default=1.0, kw_only=False)
    higher_is_better = False
    value_range = POSITIVE

    def check_options(self) -> None:
        super().check_options()
        self.require("delta", isinstance(self.delta, Real) and self.delta > 0, "above 0")

    def statistics(self) -> tuple[Statistic, ...]:
        return (losses.Huber(float(self.delta)),)


class TweedieMetric(RegressionMetric):
    """A metric of Tweedie deviances.

    power: 0 is the normal distribution, 1 Poisson's, 2 the gamma; none lies between 0 and 1. For
        another power p, the deviance of a prediction m from the truth y is
        2 (max(y, 0)^(2-p) / ((1-p) (2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p)).
    """

    power: float = field(default=0.0, kw_only=False)

    def check_options(self) -> None:
        super().check_options()
        number = isinstance(self.power, Real) and math.isfinite(self.power)
        self.require("power", number and not 0 < self.power < 1, "at most 0, or at least 1")


class TweedieDeviance(TweedieMetric, MeanOfRows):
    """Mean Tweedie deviance, which for `power=0` is the mean squared error.

    >>> round(TweedieDeviance(power=1.5).update([0, 4], [1, 4]).compute(), 6)
    2.0
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_tweedie_deviance",)
    torchmetrics = "TweedieDevianceScore"

    def statistics(self) -> tuple[Statistic, ...]:
        return (Deviance(float(self.power)) if self.power else losses.SquaredError(),)


class PoissonDeviance(MeanOfRows):
    """Mean Poisson deviance, for counts and predictions above 0.

    A row's deviance is 2 (y_true log(y_true / y_pred) - y_true + y_pred).

    >>> PoissonDeviance().update([0, 4], [1, 4]).compute()
    1.0
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_poisson_deviance",)

    def statistics(self) -> tuple[Statistic, ...]:
        return (Deviance(1.0),)


class GammaDeviance(MeanOfRows):
    """Mean gamma deviance, for values above 0.

    A row's deviance is 2 (log(y_pred / y_true) + y_true / y_pred - 1).

    >>> round(GammaDeviance().update([2], [1]).compute(), 6)
    0.613706
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("mean_gamma_deviance",)

    def statistics(self) -> tuple[Statistic, ...]:
        return (Deviance(2.0),)


class D2Tweedie(TweedieMetric):
    """Share of the Tweedie deviance from the mean that is explained.

    It is 1 - deviance(y_true, y_pred) / deviance(y_true, mean of y_true).

    >>> D2Tweedie().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.8
    """

    higher_is_better = True
    value_range = UP_TO_ONE
    sklearn = ("d2_tweedie_score",)

    def statistics(self) -> tuple[Statistic, ...]:
        power = float(self.power)
        return (Deviance(power), NullDeviance(power)) if power else (Moments(),)

    @slotwise
    def formula(self, *summaries: Any) -> Any:
        if isinstance(spread := summaries[0], Spread):
            left, whole = spread.squared_error, spread.truth.squares
        else:
            left, whole = (sums.total for sums in summaries)
        return self.combine(1 - self.divide(left, whole, worded("{y_true} is constant")))
