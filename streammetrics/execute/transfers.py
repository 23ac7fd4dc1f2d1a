"""Move batches of tensors to the host, together and without waiting."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import Column
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.tensors import is_tensor, to_numpy


class _Position(int):
    """Stands for a tensor in a transfer."""


def _each_tensor(change: Callable[[Any], Any], column: Any) -> Any:
    """A column with each of its tensors, or of their positions, changed."""
    if isinstance(column, Reduced):
        return column.changed(change)
    if isinstance(column, list | tuple) and column and _is_held(column[0]):
        return [_each_tensor(change, item) for item in column]
    return change(column) if _is_held(column) else column


def _is_held(value: Any) -> bool:
    return isinstance(value, _Position) or is_tensor(value)


class Run(NamedTuple):
    """Batch number `first`; or with `lengths`, it and the next ones joined on their first axis.

    With a `failure`, it could not be brought to the host.
    """

    first: int
    columns: dict[str, Any]
    lengths: tuple[int, ...] = ()
    failure: str = ""

    def changed(self, change: Callable[[Any], Any]) -> "Run":
        return self._replace(columns={r: _each_tensor(change, x) for r, x in self.columns.items()})

    def whole(self) -> dict[str, Any]:
        """Once on the host: the arguments of one update."""
        if self.failure:
            raise ValueError(f"its tensors cannot be read: {self.failure}")
        reduced: dict[str, Any] = {r: x for r, x in self.columns.items() if isinstance(x, Reduced)}
        return self.columns | {role: Column(x) for role, x in reduced.items()}

    def apart(self) -> Iterator["Run"]:
        for number, ends in enumerate(pairwise(accumulate(self.lengths, initial=0)), self.first):
            columns = {role: _rows(x, slice(*ends)) for role, x in self.columns.items()}
            yield Run(number, columns, failure=self.failure)


def _rows(column: Any, rows: slice) -> Any:
    if isinstance(column, Reduced):
        return column.changed(lambda feature: feature[rows])
    return column[rows] if isinstance(column, np.ndarray) else column


class Transfer:
    """Runs on their way to the host, by one transfer for each device and dtype.

    A tensor that cannot be read costs only its own run.
    """

    def __init__(self, runs: list[Run]) -> None:
        import torch

        self.shapes: list[Any] = []
        alike: dict[Any, dict[int, Any]] = defaultdict(dict)

        def hold(tensor: Any) -> _Position:
            alike[tensor.device, tensor.dtype][len(self.shapes)] = tensor
            self.shapes.append(tensor.shape)
            return _Position(len(self.shapes) - 1)

        self.runs = [run.changed(hold) for run in runs]
        self.moved: list[tuple[list[int], Any]] = []
        self.failures: dict[int, str] = {}
        for held in alike.values():
            self._move(held)
        cards = {device for device, _ in alike if device.type == "cuda"}
        self.events = [torch.cuda.current_stream(card).record_event() for card in cards]

    def _move(self, held: dict[int, Any]) -> None:
        import torch

        try:
            parts = [tensor.ravel() for tensor in held.values()]
            joined = torch.cat(parts) if len(parts) > 1 else parts[0]
            later = joined.is_cuda or joined.is_meta  # A meta tensor stands for a GPU's in traces.
            self.moved.append((list(held), joined.to("cpu", non_blocking=later)))
        except RuntimeError as error:
            for position, tensor in held.items():
                if len(held) > 1:
                    self._move({position: tensor})
                else:
                    self.failures[position] = str(error)

    @property
    def is_done(self) -> bool:
        return all(event.query() for event in self.events)

    def arrive(self) -> list[Run]:
        """The runs as arrays, once the transfers have ended."""
        for event in self.events:
            event.synchronize()
        arrays = {}
        for positions, joined in self.moved:
            try:
                host, start = to_numpy(joined), 0
            except (RuntimeError, TypeError) as error:
                self.failures |= dict.fromkeys(positions, str(error))
                continue
            for position in positions:
                shape = self.shapes[position]
                arrays[position] = host[start : start + shape.numel()].reshape(shape)
                start += shape.numel()
        return [self._arrived(run, arrays) for run in self.runs]

    def _arrived(self, run: Run, arrays: dict[int, Any]) -> Run:
        try:
            return run.changed(arrays.__getitem__)
        except KeyError as error:
            return run._replace(columns={}, failure=self.failures[error.args[0]])
