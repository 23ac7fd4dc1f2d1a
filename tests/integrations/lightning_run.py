"""Fit, resume and test a model whose predictions are its inputs, and print what was logged."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.integrations.lightning import EpochMetrics
from streammetrics.integrations.torch import EvaluationSampler

SCORES = torch.rand(61, generator=torch.Generator().manual_seed(0))
LABELS = (SCORES * 1000).long() % 2
CHECKPOINTS = {"middle": "epoch=0-step=2.ckpt", "end": "epoch=0-step=4.ckpt"}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = sm.LogLoss(normalize=False)
        self.report = sm.Collection([sm.ROCAUC(), sm.F1()])

    def training_step(self, batch):
        self.seen.update(*batch)
        return self.weight.sum()

    def validation_step(self, batch):
        self.report.update(*batch)

    test_step = validation_step

    def train_dataloader(self):
        size = 48 // 4 // self.trainer.world_size
        return DataLoader(TensorDataset(LABELS[:48], SCORES[:48]), size)

    def val_dataloader(self):
        dataset = TensorDataset(LABELS, SCORES)
        return DataLoader(dataset, 10, sampler=EvaluationSampler(dataset))

    test_dataloader = val_dataloader

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class History(lightning.Callback):
    def __init__(self, metrics):
        self.metrics, self.rows = metrics, []

    def on_train_epoch_end(self, trainer, module):
        self.rows.append(self.metrics.latest["train"].rows)


def run(folder, ranks, resume=None):
    model = Model()
    metrics = EpochMetrics(train=model.seen, val=model.report, test=model.report)
    history = History(metrics)
    saver = ModelCheckpoint(folder / (resume or "first"), every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cuda" if torch.cuda.device_count() >= ranks else "cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=2,
        callbacks=[metrics, history, saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, ckpt_path=resume and folder / "first" / CHECKPOINTS[resume])
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    logged |= trainer.test(model, verbose=False)[0]
    if trainer.is_global_zero:
        print(json.dumps(logged | {"rows": history.rows, "val_rows": metrics.latest["val"].rows}))


if __name__ == "__main__":
    for resume in (None, *CHECKPOINTS):
        run(Path(sys.argv[1]), int(sys.argv[2]), resume)
