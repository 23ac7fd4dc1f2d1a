"""The protocols by which libraries hand over their data: Arrow's C stream and array, and DLPack."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array


def _arrow_columns() -> tuple[type, ...]:
    pa = sys.modules.get("pyarrow")
    return (pa.Array, pa.ChunkedArray) if pa and hasattr(pa, "ChunkedArray") else ()


def is_arrow(value: object) -> bool:
    """Whether this is one of PyArrow's own columns."""
    return isinstance(value, _arrow_columns())


def offers_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def _is_in_memory(kind: type) -> bool:
    """Whether values of this type are sure to hold their rows, and can be read as they are."""
    if issubclass(kind, (dict, int, float, str, *_arrow_columns())):
        return True
    return hasattr(kind, "shape") and hasattr(kind, "__array__")


is_in_memory: Callable[[type], bool] = lru_cache(256)(_is_in_memory)


def is_stream(value: object) -> bool:
    """Whether this makes its rows as they are read, perhaps once, or in a new order each time."""
    return not is_in_memory(type(value)) and hasattr(value, "__arrow_c_stream__")


def _is_foreign(value: object) -> bool:
    """Whether a protocol is the only sure way to read this."""
    return not is_in_memory(type(value)) and (offers_arrow(value) or hasattr(value, "__dlpack__"))


def imported(role: str, value: Any) -> Any:
    """What only offers a protocol as an array or a table, which can be read again and again."""
    if is_in_memory(kind := type(value)):
        return value
    if kind in (list, tuple):
        several = value and _is_foreign(value[0])
        return kind(imported(role, item) for item in value) if several else value
    if not _is_foreign(value):
        return value
    if not offers_arrow(value):
        return np.asarray(value) if hasattr(value, "__array__") else from_dlpack(role, value)
    import pyarrow as pa

    array = to_arrow(role, value)
    if not pa.types.is_struct(array.type):
        return array
    return pa.table(array.flatten(), names=[field.name for field in array.type])


def to_arrow(role: str, value: Any) -> Any:
    """A column as PyArrow's, in one piece or in several."""
    import pyarrow as pa

    if is_arrow(value):
        return value
    try:
        return pa.chunked_array(value) if hasattr(value, "__arrow_c_stream__") else pa.array(value)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise InputError.about(role, f"cannot be read through Arrow: {error}") from error


def from_dlpack(role: str, value: Any) -> Array:
    """An array's memory in place, or a copy of it if that is on a device."""
    elsewhere = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != 1
    try:
        return np.from_dlpack(value, device="cpu") if elsewhere else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError.about(
            role,
            f"cannot be read through DLPack: {error}",
            "pass it on the host, in a dtype that NumPy has",
        ) from error
