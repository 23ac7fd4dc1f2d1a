"""Any array-like as a NumPy column, without copying the common cases."""

import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.kernels.text import number_arrow, number_cells

_NATIVE = frozenset(map(np.dtype, "bBhHiIlLqQfd"))
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
HALVES = (np.dtype(np.float16), BFLOAT16)  # Matrices of scores stay in these; see `widened`.
FEW_TEXTS = 192  # Up to this many rows, Python numbers them sooner than a kernel.
_STRING_WIDTHS = {"string": 4, "large_string": 8, "string_view": 16}
_SCORES = ("y_pred", "y_score", "y_logit", "against")
# NumPy's own search for a way to convert a series takes ten times as long as these.
_QUICK: dict[str, Callable[[Any], Any]] = {
    "pandas": lambda series: np.asarray(getattr(series, "values", series)),
    "polars": lambda series: series.to_numpy(),
    "pyarrow": np.asarray,
}


class Column(NamedTuple):
    """Numbers, or with `names` the positions in that list of values that no dtype can hold."""

    data: Array
    names: list[Any] | None = None
    missing: Array | None = None


def frozen(data: Array, *, strided: bool = False) -> Array:
    """A contiguous, read-only view. One form for all inputs spares compiling a kernel for each.

    With `strided`, a vector stays where it is.
    """
    view = (data if strided and data.ndim == 1 else np.ascontiguousarray(data)).view()
    view.setflags(write=False)
    return view


def library(value: object) -> str:
    """The top-level package that defines a value's type."""
    return type(value).__module__.partition(".")[0]


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def quick_converter(value: object) -> Callable[[Any], Any] | None:
    """A cheap way to an array for this type, under which no null passes as a number."""
    if is_tensor(value):
        return _from_host
    if value is None:
        return lambda nothing: nothing
    plain = type(value) is np.ndarray or isinstance(
        value, list | int | float | np.number | np.bool_
    )
    return np.asarray if plain else _QUICK.get(library(value))


def _from_host(tensor: Any) -> Array:
    if not tensor.is_cpu:
        raise TypeError("reading this tensor would wait for its device")
    half = tensor.element_size() == 2 and tensor.is_floating_point()
    return to_numpy(tensor.detach().float() if half else tensor)


def text_lister(value: object) -> Callable[[Any], Any] | None:
    """A cheap way to a short list of strings for this type."""
    if library(value) == "pandas":
        return _listed if hasattr(value, "dtype") else None
    methods = (getattr(type(value), name, None) for name in ("tolist", "to_list", "to_pylist"))
    return list if isinstance(value, list | tuple | str) else next(filter(None, methods), None)


def to_column(role: str, value: Any) -> Column:
    """Read what a user passed for a role."""
    if type(value) is Column:
        return value
    if role in _SCORES and getattr(value, "ndim", 0) > 1 and (halves := _halves(value)) is not None:
        return Column(halves)
    if type(value) is np.ndarray:
        return _from_numpy(role, value)
    if isinstance(value, np.ma.MaskedArray):
        column = _from_numpy(role, np.asarray(value.data))
        hidden = np.ma.getmaskarray(value)
        return column._replace(
            missing=hidden if column.missing is None else hidden | column.missing
        )
    if is_tensor(value):
        return _from_numpy(role, to_numpy(value))
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        value = [to_numpy(item) if is_tensor(item) else item for item in value]
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        return _from_items(role, value, (len(value),))
    if _is_arrow_column(value):
        return _from_arrow(role, value)
    try:
        data = np.asanyarray(value) if library(value) == "streammetrics" else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{role} has rows of different lengths; make them all alike") from error
    if isinstance(value, list | tuple) and data.size:
        # NumPy turns a mix of numbers and text into text, and a mix of large integers into floats.
        kind = data.dtype.kind
        if kind in "US" or (kind == "f" and np.abs(data).max() >= np.float64(2**53)):
            data = np.array(value, object)
    return _from_numpy(role, data)


