"""Keys of rows, such as groups and panes, as small consecutive numbers."""

import functools
import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import Column, column_names, frozen, to_column
from streammetrics.batch.batch import Batch
from streammetrics.batch.labels import NEGATIVE, Label, as_label, code_of
from streammetrics.batch.protocols import is_arrow
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import window

MISSING = NEGATIVE  # No label has this code.
_MOMENTS = date, np.datetime64
_NAIVE = re.compile(r"([\d-]+)[T ]([\d:]+)(?:\.(\d+))?")
_ROOM = 1 << 12  # For distinct keys, before a batch's index has to grow.


class Keys(NamedTuple):
    """Each row's position in `codes`, which has a column for each key and may have unused rows."""

    positions: Array
    codes: Array

    @classmethod
    def of(cls, values: Array) -> "Keys":
        """Keys whose codes are these integers."""
        values = frozen(values)
        low, span = window(values)
        if 0 <= low <= span // 4:
            low, span = 0, low + span  # Then the values are their own positions.
        if span > len(values) + 1024:
            index = Index(1, min(len(values), _ROOM))
            return cls(index.ids(values), index.keys)
        positions = values if not low else np.subtract(values, low, dtype=np.int64)
        return cls(positions, low + np.arange(span)[:, None])

    def cross(self, other: "Keys") -> "Keys":
        """The pairs of both keys."""
        ours, theirs = self.codes, other.codes
        if len(ours) == 1 or len(theirs) == 1:
            positions = other.positions if len(ours) == 1 else self.positions
        else:
            numbers = np.multiply(self.positions, len(theirs), dtype=np.int64)
            positions, pairs = Keys.of(np.add(numbers, other.positions, out=numbers))
            left, right = np.divmod(pairs[:, 0], len(theirs))
            ours, theirs = ours.take(left, axis=0), theirs.take(right, axis=0)
        width = ours.shape[1]
        codes = np.empty((max(len(ours), len(theirs)), width + theirs.shape[1]), np.int64)
        codes[:, :width], codes[:, width:] = ours, theirs
        return Keys(positions, codes)


def key_columns(role: str, value: Any) -> list[Column]:
    """One column of keys, or several: a list of columns, a frame, a matrix, or tuples for rows."""
    if type(value) is Column:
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
    if isinstance(column, np.ndarray | np.generic | list | tuple):
        items = index.keys[:, 0].view(moments.dtype)
    else:
        rows = np.empty(index.size, np.int64)
        rows[positions] = np.arange(len(positions))
        items = column.take(rows).to_pylist() if is_arrow(column) else column[rows]
    missing = np.isnat(moments) | np.ma.getmask(column)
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


def counted(batch: Batch, role: str, data: Array) -> Array:
    """The keys of the rows that count. A single key stands for the whole batch."""
    if not data.ndim:
        return np.full(batch.size, data)
    if data.shape not in (batch.shape, (*batch.shape, 1)):
        raise InputError.about(
            role,
            f"has shape {data.shape}, which does not fit rows of shape {batch.shape}",
            "give one key a row, or a single one for the batch",
        )
    return batch.take(data.reshape(-1))


def split_matrix(batch: Batch, columns: Sequence[Column]) -> Sequence[Column]:
    """A lone matrix with a row of keys for each row, as its columns."""
    data, names, missing = columns[0]
    if len(columns) > 1 or data.shape[:-1] != batch.shape:
        return columns
    return [
        Column(data[..., j], names, None if missing is None else missing[..., j])
        for j in range(data.shape[-1])
    ]


class Encoded(NamedTuple):
    """A column's keys, whether they are "text" or "numbers", and the label of each row of codes.

    `labels` is empty if each code is its own label.
    """

    keys: Keys
    kinds: set[str]
    labels: Sequence[Label] = ()


def encode(batch: Batch, role: str, column: Column) -> Encoded:
    data, names = counted(batch, role, column.data), column.names
    missing = None if column.missing is None else counted(batch, role, column.missing)
    if names is None and data.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = data.astype(np.int64)
        if (odd := whole != data).any():
            missing = np.isnan(data) if missing is None else missing | np.isnan(data)
            whole[missing], odd = 0, odd & ~missing
        if odd.any() or whole.max() == 2**63 - 1:  # Some processors saturate.
            values, whole = np.unique(np.where(odd | (whole != 0), data, 0), return_inverse=True)
            names = values.tolist()
        data = whole
    if names is None:
        keys = Keys.of(data.view(np.int64) if data.dtype == np.uint64 else data)
        if keys.codes.min() < (0 if data.dtype == np.uint64 else MISSING + 1):
            data, names = keys.positions, keys.codes[:, 0].view(data.dtype).tolist()
    labels, kinds = (
        ([], {"numbers"}) if names is None else _labels(batch, role, data, names, missing)
    )
    if names is not None:
        keys = Keys(data, np.fromiter(map(code_of, labels), np.int64, len(labels))[:, None])
    if missing is not None and missing.any():
        positions = np.where(missing, np.int64(len(keys.codes)), keys.positions)
        keys = Keys(positions, np.append(keys.codes, [[MISSING]], axis=0))
        kinds = set() if missing.all() else kinds
    return Encoded(keys, kinds, Dates(labels) if isinstance(names, Dates) else labels)


def _labels(
    batch: Batch, role: str, positions: Array, names: list[Any], missing: Array | None
) -> tuple[list[Any], set[str]]:
    """The label of each name, and the kinds of those that rows use."""
    types = set(map(type, names))
    if types not in ({str}, {int}):
        given, names = names, list(map(as_label, names))
        wrong = np.array([x is None for x in names])[positions]
        if (wrong := wrong if missing is None else wrong & ~missing).any():
            problem = "keys are integers, booleans or text"
            batch.refuse(role, wrong, given[positions[wrong.argmax()]], problem)
        used = np.flatnonzero(np.bincount(positions if missing is None else positions[~missing]))
        types = {type(names[position]) for position in used.tolist()}
        names = [0 if name is None else name for name in names]
    return names, {"text" if kind is str else "numbers" for kind in types}
