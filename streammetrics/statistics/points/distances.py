"""Euclidean distances, always from differences: dot products lose digits far from the origin."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar, summing
from streammetrics.kernels.threads import chunks_for, threaded

RUN = 256  # Columns that `squares_to` takes at a time.
_QUERIES = 64


@summing
def distance(a: Array, b: Array, width: int) -> float:
    total = 0.0
    for j in range(width):
        total += (a[j] - b[j]) ** 2
    return float(np.sqrt(total))


@kernel
def by_feature(points: Array) -> Array:
    """Points as columns, under rows of zeros that make the features a multiple of 4."""
    size, width = points.shape
    # Rows a power of two apart would evict each other from the cache.
    columns = np.zeros(((width + 3) // 4 * 4, (size + 15) // 16 * 16 + 8))
    for i in range(size):
        for j in range(width):
            columns[j, i] = points[i, j]
    return columns


@scalar
def squares_to(source: Array, i: int, columns: Array, start: int, stop: int, out: Array) -> None:
    """Squared distances from one column of `source` to a run of `columns`."""
    for f in range(0, len(columns), 4):
        a, b, c, d = source[f, i], source[f + 1, i], source[f + 2, i], source[f + 3, i]
        p, q = columns[f, start:stop], columns[f + 1, start:stop]
        r, s = columns[f + 2, start:stop], columns[f + 3, start:stop]
        for j in range(len(p)):
            w, x, y, z = p[j] - a, q[j] - b, r[j] - c, s[j] - d
            out[j] = (out[j] if f else 0.0) + w * w + x * x + y * y + z * z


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
    homes: Array,
    columns: Array,
    shares: Array,
    starts: Array,
    own: Array,
    other: Array,
    neighbours: Array,
) -> None:
    squares, sums = np.empty(RUN), np.zeros(_QUERIES)
    for low in range(first, last, _QUERIES):
        opening = 0
        for start in range(0, len(shares), RUN):
            stop = min(start + RUN, len(shares))
            while starts[opening + 1] <= start:
                opening += 1
            for i in range(low, min(low + _QUERIES, last)):
                squares_to(queries, i, columns, start, stop, squares)
                cluster, begin = opening, start
                while begin < stop:
                    end = min(stop, starts[cluster + 1])
                    sums[i - low] += _weighted_roots(squares[begin - start :], shares[begin:end])
                    if end == starts[cluster + 1]:
                        if cluster == homes[i]:
                            own[i] = sums[i - low]
                        elif sums[i - low] < other[i]:
                            other[i], neighbours[i] = sums[i - low], cluster
                        sums[i - low] = 0
                    cluster, begin = cluster + 1, end


def mean_distances(
    queries: Array, homes: Array, points: Array, shares: Array, starts: Array
) -> tuple[Array, Array, Array]:
    """For each query: its mean distance to its home cluster, the least to another, and which.

    Clusters are the runs of `points` between `starts`, and `shares` weigh their points.
    """
    size, columns = len(queries), by_feature(points)
    found = np.zeros(size), np.full(size, np.inf), np.zeros(size, np.int64)
    chunks = min(1 + size // _QUERIES, chunks_for(size * len(points)))
    source = columns if queries is points else by_feature(queries)
    _mean_distances(size, chunks, source, homes, columns, shares, starts, *found)
    return found


@kernel
def to_centroids(points: Array, clusters: Array, origins: Array, offsets: Array) -> Array:
    """Each point's distance from its cluster's centroid."""
    found = np.empty(len(points))
    for i in range(len(points)):
        total, cluster = 0.0, clusters[i]
        for j in range(points.shape[1]):
            total += ((points[i, j] - origins[cluster, j]) - offsets[cluster, j]) ** 2
        found[i] = np.sqrt(total)
    return found


@kernel
def rivals(origins: Array, offsets: Array, radii: Array) -> tuple[Array, Array]:
    """For each cluster: the one with the greatest sum of radii over distance, and that distance.

    Clusters with one centroid are no rivals; without any, the distance is infinite.
    """
    size = len(radii)
    found, apart = np.zeros(size, np.int64), np.full(size, np.inf)
    bases, shifts, squares = by_feature(origins), by_feature(offsets), np.empty(size)
    for i in range(size):
        for k in range(size):
            squares[k] = 0
        for j in range(origins.shape[1]):
            base, shift = bases[j], shifts[j]
            for k in range(size):
                squares[k] += ((base[k] - origins[i, j]) + (shift[k] - offsets[i, j])) ** 2
        worst = 0.0
        for k in range(size):
            if squares[k] and (radii[i] + radii[k]) ** 2 > worst * squares[k]:
                worst = (radii[i] + radii[k]) ** 2 / squares[k]
                found[i], apart[i] = k, np.sqrt(squares[k])
    return found, apart
