"""Metrics of probabilities, labels and queries: wide rows, extreme weights and unclear shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

import streammetrics as sm


@given(
    st.sampled_from([2, 15, 16, 17, 250, 1100]),
    st.sampled_from([0.02, 0.5, 1.0]),
    st.sampled_from([0, 1, 9]),
    st.integers(0, 1000),
)
def test_rows_of_any_width_density_and_ties(items, density, digits, seed):
    random = np.random.default_rng(seed)
    gains = random.integers(1, 4, (7, items)) * (random.random((7, items)) < density)
    scores, flags = random.normal(size=gains.shape).round(digits), np.sign(gains)
    for metric, truth, expected in [
        (sm.NDCG(), gains, sk.ndcg_score(gains, scores)),
        (sm.NDCG(3), gains, sk.ndcg_score(gains, scores, k=3)),
        (sm.DCG(), gains - 1, sk.dcg_score(gains - 1, scores)),
        (sm.CoverageError(), flags, sk.coverage_error(flags, scores)),
        (sm.LabelRankingLoss(), flags, sk.label_ranking_loss(flags, scores)),
        (
            sm.LabelRankingAveragePrecision(),
            flags,
            sk.label_ranking_average_precision_score(flags, scores),
        ),
    ]:
        assert metric.update(truth, scores).compute() == pytest.approx(expected, 1e-10, 1e-12)
    guess = (scores > 0).astype(int)
    found = sm.ConfusionMatrix(multilabel=True).update(flags, guess).compute()
    assert np.array_equal(found, sk.multilabel_confusion_matrix(flags, guess))


def test_a_perfect_order_scores_exactly_one():
    gains = np.random.default_rng(0).integers(0, 5, (1, 900))
    for some in (gains, gains[:, :30]):
        assert sm.NDCG().update(some, some / 8).compute() == 1


_random = np.random.default_rng(0)
Y, P = _random.integers(0, 3, 200), softmax(_random.normal(size=(200, 3)), 1)
FLAGS, WEIGHTS = (_random.random((200, 3)) < 0.5).astype(int), _random.uniform(0.5, 1, 200)


@pytest.mark.parametrize("scale", [2e-300, 1e-160, 1e100])
@pytest.mark.parametrize(
    ("metric", "truth", "oracle"),
    [
        (sm.LogLoss(), Y, sk.log_loss),
        (sm.D2LogLoss(), Y, sk.d2_log_loss_score),
        (sm.BrierScore(), Y, sk.brier_score_loss),
        (sm.D2Brier(), Y, sk.d2_brier_score),
        (sm.HingeLoss(), Y, sk.hinge_loss),
        (sm.TopKAccuracy(), Y, sk.top_k_accuracy_score),
        (sm.NDCG(), FLAGS, sk.ndcg_score),
        (sm.CoverageError(), FLAGS, sk.coverage_error),
        (sm.LabelRankingLoss(), FLAGS, sk.label_ranking_loss),
        (sm.LabelRankingAveragePrecision(), FLAGS, sk.label_ranking_average_precision_score),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_the_scale_of_weights_does_not_matter(metric, truth, oracle, scale):
    found = metric.copy().update(truth, P, WEIGHTS * scale).compute()
    assert found == pytest.approx(oracle(truth, P, sample_weight=WEIGHTS), 1e-10)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("weight", [1e-300, 1e100])
def test_a_small_calibration_error_under_extreme_weights(norm, weight):
    metric = sm.ExpectedCalibrationError(norm=norm).update([0, 1], [0.5 - 2**-40] * 2, [weight] * 2)
    assert metric.compute() == pytest.approx(2**-40, rel=1e-3, abs=0)


def test_d2_brier_of_classes_far_apart_in_weight():
    metric = sm.D2Brier().update([0, 1], [0.0, 0.5], [1e100, 1e-300])
    assert metric.compute() == pytest.approx(0.75, 1e-12)


@pytest.mark.parametrize("truth", [[0, 1], [[0], [1]]])
@pytest.mark.parametrize("scores", [[0.2, 0.7], [[0.2], [0.7]], [[0.2, 0.1], [0.7, 0.1]]])
def test_one_column_is_neither_multilabel_nor_a_query(truth, scores):
    with pytest.raises(ValueError, match="y_true has one column.*no multilabel=True"):
        sm.F1(multilabel=True, average="macro").update(truth, y_score=scores)
    with pytest.raises(ValueError, match="y_true has one column.*row for each query"):
        sm.NDCG().update(np.array(truth), np.array(scores))


def test_unlike_numbers_of_columns_are_named():
    with pytest.raises(ValueError, match="y_true has 2 columns and y_score has 1"):
        sm.NDCG().update([[0, 1]], np.array([[0.5]]))
