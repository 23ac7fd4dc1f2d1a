from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import (
    CLASS_LOGITS,
    CLASS_SCORES,
    LOGITS,
    QUERIES,
    SCORES,
    TAG_LOGITS,
    TAG_SCORES,
    TWO_COLUMNS,
)

counted = partial(Subject, weighted=True, from_counts=True)


def of(oracle, convert=lambda scores: scores, **options):
    def call(y_true, sample_weight=None, **scores):
        return oracle(y_true, convert(*scores.values()), sample_weight=sample_weight, **options)

    return call


SUBJECTS = [
    Subject(sm.LogLoss(), SCORES, of(sk.log_loss), weighted=True),
    Subject(sm.LogLoss(normalize=False), TWO_COLUMNS, of(sk.log_loss, normalize=False), True),
    Subject(sm.LogLoss(), LOGITS, of(sk.log_loss, expit), weighted=True),
    Subject(sm.LogLoss(), CLASS_SCORES, of(sk.log_loss), weighted=True),
    Subject(sm.LogLoss(), CLASS_LOGITS, of(sk.log_loss, partial(softmax, axis=1)), weighted=True),
    counted(sm.ROCAUC(), SCORES, of(sk.roc_auc_score)),
    counted(sm.ROCAUC(), LOGITS, of(sk.roc_auc_score)),
    counted(sm.ROCAUC(), TWO_COLUMNS, of(sk.roc_auc_score, lambda scores: scores[:, 1])),
    counted(sm.AveragePrecision(), SCORES, of(sk.average_precision_score)),
    counted(sm.AveragePrecision(pos_label=0), SCORES, of(sk.average_precision_score, pos_label=0)),
    # Whether three points are in line turns on the last bit of fractional weights.
    Subject(sm.ROCCurve(), SCORES, of(sk.roc_curve), from_counts=True),
    counted(
        sm.ROCCurve(drop_intermediate=False), LOGITS, of(sk.roc_curve, drop_intermediate=False)
    ),
    counted(sm.PRCurve(), SCORES, of(sk.precision_recall_curve)),
    counted(
        sm.PRCurve(drop_intermediate=True),
        SCORES,
        of(sk.precision_recall_curve, drop_intermediate=True),
    ),
]


def like(
    metric, oracle, columns, convert=lambda scores: scores, settings=None, weighted=True, **options
):
    """A metric and a function that take the same options."""
    ours = metric(**options, **settings or {})
    return Subject(ours, columns, of(oracle, convert, **options), weighted)


def unweighted(oracle):
    return lambda y_true, scores, sample_weight, **options: oracle(y_true, scores, **options)


def repeated(oracle):
    """Spare a mean over rows, which loops in Python, from meeting a row twice."""

    def mean(y_true, scores, sample_weight, **options):
        _, first, which = np.unique(np.c_[y_true, scores], True, True, axis=0)
        weights = np.bincount(which, sample_weight)
        return oracle(y_true[first], scores[first], sample_weight=weights, **options)

    return mean


def perplexity(y_true, scores, sample_weight):
    return np.exp(sk.log_loss(y_true, scores, sample_weight=sample_weight))


def by_label(oracle):
    def mean(y_true, scores, sample_weight):
        pairs = zip(y_true.T, scores.T, strict=True)
        return np.mean([oracle(y, s, sample_weight=sample_weight) for y, s in pairs])

    return mean


def calibration_error(y_true, scores, sample_weight, n_bins=10):
    if scores.ndim > 1:
        y_true, scores = scores.argmax(axis=1) == y_true, scores.max(axis=1)
    weights = np.ones(len(scores)) if sample_weight is None else sample_weight
    bins = np.digitize(scores, np.linspace(0, 1, n_bins + 1)[1:-1], right=True)
    return abs(np.bincount(bins, weights * (y_true - scores))).sum() / weights.sum()


def ks(y_true, scores):
    return stats.ks_2samp(scores[y_true == 0], scores[y_true == 1], method="asymp").statistic


def search(objective, pick=0):
    """The best of all thresholds, by an objective of (precision, recall, false positive rate)."""

    def best(y_true, scores, sample_weight, **options):
        tn, fp, fn, tp, cuts = sk.confusion_matrix_at_thresholds(
            y_true, scores, sample_weight=sample_weight
        )
        values = objective(tp / (tp + fp), tp / (tp + fn), fp / (fp + tn), **options)
        if np.isnan(values).all():
            return np.nan, np.nan
        return cuts[values >= np.nanmax(values) - 1e-13][pick], np.nanmax(values)

    return best


best_f1 = search(lambda p, r, _: 2 * p * r / np.maximum(p + r, 1e-300))
youden = search(lambda _, r, f: r - f)
at_precision = search(lambda p, r, _, min_precision: np.where(p >= min_precision, r, np.nan))
at_recall = search(lambda p, r, _, min_recall: np.where(r >= min_recall, p, np.nan), -1)


