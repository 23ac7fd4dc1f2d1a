"""Quantiles, and the scores that rest on them: exact for few distinct values, else bounded."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, Literal

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import BoundedMetric
from streammetrics.core.results import POSITIVE, UP_TO_ONE
from streammetrics.kernels.compile import Array
from streammetrics.metrics.binned import BinnedMetric
from streammetrics.metrics.regression import RegressionMetric
from streammetrics.statistics.histogram import Ranking, Rankings
from streammetrics.statistics.histogram.columns import (
    ErrorHistogram,
    TruthHistogram,
    ValueHistogram,
)
from streammetrics.statistics.losses import Pinball
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = ["D2AbsoluteError", "D2Pinball", "MedianAbsoluteError", "Quantile"]

Method = Literal["linear", "inverted_cdf", "averaged_inverted_cdf"]


def of_sorted(values: Array, weights: Array, rows: int, q: Any, method: Method) -> Any:
    """The quantiles of ascending values, whose weights stand for so many rows."""
    ends = np.cumsum(weights)

    def value_at(rank: Array, side: Literal["left", "right"]) -> Array:
        return values.take(np.searchsorted(ends, rank, side), mode="clip")

    if method != "linear":
        rank, rounding = q * ends[-1], ends[-1] * 2.0**-48  # Fractional weights may tie too.
        before, after = value_at(rank - rounding, "left"), value_at(rank + rounding, "right")
        return before if method == "inverted_cdf" else before / 2 + after / 2
    # Interpolating between two rows is the mean over a window of ranks that is one row wide.
    row = min(1.0, ends[-1] / rows)
    means = []
    for start in np.ravel(q) * (ends[-1] - row):
        first, last = np.searchsorted(ends[:-1], [start, start + row], "right")
        shares = np.diff(np.clip((ends[first:last] - start) / row, 0, 1), prepend=0, append=1)
        near = values[first : last + 1]
        means.append(np.clip(near[shares > 0] @ shares[shares > 0], near[0], near[-1]))
    return np.select([q == 0, q == 1], [values[0], values[-1]], np.reshape(means, np.shape(q)))


def _quantiles(column: Ranking, q: Any, method: Method) -> Array:
    """The least that a quantile may be, its estimate, and the greatest."""
    if column.exact:
        return np.array([of_sorted(*column.spreads[0], column.rows, q, method)] * 3)
    column = column.around(np.min(q), np.max(q))
    low, estimate, high = (of_sorted(*spread, column.rows, q, method) for spread in column.spreads)
    finer = column.between(np.asarray(q) * column.negatives)
    return np.array([low, np.clip(np.where(np.isnan(finer), estimate, finer), low, high), high])


class Estimated(BinnedMetric[Result], BoundedMetric[Result]):
    """A metric that finds its estimate and its bounds together."""

    def three(self, *summaries: Any) -> Sequence[Any]:
        """The least possible result, the estimate, and the greatest."""
        raise NotImplementedError

    def formula(self, *summaries: Any) -> Any:
        low, value, high = self.three(*summaries)
        if getattr(summaries[-1], "coarse", False):
            self._warn_if_wide(value, high - low)
        return value

    def enclosure(self, *summaries: Any) -> tuple[Any, Any]:
        low, _, high = self.three(*summaries)
        return low, high


class Quantile(Estimated):
    """Quantile `q` of a column, or an array for several. Weights count as repeats.

    q: the share of the rows that lie below it, from 0 to 1, or a list of such shares.
    method: between two rows, "linear" interpolates and "inverted_cdf" takes a value that occurs;
        "averaged_inverted_cdf" takes the middle on a tie. They are those of `numpy.quantile`.

    >>> Quantile([0.5, 0.75]).update([1, 2, 6]).compute()
    array([2., 4.])
    """

    q: float | Sequence[float] = field(default=0.5, kw_only=False)
    method: Method = "linear"

    def check_options(self) -> None:
        self.require_one_of("method", "linear", "inverted_cdf", "averaged_inverted_cdf")
        self.require_shares("q")

    def statistics(self) -> tuple[Statistic, ...]:
        return (self._histogram(ValueHistogram),)

    def weight_behind(self, *summaries: Any) -> Any:
        """The rows beyond the quantile, and as many on its other side."""
        return 2 * np.minimum(self.q, np.subtract(1, self.q)) * summaries[0][0].negatives

    def _three_of(self, column: Ranking) -> Array:
        return _quantiles(column, np.asarray(self.q), self.method)

    def three(self, columns: Rankings) -> Sequence[Any]:
        found = self._three_of(columns[0])
        return list(found) if found.ndim > 1 else list(map(float, found))

    def without_rows(self) -> Any:
        return np.full(len(self.q), np.nan) if isinstance(self.q, tuple) else np.nan


class MedianAbsoluteError(RegressionMetric, Estimated[float]):
    """Median of the absolute errors.

    >>> MedianAbsoluteError().update([0, 0, 0], [1, -2, 50]).compute()
    2.0
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("median_absolute_error",)

    def statistics(self) -> tuple[Statistic, ...]:
        return (self._histogram(ErrorHistogram),)

    def three(self, errors: Rankings) -> Sequence[Any]:
        medians = np.array([_quantiles(column, 0.5, "averaged_inverted_cdf") for column in errors])
        return [self.combine(values) for values in medians.T]


