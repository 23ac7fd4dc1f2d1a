"""What numba does not expose: single machine instructions, atomics and raw addresses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_JOB = ir.FunctionType(ir.IntType(8), [_WORD] * 4)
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
def vector(typing: Any, address: Any, size: Any, dtype: Any) -> Any:
    """`size` values at an address, which the caller keeps alive."""
    kind = types.Array(dtype.instance_type, 1, "C", readonly=True, aligned=False)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        width = context.get_constant(types.intp, np.dtype(str(kind.dtype)).itemsize)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[width], itemsize=width, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, dtype), build


def _cell(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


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


@intrinsic
def package(typing: Any, function: Any, values: Any) -> Any:
    """The addresses by which `invoke` calls `function(a, b, c, *values)`, until our caller ends."""
    called = function.get_call_type(typing, (*[types.int64] * 3, *values), {})

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled, module = function.dispatcher.overloads[called.args], builder.module
        context.add_linking_libs([compiled.library])
        stored = cgutils.alloca_once_value(builder, args[1])
        entry = ir.Function(module, _JOB, module.get_unique_name("job"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        rest = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(entry.args[0], stored.type)))
        callee = context.declare_function(module, compiled.fndesc)
        status, _ = context.call_conv.call_function(
            inner, callee, called.return_type, called.args, [*entry.args[1:], *rest]
        )
        inner.ret(inner.zext(status.is_error, _JOB.return_type))
        addresses = [builder.ptrtoint(x, _WORD) for x in (entry, stored)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(function, values), build


@intrinsic
def invoke(typing: Any, code: Any, values: Any, a: Any, b: Any, c: Any) -> Any:
    """Call what `package` made with three integers, and say whether it ended without raising."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        raised = builder.call(builder.inttoptr(args[0], _JOB.as_pointer()), args[1:])
        return cgutils.is_null(builder, raised)

    return types.boolean(*[types.int64] * 5), build
