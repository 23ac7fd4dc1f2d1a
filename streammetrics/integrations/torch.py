"""Distributed evaluation with `torch.distributed`."""

import os
import sys
from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any

from streammetrics.core.access import A, from_bytes_like
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.eager import eager
from streammetrics.core.extras import needs_extra

with needs_extra("torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DistributedSampler

__all__ = ["EvaluationSampler", "all_reduce"]

_STATE, _FAILED = b"+", b"!"  # How a message between ranks begins.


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


def has_ranks() -> bool:
    """Whether there is a process group, or there should be one."""
    return _is_distributed() or _launched_ranks() > 1


@eager
def all_reduce(metric: A, group: Any = None) -> A:
    """A copy with the rows of all ranks, the same on each. Every rank of `group` must call this.

    The metric keeps only its own rows, so a later call counts nothing twice. States merge in pairs
    on their way to the first rank, so of n ranks none merges more than log2(n), rounded up.
    """
    if not _is_distributed():
        require_group(_launched_ranks())
        return metric.copy()
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in the group; call this only on its ranks")
    # A rank receives from those that differ from it in one bit, below its lowest set bit.
    lowest = rank & -rank
    senders = [rank + 2**bit for bit in range(ranks.bit_length()) if 2**bit < (lowest or ranks)]
    message = _merged(metric, [_receive(group, x) for x in senders if x < ranks])
    if rank:
        _pass(message, group, partial(dist.send, group_dst=rank - lowest))
    message = _pass(b"" if rank else message, group, partial(dist.broadcast, group_src=0))
    if message.startswith(_FAILED):
        raise ValueError(message[1:].decode())
    merged: A = from_bytes_like(metric, memoryview(message)[1:])
    return merged


def _merged(metric: Accumulator, messages: list[bytes]) -> bytes:
    """A message with these states and our own, or else with why there is none."""
    failures = [message[1:] for message in messages if message.startswith(_FAILED)]
    try:
        merged = metric.copy() if messages else metric
        if not failures:
            for message in messages:
                merged.merge(from_bytes_like(metric, memoryview(message)[1:]))
            return _STATE + merged.to_bytes()
    except Exception as error:  # Raising here would leave the other ranks waiting.
        failures.insert(0, f"on rank {dist.get_rank()}: {error}".encode(errors="replace"))
    return _FAILED + b"; ".join(failures)


def _receive(group: Any, sender: int) -> bytes:
    return _pass(b"", group, partial(dist.recv, group_src=sender))


def _pass(message: bytes, group: Any, operation: Callable[..., Any]) -> bytes:
    """Send a message by an operation or, if it is empty, receive one. Its size goes first."""
    backend, accelerator = str(dist.get_backend(group)), torch.accelerator.current_accelerator()
    on_host = any(name in backend for name in ("gloo", "mpi", "cpu")) or accelerator is None
    device = torch.device("cpu") if on_host else accelerator
    operation(size := torch.tensor([len(message)], device=device), group=group)
    data = (
        as_tensor(message) if message else torch.empty(int(size), dtype=torch.uint8, device=device)
    )
    operation(data := data.to(device), group=group)
    return message or as_bytes(data)


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()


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
