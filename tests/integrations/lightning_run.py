"""Fit, resume and test a model whose predictions are its inputs, and print what was logged."""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.integrations.lightning import EpochMetrics
from streammetrics.integrations.torch import EvaluationSampler
from tests.integrations import port

SCORES = torch.rand(61, generator=torch.Generator().manual_seed(0))
LABELS = (SCORES * 1000).long() % 2
CHECKPOINTS = {"middle": "epoch=0-step=2.ckpt", "end": "epoch=0-step=4.ckpt"}
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = sm.LogLoss(normalize=False)
        self.report = sm.Collection([sm.ROCAUC(), sm.F1()])
        dataset = TensorDataset(LABELS, SCORES)  # The first one is made before the process group.
        self.loader = DataLoader(dataset, 10, sampler=EvaluationSampler(dataset))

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
        return self.loader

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


def beside_the_group():
    """Rank 0 goes on alone, while the process group lives on."""
    model, alone = Model(), lightning.Trainer(devices=1, **QUIET)
    alone.callbacks.append(metrics := EpochMetrics(test=model.report))
    with pytest.raises(ValueError, match="among 2 ranks, and this trainer among 1"):
        alone.test(model, verbose=False)
    alone.test(model, DataLoader(model.loader.dataset, 10), verbose=False)
    assert metrics.latest["test"].rows == 61


def padded():
    model = Model()
    trainer = lightning.Trainer(devices=2, callbacks=EpochMetrics(val=model.report), **QUIET)
    with pytest.warns(UserWarning, match="repeats 1 of the rows"):
        trainer.validate(model, DataLoader(model.loader.dataset, 10), verbose=False)


def sharing_one_model():
    class Shared(Model):
        def configure_model(self):
            pass

    model, strategy = Shared(), ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    metrics = EpochMetrics(val=model.report)
    trainer = lightning.Trainer(devices=2, strategy=strategy, callbacks=metrics, **QUIET)
    trainer.validate(model, DataLoader(model.loader.dataset, 10), verbose=False)
    assert metrics.latest["val"].rows == 61


def failing(folder):
    """Rank 0 raises, and must write its checkpoint with no help from the other."""

    class Failing(Model):
        def training_step(self, batch):
            if self.global_step == 2 and self.global_rank == 0:
                raise RuntimeError("out of luck")
            if self.global_step == 2:
                wait_for(folder / "on_exception.ckpt")
                self.trainer.strategy.barrier()  # Lightning's own, after saving.
                os._exit(0)
            return super().training_step(batch)

    model = Failing()
    callbacks = [EpochMetrics(train=model.seen), OnExceptionCheckpoint(folder)]
    with pytest.raises(RuntimeError, match="out of luck"):
        lightning.Trainer(
            devices=2, callbacks=callbacks, max_epochs=1, default_root_dir=folder, **QUIET
        ).fit(model)


def wait_for(path):
    for _ in range(600):
        if path.exists():
            return
        time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), int(sys.argv[2])
    warnings.filterwarnings("error", ".*sync_dist")
    for resume in (None, *CHECKPOINTS):
        run(folder, ranks, resume)
    if ranks == 2:
        port.check(folder / "port", ranks)
        padded()
        sharing_one_model()
        if torch.distributed.get_rank() == 0:
            beside_the_group()
        failing(folder)
