"""A partial state on a device: one more shard, which merges when the state is read."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from streammetrics.batch import matrix
from streammetrics.batch.arrays import Column, to_column
from streammetrics.batch.batch import Batch
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.shapes import Shape, is_of_samples
from streammetrics.batch.tensors import is_tensor, sent_to
from streammetrics.core.state import Entry, Storage
from streammetrics.device.arrays import DeviceArray, to_host
from streammetrics.device.batch import DeviceBatch
from streammetrics.device.rows import Samples, likely_keys
from streammetrics.kernels.compile import Array
from streammetrics.roles import GROUP, OF_ROWS, SAMPLE_WEIGHT, TIME, Y_SCORE
from streammetrics.statistics.partials import Partial, counted, summarised

_DTYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_DTYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}

KeysOfRows = Callable[[Batch, str, Any], Any]


class Rows(NamedTuple):
    """Batches as each storage reads them, with one axis of rows. Those of one `form` can be joined,
    and differ in nothing that the host would refuse but their values.
    """

    form: tuple[Any, ...]
    columns: list[dict[str, Any]]
    shapes: list[Shape]
    of_samples: bool  # Whether there is one weight for each sample.
    pane: int  # Of a window, which all the rows share.

    @classmethod
    def of(
        cls,
        storages: Collection[Storage],
        given: Mapping[str, Any],
        keys_of_rows: KeysOfRows | None,
    ) -> "Rows":
        tensors = [x for value in given.values() for x in _tensors(value)]
        device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
        arrays = {role: _on(device, role, x) for role, x in given.items() if role != TIME}
        of_samples = SAMPLE_WEIGHT in arrays and is_of_samples(arrays[SAMPLE_WEIGHT].shape)
        form: list[Any] = [device, of_samples, *((role, x.ndim) for role, x in arrays.items())]
        group, read, shapes = arrays.pop(GROUP, None), [], []
        for storage in storages:
            columns = {role: Column(x) for role, x in arrays.items()}
            batch = Batch(
                columns, storage.settings, storage.seen, storage.binary, storage.any_columns
            )
            flat = {role: _flat(x.data, batch.size) for role, x in batch.columns.items()}
            if keys_of_rows and group is not None:
                keys = group if group.ndim else np.broadcast_to(group, batch.shape)
                flat[GROUP] = keys_of_rows(batch, GROUP, keys)
            form += len(batch.shape), *((type(x), x.shape[1:], _dtypes(x)) for x in flat.values())
            read.append(flat)
            shapes.append(batch.shape)
        return cls(tuple(form), read, shapes, of_samples, given.get(TIME, 0))


def _tensors(column: Any) -> list[Any]:
    if isinstance(column, Reduced):
        return list(column.features.values())
    return [column] if is_tensor(column) else []


def _on(device: torch.device, role: str, column: Any) -> Any:
    if isinstance(column, Reduced):
        return column.changed(DeviceArray)
    if not is_tensor(column):
        if isinstance(column, list | tuple) and (role == GROUP or any(map(is_tensor, column))):
            raise TypeError("a list may hold several columns")
        data, names, missing = to_column(role, column)
        if names is not None or missing is not None:
            raise TypeError("a device holds only numbers")
        column = torch.tensor(data)
    if column.dtype not in _DTYPES or not column.numel():
        raise TypeError("a device has nothing to compute with")
    return DeviceArray(sent_to(column.detach(), device))


def _flat(column: Any, size: int) -> Any:
    if isinstance(column, Reduced):
        return column.changed(lambda feature: feature.reshape(size))
    return column.reshape(size, -1) if column.ndim > 2 else column


def _dtypes(column: Any) -> tuple[Any, ...]:
    arrays = column.features.values() if isinstance(column, Reduced) else [column]
    return tuple(x.tensor.dtype for x in arrays)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(first := parts[0], Reduced):
        features = {x: _joined([part.features[x] for part in parts]) for x in first.features}
        return Reduced(features, first.classes)
    return DeviceArray(torch.cat([x.tensor for x in parts])) if len(parts) > 1 else first


class Shard:
    """What batches of one form have added up to.

    Each storage has a `Partial` for each statistic, and others, by name, for its counts of rows.
    There is a slot for each of the distinct `panes` and, within that, for each of the `groups`.
    """

    def __init__(self, groups: Array | None) -> None:
        """`groups` are the keys that the state has so far, if it is grouped."""
        self.groups = None if groups is None else likely_keys(groups)
        self.panes = np.zeros(1, np.int64)  # Of each batch of the last load.
        self.partials: list[dict[Any, Partial]] = []

    def add(self, storages: Collection[Storage], batches: Sequence[Rows]) -> Any:
        """Take in all these rows or none. Returns a tensor that is true if it was none."""
        doubts: list[Any] = []
        self.panes = np.array([rows.pane for rows in batches])
        added, before = [], self.partials or [{} for _ in storages]
        for position, (storage, kept) in enumerate(zip(storages, before, strict=True)):
            read = [rows.columns[position] for rows in batches]
            columns = {role: _joined([x[role] for x in read]) for role in read[0]}
            samples = Samples([rows.shapes[position] for rows in batches], batches[0].of_samples)
            batch = DeviceBatch(columns, samples, storage.settings, storage.seen, storage.binary)
            new = _choose_rows(batch, alone=len(storages) == 1)
            self._place(batch)
            new |= {"rows": Partial(batch.rows())} | partials_of(storage, batch)
            doubts += batch.doubts
            for name, partial in new.items():
                totals = partial.totals.astype(partial.totals.dtype)
                totals = partial.combine(kept[name].totals, totals) if kept else totals
                new[name] = replace(partial, totals=totals)
                if totals.dtype.kind == "f":
                    doubts.append((totals.tensor * 0).sum() != 0)
            added.append(new)
        doubts = doubts or [batch.lead.beside(False).tensor]
        doubt = DeviceArray(torch.stack(doubts).any() if len(doubts) > 1 else doubts[0])
        self.partials = [
            {
                name: replace(x, totals=np.where(doubt, kept[name].totals if kept else 0, x.totals))
                for name, x in new.items()
            }
            for new, kept in zip(added, before, strict=True)
        ]
        return doubt.tensor

    def _place(self, batch: DeviceBatch) -> None:
        if self.groups is not None:
            batch.slots = batch.place(batch.columns[GROUP], self.groups).positions
            batch.slot_count = len(self.groups)
        distinct, places = np.unique(self.panes, return_inverse=True)
        if len(distinct) > 1:
            sizes = np.array([*map(math.prod, batch.samples.shapes)])
            first = batch.spread(places * batch.slot_count, sizes)
            batch.slots = first if batch.slots is None else first + batch.slots
            batch.slot_count *= len(distinct)

    def tensors(self) -> list[Any]:
        return [x for kept in self.partials for one in kept.values() for x in one.totals.parts]

    def entries(self, storages: Collection[Storage], arrays: list[Array]) -> list[Entry]:
        """An entry for each storage, from the `tensors` on the host."""
        arrived, entries = iter(arrays), []
        for storage, kept in zip(storages, self.partials, strict=True):
            parts, counts, seen = {}, {}, storage.seen
            for name, partial in kept.items():
                counts[name] = to_host([next(arrived) for _ in partial.totals.parts])
                parts[name], seen = partial.read(counts[name], storage.settings, seen)
            rows, weightless, weighted = (
                int(np.sum(counts.get(name, 0))) for name in ("rows", "weightless", "weighted")
            )
            omitted = int(np.sum(counts.get("unmasked", rows))) - rows - weightless
            batch = summarised(seen, weighted=weighted > 0)
            own = [parts[statistic] for statistic in storage.stores] if rows else []
            skipped = np.broadcast_to(0, omitted)
            entries.append(Entry(batch, own, counts["rows"], weightless, skipped))
        return entries


def _choose_rows(batch: DeviceBatch, *, alone: bool) -> dict[Any, Partial]:
    """Leave out the rows that `host.summarise` would, and count them."""
    counts = {}
    batch.unmask()
    roles = batch.columns.keys() - {*OF_ROWS, GROUP}
    # Otherwise a column may go unread, or a row be omitted on another storage's account.
    omits = batch.settings.nan_policy == "omit" and alone and len(roles) <= 2
    if omits or SAMPLE_WEIGHT in batch.columns:
        counts["unmasked"] = batch.rows()
    if SAMPLE_WEIGHT in batch.columns:
        if omits:
            batch.leave_out(batch.present(SAMPLE_WEIGHT))
        counts["weightless"] = batch.rows(batch.columns[SAMPLE_WEIGHT] == 0)
        batch.weigh()
    for role in roles if omits else ():
        batch.leave_out(batch.present(role))
    if batch.weights is not None:
        counts["weighted"] = batch.rows(batch.weights != 1)
    return {name: Partial(count) for name, count in counts.items()}


def partials_of(storage: Storage, batch: DeviceBatch) -> dict[Any, Partial]:
    """`host.parts_of` on a device."""
    partials: dict[Any, Partial] = {}
    with np.errstate(all="ignore"):
        for statistic, store in storage.stores.items():
            if statistic.check:
                for _, holds, _ in statistic.check(**statistic.device_columns(batch)):
                    batch.require(holds.astype(np.bool_))
            partials[statistic] = statistic.on_device(batch, store)
    if storage.distributions and Y_SCORE in batch.columns and batch.classes(Y_SCORE) > 2:
        batch.of_probabilities(matrix.true_probability)
    if batch.truth and not any(x.classes for x in partials.values()):
        partials["labels"] = counted(batch.in_slots(None, 1), batch.truth, classes=(1,))
    batch.close_rules()
    return partials
