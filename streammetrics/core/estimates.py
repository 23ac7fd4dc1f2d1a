"""What a metric and its summaries say about the uncertainty of a result."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from streammetrics.core.intervals import Estimate, Resamples, SampleSize, Scatter, interval
from streammetrics.core.redrawing import redrawn, with_another_row
from streammetrics.core.results import ANY, fields_of, flat, map_numbers, shaped_like
from streammetrics.core.undefined import quietly, undefined
from streammetrics.kernels.compile import Array
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.histogram import Ranking, Rankings

if TYPE_CHECKING:
    from streammetrics.core.metric import Metric

# Scores far from their own class are rarer than other errors. Two thirds of a row at the wrong end
# of a ranking is about the least that keeps a coverage of 90% where all errors are of that kind.
_MISRANKED = 2 / 3
Ends = TypeVar("Ends", bound=tuple[Any, ...])


def has_order(summaries: Sequence[Any]) -> bool:
    return isinstance(summaries[0], Ranking | Rankings)


def estimate_of(
    metric: "Metric", summaries: Sequence[Any], result: Any, sample: SampleSize
) -> Estimate | None:
    """What is known of a result before resampling, or None if its data is too scarce."""
    size = np.minimum(metric.weight_behind(*summaries) / sample.weight, sample.size)
    if not (enough := size > sample.least - 1e-6).any():
        return None
    value = flat(result)
    size = np.resize(np.where(enough, size, math.nan), len(value))
    bounded = hasattr(metric, "enclosure") and has_order(summaries[-1:])
    least, most = map(flat, metric.enclosure(*summaries)) if bounded else (value, value)  # type: ignore[attr-defined]
    floor, ceiling = _ranges(metric, result, value)
    fall, rise = _moves(metric, summaries, value, sample.weight)
    low, high = metric.row_range(sample.size) or (value, value)
    share = (_MISRANKED if has_order(summaries) else 1) / (size + 1)
    share *= (floor == metric.value_range[0]) & (ceiling == metric.value_range[1])
    worst = np.maximum(value - low, 0) * share, np.maximum(high - value, 0) * share
    over, under = (np.full(len(value), x) for x in metric.unseen_bias(sample.weight, *summaries))
    freedom = (size - 1) * sample.evenness
    return Estimate(
        value, least, most, floor, ceiling, size, freedom, fall, rise, *worst, over, under
    )


def _ranges(metric: "Metric", result: Any, value: Array) -> Array:
    """The floor and the ceiling of each number."""
    names, counts = zip(*fields_of(result), strict=True)
    ranges = np.array([metric.field_ranges.get(name, metric.value_range) for name in names])
    ranges = ranges.repeat(counts, axis=0)
    # A subclass, or a stand-in for an undefined value, may leave the range that was declared.
    ranges[(value < ranges[:, 0]) | (value > ranges[:, 1])] = ANY
    return ranges.T


def _moves(metric: "Metric", summaries: Sequence[Any], value: Array, row: float) -> Array:
    """How far one more row in a table of classes can move each number down, and up."""
    table, farthest = summaries[0], np.zeros((2, len(value)))
    if isinstance(table, Counts) and metric.is_binary() and len(table.tp) < 2:
        table = table.binary()
    for tables in with_another_row(table, row, absent=metric.is_binary() or len(value) > 1):
        moves = metric._of_tables(tables, summaries, len(value)) - value
        moves[~np.isfinite(moves)] = 0
        farthest = np.maximum(farthest, [-moves.min(axis=0), moves.max(axis=0)])
    return farthest


def interval_of_table(
    metric: "Metric", summaries: Sequence[Any], result: Any, rows: int, level: float
) -> tuple[Any, Any]:
    """The interval of a formula over a table of unweighted rows."""
    with quietly():
        if (estimate := estimate_of(metric, summaries, result, SampleSize(rows))) is None:
            return (map_numbers(lambda x: x * math.nan, result),) * 2
        scatter = metric._scatter(summaries) or _redrawn_scatter(metric, summaries, estimate.value)
        low, high = interval(estimate, scatter, level, ties=has_order(summaries))
    return shaped_like(result, low), shaped_like(result, high)


def _redrawn_scatter(metric: "Metric", summaries: Sequence[Any], value: Array) -> Scatter:
    resamples = Resamples(value)
    for tables in redrawn(summaries[0]):
        resamples.add(metric._of_tables(tables, summaries, len(value)))
    return resamples.scatter()


def explained(ends: Ends) -> Ends:
    """These ends of an interval, with a warning if any is NaN."""
    low = ends[0]
    if math.isnan(low) if type(low) is float else np.isnan(flat(low)).any():
        undefined(
            "there is too little data for an interval where a value rests on fewer than five rows "
            "or units, as an extreme does, or on rows that are all alike"
        )
    return ends
