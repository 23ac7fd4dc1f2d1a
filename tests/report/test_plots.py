import io
import itertools
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from scipy import stats
from scipy.special import expit
from sklearn import calibration
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.report.figures.drawing import thinned
from streammetrics.report.page import companions
from streammetrics.report.plotting import KINDS
from tests.oracles.data import CLASS_SCORES, CLUSTERS, SCORES, TAG_SCORES, VALUES

Y, SCORE = SCORES.values()
AWKWARD = ["$5 and $6", r"$\frac{$", "<b>&amp;", "_hidden", "Ωμέγα"]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_roc_and_precision_recall_are_scikit_learns():
    ax = sm.plot(sm.ROCAUC().update(Y, SCORE))
    expected = sk.roc_curve(Y, SCORE, drop_intermediate=False)[:2]
    np.testing.assert_allclose(ax.lines[0].get_data(), expected)
    assert legend(ax) == [f"AUC {sk.roc_auc_score(Y, SCORE):.3f}"]
    ax = sm.plot(sm.AveragePrecision().update(Y, SCORE))
    np.testing.assert_allclose(ax.lines[0].get_data(), sk.precision_recall_curve(Y, SCORE)[1::-1])
    area = sk.average_precision_score(Y, SCORE)
    assert legend(ax) == [f"AP {area:.3f}", f"Base rate {Y.mean():.3g}"]


def test_thresholds_scores_and_reliability():
    metric = sm.Collection([sm.ROCAUC(), sm.CalibrationCurve()]).update(Y, SCORE)
    lines = sm.plot(metric, kind="thresholds").lines
    for line, oracle in zip(lines, (sk.precision_score, sk.recall_score, sk.f1_score), strict=True):
        for cut, value in line.get_xydata()[::9]:
            assert value == pytest.approx(oracle(Y, cut <= SCORE))
    for side, patch in enumerate(sm.plot(metric, kind="scores").patches[::2]):
        shares, edges, _ = patch.get_data()
        counts = np.histogram(SCORE[side == Y], edges)[0]
        np.testing.assert_allclose(shares, counts / counts.sum())
    drawn = sm.plot(metric, kind="reliability").lines[0].get_data()
    np.testing.assert_allclose(drawn, calibration.calibration_curve(Y, SCORE)[::-1])


@pytest.mark.parametrize("multi_class", ["ovr", "ovo"])
def test_each_class_has_a_curve(multi_class):
    y, scores = CLASS_SCORES.values()
    areas = sk.roc_auc_score(y, scores, multi_class="ovr", average=None)
    micro = sk.roc_auc_score(y, scores, multi_class="ovr", average="micro")
    expected = [*(f"{k}: AUC {x:.3f}" for k, x in enumerate(areas)), f"all, micro: AUC {micro:.3f}"]
    assert legend(sm.plot(sm.ROCAUC(multi_class=multi_class).update(y, scores))) == expected


def test_models_overlay_or_stand_side_by_side():
    _, ax = plt.subplots()
    models = {"_new": sm.ROCAUC().update(Y, SCORE), "old": sm.ROCAUC().update(Y, -SCORE)}
    area = sk.roc_auc_score(Y, SCORE)
    assert sm.plot(models, ax) is ax
    assert legend(ax) == [f"_new: AUC {area:.3f}", f"old: AUC {1 - area:.3f}"]
    compared = sm.Compare(sm.ROCAUC()).update(Y, SCORE, against=-SCORE)
    assert legend(sm.plot(compared)) == [f"model: AUC {area:.3f}", f"against: AUC {1 - area:.3f}"]
    matrices = dict.fromkeys("ab", sm.F1().update(Y, y_score=SCORE))
    assert [x.get_title("left")[0] for x in sm.plot(matrices)] == ["a", "b"]
    with pytest.raises(ValueError, match="needs 2 axes"):
        sm.plot(matrices, ax)


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_confusion_matrices_are_right_and_their_labels_apart(classes):
    y, guess = np.random.default_rng(0).integers(0, classes, (2, 5000))
    y, guess = (np.char.add("category ", x.astype(str)) for x in (y, guess))
    ax = sm.plot(sm.ConfusionMatrix().update(y, guess))
    expected = sk.confusion_matrix(y, guess, normalize="true")
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    ax.figure.canvas.draw()
    for texts in (ax.get_xticklabels(), ax.get_yticklabels(), ax.texts):
        boxes = [text.get_window_extent() for text in texts]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_two_classes_need_no_matrix_and_very_many_no_dense_one():
    texts = sm.plot(sm.F1().update(Y, y_score=SCORE)).texts
    counts = [int(text.get_text().split()[0]) for text in texts]
    assert counts == sk.confusion_matrix(Y, SCORE >= 0.5).ravel().tolist()
    y = np.arange(200_000)
    ax = sm.plot(sm.ConfusionMatrix().update(y, np.where(y == 777, 123_456, y)))
    assert {"777", "123456"} <= set(ticks(ax.yaxis))


