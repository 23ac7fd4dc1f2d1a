"""Keys of rows, such as groups and panes, as small consecutive numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import Column, frozen, to_column
from streammetrics.batch.batch import Batch
from streammetrics.batch.labels import NEGATIVE, Label, as_label, code_of
from streammetrics.core.arguments import column_names
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import window

MISSING = NEGATIVE  # No label has this code.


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
            index = Index(1)
            return cls(index.ids(values), index.keys)
        positions = values if not low else np.subtract(values, low, dtype=np.int64)
        return cls(positions, low + np.arange(span)[:, None])

    def cross(self, other: "Keys") -> "Keys":
        """The pairs of both keys."""
        if len(self.codes) == 1:
            return Keys(other.positions, np.c_[self.codes.repeat(len(other.codes), 0), other.codes])
        if len(other.codes) == 1:
            return Keys(self.positions, np.c_[self.codes, other.codes.repeat(len(self.codes), 0)])
        pairs = Keys.of(self.positions.astype(np.int64) * len(other.codes) + other.positions)
        ours, theirs = np.divmod(pairs.codes[:, 0], len(other.codes))
        return Keys(pairs.positions, np.c_[self.codes[ours], other.codes[theirs]])


def key_columns(role: str, value: Any) -> list[Column]:
    """One column of keys, or several: a list of columns, a frame, a matrix, or tuples for rows."""
    if (names := column_names(value)) is not None:
        value = [value[name] for name in names]
    elif isinstance(value, list) and value and isinstance(value[0], tuple):
        if len(set(map(len, value))) > 1:
            raise ValueError(f"{role} has tuples of different lengths; make them all alike")
        value = list(map(list, zip(*value, strict=True)))
    elif not (isinstance(value, list | tuple) and value and _is_column(value[0])):
        value = [value]
    return [to_column(role, _spelt(column)) for column in value]


def _spelt(column: Any) -> Any:
    """Dates, periods and intervals as text."""
    dtype = getattr(column, "dtype", getattr(column, "type", None))
    kind = str(getattr(getattr(dtype, "categories", None), "dtype", dtype)).lower()
    if not kind.startswith(("date", "timestamp", "period", "interval")):
        return column
    if isinstance(column, np.ndarray):
        return np.ma.array(column.astype(str), mask=np.isnat(column))
    items = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return [None if item is None or item != item else str(item) for item in items]


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def counted(batch: Batch, role: str, data: Array) -> Array:
    """The keys of the rows that count. A single key stands for the whole batch."""
    if not data.ndim:
        return np.full(batch.size, data)
    if data.shape not in (batch.shape, (*batch.shape, 1)):
        raise ValueError(
            f"{role} has shape {data.shape}, which does not fit rows of shape {batch.shape}; "
            "give one key a row, or a single one for the batch"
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


def encode(batch: Batch, role: str, column: Column) -> tuple[Keys, Mapping[int, Label]]:
    """A column's keys, and the labels behind those codes that are not their own label."""
    data, names = counted(batch, role, column.data), column.names
    missing = None if column.missing is None else counted(batch, role, column.missing)
    if names is None and data.dtype.kind == "f":
        missing = np.isnan(data) if missing is None else missing | np.isnan(data)
        data = np.where(missing, 0, data)
        if (np.abs(data) < np.float64(2**62)).all() and (data == np.floor(data)).all():
            data = data.astype(np.int64)
    if names is None and (data.dtype.kind == "f" or data.dtype == np.uint64):
        values, data = np.unique(data, return_inverse=True)
        names = values.tolist()
    if names is None:
        keys = Keys.of(data)
        named: dict[int, Label] = {}
        if (lowest := keys.codes[:, 0] == MISSING).any():
            keys.codes[lowest], named = code_of(MISSING), {code_of(MISSING): MISSING}
    else:
        labels: list[Any] = names if set(map(type, names)) == {str} else [*map(as_label, names)]
        if None in labels:
            wrong = np.array([x is None for x in labels])[data]
            if (wrong := wrong if missing is None else wrong & ~missing).any():
                problem = "keys are integers, booleans or text"
                batch.refuse(role, wrong, names[data[wrong.argmax()]], problem)
            labels = [0 if label is None else label for label in labels]
        codes = list(map(code_of, labels))
        keys, named = Keys(data, np.array(codes)[:, None]), dict(zip(codes, labels, strict=True))
    if missing is not None and missing.any():
        positions = np.where(missing, np.int64(len(keys.codes)), keys.positions)
        keys = Keys(positions, np.append(keys.codes, [[MISSING]], axis=0))
    return keys, named
