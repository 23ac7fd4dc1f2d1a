from functools import partial

import numpy as np
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import BINARY, CLASS_LOGITS, CLASSES, CLUSTERS, LOGITS, SCORES, TEXT

counted = partial(Subject, weighted=True, from_counts=True)


def of_negatives(column, y_true, y_pred, average, sample_weight=None):
    """The share of each class's negatives in one column of its two-by-two table."""
    tables = sk.multilabel_confusion_matrix(y_true, y_pred, sample_weight=sample_weight)
    above, below = tables[:, 0, column], tables[:, 0].sum(axis=1)
    return {
        None: above / below,
        "binary": (above / below)[1],
        "micro": above.sum() / below.sum(),
        "macro": np.mean(above / below),
        "weighted": np.average(above / below, weights=tables[:, 1].sum(axis=1)),
    }[average]


def deciding(oracle, decide):
    def decided(y_true, sample_weight=None, **scores):
        return oracle(y_true, decide(*scores.values()), sample_weight=sample_weight)

    return decided


def clustering(oracle):
    return lambda y_true, y_pred: oracle(y_true, y_pred)


SUBJECTS = [
    counted(metric(average=average), columns, partial(oracle, average=average))
    for metric, oracle in [
        (sm.Precision, sk.precision_score),
        (sm.Recall, sk.recall_score),
        (sm.F1, sk.f1_score),
        (sm.Specificity, partial(of_negatives, 0)),
        (sm.FalsePositiveRate, partial(of_negatives, 1)),
    ]
    for columns, average in [
        (BINARY, "binary"),
        (CLASSES, "micro"),
        (CLASSES, "macro"),
        (CLASSES, "weighted"),
        (CLASSES, None),
    ]
] + [
    counted(sm.Sensitivity(pos_label=0), BINARY, partial(sk.recall_score, pos_label=0)),
    counted(sm.Accuracy(), CLASSES, sk.accuracy_score),
    counted(sm.Accuracy(normalize=False), BINARY, partial(sk.accuracy_score, normalize=False)),
    counted(sm.ErrorRate(), CLASSES, sk.zero_one_loss),
    counted(sm.BalancedAccuracy(), CLASSES, sk.balanced_accuracy_score),
    counted(
        sm.BalancedAccuracy(adjusted=True),
        CLASSES,
        partial(sk.balanced_accuracy_score, adjusted=True),
    ),
    counted(sm.ConfusionMatrix(), TEXT, sk.confusion_matrix),
    *(
        counted(
            sm.ConfusionMatrix(normalize=by), CLASSES, partial(sk.confusion_matrix, normalize=by)
        )
        for by in ("true", "pred", "all")
    ),
    counted(sm.ConfusionMatrix(), SCORES, deciding(sk.confusion_matrix, lambda s: s >= 0.5)),
    counted(sm.F1(threshold=0.3), SCORES, deciding(sk.f1_score, lambda s: s >= 0.3)),
    counted(sm.F1(), LOGITS, deciding(sk.f1_score, lambda z: z >= 0)),
    counted(sm.Accuracy(), CLASS_LOGITS, deciding(sk.accuracy_score, lambda z: z.argmax(axis=1))),
    Subject(sm.RandIndex(), CLUSTERS, clustering(sk.rand_score), from_counts=True),
    Subject(sm.AdjustedRandIndex(), CLUSTERS, clustering(sk.adjusted_rand_score), from_counts=True),
    Subject(sm.MutualInfo(), CLUSTERS, clustering(sk.mutual_info_score), from_counts=True),
]