def test_classes_and_clusters():
    y, scores = TAG_SCORES.values()
    ax = sm.plot(sm.F1(multilabel=True, average="macro").update(y, y_score=scores))
    precision, recall, f1, _ = sk.precision_recall_fscore_support(y, scores >= 0.5)
    np.testing.assert_allclose(
        [x.get_xdata() for x in ax.lines], np.c_[precision, recall][f1.argsort()].T
    )
    y, clusters = CLUSTERS["y_true"], CLUSTERS["y_pred"] // 10**12
    ax = sm.plot(sm.RandIndex().update(y, clusters))
    table = sk.cluster.contingency_matrix(y, clusters)[:, list(map(int, ticks(ax.xaxis)))]
    np.testing.assert_allclose(ax.images[0].get_array(), table / table.sum(axis=1)[:, None])
    ax = sm.plot(sm.DaviesBouldin().update([[0], [1], [5], [6], [7]], ["z", "z", "a", "a", "a"]))
    assert (ticks(ax.yaxis), [x.get_width() for x in ax.patches]) == (["a", "z"], [0.6, 0.4])


def test_an_outlier_neither_squashes_a_density_nor_goes_unmentioned():
    y, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    y[0], p = 1e6, y + noise / 2
    metric = sm.Collection([sm.PredictionDensity(), sm.ResidualDensity()]).update(y, p)
    ax = sm.plot(metric)
    cells = ax.images[0].get_array().filled(0)
    edges = np.linspace(*ax.get_xlim(), len(cells) + 1)
    np.testing.assert_array_equal(cells, np.histogram2d(p, y, [edges, edges])[0])
    assert edges[-1] < 6 and "beyond the view" in ax.get_xlabel()
    assert float(ax.texts[0].get_text().split()[1]) == pytest.approx(sk.r2_score(y, p), rel=1e-3)
    shares, edges, _ = sm.plot(metric, kind="residuals").patches[0].get_data()
    np.testing.assert_allclose(shares, np.histogram(y - p, edges)[0] / len(y))


def test_slices_are_ranked_with_their_intervals():
    y, p = VALUES.values()
    group = np.arange(len(y)) % 4
    metric = sm.Grouped(sm.Bootstrap(sm.Collection([sm.R2(), sm.MAE()]), resamples=20))
    ax = sm.plot(metric.update(y, p, group=group), value="mae")
    errors = [sk.mean_absolute_error(y[group == k], p[group == k]) for k in range(4)]
    order = np.argsort(errors)[::-1]
    assert ticks(ax.yaxis) == list(map(str, order))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.take(errors, order))
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, [metric.interval()[k]["mae"] for k in order])


def test_tiny_slices_do_not_crowd_out_the_worst_large_ones():
    group = np.append(np.arange(20).repeat(40), np.arange(100, 600))
    ax = sm.plot(sm.Grouped(sm.MAE()).update(group, 0 * group, group=group))
    assert ticks(ax.yaxis) == list(map(str, range(19, 4, -1)))


def test_windows_stand_at_their_starts():
    times = ["2024-03-01 09:00", "2024-03-01 10:00", "2024-03-04 09:00"]
    ax = sm.plot(sm.Windowed(sm.Mean(), "1d").update([1, 3, 8], time=times))
    assert ax.lines[0].get_xydata().tolist() == [[19783, 2], [19786, 8]]  # Days from 1970.


def test_a_long_curve_is_thinned():
    random = np.random.default_rng(0)
    logits = random.normal(size=300_000)
    y = random.random(len(logits)) < expit(logits)
    x, height = sm.plot(sm.ROCAUC().update(y, logits)).lines[0].get_data()
    fpr, tpr, _ = sk.roc_curve(y, logits)
    assert len(x) <= 4000 and np.abs(np.interp(fpr, x, height) - tpr).max() < 0.003


@given(st.integers(0, 1000), st.sampled_from([1, -1]))
def test_thinning_keeps_ends_and_spikes(seed, direction):
    random = np.random.default_rng(seed)
    x, y = np.sort(random.random(10_000) ** 3)[::direction], random.standard_cauchy(10_000)
    kept_x, kept_y = thinned(x, y)
    assert len(kept_x) <= 4000 and (kept_y[0], kept_y[-1]) == (y[0], y[-1])
    for k in range(0, len(x), 250):
        near = kept_y[np.abs(kept_x - x[k]) < 0.0011]
        assert near.min() <= y[k] <= near.max()


def test_users_text_is_drawn_as_it_is():
    names = np.resize(AWKWARD, len(Y))
    for metric in (
        sm.ConfusionMatrix().update(names, names),
        sm.Grouped(sm.ROCAUC()).update(Y, SCORE, group=names),
        dict.fromkeys(AWKWARD, sm.ROCAUC().update(Y, SCORE)),
    ):
        with plt.rc_context({"svg.fonttype": "none"}):
            sm.plot(metric).figure.savefig(svg := io.StringIO(), format="svg")
        for name in AWKWARD:
            escaped = name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            assert f">{escaped}" in svg.getvalue()


