"""The accelerator path, which is device-neutral, on CPU and meta tensors."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax

import streammetrics as sm
from streammetrics.batch import reduced
from streammetrics.core import devices
from tests.oracles import SUBJECTS
from tests.test_laws import title

torch = pytest.importorskip("torch")


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", False)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("subject", SUBJECTS, ids=title)
def test_every_metric(subject):
    metric = subject.metric.copy()
    for chosen in np.array_split(np.arange(subject.size), 5):
        columns = subject.rows(chosen)
        metric.update(
            **{r: x if x.dtype.kind in "OU" else torch.from_numpy(x) for r, x in columns.items()}
        )
        for column in columns.values():
            column[...] = column[:1]  # What waits must be a copy.
    subject.agrees(metric)


def test_update_never_waits_and_keeps_no_matrix():
    # Any read of a meta tensor's values raises.
    metrics = [sm.F1(average="macro"), sm.LogLoss(), sm.TopKAccuracy(5), sm.BrierScore()]
    report = sm.Grouped(sm.Collection(metrics, ignore_index=-100))
    y = torch.zeros(8, 512, dtype=torch.int64, device="meta")
    logits = torch.zeros(8, 512, 128_000, dtype=torch.bfloat16, device="meta", requires_grad=True)
    for _ in range(3):
        report.update(y, y_logit=logits, group=y, mask=y > 0)
    assert report._state._waiting.bytes < 3 * 64 * y.numel()


@pytest.mark.usefixtures("device")
def test_accumulate_skips_only_the_bad_rows():
    labels, logits = torch.zeros(2, 3, dtype=torch.int64), torch.zeros(2, 3, 4)
    labels[0, 1], logits[1, 2, 0] = 9, np.nan
    batches = [{"y_true": labels, "y_logit": logits}] * 2
    loss = sm.accumulate(sm.LogLoss(), batches, skip_bad_rows=True)
    assert (loss.rows, loss.skipped, loss.compute()) == (8, 4, pytest.approx(np.log(4)))
    with pytest.raises(ValueError, match="batch 1 from the device"):
        sm.accumulate(sm.LogLoss(), batches)


@pytest.mark.usefixtures("device")
def test_a_bad_batch_is_dropped_alone():
    loss = sm.LogLoss()
    for number in range(1, 6):
        logits = torch.zeros(2, 4)
        logits[1, 2] = np.nan if number == 3 else 0
        loss.update(torch.tensor([0, 9 if number == 4 else 1]), y_logit=logits)
    with pytest.raises(
        ValueError, match="batch 3 .*y_logit has nan in row 1.*batch 4 .*9 in row 1"
    ):
        loss.to_bytes()
    assert (loss.rows, loss.compute()) == (6, pytest.approx(np.log(4)))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.7, -0.2], "-0.2"), ([0.0, 1.5, 0.0], "1.5"), ([0.5, 0.5, 0.5], "sum to 1")],
)
def test_bad_probabilities_are_not_omitted(row, message):
    with pytest.raises(ValueError, match=message):
        sm.LogLoss(nan_policy="omit")(torch.tensor([0]), torch.tensor([row]).double())


@pytest.mark.usefixtures("device")
def test_staging_is_bounded():
    mean = sm.Mean()
    for step in range(1000):
        mean.update(torch.tensor(float(step)))
        assert len(mean._state._waiting.batches) < devices.MOST_BATCHES
    assert mean.compute() == 499.5


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 9, 128_000), -1), ((2, 21, 96, 96), 1)])
def test_tokens_and_pixels_in_place(shape, axis, dtype, on_device, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", not on_device)
    monkeypatch.setattr(reduced, "_CELLS_AT_ONCE", 100_000)
    logits = (3 * torch.randn(shape, generator=torch.manual_seed(0))).to(getattr(torch, dtype))
    logits.view(-1)[:4] = torch.tensor([-np.inf, 1e-6, -0.0, -1e-7])
    labels = list(range(shape[axis], 0, -1)) if axis == 1 else None
    wide = logits.double().movedim(axis, -1).numpy()
    places = np.random.default_rng(0).integers(1, shape[axis], wide.shape[:-1])
    y = torch.tensor(places if labels is None else shape[axis] - places)
    y[:, 1] = -100
    metrics = [sm.LogLoss(), sm.Accuracy()]
    report = sm.Collection(metrics, class_axis=axis, ignore_index=-100, labels=labels)
    report.copy().update(y, y_logit=logits).compute()
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        result = report.update(y, y_logit=logits.requires_grad_()).compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    if axis == -1:  # With few classes, the columns for each row weigh as much as the logits.
        assert max(peak, *(e.cpu_memory_usage for e in profile.events())) < logits.nbytes / 2
    kept = y.numpy() != -100
    losses = -np.take_along_axis(log_softmax(wide, axis=-1), places[..., None], -1)[kept]
    expected = [losses.mean(), (wide.argmax(-1) == places)[kept].mean()]
    assert [*result.values()] == pytest.approx(expected, 1e-6)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("form", [list, lambda y: list(y.numpy()), lambda y: y[:, None]])
def test_the_truth_in_other_forms(form):
    y, logits = torch.arange(40) % 5, torch.randn(40, 5, dtype=torch.float64)
    loss = sm.LogLoss().update(form(y), y_logit=logits)
    assert all(tensor.numel() <= 40 for tensor in loss._state._waiting.tensors)
    assert loss.compute() == pytest.approx(torch.nn.functional.cross_entropy(logits, y).item())
