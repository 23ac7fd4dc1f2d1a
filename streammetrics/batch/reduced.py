"""Class scores that were reduced to a few numbers a row on the device where they live."""

import math
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch import matrix
from streammetrics.batch.arrays import frozen, to_column
from streammetrics.batch.labels import as_label
from streammetrics.batch.settings import Settings
from streammetrics.kernels.compile import Array

_CELLS_AT_ONCE = 1 << 24  # Bounds the temporaries, which would otherwise be a second copy.


class Features(NamedTuple):
    """Tensors, or later arrays, of the shape of the rows."""

    rows: dict[str, Any]
    classes: int
    axis: int

    @classmethod
    def of(
        cls, scores: Any, truth: Any, logits: bool, wanted: Set[str], settings: Settings
    ) -> "Features":
        """Reduce a tensor without waiting for its device."""
        import torch

        scores = scores.detach().movedim(settings.class_axis, -1)
        classes, places = scores.shape[-1], None
        if wanted:
            places = _places(truth, settings, scores.device).clamp(0, classes - 1)
            places = places.reshape(*scores.shape[:-1], 1)
        longest = int(np.argmax(scores.shape[:-1]))
        step = max(1, _CELLS_AT_ONCE * scores.shape[longest] // scores.numel())
        if places is None or step >= scores.shape[longest]:
            return cls(_reduce(scores, places, logits, wanted), classes, settings.class_axis)
        pieces = zip(scores.split(step, longest), places.split(step, longest), strict=True)
        parts = [_reduce(piece, at, logits, wanted) for piece, at in pieces]
        rows = {name: torch.cat([part[name] for part in parts], longest) for name in parts[0]}
        return cls(rows, classes, settings.class_axis)

    def stand_in(self) -> "StandIn":
        """Once on the host: scores of the original shape, each row all its most suspect value."""
        shown, smallest = self.rows["largest"], self.rows.get("smallest")
        if smallest is not None:
            shown = np.where(np.isfinite(shown) & (smallest < 0), smallest, shown)
        shown = shown.astype(np.promote_types(shown.dtype, np.float32), copy=False)
        spread = np.broadcast_to(shown[..., None], (*shown.shape, self.classes))
        array = np.moveaxis(spread, -1, self.axis).view(StandIn)
        array.rows = self.rows
        return array


def _places(truth: Any, settings: Settings, device: Any) -> Any:
    """The column of each true label. The host refuses those that have none."""
    import torch

    if not isinstance(truth, torch.Tensor):
        data, names, _ = to_column("y_true", truth)
        columns = {label: j for j, label in enumerate(settings.labels or ())}
        labels = map(as_label, (data if names is None else np.array(names, object)[data]).flat)
        found = [columns.get(x, x if isinstance(x, int) and abs(x) < 2**31 else 0) for x in labels]  # type: ignore[arg-type]
        return _sent(torch.tensor(found, dtype=torch.int64), device)
    # A transfer reads pinned memory later, when the caller may have reused it.
    truth = truth.detach().clone() if truth.is_cpu else truth.detach()
    truth = _sent(truth.long(), device)
    if settings.labels is None or not all(
        isinstance(x, int) and abs(x) < 2**63 for x in settings.labels
    ):
        return truth
    declared, order = (_sent(x, device) for x in torch.tensor(settings.labels).sort())
    return order[torch.searchsorted(declared, truth.contiguous()).clamp(max=len(order) - 1)]


def _sent(tensor: Any, device: Any) -> Any:
    """Only CUDA keeps the source of a copy alive, and its later work in order, without waiting."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def _reduce(scores: Any, places: Any, logits: bool, wanted: Set[str]) -> dict[str, Any]:
    import torch

    largest, top = scores.max(-1, keepdim=True)
    rows = {"largest": largest, "top": top.int()}
    if wanted:
        rows["own"] = own = scores.gather(-1, places)
        wide = torch.float64 if scores.dtype == torch.float64 else torch.float32
    if "rank" in wanted:
        later = torch.arange(scores.shape[-1], device=scores.device) > places
        ahead = torch.where(later, scores >= own, scores > own)
        rows["rank"] = ahead.sum(-1, keepdim=True, dtype=torch.int32)
    if "rival" in wanted:
        rows["rival"] = scores.to(wide).scatter(-1, places, -math.inf).amax(-1, keepdim=True)
    if "rival" in wanted or ("chance" in wanted and not logits):
        rows["smallest"] = scores.amin(-1, keepdim=True)
    if "chance" in wanted and logits:
        # Without the top class, whose 1 would swamp a small loss.
        chances = (scores - largest.to(wide)).exp_().scatter_(-1, top, 0)
        rows["others"] = chances.sum(-1, keepdim=True)
    elif "chance" in wanted:
        rows["total"] = scores.sum(-1, keepdim=True, dtype=wide)
    if "squares" in wanted:
        chances = chances.scatter_(-1, top, 1) if logits else scores.to(wide, copy=True)
        rows["squares"] = chances.scatter_(-1, places, 0).square_().sum(-1, keepdim=True)
    return {name: column.squeeze(-1) for name, column in rows.items()}


class StandIn(np.ndarray[Any, Any]):
    """Takes the place of scores that stayed on their device. It needs no memory for its classes."""

    rows: Mapping[str, Array]

    def __array_finalize__(self, source: Any) -> None:
        self.rows = getattr(source, "rows", {})


class ReducedMatrix:
    """Answers for the reductions of `matrix` from the features of each row."""

    def __init__(self, data: StandIn, rows: Array | None) -> None:
        self.classes, self.features, self.rows = data.shape[-1], data.rows, rows

    def __getitem__(self, name: str) -> Array:
        return self.as_sent(name).astype(np.float64)

    def as_sent(self, name: str) -> Array:
        column = self.features[name].reshape(-1)
        return column if self.rows is None else column[self.rows]

    def at_most(self, most: float) -> Array:
        """Which rows have no score above `most`, which float32 may not hold."""
        return self.as_sent("largest") <= np.float64(most)

    def reduce(
        self, reduction: Any, chosen: Any = None, parameter: float = 0.0, dtype: Any = float
    ) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            values, fine = _ANSWERS[reduction](self, chosen, parameter)
            bad = ~fine | np.isnan(values) if values.dtype.kind == "f" else ~fine
            return frozen(values.astype(dtype, copy=False)), bad


Answer = tuple[Array, Array]  # Values, and which of them stand.


def _top_class(rows: ReducedMatrix, unused: None, most: float) -> Answer:
    return rows.as_sent("top"), rows.at_most(most)


def _true_rank(rows: ReducedMatrix, truth: Array, most: float) -> Answer:
    return rows.as_sent("rank"), rows.at_most(most)


def _hinge(rows: ReducedMatrix, truth: Array, unused: float) -> Answer:
    finite = np.isfinite(rows["largest"]) & np.isfinite(rows["smallest"])
    return np.maximum(1 - (rows["own"] - rows["rival"]), 0), finite


def _true_probability(rows: ReducedMatrix, chosen: Array, slack: float) -> Answer:
    fine = (rows["smallest"] >= 0) & (rows["largest"] <= 1) & (abs(rows["total"] - 1) <= slack)
    return np.where(chosen == rows.as_sent("top"), rows["largest"], rows["own"]), fine


def _misses_of_probabilities(rows: ReducedMatrix, truth: Array, slack: float) -> Answer:
    own, fine = _true_probability(rows, truth, slack)
    return rows["squares"] + (1 - own) ** 2, fine


def _odds_against(rows: ReducedMatrix, top: Array, unused: float) -> Answer:
    return rows["others"], np.isfinite(rows["largest"])


def _cross_entropy(rows: ReducedMatrix, truth: Array, unused: float) -> Answer:
    losses = np.log1p(rows["others"]) + (rows["largest"] - rows["own"])
    return losses, np.isfinite(rows["largest"])


def _misses_of_logits(rows: ReducedMatrix, truth: Array, unused: float) -> Answer:
    losses, fine = _cross_entropy(rows, truth, unused)
    return rows["squares"] / (1 + rows["others"]) ** 2 + np.expm1(-losses) ** 2, fine


_ANSWERS: dict[Any, Any] = {
    matrix.top_class: _top_class,
    matrix.true_rank: _true_rank,
    matrix.hinge: _hinge,
    matrix.true_probability: _true_probability,
    matrix.misses_of_probabilities: _misses_of_probabilities,
    matrix.odds_against: _odds_against,
    matrix.cross_entropy: _cross_entropy,
    matrix.misses_of_logits: _misses_of_logits,
}