def _halves(value: Any) -> Array | None:
    """An array or a tensor on the host in place, if it is of half precision."""
    if getattr(getattr(value, "dtype", None), "itemsize", 0) != 2:
        return None
    name = str(value.dtype).removeprefix("torch.")
    if name not in ("float16", "bfloat16") or np.ma.isMaskedArray(value):
        return None
    if is_tensor(value):
        value = to_numpy(value.detach().view(sys.modules["torch"].int16))
    return np.asarray(value).view(np.float16 if name == "float16" else BFLOAT16)


def widened(data: Array) -> Array:
    """Half precision as float32, and any other numbers as they are."""
    if data.dtype == BFLOAT16:
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return data.astype(np.float32) if data.dtype == np.float16 else data


def to_numpy(tensor: Any) -> Array:
    """A tensor's values on the host, shared with it where NumPy has its dtype."""
    try:
        data: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (RuntimeError, TypeError):  # It is on a device, or NumPy lacks its dtype.
        tensor = tensor.detach().cpu()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        data = (tensor.float() if narrow else tensor).numpy(force=True)
    return data


def _from_numpy(role: str, data: Array) -> Column:
    dtype = data.dtype
    if dtype in _NATIVE:
        return Column(data if data.flags.aligned else data.copy())
    if dtype.kind == "b":
        return Column(data.view(np.uint8))
    if dtype.kind in "US" and data.size > FEW_TEXTS:
        ids, first = number_cells(data)
        return _named(role, ids.reshape(data.shape), data.flat[first].tolist(), None)
    if dtype.kind in "OUST":
        return _from_objects(role, data)
    if dtype.kind in "iu":
        return Column(data.astype(dtype.newbyteorder("=")))
    if dtype.kind == "f" or "float" in dtype.name:
        return Column(data.astype(np.float32 if dtype.itemsize <= 4 else np.float64))
    raise ValueError(f"{role} has dtype {dtype}; pass real numbers, booleans or text")


def _from_objects(role: str, data: Array) -> Column:
    values = data.ravel().tolist()
    if data.ndim == 1 and values and isinstance(values[0], list | tuple | np.ndarray):
        return to_column(role, values)
    return _from_items(role, values, data.shape)


def _from_items(role: str, values: Sequence[Any], shape: tuple[int, ...]) -> Column:
    positions: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(positions.__getitem__, values), np.int32, len(values))
    except TypeError as error:
        raise ValueError(f"{role} holds {error}; pass real numbers, booleans or text") from error
    return _named(role, codes.reshape(shape), list(positions), None)


def _named(role: str, codes: Array, names: list[Any], missing: Array | None) -> Column:
    if set(map(type, names)) != {str}:
        names = [_plain(role, name) for name in names]
    if None in names:
        absent = np.array([name is None for name in names])[codes]
        missing = absent if missing is None else absent | missing
    return Column(codes, names, missing)


def _plain(role: str, value: Any) -> str | float | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Real | Decimal):
        if value != value:
            return None
        return int(value) if abs(value) < math.inf and value == int(value) else float(value)  # type: ignore[arg-type, operator]
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    raise ValueError(f"{role} holds a {type(value).__name__}; pass real numbers, booleans or text")


def _is_arrow_column(value: Any) -> bool:
    """Whether NumPy would lose this column's nulls, or make a Python object of each row."""
    match library(value):
        case "pyarrow":
            return hasattr(value, "null_count")
        case "polars" if hasattr(value, "dtype"):
            simple = value.dtype.is_integer() or value.dtype.is_float()
            return bool(value.null_count()) or not simple
        case "pandas" if hasattr(value, "dtype"):
            return not isinstance(value.dtype, np.dtype)
    return False


