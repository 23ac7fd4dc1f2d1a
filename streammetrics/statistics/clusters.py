"""The weight, centroid and sum of squares of each cluster of points."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import CLUSTERS, Domain
from streammetrics.batch.truth import coded, note
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array, helper, kernel, scalar, summing
from streammetrics.kernels.index import Index
from streammetrics.kernels.rows import at, part
from streammetrics.kernels.sort import sort
from streammetrics.kernels.tally import window
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import Y_PRED, X
from streammetrics.statistics.base import Context, Routes, require
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.table import Table

FEATURES = "number of features"
COORDINATES = Domain(-1e140, 1e140, "squared distances overflow beyond 1e140; scale the features")
LEAST_DISTANCE = 1e-140  # Below it, squares lose their digits.
_TINIEST = math.ulp(0.0)

# A cluster's fields. An origin and an offset follow, each with one value a feature: the centroid is
# their sum, because one float64 rounds too coarsely to merge data far from 0.
_WEIGHT, _SQUARES, _ORIGIN = range(3)


class Members(NamedTuple):
    """A batch's points, and for each its row in `keys`, which holds (slot, cluster code)."""

    points: Array
    weights: Array | None
    ids: Array
    keys: Array


@kernel
def _number(
    values: Array, slots: Array | None, low: int, span: int, cells: int, ids: Array, keys: Array
) -> int:
    """As `Index.ids` would, through a table with a cell for each slot and value."""
    table, size = np.full(cells, -1, np.int32), 0
    for i in range(len(values)):
        slot = np.int64(at(slots, i, 0))
        cell = np.uint64(slot * span + (values[i] - low))
        if table[cell] < 0:
            table[cell], keys[size, 0], keys[size, 1] = size, slot, values[i]
            size += 1
        ids[i] = table[cell]
    return size


OF_POINTS = {X: COORDINATES, Y_PRED: CLUSTERS}


@derived
def members(batch: Batch) -> Members:
    if batch.lead == X and batch.settings.ignore_index is not None:
        raise InputError(
            worded("ignore_index is about {y_true}, which points do not have"),
            worded(
                "leave a cluster out with mask=({y_pred} != {})", repr(batch.settings.ignore_index)
            ),
        )
    points = batch.checked(X, COORDINATES).reshape(batch.size, -1)
    batch.settle(FEATURES, points.shape[1])
    column, slots = coded(batch, Y_PRED), batch.slots
    low, span = window(column.values)
    if (cells := span * batch.all_slots.size) <= 4 * batch.size:
        ids, keys = np.empty(batch.size, np.int64), np.empty((min(cells, batch.size), 2), np.int64)
        keys = keys[: _number(column.values, slots, low, span, cells, ids, keys)]
    else:
        index, rows = Index(2), np.empty((batch.size, 2), np.int64)
        rows[:, 0], rows[:, 1] = 0 if slots is None else slots, column.values
        ids, keys = index.ids(rows), index.keys
    keys[:, 1] = column.decode(keys[:, 1])
    note(batch, Y_PRED, column, keys[:, 1], clusters=True)
    return Members(points, batch.weights, ids, keys)


class ClusterIndex:
    """Numbers the clusters of all slots, in the order of their first appearance."""

    def __init__(self) -> None:
        self._index = Index(2)
        self._by_slot: tuple[Array, Array] | None = None

    @property
    def keys(self) -> Array:
        """The (slot, code) of each cluster."""
        return self._index.keys

    def admit(self, keys: Array, routes: Routes) -> Routes:
        """Where clusters go when their slots take these routes."""
        routed = np.column_stack([routes.targets[keys[:, 0]], keys[:, 1]])
        targets, kept = np.full(len(keys), -1), routed[:, 0] >= 0
        targets[kept] = self._index.ids(routed[kept])
        self._by_slot = None
        return Routes(targets, self._index.size)

    def by_slot(self) -> tuple[Array, Array]:
        """The clusters ordered by slot and code, and where each slot starts."""
        if self._by_slot is None:
            slots, codes = self.keys.T
            self._by_slot = sort(codes, slots, int(slots.max(initial=0)) + 1)[1:]
        return self._by_slot

    def of_slot(self, slot: int) -> Array:
        order, starts = self.by_slot()
        return order[starts[slot] : starts[slot + 1]]

    def restore(self, saved: Array, slots: int) -> None:
        keys = np.array(saved, np.int64)
        require(keys.ndim == 2 and keys.shape[1] == 2, "the shape of its clusters")
        require(((keys[:, 0] >= 0) & (keys[:, 0] < slots)).all(), "a cluster's slot")
        self._index.ids(keys)
        require(self._index.size == len(keys), "a repeated cluster")

    def check(self, features: int, context: Context) -> None:
        """`require` that restored clusters, of points with so many features, fit their rows."""
        slots, codes = self.keys.T
        counts = np.bincount(slots, minlength=len(context.rows))
        require(np.array_equal(counts > 0, context.rows > 0), "a slot's clusters")
        require(np.isin(codes, context.seen.clusters.codes).all(), "a cluster's label")
        fits = features == context.seen.form.get(FEATURES)
        require(fits or not len(codes), "its number of features")
        # Stores are checked in one context, which remembers the clusters of the first.
        ordered = self.keys[np.lexsort(self.keys.T)]
        first = vars(context).setdefault("_clusters", ordered)
        require(np.array_equal(ordered, first), "its points do not match its moments")


