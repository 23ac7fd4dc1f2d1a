from functools import partial
from itertools import pairwise

import numpy as np
from scipy import integrate, optimize, stats
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import CLASS_LOGITS, CLASS_SCORES, LOGITS, SCORES, TEXT, TWO_COLUMNS
from tests.oracles.scores import like, of, unweighted


def roc(y_true, scores, sample_weight):
    return sk.roc_curve(y_true, scores, sample_weight=sample_weight, drop_intermediate=False)[:2]


def eer(y_true, scores, sample_weight):
    fpr, tpr = roc(y_true, scores, sample_weight)
    return optimize.brentq(lambda x: 1 - x - np.interp(x, fpr, tpr), -1e-9, 1 + 1e-9, xtol=1e-15)


def macro_eer(y_true, scores, sample_weight):
    return np.mean([eer(y_true == k, x, sample_weight) for k, x in enumerate(scores.T)])


def recall_at_fpr(y_true, scores, sample_weight, max_fpr):
    fpr, tpr = roc(y_true, scores, sample_weight)
    return tpr[fpr <= max_fpr].max()


def fpr_at_recall(y_true, scores, sample_weight, min_recall):
    fpr, tpr = roc(y_true, scores, sample_weight)
    return fpr[tpr >= min_recall].min()


def log_auc(y_true, scores, sample_weight, fpr_range):
    fpr, tpr = roc(y_true, scores, sample_weight)
    cuts = np.unique(fpr.clip(*fpr_range))
    areas = (
        integrate.fixed_quad(lambda x: np.interp(x, fpr, tpr) / x, *ends, n=40)[0]
        for ends in pairwise(cuts)
    )
    return sum(areas) / np.log(fpr_range[1] / fpr_range[0])


def lift(y_true, scores, sample_weight, top):
    weights = np.ones(len(scores)) if sample_weight is None else sample_weight
    cut = -np.quantile(-scores, top, method="inverted_cdf", weights=weights)
    room = (top * weights.sum() - weights[scores > cut].sum()) / weights[scores == cut].sum()
    chosen = weights * ((scores > cut) + room * (scores == cut))
    return np.average(y_true, weights=chosen) / np.average(y_true, weights=weights)


def normalized_entropy(y_true, scores, sample_weight):
    entropy = stats.entropy(np.bincount(y_true, sample_weight))
    return sk.log_loss(y_true, scores, sample_weight=sample_weight) / entropy


def calibration_ratio(y_true, scores, sample_weight):
    return np.average(scores, weights=sample_weight) / np.average(y_true, weights=sample_weight)


def equal_bins_error(y_true, scores, strategy, n_bins=10, norm="l1"):
    if scores.ndim > 1:
        y_true, scores = scores.argmax(axis=1) == y_true, scores.max(axis=1)
    frequency, confidence = calibration_curve(y_true, scores, n_bins=n_bins, strategy=strategy)
    edges = np.percentile(scores, np.linspace(0, 1, n_bins + 1) * 100)[1:-1]
    sizes = np.unique(np.searchsorted(edges, scores), return_counts=True)[1]
    gaps = np.repeat(abs(frequency - confidence), sizes)
    return {"l1": gaps.mean(), "l2": np.sqrt(np.mean(gaps**2)), "max": gaps.max()}[norm]


def cost(y_true, y_pred, sample_weight, costs, labels=None):
    shares = sk.confusion_matrix(
        y_true, y_pred, labels=labels, sample_weight=sample_weight, normalize="all"
    )
    return np.sum(shares * costs)


EQUAL = {"weighted": False, "strategy": "quantile"}
FRUIT = {"costs": (np.arange(16).reshape(4, 4) ** 2 % 11 - 1).tolist()}
FRUIT["labels"] = ["pear", "fig", "Äpfel", "kiwi"]
FRAUD = {"costs": [[0, 1], [20, -0.5]]}

SUBJECTS = [
    like(sm.NormalizedEntropy, normalized_entropy, SCORES),
    like(sm.CalibrationRatio, calibration_ratio, SCORES),
    like(sm.CalibrationRatio, calibration_ratio, LOGITS, expit),
    like(sm.CalibrationRatio, calibration_ratio, TWO_COLUMNS, lambda scores: scores[:, 1]),
    like(sm.EER, eer, SCORES),
    like(sm.EER, macro_eer, CLASS_SCORES),
    like(sm.RecallAtFPR, recall_at_fpr, SCORES, max_fpr=0.1),
    like(sm.FPRAtRecall, fpr_at_recall, LOGITS, min_recall=0.8),
    like(sm.Lift, lift, SCORES, top=0.3),
    like(sm.LogAUC, log_auc, SCORES, fpr_range=[0.05, 0.5]),
    like(sm.CalibrationCurve, unweighted(calibration_curve), LOGITS, expit, **EQUAL),
    like(sm.ExpectedCalibrationError, unweighted(equal_bins_error), SCORES, **EQUAL),
    like(
        sm.ExpectedCalibrationError,
        unweighted(equal_bins_error),
        CLASS_LOGITS,
        partial(softmax, axis=1),
        norm="l2",
        **EQUAL,
    ),
    Subject(sm.ExpectedCost(**FRAUD), SCORES, of(cost, lambda s: s >= 0.5, **FRAUD), True, True),
    Subject(sm.ExpectedCost(**FRUIT), TEXT, of(cost, **FRUIT), True, True),
]
