"""Small inputs on which metric libraries have gone wrong."""

import decimal
import math

import numpy as np
import pytest
from pytest import approx

import streammetrics as sm

Y, P = np.array([0.0, 1, 2, 3]), np.array([0.0, 1, 2, 4])
PEARSON = 0.9827076298239908


def close(value):
    return approx(value, rel=1e-10, abs=0)


def test_counters_do_not_saturate():
    metric = sm.Accuracy().update(1, 1)
    for _ in range(24):
        metric.merge(metric.copy())
    assert metric.update([1] * 100, [0] * 100).rows == 16_777_316
    assert metric.compute() == 2**24 / 16_777_316


def test_pair_counts_do_not_overflow():
    cells = np.repeat(np.arange(4), [60000, 20000, 20000, 60000])
    report = sm.Collection([sm.AdjustedRandIndex(), sm.RandIndex()]).update(cells // 2, cells % 2)
    assert list(report.compute().values()) == close([0.24999531244140552, 0.6249976562353514])
    for _ in range(23):
        report.merge(report)
    n = report.rows
    assert n > 10**12
    assert report["rand_index"].compute() == close((0.625 * n - 1) / (n - 1))


def test_narrow_integers_do_not_wrap():
    y, p = np.array([10, 200], np.uint8), np.array([30, 100], np.uint8)
    assert sm.Collection([sm.MSE(), sm.MAE()]).update(y, p).compute() == {"mse": 5200, "mae": 60}


@pytest.mark.parametrize(("offset", "dtype"), [(1e9, np.float64), (1e4, np.float32)])
@pytest.mark.parametrize("step", [1, 3, 4])
def test_an_offset_cancels_nothing(offset, dtype, step):
    y, p = (Y + offset).astype(dtype), (P + offset).astype(dtype)
    parts = (
        sm.Collection([sm.R2(), sm.Pearson()]).update(y[i : i + step], p[i : i + step])
        for i in range(0, 4, step)
    )
    assert sum(parts).compute() == close({"r2": 0.8, "pearson": PEARSON})


def test_a_light_outlier_costs_no_digits():
    values, weights = np.array([1e9, 0.1, 0.2, 0.3]), np.array([1e-30, 1, 1, 1])
    variance = sm.Variance().update(values, sample_weight=weights).compute()
    assert variance == close(np.cov(values, aweights=weights, ddof=0))


def test_rounding_noise_is_not_variance():
    y, p = [0.1, 0.1, 0.1], [0.1, 0.2, 0.4]
    with pytest.warns(sm.UndefinedMetricWarning, match="constant"):
        assert math.isnan(sm.Pearson().update(y, p).compute())
    assert sm.R2().update(y, p).compute() == 0
    assert sm.R2().update(y, y).compute() == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_clip_ignores_dtype(dtype):
    assert sm.LogLoss().update([0, 0], np.array([1, 0.5], dtype)).compute() == close(
        18.36840028483855
    )


def test_logits_are_not_guessed_by_batch():
    report = sm.Collection([sm.Accuracy(), sm.ROCAUC()])
    report.update([1, 1], y_logit=[0.2, 0.4]).update([0, 1], y_logit=[-0.1, 3.0])
    assert report.compute() == {"accuracy": 1, "roc_auc": 1}


def test_rare_events_are_resolved():
    assert sm.ROCAUC().update([0, 0, 1, 1], [1e-4, 2e-4, 3e-4, 4e-4]).compute() == 1


@pytest.mark.parametrize("y", [[0, 1, 0, 0, 1], [0, 0, 0, 1, 1]])
def test_ties_ignore_order(y):
    report = sm.Collection([sm.ROCAUC(), sm.AveragePrecision()]).update(
        y, [0.3, 0.7, 0.7, 0.7, 0.9]
    )
    assert list(report.compute().values()) == close([5 / 6, 0.75])


def test_the_pr_curve_has_no_invented_start():
    assert sm.AveragePrecision().update([1, 0, 0, 0, 0], [0.4] * 5).compute() == 0.2


def test_one_class_has_no_auc():
    with pytest.warns(sm.UndefinedMetricWarning, match="one class") as caught:
        assert math.isnan(sm.ROCAUC().update([0, 0, 0], [0.2, 0.6, 0.7]).compute())
    assert caught[0].filename == __file__


def test_nan_is_not_ranked():
    batch = [0, 1, 0, 1], [0.1, math.nan, 0.3, 0.8]
    with pytest.raises(ValueError, match=r'y_score has nan in row 1.*nan_policy="omit"'):
        sm.ROCAUC().update(batch)
    auc = sm.ROCAUC(nan_policy="omit").update(batch)
    assert (auc.compute(), auc.rows, auc.skipped) == (1, 3, 1)


def test_zero_weight_shapes_no_curve():
    report = sm.Collection([sm.AveragePrecision(), sm.ROCAUC(), sm.PRCurve()])
    report.update([0, 1, 0, 1], [0.95, 0.8, 0.6, 0.4], sample_weight=[0, 1, 1, 1])
    precision, auc, curve = report.compute().values()
    assert (precision, auc, curve.thresholds.tolist()) == (close(5 / 6), 0.5, [0.4, 0.6, 0.8])


def test_weights_reach_the_whole_formula():
    batch = {"y_true": [0, 0, 1, 1], "y_pred": [0, 1, 0, 1], "sample_weight": [4, 1, 2, 3]}
    assert sm.Accuracy().update(batch).compute() == 0.7
    assert sm.Collection([sm.F1(), sm.Accuracy()]).update(batch).compute()["accuracy"] == 0.7


def test_dropping_keeps_weights_aligned():
    mae = sm.MAE(nan_policy="omit").update([0, 0, 0], [2, math.nan, 8], sample_weight=[1, 5, 2])
    assert mae.compute() == 6


def test_a_class_may_be_absent_from_a_batch():
    loss = sm.LogLoss().update([0, 2], [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    assert loss.compute() == close(math.log(2))


def test_an_unseen_class_is_not_averaged():
    y = [0, 1, 3, 3]
    assert sm.Recall(average="macro", labels=[0, 1, 2, 3]).update(y, y).compute() == 1


def test_an_ignored_class_does_not_return_by_prediction():
    recall = sm.Recall(average="macro", ignore_index=2).update([2, 0, 0, 1, 1], [0, 0, 0, 1, 2])
    assert (recall.compute(), recall.labels, recall.rows) == (0.75, [0, 1], 4)


def test_declared_labels_keep_their_order():
    loss = sm.LogLoss(labels=["low", "high"]).update(["low", "high"], [[0.8, 0.2], [0.4, 0.6]])
    assert loss.compute() == approx(0.3669845875, abs=1e-10)


def test_adjusted_r2_counts_rows_not_cells():
    assert sm.AdjustedR2(1).update(np.c_[Y, Y], np.c_[P, P]).compute() == close(0.7)
    with pytest.warns(sm.UndefinedMetricWarning, match="n_features"):
        assert math.isnan(sm.AdjustedR2(3).update(Y, P).compute())


def test_nothing_broadcasts():
    assert sm.MSE().update([1, 2, 4], [[1], [2], [4]]).compute() == 0


def test_tiny_batches():
    report = sm.Collection([sm.R2(), sm.MSE(), sm.Pearson()])
    for y, p in zip(Y, P, strict=True):
        report.update(y, p).update([], [])
    assert report.compute() == close({"r2": 0.8, "mse": 0.25, "pearson": PEARSON})


def test_moments_merge():
    merged = sm.Pearson().update([0, 1], [1, 0]) + sm.Pearson().update([10, 11, 12], [12, 11, 10])
    assert merged.compute() == close(0.9629080118694362)


def test_states_merge_and_results_are_not_averaged():
    assert sum(sm.ROCAUC().update([0, 1], s) for s in ([0.1, 0.2], [0.7, 0.8])).compute() == 0.75


def test_no_result_goes_stale():
    mae = sm.MAE().update(0, 1)
    assert mae.compute() == 1
    assert mae.merge(sm.MAE().update(0, 5)).compute() == 3


def test_no_state_is_shared_by_accident():
    report = sm.Collection({"low": sm.Accuracy(threshold=0.3), "high": sm.Accuracy(threshold=0.7)})
    report.update([0, 1], y_score=[0.1, 0.9]).update([1, 1], y_score=[0.5, 0.5])
    assert report.compute() == {"low": 1, "high": 0.5}


def test_a_refused_batch_harms_nothing():
    mae = sm.MAE().update([0, 0], [1, 1])
    with pytest.raises(ValueError, match="shape"):
        mae.update([0, 0], [9, 9, 9])
    assert mae.update([0], [4]).compute() == 2


def test_memory_is_linear_in_classes():
    metric = sm.BalancedAccuracy(labels=range(200_000)).update([7, 999, 7], [7, 999, 3])
    assert metric.compute() == 0.75
    assert len(metric.to_bytes()) < 10 * 200_000


def test_the_contingency_table_is_sparse():
    metric = sm.MutualInfo().update(np.arange(20_000), np.arange(20_000))
    assert metric.compute() == close(math.log(20_000))
    assert len(metric.to_bytes()) < 64 * 20_000


@pytest.mark.parametrize("rows", [10, 100_000])
def test_tiny_losses_keep_their_digits(rows):
    y, wrong = np.ones(rows, int), np.linspace(1e-12, 1e-11, rows)
    assert sm.LogLoss().update(y, 1 - wrong).compute() == close(-np.log(1 - wrong).mean())
    logits = np.linspace(25, 40, rows).astype(np.float32)
    expected = np.log1p(np.exp(-logits.astype(float))).mean()
    assert sm.LogLoss().update(y, y_logit=logits).compute() == close(expected)
    assert sm.LogLoss().update(y, y_logit=np.c_[0 * logits, logits]).compute() == close(expected)


def test_logits_are_never_clipped():
    assert sm.LogLoss().update([0, 1], y_logit=[1000.0, -3000.0]).compute() == 2000
    assert sm.LogLoss().update([0], y_logit=[[0.0, -np.inf, 0.0]]).compute() == close(math.log(2))


def test_light_rows_make_no_negative_pairs():
    y, p = [0, 0, 1, 1, 2], [0, 0, 1, 2, 2]
    light = sm.AdjustedRandIndex().update(y, p, sample_weight=[0.2] * 5)
    assert light.compute() == close(sm.AdjustedRandIndex().update(y, p).compute())


def test_a_third_class_is_refused_from_small_batches_too():
    f1, scores = sm.F1(), np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]])
    for _ in range(3):
        f1.update([0, 1], y_score=scores)
    with pytest.raises(ValueError, match="third label"):
        f1.update([0, 1], y_score=scores[:, ::-1].copy())
    auc = (
        sm.ROCAUC().update([1, -1], [0.9, 0.1]).update([1], [[0.2, 0.8]]).update([1], [[0.2, 0.8]])
    )
    with pytest.raises(ValueError, match="labels="):
        auc.update([-1], [[0.8, 0.2]])
    assert (f1.compute(), auc.compute()) == (1, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("ignored", "expected"), [(None, {0: 1, 1: 0, 2: 1, 3: 1}), (1, {0: 1, 2: 1, 3: 1})]
)
def test_areas_line_up_with_labels(ignored, expected):
    scores = [[6, 1, 2, 1], [1, 2, 6, 1], [2, 1, 1, 6], [3, 1, 5, 1]]
    areas = sm.AveragePrecision(average=None, ignore_index=ignored).update([0, 2, 3, 0], scores)
    assert dict(zip(areas.labels, areas.compute(), strict=True)) == expected


