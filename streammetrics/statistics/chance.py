"""The mutual information that two partitions of given sizes have by chance."""

import math

import numpy as np

from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.maths import log
from streammetrics.kernels.threads import chunks_for, threaded

_LARGE = 2000  # From this mean up, the series leaves an error below 1e-13 nats.
_NEGLIGIBLE = 1e-18


@scalar
def _by_moments(a: float, b: float, n: float, mean: float) -> float:
    """The Taylor series of x log(x / mean) about the mean."""
    spread = a * (n - a) * b * (n - b)
    second = spread / (n * n * (n - 1))
    third = second * (n - 2 * a) * (n - 2 * b) / (n * (n - 2))
    excess = n * (n + 1) - 6 * a * (n - a) - 6 * b * (n - b) + 6 * second * (5 * n - 6)
    fourth = 3 * second**2 + second * excess / ((n - 2) * (n - 3))
    beyond = (second**3 / mean - second * third) / (2 * mean**4)
    return second / (2 * mean) - third / (6 * mean**2) + fourth / (12 * mean**3) + beyond


@scalar
def _by_terms(a: float, b: float, n: float, mean: float) -> float:
    """Walk out from the mode by the ratios of neighbouring chances, which needs no factorial."""
    mode = min(max(np.floor((a + 1) * (b + 1) / (n + 2)), a + b - n), a, b)
    total = mass = 0.0
    for step in (1, -1):
        x, chance = mode, 1.0
        while chance > _NEGLIGIBLE * min(mean, 1.0):
            if step == 1 or x != mode:
                mass += chance
                total += chance * ((x * log(x / mean) if x else 0.0) - (x - mean))
            if step == 1:
                chance *= (a - x) * (b - x) / ((x + 1) * (n - a - b + x + 1))
            else:
                chance *= x * (n - a - b + x) / ((a - x + 1) * (b - x + 1))
            x += step
    return total / mass


@threaded
def _expect(
    chunk: int, start: int, stop: int, rows: Array, sizes: Array, times: Array, n: float, out: Array
) -> None:
    """For each size of class, the sum over clusters of E[x log(x / mean)], x hypergeometric."""
    for i in range(start, stop):
        for j in range(len(sizes)):
            a, b = rows[i], sizes[j]
            mean = a * b / n
            term = _by_moments(a, b, n, mean) if mean > _LARGE else _by_terms(a, b, n, mean)
            out[i] += times[j] * term


def expected_information(rows: Array, columns: Array) -> float:
    """In nats, for whole margins. The cost follows their distinct values, not their total."""
    total = float(rows.sum())
    (rows, repeats), (sizes, times) = (np.unique(x, return_counts=True) for x in (rows, columns))
    out, chunks = np.zeros(len(rows)), chunks_for(256 * len(rows) * len(sizes))
    _expect(len(rows), min(len(rows), chunks), rows, sizes, times, total, out)
    return math.fsum((out * repeats).tolist()) / total
