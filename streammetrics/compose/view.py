"""Read a wrapper's state: its slices, with their values, intervals and comparisons."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streammetrics.compose.cuts import range_names
from streammetrics.compose.inference import Inference
from streammetrics.compose.keyed import GROUP, PANE, KeyedState
from streammetrics.compose.keys import MISSING
from streammetrics.compose.routing import CLOCK, RESAMPLED
from streammetrics.compose.slices import Slices
from streammetrics.compose.slicing import Slicing
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.estimates import explained
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import (
    LEVEL,
    NoInterval,
    Row,
    flat,
    is_curve,
    shaped_like,
    tidy_row,
    with_keys_of,
)
from streammetrics.core.state import Storage
from streammetrics.core.undefined import undefined
from streammetrics.kernels.compile import Array
from streammetrics.statistics.class_counts import Counts

_FEW_CELLS = 16
_MOST_KEPT = 1 << 15  # Single numbers and their intervals, which a second reader need not work out.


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
    def of(cls, accumulator: Any, *, windows: bool = True) -> "View":
        """Of a wrapper, or of a plain accumulator as its one slice. Nothing may update it.

        Of several breakdowns or comparisons, it reads the first.
        """
        accumulator._executor.flush()
        state = accumulator._state
        if not isinstance(state, Slices):
            state = Slices(state.needs, Slicing())
            state.keyed_states[0, False].storages = accumulator._state.storages
        return cls(state.part(0, 0), accumulator._base, windows=windows)

    def __init__(
        self, state: Slices, base: Accumulator, *, windows: bool = True, pooled: bool = False
    ) -> None:
        """With `pooled`, the slices of sliding windows can be merged again without loss."""
        self._values: dict[tuple[Metric, int], list[Any]] = {}
        self._kept: dict[tuple[Metric, int, int], Any] = {}
        self._kept_ends: dict[tuple[Metric, int, float], Any] = {}
        self._inferences: dict[Metric, Inference] = {}
        self._intervals: dict[tuple[Metric, float, bytes], tuple[Any, Any]] = {}
        self.plan, self.facts, self.base = state.plan, state.facts, base
        overlap = self.plan.running or (windows and self.plan.panes and self.plan.panes.size > 1)
        self.keyed_states = {
            variant: keyed.rekeyed(self._windows(keyed), pooled=pooled) if overlap else keyed
            for variant, keyed in state.keyed_states.items()
        }

    def _windows(self, keyed: KeyedState) -> Iterator[tuple[Array, Array]]:
        """Moves of each pane into the newest window that holds it, the one before, and so on."""
        assert self.plan.panes is not None
        if self.plan.running:
            keys = keyed.keys.copy()
            keys[:, PANE] = 0
            yield keys, np.ones(len(keys), np.bool_)
            return
        size, step = self.plan.panes.size, self.plan.panes.step
        panes = keyed.keys[:, PANE]
        horizon = self.facts.kept.first_shown(self.plan.panes, self.plan.keep)
        for back in range(math.ceil(size / step)):
            keys = keyed.keys.copy()
            keys[:, PANE] = panes // step - back
            start = keys[:, PANE] * step
            yield keys, (panes < start + size) & (start >= horizon)

    def ordered(self, axes: list[str]) -> tuple[list[int], list[Any]]:
        """The slots in the order of their keys, where a missing one is last, and those keys.

        Each axis gives a list of keys, or a tuple of lists if its keys have several columns.
        """
        keys = self.keyed_states[0, False].keys
        if not axes or not len(keys):
            return [] if axes else [0], [[] for _ in axes]
        ranked = [
            [self._starts(keys[:, PANE])]
            if axis == "window"
            else [self._labels(j, codes) for j, codes in enumerate(keys[:, GROUP:].T)]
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

    def _labels(self, position: int, codes: Array) -> tuple[Array, Array]:
        """The rank of each code, and the label of each rank."""
        distinct, ranks = np.unique(codes, return_inverse=True)
        missing = int(distinct[0] == MISSING)  # The least of all codes.
        labels, order = distinct[missing:].tolist(), np.arange(len(distinct) - missing)
        if edges := self.plan.edges_at(position):
            labels = [*map(range_names(edges).__getitem__, labels)]
        elif self.facts.names:
            labels = list(map(self.facts.names.get, labels, labels))
            order[sorted(range(len(labels)), key=labels.__getitem__)] = order.copy()
            labels.sort()
        return np.append(order, len(order))[ranks - missing], np.fromiter([*labels, None], object)

    def slices(self, axes: list[str]) -> list[tuple[int, tuple[Any, ...]]]:
        """Each slot with its key on these axes, in order."""
        slots, columns = self.ordered(axes)
        keys = zip(*map(keys_of, columns), strict=True) if axes else [()]
        return list(zip(slots, keys, strict=True))

    def values(self, metric: Metric, model: int = 0) -> list[Any]:
        """The result of each slot."""
        if (metric, model) not in self._values:
            keyed = self.keyed_states[model, False]
            slots = max(len(keyed.keys), 1)
            filled = np.flatnonzero(keyed.storages[metric._settings].slot_rows[:slots])
            results = metric._evaluate_each(keyed, filled)
            if len(filled) < slots:
                found = dict(zip(filled.tolist(), results, strict=True))
                results = [
                    found[x] if x in found else metric._evaluate(keyed, x) for x in range(slots)
                ]
            self._values[metric, model] = results
        return self._values[metric, model]

    def value(self, metric: Metric, slot: int, model: int = 0) -> Any:
        slot = int(self._twins[slot]) if model else slot
        if metric._slotwise:
            return self.values(metric, model)[slot]
        if (value := self._kept.get((metric, slot, model))) is None:
            value = metric._evaluate(self.keyed_states[model, False], slot)
            if isinstance(value, float) and len(self._kept) < _MOST_KEPT:
                self._kept[metric, slot, model] = value
        return value

    def remember(self, results: Mapping[Metric, Any]) -> None:
        """Take over the results of the first slot, where they are known already."""
        self._kept |= {(metric, 0, 0): result for metric, result in results.items()}

    @cached_property
    def _twins(self) -> Any:
        """For each slot of the model, the slot with the same key for the other model."""
        keys = self.keyed_states[0, False].keys
        return self.keyed_states[1, False].routes(keys).targets if len(keys) else [0]

    def bounds(self, metric: Metric, slot: int) -> Any:
        bounded = isinstance(metric, BoundedMetric)
        return metric._bounds(self.keyed_states[0, False], slot) if bounded else None  # type: ignore[attr-defined]

    def _resampled(
        self, metric: Metric, slot: int, level: float, *, alone: bool = False
    ) -> tuple[Any, ...]:
        """The ends of an interval from the bags, and for two models the p-value.

        With `alone`, the interval is of the first model's own value.
        """
        paired = self.plan.compared and not alone
        if is_curve(result := self.value(metric, slot)):
            undefined(f"{metric.name} is a curve, which has no interval or difference")
            return (math.nan,) * (2 + paired)
        if metric not in self._inferences:
            self._inferences[metric] = Inference(
                metric, self.keyed_states, self.plan, units=self.by_units
            )
        return explained(self._inferences[metric].at(slot, result, level, paired=paired))

    @property
    def by_units(self) -> bool:
        """Whether units are resampled, and not rows."""
        return self.facts.kinds.get(RESAMPLED) == "units"

    def _from_state(self, metric: Metric, slot: int, level: float) -> tuple[Any, Any]:
        """Many small slices have the same few tables of counts, so each is worked out once."""
        keyed = self.keyed_states[0, False]
        table, *others = metric._summaries(keyed, slot) or [None]
        counts = np.array(table[:3]) if isinstance(table, Counts) else table
        if others or not isinstance(counts, np.ndarray) or counts.size > _FEW_CELLS:
            return metric._interval(keyed, slot, level)
        if (key := (metric, level, counts.tobytes())) not in self._intervals:
            self._intervals[key] = metric._interval(keyed, slot, level)
        ends = self._intervals[key]
        return ends if type(ends[0]) is float else deepcopy(ends)

    def interval(self, metric: Metric, slot: int, level: float) -> tuple[Any, ...]:
        """From the state where that has one, as for the metric alone, and else from the bags."""
        if not (self.plan.compared or self.by_units or metric in self._inferences):
            try:
                ends = self._kept_ends.get(key := (metric, slot, level))
                ends = ends or self._from_state(metric, slot, level)
                if isinstance(ends[0], float) and len(self._kept_ends) < _MOST_KEPT:
                    self._kept_ends[key] = ends
                return ends
            except NoInterval:
                if not self.plan.resamples:
                    raise
        return self._resampled(metric, slot, level)[:2]

    def model_interval(self, metric: Metric, slot: int, level: float) -> tuple[Any, Any]:
        """The interval of the model's own value, in a comparison too."""
        if not self.plan.compared:
            return self.interval(metric, slot, level)
        if not self.by_units:
            with suppress(NoInterval):
                return self._from_state(metric, slot, level)
        return self._resampled(metric, slot, level, alone=True)

    def period(self) -> tuple[Any, Any] | None:
        """Where the first pane with rows starts and the last one ends, if these are panes."""
        keyed, panes = self.keyed_states[0, False], self.plan.panes
        if not panes or not len(keyed.keys):
            return None
        ends = np.array([keyed.keys[:, PANE].min(), keyed.keys[:, PANE].max() + 1])
        first, last = panes.edges(ends, self.facts.kinds.get(CLOCK))
        return first, last

    def open_windows(self) -> int:
        """How many windows hold the newest pane with rows, if these are panes."""
        panes, newest = self.plan.panes, self.keyed_states[0, False].keys[:, PANE].max()
        assert panes is not None
        return math.ceil((panes.size - int(newest) % panes.step) / panes.step)

    def comparison(self, metric: Metric, slot: int) -> Comparison:
        model, against = self.value(metric, slot), self.value(metric, slot, 1)
        low, high, p_value = self._resampled(metric, slot, LEVEL)
        return Comparison(_difference(model, against), low, high, p_value, model, against)

    def storage(self, metric: Metric) -> Storage:
        return self.keyed_states[0, False].storages[metric._settings]

    def rows(
        self,
        name: str,
        metric: Metric,
        slots: Iterable[int],
        level: float | None,
        on_no_interval: Callable[[NoInterval], object] = lambda error: None,
    ) -> Iterator[Row]:
        """The row of a metric's whole result in each slot. Every table and plot is made of these.

        Intervals and p-values need a `level`. A curve has neither, and no difference.
        """
        storage = self.storage(metric)
        for slot in slots:
            row = tidy_row(name, value := self.value(metric, slot), None, storage, slot)
            if self.plan.compared and not is_curve(value):
                against = self.value(metric, slot, 1)
                ends = self._resampled(metric, slot, level) if level else (None,) * 3
                row["low"], row["high"], row["p_value"] = ends
                row |= {"value": _difference(value, against), "model": value, "against": against}
            elif level and not is_curve(value):
                try:
                    row["low"], row["high"] = self.interval(metric, slot, level)
                except NoInterval as error:
                    on_no_interval(error)
            yield row


def keys_of(column: Any) -> Iterable[Any]:
    """The keys of an axis of `View.ordered`."""
    return zip(*column, strict=True) if isinstance(column, tuple) else column


def _difference(model: Any, against: Any) -> Any:
    if type(model) is float:
        return model - against
    if is_curve(model):
        return math.nan
    ours = flat(model)
    return shaped_like(model, ours - flat(with_keys_of(model, against), len(ours)))
