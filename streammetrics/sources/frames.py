"""Data frames, lazy frames, Arrow's streams, and iterables of batches or records."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from streammetrics.batch.arrays import column_names, side_by_side, to_column
from streammetrics.batch.protocols import imported, is_stream, offers_arrow, to_arrow
from streammetrics.batch.records import Records, fields_of
from streammetrics.batch.tensors import from_tensor, is_tensor
from streammetrics.core.access import A, count_skipped, flush, signature_of
from streammetrics.errors import InputError
from streammetrics.execute.arguments import Signature
from streammetrics.kernels.compile import Array
from streammetrics.roles import KEY_ROLES, KEYS, PREDICTIONS, VALUES, Y_PRED, Y_TRUE, X
from streammetrics.sources.feeding import first_bad_row, masked, skipping_bad_rows
from streammetrics.sources.request import Request, field_of, find_present, refuse_lacking

_SCALARS = (int, float, str, bytes, Decimal, np.generic, type(None))


def fill(metric: A, source: Any, request: Request, skip_bad_rows: bool) -> A:
    """Update `metric` with each batch of a source in memory."""
    before, signature = 0, signature_of(metric)
    # The caller's own batches go straight in. In those cut here, rows count from the start.
    as_given = not (request.roles or skip_bad_rows or is_stream(source))
    for batch in _batches(source, request, signature):
        if as_given and type(batch) is not Records:
            metric.update(batch)
            continue
        columns = columns_in(batch, request) or signature.bind((batch,), {})
        shape = _row_shape(columns)
        if request.where:
            passes, unknown = _filtered(batch, request, before, skip_bad_rows)
            count_skipped(metric, unknown)
            columns = masked(columns, np.repeat(passes, math.prod(shape[1:])).reshape(shape))
        if skip_bad_rows:
            skipping_bad_rows(metric, {r: _on_host(r, x) for r, x in columns.items()}, shape)
        elif bad := first_bad_row(metric, columns, shape):
            if names := request.roles.get(bad.role):
                bad.column = names[0] if len(names) == 1 else list(names)
                bad.role = f"column {', '.join(map(repr, names))} ({bad.role})"
            bad.rows = bad.rows + before
            raise bad
        before += math.prod(shape)
    flush(metric)  # Batches that wait on a device may yet be refused.
    return metric


def _filtered(batch: Any, request: Request, before: int, skip: bool) -> tuple[Array, int]:
    """Flags for the rows that pass the filters, and how many cannot be compared."""
    from streammetrics.sources.cells import Spelling
    from streammetrics.sources.filters import together

    available = column_names(batch := imported("a batch", batch)) or []
    arrays, verdicts = [], []
    for test in request.where:
        column = _column(batch, test.name, path_to(test.name, available))
        arrays.append(to_arrow(test.name, _on_host(test.name, column)))
        verdicts.append(test.judge(arrays[-1], Spelling(request.missing, ".", grouped=True)))
    passes, unknown = together(verdicts)
    for row in () if skip else np.flatnonzero(unknown)[:1].tolist():
        i = [x.unknown[row] for x in verdicts].index(True)
        why = request.where[i].refusal(arrays[i][row].as_py(), verdicts[i])
        raise InputError(f"row {before + row}: " + why, "", request.where[i].name, before + row)
    return passes, int(unknown.sum())


def _row_shape(columns: dict[str, Any]) -> tuple[int, ...]:
    """Rows have several axes where scores have one more than their labels, as tokens' do."""
    shape = _shape(Y_TRUE, columns[Y_TRUE]) if Y_TRUE in columns else ()
    if len(shape) > 1 and any(
        len(_shape(role, columns[role])) == len(shape) + 1 for role in columns.keys() & PREDICTIONS
    ):
        return shape
    return shape[:1] or (len(next(x for role, x in columns.items() if role not in KEYS)),)


def _shape(role: str, column: Any) -> tuple[int, ...]:
    """Columns of lists do not tell their inner axes, so those are found in the rows."""
    if hasattr(column, "ndim"):
        return tuple(column.shape)
    if not len(column) or isinstance(_python(column[0]), int | float | str):
        return (len(column),)
    first = to_column(role, column[:1])
    with suppress(InputError):  # Lists of several lengths have one axis.
        known = first if first.missing is None else to_column(role, column)
        return (len(column), *known.data.shape[1:])
    return len(column), 0


def _python(cell: Any) -> Any:
    return cell.as_py() if hasattr(cell, "as_py") else cell


def _on_host(role: str, column: Any) -> Any:
    """A batch on a device would be checked later, when its bad rows could no longer be skipped."""
    if isinstance(column, list | tuple) and column and is_tensor(column[0]):
        return [_on_host(role, item) for item in column]
    return from_tensor(role, column) if is_tensor(column) else column


