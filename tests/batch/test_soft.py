"""Log loss against soft targets."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close, check_metric

random = np.random.default_rng(0)
TARGETS, LOGITS = softmax(random.normal(size=(80, 5)), axis=1), 3 * random.normal(size=(80, 5))


def as_weighted_labels(y_true, y_score=None, y_logit=None, sample_weight=1):
    """A soft target is a row for each class, weighted by its probability."""
    if y_true.ndim == 1:
        positive = expit(y_logit) if y_score is None else y_score
        y_true, y_score = np.c_[1 - y_true, y_true], np.c_[1 - positive, positive]
    y_score = softmax(y_logit, axis=1) if y_score is None else y_score
    rows, classes = y_true.shape
    labels, weights = np.tile(np.arange(classes), rows), (y_true.T * sample_weight).T.ravel()
    return sk.log_loss(labels, y_score.repeat(classes, axis=0), sample_weight=weights)


@pytest.mark.parametrize(
    "columns",
    [
        {"y_true": TARGETS, "y_logit": LOGITS},
        {"y_true": TARGETS, "y_score": softmax(LOGITS, axis=1)},
        {"y_true": np.eye(5, dtype=int)[np.arange(80) % 5], "y_logit": LOGITS},
        {"y_true": TARGETS[:, 0], "y_logit": LOGITS[:, 0]},
        {"y_true": TARGETS[:, 0].round(1), "y_score": expit(LOGITS[:, 0])},
    ],
)
def test_the_laws(columns):
    slow = ("ignores_the_number_of_threads",)
    check_metric(sm.LogLoss(), columns, as_weighted_labels, weighted=True, exempt=slow)


def test_torch_agrees():
    torch = pytest.importorskip("torch")
    losses = torch.nn.functional
    y, z = (torch.tensor(x.reshape(4, 20, 5)) for x in (TARGETS, LOGITS))
    each = losses.binary_cross_entropy_with_logits(z, y).item()
    assert_close(sm.LogLoss(elementwise=True)(y, y_logit=z), each)
    assert_close(sm.LogLoss(multilabel=True)(y, y_logit=z), each)
    y, z = y.movedim(2, 1), z.movedim(2, 1)
    assert_close(sm.LogLoss(class_axis=1)(y, y_logit=z), losses.cross_entropy(z, y).item())


def test_classes_that_are_ruled_out():
    found = sm.LogLoss()([[0.25, 0.75, 0]], y_logit=[[1, 2, -np.inf]])
    assert_close(found, -log_softmax([1, 2]) @ [0.25, 0.75])
    assert_close(sm.LogLoss()([0, 0.5], y_logit=[-np.inf, 0]), np.log(2) / 2)


@pytest.mark.parametrize(
    ("metric", "truth", "scores", "words"),
    [
        (sm.LogLoss(), [0.2, 0.9], [0, 1], "swapped"),
        (sm.LogLoss(), [[0.2, 0.8]], [[0, 1]], "swapped"),
        (sm.LogLoss(), [[0.2, 0.8]], [1], "truth comes first"),
        (sm.LogLoss(), [0.2, 2], [0.5, 0.5], r"in \[0, 1\]"),
        (sm.LogLoss(), [[1, 1]], [[0.5, 0.5]], "multilabel=True"),
        (sm.LogLoss(pos_label=0), [0.2], [0.5], "labels are"),
        (sm.LogLoss().update([-1, 1], [0.5, 0.5]), [0.2], [0.5], "after the label -1"),
        (sm.D2LogLoss(), [0.2], [0.5], "labels are"),
    ],
)
def test_refusals(metric, truth, scores, words):
    with pytest.raises(sm.InputError, match=words):
        metric.update(truth, scores)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("targets", [TARGETS, np.eye(5)[TARGETS.argmax(1)]])
def test_dense_targets_of_classes_never_pass_for_binary_rows(targets, axis):
    counts = np.arange(80) % 8 < 6
    y, z, mask = (
        np.moveaxis(x.reshape(10, 8, -1), 2, axis)
        for x in (targets * counts[:, None], LOGITS, counts)
    )
    for metric in (sm.LogLoss(), sm.Accuracy(), sm.ROCAUC(), sm.PerSample(sm.BrierScore())):
        with pytest.raises(sm.InputError, match=f"class_axis={axis} .* or elementwise=True"):
            metric.update(y, y_logit=z, mask=mask)
    of_classes = sm.LogLoss(class_axis=axis)(y, y_logit=z, mask=counts.reshape(10, 8))
    assert_close(of_classes, as_weighted_labels(targets[counts], y_logit=LOGITS[counts]))
    binary = as_weighted_labels(targets[counts].ravel(), y_logit=LOGITS[counts].ravel())
    assert_close(sm.LogLoss(elementwise=True)(y, y_logit=z, mask=mask), binary)


def test_a_first_batch_of_binary_masks_settles_what_later_ones_are():
    y, z = np.array([np.tri(4), np.eye(4)]), LOGITS[:8, :4].reshape(2, 4, 4)
    loss = sm.LogLoss().update(y[:1], y_logit=z[:1]).update(y[1:], y_logit=z[1:])
    assert_close(loss.compute(), sk.log_loss(y.ravel(), expit(z.ravel())))


@pytest.mark.parametrize("classes", [2, 16, 37])
@pytest.mark.parametrize("gap", [0, 0.1, 31.7, 300.1])
def test_small_losses_keep_their_digits_in_float32(classes, gap):
    z = np.full((3, classes), 77.7 - gap, np.float32)
    z[:, -1] = 77.7
    loss = np.log1p((classes - 1) * np.exp(float(z[0, 0]) - float(z[0, -1])))
    found = sm.LogLoss()(np.eye(classes)[[-1] * 3], y_logit=z)
    assert found == pytest.approx(loss, rel=1e-6, abs=0)


@pytest.mark.parametrize("role", ["y_logit", "y_score"])
@pytest.mark.parametrize("row", [0, 40, 79])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_row_of_classes_is_named(role, row, value):
    for spoilt in ("y_true", role):
        columns = {"y_true": TARGETS.copy(), role: softmax(LOGITS, axis=1)}
        columns[spoilt][row, slice(None) if value < 0 else -1] = value
        with pytest.raises(sm.InputError, match=f"{spoilt} has .* in row {row}"):
            sm.LogLoss().update(**columns)