@pytest.mark.filterwarnings("error")
def test_letters_missing_from_the_default_font_come_from_another():
    sm.plot(
        {"ᶁ": sm.ROCAUC().update(Y, SCORE)}
    ).figure.canvas.draw()  # In matplotlib's DejaVu Serif.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "p"),
    [
        ([1], [1]),
        ([0, 0, 0], [0.5, 0.5, 0.5]),
        ([0, 1, 1], [0, 5e-324, 1e-320]),
        ([0, 1, 1], [-1e140, 1e140, 3]),
        ([0, 1], [1e15, 1e15 + 1]),
    ],
)
def test_degenerate_data_draws_without_complaint(y, p):
    metric = sm.Collection([sm.ROCAUC(), sm.PredictionDensity(), sm.ResidualDensity()])
    metric = sm.Windowed(sm.Grouped(metric), 1).update(y, y_score=p, y_pred=p, group=y, time=y)
    kinds = ["roc", "pr", "scores", "thresholds", "density", "residuals", "slices", "windows"]
    figure, axes = plt.subplots(2, 4)
    for kind, ax in zip(kinds, axes.flat, strict=True):
        assert sm.plot(metric, ax, kind=kind).get_title("left")
    figure.canvas.draw()


def test_refusals_name_the_remedy():
    for metric, options, message in [
        (sm.ROCAUC(), {}, "no rows"),
        (sm.MAE().update([1], [2]), {}, "for a regression PredictionDensity"),
        (sm.ROCAUC().update(Y, SCORE), {"kind": "reliability"}, "accumulate CalibrationCurve"),
        (sm.ROCAUC().update(Y, SCORE), {"kind": "pie"}, ", ".join(KINDS)),
        (sm.Grouped(sm.MAE()).update([1], [2], group=[1]), {"value": "f1"}, "there are: mae"),
    ]:
        with pytest.raises(ValueError, match=message):
            sm.plot(metric, **options)
    with pytest.raises(TypeError, match="not computed results"):
        sm.plot({"f1": 0.5})


def test_the_extra_is_imported_late_and_named_when_missing(python, monkeypatch):
    code = (
        "import sys, streammetrics as sm; sm.plot; print({'matplotlib', 'jinja2'} & {*sys.modules})"
    )
    assert python("-c", code) == "set()\n"
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    metric = sm.ROCAUC().update(Y, SCORE)
    with pytest.raises(ModuleNotFoundError, match=r"\[plot\] extra"):
        sm.plot(metric)
    with pytest.raises(ModuleNotFoundError, match=r"\[plot\] extra"):
        sm.write_report(metric, "out.html")


@pytest.mark.parametrize("role", ["y_score", "y_logit"])
def test_reliability_spreads_rare_events_over_log_axes(role):
    random = np.random.default_rng(0)
    logits = random.normal(-4.5, 1, 50_000)
    y, p = random.logistic(size=len(logits)) < logits, expit(logits)
    report = sm.Collection([sm.ROCAUC(), sm.ExpectedCalibrationError()])
    ax = sm.plot(report.update(y, **{role: p if role == "y_score" else logits}), kind="reliability")
    expected = calibration.calibration_curve(y, p, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(ax.lines[0].get_data(), expected[::-1])
    assert ax.get_xscale() == "log" and ax.get_xlim()[1] < 0.2


def test_rankings_are_drawn_against_their_cut_off():
    relevance, scores = np.random.default_rng(0).random((2, 50, 8))
    members = {"ndcg": sm.NDCG(5)} | companions(sm.NDCG(5))
    ax = sm.plot(sm.Collection(members).update(relevance, scores))
    expected = [sk.ndcg_score(relevance, scores, k=k) for k in (1, 2, 3, 5)]
    np.testing.assert_allclose(ax.lines[0].get_data(), [[1, 2, 3, 5], expected])


def test_ranks_are_drawn_against_ranks():
    y, noise = np.random.default_rng(0).normal(size=(2, 2500))
    p = np.exp(noise - y)
    ax = sm.plot(sm.Spearman().update(y, p))
    counts = np.histogram2d(stats.rankdata(p) - 0.5, stats.rankdata(y) - 0.5, 10, [[0, 2500]] * 2)[
        0
    ]
    np.testing.assert_allclose(ax.images[0].get_array(), counts / 25, atol=1e-9)
    assert ax.texts[0].get_text() == f"Spearman {stats.spearmanr(y, p).statistic:.4f}"


def test_drift_is_drawn_as_two_distributions():
    was, now = np.random.default_rng(0).random((2, 1000)) ** [[1], [2]]
    states = {"was": sm.Quantile().update(was), "now": sm.Quantile().update(now)}
    ax = sm.plot(states, kind="predictions")
    shares, edges, _ = ax.patches[2].get_data()
    np.testing.assert_allclose(shares, np.histogram(now, edges)[0] / 1000)
    states = {"was": sm.F1().update(Y, Y), "now": sm.F1().update(Y, np.ones_like(Y))}
    ax = sm.plot(states, kind="predictions")
    assert legend(ax) == ["was", "now"]
    assert sorted(bar.get_width() for bar in ax.patches) == pytest.approx(
        sorted([0, Y.mean(), 1 - Y.mean(), 1])
    )
