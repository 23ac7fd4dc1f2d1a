"""Run statistics on a batch in the host's memory. Nothing here changes a state."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, to_column
from streammetrics.batch.batch import Batch, Seen, Slots
from streammetrics.batch.domains import BadRows
from streammetrics.batch.scores import require_distributions
from streammetrics.batch.sequences import as_rows
from streammetrics.batch.soft import refuse_unnamed_classes
from streammetrics.batch.truth import note_columns
from streammetrics.core.state import Entry, Storage
from streammetrics.kernels.compile import Array

NO_ROWS = np.zeros(0, np.int64)


def summarise_all(storages: Collection[Storage], given: Mapping[str, Any]) -> list[Entry]:
    """An entry for each storage. A row that one omits is omitted for all."""
    columns = {role: to_column(role, value) for role, value in given.items()}
    entries = [summarise(storage, columns, NO_ROWS) for storage in storages]
    if len(entries) > 1 and (skipped := omitted_unevenly(entries)) is not None:
        entries = [summarise(storage, columns, skipped) for storage in storages]
    return entries


def summarise(
    storage: Storage,
    columns: Mapping[str, Column],
    skipped: Array,
    place: Callable[[Batch], Slots] | None = None,
    seen: Seen | None = None,
) -> Entry:
    """Check and reduce a batch without the rows `skipped`. `place` gives slots to the others."""
    seen = seen or storage.seen
    columns = as_rows(columns) if storage.settings.of_sequences else columns
    whole = Batch(columns, storage.settings, seen, storage.binary, storage.any_columns)
    counted = whole.unmasked() if whole.size else whole
    counted = counted.without(skipped) if len(skipped) else counted
    while True:
        try:
            batch = counted.weighted() if counted.size else counted
            if not batch.size:
                return Entry(batch, [], np.zeros(1, np.int64), counted.size, skipped)
            if place:
                batch.all_slots = place(batch)
            parts = parts_of(storage, batch)
            return Entry(batch, parts, batch.slot_rows(), counted.size - batch.size, skipped)
        except BadRows as error:
            if not error.missing or storage.settings.nan_policy != "omit":
                raise
            counted, skipped = counted.without(error.rows), np.append(skipped, error.rows)
            counted.seen = seen


def parts_of(storage: Storage, batch: Batch) -> list[Any]:
    """What each statistic makes of a batch whose rows all count."""
    if len(batch.shape) > 2 and not batch.seen.form:  # The first batch settles it for all.
        refuse_unnamed_classes(batch)
    for statistic in storage.stores:
        if statistic.check:
            statistic.enforce(batch)
    parts = [statistic.summarise(batch) for statistic in storage.stores]
    for statistic in storage.ranked:
        storage.stores[statistic].ranker.check(batch, statistic.summarise(batch))
    if storage.distributions:
        require_distributions(batch)
    if storage.per_class:
        note_columns(batch)
    return parts


def omitted_unevenly(entries: list[Entry]) -> Array | None:
    """The rows that any of these entries omits, unless each omits them all."""
    if not any(len(entry.skipped) for entry in entries):
        return None
    if len({entry.batch.shape for entry in entries}) > 1:
        return None  # They differ on what a row is, as metrics of tokens and of sequences do.
    rows = np.unique(np.concatenate([entry.skipped for entry in entries]))
    return rows if any(len(entry.skipped) < len(rows) for entry in entries) else None
