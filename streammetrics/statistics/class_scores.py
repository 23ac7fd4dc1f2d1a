"""Sums over what each row's scores say of its true class."""

import math
from typing import Any

import numpy as np

from streammetrics.batch import matrix, multilabel, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import CLASSES, Batch
from streammetrics.batch.domains import (
    FINITE,
    LABELS,
    LOGITS,
    PROBABILITIES,
    Domain,
)
from streammetrics.batch.truth import is_positive, true_class
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import count
from streammetrics.kernels.vectors import exp, where
from streammetrics.roles import Y_LOGIT, Y_SCORE, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.binary import in_one_pass, of_zero_or_one
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import (
    Sums,
    Term,
    as_part,
    sum_flags,
    sum_rows,
    sum_terms,
    verified,
)
from streammetrics.statistics.table import Table


def sum_losses(batch: Batch, reduction: matrix.Reduction, domain: Domain) -> Array:
    """Sum a reduction of class scores, which must lie in `domain`."""
    found = scores.losses(batch, reduction, domain)
    return as_part(batch, found) if isinstance(found, float) else sum_rows(batch, found)


def _sum_in_one_pass(batch: Batch, term: Term) -> Array | None:
    return in_one_pass(batch, lambda y, p: sum_terms(batch, of_zero_or_one(term), y, p))


def sum_binary(batch: Batch, of_score: Term, of_logit: Term, truth: Array | None = None) -> Array:
    """Sum a term of (is positive, probability or logit), for one column or for each label.

    A `truth` stands in for the batch's labels. A sure and right "no" must have no loss.
    """
    role = scores.score_role(batch)
    term, domain = (of_logit, LOGITS) if role == Y_LOGIT else (of_score, PROBABILITIES)
    if truth is None and (at_once := _sum_in_one_pass(batch, term)) is not None:
        return at_once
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


def sum_binary_on_device(
    batch: DeviceBatch, of_score: Term, of_logit: Term, truth: Any = None
) -> Partial:
    term = of_logit if batch.score_role == Y_LOGIT else of_score
    truth = batch.is_positive() if truth is None else truth
    terms = on_arrays(term)(truth, batch.numbers(batch.score_role), 0.0)
    if batch.known is None:
        return summed(batch, terms)
    share = batch.known.sum(1) / batch.known.shape[1]
    return summed(batch, terms * batch.known, batch.total(share))  # A bad score stays NaN.


def _squares_of_score(positive: float, score: float, parameter: float) -> Any:
    return where((score >= 0) & (score <= 1), 2 * (positive - score) * (positive - score), math.nan)


def _squares_of_logit(positive: float, logit: float, parameter: float) -> Any:
    odds = exp(-abs(logit))
    miss = where((logit > 0) == (positive > 0), odds, 1.0) / (1 + odds)
    return where(logit < math.inf, 2 * miss * miss, math.nan)


class SquaredMisses(Statistic):
    """The sum over rows and classes of (probability - whether it is the true class) squared."""

    key = "SquaredMisses()"
    inputs = scores.OF_PROBABILITIES
    reductions = (matrix.misses_of_probabilities, matrix.misses_of_logits)
    ignores_cells = True

    def summarise(self, batch: Batch) -> Array:
        if not batch.has_classes(role := scores.score_role(batch)):
            return sum_binary(batch, _squares_of_score, _squares_of_logit)
        if role == Y_LOGIT:
            return sum_losses(batch, matrix.misses_of_logits, LOGITS)
        return sum_losses(batch, matrix.misses_of_probabilities, PROBABILITIES)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if not batch.classes(batch.score_role):
            return sum_binary_on_device(batch, _squares_of_score, _squares_of_logit)
        if batch.score_role == Y_LOGIT:
            return summed(batch, batch.of_logits(matrix.misses_of_logits))
        return summed(batch, batch.of_probabilities(matrix.misses_of_probabilities))

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, len(context.labels) if context.settings.multilabel else 1)
        require(isinstance(context.seen.form.get(CLASSES, 2), int), "its number of classes")

    def read(self, store: Table, slot: int, context: Context) -> tuple[Sums, int]:
        """With the number of classes."""
        return super().read(store, slot, context), int(context.seen.form.get(CLASSES, 2))


def _hinge(positive: float, score: float, parameter: float) -> Any:
    loss = max(1 - where(positive > 0, score, -score), 0.0)
    return where(abs(score) < math.inf, loss, math.nan)


class Hinges(Statistic):
    """The sum of what the true class's margin falls short of 1."""

    key = "Hinges()"
    inputs = {Y_TRUE: LABELS, Y_SCORE: FINITE, Y_LOGIT: FINITE}
    reductions = (matrix.hinge,)

    def summarise(self, batch: Batch) -> Array:
        role = scores.score_role(batch)
        if batch.has_classes(role):
            return sum_losses(batch, matrix.hinge, FINITE)
        if (tables := _sum_in_one_pass(batch, _hinge)) is not None:
            return tables
        column = scores.single_column(batch, role)
        tables = sum_terms(batch, _hinge, is_positive(batch), column)
        return verified(batch, tables, **{role: FINITE})

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if batch.classes(batch.score_role):
            return summed(batch, batch.reduce(batch.score_role, matrix.hinge, FINITE.high))
        return sum_binary_on_device(batch, _hinge, _hinge)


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
            return sum_flags(batch, scores.true_rank(batch) < self.k)
        positive, column = scores.binary_scores(batch)
        if self.k > 1:
            return sum_rows(batch, np.ones_like(positive))
        if role == Y_SCORE:
            batch.checked(role, PROBABILITIES)
        return sum_rows(batch, (column > scores.cut_for(role, None)) == positive)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if batch.classes(role := batch.score_role):
            ranks = batch.reduce(role, matrix.true_rank, scores.RANKED[role].high)
            return summed(batch, ranks < self.k)
        positive, column = batch.binary_scores()
        if self.k > 1:
            return summed(batch, np.ones_like(positive))
        batch.checked(role, self.inputs[role])
        return summed(batch, (column > scores.cut_for(role, None)) == positive)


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

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        if classes := batch.classes(batch.score_role):
            truth = batch.true_class(classes).positions
        else:
            classes, truth = 2, batch.is_positive() != (scores.positive_column(batch.settings) == 0)
        return Partial(batch.count(truth, classes)[..., None])

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, context.seen.form.get(CLASSES))

    def read(self, store: Table, slot: int, context: Context) -> Array:
        return store.data[slot, :, 0].copy()
