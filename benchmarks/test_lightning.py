"""The time that a Lightning epoch spends in five metrics, with the constructors alone changed.

It counts their updates, their own values wherever those are computed, `compute` and `reset`. The
logger keeps Lightning's default of one step in 50.
"""

import time
from statistics import median
from unittest import mock

import lightning
import pytest
import torch
import torchmetrics.classification as tc
from lightning.pytorch.loggers import CSVLogger
from torchmetrics import MetricCollection

import streammetrics as sm
from benchmarks.harness import OURS
from streammetrics.integrations.deferred import Deferred
from streammetrics.integrations.torchmetrics import TorchMetric

STEPS, ROWS, CLASSES, EPOCHS = 300, 256, 10, 3


def ours():
    metrics = [sm.Accuracy(), *(x(average="macro") for x in (sm.Precision, sm.Recall, sm.F1))]
    return [TorchMetric(x, preds="y_logit") for x in (*metrics, sm.ExpectedCalibrationError(15))]


def theirs():
    options = {"num_classes": CLASSES, "validate_args": False}
    kinds = tc.MulticlassPrecision, tc.MulticlassRecall, tc.MulticlassF1Score
    metrics = [tc.MulticlassAccuracy(average="micro", **options), *(x(**options) for x in kinds)]
    return [*metrics, tc.MulticlassCalibrationError(**options)]


class Model(lightning.LightningModule):
    def __init__(self, metrics, use):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.use = torch.nn.Linear(20, CLASSES), use
        self.metrics = MetricCollection({f"metric_{i}": x for i, x in enumerate(metrics)})
        self.seconds = []
        for metric in metrics:
            metric.compute, metric.reset = self.timed(metric.compute), self.timed(metric.reset)
        self.is_timing = False

    def timed(self, function):
        def run(*arguments):
            if self.is_timing:
                return function(*arguments)
            self.is_timing, start = True, time.perf_counter()
            result = function(*arguments)
            self.seconds[-1] += time.perf_counter() - start
            self.is_timing = False
            return result

        return run

    def on_train_epoch_start(self):
        self.seconds.append(0.0)

    def training_step(self, batch):
        logits, y = self.layer(batch[0]), batch[1]
        self.timed(self.use)(self.metrics, logits, y)
        self.log_dict(self.metrics, on_step=self.use is not updating, on_epoch=True)
        return torch.nn.functional.cross_entropy(logits, y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def calling(metrics, logits, y):
    for metric in metrics.children():
        metric(logits, y)


def updating(metrics, logits, y):
    metrics.update(logits, y)  # Four of torchmetrics' five then share one state.


def reading(metrics, logits, y):
    for metric in metrics.children():
        metric(logits, y).item()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("Five metrics in a Lightning step: called and logged", calling),
        ("Five metrics in a Lightning step: updated as a MetricCollection", updating),
        ("Five metrics in a Lightning step: every value read", reading),
    ],
    ids=["calling", "updating", "reading"],
)
def test_lightning(record_property, tmp_path, name, use):
    x = torch.randn(STEPS, ROWS, 20, generator=torch.manual_seed(0))
    y = (x[..., :CLASSES] + torch.randn(STEPS, ROWS, CLASSES)).argmax(dim=-1)
    results = []
    for who, make in ((OURS, ours), ("torchmetrics", theirs)):
        model = Model(make(), use)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=EPOCHS,
            logger=CSVLogger(tmp_path),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with mock.patch.object(Deferred, "wait", model.timed(Deferred.wait)):
            trainer.fit(model, torch.utils.data.DataLoader([*zip(x, y, strict=True)], None))
        record_property("contest", (name, "", 5, who, median(model.seconds) / STEPS, None))
        results.append({key: float(value) for key, value in trainer.callback_metrics.items()})
    assert results[0] == pytest.approx(results[1], rel=1e-3)
