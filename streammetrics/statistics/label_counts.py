"""Outcomes of multilabel predictions: for each label, and within each row."""

from dataclasses import field
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.multilabel import ignored_cells, predicted_flags, stored_cells, true_flags
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.contingency import OfPredictions
from streammetrics.statistics.partials import DeviceBatch, Partial, summed
from streammetrics.statistics.sums import sum_rows
from streammetrics.statistics.table import Table

_LANES = 1024


@threaded
def _by_label(
    chunk: int,
    start: int,
    stop: int,
    truth: Array,
    guess: Array,
    weights: Array | None,
    slots: Array | None,
    tables: Array,
) -> None:
    for i in range(start, stop):
        table, weight = tables[chunk, at(slots, i, 0)], at(weights, i, 1.0)
        true, guessed = truth[i], guess[i]
        for j in range(len(true)):
            table[j, np.uint8(2 * true[j] + guessed[j])] += weight


@threaded
def _count_by_label(
    chunk: int, start: int, stop: int, truth: Array, guess: Array, tables: Array
) -> None:
    """The same without weights or slots: cells are read as they lie, into lanes of whole rows."""
    table, labels = tables[chunk, 0], tables.shape[2]
    lanes = labels * max(1, _LANES // labels)
    both, actual, claimed = (
        np.zeros(lanes, np.int32),
        np.zeros(lanes, np.int32),
        np.zeros(lanes, np.int32),
    )
    for low in range(start * labels, stop * labels, lanes):
        true, guessed = truth[low : min(low + lanes, stop * labels)], guess[low:]
        for j in range(len(true)):
            both[j] += true[j] & guessed[j]
            actual[j] += true[j]
            claimed[j] += guessed[j]
    for j in range(labels):
        tp = fn = fp = 0
        for k in range(j, lanes, labels):
            tp, fn, fp = tp + both[k], fn + actual[k] - both[k], fp + claimed[k] - both[k]
        table[j, 0], table[j, 1], table[j, 2], table[j, 3] = stop - start - tp - fn - fp, fp, fn, tp


@threaded
def _by_row(chunk: int, start: int, stop: int, truth: Array, guess: Array, out: Array) -> None:
    for i in range(start, stop):
        true, guessed = truth[i], guess[i]
        both = actual = claimed = 0
        for j in range(len(true)):
            both += true[j] & guessed[j]
            actual += true[j]
            claimed += guessed[j]
        out[0, i], out[1, i], out[2, i] = both, claimed - both, actual - both
        out[3, i] = len(true) - actual - claimed + both


@derived
def _row_outcomes(batch: Batch, threshold: float | None) -> Array:
    """TP, FP, FN and TN, with a column for each row."""
    if not batch.settings.multilabel:
        raise InputError(worded('{average="samples"} needs multilabel=True'))
    if cells := stored_cells(batch, threshold):
        counts = np.bincount(5 * cells[0] + cells[2], minlength=5 * batch.size).reshape(-1, 5)
        _, fp, fn, tp, skipped = counts.T
        return np.array([tp, fp, fn, batch.shapes[Y_TRUE][1] - tp - fp - fn - skipped])
    truth, out = true_flags(batch), np.empty((4, batch.size), np.int32)
    _by_row(batch.size, chunks_for(truth.size), truth, predicted_flags(batch, threshold), out)
    if (ignored := ignored_cells(batch)) is not None:
        out[3] -= np.count_nonzero(ignored, axis=1)
    return out


def _of_flags(batch: Batch, truth: Array, guess: Array) -> Array:
    """The weights of TN, FP, FN and TP, by chunk, slot and label."""
    slots, labels = batch.all_slots.size, truth.shape[1]
    tables = np.zeros((chunks_for(truth.size, 4 * slots * labels), slots, labels, 4))
    if batch.weights is None and batch.slots is None and batch.size < 2**31:
        _count_by_label(batch.size, len(tables), truth.ravel(), guess.ravel(), tables)
    else:
        _by_label(batch.size, len(tables), truth, guess, batch.weights, batch.slots, tables)
    return tables


def _of_cells(batch: Batch, rows: Array, labels: Array, outcomes: Array) -> Array:
    """The same from `stored_cells`, in time that follows their number."""
    slots, width = batch.all_slots.size, batch.shapes[Y_TRUE][1]
    places = labels if batch.slots is None else labels + batch.slots[rows] * np.int64(width)
    weights = None if batch.weights is None else batch.weights[rows]
    stored = np.bincount(5 * places + outcomes, weights, 5 * slots * width)
    tables = stored.reshape(1, slots, width, 5).astype(np.float64)
    totals = np.bincount(
        np.zeros(batch.size, int) if batch.slots is None else batch.slots, batch.weights, slots
    )
    tables[..., 0] = np.maximum(totals[:, None] - tables[..., 1:].sum(axis=-1), 0)
    return np.ascontiguousarray(tables[..., :4])


def _row_outcomes_on_device(batch: DeviceBatch, threshold: float | None) -> list[Any]:
    truth, guess = batch.is_positive(), batch.predicted_flags(threshold)
    both, actual, claimed = (x.sum(1) for x in (truth & guess, truth, guess))
    labels = truth.shape[1] if batch.known is None else batch.known.sum(1)
    return [both, claimed - both, actual - both, labels - actual - claimed + both]


class LabelCounts(OfPredictions):
    """The outcomes of each label."""

    key = "LabelCounts(threshold={threshold!r})"
    memory = "classes"
    ignores_cells = True

    def store(self) -> Table:
        return Table(4)

    def summarise(self, batch: Batch) -> Array:
        if cells := stored_cells(batch, self.threshold):
            return _of_cells(batch, *cells)
        tables = _of_flags(batch, true_flags(batch), predicted_flags(batch, self.threshold))
        if (ignored := ignored_cells(batch)) is not None:  # They have been counted as TN.
            flags = frozen(ignored.view(np.uint8))
            tables[..., 0] = np.maximum(tables[..., 0] - _of_flags(batch, flags, flags)[..., 3], 0)
        return tables

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        outcomes = batch.is_positive() * 2 + batch.predicted_flags(self.threshold)
        outcomes = outcomes if batch.known is None else np.where(batch.known, outcomes, 4)
        labels = outcomes.shape[1]
        totals = batch.count(outcomes + 5 * np.arange(labels), 5 * labels)
        return Partial(totals.reshape(-1, labels, 5)[..., :4])

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, len(context.labels))

    def read(self, store: Table, slot: int, context: Context) -> Counts:
        tn, fp, fn, tp = store.data[slot].T.copy()
        return Counts(tp, fp, fn, tn + fp, None, context.labels)