def _batches(source: Any, request: Request, signature: Signature) -> Iterable[Any]:
    """Nothing here uses `yield from` on the source, which would close it after an error."""
    kind = type(source)
    if hasattr(kind, "collect_schema") and hasattr(kind, "collect_batches"):  # A lazy frame.
        names = _top_level(source.collect_schema().names(), request, signature)
        return source.select(names).collect_batches()  # type: ignore[no-any-return]
    if hasattr(kind, "scanner") and hasattr(kind, "to_batches"):  # A data set of Arrow.
        names = _top_level(source.schema.names, request, signature)
        return source.to_batches(columns=names)  # type: ignore[no-any-return]
    if is_stream(source):
        return _streamed(source, request, signature)
    whole = offers_arrow(source) or column_names(source) is not None
    if whole or (hasattr(source, "__dlpack__") and not isinstance(source, Iterable)):
        return [imported("the source", source)]
    if isinstance(source, Iterable):
        return _gathered(source, request, signature)
    raise TypeError(
        f"cannot read a {kind.__name__}; pass paths, a table, or an iterable of batches or records"
    )


def _streamed(source: Any, request: Request, signature: Signature) -> Iterable[Any]:
    import pyarrow as pa

    if hasattr(type(source), "project"):  # A relation of DuckDB then reads no other columns.
        names = _top_level(source.columns, request, signature)
        source = source.project(", ".join('"{}"'.format(x.replace('"', '""')) for x in names))
    try:
        return pa.RecordBatchReader.from_stream(source)  # type: ignore[no-any-return]
    except pa.ArrowInvalid as error:
        if "non-struct" not in str(error):
            raise InputError(f"the source cannot be read through Arrow: {error}") from error
        return [to_arrow("the source", source)]  # PyArrow streams only tables.


def _gathered(items: Iterable[Any], request: Request, signature: Signature) -> Iterator[Any]:
    """The batches of an iterable, with each run of records as one."""
    roles = request.roles or {role: (role,) for role in signature.roles}
    lead = next((roles[x][0] for x in (Y_TRUE, VALUES, Y_PRED, X) if x in roles), "")
    order = () if request.roles else (*signature.positional, signature.last)
    records = Records()
    for item in items:
        if (fields := _record(item, lead, order)) is not None:
            records.append(fields)
        if records.rows and (fields is None or records.is_full):
            yield records
            records = Records(names=records)
        if fields is None and is_stream(item):
            yield from _streamed(item, request, signature)
        elif fields is None:
            yield item
    if records.rows:
        yield records


def _record(item: Any, lead: str, order: tuple[str, ...]) -> Mapping[Any, Any] | None:
    """The fields of an item that is one row, as it is if its `lead` column is a single value.

    Where no names were asked for, values without them have the roles in `order`.
    """
    if (fields := fields_of(item)) is not None and lead in fields:
        return fields if _is_scalar(fields[lead]) else None
    if fields is not None and not (order and isinstance(item, tuple)):
        try:
            top, *path = path_to(lead, list(fields))
        except ValueError:  # Records may lack a field.
            return fields if any(map(_is_scalar, fields.values())) else None
        value = field_of(fields[top], path) if isinstance(fields[top], Mapping) else fields[top]
        return fields if _is_scalar(value) else None
    if len(order) == 2:
        return {order[0]: item} if isinstance(item, _SCALARS) else None
    fits = isinstance(item, tuple) and 0 < len(item) <= len(order)
    return dict(zip(order, item, strict=False)) if fits and _is_scalar(item[0]) else None


def _is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS) or getattr(value, "ndim", None) == 0


def path_to(name: str, available: list[Any]) -> list[Any]:
    """A column's name, and then those of the fields within it."""
    top, *fields = str(name).split(".")
    if name not in available and fields and top in available:
        return [top, *fields]
    positions, lacking = find_present([name], available)
    refuse_lacking(lacking)
    return [available[positions[name]]]


def _top_level(available: list[str], request: Request, signature: Signature) -> list[str]:
    """The columns that have to be read."""
    names = [path_to(name, available)[0] for name in request.names]
    return list(dict.fromkeys(names)) or [x for x in available if x in signature.roles] or available


def columns_in(batch: Any, request: Request) -> dict[str, Any]:
    if not request.roles:
        return {}
    available = column_names(batch := imported("a batch", batch))
    if available is None:
        raise InputError(f"a {type(batch).__name__} has no named columns", "leave out the names")
    found = {name: _column(batch, name, path_to(name, available)) for name in request.names}
    columns = {}
    for role, names in request.roles.items():
        arrays = [found[name] for name in names]
        if len(arrays) == 1:
            columns[role] = arrays[0]
        else:
            columns[role] = arrays if role in KEY_ROLES else side_by_side(role, arrays)
    return columns


def _column(batch: Any, name: str, path: list[Any]) -> Any:
    column = imported(name, batch[path[0]])
    if len(path) == 1:
        return column
    if isinstance(column, list):
        return [field_of(row, path[1:]) for row in column]
    import pyarrow.compute as pc

    return pc.struct_field(to_arrow(name, column), path[1:])
