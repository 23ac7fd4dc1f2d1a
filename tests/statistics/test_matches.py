from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, hamming_loss

import streammetrics as sm

SAVED = Path(__file__).parents[1] / "states" / "accuracy-0.3.0"
ROWS = np.arange(60)
Y = ROWS % 5
P = np.where(ROWS % 3, Y, ROWS % 7)


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [
        (range(10), np.int64),
        ([-1, 1], np.int64),
        (range(-5, 50_000), np.int64),
        (range(0, 90_000, 3), np.int64),
        ([3, 10**12, -(2**63) + 1, 2**63 - 1], np.int64),
        ([2**63 - 2, 2**63 - 1], np.int64),
        (range(256), np.uint8),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_any_stream_of_integers_gives_its_accuracy_and_its_labels(classes, dtype, weighted):
    random = np.random.default_rng(0)
    y, other = random.choice(np.array(classes, dtype), (2, 150_000))
    y[:5000].sort()  # The first rows give a wrong idea of the range.
    p = np.where(random.random(len(y)) < 0.7, y, other)
    weights = random.random(len(y)) if weighted else None
    metric, start = sm.Accuracy(), 0
    for stop in (3, 5000, 5001, 140_000, len(y)):
        rows = slice(start, start := stop)
        metric.update(y[rows], p[rows], sample_weight=weights[rows] if weighted else None)
        assert metric.labels == np.union1d(y[:stop], p[:stop]).tolist()
    assert metric.compute() == pytest.approx(accuracy_score(y, p, sample_weight=weights), 1e-12)
    assert sm.from_bytes((metric + metric).to_bytes()).labels == metric.labels


@pytest.mark.parametrize("ignored", [-100, 0, 2])
def test_an_ignored_label_is_a_miss_and_no_class(ignored):
    metric = sm.Accuracy(ignore_index=ignored)
    for _ in range(2):
        metric.update([1, 3, ignored, 3], [1, ignored, 7, 3])
        assert (metric.compute(), metric.labels) == (2 / 3, [1, 3])


@pytest.mark.parametrize("wrong", [2, 4, -1, 10**6, 0.5, np.nan, "a"])
def test_a_bad_label_is_refused_by_its_row(wrong):
    metric = sm.Accuracy(labels=[0, 1, 3]).update([0, 1, 3], [0, 1, 1])
    with pytest.raises(ValueError, match=r"y_pred.*row 2"):
        metric.update([0, 1, 3], [0, 1, wrong])
    assert (metric.compute(), metric.labels) == (2 / 3, [0, 1, 3])


def test_its_state_has_no_table_of_classes():
    few, many = (sm.Grouped(sm.Accuracy()) for _ in range(2))
    labels, group = np.arange(10_000), np.arange(10_000) // 100
    few.update(labels % 2, labels % 2, group=group)
    many.update(labels % 100, labels % 100, group=group)
    assert len(many.to_bytes()) < len(few.to_bytes()) + 1000


@pytest.mark.parametrize(
    ("name", "truth", "guess", "named"),
    [
        ("alone", Y, P, {"sample_weight": 1 + ROWS % 4}),
        ("with-f1", Y, P, {}),
        ("scores", Y % 2, P / 7, {}),
        ("wrapped", Y.astype(str), P.astype(str), {"group": ROWS % 2}),
    ],
)
def test_a_state_with_counts_of_classes_opens_and_merges(name, truth, guess, named):
    def accuracy(metric):
        result = metric.overall() if "group" in named else metric.compute()
        return result["accuracy"] if name == "with-f1" else result

    old = sm.load(SAVED / f"{name}.sm")
    new = old.copy()
    new.reset()
    new.update(truth, guess, **named)
    right = truth == (guess >= 0.3 if name == "scores" else guess)
    expected = np.average(right, weights=named.get("sample_weight"))
    assert (old.compute(), old.labels) == (new.compute(), new.labels)
    assert accuracy(old) == accuracy(sm.from_bytes((old + new).to_bytes())) == expected
    assert (new + old).rows == 120


def test_an_empty_state_with_counts_of_classes_opens():
    assert sm.load(SAVED / "empty.sm").update([1, 2], [1, 1]).compute() == 0.5


@pytest.mark.parametrize("ignored", [None, 2])
def test_the_hamming_loss_of_single_labels_is_the_error_rate(ignored):
    kept = ignored != Y
    loss, rate = (
        kind(ignore_index=ignored).update(Y, P) for kind in (sm.HammingLoss, sm.ErrorRate)
    )
    assert loss.compute() == pytest.approx(hamming_loss(Y[kept], P[kept]), 1e-15)
    assert loss.interval() == rate.interval()


def test_a_hamming_loss_with_counts_of_classes_opens_and_merges():
    old = sm.load(SAVED / "hamming.sm")
    assert b"ClassCounts" in (SAVED / "hamming.sm").read_bytes()
    total = old + sm.HammingLoss().update(Y, Y)
    assert (old.compute(), total.compute()) == (hamming_loss(Y, P), hamming_loss(Y, P) / 2)