def _from_arrow(role: str, value: Any) -> Column:
    import pyarrow as pa

    array = value
    if library(value) == "pandas":
        array = getattr(value, "array", value)
        if hasattr(array, "codes") and len(array.categories):
            return _from_categories(role, array.codes, array.categories)
        array = pa.array(array)
    elif library(value) == "polars":  # Its text stays in place only on the first way.
        array = pa.chunked_array(value) if str(value.dtype) == "String" else value.to_arrow()
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    kind = array.type
    if array.null_count == len(array):
        return Column(np.zeros(len(array), np.int64), None, missing)
    if hasattr(kind, "value_field"):
        return _from_lists(role, array, missing)
    if kind in (pa.string(), pa.large_string()) or (
        library(value) == "polars" and kind == pa.string_view()
    ):
        return _from_strings(role, value, array, missing)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        array = array.fill_null(pa.scalar(0).cast(kind)) if array.null_count else array
    elif pa.types.is_decimal(kind) and kind.scale <= 0:
        return _from_objects(role, np.array(array.to_pylist(), object))
    elif pa.types.is_decimal(kind):
        array = decimals_as_floats(array)
    elif not (pa.types.is_floating(kind) or pa.types.is_temporal(kind) or pa.types.is_nested(kind)):
        array = array.dictionary_encode()
        codes = array.indices.fill_null(0) if array.null_count else array.indices
        return _named(
            role,
            codes.to_numpy(),
            array.dictionary.to_numpy(zero_copy_only=False).tolist(),
            missing,
        )
    return _from_numpy(role, array.to_numpy(zero_copy_only=False))._replace(missing=missing)


def decimals_as_floats(array: Any) -> Any:
    """An Arrow array of decimals as one of float64, each rounded as its text would be.

    Arrow's own cast multiplies by a rounded power of ten, which can put 0.1 below 0.1.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = array.type
    if 0 <= kind.scale <= 22:  # Where both sides are exact in float64, a division rounds once.
        digits = array.view(getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0))
        with suppress(pa.ArrowInvalid):
            return pc.divide(digits.cast(pa.int64()).cast(pa.float64()), float(10**kind.scale))
    return array.cast(pa.string()).cast(pa.float64())


def _from_categories(role: str, codes: Array, categories: Any) -> Column:
    absent = codes < 0
    codes, missing = (codes.clip(0), absent) if absent.any() else (codes, None)
    if len(categories) > max(len(codes), FEW_TEXTS):
        used, codes = np.unique(codes, return_inverse=True)
        categories = categories[used]
    return _named(role, codes, _listed(categories), missing)


def _listed(series: Any) -> list[Any]:
    """The values of a pandas column. pandas itself takes longer over Arrow's text."""
    array = getattr(series, "array", series)
    if hasattr(array, "codes") and len(array.categories) <= FEW_TEXTS:
        names = [*_listed(array.categories), None]
        return list(map(names.__getitem__, array.codes.tolist()))
    in_arrow = getattr(array.dtype, "storage", None) == "pyarrow"
    return array.__arrow_array__().to_pylist() if in_arrow else array.tolist()  # type: ignore[no-any-return]


def _from_strings(role: str, value: Any, array: Any, missing: Array | None) -> Column:
    if len(array) <= FEW_TEXTS:
        return _from_items(role, array.to_pylist(), (len(array),))
    ids, first = number_arrow(array, _STRING_WIDTHS[str(array.type)], missing)
    if library(value) != "polars":
        return _named(role, ids, array.take(first).to_pylist(), missing)
    names = [value[row] for row in first.tolist()] if len(first) < 100 else value[first].to_list()
    return _named(role, ids, names, missing)


def _from_lists(role: str, array: Any, missing: Array | None) -> Column:
    import pyarrow.compute as pc

    lengths = pc.list_value_length(array).drop_null().to_numpy()
    if (lengths != lengths[0]).any():
        raise ValueError(f"{role} has rows of different lengths; make them all alike")
    cells = _from_arrow(role, array.flatten())
    shape = (len(lengths), lengths[0], *cells.data.shape[1:])
    data = cells.data.reshape(shape)
    holes: Any = None if cells.missing is None else cells.missing.reshape(len(data), -1).any(axis=1)
    if missing is not None:
        source = np.maximum(np.cumsum(~missing) - 1, 0)
        data, holes = data[source], missing if holes is None else holes[source] | missing
    return Column(data, cells.names, holes)
