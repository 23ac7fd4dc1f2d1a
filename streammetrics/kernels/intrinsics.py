"""Single machine instructions that numba does not expose."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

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


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    """The number of bits that a 64-bit integer needs, read as unsigned."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = builder.ctlz(args[0], ir.Constant(ir.IntType(1), 0))
        return builder.sub(ir.Constant(ir.IntType(64), 64), zeros)

    return types.int64(types.int64), build


@intrinsic
def pointer(typing: Any, array: Any, dtype: Any) -> Any:
    """An array's memory, to be indexed as another dtype."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(array, dtype), build


@intrinsic
def borrow(typing: Any, values: Any) -> Any:
    """A tuple whose arrays count no references, for use while the caller holds them.

    Each slice of a counted array is an atomic write to memory that all threads share.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for position, kind in enumerate(values):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(
                    context, builder, builder.extract_value(result, position)
                )
                array.meminfo = ir.Constant(array.meminfo.type, None)
                result = builder.insert_value(result, array._getvalue(), position)
        return result

    return values(values), build


@intrinsic
def fetch_add(typing: Any, counters: Any, position: Any, amount: Any) -> Any:
    """Add to `counters[position]` atomically, and return what it held."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "acq_rel")

    return types.int64(counters, types.int64, types.int64), build
