"""Hits, misses and false alarms for each class, in memory linear in the classes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import ONE_COLUMN, Batch, derived
from streammetrics.batch.labels import NEGATIVE, Coded, Label, code_of
from streammetrics.batch.truth import coded, note
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.tally import spanning, tally_matches, window
from streammetrics.roles import Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.cells import Cells, Part
from streammetrics.statistics.contingency import OfPredictions, confusions
from streammetrics.statistics.partials import DeviceBatch, Partial, as_cells, counted

MISS, HIT, FALSE_ALARM = range(3)  # The kinds of `tally_matches`.
_FEW_PAIRS = 1024


def others(weights: Array) -> Array:
    """For each class, the weight of the rest, summed so that a heavy class cannot swamp it."""
    if len(weights) > 1024 and (2 * weights.max(axis=0) <= (whole := weights.sum(axis=0))).all():
        rest: Array = whole - weights
        return rest
    total = np.zeros(weights.shape)
    total[1:] = weights[:-1].cumsum(axis=0)
    total[:-1] += weights[:0:-1].cumsum(axis=0)[::-1]
    return total


class Counts(NamedTuple):
    """Weights for each class, and the position of the positive class if it is among them."""

    tp: Array
    fp: Array
    fn: Array
    negatives: Array
    positive: int | None
    labels: Sequence[Label] = ()

    def binary(self) -> "Counts":
        """The counts of the negative and the positive class, whether or not they occurred."""
        chosen = np.arange(len(self.tp)) == self.positive
        sides = np.array([~chosen, chosen], np.float64)
        tp, fp, fn = sides @ self.tp, sides @ self.fp, sides @ self.fn
        return Counts(tp, fp, fn, others(tp + fn), 1)

    def only(self, classes: Sequence[Label]) -> "Counts":
        """The counts of these classes, in their order, whether or not they occurred."""
        places = {label: k for k, label in enumerate(self.labels)}
        chosen = [places.get(label, -1) for label in classes]
        total = self.support[:1] + self.negatives[:1]
        tp, fp, fn, negatives = (
            np.concatenate([x, absent * total])[chosen]
            for x, absent in zip(self[:4], (0, 0, 0, 1), strict=True)
        )
        return Counts(tp, fp, fn, negatives, None, classes)

    @property
    def support(self) -> Array:
        total: Array = self.tp + self.fn
        return total

    @property
    def predicted(self) -> Array:
        """The predicted weight of each class, and last that of the ignored label."""
        missed, claimed = self.fn.sum(axis=0), self.fp.sum(axis=0)
        ignored = (missed - claimed) * (abs(missed - claimed) > 1e-13 * missed)
        return np.concatenate([self.tp + self.fp, [ignored]])

    @property
    def tn(self) -> Array:
        rest: Array = np.maximum(self.negatives - self.fp, 0)
        return rest


@kernel
def _outcomes(pairs: Array, weights: Array, positive: int, keys: Array, totals: Array) -> int:
    size = 0
    for i in range(len(pairs)):
        slot, truth, guess = pairs[i, 0], pairs[i, 1], pairs[i, 2]
        hit = truth == guess or (guess == NEGATIVE and truth != positive)
        keys[size, 0], keys[size, 1], keys[size, 2] = slot, truth, HIT if hit else MISS
        keys[size + 1, 0], keys[size + 1, 1], keys[size + 1, 2] = slot, guess, FALSE_ALARM
        totals[size] = totals[size + 1] = weights[i]
        size += 1 if hit else 2
    return size


def _of_pairs(part: Part, positive: Label) -> Part:
    pairs, weights = part
    keys, totals = np.empty((2 * len(pairs), 3), np.int64), np.empty(2 * len(pairs))
    size = _outcomes(pairs, weights, code_of(positive), keys, totals)
    return keys[:size], totals[:size]


def _by_class(batch: Batch, truth: Coded, role: str, guess: Coded) -> Part | None:
    """The outcomes of many classes, if they are integers that lie close together."""
    if truth.codes is not None or guess.codes is not None:
        return None
    likely = batch.seen.classes.window
    if not likely[1]:
        likely = spanning(window(truth.values, guess=True), window(guess.values, guess=True))
    if likely[1] ** 2 <= max(_FEW_PAIRS, batch.size // 256):
        return None  # Counting pairs takes one step a row, where this takes two.
    if batch.size < 2 * batch.seen.classes.size:  # Few rows would share a class, as of tokens.
        pairs = np.empty((batch.size, 3), np.int64)
        pairs[:, 0] = 0 if batch.slots is None else batch.slots
        pairs[:, 1], pairs[:, 2] = truth.values, guess.values
        note(batch, Y_TRUE, truth, truth.values.astype(np.int64, copy=False))
        note(batch, role, guess, guess.values.astype(np.int64, copy=False))
        weights = np.ones(batch.size) * (1 if batch.weights is None else batch.weights)
        return _of_pairs((pairs, weights), batch.settings.positive)
    part = tally_matches(truth.values, guess.values, batch.slots, batch.weights, likely)
    if part is None:
        return None
    codes = part[0][:, 1]
    if ONE_COLUMN in batch.seen.form or not batch.seen.classes.is_run_over(*window(codes)):
        guessed = part[0][:, 2] == FALSE_ALARM
        note(batch, Y_TRUE, truth, codes[~guessed])
        note(batch, role, guess, codes[guessed])
    return part


@derived
def outcomes(batch: Batch, threshold: float | None) -> Part:
    """The weight of each (slot, class, kind of outcome) of a batch."""
    role, guess = scores.predicted(batch, threshold)
    if (part := _by_class(batch, coded(batch, Y_TRUE), role, guess)) is not None:
        return part
    return _of_pairs(confusions(batch, threshold), batch.settings.positive)


class ClassCounts(OfPredictions):
    """The outcomes of each class, from predicted labels or from scores at a threshold."""

    key = "ClassCounts(threshold={threshold!r})"
    reductions = ()
    memory = "classes"

    @property
    def any_columns(self) -> bool:  # type: ignore[override]
        return self.threshold is None

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        return outcomes(batch, self.threshold)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        truth, guess = batch.predicted(self.threshold)
        few = batch.slot_count * len(truth.codes) ** 2 <= 4 * _FEW_PAIRS
        if few or not np.array_equal(truth.codes, guess.codes):
            pairs = counted(batch, truth, guess)
            as_pairs, positive = pairs.finish, batch.settings.positive
            return Partial(pairs.totals, lambda x: _of_pairs(as_pairs(x), positive), classes=(1,))
        size, hit = len(truth.codes), truth.positions == guess.positions
        # A hit has no false alarm, so its second count goes to a spare cell.
        cells = (
            truth.positions * 3 + hit,
            np.where(hit, 3 * size, guess.positions * 3 + FALSE_ALARM),
        )
        totals = batch.count(np.stack(cells, -1), 3 * size + 1)[:, :-1]
        return Partial(totals, functools.partial(as_cells, truth.codes, np.arange(3)), classes=(1,))

    def check_saved(self, store: Cells, context: Context) -> None:
        store.check(context)
        dense = store.dense()
        kinds = dense[1][2] + np.arange(dense[0].shape[2]) if dense else store.listed()[0][:, 2]
        require(((kinds >= MISS) & (kinds <= FALSE_ALARM)).all(), "an outcome")

    def read(self, store: Cells, slot: int, context: Context) -> Counts:
        if not np.ndim(slot) and (dense := store.dense()) and (run := context.run):
            grid, corner = dense
            if (grid.shape, corner) == ((1, len(run), 3), (slot, run.start, MISS)):
                fn, tp, fp = grid[0].T.copy()
                return _counts(tp, fp, fn, context)
        slots = np.array(slot, ndmin=1)
        keys, weights = store.of_slots(slots[0], slots[-1])
        size = len(context.labels) + 1
        places = keys[:, 2] * size + context.positions(keys[:, 1])
        if len(slots) > 1:
            places = places * len(slots) + slots.searchsorted(keys[:, 0])
        cells = np.bincount(places, weights, 3 * size * len(slots))
        fn, tp, fp = cells.reshape(3, size, *np.shape(slot))[:, :-1]
        return _counts(tp, fp, fn, context)

    def read_rows(self, rows: Mapping[str, Array], context: Context) -> Counts | None:
        if self.threshold is not None or not (found := positions_of(rows, context)):
            return None
        table = np.zeros((3, len(context.labels)))
        known = _count_rows(*found, table)
        return _counts(table[0], table[1], table[2], context) if known else None


@functools.partial(kernel, brief=True)
def _count_rows(truth: Array, guess: Array, low: int, table: Array) -> bool:
    """Fill rows of tp, fp and fn for classes from `low` on, unless a row has another class."""
    for i in range(len(truth)):
        x, y = np.uint64(truth[i] - low), np.uint64(guess[i] - low)
        if max(x, y) >= table.shape[1]:
            return False
        table[0 if x == y else 2, x] += 1
        table[1, y] += x != y
    return True


def _counts(tp: Array, fp: Array, fn: Array, context: Context) -> Counts:
    labels: Sequence[Label] = context.run or context.labels
    positive = context.settings.positive
    place = labels.index(positive) if positive in labels else None
    return Counts(tp, fp, fn, others(tp + fn), place, labels)


def positions_of(rows: Mapping[str, Array], context: Context) -> tuple[Array, Array, int] | None:
    """Where the true and the predicted class of checked rows stand, and where the labels begin.

    A class that is new stands outside them. None if the prediction is a single score.
    """
    ((role, guess),) = (pair for pair in rows.items() if pair[0] != Y_TRUE)
    if guess.ndim == 2 and guess.shape[1] > 1 and context.settings.is_positional:
        guess = guess.argmax(axis=1)
    elif role != Y_PRED:
        return None
    if guess.ndim > 1 or rows[Y_TRUE].ndim > 1:
        return None
    truth, guess = rows[Y_TRUE].astype(np.int64, copy=False), guess.astype(np.int64, copy=False)
    if context.run:
        return truth, guess, context.run.start
    return context.positions(truth), context.positions(guess), 0
