import gc
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm

torch = pytest.importorskip("torch")

DTYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "bool"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stride", [1, 2])
def test_any_dtype_and_stride(dtype, stride):
    y, p = (
        torch.tensor(x).repeat_interleave(stride).to(getattr(torch, dtype))[::stride]
        for x in ([0, 1, 1, 0], [0, 1, 0, 0])
    )
    report = sm.Collection([sm.MSE(), sm.Recall()])
    for _ in range(4):
        report.update(y, p)
    assert (report.compute(), report.rows) == ({"mse": 0.25, "recall": 0.5}, 16)


def test_tensors_that_change_in_kind():
    mae, y = sm.MAE(), torch.zeros(3)
    views = [torch.ones(3), torch.ones(6)[::2], torch.ones(1).expand(3), torch.ones(3).double()]
    for p in [*views, torch.ones(3, 1), torch.nn.Parameter(torch.ones(3))]:
        for _ in range(3):
            mae.update(y, torch.ones(3))
        mae.update(y, p)
    with pytest.raises(ValueError, match="shape"):
        mae.update(y, torch.ones(3)).update(y, torch.ones(3)).update(y, torch.ones(4))
    assert (mae.compute(), mae.rows) == (1, 78)


@pytest.mark.parametrize("by_dlpack", [True, False])
def test_small_tensors_are_read_as_their_values_lie(by_dlpack, monkeypatch):
    if not by_dlpack:  # As with an older torch.
        monkeypatch.setattr("streammetrics.execute.stage_tensors._link", lambda kind: False)
    torch.manual_seed(0)
    y, p, wide = torch.rand(3, 3), torch.rand(3, 3), torch.rand(6, 6)
    negated = torch.complex(p, p).conj().imag
    views = [p.T, wide[:3, :3], wide[::2, ::2], wide.view(12, 3)[5:8], p[:1].expand(3, 3), negated]
    views += [p._neg_view(), (9 * p).int(), p.half(), p.to_sparse(), p.clone().requires_grad_()]
    for view in views:
        mae = sm.MAE(multioutput="raw_values").update(y, y).update(y, y).update(y, y)
        assert mae._executor.stage.rows == 3
        expected = (y.double() - view.detach().to_dense().double()).abs().sum(0) / 12
        assert mae.update(y, view).compute() == pytest.approx(expected.numpy(), 1e-12)


def test_small_tensors_are_refused_as_large_ones_are():
    y, z = torch.tensor([0, 1]), torch.tensor([[2.0, 0.0], [1.0, 0.0]])
    accuracy = sm.Accuracy().update(y, y_logit=z).update(y, y_logit=z)
    for bad in [(y + 1, z), (y[:1], z), (y, torch.ones(2, 3)), (y, z / 0), (y[:0], z)]:
        with pytest.raises(sm.InputError):
            accuracy.update(y, y_logit=z).update(y, y_logit=z).update(bad[0], y_logit=bad[1])
    assert (accuracy.update(y[:0], y_logit=z[:0]).compute(), accuracy.rows) == (0.5, 24)


def test_no_graph_is_kept():
    auc, weight = sm.ROCAUC(), torch.ones(1, requires_grad=True)
    for _ in range(4):
        scores = torch.tensor([0.2, 0.7]) * weight
        auc.update(torch.tensor([0, 1]), scores)
    scores.sum().backward()
    reference = weakref.ref(scores)
    del scores
    gc.collect()
    assert reference() is None
    assert auc.compute() == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays(dtype, python):
    pytest.importorskip("jax")
    script = f"""
import jax.numpy as jnp, streammetrics as sm
scores = jnp.array([[0.75, 0.25], [0.5, 0.5]], "{dtype}")
report = sm.Collection([sm.Accuracy(), sm.LogLoss()]).update(jnp.array([0, 1]), scores)
print(*report.compute().values())
"""
    assert [*map(float, python("-c", script).split())] == pytest.approx([0.5, -np.log(0.375) / 2])


@pytest.mark.parametrize("wrap", [lambda metric: metric, sm.Bootstrap])
def test_a_call_returns_the_batchs_own_value(wrap):
    random = np.random.default_rng(0)
    y, scores = random.integers(0, 2, (6, 50)), random.random((6, 50))
    report = wrap(sm.Collection([sm.ROCAUC(), sm.LogLoss()]))
    report.update(y[0], scores[0]).update(y[1], scores[1]).update(y[2], scores[2])
    for batch in zip(y[3:], scores[3:], strict=True):
        expected = [sk.roc_auc_score(*batch), sk.log_loss(*batch)]
        assert [*report(*map(torch.tensor, batch)).values()] == pytest.approx(expected, 1e-10)
    with pytest.raises(ValueError, match="y_logit"):
        report(y[0], 5 * scores[0])
    assert report.compute()["roc_auc"] == pytest.approx(
        sk.roc_auc_score(y.flat, scores.flat), 1e-10
    )


def test_checkpoints():
    report, file = sm.Collection([sm.MAE()]), io.BytesIO()
    torch.save({"metrics": report.update([0, 0], [1, 3]).state_dict()}, file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["metrics"]
    report.update(0, 100).load_state_dict(saved)
    assert report.update(0, 5)["mae"].compute() == 3
    mse = sm.MSE().update(0, 1)
    with pytest.raises(ValueError, match="unlike"):
        mse.load_state_dict(saved)
    assert mse.rows == 1


def test_a_missing_extra_is_named(python):
    script = """
import sys
sys.modules["torch"] = None
try:
    import streammetrics.integrations.torch
except ImportError as error:
    print(error)
"""
    assert "[torch] extra" in python("-c", script)


def test_inside_torch_compile(python):
    assert "agreed" in python(
        "-W", "error::UserWarning", str(Path(__file__).with_name("compiled_run.py"))
    )


def test_a_warning_points_at_the_caller():
    for read in (lambda auc: auc([1], [0.5]), lambda auc: auc.compute()):
        with pytest.warns(sm.UndefinedMetricWarning) as caught:
            read(sm.ROCAUC())
        assert caught[0].filename == __file__
