"""Fill an accumulator from wherever the rows are."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from streammetrics.compose.access import plan_of
from streammetrics.core.access import A, note_filters, signature_of, storages_of
from streammetrics.core.accumulator import Accumulator, name_columns
from streammetrics.roles import GROUP, own_roles
from streammetrics.sources.dialect import Dialect
from streammetrics.sources.names import is_marker, some_of
from streammetrics.sources.request import Request

_NO_COLUMNS = 'name the columns to read, as in y_true="label", y_score="p"'


def accumulate(
    metric: A,
    source: Any,
    *,
    where: str | Sequence[str] = (),
    skip_bad_rows: bool = False,
    encoding: str = "utf-8",
    text_labels: bool = False,
    text_keys: bool = False,
    separator: str | None = None,
    header_line: int | None = None,
    no_header: bool = False,
    row_names: bool = False,
    decimal: Literal[".", ","] | None = None,
    backslash_escapes: bool = False,
    totals: Literal["skip", "keep"] | None = None,
    repeated_headers: Literal["skip", "keep"] | None = None,
    json_layout: Literal["lines", "document"] | None = None,
    **roles: str | int | Sequence[str | int] | None,
) -> A:
    """A copy of `metric` that has also taken in every row of `source`.

    source: a file, folder or glob, or a list of them; "-" for standard input; a pandas, Polars or
        Arrow table; a lazy Polars frame; a DuckDB relation, or any other stream of Arrow; any
        iterable of batches or of records; or a data set of Dask, Spark or Ray, which that engine's
        workers read.
    roles: the column, or the list of columns, for each role of `update`. Batches in memory whose
        columns are named after their roles need none, and nor does a statistic's own role,
        or a column that `Grouped(by=)` or `Compare(against=)` names.
    where: a filter that rows must pass, such as "country==US", or a list of such filters.
    skip_bad_rows: count the rows that cannot be used in `skipped`, and go on.
    encoding: that of text files.
    text_labels: keep the labels and keys in files as written, even those that look like numbers.
    text_keys: the same for keys alone.
    separator ... json_layout: how the files are written, as for the flags of these names. One is
        needed only where an error asks for it. With `no_header`, columns are numbered from 1.

    >>> from streammetrics import MAE
    >>> table = {"price": [10.0, 20.0], "estimate": [11.0, 17.0]}
    >>> accumulate(MAE(), table, y_true="price", y_pred="estimate").compute()
    2.0
    """
    if not isinstance(metric, Accumulator):
        raise TypeError(f"accumulate takes a metric, such as MSE(), not {metric!r}")
    dialect = Dialect(
        text_keys=text_keys,
        separator=separator,
        header_line=header_line,
        no_header=no_header,
        row_names=row_names,
        decimal=decimal,
        backslash_escapes=backslash_escapes,
        totals=totals,
        repeated_headers=repeated_headers,
        json_layout=json_layout,
    )
    plan = plan_of(metric)
    if any(names is not None for names in roles.values()):
        roles |= {x: x for x in own_roles(signature_of(metric).roles) if roles.get(x) is None}
        roles = plan.with_named(roles)
    request = Request.of(roles, encoding, [x.settings for x in storages_of(metric)], dialect)
    request = replace(request, cut=plan.cut_among(request.roles.get(GROUP, ())))
    if where and not request.roles:
        raise ValueError(_NO_COLUMNS)
    if where:
        from streammetrics.sources.filters import filtered

        panes = plan.panes
        request = filtered(
            request, [where] if isinstance(where, str) else where, panes.spelling if panes else None
        )
    before, metric = metric, metric.copy()
    name_columns(metric, request.roles)
    if (paths := _paths(source)) is None:
        from streammetrics.sources import engines, frames

        fill = engines.fill if engines.adapter_for(source) else frames.fill
        return note_filters(fill(metric, source, request, skip_bad_rows), before, request.filters)

    from streammetrics.sources.replay import Replay

    if not request.roles:
        raise ValueError(_NO_COLUMNS)
    replay = Replay(paths, request, skip_bad_rows=skip_bad_rows, text_labels=text_labels)
    # Markers such as _SUCCESS are in most folders that a job has written.
    if passed := {x: why for x, why in replay.files_passed_over.items() if not is_marker(x, why)}:
        warnings.warn(f"passed over {some_of(passed)}", stacklevel=2)
    return note_filters(replay.fill(metric), before, request.filters)


def _paths(source: Any) -> list[str] | None:
    listed = source if isinstance(source, list | tuple) else [source]
    if listed and all(isinstance(item, str | os.PathLike) for item in listed):
        return [os.fspath(item) for item in listed]
    return None
