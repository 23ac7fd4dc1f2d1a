"""Arrow's arrays as columns, with their nulls and without a Python object for each row."""

from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.batch.arrays import (
    FEW_TEXTS,
    Column,
    from_items,
    from_numpy,
    named,
    side_by_side,
    to_column,
    unreadable,
    with_missing_rows,
)
from streammetrics.batch.decoding import DTYPES, decimals_as_floats, filled, is_exact, nulls, plain
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.text import number_arrow

_STRING_WIDTHS = {pa.string(): 4, pa.large_string(): 8, pa.string_view(): 16}


def from_arrow(role: str, array: Any) -> Column:
    array = plain(array)
    kind, types, missing = array.type, pa.types, nulls(array)
    if array.null_count == len(array):
        return Column(np.zeros(len(array), np.int64), None, missing)
    if kind.id in DTYPES:
        return from_numpy(role, filled(array))._replace(missing=missing)
    if isinstance(kind, pa.BaseExtensionType):
        return _from_tensors(role, array)
    if kind in _STRING_WIDTHS:
        return _from_strings(role, array, missing)
    if hasattr(kind, "value_field"):
        return _from_lists(role, array, missing)
    if types.is_struct(kind):
        return to_column(role, side_by_side(role, array.flatten()))
    if types.is_decimal(kind):
        floats = decimals_as_floats(array)
        if is_exact(floats):  # Labels and keys must stay apart.
            return from_arrow(role, floats)
        return from_items(role, array.to_pylist(), (len(array),))
    if types.is_temporal(kind) or types.is_nested(kind):
        return from_numpy(role, array.to_numpy(zero_copy_only=False))._replace(missing=missing)
    coded = array.dictionary_encode()
    names = coded.dictionary.to_numpy(zero_copy_only=False).tolist()
    return named(role, filled(coded.indices), names, missing)


def _from_tensors(role: str, array: Any) -> Column:
    kind = array.type
    if not isinstance(kind, pa.FixedShapeTensorType):
        raise unreadable(role, f"holds {kind.extension_name}")
    data, names, missing = from_arrow(role, array.storage)
    axes = (0, *(1 + axis for axis in kind.permutation or range(len(kind.shape))))

    def shaped(cells: Array) -> Array:
        return cells.reshape(len(array), *kind.shape).transpose(axes)

    return Column(shaped(data), names, None if missing is None else shaped(missing))


def _from_strings(role: str, array: Any, missing: Array | None) -> Column:
    if len(array) <= FEW_TEXTS:
        return from_items(role, array.to_pylist(), (len(array),))
    ids, first = number_arrow(array, _STRING_WIDTHS[array.type], missing)
    if array.type == pa.string_view():  # Arrow cannot take rows of these, so take their views.
        _, views, *texts = array.buffers()
        chosen = np.frombuffer(views, "V16", len(array), 16 * array.offset)[first]
        valid = None if missing is None else pa.array(~missing[first]).buffers()[1]
        distinct = pa.Array.from_buffers(
            array.type, len(first), [valid, pa.py_buffer(chosen), *texts]
        )
    else:
        distinct = array.take(first)
    return named(role, ids, distinct.to_pylist(), missing)


def _from_lists(role: str, array: Any, missing: Array | None) -> Column:
    lengths = filled(array.value_lengths().drop_null())
    if (lengths != lengths[0]).any():
        raise InputError.about(role, "has rows of different lengths", "make them all alike")
    data, names, holes = from_arrow(role, array.flatten())
    shape = (len(lengths), lengths[0], *data.shape[1:])
    rows = Column(data.reshape(shape), names, None if holes is None else holes.reshape(shape))
    return rows if missing is None else with_missing_rows(rows, missing)
