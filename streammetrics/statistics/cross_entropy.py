"""The sum behind log loss."""

import functools
import math
import sys
from typing import Any

import numpy as np

from streammetrics.batch import matrix, scores, soft
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import LOGITS, PROBABILITIES
from streammetrics.batch.tiles import across_sum
from streammetrics.batch.truth import is_positive
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import log
from streammetrics.kernels.rows import at, blockwise
from streammetrics.kernels.threads import chunks_for
from streammetrics.kernels.vectors import LANES, cast, exp, first, larger, load, log1p, view, where
from streammetrics.roles import Y_LOGIT, Y_SCORE, Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.binary import LONG, in_one_pass, of_zero_or_one
from streammetrics.statistics.class_scores import sum_binary, sum_binary_on_device, sum_losses
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import sum_rows, sum_terms, verified

_EPSILON = sys.float_info.epsilon
_BLOCK = 4096  # Each lane's product of 1 + odds stays finite.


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


_row_of_score = scalar(of_zero_or_one(_of_binary_score))
_row_of_logit = scalar(of_zero_or_one(_of_binary_logit))


@blockwise
@scalar
def _of_scores(
    score: Array, truth: Any, unused: float, weights: None, slots: None, table: Array, which: int
) -> None:
    """Minus the logarithm of the rows' product. Without a truth, all are positive.

    Sixteen factors cannot underflow, and after those the product's exponent is set aside.
    """
    product, powers = cast(1, np.float64), cast(0, np.int64)
    whole = len(score) // LANES * LANES
    for low in range(0, whole, 16 * LANES):
        for row in range(low, min(low + 16 * LANES, whole), LANES):
            given = load(score, row)
            chance, fine = cast(given, np.float64), (given >= 0) & (given <= 1)
            if truth is not None:
                label = load(truth, row)
                chance = where(label == 0, 1 - chance, chance)
                fine = fine & ((label == 0) | (label == 1))
            chance = larger(chance, _EPSILON)
            product = product * where(fine, where(chance < 1 - _EPSILON, chance, 1 - _EPSILON), 0)
        bits = view(product, np.int64)
        power = where(product > 0, (bits >> 52) - 1023, 0)
        product, powers = view(bits - (power << 52), product), powers + power
    logs = log1p(where(product > 0, product - 1, math.nan)) + cast(powers, np.float64) * math.log(2)
    table[0, 0, 0] += len(score)
    table[0, 0, 1] -= first(across_sum(logs))
    for row in range(whole, len(score)):
        table[0, 0, 1] += _row_of_score(np.float64(at(truth, row, 1)), np.float64(score[row]), 0.0)


@blockwise
@scalar
def _of_logits(
    logit: Array, truth: Array, unused: float, weights: None, slots: None, table: Array, which: int
) -> None:
    """The same from logits. `grown` is a product of 1 + odds, less 1."""
    total = grown = cast(0, np.float64)
    whole = len(logit) // LANES * LANES
    for row in range(0, whole, LANES):
        z, label = load(logit, row), load(truth, row)
        against = larger(where(label == 0, z, 0 - z), 0)
        fine = (z < np.inf) & ((label == 0) | (label == 1))
        odds = cast(exp(0 - larger(z, 0 - z)), np.float64)
        grown = grown * (1 + odds) + odds
        total = total + cast(where(fine, against, math.nan), np.float64)
    table[0, 0, 0] += len(logit)
    table[0, 0, 1] += first(across_sum(total + log1p(grown)))
    for row in range(whole, len(logit)):
        table[0, 0, 1] += _row_of_logit(np.float64(truth[row]), np.float64(logit[row]), 0.0)


def _of_long_column(batch: Batch, truth: Array | None, column: Array) -> Array:
    """The sum with few logarithms where it can be. It is NaN if a label or a score is bad."""
    logits = scores.score_role(batch) == Y_LOGIT
    if batch.weights is None and batch.slots is None and column.dtype.kind == "f":
        tables = np.zeros((chunks_for(batch.size), 1, 1, 2))
        kernel = _of_logits if logits else _of_scores
        kernel(batch.size, len(tables), _BLOCK, column, truth, 0.0, None, None, tables)
        if not tables[:, 0, 0, 1].sum() < 1e-4 * batch.size:  # Products round away smaller losses.
            return tables
    if truth is None:
        return sum_terms(batch, _of_probability, column)
    term = of_zero_or_one(_of_binary_logit if logits else _of_binary_score)
    return sum_terms(batch, term, truth, column)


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
        if (tables := in_one_pass(batch, functools.partial(_of_long_column, batch))) is not None:
            return tables
        if soft.is_soft(batch):
            if batch.settings.multilabel or batch.column(Y_TRUE).data.ndim == 1:
                return sum_binary(batch, _of_soft_score, _of_soft_logit, soft.chances(batch))
            return sum_rows(batch, soft.cross_entropy(batch, _EPSILON))
        if batch.has_classes(role):
            if role == Y_LOGIT:
                return sum_losses(batch, matrix.cross_entropy, LOGITS)
            rows = scores.true_probability(batch)
            if batch.size > LONG:
                return _of_long_column(batch, None, rows)
            return sum_terms(batch, _of_probability, rows)
        if batch.size > LONG and not batch.settings.multilabel:
            column = scores.single_column(batch, role)
            tables = _of_long_column(batch, is_positive(batch), column)
            return verified(batch, tables, **{role: self.inputs[role]})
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
