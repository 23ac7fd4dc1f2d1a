"""Read a wrapper's state: its slices, with their values, intervals and comparisons."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streammetrics.compose.bags import resampled
from streammetrics.compose.keys import MISSING
from streammetrics.compose.routing import CLOCK, Plan
from streammetrics.compose.sheet import GROUP, PANE, Sheet
from streammetrics.compose.slices import Slices
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import is_curve, map_numbers, percentile_interval, z_score
from streammetrics.core.state import State
from streammetrics.core.undefined import quietly, undefined
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Routes
from streammetrics.statistics.contingency import Contingency


class Comparison(NamedTuple):
    """`difference` is `model - against`; `low` and `high` are its 95% interval."""

    difference: Any
    low: Any
    high: Any
    p_value: Any
    model: Any
    against: Any


class View:
    """A flushed state, with its panes merged into `windows` if it has any."""

    @classmethod
    def of(cls, accumulator: Any) -> "View":
        """Of a wrapper, or of a plain accumulator as its one slice. Nothing may update it."""
        state = accumulator._state
        state.flush()
        if not isinstance(state, Slices):
            state = Slices(state.needs, Plan())
            state.sheets[0, False].absorb(accumulator._state, Routes())
        return cls(state, accumulator._base)

    def __init__(self, state: Slices, base: Accumulator, *, windows: bool = True) -> None:
        self._values: dict[tuple[Metric, int], list[Any]] = {}
        self.plan, self.facts, self.base = state.plan, state.facts, base
        overlap = windows and self.plan.panes and self.plan.panes.size > 1
        self.sheets = {
            lane: sheet.rekeyed(self._windows(sheet)) if overlap else sheet
            for lane, sheet in state.sheets.items()
        }

    def _windows(self, sheet: Sheet) -> Iterator[tuple[Array, Array]]:
        """Moves of each pane into the newest window that holds it, the one before, and so on."""
        assert self.plan.panes is not None
        size, step = self.plan.panes.size, self.plan.panes.step
        panes, horizon = sheet.keys[:, PANE], self.facts.kept.horizon
        for back in range(math.ceil(size / step)):
            keys = sheet.keys.copy()
            keys[:, PANE] = panes // step - back
            start = keys[:, PANE] * step
            yield keys, (panes < start + size) & (start >= horizon)

    def ordered(self, axes: list[str]) -> tuple[list[int], list[Any]]:
        """The slots in the order of their keys, where a missing one is last, and those keys.

        Each axis gives a list of keys, or a tuple of lists if its keys have several columns.
        """
        keys = self.sheets[0, False].keys
        if not axes or not len(keys):
            return [] if axes else [0], [[] for _ in axes]
        ranked = [
            [self._starts(keys[:, PANE])]
            if axis == "window"
            else [*map(self._labels, keys[:, GROUP:].T)]
            for axis in axes
        ]
        order = np.lexsort([ranks for axis in ranked for ranks, _ in axis][::-1])
        columns = [[labels[ranks[order]].tolist() for ranks, labels in axis] for axis in ranked]
        return order.tolist(), [axis[0] if len(axis) == 1 else tuple(axis) for axis in columns]

    def _starts(self, windows: Array) -> tuple[Array, Array]:
        """The rank of each window, and the start of each rank."""
        assert self.plan.panes is not None
        distinct, ranks = np.unique(windows, return_inverse=True)
        return ranks, np.fromiter(
            self.plan.panes.starts(distinct, self.facts.kinds.get(CLOCK)), object
        )

    def _labels(self, codes: Array) -> tuple[Array, Array]:
        """The rank of each code, and the label of each rank."""
        distinct, ranks = np.unique(codes, return_inverse=True)
        missing = int(distinct[0] == MISSING)  # The least of all codes.
        labels, order = distinct[missing:].tolist(), np.arange(len(distinct) - missing)
        if self.facts.names:
            labels = list(map(self.facts.names.get, labels, labels))
            order[sorted(range(len(labels)), key=labels.__getitem__)] = order.copy()
            labels.sort()
        return np.append(order, len(order))[ranks - missing], np.fromiter([*labels, None], object)

    def slices(self, axes: list[str]) -> list[tuple[int, tuple[Any, ...]]]:
        """Each slot with its key on these axes, in order."""
        slots, columns = self.ordered(axes)
        return list(zip(slots, zip(*map(keys_of, columns), strict=True), strict=True))

    def values(self, metric: Metric, model: int = 0) -> list[Any]:
        """The result of each slot."""
        if (metric, model) not in self._values:
            sheet = self.sheets[model, False]
            results = _results(metric, sheet, max(len(sheet.keys), 1))
            self._values[metric, model] = [
                metric._evaluate(sheet, slot) if result is None else result
                for slot, result in enumerate(results)
            ]
        return self._values[metric, model]

    def value(self, metric: Metric, slot: int, model: int = 0) -> Any:
        slot = int(self._twins[slot]) if model else slot
        if metric._slotwise:
            return self.values(metric, model)[slot]
        return metric._evaluate(self.sheets[model, False], slot)

    @cached_property
    def _twins(self) -> Any:
        """For each slot of the model, the slot with the same key for the other model."""
        keys = self.sheets[0, False].keys
        return self.sheets[1, False].routes(keys).targets if len(keys) else [0]

    def bounds(self, metric: Metric, slot: int) -> Any:
        bounded = isinstance(metric, BoundedMetric)
        return metric._bounds(self.sheets[0, False], slot) if bounded else None  # type: ignore[attr-defined]

    @cached_property
    def _resamples(self) -> dict[tuple[int, Metric], list[Any]]:
        """By model and metric: the result in each slot of each resample, or None without rows."""
        results: dict[tuple[int, Metric], list[Any]] = defaultdict(list)
        slices = self.sheets[0, False]
        metrics = [x for _, x in leaves(self.base) if not is_curve(self.value(x, 0))]
        with quietly():
            for model in range(1 + self.plan.compared if len(slices.keys) else 0):
                bagged = self.sheets[model, True]
                for state, slots in resampled(bagged, slices, self.plan.resamples, self.plan.seed):
                    for metric in metrics:
                        results[model, metric] += _results(metric, state, slots)
        return results

    @cached_property
    def _bags(self) -> Any:
        """For each slot, how many bags have its rows: the size of the sample that is resampled."""
        bagged = self.sheets[0, True]
        return np.bincount(self.sheets[0, False].homes(bagged)) if len(bagged.keys) else []

    def _spread(self, metric: Metric, slot: int) -> list[Any]:
        """The resampled results, or differences between the models, that exist."""
        if is_curve(self.value(metric, slot)):
            undefined(f"{metric.name} is a curve, which has no interval or difference")
            return []
        if slot < len(self._bags) and self._bags[slot] < 2:
            undefined("an interval needs at least two rows, or two units")
            return []
        size = max(len(self.sheets[0, False].keys), 1)
        models = [self._resamples[m, metric][slot::size] for m in range(1 + self.plan.compared)]
        rounds = [results for results in zip(*models, strict=True) if results[0] is not None]
        return [_difference(*results) if self.plan.compared else results[0] for results in rounds]

    def interval(self, metric: Metric, slot: int, level: float) -> tuple[Any, Any]:
        if not self.plan.resamples:
            return metric._interval(self.sheets[0, False], slot, level)
        if self.plan.compared:
            return self.comparison(metric, slot, level)[1:3]
        spread = self._spread(metric, slot)
        if not spread:
            return math.nan, math.nan
        wider = 2 * NormalDist().cdf(_reach(level, self._bags[slot])) - 1
        partitions = Contingency() in metric._need.statistics
        return percentile_interval(spread, wider, self.value(metric, slot) if partitions else None)

    def comparison(self, metric: Metric, slot: int, level: float = 0.95) -> Comparison:
        """A t test of the paired difference, with its standard error from the resamples."""
        model, against = self.value(metric, slot), self.value(metric, slot, 1)
        difference = math.nan if is_curve(model) else _difference(model, against)
        if len(spread := self._spread(metric, slot)) < 2:
            return Comparison(difference, math.nan, math.nan, math.nan, model, against)
        bags = self._bags[slot]
        z = _reach(level, bags)
        error = map_numbers(_standard_error, *spread)
        low, high = (
            map_numbers(lambda d, e, s=s: d + s * z * e, difference, error) for s in (-1, 1)
        )
        return Comparison(
            difference,
            low,
            high,
            map_numbers(partial(_p_value, bags), difference, error),
            model,
            against,
        )


def keys_of(column: Any) -> Iterable[Any]:
    """The keys of an axis of `View.ordered`."""
    return zip(*column, strict=True) if isinstance(column, tuple) else column


def _results(metric: Metric, state: State, slots: int) -> list[Any]:
    """The result in each of the first slots, or None where it has no rows."""
    filled = np.flatnonzero(state.ledgers[metric._settings].slot_rows[:slots])
    results = metric._evaluate_each(state, filled)
    if len(filled) == slots:
        return results
    return list(map(dict(zip(filled.tolist(), results, strict=True)).get, range(slots)))


def _difference(model: Any, against: Any) -> Any:
    return model - against if type(model) is float else map_numbers(np.subtract, model, against)


def _standard_error(*values: Any) -> Any:
    stacked = np.ma.masked_invalid(np.array(values, np.float64))
    return np.ma.filled(stacked.std(axis=0, ddof=1), math.nan) if stacked.count() > 1 else math.nan


# A resampled variance of n bags is (n - 1) / n of the unbiased one, and has n - 1 degrees of
# freedom. These two turn such standard errors to and from normal ones, by Wallace's approximation.
def _reach(level: float, bags: int) -> float:
    z = z_score(level) * (8 * bags - 5) / (8 * bags - 7)
    return math.sqrt(bags * math.expm1(z * z / (bags - 1)))


def _p_value(bags: int, difference: Any, error: Any) -> Any:
    ratio = np.where(difference == 0, 0, difference / np.float64(error))
    z = np.sqrt((bags - 1) * np.log1p(ratio**2 / bags)) * (8 * bags - 7) / (8 * bags - 5)
    return np.vectorize(math.erfc, [float])(z / math.sqrt(2))
