"""The sums that metrics ask for: each a row's term, and the columns that it reads."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import CLUSTERS, FINITE, LABELS, Domain
from streammetrics.kernels.compile import Array
from streammetrics.kernels.maths import atanh_tail, halved_towards, log
from streammetrics.kernels.vectors import exp, where
from streammetrics.roles import VALUES, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums, all_finite, first, sum_by_slot, sum_terms, verified

_EPSILON, _TINY = sys.float_info.epsilon, sys.float_info.min
_ABOVE_MINUS_ONE = Domain(math.nextafter(-1, 0), FINITE.high, "log(1 + x) needs values above -1")


class ValueLoss(Statistic):
    """A sum whose `term(y_true, y_pred, parameter)` is compiled into the loop over the rows.

    Outside the domains of the inputs, the term is not finite, which spares a pass to check them.
    It also runs on a device, so it is written as `partials.on_arrays` says.
    """

    parameter: float = 0.0
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def summarise(self, batch: Batch) -> Array:
        tables = sum_terms(batch, type(self).term, *batch.pair(strided=True), self.parameter)
        return verified(batch, tables, **self.inputs)

    def read_rows(self, rows: Mapping[str, Array], context: Context) -> Sums | None:
        y, p = frozen(rows[Y_TRUE]), frozen(rows[Y_PRED])
        if y.shape != p.shape or y.dtype.kind != "f" or p.dtype.kind != "f":
            return None
        tables = sum_by_slot(type(self).term, y, p, self.parameter, None, None, 1)
        return Sums(float(len(y)), tables[0, 0, :, 1]) if len(tables) == 1 else None

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return summed(batch, on_arrays(type(self).term)(*batch.pair(), self.parameter))

    def outputs(self, context: Context) -> object:
        return context.seen.form.get(OUTPUTS)


class SquaredError(ValueLoss):
    key = "SquaredError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        error = y - p
        return error * error


class AbsoluteError(ValueLoss):
    key = "AbsoluteError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y - p)


class SignedError(ValueLoss):
    key = "SignedError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return p - y


class AbsoluteTruth(ValueLoss):
    """It comes with `AbsoluteError`, which checks the predictions, and so does not read them."""

    key = "AbsoluteTruth(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y)


class RelativeError(ValueLoss):
    key = "RelativeError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y - p) / max(abs(y), _EPSILON)


class SymmetricError(ValueLoss):
    key = "SymmetricError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> Any:
        size = abs(y) + abs(p)
        return where(size == 0, 0.0, 2 * abs(y - p) / size)


class SquaredLogError(ValueLoss):
    key = "SquaredLogError(parameter={parameter!r})"
    inputs = {Y_TRUE: _ABOVE_MINUS_ONE, Y_PRED: _ABOVE_MINUS_ONE}

    @staticmethod
    def term(y: float, p: float, parameter: float) -> Any:
        high, low = where(y > p, y, p), where(y > p, p, y)
        n = 1 + low
        coarse, m = halved_towards(1 + high, n)
        # Adding 1 has rounded away the digits in which close values differ.
        ratio = where(coarse != 0, m - n, high - low) / (m / 2 + n / 2)
        gap = coarse + (ratio + atanh_tail(ratio / 2))
        return where((low > -1) & (high < math.inf), gap * gap, math.nan)


class Pinball(ValueLoss):
    key = "Pinball(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> Any:
        return (y - p) * where(y > p, parameter, parameter - 1)


class Huber(ValueLoss):
    key = "Huber(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        inner = min(abs(y - p), parameter)
        return inner * (abs(y - p) - inner / 2)


class LogCosh(ValueLoss):
    key = "LogCosh(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> Any:
        size, square = abs(y - p), (y - p) * (y - p)
        # For small errors the closed form cancels, and Taylor's series takes over.
        series = square * (1 / 2 - square * (1 / 12 - square * (1 / 45 - square * 17 / 2520)))
        return where(size < 0.04, series, size + log((1 + exp(-2 * size)) / 2))


class PoweredError(ValueLoss):
    key = "PoweredError(parameter={parameter!r})"

    @staticmethod
    def term(y: float, p: float, parameter: float) -> Any:
        size = abs(y - p)
        power = exp(-abs((parameter - 1) * log(max(size, _TINY))))  # This vectorises, unlike `**`.
        # A power that underflows leaves a trace, which the formula looks for.
        return where(size == 0, 0.0, where(size < 1, max(size * power, _TINY), size / power))

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if not batch.has_float64:
            raise TypeError("high powers leave the range of float32")
        return super().on_device(batch, store)


class Total(Statistic):
    """The sum of the `values` column."""

    key = "Total()"
    inputs = {VALUES: FINITE}

    def summarise(self, batch: Batch) -> Array:
        return verified(batch, sum_terms(batch, first, batch.values(strided=True)), values=FINITE)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return summed(batch, batch.numbers(VALUES))


def _at_most_one(weight: float, unused: float, parameter: float) -> float:
    return min(weight, 1.0)


class SelfPairs(Statistic):
    """The weight of rows paired with themselves, which pair counts leave out.

    A row of whole weight w stands for w rows, and a lighter one pairs with itself at w squared.
    """

    key = "SelfPairs()"
    inputs = {Y_TRUE: LABELS, Y_PRED: CLUSTERS}
    reductions = ()

    def summarise(self, batch: Batch) -> Array:
        if batch.weights is None:
            return batch.slot_rows()[None, :, None, None] * [1.0, 1.0]
        return sum_terms(batch, _at_most_one, batch.weights)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if batch.weights is None:
            return Partial(np.stack([batch.weight()] * 2, -1))
        return summed(batch, on_arrays(_at_most_one)(batch.weights, 0.0, 0.0))

    def check_saved(self, store: Any, context: Context) -> None:
        store.check(context, 1)
        require(all_finite(store.data), "the weight of its pairs")
