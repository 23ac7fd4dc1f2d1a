"""The one place for compiler flags and for the cache of compiled code."""

import functools
import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core import caching, codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.targetconfig import ConfigStack
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Never full `fastmath`, which deletes NaN checks. Flags are always spelled out, because a
# function that has none inherits those of its first caller.
_STRICT = {"nogil": True, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_INNER = _STRICT | {"no_cpython_wrapper": True, "_nrt": True}
# Without numba's runtime, a helper spends no atomic operation on counting references to arrays.
# It cannot allocate or return one.
_LEAN = _INNER | {"_nrt": False}


def kernel(function: F, *, sources: tuple[Callable[..., Any], ...] = (), brief: bool = False) -> F:
    """Compile a function that Python calls. `sources` are its callees from outside this folder.

    It fills arrays and returns none: numba runs Python to hand one over, and takes a Ctrl-C there
    for an error. A `brief` one is cheaper to call: it keeps the GIL, and cannot allocate.
    """
    dispatcher = numba.jit(**_STRICT | {"nogil": not brief, "_nrt": not brief})(function)
    dispatcher._cache = _Cache(function, sources)
    dispatcher.compile = _sparing(dispatcher.targetctx.codegen())(dispatcher.compile)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.jit(**_INNER)(function))


def summing(function: F) -> F:
    """Compile a helper whose sums may be reordered, which lets them vectorise."""
    return cast(F, numba.jit(**_LEAN | {"fastmath": {"reassoc", "contract"}})(function))


def scalar(function: F) -> F:
    """Compile a per-row helper. It is inlined into loops, and its arithmetic keeps its order."""
    flags = {"fastmath": {"contract"}, "forceinline": True}
    return cast(F, numba.jit(**_LEAN | flags)(function))


class _Part(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of a function that Python cannot call, and so needs no machine code of its own.

    Its functions are still simplified one by one: without that, some loops do not vectorise.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextmanager
def _sparing(generator: Any) -> Iterator[None]:
    """Spare a kernel's compilation some repeated work.

    numba optimises and assembles each callee, down to `min`, and then again within each caller.
    Python meanwhile searches the compiler's many live objects for garbage.
    """

    def create_library(name: str) -> Any:
        flags = ConfigStack.top_or_none()
        inner = flags and flags.no_cpython_wrapper
        return (_Part if inner else codegen.JITCodeLibrary)(generator, name)

    with global_compiler_lock, ExitStack() as undo:
        undo.callback(setattr, generator, "create_library", generator.create_library)
        generator.create_library = create_library
        if gc.isenabled():
            undo.callback(gc.enable)
            gc.disable()
        yield


@functools.cache
def _fingerprint(path: Path) -> bytes:
    files = sorted(path.glob("*.py")) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _Cache(caching.NullCache):  # type: ignore[misc]
    """numba's cache, with a file of its own for each signature, processor and source text.

    numba numbers the files of a function without a lock, so cold processes can leave one
    signature's code under another's name. It also misses edits to helpers in other files, and
    raises where no folder is writable; there we compile in each process.
    """

    def __init__(self, function: Callable[..., Any], sources: tuple[Callable[..., Any], ...]):
        self.function = function
        self.files = [Path(inspect.getfile(source)) for source in (function, *sources)]

    def _entry(self, signature: Any, codegen: Any) -> tuple[Any, Any]:
        store = caching.CompileResultCacheImpl(self.function)
        digest = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode())
        digest.update(repr((numba.__version__, numba.config.BOUNDSCHECK)).encode())
        for path in (Path(__file__).parent, *self.files):
            digest.update(_fingerprint(path))
        name = f"{store.filename_base}-{digest.hexdigest()[:24]}"
        return store, caching.IndexDataCacheFile(store.locator.get_cache_path(), name, 0)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError, RuntimeError):
            store, entry = self._entry(signature, context.codegen())
            if (data := entry.load(0)) is not None:
                return store.rebuild(context, data)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, RuntimeError):
            store, entry = self._entry(signature, result.codegen)
            if store.check_cachable(result):
                entry.save(0, store.reduce(result))
