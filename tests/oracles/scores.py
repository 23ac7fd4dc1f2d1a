from functools import partial

from scipy.special import expit, softmax
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import CLASS_LOGITS, CLASS_SCORES, LOGITS, SCORES, TWO_COLUMNS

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
