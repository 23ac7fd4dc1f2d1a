"""Points with weights: all of them, until thinning leaves a sample of each cluster.

A point that survives a draw with chance p has its weight divided by p, so weighted sums stay
unbiased through any sequence of updates and merges. Each point carries the variance that this adds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.rows import at
from streammetrics.kernels.sort import sort
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import require
from streammetrics.statistics.clusters import COORDINATES

WEIGHT, VARIANCE = 0, 1
_STRIDE = np.uint64(0xD6E8FEB86659FD93)


def fair_share(counts: Array, total: int) -> int:
    """The greatest cap on these counts under which they sum to at most `total`."""
    ordered = np.sort(counts)
    caps = (total - (np.cumsum(ordered) - ordered)) // np.arange(len(ordered), 0, -1)
    return int(caps.max())


def extended(values: Array, size: int) -> Array:
    """These values, followed by zeros if there are fewer than `size`."""
    if size <= len(values):
        return values
    grown = np.zeros((max(size, 2 * len(values)), *values.shape[1:]), values.dtype)
    grown[: len(values)] = values
    return grown


def routed(clusters: Array, *columns: Any) -> tuple[Any, ...]:
    """The rows whose slots were not dropped."""
    if clusters.min(initial=0) >= 0:
        return clusters, *columns
    return tuple(x if x is None else x[clusters >= 0] for x in (clusters, *columns))


@scalar
def _fingerprint(point: Array, salt: np.uint64) -> tuple[np.uint64, np.uint64]:
    """128 bits that stand for a point's values, whatever their dtype or the sign of a zero."""
    first = second = np.uint64(0)
    for j in range(len(point)):
        mixed = scramble(salt + np.uint64(j) * _STRIDE, reinterpret(np.float64(point[j]) + 0.0))
        first, second = first + mixed, second + mixed * (mixed >> np.uint64(17))
    return first, second


@threaded
def _fingerprints(
    chunk: int, start: int, stop: int, points: Array, clusters: Array, out: Array
) -> None:
    for i in range(start, stop):
        first, second = _fingerprint(points[i], scramble(_STRIDE, clusters[i]))
        out[i, 0], out[i, 1] = np.int64(first), np.int64(second)


