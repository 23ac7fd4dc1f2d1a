"""Undefined results: formulas give their reasons, and each `compute` warns once."""

import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_NOT_THE_USERS = ("streammetrics.", "torch._dynamo.")
_reasons: ContextVar[dict[str, None]] = ContextVar("reasons")


class UndefinedMetricWarning(UserWarning):
    """A result is NaN or a stand-in, since the data does not define it, or is a rough estimate."""


def undefined(reason: str, stand_in: float = math.nan) -> float:
    """Record why a value is undefined, and return what stands for it."""
    _reasons.get({})[reason] = None
    return stand_in


@contextmanager
def quietly() -> Iterator[dict[str, None]]:
    """Evaluate formulas without a warning, and collect the reasons that they give."""
    reasons: dict[str, None] = {}
    token = _reasons.set(reasons)
    try:
        with np.errstate(all="ignore"):
            yield reasons
    finally:
        _reasons.reset(token)


_without_errors = np.errstate(all="ignore")(operator.call)


def _callers_level() -> int:
    """How far up the user's call is. `torch.compile` may have put frames of its own between."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        level, frame = level + 1, frame.f_back
    return level


def warning_once(evaluate: Callable[[], T]) -> T:
    """Evaluate formulas, with one warning for all that are undefined."""
    reasons: dict[str, None] = {}
    token = _reasons.set(reasons)
    try:  # As `quietly`, whose generator would be a third of a small step.
        result = _without_errors(evaluate)
    finally:
        _reasons.reset(token)
    if reasons:
        text = reduce(lambda one, other: one + "; " + other, reasons)  # `join` drops the flags.
        warnings.warn(UndefinedMetricWarning(text), stacklevel=_callers_level())
    return result
