"""A column of numbers as keys: the ranges between some edges."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, widened
from streammetrics.batch.batch import Batch
from streammetrics.compose.keys import Encoded, counted, encode
from streammetrics.roles import GROUP

Edges = tuple[float, ...]


def edges_of(given: Any) -> Edges:
    """What a user gave as the edges of one column."""
    try:
        edges = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if edges.ndim != 1 or not (len(edges) and (edges[:-1] < edges[1:]).all()):
        raise ValueError(f"edges must be ascending numbers, such as [18, 30, 65], not {given!r}")
    if not np.isfinite(edges).all():
        raise ValueError("edges must be finite; the first and the last range are open already")
    return tuple(edges.tolist())


def range_names(edges: Edges) -> list[str]:
    """The key of each range.

    >>> range_names((18.0, 29.5))
    ['under 18', '18 to under 29.5', '29.5 and over']
    """
    ends = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    inner = (f"{low} to under {high}" for low, high in pairwise(ends))
    return [f"under {ends[0]}", *inner, f"{ends[-1]} and over"]


def cut(batch: Batch, column: Column, edges: Sequence[float]) -> Encoded:
    """Keys that number the ranges. NaN is a missing key."""
    data, names, missing = column
    if names is not None:
        numbers = list(map(_number, names))
        text: Any = np.array([x is None for x in numbers])[data]
        if (text := counted(batch, GROUP, text if missing is None else text & ~missing)).any():
            value = names[counted(batch, GROUP, data)[text.argmax()]]
            batch.refuse(GROUP, text, value, "a column that is cut at edges must hold numbers")
        data = np.array(numbers, np.float64)[data]
    data = widened(data)
    absent = np.isnan(data) if missing is None else np.isnan(data) | missing
    # A float32 that was written as an edge, such as 0.7, belongs to the range that starts there.
    limits = np.asarray(edges, data.dtype if data.dtype.kind == "f" else np.float64)
    ranges = np.asarray(limits.searchsorted(data, "right"))
    return encode(batch, GROUP, Column(ranges, None, np.asarray(absent)))


def _number(value: Any) -> float | None:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
