"""Batches on an accelerator wait there, reduced to small columns, and move over in bulk.

Nothing here makes the host wait for the device but `drain`. It is plain torch, so it runs on any
device, and the host's kernels remain the only accumulators.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import is_tensor, to_numpy
from streammetrics.batch.reduced import Features
from streammetrics.core.ledger import Ledger

CPU_IS_HOST = True  # Tests clear this, to send CPU tensors down this path.
MOST_BATCHES = 256
MOST_BYTES = 1 << 25


def on_device(given: Mapping[str, Any]) -> bool:
    return any(is_tensor(x) and not (x.is_cpu and CPU_IS_HOST) for x in given.values())


def reduced(given: Mapping[str, Any], ledgers: Iterable[Ledger]) -> dict[str, Any]:
    """The columns, with features in place of class scores where those serve every statistic."""
    columns, ledgers = dict(given), list(ledgers)
    settings = ledgers[0].settings
    readings = {(x.settings.labels, x.settings.class_axis, x.settings.multilabel) for x in ledgers}
    wanted: Any = [statistic.features for ledger in ledgers for statistic in ledger.stores]
    if "y_true" not in given or None in wanted or len(readings) > 1 or settings.multilabel:
        return columns
    rows, axis = tuple(np.shape(given["y_true"])), settings.class_axis
    for role in given.keys() & {"y_pred", "y_score", "y_logit", "against"}:
        scores = given[role]
        if not (is_tensor(scores) and scores.numel() and -scores.ndim <= axis < scores.ndim):
            continue
        shape = list(scores.shape)
        classes = shape.pop(axis)
        fits = tuple(shape) == rows or (len(shape) == 1 and (*shape, 1) == rows)
        if classes > 2 and rows and fits:
            logits = role == "y_logit" or (role == "against" and "y_logit" in given)
            features = set() if role == "y_pred" else set().union(*wanted)
            columns[role] = Features.of(scores, given["y_true"], logits, features, settings)
    return columns


class DeviceQueue:
    """Copies of batches, numbered from 1."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, dict[str, Any]]] = []
        self.tensors: list[Any] = []
        self.bytes = self.count = 0

    @property
    def is_full(self) -> bool:
        return len(self.batches) >= MOST_BATCHES or self.bytes >= MOST_BYTES

    def put(self, given: Mapping[str, Any]) -> None:
        self.count += 1
        self.batches.append((self.count, {role: self._keep(x) for role, x in given.items()}))

    def _keep(self, value: Any, *, ours: bool = False) -> Any:
        if isinstance(value, Features):
            return value._replace(rows={k: self._keep(x, ours=True) for k, x in value.rows.items()})
        if isinstance(value, list | tuple) and value and is_tensor(value[0]):
            return [self._keep(item) for item in value]
        if not is_tensor(value):
            self.bytes += getattr(value, "nbytes", 0)
            return copy.deepcopy(value)
        self.tensors.append(value if ours else value.detach().clone())
        self.bytes += value.nbytes
        return _Waiting(len(self.tensors) - 1)

    def drain(self) -> list[tuple[int, dict[str, Any]]]:
        """The batches on the host, by one transfer for each device and dtype."""
        import torch

        alike, moved = defaultdict(list), {}
        for position, tensor in enumerate(self.tensors):
            alike[tensor.device, tensor.dtype].append(position)
        for positions in alike.values():
            tensors = [self.tensors[position] for position in positions]
            joined = torch.cat([tensor.reshape(-1) for tensor in tensors]).cpu()
            host, start = to_numpy(joined), 0
            for position, tensor in zip(positions, tensors, strict=True):
                moved[position] = host[start : start + tensor.numel()].reshape(tensor.shape)
                start += tensor.numel()

        def fetch(value: Any) -> Any:
            if isinstance(value, Features):
                return value._replace(rows={k: fetch(x) for k, x in value.rows.items()}).stand_in()
            if isinstance(value, list) and value and isinstance(value[0], _Waiting):
                return list(map(fetch, value))
            return moved[value] if isinstance(value, _Waiting) else value

        batches, self.batches, self.tensors, self.bytes = self.batches, [], [], 0
        return [(n, {role: fetch(x) for role, x in given.items()}) for n, given in batches]


class _Waiting(int):
    """A position in `DeviceQueue.tensors`."""
