"""The accelerator path, on CPU and meta tensors, and on a CUDA device if there is one."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.batch import reduced
from streammetrics.execute import device_queue, devices
from tests.interrupts import interrupted_everywhere
from tests.oracles import SUBJECTS
from tests.test_laws import title

torch = pytest.importorskip("torch")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", request.param != "cpu")
    return request.param


@pytest.mark.parametrize("subject", SUBJECTS, ids=title)
@pytest.mark.parametrize("raw", [0, device_queue._RAW_BYTES])
def test_every_metric(subject, raw, device, monkeypatch):
    monkeypatch.setattr(device_queue, "_RAW_BYTES", raw)
    metric = subject.metric.copy()
    for chosen in np.array_split(np.arange(subject.size), 5):
        columns = {
            role: x if x.dtype.kind in "OU" else torch.from_numpy(x).to(device)
            for role, x in subject.rows(chosen).items()
        }
        metric.update(**columns)
        for column in columns.values():
            column[...] = column[0].clone() if torch.is_tensor(column) else column[0]  # Ours stays.
    subject.agrees(metric)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 2), st.booleans()), max_size=30),
    st.sampled_from([0, 1, -1]),
    st.sampled_from([0, 100, 10_000]),
)
def test_only_bad_batches_are_lost_however_they_are_joined(device, plan, axis, raw):
    random, good, refusals = np.random.default_rng(0), {0: [], 1: []}, ""
    loss = sm.Grouped(sm.LogLoss(class_axis=axis, normalize=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device_queue, "MOST_BATCHES", 7)
        patch.setattr(device_queue, "_RAW_BYTES", raw)
        for number, (rows, length, bad) in enumerate(plan, 1):
            y, z = random.integers(0, 3, (rows, length)), random.normal(size=(rows, length, 3))
            group = number // 9 % 2
            if rows and bad and number % 3 == 0:
                y[-1, -1] = 3
            else:
                good[group] += [*np.take_along_axis(-log_softmax(z, -1), y[..., None], -1).flat]
            y, z = (torch.tensor(x, device=device) for x in (y, np.moveaxis(z, -1, axis)))
            try:
                loss.update(y, y_logit=z, group=group)
            except ValueError as error:
                refusals += str(error)
    try:
        loss.to_bytes()
    except ValueError as error:
        refusals += str(error)
    assert loss.compute() == pytest.approx({key: sum(x) for key, x in good.items() if x}, 1e-10)
    dropped = [n for n, (rows, _, bad) in enumerate(plan, 1) if rows and bad and n % 3 == 0]
    assert f"batch {dropped[0]} " in refusals if dropped else not refusals


def test_update_never_waits_and_keeps_no_matrix():
    # Any read of a meta tensor's values raises.
    metrics = [sm.F1(average="macro"), sm.LogLoss(), sm.TopKAccuracy(5), sm.BrierScore()]
    report = sm.Grouped(sm.Collection(metrics, ignore_index=-100))
    y = torch.zeros(8, 512, dtype=torch.int64, device="meta")
    logits = torch.zeros(8, 512, 128_000, dtype=torch.bfloat16, device="meta", requires_grad=True)
    for _ in range(3):
        report.update(y, y_logit=logits, group=y, mask=y > 0)
    assert report._executor.device.queue.bytes < 3 * 64 * y.numel()


def test_a_stage_for_the_host_takes_nothing_from_a_device():
    mean = sm.Mean()
    for place in ["cpu"] * 3 + ["meta"] * 3:
        mean.update(torch.ones(4, device=place))
    assert mean._executor.device.queue.count == 3


@needs_cuda
@pytest.mark.parametrize("labels", [None, [4, 2, 0, 1, 3]])
def test_a_full_load_leaves_while_the_device_is_busy(labels):
    report = sm.Collection([sm.LogLoss(), sm.Accuracy()], labels=labels)
    y, logits = torch.arange(10, device="cuda") % 5, torch.zeros(10, 5, device="cuda")
    for spin in (0, 3 * 10**9):  # The first round loads kernels and pins memory, which wait.
        report.reset()
        torch.cuda._sleep(spin)
        for _ in range(device_queue.MOST_BATCHES + 9):
            report.update(y, y_logit=logits)
        busy = not torch.cuda.current_stream().query()
        assert report.compute() == pytest.approx({"log_loss": np.log(5), "accuracy": 0.2})
    assert busy


@needs_cuda
def test_pinned_labels_may_be_reused_at_once():
    y, logits = torch.zeros(4, dtype=torch.int64).pin_memory(), torch.eye(4, device="cuda")
    top = sm.TopKAccuracy(1)
    top.copy().update(y, y_logit=logits).compute()
    torch.cuda._sleep(10**8)
    top.update(y.copy_(torch.arange(4)), y_logit=logits)
    y.zero_()
    assert top.compute() == 1


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int64", "uint8"])
def test_ties_and_dtypes_under_the_modes_of_a_training_loop(dtype, device):
    random = np.random.default_rng(0)
    y, z = random.integers(0, 700, (4, 50)), random.integers(0, 3, (4, 50, 700))
    y[:, ::2] = z.argmax(-1)[:, ::2]
    report = sm.Collection([sm.Accuracy(), sm.TopKAccuracy(200), sm.LogLoss()])
    with torch.inference_mode(), torch.autocast(device):
        for truth, logits in zip(y, z, strict=True):
            logits = torch.tensor(logits, device=device, dtype=getattr(torch, dtype))
            report.update(torch.tensor(truth, device=device), y_logit=logits)
    y, z = y.ravel(), z.reshape(200, -1)
    top = sk.top_k_accuracy_score(y, z, k=200, labels=range(700))
    expected = [(z.argmax(1) == y).mean(), top, -log_softmax(z, 1)[range(200), y].mean()]
    assert [*report.compute().values()] == pytest.approx(expected, 1e-6)


def test_accumulate_skips_only_the_bad_rows(device):
    labels, logits = torch.zeros(2, 3, dtype=torch.int64), torch.zeros(2, 3, 4)
    labels[0, 1], logits[1, 2, 0] = 9, np.nan
    batches = [{"y_true": labels.to(device), "y_logit": logits.to(device)}] * 2
    loss = sm.accumulate(sm.LogLoss(), batches, skip_bad_rows=True)
    assert (loss.rows, loss.skipped, loss.compute()) == (8, 4, pytest.approx(np.log(4)))
    with pytest.raises(ValueError, match="batch 1 from the device"):
        sm.accumulate(sm.LogLoss(), batches)


def test_a_bad_batch_is_dropped_alone(device):
    loss = sm.LogLoss()
    for number in range(1, 6):
        logits = torch.zeros(2, 4, device=device)
        logits[1, 2] = np.nan if number == 3 else 0
        loss.update(torch.tensor([0, 9 if number == 4 else 1]), y_logit=logits)
    with pytest.raises(
        ValueError, match="batch 3 .*y_logit has nan in row 1.*batch 4 .*9 in row 1"
    ):
        loss.to_bytes()
    assert (loss.rows, loss.compute()) == (6, pytest.approx(np.log(4)))


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.7, -0.2], "-0.2"), ([0.0, 1.5, 0.0], "1.5"), ([0.5, 0.5, 0.5], "sum to 1")],
)
def test_bad_probabilities_are_not_omitted(row, message, device):
    scores = torch.tensor([row], dtype=torch.float64, device=device)
    with pytest.raises(ValueError, match=message):
        sm.LogLoss(nan_policy="omit")(torch.tensor([0]), scores)


def test_staging_is_bounded(device):
    mean = sm.Mean()
    for step in range(1000):
        mean.update(torch.tensor(float(step), device=device))
        assert (
            mean._executor.device.queue.count - mean._executor.device.queue.drained
            < device_queue.MOST_BATCHES
        )
        assert len(mean._executor.device.loads) <= devices.MOST_LOADS
    assert mean.compute() == 499.5


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 9, 128_000), -1), ((2, 21, 96, 96), 1)])
def test_tokens_and_pixels_in_place(shape, axis, dtype, on_device, device, monkeypatch):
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
    batch = (y.to(device), logits.to(device)) if on_device else (y, logits)
    report.copy().update(batch[0], y_logit=batch[1]).compute()
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        result = report.update(batch[0], y_logit=batch[1].requires_grad_()).compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    if axis == -1:  # With few classes, the columns for each row weigh as much as the logits.
        assert max(peak, *(e.cpu_memory_usage for e in profile.events())) < logits.nbytes / 2
    kept = y.numpy() != -100
    losses = -np.take_along_axis(log_softmax(wide, axis=-1), places[..., None], -1)[kept]
    expected = [losses.mean(), (wide.argmax(-1) == places)[kept].mean()]
    assert [*result.values()] == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("form", [list, lambda y: list(y.numpy()), lambda y: y[:, None]])
def test_the_truth_in_other_forms(form, device):
    y, logits = torch.arange(40) % 5, torch.randn(40, 5, dtype=torch.float64)
    loss = sm.LogLoss()
    for _ in range(2):
        loss.update(form(y), y_logit=logits.to(device))
    (run,) = loss._executor.device.queue.drain()
    assert all(tensor.numel() <= 40 for tensor in run.columns["y_logit"].features.values())
    loss._executor.device.queue.runs = [run]
    assert loss.compute() == pytest.approx(torch.nn.functional.cross_entropy(logits, y).item())


def test_single_scores_beside_a_plain_truth(device):
    y, scores, auc = [1, 1, 1, 0, 0, 0], [0.9, 0.8, 0.1, 0.2, 0.3, 0.7], sm.ROCAUC()
    for truth, score in zip(y, scores, strict=True):
        auc.update(truth, torch.tensor(score, device=device))
    assert (auc.rows, auc.compute()) == (6, pytest.approx(sk.roc_auc_score(y, scores)))


@pytest.mark.parametrize("order", [1, -1])
def test_keys_from_the_host_and_the_device_may_be_reused(order, device):
    mae, ones, keys = sm.Grouped(sm.MAE()), torch.ones(2, device=device), np.zeros(2, int)
    for key in (1, 2, 3):
        keys[:] = key
        mae.update(ones, ones * key, group=[ones.long(), keys][::order])
    assert mae.compute() == {(1, key)[::order]: key - 1 for key in (1, 2, 3)}


def test_ctrl_c_counts_no_batch_twice(device):
    mean, batches = sm.Mean(), [torch.ones(2, device=device)] * 3 + [torch.ones(2, 1).to(device)]
    for _ in interrupted_everywhere(lambda: [mean.update(x) for x in batches]):
        assert mean.rows <= 8
        mean.reset()


@pytest.fixture(scope="module")
def mesh():
    """A process group of this process alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist = torch.distributed
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.device_mesh.init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def sharded(x, mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    return distribute_tensor(x, mesh, [Shard(0)])


def reduced_later(x, mesh):
    from torch.distributed.tensor import DTensor, Partial, Replicate

    partial = DTensor.from_local(x, mesh, [Partial()])
    return partial.redistribute(mesh, [Replicate()], async_op=True).to_local()


class Tagged(torch.Tensor):
    pass


ODD_TENSORS = {  # With the words of their refusal.
    "DTensor": (sharded, "y_pred is a DTensor; pass to_local"),
    "jagged": (lambda x, _: torch.nested.as_nested_tensor([x], layout=torch.jagged), "nested"),
    "nested": (lambda x, _: torch.nested.as_nested_tensor([x]), "y_pred is a nested tensor"),
    "masked": (lambda x, _: torch.masked.masked_tensor(x, x > 0), "y_pred is a MaskedTensor"),
    "meta": (lambda x, _: x.to("meta"), "cannot be read"),
    "no such dtype": (lambda x, _: x.half().view(torch.bits16), "cannot be read"),
    "collective": (reduced_later, None),
    "sparse": (lambda x, _: x.to_sparse(), None),
    "quantized": (lambda x, _: torch.quantize_per_tensor(x, 0.5, 0, torch.quint8), None),
    "subclass": (lambda x, _: x.as_subclass(Tagged), None),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("make", "refusal"), ODD_TENSORS.values(), ids=ODD_TENSORS)
def test_an_odd_tensor_is_taken_or_refused_alone(make, refusal, on_host, mesh, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", on_host)
    mae, y, p = sm.MAE(), torch.zeros(4), torch.ones(4)
    for _ in range(100):
        mae.update(y, p)
    with pytest.raises(ValueError, match=refusal) if refusal else nullcontext():
        try:
            mae.update(y, make(p, mesh))
        finally:
            mae.update(y, p).compute()
    assert (mae.compute(), mae.rows) == (1, 404 if refusal else 408)


def test_a_batch_that_cannot_be_joined_is_lost_alone(device):
    mean, ones = sm.Mean(), torch.ones(4, device=device)
    mean.update(ones).update(ones)
    torch.vmap(lambda row: mean.update(row) and row)(ones[None])  # Its copy is void outside.
    with pytest.raises(ValueError, match="batch 3 .*cannot be read"):
        mean.update(ones).compute()
    assert mean.rows == 12


@pytest.mark.parametrize("truth", [list, torch.tensor])
def test_only_copies_to_cuda_do_not_wait(truth):
    waits = []

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, values=(), named=None):
            if function is torch.Tensor.to and values[0].is_cpu:
                waits.append(not (named or {}).get("non_blocking"))
            return function(*values, **named or {})

    with Copies():
        logits = torch.zeros(2, 3, device="meta")
        sm.LogLoss(labels=[5, 3, 4]).update(truth([3, 4]), y_logit=logits)
    assert waits and all(waits)
