"""Confidence intervals from unweighted counts alone."""

from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Any

import numpy as np

from streammetrics.core.results import map_numbers, percentile_interval, z_score
from streammetrics.core.undefined import quietly
from streammetrics.kernels.compile import Array
from streammetrics.statistics.class_counts import Counts, others
from streammetrics.statistics.contingency import Crossing
from streammetrics.statistics.histogram import Ranking
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.resampling import Thinned

RESAMPLES = 400
_MOST_PAIRED = 32  # Beyond this many classes, which class a miss went to hardly matters.


def wilson(hits: Any, trials: Any, level: float) -> tuple[Any, Any]:
    """The interval of a proportion, or of each of an array of them; NaN without trials."""
    z, share = z_score(level), np.divide(hits, trials)
    reach = z * np.sqrt(trials * share * (1 - share) + z * z / 4)
    low, high = ((hits + z * z / 2 + side) / (trials + z * z) for side in (-reach, reach))
    return map_numbers(np.clip, low, 0, share), map_numbers(np.clip, high, share, 1)


def delong(ranking: Ranking, area: float, level: float) -> tuple[float, float]:
    """The interval of an AUC, from the share of the other class that each row outranks."""
    _, negative, positive, _ = ranking.steps
    positives, negatives = np.float64(ranking.positives), np.float64(ranking.negatives)
    of_negative = (np.cumsum(positive) - positive / 2) / positives
    of_positive = 1 - (np.cumsum(negative) - negative / 2) / negatives
    variance = (positive * (of_positive - area) ** 2).sum() / (positives * (positives - 1))
    variance += (negative * (of_negative - area) ** 2).sum() / (negatives * (negatives - 1))
    reach = z_score(level) * np.sqrt(variance)
    return float(np.clip(area - reach, 0, 1)), float(np.clip(area + reach, 0, 1))


def can_redraw(summary: Any) -> bool:
    """Whether a summary is a table in which each row is counted once."""
    return (
        isinstance(summary, Counts | Crossing | Ranking | np.ndarray)
        and getattr(summary, "ndim", 2) == 2
    )


def resampled_cells(formula: Callable[[Any], Any], summary: Any, level: float) -> tuple[Any, Any]:
    """Percentiles of a formula over tables with as many rows, drawn from this one's cells."""
    random = np.random.default_rng(0)
    with quietly():
        results = [formula(table) for table in _redrawn(summary, random)]
    return percentile_interval(
        results, level, formula(summary) if isinstance(summary, Crossing) else None
    )


def _draws(cells: Array, random: np.random.Generator) -> Iterator[Array]:
    total, shares = round(cells.sum()), cells.ravel() / cells.sum()
    for _ in range(RESAMPLES):
        yield random.multinomial(total, shares).astype(np.float64).reshape(cells.shape)


@singledispatch
def _redrawn(matrix: Any, random: np.random.Generator) -> Iterator[Any]:
    return _draws(matrix, random)


@_redrawn.register
def _(table: Crossing, random: np.random.Generator) -> Iterator[Crossing]:
    for cells in _draws(table.cells, random):
        kept = cells > 0
        rows, columns = (np.unique(x[kept], return_inverse=True)[1] for x in table[1:3])
        cells = cells[kept]
        totals = np.bincount(rows, cells), np.bincount(columns, cells)
        codes = table.codes[0][kept], table.codes[1][kept]
        yield Crossing(cells, rows, columns, *totals, codes, table.context)


@_redrawn.register
def _(ranking: Ranking, random: np.random.Generator) -> Iterator[Ranking]:
    bins = Bins(ranking.keys, ranking.mass, np.array([0, len(ranking.keys)]))
    thinned = Thinned(bins, np.zeros(1, np.int64), np.array([ranking.rows]))
    keys, whole, _ = thinned.repeated(np.ones((1, 1)))
    for mass in _draws(whole, random):
        kept = np.flatnonzero(mass[:, 0] + mass[:, 1])
        yield Ranking(keys.take(kept, axis=0), mass.take(kept, axis=0), ranking.rows)


@_redrawn.register
def _(counts: Counts, random: np.random.Generator) -> Iterator[Counts]:
    # The last column is for misses that predicted the ignored label.
    alarms = np.append(counts.fp, counts.predicted[-1])
    if len(counts.tp) <= _MOST_PAIRED:
        cells = np.c_[counts.tp, _pair_up(counts.fn, alarms)]
    else:
        cells = np.c_[counts.tp, counts.fn]
    for drawn in _draws(cells, random):
        tp, fn, fp = drawn[:, 0], drawn[:, 1:].sum(axis=1), drawn[:, 1:].sum(axis=0)
        if len(tp) > _MOST_PAIRED:
            fp = random.multinomial(int(fn.sum()), alarms / max(alarms.sum(), 1)).astype(np.float64)
        yield Counts(tp, fp[:-1], fn, others(tp + fn), counts.positive, counts.labels)


def _pair_up(misses: Array, alarms: Array) -> Array:
    """The most even table of errors with these margins and an empty diagonal."""
    table: Array = np.outer(misses, alarms) * (1 - np.eye(len(misses), len(alarms)))
    for _ in range(50):
        table *= alarms / np.maximum(table.sum(axis=0), 1e-300)
        table *= (misses / np.maximum(table.sum(axis=1), 1e-300))[:, None]
    return table
