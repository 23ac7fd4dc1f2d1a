"""Choosing classes, and naming them."""

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

NAMES = ["cat", "dog", "eel"]
Y, P = np.random.default_rng(0).integers(0, 3, (2, 200))


@pytest.mark.parametrize("average", ["micro", "macro", "weighted", None])
@pytest.mark.parametrize("classes", [[1], [2, 0], [7, 1]])
@pytest.mark.parametrize("stand_in", [0, np.nan])
def test_classes_are_the_labels_of_scikit_learn(classes, average, stand_in):
    options = {"average": average, "zero_division": stand_in}
    weights = 1 + np.arange(200) % 3
    kinds = {sm.F1: sk.f1_score, sm.Precision: sk.precision_score, sm.Recall: sk.recall_score}
    for kind, oracle in kinds.items():
        groups = sm.Grouped(kind(classes=classes, **options)).update(Y, P, weights, group=weights)
        expected = oracle(Y, P, labels=classes, sample_weight=weights, **options)
        assert_close(groups.overall(), expected)
        expected = oracle(Y[::3], P[::3], labels=classes, **options)
        assert_close(groups.compute()[1], expected)


@pytest.mark.parametrize("classes", [[2, 1], [0, 1, 2, 5]])
def test_tables_of_some_classes(classes):
    report = sm.ClassificationReport(classes=classes, zero_division=0)(Y, P)
    expected = sk.classification_report(Y, P, labels=classes, zero_division=0, output_dict=True)
    assert_close(report, expected)
    matrices = sm.MultilabelConfusionMatrix(classes=classes)(Y, P)
    assert_close(matrices, sk.multilabel_confusion_matrix(Y, P, labels=classes))


def test_foreground_dice_counts_false_positives_on_the_background():
    truth, guess = [0, 0, 0, 1], [1, 1, 1, 1]
    assert sm.Dice(classes=[1])(truth, guess) == sm.Dice()(truth, guess) == 0.4
    with pytest.warns(sm.UndefinedMetricWarning):
        assert sm.Dice(classes=[1, 2])(truth, guess) == 0.4


def test_names_reach_every_result():
    members = [sm.Recall(average=None), sm.F1(average=None, classes=["eel"]), sm.Accuracy()]
    report = sm.Collection(members, class_names=NAMES).update(Y, y_logit=np.eye(3)[P])
    recall = sk.recall_score(Y, P, average=None)
    expected = {f"val/recall[{name}]": x for name, x in zip(NAMES, recall, strict=True)}
    expected["val/f1[eel]"] = sk.f1_score(Y, P, average=None)[2]
    expected["val/accuracy"] = np.mean(Y == P)
    for found in (report.scalars("val/"), sm.from_bytes(report.to_bytes()).scalars("val/")):
        assert found == pytest.approx(expected) and {*map(type, found.values())} == {float}
    assert_close(
        sm.ClassificationReport(class_names=NAMES)(Y, P),
        sk.classification_report(Y, P, target_names=NAMES, output_dict=True),
    )


@pytest.mark.parametrize(
    "options",
    [{"class_names": {5: "b", 3: "a"}}, {"labels": [5, 3], "class_names": np.array(["b", "a"])}],
)
def test_names_of_other_labels(options):
    metric = sm.Grouped(sm.Recall(average=None, **options)).update([3, 5], [3, 3], group="de")
    assert metric.scalars() == {"recall[a]/de": 1, "recall[b]/de": 0}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"class_names": ["a", "b"]}, "names the classes 0 to 1"),
        ({"class_names": ["a", "a", "b"]}, "distinct"),
        ({"class_names": "abc"}, "a list"),
        ({"class_names": NAMES, "labels": [0, 1]}, "3 of the 2"),
        ({"class_names": NAMES, "classes": ["ant"]}, "among the labels"),
        ({"classes": [0], "ignore_index": 0}, "ignore_index"),
        ({"classes": [1], "average": "binary"}, "macro"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ValueError, match=words):
        sm.F1(**{"average": "macro"} | options).update(Y, P)


def test_scalars_lose_no_result_to_another_of_its_name():
    grouped = sm.Grouped(sm.Mean()).update([1, 2], group=["None", None])
    with pytest.raises(ValueError, match="two results would be named 'mean/None'"):
        grouped.scalars()
