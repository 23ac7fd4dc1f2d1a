"""The one place for compiler flags, and for what names and keys compiled code."""

import functools
import inspect
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from numba.extending import is_jitted
from numpy.typing import NDArray

from streammetrics import __version__
from streammetrics.kernels.internals import cached_jit, jit
from streammetrics.kernels.interpreter import Interpreter

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Never full `fastmath`, which deletes NaN checks. Flags are always spelled out, because a
# function that has none inherits those of its first caller.
_STRICT = {"nogil": True, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_INNER = _STRICT | {"no_cpython_wrapper": True, "_nrt": True}
# Without numba's runtime, a helper spends no atomic operation on counting references to arrays.
# It cannot allocate or return one.
_LEAN = _INNER | {"_nrt": False}


def kernel(function: F, *, brief: bool = False) -> F:
    """Compile a function that Python calls, and cache it on disk.

    It fills arrays and returns none: numba runs Python to hand one over, and takes a Ctrl-C there
    for an error. A `brief` one is cheaper to call: it keeps the GIL, and cannot allocate.
    Python runs the source of any other while its work is small.
    """
    return kernel_with(function, None if brief else Interpreter(function), brief=brief)


def kernel_with(function: F, interpreter: Interpreter | None, *, brief: bool = False) -> F:
    """A `kernel` whose small work goes to this interpreter, or without one is compiled too."""
    flags = _STRICT | {"nogil": not brief, "_nrt": not brief}
    return cast(
        F, cached_jit(_named(function), flags, functools.partial(_key, function), interpreter)
    )


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, jit(_named(function), _INNER))


def summing(function: F) -> F:
    """Compile a helper whose sums may be reordered, which lets them vectorise."""
    return cast(F, jit(_named(function), _LEAN | {"fastmath": {"reassoc", "contract"}}))


def scalar(function: F) -> F:
    """Compile a per-row helper. It is inlined into loops, and its arithmetic keeps its order."""
    flags = _LEAN | {"fastmath": {"contract"}, "forceinline": True}
    return cast(F, jit(_named(function), flags))


def _captured(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _named(function: F) -> F:
    """Add to the name of a closure a digest of what it captures.

    Code from different processes meets through the cache, and is linked by name. Two closures of
    one function would otherwise share a name, and one could run in the other's place.
    """
    if captured := _captured(function):
        parts = [(x.__module__, x.__qualname__) if is_jitted(x) else x for x in captured]
        function.__qualname__ += "_" + sha256(repr(parts).encode()).hexdigest()[:16]
    return function


def _key(function: Any) -> bytes:
    """A digest of this release, this folder, and each file whose code the function may call."""
    files = {*Path(__file__).parent.glob("*.py"), *_sources(function, set())}
    return sha256(b"".join([__version__.encode(), *sorted(map(_digest, files))])).digest()


def _sources(function: Any, seen: set[str]) -> Iterator[Path]:
    callees = _captured(function)
    if function.__module__ not in seen:
        seen.add(function.__module__)
        callees += function.__globals__.values()
        yield Path(inspect.getfile(function))
    for callee in filter(is_jitted, callees):
        yield from _sources(callee.py_func, seen)


@functools.cache
def _digest(path: Path) -> bytes:
    return sha256(path.read_bytes()).digest()
