"""Balls that between them hold every point of each cluster, in bounded number."""

from collections.abc import Mapping

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import require
from streammetrics.statistics.clusters import ClusterIndex
from streammetrics.statistics.points.distances import distance
from streammetrics.statistics.points.sample import extended, routed
from streammetrics.statistics.points.shrinking import OUTWARDS, RADIUS, shrink


def _flag_outside(
    chunk: int,
    start: int,
    stop: int,
    points: Array,
    clusters: Array,
    balls: Array,
    heads: Array,
    out: Array,
) -> None:
    """Which points do not lie in the first ball of their cluster."""
    for i in range(start, stop):
        head = heads[clusters[i]]
        ball = balls[max(head - 1, 0)]
        out[i] = not head or distance(points[i], ball, points.shape[1]) * OUTWARDS > ball[RADIUS]


_outside = threaded(_flag_outside)


class Cover:
    """Balls and their clusters. Every cluster has at least one."""

    def __init__(self, width: int) -> None:
        self._balls, self._clusters = np.zeros((0, width + 2)), np.zeros(0, np.int64)
        self._size = 0
        self._heads = np.zeros(0, np.int64)  # One past each cluster's first ball, or 0.
        self._steps = np.zeros(0)  # Of each cluster's grid. A steady grid keeps radii from growing.

    def __len__(self) -> int:
        return self._size

    @property
    def balls(self) -> Array:
        return self._balls[: self._size]

    @property
    def clusters(self) -> Array:
        return self._clusters[: self._size]

    def add_points(self, clusters: Array, points: Array) -> None:
        self._heads = extended(self._heads, clusters.max(initial=0) + 1)
        if self._size:
            outside, chunks = np.empty(len(points), np.bool_), chunks_for(points.size)
            given = frozen(points), frozen(clusters), self.balls, self._heads
            _outside(len(points), chunks, *given, outside)
            rows = np.flatnonzero(outside)
            clusters, points = clusters[rows], points.take(rows, axis=0)
        added = self._extend(clusters)
        added[:, :RADIUS], added[:, RADIUS:] = points, 0

    def merge(self, other: "Cover", targets: Array) -> None:
        clusters, balls = routed(targets[other.clusters], other.balls)
        self._extend(clusters)[:] = balls
        self._steps = extended(self._steps, targets.max() + 1)
        steps = extended(other._steps, len(targets))[: len(targets)]
        np.maximum.at(self._steps, *routed(targets, steps))

    def _extend(self, clusters: Array) -> Array:
        """Space for a ball of each of these clusters."""
        start, self._size = self._size, self._size + len(clusters)
        self._balls = extended(self._balls, self._size)
        self._clusters = extended(self._clusters, self._size)
        self.clusters[start:] = clusters
        return self.balls[start:]

    def shrink(self, size: int, cluster_index: ClusterIndex) -> None:
        """Cover the same points with at most `size` balls."""
        self._steps = extended(self._steps, len(cluster_index.keys))
        starts = shrink(self.balls, self.clusters, size, cluster_index, self._steps)
        self._size, self._heads = int(starts[-1]), starts[:-1] + 1
        self.clusters[:] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    def dump(self) -> dict[str, Array]:
        saved = self.balls, self.clusters, self._heads, self._steps
        return dict(zip(("balls", "owners", "heads", "steps"), saved, strict=True))

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], clusters: int, width: int) -> "Cover":
        cover = cls(width)
        balls, cover._steps = (np.array(arrays[name], np.float64) for name in ("balls", "steps"))
        owners, cover._heads = (np.array(arrays[name], np.int64) for name in ("owners", "heads"))
        require(owners.ndim == 1 and balls.shape == (len(owners), width + 2), "its balls' shape")
        require((np.abs(balls) < 1e150).all() and (balls[:, RADIUS:] >= 0).all(), "a ball")
        require(np.array_equal(np.unique(owners), np.arange(clusters)), "a ball's cluster")
        heads, steps = cover._heads, cover._steps
        require(heads.ndim == 1 and ((heads >= 0) & (heads <= len(balls))).all(), "its first balls")
        firsts = np.flatnonzero(heads)
        require(np.array_equal(owners[heads[firsts] - 1], firsts), "its first balls")
        usable = (steps == 0) | (steps >= 1e-150) & (steps < 1e150)
        require(steps.ndim == 1 and usable.all(), "its grids")
        cover._extend(owners)[:] = balls
        return cover
