"""The mean of a metric's value on each image or sequence."""

import copy
import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.batch import Batch, Seen, Slots
from streammetrics.batch.domains import Domain
from streammetrics.batch.labels import Label
from streammetrics.batch.matrix import Reduction
from streammetrics.batch.settings import Settings
from streammetrics.batch.shapes import is_of_samples
from streammetrics.core.access import (
    entry_names_of,
    need_of,
    own_options,
    settings_of,
    values_of,
    with_settings,
)
from streammetrics.core.help import SETTINGS
from streammetrics.core.metric import BoundedMetric, Metric, slotwise
from streammetrics.core.state import Entry, State
from streammetrics.core.undefined import quietly
from streammetrics.errors import InputError
from streammetrics.execute.host import NO_ROWS, parts_of
from streammetrics.kernels.compile import Array
from streammetrics.roles import SAMPLE_WEIGHT
from streammetrics.statistics.base import Context, Routes, plain
from streammetrics.statistics.partials import DeviceBatch, Partial, summarised
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.table import add_up

__all__ = ["PerSample"]


class SampleSums(NamedTuple):
    """For each number of a result: the weight of the samples that define it, and their sum.

    `doubts` is above 0 if any sample left something undefined.
    """

    weight: Array
    total: Array
    doubts: Array


def _samples(batch: Batch) -> tuple[Slots, Array, Array]:
    """A slot for each sample with rows that count, the first of those rows, and their number."""
    samples, each = math.prod(batch.shape[:1]), math.prod(batch.shape[1:])
    edges = np.arange(samples + 1) * each
    edges = edges if batch.index is None else batch.index.searchsorted(edges)
    filled = (sizes := np.diff(edges)) > 0
    slots = (filled.cumsum() - 1).astype(np.uint8 if samples <= 256 else np.int64)
    return Slots(slots.repeat(each), int(filled.sum())), edges[:-1][filled], sizes[filled]


class _OfSamples(Partial):
    """Its `finish` admits labels too, since a metric's value depends on them."""

    def read(self, totals: Array, settings: Settings, seen: Seen) -> tuple[Any, Seen]:
        return self.finish(totals, seen)  # type: ignore[call-arg, no-any-return]


class SampleValues(Statistic):
    """The sum of a metric's value on each sample, which has a slot to itself during an update."""

    name: str
    kind: type
    metric: Metric = dataclasses.field(compare=False)
    key = "SampleValues({name})"
    stageable = False
    whole_samples = ignores_cells = True

    @property
    def inputs(self) -> Mapping[str, Domain]:
        return {role: x for part in self.metric.statistics() for role, x in part.inputs.items()}

    @property
    def threshold(self) -> float | None:
        """With one, predictions that come in order are scores, as for the metric alone."""
        return getattr(self.metric, "threshold", None)

    @property
    def reductions(self) -> tuple[Reduction, ...] | None:  # type: ignore[override]
        wanted = [None if x.check else x.reductions for x in self.metric.statistics()]
        return None if None in wanted else tuple(x for some in wanted for x in some or ())

    def summarise(self, batch: Batch) -> Array:
        own, firsts, sizes = _samples(batch)
        slots = np.zeros(len(firsts), np.int64) if batch.slots is None else batch.slots[firsts]
        if batch.slots is not None and (batch.slots != slots.repeat(sizes)).any():
            raise InputError(
                "PerSample cannot split a sample", "give each sample one group, time and unit"
            )
        rows, weights = copy.copy(batch), np.ones(len(firsts))
        if batch.weights is not None and is_of_samples(batch.shapes[SAMPLE_WEIGHT]):
            weights = weights * batch.weights[firsts]
            rows.columns = {role: x for role, x in batch.columns.items() if role != SAMPLE_WEIGHT}
        rows.all_slots, rows.cache = own, {}
        state = self._new_state()
        parts = parts_of(state.storages[settings_of(self.metric)], rows)
        values, doubted = self._values(state, Entry(rows, parts, sizes, 0, NO_ROWS))
        batch.seen = rows.seen
        batch.settle(self._width, values.shape[1])
        return self._table(values, doubted, weights, slots, batch.all_slots.size)

    @property
    def runs_on_device(self) -> bool:  # type: ignore[override]
        return all(x.runs_on_device and not x.whole_samples for x in self.metric.statistics())

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        """The metric's statistics for each sample. Its formula runs on the host."""
        from streammetrics.execute.shards import partials_of

        sizes = batch.samples.sizes
        rows = batch.in_slots(batch.spread(np.arange(len(sizes)), sizes), len(sizes))
        counts = rows.rows()[:, None]
        slots, weights = np.zeros_like(counts), np.ones_like(counts)
        if batch.slots is not None:
            slots = rows.largest(batch.slots)
            rows.require(rows.of_rows(slots)[:, 0] == batch.slots)
        if batch.samples.weighted:
            weights, rows.weights = rows.largest(batch.weights), None
        inner = partials_of(self._new_state().storages[settings_of(self.metric)], rows)
        tables = [counts, slots, weights, *(x.totals for x in inner.values())]
        totals = np.concatenate([x.reshape(-1) for x in tables])
        shapes, count = [x.shape for x in tables], batch.slot_count
        inner = {name: dataclasses.replace(x, totals=None) for name, x in inner.items()}

        def read(totals: Array, seen: Seen) -> tuple[Array, Seen]:
            pieces = np.split(totals, np.cumsum([*map(math.prod, shapes)])[:-1])
            sizes, slots, weights, *tables = map(np.reshape, pieces, shapes)
            filled, state, parts = sizes[:, 0] > 0, self._new_state(), []
            for (name, partial), table in zip(inner.items(), tables, strict=True):
                table = table[filled] if isinstance(name, Statistic) else table
                part, seen = partial.read(table, settings_of(self.metric), seen)
                parts += [part] * isinstance(name, Statistic)
            if not filled.any():
                return totals, seen
            sizes, slots = (x[filled, 0].astype(np.int64) for x in (sizes, slots))
            found = self._values(state, Entry(summarised(seen), parts, sizes, 0, NO_ROWS))
            return self._table(*found, weights[filled, 0], slots, count), seen

        return _OfSamples(totals, read)  # type: ignore[arg-type]

    def _new_state(self) -> State:
        return State([need_of(self.metric)])

    def _table(
        self, values: Array, doubted: bool, weights: Array, slots: Array, size: int
    ) -> Array:
        defined, weights = ~np.isnan(values), weights[:, None]
        sums = np.empty((1, len(values), values.shape[1] + 1, 2))
        sums[0, :, :-1, 0] = defined * weights
        sums[0, :, :-1, 1] = np.where(defined, values, 0) * weights
        sums[0, :, -1] = weights * [1, doubted]
        table = np.zeros((1, size, *sums.shape[2:]))
        add_up(table[0], sums, slots.astype(np.int64))
        return table

    def _values(self, state: State, entry: Entry) -> tuple[Array, bool]:
        """A row of numbers for each slot, and whether any is undefined or a stand-in."""
        samples, (storage,) = np.arange(len(entry.rows)), state.storages.values()
        storage.commit(entry, Routes(samples, len(samples)))
        with quietly() as reasons:
            values = values_of(self.metric, state, samples)
        return np.array(values, np.float64).reshape(len(samples), -1), bool(reasons)

    def outputs(self, context: Context) -> object:
        return int(context.seen.form.get(self._width, 1)) + 1

    def read(self, store: Any, slot: int, context: Context) -> SampleSums:
        weight, total = store.data[slot].T
        return SampleSums(weight[:-1].copy(), total[:-1].copy(), total[-1])


