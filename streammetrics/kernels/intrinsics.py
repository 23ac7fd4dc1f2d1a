"""What numba does not expose: single machine instructions, atomics and pointers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streammetrics.kernels.internals import address_of
from streammetrics.kernels.interpreter import python_form

_TWINS = {
    types.float64: types.int64,
    types.int64: types.float64,
    types.float32: types.int32,
    types.int32: types.float32,
}


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """A float's bits as the signed integer of its width, or the reverse."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return _TWINS[value](value), build


@python_form(reinterpret)
def _reinterpret(value: Any) -> Any:
    if isinstance(value, int):
        return np.int64(value).view(np.float64)
    twin = "i" if isinstance(value, float | np.floating) else "f"
    return np.asarray(value).view(f"{twin}{np.asarray(value).itemsize}")[()]


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    """The number of bits that a 64-bit integer needs, read as unsigned."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = builder.ctlz(args[0], ir.Constant(ir.IntType(1), 0))
        return builder.sub(ir.Constant(ir.IntType(64), 64), zeros)

    return types.int64(types.int64), build


@python_form(bit_length)
def _bit_length(value: Any) -> int:
    return (int(value) % 2**64).bit_length()


@intrinsic
def pointer(typing: Any, array: Any, dtype: Any) -> Any:
    """An array's memory, to be indexed as another dtype."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = address_of(context, builder, array, args[0], ir.IntType(64)(0))
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(array, dtype), build


def _cell(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return address_of(context, builder, signature.args[0], args[0], args[1])


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, counters: Any, position: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            cell = _cell(context, builder, signature, args)
            return builder.atomic_rmw(operation, cell, args[2], "acq_rel")

        return types.int64(counters, types.int64, types.int64), build

    return change


# Add to `counters[position]`, or replace it, atomically. Both return what it held.
fetch_add, exchange = _atomic("add"), _atomic("xchg")


@intrinsic
def peek(typing: Any, counters: Any, position: Any) -> Any:
    """`counters[position]`, as other threads have left it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.int64), build
