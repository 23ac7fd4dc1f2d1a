"""Degenerate inputs, refusals and large counts in the wider catalogue."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy import special, stats
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.statistics.chance import expected_information
from streammetrics.testing import assert_close
from tests.metrics.test_small_inputs import one_by_one, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def agree(pairs, *columns, rtol=1e-10, **settings):
    report = sm.Collection({str(i): metric for i, (metric, _) in enumerate(pairs)}, **settings)
    for result, (_, oracle) in zip(report.update(*columns).compute().values(), pairs, strict=True):
        assert_close(result, oracle(*columns), rtol)


@given(rows_of(st.integers(0, 3), st.integers(0, 3)))
def test_few_labels(rows):
    y, p = map(list, zip(*rows, strict=True))
    kappa = partial(sk.cohen_kappa_score, labels=range(4))
    pairs = [
        (sm.MCC(), sk.matthews_corrcoef),
        (sm.CohenKappa(), sk.cohen_kappa_score),
        (sm.CohenKappa(weights="linear"), partial(kappa, weights="linear")),
        (sm.CohenKappa(weights="quadratic"), partial(kappa, weights="quadratic")),
        (sm.ClassificationReport(), partial(sk.classification_report, output_dict=True)),
        (sm.NormalizedMutualInfo(), sk.normalized_mutual_info_score),
        (sm.VMeasure(), sk.v_measure_score),
        (sm.Homogeneity(), sk.homogeneity_score),
        (sm.FowlkesMallows(), sk.fowlkes_mallows_score),
        (sm.PairConfusionMatrix(), sk.pair_confusion_matrix),
    ]
    if len(set(y)) < len(y):  # Else scikit-learn divides rounding errors.
        pairs.append((sm.AdjustedMutualInfo(), sk.adjusted_mutual_info_score))
    agree(pairs, y, p, rtol=1e-8)


@given(
    arrays(int, (2, 4, 3), elements=st.integers(0, 1)),
    st.sampled_from(["micro", "macro", "weighted", "samples", None]),
    st.sampled_from([0, 1, math.nan]),
)
def test_few_tags(columns, average, zero_division):
    options = {"average": average, "zero_division": zero_division}
    kinds = [(sm.Precision, sk.precision_score), (sm.Recall, sk.recall_score), (sm.F1, sk.f1_score)]
    agree(
        [(ours(**options), partial(oracle, **options)) for ours, oracle in kinds],
        *columns,
        multilabel=True,
    )


@given(st.sampled_from([2, 5, 300]), st.integers(0, 2**32), st.sampled_from([0, 0.5, 1]))
def test_queries_with_ties(items, seed, share):
    random = np.random.default_rng(seed)
    y, s = (
        (random.random((3, items)) < share).astype(int),
        random.integers(-2, items, (3, items)) / 2,
    )
    y[0, 0] = 1
    pairs = [
        (sm.CoverageError(), sk.coverage_error),
        (sm.LabelRankingLoss(), sk.label_ranking_loss),
        (sm.LabelRankingAveragePrecision(), sk.label_ranking_average_precision_score),
        (sm.NDCG(), sk.ndcg_score),
        (sm.DCG(k=2), partial(sk.dcg_score, k=2)),
    ]
    agree(pairs, y, s)
    with_infinities = np.where(s == s.min(), -np.inf, s)
    assert_close(
        sm.LabelRankingLoss().update(y, with_infinities).compute(), sk.label_ranking_loss(y, s)
    )


@given(st.sampled_from([3, 9, 70]), st.integers(0, 2**32), st.sampled_from("CF"), st.integers(1, 3))
def test_class_scores_with_ties(classes, seed, order, k):
    random = np.random.default_rng(seed)
    y, z = (
        random.integers(0, classes, 300),
        random.integers(-3, 3, (300, classes)).astype(float, order),
    )
    labels, p = {"labels": range(classes)}, special.softmax(z, axis=1)
    pairs = [
        (sm.TopKAccuracy(k), partial(sk.top_k_accuracy_score, k=k, **labels)),
        (sm.HingeLoss(), partial(sk.hinge_loss, **labels)),
        (sm.Accuracy(), lambda y, z: np.mean(y == z.argmax(axis=1))),
    ]
    agree(pairs, y, z)
    report = sm.Collection([sm.BrierScore(), sm.LogLoss()]).update(y, y_logit=z.astype(np.float32))
    expected = sk.brier_score_loss(y, p, **labels), sk.log_loss(y, p, **labels)
    assert_close(tuple(report.compute().values()), expected, 1e-6)


@given(rows_of(st.integers(-3, 3), st.integers(-3, 3)), st.sampled_from([0, 0.25, 0.5, 1]))
def test_few_values(rows, q):
    y, p = np.array(rows, float).T
    pairs = [
        (sm.MedianAbsoluteError(), sk.median_absolute_error),
        (sm.D2Pinball(q), partial(sk.d2_pinball_score, alpha=q)),
        (sm.ExplainedVariance(), sk.explained_variance_score),
    ]
    agree(pairs, y, p, rtol=1e-9)
    for method in ("linear", "inverted_cdf", "averaged_inverted_cdf"):
        assert_close(
            one_by_one(sm.Quantile(q, method=method), y[:, None]), np.quantile(y, q, method=method)
        )


@given(rows_of(st.integers(0, 1), st.integers(0, 4)), st.booleans())
def test_det_curve(rows, drop):
    y, s = zip(*rows, (0, 2), (1, 3), strict=True)
    agree(
        [(sm.DETCurve(drop_intermediate=drop), partial(sk.det_curve, drop_intermediate=drop))], y, s
    )


def test_kappa_keeps_the_gaps_in_a_scale():
    kappa = partial(sm.CohenKappa, weights="quadratic")
    assert kappa().update([0, 1, 4, 4], [1, 1, 4, 0]).compute() == approx(7 / 24, rel=1e-12)
    assert kappa(labels=list("vwxyz")).update(list("vwzz"), list("wwzv")).compute() == approx(
        7 / 24
    )


def test_weights_reach_kappa():
    batch = [0, 0, 1, 1], [0, 1, 0, 1], [4, 1, 2, 3]
    assert sm.CohenKappa().update(batch).compute() == approx(0.4, rel=1e-12)
    assert sm.Collection([sm.Accuracy(), sm.CohenKappa()]).update(batch).compute() == approx(
        {"accuracy": 0.7, "cohen_kappa": 0.4}, rel=1e-12
    )


def test_mcc_invents_no_skill_and_does_not_overflow():
    assert sm.MCC().update([0, 1, 1], [1, 1, 1]).compute() == 0
    assert sm.MCC().update([0, 1, 2], [1, 1, 1], [0.1, 0.7, 0.2]).compute() == 0
    assert sm.MCC().update([0, 0, 1, 1], [0, 1, 0, 1], [3e12, 1e12, 1e12, 3e12]).compute() == 0.5


def test_a_predicted_ignored_class_is_a_miss():
    y, p = [0, 0, 1, 1, 1], [0, 9, 1, 1, 0]
    agree(
        [(sm.MCC(), sk.matthews_corrcoef), (sm.CohenKappa(), sk.cohen_kappa_score)],
        y,
        p,
        ignore_index=9,
    )


@pytest.mark.parametrize(
    "metric", [sm.AveragePrecision(), *(sm.ROCAUC(multi_class=x) for x in ("ovr", "ovo"))]
)
def test_an_unseen_class_is_not_in_a_macro_area(metric):
    y = [0, 1, 3, 3]
    report = sm.Collection({"it": metric}, labels=[0, 1, 2, 3]).update(y, np.eye(4)[y])
    assert (report["it"].compute(), report["it"].bounds()) == (1, (1, 1))


def test_a_class_called_accuracy_is_not_overwritten():
    report = sm.ClassificationReport().update(["accuracy", "b"], ["accuracy", "accuracy"]).compute()
    assert (report["accuracy"], report["'accuracy'"]["recall"]) == (0.5, 1)


def test_calibration_bins_are_closed_on_the_right():
    curve = sm.CalibrationCurve(10).update([0, 1, 1, 0, 1], [0, 0.1, 0.3, 0.31, 1]).compute()
    assert_close(curve, ([0.5, 1, 0, 1], [0.05, 0.3, 0.31, 1]))


@pytest.mark.parametrize("rows", [[2500, 3500, 9000], [30_000, 2, 700, 45_000], [2100, 13_000]])
def test_expected_information_by_its_definition(rows):
    n = sum(rows)
    columns, total = [n - 40 - n // 3, 40, n // 3], 0.0
    for a, b in ((a, b) for a in rows for b in columns):
        mean = a * b / n
        reach = 8 * math.sqrt(mean) + 12
        x = np.arange(max(0, int(mean - reach)), mean + reach)
        total += stats.hypergeom.pmf(x, n, a, b) @ special.kl_div(x, mean)
    assert expected_information(np.array(rows, float), np.array(columns, float)) == approx(
        total / n, rel=1e-9
    )


def test_adjusted_mutual_info_at_a_billion_rows():
    y, p = np.divmod(np.arange(2500), 50)
    weights = np.random.default_rng(0).integers(1, 800_000, 2500)
    report = sm.Collection([sm.AdjustedMutualInfo(), sm.MutualInfo(), sm.NormalizedMutualInfo()])
    adjusted, shared, normalized = report.update(y, p, weights).compute().values()
    chance = 49**2 / (2 * weights.sum())  # Half the mean of a chi-squared variable.
    assert adjusted == approx((shared - chance) / (shared / normalized - chance), rel=1e-9)
    assert sm.AdjustedMutualInfo().update(y, -y, weights).compute() == 1
    assert sm.AdjustedMutualInfo().update(range(9), range(9)).compute() == 1


def test_deviances_cancel_nothing():
    y, p = np.array([0.0, 1, 2, 3]) + 1e5, np.array([0.0, 1, 2, 4]) + 1e5
    parts = (sm.D2Tweedie(power=1).update(y[i], p[i]) for i in range(4))
    assert sum(parts).compute() == approx(0.8, rel=1e-4)
    with pytest.warns(sm.UndefinedMetricWarning, match="constant"):
        assert math.isnan(sm.D2Tweedie(power=1.5).update([0.1] * 3, [0.1, 0.2, 0.4]).compute())


TAGS = [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("make", "batch", "message"),
    [
        (sm.MSLE, ([0, 1], [0, -1]), "y_pred has -1.0 in row 1.*above -1"),
        (sm.PoissonDeviance, ([0, -1], [1, 1]), "y_true has -1.0 in row 1"),
        (sm.PoissonDeviance, ([0, 1], [1, math.inf]), "y_pred has inf in row 1"),
        (sm.GammaDeviance, ([1, 0], [1, 1]), "y_true has 0.0 in row 1"),
        (partial(sm.D2Tweedie, 1.5), ([1, 1], [1, 0]), "y_pred has 0.0 in row 1"),
        (partial(sm.TweedieDeviance, 0.5), (), "power"),
        (sm.BrierScore, ([0, 1], [0.5, 2]), "y_logit="),
        (sm.ExpectedCalibrationError, ([0, 1], [0.5, -1]), "y_logit="),
        (sm.ExpectedCalibrationError, ([0], [[0.9, 0.9, 0.9]]), "sum to 1"),
        (sm.HingeLoss, ([0], [[0, 1, -math.inf]]), "finite"),
        (sm.ROCAUC, ([0], [[0.2, 0.3, 0.5]]), "multi_class="),
        (partial(sm.CohenKappa, weights="linear"), (["a"], ["b"]), "labels="),
        (sm.NDCG, ([[0, -1]], [[1, 2]]), "negative"),
        (sm.NDCG, ([0, 1], [1, 2]), "y_true has one column"),
        (sm.Accuracy, (TAGS, TAGS), "multilabel=True"),
        (partial(sm.F1, average="samples"), ([0], [1]), "multilabel=True"),
        (partial(sm.F1, multilabel=True), (), "average"),
        (partial(sm.MCC, multilabel=True), (), "no meaning"),
        (partial(sm.HammingLoss, multilabel=True), (TAGS, [[0, 1], [0.3, 1]]), "row 1.*y_score="),
        (partial(sm.HammingLoss, multilabel=True), ([[0, 2]], [[0, 1]]), "y_true has 2"),
        (
            partial(sm.HammingLoss, multilabel=True),
            (TAGS, [[0, 1, 1]] * 2),
            "y_true has 2 columns and y_pred has 3",
        ),
        (partial(sm.HammingLoss, multilabel=True, labels=list("abc")), (TAGS, TAGS), "labels="),
        (partial(sm.TopKAccuracy, 0), (), "k must"),
        (partial(sm.Quantile, 50), (), "q must"),
        (partial(sm.MetricAtThresholds, sm.MSE()), (), "class counts"),
    ],
)
def test_refusals_name_their_cause(make, batch, message):
    with pytest.raises(ValueError, match=message):
        make().update(*batch)


def test_tiny_weights_give_the_right_value_or_none():
    y, p, weights = [0, 1, 2, 2, 1], [0, 2, 2, 1, 1], np.array([1, 2, 3, 1, 2])
    kappa = sm.CohenKappa(weights="linear").update(y, p, weights * 1e-250).compute()
    expected = sk.cohen_kappa_score(y, p, weights="linear", sample_weight=weights)
    assert kappa == pytest.approx(expected, rel=1e-12)
    for kind in (sm.RandIndex, sm.AdjustedRandIndex, sm.FowlkesMallows):
        with pytest.warns(sm.UndefinedMetricWarning, match="too small"):
            assert math.isnan(kind().update(y, p, weights * 1e-250).compute())


@pytest.mark.parametrize("classes", [40, 3000])
@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_many_classes_that_keep_arriving(classes, dtype):
    random = np.random.default_rng(0)
    y = np.sort(random.integers(-5, classes, 200_000)).astype(dtype)
    p = np.where(random.random(len(y)) < 0.6, y, random.permutation(y))
    weights, group = random.random(len(y)), random.integers(0, 2, len(y))
    grouped = sm.Grouped(sm.F1(average=None, ignore_index=7))
    for rows in np.split(np.arange(len(y)), [50, 100, 20_000, 40_000]):
        grouped.update(y[rows], p[rows], sample_weight=weights[rows], group=group[rows])
    kept, labels = (y != 7) & (group == 1), np.setdiff1d(np.r_[y, p], 7)
    expected = sk.f1_score(
        y[kept], p[kept], labels=labels, average=None, sample_weight=weights[kept]
    )
    np.testing.assert_allclose(grouped.compute()[1], expected, 1e-10)


def test_long_strided_columns():
    table = np.random.default_rng(0).random((300_000, 3))[::-1]
    y, p, weights = table.T
    report = sm.Collection([sm.MSE(), sm.R2(), sm.MaxError()]).update(y, p, sample_weight=weights)
    assert report.compute() == pytest.approx(
        {
            "mse": sk.mean_squared_error(y, p, sample_weight=weights),
            "r2": sk.r2_score(y, p, sample_weight=weights),
            "max_error": sk.max_error(y, p),
        },
        rel=1e-10,
    )


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 1e-12), (np.int8, 1e-12)]
)
@pytest.mark.parametrize("margin", [0, 6, 30])
def test_log_loss_of_many_binary_logits(dtype, rtol, margin):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 150_003)
    z = (random.normal(0, 2, len(y)) + margin * (2 * y - 1)).astype(dtype)
    if dtype != np.int8:
        y[5], z[5] = 0, -np.inf
    expected = np.logaddexp(0, (1 - 2 * y) * z.astype(float)).mean()
    assert sm.LogLoss().update(y, y_logit=z).compute() == approx(expected, rel=rtol, abs=0)
    for row, bad in ((70_000, np.nan), (150_002, np.inf), (9, np.inf)):
        with pytest.raises(ValueError, match=f"in row {row}"):
            sm.LogLoss().update(y, y_logit=np.where(np.arange(len(y)) == row, bad, z))


def test_all_rows_with_labels_that_cannot_join_are_refused_together():
    with pytest.raises(ValueError, match="7 in row 2") as refusal:
        sm.F1().update([0, 1, 7, 1, 8, 9], [0, 1, 1, 1, 1, 1])
    assert refusal.value.rows.tolist() == [2, 4, 5]


def test_negligible_weights_carry_no_information():
    weights = [1e100] + [1e-300] * 4
    assert sm.MutualInfo().update([0, 0, 1, 2, 2], [0, 1, 1, 0, 2], weights).compute() == 0


def test_every_small_float16_probability():
    small = np.arange(1, 4096, dtype=np.uint16).view(np.float16)
    loss = sm.LogLoss().update(np.zeros(len(small), int), np.c_[small, 1 - small])
    assert loss.compute() == approx(-np.log(small.astype(float)).mean(), rel=1e-10)