class PerSample(Metric[Any]):
    """Mean of a metric's value on each sample: each image or sequence along the first axis.

    Samples on which it is undefined are left out. A weight for each sample weighs the samples, and
    weights for its pixels or tokens count within it.

    metric: an empty metric whose result is a number, or a number for each of the listed classes.

    >>> from streammetrics import Dice
    >>> PerSample(Dice()).update([[[1, 0, 0]], [[1, 1, 1]]], [[[0, 0, 0]], [[1, 1, 1]]]).compute()
    0.5
    """

    metric: Metric = dataclasses.field(kw_only=False)
    takes_multilabel = True

    def check_options(self) -> None:
        self.require("metric", isinstance(self.metric, Metric), "a metric, such as Dice()")
        metric = self.metric = with_settings("metric", self.metric, self._settings)
        self._settings = settings_of(metric)
        exact = not isinstance(metric, BoundedMetric)
        self.require("metric", exact, "always exact; for a value of each sample, use Grouped")
        self.require("metric", isinstance(metric.without_rows(), float), "one that gives numbers")
        listed = self._settings.labels or getattr(metric, "classes", None) or metric.multilabel
        self.require("metric", self.average is not None or listed, "averaged, or given its classes")
        vars(self).update(
            {name: getattr(self._settings, name) for name in SETTINGS if name != "labels"},
            name=f"{metric.name}_per_sample",
            higher_is_better=metric.higher_is_better,
            value_range=metric.value_range,
        )

    @property
    def average(self) -> str | None:
        return getattr(self.metric, "average", "")

    def is_binary(self) -> bool:
        return self.metric.is_binary()

    def statistics(self) -> tuple[Statistic, ...]:
        kind: Any = type(self.metric)
        defaults = {field.name: field.default for field in dataclasses.fields(kind)}
        # Without those at their defaults, the key outlives the adding of options.
        changed = {
            k: x for k, x in own_options(self.metric).items() if repr(x) != repr(defaults[k])
        }
        text = json.dumps(changed, sort_keys=True, default=lambda x: np.asarray(x).tolist())
        return (SampleValues(kind.__name__ + text, kind, self.metric),)

    def _entry_names(self, context: Context) -> list[Label]:
        return entry_names_of(self.metric, context)

    def weight_behind(self, *summaries: Any) -> Any:
        return summaries[0].weight

    @slotwise
    def formula(self, sums: SampleSums) -> Any:
        if np.any(sums.doubts):
            self.undefined(
                f"for some samples or their classes, {self.metric.name} has no value; they are "
                "left out, or count as its zero_division says"
            )
        means = sums.total / sums.weight
        means = self.unless(sums.weight == 0, "no sample has a value", means)
        return means if self.average is None or len(means) > 1 else plain(means[0])
