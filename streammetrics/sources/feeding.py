"""Update an accumulator with the good rows of a batch, and find out which are bad."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.domains import BadRows
from streammetrics.core.accumulator import Accumulator
from streammetrics.kernels.compile import Array

_RETRIES = 8


def first_bad_row(
    metric: Accumulator, columns: Mapping[str, Any], size: int, known: Iterable[BadRows] = ()
) -> BadRows | None:
    """Take in the rows up to the first bad one, if there is one."""
    first = min(known, key=lambda bad: bad.rows[0], default=None)
    while True:
        try:
            _update(metric, columns, None if first is None else np.arange(size) < first.rows[0])
        except BadRows as error:
            if first is not None and error.rows[0] >= first.rows[0]:
                return first
            first = error
        else:
            return first


def skipping_bad_rows(
    metric: Accumulator,
    columns: Mapping[str, Any],
    size: int,
    report: Callable[[BadRows], None],
    known: Iterable[BadRows] = (),
) -> None:
    """Take in all rows but the bad ones. `report` sees those first, and may raise."""
    keep, skipped = np.ones(size, np.bool_), 0

    def drop(bad: BadRows) -> None:
        nonlocal skipped
        bad.rows = bad.rows[keep[bad.rows]]
        if len(bad.rows):
            report(bad)
            if not bad.skippable:
                raise ValueError(f"{bad.role} has {bad.value!r}: {bad.problem}")
            keep[bad.rows], skipped = False, skipped + len(bad.rows)

    for bad in known:
        drop(bad)
    # Each refusal names one reason, so halving keeps many reasons from costing many passes.
    parts = [(0, size)]
    while parts:
        start, stop = parts.pop()
        part = columns if stop - start == size else _slice(columns, start, stop)
        for _ in range(_RETRIES):
            try:
                _update(metric, part, keep[start:stop] if skipped else None)
                break
            except BadRows as error:
                error.rows = error.rows + start
                if error.rows.max() >= stop or not keep[error.rows].any():
                    raise
                drop(error)
        else:
            parts += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
    count_skipped(metric, skipped)


def count_skipped(metric: Accumulator, rows: int) -> None:
    """Add to `metric.skipped`, so that the count is saved and merged with the state."""
    for ledger in metric._state.ledgers.values():
        ledger.skipped += rows


def _update(metric: Accumulator, columns: Mapping[str, Any], keep: Array | None) -> None:
    if keep is None:
        metric.update(**columns)
    elif keep.any():
        mask = keep if "mask" not in columns else np.where(keep, columns["mask"], False)
        metric.update(**{**columns, "mask": mask})


def _slice(columns: Mapping[str, Any], start: int, stop: int) -> dict[str, Any]:
    def cut(column: Any) -> Any:
        several = isinstance(column, list) and len(column) and hasattr(column[0], "__array__")
        return [*map(cut, column)] if several else getattr(column, "iloc", column)[start:stop]

    return {role: cut(column) for role, column in columns.items()}
