"""The weight of the rows whose predicted label is right, and that of the others."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import ONE_COLUMN, Batch
from streammetrics.batch.truth import coded, objection
from streammetrics.kernels.compile import Array, kernel, summing
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.tally import Window, spanning, window
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import prefetch
from streammetrics.roles import Y_TRUE
from streammetrics.statistics.base import Context
from streammetrics.statistics.cells import Part
from streammetrics.statistics.class_counts import HIT, ClassCounts, Counts, outcomes, positions_of
from streammetrics.statistics.contingency import OfPredictions, confusions
from streammetrics.statistics.partials import DeviceBatch, Partial
from streammetrics.statistics.table import Table

_BLOCK = 1024


@summing
def _compare(a: Array, b: Array) -> tuple[int, int, int]:
    """How many rows match, and the least and the greatest label."""
    hits, low, high = np.uint16(0), min(a[0], b[0]), max(a[0], b[0])
    for i in range(len(a)):
        hits = np.uint16(hits + (a[i] == b[i]))
        low, high = min(low, a[i], b[i]), max(high, a[i], b[i])
    return np.int64(hits), np.int64(low), np.int64(high)  # type: ignore[return-value]


@functools.partial(kernel, brief=True)
def _count_hits(a: Array, b: Array, first: int, classes: int) -> int:
    """How many rows match, or -1 if a label is not among so many from the first."""
    total = 0
    for begin in range(0, len(a), _BLOCK):
        hits, low, high = _compare(a[begin : begin + _BLOCK], b[begin : begin + _BLOCK])
        if low < first or high >= first + classes:
            return -1
        total += hits
    return total


@summing
def _weigh(a: Array, b: Array, weights: Array | None, slots: Array | None, table: Array) -> None:
    right = wrong = 0.0
    for i in range(len(a)):
        weight = np.float64(at(weights, i, 1.0))
        if slots is None:
            right += weight if a[i] == b[i] else 0.0
            wrong += 0.0 if a[i] == b[i] else weight
        else:
            table[np.uint64(slots[i]), 0, np.uint64(a[i] != b[i])] += weight
    table[0, 0, 0] += right
    table[0, 0, 1] += wrong


@summing
def _flag(a: Array, b: Array, first: int, flags: Array) -> None:
    known = np.uint8(1)
    for i in range(len(a)):
        if not i % 8:  # The next rows load meanwhile.
            prefetch(a.ctypes.data + a.itemsize * (i + _BLOCK))
            prefetch(b.ctypes.data + b.itemsize * (i + _BLOCK))
        x, y = np.uint64(np.int64(a[i]) - first), np.uint64(np.int64(b[i]) - first)
        known &= flags[x] & flags[y]
    if not known:  # Threads that only read share the flags at no cost.
        for i in range(len(a)):
            x, y = np.uint64(np.int64(a[i]) - first), np.uint64(np.int64(b[i]) - first)
            if not flags[x] & flags[y]:
                flags[x] = flags[y] = 1


@summing
def _all_set(flags: Array) -> bool:
    every = np.uint8(1)
    for i in range(len(flags)):
        every &= flags[i]
    return bool(every == 1)


@threaded
def _match(
    chunk: int,
    start: int,
    stop: int,
    truth: Array,
    guess: Array,
    weights: Array | None,
    slots: Array | None,
    first: int,
    flags: Array,
    run: Window,
    tables: Array,
    ends: Array,
) -> None:
    """Sum the rows, and flag their labels, unless a `run` of labels that have flags holds them.

    Labels beyond the flags go to `ends`, as the least and the greatest.
    """
    table, (least, most) = tables[chunk], (run[0], run[0] + run[1] - 1)
    for begin in range(start, stop, _BLOCK):
        end = min(begin + _BLOCK, stop)
        a, b = truth[begin:end], guess[begin:end]
        hits, low, high = _compare(a, b)
        if weights is None and slots is None:
            table[0, 0, 0] += hits
            table[0, 0, 1] += len(a) - hits
        else:
            _weigh(a, b, part(weights, begin, end), part(slots, begin, end), table)
        if low < first or high >= first + len(flags):
            ends[chunk, 0], ends[chunk, 1] = min(ends[chunk, 0], low), max(ends[chunk, 1], high)
        elif low < least or high > most:
            _flag(a, b, first, flags)
            if high - low < 4 * _BLOCK and _all_set(flags[low - first : high - first + 1]):
                least, most = low, high


def _of_integers(batch: Batch, truth: Array, guess: Array) -> Array | None:
    """The sums, if the labels lie close together and are all admitted."""
    known, settings, size = batch.seen.classes, batch.settings, batch.all_slots.size
    run = known.window if known.is_run_over(*known.window) else (0, 0)
    likely = known.window if known.size else window(truth, guess=True)
    while not known.names and abs(likely[0]) < 2**62 and likely[1] <= 32 * batch.size + 2**16:
        spare = likely[1] // 8 + 8  # For labels just beyond those that were seen.
        first, flags = likely[0] - spare, known.flags(likely[0] - spare, likely[1] + 2 * spare)
        tables = np.zeros((chunks_for(batch.size, 2 * size), size, 1, 2))
        ends = np.full((len(tables), 2), likely[0])
        columns = truth, guess, batch.weights, batch.slots
        _match(batch.size, len(tables), *columns, first, flags, run, tables, ends)
        if (ends != likely[0]).any():
            low, high = int(ends.min()), int(ends.max())
            likely = spanning((first, len(flags)), (low, high - low + 1))
            continue
        if isinstance(ignored := settings.ignore_index, int) and 0 <= ignored - first < len(flags):
            flags[ignored - first] = 0
        grown = known.grown_to(first, flags)
        settled = grown is known and ONE_COLUMN not in batch.seen.form
        if not settled and objection(grown, batch.seen, settings, batch.binary):
            break
        batch.seen = batch.seen._replace(classes=grown)
        return tables
    return None


def _of_outcomes(cells: Part) -> Array:
    """The sums from a part of `ClassCounts`."""
    keys, weights = cells
    slots, kinds = keys[:, 0], keys[:, 2]
    totals = np.bincount(3 * slots + kinds, weights, 3 * slots.max(initial=-1) + 3)
    return np.ascontiguousarray(totals.reshape(1, -1, 1, 3)[..., HIT::-1], np.float64)


def _as_one_class(right: Array, wrong: Array) -> Counts:
    return Counts(right, wrong, wrong, np.zeros(right.shape), None)


class Matches(OfPredictions):
    """The right rows and the wrong ones, from predicted labels or from scores at a threshold."""

    key = "Matches(threshold={threshold!r})"
    reductions = ()

    @property
    def any_columns(self) -> bool:  # type: ignore[override]
        return self.threshold is None

    @property
    def coarsens(self) -> ClassCounts:
        return ClassCounts(self.threshold)

    def from_finer(self, store: Any) -> Array:
        return _of_outcomes(store.listed())

    def summarise(self, batch: Batch) -> Array:
        if not (batch.has(outcomes, self.threshold) or batch.has(confusions, self.threshold)):
            guess, truth = scores.predicted(batch, self.threshold)[1], coded(batch, Y_TRUE)
            plain_integers = truth.codes is None and guess.codes is None
            if plain_integers and (sums := _of_integers(batch, truth[0], guess[0])) is not None:
                return sums
        return _of_outcomes(outcomes(batch, self.threshold))

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return replace(self.coarsens.on_device(batch, store), coarsen=_of_outcomes)

    def read(self, store: Table, slot: int, context: Context) -> Counts:
        return _as_one_class(*store.data[slot].T.copy())

    def read_rows(self, rows: Mapping[str, Array], context: Context) -> Counts | None:
        if self.threshold is not None or not (found := positions_of(rows, context)):
            return None
        if (hits := _count_hits(*found, len(context.labels))) < 0:
            return None
        return _as_one_class(np.array([float(hits)]), np.array([float(len(found[0]) - hits)]))

    def check_saved(self, store: Table, context: Context) -> None:
        store.check(context, 1)
