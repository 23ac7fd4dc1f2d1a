"""Update an accumulator with the good rows of a batch, and find out which are bad."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.domains import BadRows
from streammetrics.core.access import count_skipped
from streammetrics.core.accumulator import Accumulator
from streammetrics.kernels.compile import Array
from streammetrics.roles import MASK

_RETRIES = 8


def first_bad_row(
    metric: Accumulator, columns: Mapping[str, Any], shape: tuple[int, ...]
) -> BadRows | None:
    """Take in the rows up to the first bad one, if there is one. `shape` is that of the rows."""
    first, keep = None, None
    while True:
        try:
            _update(metric, columns, keep, math.prod(shape[1:]))
        except BadRows as error:
            if first is not None and error.rows[0] >= first.rows[0]:
                return first
            first, keep = error, np.arange(math.prod(shape)).reshape(shape) < error.rows[0]
        else:
            return first


def skipping_bad_rows(
    metric: Accumulator,
    columns: Mapping[str, Any],
    shape: tuple[int, ...],
    report: Callable[[BadRows], None] = lambda bad: None,
) -> None:
    """Take in all rows but the bad ones. `report` sees those first, and may raise."""
    keep, skipped, inner = np.ones(shape, np.bool_), 0, math.prod(shape[1:])
    flat = keep.reshape(-1)
    # Each refusal names one reason, so halving keeps many reasons from costing many passes.
    parts = [(0, len(keep))]
    while parts:
        start, stop = parts.pop()
        part = columns if stop - start == len(keep) else _slice(columns, start, stop)
        for _ in range(_RETRIES):
            try:
                _update(metric, part, keep[start:stop] if skipped else None, inner)
                break
            except BadRows as bad:
                rows = bad.rows + start * inner
                if rows.max() >= stop * inner or not flat[rows].any():
                    raise
                bad.rows = rows[flat[rows]]
                report(bad)
                if not bad.skippable:
                    raise
                flat[bad.rows], skipped = False, skipped + len(bad.rows)
        else:
            middle = (start + stop) // 2
            parts += [(middle, stop), (start, middle)]
    count_skipped(metric, skipped)


def _update(
    metric: Accumulator, columns: Mapping[str, Any], keep: Array | None, inner: int
) -> None:
    """A sample has `inner` rows here. If the metric sees more, a bad one spoils its sample."""
    try:
        if keep is None:
            metric.update(**columns)
        elif keep.any():
            metric.update(**masked(columns, keep))
    except BadRows as bad:
        if bad.inner > inner:
            bad.rows = np.unique(bad.rows // (bad.inner // inner))
        raise


def masked(columns: Mapping[str, Any], keep: Array) -> dict[str, Any]:
    """The columns, with a mask that leaves out all rows but those flagged."""
    if MASK in columns:
        mask = np.asarray(columns[MASK])
        if mask.size > keep.size and mask.shape[:1] == keep.shape:  # A flag for each item.
            keep = np.where(keep.reshape(-1, *[1] * (mask.ndim - 1)), mask, False)
        else:
            keep = np.where(keep, np.reshape(mask, keep.shape), False)
    return {**columns, MASK: keep}


def _slice(columns: Mapping[str, Any], start: int, stop: int) -> dict[str, Any]:
    def cut(column: Any) -> Any:
        if isinstance(column, Mapping):
            return _slice(column, start, stop)
        several = isinstance(column, list) and len(column) and hasattr(column[0], "__array__")
        return [*map(cut, column)] if several else getattr(column, "iloc", column)[start:stop]

    return {role: cut(column) for role, column in columns.items()}
