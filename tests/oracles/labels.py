from functools import partial

import numpy as np
from scipy.stats import contingency
from sklearn import metrics as sk
from sklearn.metrics.cluster import contingency_matrix

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import (
    BINARY,
    CLASS_LOGITS,
    CLASSES,
    CLUSTERS,
    GRADES,
    LOGITS,
    SCORES,
    TAG_LOGITS,
    TAG_SCORES,
    TAGS,
    TEXT,
)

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


def like(metric, oracle, columns, settings=None, exact=True, **options):
    """A metric and a function that take the same options."""
    ours = metric(**options, **settings or {})
    return Subject(ours, columns, partial(oracle, **options), weighted=True, from_counts=exact)


def selection_rate(y_true, y_pred, sample_weight=None):
    return np.average(y_pred, weights=sample_weight)


def association(y_true, y_pred, method):
    return contingency.association(contingency_matrix(y_true, y_pred), method)


def npv(y_true, y_pred, sample_weight=None):
    return sk.precision_score(y_true, y_pred, pos_label=0, sample_weight=sample_weight)


def precision_recall_fscore(y_true, y_pred, sample_weight=None, **options):
    scores = sk.precision_recall_fscore_support
    *three, support = scores(y_true, y_pred, sample_weight=sample_weight, **options)
    total = len(y_true) if sample_weight is None else sample_weight.sum()
    return *three, total if support is None else support


TAGGED = {"multilabel": True}
report = partial(sk.classification_report, output_dict=True)

SUBJECTS += [
    like(sm.FBeta, sk.fbeta_score, BINARY, beta=2),
    like(sm.FBeta, sk.fbeta_score, CLASSES, beta=0.5, average="macro"),
    like(sm.Jaccard, sk.jaccard_score, CLASSES, average="weighted"),
    like(sm.NPV, npv, BINARY),
    like(sm.SelectionRate, selection_rate, BINARY),
    counted(sm.Dice(classes=[4, 1]), CLASSES, partial(sk.f1_score, labels=[4, 1], average="macro")),
    counted(
        sm.Recall(average=None, classes=[4, 1]),
        CLASSES,
        partial(sk.recall_score, labels=[4, 1], average=None),
    ),
    like(sm.HammingLoss, sk.hamming_loss, CLASSES),
    like(sm.MCC, sk.matthews_corrcoef, BINARY),
    like(sm.MCC, sk.matthews_corrcoef, TEXT),
    *(
        counted(
            sm.CohenKappa(weights=weights),
            columns,
            deciding(partial(sk.cohen_kappa_score, weights=weights), lambda y_pred: y_pred),
        )
        for weights, columns in ((None, TEXT), ("linear", GRADES), ("quadratic", CLASSES))
    ),
    like(sm.LikelihoodRatios, sk.class_likelihood_ratios, BINARY),
    like(sm.MultilabelConfusionMatrix, sk.multilabel_confusion_matrix, TEXT),
    like(sm.PrecisionRecallFScore, precision_recall_fscore, CLASSES, beta=2),
    like(sm.PrecisionRecallFScore, precision_recall_fscore, CLASSES, average="macro"),
    like(sm.ClassificationReport, report, TEXT),
    like(sm.ClassificationReport, report, TAGS, TAGGED, exact=False, zero_division=0),
    like(sm.Accuracy, sk.accuracy_score, TAGS, TAGGED),
    Subject(
        sm.PerSample(sm.F1(average="micro", zero_division=0, **TAGGED)),
        TAGS,
        partial(sk.f1_score, average="samples", zero_division=0),
        weighted=True,
    ),
    like(sm.ErrorRate, sk.zero_one_loss, TAGS, TAGGED, normalize=False),
    like(sm.HammingLoss, sk.hamming_loss, TAGS, TAGGED),
    like(sm.ConfusionMatrix, sk.multilabel_confusion_matrix, TAGS, TAGGED),
    like(sm.Jaccard, sk.jaccard_score, TAGS, TAGGED, False, average="samples", zero_division=1),
    counted(
        sm.F1(average="macro", **TAGGED),
        TAG_SCORES,
        deciding(partial(sk.f1_score, average="macro"), lambda s: s >= 0.5),
    ),
    counted(
        sm.Specificity(average=None, threshold=0.7, **TAGGED),
        TAG_LOGITS,
        deciding(partial(of_negatives, 0, average=None), lambda z: z >= np.log(7 / 3)),
    ),
    *(
        Subject(
            metric(**options), CLUSTERS, clustering(partial(oracle, **options)), from_counts=True
        )
        for metric, oracle, options in [
            (sm.NormalizedMutualInfo, sk.normalized_mutual_info_score, {}),
            (sm.AdjustedMutualInfo, sk.adjusted_mutual_info_score, {"average_method": "geometric"}),
            (sm.Homogeneity, sk.homogeneity_score, {}),
            (sm.Completeness, sk.completeness_score, {}),
            (sm.VMeasure, sk.v_measure_score, {"beta": 2}),
            (sm.FowlkesMallows, sk.fowlkes_mallows_score, {}),
            (sm.PairConfusionMatrix, sk.pair_confusion_matrix, {}),
            (sm.ContingencyMatrix, contingency_matrix, {}),
        ]
    ),
]

SUBJECTS += [
    Subject(metric(), CLUSTERS, partial(association, method=method), from_counts=True)
    for metric, method in [
        (sm.CramersV, "cramer"),
        (sm.TschuprowsT, "tschuprow"),
        (sm.ContingencyCoefficient, "pearson"),
    ]
]
