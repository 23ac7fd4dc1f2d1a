"""Tweedie deviances: of the predictions, and of the truth from its own mean."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE, Domain
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import exp, log
from streammetrics.statistics.base import Context, Statistic, plain
from streammetrics.statistics.sums import Sums, Term, all_finite, sum_by_slot, sum_terms
from streammetrics.statistics.table import Table

_POSITIVE = Domain(math.ulp(0), sys.float_info.max, "this deviance needs values above 0")
_NOT_NEGATIVE = Domain(0.0, sys.float_info.max, "this deviance needs values of at least 0")


@scalar
def _log(x: float) -> float:
    """Also for subnormal and infinite numbers; finite at 0."""
    tiny = x < 1e-300
    value = log(x * 2.0**128 if tiny else x) - (128 * math.log(2) if tiny else 0.0)
    return value if x < math.inf else x


@scalar
def _power(x: float, exponent: float) -> float:
    scaled = exponent * _log(x)
    return exp(scaled) if scaled < 709 else math.inf


@scalar
def _when_close(y: float, p: float, power: float, scale: float, otherwise: float) -> float:
    """Where the closed form cancels, its series in (y - p) / p. `scale` is p^(2 - power)."""
    gap, series = (y - p) / p, 1.0
    for k in (9, 8, 7, 6, 5, 4, 3, 2):
        series = 1 + series * gap * ((2 - power - k) / (k + 1))
    return scale * gap * gap * series if abs(gap) * (abs(power) + 2) < 0.1 else otherwise


def _poisson(y: float, p: float, power: float) -> float:
    deviance = _when_close(y, p, 1.0, p, 2 * (y * _log(y / p) - (y - p)))
    return deviance if (y >= 0) & (p > 0) else math.nan


def _gamma(y: float, p: float, power: float) -> float:
    deviance = _when_close(y, p, 2.0, 1.0, 2 * ((y / p - 1) - _log(y / p)))
    return deviance if (y > 0) & (p > 0) & (p < math.inf) else math.nan


def _tweedie(y: float, p: float, power: float) -> float:
    own = _power(y, 2 - power) / ((1 - power) * (2 - power)) if y > 0 else 0.0
    scale = _power(p, 1 - power)
    half = own + scale * (p / (2 - power) - y / (1 - power))
    valid = ((y > 0) | (power < 0) | ((y == 0) & (power < 2))) & (p > 0)
    valid &= (abs(y) < math.inf) & (p < math.inf)
    return _when_close(y, p, power, scale * p, 2 * half) if valid else math.nan


def _difference(a: float, b: float, unused: float) -> float:
    return a - b


@dataclass(frozen=True)
class Deviance(Statistic):
    """The sum of the deviances, for a `power` below 0 or from 1 up."""

    power: float
    roles = ("y_true", "y_pred")

    @property
    def term(self) -> Term:
        return _poisson if self.power == 1 else _gamma if self.power == 2 else _tweedie

    @property
    def truth(self) -> Domain:
        return FINITE if self.power < 0 else _NOT_NEGATIVE if self.power < 2 else _POSITIVE

    def store(self) -> Table:
        return Table(2)

    def summarise(self, batch: Batch) -> Array:
        tables = sum_terms(batch, self.term, *batch.pair(self.truth, _POSITIVE), self.power)
        if not all_finite(tables):
            batch.verify("y_true", self.truth)
            batch.verify("y_pred", _POSITIVE)
        return tables

    def read(self, store: Table, slot: int, context: Context) -> Sums:
        return Sums(plain(store.data[slot, 0, 0]), store.data[slot, :, 1].T.copy())


class NullDeviance(Deviance):
    """The sum of the deviances that predicting the mean would have. Its fields are the weight,
    that sum and the mean. Like squares, deviances about a mean pool without cancellation.
    """

    def store(self) -> Table:
        return Table(3, self._pool)

    def summarise(self, batch: Batch) -> Array:
        batch.pair(self.truth, _POSITIVE)
        y = batch.checked("y_true", self.truth)
        return self._centre(y, batch.weights, batch.slots, batch.all_slots.size)[None]

    def _centre(self, y: Array, weights: Array | None, slots: Array | None, size: int) -> Array:
        def total(term: Term, centres: Array) -> Array:
            by_row = np.broadcast_to(centres, y.shape) if slots is None else centres[slots]
            tables = sum_by_slot(term, y, frozen(by_row), self.power, weights, slots, size)
            sums: Array = tables.sum(axis=0).reshape(size, *y.shape[1:], 2)
            return sums

        origins = np.zeros((size, *y.shape[1:]))  # A constant truth then has exactly its mean.
        origins[0 if slots is None else slots] = y[0] if slots is None else y
        weight, offsets = np.moveaxis(total(_difference, origins), -1, 0)
        mean = origins + offsets / np.where(weight, weight, 1)
        deviance = total(self.term, np.maximum(mean, 1e-300))[..., 1]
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
