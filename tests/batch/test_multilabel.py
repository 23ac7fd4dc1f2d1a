"""Multilabel truth with cells that are not known, and in sparse matrices."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

random = np.random.default_rng(0)
TRUTH, GUESS, HOLES = (random.random((3, 120, 4)) < 0.3).astype(int)
HOLES[5] = 1
HOLED = np.where(HOLES, -1, TRUTH)
KNOWN = HOLES == 0
SCORES = np.round(0.2 * TRUTH + 0.8 * random.random(TRUTH.shape), 2).clip(0.01, 0.99)
WEIGHTS = random.integers(0, 4, 120)
FORMS = [np.array, sparse.csr_array, sparse.coo_matrix, sparse.csc_array]


def by_label(oracle, predictions, weights, **options):
    return np.array(
        [
            oracle(TRUTH[k, j], predictions[k, j], sample_weight=weights[k], **options)
            for j, k in enumerate(KNOWN.T)
        ]
    )


@pytest.mark.parametrize("guess", FORMS[:2])
@pytest.mark.parametrize("truth", FORMS)
@pytest.mark.parametrize("weighted", [False, True])
def test_counts_leave_out_ignored_cells(truth, guess, weighted):
    members = [sm.ConfusionMatrix(), sm.HammingLoss(), sm.Accuracy()]
    members += [sm.Specificity(average="samples", zero_division=0)]
    metric = sm.Grouped(sm.Collection(members, multilabel=True, ignore_index=-1))
    weights, group = (WEIGHTS, np.arange(120) % 3) if weighted else (np.ones(120), 0)
    metric.update(truth(HOLED), guess(GUESS), weights if weighted else None, group=group)
    wrong, negatives = (TRUTH != GUESS) & KNOWN, HOLED == 0
    rows = weights * KNOWN.any(axis=1)
    specific = (negatives & ~wrong).sum(axis=1) / negatives.sum(axis=1).clip(1)
    expected = {
        "confusion_matrix": by_label(sk.confusion_matrix, GUESS, weights),
        "hamming_loss": np.average(wrong, weights=weights[:, None] * KNOWN),
        "accuracy": np.average(~wrong.any(axis=1), weights=rows),
        "specificity": np.average(specific, weights=rows),
    }
    assert_close(metric.overall(), expected)
    assert metric.rows == KNOWN.any(axis=1).sum()


@pytest.mark.parametrize("truth", FORMS[:2])
@pytest.mark.parametrize("role", ["y_score", "y_logit"])
def test_scores_leave_out_ignored_cells(truth, role):
    members = [sm.ROCAUC(average=None), sm.AveragePrecision(), sm.LogLoss(), sm.BrierScore()]
    metric = sm.Grouped(sm.Collection(members, multilabel=True, ignore_index=-1))
    given = SCORES if role == "y_score" else np.log(SCORES / (1 - SCORES))
    for rows in np.array_split(np.arange(120), 100):
        columns = {role: given[rows], "sample_weight": WEIGHTS[rows], "group": rows % 3}
        metric.update(truth(HOLED[rows]), **columns)
    cells = {"sample_weight": (WEIGHTS[:, None] * KNOWN)[KNOWN]}
    expected = {
        "roc_auc": by_label(sk.roc_auc_score, SCORES, WEIGHTS),
        "average_precision": by_label(sk.average_precision_score, SCORES, WEIGHTS).mean(),
        "log_loss": sk.log_loss(TRUTH[KNOWN], SCORES[KNOWN], **cells),
        "brier_score": sk.brier_score_loss(TRUTH[KNOWN], SCORES[KNOWN], **cells),
    }
    assert_close(sm.from_bytes(metric.to_bytes()).overall(), expected)


def test_many_scores_with_ignored_cells():
    scores = random.random((300_000, 2))
    truth = np.where(random.random(scores.shape) < 0.2, 9, random.random(scores.shape) < scores)
    metric = sm.ROCAUC(average=None, multilabel=True, ignore_index=9)
    low, high = metric.update(truth, scores).update(truth, scores).bounds()
    for j, known in enumerate(truth.T != 9):
        assert low[j] <= sk.roc_auc_score(truth[known, j], scores[known, j]) <= high[j]
    assert (high - low < 1e-3).all()


@pytest.mark.parametrize("kind", [sm.ROCAUC, sm.AveragePrecision, sm.Recall])
def test_a_label_that_is_never_known(kind):
    metric = kind(average=None, multilabel=True, ignore_index=-1)
    metric.update([[-1, 0], [-1, 1]], y_score=[[0.1, 0.2], [0.3, 0.9]])
    with pytest.warns(sm.UndefinedMetricWarning):
        assert sm.from_bytes(metric.to_bytes()).compute()[1] == 1


def test_torchmetrics_agrees():
    torch, theirs = map(pytest.importorskip, ["torch", "torchmetrics.functional.classification"])
    scores, truth = torch.tensor(SCORES + 1e-3), torch.tensor(HOLED)
    oracles = {sm.F1: theirs.multilabel_f1_score, sm.ROCAUC: theirs.multilabel_auroc}
    for kind, oracle in oracles.items():
        metric = kind(average="macro", multilabel=True, ignore_index=-1)
        expected = oracle(scores, truth, 4, average="macro", ignore_index=-1).item()
        for form in (truth, truth.to_sparse()):
            assert_close(metric(form, y_score=scores), expected, 1e-6)


def test_sparse_matrices_stay_sparse():
    truth, noise = (
        sparse.random_array((5000, 50_000), density=1e-4, rng=seed, format="csr") > 0
        for seed in (0, 1)
    )
    guess = sparse.vstack([truth[:2500], noise[2500:]])
    report = sm.Collection([sm.F1(average="micro"), sm.Accuracy()], multilabel=True)
    report.copy().update(truth[:9], guess[:9])
    tracemalloc.start()
    found = report(truth, guess)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = sk.f1_score(truth, guess, average="micro"), sk.accuracy_score(truth, guess)
    assert_close(tuple(found.values()), expected)
    assert peak < 25e6  # A byte for each cell would be ten times that.


def test_sparse_scores_and_entries_that_repeat():
    truth = sparse.csr_array(([1, 0, 0, 1], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    scores = sparse.csr_array([[0, 0.2, 0.7], [0.6, 0.5, 0]])
    assert sm.F1(average="micro", multilabel=True)(truth, y_score=scores) == 0.8
    assert truth.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("form", FORMS[:2])
def test_bad_cells_are_refused_by_row(form):
    truth, metric = TRUTH.astype(float), sm.Accuracy(multilabel=True, ignore_index=-1)
    truth[7, 2] = 2
    with pytest.raises(sm.InputError, match=r"y_true has 2\.0 in row 7"):
        metric.update(form(truth), form(GUESS), mask=np.arange(120) > 2)
    truth[7, 2] = np.nan
    omitting = sm.Accuracy(multilabel=True, nan_policy="omit").update(form(truth), form(GUESS))
    assert (omitting.rows, omitting.skipped) == (119, 1)
    with pytest.raises(sm.InputError, match="multilabel=True"):
        sm.Accuracy().update(form(TRUTH), form(GUESS))


def test_settings_that_cannot_ignore_cells():
    with pytest.raises(ValueError, match="neither 0 nor 1"):
        sm.Accuracy(multilabel=True, ignore_index=0)
    with pytest.raises(ValueError, match="every label of a row"):
        sm.ROCAUC(multilabel=True, ignore_index=-1, average="samples")
