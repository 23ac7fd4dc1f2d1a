"""How far one distribution lies from another."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from streammetrics.core.undefined import undefined
from streammetrics.kernels.compile import Array
from streammetrics.metrics.quantiles import of_sorted

OF_NUMBERS, OF_CLASSES = ("psi", "ks", "wasserstein"), ("psi", "jensen_shannon")
_DECILES = np.arange(1, 10) / 10
_LEAST_SHARE = 1e-4


class Distribution:
    """Ascending values with their weights, which stand for so many rows."""

    def __init__(self, values: Array, weights: Array, rows: int) -> None:
        self.values, self.weights, self.rows = values, weights, rows
        ends = np.cumsum(weights)
        self.shares = np.append(0.0, ends / ends[-1])  # Before each value, and then 1.

    def up_to(self, values: Array) -> Array:
        return self.shares[self.values.searchsorted(values, "right")]

    @cached_property
    def deciles(self) -> Array:
        return np.unique(of_sorted(self.values, self.weights, self.rows, _DECILES, "linear"))

    @property
    def evenness(self) -> float:
        """Kish's effective number of the values, as a share of their number."""
        shares = np.diff(self.shares)
        return float(1 / (shares @ shares) / len(shares))

    @cached_property
    def median(self) -> float:
        return float(self.values[self.shares[1:].searchsorted(0.5)])

    @cached_property
    def integrals(self) -> Array:
        """Of the quantile function less the median, from 0 to each of `shares`."""
        return np.append(0.0, np.cumsum((self.values - self.median) * np.diff(self.shares)))


def between_numbers(reference: Distribution, current: Distribution) -> dict[str, float]:
    """This passes only over the current values, so that many small slices cost little."""
    values, before, after = current.values, current.shares[:-1], current.shares[1:]
    places = reference.values.searchsorted(values, "right")
    below, up_to = reference.shares[reference.values.searchsorted(values)], reference.shares[places]
    # Between two of its values the current curve is flat, so the gap is widest at either end.
    ks = max(np.abs(up_to - after).max(), np.abs(below - before).max())
    if np.isfinite([*values[[0, -1]], *reference.values[[0, -1]]]).all():
        # The area between the quantile functions, split where the reference's passes each value.
        crossing = up_to.clip(before, after)
        ends, middles = (
            np.interp(x, reference.shares, reference.integrals) for x in (current.shares, crossing)
        )
        areas = (values - reference.median) * ((crossing - before) - (after - crossing))
        wasserstein = max(float((areas + (ends[1:] - middles) - (middles - ends[:-1])).sum()), 0.0)
    else:
        wasserstein = undefined("wasserstein is undefined: a score is infinite")
    bins = (np.diff(x.up_to(reference.deciles), prepend=0, append=1) for x in (reference, current))
    return dict(zip(OF_NUMBERS, (_psi(*bins), float(ks), wasserstein), strict=True))


def between_classes(
    reference: Mapping[str, float], current: Mapping[str, float]
) -> dict[str, float]:
    classes = [x for x in {**reference, **current} if reference.get(x) or current.get(x)]
    weights = np.array([[side.get(x, 0.0) for x in classes] for side in (reference, current)])
    shares = weights / weights.sum(axis=1, keepdims=True)
    ratios = np.where(shares == 0, 1, shares / shares.mean(axis=0))
    divergence = max(float((shares * np.log(ratios)).sum()) / 2, 0.0)
    return dict(zip(OF_CLASSES, (_psi(*shares), math.sqrt(divergence)), strict=True))


def greatest(columns: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(np.max([x[name] for x in columns])) for name in columns[0]}


def _psi(reference: Array, current: Array) -> float:
    """An empty bin would make it infinite, so shares have a floor. Many classes lower that."""
    least = _LEAST_SHARE * min(1, 10 / len(reference))
    reference, current = np.maximum(reference, least), np.maximum(current, least)
    return float((current - reference) @ np.log(current / reference))
