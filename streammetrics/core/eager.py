"""Keep `torch.compile` out of this package, whose kernels and state it cannot trace.

`torch.compiler.disable` does that, but it needs torch at import and costs as much as a small
update. So it is used only once the compiler has been seen at work around an accumulator.
"""

import functools
import operator
from collections.abc import Callable
from sys import modules
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

_ARRAY = np.empty(0)
disabled: list[Any] = []  # Once the compiler has been seen: `operator.call`, disabled for it.


def is_compiling(_: object = _ARRAY) -> Any:
    """The compiler passes over functions that hold no array, and it must not pass over this."""
    return modules["torch.compiler"].is_dynamo_compiling()


def uncompiled(function: Callable[P, T]) -> Callable[P, T]:
    """A function that runs eagerly, with all that it calls.

    A caller that takes tensors calls this under a lock. The compiler cannot enter that block, so
    it leaves the caller alone, which it would otherwise compile anew for each class of metric.
    """
    if not disabled:
        if "torch._dynamo" not in modules or not is_compiling():
            return function
        disabled.append(modules["torch.compiler"].disable(operator.call))
    return functools.partial(disabled[0], function)


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that takes no tensors, so that it always runs `uncompiled`."""

    @functools.wraps(function)
    def run(*values: P.args, **named: P.kwargs) -> T:
        return uncompiled(function)(*values, **named)

    return run
