"""Tweedie deviances: of the predictions, and of the truth from its own mean."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import atanh_tail, log, split_ratio
from streammetrics.kernels.vectors import exp, where
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Term, sum_by_slot, sum_terms, verified
from streammetrics.statistics.table import Table

_POSITIVE = Domain(math.ulp(0), sys.float_info.max, "this deviance needs values above 0")
_NOT_NEGATIVE = Domain(0.0, sys.float_info.max, "this deviance needs values of at least 0")


@scalar
def _log(x: float) -> Any:
    """Also for subnormal and infinite numbers; finite at 0."""
    tiny = x < 1e-300
    value = log(where(tiny, x * 2.0**128, x)) - where(tiny, 128 * math.log(2), 0.0)
    return where(x < math.inf, value, x)


@scalar
def _power(x: float, exponent: float) -> Any:
    scaled = exponent * _log(x)
    return where(scaled < 709, exp(scaled), math.inf)


def _poisson(y: float, p: float, power: float) -> Any:
    coarse, m, n = split_ratio(y, p)
    s = (m - n) / (m + n)
    # For close values the first terms cancel, which the second form has done by hand.
    half = y * atanh_tail(s) + where(coarse != 0, y * (coarse + 2 * s) - (y - p), s * (y - p))
    return where((y >= 0) & (p > 0) & (max(y, p) < math.inf), 2 * half, math.nan)


def _gamma(y: float, p: float, power: float) -> Any:
    coarse, m, n = split_ratio(y, p)
    s, gap = (m - n) / (m + n), (y - p) / p
    half = where(coarse != 0, gap - (coarse + 2 * s), gap * s) - atanh_tail(s)
    return where((y > 0) & (p > 0), 2 * half, math.nan)


def _halfway(y: float, p: float, power: float) -> Any:
    """Power 1.5, the default of boosted trees."""
    gap = (y - p) / (np.sqrt(y) + np.sqrt(p))
    return where(p > 0, 4 * gap * (gap / np.sqrt(p)), math.nan)


def _tweedie(y: float, p: float, power: float) -> Any:
    own = where(y > 0, _power(y, 2 - power) / ((1 - power) * (2 - power)), 0.0)
    scale = _power(p, 1 - power)
    half = own + scale * (p / (2 - power) - y / (1 - power))
    valid = ((y > 0) | (power < 0) | ((y == 0) & (power < 2))) & (p > 0)
    valid &= (abs(y) < math.inf) & (p < math.inf)
    gap, series = (y - p) / p, 1.0  # Where the closed form cancels, its series in this.
    for k in (9, 8, 7, 6, 5, 4, 3, 2):
        series = 1 + series * gap * ((2 - power - k) / (k + 1))
    close = abs(gap) * (abs(power) + 2) < 0.1
    return where(valid, where(close, scale * p * gap * gap * series, 2 * half), math.nan)


def _difference(a: float, b: float, unused: float) -> float:
    return a - b


class Deviance(Statistic):
    """The sum of the deviances, for a `power` below 0 or from 1 up."""

    power: float
    key = "Deviance(power={power!r})"

    @property
    def inputs(self) -> Mapping[str, Domain]:
        return {Y_TRUE: self.truth, Y_PRED: _POSITIVE}

    @property
    def deviance(self) -> Term:
        return {1: _poisson, 1.5: _halfway, 2: _gamma}.get(self.power, _tweedie)

    @property
    def truth(self) -> Domain:
        return FINITE if self.power < 0 else _NOT_NEGATIVE if self.power < 2 else _POSITIVE

    def summarise(self, batch: Batch) -> Array:
        y, p = batch.pair(strided=True)
        tables = sum_terms(batch, self.deviance, y, p, self.power)
        return verified(batch, tables, **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return summed(batch, on_arrays(self.deviance)(*batch.pair(), self.power))

    def outputs(self, context: Context) -> object:
        return context.seen.form.get(OUTPUTS)


class NullDeviance(Deviance):
    """The sum of the deviances that predicting the mean would have. Its fields are the weight,
    that sum and the mean. Like squares, deviances about a mean pool without cancellation.
    """

    key = "NullDeviance(power={power!r})"

    def store(self) -> Table:
        return Table(3, self._pool)

    def summarise(self, batch: Batch) -> Array:
        batch.pair()
        y = batch.checked(Y_TRUE, self.truth)
        return self._centre(y, batch.weights, batch.slots, batch.all_slots.size)[None]

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y = batch.checked(Y_TRUE, self.truth).reshape(batch.size, -1)
        mean = batch.mean(y)
        deviance = batch.total(self._about(y, batch.of_rows(mean)))
        fields = np.broadcast_to(batch.weight(), mean.shape), deviance, mean
        return Partial(np.stack(fields, -1), combine=self._pool_on_device)

    def _about(self, y: Any, mean: Any) -> Any:
        deviances = on_arrays(self.deviance)(y, np.maximum(mean, 1e-300), self.power)
        return np.where((mean > 0) | (self.power < 0), deviances, 0.0)

    def _pool_on_device(self, a: Any, b: Any) -> Any:
        weight, first = a[..., 0] + b[..., 0], a[..., :1] >= b[..., :1]
        heavy, light = np.where(first, a, b), np.where(first, b, a)
        share = light[..., 0] / np.where(weight > 0, weight, 1.0)
        mean = heavy[..., 2] + (light[..., 2] - heavy[..., 2]) * share
        moved = (
            np.where(x[..., 0] > 0, x[..., 0] * self._about(x[..., 2], mean), 0.0) for x in (a, b)
        )
        return np.stack([weight, a[..., 1] + b[..., 1] + sum(moved), mean], -1)

    def _centre(self, y: Array, weights: Array | None, slots: Array | None, size: int) -> Array:
        def total(term: Term, centres: Array) -> Array:
            by_row = np.broadcast_to(centres, y.shape) if slots is None else centres[slots]
            tables = sum_by_slot(
                term, y, frozen(by_row, strided=True), self.power, weights, slots, size
            )
            sums: Array = tables.sum(axis=0).reshape(size, *y.shape[1:], 2)
            return sums

        origins = np.zeros((size, *y.shape[1:]))  # A constant truth then has exactly its mean.
        origins[0 if slots is None else slots] = y[0] if slots is None else y
        weight, offsets = np.moveaxis(total(_difference, origins), -1, 0)
        mean = origins + offsets / np.where(weight, weight, 1)
        deviance = total(self.deviance, np.maximum(mean, 1e-300))[..., 1]
        deviance = np.where((mean > 0) | (self.power < 0), deviance, 0)
        return np.stack([weight, deviance, mean], axis=-1).reshape(size, -1, 3)

    def _pool(self, table: Array, parts: Array, targets: Array) -> None:
        new, targets = parts[0, : len(targets)], targets[: parts.shape[1]]
        kept = (targets >= 0) & (new[:, 0, 0] > 0)
        touched, places = np.unique(targets[kept], return_inverse=True)
        cells = np.concatenate([table[touched], new[kept]])
        slots, filled = np.append(np.arange(len(touched)), places), cells[:, 0, 0] > 0
        if filled.any():
            cells, slots = cells[filled], frozen(slots[filled])
            pooled = self._centre(
                frozen(cells[..., 2]), frozen(cells[:, 0, 0]), slots, len(touched)
            )
            np.add.at(pooled[..., 1], slots, cells[..., 1])
            table[touched] = pooled
