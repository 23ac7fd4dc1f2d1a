"""The contingency table: the weight of each pair of true and predicted label that occurs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.labels import Coded
from streammetrics.batch.truth import coded, note
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import tally
from streammetrics.statistics.base import Context, Statistic
from streammetrics.statistics.cells import Cells, Part


def _pairs(batch: Batch, role: str, guess: Coded, *, clusters: bool) -> Part:
    truth = coded(batch, "y_true")
    keys, weights = tally(truth.values, guess.values, batch.slots, batch.weights)
    for place, name, column in ((1, "y_true", truth), (2, role, guess)):
        keys[:, place] = column.decode(keys[:, place])
        note(batch, name, column, keys[:, place], clusters=clusters and place == 2)
    return keys, weights


@derived
def confusions(batch: Batch, threshold: float | None) -> Part:
    """The weight of each (slot, true class, predicted class) of a batch."""
    return _pairs(batch, *scores.predicted(batch, threshold), clusters=False)


@dataclass(frozen=True)
class Confusions(Statistic):
    """True against predicted classes, read as a square matrix."""

    threshold: float | None = None
    roles = ("y_true", "y_pred", "y_score", "y_logit")

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        return confusions(batch, self.threshold)

    def read(self, store: Cells, slot: int, context: Context) -> Array:
        truth, guess, weights = store.of_slot(slot)
        size = len(context.labels)
        rows, columns = context.positions(truth), context.positions(guess)
        inside = (rows < size) & (columns < size)
        matrix = np.zeros((size, size))
        np.add.at(matrix, (rows[inside], columns[inside]), weights[inside])
        return matrix


class Crossing(NamedTuple):
    """The occupied cells of two partitions: each one's weight, row and column, and the margins."""

    cells: Array
    rows: Array
    columns: Array
    row_totals: Array
    column_totals: Array


@dataclass(frozen=True)
class Contingency(Statistic):
    """True classes against predicted clusters, whose labels need have nothing in common."""

    roles = ("y_true", "y_pred")

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        if scores.has_classes(batch, "y_pred"):
            return _pairs(batch, "y_pred", Coded(scores.top_class(batch, "y_pred")), clusters=True)
        return _pairs(batch, "y_pred", coded(batch, "y_pred"), clusters=True)

    def read(self, store: Cells, slot: int, context: Context) -> Crossing:
        truth, guess, cells = store.of_slot(slot)
        rows, columns = Index(1).ids(truth), Index(1).ids(guess)
        return Crossing(cells, rows, columns, np.bincount(rows, cells), np.bincount(columns, cells))
