"""Turn the cells of a chunk into the arguments of `update`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.batch.domains import BadRows
from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import Cells, Spelling, Value, value_of
from streammetrics.sources.request import KEY_ROLES, NUMERIC_ROLES


class Arguments:
    """`text` lists the roles whose labels are text even where they look like numbers.

    Such labels are spelt as in `declared`. `widths` holds the length of each column's lists.
    """

    def __init__(self, declared: Iterable[str], text: set[str], widths: dict[str, int]) -> None:
        self._spelt = {value_of(label, Spelling(frozenset())): label for label in declared}
        self.text, self.widths = text, widths

    def of(
        self, roles: Mapping[str, tuple[str, ...]], cells: Mapping[str, Cells]
    ) -> tuple[dict[str, Any], list[BadRows]]:
        """The columns by role, and the rows that do not fit into them."""
        columns, misfits = {}, list[BadRows]()
        for role, names in roles.items():
            arrays = []
            for name in names:
                alone = role in KEY_ROLES or (len(names) == 1 and cells[name].lengths is None)
                items = self._items(role, cells[name], alone)
                arrays.append(self._shaped(role, name, items, cells[name], misfits))
            if len(arrays) == 1:
                columns[role] = arrays[0]
            elif role in KEY_ROLES:
                columns[role] = arrays
            else:
                masked = any(np.ma.isMaskedArray(array) for array in arrays)
                columns[role] = np.ma.column_stack(arrays) if masked else np.column_stack(arrays)
        return columns, misfits

    def _items(self, role: str, cells: Cells, alone: bool) -> Any:
        data, names, missing, _, utc = cells
        if utc:
            return pa.array(data, pa.timestamp(np.datetime_data(data.dtype)[0], "UTC"), missing)
        if names is None and role in self.text:
            found, data = np.unique(data, return_inverse=True)
            names = found.tolist()
        if names is None:
            return data if missing is None else np.ma.MaskedArray(data, missing)
        if role in NUMERIC_ROLES:
            names = [math.nan if isinstance(x, str | None) else _float(x) for x in names]
        elif role in self.text and role in KEY_ROLES:
            names = [str(x) if isinstance(x, int) else x for x in names]
        elif role in self.text:
            names = list(map(self._as_text, names))
        kinds = set(map(type, names))
        if type(None) in kinds:
            absent = np.array([name is None for name in names])[data]
            missing = absent if missing is None else absent | missing
            kinds.remove(type(None))
        if kinds == {str} and alone:
            words = pa.array([name or "" for name in names], pa.string())
            return pa.DictionaryArray.from_arrays(data, words, missing)
        table = [name or 0 for name in names]
        large = any(type(name) is int and abs(name) >= 2**53 for name in table)
        items = np.array(table, object if str in kinds or large else None)[data]
        return items if missing is None else np.ma.MaskedArray(items, missing)

    def _as_text(self, value: Value) -> Value:
        if value in self._spelt or isinstance(value, str | None):
            return self._spelt.get(value, value)
        if isinstance(value, bool):
            return str(value).lower()
        return value if isinstance(value, float) and not value.is_integer() else str(int(value))

    def _shaped(
        self, role: str, name: str, items: Any, cells: Cells, misfits: list[BadRows]
    ) -> Any:
        """One item a row, or a row for each list."""
        if cells.lengths is None and self.widths.get(name, 1) == 1:
            if name not in self.widths and any(isinstance(x, int | float) for x in cells.values(9)):
                self.widths[name] = 1
            return items
        lengths = np.ones(len(items), np.int64) if cells.lengths is None else cells.lengths
        if name not in self.widths and lengths.any():
            self.widths[name] = int(np.bincount(lengths[lengths > 0][:1000]).argmax())
        width = self.widths.get(name, 1)
        if (lengths == width).all() and not isinstance(items, pa.Array):
            return items.reshape(-1, width)
        fits: Array = (lengths == width) & (cells.lengths is not None)
        problem = f"other rows have {width} value{'s' * (width > 1)} here"
        misfits.append(BadRows(role, np.flatnonzero(~fits), None, problem))
        if not fits.any():
            return np.zeros((len(lengths), width))
        starts = np.cumsum(lengths) - lengths
        return items[np.where(fits, starts, starts[fits.argmax()])[:, None] + np.arange(width)]


def _float(value: float) -> float:
    return float(value) if isinstance(value, float) or abs(value) < 2**1023 else math.nan