@scalar
def above_zero(squares: float, size: float, least: float = 1e-300) -> float:
    """A sum of squares that is 0 only if `size` is, which tells underflow from no spread."""
    return max(squares, min(size, least))


@summing
def _sum_about_origins(
    points: Array, weights: Array | None, ids: Array, boosts: Array, table: Array
) -> None:
    width = points.shape[1]
    for i in range(len(points)):
        point, cell = points[i], table[np.uint64(ids[i])]
        weight = 1.0 if weights is None else weights[i] * boosts[np.uint64(ids[i])]
        origin, offset, squares, size = cell[_ORIGIN:], cell[_ORIGIN + width :], 0.0, 0.0
        for j in range(width):
            gap = point[j] - origin[j]
            offset[j] += weight * gap
            squares, size = squares + gap * gap, size + abs(gap)
        cell[_WEIGHT] += weight
        cell[_SQUARES] += above_zero(weight * squares, size)


@helper
def _centre(table: Array, boosts: Array, width: int) -> bool:
    """Turn sums about origins into centred ones, and say whether they kept their digits."""
    accurate = True
    for k, cell in enumerate(table):
        if cell[_WEIGHT] > 0:
            squares, excess = cell[_SQUARES], 0.0
            for j in range(_ORIGIN + width, len(cell)):
                excess += cell[j] / cell[_WEIGHT] * cell[j]
                cell[j] /= cell[_WEIGHT]
            accurate &= not excess > 0.99 * squares
            centred = (squares - excess) / boosts[k] if squares < math.inf else squares
            cell[_SQUARES] = above_zero(centred, squares, _TINIEST)
            cell[_WEIGHT] /= boosts[k]
    return accurate


@threaded
def _moments(
    chunk: int, start: int, stop: int, points: Array, weights: Array | None, ids: Array, out: Array
) -> None:
    """Moments about each cluster's heaviest point or, if that is far out, about the centroid."""
    table, width = out[chunk], points.shape[1]
    for i in range(start, stop):
        if at(weights, i, 1.0) > table[ids[i], _WEIGHT]:
            table[ids[i], _WEIGHT] = at(weights, i, 1.0)
            for j in range(width):
                table[ids[i], _ORIGIN + j] = points[i, j]
    boosts = np.ones(len(table))  # Powers of two that keep tiny weights from underflow.
    for k, cell in enumerate(table):
        if 0 < cell[_WEIGHT] < 1e-6:
            boosts[k] = 2.0 ** min(-np.floor(np.log2(cell[_WEIGHT])), 1000.0)
    for _ in range(3):
        for cell in table:
            cell[_WEIGHT] = cell[_SQUARES] = 0
            for j in range(_ORIGIN, _ORIGIN + width):
                cell[j], cell[j + width] = cell[j] + cell[j + width], 0
        heavy = part(weights, start, stop)
        _sum_about_origins(points[start:stop], heavy, ids[start:stop], boosts, table)
        if _centre(table, boosts, width):
            return


