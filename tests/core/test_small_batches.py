"""Small batches are staged. That must change neither results nor refusals."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.batch.arrays import to_column
from streammetrics.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ODD = [-100.0, -1.0, 2.0, 0.5, 1.5, 2.0**53, np.nan, np.inf, -np.inf]
cell = st.sampled_from([0.0, 1.0] * 12 + ODD)
METRICS = [
    sm.MSE(),
    sm.F1(),
    sm.F1(ignore_index=-100),
    sm.Accuracy(),
    sm.Accuracy(labels=[-1, 0, 1]),
    sm.MutualInfo(),
    sm.ROCAUC(),
    sm.LogLoss(nan_policy="omit"),
    sm.Collection([sm.F1(), sm.ROCAUC()]),
    sm.MSLE(),
    sm.GammaDeviance(),
    sm.D2Tweedie(power=1),
    sm.MedianAbsoluteError(),
    sm.CohenKappa(weights="linear"),
    sm.BrierScore(),
    sm.HingeLoss(),
    sm.TopKAccuracy(1),
    sm.ExpectedCalibrationError(),
]


def outcome(metric, *batch, **columns):
    try:
        metric.update(*batch, **columns)
    except ValueError as error:
        return str(error)
    return None


@pytest.mark.parametrize("metric", METRICS, ids=repr)
@given(st.lists(st.tuples(cell, cell, cell), min_size=5, max_size=30))
def test_staging_is_invisible(metric, rows):
    staged, direct = metric.copy(), metric.copy()
    for row in rows:
        batch = [np.array([value]) for value in row]
        assert outcome(staged, *batch) == outcome(direct, *batch)
        direct = direct.copy()
    assert (staged.rows, staged.skipped) == (direct.rows, direct.skipped)
    assert_close(staged.compute(), direct.compute())


@pytest.mark.parametrize(
    "metric",
    [
        sm.HammingLoss(multilabel=True),
        sm.ROCAUC(multilabel=True),
        sm.LogLoss(multilabel=True),
        sm.NDCG(),
    ],
    ids=repr,
)
@given(st.lists(st.tuples(cell, cell, cell, cell), min_size=5, max_size=20))
def test_staging_of_label_columns_is_invisible(metric, rows):
    staged, direct = metric.copy(), metric.copy()
    for row in rows:
        batch = np.reshape(row, (2, 1, 2))
        assert outcome(staged, *batch) == outcome(direct, *batch)
        direct = direct.copy()
    assert_close(staged.compute(), direct.compute())


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (([0, 1], [[0.5, 0.5], [0.9, 0.9]]), "sum to 1"),
        (([0, 2], [[0.5, 0.5], [0.5, 0.5]]), "labels="),
        (([0, 1], [[0.5, 0.5]]), "shape"),
        (([0, 1], [[0.5, 0.25, 0.25]] * 2), "number of classes"),
    ],
)
def test_matrices_are_refused_at_once(batch, message):
    loss = sm.LogLoss()
    for _ in range(5):
        loss.update(np.array([0, 1]), np.full((2, 2), 0.5))
    with pytest.raises(ValueError, match=message):
        loss.update(*map(np.array, batch))
    assert (loss.rows, loss.compute()) == (10, pytest.approx(np.log(2)))


def test_a_masked_array_does_not_pass_as_plain():
    mse = sm.MSE(nan_policy="omit")
    for _ in range(5):
        mse.update(np.zeros(2), np.ones(2))
    mse.update(np.zeros(2), np.ma.array([1.0, 99.0], mask=[0, 1]))
    assert (mse.compute(), mse.skipped) == (1, 1)


def test_a_merge_changes_which_labels_pass():
    f1 = sm.F1()
    for _ in range(5):
        f1.update(1, 1)
    f1.merge(sm.F1().update(-1, -1))
    with pytest.raises(ValueError, match="third label"):
        f1.update(0, 0)


def test_a_long_run_of_changing_types():
    random = np.random.default_rng(0)
    y, p = random.integers(0, 100, (2, 300_000))
    mae, kinds = sm.MAE(), [np.int64, np.float32, np.float16]
    for start in range(0, len(y), 250):
        kind = kinds[start // 140_000]
        mae.update(y[start : start + 250].astype(kind), p[start : start + 250].astype(kind))
    assert (mae.rows, mae.compute()) == (len(y), sk.mean_absolute_error(y, p))


@pytest.mark.parametrize(
    ("metric", "batch"),
    [
        (sm.Accuracy(), {"y_true": [0, 2], "y_logit": [[0.5, -1, 0], [0, 0.1, 0.2]]}),
        (sm.F1(), {"y_true": [0, 1], "y_score": [0.2, 0.7]}),
        (sm.F1(pos_label="b"), {"y_true": ["a", "b"], "y_score": [0.2, 0.7]}),
        (sm.RandIndex(), {"y_true": ["a", "b"], "y_pred": [3, 4]}),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_usual_batches_are_staged(metric, batch, whole):
    metric = metric.copy()
    for _ in range(5):
        metric.update(batch | {"id": "ab"}) if whole else metric.update(**batch)
    assert len(to_column("y_true", metric._executor.stage.waiting()["y_true"]).data) == 6
    assert metric.rows == 10


MOMENTS = np.array(["2024-03-01T10", "2024-03-01T11", "2024-03-02", "NaT", "0900-01-01"], "M8[s]")
SERIES = pd.Series(MOMENTS[:2])
KEYS = {
    "a number": ("group", [1, 2, -3, 2**63]),
    "a name": ("group", ["a", "b", "c"]),
    "a step": ("time", [0, 7, 25, 2**62]),
    "a moment": ("time", list(MOMENTS)),
    "moments": ("time", [MOMENTS[:2], MOMENTS[1:3], MOMENTS[2:4], MOMENTS[:2].astype("M8[ns]")]),
    "a series": ("time", [SERIES, SERIES[::-1], SERIES.dt.tz_localize("Asia/Tokyo")]),
}


@pytest.mark.parametrize(("role", "keys"), KEYS.values(), ids=KEYS)
@given(st.lists(st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4]), max_size=20))
def test_staging_of_keys_is_invisible(role, keys, choices):
    size = 10 if isinstance(keys[0], int) else "1h"
    options = {} if size == 10 else {"tz": "Europe/Oslo"}
    wrap = sm.Grouped if role == "group" else partial(sm.Windowed, size=size, keep=3, **options)
    staged, direct = wrap(sm.MAE()), wrap(sm.MAE())
    for step, choice in enumerate([0, 0, 0, *choices]):
        batch, key = (np.zeros(2), np.array([step, 0.5])), {role: keys[choice % len(keys)]}
        assert outcome(staged, *batch, **key) == outcome(direct, *batch, **key)
        assert step != 2 or staged._executor.stage.waiting()
        direct = direct.copy()
    assert (staged.rows, staged.compute()) == (direct.rows, direct.compute())


def test_only_keys_are_spread_over_a_batch():
    mae = sm.Grouped(sm.MAE())
    for _ in range(5):
        mae.update(np.zeros(1), np.ones(1), sample_weight=2.0, group=1)
    with pytest.raises(ValueError, match="nothing broadcasts"):
        mae.update(np.zeros(3), np.ones(3), sample_weight=2.0, group=1)


@pytest.mark.parametrize("form", [lambda batch: tuple(batch.values()), dict, pd.DataFrame])
def test_a_batch_in_one_argument_is_staged_and_refused_alike(form):
    mae = sm.MAE()
    for step in range(5):
        mae.update(form({"y_true": np.zeros(2), "y_pred": np.full(2, float(step))}))
    assert mae._executor.stage.waiting()
    with pytest.raises(ValueError, match="y_pred has nan in row 1"):
        mae.update(form({"y_true": np.zeros(2), "y_pred": np.array([9, np.nan])}))
    assert (mae.rows, mae.compute()) == (10, 2)


def test_a_frame_of_one_text_column():
    frame, accuracy = pd.DataFrame({"g": list("aba")}), sm.Grouped(sm.Accuracy())
    for _ in range(4):
        accuracy.update(frame[["g"]], list("aab"), group=frame[["g"]])
    assert (accuracy.rows, accuracy.compute()) == (12, {"a": 0.5, "b": 0})


def test_a_list_of_tensors_that_require_grad():
    torch, mean = pytest.importorskip("torch"), sm.Mean()
    for grad in (True, True, True, False, False, False, True):
        mean.update([*torch.tensor([1.0, 2.0], requires_grad=grad)])
    assert (mean.rows, mean.compute()) == (14, 1.5)


@pytest.mark.parametrize("rows", [3, 200])
def test_each_column_of_a_matrix_of_keys_keeps_its_kind(rows):
    mae, y = sm.Grouped(sm.MAE()), np.ones(rows)
    for _ in range(3):
        mae.update(y, y, group=np.array([["a", 1]] * rows, object))
    with pytest.raises(ValueError, match="was numbers and is now text"):
        mae.update(y, y, group=np.array([["a", "a"]] * rows, object))
    assert mae.rows == 3 * rows


def tokens(seed, shape=(3, 4)):
    random = np.random.default_rng(seed)
    return random.choice([-100, 0, 1, 2], shape), random.normal(size=(*shape, 3))


def test_batches_of_tokens_of_any_length_count_as_their_rows():
    metric = sm.Collection([sm.LogLoss(ignore_index=-100), sm.Accuracy(ignore_index=-100)])
    batches = [tokens(k, (1 + k % 3, 1 + k % 5)) for k in range(2, 120)]
    for y, z in batches:
        metric.update(y, y_logit=z)
    y, z = (np.concatenate([x[k].reshape(x[0].size, -1) for x in batches]) for k in (0, 1))
    y, odds = y[y >= 0], np.exp(z[y[:, 0] >= 0])
    loss = sk.log_loss(y, odds / odds.sum(1, keepdims=True))
    assert_close([*metric.compute().values()], [loss, sk.accuracy_score(y, odds.argmax(1))])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y, z: (y.reshape(4, 3), z), "does not fit"),
        (lambda y, z: (y.ravel(), z), "does not fit"),
        (lambda y, z: (y, z[..., :2]), "was 3 and is now 2"),
        (lambda y, z: (y * 0 + 3, z), "classes 0 to 2"),
        (lambda y, z: (y * 0, z * np.nan), "must be finite"),
    ],
)
def test_a_bad_batch_of_tokens_is_refused_at_once(change, words):
    metric, (y, z) = sm.LogLoss(ignore_index=-100), tokens(0)
    for _ in range(100):
        metric.update(y, y_logit=z)
    y, z = change(y, z)
    with pytest.raises(ValueError, match=words):
        metric.update(y, y_logit=z)


@pytest.mark.parametrize("labels", [[0, 1, 2], [-3, -2, -1], [2, 40, 9]])
def test_a_steps_own_value_follows_new_labels_and_long_batches(labels):
    random = np.random.default_rng(0)
    report = sm.Collection([sm.F1(average="macro"), sm.Accuracy()])
    for rows, pool in [*[(50, labels)] * 5, (100_000, labels), *[(50, [*labels, -4, 77])] * 5]:
        y, p = random.choice(np.array(pool, np.int8), (2, rows))
        p = np.where(random.random(rows) < 0.9, y, p)
        expected = [sk.f1_score(y, p, average="macro"), sk.accuracy_score(y, p)]
        assert [*report(y, p).values()] == pytest.approx(expected, 1e-12)
