"""Resampling in one pass: each row, or unit, falls into one of many bags, and bags are resampled.

Drawing `BAGS` bags with replacement repeats each row a Poisson(1) number of times, as a Poisson
bootstrap does, while an update costs the same for any number of resamples.
"""

from collections.abc import Iterator

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.compose.keys import MISSING, Keys
from streammetrics.compose.sheet import BAG, Sheet
from streammetrics.core.ledger import Ledger
from streammetrics.core.state import State
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import scramble
from streammetrics.statistics.base import Routes

BAGS = 1024
_BYTES_AT_ONCE = 1 << 23


@kernel
def _mix(hashes: Array, values: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = scramble(scramble(hashes[i], 1), values[i])


def _bags(seed: int, columns: list[Array]) -> Array:
    hashes = np.full(len(columns[0]), seed, np.uint64)
    for column in columns:
        _mix(hashes, column)
    return (hashes % BAGS).astype(np.uint16)


def bags_of_rows(batch: Batch, seed: int, earlier: int) -> Array:
    """A bag for each row, from its number in the stream."""
    return _bags(seed, [earlier + (np.arange(batch.size) if batch.index is None else batch.index)])


def bags_of_units(batch: Batch, seed: int, units: list[Keys]) -> Array:
    """A bag for each row, from its unit alone."""
    columns = [unit.codes[:, 0].take(unit.positions) for unit in units]
    for column in columns:
        if (missing := column == MISSING).any():
            batch.refuse("unit", missing, None, "values must be present", missing=True)
    return _bags(seed, columns)


def shuffled_bags(*seeds: int) -> Array:
    return np.random.default_rng(seeds).permutation(BAGS)


def _rows(ledger: Ledger, slots: int) -> Array:
    return np.pad(ledger.slot_rows, (0, slots - len(ledger.slot_rows)))


def resampled(
    bagged: Sheet, slices: Sheet, resamples: int, seed: int
) -> Iterator[tuple[State, int]]:
    """States that each hold some resamples of all `slices`, one after another, and their slots."""
    keys, size = bagged.keys.copy(), slices.index.size
    keys[:, BAG] = 0
    homes = slices.routes(keys).targets
    random = np.random.default_rng(seed)
    draws = random.multinomial(BAGS, np.full(BAGS, 1 / BAGS), resamples).astype(np.uint8)
    quick = {
        (settings, statistic): store.resampler(homes, _rows(slices.ledgers[settings], size))
        for settings, ledger in bagged.ledgers.items()
        for statistic, store in ledger.stores.items()
        if hasattr(store, "resampler")
    }
    needs = [
        need._replace(
            statistics=tuple(s for s in need.statistics if (need.settings, s) not in quick)
        )
        for need in bagged.needs
    ]
    copies, source = 1, State(needs, bagged.signature)
    source.absorb(bagged, Routes(np.arange(len(homes)), len(homes)))
    # Merging a small state costs mostly Python's time, so several resamples share each merge.
    stores = [store for ledger in source.ledgers.values() for store in ledger.stores.values()]
    weight = 32 * len(homes) + sum(x.nbytes for store in stores for x in store.dump().values())
    weight += (
        sum(min(ledger.rows, 4096 * size) for ledger in slices.ledgers.values()) * 32 * len(quick)
    )
    while copies < resamples and 2 * copies * weight <= _BYTES_AT_ONCE:
        slots, doubled = copies * len(homes), State(needs, bagged.signature)
        for start in (0, slots):
            doubled.absorb(source, Routes(start + np.arange(slots), 2 * slots))
        copies, source = 2 * copies, doubled
    targets = (homes + size * np.arange(copies)[:, None]).ravel()
    for first in range(0, resamples, copies):
        repeats = np.zeros((copies, len(homes)), np.uint8)
        chosen = draws[first : first + copies]
        repeats[: len(chosen)] = chosen[:, bagged.keys[:, BAG]]
        state = State(needs, bagged.signature)
        for level in range(max(repeats.max(), 1)):
            state.absorb(
                source, Routes(np.where(repeats.ravel() > level, targets, -1), copies * size)
            )
        for (settings, statistic), resample in quick.items():
            state.ledgers[settings].stores[statistic] = resample(repeats)
        yield state, len(chosen) * size
