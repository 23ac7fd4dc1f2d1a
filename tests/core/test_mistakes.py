"""What newcomers try first. Each refusal names a remedy, and that remedy gives the right value."""

import inspect

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import streammetrics as sm

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3))
BINARY = (X[:, 0] + RANDOM.normal(size=120) > 0).astype(int)
CLASSES = (X + RANDOM.normal(size=X.shape)).argmax(axis=1)
CHANCES = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
MAPS, MASKS = RANDOM.normal(size=(2, 3, 4, 5)), RANDOM.integers(0, 3, (2, 4, 5))


def macro_f1(**options):
    return sm.F1(average="macro", **options)


@pytest.mark.parametrize(
    ("metric", "preds", "target"),
    [
        (sm.ROCAUC(), CHANCES[:, 0], BINARY),
        (sm.F1(), CHANCES[:, 0], BINARY.astype(np.float32)),
        (sm.Accuracy(), X, CLASSES),
        (sm.LogLoss(), CHANCES, CLASSES),
        (macro_f1(class_axis=1), MAPS, MASKS),
        (sm.Bootstrap(sm.Collection([sm.Accuracy(), sm.LogLoss()])), CHANCES, CLASSES),
        (macro_f1(multilabel=True), CHANCES, X > 0),
    ],
)
def test_swapped_arguments(metric, preds, target):
    for call in (metric.update, metric):
        with pytest.raises(sm.InputError, match=r"truth comes first.*update\(target, preds\)"):
            call(preds, target)
    assert metric.rows == 0


def test_other_faults_of_the_truth_are_not_called_a_swap():
    for y, p in ((np.eye(3)[CLASSES], CLASSES), ([0, 0.5], [0.2, 0.4])):
        with pytest.raises(sm.InputError) as caught:
            sm.Accuracy().update(y, p)
        assert "comes first" not in str(caught.value)


@pytest.mark.parametrize("kind", [sm.Accuracy, sm.LogLoss])
def test_classes_on_axis_one(kind):
    with pytest.raises(sm.InputError, match="classes are on axis 1; set class_axis=1"):
        kind().update(MASKS, y_logit=MAPS)
    assert kind(class_axis=1).update(MASKS, y_logit=MAPS).rows == MASKS.size


@pytest.mark.parametrize("y", [[-100, 0, 1], [0, -100, 1], [1, 0, -100], [1.0, -100.0, 0.0]])
@pytest.mark.parametrize("logits", [X[:3], X[:3, 0]])
@pytest.mark.parametrize("kind", [sm.LogLoss, sm.Accuracy])
def test_padding(kind, y, logits):
    with pytest.raises(sm.InputError, match="set ignore_index=-100"):
        kind().update(y, y_logit=logits)
    assert kind(ignore_index=-100).update(y, y_logit=logits).rows == 2


def test_padding_that_passes_for_a_class(recwarn):
    y, p = [-100, 0, 1, 2], [1, 0, 1, 2]
    grouped = sm.Grouped(sm.Accuracy()).update(y, p, group=0)
    for read in (lambda: sm.Accuracy()(y, p), grouped.compute, grouped.overall):
        with pytest.warns(sm.UndefinedMetricWarning, match="set ignore_index=-100"):
            read()
    assert sm.Accuracy(ignore_index=-100)(y, p) == 1
    assert sm.Accuracy(labels=y)(y, p) == sm.Accuracy()([-100, -50, 1, 2], [1, -50, 1, 2]) == 0.75
    assert not recwarn


def test_options_of_torchmetrics():
    with pytest.raises(TypeError, match='no option task=.*average="macro".*num_classes=.*labels='):
        sm.F1(task="multiclass", num_classes=3)
    with pytest.raises(TypeError, match="TopKAccuracy"):
        sm.Accuracy(top_k=5)

    class Own(sm.MSE):
        task: str = "ours"

    assert Own(task="theirs").task == "theirs"
    assert "average" in inspect.signature(sm.F1).parameters


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("AUROC", "ROCAUC"),
        ("F1Score", "F1"),
        ("MulticlassF1Score", "F1"),
        ("BinaryPrecision", "Precision"),
        ("MeanSquaredError", "MSE or RMSE"),
        ("MetricCollection", "Collection"),
        ("roc_auc_score", "ROCAUC"),
    ],
)
def test_names_of_other_libraries(theirs, ours):
    with pytest.raises(AttributeError, match=f"; use {ours}$"):
        getattr(sm, theirs)


def test_an_unknown_name():
    with pytest.raises(AttributeError, match="'Nothing'$"):
        sm.Nothing  # noqa: B018


WORDS = np.array(["churn", "stay"])[BINARY]
SCORED = {"response_method": "predict_proba"}


@pytest.mark.parametrize(
    ("metric", "function", "y", "options", "theirs"),
    [
        (sm.F1(), sk.f1_score, BINARY, {}, {}),
        (macro_f1(), sk.f1_score, CLASSES, {}, {"average": "macro"}),
        (sm.LogLoss(), sk.log_loss, CLASSES, SCORED, {}),
        (sm.ROCAUC(), sk.roc_auc_score, BINARY, SCORED, {}),
        *(
            (metric, sk.average_precision_score, WORDS, SCORED, {"pos_label": "churn"})
            for metric in (
                sm.AveragePrecision(pos_label="churn"),
                sm.AveragePrecision(labels=["stay", "churn"]),
            )
        ),
    ],
)
def test_make_scorer(metric, function, y, options, theirs):
    scorers = sk.make_scorer(metric, **options), sk.make_scorer(function, **options, **theirs)
    ours, expected = (cross_val_score(LogisticRegression(), X, y, scoring=x) for x in scorers)
    np.testing.assert_allclose(ours, expected, 1e-10)
    assert metric.name in repr(scorers[0])


@pytest.mark.parametrize(
    ("metric", "y", "function"),
    [
        (sm.ROCAUC(), BINARY, sk.roc_auc_score),
        (sm.F1(threshold=0.5), BINARY, lambda y, p, **w: sk.f1_score(y, p >= 0.5, **w)),
        (macro_f1(), CLASSES, lambda y, p, **w: sk.f1_score(y, p.argmax(1), average="macro", **w)),
    ],
)
def test_xgboost(metric, y, function):
    xgboost, weights = pytest.importorskip("xgboost"), np.arange(60) % 3 + 1.0
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1, eval_metric=metric)
    held_out = {"eval_set": [(X[60:], y[60:])], "sample_weight_eval_set": [weights]}
    model.fit(X[:60], y[:60], **held_out, verbose=False)
    chances = model.predict_proba(X[60:])
    expected = function(y[60:], chances[:, 1] if y is BINARY else chances, sample_weight=weights)
    history = model.evals_result()["validation_0"][metric.name]
    assert history[-1] == pytest.approx(expected, abs=1e-6)  # XGBoost keeps six decimals.


def test_probabilities_in_order_need_a_threshold():
    with pytest.raises(sm.InputError, match="y_score=.*XGBoost, set threshold=0.5"):
        sm.F1()(BINARY, CHANCES[:, 0])
    assert sm.F1(threshold=0.3)(BINARY, CHANCES[:, 0]) == sk.f1_score(BINARY, CHANCES[:, 0] >= 0.3)
