"""All that relies on numba's internals. Check this file first when a new numba fails.

Nothing here changes how numba generates code.
"""

import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_JOB = ir.FunctionType(ir.IntType(8), [_WORD] * 4)
_CHECKSUM = sha256().digest_size


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set `NUMBA_DISABLE_JIT` aside, for the time being: Python cannot run our kernels."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def jit(
    function: Callable[..., Any], flags: dict[str, Any], key: Callable[[], bytes] | None
) -> Any:
    """`numba.jit`, cached on disk if a `key` says what the code depends on."""
    with _jit_enabled():
        dispatcher = numba.jit(**flags)(function)
    if numba.config.DISABLE_JIT:
        dispatcher.compile = _jit_enabled()(dispatcher.compile)
    if key:
        dispatcher._cache = _Cache(function, key)
    return dispatcher


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Compiled code, in a checksummed file of its own for each signature, processor and key.

    numba's own cache numbers the files of a function without a lock, so cold processes can leave
    one signature's code under another's name. It also misses edits to helpers in other files, and
    raises on a damaged file or where no folder is writable; there we compile again.
    """

    def __init__(self, function: Callable[..., Any], key: Callable[[], bytes]) -> None:
        self.function, self.key = function, key

    def _entry(self, signature: Any, codegen: Any) -> tuple[Any, Path]:
        store = caching.CompileResultCacheImpl(self.function)
        tools = numba.__version__, np.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        digest = sha256(repr((store.filename_base, signature, tools)).encode() + self.key())
        name = f"{self.function.__name__}-{digest.hexdigest()[:24]}.nbc"
        return store, Path(store.locator.get_cache_path(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError, RuntimeError):
            store, path = self._entry(signature, context.codegen())
            data = path.read_bytes()
            if sha256(data[_CHECKSUM:]).digest() == data[:_CHECKSUM]:
                return store.rebuild(context, pickle.loads(data[_CHECKSUM:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, RuntimeError):
            store, path = self._entry(signature, result.codegen)
            if store.check_cachable(result):
                data = serialize.dumps(store.reduce(result))
                draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
                try:
                    draft.write_bytes(sha256(data).digest() + data)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)


def address_of(context: Any, builder: Any, kind: Any, array: Any, start: Any, size: int = 0) -> Any:
    """In an intrinsic: a pointer to `array[start]`. Bounds checks cover `size` entries from it."""
    fields = context.make_array(kind)(context, builder, array)
    if size and context.enable_boundscheck:
        for place in (start, builder.add(start, start.type(size - 1))):
            cgutils.do_boundscheck(context, builder, place, fields.nitems)
    return builder.gep(fields.data, [start])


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
