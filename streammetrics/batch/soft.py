"""Soft targets: a truth that gives probabilities in place of a class."""

import math
from typing import Any

import numpy as np

from streammetrics.batch import multilabel, scores
from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Batch
from streammetrics.batch.domains import AS_LOGITS, LOGITS, PROBABILITIES, Domain
from streammetrics.batch.labels import Coded
from streammetrics.batch.truth import note, settle_classes, two_labels
from streammetrics.errors import InputError, advised, role_name, worded
from streammetrics.kernels.compile import Array, summing
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import exp
from streammetrics.roles import SCORES, Y_LOGIT, Y_SCORE, Y_TRUE

_TARGETS = Domain(0.0, 1.0, "soft targets are probabilities, and lie in [0, 1]")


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


@summing
def _of_row(targets: Array, logits: Array, top: float, slack: float) -> float:
    """The loss; NaN unless the targets are a distribution, and the logits valid."""
    mass = gaps = rest = ties = 0.0
    valid: Any = True
    for j in range(len(logits)):
        gap, target = np.float64(logits[j]) - top, np.float64(targets[j])
        odds = exp(gap)
        rest += odds if gap < 0 else 0.0  # Apart from the top's 1, a small loss keeps its digits.
        ties += 1.0 if gap == 0 else 0.0
        gaps += target * gap if target > 0 else 0.0
        mass += target
        valid &= (gap <= 0) & (target >= 0) & (target <= 1)
    loss = mass * math.log1p(rest + (ties - 1)) - gaps
    return loss if valid and abs(mass - 1) <= slack else math.nan


@threaded
def _of_rows(
    chunk: int, start: int, stop: int, targets: Array, logits: Array, slack: float, out: Array
) -> None:
    """`out` holds each row's largest logit, and gets its loss."""
    for i in range(start, stop):
        out[i] = _of_row(targets[i], logits[i], out[i], slack)


def _distributions(batch: Batch, role: str, domain: Domain, remedy: str) -> Array:
    rows = batch.checked(role, domain)
    sums = rows.sum(axis=1, dtype=np.float64)
    if (wrong := np.abs(sums - 1) > scores.slack_for(rows.shape[1])).any():
        problem = advised("a row's probabilities must sum to 1", remedy)
        batch.refuse(role, wrong, rows[wrong.argmax()].tolist(), problem)
    return rows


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
    if role == Y_SCORE:
        targets = _distributions(batch, Y_TRUE, _TARGETS, remedy)
        _refuse_swapped(batch, targets)
        given = _distributions(batch, role, PROBABILITIES, AS_LOGITS)
        logs = np.log(np.clip(given.astype(np.float64), least, 1 - least))
        return -np.einsum("ij,ij->i", targets, logs)  # type: ignore[no-any-return]
    targets, logits = batch.numbers(Y_TRUE), batch.numbers(Y_LOGIT)
    losses: Array = logits.max(axis=1).astype(np.float64)
    chunks = min(batch.size, chunks_for(logits.size))
    _of_rows(batch.size, chunks, targets, logits, scores.slack_for(shape[1]), losses)
    if (bad := np.isnan(losses)).any():
        _distributions(batch, Y_TRUE, _TARGETS, remedy)
        scores.refuse_rows(batch, role, LOGITS, bad)
    return losses
