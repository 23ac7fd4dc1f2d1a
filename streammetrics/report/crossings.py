"""Confusions and contingencies as occupied cells, which stay few with very many classes."""

from typing import NamedTuple

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.kernels.compile import Array
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.contingency import Confusions, Contingency, GradePairs


class Occupied(NamedTuple):
    """The row, column and weight of each cell, and what rows and columns stand for."""

    rows: Array
    columns: Array
    weights: Array
    row_labels: list[Label]
    column_labels: list[Label]

    def totals(self) -> tuple[Array, Array]:
        return (
            np.bincount(self.rows, self.weights, len(self.row_labels)),
            np.bincount(self.columns, self.weights, len(self.column_labels)),
        )

    def dense(self, rows: Array, columns: Array) -> Array:
        """The matrix of these rows and columns, in their order."""
        down, across = np.full(len(self.row_labels), -1), np.full(len(self.column_labels), -1)
        down[rows], across[columns] = np.arange(len(rows)), np.arange(len(columns))
        matrix = np.zeros((len(rows) + 1, len(columns) + 1))
        np.add.at(matrix, (down[self.rows], across[self.columns]), self.weights)
        return matrix[:-1, :-1]


def occupied(model: Snapshot, *, clusters: bool) -> Occupied | None:
    found = model.holders(Contingency) if clusters else model.holders(Confusions, GradePairs)
    if not found:
        return None
    storage, statistic = found[0]
    truth, guess, weights = storage.stores[statistic].of_slot(0)
    down = storage.context
    across = down.of_clusters() if clusters else down
    rows, columns = down.positions(truth), across.positions(guess)
    kept = (rows < len(down.labels)) & (columns < len(across.labels))
    return Occupied(rows[kept], columns[kept], weights[kept], down.names, across.names)


def confusions_of(model: Snapshot) -> Occupied | None:
    """With two classes, the counts of each are enough."""
    if (found := occupied(model, clusters=False)) or not model.holders(ClassCounts):
        return found
    counts, context = model.read(ClassCounts)
    if len(context.labels) != 2:
        return None
    weights = np.array([counts.tp[0], counts.fp[1], counts.fp[0], counts.tp[1]])
    rows, columns = np.divmod(np.arange(4), 2)
    return Occupied(rows, columns, weights, context.names, context.names)
