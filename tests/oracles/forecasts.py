import numpy as np
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import OUTPUTS, VALUES

ALPHAS = [0.1, 0.5, 0.9]
_y, _p = VALUES.values()
_reach = abs(OUTPUTS["y_pred"]) / 5
QUANTILES = {"y_true": _y, "y_pred": _p[:, None] + _reach * [-1, 0.1, 1]}
ENDS = {"y_true": _y, "y_pred": QUANTILES["y_pred"][:, ::2]}
INTERVALS = {"y_true": _y, "y_lower": _p - _reach[:, 0], "y_upper": _p + _reach[:, 1]}
HORIZONS = {
    "y_true": OUTPUTS["y_true"],
    "y_lower": OUTPUTS["y_pred"] - _reach,
    "y_upper": OUTPUTS["y_pred"] + 1,
}


def pinballs(y_true, y_pred, sample_weight=None):
    return [
        sk.mean_pinball_loss(y_true, column, alpha=alpha, sample_weight=sample_weight)
        for column, alpha in zip(y_pred.T, ALPHAS, strict=True)
    ]


def coverage(y_true, y_lower, y_upper, sample_weight=None):
    both = (y_lower <= y_true) & (y_true <= y_upper), y_upper - y_lower
    return tuple(np.average(x, 0, sample_weight) for x in both)


def mase(y_true, y_pred, y_naive, sample_weight=None):
    ours, naive = (np.average(abs(y_true - x), 0, sample_weight) for x in (y_pred, y_naive))
    return np.mean(ours / naive)


def crps(y_true, y_pred, sample_weight=None):
    spread = abs(y_pred[:, None] - y_pred[:, :, None]).mean(axis=(1, 2))
    return np.average(abs(y_pred.T - y_true).mean(axis=0) - spread / 2, weights=sample_weight)


def of_ends(y_true, y_pred, sample_weight=None):
    return coverage(y_true, *y_pred.T, sample_weight)


SUBJECTS = [
    Subject(sm.PinballLoss(ALPHAS, multioutput="raw_values"), QUANTILES, pinballs, True),
    Subject(sm.IntervalCoverage(), INTERVALS, coverage, True),
    Subject(sm.IntervalCoverage(), ENDS, of_ends, True),
    Subject(sm.IntervalCoverage(multioutput="raw_values"), HORIZONS, coverage, True),
    Subject(sm.MASE(), VALUES | {"y_naive": np.roll(_y, 1)}, mase, True),
    Subject(sm.MASE(), OUTPUTS | {"y_naive": np.roll(OUTPUTS["y_true"], 1, 0)}, mase, True),
    Subject(sm.CRPS(), QUANTILES, crps, True),
]
