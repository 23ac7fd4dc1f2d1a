"""The arithmetic of confidence intervals and paired tests. docs/intervals.md gives the reasons."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array

LEAST_ROWS = 5  # Or units.
LEAST_EFFECTIVE = 3  # The number of equal rows or units that uneven ones must be worth.
_UNSEEN_SKEW = 10  # Chosen by simulation, for 100 lognormal values with sigma 2.
_ROUNDING = 3e-14  # An interval that is narrower than this share of its value is rounding noise.


def z_score(level: float) -> float:
    """How many standard errors a two-sided normal interval reaches."""
    return NormalDist().inv_cdf((1 + level) / 2)


def wilson(hits: Any, trials: Any, level: float) -> tuple[Any, Any]:
    """The interval of a proportion, or of each of an array of them; NaN without trials."""
    z = z_score(level)

    def least(count: Any) -> Any:
        # Wilson's own end would cover as little as 84% where only one or two rows are expected.
        count = count - 0.5 * ((count > 0.5) & (count < 2.5))
        reach = z * np.sqrt(np.divide(count * (trials - count), trials) + z * z / 4)
        return count * count / (trials * (count + z * z / 2 + reach))

    return least(hits), 1 - least(trials - hits)


class SampleSize(NamedTuple):
    """How much independent data a slice has.

    size: the number of equal rows, or units, that it is worth (Kish's effective sample size).
    weight: what one of those weighs in its rarest classes.
    evenness: the share of them that count as degrees of freedom; 1 if all weigh the same.
    least: the effective size that an interval needs.
    """

    size: float
    weight: float = 1.0
    evenness: float = 1.0
    least: float = LEAST_ROWS


class Estimate(NamedTuple):
    """The numbers of some results in a row, with what is known of each before any resampling."""

    value: Array
    least: Array  # With `most`, the bounds that hold the exact value on these rows.
    most: Array
    floor: Array  # With `ceiling`, the range of the metric.
    ceiling: Array
    size: Array  # The effective number of rows or units behind it; NaN if they are too few.
    freedom: Array  # The degrees of freedom of its variance.
    fall: Array  # With `rise`, how far one more row in a single class could move it.
    rise: Array
    worst_fall: Array  # With `worst_rise`, how far one more row or unit of any kind could.
    worst_rise: Array
    over: Array  # With `under`, how much bias it may have that resampling cannot show.
    under: Array


class Scatter(NamedTuple):
    """How each number varies between samples, from `count` resamples of it."""

    variance: Any
    bias: Any = 0.0
    skew: Any = 0.0
    count: Any = math.inf


class Resamples:
    """Running moments of resampled numbers about their estimates. Undefined ones are left out."""

    def __init__(self, value: Array) -> None:
        self._value, self._sums = value, np.zeros((4, len(value)))

    def add(self, rows: Array) -> None:
        gaps = rows - self._value
        term = np.isfinite(gaps)
        gaps = np.where(term, gaps, 0)
        for sums in self._sums:
            sums += term.sum(axis=0)
            term = term * gaps

    def scatter(self) -> Scatter:
        count = np.where(self._sums[0] > 1, self._sums[0], math.nan)
        bias, squares, cubes = self._sums[1:] / count
        variance = np.maximum(squares - bias**2, 0)
        skew = (cubes - 3 * bias * variance - bias**3) / variance**1.5
        skew[~np.isfinite(skew)] = 0
        return Scatter(variance * count / (count - 1), bias, skew, count)


def _freedom(of_rows: Array, scatter: Scatter) -> Array:
    """The degrees of freedom of a variance, which few resamples make noisy as few rows do."""
    freedom: Array = np.maximum(1 / (1 / of_rows + 1 / (scatter.count - 1)), 1)
    return freedom


# These two go between normal deviates and those of Student's t, by Wallace's approximation.
def _t_of(z: float, freedom: Array) -> Array:
    wider = z * (8 * freedom + 3) / (8 * freedom + 1)
    t: Array = np.sqrt(freedom * np.expm1(wider**2 / freedom))
    return t


def _z_of(t: Array, freedom: Array) -> Array:
    z: Array = np.sqrt(freedom * np.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return z


def _has_steps(estimate: Estimate) -> Any:
    """Whether there is a known limit to what one row can do."""
    return estimate.fall + estimate.rise + estimate.worst_fall + estimate.worst_rise > 0


def _steps(estimate: Estimate, variance: Array) -> tuple[Array, Array]:
    """How far one more row or unit is apt to move each number down, and up.

    A number is short of its ceiling by a sum of such steps. Their mean size, weighted by size, is
    its variance over that distance. One step of the worst kind is counted among them, as unseen.
    """

    def step(distance: Array, worst: Array, single: Array) -> Array:
        typical = np.where(distance + worst > 0, (variance + worst**2) / (distance + worst), 0)
        larger: Array = np.maximum(typical, single)
        return larger

    return (
        step(estimate.ceiling - estimate.value, estimate.worst_fall, estimate.fall),
        step(estimate.value - estimate.floor, estimate.worst_rise, estimate.rise),
    )


def _centres(least: Array, most: Array, scatter: Scatter) -> tuple[Array, Array]:
    """Bounds on an estimate, stretched to its unbiased value.

    Resamples show only part of a bias, so it counts twice. Up to half a standard error is harmless.
    """
    shift = np.maximum(2 * np.abs(scatter.bias) - np.sqrt(scatter.variance) / 2, 0)
    return least - shift * (scatter.bias > 0), most + shift * (scatter.bias < 0)


def interval(estimate: Estimate, scatter: Scatter, level: float, *, ties: bool) -> Array:
    """Low and high ends: a score interval, whose variance grows towards the side of rare rows.

    Where the rows show no variation at all it is NaN, unless `ties` can make a number certain.
    """
    z, size = z_score(level), estimate.size
    t_squared = _t_of(z, _freedom(estimate.freedom, scatter)) ** 2 * size / (size - 1)
    # The skew of a few hundred resamples is mostly noise, unless it is large or rows are few.
    noise = 6 / scatter.count
    trust = np.where(scatter.skew**2 > 9 * noise, 1, 5 / (5 + noise * size))
    skew = np.clip(scatter.skew * trust, -1, 1)
    # Where one row can be anything, a sample shows far less skew than a long tail has.
    skew *= np.where(_has_steps(estimate) | ties, 1, 1 + _UNSEEN_SKEW * np.abs(skew))
    lean = t_squared * skew * np.sqrt(scatter.variance)
    down, up = _steps(estimate, scatter.variance)
    # Without a limit to one row, variance grows as the square of the distance from an end.
    slope = np.where(_has_steps(estimate), z * z, 2 * t_squared) * (up - down)

    def reach(sign: int, step: Array) -> Array:
        half = np.maximum(np.maximum(sign * slope, sign * lean), 0) / 2
        far: Array = half + np.sqrt(half**2 + t_squared * scatter.variance)
        return np.maximum(far, z * z / 2 * step, out=far)

    below, above = reach(-1, down), reach(1, up)
    least, most = _centres(estimate.least - estimate.over, estimate.most + estimate.under, scatter)
    ends = np.clip([least - below, most + above], estimate.floor, estimate.ceiling)
    varies = below + above > _ROUNDING * np.abs(estimate.value)
    return np.where(varies | ties, ends, math.nan)


def paired_test(
    models: list[tuple[Estimate, Scatter]], scatter: Scatter, level: float
) -> tuple[Array, Array, Array]:
    """The interval of the difference between two estimates, and its p-value: a t test."""
    (ours, _), (theirs, _) = models
    size, gap = np.minimum(ours.size, theirs.size), np.abs(ours.value - theirs.value)
    step = sum(np.add(*_steps(x, own.variance)) * _has_steps(x) for x, own in models) / 2
    # A difference that is made of whole steps has at least McNemar's variance, and the rule of
    # three allows for rows that differ from all that were seen.
    variance = np.maximum(scatter.variance * size / (size - 1), gap * step)
    error = np.sqrt(variance + (3 / z_score(0.95) * np.maximum(step, gap / size)) ** 2)
    # Both models miss the same classes, so only as much of that bias is left as they differ.
    unseen = np.abs(ours.over - theirs.over) + gap * np.minimum(ours.over + theirs.over, 0.5)
    least, most = ours.least - theirs.most - unseen, ours.most - theirs.least + unseen
    least, most = _centres(least, most, scatter)
    freedom = _freedom(np.minimum(ours.freedom, theirs.freedom), scatter)
    clear = np.maximum(np.maximum(least, -most), 0)
    reach, widest = _t_of(z_score(level), freedom) * error, ours.ceiling - ours.floor
    z = _z_of(np.where((clear == 0) & (error == 0), 0, clear / error), freedom)
    p_value = np.vectorize(math.erfc, [float])(z / math.sqrt(2))
    return np.maximum(least - reach, -widest), np.minimum(most + reach, widest), p_value
