"""Resampling in one pass: each row, or unit, falls into one of many bags, and bags are resampled.

Drawing `BAGS` bags with replacement repeats each row a Poisson(1) number of times, as a Poisson
bootstrap does, while an update costs the same for any number of resamples.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.compose.keyed import BAG, KeyedState
from streammetrics.compose.keys import MISSING, Keys
from streammetrics.core.state import Need, State
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index, scramble
from streammetrics.roles import UNIT
from streammetrics.statistics.base import Routes
from streammetrics.statistics.cells import Cells
from streammetrics.statistics.retrieval.store import QuerySums
from streammetrics.statistics.table import Table, add_up

BAGS = 1 << 10
_BYTES_AT_ONCE = 1 << 23


@kernel
def _mix(hashes: Array, values: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = scramble(scramble(hashes[i], 1), values[i])


def _bags(seed: int, columns: list[Array]) -> Array:
    hashes = np.full(len(columns[0]), seed, np.uint64)
    for column in columns:
        _mix(hashes, column)
    return (hashes & (BAGS - 1)).astype(np.uint16)


def bags_of_rows(batch: Batch, seed: int, earlier: int, together: int) -> Array:
    """A bag for each row, from its number in the stream. Runs of rows may go `together`."""
    rows = np.arange(batch.size) if batch.index is None else batch.index
    return _bags(seed, [earlier + (rows // together if together > 1 else rows)])


def bags_of_units(batch: Batch, seed: int, units: list[Keys]) -> Array:
    """A bag for each row, from its unit alone."""
    columns = [unit.codes[:, 0].take(unit.positions) for unit in units]
    for column in columns:
        if (missing := column == MISSING).any():
            batch.refuse(UNIT, missing, None, "values must be present", missing=True)
    return _bags(seed, columns)


def shuffled_bags(*seeds: int) -> Array:
    return np.random.default_rng(seeds).permutation(BAGS)


@kernel
def _add_repeated(
    values: Array, sources: Array, targets: Array, repeats: Array, out: Array
) -> None:
    for copy in range(len(repeats)):
        for i in range(len(values)):
            times, target = repeats[copy, np.uint64(sources[i])], np.uint64(targets[i])
            for field in range(values.shape[1]):
                out[copy, target, field] += times * values[i, field] if times else 0.0


def _summed(values: Array, sources: Array, targets: Array, size: int, repeats: Array) -> Array:
    """For each row of `repeats`, `size` sums of values that count as often as their sources."""
    out = np.zeros((len(repeats), size, values[0].size if len(values) else 0))
    _add_repeated(values.reshape(len(values), out.shape[2]), sources, targets, repeats, out)
    return out.reshape(len(repeats) * size, *values.shape[1:])


def _resampler(store: Any, parents: Array, rows: Array) -> Callable[[Array], Any] | None:
    """If it needs no merging, a way from rows of repeats to a store with all parents for each."""
    if isinstance(store, QuerySums):
        store = store.table()
    if hasattr(store, "resampler"):
        return store.resampler(parents, rows)  # type: ignore[no-any-return]

    def filled(empty: Any, part: Any, slots: int) -> Any:
        empty.add(part, Routes(np.arange(slots), slots))
        return empty

    if type(store) is Table and store.combine is add_up and store.size:
        table = store.dump()["table"]

        def of_table(repeats: Array) -> Any:
            sums = _summed(table, np.arange(len(table)), parents, len(rows), repeats)
            return filled(Table(table.shape[2]), sums[None], len(sums))

        return of_table
    if type(store) is Cells and store.size:
        cells, weights = store.listed()
        sources, index = cells[:, 0].copy(), Index(3)
        targets = index.ids(np.c_[parents[sources], cells[:, 1:]])

        def of_cells(repeats: Array) -> Any:
            sums = _summed(weights, sources, targets, index.size, repeats)
            copies, kept = np.divmod(np.flatnonzero(sums), index.size)
            keys = index.keys.take(kept, axis=0)
            keys[:, 0] += copies * len(rows)
            return filled(Cells(), (keys, sums[sums != 0]), len(repeats) * len(rows))

        return of_cells
    return None


def resampled(
    bagged: KeyedState, slices: KeyedState, need: Need, wanted: Array, resamples: int, seed: int
) -> Iterator[tuple[State, int]]:
    """States that meet a need, and how many resamples of the `wanted` slices each holds in turn."""
    size, places = len(wanted), np.full(slices.index.size, -1)
    places[wanted] = np.arange(size)
    parents = places[slices.parents(bagged)]
    kept, source = np.flatnonzero(parents >= 0), State([need])
    source.absorb(
        bagged, Routes(np.where(parents >= 0, np.cumsum(parents >= 0) - 1, -1), len(kept))
    )
    parents, bags, storage = parents[kept], bagged.keys[kept, BAG], source.storages[need.settings]
    rows = slices.storages[need.settings].slot_rows[wanted]
    quick = {
        statistic: resample
        for statistic, store in storage.stores.items()
        if (resample := _resampler(store, parents, rows))
    }
    # The other stores are merged, once for each time that a bag is drawn.
    merged = {s: store for s, store in storage.stores.items() if s not in quick}
    needs = [need._replace(statistics=tuple(merged))]
    # A small state costs mostly Python's time, so several resamples share each step.
    weight = 32 * len(parents) + sum(
        x.nbytes for store in merged.values() for x in store.dump().values()
    )
    weight += min(rows.sum(), 4096 * size) * 32 * len(quick)
    copies = 1
    while copies < resamples and 2 * copies * weight <= _BYTES_AT_ONCE:
        slots, doubled = copies * len(parents), State(needs)
        for start in (0, slots):
            doubled.absorb(source, Routes(start + np.arange(slots), 2 * slots))
        copies, source = 2 * copies, doubled
    targets = (parents + size * np.arange(copies)[:, None]).ravel()
    random, counts = np.random.default_rng(seed), storage.slot_rows.astype(np.float64)
    for first in range(0, resamples, copies):
        draws = random.multinomial(BAGS, np.full(BAGS, 1 / BAGS), min(copies, resamples - first))
        repeats = np.zeros((copies, len(parents)), np.uint8)
        repeats[: len(draws)] = draws.astype(np.uint8).take(bags, axis=1)
        state = State(needs)
        for level in range(repeats.max() if merged else 0):
            state.absorb(
                source, Routes(np.where(repeats.ravel() > level, targets, -1), copies * size)
            )
        drawn = state.storages[need.settings]
        drawn.seen = storage.seen
        drawn.slot_rows = _summed(counts, np.arange(len(parents)), parents, size, repeats).astype(
            int
        )
        drawn.stores |= {statistic: resample(repeats) for statistic, resample in quick.items()}
        yield state, len(draws)
