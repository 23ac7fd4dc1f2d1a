"""Which entries of a batch are its rows, and how each column lies over them.

These rules read shapes and settings, never values, so they serve arrays and tensors alike. The
first axis counts samples, and a sample of a dense batch has many rows: its pixels or tokens.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.settings import Settings
from streammetrics.errors import InputError
from streammetrics.roles import LEADS, OF_ROWS, PREDICTIONS, SCORES, Y_PRED, Y_TRUE, X

Shape = tuple[int, ...]
_CHANNEL = 1  # The axis on which image models put even a single output.


def lead_of(roles: Collection[str]) -> str:
    """The role whose column sets the rows."""
    return next(x for x in (*LEADS, *roles) if x in roles and x not in OF_ROWS)


def _without(shape: Shape, axis: int) -> Shape:
    """A shape less one axis, if it has that."""
    if not -len(shape) <= axis < len(shape):
        return shape
    axis %= len(shape)
    return shape[:axis] + shape[axis + 1 :]


def row_shape(shapes: Mapping[str, Shape], settings: Settings) -> Shape:
    """The shape of the rows of a batch whose columns have these shapes."""
    shape = shapes[lead := lead_of(shapes)]
    if len(shape) == 1:
        return shape
    predictions = {x: shapes[x] for x in PREDICTIONS if lead == Y_TRUE and x in shapes}
    for role, other in predictions.items():
        if len(other) == len(shape) + 1:
            return shape if shape or role != Y_PRED else (1,)
    if lead == X or len(shape) < (2 if settings.elementwise else 3):
        return shape[:1] or (1,)
    if (rest := _without(shape, settings.class_axis)) != shape:
        if settings.multilabel:
            return rest
        if shape[settings.class_axis] == 1:
            if any(other != shape for other in predictions.values()):
                return rest
        elif settings.class_axis != -1 and not settings.elementwise:
            # Whoever names an axis of classes has them there, but (B, H, W) of labels has none.
            scored = any(predictions.get(role) == shape for role in SCORES)
            if scored or (len(shape) > 3 and shape in predictions.values()):
                return rest
    return _without(shape, _CHANNEL) if len(shape) > 3 and shape[_CHANNEL] == 1 else shape


def is_plain(shape: Shape, rows: Shape) -> bool:
    """Whether a column has one entry a row, perhaps on an axis of its own."""
    if shape == rows or (not shape and math.prod(rows) == 1):
        return True
    axes = (-1, _CHANNEL) if len(shape) > 1 else (-1,)
    return bool(shape) and any(shape[x] == 1 and _without(shape, x) == rows for x in axes)


def shared_shape(shape: Shape, rows: Shape) -> Shape | None:
    """For weights, masks and keys that rows of a sample share: a shape that broadcasts to them."""
    if len(shape) == len(rows) + 1 > 2 and shape[_CHANNEL] == 1:
        shape = _without(shape, _CHANNEL)
    if not 0 < len(shape) <= len(rows) or shape[0] != rows[0]:
        return None
    shape += (1,) * (len(rows) - len(shape))
    return shape if all(ours in (1, n) for ours, n in zip(shape, rows, strict=True)) else None


def is_of_samples(shape: Shape) -> bool:
    """Whether a column has a single entry for each sample."""
    return math.prod(shape[1:]) == 1


def over_rows(data: Any, rows: Shape) -> Any:
    """Weights, a mask or keys with an entry for each row, on one axis; None if they do not fit."""
    if not is_plain(data.shape, rows):
        if (shared := shared_shape(data.shape, rows)) is None:
            return None
        data = np.broadcast_to(data.reshape(shared), rows)
    return data.reshape(math.prod(rows))


def arranged(role: str, data: Any, rows: Shape, settings: Settings) -> Any:
    """A column as a view of shape (*rows, entries), or with one entry a row on a single axis."""
    shape, axis = data.shape, -1
    if role in OF_ROWS:
        if (spread := over_rows(data, rows)) is not None:
            return spread
        raise misfit(role, shape, rows)
    if len(shape) == len(rows) + 1:
        if role in PREDICTIONS or len(rows) > 1:
            axis = settings.class_axis
        if not -len(shape) <= axis < len(shape):
            raise InputError(f"class_axis={axis} does not fit {role}, of shape {shape}")
        if _without(shape, axis) == rows and shape[axis]:
            if shape[axis] == 1:
                return data.reshape(math.prod(rows))
            return data if axis == -1 else np.moveaxis(data, axis, -1)
    if is_plain(shape, rows):
        return data.reshape(math.prod(rows))
    raise misfit(role, shape, rows)


def classes_scored(truth: Shape, role: str, shape: Shape, settings: Settings) -> int:
    """How many scores a column has for each of a batch's true labels; 0 if it is no such column."""
    rows = row_shape({Y_TRUE: truth, role: shape}, settings)
    fits = len(shape) > len(rows) > 0 and _without(shape, settings.class_axis) == rows
    return shape[settings.class_axis] if fits and is_plain(truth, rows) and all(shape) else 0


def misfit(role: str, shape: Shape, rows: Shape) -> InputError:
    """The refusal of a column that does not fit the rows."""
    axes = [axis for axis in range(len(shape)) if _without(shape, axis) == rows]
    problem = f"has shape {shape}, which does not fit rows of shape {rows}"
    if role in PREDICTIONS and axes:
        axis = _CHANNEL if _CHANNEL in axes else axes[-1]
        problem, remedy = (
            f"{problem} unless its classes are on axis {axis}",
            f"set class_axis={axis}",
        )
    elif role not in (*LEADS, *PREDICTIONS) and len(rows) > 1:
        remedy = f"give it one entry a row, or one for each of the {rows[0]} samples"
    elif len(shape) == 2 and shape[:1] == rows:
        remedy = "give it one entry a row, or set elementwise=True to make each entry a row"
    else:
        remedy = "give each column one entry a row (nothing broadcasts)"
    return InputError.about(role, problem, remedy)
