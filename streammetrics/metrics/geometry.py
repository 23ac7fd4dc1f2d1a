"""How compact and how far apart clusters of points are."""

import math
from abc import abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import POSITIVE, SIGNED
from streammetrics.core.state import State
from streammetrics.core.undefined import undefined
from streammetrics.errors import worded
from streammetrics.kernels.compile import Array
from streammetrics.statistics.clusters import LEAST_DISTANCE, ClusterMoments, Clusters, is_precise
from streammetrics.statistics.points import MAX_POINTS, Cloud, Drawn, Points
from streammetrics.statistics.points.distances import (
    cluster_means,
    mean_cosine_distances,
    mean_distances,
    rivals,
    to_centroids,
)
from streammetrics.statistics.points.extremes import diameter, separation
from streammetrics.statistics.statistic import Statistic

__all__ = ["CalinskiHarabasz", "DaviesBouldin", "DunnIndex", "Inertia", "Silhouette"]

_ONE_CLUSTER = worded("{y_pred} has only one cluster")
_SINGLETONS = "each row is a cluster of its own"
_NO_SPREAD = "no cluster has two distinct points"
_TOO_NEAR = f"it rests on distances below {LEAST_DISTANCE:g}, whose squares underflow; scale X"
_OUT_OF_RANGE = "weights times squared distances leave the range of float64; scale X or the weights"
_BOOST = 2.0**500  # Keeps a tiny share of a tiny distance from underflow.
_AGREEMENT = 0.01
_SMALL_SAMPLE = MAX_POINTS // 4
_ROUNDING = 1e-12

Estimate = tuple[float, Callable[[], float]]


class GeometryMetric(Metric[float]):
    """A metric of points and their clusters, whose ids are its `labels`."""

    def statistics(self) -> tuple[Statistic, ...]:
        return (ClusterMoments(),)

    def _seen_labels(self) -> list[Label]:
        return self._inspect(lambda storage: sorted(storage.seen.clusters.labels()))


class Inertia(GeometryMetric):
    """Sum of the squared distances from each point to the centroid of its cluster.

    >>> Inertia().update([0, 2, 7, 11], [0, 0, 1, 1]).compute()
    10.0
    """

    higher_is_better = False
    value_range = POSITIVE

    def formula(self, clusters: Clusters) -> float:
        within = float(clusters.squares.sum())
        if within and not is_precise(within, clusters.weights.sum()):
            return self.undefined(_OUT_OF_RANGE)
        return within


class CalinskiHarabasz(GeometryMetric):
    """Variance between the clusters over the variance within them.

    For n rows in k clusters, the two sums of squares are divided by k - 1 and by n - k.

    >>> CalinskiHarabasz().update([0, 2, 7, 11], [0, 0, 1, 1]).compute()
    12.8
    """

    higher_is_better = True
    value_range = POSITIVE
    sklearn = ("calinski_harabasz_score",)
    torchmetrics = "CalinskiHarabaszScore"

    def formula(self, clusters: Clusters) -> float:
        weights, centroids, within = clusters.weights, clusters.centroids, clusters.squares.sum()
        count, total = len(weights), weights.sum()
        if count == 1:
            return self.undefined(_ONE_CLUSTER)
        if total <= count:
            return self.undefined("the rows, counted by weight, must outnumber the clusters")
        if not within:
            return self.undefined(_NO_SPREAD, 1.0)
        between = weights @ ((centroids - weights / total @ centroids) ** 2).sum(axis=1)
        if not is_precise(within, total) or between == math.inf:
            return self.undefined(_OUT_OF_RANGE)
        return float(between / within * ((total - count) / (count - 1)))


class PointMetric(GeometryMetric):
    """A formula over the points themselves.

    max_points: how many distinct points are kept, and so up to where the result is exact.
    """

    max_points: int = MAX_POINTS

    def check_options(self) -> None:
        enough = isinstance(self.max_points, Integral) and self.max_points >= 64
        self.require("max_points", enough, "a whole number of at least 64")

    def statistics(self) -> tuple[Statistic, ...]:
        return ClusterMoments(), Points(int(self.max_points))


