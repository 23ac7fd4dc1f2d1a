"""What stays on a device, and that it adds up to what the host makes of the same batches."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.execute import device_queue, devices
from streammetrics.testing import assert_close

torch = pytest.importorskip("torch")
arrays = pytest.importorskip("streammetrics.device.arrays")


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", request.param != "cpu")
    return request.param


@pytest.fixture
def sent(device, monkeypatch):
    """Makes a load of every third batch. Lists the batches whose rows the host was given."""
    take, numbers = devices.DeviceExecutor._take, set()

    def taking(executor, run, form):
        numbers.update(range(run.first, run.first + max(len(run.lengths), 1)))
        take(executor, run, form)

    monkeypatch.setattr(devices.DeviceExecutor, "_take", taking)
    monkeypatch.setattr(device_queue, "MOST_BATCHES", 3)
    return numbers


def fed(metric, batches, device):
    """The metric after these batches as tensors, and a copy after the same as arrays."""
    twin = metric.copy()
    for batch in batches:
        twin.update(**batch)
        metric.update(**{role: torch.tensor(x, device=device) for role, x in batch.items()})
    return metric, twin


def padded(random, y):
    return np.where(random.random(y.shape) < 0.2, -100, y)


def holed(random, x):
    return np.where(random.random(x.shape) < 0.2, np.nan, x)


def pixels(r, b):
    return {"y_true": r.integers(0, 4, (b, 5, 6)), "y_logit": r.normal(size=(b, 4, 5, 6))}


def masks(r, b):
    return {"y_true": r.integers(0, 4, (b, 5, 6)), "y_pred": r.integers(0, 4, (b, 5, 6))}


def channel(r, b):
    return {"y_true": r.random((b, 1, 5, 6)) < 0.4, "y_logit": r.normal(size=(b, 1, 5, 6))}


def images(r, b):
    return {"y_true": r.normal(size=(b, 3, 5, b)), "y_pred": r.normal(size=(b, 3, 5, b))}


def tokens(r, b):
    return {
        "y_true": padded(r, r.integers(0, 90, (4, 9 * b))),
        "y_pred": r.integers(0, 90, (4, 9 * b)),
    }


def cells(r, b):
    return {"y_true": padded(r, r.integers(0, 2, (9 * b, 3))), "y_score": r.random((9 * b, 3))}


def soft(r, b):
    return {"y_true": r.random(9 * b), "y_logit": r.normal(size=9 * b)}


def smoothed(r, b):
    return {"y_true": r.dirichlet([1] * 4, b), "y_logit": r.normal(size=(b, 4))}


def missing(r, b):
    columns = {"y_true": r.normal(size=9 * b), "y_pred": r.normal(size=9 * b)}
    columns["sample_weight"] = r.integers(0, 3, 9 * b)
    return {role: holed(r, x) for role, x in columns.items()}


def by_sample(make):
    return lambda r, b: make(r, b) | {"group": r.integers(0, 3, b), "sample_weight": r.random(b)}


f1 = sm.F1(average="macro", class_axis=1)
rates = [sm.F1(average="macro"), sm.F1(average="samples"), sm.Accuracy(), sm.LogLoss()]
dice = sm.PerSample(sm.Dice(classes=[1, 2], average="macro", class_axis=1))
SHAPES = {
    "pixels": (f1, pixels),
    "a channel of labels": (
        f1,
        lambda r, b: (x := pixels(r, b)) | {"y_true": x["y_true"][:, None]},
    ),
    "masks": (sm.ConfusionMatrix(), masks),
    "one channel": (sm.Collection([sm.Dice(), sm.LogLoss()]), channel),
    "images": (sm.Collection([sm.MSE(), sm.R2()]), images),
    "tokens": (sm.Accuracy(elementwise=True, ignore_index=-100), tokens),
    "keys and weights of samples": (sm.Grouped(f1), by_sample(pixels)),
    "ignored cells": (
        sm.Collection(dict(zip("abcd", rates, strict=True)), multilabel=True, ignore_index=-100),
        cells,
    ),
    "soft targets": (sm.LogLoss(), soft),
    "smoothed labels": (sm.LogLoss(), smoothed),
    "omitted rows": (sm.Collection([sm.MAE(), sm.Pearson()], nan_policy="omit"), missing),
    "each sample": (dice, pixels),
    "each image": (sm.PerSample(sm.RMSE()), images),
    "each sample by group": (sm.Grouped(dice), by_sample(pixels)),
    "running": (sm.Running(f1, batches=4), pixels),
    "running by group": (sm.Running(sm.Grouped(dice), batches=4), by_sample(pixels)),
}


@pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
@pytest.mark.parametrize("float64", [True, False])
@pytest.mark.parametrize(("metric", "make"), SHAPES.values(), ids=SHAPES)
def test_the_shapes_of_models_stay_on_the_device(metric, make, float64, sent, device, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", set() if float64 else {device})
    random = np.random.default_rng(0)
    batches = [make(random, size) for size in (4, 4, 4, 3, 2, 2, 4, 3, 3)]
    ours, theirs = fed(metric.copy(), batches, device)
    assert_close(ours.compute(), theirs.compute())
    assert (ours.rows, ours.skipped, sent) == (theirs.rows, theirs.skipped, {1})
    assert_close(sm.from_bytes(ours.to_bytes()).compute(), theirs.compute())


def test_new_labels_and_groups_cost_only_their_load(sent, device):
    y = np.arange(6) % 3
    batches = [{"y_true": y, "y_pred": y[::-1].copy(), "group": y % 2} for _ in range(16)]
    for batch in batches[4:]:
        batch |= {"y_true": y * 500, "group": y * 10**9}
    ours, theirs = fed(sm.Grouped(sm.Recall(average="macro", zero_division=0)), batches, device)
    assert (ours.compute(), sent) == (theirs.compute(), {1, 5, 6, 7})


@pytest.mark.parametrize(
    ("metric", "change", "cause"),
    [
        (sm.F1(), {"y_true": [0, 2]}, "y_true has 2 in row 1: it is a third label"),
        (sm.F1(), {"y_score": [0.5, 1.5]}, "y_score has 1.5 in row 1: scores outside"),
        (sm.F1(), {"mask": [1, 2]}, "mask has 2.0 in row 1"),
        (sm.LogLoss(), {"y_true": [-100, 1]}, "set ignore_index=-100"),
        (sm.LogLoss(), {"sample_weight": [-1, 1]}, "weights must not be negative"),
        (sm.Running(sm.BrierScore()), {"y_score": [0.5, np.nan]}, "y_score has nan in row 1"),
    ],
)
def test_a_bad_batch_in_a_shard_is_reported_with_its_cause(metric, change, cause, sent, device):
    good = {"y_true": [0, 1], "y_score": [0.25, 0.75], "mask": [1, 1], "sample_weight": [1, 1]}
    for number in range(1, 12):
        batch = good | change if number == 6 else good
        metric.update(**{role: torch.tensor(x, device=device) for role, x in batch.items()})
    with pytest.raises(ValueError, match=f"^batch 6 from the device was dropped: .*{cause}"):
        metric.compute()
    assert (metric.rows, sent) == (20, {1, 5, 6, 7})


class Shortfall(sm.Statistic):
    key = "shortfall"
    inputs = {"y_true": sm.Domain(), "y_pred": sm.Domain(), "price": sm.Domain(low=0)}

    def term(self, y_true, y_pred, price):
        short = np.maximum(y_true - y_pred, 0)
        short *= price
        return short, np.where(y_true > y_pred, np.log1p(short), -1) ** 2

    def check(self, y_true, y_pred, price):
        yield "price", price < 100, "it must be below 100"


class Tenths(sm.Statistic):
    key = "tenths"
    inputs = Shortfall.inputs

    def keys(self, y_true, y_pred, price):
        return np.floor(price * 10), y_true > y_pred


class Interpolated(sm.Statistic):
    key = "interpolated"
    inputs = Shortfall.inputs

    def term(self, y_true, y_pred, price):
        return np.interp(price, [0, 1], [5, 7])


class Own(sm.Metric):
    kind: str = ""

    def statistics(self):
        return (globals()[self.kind](),)

    def formula(self, found):
        return found if isinstance(found, dict) else found.total


@pytest.mark.parametrize("float64", [True, False])
@pytest.mark.parametrize("kind", ["Shortfall", "Tenths", "Interpolated"])
def test_a_statistic_of_ones_own(kind, float64, sent, device, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", set() if float64 else {device})
    columns = np.random.default_rng(0).random((7, 3, 50), np.float32)
    batches = [dict(zip(Shortfall.inputs, x, strict=True)) for x in columns]
    ours, theirs = fed(Own(kind=kind), batches, device)
    assert_close(ours.compute(), theirs.compute())
    assert sent == (
        set(range(1, 8)) if kind == "Interpolated" else {1}
    )  # A device has no `interp`.
    y = torch.ones(50, device=device)
    with pytest.raises(ValueError, match="price has"):
        ours.update(y, y, price=y * (100 if kind == "Shortfall" else -1)).compute()


@pytest.mark.parametrize("float64", [True, False])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_sums_keep_their_digits_in_any_mode(scale, float64, sent, device, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", set() if float64 else {device})
    random = np.random.default_rng(0)
    y = ((1e5 + random.normal(size=(10, 4096))) * scale).astype(np.float32)
    p = (y + random.normal(size=y.shape) * scale).astype(np.float32)
    report = sm.Collection([sm.MSE(), sm.R2(), sm.MaxError()])
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast(device):
            for pair in zip(y, p, strict=True):
                report.update(*(torch.tensor(x, device=device) for x in pair))
            found = tuple(report.compute().values())
    finally:
        torch.use_deterministic_algorithms(False)
    y, p = y.ravel().astype(float), p.ravel().astype(float)
    expected = sk.mean_squared_error(y, p), sk.r2_score(y, p), sk.max_error(y, p)
    assert found == pytest.approx(expected, rel=1e-10, abs=0)
    assert sent == {1} or (scale != 1 and not float64)


def test_counts_are_exact_past_the_integers_of_float32(sent, device, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", {device})
    matrix, y = sm.ConfusionMatrix(), torch.ones(2**20 + 1, dtype=torch.uint8, device=device)
    for rows in (y[:1], *[y] * 17):
        matrix.update(rows, rows)
    assert (matrix.compute().tolist(), sent) == ([[17 * len(y) + 1]], {1})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.7])
def test_a_threshold_is_not_rounded_to_the_scores(threshold, dtype, sent, device):
    scores = torch.tensor([threshold, 1], dtype=getattr(torch, dtype), device=device)
    recall = sm.Recall(threshold=threshold)
    for _ in range(4):
        recall.update(torch.ones(2, device=device), y_score=scores)
    assert (recall.compute(), sent) == (1 if scores[0].item() >= threshold else 0.5, {1})


def test_a_large_step_sends_only_its_totals(device, monkeypatch):
    y, z = torch.arange(9000, device=device) % 5, torch.randn(9000, 5, device=device)
    f1 = sm.F1(average="macro")
    f1(y.flip(0), y_logit=z)
    monkeypatch.setattr(f1._executor, "add", None)
    assert f1(y, y_logit=z) == pytest.approx(
        sk.f1_score(y.cpu(), z.argmax(1).cpu(), average="macro")
    )
    assert f1.rows == 18_000


def test_the_trace_of_an_update_has_no_wait_and_sends_little():
    pytest.importorskip("torchmetrics")
    from benchmarks.device_trace import traced

    y = torch.zeros(8, 512, 512, dtype=torch.int64, device="meta")
    logits = torch.zeros(8, 21, 512, 512, device="meta")
    for metric in (f1.copy(), dice.copy(), sm.Running(f1)):
        update = lambda y, z, metric=metric: metric.update(y, y_logit=z)  # noqa: E731
        _, read, sent, waits = traced(update, [(y, logits)], 4)
        assert (waits, sent < 64_000, read < 3 * logits.nbytes) == (0, True, True)


@pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
@pytest.mark.parametrize("wrap", [lambda m: sm.Grouped(m, edges=[1, 3]), sm.Bootstrap])
def test_other_wrappers_are_left_to_the_host(wrap, sent, device):
    batch = {"values": np.arange(6.0)} | ({} if wrap is sm.Bootstrap else {"group": np.arange(6)})
    ours, theirs = fed(wrap(sm.Mean()), [batch] * 5, device)
    assert (ours.compute(), sent) == (theirs.compute(), {1, 2, 3, 4, 5})


@pytest.mark.filterwarnings("ignore:12 rows came too late")
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("options", [{}, {"step": 2}, {"keep": 2}, {"keep": 2, "step": 2}])
@pytest.mark.parametrize("late", [False, True])
def test_windows_of_steps_stay_on_the_device(late, options, grouped, sent, device):
    random, inner = np.random.default_rng(0), sm.Collection([sm.MSE(), sm.R2()])
    ours = sm.Windowed(sm.Grouped(inner) if grouped else inner, size=4, **options)
    theirs = ours.copy()
    for step in (*range(-3, 14), 0 if late else 13, 30, 31, 32):
        batch = dict(zip(("y_true", "y_pred"), random.normal(size=(2, 12)), strict=True))
        batch |= {"group": np.arange(12) % 3} if grouped else {}
        theirs.update(**batch, time=step)
        ours.update(**{k: torch.tensor(x, device=device) for k, x in batch.items()}, time=step)
    assert ours.scalars() == pytest.approx(theirs.scalars(), rel=1e-10)
    assert (ours.rows, ours.late) == (theirs.rows, theirs.late)
    assert sent == ({1, 17, 18, 19} if ours.late else {1})


MEMBERS = [
    lambda: sm.F1(average="macro"),
    lambda: sm.Recall(average=None),
    lambda: sm.Precision(),
    lambda: sm.Accuracy(threshold=0.25),
    lambda: sm.ConfusionMatrix(),
    lambda: sm.LogLoss(),
    lambda: sm.BrierScore(),
    lambda: sm.TopKAccuracy(1),
    lambda: sm.HingeLoss(),
    lambda: sm.ExpectedCalibrationError(),
    lambda: sm.CohenKappa(weights="linear"),
]


@pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2**32))
def test_any_settings_take_and_drop_what_the_host_does(sent, device, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    labels = pick([0, 1], [0, 1], [1, -1], [7, 3], [0, 1, 2], [0, 1, 2], [9, 4, 6])
    options = {"nan_policy": pick("raise", "omit"), "ignore_index": pick(None, -100)}
    options["labels"] = labels if labels != sorted(labels) or pick(True, False) else None
    members = [MEMBERS[k]() for k in random.choice(len(MEMBERS), pick(1, 2), replace=False)]
    ours, extras = sm.Collection(members, **options), pick([], ["mask"], ["sample_weight"])
    role, theirs, dropped = pick("y_score", "y_logit"), ours.copy(), 0
    width = pick(1, 2) if len(labels) == 2 else 3
    for number in range(8):
        scores = random.dirichlet([1] * max(width, 2), 6)[:, :width].round(pick(2, 9))
        batch = {"y_true": np.resize(labels, 6) * 1.0, role: scores}
        batch |= {name: random.integers(0, 2, 6) * 1.0 for name in extras if number}
        if number and pick(True, False, False):
            pick(*batch.values()).flat[random.integers(6)] = pick(np.nan, -np.inf, -100, 2, 5)
        try:
            theirs.update(**batch).compute()
        except ValueError:
            dropped += 1
        ours.update(**{name: torch.tensor(x, device=device) for name, x in batch.items()})
    with pytest.raises(ValueError, match="from the device") if dropped else nullcontext():
        ours.to_bytes()
    assert (ours.rows, ours.skipped) == (theirs.rows, theirs.skipped)
    assert_close(ours.compute(), theirs.compute())
