"""All that relies on numba's internals. Check this file first when a new numba fails.

Nothing here changes how numba generates code.
"""

import ctypes
import functools
import importlib
import inspect
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numba.misc.appdirs import AppDirs

from streammetrics.kernels.interpreter import Interpreter, passed, python_form
from streammetrics.kernels.notice import compiling

_WORD = ir.IntType(64)
_JOB = ir.FunctionType(ir.IntType(8), [_WORD] * 4)
_CHECKSUM = sha256().digest_size


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set `NUMBA_DISABLE_JIT` aside, for the time being: large work needs compiled kernels."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def jit(function: Callable[..., Any], flags: dict[str, Any]) -> Any:
    """`numba.jit`, for a function that only compiled code calls."""
    with _jit_enabled():
        dispatcher = numba.jit(**flags)(function)
    if numba.config.DISABLE_JIT:
        dispatcher.compile = _jit_enabled()(dispatcher.compile)
    return dispatcher


def cached_jit(
    function: Callable[..., Any],
    flags: dict[str, Any],
    key: Callable[[], bytes],
    interpreter: Interpreter | None,
) -> Any:
    """`numba.jit`, cached on disk under a `key` that says what the code depends on."""
    kind = _Interpreted if interpreter else _Kernel
    dispatcher = kind(function, targetoptions=flags | {"nopython": True, "boundscheck": None})
    dispatcher._cache, dispatcher.interpreter = _Cache(function, key), interpreter
    return dispatcher


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def _is_cached(self, signature: Any) -> bool:
        return any(self._cache.files(signature, self.targetctx.codegen()))

    def compile(self, signature: Any) -> Any:
        with _jit_enabled():
            quick = signature in self.overloads or self._is_cached(signature)
            with nullcontext() if quick else compiling():
                return super().compile(signature)


class _Interpreted(_Kernel):
    interpreter: Interpreter | None

    def __call__(self, *args: Any) -> Any:
        """The interpreter has the calls until it declines one. All later ones are compiled."""
        if interpreter := self.interpreter:
            result = interpreter(args, lambda: self._is_cached(self._types_of(args)))
            if result is not NotImplemented:
                return result
            self.interpreter = None
        return CPUDispatcher.__call__(self, *args)

    def _types_of(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        code = self.py_func.__code__
        if code.co_flags & inspect.CO_VARARGS:
            args = (*args[: code.co_argcount], args[code.co_argcount :])
        return tuple(map(numba.typeof, args))


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Compiled code, in a checksummed file of its own for each signature, processor and key.

    numba's own cache numbers the files of a function without a lock, so cold processes can leave
    one signature's code under another's name. It also misses edits to helpers in other files,
    cannot read a folder that it cannot write, and raises on a damaged file, which we compile again.
    """

    def __init__(self, function: Callable[..., Any], key: Callable[[], bytes]) -> None:
        self.function, self.key = function, functools.cache(key)

    def _name(self, signature: Any, codegen: Any) -> str:
        function = self.function
        origin = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        tools = numba.__version__, np.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        digest = sha256(repr((origin, signature, python, tools)).encode() + self.key())
        return f"{function.__name__}-{digest.hexdigest()[:24]}.nbc"

    def files(self, signature: Any, codegen: Any) -> Iterator[Path]:
        """Those that there are for a signature."""
        for folder in _folders(self.function):
            with suppress(OSError):
                if (path := folder / self._name(signature, codegen)).exists():
                    yield path

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own cache calls `context.refresh()`, which spends 0.2 s on imports for
        # compiling. Cached code only links to the runtime, and to the secret that `hash` uses.
        rtsys.initialize(context)
        importlib.import_module("numba.cpython.hashing")
        for path in self.files(signature, context.codegen()):
            with suppress(OSError, RuntimeError):
                data = path.read_bytes()
                if sha256(data[_CHECKSUM:]).digest() == data[:_CHECKSUM]:
                    return CompileResult._rebuild(context, *pickle.loads(data[_CHECKSUM:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        with suppress(OSError, RuntimeError):
            path = writable_folder(self.function) / self._name(signature, result.codegen)
            data = serialize.dumps(result._reduce())
            draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
            try:
                draft.write_bytes(sha256(data).digest() + data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def _folders(function: Callable[..., Any]) -> list[Path]:
    """Where a function's compiled code is looked for."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "streammetrics")]
    users = AppDirs("numba", appauthor=False).user_cache_dir
    return [Path(inspect.getfile(function)).with_name("__pycache__"), Path(users, "streammetrics")]


def writable_folder(function: Callable[..., Any]) -> Path:
    """Where a function's compiled code is saved. Raises OSError if it cannot be."""
    for folder in _folders(function):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise OSError(f"cannot write to {folder}; set NUMBA_CACHE_DIR to a folder for compiled code")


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

    Each slice of a counted array is an atomic write to memory that all threads share. Arrays
    inside a nested tuple are not supported: they have been freed twice.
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


@python_form(vector)
def _vector(address: int, size: int, dtype: Any) -> Any:
    memory = ctypes.c_char * (int(size) * np.dtype(dtype).itemsize)
    return passed(np.frombuffer(memory.from_address(int(address)), dtype))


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
