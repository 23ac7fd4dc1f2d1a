"""Cluster geometry: the Dunn index beside a chunked distance pass, the rest beside their peers."""

from functools import cache, partial

import numpy as np
import torch
import torchmetrics.functional.clustering as tm
from sklearn import metrics as sk

import streammetrics as sm
from benchmarks.harness import Contest, contests

BATCH, CHUNK = 100_000, 256


@cache
def blobs(rows, features=8, clusters=10, apart=10.0):
    def make():
        random = np.random.default_rng(0)
        y = random.integers(0, clusters, rows)
        centres = random.normal(0, apart, (clusters, features))
        return random.normal(0, 1, (rows, features)) + centres[y], y

    return make


def ours(make, data):
    metric = make()
    for start in range(0, len(data[0]), BATCH):
        metric.update(*(column[start : start + BATCH] for column in data))
    return metric.compute()


def chunked_dunn(data):
    """Each pair once, in chunks, with no mask and no square root. SciPy's `cdist` is slower."""
    X, y = data
    distances = partial(sk.euclidean_distances, squared=True)
    groups, gap, spread = [X[y == label] for label in np.unique(y)], np.inf, 0.0
    for i, group in enumerate(groups):
        for start in range(0, len(group), CHUNK):
            chunk = group[start : start + CHUNK]
            spread = max(spread, distances(chunk, group[start:]).max())
            gap = min([gap, *(distances(chunk, other).min() for other in groups[:i])])
    return float(np.sqrt(gap / spread))


def numpy_inertia(data):
    X, y = data
    sums = np.stack([np.bincount(y, column) for column in X.T], axis=1)
    gaps = X - (sums / np.bincount(y)[:, None])[y]
    return float(np.vdot(gaps, gaps))


def peers(name):
    found = {"scikit-learn": lambda data: float(getattr(sk, name)(*data))}
    if hasattr(tm, name):
        found["torchmetrics"] = lambda data: float(getattr(tm, name)(*map(torch.from_numpy, data)))
    return found


CH, DB, SILHOUETTE = (
    (partial(ours, metric), peers(*metric.sklearn))
    for metric in (sm.CalinskiHarabasz, sm.DaviesBouldin, sm.Silhouette)
)
DUNN = partial(ours, sm.DunnIndex), {"scikit-learn": chunked_dunn}
INERTIA = partial(ours, sm.Inertia), {"NumPy": numpy_inertia}
contest = partial(Contest, seconds=0.5)

test_geometry = contests(
    contest("Dunn, 100,000 x 8, separated", 5, blobs(100_000), *DUNN),
    contest("Dunn, 100,000 x 8, overlapping", 5, blobs(100_000, apart=0.5), *DUNN),
    contest("Silhouette, 20,000 x 8", 2, blobs(20_000), *SILHOUETTE),
    contest("Silhouette, 10,000 x 128", 2, blobs(10_000, 128), *SILHOUETTE),
    contest("Davies-Bouldin, 100,000 x 8", 2, blobs(100_000), *DB),
    contest("Davies-Bouldin, 100,000 x 32", 2, blobs(100_000, 32), *DB),
    contest("Davies-Bouldin, 4M x 8, sampled", 2, blobs(4_000_000), *DB, rtol=1e-2),
    contest("Calinski-Harabasz, 4M x 8", 2, blobs(4_000_000), *CH),
    contest("Inertia, 4M x 8", 2, blobs(4_000_000), *INERTIA),
    contest("Calinski-Harabasz, 100,000 x 128", 2, blobs(100_000, 128), *CH),
)
