from functools import partial

import numpy as np
from scipy import special, stats
from scipy.spatial import distance
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import COLUMN, COUNTS, OUTPUTS, POSITIVE, VALUES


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


def mean_of(loss):
    def oracle(y_true, y_pred, sample_weight=None, **options):
        return np.average(loss(y_true, y_pred, **options), weights=sample_weight)

    return oracle


def wape(y_true, y_pred, sample_weight=1):
    return np.sum(sample_weight * abs(y_true - y_pred)) / np.sum(sample_weight * abs(y_true))


def concordance(y_true, y_pred, sample_weight=None):
    matrix = np.cov(y_true, y_pred, ddof=0, aweights=sample_weight)
    shift = np.average(y_true - y_pred, weights=sample_weight)
    return 2 * matrix[0, 1] / (matrix.trace() + shift**2)


def max_error(y_true, y_pred, sample_weight=None, multioutput=None):
    return abs(y_true - y_pred).max(axis=0) if multioutput else sk.max_error(y_true, y_pred)


RAW = {"multioutput": "raw_values"}
BELOW_ZERO = {"y_true": VALUES["y_true"] - 3, "y_pred": POSITIVE["y_pred"]}

SUBJECTS += [
    Subject(metric(**options), columns, partial(oracle, **options), weighted=True)
    for metric, oracle, columns, options in [
        (sm.MAPE, sk.mean_absolute_percentage_error, OUTPUTS, RAW),
        (sm.MAPE, sk.mean_absolute_percentage_error, COUNTS, {}),
        (sm.SMAPE, mean_of(lambda y, p: 2 * abs(y - p) / (abs(y) + abs(p))), VALUES, {}),
        (sm.MedianAbsoluteError, sk.median_absolute_error, VALUES, {}),
        (sm.MedianAbsoluteError, sk.median_absolute_error, OUTPUTS, RAW),
        (sm.D2AbsoluteError, sk.d2_absolute_error_score, OUTPUTS, {}),
        (sm.D2Pinball, sk.d2_pinball_score, VALUES, {"alpha": 0.8}),
        (sm.WAPE, wape, VALUES, {}),
        (sm.MSLE, sk.mean_squared_log_error, COUNTS, {}),
        (sm.RMSLE, sk.root_mean_squared_log_error, POSITIVE, {}),
        (sm.MaxError, max_error, VALUES, {}),
        (sm.MaxError, max_error, OUTPUTS, RAW),
        (sm.ExplainedVariance, sk.explained_variance_score, OUTPUTS, {}),
        (sm.Bias, mean_of(lambda y, p: p - y), VALUES, {}),
        (sm.Concordance, concordance, VALUES, {}),
        (sm.PinballLoss, sk.mean_pinball_loss, VALUES, {"alpha": 0.9}),
        (
            sm.HuberLoss,
            mean_of(lambda y, p, delta: special.huber(delta, y - p)),
            VALUES,
            {"delta": 0.7},
        ),
        (sm.PoissonDeviance, sk.mean_poisson_deviance, COUNTS, {}),
        (sm.GammaDeviance, sk.mean_gamma_deviance, POSITIVE, {}),
        (sm.TweedieDeviance, sk.mean_tweedie_deviance, COUNTS, {"power": 1.5}),
        (sm.TweedieDeviance, sk.mean_tweedie_deviance, POSITIVE, {"power": 3}),
        (sm.D2Tweedie, sk.d2_tweedie_score, VALUES, {}),
        (sm.D2Tweedie, sk.d2_tweedie_score, COUNTS, {"power": 1.5}),
        (sm.D2Tweedie, sk.d2_tweedie_score, BELOW_ZERO, {"power": -1}),
    ]
]


def quantile(values, q, method, sample_weight=None):
    return np.quantile(values, q, method=method, weights=sample_weight)


SUBJECTS += [
    Subject(
        sm.Quantile(q, method=method), COLUMN, partial(quantile, q=q, method=method), weighted, True
    )
    for q, method, weighted in [
        (0.9, "linear", False),
        ([0, 0.333, 0.5, 1], "linear", False),
        (0.25, "inverted_cdf", True),
    ]
]