@scalar
def _chance(point: Array, turn: int, row: int) -> float:
    """A number in (0, 1]. The point's values take part, so that workers share no draws."""
    mixed = np.uint64(0)
    for j in range(len(point)):
        bits = np.uint64(reinterpret(np.float64(point[j]) + 0.0))
        mixed += (bits ^ (bits >> np.uint64(32))) * (_STRIDE + np.uint64(2 * j))
    bits = scramble(scramble(scramble(_STRIDE, turn), row), mixed)  # type: ignore[arg-type]
    return float((np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53)


@threaded
def _draw(chunk: int, start: int, stop: int, points: Array, turn: int, out: Array) -> None:
    for i in range(start, stop):
        out[i] = _chance(points[i], turn, i)


@threaded
def _admit(
    chunk: int,
    start: int,
    stop: int,
    points: Array,
    turn: int,
    weights: Array | None,
    clusters: Array,
    cutoffs: Array,
    out: Array,
) -> None:
    for i in range(start, stop):
        out[i] = at(weights, i, 1.0) >= _chance(points[i], turn, i) * cutoffs[clusters[i]]


@kernel
def _unite(
    points: Array, clusters: Array, masses: Array, first: int, ids: Array, correlated: bool
) -> None:
    """Move the rows from `first` on to their ids, adding up those that share one."""
    size = first
    for row in range(first, first + len(ids)):
        place, weight, variance = ids[row - first], masses[row, WEIGHT], masses[row, VARIANCE]
        if place == size:
            for j in range(points.shape[1] if place != row else 0):
                points[place, j] = points[row, j]
            clusters[place], size = clusters[row], size + 1
        else:
            if correlated:
                variance += 2 * np.sqrt(variance) * np.sqrt(masses[place, VARIANCE])
            weight, variance = weight + masses[place, WEIGHT], variance + masses[place, VARIANCE]
        masses[place, WEIGHT], masses[place, VARIANCE] = weight, variance


@threaded
def _copy(chunk: int, start: int, stop: int, source: Array, target: Array) -> None:
    source, target = source[start:stop], target[start:stop]
    for i in range(len(source)):
        target[i] = source[i]


def _raised(weights: Array, variances: Array | float, cutoffs: Array) -> tuple[Array, Array]:
    """The weights and variances of points that survived with chance weight / cutoff."""
    raised = np.maximum(weights, cutoffs)
    return raised, raised * (variances / weights + (raised - weights))


class PointSample:
    """Points with their clusters, each with a weight and the variance of that weight.

    A point may be held more than once until `unite` is called.
    """

    def __init__(self, width: int) -> None:
        self._points, self._masses = np.zeros((0, width)), np.zeros((0, 2))
        self._clusters, self._size = np.zeros(0, np.int64), 0
        self._united = Index(2)  # The fingerprints of the first rows.
        self.cutoffs = np.zeros(0)  # For each cluster, the weight that is sure to be drawn.
        self._turn = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._size

    @property
    def clusters(self) -> Array:
        return self._clusters[: self._size]

    @property
    def points(self) -> Array:
        return self._points[: self._size]

    @property
    def masses(self) -> Array:
        return self._masses[: self._size]

    def append(self, clusters: Array, points: Array, weights: Any, variances: Any = 0.0) -> None:
        start, self._size = self._size, self._size + len(points)
        self._points, self._masses, self._clusters = (
            extended(column, self._size) for column in (self._points, self._masses, self._clusters)
        )
        target = self.points[start:].reshape(-1)
        _copy(points.size, chunks_for(points.size), frozen(points).reshape(-1), target)
        self.clusters[start:] = clusters
        self.masses[start:, WEIGHT], self.masses[start:, VARIANCE] = weights, variances

    def unite(self, *, correlated: bool = False) -> None:
        """Hold each point of a cluster once. Its parts may share their errors, as copies do."""
        first = self._united.size
        points, prints = self.points[first:], np.empty((self._size - first, 2), np.int64)
        _fingerprints(len(points), chunks_for(points.size), points, self.clusters[first:], prints)
        if not first and len(points) > 64:  # Spares the index growing step by step.
            self._united = Index(2, 2 * len(points))
        ids = self._united.ids(prints)
        _unite(self._points, self._clusters, self._masses, first, ids, correlated)
        self._size = self._united.size

    def _draws(self, draw: Any, points: Array, dtype: type, *args: Any) -> Array:
        self._turn += 1
        out: Array = np.empty(len(points), dtype)
        draw(len(points), chunks_for(points.size), frozen(points), self._turn.item(), *args, out)
        return out

    def offer(self, clusters: Array, points: Array, weights: Array | None) -> None:
        """Add new rows at the rate to which their clusters have been thinned."""
        kept = np.flatnonzero(self._draws(_admit, points, bool, weights, clusters, self.cutoffs))
        given = np.ones(len(kept)) if weights is None else weights[kept].astype(np.float64)
        masses = _raised(given, 0.0, self.cutoffs[clusters[kept]])
        self.append(clusters[kept], points.take(kept, axis=0), *masses)
        self.unite()

    def merge(self, other: "PointSample", targets: Array) -> None:
        if held := len(self):  # A mere copy keeps the rows as they are, and so every bit.
            self.unite()
        self.append(*routed(targets[other.clusters], other.points, *other.masses.T))
        if held:
            self.unite(correlated=True)
        np.maximum.at(self.cutoffs, *routed(targets, other.cutoffs[: len(targets)]))
        np.maximum(self._turn, other._turn, out=self._turn)

    def thin(self, size: int) -> None:
        """Priority sampling down to `size` points, which leaves the smaller clusters whole."""
        priorities = self.masses[:, WEIGHT] / self._draws(_draw, self.points, float)
        _, order, starts = sort(-priorities.view(np.int64), self.clusters, len(self.cutoffs))
        counts = np.diff(starts)
        cap, cutoffs = fair_share(counts, size), np.zeros(len(counts))
        cutoffs[counts > cap] = priorities[order[starts[:-1][counts > cap] + cap]]
        drawn = np.empty(len(order), np.bool_)
        drawn[order] = np.arange(len(order)) < np.repeat(starts[:-1] + cap, counts)
        kept = np.flatnonzero(drawn)
        clusters, points, masses = (
            column.take(kept, axis=0) for column in (self.clusters, self.points, self.masses)
        )
        self._size, self._united = 0, Index(2)
        raised = _raised(masses[:, WEIGHT], masses[:, VARIANCE], cutoffs[clusters])
        self.append(clusters, points, *raised)
        self.cutoffs = np.maximum(self.cutoffs, cutoffs)

    def dump(self, clusters: int) -> dict[str, Array]:
        return {
            "points": self.points,
            "homes": self.clusters,
            "masses": self.masses,
            "cutoffs": self.cutoffs[:clusters],
            "turn": self._turn,
        }

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], clusters: int) -> "PointSample":
        points, masses, cutoffs = (
            np.array(arrays[name], np.float64) for name in ("points", "masses", "cutoffs")
        )
        parents, turn = (np.array(arrays[name], np.int64) for name in ("homes", "turn"))
        require(points.ndim == 2 and points.shape[1], "the shape of its points")
        require(COORDINATES.holds(points).all(), "a point")
        require(masses.shape == (*parents.shape, 2) == (len(points), 2), "its weights' shape")
        require((masses[:, WEIGHT] > 0).all() and (masses >= 0).all(), "a point's weight")
        require((masses < (1e150, 1e300)).all() and (cutoffs < 1e150).all(), "a point's weight")
        require(np.array_equal(np.unique(parents), np.arange(clusters)), "a point's cluster")
        require(cutoffs.shape == (clusters,) and (cutoffs >= 0).all(), "its sampling rates")
        require(turn.shape == (1,) and 0 <= turn[0] < 2**62, "its count of draws")
        sample = cls(points.shape[1])
        sample.cutoffs, sample._turn = cutoffs, turn
        sample.append(parents, points, *masses.T)
        return sample
