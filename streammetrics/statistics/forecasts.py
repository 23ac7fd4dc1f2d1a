"""Sums over forecasts: of quantiles, intervals and ensembles, and of a naive one to beat."""

from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE
from streammetrics.errors import InputError, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import Y_LOWER, Y_NAIVE, Y_PRED, Y_TRUE, Y_UPPER
from streammetrics.statistics.base import Context
from streammetrics.statistics.losses import AbsoluteError, Pinball
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums, as_outputs, sum_flags, sum_rows, sum_terms, verified
from streammetrics.statistics.table import Table


def _several(batch: Batch, what: str, count: int | None = None) -> tuple[Array, Array]:
    """One true value a row, and a row of predictions for it. The caller checks them."""
    truth, predicted = batch.numbers(Y_TRUE), batch.numeric(Y_PRED)
    width = predicted.shape[-1] if predicted.ndim > 1 else 1
    if truth.ndim > 1 or width != (count or max(width, 2)):
        raise InputError.about(
            Y_PRED,
            worded("needs {} for each value of {y_true}", what),
            "put those on its last axis",
        )
    return truth, frozen(batch.take(predicted.reshape(-1, width)))


def _like_truth(batch: Batch, role: str) -> Array:
    """A column with a value for each true one. The caller checks them."""
    truth, column = batch.numbers(Y_TRUE), batch.numbers(role)
    if column.shape != truth.shape:
        raise InputError.about(
            Y_TRUE,
            worded("has shape {} and {} {}", truth.shape, role_name(role), column.shape),
            "make them alike (nothing broadcasts)",
        )
    batch.settle(OUTPUTS, truth.size // batch.size)
    return column


class Pinballs(Statistic):
    """The pinball loss of each column of `y_pred`, which aims at a quantile of its own."""

    alphas: tuple[float, ...]
    key = "Pinballs(alphas={alphas!r})"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def summarise(self, batch: Batch) -> Array:
        count = len(self.alphas)
        truth, quantiles = _several(batch, f"a prediction for each of the {count} alphas", count)
        pairs = zip(quantiles.T, self.alphas, strict=True)
        tables = [sum_terms(batch, Pinball.term, truth, *pair) for pair in pairs]
        return verified(batch, as_outputs(*tables), **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y, p = (x.reshape(batch.size, -1) for x in batch.pair())
        return summed(batch, on_arrays(Pinball.term)(y, p, np.array(self.alphas)))

    def outputs(self, context: Context) -> object:
        return len(self.alphas)


class EnsembleError(Statistic):
    """The sum of each row's continuous ranked probability score."""

    key = "EnsembleError()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def summarise(self, batch: Batch) -> Array:
        truth, members = _several(batch, "two or more members of an ensemble")
        # The score is twice the mean pinball loss of the sorted members, in which nothing cancels.
        size, losses = members.shape[1], np.empty(batch.size)
        _sorted_losses(batch.size, chunks_for(batch.size * size), truth, np.sort(members), losses)
        return verified(batch, sum_rows(batch, losses), **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y, members = batch.pair()
        errors, size = y[:, None] - np.sort(members), members.shape[1]
        losses = errors * (np.arange(size) + 0.5 - size * (errors < 0))
        return summed(batch, losses.sum(1) * (2 / size**2))


@threaded
def _sorted_losses(chunk: int, start: int, stop: int, y: Array, members: Array, out: Array) -> None:
    size = members.shape[1]
    for i in range(start, stop):
        total = 0.0
        for j in range(size):
            error = np.float64(y[i]) - np.float64(members[i, j])
            total += error * (j + 0.5 - size * (error < 0))
        out[i] = 2 * total / (size * size)


class NaiveError(Statistic):
    """The sum of the absolute errors of `y_naive`."""

    key = "NaiveError()"
    inputs = {Y_TRUE: FINITE, Y_NAIVE: FINITE}

    def summarise(self, batch: Batch) -> Array:
        columns = batch.numbers(Y_TRUE), _like_truth(batch, Y_NAIVE)
        return verified(batch, sum_terms(batch, AbsoluteError.term, *columns), **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return summed(batch, abs(batch.numbers(Y_TRUE) - batch.numbers(Y_NAIVE)))

    def outputs(self, context: Context) -> object:
        return context.seen.form.get(OUTPUTS)


@threaded
def _compare(
    chunk: int, start: int, stop: int, y: Array, low: Array, high: Array, out: Array, fine: Array
) -> None:
    values, lows, highs, finite = y[start:stop], low[start:stop], high[start:stop], True
    covered, crossed = out[0][start:stop], out[1][start:stop]
    for i in range(len(values)):
        covered[i] = (lows[i] <= values[i]) & (values[i] <= highs[i])
        crossed[i] = lows[i] > highs[i]
        finite &= values[i] - values[i] == 0
    fine[chunk] = finite


def _width(low: float, high: float, parameter: float) -> float:
    return (high - low) * (high > low)


class Intervals(Statistic):
    """The rows that intervals cover, the intervals' widths, and the rows where their ends cross.

    The ends are `y_lower` and `y_upper`, or else the two columns of `y_pred`.
    """

    key = "Intervals()"
    inputs = dict.fromkeys((Y_TRUE, Y_PRED, Y_LOWER, Y_UPPER), FINITE)

    def summarise(self, batch: Batch) -> Array:
        if batch.columns.keys().isdisjoint((Y_LOWER, Y_UPPER)):
            what = worded("two ends of an interval (or name {y_lower=} and {y_upper=})")
            roles, ends = [Y_PRED], [*map(frozen, _several(batch, what, 2)[1].T)]
        else:
            roles, ends = [Y_LOWER, Y_UPPER], [_like_truth(batch, x) for x in (Y_LOWER, Y_UPPER)]
        truth = batch.numbers(Y_TRUE)
        flags = np.empty((2, truth.size), np.bool_)
        fine = np.empty(chunks_for(truth.size), np.bool_)
        _compare(truth.size, len(fine), *(x.reshape(-1) for x in (truth, *ends)), flags, fine)
        if not fine.all():
            batch.verify(Y_TRUE, FINITE)
        covered, crossed = (sum_flags(batch, x.reshape(truth.shape)) for x in flags)
        widths = sum_terms(batch, _width, ends[0], ends[1])
        return verified(batch, as_outputs(covered, widths, crossed), **dict.fromkeys(roles, FINITE))

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y = batch.checked(Y_TRUE, FINITE)
        if Y_LOWER in batch.columns:
            low, high = (batch.checked(role, FINITE) for role in (Y_LOWER, Y_UPPER))
        else:
            low, high = (batch.checked(Y_PRED, FINITE)[:, j] for j in range(2))
        terms = on_arrays(_width)(low, high, 0.0), low > high
        return summed(batch, np.column_stack([(low <= y) & (y <= high), *terms]))

    def outputs(self, context: Context) -> object:
        return 3 * int(context.seen.form.get(OUTPUTS, 1))

    def read(self, store: Table, slot: int, context: Context) -> Sums:
        """With a row of the outputs' totals for each of the three."""
        weight, total = super().read(store, slot, context)
        return Sums(weight, total.reshape(3, -1))