class RowMatches(OfPredictions):
    """The weight of the rows with every label right, and that of the others."""

    key = "RowMatches(threshold={threshold!r})"
    ignores_cells = True

    def summarise(self, batch: Batch) -> Array:
        _, fp, fn, _ = _row_outcomes(batch, self.threshold)
        wrong = fp + fn > 0
        return sum_rows(batch, ~wrong, wrong)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        wrong = (batch.is_positive() != batch.predicted_flags(self.threshold)).any(1)
        return summed(batch, np.column_stack([~wrong, wrong]))

    def outputs(self, context: Context) -> object:
        return 2


class RowRatios(OfPredictions):
    """The sum of a ratio of each row's outcomes, and the weight of rows where it is 0 / 0.

    `above` and `below` are the factors of TP, FP, FN and TN.
    """

    above: tuple[float, ...] = field(kw_only=True)
    below: tuple[float, ...] = field(kw_only=True)
    key = "RowRatios(threshold={threshold!r}, above={above!r}, below={below!r})"
    ignores_cells = True

    def summarise(self, batch: Batch) -> Array:
        above, below = np.array([self.above, self.below]) @ _row_outcomes(batch, self.threshold)
        return sum_rows(batch, frozen(above / np.where(below, below, 1)), below == 0)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        outcomes = _row_outcomes_on_device(batch, self.threshold)
        above, below = (sum(map(np.multiply, outcomes, x)) for x in (self.above, self.below))
        return summed(batch, np.column_stack([above / np.where(below, below, 1), below == 0]))

    def outputs(self, context: Context) -> object:
        return 2
