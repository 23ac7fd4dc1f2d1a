from functools import partial

import numpy as np

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import OUTPUTS, VALUES


def finest_grid(points, weights, max_cells):
    """Widen the cells from below the least gap between values until few enough are occupied."""
    corners, width = points, 0.0
    gaps = np.diff(np.unique(np.append(points, 0)))
    while len(np.unique(corners, axis=0)) > max_cells:
        width = 2 * width or 2.0 ** np.floor(np.log2(gaps.min()) - 1)
        corners = points - np.mod(points, width)
    corners, cells = np.unique(corners, axis=0, return_inverse=True)
    return np.bincount(cells, weights.ravel()), corners, width


def weights_of(y_true, sample_weight):
    return (np.ones_like(y_true).T * sample_weight).T


def prediction_density(y_true, y_pred, sample_weight=1, max_cells=16384):
    points = np.c_[y_true.ravel(), y_pred.ravel()]
    return finest_grid(points, weights_of(y_true, sample_weight), max_cells)


def residual_density(y_true, y_pred, sample_weight=1, max_cells=4096):
    return finest_grid((y_true - y_pred).ravel(), weights_of(y_true, sample_weight), max_cells)


SUBJECTS = [
    Subject(metric(**options), columns, partial(oracle, **options), True, from_counts=True)
    for metric, oracle, columns, options in [
        (sm.PredictionDensity, prediction_density, VALUES, {"max_cells": 64}),
        (sm.PredictionDensity, prediction_density, OUTPUTS, {}),
        (sm.ResidualDensity, residual_density, VALUES, {"max_cells": 64}),
    ]
]