def by_all_pairs(y_true, y_pred, sample_weight):
    """Spearman's and Kendall's correlations, from the signs of all pairs of rows."""
    w, (a, b) = sample_weight, (np.sign(np.subtract.outer(x, x)) for x in (y_true, y_pred))
    tau = w @ (a * b) @ w / np.sqrt((w @ a**2 @ w) * (w @ b**2 @ w))
    return {stats.spearmanr: pearson(a @ w, b @ w, w), stats.kendalltau: tau}


def of_ranks(function, y_true, y_pred, sample_weight=None):
    if sample_weight is not None:
        return by_all_pairs(y_true, y_pred, sample_weight)[function]
    if y_true.ndim > 1:
        return np.array([function(*x).statistic for x in zip(y_true.T, y_pred.T, strict=True)])
    return function(y_true, y_pred).statistic


TIED = {role: np.round(column) for role, column in VALUES.items()}

SUBJECTS += [
    Subject(metric(**options), columns, partial(of_ranks, function), not options, True)
    for metric, function, columns, options in [
        (sm.Spearman, stats.spearmanr, VALUES, {}),
        (sm.Spearman, stats.spearmanr, OUTPUTS, RAW),
        (sm.Kendall, stats.kendalltau, TIED, {}),
    ]
]


def nrmse(y_true, y_pred, normalization):
    size = {"mean": np.mean, "range": np.ptp, "std": np.std, "l2": np.linalg.norm}[normalization]
    return np.mean(np.sqrt(np.mean((y_true - y_pred) ** 2, axis=0)) / size(y_true, axis=0))


def minkowski(y_true, y_pred, p, sample_weight=None):
    return distance.minkowski(y_true, y_pred, p, sample_weight)


def rse(y_true, y_pred, sample_weight=None):
    return 1 - sk.r2_score(y_true, y_pred, sample_weight=sample_weight)


def cosines(y, p):
    return 1 - sk.pairwise.paired_cosine_distances(y, p)


MASSES = {"y_true": OUTPUTS["y_true"].clip([0, 0, 1]), "y_pred": np.exp(OUTPUTS["y_pred"] / 4)}

SUBJECTS += [
    Subject(sm.Sum(), COLUMN, lambda values, sample_weight=1: sum(values * sample_weight), True),
    Subject(sm.Min(), COLUMN, lambda values: values.min(), from_counts=True),
    Subject(sm.Max(), COLUMN, lambda values: values.max(), from_counts=True),
    Subject(sm.NRMSE(), VALUES, partial(nrmse, normalization="mean")),
    *(
        Subject(sm.NRMSE(normalization=by), OUTPUTS, partial(nrmse, normalization=by))
        for by in ("range", "std", "l2")
    ),
    Subject(sm.RelativeSquaredError(), VALUES, rse, True),
    Subject(sm.LogCoshError(), VALUES, mean_of(lambda y, p: np.log(np.cosh(y - p))), True),
    Subject(sm.MinkowskiDistance(2.5), VALUES, partial(minkowski, p=2.5), True),
    Subject(sm.CosineSimilarity(), OUTPUTS, mean_of(cosines), True),
    Subject(sm.KLDivergence(), MASSES, mean_of(partial(stats.entropy, axis=1)), True),
    Subject(
        sm.JensenShannonDivergence(),
        MASSES,
        mean_of(lambda y, p: distance.jensenshannon(y, p, axis=1) ** 2),
        True,
    ),
]


def of_predictions(q, y_score=None, y_logit=None, sample_weight=None):
    scores = special.softmax(y_logit, axis=1) if y_score is None else y_score
    return np.quantile(scores, q, axis=0, method="inverted_cdf", weights=sample_weight).T


def class_shares(y_pred, sample_weight=None):
    weights = np.ones(len(y_pred)) if sample_weight is None else sample_weight
    present = np.unique(y_pred[weights > 0]).tolist()
    return {label: np.average(y_pred == label, weights=weights) for label in present}


SUBJECTS += [
    Subject(
        sm.PredictionQuantile(q, method="inverted_cdf", of=role),
        {role: scores},
        partial(of_predictions, q),
        True,
        True,
    )
    for q, role, scores in [
        (0.25, "y_score", COLUMN["values"]),
        ([0.125, 0.75], "y_logit", OUTPUTS["y_pred"]),
    ]
]
SUBJECTS += [
    Subject(sm.ClassShares(), {"y_pred": labels}, class_shares, weighted=True)
    for labels in [
        (COLUMN["values"].argsort() % 3),
        np.array([*"ab"])[COLUMN["values"].argsort() % 2],
    ]
]
