from functools import partial

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import ROWS

_random = np.random.default_rng(4)
_cluster = _random.integers(0, 4, ROWS)
_X = _random.normal(0, 1, (ROWS, 5)) + _random.normal(0, 2, (4, 5))[_cluster]
POINTS = {"X": _X, "y_pred": 7 * _cluster - 1}
NAMED = {"X": _X[:, :2].astype(np.float32), "y_pred": np.array(["n", "e", "s", "w"])[_cluster]}


def inertia(X, y_pred, sample_weight=None):
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    return sum(
        weights[rows] @ ((X[rows] - np.average(X[rows], 0, weights[rows])) ** 2).sum(axis=1)
        for rows in (y_pred == label for label in np.unique(y_pred))
    )


def dunn(X, y_pred, separation="nearest", spread="diameter"):
    groups = [X[y_pred == label] for label in np.unique(y_pred)]
    distinct = [np.unique(group, axis=0) for group in groups]
    if separation == "nearest":
        gap = min(cdist(a, b).min() for i, a in enumerate(distinct) for b in distinct[:i])
    else:
        gap = pdist([group.mean(axis=0) for group in groups]).min()
    if spread == "diameter":
        return gap / max(pdist(group).max(initial=0) for group in distinct)
    return gap / max(2 * np.sqrt(group.var(axis=0).sum()) for group in groups)


def silhouette(X, y_pred, metric="euclidean"):
    """scikit-learn's, or the textbook's where repeated rows would take it minutes."""
    if len(X) < 2000:
        return sk.silhouette_score(
            cdist(X, X, metric) * (1 - np.eye(len(X))), y_pred, metric="precomputed"
        )
    parents = np.unique(y_pred, return_inverse=True)[1]
    rows, counts = np.unique(np.column_stack([parents, X]), axis=0, return_counts=True)
    inside = rows[:, :1] == np.unique(parents)
    sums, sizes = (
        cdist(rows[:, 1:], rows[:, 1:], metric) @ (inside * counts[:, None]),
        counts @ inside,
    )
    a, b = (sums / (sizes - 1))[inside], np.where(inside, np.inf, sums / sizes).min(axis=1)
    return np.average((b - a) / np.maximum(a, b), weights=counts)


def calinski_harabasz(X, y_pred):
    return sk.calinski_harabasz_score(X, y_pred)


def davies_bouldin(X, y_pred):
    return sk.davies_bouldin_score(X, y_pred)


SUBJECTS = [
    Subject(sm.Inertia(), POINTS, inertia, weighted=True),
    Subject(sm.CalinskiHarabasz(), POINTS, calinski_harabasz),
    Subject(sm.CalinskiHarabasz(), NAMED, calinski_harabasz),
    Subject(sm.DaviesBouldin(), POINTS, davies_bouldin),
    Subject(sm.Silhouette(), POINTS, silhouette),
    Subject(sm.Silhouette(), NAMED, silhouette),
    Subject(sm.Silhouette(metric="cosine"), POINTS, partial(silhouette, metric="cosine")),
    Subject(sm.DunnIndex(), POINTS, dunn, from_counts=True),
] + [
    Subject(sm.DunnIndex(**options), POINTS, partial(dunn, **options))
    for options in [
        {"separation": "centroid"},
        {"spread": "rms"},
        {"separation": "centroid", "spread": "rms"},
    ]
]
