"""Copy two small tensors into a stage, as DLPack's C interface describes them.

Reading their fields in Python, or calling `Tensor.numpy`, costs more than the rest of an update.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba import types

from streammetrics.batch.arrays import quick_converter
from streammetrics.execute.stage_kernels import SCRATCH, take_columns
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.internals import vector

_SYMBOL = "streammetrics_describe_tensor"
_describe = types.ExternalFunction(_SYMBOL, types.int32(types.int64, types.int64))
_DATA, _DEVICE, _FORM, _SHAPE, _STRIDES, _OFFSET = range(6)  # The words of a `DLTensor`.
_CPU, _CODES = 1, {"i": 0, "u": 1, "f": 2, "b": 6}


@functools.cache
def _link(kind: type) -> bool:
    """Bind `_describe` to this class's `dltensor_from_py_object_no_sync`, if it has one."""
    if (capsule := getattr(kind, "__dlpack_c_exchange_api__", None)) is None:
        return False
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    major = ctypes.c_uint32.from_address(table).value
    if address := major == 1 and (ctypes.c_void_p * 6).from_address(table)[5]:
        add_symbol(_SYMBOL, address)
    return bool(address)


@scalar
def _locate(tensor: int, form: int, scratch: np.int64) -> tuple[int, int, int]:
    """A tensor's address, rows and columns; no rows unless it is contiguous and of this form."""
    if _describe(tensor, scratch):
        raise TypeError("this tensor has no plain memory")
    words, ndim = vector(scratch, 6, np.int64), form & 3
    if not (words[_DATA] and np.int32(words[_DEVICE]) == _CPU and words[_FORM] == form):
        return 0, 0, 0
    shape, strides = vector(words[_SHAPE], ndim, np.int64), vector(words[_STRIDES], ndim, np.int64)
    width = shape[1] if ndim == 2 else 1
    contiguous = strides[0] == width and strides[-1] == 1
    return words[_DATA] + words[_OFFSET], shape[0] * contiguous, width


def _form(array: Array) -> int:
    """The word of a `DLTensor` that holds its number of axes and its dtype."""
    return array.ndim | _CODES[array.dtype.kind] << 32 | 8 * array.itemsize << 40 | 1 << 48


@functools.cache
def _kernel(first: np.dtype[Any], second: np.dtype[Any], forms: tuple[int, int]) -> Any:
    one, other = numba.from_dtype(first), numba.from_dtype(second)

    def take(buffer: Array, a: int, b: int) -> bool:
        scratch = np.int64(buffer.ctypes.data) + 8 * SCRATCH
        here, rows, left = _locate(a, forms[0], scratch)
        there, same, right = _locate(b, forms[1], scratch)
        return 0 < rows == same and take_columns(
            buffer,
            vector(here, rows * left, one).reshape(rows, left),
            vector(there, rows * right, other).reshape(rows, right),
        )

    dispatcher: Any = kernel(take, brief=True)
    return dispatcher.compile((types.float64[::1], types.int64, types.int64))


def tensor_taker(
    tensor: Any, a: Array, b: Array, taker: Callable[..., bool]
) -> Callable[..., bool]:
    """Turn a stage's kernel for these arrays into one for tensors that convert to such arrays."""
    convert: Any = quick_converter(tensor)
    kind: type = type(tensor)
    direct = a.ndim and b.ndim and _link(kind)
    copy = direct and _kernel(a.dtype, b.dtype, (_form(a), _form(b)))

    def take(buffer: Array, a: Any, b: Any) -> bool:
        # DLPack does not tell of a pending negation.
        if copy and not (a.is_neg() or b.is_neg()) and copy(buffer, id(a), id(b)):
            return True
        return taker(buffer, convert(a), convert(b))

    return take
