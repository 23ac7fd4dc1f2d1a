"""Read a wrapper's state: its slices, with their values, intervals and comparisons."""

import math
from collections import defaultdict
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streammetrics.compose.bags import resampled
from streammetrics.compose.keys import MISSING
from streammetrics.compose.routing import Plan
from streammetrics.compose.sheet import BAG, GROUP, PANE, Sheet
from streammetrics.compose.slices import Slices
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import is_curve, map_numbers, percentile_interval, z_score
from streammetrics.core.undefined import quietly, undefined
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
        return cls(state, getattr(accumulator, "_base", accumulator))

    def __init__(self, state: Slices, base: Accumulator, *, windows: bool = True) -> None:
        self.plan, self.facts, self.base = state.plan, state.facts, base
        overlap = windows and self.plan.panes and self.plan.panes.size > 1
        self.sheets = {k: self._windows(x) if overlap else x for k, x in state.sheets.items()}

    def _windows(self, sheet: Sheet) -> Sheet:
        assert self.plan.panes is not None
        size, step = self.plan.panes.size, self.plan.panes.step
        panes, horizon, merged = (
            sheet.keys[:, PANE],
            self.plan.horizon(self.facts.newest),
            Sheet(sheet.needs),
        )
        for back in range(math.ceil(size / step)):
            keys = sheet.keys.copy()
            keys[:, PANE] = panes // step - back
            start = keys[:, PANE] * step
            merged.absorb(sheet, merged.routes(keys, (panes < start + size) & (start >= horizon)))
        return merged

    def slices(self, axes: list[str]) -> list[tuple[int, tuple[Any, ...]]]:
        """Each slot with its key on these axes, in the order of the keys; a missing one is last."""
        keys, order = self.sheets[0, False].keys, []
        columns: list[list[Any]] = []
        for axis in axes:
            if axis == "window" and self.plan.panes:
                windows = keys[:, PANE].tolist()
                starts = {window: self.plan.panes.start(window) for window in set(windows)}
                columns.append(list(map(starts.get, windows)))
                order.append(keys[:, PANE])
                continue
            parts = []
            for codes in keys[:, GROUP:].T.tolist():
                labels = {code: self.facts.names.get(code, code) for code in {*codes} - {MISSING}}
                ranks = {
                    code: rank for rank, code in enumerate(sorted(labels, key=labels.__getitem__))
                }
                parts.append(list(map(labels.get, codes)))
                order.append(np.array([ranks.get(code, len(ranks)) for code in codes]))
            columns.append(parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)))
        named = list(zip(*columns, strict=True))
        return [(slot, named[slot]) for slot in np.lexsort(order[::-1]).tolist()] if named else []

    def value(self, metric: Metric, slot: int, model: int = 0) -> Any:
        sheet = self.sheets[model, False]
        return metric._evaluate(sheet, slot if not model else int(self._twins[slot]))

    @cached_property
    def _twins(self) -> Any:
        """For each slot of the model, the slot with the same key for the other model."""
        keys = self.sheets[0, False].keys
        return self.sheets[1, False].routes(keys).targets if len(keys) else [0]

    def bounds(self, metric: Metric, slot: int) -> Any:
        bounded = isinstance(metric, BoundedMetric)
        return metric._bounds(self.sheets[0, False], slot) if bounded else None  # type: ignore[attr-defined]

    @cached_property
    def _resamples(self) -> dict[tuple[int, Metric, int], list[Any]]:
        """By model, metric and slot: the result in each resample, or None if it has no rows."""
        results, slices = defaultdict(list), self.sheets[0, False]
        with quietly():
            for model in range(1 + self.plan.compared if len(slices.keys) else 0):
                metrics = [metric for _, metric in leaves(self.base)]
                bagged = self.sheets[model, True]
                for state, offset in resampled(bagged, slices, self.plan.resamples, self.plan.seed):
                    for metric in list(metrics):
                        rows = state.ledgers[metric._settings].slot_rows
                        for slot in range(len(slices.keys)):
                            filled = offset + slot < len(rows) and rows[offset + slot]
                            result = metric._evaluate(state, offset + slot) if filled else None
                            results[model, metric, slot].append(result)
                        if is_curve(result):
                            metrics.remove(metric)
        return results

    @cached_property
    def _bags(self) -> Any:
        """For each slot, how many bags have its rows: the size of the sample that is resampled."""
        keys = self.sheets[0, True].keys.copy()
        keys[:, BAG] = 0
        return np.bincount(self.sheets[0, False].routes(keys).targets) if len(keys) else []

    def _spread(self, metric: Metric, slot: int) -> list[Any]:
        """The resampled results, or differences between the models, that exist."""
        models = [self._resamples[model, metric, slot] for model in range(1 + self.plan.compared)]
        if is_curve(self.value(metric, slot)):
            undefined(f"{metric.name} is a curve, which has no interval or difference")
            return []
        if slot < len(self._bags) and self._bags[slot] < 2:
            undefined("an interval needs at least two rows, or two units")
            return []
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


def _difference(model: Any, against: Any) -> Any:
    return map_numbers(np.subtract, model, against)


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
