"""Run a kernel's own source in Python, while its work is too small to repay compiling it.

Work is counted in steps of a microsecond or two: turns of a loop over a range, calls, and reads of
narrow arrays. Whatever Python cannot do, or not within the limits, is undone and left to the
compiled kernel.
"""

import builtins
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

SETTING = "STREAMMETRICS_COMPILE"
_MOST_VALUES = 1 << 15  # In any one array.
_CALL = 200  # The steps that a call counts as.
_COMPILING = 150_000  # A kernel takes at least as long to compile as these steps take.
_LOADING = 15_000  # About as long as a process takes to load its first cached kernel.
_BUSY = 40_000  # A process that has done this much will probably go on.

_FORMS: dict[Any, Callable[..., Any]] = {}
_NEVER: set[Callable[..., Any]] = set()
_running: ContextVar["Interpreter"] = ContextVar("running")
_process = SimpleNamespace(steps=0, large=False)


def python_form(of: Any) -> Callable[[F], F]:
    """Declare what Python runs in place of an intrinsic."""
    return lambda form: _FORMS.setdefault(of, form)  # type: ignore[return-value]


def never_interpreted(function: F) -> F:
    """Have every kernel that calls this function compiled, as its last digit must not vary."""
    _NEVER.add(function)
    return function


def always_compiles() -> bool:
    if (setting := os.environ.get(SETTING, "")) not in ("", "always"):
        raise ValueError(f"{SETTING} must be 'always' or empty, not {setting!r}")
    return bool(setting)


def repays_compiling() -> bool:
    """Whether this process has done enough for a kernel that only saves time. Asking is work."""
    _process.steps += _BUSY // 32
    return always_compiles() or _process.steps > _BUSY


def _allowed() -> int:
    """The steps of one kernel. A job with large input would lose them again on every run."""
    return _LOADING if _process.large else _COMPILING


def spend(steps: int) -> None:
    """Count work against the kernel that Python is running."""
    kernel = _running.get()
    kernel.steps += steps
    if kernel.steps > _allowed():
        raise TimeoutError


class Interpreter:
    """Stands in for one kernel. It leaves out the `unused` first arguments of each call."""

    def __init__(self, function: Callable[..., Any], unused: int = 0) -> None:
        self.function, self.unused, self.steps = function, unused, 0

    def __call__(self, args: tuple[Any, ...], is_cached: Callable[[], bool]) -> Any:
        """The kernel's result, or NotImplemented with the arrays as they were."""
        args = args[self.unused :]
        arrays = list(_arrays(args))
        size = max((array.size for array in arrays), default=0)
        if not (
            size > _MOST_VALUES
            or self.steps + size > _allowed()
            or always_compiles()
            or (_process.steps + 8 * size > _LOADING and is_cached())
        ):
            try:
                return self._run(args, arrays)
            except Exception:  # As from `0.0 / 0.0`. Any true error comes again, compiled.
                pass
        _process.steps += _BUSY  # numba is loaded from here on.
        _process.large |= size > _MOST_VALUES
        return NotImplemented

    def _run(self, args: tuple[Any, ...], arrays: list[Any]) -> Any:
        saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
        before, token = self.steps, _running.set(self)
        try:
            with np.errstate(all="ignore"):
                spend(_CALL)
                return _returned(_translated(self.function)(*map(passed, args)))
        except BaseException:  # Ctrl-C too, which cannot stop a compiled kernel halfway.
            for array, copy in saved:
                array[...] = copy
            raise
        finally:
            _running.reset(token)
            _process.steps += self.steps - before


class _Narrow(np.ndarray[Any, Any]):
    """Gives its entries in 64 bits, as numba computes. NumPy would keep to their own width."""

    def __getitem__(self, index: Any) -> Any:
        spend(1)
        entry = super().__getitem__(index)
        if isinstance(entry, np.ndarray):
            return entry
        if isinstance(entry, np.unsignedinteger):
            return int(entry)  # It takes the type of an int64 or a uint64 that it meets.
        return np.float64(entry) if isinstance(entry, np.floating) else np.int64(entry)


def passed(value: Any) -> Any:
    """An argument in the form in which Python computes with it as numba does."""
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint64 and not value.flags.writeable:
            raise TypeError("NumPy makes a float of a signed and an unsigned 64-bit integer")
        return value.view(_Narrow) if value.itemsize < 8 and value.dtype.kind in "iuf" else value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(passed, value))
    if isinstance(value, float | np.floating):
        return np.float64(value)
    return int(value) if isinstance(value, np.integer) else value


def _returned(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_returned, value))
    return value.item() if isinstance(value, np.generic) else value


def _arrays(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value


def _range(*limits: Any) -> Iterator[int]:
    for i in range(*limits):
        spend(1)
        yield i


def _counted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **named: Any) -> Any:
        spend(1)
        return function(*args, **named)

    return call


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "streammetrics"


def _names(code: CodeType) -> set[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*map(_names, inner))


@functools.cache
def _translated(function: Any) -> Callable[..., Any]:
    """A copy of a function that calls the source of compiled ones, and the forms of intrinsics."""
    if not _is_ours(function.__module__):
        raise TypeError("a user's term must meet the compiler's refusals at any size")
    if function in _NEVER:
        raise TypeError("Python would round this differently")
    names = _names(function.__code__)

    def form(value: Any) -> Any:
        if isinstance(value, ModuleType) and _is_ours(value.__name__):
            return SimpleNamespace(**forms(vars(value)))
        if is_jitted(value):
            return _counted(_translated(value.py_func))
        return _counted(_FORMS[value]) if callable(value) and value in _FORMS else value

    def forms(scope: dict[str, Any]) -> dict[str, Any]:
        return {name: form(scope[name]) for name in names & scope.keys()}

    scope = {"__builtins__": builtins, "range": _range, "float": np.float64}
    scope |= forms(function.__globals__)
    cells = tuple(CellType(form(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, scope, None, function.__defaults__, cells)
