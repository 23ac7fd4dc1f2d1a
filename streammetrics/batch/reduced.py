"""Class scores that are reduced on their device to a few features, each one number a row."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from streammetrics.batch.arrays import to_column
from streammetrics.batch.labels import as_label
from streammetrics.batch.settings import Settings
from streammetrics.batch.tensors import sent_to
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_TRUE

# Temporaries would be a second copy, so they cover an eighth of the cells, within these limits.
_FEWEST_AT_ONCE, _CELLS_AT_ONCE = 1 << 22, 1 << 25

Feature = Callable[["OnDevice"], Any]
"""Gives a tensor whose class axis has one entry, without waiting for the device."""


class OnDevice(dict[Feature, Any]):
    """Scores with their classes last, and each true label's column. A feature is computed once."""

    def __init__(self, scores: Any, truth: Any) -> None:
        import torch

        self.scores, self.truth = scores, truth
        self.wide = torch.float64 if scores.dtype == torch.float64 else torch.float32
        self.largest, self.top = scores.max(-1, keepdim=True)

    def __missing__(self, feature: Feature) -> Any:
        return self.setdefault(feature, feature(self))


def top_score(on: OnDevice) -> Any:
    return on.largest


def top_column(on: OnDevice) -> Any:
    return on.top


def least_score(on: OnDevice) -> Any:
    return on.scores.amin(-1, keepdim=True)


@dataclasses.dataclass(frozen=True)
class Reduced:
    """The features of scores: tensors of the shape of the rows, and arrays once on the host.

    `shape` is that of the scores, with their classes last. `rows` are those that count, if not all.
    """

    features: dict[Feature, Any]
    classes: int
    rows: Array | None = None

    @classmethod
    def of(
        cls, scores: Any, truth: Any, wanted: Collection[Feature], settings: Settings
    ) -> "Reduced":
        """A tensor's `wanted` features, and its top scores and their columns."""
        import torch

        if not wanted:  # The usual case, in one operation.
            largest, top = scores.detach().max(settings.class_axis)
            return cls({top_score: largest, top_column: top}, scores.shape[settings.class_axis])
        scores = scores.detach().movedim(settings.class_axis, -1)
        classes, features = scores.shape[-1], (top_score, top_column, *wanted)

        def reduce(piece: Any, places: Any) -> dict[Feature, Any]:
            on = OnDevice(piece, places)
            return {feature: on[feature].squeeze(-1) for feature in features}

        places = _places(truth, settings, scores.device).clamp(0, classes - 1)
        places = places.reshape(*scores.shape[:-1], 1)
        longest = int(np.argmax(scores.shape[:-1]))
        at_once = min(max(scores.numel() // 8, _FEWEST_AT_ONCE), _CELLS_AT_ONCE)
        step = max(1, at_once * scores.shape[longest] // scores.numel())
        if step >= scores.shape[longest]:
            return cls(reduce(scores, places), classes)
        parts = list(map(reduce, scores.split(step, longest), places.split(step, longest)))
        return cls({x: torch.cat([part[x] for part in parts], longest) for x in features}, classes)

    def changed(self, change: Callable[[Any], Any]) -> "Reduced":
        return Reduced({feature: change(x) for feature, x in self.features.items()}, self.classes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.features[top_score].shape, self.classes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def keeping(self, rows: Array | None) -> "Reduced":
        return dataclasses.replace(self, rows=rows)

    def as_sent(self, feature: Feature) -> Array:
        """A feature of the rows that count."""
        column: Array = self.features[feature].reshape(-1)
        return column if self.rows is None else column[self.rows]

    def __getitem__(self, feature: Feature) -> Array:
        return self.as_sent(feature).astype(np.float64)

    def extremes(self) -> Array:
        """The scores of each row that are the first to leave a domain."""
        return np.column_stack([self[x] for x in (least_score, top_score) if x in self.features])


def _places(truth: Any, settings: Settings, device: Any) -> Any:
    """The column of each true label. The host refuses those that have none."""
    import torch

    if not isinstance(truth, torch.Tensor):
        columns = {label: j for j, label in enumerate(settings.labels or ())}
        labels = map(as_label, to_column(Y_TRUE, truth).cells().flat)
        found = [columns.get(x, x if isinstance(x, int) and abs(x) < 2**31 else 0) for x in labels]  # type: ignore[arg-type]
        return sent_to(torch.tensor(found, dtype=torch.int64), device)
    # A transfer reads pinned memory later, when the caller may have reused it.
    truth = truth.detach().clone() if truth.is_cpu else truth.detach()
    truth = sent_to(truth.long(), device)
    if not (ascending := _ascending(settings.labels or (), device)):
        return truth
    declared, order = ascending
    return order[torch.searchsorted(declared, truth.contiguous()).clamp(max=len(order) - 1)]


@functools.lru_cache(maxsize=64)
def _ascending(labels: tuple[Any, ...], device: Any) -> list[Any]:
    """Labels that a tensor can hold, sorted, and their columns; nothing if they are those."""
    import torch

    small = all(isinstance(x, int) and abs(x) < 2**63 for x in labels)
    if not small or labels == tuple(range(len(labels))):
        return []
    return [sent_to(x, device) for x in torch.tensor(labels).sort()]
