"""The sums that metrics ask for: each a row's term, and the columns that it reads."""

import math
import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE, PROBABILITIES, Domain
from streammetrics.batch.truth import is_positive
from streammetrics.kernels.compile import Array, scalar, summing
from streammetrics.kernels.maths import atanh_tail, exp, log, log1p, split_ratio
from streammetrics.kernels.threads import CHUNK, chunks_for, threaded
from streammetrics.statistics.class_scores import sum_binary
from streammetrics.statistics.sums import Sum, sum_rows, sum_terms, verified

_EPSILON = sys.float_info.epsilon
_LANES = 256
_ABOVE_MINUS_ONE = Domain(math.nextafter(-1, 0), FINITE.high, "log(1 + x) needs values above -1")


@dataclass(frozen=True)
class ValueLoss(Sum):
    """The sum of `term(y_true, y_pred, parameter)`, which is not finite outside the `domains`."""

    parameter: float = 0.0
    roles = ("y_true", "y_pred")
    domains: ClassVar[tuple[Domain, Domain]] = FINITE, FINITE

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        raise NotImplementedError

    def summarise(self, batch: Batch) -> Array:
        y, p = batch.pair(*self.domains, strided=True)
        tables = sum_terms(batch, self.term, y, p, self.parameter)
        return verified(batch, tables, y_true=self.domains[0], y_pred=self.domains[1])


class SquaredError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return (y - p) * (y - p)


class AbsoluteError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y - p)


class SignedError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return p - y


class AbsoluteTruth(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y) + 0 * p


class RelativeError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y - p) / max(abs(y), _EPSILON)


class SymmetricError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        size = abs(y) + abs(p)
        return 0.0 if size == 0 else 2 * abs(y - p) / size


class SquaredLogError(ValueLoss):
    domains = _ABOVE_MINUS_ONE, _ABOVE_MINUS_ONE

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        coarse, m, n = split_ratio(1 + y, 1 + p)
        # Adding 1 has rounded away the digits in which close values differ.
        s = (m - n if coarse else y / 2 - p / 2) / (m + n if coarse else 1 + y / 2 + p / 2)
        gap = coarse + (2 * s + atanh_tail(s))
        return gap * gap if (y > -1) & (p > -1) & (max(y, p) < math.inf) else math.nan


class Pinball(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return (y - p) * (parameter if y > p else parameter - 1)


class Huber(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        inner = min(abs(y - p), parameter)
        return inner * (abs(y - p) - inner / 2)


class Total(Sum):
    """The sum of the `values` column."""

    roles = ("values",)

    def summarise(self, batch: Batch) -> Array:
        return verified(batch, sum_rows(batch, batch.values()), values=FINITE)


def _at_most_one(weight: float, unused: float, parameter: float) -> float:
    return min(weight, 1.0)


class SelfPairs(Sum):
    """The weight of rows paired with themselves, which pair counts leave out.

    A row of whole weight w stands for w rows, and a lighter one pairs with itself at w squared.
    """

    roles = ("y_true", "y_pred")
    features = ()

    def summarise(self, batch: Batch) -> Array:
        if batch.weights is None:
            return batch.slot_rows()[None, :, None, None] * [1.0, 1.0]
        return sum_terms(batch, _at_most_one, batch.weights, batch.weights)


@scalar
def _clipped(probability: float) -> float:
    return min(max(probability, _EPSILON), 1 - _EPSILON)


@scalar
def _of_truth(positive: float, score: float) -> float:
    return _clipped(score if positive else 1 - score)


def _of_probability(probability: float, unused: float, parameter: float) -> float:
    return -log(_clipped(probability))


def _of_binary_score(positive: float, score: float, parameter: float) -> float:
    loss = -log(_of_truth(positive, score))
    return loss if (score >= 0) & (score <= 1) else math.nan


def _of_binary_logit(positive: float, logit: float, parameter: float) -> float:
    against = -logit if positive else logit
    loss = (against if against > 0 else 0.0) + log1p(exp(-abs(logit)))
    return loss if logit < math.inf else math.nan


@threaded
def _by_products(
    chunk: int, start: int, stop: int, positive: Array, score: Array, tables: Array
) -> None:
    """Unweighted binary log loss with one logarithm for 16 rows, whose product cannot underflow."""
    products, total, valid = np.empty(_LANES), 0.0, True
    for block in range(start, stop, 16 * _LANES):
        for i in range(_LANES):
            products[i] = 1.0
        for low in range(block, min(block + 16 * _LANES, stop), _LANES):
            flags, values = positive[low:stop], score[low : min(low + _LANES, stop)]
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


class CrossEntropy(Sum):
    """The sum of minus the log of the probability given to the true class."""

    roles = ("y_true", "y_score", "y_logit")
    features = ("chance",)

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        logits = role == "y_logit"
        if scores.has_classes(batch, role):
            if logits:
                return sum_rows(batch, scores.cross_entropy(batch))
            rows = scores.true_probability(batch)
            return sum_terms(batch, _of_probability, rows, rows)
        plain = batch.weights is None and batch.slots is None and not batch.settings.multilabel
        if not logits and plain and batch.size > CHUNK // 4:
            column = scores.single_column(batch, role, PROBABILITIES)
            tables = np.empty((chunks_for(batch.size), 1, 1, 2))
            _by_products(batch.size, len(tables), is_positive(batch), column, tables)
            if tables[..., 1].sum() > 1e-4 * batch.size:  # Products round away smaller losses.
                return tables
        return sum_binary(batch, _of_binary_score, _of_binary_logit)
