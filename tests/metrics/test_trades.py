"""Metrics of rare events, forecasts and fairness: against each field's tool, and at their edges."""

import math
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.compose.simulation import Case, scores, simulate
from tests.oracles import rare_events

random = np.random.default_rng(7)
Y, NOISE = random.integers(0, 2, 400), random.normal(size=(2, 400, 4))
SCORED, VALUES = (Y, expit(NOISE[0, :, 0] + Y)), (3 + NOISE[0, :, 0], 3 + NOISE[0, :, :2].sum(1))
CLASSES, MASSES = (NOISE[0].argmax(1), NOISE.sum(0).argmax(1)), softmax(NOISE, axis=2)
PLAIN = {"bias_correction": False}


@pytest.mark.parametrize(
    ("metric", "columns", "name", "options"),
    [
        (sm.LogAUC(), SCORED, "classification.binary_logauc", {}),
        (
            sm.RecallAtFPR(0.21),
            SCORED,
            "classification.binary_sensitivity_at_specificity",
            {"min_specificity": 0.79},
        ),
        (
            sm.NRMSE(normalization="l2"),
            VALUES,
            "normalized_root_mean_squared_error",
            {"normalization": "l2"},
        ),
        (sm.RelativeSquaredError(), VALUES, "relative_squared_error", {}),
        (sm.LogCoshError(), VALUES, "log_cosh_error", {}),
        (sm.MinkowskiDistance(3), VALUES, "minkowski_distance", {"p": 3}),
        (sm.CRPS(), (VALUES[0], NOISE[1]), "regression.continuous_ranked_probability_score", {}),
        (sm.CosineSimilarity(), NOISE, "cosine_similarity", {"reduction": "mean"}),
        (sm.JensenShannonDivergence(), MASSES, "regression.jensen_shannon_divergence", {}),
        (sm.CramersV(), CLASSES, "cramers_v", PLAIN),
        (sm.TschuprowsT(), CLASSES, "tschuprows_t", PLAIN),
        (sm.ContingencyCoefficient(), CLASSES, "pearsons_contingency_coefficient", {}),
        (sm.Completeness(), (Y + 2 * (CLASSES[0] > 0), CLASSES[1]), "theils_u", {}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_torchmetrics_agrees(metric, columns, name, options):
    torch, functional = map(pytest.importorskip, ("torch", "torchmetrics.functional"))
    theirs = attrgetter(name)(functional)(*map(torch.from_numpy, columns[::-1]), **options)
    expected = float(theirs[0] if isinstance(theirs, tuple) else theirs)
    assert metric.update(*columns).compute() == pytest.approx(expected, rel=1e-5)


def test_fairlearn_agrees():
    fair = pytest.importorskip("fairlearn.metrics")
    y, p = Y, (SCORED[1] > 0.6).astype(int)
    group, weights = np.take(["a", "b", "c", "d"], CLASSES[0]), MASSES[0, :, 0]
    theirs = {
        "selection_rate": fair.selection_rate,
        "false_positive_rate": fair.false_positive_rate,
    }
    frame = fair.MetricFrame(
        metrics=theirs,
        y_true=y,
        y_pred=p,
        sensitive_features=group,
        sample_params={name: {"sample_weight": weights} for name in theirs},
    )
    ours = sm.Grouped(sm.Collection([sm.SelectionRate(), sm.FalsePositiveRate()]))
    gaps = ours.update(y, p, sample_weight=weights, group=group).gap()
    assert_close(gaps, {x: (frame.difference()[x], frame.ratio()[x]) for x in theirs})


def test_gaps_of_classes_and_windows():
    by_class = sm.Grouped(sm.Recall(average=None, zero_division=math.nan))
    by_class.update([0, 1, 1, 0, 0, 1], [0, 1, 0, 0, 1, 1], group=[1, 1, 1, 2, 2, 3])
    assert_close(by_class.gap(), ([0.5, 0.5], [0.5, 0.5]))
    windows = sm.Grouped(sm.Windowed(sm.Mean(), 10))
    windows.update([1, 4, 3], time=[0, 1, 12], group=["a", "b", "b"])
    assert windows.gap() == {0: (3, 0.25), 10: (0, 1)}
    with pytest.warns(sm.UndefinedMetricWarning, match="needs groups"):
        assert math.isnan(sm.Grouped(sm.Mean()).gap().difference)


def test_costs_keep_their_classes():
    costs = [[0, 1, 2], [3, 0, 4], [5, 6, 0]]
    assert sm.ExpectedCost(costs).update([1, 2], [2, 2]).compute() == 2
    named = sm.Collection([sm.ExpectedCost(costs)], labels=["low", "mid", "high"])
    assert named.update(["high"], ["low"]).compute() == {"expected_cost": 5}
    with pytest.raises(sm.InputError, match="y_true has 3 in row 0"):
        sm.ExpectedCost(costs).update([3], [0])
    with pytest.raises(ValueError, match="list them in labels="):
        sm.ExpectedCost(costs, pos_label="high")
    for wrong in ([[0, 1]], [[0, 1], [2]], [[0, math.inf], [1, 0]], "high"):
        with pytest.raises(ValueError, match="square matrix"):
            sm.ExpectedCost(wrong)


def test_tied_scores_give_no_lift():
    assert sm.Lift(0.25).update([1, 0, 0, 0], [0.5] * 4).compute() == 1
    assert sm.EER().update([1, 0, 0, 0], [0.5] * 4).compute() == 0.5


@pytest.mark.parametrize("n_bins", [3, 7, 10])
def test_rows_on_the_edges_of_equal_bins(n_bins):
    for rows in range(2, 72):
        y, s = Y[:rows], SCORED[1][:rows]
        curve = sm.CalibrationCurve(n_bins, strategy="quantile").update(y, s).compute()
        assert_close(curve, calibration_curve(y, s, n_bins=n_bins, strategy="quantile"))


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        (sm.Lift(0.01), lambda y, p: rare_events.lift(y, p, None, 0.01)),
        (sm.RecallAtFPR(0.01), lambda y, p: rare_events.recall_at_fpr(y, p, None, 0.01)),
        (sm.CalibrationRatio(), lambda y, p: p.mean() / y.mean()),
    ],
    ids=["lift", "recall_at_fpr", "calibration_ratio"],
)
def test_intervals_cover(metric, oracle):
    outcome = simulate(Case(metric.name, metric, oracle, scores(0.7, 0.3), 600), 60)
    assert (outcome.covered >= 0.9, outcome.undefined) == (True, 0)


@pytest.mark.parametrize("average", ["macro", "micro", None])
def test_lift_of_many_classes_has_an_interval(average):
    y, z = CLASSES[1], NOISE[0]
    lift = sm.Bootstrap(sm.Lift(average=average), resamples=20).update(y, y_logit=z)
    low, high = lift.interval()
    assert np.all((low < lift.compute()) & (lift.compute() < high))


def test_crossed_intervals_are_empty():
    metric = sm.IntervalCoverage().update([1, 1], y_lower=[2, 0], y_upper=[0, 3])
    with pytest.warns(sm.UndefinedMetricWarning, match="lower end is above"):
        assert metric.compute() == (0.5, 1.5)


def test_quantiles_for_each_step_of_a_horizon():
    y, p = NOISE[0, :, :3], NOISE[1, :, :3, None] + [-1, 1]
    expected = [sk.mean_pinball_loss(y, p[..., k], alpha=x) for k, x in enumerate([0.1, 0.9])]
    assert_close(sm.PinballLoss([0.1, 0.9]).update(y, p).compute(), np.mean(expected))


@pytest.mark.parametrize(
    ("metric", "columns", "message"),
    [
        (sm.PinballLoss([0.1, 0.9]), {"y_pred": [[1, 2, 3]]}, "each of the 2 alphas"),
        (sm.CRPS(), {"y_pred": [1]}, "two or more members"),
        (sm.IntervalCoverage(), {"y_pred": [1]}, "two ends"),
        (sm.IntervalCoverage(), {"y_lower": [1]}, "y_upper is missing"),
        (sm.MASE(), {"y_pred": [1]}, "y_naive is missing"),
        (sm.MASE(), {"y_pred": [1], "y_naive": [[1, 2]]}, "nothing broadcasts"),
        (sm.CosineSimilarity(), {"y_pred": [1]}, "a vector for each row"),
        (sm.KLDivergence(), {"y_true": [[1, 1]], "y_pred": [[1, 0]]}, "row 0: .* may be 0"),
    ],
)
def test_refusals(metric, columns, message):
    with pytest.raises(sm.InputError, match=message):
        metric.update(**{"y_true": [1]} | columns)


def test_extreme_scales():
    assert_close(sm.CosineSimilarity().update([[3e-200, 4e-200]], [[1e200, 0]]).compute(), 0.6)
    assert sm.LogCoshError().update([0], [1e-9]).compute() == pytest.approx(5e-19, 1e-12, 0)
    assert_close(sm.LogCoshError().update([0], [1e4]).compute(), 1e4 - math.log(2))
    for error in (1e-9, 1e9):
        with pytest.warns(sm.UndefinedMetricWarning, match="range of float64"):
            assert math.isnan(sm.MinkowskiDistance(50).update([0], [error]).compute())
    assert sm.Grouped(sm.Max()).update([-3, -2, -5], group=[0, 7, 0]).compute() == {0: -3, 7: -2}


def test_cosine_silhouette_with_rows_of_zeros_and_from_a_sample():
    points, clusters = NOISE[0] + 2 * np.eye(4)[CLASSES[1]], CLASSES[1]
    points[:30] = 0
    expected = sk.silhouette_score(points, clusters, metric="cosine")
    assert_close(sm.Silhouette(metric="cosine").update(points, clusters).compute(), expected)
    sampled = sm.Silhouette(metric="cosine", max_points=256).update(points, clusters)
    with pytest.warns(sm.UndefinedMetricWarning, match="sample"):
        assert abs(sampled.compute() - expected) < 4 * sampled.standard_error() < 0.15


@given(st.lists(st.floats(width=32), min_size=1, max_size=40), st.sampled_from(["f4", "f8"]))
def test_extremes_of_any_floats(values, dtype):
    ends, values = (
        sm.Collection([sm.Min(), sm.Max()], nan_policy="omit"),
        np.array([*values, -1], dtype),
    )
    finite = values[np.isfinite(values)]
    assert ends.update(values).compute() == {"min": finite.min(), "max": finite.max()}


@pytest.mark.parametrize("weight", [0.1, 0.7, 1 / 3])
@pytest.mark.parametrize("share", [0.2, 0.3, 0.6, 0.8])
def test_a_rate_that_just_meets_its_limit_does_so_with_fractional_weights(share, weight):
    truth, order = np.arange(20) % 2, np.arange(20)
    for kind in (sm.RecallAtFPR, sm.FPRAtRecall, sm.ThresholdAtPrecision, sm.ThresholdAtRecall):
        weighted = kind(share).update(truth, order, sample_weight=np.full(20, weight))
        assert_close(weighted.compute(), kind(share).update(truth, order).compute())