@kernel
def _combine(table: Array, parts: Array, targets: Array) -> None:
    """Chan's pairwise update, moving from the heavier centroid towards the lighter."""
    width = (table.shape[1] - _ORIGIN) // 2
    for chunk in range(len(parts)):
        for source in range(len(targets)):
            if targets[source] < 0 or not parts[chunk, source, _WEIGHT, 0]:
                continue
            cell, other = table[targets[source], :, 0], parts[chunk, source, :, 0]
            heavy, light = (cell, other) if cell[_WEIGHT] >= other[_WEIGHT] else (other, cell)
            total, squares, size = cell[_WEIGHT] + other[_WEIGHT], 0.0, 0.0
            share = light[_WEIGHT] / total
            for j in range(_ORIGIN, _ORIGIN + width):
                gap = (light[j] - heavy[j]) + (light[j + width] - heavy[j + width])
                origin, offset = heavy[j], heavy[j + width] + gap * share
                cell[j] = origin + offset
                cell[j + width] = offset - (cell[j] - origin)
                squares, size = squares + gap * gap, size + abs(gap)
            squares *= light[_WEIGHT] * (heavy[_WEIGHT] / total)
            size = size if light[_WEIGHT] else 0.0
            cell[_SQUARES] += other[_SQUARES] + above_zero(squares, size, _TINIEST)
            cell[_WEIGHT] = total


class ClusterTable:
    """The moments of each cluster that occurs in each slot."""

    def __init__(self) -> None:
        self.cluster_index, self.table = ClusterIndex(), Table(1, _combine)

    def add(self, part: tuple[Array, Array], routes: Routes) -> None:
        keys, tables = part
        if (routes := self.cluster_index.admit(keys, routes)).size:
            self.table.add(tables, routes)

    def merge(self, other: "ClusterTable", routes: Routes) -> None:
        if other.table.size:
            self.add((other.cluster_index.keys, other.table.data[None, : other.table.size]), routes)

    def dump(self) -> dict[str, Array]:
        return {"clusters": self.cluster_index.keys, **self.table.dump()}

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        self.cluster_index.restore(arrays["clusters"], slots)
        self.table.restore(arrays, len(self.cluster_index.keys))
        size, fields, _ = self.table.data.shape
        require(size == len(self.cluster_index.keys), "its number of clusters")
        if size:
            require(fields > _ORIGIN and fields % 2 == 0, "its number of features")
            cells = self.table.data
            require(((cells[:, _WEIGHT] > 0) & (cells[:, _WEIGHT] < 1e150)).all(), "a weight")
            require((cells[:, _SQUARES] >= 0).all(), "a sum of squares")
            require((np.abs(cells[:, _ORIGIN:]) < 1e150).all(), "a centroid")


class Clusters(NamedTuple):
    """The clusters of a slot, by code. `squares` sums squared distances to the centroid."""

    weights: Array
    squares: Array
    origins: Array
    offsets: Array

    @property
    def centroids(self) -> Array:
        """Relative to the heaviest cluster, which keeps their digits far from 0."""
        shifted: Array = (self.origins - self.origins[self.weights.argmax()]) + self.offsets
        return shifted


def is_precise(squares: float, weight: float) -> bool:
    """Whether a sum of squared distances, with this weight in all, has kept its digits."""
    return max(1e-310, LEAST_DISTANCE**2 * weight) <= squares < math.inf


class ClusterMoments(Statistic):
    """The weight, centroid and sum of squares of the points `X` in each cluster of `y_pred`."""

    key = "ClusterMoments()"
    inputs = OF_POINTS
    memory = "16 bytes a cluster and feature"

    def store(self) -> ClusterTable:
        return ClusterTable()

    def summarise(self, batch: Batch) -> tuple[Array, Array]:
        points, weights, ids, keys = members(batch)
        fields = _ORIGIN + 2 * points.shape[1]
        chunks = min(len(points), chunks_for(points.size, len(keys) * fields))
        tables = np.zeros((chunks, len(keys), fields))
        _moments(len(points), chunks, points, weights, ids, tables)
        return keys, tables[..., None]

    def check_saved(self, store: ClusterTable, context: Context) -> None:
        store.cluster_index.check((store.table.data.shape[1] - _ORIGIN) // 2, context)

    def read(self, store: ClusterTable, slot: int, context: Context) -> Clusters:
        cells = store.table.data[store.cluster_index.of_slot(slot), :, 0]
        origins, offsets = map(np.ascontiguousarray, np.hsplit(cells[:, _ORIGIN:], 2))
        return Clusters(cells[:, _WEIGHT], cells[:, _SQUARES], origins, offsets)
