"""Any array-like as a NumPy column, without copying the common cases."""

import itertools
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.protocols import from_dlpack, is_arrow, offers_arrow, to_arrow
from streammetrics.batch.sparse import Sparse, is_sparse
from streammetrics.batch.tensors import from_tensor, is_tensor, plain_tensor, to_numpy
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.text import number_cells, number_spans
from streammetrics.roles import WITH_CLASSES, Y_TRUE

_NATIVE = frozenset(map(np.dtype, "bBhHiIlLqQfd"))
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
HALVES = (np.dtype(np.float16), BFLOAT16)  # Matrices of scores stay in these; see `widened`.
FEW_TEXTS = 192  # Up to this many rows, Python numbers them sooner than a kernel.
_MANY_ITEMS = 1024  # Past this many, joining Python's strings for a kernel pays.
_POLARS_NUMBERS = re.compile(r"U?Int(8|16|32|64)|Float(32|64)")
# Polars exports these in forms of its own, the objects as their addresses.
_POLARS_ONLY = re.compile(r"(List\(|Array\()*(U?Int128|Object)\b")


class Column(NamedTuple):
    """Numbers, or with `names` the positions in that list of values that no dtype can hold.

    Class scores from a device have a `Reduced` for `data`, which only reductions can read. A
    sparse matrix of labels or predictions has a `Sparse`.
    """

    data: Array
    names: list[Any] | None = None
    missing: Array | None = None

    def cells(self) -> Array:
        """The values themselves, as objects where they have names."""
        return widened(self.data) if self.names is None else np.array(self.names, object)[self.data]


def unreadable(role: str, problem: str) -> InputError:
    return InputError.about(role, problem, "pass real numbers, booleans or text")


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


def column_names(table: Any) -> list[Any] | None:
    """The names in a mapping, data frame, Arrow table or structured array; else None."""
    if isinstance(table, Mapping):
        return list(table)
    if isinstance(table, np.ndarray):
        return None if table.dtype.names is None else list(table.dtype.names)
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    return list(table.columns) if hasattr(type(table), "columns") else None


def is_pandas_column(value: object) -> bool:
    """Whether this is a series, an index or an array that follows pandas' interface."""
    return hasattr(type(value), "factorize")


def quick_converter(value: object) -> Callable[[Any], Any] | None:
    """A cheap way to an array for this type, under which no null passes as a number."""
    if is_tensor(value):
        return _from_host
    if value is None:
        return lambda nothing: nothing
    plain = type(value) is np.ndarray or isinstance(
        value, list | int | float | np.number | np.bool_
    )
    if plain or is_arrow(value):
        return np.asarray
    # NumPy's own search for a way to convert a series takes ten times as long as these.
    if is_pandas_column(value) or hasattr(type(value), "iloc"):
        return lambda series: np.asarray(getattr(series, "values", series))
    return getattr(type(value), "to_numpy", None) if offers_arrow(value) else None


def _from_host(tensor: Any) -> Array:
    if not tensor.is_cpu:
        raise TypeError("reading this tensor would wait for its device")
    half = tensor.element_size() == 2 and tensor.is_floating_point()
    return to_numpy(tensor.detach().float() if half else tensor)


def text_lister(value: object) -> Callable[[Any], Any] | None:
    """A cheap way to a short list of strings for this type."""
    if is_pandas_column(value):
        return _listed
    methods = (getattr(type(value), name, None) for name in ("tolist", "to_list", "to_pylist"))
    return list if isinstance(value, list | tuple | str) else next(filter(None, methods), None)


def to_column(role: str, value: Any) -> Column:
    """Read what a user passed for a role."""
    if isinstance(value, Column):
        return value
    if type(value) is not np.ndarray and is_sparse(value):
        return _from_sparse(role, value)
    is_matrix = role in WITH_CLASSES and getattr(value, "ndim", 0) > 1
    if is_matrix and (halves := _halves(role, value)) is not None:
        return Column(halves)
    if type(value) is np.ndarray:
        return from_numpy(role, value)
    if isinstance(value, np.ma.MaskedArray):
        column = from_numpy(role, np.asarray(value.data))
        hidden = np.ma.getmaskarray(value)
        return column._replace(
            missing=hidden if column.missing is None else hidden | column.missing
        )
    if is_tensor(value):
        return from_numpy(role, from_tensor(role, value))
    if isinstance(value, list | tuple):
        return _from_sequence(role, value)
    if is_pandas_column(value):
        return _from_pandas(role, value)
    if offers_arrow(value):
        return _from_exporter(role, value)
    try:
        data = np.asarray(value)
    except TypeError:  # Arrays on a device refuse to be copied unasked.
        if not hasattr(value, "__dlpack__"):
            raise
        data = from_dlpack(role, value)
    return from_numpy(role, data)


