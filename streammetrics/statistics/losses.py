"""The sums that metrics ask for: each a row's term, and the columns that it reads."""

import math
import sys
from dataclasses import dataclass
from typing import ClassVar

from streammetrics.batch import scores
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE, LOGITS, PROBABILITIES, Domain
from streammetrics.batch.truth import is_positive
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import exp, log, log1p
from streammetrics.statistics.sums import Sum, all_finite, sum_terms

_EPSILON = sys.float_info.epsilon


@dataclass(frozen=True)
class ValueLoss(Sum):
    """The sum of `term(y_true, y_pred, parameter)`, which is not finite outside the `domains`."""

    roles = ("y_true", "y_pred")
    domains: ClassVar[tuple[Domain, Domain]] = FINITE, FINITE

    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        raise NotImplementedError

    def summarise(self, batch: Batch) -> Array:
        tables = sum_terms(batch, self.term, *batch.pair(*self.domains))
        if not all_finite(tables):
            for role, domain in zip(self.roles, self.domains, strict=True):
                batch.verify(role, domain)
        return tables


class SquaredError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return (y - p) * (y - p)


class AbsoluteError(ValueLoss):
    @staticmethod
    def term(y: float, p: float, parameter: float) -> float:
        return abs(y - p)


def _first(value: float, unused: float, parameter: float) -> float:
    return value


class Total(Sum):
    """The sum of the `values` column."""

    roles = ("values",)

    def summarise(self, batch: Batch) -> Array:
        values = batch.values()
        tables = sum_terms(batch, _first, values, values)
        if not all_finite(tables):
            batch.verify("values", FINITE)
        return tables


def _at_most_one(weight: float, unused: float, parameter: float) -> float:
    return min(weight, 1.0)


class SelfPairs(Sum):
    """The weight of rows paired with themselves, which pair counts leave out.

    A row of whole weight w stands for w rows, and a lighter one pairs with itself at w squared.
    """

    roles = ("y_true", "y_pred")

    def summarise(self, batch: Batch) -> Array:
        if batch.weights is None:
            return batch.slot_rows()[None, :, None, None] * [1.0, 1.0]
        return sum_terms(batch, _at_most_one, batch.weights, batch.weights)


@scalar
def _surprise(probability: float) -> float:
    return -log(min(max(probability, _EPSILON), 1 - _EPSILON))


def _of_probability(probability: float, unused: float, parameter: float) -> float:
    return _surprise(probability)


def _of_binary_score(positive: float, score: float, parameter: float) -> float:
    loss = _surprise(score if positive else 1 - score)
    return loss if (score >= 0) & (score <= 1) else math.nan


def _of_binary_logit(positive: float, logit: float, parameter: float) -> float:
    against = -logit if positive else logit
    loss = (against if against > 0 else 0.0) + log1p(exp(-abs(logit)))
    return loss if logit < math.inf else math.nan


class CrossEntropy(Sum):
    """The sum of minus the log of the probability given to the true class."""

    roles = ("y_true", "y_score", "y_logit")

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        logits = role == "y_logit"
        if scores.has_classes(batch, role):
            rows = scores.cross_entropy(batch) if logits else scores.true_probability(batch)
            return sum_terms(batch, _first if logits else _of_probability, rows, rows)
        term, domain = (_of_binary_logit, LOGITS) if logits else (_of_binary_score, PROBABILITIES)
        column = scores.single_column(batch, role, domain)
        tables = sum_terms(batch, term, is_positive(batch), column)
        if not all_finite(tables):
            batch.verify(role, domain)
        return tables