class DunnIndex(PointMetric, BoundedMetric[float]):
    """The least separation of two clusters over the greatest spread of one.

    With "centroid" and "rms" it is exact at any size. Otherwise, past `max_points`, it is NaN
    unless `bounds()` agree to 1%.

    separation: between the "nearest" points of two clusters, or between each "centroid".
    spread: the "diameter" of a cluster, or twice its "rms" distance from its centroid.

    >>> DunnIndex().update([0, 2, 7, 11], [0, 0, 1, 1]).compute()
    1.25
    """

    separation: Literal["nearest", "centroid"] = "nearest"
    spread: Literal["diameter", "rms"] = "diameter"

    higher_is_better = True
    value_range = POSITIVE
    torchmetrics = "DunnIndex"

    def weight_behind(self, *summaries: Any) -> Any:
        return 0.0  # No sample says how far the extremes of its population reach.

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("separation", "nearest", "centroid")
        self.require_one_of("spread", "diameter", "rms")

    def statistics(self) -> tuple[Statistic, ...]:
        from_moments = (self.separation, self.spread) == ("centroid", "rms")
        return (ClusterMoments(),) if from_moments else super().statistics()

    def formula(self, clusters: Clusters, cloud: Cloud | None = None) -> float:
        low, high = self.enclosure(clusters, cloud)
        if high > low * (1 + _AGREEMENT):
            return self.undefined(
                f"past max_points={self.max_points} it is only known to lie between {low:.6g} and "
                f'{high:.6g}; raise max_points, or use separation="centroid", spread="rms", which '
                "is exact at any size"
            )
        return (low + high) / 2

    def enclosure(self, clusters: Clusters, cloud: Cloud | None = None) -> tuple[float, float]:
        count = len(clusters.weights)
        if count == 1:
            return self.undefined(_ONE_CLUSTER), math.nan
        if not clusters.squares.any():
            return self.undefined(_NO_SPREAD), math.nan
        gaps, spreads = [], []
        if cloud is not None:
            centres, owners, radii, nearest = cloud.balls()
            for pads in (radii, -nearest) if radii.any() else (radii,):
                if self.separation == "nearest":
                    gaps.append(separation(centres, owners, pads))
                if self.spread == "diameter":
                    spreads.append(diameter(centres, owners, pads, clusters.origins))
        gaps = gaps or [separation(clusters.centroids, np.arange(count), np.zeros(count))]
        if not spreads:
            # Any cluster's lost digits could hide the widest, so each must be sure to be narrower.
            variance = float((clusters.squares / clusters.weights).max())
            if not is_precise(variance * clusters.weights[clusters.squares > 0].min(), 0):
                return self.undefined(_OUT_OF_RANGE), math.nan
            spreads = [2 * math.sqrt(variance)]
        if spreads[0] < LEAST_DISTANCE:
            return self.undefined(_TOO_NEAR), math.nan
        low, high = gaps[0] / spreads[0], gaps[-1] / spreads[-1] if spreads[-1] else math.inf
        return (low, high) if low == high else (low * (1 - _ROUNDING), high * (1 + _ROUNDING))


class SampledMetric(PointMetric):
    """A metric that is estimated from a uniform sample of each cluster, past `max_points`."""

    @abstractmethod
    def estimate(self, clusters: Clusters, drawn: Drawn) -> Estimate:
        """The value, and a function for its standard error."""

    def formula(self, clusters: Clusters, cloud: Cloud) -> float:
        drawn = cloud.sample()
        if objection := self._objection(clusters, drawn):
            return objection
        value, error = self.estimate(clusters, drawn)
        # The error costs as much as the value, so only that of a small sample is looked at.
        small = len(drawn.points) < _SMALL_SAMPLE and cloud.cutoffs.any()
        if small and 4 * error() > _AGREEMENT * abs(value):
            undefined(
                f"{self.name} is an estimate from a sample that leaves it uncertain by over "
                f"{_AGREEMENT:.0%} of its value; raise max_points={self.max_points}, which all "
                "groups and windows share"
            )
        return value

    def standard_error(self) -> float:
        """The standard error that sampling adds to `compute`; 0 while that is exact."""
        return self._read(self._standard_error)

    def _standard_error(self, state: State, slot: int) -> float:
        if (summaries := self._summaries(state, slot)) is None:
            return math.nan
        clusters, drawn = summaries[0], summaries[1].sample()
        cutoffs = summaries[1].cutoffs
        if (objection := self._objection(clusters, drawn)) or not cutoffs.any():
            return objection
        if cutoffs[cutoffs > 0].min() < 1e-150:
            return self.undefined("its standard error needs the squares of the weights; scale them")
        return self.estimate(clusters, drawn)[1]()

    def _objection(self, clusters: Clusters, drawn: Drawn) -> float:
        """NaN if the metric is undefined, else 0."""
        if len(clusters.weights) == 1:
            return self.undefined(_ONE_CLUSTER)
        if len(drawn.weights) == len(clusters.weights) and clusters.weights.max() <= 1:
            return self.undefined(_SINGLETONS)
        return 0.0


