"""Logarithms and sort keys without branches or calls, so that loops over them vectorise."""

import math
from typing import Any

import numpy as np

from streammetrics.kernels.compile import scalar
from streammetrics.kernels.intrinsics import reinterpret

_LN2 = math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a float's low bits.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ATANH_TERMS = tuple(2 / k for k in range(19, 1, -2))


@scalar
def atanh_tail(s: float) -> float:
    """`2 * (atanh(s) - s)` for `abs(s) <= 0.21`."""
    square, total = s * s, _ATANH_TERMS[0]
    for term in _ATANH_TERMS[1:]:
        total = total * square + term
    return total * (square * s)


@scalar
def _as_float(whole: int) -> float:
    return float(reinterpret(whole + _ROUNDER_BITS) - _ROUNDER)


@scalar
def log(x: float) -> float:
    """The logarithm of a positive, finite, normal float64, to 1e-15 relative."""
    bits = reinterpret(x)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    return float(_as_float(exponent) * _LN2 + (2 * s + atanh_tail(s)))


@scalar
def _bits(x: float) -> int:
    """The bits that a float64 would have if its exponent had no floor."""
    return int(reinterpret(abs(x) * 2.0**128) - (128 << 52) if x < 1e-300 else reinterpret(x))


@scalar
def split_ratio(a: float, b: float) -> tuple[float, float, float]:
    """For finite `a >= 0` and `b > 0`, (c, m, n) such that `log(a / b) = c + 2 * atanh(s)`, where
    `s = (m - n) / (m + n)` suits `atanh_tail`. `c` is 0 for close values, and finite for `a = 0`.
    """
    above, below = _bits(a), _bits(b)
    exponent = ((above >> 1) - (below >> 1) + (1 << 50)) >> 51
    mantissa = (above & ((1 << 52) - 1)) | (1023 << 52)
    other = mantissa + (below - above + (exponent << 52))
    return _as_float(exponent) * _LN2, reinterpret(mantissa), reinterpret(other)


@scalar
def halved_towards(a: float, b: float) -> tuple[float, float]:
    """`split_ratio` for normal `a >= b`, in half the operations: (c, m), with `b` as its n."""
    halvings = (reinterpret(a) - reinterpret(b) + (1 << 51)) >> 52
    return _as_float(halvings) * _LN2, reinterpret(reinterpret(a) - (halvings << 52))


@scalar
def flipped(bits: Any) -> Any:
    """The key of the float64 with these bits, or the reverse."""
    return bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)


@scalar
def ordered(x: float) -> int:
    """An int64 that sorts as the number does, one for each float64. -0.0 is 0.0."""
    key: int = flipped(reinterpret(np.float64(x) + 0.0))
    return key
