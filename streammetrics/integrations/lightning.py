"""Log accumulators at the end of each epoch in PyTorch Lightning."""

from typing import Any

from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra
from streammetrics.core.results import scalars

with needs_extra("lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer

    from streammetrics.integrations.torch import all_reduce

__all__ = ["EpochMetrics"]


class EpochMetrics(Callback):
    """Reduces across ranks, logs as "val_f1" and so on as an epoch ends; resets as one starts.

    Update the accumulators in your steps. The sanity check is left out, and a checkpoint holds the
    training rows of an unfinished epoch. `latest` has each stage's last reduced accumulator.
    """

    def __init__(
        self,
        train: Accumulator | None = None,
        val: Accumulator | None = None,
        test: Accumulator | None = None,
        **log_options: Any,
    ) -> None:
        stages = {"train": train, "val": val, "test": test}
        self.metrics = {stage: metric for stage, metric in stages.items() if metric is not None}
        if train is not None and (train is val or train is test):
            raise ValueError("training needs an accumulator of its own; pass a copy()")
        self.log_options = log_options
        self.latest: dict[str, Accumulator] = {}
        self._epoch: int | None = None  # The one that the training rows belong to.

    @property
    def state_key(self) -> str:
        return self._generate_state_key(stages=list(self.metrics))

    def _reset(self, stage: str) -> None:
        if stage in self.metrics:
            self.metrics[stage].reset()

    def _finish(self, stage: str, trainer: Trainer, module: LightningModule) -> None:
        if stage in self.metrics and not trainer.sanity_checking:
            self.latest[stage] = merged = all_reduce(self.metrics[stage])
            if merged.rows:
                values = {f"{stage}_{name}": x for name, x in scalars(merged.tidy()).items()}
                module.log_dict(values, **self.log_options)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # A run that resumes after an epoch's last batch may never see that epoch end.
        if trainer.current_epoch != self._epoch:
            self._epoch = trainer.current_epoch
            self._reset("train")

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reset("val")

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reset("test")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish("train", trainer, pl_module)
        self._epoch = None

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish("test", trainer, pl_module)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if "train" in self.metrics:
            rows = all_reduce(self.metrics["train"]).state_dict()
            checkpoint[self.state_key] = {"epoch": self._epoch, "train": rows}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if (saved := checkpoint.get(self.state_key)) and "train" in self.metrics:
            self._epoch = saved["epoch"]
            self._reset("train")
            if trainer.is_global_zero:  # One rank takes them all, whatever the number of ranks.
                self.metrics["train"].load_state_dict(saved["train"])