def test_the_negative_class_is_never_the_ignored_one():
    matrix = sm.ConfusionMatrix(labels=["pad", "no", "yes"], ignore_index="pad", pos_label="yes")
    matrix.update(["yes", "yes", "no", "no"], y_score=[0.9, 0.2, 0.3, 0.1])
    assert matrix.compute().tolist() == [[2, 0], [1, 1]]
    with pytest.raises(ValueError, match="scale of grades"):
        sm.CohenKappa(weights="linear", ignore_index=0).update([1, 2], [1, 0])


def test_declaring_labels_keeps_1_positive():
    assert sm.Precision(labels=[1, 2]).update([1, 1, 2], [1, 2, 2]).compute() == 1
    with pytest.raises(ValueError, match="pos_label"):
        sm.LogLoss(labels=[1, 2]).update([1], [0.9])


def test_options_cannot_drift_from_the_state():
    with pytest.raises(AttributeError, match="threshold"):
        sm.Accuracy().threshold = 0.9
    with pytest.raises(TypeError, match="annotate"):
        type("Own", (sm.MAE,), {"__init__": lambda self: None})

    class Costly(sm.MAE):
        costs: dict

    with pytest.raises(ValueError, match="costs"):
        Costly(costs={0: 1})


def test_quantiles_at_the_ends_and_at_ties():
    values = -np.random.default_rng(0).lognormal(size=600_000)
    assert sm.Quantile([0, 1]).update(values).compute().tolist() == [values.min(), values.max()]
    assert sm.Quantile(1).update([1, 2, 100], sample_weight=[2, 2, 0.1]).compute() == 100
    assert (
        sm.MedianAbsoluteError().update(np.zeros(6), range(1, 7), np.full(6, 0.1)).compute() == 3.5
    )


