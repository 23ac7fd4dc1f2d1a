"""The contingency table: the weight of each pair of true and predicted label that occurs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import ONE_COLUMN, Batch, derived
from streammetrics.batch.domains import CLUSTERS, LABELS, Domain
from streammetrics.batch.labels import Coded, code_of
from streammetrics.batch.settings import Settings
from streammetrics.batch.truth import coded, note
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import count, occupied, spanning, tally, window
from streammetrics.kernels.threads import CHUNK, chunks_for, threaded
from streammetrics.roles import SCORES, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.cells import Cells, Part
from streammetrics.statistics.partials import DeviceBatch, Partial, counted
from streammetrics.statistics.statistic import Statistic


@threaded
def _count_ones(chunk: int, start: int, stop: int, truth: Array, guess: Array, sums: Array) -> None:
    a, b = truth[start:stop], guess[start:stop]
    true = claimed = both = bits = np.int64(0)
    for i in range(len(a)):
        x, y = np.int64(a[i]), np.int64(b[i])
        true, claimed, both, bits = true + x, claimed + y, both + (x & y), bits | x | y
    sums[chunk, 0], sums[chunk, 1], sums[chunk, 2] = true, claimed, both
    sums[chunk, 3] = bits >> 1 != 0


def _of_zeros_and_ones(batch: Batch, truth: Array, guess: Array) -> Part | None:
    """The pairs of long columns of 0 and 1 from three sums, which vectorise as a table cannot."""
    if batch.size <= CHUNK or batch.slots is not None or batch.weights is not None:
        return None
    if batch.seen.classes.size > 3 or not {*truth[:16].tolist(), *guess[:16].tolist()} <= {0, 1}:
        return None
    sums = np.empty((chunks_for(batch.size), 4), np.int64)
    _count_ones(batch.size, len(sums), truth, guess, sums)
    true, claimed, both, others = sums.sum(axis=0).tolist()
    totals = [batch.size - true - claimed + both, claimed - both, true - both, both]
    return None if others else occupied(np.array(totals, np.float64), (0, 2, 0, 2, 0, 1), 2)


def _tally(batch: Batch, truth: Array, guess: Array) -> Part:
    """`tally` guesses the slots from the first rows, which in a dense batch all have one."""
    if batch.slots is not None and len(batch.shape) > 1:
        labels = spanning(window(truth, guess=True), window(guess, guess=True))
        labels = spanning(labels, batch.seen.classes.window)
        box = [labels, labels, (0, batch.all_slots.size)]
        few = labels[1] ** 2 * batch.all_slots.size <= batch.size
        if few and (totals := count(truth, guess, batch.slots, batch.weights, box)) is not None:
            return occupied(totals, box[0] + box[1] + box[2], labels[1])
    return tally(truth, guess, batch.slots, batch.weights)


def _of_known(batch: Batch, truth: Coded, guess: Coded, *, clusters: bool) -> Part | None:
    """The pairs, if all labels are among a few consecutive ones that earlier batches admitted."""
    rows, columns = batch.seen.classes, batch.seen.clusters if clusters else batch.seen.classes
    box = [rows.window, columns.window, (0, batch.all_slots.size)]
    plain = truth.codes is None and guess.codes is None and ONE_COLUMN not in batch.seen.form
    runs = (rows.size, columns.size) == (box[0][1], box[1][1]) and not (rows.names or columns.names)
    if not (plain and runs and 0 < rows.size * columns.size * box[2][1] <= batch.size):
        return None
    totals = count(truth.values, guess.values, batch.slots, batch.weights, box)
    return None if totals is None else occupied(totals, box[0] + box[1] + box[2], columns.size)


def _pairs(batch: Batch, role: str, guess: Coded, *, clusters: bool) -> Part:
    truth = coded(batch, Y_TRUE)
    binary = _of_zeros_and_ones(batch, truth.values, guess.values)
    if not binary and (part := _of_known(batch, truth, guess, clusters=clusters)):
        return part
    keys, weights = binary or _tally(batch, truth.values, guess.values)
    for place, name, column in ((1, Y_TRUE, truth), (2, role, guess)):
        keys[:, place] = column.decode(keys[:, place])
        note(batch, name, column, keys[:, place], clusters=clusters and place == 2)
    return keys, weights


def _require_labels(store: Cells, column: int, context: Context) -> None:
    positions = context.positions(store.listed()[0][:, column])
    require((positions < len(context.labels)).all(), "a cell's label")


@derived
def confusions(batch: Batch, threshold: float | None) -> Part:
    """The weight of each (slot, true class, predicted class) of a batch."""
    return _pairs(batch, *scores.predicted(batch, threshold), clusters=False)


class OfPredictions(Statistic):
    """A statistic of predicted labels, which may come from scores at a `threshold`."""

    threshold: float | None = None

    @property
    def inputs(self) -> Mapping[str, Domain]:
        of_scores = {role: scores.domain_for(role, self.threshold) for role in SCORES}
        return {Y_TRUE: LABELS, Y_PRED: LABELS} | of_scores


class Confusions(OfPredictions):
    """True against predicted classes, read as a square matrix."""

    key = "Confusions(threshold={threshold!r})"
    reductions = ()
    memory = "occupied cells"

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        return confusions(batch, self.threshold)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return counted(batch, *batch.predicted(self.threshold), classes=(1, 2))

    def read(self, store: Cells, slot: int, context: Context) -> Array:
        truth, guess, weights = store.of_slot(slot)
        size = len(context.labels)
        rows, columns = context.positions(truth), context.positions(guess)
        inside = (rows < size) & (columns < size)
        matrix = np.zeros((size, size))
        np.add.at(matrix, (rows[inside], columns[inside]), weights[inside])
        return matrix


class Grades(NamedTuple):
    """The occupied cells of a confusion matrix, and the ascending grade of each class."""

    cells: Array
    rows: Array
    columns: Array
    grades: Array


class GradePairs(Confusions):
    """True against predicted classes that lie on a scale."""

    key = "GradePairs(threshold={threshold!r})"

    def is_stageable(self, settings: Settings) -> bool:
        return super().is_stageable(settings) and settings.ignore_index is None

    def summarise(self, batch: Batch) -> Part:
        pairs, names = super().summarise(batch), batch.seen.classes.names.values()
        if batch.settings.labels is None and any(isinstance(name, str) for name in names):
            raise InputError(
                "text grades have no order of their own", worded("list them in {labels=}")
            )
        if (ignored := batch.settings.ignore_index) is not None:
            role, guess = scores.predicted(batch, self.threshold)
            if (wrong := guess.decode(guess.values).astype(np.int64) == code_of(ignored)).any():
                batch.refuse(
                    role, wrong, ignored, "ignore_index has no place on the scale of grades"
                )
        return pairs

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        _, (guess, codes) = batch.predicted(self.threshold)
        for ignored in np.flatnonzero(codes == batch.settings.ignore_index).tolist():
            batch.require(guess != ignored)
        return super().on_device(batch, store)

    def check_saved(self, store: Cells, context: Context) -> None:
        store.check(context)
        _require_labels(store, 1, context)
        texts = any(isinstance(label, str) for label in context.labels)
        require(context.settings.labels is not None or not texts, "text grades without an order")

    def read(self, store: Cells, slot: int, context: Context) -> Grades:  # type: ignore[override]
        truth, guess, weights = store.of_slot(slot)
        labels: Any = (
            context.labels if context.settings.labels is None else range(len(context.labels))
        )
        rows, columns = context.positions(truth), context.positions(guess)
        inside = columns < len(labels)
        grades = np.array([label - labels[0] for label in labels], np.float64)
        return Grades(weights[inside], rows[inside], columns[inside], grades)


class Crossing(NamedTuple):
    """The occupied cells of two partitions: each one's weight, row and column, and the margins."""

    cells: Array
    rows: Array
    columns: Array
    row_totals: Array
    column_totals: Array
    codes: tuple[Array, Array]
    context: Context

    def dense(self) -> Array:
        """The table, with the classes in the order of `labels` and the clusters sorted."""
        clusters = self.context.of_clusters()
        table = np.zeros((len(self.context.labels), len(clusters.labels)))
        table[self.context.positions(self.codes[0]), clusters.positions(self.codes[1])] = self.cells
        return table


class Contingency(Statistic):
    """True classes against predicted clusters, whose labels need have nothing in common."""

    key = "Contingency()"
    inputs = {Y_TRUE: LABELS, Y_PRED: CLUSTERS}
    reductions = ()
    memory = "occupied cells"

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        if batch.has_classes(Y_PRED):
            return _pairs(batch, Y_PRED, Coded(scores.top_class(batch, Y_PRED)), clusters=True)
        return _pairs(batch, Y_PRED, coded(batch, Y_PRED), clusters=True)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        return counted(batch, batch.labels(Y_TRUE), batch.clusters(), classes=(1,), clusters=(2,))

    def check_saved(self, store: Cells, context: Context) -> None:
        store.check(context)
        _require_labels(store, 1, context)
        _require_labels(store, 2, context.of_clusters())

    def read(self, store: Cells, slot: int, context: Context) -> Crossing:
        truth, guess, cells = store.of_slot(slot)
        rows, columns = Index(1).ids(truth), Index(1).ids(guess)
        margins = np.bincount(rows, cells), np.bincount(columns, cells)
        return Crossing(cells, rows, columns, *margins, (truth, guess), context)
