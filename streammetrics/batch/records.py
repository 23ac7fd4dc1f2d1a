"""Rows that come one by one, with named fields, as columns."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.tensors import from_tensor, is_tensor
from streammetrics.errors import InputError

_MOST_ROWS = 1 << 13
_MOST_BYTES = 1 << 22
_FIXED = frozenset({int, float, str, bool, type(None)})


def fields_of(item: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, a named tuple, a dataclass or a database's row; else None."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple):
        names = getattr(item, "_fields", None)
        return names and dict(zip(names, item, strict=True))
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    is_row = hasattr(type(item), "keys") and not hasattr(item, "__array__")
    return dict(item) if is_row else None


class Records(Mapping[Any, list[Any]]):
    """Records by column, with None where one lacks a field. `names` are known to be columns."""

    def __init__(self, items: Iterable[Any] = (), names: Iterable[Any] = ()) -> None:
        self.rows: list[dict[Any, Any]] = []
        self.names, self.bytes = dict.fromkeys(names), 0
        for item in items:
            if (fields := fields_of(item)) is None:
                raise InputError(f"row {len(self.rows)} is a {type(item).__name__} among records")
            self.append(fields)

    def append(self, fields: Mapping[Any, Any]) -> None:
        """Keep a copy of a record, since an iterator may fill the same one again."""
        row = {k: x if type(x) in _FIXED else self._kept(k, x) for k, x in fields.items()}
        self.rows.append(row)
        self.names.update(row)

    def _kept(self, name: Any, value: Any) -> Any:
        value = from_tensor(name, value) if is_tensor(value) else value
        if isinstance(value, Mapping):
            value = {key: self._kept(key, x) for key, x in value.items()}
        elif isinstance(value, np.ndarray):
            value = value.copy() if value.ndim else value[()]
        elif isinstance(value, list):
            value = tuple(value)
        self.bytes += sys.getsizeof(value)
        return value

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= _MOST_ROWS or self.bytes >= _MOST_BYTES

    def __getitem__(self, name: Any) -> list[Any]:
        if name not in self.names:
            raise KeyError(name)
        return [row.get(name) for row in self.rows]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
