"""Distributed evaluation with `torch.distributed`."""

from collections.abc import Iterator, Sized
from typing import Any, TypeVar

from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["EvaluationSampler", "all_reduce"]

A = TypeVar("A", bound=Accumulator)


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def all_reduce(metric: A, group: Any = None) -> A:
    """A copy with the rows of all ranks, the same on each. Every rank of `group` must call this.

    The metric keeps only its own rows, so a later call counts nothing twice.
    """
    if not _is_distributed():
        return metric.copy()
    try:
        message = b"+" + metric.to_bytes()
    except ValueError as error:  # A bad staged batch. Raising here would leave the others waiting.
        message = b"!" + f"on rank {dist.get_rank()}: {error}".encode()
    messages = _all_gather(message, group)
    if failures := [bytes(message[1:]).decode() for message in messages if message[0] == ord("!")]:
        raise ValueError("; ".join(failures))
    merged = metric._empty()
    for received in messages:
        merged.merge(metric._decode(received[1:]))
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
    """

    def __init__(self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None):
        if num_replicas is None and not _is_distributed():
            num_replicas, rank = 1, 0
        super().__init__(dataset, num_replicas, rank, shuffle=False)  # type: ignore[arg-type]
        self.total_size = len(dataset)
        self.num_samples = len(range(self.rank, self.total_size, self.num_replicas))

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.rank, self.total_size, self.num_replicas))
