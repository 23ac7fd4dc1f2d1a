"""Distributed evaluation with `torch.distributed`."""

import os
import sys
from collections.abc import Iterator, Sized
from typing import Any

from streammetrics.core.access import A, empty_like, from_bytes_like
from streammetrics.core.eager import eager
from streammetrics.core.extras import needs_extra

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["EvaluationSampler", "all_reduce"]


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _launched_ranks() -> int:
    """How many processes torchrun and its like, or XLA, have started."""
    xla = sys.modules.get("torch_xla.runtime")
    return max(int(os.environ.get("WORLD_SIZE") or 1), xla.world_size() if xla else 1)


def require_group(ranks: int) -> None:
    """Refuse to let one rank's rows stand for those of several."""
    if ranks > 1 and not _is_distributed():
        raise ValueError(
            f"there are {ranks} ranks, but no process group to bring their rows together; call "
            "torch.distributed.init_process_group first, or gather each rank's to_bytes() "
            "yourself and merge those"
        )


@eager
def all_reduce(metric: A, group: Any = None) -> A:
    """A copy with the rows of all ranks, the same on each. Every rank of `group` must call this.

    The metric keeps only its own rows, so a later call counts nothing twice.
    """
    if not _is_distributed():
        require_group(_launched_ranks())
        return metric.copy()
    try:
        message = b"+" + metric.to_bytes()
    except ValueError as error:  # A bad staged batch. Raising here would leave the others waiting.
        message = b"!" + f"on rank {dist.get_rank()}: {error}".encode()
    messages = _all_gather(message, group)
    if failures := [bytes(message[1:]).decode() for message in messages if message[0] == ord("!")]:
        raise ValueError("; ".join(failures))
    merged = empty_like(metric)
    for received in messages:
        merged.merge(from_bytes_like(metric, received[1:]))
    return merged


def _all_gather(message: bytes, group: Any) -> list[memoryview]:
    backend, accelerator = str(dist.get_backend(group)), torch.accelerator.current_accelerator()
    on_host = any(name in backend for name in ("gloo", "mpi", "cpu")) or accelerator is None
    device = torch.device("cpu") if on_host else accelerator

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        out = torch.empty(
            (dist.get_world_size(group), len(tensor)), dtype=tensor.dtype, device=device
        )
        dist.all_gather(list(out), tensor.to(device), group)
        return out.cpu()

    sizes = gather(torch.tensor([len(message)]))[:, 0].tolist()
    padded = torch.frombuffer(bytearray(message.ljust(max(sizes))), dtype=torch.uint8)
    return [row.data[:size] for row, size in zip(gather(padded).numpy(), sizes, strict=True)]


class EvaluationSampler(DistributedSampler[int]):
    """Gives each row to exactly one rank, in order. `DistributedSampler` pads with repeats.

    Ranks may get different numbers of batches, so the loop must not communicate at each step.
    Unless they are given, `num_replicas` and `rank` are those of the process group at the time of
    use, so a sampler may be made before the group.
    """

    def __init__(self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None):
        # The base class would fix the ranks now.
        self.dataset, self._num_replicas, self._rank = dataset, num_replicas, rank  # type: ignore[assignment]
        self.epoch, self.seed, self.shuffle, self.drop_last = 0, 0, False, False

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        if self._num_replicas is not None:
            return self._num_replicas
        return dist.get_world_size() if _is_distributed() else 1

    @property
    def rank(self) -> int:  # type: ignore[override]
        if self._rank is not None:
            return self._rank
        if self.num_replicas == 1:
            return 0
        if not _is_distributed():
            raise ValueError("there is no process group to tell the rank; pass rank= too")
        return dist.get_rank()

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return len(self.dataset)  # type: ignore[arg-type]

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self._rows())

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows())

    def _rows(self) -> range:
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank={self.rank} does not fit num_replicas={self.num_replicas}")
        return range(self.rank, self.total_size, self.num_replicas)
