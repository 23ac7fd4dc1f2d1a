"""Decode Arrow's layouts, for the columns that users pass and for those read from files."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.kernels.compile import Array

DTYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "?bBhHiIqQefd"}


def whole(array: Any) -> Any:
    """An Arrow column in one piece."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def plain(array: Any) -> Any:
    """A column in one piece, with its runs written out, flags as booleans and UUIDs as text."""
    array = whole(array)
    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        return plain(pc.run_end_decode(array))
    if isinstance(kind, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(kind, pa.UuidType) and array.null_count < len(array):
        coded = array.storage.dictionary_encode()
        return pa.DictionaryArray.from_arrays(coded.indices, _spelt(coded.dictionary), safe=False)
    return array


def _spelt(uuids: Any) -> Any:
    digits = np.frombuffer(uuids.buffers()[1][: 16 * len(uuids)].hex().lower(), np.uint8)
    text = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1).ravel()
    cells = pa.Array.from_buffers(pa.binary(36), len(uuids), [None, pa.py_buffer(text)])
    return cells.cast(pa.string())


def view(array: Any) -> Array:
    """The numbers or flags of an array, in place. Its `to_numpy` imports pandas, which is slow."""
    if (dtype := DTYPES[array.type.id]) == np.bool_:
        return _bits(array, 1)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: Any, buffer: int) -> Array:
    start, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[start:]
    bits = np.unpackbits(packed, count=skipped + len(array), bitorder="little")
    return bits[skipped:].view(np.bool_)


def nulls(array: Any) -> Array | None:
    """Which rows are null, if any is."""
    if not array.null_count:
        return None
    return ~_bits(array, 0) if array.null_count < len(array) else np.ones(len(array), np.bool_)


def filled(array: Any) -> Array:
    """Like `view`, with NaN, 0 or False for each null."""
    data = view(array)
    if not array.null_count:
        return data
    filler = data.dtype.type(np.nan if data.dtype.kind == "f" else 0)
    return np.where(_bits(array, 0), data, filler)


def is_exact(array: Any) -> bool:
    """Whether all integers have stayed apart, if this array holds them as floats."""
    return not (pa.types.is_floating(array.type) and (np.abs(filled(array)) >= 2.0**53).any())


def decimals_as_floats(array: Any) -> Any:
    """An Arrow array of decimals as one of float64, each rounded as its text would be.

    Arrow's own cast multiplies by a rounded power of ten, which can put 0.1 below 0.1.
    """
    import pyarrow.compute as pc

    kind = array.type
    if 0 <= kind.scale <= 22:  # Where both sides are exact in float64, a division rounds once.
        digits = array.view(getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0))
        with suppress(pa.ArrowInvalid):
            return pc.divide(digits.cast(pa.int64()).cast(pa.float64()), float(10**kind.scale))
    return array.cast(pa.string()).cast(pa.float64())
