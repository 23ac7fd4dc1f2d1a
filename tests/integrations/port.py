"""One Lightning module, trained with torchmetrics' constructors and with ours."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import Logger
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics import classification as tc

import streammetrics as sm
from streammetrics.integrations.torchmetrics import TorchMetric

X = torch.randn(384, 4, generator=torch.manual_seed(0))
Y = (X[:, :3] + torch.randn(384, 3)).argmax(dim=1)


def theirs():
    members = [tc.MulticlassF1Score(3), tc.MulticlassAUROC(3), tc.MulticlassCalibrationError(3)]
    return tc.MulticlassAccuracy(3, average="micro"), MeanMetric(), members


def ours():
    members = {
        "MulticlassF1Score": sm.F1(average="macro"),
        "MulticlassAUROC": sm.ROCAUC(multi_class="ovr"),
        "MulticlassCalibrationError": sm.ExpectedCalibrationError(15),
    }
    members = [TorchMetric(x, preds="y_logit", name=name) for name, x in members.items()]
    return TorchMetric(sm.Accuracy(), preds="y_logit"), TorchMetric(sm.Mean()), members


class Model(lightning.LightningModule):
    # torch 2.13 fails to trace this method, whatever is logged.
    log = torch.compiler.disable(lightning.LightningModule.log)

    def __init__(self, constructors):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 3)
        self.accuracy, self.loss, members = constructors()
        self.train_metrics = MetricCollection(members, prefix="train_")
        self.val_metrics = self.train_metrics.clone(prefix="val_")

    def training_step(self, batch):
        logits, y = self.layer(batch[0]), batch[1]
        loss = torch.nn.functional.cross_entropy(logits, y)
        self.accuracy(logits, y)
        self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
        self.loss(loss, weight=len(y))
        self.log("loss", self.loss, prog_bar=True)
        self.log_dict(self.train_metrics(logits, y))
        return loss

    def on_train_epoch_end(self):
        values = {f"{name}_epoch": x for name, x in self.train_metrics.compute().items()}
        self.log_dict(values, sync_dist=True)
        self.train_metrics.reset()

    def validation_step(self, batch):
        self.val_metrics.update(self.layer(batch[0]), batch[1])
        self.log_dict(self.val_metrics)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


class Lines(Logger):
    name, version = "lines", 0

    def __init__(self):
        super().__init__()
        self.lines = []

    def log_metrics(self, metrics, step=None):
        self.lines.append(metrics)

    def log_hyperparams(self, params):
        pass


def fit(model, folder, ranks, resume=None):
    """All that a run logs and decides, and its first checkpoint."""
    saver = ModelCheckpoint(folder, "{epoch}", monitor="val_MulticlassAUROC", save_top_k=-1)
    stopping = EarlyStopping("val_MulticlassF1Score", min_delta=0.03, patience=1, mode="max")
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        max_epochs=20,
        callbacks=[saver, stopping],
        logger=(logger := Lines()),
        log_every_n_steps=3,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    train, val = (TensorDataset(X[rows], Y[rows]) for rows in (slice(256), slice(256, None)))
    loaders = DataLoader(train, 64 // ranks), DataLoader(val, 50)
    trainer.fit(model, *loaders, ckpt_path=resume, weights_only=True)
    assert 1 < trainer.current_epoch < 20
    ending = {"stopped": stopping.stopped_epoch, "best": saver.best_model_score.item()}
    return [*logger.lines, ending], folder / "epoch=0.ckpt"


def check(folder, ranks):
    expected, before_the_port = fit(Model(theirs), folder / "theirs", ranks)
    logged, after_the_port = fit(Model(ours), folder / "ours", ranks)
    compiled, _ = fit(torch.compile(Model(ours), backend="aot_eager"), folder / "compiled", ranks)
    expected = [pytest.approx(line, 1e-4) for line in expected]
    assert logged == expected and compiled == expected
    for checkpoint in (before_the_port, after_the_port):
        resumed, _ = fit(Model(ours), checkpoint.parent, ranks, checkpoint)
        assert resumed == expected[-len(resumed) :]
