"""Even bins of probability, with how often the rows in each came true."""

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch import matrix, scores
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import PROBABILITIES
from streammetrics.batch.truth import is_positive
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import exp, where
from streammetrics.roles import Y_LOGIT
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.binary import in_one_pass, of_zero_or_one
from streammetrics.statistics.partials import DeviceBatch, Partial, on_arrays, summed
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import as_outputs, first, sum_flags, sum_terms, verified
from streammetrics.statistics.table import Table

_BLOCK = 512


class Reliability(NamedTuple):
    """For each occupied bin: its weight, its share of positives and its mean probability."""

    weight: Array
    frequency: Array
    confidence: Array

    @property
    def shares(self) -> Array:
        shares: Array = self.weight / self.weight.sum()
        return shares


def outcomes(batch: Batch, *, top: bool = True) -> tuple[Array, Array, bool]:
    """Whether each row came true, its probability or logit, and whether those are logits.

    Of over two columns they are about the `top` class. The caller checks a lone `y_score` column.
    """
    role, classes = scores.score_role(batch), scores.columns(batch)
    if classes > 2 and top:
        return *scores.confidence(batch), False
    if classes == 1 and role != Y_LOGIT:
        column = scores.single_column(batch, role)
        return is_positive(batch), column, False
    hits, column = scores.binary_scores(batch)
    if role != Y_LOGIT:
        scores.true_probability(batch)  # Checks both columns.
    return hits, column, role == Y_LOGIT


@scalar
def _sigmoid(logit: float) -> Any:
    odds = exp(-abs(logit))
    return where(logit > 0, 1.0, odds) / (1 + odds)


@threaded
def _fill(
    chunk: int,
    start: int,
    stop: int,
    hits: Array,
    column: Array,
    logits: bool,
    weights: Array | None,
    slots: Array | None,
    tables: Array,
) -> None:
    """Add each row's weight, and its weighted probability, under (slot, bin, hit)."""
    bins, table = tables.shape[2], tables[chunk].reshape(-1)
    chances, cells, step = np.empty(_BLOCK), np.empty(_BLOCK, np.uint64), 1 / bins
    for low in range(start, stop, _BLOCK):
        high = min(low + _BLOCK, stop)
        values, flags = column[low:high], hits[low:high]
        own, heavy, valid = part(slots, low, high), part(weights, low, high), True
        if logits:
            for i in range(len(values)):
                chances[i] = _sigmoid(np.float64(values[i]))
        else:
            for i in range(len(values)):
                chances[i] = values[i]
        for i in range(len(values)):
            inside = (chances[i] >= 0) & (chances[i] <= 1)
            valid &= inside
            # Compare with the nearest edge, computed as `numpy.linspace` does.
            edge = np.rint(chances[i] * bins) if inside else 0.0
            chosen = min(max(np.int32(edge) - (chances[i] <= edge * step), 0), bins - 1)
            cells[i] = (at(own, i, 0) * bins + chosen) * 4 + 2 * flags[i]
        for i in range(len(values)):
            weight = np.float64(at(heavy, i, 1.0))
            table[cells[i]] += weight
            table[cells[i] + np.uint64(1)] += weight * chances[i]
        table[0] += 0.0 if valid else np.nan


def _outcomes_on_device(batch: DeviceBatch) -> tuple[Any, Any]:
    """Whether each row is positive, and its probability of that."""
    hits, column = batch.binary_scores()
    if batch.score_role == Y_LOGIT:
        return hits, on_arrays(_sigmoid)(column)
    batch.require(column.clip(0, 1) == column)
    return hits, column


class CalibrationBins(Statistic):
    """Bins closed on the right, of the positive class's probability or the top class's."""

    bins: int
    key = "CalibrationBins(bins={bins!r})"
    inputs = scores.OF_PROBABILITIES
    reductions = (matrix.true_probability, matrix.odds_against)
    memory = "bins"

    def store(self) -> Table:
        return Table(4)

    def summarise(self, batch: Batch) -> Array:
        role, slots = scores.score_role(batch), batch.all_slots.size
        hits, column, logits = outcomes(batch)
        tables = np.zeros((chunks_for(batch.size, 4 * slots * self.bins), slots, self.bins, 4))
        _fill(batch.size, len(tables), hits, column, logits, batch.weights, batch.slots, tables)
        if np.isnan(tables[:, 0, 0, 0]).any():
            batch.verify(role, PROBABILITIES)
        return tables

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        role, bins = batch.score_role, self.bins
        if (classes := batch.classes(role)) > 2:
            hits = batch.top_class(role) == batch.true_class(classes).positions
            if role == Y_LOGIT:
                chances = 1 / (1 + batch.of_logits(matrix.odds_against))
            else:
                chances = batch.of_probabilities(matrix.true_probability, top=True)
        else:
            hits, chances = _outcomes_on_device(batch)
        edge = (chances * bins + 0.5).astype(np.int64).clip(0, bins)
        below = chances <= chances.beside(np.arange(bins + 1) * (1 / bins)).at(edge)
        cells = (edge - below).clip(0, bins - 1) * 2 + hits
        fields = batch.count(cells, 2 * bins), batch.count(cells, 2 * bins, chances)
        return Partial(np.stack(fields, -1).reshape(-1, bins, 4))

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, self.bins)
        # Each weight is followed by a sum of probabilities, which rounding alone can lift above it.
        require((store.data[..., 1::2] <= 2 * store.data[..., ::2]).all(), "a bin's probability")

    def read(self, store: Table, slot: int, context: Context) -> Reliability:
        cells = store.data[slot]
        misses, unmet, hits, met = cells[cells[:, 0] + cells[:, 2] > 0].T
        weight = misses + hits
        return Reliability(weight, hits / weight, (unmet + met) / weight)


def _probability(score: float, unused: float, parameter: float) -> float:
    return score + (0.0 if (score >= 0) & (score <= 1) else math.nan)


def _of_logit(logit: float, unused: float, parameter: float) -> Any:
    return where(logit < math.inf, _sigmoid(logit), math.nan)


class PositiveSums(Statistic):
    """The sum of the positive class's probabilities, and the weight of its rows."""

    key = "PositiveSums()"
    inputs = scores.OF_PROBABILITIES

    def summarise(self, batch: Batch) -> Array:
        term = _of_logit if scores.score_role(batch) == Y_LOGIT else _probability

        def add(truth: Array, column: Array) -> Array:
            actual = sum_terms(batch, of_zero_or_one(first), truth)
            return np.concatenate([sum_terms(batch, term, column), actual], axis=2)

        if (tables := in_one_pass(batch, add)) is not None:
            return tables
        hits, column, _ = outcomes(batch, top=False)
        expected = sum_terms(batch, term, column)
        verified(batch, expected, **{scores.score_role(batch): PROBABILITIES})
        return as_outputs(expected, sum_flags(batch, hits))

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return summed(batch, np.column_stack(_outcomes_on_device(batch)[::-1]))

    def outputs(self, context: Context) -> object:
        return 2