def _from_sparse(role: str, value: Any) -> Column:
    matrix = Sparse.of(value if value.ndim == 2 else value.reshape(-1, 1))
    matrix = matrix.holding(from_numpy(role, matrix.values).data)
    if matrix.shape[1] > 1 and role in (Y_TRUE, *WITH_CLASSES):
        return Column(matrix)  # type: ignore[arg-type]
    return Column(matrix.dense().reshape(value.shape))


def side_by_side(role: str, columns: Sequence[Any]) -> Array:
    """Several columns as one matrix, which is masked where they have nulls."""
    read = [to_column(role, column) for column in columns]
    cells = [column.cells() for column in read]
    if len(set(map(len, cells))) > 1:
        raise InputError.about(role, "has columns of different lengths", "make them all alike")
    matrix = np.vstack([x.T for x in cells]).T  # Each column stays in one piece, which is quicker.
    if all(column.missing is None for column in read):
        return matrix
    masks = [np.zeros(x.shape, np.bool_) if nulls is None else nulls for x, _, nulls in read]
    return np.ma.MaskedArray(matrix, np.column_stack(masks))


def _from_sequence(role: str, items: Sequence[Any]) -> Column:
    if items and is_tensor(items[0]):
        items = [from_tensor(role, x) if is_tensor(x) else x for x in items]
    if items and isinstance(items[0], str):
        return from_items(role, items, (len(items),))
    try:
        data = np.asarray(items)
    except ValueError as error:
        absent = np.array([item is None for item in items])
        if absent.any():
            return with_missing_rows(to_column(role, [x for x in items if x is not None]), absent)
        raise InputError.about(
            role, "has rows of different lengths", "make them all alike"
        ) from error
    # NumPy turns a mix of numbers and text into text, and a mix of large integers into floats.
    kind = data.dtype.kind
    if data.size and (kind in "US" or (kind == "f" and np.abs(data).max() >= np.float64(2**53))):
        data = np.array(items, object)
    return from_numpy(role, data)


def with_missing_rows(present: Column, absent: Array) -> Column:
    """A column of the rows that are present, with missing ones put in where `absent` says."""
    source = np.maximum(np.cumsum(~absent) - 1, 0)
    data = present.data[source]
    missing = np.zeros(data.shape, np.bool_) if present.missing is None else present.missing[source]
    missing[absent] = True
    return Column(data, present.names, missing)


def _halves(role: str, value: Any) -> Array | None:
    """An array or a tensor on the host in place, if it is of half precision."""
    if getattr(getattr(value, "dtype", None), "itemsize", 0) != 2:
        return None
    name = str(value.dtype).removeprefix("torch.")
    if name not in ("float16", "bfloat16") or np.ma.isMaskedArray(value):
        return None
    if is_tensor(value):
        value = from_tensor(
            role, plain_tensor(role, value).detach().view(sys.modules["torch"].int16)
        )
    return np.asarray(value).view(np.float16 if name == "float16" else BFLOAT16)


def widened(data: Array) -> Array:
    """Half precision as float32, and any other numbers as they are."""
    if data.dtype == BFLOAT16:
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return data.astype(np.float32) if data.dtype == np.float16 else data


def from_numpy(role: str, data: Array) -> Column:
    dtype = data.dtype
    if dtype in _NATIVE:
        return Column(data if data.flags.aligned else data.copy())
    if dtype.kind == "b":
        return Column(data.view(np.uint8))
    if dtype.kind in "US" and data.size > FEW_TEXTS:
        ids, first = number_cells(data)
        return named(role, ids.reshape(data.shape), data.flat[first].tolist(), None)
    if dtype.kind in "OUST":
        return _from_objects(role, data)
    if dtype.kind in "iu":
        return Column(data.astype(dtype.newbyteorder("=")))
    if dtype.kind == "f" or "float" in dtype.name:
        return Column(data.astype(np.float32 if dtype.itemsize <= 4 else np.float64))
    raise unreadable(role, f"has dtype {dtype}")