def mcc_at_thresholds(y_true, scores, sample_weight):
    cuts = np.unique(scores)[::-1]
    return [sk.matthews_corrcoef(y_true, scores >= cut) for cut in cuts], cuts


by_row = partial(softmax, axis=1)
TAGGED = {"multilabel": True}
COARSE = {"y_true": LOGITS["y_true"], "y_logit": LOGITS["y_logit"].round()}
MIXED_ROWS = {
    role: x[np.ptp(TAG_SCORES["y_true"], axis=1) > 0][:40] for role, x in TAG_SCORES.items()
}

SUBJECTS += [
    like(sm.LogLoss, by_label(sk.log_loss), TAG_LOGITS, expit, TAGGED),
    like(sm.Perplexity, perplexity, CLASS_LOGITS, by_row),
    like(sm.D2LogLoss, sk.d2_log_loss_score, SCORES),
    like(sm.D2LogLoss, sk.d2_log_loss_score, CLASS_LOGITS, by_row),
    like(sm.BrierScore, sk.brier_score_loss, SCORES),
    like(sm.BrierScore, sk.brier_score_loss, LOGITS, expit, scale_by_half=False),
    like(sm.BrierScore, sk.brier_score_loss, TWO_COLUMNS),
    like(sm.BrierScore, sk.brier_score_loss, CLASS_LOGITS, by_row),
    like(sm.BrierScore, by_label(sk.brier_score_loss), TAG_SCORES, settings=TAGGED),
    like(sm.D2Brier, sk.d2_brier_score, CLASS_SCORES),
    like(sm.HingeLoss, sk.hinge_loss, LOGITS),
    like(sm.HingeLoss, sk.hinge_loss, CLASS_LOGITS),
    like(sm.TopKAccuracy, sk.top_k_accuracy_score, CLASS_LOGITS, k=3),
    like(sm.TopKAccuracy, sk.top_k_accuracy_score, SCORES, k=1, normalize=False),
    like(sm.ExpectedCalibrationError, calibration_error, SCORES),
    like(sm.ExpectedCalibrationError, calibration_error, CLASS_SCORES),
    like(sm.ExpectedCalibrationError, calibration_error, CLASS_LOGITS, by_row, n_bins=15),
    like(sm.CalibrationCurve, unweighted(calibration_curve), LOGITS, expit, weighted=False),
    like(sm.ROCAUC, sk.roc_auc_score, SCORES, max_fpr=0.2),
    like(sm.ROCAUC, sk.roc_auc_score, CLASS_SCORES, multi_class="ovr"),
    like(sm.ROCAUC, sk.roc_auc_score, CLASS_LOGITS, by_row, multi_class="ovr", average="micro"),
    like(sm.ROCAUC, sk.roc_auc_score, CLASS_SCORES, weighted=False, multi_class="ovo"),
    like(
        sm.ROCAUC,
        sk.roc_auc_score,
        CLASS_SCORES,
        weighted=False,
        multi_class="ovo",
        average="weighted",
    ),
    like(sm.ROCAUC, sk.roc_auc_score, TAG_LOGITS, settings=TAGGED, average=None),
    like(sm.AveragePrecision, sk.average_precision_score, CLASS_SCORES, average="weighted"),
    like(sm.AveragePrecision, sk.average_precision_score, TAG_SCORES, settings=TAGGED),
    like(sm.DETCurve, sk.det_curve, SCORES),
    like(sm.DETCurve, sk.det_curve, LOGITS, drop_intermediate=True),
    like(sm.ConfusionAtThresholds, sk.confusion_matrix_at_thresholds, SCORES),
    like(sm.KSStatistic, unweighted(ks), SCORES, weighted=False),
    like(sm.BestF1Threshold, best_f1, SCORES),
    like(sm.YoudenThreshold, youden, LOGITS),
    like(sm.ThresholdAtPrecision, at_precision, SCORES, min_precision=0.83),
    like(sm.ThresholdAtRecall, at_recall, SCORES, min_recall=0.77),
    Subject(sm.MetricAtThresholds(sm.MCC()), COARSE, of(mcc_at_thresholds)),
    like(sm.NDCG, repeated(sk.ndcg_score), QUERIES, k=3),
    like(sm.DCG, repeated(sk.dcg_score), QUERIES, log_base=10),
    like(sm.CoverageError, sk.coverage_error, TAG_SCORES),
    like(sm.LabelRankingLoss, repeated(sk.label_ranking_loss), TAG_LOGITS),
    like(
        sm.LabelRankingAveragePrecision,
        repeated(sk.label_ranking_average_precision_score),
        TAG_SCORES,
    ),
    like(sm.ROCAUC, repeated(sk.roc_auc_score), MIXED_ROWS, settings=TAGGED, average="samples"),
    like(
        sm.AveragePrecision,
        repeated(sk.average_precision_score),
        MIXED_ROWS,
        settings=TAGGED,
        average="samples",
    ),
]
