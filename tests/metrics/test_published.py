"""Values that others have published for their own prediction files."""

import json

import pandas as pd
import pytest
from pytest import approx

import streammetrics as sm


@pytest.fixture
def read(shared):
    return lambda name: pd.read_csv(shared / "data" / f"{name}.csv")


def streamed(metric, **columns):
    """The result from batches of 37 rows on three workers."""
    workers = [metric.copy() for _ in range(3)]
    for start in range(0, len(next(iter(columns.values()))), 37):
        batch = {role: x if x is None else x[start : start + 37] for role, x in columns.items()}
        workers[start % 3].update(**batch)
    return sum(sm.from_bytes(worker.to_bytes()) for worker in workers).compute()


@pytest.mark.parametrize(
    ("metric", "plain", "weighted"),
    [
        (sm.Accuracy, 0.838, None),
        (sm.Precision, 0.8194945848375451, 0.8213564699175796),
        (sm.Recall, 0.8798449612403101, 0.8739872972993387),
        (sm.F1, 0.8485981308411216, 0.8468549389732611),
        (sm.CohenKappa, 0.674876372744204, 0.6682947002047828),
        (sm.MCC, 0.6768475603492129, 0.6698106242518632),
        (sm.ROCAUC, 0.9393138573899673, 0.9324405222925298),
        (sm.AveragePrecision, 0.9465570239988341, 0.9422031682413736),
        (sm.LogLoss, 0.3283096498853139, 0.34861892245670795),
    ],
)
def test_two_classes(read, metric, plain, weighted):
    rows, metric = read("yardstick_two_class_example"), metric(pos_label="Class1")
    columns = {"y_true": rows.truth, "y_score": rows.Class1}
    assert streamed(metric, **columns) == approx(plain, rel=1e-10)
    if weighted:
        assert streamed(metric, **columns, sample_weight=rows.weight) == approx(weighted, rel=1e-10)


@pytest.mark.parametrize(
    ("metric", "plain", "weighted"),
    [
        (sm.Accuracy(), 0.7086818575137006, 0.7002822422941428),
        (sm.F1(average="macro"), 0.5704512090730992, 0.5709155871368574),
        (sm.CohenKappa(), 0.5082484284444567, 0.4987325625868926),
        (sm.CohenKappa(weights="quadratic"), 0.6918924408873233, 0.6977006001720755),
        (sm.MCC(), 0.5153081350747803, 0.5051919516643101),
        (sm.ROCAUC(multi_class="ovr"), 0.8692636277122696, 0.8681372604961263),
        (sm.AveragePrecision(), 0.6235660786074309, 0.6326043567462275),
        (sm.LogLoss(), 0.8021367509155384, 0.800277836886356),
    ],
)
def test_four_classes(read, metric, plain, weighted):
    rows, labels = read("yardstick_hpc_cv"), ["VF", "F", "M", "L"]
    report = sm.Collection({"it": metric}, labels=labels)
    for weights, value in ((None, plain), (rows.weight, weighted)):
        result = streamed(report, y_true=rows.obs, y_score=rows[labels], sample_weight=weights)
        assert result["it"] == approx(value, rel=1e-10)


def test_one_against_one(read):
    rows, labels = read("yardstick_hpc_cv"), ["VF", "F", "M", "L"]
    auc, columns = (
        sm.ROCAUC(multi_class="ovo", labels=labels),
        {"y_true": rows.obs, "y_score": rows[labels]},
    )
    assert streamed(auc, **columns) == approx(0.8288674724037483, rel=1e-10)
    folds = streamed(sm.Grouped(auc), **columns, group=rows.Resample).values()
    published = [0.813, 0.817, 0.869, 0.849, 0.811, 0.836, 0.825, 0.846, 0.828, 0.812]
    assert list(folds) == approx(published, abs=5e-4)


def test_calibration(read):
    rows, brier = read("yardstick_two_class_example"), sm.BrierScore(pos_label="Class1")
    assert streamed(brier, y_true=rows.truth, y_score=rows.Class1) == approx(0.10561859, abs=5e-9)
    rows = read("cifar100_resnet110")
    columns = {"y_true": rows.true_label == rows.pred_label, "y_score": rows.confidence}
    assert streamed(sm.ExpectedCalibrationError(), **columns) == approx(0.1848, abs=5e-5)


def test_a_monitoring_threshold(read):
    rows = read("nannyml_california_reference")
    columns = {
        "y_true": rows.clf_target,
        "y_score": rows.y_pred_proba,
        "group": rows.timestamp.str[:7],
    }
    months = pd.Series(streamed(sm.Grouped(sm.ROCAUC()), **columns))
    assert months.mean() - 3 * months.std(ddof=0) == approx(0.708336, abs=5e-7)


def test_solubility(read):
    rows, report = read("yardstick_solubility_test"), sm.Collection([sm.RMSE(), sm.MAE(), sm.R2()])
    columns = {"y_true": rows.solubility, "y_pred": rows.prediction}
    assert list(streamed(report, **columns).values())[:2] == approx([0.722, 0.545], abs=5e-4)
    assert streamed(sm.Concordance(), **columns) == approx(0.937, abs=5e-4)
    weighted = streamed(report, **columns, sample_weight=rows.weight).values()
    assert list(weighted) == approx(
        [0.7538961785445598, 0.5682938341166234, 0.87379334808769], 1e-10
    )


@pytest.mark.parametrize(
    ("name", "mean", "deviation", "digits"),
    [
        ("NumAcc1", 10000002, 1, 14),
        ("NumAcc2", 1.2, 0.1, 14),
        ("NumAcc3", 1000000.2, 0.1, 9),
        ("NumAcc4", 10000000.2, 0.1, 8),
    ],
)
def test_nist_accuracy(read, name, mean, deviation, digits):
    values = read("nist_numacc").query("set == @name").y
    assert streamed(sm.Mean(), values=values) == approx(mean, rel=1e-14)
    assert streamed(sm.Std(ddof=1), values=values) == approx(deviation, rel=10**-digits)


@pytest.mark.parametrize(
    ("name", "r2", "sse"),
    [
        ("Norris", 0.999993745883712, 26.6173985294224),
        ("Longley", 0.995479004577296, 836424.055505915),
    ],
)
def test_nist_regression(read, name, r2, sse):
    rows = read("nist_regression").query("set == @name")
    result = streamed(sm.Collection([sm.R2(), sm.SSE()]), y_true=rows.y, y_pred=rows.y_pred)
    assert result == approx({"r2": r2, "sse": sse}, rel=1e-10)


def test_files_as_their_authors_saved_them(read, shared):
    rows = read("nannyml_california_reference")
    auc = streamed(sm.ROCAUC(), y_true=rows.clf_target, y_score=rows.y_pred_proba)
    assert auc == approx(0.9079415179034716, rel=1e-10)
    rows = read("cifar100_resnet110")
    assert streamed(sm.Accuracy(), y_true=rows.true_label, y_pred=rows.pred_label) == 0.7148
    rows, report = read("delaney_esol"), sm.Collection([sm.RMSE(), sm.R2()])
    result = streamed(report, y_true=rows.iloc[:, 1], y_pred=rows.iloc[:, 2])
    assert result == approx({"rmse": 0.9065054072214233, "r2": 0.8128757557709796}, rel=1e-10)
    accuracy = sm.Accuracy()
    for line in (shared / "data" / "cartography_epoch_0.jsonl").read_text().splitlines():
        row = json.loads(line)
        accuracy.update(row["gold"], y_logit=row["logits_epoch_0"])
    assert accuracy.compute() == 0.3
