"""Batches on a device wait there, reduced to small columns, until they make a load.

Batches of one layout are joined, so that they share the cost of each operation.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.reduced import Reduced
from streammetrics.batch.shapes import classes_scored
from streammetrics.batch.tensors import is_tensor, plain_tensor
from streammetrics.core.state import Storage
from streammetrics.execute.transfers import Run
from streammetrics.roles import KEYS, RIVALS, WITH_CLASSES, Y_LOGIT, Y_SCORE, Y_TRUE

MOST_BATCHES = 256
MOST_BYTES = 1 << 25
_RAW_BYTES = 1 << 20  # Copying so few takes one operation, where reducing them may take ten.


class DeviceQueue:
    """Copies of batches, numbered from 1."""

    def __init__(self, storages: Iterable[Storage]) -> None:
        storages = list(storages)
        self.settings = storages[0].settings
        readings = {
            (x.settings.labels, x.settings.class_axis, x.settings.multilabel) for x in storages
        }
        wanted: Any = [None if x.check else x.reductions for one in storages for x in one.stores]
        reducible = None not in wanted and len(readings) == 1 and not self.settings.multilabel
        self.reductions = [x for some in wanted for x in some] if reducible else None
        self.tops_only = False  # Whether the last layout reduces in a single operation.
        self.joinable = all(axis in (-1, 1) for _, axis, _ in readings)
        self.layout: list[Any] | None = None  # Of the last batch, which shows that it reduces.
        self.alike: list[dict[str, Any]] = []
        self.runs: list[Run] = []
        self.bytes = self.count = self.drained = 0

    def __bool__(self) -> bool:
        return bool(self.alike or self.runs)

    @property
    def is_full(self) -> bool:
        return self.count - self.drained >= MOST_BATCHES or self.bytes >= MOST_BYTES

    def put(self, given: Mapping[str, Any]) -> None:
        given = {role: _plain(role, x) for role, x in given.items()}
        layout, size = _layout(given) if self.joinable else (None, 0)
        alike = layout and layout == self.layout
        if alike and size <= _RAW_BYTES and not self.tops_only:
            columns = {role: _copy(x) if is_tensor(x) else x for role, x in given.items()}
        else:
            columns = {role: _kept(x) for role, x in self._reduced(given).items()}
            size = bytes_of(columns)
            reduced = [x.features for x in columns.values() if isinstance(x, Reduced)]
            self.tops_only = bool(reduced) and all(len(x) == 2 for x in reduced)
        if alike:
            self.alike.append(columns)
        else:
            self._join()
            self.runs.append(Run(self.count + 1, columns))
            self.layout = layout
        self.count += 1
        self.bytes += size

    def drain(self) -> list[Run]:
        """Hand over all batches."""
        self._join()
        runs, self.runs, self.bytes, self.drained = self.runs, [], 0, self.count
        return runs

    def single(self, given: Mapping[str, Any]) -> Run:
        """One batch that does not wait, and so needs no copy."""
        return Run(0, self._reduced({role: _plain(role, x) for role, x in given.items()}))

    def _join(self) -> None:
        if not (batches := self.alike):
            return
        first = self.count - len(batches) + 1
        try:
            joined = {role: _joined([batch[role] for batch in batches]) for role in batches[0]}
            role = next(role for role, x in joined.items() if is_tensor(x))
            lengths = tuple(x.shape[0] if x.ndim else 1 for x in (batch[role] for batch in batches))
            runs = [Run(first, self._reduced(joined), lengths)]
        except RuntimeError:  # Then each goes by itself, and only the one at fault is lost.
            runs = [Run(number, batch) for number, batch in enumerate(batches, first)]
        self.runs, self.alike = self.runs + runs, []  # Ctrl-C cannot come between these.

    def _reduced(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The columns, with features in place of class scores where those serve every statistic."""
        columns = dict(given)
        if Y_TRUE not in given or self.reductions is None:
            return columns
        matrices = [x for x in given.keys() & WITH_CLASSES if getattr(given[x], "ndim", 0) > 1]
        for role in (x for x in matrices if is_tensor(given[x])):
            like = role if role not in RIVALS else Y_LOGIT if Y_LOGIT in given else Y_SCORE
            truth, scores = tuple(np.shape(given[Y_TRUE])), tuple(given[role].shape)
            if classes_scored(truth, like, scores, self.settings) > 2:
                wanted = [f for x in self.reductions if like in x.roles for f in x.features]
                columns[role] = Reduced.of(given[role], given[Y_TRUE], wanted, self.settings)
        return columns


def _plain(role: str, column: Any) -> Any:
    if is_tensor(column):
        return plain_tensor(role, column)
    if isinstance(column, list | tuple) and any(map(is_tensor, column)):
        return [_plain(role, item) for item in column]
    return column


def _layout(given: Mapping[str, Any]) -> tuple[list[Any] | None, int]:
    """What batches must share to be joined, if this one can be, and the bytes of its tensors."""
    layout: list[Any] = []
    lengths, size = set(), 0
    for role, x in given.items():
        if is_tensor(x):
            shape = tuple(x.shape)
            layout += role, x.dtype, x.device, len(shape), shape[1:]
            lengths.add(shape[:1])
            size += x.nbytes
        elif role in KEYS and isinstance(x, int | str):
            layout += role, type(x), x
        else:
            return None, 0
    return [*layout, size <= _RAW_BYTES] if len(lengths) == 1 and size else None, size


def _joined(parts: list[Any]) -> Any:
    import torch

    if isinstance(first := parts[0], Reduced):
        features = {x: _joined([part.features[x] for part in parts]) for x in first.features}
        return Reduced(features, first.classes)
    if not is_tensor(first) or (len(parts) == 1 and first.ndim):
        return first
    return (torch.cat if first.ndim else torch.stack)(parts)


def _copy(tensor: Any) -> Any:
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def _kept(column: Any) -> Any:
    if isinstance(column, Reduced):
        return column
    if isinstance(column, list) and any(map(is_tensor, column)):
        return [*map(_kept, column)]
    return _copy(column) if is_tensor(column) else copy.deepcopy(column)


def bytes_of(columns: Mapping[str, Any]) -> int:
    return sum(map(_bytes, columns.values()))


def _bytes(column: Any) -> int:
    if isinstance(column, Reduced):
        return sum(x.nbytes for x in column.features.values())
    listed = isinstance(column, list) and column and is_tensor(column[0])
    return sum(map(_bytes, column)) if listed else int(getattr(column, "nbytes", 0))
