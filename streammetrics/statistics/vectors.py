"""Sums of a value that compares a whole row of `y_true` with that of `y_pred`."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array, scalar, summing
from streammetrics.kernels.maths import log
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import where
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import all_finite, sum_rows, verified

_TINY = sys.float_info.min
_MASSES = Domain(0.0, FINITE.high, "a distribution has no negative values")
# Other masses are taken too, but may make a row that is refused, and so cannot be staged.
_SURE_MASSES = dict.fromkeys((Y_TRUE, Y_PRED), Domain(1e-100, 1e100))


@functools.cache
def _row_by_row(compare: Callable[[Array, Array], float]) -> Callable[..., None]:
    def fill(chunk: int, start: int, stop: int, y: Array, p: Array, out: Array) -> None:
        for i in range(start, stop):
            out[i] = compare(y[i], p[i])

    return threaded(fill)


class OfVectors(Statistic):
    """A sum of the compiled `compare(y, p)`, which is not finite for a row that has `problem`."""

    compare: ClassVar[Any]
    domain: ClassVar[Domain] = FINITE
    problem: ClassVar[str] = ""

    def summarise(self, batch: Batch) -> Array:
        y, p = batch.pair()
        if y.ndim < 2:
            raise InputError.about(Y_TRUE, "has one value a row", "pass a vector for each row")
        values = np.empty(len(y))
        _row_by_row(type(self).compare)(len(y), min(len(y), chunks_for(y.size)), y, p, values)
        tables = verified(batch, sum_rows(batch, values), y_true=self.domain, y_pred=self.domain)
        if not all_finite(tables):
            wrong = ~np.isfinite(values)
            batch.refuse(Y_PRED, wrong, p[wrong.argmax()].tolist(), self.problem)
        return tables


@summing
def _products(y: Array, p: Array, y_scale: float, p_scale: float) -> tuple[float, float, float]:
    both = ys = ps = 0.0
    for j in range(len(y)):
        a, b = np.float64(y[j]) * y_scale, np.float64(p[j]) * p_scale
        both, ys, ps = both + a * b, ys + a * a, ps + b * b
    return both, ys, ps


class Cosines(OfVectors):
    key = "Cosines()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    @staticmethod
    @scalar
    def compare(y: Array, p: Array) -> float:
        both, ys, ps = _products(y, p, 1.0, 1.0)
        if not (1e-140 < ys < 1e140 and 1e-140 < ps < 1e140):  # Squares may have left the range.
            y_most = p_most = _TINY
            for j in range(len(y)):
                y_most, p_most = (
                    max(y_most, abs(np.float64(y[j]))),
                    max(p_most, abs(np.float64(p[j]))),
                )
            both, ys, ps = _products(y, p, 1 / y_most, 1 / p_most)
        return 0.0 if ys * ps == 0 else both / math.sqrt(ys * ps)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y, p = (x / np.maximum(abs(x).max(1), _TINY)[:, None] for x in batch.pair())
        squares = (y * y).sum(1) * (p * p).sum(1)
        return summed(batch, np.where(squares == 0, 0.0, (y * p).sum(1) / np.sqrt(squares)))


@summing
def _total(masses: Array) -> float:
    """NaN unless these are in proportion to a distribution."""
    total, fine = 0.0, True
    for j in range(len(masses)):
        total += masses[j]
        fine &= masses[j] >= 0
    return total if fine and 0 < total < math.inf else math.nan


@scalar
def _information(a: float, b: float) -> Any:
    """a log(a / b), of two probabilities."""
    return where((b == 0) & (a > 0), math.inf, a * log(max(a, _TINY) / max(b, _TINY)))


def _shares(batch: DeviceBatch, role: str) -> Any:
    """Each row as a distribution, on its device."""
    masses = batch.checked(role, _MASSES)
    batch.require((total := masses.sum(1)) < math.inf)
    return masses * (1 / total)[:, None]


class RelativeEntropies(OfVectors):
    key = "RelativeEntropies()"
    inputs, domain = _SURE_MASSES, _MASSES
    problem = "each row needs a sum above 0, and no prediction may be 0 where the truth is not"

    @staticmethod
    @summing
    def compare(y: Array, p: Array) -> float:
        y_scale, p_scale, total = 1 / _total(y), 1 / _total(p), 0.0
        for j in range(len(y)):
            total += _information(y[j] * y_scale, p[j] * p_scale)
        return total if y_scale + p_scale < math.inf else math.nan

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        terms = on_arrays(_information)(_shares(batch, Y_TRUE), _shares(batch, Y_PRED))
        return summed(batch, terms.sum(1))


class MixtureEntropies(OfVectors):
    key = "MixtureEntropies()"
    inputs, domain = _SURE_MASSES, _MASSES
    problem = "each row of the truth and of the prediction needs a sum above 0"

    @staticmethod
    @summing
    def compare(y: Array, p: Array) -> float:
        y_scale, p_scale, total = 1 / _total(y), 1 / _total(p), 0.0
        for j in range(len(y)):
            a, b = y[j] * y_scale, p[j] * p_scale
            total += _information(2 * a, a + b) + _information(2 * b, a + b)
        return total / 4 if y_scale + p_scale < math.inf else math.nan

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        a, b, information = _shares(batch, Y_TRUE), _shares(batch, Y_PRED), on_arrays(_information)
        return summed(batch, (information(2 * a, a + b) + information(2 * b, a + b)).sum(1) / 4)
