"""The mean of each sample's own value."""

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

random = np.random.default_rng(0)
MASK = random.integers(0, 3, (12, 6, 7))
LOGITS = random.normal(size=(12, 3, 6, 7)) + np.moveaxis(np.eye(3)[MASK], -1, 1)
GUESS = LOGITS.argmax(axis=1)


def each(oracle, *columns, **options):
    return np.array([oracle(*map(np.ravel, x), **options) for x in zip(*columns, strict=True)])


DICE = each(sk.f1_score, MASK, GUESS, labels=[1, 2], average=None)


def test_any_split_of_the_samples():
    metric = sm.PerSample(sm.Dice(classes=[1, 2], class_axis=1))
    parts = [
        metric.copy().update(MASK[k], y_logit=LOGITS[k]) for k in np.split(np.arange(12), [1, 8])
    ]
    assert_close(sm.from_bytes(sum(parts).to_bytes()).scalars(), {"dice_per_sample": DICE.mean()})


def test_in_a_collection_by_group_with_weights():
    members = [sm.PerSample(sm.Dice(classes=[1, 2], average=None)), sm.PerSample(sm.RMSE())]
    metric = sm.Grouped(sm.Collection(members, class_names=["none", "cat", "dog"]))
    weights = np.arange(12) % 5
    metric.update(MASK, GUESS, weights, group=np.arange(12) % 2)
    errors = each(sk.root_mean_squared_error, MASK, GUESS)
    found = metric.scalars()
    for k in (0, 1):
        expected = np.average(np.c_[DICE, errors][k::2], axis=0, weights=weights[k::2])
        names = "dice_per_sample[cat]", "dice_per_sample[dog]", "rmse_per_sample"
        assert_close([found[f"{name}/{k}"] for name in names], expected)


def test_ignored_and_weighted_tokens_count_within_their_sample():
    truth, guess, weights = MASK[:, 0].copy(), GUESS[:, 0], 1 + random.random((12, 7))
    truth[3], truth[:, 5:] = -100, -100
    metric = sm.PerSample(sm.Accuracy(), elementwise=True, ignore_index=-100)
    shares = np.average((truth == guess)[:, :5], axis=1, weights=weights[:, :5])
    assert_close(metric(truth, guess, weights), np.delete(shares, 3).mean())


def test_samples_without_a_value_are_left_out():
    truth, guess = [[[0, 0]], [[1, 1]]], [[[0, 0]], [[1, 0]]]
    with pytest.warns(sm.UndefinedMetricWarning, match="some samples"):
        assert sm.PerSample(sm.Dice())(truth, guess) == 2 / 3
    assert_close(sm.PerSample(sm.Dice(zero_division=1))(truth, guess), 5 / 6)


def test_torchmetrics_agrees():
    torch, theirs = map(pytest.importorskip, ["torch", "torchmetrics.segmentation"])
    truth, guess = torch.tensor(MASK), torch.tensor(GUESS)
    truth[0], guess[0] = truth[0].clamp(max=1), guess[0].clamp(max=1)
    oracle = theirs.DiceScore(3, False, "macro", "samplewise", input_format="index")
    ours = sm.PerSample(sm.Dice(classes=[1, 2], zero_division=np.nan))
    assert_close(ours(truth, guess), oracle(guess, truth).item(), 1e-6)


def test_the_bootstrap_draws_whole_samples():
    right = random.random((200, 8, 8)) < random.random((200, 1, 1))
    metric = sm.Bootstrap(sm.PerSample(sm.Accuracy())).update(np.ones_like(right), right)
    low, high = metric.interval()
    assert high - low == pytest.approx(2 * 1.96 * right.mean(axis=(1, 2)).std() / 200**0.5, 0.25)


def test_refusals():
    with pytest.raises(sm.InputError, match="cannot split a sample"):
        sm.Grouped(sm.PerSample(sm.Accuracy())).update(MASK, GUESS, group=MASK)
    for metric in (sm.ROCAUC(), sm.ConfusionMatrix(), sm.Recall(average=None), sm.Dice):
        with pytest.raises(ValueError, match="metric must be"):
            sm.PerSample(metric)


def test_scores_in_order_with_a_threshold():
    truth, scores = MASK > 0, random.random(MASK.shape)
    expected = each(sk.f1_score, truth, scores >= 0.3).mean()
    assert_close(sm.PerSample(sm.Dice(threshold=0.3))(truth, scores), expected)
