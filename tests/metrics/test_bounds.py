"""Past a histogram's exact range, bounds hold the exact value, and are narrow."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import streammetrics as sm
from streammetrics.core import saving
from streammetrics.statistics.histogram import budget, store
from streammetrics.testing import assert_close, assert_within
from tests.oracles import rare_events
from tests.oracles.scores import at_precision, at_recall, best_f1, ks, youden

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on_workers(metric, batches, **data):
    workers = [metric.copy(), metric.copy()]
    for i, rows in enumerate(np.array_split(np.arange(len(next(iter(data.values())))), batches)):
        workers[i % 2].update(**{role: column[rows] for role, column in data.items()})
    return sum(sm.from_bytes(worker.to_bytes()) for worker in workers)


def holds(metric, exact, width=np.inf):
    low, high = metric.bounds()
    assert_within(exact, low, high, 1e-14)
    assert_within(metric.compute(), low, high, 0)
    assert np.max(np.subtract(high, low)) < width or width == np.inf


def binary_cases(y, s, w):
    return [
        (sm.ROCAUC(max_fpr=0.15), sk.roc_auc_score(y, s, sample_weight=w, max_fpr=0.15)),
        (sm.KSStatistic(), ks(np.repeat(y, w), np.repeat(s, w))),
        (sm.BestF1Threshold(), best_f1(y, s, w)),
        (sm.YoudenThreshold(), youden(y, s, w)),
        (sm.ThresholdAtRecall(0.8), at_recall(y, s, w, min_recall=0.8)),
    ]


def value_cases(y, p, w):
    return [
        (sm.MedianAbsoluteError(), sk.median_absolute_error(y, p, sample_weight=w)),
        (sm.D2Pinball(alpha=0.3), sk.d2_pinball_score(y, p, sample_weight=w, alpha=0.3)),
    ]


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([2, 15]), st.floats(-2, 3))
def test_coarse_histograms(seed, batches, digits, skill):
    random = np.random.default_rng(seed)
    y, w = random.integers(0, 2, 700), random.integers(1, 4, 700)
    s = (random.normal(size=700) + skill * y).round(digits)
    classes = random.choice(4, 700, p=[0.6, 0.25, 0.1, 0.05])
    z = softmax(random.normal(size=(700, 4)) + skill * np.eye(4)[classes], axis=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "MAX_BINS", 32)
        patch.setattr(store, "_WAITING", 150)
        cases = binary_cases(y, s, w)
        if (found := at_precision(y, s, w, min_precision=0.6))[1] > 0:
            metric = on_workers(
                sm.ThresholdAtPrecision(0.6), batches, y_true=y, y_score=s, sample_weight=w
            )
            assert_within(found, *metric.bounds(), 1e-14)
        for metric, exact in cases:
            holds(on_workers(metric, batches, y_true=y, y_score=s, sample_weight=w), exact)
        for metric, exact in value_cases(z - 0.3, z[::-1], w):
            holds(
                on_workers(metric, batches, y_true=z - 0.3, y_pred=z[::-1], sample_weight=w), exact
            )
        q = [0, 0.01, 0.5, 0.9, 1]
        holds(
            on_workers(sm.Quantile(q), batches, values=s, sample_weight=w),
            np.quantile(np.repeat(s, w), q),
        )
        for options in [
            {"multi_class": "ovr", "average": "micro"},
            {"multi_class": "ovr", "average": None},
            {"multi_class": "ovo", "average": "weighted"},
            {"multi_class": "ovo"},
        ]:
            metric = on_workers(sm.ROCAUC(**options), batches, y_true=classes, y_score=z)
            holds(metric, sk.roc_auc_score(classes, z, **options))
        metric = on_workers(
            sm.AveragePrecision(), batches, y_true=classes, y_score=z, sample_weight=w
        )
        holds(metric, sk.average_precision_score(classes, z, sample_weight=w))


@settings(max_examples=20)
@given(
    st.integers(0, 2**32), st.sampled_from([2, 15]), st.floats(-2, 3), st.sampled_from([32, 200])
)
def test_coarse_histograms_of_rare_events(seed, digits, skill, bins):
    random = np.random.default_rng(seed)
    y, w = (np.arange(700) % 7 == 0).astype(int), random.integers(1, 4, 700)
    s = expit(random.normal(-2, size=700) + skill * y).round(digits)
    cases = [
        (sm.EER(), rare_events.eer(y, s, w)),
        (sm.RecallAtFPR(0.1), rare_events.recall_at_fpr(y, s, w, 0.1)),
        (sm.FPRAtRecall(0.8), rare_events.fpr_at_recall(y, s, w, 0.8)),
        (sm.Lift(0.05), rare_events.lift(y, s, w, 0.05)),
        (sm.LogAUC(fpr_range=(0.02, 0.5)), rare_events.log_auc(y, s, w, (0.02, 0.5))),
    ]
    for norm in ("l1", "l2", "max"):
        options = {"strategy": "quantile", "n_bins": 4, "norm": norm}
        exact = rare_events.equal_bins_error(y.repeat(w), s.repeat(w), **options)
        cases.append((sm.ExpectedCalibrationError(**options), exact))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "MAX_BINS", bins)
        patch.setattr(store, "_WAITING", 150)
        for metric, exact in cases:
            holds(on_workers(metric, 3, y_true=y, y_score=s, sample_weight=w), exact)


def test_many_rows_of_rare_events():
    random = np.random.default_rng(0)
    s = expit(random.normal(-4.5, 1.2, 400_000))
    y = (random.random(len(s)) < 0.8 * s).astype(int)
    error = rare_events.equal_bins_error(y, s, "quantile")
    for metric, exact in [
        (sm.EER(), rare_events.eer(y, s, None)),
        (sm.RecallAtFPR(), rare_events.recall_at_fpr(y, s, None, 0.01)),
        (sm.Lift(0.01), rare_events.lift(y, s, None, 0.01)),
        (sm.ExpectedCalibrationError(strategy="quantile"), error),
    ]:
        holds(metric := on_workers(metric, 4, y_true=y, y_score=s), exact, exact / 20)
        assert metric.compute() == pytest.approx(exact, rel=2e-3)
    curve = on_workers(sm.CalibrationCurve(10, strategy="quantile"), 4, y_true=y, y_score=s)
    expected = calibration_curve(y, s, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curve.compute(), expected, rtol=1e-3, atol=3e-5)


def test_many_rows():
    random = np.random.default_rng(0)
    y, w = random.integers(0, 2, 400_000), np.ones(400_000, int)
    s = random.normal(size=len(y)) + y
    for metric, exact in binary_cases(y, s, w):
        metric = on_workers(metric, 4, y_true=y, y_score=s)
        holds(metric, exact, 0.1 if isinstance(exact, tuple) else 5e-4)
        assert np.ravel(metric.compute())[-1] == pytest.approx(np.ravel(exact)[-1], abs=5e-5)
    for metric, exact in value_cases(s, y, w):
        holds(on_workers(metric, 4, y_true=s, y_pred=y), exact, 1e-3)
    holds(on_workers(sm.Quantile([0.01, 0.999]), 4, values=s), np.quantile(s, [0.01, 0.999]), 0.01)


@pytest.mark.parametrize("kind", ["smooth", "fallback", "sorted"])
def test_many_rows_of_classes_in_groups(kind):
    random = np.random.default_rng(1)
    y, group = random.integers(0, 5, 600_000), random.integers(0, 2, 600_000)
    s = softmax(random.normal(size=(len(y), 5)) + np.eye(5)[y], axis=1)
    if kind == "fallback":
        s[len(s) // 2 :: 2] = 0.2
    if kind == "sorted":
        y, s = y[np.argsort(s[:, 0])], s[np.argsort(s[:, 0])]
    report = sm.Grouped(sm.Collection([sm.ROCAUC(multi_class="ovr"), sm.AveragePrecision()]))
    report = on_workers(report, 12, y_true=y, y_score=s, group=group)[1]
    y, s = y[group == 1], s[group == 1]
    holds(report["roc_auc"], sk.roc_auc_score(y, s, multi_class="ovr"), 5e-4)
    holds(report["average_precision"], sk.average_precision_score(y, s), 1e-3)


def test_a_thousand_classes_fit_in_256_mb():
    random = np.random.default_rng(2)
    y = random.permutation(np.arange(24_000) % 1000)
    s = random.standard_normal((len(y), 1000), np.float32)
    s[np.arange(len(y)), y] += 2
    s = np.exp(s, out=s) / s.sum(axis=1, keepdims=True)
    report = sm.Collection({"ovr": sm.ROCAUC(multi_class="ovr")})
    report.copy().update(y[:2000], s[:2000]).update(y[:2000], s[:2000]).compute()  # Compiles.
    tracemalloc.start()
    try:
        for start in range(0, len(y), 4000):
            report.update(y[start : start + 4000], s[start : start + 4000])
        report.compute()
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    exact = np.mean([(s[:, k, None] < s[y == k, k])[y != k].mean() for k in range(1000)])
    holds(report["ovr"], exact, 5e-3)
    assert_close(report["ovr"].compute(), exact, 1e-4)


def uneven_classes(classes, extra):
    random = np.random.default_rng(classes)
    y = np.append(np.arange(2 * classes) % classes, random.integers(0, 5, extra))
    return y, softmax(
        random.normal(size=(len(y), classes)) + np.eye(classes)[y] * (y < 5)[:, None], 1
    )


def hand_and_till(y, s):
    members = [s[y == k] for k in range(s.shape[1])]
    return np.mean(
        [
            (own[:, i, None] > other[:, i]).mean()
            for i, own in enumerate(members)
            for other in members
            if other is not own
        ]
    )


def test_one_against_one_is_right_up_to_its_limit_and_refused_past_it():
    y, s = uneven_classes(128, 300)
    assert_close(sm.ROCAUC(multi_class="ovo").update(y, s).compute(), hand_and_till(y, s))
    metric = sm.ROCAUC(multi_class="ovo")
    with pytest.raises(ValueError, match=r'129 columns.*at most 128.*"ovr"'):
        metric.update(*uneven_classes(129, 300))
    assert metric.rows == 0


@pytest.mark.parametrize("extra", [0, 300])
def test_saved_states_without_pairs_open_and_give_no_wrong_value(extra):
    y, s = uneven_classes(129, extra)
    tree = saving.decode(sm.ROCAUC(multi_class="ovr").update(y, s).to_bytes())
    tree["accumulator"]["options"]["multi_class"] = "ovo"
    stores = tree["state"]["ledgers"][0]["statistics"]
    stores["ScoreHistogram(pairs=True)"] = stores.pop("ScoreHistogram(pairs=False)")
    loaded = sm.from_bytes(saving.encode(tree))
    if not extra:
        assert_close((loaded.compute(), *loaded.bounds()), (hand_and_till(y, s),) * 3)
        return
    with pytest.warns(UserWarning, match="no pairs of classes"):
        assert np.isnan([loaded.compute(), *loaded.bounds()]).all()


@pytest.mark.parametrize("bins", [32, budget.MAX_BINS])
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 2.5e99])
def test_the_scale_of_weights_changes_nothing(scale, bins, monkeypatch):
    monkeypatch.setattr(budget, "MAX_BINS", bins)
    random = np.random.default_rng(3)
    y, w, classes = random.integers(0, 2, 700), random.integers(1, 4, 700), np.arange(700) % 4
    s = random.normal(size=700) + y
    z = softmax(random.normal(size=(700, 4)) + np.eye(4)[classes], axis=1)
    repeated = np.repeat(classes, w), np.repeat(z, w, axis=0)
    binary = [
        *binary_cases(y, s, w)[:4],
        (sm.ThresholdAtRecall(0.8001), at_recall(y, s, w, min_recall=0.8001)),
        (sm.ROCAUC(), sk.roc_auc_score(y, s, sample_weight=w)),
        (sm.AveragePrecision(), sk.average_precision_score(y, s, sample_weight=w)),
    ]
    several = [
        (sm.ROCAUC(**options), sk.roc_auc_score(*repeated, **options))
        for options in ({"multi_class": x, "average": "weighted"} for x in ("ovr", "ovo"))
    ]
    for columns, cases in [
        ((y, s), binary),
        ((classes, z), several),
        ((s, s[::-1]), value_cases(s, s[::-1], w)),
    ]:
        for metric, exact in cases:
            metric.update(*columns, sample_weight=scale * w)
            assert_within(exact, *metric.bounds(), 1e-12)
            assert_close(
                np.ravel(metric.compute())[-1], np.ravel(exact)[-1], 0.1 if bins == 32 else 1e-10
            )


def test_each_class_may_have_its_own_scale_of_weights():
    random = np.random.default_rng(4)
    y = random.integers(0, 2, 700)
    s, ones = random.normal(size=700) + y, np.ones(700, int)
    for scales in ([1e-300, 1e100], [1e100, 1e-300]):
        w = np.take(scales, y)
        for metric, exact in [
            (sm.ROCAUC(), sk.roc_auc_score(y, s)),
            *(binary_cases(y, s, ones)[k] for k in (0, 1, 3)),
        ]:
            assert_close(metric.update(y, s, sample_weight=w).compute(), exact)
    classes = np.arange(700) % 3
    z = softmax(random.normal(size=(700, 3)) + np.eye(3)[classes], axis=1)
    w = np.take([1e-300, 1, 1e100], classes)
    ovo = sm.ROCAUC(multi_class="ovo").update(classes, z, sample_weight=w)
    assert_close(ovo.compute(), sk.roc_auc_score(classes, z, multi_class="ovo"))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_values_carries_over(scale):
    y, p = np.random.default_rng(5).normal(size=(2, 500))
    q = [0, 0.3, 1]
    assert_close(sm.Quantile(q).update(scale * y).compute() / scale, np.quantile(y, q))
    median, d2 = value_cases(y, p, None)
    assert_close(median[0].update(scale * y, scale * p).compute() / scale, median[1])
    assert_close(d2[0].update(scale * y, scale * p).compute(), d2[1])


def test_small_groups_stay_exact_beside_large_ones_that_differ():
    random = np.random.default_rng(6)
    shares = np.array([40, 1, 40, 0.01, 20])
    group = random.choice(5, 2_000_000, p=shares / shares.sum())
    group[:1_500_000] %= 4  # The last group comes late.
    y, w = random.integers(0, 2, len(group)), random.random(len(group))
    y[group == 3] = 0
    s = random.normal(size=len(y)) + y + 3 * (group == 2)
    report = sm.Grouped(sm.ROCAUC())
    for rows in np.split(np.arange(len(y)), 4):
        report.update(y[rows], s[rows], sample_weight=w[rows], group=group[rows])
    with pytest.warns(UserWarning, match="only one class"):
        found = report.compute()
    assert np.isnan(found[3])
    assert np.ptp(report[1].bounds()) == 0
    for key in (0, 1, 2, 4):
        own = group == key
        exact = sk.roc_auc_score(y[own], s[own], sample_weight=w[own])
        assert_within(exact, *report[key].bounds(), 1e-10)
        assert np.ptp(report[key].bounds()) < 2e-4
        assert abs(found[key] - exact) < 1e-6


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        (sm.F1(average=None), lambda y, p: sk.f1_score(y, p, average=None)),
        (sm.CohenKappa(), sk.cohen_kappa_score),
    ],
)
def test_a_label_metric_at_all_thresholds(metric, oracle):
    random = np.random.default_rng(7)
    y, s = random.integers(0, 2, 60), random.random(60).round(1)
    values, cuts = sm.MetricAtThresholds(metric).update(y, s).compute()
    assert_close(values, np.array([oracle(y, s >= cut) for cut in cuts]))
