from functools import partial

import numpy as np
from scipy import stats
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import COLUMN, OUTPUTS, VALUES


def sse(y_true, y_pred, sample_weight=1):
    return np.sum(sample_weight * (y_true - y_pred) ** 2)


def adjusted_r2(y_true, y_pred):
    return 1 - (1 - sk.r2_score(y_true, y_pred)) * (len(y_true) - 1) / (len(y_true) - 5 - 1)


def covariance(y_true, y_pred, sample_weight=None):
    return np.cov(y_true, y_pred, ddof=0, aweights=sample_weight)[0, 1]


def pearson(y_true, y_pred, sample_weight=None):
    matrix = np.cov(y_true, y_pred, ddof=0, aweights=sample_weight)
    return matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1])


def variance(values, sample_weight=None):
    return covariance(values, values, sample_weight)


SUBJECTS = [
    Subject(metric(**options), columns, partial(oracle, **options), weighted=True)
    for metric, oracle in [
        (sm.MSE, sk.mean_squared_error),
        (sm.RMSE, sk.root_mean_squared_error),
        (sm.MAE, sk.mean_absolute_error),
        (sm.R2, sk.r2_score),
    ]
    for columns, options in [
        (VALUES, {}),
        (OUTPUTS, {}),
        (OUTPUTS, {"multioutput": "raw_values"}),
        (OUTPUTS, {"multioutput": [1, 0, 2.5]}),
    ]
] + [
    Subject(
        sm.R2(multioutput="variance_weighted"),
        OUTPUTS,
        partial(sk.r2_score, multioutput="variance_weighted"),
        weighted=True,
    ),
    Subject(sm.SSE(), VALUES, sse, weighted=True),
    Subject(sm.AdjustedR2(5), VALUES, adjusted_r2),
    Subject(sm.AdjustedR2(5), OUTPUTS, adjusted_r2),
    Subject(sm.Pearson(), VALUES, pearson, weighted=True),
    Subject(
        sm.Pearson(multioutput="raw_values"),
        OUTPUTS,
        lambda y_true, y_pred: stats.pearsonr(y_true, y_pred).statistic,
    ),
    Subject(sm.Covariance(), VALUES, covariance, weighted=True),
    Subject(sm.Covariance(ddof=1), VALUES, lambda y_true, y_pred: np.cov(y_true, y_pred)[0, 1]),
    Subject(
        sm.Mean(),
        COLUMN,
        lambda values, sample_weight=None: np.average(values, weights=sample_weight),
        weighted=True,
    ),
    Subject(sm.Variance(), COLUMN, variance, weighted=True),
    Subject(sm.Std(ddof=1), COLUMN, lambda values: np.std(values, ddof=1)),
]