def _shares(drawn: Drawn) -> Array:
    """Each point's share of the weight of its cluster."""
    shares: Array = drawn.weights / np.bincount(drawn.clusters, drawn.weights)[drawn.clusters]
    return shares


def _error_of_means(drawn: Drawn, values: Array) -> float:
    """The standard error of the sum over clusters of the weighted mean of these values."""
    shares = _shares(drawn)
    slopes = shares * (values - np.bincount(drawn.clusters, shares * values)[drawn.clusters])
    return math.sqrt(drawn.variances / drawn.weights / drawn.weights @ slopes**2)


class DaviesBouldin(SampledMetric):
    """Mean over clusters of the worst ratio of two clusters' radii to their centroids' distance.

    The ratio is (r1 + r2) / distance, and a radius is the mean distance to their centroid.

    >>> DaviesBouldin().update([0, 2, 7, 11], [0, 0, 1, 1]).compute()
    0.375
    """

    higher_is_better = False
    value_range = POSITIVE
    sklearn = ("davies_bouldin_score",)
    torchmetrics = "DaviesBouldinScore"

    def estimate(self, clusters: Clusters, drawn: Drawn) -> Estimate:
        parents, weights, count = drawn.clusters, drawn.weights, len(clusters.weights)
        distances = to_centroids(drawn.points, parents, clusters.origins, clusters.offsets)
        radii = cluster_means(distances, parents, weights, clusters.weights.copy())
        rival, apart = rivals(clusters.origins, clusters.offsets, radii)
        if apart.min() < LEAST_DISTANCE:
            return self.undefined(_TOO_NEAR), lambda: math.nan
        pulls = (1 / apart + np.bincount(rival, 1 / apart, count)) / count
        return float(pulls @ radii), lambda: _error_of_means(drawn, pulls[parents] * distances)


class Silhouette(SampledMetric):
    """Mean of (b - a) / max(a, b) over points, where a is a point's mean distance to the rest of
    its cluster, and b is that to the nearest other cluster.

    metric: the distance: "euclidean", or "cosine", which is 1 less the cosine of the angle.

    >>> round(Silhouette().update([0, 2, 7, 11], [0, 0, 1, 1]).compute(), 6)
    0.606349
    """

    metric: Literal["euclidean", "cosine"] = "euclidean"
    higher_is_better = True
    value_range = SIGNED
    sklearn = ("silhouette_score",)

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("metric", "euclidean", "cosine")

    def estimate(self, clusters: Clusters, drawn: Drawn) -> Estimate:
        points, parents, weights, variances = drawn = drawn.distinct()
        shares, starts = _shares(drawn), np.append(0, np.cumsum(np.bincount(parents)))
        cosine = self.metric == "cosine"
        distances = mean_cosine_distances if cosine else mean_distances
        own, b, neighbours = distances(points, parents, points, shares * _BOOST, starts)
        # A point's mean leaves out one row of its own, and the rows that it stands in for.
        lesser = np.bincount(parents, np.where(shares > 0.75, 0, shares))[parents]
        others = np.where(shares > 0.75, lesser, 1 - shares)
        others += shares * np.maximum(0, 1 - (1 + variances / weights) / weights)
        if cosine:  # The origin is at a distance of 1 from all rows, but for its own.
            own -= (1 - others) * _BOOST * ~points.any(axis=1)
        a, b = own / (others * _BOOST), b / _BOOST
        near = np.flatnonzero((np.maximum(a, b) < LEAST_DISTANCE) & (not cosine))
        pairs = np.stack([parents[near], neighbours[near]])
        if clusters.squares[pairs].any() or np.diff(clusters.origins[pairs], axis=0).any():
            return self.undefined(_TOO_NEAR), lambda: math.nan
        larger = np.where((others > 0) & (np.maximum(a, b) > 0), np.maximum(a, b), np.inf)
        a = np.where(others > 0, a, 0)
        scores, portions = (b - a) / larger, (clusters.weights / clusters.weights.sum())[parents]
        parts = portions * shares

        def error() -> float:
            # A point counts through its own score, and through the a or b of other points.
            through_a, through_b = -parts * b / larger**2, parts * a / larger**2
            effects = portions * scores
            for cluster in np.unique(parents[variances > 0]):
                inside = slice(starts[cluster], starts[cluster + 1])
                rows = np.flatnonzero((parents == cluster) | (neighbours == cluster))
                pulls = np.where(parents[rows] == cluster, through_a[rows], through_b[rows])
                zeros, whole = np.zeros_like(parents[inside]), np.array([0, len(rows)])
                sums = distances(points[inside], zeros, points[rows], pulls, whole)
                effects[inside] += sums[0]
            return _error_of_means(drawn, effects)

        return float(parts @ scores), error
