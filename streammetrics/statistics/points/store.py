"""The store of points that the Dunn index, the silhouette and the Davies-Bouldin index share."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streammetrics.batch.batch import Batch, Seen
from streammetrics.kernels.compile import Array
from streammetrics.kernels.sort import partition
from streammetrics.statistics.base import Context, Routes, require
from streammetrics.statistics.clusters import OF_POINTS, ClusterIndex, Members, members
from streammetrics.statistics.points.cover import Cover
from streammetrics.statistics.points.sample import VARIANCE, WEIGHT, PointSample, extended, routed
from streammetrics.statistics.points.shrinking import NEAREST, RADIUS
from streammetrics.statistics.statistic import Statistic

MAX_POINTS = 1 << 17
_FOR_EACH_CLUSTER = 16  # The budget is at least this, so that thinning empties no cluster.
_LEAST_PIECE = 4096


class Drawn(NamedTuple):
    """Points, their clusters, and estimates of the weight that each stands for."""

    points: Array
    clusters: Array
    weights: Array
    variances: Array  # Of the weights; all 0 if no point was left out.

    def distinct(self) -> "Drawn":
        """With each point of a cluster once, in order of cluster."""
        sample = PointSample(self.points.shape[1])
        sample.append(self.clusters, self.points, self.weights, self.variances)
        sample.unite()
        order = np.argsort(sample.clusters, kind="stable")
        return Drawn(sample.points[order], sample.clusters[order], *sample.masses[order].T)


class Balls(NamedTuple):
    """Every point lies within `radii` of a centre, and some point within `nearest` of each."""

    centres: Array
    clusters: Array
    radii: Array
    nearest: Array


class PointStore:
    """A sample that holds every distinct point until they exceed the budget, and then a cover."""

    def __init__(self, budget: int) -> None:
        self.budget, self.cluster_index, self.sample = budget, ClusterIndex(), PointSample(0)
        self.cover: Cover | None = None
        self._by_slot: dict[bool, tuple[Array, Array, Array]] = {}

    def add(self, part: Members, routes: Routes) -> None:
        points, weights, ids, keys = part
        piece, targets = max(self.budget, _LEAST_PIECE), np.zeros(0, np.int64)
        for start in range(0, len(points), piece):
            rows = slice(start, start + piece)
            # Ids rise in order of appearance, and no cluster may be admitted ahead of its points.
            arrivals = keys[len(targets) : ids[rows].max() + 1]
            targets = np.append(targets, self._admit(arrivals, routes, points))
            given = points[rows], None if weights is None else weights[rows]
            clusters, chosen, masses = routed(targets.take(ids[rows]), *given)
            if self.cover is None:
                self.sample.append(clusters, chosen, 1.0 if masses is None else masses)
            else:
                self.sample.offer(clusters, chosen, masses)
                self.cover.add_points(clusters, chosen)
            self._fit()

    def merge(self, other: "PointStore", routes: Routes) -> None:
        if not len(theirs := other.sample):
            return
        targets = self._admit(other.cluster_index.keys, routes, theirs.points)
        if other.cover is not None:
            self._covered().merge(other.cover, targets)
        elif self.cover is not None:
            self.cover.add_points(*routed(targets[theirs.clusters], theirs.points))
        self.sample.merge(theirs, targets)
        self._fit()

    def _admit(self, keys: Array, routes: Routes, points: Array) -> Array:
        if not len(self.sample):
            self.sample, self.cover = PointSample(points.shape[1]), None
        targets, count, _ = self.cluster_index.admit(keys, routes)
        self.sample.cutoffs = extended(self.sample.cutoffs, count)
        self._by_slot = {}
        return targets

    def _covered(self) -> Cover:
        if self.cover is None:
            self.cover = Cover(self.sample.points.shape[1])
            self.cover.add_points(self.sample.clusters, self.sample.points)
        return self.cover

    def _fit(self) -> None:
        limit = max(self.budget, _FOR_EACH_CLUSTER * len(self.cluster_index.keys))
        if len(self.sample) > limit:
            self.sample.unite()
        if len(self.sample) > limit:
            self._covered()
            self.sample.thin(limit // 2)
        if self.cover is not None and len(self.cover) > limit:
            self.cover.shrink(limit // 2, self.cluster_index)

    def of_slot(self, slot: int, held: PointSample | Cover) -> tuple[Array | slice, Array]:
        """Which rows belong to a slot, and their clusters as positions in its order of codes."""
        clusters, firsts = self.cluster_index.by_slot()
        if (kind := held is self.sample) not in self._by_slot:
            slots, ranks = self.cluster_index.keys[:, 0], np.empty_like(clusters)
            ranks[clusters] = np.arange(len(clusters)) - firsts[slots[clusters]]
            if len(firsts) == 2:
                return slice(None), ranks.take(held.clusters)
            self._by_slot[kind] = ranks, *partition(slots[held.clusters], len(firsts) - 1)
        ranks, order, starts = self._by_slot[kind]
        rows = order[starts[slot] : starts[slot + 1]]
        return rows, ranks[held.clusters[rows]]

    def dump(self) -> dict[str, Array]:
        arrays = {"clusters": self.cluster_index.keys}
        if len(self.sample):
            arrays |= self.sample.dump(len(self.cluster_index.keys))
            arrays |= {} if self.cover is None else self.cover.dump()
        return arrays

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        self.cluster_index.restore(arrays["clusters"], slots)
        if count := len(self.cluster_index.keys):
            self.sample = PointSample.restored(arrays, count)
            if "balls" in arrays:
                self.cover = Cover.restored(arrays, count, self.sample.points.shape[1])
            require(self.cover is not None or not self.sample.cutoffs.any(), "its lack of balls")


class Cloud(NamedTuple):
    """The points of one slot. Clusters are numbered as `ClusterMoments` orders them."""

    store: PointStore
    slot: int

    @property
    def cutoffs(self) -> Array:
        """For each cluster, the weight that is sure to be drawn; 0 if no point was left out."""
        return self.store.sample.cutoffs[self.store.cluster_index.of_slot(self.slot)]

    def sample(self) -> Drawn:
        sample = self.store.sample
        rows, clusters = self.store.of_slot(self.slot, sample)
        masses = sample.masses[rows]
        return Drawn(sample.points[rows], clusters, masses[:, WEIGHT], masses[:, VARIANCE])

    def balls(self) -> Balls:
        drawn, cover = self.sample(), self.store.cover
        if cover is None or not self.cutoffs.any():
            zeros = np.zeros(len(drawn.points))
            return Balls(drawn.points, drawn.clusters, zeros, zeros)
        rows, clusters = self.store.of_slot(self.slot, cover)
        balls = cover.balls[rows]
        centres = np.ascontiguousarray(balls[:, :RADIUS])
        return Balls(centres, clusters, balls[:, RADIUS], balls[:, NEAREST])


class Points(Statistic):
    """The points `X` with their clusters `y_pred`, within a budget that all slots share."""

    budget: int = MAX_POINTS
    key = "Points(budget={budget!r})"
    inputs = OF_POINTS
    memory = "max_points points, and as many balls past that"

    def store(self) -> PointStore:
        return PointStore(self.budget)

    def summarise(self, batch: Batch) -> Members:
        return members(batch)

    def is_crowded(self, slots: int, rows: int, seen: Seen) -> bool:
        return rows > self.budget

    def check_saved(self, store: PointStore, context: Context) -> None:
        store.cluster_index.check(store.sample.points.shape[1], context)

    def read(self, store: PointStore, slot: int, context: Context) -> Cloud:
        return Cloud(store, slot)
