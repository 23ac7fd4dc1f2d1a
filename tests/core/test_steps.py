"""Each call gives its own batch's result, however calls, updates, merges and reads are mixed."""

import warnings

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm


def amounts(random, rows, turn):
    return random.normal(size=(2, rows)).astype(np.float32)


def outputs(random, rows, turn):
    return random.normal(size=(2, rows, 3))


def labels(random, rows, turn):
    """New classes keep coming."""
    return random.integers(-1, 2 + turn // 20, (2, rows)) * 3


def logits(random, rows, turn):
    return random.integers(0, 12, rows), random.normal(size=(rows, 12)).round(1)


def macro_f1(y, p):
    return sk.f1_score(y, p.argmax(1) if p.ndim > 1 else p, average="macro")


def accuracy(y, p):
    return np.mean(y == (p.argmax(1) if p.ndim > 1 else p))


@pytest.mark.parametrize(
    ("metric", "make", "oracle"),
    [
        (sm.MSE(), amounts, lambda y, p: np.mean((y.astype(float) - p) ** 2)),
        (sm.MAE(multioutput="raw_values"), outputs, lambda y, p: abs(y - p).mean(0)),
        (sm.F1(average="macro"), labels, macro_f1),
        (sm.F1(average="macro"), logits, macro_f1),
        (sm.Accuracy(), labels, accuracy),
        (sm.Accuracy(), logits, accuracy),
    ],
)
def test_steps_among_other_calls(metric, make, oracle):
    random, batches = np.random.default_rng(0), []
    for turn in range(120):
        batches.append(batch := tuple(make(random, random.choice([1, 7, 7, 7, 3000]), turn)))
        match random.choice(["step"] * 12 + ["update", "merge", "read"]):
            case "update":
                metric.update(*batch)
            case "merge":
                metric.merge(metric.copy().reset().update(*batch))
            case action:
                np.testing.assert_allclose(metric(*batch), oracle(*batch), 1e-10)
                assert action == "step" or metric.rows == sum(len(y) for y, _ in batches)
    whole = map(np.concatenate, zip(*batches, strict=True))
    np.testing.assert_allclose(metric.compute(), oracle(*whole), 1e-10)


def test_a_step_has_an_entry_for_each_class_so_far():
    metric, few = sm.Recall(average=None, zero_division=0), np.array([0, 1])
    for _ in range(4):
        assert metric(few, few).tolist() == [1, 1]
    metric.update(few + 1, few + 1)
    assert metric(few, few).tolist() == [1, 1, 0]
    assert metric(few + 4, few + 4).tolist() == [0, 0, 0, 1, 1]


def test_bad_and_empty_steps_are_as_ever():
    metric, good = sm.MAE(), np.array([1.0, 3.0])
    assert [metric(good, 0 * good) for _ in range(4)] == [2] * 4
    with pytest.raises(ValueError, match="row 1"):
        metric(good, np.array([0, np.nan]))
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(metric(good[:0], good[:0]))
    assert (metric(good, good), metric.rows, metric.compute()) == (0, 10, 1.6)