@pytest.mark.parametrize("power", [-1, 1, 1.5, 2, 3])
@pytest.mark.parametrize("gap", [1e-9, 1e-4, 0.015, 0.04])
def test_deviances_of_close_values_keep_their_digits(power, gap):
    with decimal.localcontext(prec=80):
        y, p, q = map(decimal.Decimal, (1e5 * (1 + gap), 1e5, power + 1e-15 * (power in (1, 2))))
        half = (
            y ** (2 - q) / ((1 - q) * (2 - q)) - y * p ** (1 - q) / (1 - q) + p ** (2 - q) / (2 - q)
        )
    assert sm.TweedieDeviance(power).update(float(y), float(p)).compute() == close(2 * float(half))


def test_odd_numbers_are_not_misread():
    assert sm.Accuracy().update([decimal.Decimal(2**53 + 1)], [2**53 + 1]).compute() == 1
    assert sm.Mean().update((np.array(1.0), np.array(3.0))).compute() == 2
    with pytest.warns(sm.UndefinedMetricWarning, match="overflow"):
        assert math.isnan(sm.Pearson().update(Y * 1e160, P * 1e160).compute())
    for metric, y, p in [
        (sm.Accuracy(), np.array([-(2**63)]), [1]),
        (sm.MAE(), [10**400], [0]),
        (sm.R2(), np.ones((2, 2)), np.ones((2, 2, 1))),
    ]:
        with pytest.raises(ValueError, match="y_true"):
            metric.update(y, p)
