import json
from unittest import mock

import pytest
from sklearn import metrics as sk

import streammetrics as sm

pytest.importorskip("lightning")

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

from streammetrics.execute import devices
from streammetrics.integrations.lightning import EpochMetrics
from tests.integrations import lightning_run as run
from tests.integrations import port

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "error:the epoch's training rows",
)
ANEW = "the epoch's training rows start anew"


@pytest.fixture
def trainer(tmp_path):
    def make(*callbacks, **options):
        options = run.QUIET | {"max_epochs": 1, "default_root_dir": tmp_path} | options
        return lightning.Trainer(callbacks=[*callbacks], **options)

    return make


class Failing(run.Model):
    fails_at = 2

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            self.fails_at = None
            raise RuntimeError("out of luck")
        return super().training_step(batch)


@pytest.mark.parametrize("ranks", [1, 2])
def test_fit_resume_and_test(python, trainer, tmp_path, ranks):
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    output = python(run.__file__, str(tmp_path), str(ranks), **loopback)
    runs = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    y, p = run.LABELS.numpy(), run.SCORES.double().numpy()
    values = {"roc_auc": sk.roc_auc_score(y, p), "f1": sk.f1_score(y, p >= 0.5)}
    expected = {f"{stage}_{name}": values[name] for stage in ("val", "test") for name in values}
    expected |= {"train_log_loss": sk.log_loss(y[:48], p[:48], normalize=False), "val_rows": 61}
    assert [set(logged.pop("rows")) for logged in runs] == [{48}] * 3
    assert runs == [pytest.approx(expected, 1e-6)] * 3
    if ranks > 1:
        model = run.Model()
        metrics = EpochMetrics(train=model.seen)
        with pytest.warns(UserWarning, match=ANEW):
            trainer(metrics).fit(model, ckpt_path=tmp_path / "on_exception.ckpt")
        assert metrics.latest["train"].rows == 24


@pytest.mark.parametrize("same_trainer", [False, True])
def test_fitting_again_after_an_error(trainer, same_trainer):
    model = Failing()
    first = trainer(metrics := EpochMetrics(train=model.seen))
    with pytest.raises(RuntimeError, match="out of luck"):
        first.fit(model)
    (first if same_trainer else trainer(metrics)).fit(model)
    assert metrics.latest["train"].rows == 48


def test_one_rank_saves_its_good_rows_after_an_error(trainer, tmp_path, monkeypatch):
    class Spoilt(Failing):
        def on_train_batch_start(self, batch, number):
            if number == self.fails_at:
                self.seen.update(batch[0], batch[1] * torch.nan)

    monkeypatch.setattr(devices, "CPU_IS_HOST", False)
    model = Spoilt()
    metrics = EpochMetrics(train=model.seen)
    with pytest.warns(UserWarning, match="batch 3"), pytest.raises(RuntimeError, match="luck"):
        trainer(metrics, OnExceptionCheckpoint(tmp_path)).fit(model)
    trainer(metrics).fit(model, ckpt_path=tmp_path / "on_exception.ckpt")
    assert metrics.latest["train"].rows == 48


def half_an_epoch(trainer, folder, model, *callbacks):
    trainer(*callbacks, ModelCheckpoint(folder, every_n_train_steps=2, save_top_k=-1)).fit(model)
    return folder / run.CHECKPOINTS["middle"]


@pytest.mark.parametrize("had_one", [False, True])
def test_a_checkpoint_from_before_a_metric_was_added(trainer, tmp_path, had_one):
    model = run.Model()
    path = half_an_epoch(trainer, tmp_path, model, *[EpochMetrics(train=model.seen)] * had_one)
    model.seen = sm.Collection([sm.LogLoss(normalize=False), sm.Accuracy()])
    metrics = EpochMetrics(train=model.seen, val=model.report)
    with pytest.warns(UserWarning, match=ANEW):
        trainer(metrics).fit(model, ckpt_path=path)
    assert metrics.latest["train"].rows == 24
    with pytest.warns(UserWarning, match=ANEW):
        (logged,) = trainer(metrics).validate(model, ckpt_path=path, verbose=False)
    assert logged["val_roc_auc"] == pytest.approx(sk.roc_auc_score(run.LABELS, run.SCORES))


def test_each_callback_finds_its_rows_when_a_stage_is_added(trainer, tmp_path):
    class Two(run.Model):
        def training_step(self, batch):
            self.other.update(batch[1][:1])
            return super().training_step(batch)

    model = Two()
    model.other = sm.Mean()
    before = EpochMetrics(train=model.seen), EpochMetrics(train=model.other)
    path = half_an_epoch(trainer, tmp_path, model, *before)
    after = EpochMetrics(train=model.seen, val=model.report), EpochMetrics(train=model.other)
    trainer(*after).fit(model, ckpt_path=path)
    assert [callback.latest["train"].rows for callback in after] == [48, 4]


def test_several_ranks_without_a_process_group_are_refused(trainer):
    class Elsewhere(SingleDeviceStrategy):
        def __init__(self):
            super().__init__()
            self.world_size = 8

    model = run.Model()
    with pytest.raises(ValueError, match="8 ranks, but no process group"):
        trainer(EpochMetrics(val=model.report), strategy=Elsewhere()).validate(model)


@pytest.mark.filterwarnings("error:.*([Dd]ynamo|recompile)")
def test_a_compiled_module(trainer):
    model = run.Model()
    metrics = EpochMetrics(train=model.seen, val=model.report)
    trainer(metrics, max_epochs=2).fit(torch.compile(model, backend="eager"))
    loss = sk.log_loss(run.LABELS[:48], run.SCORES[:48].double(), normalize=False)
    assert metrics.latest["train"].compute() == pytest.approx(loss, 1e-10)
    assert metrics.latest["val"]["f1"].compute() == sk.f1_score(run.LABELS, run.SCORES >= 0.5)


def test_a_prefix(trainer):
    model = run.Model()
    for prefix, start in (("ema/{stage}/", "ema/val/"), ("best_", "best_")):
        metrics = EpochMetrics(val=model.report, prefix=prefix)
        (logged,) = trainer(metrics).validate(model, verbose=False)
        assert logged.keys() == {start + "roc_auc", start + "f1"}
    with pytest.raises(ValueError, match="same names; pass prefix='ema_{stage}_'"):
        EpochMetrics(train=model.seen, val=model.report, prefix="ema_")


@pytest.mark.parametrize("metric", [sm.F1(), sm.Collection([sm.F1()]), sm.Grouped(sm.F1())])
def test_a_bare_metric_in_log(metric):
    with pytest.raises(ValueError, match="wrap this one in .*TorchMetric.*EpochMetrics"):
        run.Model().log("f1", metric)
    assert f"{metric}" == repr(metric)


def test_only_the_steps_that_are_logged_are_computed(trainer):
    model = port.Model(port.ours)
    model.train_metrics, model.validation_step = MetricCollection([]), None
    fitting = trainer(logger=port.Lines(), log_every_n_steps=10)
    formula = sm.Accuracy.formula
    with mock.patch.object(sm.Accuracy, "formula", autospec=True, side_effect=formula) as calls:
        fitting.fit(model, DataLoader(TensorDataset(port.X, port.Y), 12))
    assert calls.call_count <= 6  # Of 32 steps: the first, the last, three between, and the epoch.
