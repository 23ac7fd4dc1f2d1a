"""Columns of keys, such as groups and ids, as users pass them."""

import functools
import re
from datetime import date, datetime
from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, column_names, to_column
from streammetrics.batch.protocols import is_arrow
from streammetrics.errors import InputError
from streammetrics.kernels.index import Index

_MOMENTS = date, np.datetime64
_NAIVE = re.compile(r"([\d-]+)[T ]([\d:]+)(?:\.(\d+))?")


def key_columns(role: str, value: Any) -> list[Column]:
    """One column of keys, or several: a list of columns, a frame, a matrix, or tuples for rows."""
    if isinstance(value, Column):
        return [value]
    if (names := column_names(value)) is not None:
        value = [value[name] for name in names]
    elif isinstance(value, list) and value and isinstance(value[0], tuple):
        if len(set(map(len, value))) > 1:
            raise InputError.about(role, "has tuples of different lengths", "make them all alike")
        value = list(map(list, zip(*value, strict=True)))
    elif not (isinstance(value, list | tuple) and value and _is_column(value[0])):
        value = [value]
    return [_dates(role, x) if _is_temporal(x) else to_column(role, x) for x in value]


class Dates(list[Any]):
    """The names of keys that were given as dates or times."""


def _dates(role: str, column: Any) -> Column:
    spelt = _spelt(role, column)
    return spelt._replace(names=spelt.names and Dates(spelt.names))


def _is_temporal(column: Any) -> bool:
    if type(column) is np.ndarray and column.dtype.kind != "O":
        return bool(column.dtype.kind == "M")
    dtype = getattr(column, "dtype", getattr(column, "type", None))
    if isinstance(column, list | tuple) or (isinstance(dtype, np.dtype) and dtype.kind == "O"):
        items = column if isinstance(column, list | tuple) else np.asarray(column).flat
        return isinstance(next((x for x in items if not isinstance(x, float | None)), 0), _MOMENTS)
    kind = str(getattr(getattr(dtype, "categories", None), "dtype", dtype)).lower()
    return kind.startswith(("date", "timestamp", "period", "interval")) or isinstance(column, date)


def _spelt(role: str, column: Any) -> Column:
    """Dates, periods and intervals as text. Each distinct one is spelt once."""
    if hasattr(column, "factorize"):
        positions, items = column.factorize()
        if column.dtype != object or not any(getattr(x, "tzinfo", None) for x in items):
            return Column(positions.clip(0), list(map(date_text, items)) or [""], positions < 0)
    moments, index = np.asarray(column), Index(1)
    if moments.dtype.kind == "O":
        # The two passes of a repeated hour are equal in their zone, so its offset is a key too.
        texts = functools.cache(lambda moment, offset: date_text(moment))
        items = [
            texts(x, isinstance(x, datetime) and x.utcoffset())
            if isinstance(x, _MOMENTS) and x == x
            else x
            for x in moments.flat
        ]
        return to_column(role, np.array(items, object).reshape(moments.shape))
    positions = index.ids(moments.ravel().view(np.int64))
    items = index.keys[:, 0].view(moments.dtype)
    complete = not (np.isnat(items).any() or np.ma.is_masked(column))
    missing = None if complete else np.isnat(moments) | np.ma.getmask(column)
    if not (isinstance(column, np.ndarray | np.generic | list | tuple) or items.dtype == "M8[D]"):
        rows = np.empty(index.size, np.int64)  # Only the column itself knows its zone.
        rows[positions] = np.arange(len(positions))
        items = column.take(rows).to_pylist() if is_arrow(column) else column[rows]
    return Column(positions.reshape(moments.shape), list(map(date_text, items)), missing)


def date_text(moment: Any) -> str:
    """One spelling for a moment of any library and unit. Midnight in no zone is its date."""
    if not (found := _NAIVE.fullmatch(text := str(moment))):
        return text
    day, clock, fraction = found.groups("")
    clock, fraction = clock + "00:00:00"[len(clock) :], fraction.rstrip("0")
    if fraction:
        return f"{day} {clock}.{fraction.ljust(9 if len(fraction) > 6 else 6, '0')}"
    return day if clock == "00:00:00" else f"{day} {clock}"


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)
