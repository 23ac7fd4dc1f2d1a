"""What columns of class scores must hold, and the classes that they stand for."""

import numpy as np
import pytest
from sklearn import metrics

import streammetrics as sm
from streammetrics.testing import assert_close

Y, LOGITS = [0, 1, 0, 1], np.array([[0.0, -2], [5, 6], [9, 7], [-3, -1]])


@pytest.mark.parametrize(
    "metric",
    [sm.ROCAUC(), sm.AveragePrecision(), sm.ROCCurve(), sm.LogLoss(), sm.F1(threshold=0.5)],
    ids=repr,
)
@pytest.mark.parametrize("scores", [LOGITS, (LOGITS + 3) / 40])
def test_two_columns_must_sum_to_one(metric, scores):
    with pytest.raises(ValueError, match="y_logit="):
        metric.copy().update(Y, y_score=scores)


def test_the_same_columns_as_logits():
    assert sm.ROCAUC()(Y, y_logit=LOGITS) == 1


@pytest.mark.parametrize("multi_class", ["ovr", "ovo"])
def test_class_columns_of_an_auc_must_sum_to_one(multi_class):
    y, good = np.arange(3), np.full((3, 3), 1 / 3)
    auc = sm.ROCAUC(multi_class=multi_class)
    for _ in range(4):  # The later ones are staged.
        auc.update(y, good)
    with pytest.raises(ValueError, match="row 0.*sum to 1.*y_logit="):
        auc.update(y, good / 2)
    assert auc.rows == 12


def test_average_precision_ranks_each_column_as_it_is():
    scores, y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 3
    assert_close(sm.AveragePrecision()(y, scores), metrics.average_precision_score(y, scores))


@pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
@pytest.mark.parametrize("role", ["y_logit", "y_score", "y_pred"])
@pytest.mark.parametrize(
    ("y", "p", "classes"), [([0, 2, 2], [0, 2, 0], 3), ([0, 1, 1], [1, 1, 0], 5), ([1], [1], 2)]
)
def test_each_column_has_its_result(role, y, p, classes):
    report = sm.Collection(
        {
            "recall": sm.Recall(average=None),
            "matrix": sm.ConfusionMatrix(),
            "pairs": sm.MultilabelConfusionMatrix(),
            "macro": sm.F1(average="macro"),
        }
    )
    every = list(range(classes))
    expected = {
        "recall": metrics.recall_score(y, p, labels=every, average=None, zero_division=0),
        "matrix": metrics.confusion_matrix(y, p, labels=every),
        "pairs": metrics.multilabel_confusion_matrix(y, p, labels=every),
        "macro": metrics.f1_score(y, p, average="macro"),
    }
    assert_close(report(y, **{role: np.eye(classes)[p]}), expected)
    assert_close(report.compute(), expected)
    assert report.labels == every
