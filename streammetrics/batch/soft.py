"""Soft targets: a truth that gives probabilities in place of a class."""

import math
from typing import Any

import numpy as np

from streammetrics.batch import multilabel, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Batch
from streammetrics.batch.domains import AS_LOGITS, LOGITS, PROBABILITIES, Domain
from streammetrics.batch.labels import Coded
from streammetrics.batch.tiles import across_max, across_sum, widen
from streammetrics.batch.truth import note, settle_classes, two_labels
from streammetrics.errors import InputError, advised, role_name, worded
from streammetrics.kernels.compile import Array, scalar, summing
from streammetrics.kernels.maths import log
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import (
    LANES,
    Vector,
    cast,
    count,
    exp,
    first,
    lanes,
    larger,
    load,
    prefetch,
    where,
)
from streammetrics.roles import SCORES, Y_SCORE, Y_TRUE

_TARGETS = Domain(0.0, 1.0, "soft targets are probabilities, and lie in [0, 1]")
_AHEAD = 2048  # Cells to prefetch by, so that memory is not idle during a row's exponentials.


def is_soft(batch: Batch) -> bool:
    """Whether the truth has a column for each class, or fractions where 0 and 1 would do."""
    (data, names, _), settings = batch.column(Y_TRUE), batch.settings
    if data.ndim > 1 and not settings.multilabel:
        return True
    if names is not None or data.dtype.kind != "f":
        return False
    if settings.multilabel:
        return isinstance(data, np.ndarray) and multilabel.flags_if_any(batch) is None
    if settings.positive != 1 or not settings.is_positional or scores.columns(batch) > 1:
        return False
    return two_labels(batch) is None and bool((np.ceil(x := batch.numbers(Y_TRUE)) > x).any())


def refuse_unnamed_classes(batch: Batch) -> None:
    """Scores and a truth of one dense shape are binary rows, unless they may be of classes."""
    shape, settings, (data, names, _) = batch.shape, batch.settings, batch.columns[batch.lead]
    if settings.elementwise or settings.class_axis != -1 or names is not None:
        return
    if batch.shapes.get(Y_TRUE) != shape or shape not in map(batch.shapes.get, SCORES):
        return
    counts = np.zeros(len(data), np.bool_)
    counts[slice(None) if batch.index is None else batch.index] = True
    truth, counts = data.reshape(shape), counts.reshape(shape)
    for axis in (x for x in (len(shape) - 1, 1) if shape[x] > 1):
        sums = truth.sum(axis, np.float64, where=counts)[counts.all(axis)]
        if len(sums) and (np.abs(sums - 1) <= scores.slack_for(shape[axis])).all():
            raise InputError.about(
                Y_TRUE,
                f"has shape {shape} and sums to 1 on axis {axis}, as one-hot or soft targets do",
                f"set class_axis={axis} if that axis has the classes, or elementwise=True if each "
                "entry is a binary row",
            )


def chances(batch: Batch) -> Array:
    """The probability of the positive class in each row, or of each of its labels."""
    if batch.settings.multilabel:
        truth = multilabel.truth_within(batch, _TARGETS)
    else:
        truth = batch.checked(Y_TRUE, _TARGETS)
        if others := {*batch.seen.classes.labels()} - {0, 1}:
            raise InputError.about(
                Y_TRUE, f"has soft targets of the classes 0 and 1, after the label {others.pop()!r}"
            )
        batch.settle(ONE_COLUMN, 1)
        batch.settle(CLASSES, 2)
        note(batch, Y_TRUE, Coded(np.ceil(truth)), np.arange(2))
    _refuse_swapped(batch, truth)
    return truth


def _refuse_swapped(batch: Batch, truth: Array) -> None:
    def is_whole(values: Array) -> bool:
        return all(((x == 0) | (x == 1)).all() for x in (values[:64], values))

    if Y_SCORE in batch.columns and is_whole(batch.numbers(Y_SCORE)) and not is_whole(truth):
        raise InputError.about(
            Y_TRUE,
            worded("holds probabilities and {y_score} only 0 and 1, as if the two were swapped"),
            "pass the truth first; with soft targets and scores that certain, pass logits",
        )


@scalar
def _part(cells: Array, start: int, stop: int, filler: float) -> Vector:
    """A vector of cells from `start`, in any lanes, and `filler` for those from `stop` on."""
    if start + LANES <= stop:
        return load(cells, start)
    low = min(start, len(cells) - LANES)
    inside = (lanes() >= start - low) & (lanes() < stop - low)
    return where(inside, load(cells, low), filler)


@scalar
def _largest_below(cells: Array, start: int, stop: int, limit: Any) -> Vector:
    largest = cast(-math.inf, cells)
    for low in range(start, stop, LANES):
        values = _part(cells, low, stop, -math.inf)
        largest = larger(where(values < limit, values, -math.inf), largest)
    return across_max(largest)


