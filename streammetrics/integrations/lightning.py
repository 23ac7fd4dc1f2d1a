"""Log accumulators at the end of each epoch in PyTorch Lightning."""

import warnings
from typing import Any

from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra

with needs_extra("lightning"):
    import torch
    import torchmetrics
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.utilities import CombinedLoader
    from torch.utils.data import DistributedSampler

    from streammetrics.integrations.torch import EvaluationSampler, all_reduce, require_group

__all__ = ["EpochMetrics"]


class EpochMetrics(Callback):
    """Reduces across ranks, logs as "val_f1" and so on as an epoch ends; resets as one starts.

    Update the accumulators in your steps. The sanity check is left out, and a checkpoint holds the
    training rows of an unfinished epoch; where one has none that fit, they start anew with a
    warning. `latest` has each stage's last reduced accumulator.

    prefix: what the logged names begin with. "{stage}" in it stands for "train", "val" or "test".
    log_options: for `LightningModule.log`, such as `prog_bar=True`.
    """

    def __init__(
        self,
        train: Accumulator | None = None,
        val: Accumulator | None = None,
        test: Accumulator | None = None,
        *,
        prefix: str = "{stage}_",
        **log_options: Any,
    ) -> None:
        stages = {"train": train, "val": val, "test": test}
        self.metrics = {stage: metric for stage, metric in stages.items() if metric is not None}
        if train is not None and (train is val or train is test):
            raise ValueError("training needs an accumulator of its own; pass a copy()")
        if len(self.metrics) > 1 and "{stage}" not in prefix:
            raise ValueError(
                f"prefix={prefix!r} would log several stages under the same names; "
                f"pass prefix={prefix + '{stage}_'!r} or the like"
            )
        self.prefix, self.log_options = prefix, log_options
        self.latest: dict[str, Accumulator] = {}
        self._epoch: int | None = None  # The one that the training rows belong to.

    @property
    def state_key(self) -> str:
        return self._generate_state_key(stages=list(self.metrics))

    def _reset(self, stage: str) -> None:
        if stage in self.metrics:
            self.metrics[stage].reset()

    def _restart(self, epoch: int | None) -> None:
        self._epoch = epoch
        self._reset("train")

    def _start(self, stage: str, trainer: Trainer, loaders: Any) -> None:
        self._reset(stage)
        for loader in CombinedLoader(loaders).flattened if stage in self.metrics else ():
            _check_sampler(getattr(loader, "sampler", None), trainer)

    def _finish(self, stage: str, trainer: Trainer, module: LightningModule) -> None:
        if stage in self.metrics and not trainer.sanity_checking:
            self.latest[stage] = merged = _reduced(self.metrics[stage], trainer)
            if merged.rows:
                for name, value in merged.scalars(self.prefix.replace("{stage}", stage)).items():
                    final = _Final(value, module.device)
                    module.log(name, final, metric_attribute=name, **self.log_options)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        require_group(trainer.world_size)
        if stage == "fit":  # An earlier fit may have failed. A checkpoint is loaded after this.
            self._restart(None)
            self.latest.pop("train", None)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # A run that resumes after an epoch's last batch may never see that epoch end.
        if trainer.current_epoch != self._epoch:
            self._restart(trainer.current_epoch)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start("val", trainer, trainer.val_dataloaders)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start("test", trainer, trainer.test_dataloaders)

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
            key = self.state_key
            while key in checkpoint:  # Another such callback has it.
                key += "+"
            checkpoint[key] = {"epoch": self._epoch, "train": self._rows_to_save(trainer)}

    def _rows_to_save(self, trainer: Trainer) -> dict[str, bytes] | None:
        """The training rows of all ranks, if they can be had."""
        metric = self.metrics["train"]
        if self._epoch is None:  # Between epochs, or after the ranks have gone.
            return self.latest.get("train", metric).state_dict()
        if not trainer.interrupted:
            return _reduced(metric, trainer).state_dict()
        if trainer.world_size > 1:  # The other ranks may be anywhere, and would never answer.
            return None
        try:
            return metric.state_dict()
        except ValueError as error:  # A bad batch from a device must not cost the checkpoint.
            warnings.warn(str(error), stacklevel=1)
            return metric.state_dict()

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if "train" not in self.metrics:
            return
        saved = self._entry(trainer, checkpoint)
        self._restart(saved.get("epoch"))
        problem = "the checkpoint does not hold them"
        if saved.get("train") is not None:
            try:
                if trainer.is_global_zero:  # One rank takes them all, however many there are.
                    self.metrics["train"].load_state_dict(saved["train"])
                return
            except ValueError as error:
                problem = f"those in the checkpoint do not fit ({error})"
        if trainer.is_global_zero:
            warnings.warn(f"the epoch's training rows start anew, as {problem}", stacklevel=1)

    def _entry(self, trainer: Trainer, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """What this callback saved, found by its place, as its other stages may have changed."""
        prefix = self.state_key.partition("{")[0] + "{"
        entries = [x for key, x in checkpoint.items() if str(key).startswith(prefix)]
        callbacks: list[Any] = trainer.callbacks  # type: ignore[attr-defined]
        place = [x for x in callbacks if type(x) is type(self) and "train" in x.metrics].index(self)
        return entries[place] if place < len(entries) else {}


class _Final(torchmetrics.Metric):
    """A value of all ranks. Given a number, Lightning would reduce it again or else warn."""

    def __init__(self, value: float, device: torch.device | str) -> None:
        super().__init__(sync_on_compute=False)
        self.to(device).update(value)

    def update(self, value: float) -> None:
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self.value = torch.tensor(value, dtype=dtype, device=self.device)

    def compute(self) -> torch.Tensor:
        return self.value


def _group(trainer: Trainer) -> Any:
    """The ranks that get rows of their own, where others share a model and its rows; else None."""
    mesh = getattr(trainer.strategy, "device_mesh", None)
    return None if mesh is None else mesh.get_group("data_parallel")


def _reduced(metric: Accumulator, trainer: Trainer) -> Accumulator:
    # A trainer on one device may run beside a process group that an earlier one has left.
    if trainer.world_size == 1:
        return metric.copy()
    require_group(trainer.world_size)
    return all_reduce(metric, _group(trainer))


def _check_sampler(sampler: Any, trainer: Trainer) -> None:
    if isinstance(sampler, EvaluationSampler):
        ranks = trainer.world_size if (group := _group(trainer)) is None else group.size()
        if sampler.num_replicas != ranks:
            raise ValueError(
                f"the EvaluationSampler shares its rows among {sampler.num_replicas} ranks, and "
                f"this trainer among {ranks}; give it num_replicas= and rank="
            )
    elif isinstance(sampler, DistributedSampler):
        repeats = sampler.total_size - len(sampler.dataset)  # type: ignore[arg-type]
        if repeats > 0:
            warnings.warn(
                f"the DistributedSampler repeats {repeats} of the rows, which then count twice; "
                "give the loader an EvaluationSampler",
                stacklevel=1,
            )
