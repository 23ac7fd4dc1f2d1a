"""Euclidean distances, always from differences: dot products lose digits far from the origin."""

from itertools import pairwise
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar, summing
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.clusters import LEAST_DISTANCE, above_zero

AT_ONCE, RUN = 4, 256  # `squares_to` fills a table of this shape.
_QUERIES = 64


@summing
def distance(a: Array, b: Array, width: int) -> float:
    total = 0.0
    for j in range(width):
        total += (a[j] - b[j]) ** 2
    return float(np.sqrt(total))


def by_feature(points: Array) -> Array:
    """Points as columns, under rows of zeros that make the features a multiple of 4."""
    size, width = points.shape
    # Rows a power of two apart would evict each other from the cache.
    columns = np.zeros(((width + 3) // 4 * 4, (size + 15) // 16 * 16 + 8))
    columns[:width, :size] = points.T
    return columns


@scalar
def _four(source: Array, f: int, i: int) -> Any:
    return source[f, i], source[f + 1, i], source[f + 2, i], source[f + 3, i]


@scalar
def _add_squares(total: float, a: Any, b: Any) -> float:
    w, x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
    return float(total + w * w + x * x + y * y + z * z)


@scalar
def squares_to(source: Array, rows: Any, columns: Array, start: int, stop: int, out: Array) -> None:
    """Squared distances from `AT_ONCE` columns of `source` to a run of `columns`, `RUN` apart."""
    for j in range(AT_ONCE * RUN):
        out[j] = 0.0
    for f in range(0, len(columns), 4):
        a, b = _four(source, f, rows[0]), _four(source, f, rows[1])
        c, d = _four(source, f, rows[2]), _four(source, f, rows[3])
        p, q = columns[f, start:], columns[f + 1, start:]
        r, s = columns[f + 2, start:], columns[f + 3, start:]
        # Whole vectors only, which `by_feature` leaves room for.
        for j in range(min((stop - start + 7) // 8 * 8, RUN)):
            point = p[j], q[j], r[j], s[j]
            out[j] = _add_squares(out[j], point, a)
            out[j + RUN] = _add_squares(out[j + RUN], point, b)
            out[j + 2 * RUN] = _add_squares(out[j + 2 * RUN], point, c)
            out[j + 3 * RUN] = _add_squares(out[j + 3 * RUN], point, d)


@summing
def _weighted_roots(squares: Array, weights: Array) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * np.sqrt(squares[j])
    return total


@threaded
def _mean_distances(
    chunk: int,
    first: int,
    last: int,
    queries: Array,
    parents: Array,
    columns: Array,
    shares: Array,
    starts: Array,
    own: Array,
    other: Array,
    neighbours: Array,
) -> None:
    squares, sums = np.empty(AT_ONCE * RUN), np.zeros(_QUERIES)
    for low in range(first, last, _QUERIES):
        opening = 0
        for start in range(0, len(shares), RUN):
            stop = min(start + RUN, len(shares))
            while starts[opening + 1] <= start:
                opening += 1
            for i in range(low, min(low + _QUERIES, last)):
                if (i - low) % AT_ONCE == 0:
                    squares_to(queries, (i, i + 1, i + 2, i + 3), columns, start, stop, squares)
                row = squares[(i - low) % AT_ONCE * RUN :]
                cluster, begin = opening, start
                while begin < stop:
                    end = min(stop, starts[cluster + 1])
                    sums[i - low] += _weighted_roots(row[begin - start :], shares[begin:end])
                    if end == starts[cluster + 1]:
                        if cluster == parents[i]:
                            own[i] = sums[i - low]
                        elif sums[i - low] < other[i]:
                            other[i], neighbours[i] = sums[i - low], cluster
                        sums[i - low] = 0
                    cluster, begin = cluster + 1, end


def mean_distances(
    queries: Array, parents: Array, points: Array, shares: Array, starts: Array
) -> tuple[Array, Array, Array]:
    """For each query: its mean distance to its home cluster, the least to another, and which.

    Clusters are the runs of `points` between `starts`, and `shares` weigh their points.
    """
    size, columns = len(queries), by_feature(points)
    found = np.zeros(size), np.full(size, np.inf), np.zeros(size, np.int64)
    chunks = min(1 + size // _QUERIES, chunks_for(size * len(points)))
    source = columns if queries is points else by_feature(queries)
    _mean_distances(size, chunks, source, parents, columns, shares, starts, *found)
    return found


def _directions(points: Array) -> tuple[Array, Array]:
    """Each point at length 1, and a flag for those at the origin, which stay there."""
    sizes = np.abs(points).max(axis=1, keepdims=True).astype(np.float64)
    scaled = points / np.where(sizes, sizes, 1)  # So that no square underflows.
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(1), sizes[:, 0] == 0


def mean_cosine_distances(
    queries: Array, parents: Array, points: Array, shares: Array, starts: Array
) -> tuple[Array, Array, Array]:
    """`mean_distances` by the cosine, which is half the squared distance between directions.

    A cluster's sum follows from its moments, taken about its first point so that nothing cancels.
    """
    (queries, blank), (points, blanks) = _directions(queries), _directions(points)
    own, least = np.zeros(len(queries)), np.full(len(queries), np.inf)
    nearest = np.zeros(len(queries), np.int64)
    for cluster, (start, stop) in enumerate(pairwise(starts.tolist())):
        weights, inner = shares[start:stop], points[start:stop] - points[start]
        spread = weights @ (np.einsum("ij,ij->i", inner, inner) + blanks[start:stop])
        outer = queries - points[start]
        squares = weights.sum() * (np.einsum("ij,ij->i", outer, outer) + blank)
        sums, home = (squares + spread) / 2 - outer @ (weights @ inner), parents == cluster
        closer = (sums < least) & ~home
        own[home], least[closer], nearest[closer] = sums[home], sums[closer], cluster
    return own, least, nearest


@scalar
def _gap(value: float, origin: float, offset: float) -> float:
    return (value - origin) - offset


@summing
def _to_centroid(point: Array, origin: Array, offset: Array) -> float:
    total = 0.0
    for j in range(len(point)):
        total += _gap(point[j], origin[j], offset[j]) ** 2
    return float(np.sqrt(total))


@threaded
def _to_centroids(
    chunk: int, start: int, stop: int, points: Array, parents: Array, centroids: Array, found: Array
) -> None:
    origins, offsets = centroids[0], centroids[1]
    for i in range(start, stop):
        found[i] = _to_centroid(points[i], origins[parents[i]], offsets[parents[i]])


def to_centroids(points: Array, parents: Array, origins: Array, offsets: Array) -> Array:
    """Each point's distance from its cluster's centroid."""
    found, centroids = np.empty(len(points)), np.stack([origins, offsets])
    _to_centroids(len(points), chunks_for(points.size), points, parents, centroids, found)
    return found


@kernel
def _add_shares(
    values: Array, parents: Array, weights: Array, totals: Array, sums: Array, shares: Array
) -> None:
    for i in range(len(values)):
        home = np.uint64(parents[i])
        sums[home] += weights[i] / totals[home] * values[i]
        shares[home] += weights[i] / totals[home]


def cluster_means(values: Array, parents: Array, weights: Array, totals: Array) -> Array:
    """Weighted means. `totals` are roughly the clusters' weights, and keep products in range."""
    sums, shares = np.zeros((2, len(totals)))
    _add_shares(values, parents, weights, totals, sums, shares)
    with np.errstate(invalid="ignore"):
        return np.divide(sums, shares, sums)


def rivals(origins: Array, offsets: Array, radii: Array) -> tuple[Array, Array]:
    """For each cluster: the one with the greatest sum of radii over distance, and that distance.

    Clusters with one centroid are no rivals; without any, the distance is infinite. One that is
    too near to measure comes first.
    """
    found, apart = np.zeros(len(radii), np.int64), np.full(len(radii), np.inf)
    _run_rivals(by_feature(origins), by_feature(offsets), origins.shape[1], radii, found, apart)
    return found, apart


def _rivals(
    bases: Array, shifts: Array, width: int, radii: Array, found: Array, apart: Array
) -> None:
    size = len(radii)
    squares = np.empty(size)
    for i in range(size):
        for k in range(size):
            squares[k] = 0
        for j in range(width):
            base, shift = bases[j], shifts[j]
            own_base, own_shift = base[i], shift[i]
            for k in range(size):
                gap = (base[k] - own_base) + (shift[k] - own_shift)
                squares[k] += above_zero(gap * gap, abs(gap))
        worst = 0.0
        for k in range(size):
            too_near = squares[k] < LEAST_DISTANCE**2
            if squares[k] and (too_near or (radii[i] + radii[k]) ** 2 > worst * squares[k] * worst):
                found[i], apart[i] = k, np.sqrt(squares[k])
                worst = np.inf if too_near else (radii[i] + radii[k]) / apart[i]


_run_rivals = kernel(_rivals)
