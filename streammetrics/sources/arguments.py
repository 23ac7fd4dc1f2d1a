"""Turn the cells of a chunk into the arguments of `update`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.batch.labels import Label
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import KEY_ROLES, WITH_CLASSES, Y_TRUE, holds
from streammetrics.sources.cells import Value, literal_of, tag_of
from streammetrics.sources.chunk import Chunk
from streammetrics.sources.columns import ParsedColumn
from streammetrics.sources.indicators import ONE_HOT, TAGS, hot_labels, label_roles, tag_flags
from streammetrics.sources.mixing import AS_WRITTEN
from streammetrics.sources.sample import as_float, filled_lists, numbers_of, width_of

_MOST_FLAGS = 1 << 24  # That lists of tags become at once.


class Arguments:
    """`text` lists the roles whose labels are text even where they look like numbers.

    It may also list one column of a role, as "group 0". Such labels are spelt as in `declared`.
    `widths` holds the length of each column's lists. A `label_form` is turned into `labels`.
    With `lists`, those of a role's only column may have any lengths. They hold numbers, or with
    `sequences` labels.
    """

    def __init__(
        self,
        roles: Mapping[str, tuple[str, ...]],
        declared: Sequence[str],
        text: set[str],
        widths: dict[str, int],
        label_form: str | None = None,
        labels: Sequence[Label] = (),
        *,
        lists: bool = False,
        sequences: bool = False,
    ) -> None:
        self._spelt = {literal_of(label): label for label in declared}
        if len(self._spelt) < len(set(declared)) and AS_WRITTEN not in text:
            raise InputError(
                "two labels spell one number", worded("set {text_labels=True} to keep them apart")
            )
        self.roles, self.text, self.widths = roles, text, widths
        self._form, self._labels = label_form, labels
        self._tagged = label_roles(roles) if label_form == TAGS else []
        self._sequences = sequences
        itemised = (x for role, x in roles.items() if role in (Y_TRUE, *WITH_CLASSES))
        self._ragged = {x[0] for x in itemised if len(x) == 1} if lists else set()
        self.most_rows = 1 + _MOST_FLAGS // len(labels) if self._tagged else None

    def misfits(self, name: str, cells: ParsedColumn) -> Array | None:
        """Flags for the rows whose lists have another length than their column's, if any do."""
        lengths = cells.lengths
        if any(name in self.roles[role] for role in self._tagged):
            return None
        if lengths is not None and name in self._ragged:
            return None
        if name not in self.widths:
            if lengths is None and any(isinstance(x, int | float) for x in cells.values(9)):
                self.widths[name] = 1
            elif lengths is not None and (filled := filled_lists(cells)).any():
                self.widths[name] = int(np.bincount(lengths[filled][:1000]).argmax())
        width = self.widths.get(name, 1)
        if lengths is None:
            return None if width == 1 else np.ones(len(cells.data), np.bool_)
        return flags if (flags := lengths != width).any() else None

    def of(self, chunk: Chunk) -> dict[str, Any]:
        """The columns by role, from a chunk without misfits. It may refuse rows."""
        columns: dict[str, Any] = {}
        cells = chunk.cells
        for role, names in self.roles.items():
            if role in self._tagged:
                columns[role] = tag_flags(self.roles, role, chunk, self._labels)
                continue
            if self._is_one_hot(role):
                columns[role] = hot_labels(self.roles, role, chunk, self._labels)
                continue
            if names[0] in self._ragged and (lists := self._lists(cells[names[0]])) is not None:
                columns[role] = lists
                continue
            arrays = []
            for position, name in enumerate(names):
                lengths = cells[name].lengths
                alone = lengths is None and (role in KEY_ROLES or len(names) == 1)
                text = role in self.text or f"{role} {position}" in self.text
                items = self._items(role, cells[name], alone, text)
                arrays.append(items if lengths is None else items.reshape(len(lengths), -1))
            if len(arrays) == 1:
                columns[role] = arrays[0]
            elif role in KEY_ROLES:
                columns[role] = arrays
            else:
                masked = any(np.ma.isMaskedArray(array) for array in arrays)
                columns[role] = np.ma.column_stack(arrays) if masked else np.column_stack(arrays)
        return columns

    def _lists(self, cells: ParsedColumn) -> Any:
        """A column as Arrow's lists, if it holds any."""
        lengths, names = cells.lengths, cells.listed() if cells.names is not None else []
        if not (self._sequences and any(isinstance(name, str) for name in names)):
            items = None if lengths is None else numbers_of(cells)
        else:
            if lengths is None and all(x is None or tag_of(x) != x for x in names):
                lengths, names = np.ones(len(cells.data), np.int64), [*map(tag_of, names)]
            tags = pa.array([x if x is None else str(x) for x in names], pa.string())
            items = tags.take(pa.array(cells.data, mask=cells.missing))
        if lengths is None:
            return None
        return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items)

    def _is_one_hot(self, role: str) -> bool:
        if self._form != ONE_HOT or role not in label_roles(self.roles):
            return False
        return width_of(self.roles, self.widths, role) > 1

    def _items(self, role: str, cells: ParsedColumn, alone: bool, text: bool) -> Any:
        data, names, missing, _, utc = cells
        if utc:
            return pa.array(data, pa.timestamp(np.datetime_data(data.dtype)[0], "UTC"), missing)
        if isinstance(names, pa.Array) and alone and not (text and self._spelt):
            return pa.DictionaryArray.from_arrays(data, names, missing)
        if names is not None:
            names = cells.listed()
        elif text:
            found, data = np.unique(data, return_inverse=True)
            names = found.tolist()
        else:
            return data if missing is None else np.ma.MaskedArray(data, missing)
        if holds(role, self.roles) == "numbers":
            names = list(map(as_float, names))
        elif text and role in KEY_ROLES:
            names = [str(x) if isinstance(x, int) else x for x in names]
        elif text:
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
        if value in self._spelt or not isinstance(value, int | float):
            return self._spelt.get(value, value)
        if isinstance(value, bool):
            return str(value).lower()
        return value if isinstance(value, float) and not value.is_integer() else str(int(value))
