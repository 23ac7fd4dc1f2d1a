"""Numbers as the sum of two float32, for devices without float64. They keep about 14 digits.

A pair has the range of float32. Arithmetic that leaves it, or meets an infinity, gives NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]  # The nearest float32, and the rest.

_TINY, _HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def split(values: Any) -> tuple[Any, Any]:
    """Numbers of the host. Those beyond the range become its ends, which keeps their order."""
    values = np.asarray(values, np.float64)
    finite = np.isfinite(values)
    values = np.where(finite, np.sign(values) * np.clip(abs(values), _TINY, _HUGE), values)
    high = values.astype(np.float32)
    return high, np.subtract(values, high, np.zeros(values.shape), where=finite).astype(np.float32)


def of_tensor(tensor: Tensor) -> Pair:
    high = tensor.float()
    exact = tensor.element_size() < 4 or tensor.dtype == torch.float32
    return high, torch.zeros_like(high) if exact else (tensor - high.to(tensor.dtype)).float()


def _number(value: float, like: Pair) -> Pair:
    high, low = split(value)
    return like[0].new_full((), float(high)), like[0].new_full((), float(low))


def _two_sum(a: Tensor, b: Tensor) -> Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _normal(high: Tensor, low: Tensor) -> Pair:
    total = high + low
    return total, low - (total - high)


def _halves(a: Tensor) -> Pair:
    spread = a * 4097.0
    high = spread - (spread - a)
    return high, a - high


def add(a: Pair, b: Pair) -> Pair:
    (high, error), (low, rest) = _two_sum(a[0], b[0]), _two_sum(a[1], b[1])
    high, error = _normal(high, error + low)
    return _normal(high, error + rest)


def negative(a: Pair) -> Pair:
    return -a[0], -a[1]


def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, negative(b))


def multiply(a: Pair, b: Pair) -> Pair:
    """Dekker's product."""
    product, (a1, a2), (b1, b2) = a[0] * b[0], _halves(a[0]), _halves(b[0])
    error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    return _normal(product, error + (a[0] * b[1] + a[1] * b[0]))


def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    rest = subtract(a, multiply(b, (first, torch.zeros_like(first))))
    return _normal(first, rest[0] / b[0])


def sqrt(a: Pair) -> Pair:
    root = a[0].sqrt(), torch.zeros_like(a[0])
    rest = subtract(a, multiply(root, root))[0]
    return _normal(root[0], torch.where(a[0] == 0, 0, rest / (2 * root[0])))


def where(flags: Tensor, a: Pair, b: Pair) -> Pair:
    return torch.where(flags, a[0], b[0]), torch.where(flags, a[1], b[1])


def less(a: Pair, b: Pair) -> Tensor:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def equal(a: Pair, b: Pair) -> Tensor:
    return (a[0] == b[0]) & (a[1] == b[1])


def floor(a: Pair) -> Pair:
    high = a[0].floor()
    return _normal(high, torch.where(high == a[0], a[1].floor(), 0))


def _scaled(a: Pair, power: Tensor) -> Pair:
    """Times a whole power of 2."""
    factor = ((power.clamp(-127, 128).int() + 127) << 23).view(torch.float32)
    return a[0] * factor, a[1] * factor


def _series(x: Pair, factors: list[float]) -> Pair:
    total = _number(factors[-1], x)
    for factor in factors[-2::-1]:
        total = add(multiply(total, x), _number(factor, x))
    return total


def _times_ln2(power: Tensor) -> Pair:
    return multiply(of_tensor(power), _number(math.log(2), (power, power)))


def _exp(a: Pair, less_one: bool) -> Pair:
    a, one = where(a[0] < -100, _number(-100, a), a), _number(1, a)
    power = (a[0] / math.log(2)).round()
    rest = subtract(a, _times_ln2(power))
    small = multiply(rest, _series(rest, [1 / math.factorial(k) for k in range(1, 12)]))
    whole = _scaled(add(small, one), power)
    return where(power == 0, small, subtract(whole, one)) if less_one else whole


def _log(a: Pair, less_one: Pair | None = None) -> Pair:
    """`less_one` is `a - 1`, if that is known to more digits."""
    power, one = torch.where(a[0] >= _TINY, a[0].log2().round(), math.nan), _number(1, a)
    near = _scaled(a, -power)
    gap = subtract(near, one)
    ratio = divide(where(power == 0, less_one, gap) if less_one else gap, add(near, one))
    series = _series(multiply(ratio, ratio), [2 / k for k in range(1, 19, 2)])
    return add(_times_ln2(power), multiply(ratio, series))


UFUNCS: dict[str, Callable[..., Any]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "negative": negative,
    "square": lambda a: multiply(a, a),
    "sqrt": sqrt,
    "absolute": lambda a: where(a[0] < 0, negative(a), a),
    "floor": floor,
    "ceil": lambda a: negative(floor(negative(a))),
    "maximum": lambda a, b: where(less(a, b) | b[0].isnan(), b, a),
    "minimum": lambda a, b: where(less(b, a) | b[0].isnan(), b, a),
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": lambda a, b: less(a, b) | equal(a, b),
    "greater_equal": lambda a, b: less(b, a) | equal(a, b),
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "isfinite": lambda a: a[0].isfinite(),
    "isnan": lambda a: a[0].isnan(),
    "exp": lambda a: _exp(a, less_one=False),
    "expm1": lambda a: _exp(a, less_one=True),
    "log": _log,
    "log1p": lambda a: _log(add(a, _number(1, a)), a),
}


def total(a: Pair, reduce: Callable[[Tensor, str], Tensor], spread: Callable[..., Tensor]) -> Pair:
    """Sums of up to 2**26 values, which are added as whole multiples of 2**-60 of their largest.

    `reduce` gives the "sum" or the "amax" of each set of rows, and `spread` each row its set's.
    """
    largest = reduce(a[0].abs().nan_to_num(math.inf, math.inf), "amax")
    power = largest.log2().ceil().clamp(-90, 127) - 36
    high, low = _scaled(a, -spread(power))
    whole = high.round()
    fine = (((high - whole) + low) * 2.0**24).round()
    coarse, rest = (of_tensor(reduce(x.long(), "sum")) for x in (whole, fine))
    high, low = _scaled(add(coarse, (rest[0] * 2.0**-24, rest[1] * 2.0**-24)), power)
    return high + 0 * largest, low


def largest(
    a: Pair, reduce: Callable[[Tensor, str], Tensor], spread: Callable[..., Tensor]
) -> Pair:
    high = reduce(a[0], "amax")
    return high, reduce(torch.where(a[0] == spread(high), a[1], -math.inf), "amax")