@scalar
def _of_logits(targets: Array, logits: Array, start: int, stop: int, slack: float) -> float:
    """A row's loss; NaN unless the targets are a distribution, and the logits valid.

    The odds below the top are summed against the best of them, so a small loss keeps its digits.
    """
    top = _largest_below(logits, start, stop, math.inf)
    rival = _largest_below(logits, start, stop, top)
    base, ties = where(rival == -math.inf, top, rival), 0
    mass = gaps = rest = cast(0, np.float64)
    for low in range(start, stop, LANES):
        z, target = _part(logits, low, stop, -math.inf), widen(_part(targets, low, stop, 0))
        fine = (z <= top) & (target >= 0) & (target <= 1)
        ties += count(z == top)
        rest = rest + widen(exp(where(z < top, z - base, -math.inf)))
        gaps = gaps + where(target > 0, target * (widen(top) - widen(z)), 0)
        mass = mass + where(fine, target, math.nan)
        prefetch(np.int64(logits.ctypes.data) + (low + _AHEAD) * logits.itemsize)
        prefetch(np.int64(targets.ctypes.data) + (low + _AHEAD) * targets.itemsize)
    total, lead = first(across_sum(mass)), np.float64(first(top)) - np.float64(first(base))
    others = first(across_sum(rest)) * math.exp(-lead) + (ties - 1)
    loss: float = total * math.log1p(others) + first(across_sum(gaps))
    return loss if abs(total - 1) <= slack else math.nan


@threaded
def _of_rows_of_logits(
    chunk: int,
    start: int,
    stop: int,
    targets: Array,
    logits: Array,
    classes: int,
    slack: float,
    out: Array,
) -> None:
    for i in range(start, stop):
        out[i] = _of_logits(targets, logits, i * classes, (i + 1) * classes, slack)


@summing
def _of_scores(targets: Array, given: Array, least: float, slack: float) -> float:
    """A row's loss; NaN unless both are distributions."""
    mass = total = loss = 0.0
    for j in range(len(given)):
        target, chance = np.float64(targets[j]), np.float64(given[j])
        fine = (target >= 0) & (target <= 1) & (chance >= 0) & (chance <= 1)
        mass, total = mass + target, total + (chance if fine else math.inf)
        loss -= target * log(min(max(chance, least), 1 - least))
    return loss if abs(mass - 1) <= slack and abs(total - 1) <= slack else math.nan


@threaded
def _of_rows_of_scores(
    chunk: int,
    start: int,
    stop: int,
    targets: Array,
    given: Array,
    least: float,
    slack: float,
    out: Array,
) -> None:
    for i in range(start, stop):
        out[i] = _of_scores(targets[i], given[i], least, slack)


def _in_vectors(rows: Array) -> Array:
    """The cells of a matrix on one axis, and enough of them for a vector."""
    return rows.reshape(-1) if rows.size >= LANES else frozen(np.resize(rows, LANES))


def _require_distributions(batch: Batch, role: str, domain: Domain, remedy: str) -> None:
    rows = batch.checked(role, domain)
    sums = rows.sum(axis=1, dtype=np.float64)
    if (wrong := np.abs(sums - 1) > scores.slack_for(rows.shape[1])).any():
        problem = advised("a row's probabilities must sum to 1", remedy)
        batch.refuse(role, wrong, rows[wrong.argmax()].tolist(), problem)


def cross_entropy(batch: Batch, least: float) -> Array:
    """Each row's loss against a probability for each class. Scores are kept `least` off 0 and 1."""
    role, shape = scores.score_role(batch), batch.column(Y_TRUE).data.shape
    if batch.column(role).data.shape != shape:
        raise InputError.about(
            Y_TRUE,
            worded("has shape {} and {} {}", shape, role_name(role), batch.shapes[role]),
            "pass the truth first, as one label a row or as a probability for each class",
        )
    settle_classes(batch, shape[1])
    remedy = "set multilabel=True for several labels a row, or elementwise=True for binary entries"
    targets, given, losses = batch.numbers(Y_TRUE), batch.numbers(role), np.empty(batch.size)
    chunks, slack = min(batch.size, chunks_for(given.size)), scores.slack_for(shape[1])
    if role == Y_SCORE:
        _of_rows_of_scores(batch.size, chunks, targets, given, least, slack, losses)
    else:
        cells = map(
            _in_vectors, (targets, given if given.dtype.kind == "f" else frozen(1.0 * given))
        )
        _of_rows_of_logits(batch.size, chunks, *cells, shape[1], slack, losses)
    if (bad := np.isnan(losses)).any():
        _require_distributions(batch, Y_TRUE, _TARGETS, remedy)
    _refuse_swapped(batch, targets)
    if role == Y_SCORE and bad.any():
        _require_distributions(batch, role, PROBABILITIES, AS_LOGITS)
    scores.refuse_rows(batch, role, LOGITS, bad)
    return losses
