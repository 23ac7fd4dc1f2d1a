"""The sum behind log loss."""

import math
import sys
from typing import Any

import numpy as np

from streammetrics.batch import matrix, scores, soft
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import LOGITS, PROBABILITIES
from streammetrics.batch.truth import is_positive
from streammetrics.kernels import vectors
from streammetrics.kernels.compile import Array, scalar, summing
from streammetrics.kernels.maths import log
from streammetrics.kernels.threads import CHUNK, chunks_for, threaded
from streammetrics.kernels.vectors import LANES, cast, exp, larger, load, log1p, store, where
from streammetrics.roles import Y_LOGIT, Y_SCORE, Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.class_scores import sum_binary, sum_binary_on_device
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import sum_rows, sum_terms

_EPSILON = sys.float_info.epsilon
_PRODUCTS = 256


@scalar
def _clipped(probability: float) -> float:
    return min(max(probability, _EPSILON), 1 - _EPSILON)


@scalar
def _of_truth(positive: float, score: float) -> float:
    return _clipped(where(positive > 0, score, 1 - score))


def _of_probability(probability: float, unused: float, parameter: float) -> float:
    return -log(_clipped(probability))


def _of_binary_score(positive: float, score: float, parameter: float) -> Any:
    loss = -log(_of_truth(positive, score))
    return where((score >= 0) & (score <= 1), loss, math.nan)


def _of_binary_logit(positive: float, logit: float, parameter: float) -> Any:
    against = where(positive > 0, -logit, logit)
    loss = where(against > 0, against, 0.0) + log1p(exp(-abs(logit)))
    return where(logit < math.inf, loss, math.nan)


def _of_soft_score(chance: float, score: float, parameter: float) -> Any:
    loss = -chance * log(_clipped(score)) - (1 - chance) * log(_clipped(1 - score))
    return where((score >= 0) & (score <= 1), loss, math.nan)


def _of_soft_logit(chance: float, logit: float, parameter: float) -> Any:
    wrong = where(logit > 0, 1 - chance, chance)
    loss = where(wrong > 0, wrong * abs(logit), 0.0) + log1p(exp(-abs(logit)))
    return where(logit < math.inf, loss, math.nan)


@threaded
def _by_products(
    chunk: int, start: int, stop: int, positive: Array, score: Array, tables: Array
) -> None:
    """Unweighted binary log loss with one logarithm for 16 rows, whose product cannot underflow."""
    products, total, valid = np.empty(_PRODUCTS), 0.0, True
    for block in range(start, stop, 16 * _PRODUCTS):
        for i in range(_PRODUCTS):
            products[i] = 1.0
        for low in range(block, min(block + 16 * _PRODUCTS, stop), _PRODUCTS):
            flags, values = positive[low:stop], score[low : min(low + _PRODUCTS, stop)]
            for i in range(len(values)):
                products[i] *= _of_truth(flags[i], np.float64(values[i]))
                valid &= (values[i] >= 0) & (values[i] <= 1)
        total -= _sum_of_logs(products)
    tables[chunk, 0, 0, 0], tables[chunk, 0, 0, 1] = stop - start, total if valid else math.nan


@summing
def _sum_of_logs(values: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += log(values[i])
    return total


@threaded
def _by_vectors(
    chunk: int, start: int, stop: int, positive: Array, logit: Array, tables: Array
) -> None:
    """The same from logits, in vectors of rows. `grown` is a product of 1 + odds, less 1."""
    total, each = cast(0, np.float64), np.empty(LANES)
    for block in range(start, stop, 512):
        grown = cast(0, np.float64)
        for row in range(block * LANES, min(block + 512, stop) * LANES, LANES):
            z = load(logit, row)
            against = where(load(positive, row) > 0, 0 - z, z)
            odds = cast(vectors.exp(0 - larger(z, 0 - z)), np.float64)
            grown = grown * (1 + odds) + odds
            total = total + cast(where(z < np.inf, larger(against, cast(0, z)), np.nan), np.float64)
        total = total + vectors.log1p(grown)
    store(each, 0, total)
    tables[chunk, 0, 0, 0] = (stop - start) * LANES
    for lane in range(LANES):
        tables[chunk, 0, 0, 1] += each[lane]


def _in_bulk(batch: Batch, role: str) -> Array | None:
    """The sum for one plain column with few logarithms, unless rows are bad or losses tiny."""
    column = scores.single_column(batch, role)
    positive, tables = is_positive(batch), np.zeros((chunks_for(batch.size) + 1, 1, 1, 2))
    if role == Y_SCORE:
        _by_products(batch.size, len(tables) - 1, positive, column, tables)
    elif column.dtype.kind == "f":
        whole = batch.size // LANES
        _by_vectors(whole, len(tables) - 1, positive, column, tables)
        if whole * LANES < batch.size:
            rest = slice(whole * LANES, None)
            tables[-1:] = sum_terms(batch, _of_binary_logit, positive[rest], column[rest])
    # Products round away smaller losses.
    return tables if 1e-4 * batch.size < tables[..., 1].sum() < math.inf else None


def _of_soft_rows(batch: DeviceBatch) -> Any:
    """`soft.cross_entropy` on a device."""
    targets = batch.distributions(batch.chances())
    if batch.score_role == Y_SCORE:
        given = batch.distributions(batch.checked(Y_SCORE, PROBABILITIES))
        return (targets * on_arrays(_of_probability)(given, 0.0, 0.0)).sum(1)
    logits = batch.checked(Y_LOGIT, LOGITS)
    gaps = logits - logits.max(1)[:, None]
    rest = np.where(gaps < 0, np.exp(gaps), 0.0).sum(1) + ((gaps == 0).sum(1) - 1)
    return targets.sum(1) * np.log1p(rest) - np.where(targets > 0, targets * gaps, 0.0).sum(1)


class CrossEntropy(Statistic):
    """The sum of minus the log of the probability given to the true class."""

    key = "CrossEntropy()"
    inputs = scores.OF_PROBABILITIES
    reductions = (matrix.true_probability, matrix.cross_entropy)
    any_columns = ignores_cells = True

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        if soft.is_soft(batch):
            if batch.settings.multilabel or batch.column(Y_TRUE).data.ndim == 1:
                return sum_binary(batch, _of_soft_score, _of_soft_logit, soft.chances(batch))
            return sum_rows(batch, soft.cross_entropy(batch, _EPSILON))
        if batch.has_classes(role):
            if role == Y_LOGIT:
                return sum_rows(batch, scores.cross_entropy(batch))
            rows = scores.true_probability(batch)
            return sum_terms(batch, _of_probability, rows, rows)
        plain = batch.weights is None and batch.slots is None and not batch.settings.multilabel
        if plain and batch.size > CHUNK // 4 and (tables := _in_bulk(batch, role)) is not None:
            return tables
        return sum_binary(batch, _of_binary_score, _of_binary_logit)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if batch.lead.ndim > 1 and not batch.settings.multilabel:
            return summed(batch, _of_soft_rows(batch))
        if batch.may_be_soft():
            return sum_binary_on_device(batch, _of_soft_score, _of_soft_logit, batch.chances())
        if not batch.classes(batch.score_role):
            return sum_binary_on_device(batch, _of_binary_score, _of_binary_logit)
        if batch.score_role == Y_LOGIT:
            return summed(batch, batch.of_logits(matrix.cross_entropy))
        rows = batch.of_probabilities(matrix.true_probability)
        return summed(batch, on_arrays(_of_probability)(rows, 0.0, 0.0))

    def outputs(self, context: Context) -> object:
        return len(context.labels) if context.settings.multilabel else 1