class D2Pinball(RegressionMetric, Estimated[float]):
    """Share of the pinball loss of the best constant, the truth's own quantile, that is avoided.

    With a constant truth it is 1 for perfect predictions, and otherwise 0.

    alpha: the quantile that the predictions aim at.

    >>> D2Pinball().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.75
    """

    alpha: float = field(default=0.5, kw_only=False)
    higher_is_better = True
    value_range = UP_TO_ONE
    sklearn = ("d2_pinball_score",)

    def check_options(self) -> None:
        super().check_options()
        self.require_share("alpha")

    def statistics(self) -> tuple[Statistic, ...]:
        return Pinball(float(self.alpha)), self._histogram(TruthHistogram)

    def three(self, losses: Sums, truth: Rankings) -> Sequence[Any]:
        nulls = np.array([self._null_losses(column) for column in truth]).T
        scores = np.where(nulls > 0, 1 - losses.total / nulls, losses.total == 0)
        # Where the loss of the constant may be 0 but need not be, the score has no floor.
        scores[0, (nulls[0] == 0) & (nulls[2] > 0) & (losses.total > 0)] = -np.inf
        if truth.rows < 2:
            scores[:] = self.undefined("it needs at least two rows")
        return [self.combine(values) for values in scores]

    def _null_losses(self, column: Ranking) -> tuple[float, float, float]:
        def loss(spread: tuple[Array, Array], constant: float, sign: int) -> float:
            values, weights = spread
            slope, cut = self.alpha if sign > 0 else 1 - self.alpha, values.searchsorted(constant)
            own = slice(cut, None) if sign > 0 else slice(cut)
            return float(slope * np.einsum("i,i", weights[own], abs(values[own] - constant)))

        low, best, high = _quantiles(column, self.alpha, "inverted_cdf")
        least, likely, greatest = column.spreads
        floor = loss(least, high, 1) + loss(greatest, low, -1)
        ceiling = loss(greatest, best, 1) + loss(least, best, -1)
        return (
            floor,
            min(max(loss(likely, best, 1) + loss(likely, best, -1), floor), ceiling),
            ceiling,
        )


class D2AbsoluteError(D2Pinball):
    """Share of the absolute error of the truth's median that is avoided.

    alpha: always 0.5; for other quantiles use `D2Pinball`.

    >>> D2AbsoluteError().update([0, 1, 2, 3], [0, 1, 2, 4]).compute()
    0.75
    """

    sklearn = ("d2_absolute_error_score",)

    def check_options(self) -> None:
        super().check_options()
        self.require("alpha", self.alpha == 0.5, "0.5; for other quantiles use D2Pinball")
