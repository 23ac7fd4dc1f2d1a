"""Sums over what each row's scores say of its true class."""

import math

import numpy as np

from streammetrics.batch import matrix, multilabel, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import CLASSES, Batch
from streammetrics.batch.domains import (
    FINITE,
    LABELS,
    LOGITS,
    PROBABILITIES,
)
from streammetrics.batch.truth import is_positive, true_class
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import count
from streammetrics.kernels.vectors import exp
from streammetrics.roles import Y_LOGIT, Y_SCORE, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums, Term, sum_rows, sum_terms, verified
from streammetrics.statistics.table import Table


def sum_binary(batch: Batch, of_score: Term, of_logit: Term, truth: Array | None = None) -> Array:
    """Sum a term of (is positive, probability or logit), for one column or for each label.

    A `truth` stands in for the batch's labels. A sure and right "no" must have no loss.
    """
    role = scores.score_role(batch)
    term, domain = (of_logit, LOGITS) if role == Y_LOGIT else (of_score, PROBABILITIES)
    if not batch.settings.multilabel:
        column = scores.single_column(batch, role) if truth is None else batch.numbers(role)
        truth, ignored = is_positive(batch) if truth is None else truth, None
    else:
        truth = multilabel.true_flags(batch) if truth is None else truth
        column, ignored = multilabel.entries(batch, role), multilabel.ignored_cells(batch)
    if ignored is None:
        return verified(batch, sum_terms(batch, term, truth, column), **{role: domain})
    column = frozen(np.where(ignored, domain.low, batch.checked(role, domain)))
    tables: Array = sum_terms(batch, term, truth, column).sum(axis=0, keepdims=True)
    # Each label gets an even share of the known cells, so the mean of labels is that of cells.
    tables[..., 0] = sum_rows(batch, (~ignored).mean(axis=1))[..., 1].sum(axis=0)
    return tables


def _squares_of_score(positive: float, score: float, parameter: float) -> float:
    return 2 * (positive - score) * (positive - score) if (score >= 0) & (score <= 1) else math.nan


def _squares_of_logit(positive: float, logit: float, parameter: float) -> float:
    odds = exp(-abs(logit))
    miss = (odds if (logit > 0) == (positive > 0) else 1.0) / (1 + odds)
    return 2 * miss * miss if logit < math.inf else math.nan


class SquaredMisses(Statistic):
    """The sum over rows and classes of (probability - whether it is the true class) squared."""

    key = "SquaredMisses()"
    inputs = scores.OF_PROBABILITIES
    reductions = (matrix.misses_of_probabilities, matrix.misses_of_logits)
    ignores_cells = True

    def summarise(self, batch: Batch) -> Array:
        if batch.has_classes(scores.score_role(batch)):
            return sum_rows(batch, scores.squared_misses(batch))
        return sum_binary(batch, _squares_of_score, _squares_of_logit)

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, len(context.labels) if context.settings.multilabel else 1)
        require(isinstance(context.seen.form.get(CLASSES, 2), int), "its number of classes")

    def read(self, store: Table, slot: int, context: Context) -> tuple[Sums, int]:
        """With the number of classes."""
        return super().read(store, slot, context), int(context.seen.form.get(CLASSES, 2))


def _hinge(positive: float, score: float, parameter: float) -> float:
    return max(1 - (score if positive else -score), 0.0) if abs(score) < math.inf else math.nan


class Hinges(Statistic):
    """The sum of what the true class's margin falls short of 1."""

    key = "Hinges()"
    inputs = {Y_TRUE: LABELS, Y_SCORE: FINITE, Y_LOGIT: FINITE}
    reductions = (matrix.hinge,)

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        if batch.has_classes(role):
            return sum_rows(batch, scores.hinges(batch))
        column = scores.single_column(batch, role)
        tables = sum_terms(batch, _hinge, is_positive(batch), column)
        return verified(batch, tables, **{role: FINITE})


class TopHits(Statistic):
    """The weight of the rows whose true class is among the `k` with the highest scores."""

    k: int
    key = "TopHits(k={k!r})"
    inputs = scores.OF_RANKS | {Y_SCORE: scores.domain_for(Y_SCORE, None)}
    reductions = (matrix.true_rank,)
    any_columns = True

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        if batch.has_classes(role):
            return sum_rows(batch, scores.true_rank(batch) < self.k)
        positive, column = scores.binary_scores(batch)
        if self.k > 1:
            return sum_rows(batch, np.ones_like(positive))
        if role == Y_SCORE:
            batch.checked(role, PROBABILITIES)
        return sum_rows(batch, (column > scores.cut_for(role, None)) == positive)


class Priors(Statistic):
    """The weight of each scored class in the truth."""

    key = "Priors()"
    inputs = scores.OF_RANKS
    reductions = ()
    memory = "classes"

    def store(self) -> Table:
        return Table(1)

    def summarise(self, batch: Batch) -> Array:
        role, slots = scores.score_role(batch), batch.all_slots.size
        if batch.has_classes(role):
            classes = scores.class_scores(batch, role).classes
            truth = true_class(batch, classes)
        else:
            classes, truth = 2, is_positive(batch)
            if scores.positive_column(batch.settings) == 0:  # As two columns would have them.
                truth = 1 - truth
        totals = count(truth, None, batch.slots, batch.weights, [(0, classes), (0, 1), (0, slots)])
        assert totals is not None
        return totals.reshape(1, slots, classes, 1)

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, context.seen.form.get(CLASSES))

    def read(self, store: Table, slot: int, context: Context) -> Array:
        return store.data[slot, :, 0].copy()
