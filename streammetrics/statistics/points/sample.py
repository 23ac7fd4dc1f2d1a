"""Distinct points with weights: all of them, until thinning leaves a sample of each cluster.

A point that survives a draw with chance p has its weight divided by p, so weighted sums stay
unbiased through any sequence of updates and merges. Each point carries the variance that this adds.
"""

from collections.abc import Mapping

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index, scramble
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.sort import sort
from streammetrics.statistics.base import require

WEIGHT, VARIANCE = 0, 1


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


def routed(clusters: Array, *columns: Array) -> tuple[Array, ...]:
    """The rows whose slots were not dropped."""
    kept = clusters >= 0
    return tuple(column if kept.all() else column[kept] for column in (clusters, *columns))


@kernel
def _draws(seed: Array, points: Array) -> Array:
    """A number in (0, 1] for each point.

    The seed takes in the points first, so workers with different rows draw independently.
    """
    digest, draws = np.uint64(0), np.empty(len(points))
    for i in range(len(points)):
        mixed = np.uint64(i)
        for j in range(points.shape[1]):
            mixed = mixed * np.uint64(31) + np.uint64(reinterpret(np.float64(points[i, j])))
        digest += scramble(mixed, i)
    state = scramble(scramble(digest, seed[0]), 1)
    seed[0] = np.int64(state)
    for i in range(len(points)):
        draws[i] = ((scramble(scramble(state, i), 1) >> np.uint64(11)) + np.uint64(1)) * 2.0**-53
    return draws


@kernel
def _deposit(masses: Array, ids: Array, new: Array, correlated: bool) -> None:
    for i in range(len(ids)):
        mass = masses[ids[i]]
        shared = 2 * np.sqrt(mass[VARIANCE]) * np.sqrt(new[i, VARIANCE]) if correlated else 0.0
        mass[WEIGHT] += new[i, WEIGHT]
        mass[VARIANCE] += new[i, VARIANCE] + shared


def _raised(masses: Array, cutoffs: Array) -> Array:
    """The masses of points that survived with chance weight / cutoff."""
    weights, variances = masses.T
    raised = np.maximum(weights, cutoffs)
    return np.column_stack([raised, raised * (variances / weights + (raised - weights))])


class Sample:
    """Distinct (cluster, point) rows, each with a weight and the variance of that weight."""

    def __init__(self, width: int, capacity: int = 64) -> None:
        self._index, self._masses = Index(1 + width, max(64, capacity)), np.zeros((0, 2))
        self.cutoffs = np.zeros(0)  # For each cluster, the weight that is sure to be drawn.
        self._seed = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._index.size

    @property
    def clusters(self) -> Array:
        return self._index.keys[:, 0]

    @property
    def points(self) -> Array:
        return self._index.keys.view(np.float64)[:, 1:]

    @property
    def masses(self) -> Array:
        return self._masses[: len(self)]

    def insert(self, clusters: Array, points: Array, masses: Array, *, drawn: bool = False) -> None:
        """Add points. Those `drawn` by another sample may share its errors, as a copy's do."""
        rows = np.empty((len(points), 1 + points.shape[1]), np.int64)
        rows[:, 0] = clusters
        np.add(points, 0.0, out=rows.view(np.float64)[:, 1:])  # Makes -0.0 equal 0.0.
        ids = self._index.ids(rows)
        self._masses = extended(self._masses, len(self))
        _deposit(self._masses, ids, masses, drawn)

    def offer(self, clusters: Array, points: Array, masses: Array) -> None:
        """Add new rows at the rate to which their clusters have been thinned."""
        cutoffs = self.cutoffs[clusters]
        kept = np.flatnonzero(masses[:, WEIGHT] >= cutoffs * _draws(self._seed, points))
        self.insert(clusters[kept], points[kept], _raised(masses[kept], cutoffs[kept]))

    def merge(self, other: "Sample", targets: Array) -> None:
        self.insert(*routed(targets[other.clusters], other.points, other.masses), drawn=True)
        np.maximum.at(self.cutoffs, *routed(targets, other.cutoffs[: len(targets)]))
        self._seed += other._seed

    def thin(self, size: int) -> None:
        """Priority sampling down to `size` points, which leaves the smaller clusters whole."""
        rows, masses, clusters = self._index.keys, self.masses, self.clusters
        priorities = masses[:, WEIGHT] / _draws(self._seed, frozen(self.points))
        _, order, starts = sort(-priorities.view(np.int64), clusters, len(self.cutoffs))
        counts = np.diff(starts)
        cap, cutoffs = fair_share(counts, size), np.zeros(len(counts))
        cutoffs[counts > cap] = priorities[order[starts[:-1][counts > cap] + cap]]
        kept = np.sort(order[np.arange(len(order)) - np.repeat(starts[:-1], counts) < cap])
        self._index = Index(rows.shape[1], len(rows))
        self._index.ids(rows[kept])
        self._masses = _raised(masses[kept], cutoffs[clusters[kept]])
        self.cutoffs = np.maximum(self.cutoffs, cutoffs)

    def dump(self, clusters: int) -> dict[str, Array]:
        return {
            "points": self._index.keys,
            "masses": self.masses,
            "cutoffs": self.cutoffs[:clusters],
            "seed": self._seed,
        }

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], clusters: int) -> "Sample":
        rows, masses = np.array(arrays["points"], np.int64), np.array(arrays["masses"], np.float64)
        require(rows.ndim == 2 and rows.shape[1] > 1, "the shape of its points")
        require(masses.shape == (len(rows), 2), "the shape of its weights")
        require((masses[:, WEIGHT] > 0).all() and (masses >= 0).all(), "a point's weight")
        require(np.array_equal(np.unique(rows[:, 0]), np.arange(clusters)), "a point's cluster")
        sample = cls(rows.shape[1] - 1, len(rows))
        sample.cutoffs = np.array(arrays["cutoffs"], np.float64)
        sample._seed = np.array(arrays["seed"], np.int64)
        require(sample.cutoffs.shape == (clusters,) and sample._seed.shape == (1,), "its sampling")
        points = rows.view(np.float64)[:, 1:]
        require(np.isfinite(points).all() and (sample.cutoffs >= 0).all(), "a point")
        sample.insert(rows[:, 0], points, masses)
        return sample
