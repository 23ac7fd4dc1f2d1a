"""Data frames, lazy frames and iterables of batches."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from streammetrics.batch.arrays import is_tensor, library, to_numpy
from streammetrics.batch.batch import PREDICTIONS
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.arguments import column_names
from streammetrics.sources.feeding import first_bad_row, skipping_bad_rows
from streammetrics.sources.request import KEY_ROLES, Request, find_columns

A = TypeVar("A", bound=Accumulator)


def fill(metric: A, source: Any, request: Request, skip_bad_rows: bool) -> A:
    """Update `metric` with each batch of a source in memory."""
    before = 0
    for batch in _batches(source, request):
        if not request.roles and not skip_bad_rows:
            metric.update(batch)
            continue
        columns = _columns(batch, request) or metric._state.signature.bind((batch,), {})
        shape = _row_shape(columns)
        if skip_bad_rows:
            skipping_bad_rows(metric, {role: _on_host(x) for role, x in columns.items()}, shape)
        elif bad := first_bad_row(metric, columns, shape):
            names = ", ".join(map(repr, request.roles.get(bad.role, ())))
            bad.role, bad.rows = f"column {names} ({bad.role})", bad.rows + before
            raise bad
        before += math.prod(shape)
    metric._state.flush()  # Batches that wait on a device may yet be refused.
    return metric


def _row_shape(columns: dict[str, Any]) -> tuple[int, ...]:
    """Rows have several axes where scores have one more than their labels, as tokens' do."""
    shape = tuple(getattr(columns.get("y_true"), "shape", ()))
    if shape and any(getattr(columns.get(x), "ndim", 0) == len(shape) + 1 for x in PREDICTIONS):
        return shape
    return (len(next(x for role, x in columns.items() if role not in KEY_ROLES)),)


def _on_host(column: Any) -> Any:
    """A batch on a device would be checked later, when its bad rows could no longer be skipped."""
    if isinstance(column, list | tuple) and column and is_tensor(column[0]):
        return list(map(_on_host, column))
    return to_numpy(column) if is_tensor(column) else column


def _batches(source: Any, request: Request) -> Iterator[Any]:
    if library(source) == "polars" and hasattr(source, "collect_batches"):
        names = source.collect_schema().names()
        yield from source.select(_top_level(names, request)).collect_batches()
    elif library(source) == "pyarrow" and hasattr(source, "scanner"):
        yield from source.to_batches(columns=_top_level(source.schema.names, request))
    elif column_names(source) is not None:
        yield source
    elif isinstance(source, Iterable):
        yield from source
    else:
        raise TypeError(
            f"cannot read a {type(source).__name__}; pass paths, a table or an iterable of batches"
        )


def path_to(name: str, available: list[Any]) -> list[Any]:
    """A column's name, and then those of the fields within it."""
    top, *fields = str(name).split(".")
    if name not in available and fields and top in available:
        return [top, *fields]
    return [available[find_columns([name], available)[0]]]


def _top_level(available: list[str], request: Request) -> list[str]:
    return list(dict.fromkeys(path_to(name, available)[0] for name in request.names)) or available


def _columns(batch: Any, request: Request) -> dict[str, Any]:
    available = column_names(batch)
    if available is None and request.roles:
        raise ValueError(f"a {type(batch).__name__} has no named columns; leave out the names")
    columns = {}
    for role, names in request.roles.items():
        arrays = [_column(batch, path_to(name, available or [])) for name in names]
        if len(arrays) == 1:
            columns[role] = arrays[0]
        else:
            columns[role] = arrays if role in KEY_ROLES else np.column_stack(arrays)
    return columns


def _column(batch: Any, path: list[Any]) -> Any:
    column = batch[path[0]]
    if len(path) == 1:
        return column
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.struct_field(column if library(column) == "pyarrow" else pa.array(column), path[1:])
