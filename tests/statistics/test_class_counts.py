import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from tests.states.fuzz import not_refused

LONG = 70_000


def noisy(classes, rows, seed=0):
    random = np.random.default_rng(seed)
    y, other = random.choice(classes, (2, rows))
    return y, np.where(random.random(rows) < 0.7, y, other)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32, str])
@pytest.mark.parametrize("stray", [1, 2, -1])
def test_long_columns_of_two_labels_and_perhaps_a_late_third(dtype, stray):
    y, p = noisy([0, 1], LONG)
    p[-1] = stray
    columns = y.astype(dtype), p.astype(dtype)
    expected = sk.confusion_matrix(y, p != 0 if dtype is bool else p)
    metric = sm.ConfusionMatrix().update(*columns).update(*columns)
    assert metric.compute().tolist() == (2 * expected).tolist()


def test_long_columns_of_one_label_admit_no_other():
    ones = np.ones(LONG, np.int64)
    metric = sm.ConfusionMatrix().update(ones, ones)
    assert (metric.compute().tolist(), metric.labels) == ([[LONG]], [1])
    with pytest.raises(ValueError, match=f"y_pred.*row {LONG - 1}"):
        sm.F1(labels=[1, 2]).update(ones, np.append(ones[1:], 0))


@pytest.mark.parametrize("ignored", [None, 0, 1])
def test_long_binary_columns_with_an_ignored_label(ignored):
    y, p = noisy([0, 1], 3 * LONG)
    kept = y != ignored
    metric = sm.Recall(average="micro", ignore_index=ignored).update(y, p)
    assert metric.compute() == np.mean(y[kept] == p[kept])


def test_a_long_column_of_scores_at_a_threshold():
    y, scores = noisy([0, 1], LONG)[0], np.random.default_rng(1).random(LONG)
    metric = sm.F1(threshold=0.3).update(y > 0, scores)
    assert metric.compute() == pytest.approx(sk.f1_score(y, scores >= 0.3), 1e-14)


@pytest.mark.parametrize(
    "workers",
    [
        [range(3000), range(3000)],
        [range(-7, 3000), range(1000, 5000), range(-7, 3000)],
        [range(0, 6000, 2), range(0, 6000, 2)],
        [[*range(3000), 10**12], range(3000), range(5)],
    ],
)
@pytest.mark.parametrize("ignored", [None, 10])
def test_many_classes_merge_and_save(workers, ignored):
    parts = [noisy(classes, 20_000, seed) for seed, classes in enumerate(workers)]
    y, p = np.concatenate(parts, axis=1)
    weights = np.random.default_rng(0).random(20_000)
    total = sm.MultilabelConfusionMatrix(ignore_index=ignored)
    for part in parts:
        worker = sm.MultilabelConfusionMatrix(ignore_index=ignored)
        saved = worker.update(*part, sample_weight=weights).to_bytes()
        total = sm.from_bytes(total.merge(sm.from_bytes(saved)).to_bytes())
        assert (worker + worker).rows and worker.to_bytes() == saved
    kept = y != ignored
    labels = [x for x in np.union1d(y[kept], p[kept]).tolist() if x != ignored]
    expected = sk.multilabel_confusion_matrix(
        y[kept], p[kept], sample_weight=np.tile(weights, len(parts))[kept], labels=labels
    )
    assert total.labels == labels
    np.testing.assert_allclose(total.compute(), expected, 1e-10, 1e-10)


def test_many_classes_in_groups_merge_and_save():
    (y, p), group = noisy(range(1000), 40_000), np.arange(40_000) % 2
    first, second, third = (sm.Grouped(sm.F1(average="macro")) for _ in range(3))
    first.update(y[:20_000], p[:20_000], group=group[:20_000])
    second.update(y[20_000:30_000], p[20_000:30_000], group=group[20_000:30_000])
    for key in (1, 0):  # Its slots are in the other order.
        third.update(y[30_000 + key :: 2], p[30_000 + key :: 2], group=key)
    total = sm.from_bytes((first + second + third).to_bytes())
    expected = {key: sk.f1_score(y[key::2], p[key::2], average="macro") for key in (0, 1)}
    assert total.compute() == pytest.approx(expected, 1e-12)
    assert total.overall() == pytest.approx(sk.f1_score(y, p, average="macro"), 1e-12)


@pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("metric", "classes"), [(sm.F1(average="macro"), 2000), (sm.MutualInfo(), 80)]
)
def test_an_altered_block_of_cells_is_refused_or_works(metric, classes):
    columns = noisy(range(classes), 30_000)
    saved = metric.copy().update(*columns).to_bytes()
    assert b'"block"' in saved
    for loaded in not_refused(saved, "statistics"):
        (loaded + loaded).update([0], [1]).compute()


@pytest.mark.parametrize("low", [0, -30_000, 2**63 - 9000, -(2**63) + 1])
def test_many_labels_with_gaps_arrive_over_several_batches(low):
    y, p = noisy(np.arange(0, 9000, 3) + low, 6000)
    metric = sm.Recall(average=None, zero_division=0)
    for stop in (2000, 4000, 6000):
        metric.update(y[stop - 2000 : stop], p[stop - 2000 : stop])
        assert metric.labels == np.union1d(y[:stop], p[:stop]).tolist()
    expected = sk.recall_score(y - low, p - low, average=None, zero_division=0)
    np.testing.assert_allclose(sm.from_bytes(metric.to_bytes()).compute(), expected, 1e-14)


@pytest.mark.parametrize("wrong", [-1, 1001, 4001])
@pytest.mark.parametrize("rows", [3000, 30_000])
def test_an_undeclared_one_among_many_labels_is_refused_by_its_row(wrong, rows):
    y, p = noisy(range(0, 4000, 2), rows)
    metric = sm.F1(average="micro", labels=np.arange(0, 4000, 2)).update(y, p)
    with pytest.raises(ValueError, match=f"y_pred has {wrong} in row {rows - 1}"):
        metric.update(y, np.append(p[:-1], wrong))
    assert metric.compute() == pytest.approx(np.mean(y == p), 1e-14)