def _from_objects(role: str, data: Array) -> Column:
    values = data.ravel().tolist()
    first = next((value for value in values if value is not None), None)
    if data.ndim == 1 and isinstance(first, list | tuple | np.ndarray):
        return to_column(role, values)
    return from_items(role, values, data.shape)


def _number_texts(values: Sequence[Any]) -> tuple[Array, Array] | None:
    """Number strings by their bytes, unless there is another type or a NUL among them."""
    try:
        letters = np.frombuffer("\0".join(values).encode() + b"\0", np.uint8)
    except (TypeError, UnicodeEncodeError):
        return None
    ends = np.flatnonzero(letters == 0) + 1
    return number_spans(letters, np.append(0, ends)) if len(ends) == len(values) else None


def from_items(role: str, values: Sequence[Any], shape: tuple[int, ...]) -> Column:
    if len(values) > _MANY_ITEMS and (numbered := _number_texts(values)):
        ids, first = numbered
        return named(role, ids.reshape(shape), [values[row] for row in first.tolist()], None)
    positions: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(positions.__getitem__, values), np.int32, len(values))
    except TypeError as error:
        raise unreadable(role, f"holds {error}") from error
    return named(role, codes.reshape(shape), list(positions), None)


def named(role: str, codes: Array, names: list[Any], missing: Array | None) -> Column:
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
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise unreadable(role, f"holds {value!r}, which is no UTF-8") from None
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Real | Decimal):
        if value != value:
            return None
        return int(value) if abs(value) < math.inf and value == int(value) else float(value)  # type: ignore[arg-type, operator]
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ == "UUID":
        return str(value)
    raise unreadable(role, f"holds a {type(value).__name__}")


def _from_pandas(role: str, series: Any) -> Column:
    if isinstance(series.dtype, np.dtype):
        return from_numpy(role, np.asarray(series))
    array = getattr(series, "array", series)
    if hasattr(array, "codes") and len(array.categories):
        return _from_categories(role, array.codes, array.categories)
    if hasattr(array, "sp_values"):  # Sparse columns have no form in Arrow.
        return from_numpy(role, np.asarray(array))
    return _from_arrow(role, array)


def _from_exporter(role: str, value: Any) -> Column:
    """A column or a table that offers Arrow's protocols."""
    if hasattr(type(value), "iloc"):  # pandas would export its index too.
        if all(isinstance(dtype, np.dtype) for dtype in value.dtypes):
            return from_numpy(role, np.asarray(value))
        return to_column(role, side_by_side(role, [column for _, column in value.items()]))
    if names := column_names(value):
        return to_column(role, side_by_side(role, [value[name] for name in names]))
    dtype = str(getattr(value, "dtype", ""))
    if _POLARS_NUMBERS.fullmatch(dtype) and not value.null_count():  # This spares loading Arrow.
        return from_numpy(role, value.to_numpy())
    if _POLARS_ONLY.match(dtype):
        narrow = value.cast(int, strict=False) if dtype.endswith("128") else None
        fits = narrow is not None and narrow.null_count() == value.null_count()
        return to_column(role, narrow if fits else value.to_list())
    return _from_arrow(role, value)


def _from_arrow(role: str, value: Any) -> Column:
    from streammetrics.batch.arrow import from_arrow

    return from_arrow(role, to_arrow(role, value))


def _from_categories(role: str, codes: Array, categories: Any) -> Column:
    absent = codes < 0
    codes, missing = (codes.clip(0), absent) if absent.any() else (codes, None)
    if len(categories) > max(len(codes), FEW_TEXTS):
        used, codes = np.unique(codes, return_inverse=True)
        categories = categories[used]
    return named(role, codes, _listed(categories), missing)


def _listed(series: Any) -> list[Any]:
    """The values of a pandas column. pandas itself takes longer over Arrow's text."""
    array = getattr(series, "array", series)
    if hasattr(array, "codes") and len(array.categories) <= FEW_TEXTS:
        names = [*_listed(array.categories), None]
        return list(map(names.__getitem__, array.codes.tolist()))
    in_arrow = getattr(array.dtype, "storage", None) == "pyarrow"
    return array.__arrow_array__().to_pylist() if in_arrow else array.tolist()  # type: ignore[no-any-return]
