"""The shapes that models give, against scikit-learn on the same values in a row."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

random = np.random.default_rng(0)
MASK = random.integers(0, 3, (4, 5, 6))
LOGITS = random.normal(size=(4, 3, 5, 6))
GUESS = LOGITS.argmax(axis=1)
MACRO = sk.f1_score(MASK.ravel(), GUESS.ravel(), average="macro")


@pytest.fixture(params=["numpy", "torch"])
def given(request):
    return np.array if request.param == "numpy" else pytest.importorskip("torch").tensor


@pytest.mark.parametrize("class_axis", [-1, 1])
@pytest.mark.parametrize("truth", [MASK, MASK[:, None]])
@pytest.mark.parametrize("guess", [GUESS, GUESS[:, None]])
def test_mask_against_mask(given, truth, guess, class_axis):
    metric = sm.F1(average="macro", class_axis=class_axis)
    for _ in range(4):
        metric.update(given(truth), given(guess))
    assert_close((metric.compute(), metric.rows), (MACRO, 4 * MASK.size))


def test_a_mask_with_a_channel_against_class_scores(given):
    first = sm.F1(average="macro", class_axis=1)(given(MASK[:, None]), y_logit=given(LOGITS))
    last = sm.F1(average="macro")(MASK[..., None], y_logit=np.moveaxis(LOGITS, 1, -1))
    assert_close((first, last), (MACRO, MACRO))


@pytest.mark.parametrize("class_axis", [-1, 1])
@pytest.mark.parametrize("truth", [MASK > 0, MASK[:, None] > 0])
def test_one_channel_of_logits(given, truth, class_axis):
    report = sm.Collection([sm.Dice(), sm.ROCAUC(), sm.LogLoss()], class_axis=class_axis)
    y, z = truth.ravel(), LOGITS[:, 0].ravel()
    expected = sk.f1_score(y, z >= 0), sk.roc_auc_score(y, z), sk.log_loss(y, 1 / (1 + np.exp(-z)))
    assert_close(tuple(report(given(truth), y_logit=given(LOGITS[:, :1])).values()), expected)


def test_token_ids_of_any_length(given):
    metric, pairs = sm.Accuracy(elementwise=True, ignore_index=-100), []
    for length in (7, 7, 7, 7, 1, 1, 1, 3):
        truth, guess = random.integers(0, 3, (2, 4, length))
        truth[0] = -100
        metric.update(given(truth), given(guess))
        pairs += zip(truth[1:].flat, guess[1:].flat, strict=True)
    assert_close(metric.compute(), sk.accuracy_score(*np.transpose(pairs)))
    assert metric.rows == len(pairs)


def test_images_of_any_size(given):
    report = sm.Collection([sm.MSE(), sm.R2()])
    pairs = [random.normal(size=(2, *shape)) for shape in [(2, 3, 4, 4), (1, 3, 5, 2), (2, 1, 2)]]
    for truth, guess in pairs:
        report.update(given(truth), given(guess))
    y, p = np.hstack([pair.reshape(2, -1) for pair in pairs])
    assert_close(report.compute(), {"mse": sk.mean_squared_error(y, p), "r2": sk.r2_score(y, p)})
    assert_close(sm.Mean()(given(LOGITS)), LOGITS.mean())


def test_a_named_axis_holds_outputs_or_labels():
    errors = sm.MSE(class_axis=1, multioutput="raw_values")(LOGITS, 0 * LOGITS)
    assert_close(errors, (LOGITS**2).mean(axis=(0, 2, 3)))
    truth = random.random(LOGITS.shape) < 0.4
    y, z = (np.moveaxis(x, 1, -1).reshape(-1, 3) for x in (truth, LOGITS))
    found = sm.Dice(multilabel=True, class_axis=1)(truth, y_logit=LOGITS)
    assert_close(found, sk.f1_score(y, z >= 0, average="macro"))


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 1, 1), (4, 1, 1, 1)])
def test_a_weight_mask_and_group_for_each_sample(given, shape):
    weights, kept, group = (np.reshape(x, shape) for x in ([1, 2, 5, 3], [1, 1, 0, 1], [7, 8] * 2))
    metric = sm.Grouped(sm.Accuracy(class_axis=1, ignore_index=2))
    columns = {"y_logit": LOGITS, "sample_weight": weights, "mask": kept, "group": group}
    metric.update(given(MASK), **{role: given(x) for role, x in columns.items()})
    each = np.array([1, 2, 0, 3])[:, None, None] * (MASK != 2)
    right = MASK == GUESS
    expected = {7 + k: np.average(right[k::2], weights=each[k::2]) for k in (0, 1)}
    assert_close(metric.compute(), expected)


def test_text_and_times_for_each_sample():
    metric = sm.Grouped(sm.Windowed(sm.Accuracy(), 10))
    metric.update(MASK, GUESS, group=["a", "a", "b", None], time=[0, 10, 0, 0])
    a, later, b, none = (MASK == GUESS).mean(axis=(1, 2))
    assert_close(metric.compute(), {"a": {0: a, 10: later}, "b": {0: b}, None: {0: none}})
    with pytest.raises(sm.InputError, match="'soon'"):
        sm.Windowed(sm.Accuracy(), "1d").update(MASK, GUESS, time=["2024-01-01"] * 3 + ["soon"])


@pytest.mark.parametrize("last", [1, 2, 5])
def test_a_short_batch_of_in_batch_negatives(given, last):
    def report():
        return sm.Collection([sm.Accuracy(), sm.TopKAccuracy(2), sm.LogLoss()])

    batches = [random.normal(size=(n, n)) for n in (8, 8, 8, last, last, last, last, 8)]
    metric = report()
    for logits in batches:
        metric.update(given(np.arange(len(logits))), y_logit=given(logits))
    ranks = np.hstack([(z > z.diagonal()[:, None]).sum(axis=1) for z in batches])
    losses = np.hstack([-np.log(softmax(z, axis=1).diagonal()) for z in batches])
    expected = np.mean(ranks < 1), np.mean(ranks < 2), losses.mean()
    assert_close(tuple(metric.compute().values()), expected)
    short = report().update(np.arange(3), y_logit=np.eye(3))
    assert (short + metric).rows == (metric + short).rows == len(ranks) + 3


@pytest.mark.parametrize(
    ("metric", "rows"),
    [(sm.LogLoss(), 9), (sm.BrierScore(), 3), (sm.Recall(average=None), 3)],
)
def test_classes_that_change_otherwise_are_refused(metric, rows):
    metric.update(np.arange(4), y_logit=np.eye(4))
    with pytest.raises(sm.InputError, match="was 4 and is now 3"):
        metric.update(np.arange(rows) % 3, y_logit=np.zeros((rows, 3)))


@pytest.mark.parametrize(
    ("metric", "columns", "words"),
    [
        (sm.Accuracy(), {"y_true": MASK[0], "y_pred": MASK[0]}, "elementwise=True"),
        (sm.Accuracy(), {"y_true": MASK, "y_logit": LOGITS}, "class_axis=1"),
        (sm.Accuracy(), {"y_true": MASK[:, None], "y_logit": LOGITS}, "class_axis=1"),
        (sm.Accuracy(), {"y_true": MASK, "y_pred": GUESS.swapaxes(1, 2)}, "does not fit"),
        (sm.Accuracy(), {"y_true": MASK, "y_pred": GUESS[:, :1]}, "does not fit"),
        (sm.Accuracy(), {"y_true": MASK, "y_pred": GUESS, "mask": np.ones(6)}, "4 samples"),
        (sm.Dice(class_axis=1), {"y_true": LOGITS > 0, "y_pred": LOGITS > 0}, "multilabel=True"),
        (sm.MSE(), {"y_true": LOGITS[:, :1], "y_pred": LOGITS}, "does not fit"),
        (sm.MSE(class_axis=1), {"y_true": LOGITS[:, :1], "y_pred": LOGITS}, "one axis more"),
    ],
)
def test_what_does_not_fit_is_refused(metric, columns, words):
    with pytest.raises(sm.InputError, match=words):
        metric.update(**columns)


def test_a_vocabulary_larger_than_its_batches():
    truth, guess = random.integers(0, 3000, (2, 40, 4, 50))
    guess, weights = np.where(guess % 2, truth, guess), 1 + random.random((40, 4))
    metric = sm.Grouped(sm.F1(average="macro", elementwise=True))
    for batch in zip(truth, guess, weights, strict=True):
        metric.update(*batch, group=[0, 1, 1, 0]).rows  # noqa: B018  # Reading empties the stage.
    options = {"average": "macro", "sample_weight": weights.repeat(50)}
    assert_close(metric.overall(), sk.f1_score(truth.ravel(), guess.ravel(), **options))
