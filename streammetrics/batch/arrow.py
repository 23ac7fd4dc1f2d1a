"""Arrow's arrays as columns, with their nulls and without a Python object for each row."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streammetrics.batch.arrays import (
    FEW_TEXTS,
    Column,
    decimals_as_floats,
    from_items,
    from_numpy,
    named,
    side_by_side,
    to_column,
    with_missing_rows,
)
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.text import number_arrow

_STRING_WIDTHS = {pa.string(): 4, pa.large_string(): 8, pa.string_view(): 16}


def from_arrow(role: str, array: Any) -> Column:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_run_end_encoded(kind):
        return from_arrow(role, pc.run_end_decode(array))
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if array.null_count == len(array):
        return Column(np.zeros(len(array), np.int64), None, missing)
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(role, array)
    if hasattr(kind, "value_field"):
        return _from_lists(role, array, missing)
    if types.is_struct(kind):
        return to_column(role, side_by_side(role, array.flatten()))
    if kind in _STRING_WIDTHS:
        return _from_strings(role, array, missing)
    if types.is_integer(kind) or types.is_boolean(kind):
        array = array.fill_null(pa.scalar(0).cast(kind)) if array.null_count else array
    elif types.is_decimal(kind):
        floats = decimals_as_floats(array)
        if pc.max(pc.abs(floats)).as_py() >= 2**53:  # As labels or keys, these must stay apart.
            return from_items(role, array.to_pylist(), (len(array),))
        array = floats
    elif not (types.is_floating(kind) or types.is_temporal(kind) or types.is_nested(kind)):
        array = array.dictionary_encode()
        codes = array.indices.fill_null(0) if array.null_count else array.indices
        names = array.dictionary.to_numpy(zero_copy_only=False).tolist()
        return named(role, codes.to_numpy(), names, missing)
    return from_numpy(role, array.to_numpy(zero_copy_only=False))._replace(missing=missing)


def _from_extension(role: str, array: Any) -> Column:
    kind, storage = array.type, array.storage
    if isinstance(kind, pa.UuidType):
        coded = storage.dictionary_encode()
        texts = [str(uuid.UUID(bytes=x)) for x in coded.dictionary.to_pylist()]
        return from_arrow(role, pa.DictionaryArray.from_arrays(coded.indices, texts))
    if isinstance(kind, pa.Bool8Type):
        return from_arrow(role, storage.cast(pa.bool_()))
    if not isinstance(kind, pa.FixedShapeTensorType):
        raise InputError.about(
            role, f"holds {kind.extension_name}", "pass real numbers, booleans or text"
        )
    data, names, missing = from_arrow(role, storage)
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
    lengths = pc.list_value_length(array).drop_null().to_numpy()
    if (lengths != lengths[0]).any():
        raise InputError.about(role, "has rows of different lengths", "make them all alike")
    data, names, holes = from_arrow(role, array.flatten())
    shape = (len(lengths), lengths[0], *data.shape[1:])
    rows = Column(data.reshape(shape), names, None if holes is None else holes.reshape(shape))
    return rows if missing is None else with_missing_rows(rows, missing)
