"""How many equal rows, or units, the uneven ones of each slice are worth."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streammetrics.compose.bags import BAGS
from streammetrics.compose.keyed import KeyedState
from streammetrics.core.intervals import LEAST_EFFECTIVE, LEAST_ROWS, SampleSize
from streammetrics.core.state import Need
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.roles import UNIT
from streammetrics.statistics.calibration import CalibrationBins
from streammetrics.statistics.cells import Cells
from streammetrics.statistics.class_counts import FALSE_ALARM, ClassCounts
from streammetrics.statistics.histogram.store import Histograms
from streammetrics.statistics.label_counts import LabelCounts
from streammetrics.statistics.matches import Matches
from streammetrics.statistics.ranks.store import RankTables
from streammetrics.statistics.retrieval.statistics import QueryStatistic
from streammetrics.statistics.retrieval.store import QuerySums
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.table import Table


def _weights(statistic: Statistic, store: Any, rows: Array) -> tuple[Array, Array, Array]:
    """Slots, true classes and their weights. A store without classes has the one class 0."""
    if isinstance(store, QuerySums):
        store = store.table()
    if isinstance(store, Histograms):
        bins = store.settled()
        places, sides = np.nonzero(bins.mass)
        slots, columns = np.divmod(bins.slots()[places], store.width)
        return slots, 2 * columns + sides, bins.mass[places, sides]
    if isinstance(store, Cells):
        keys, weights = store.listed()
        true = (keys[:, 2] != FALSE_ALARM) | (not isinstance(statistic, ClassCounts))
        return keys[true, 0], keys[true, 1], weights[true]
    if isinstance(store, RankTables):
        truth = store.settled().truth
        rows = np.bincount(truth.slots // store.width, truth.weights) / store.width
    elif isinstance(statistic, LabelCounts | Matches):
        rows = store.data[:, 0].sum(axis=1)
    elif isinstance(statistic, CalibrationBins):
        rows = store.data[:, :, ::2].sum(axis=(1, 2))
    elif isinstance(store, Table) and store.data.shape[2] > 1:  # Sums and moments.
        rows = store.data[:, 0, 0]
    slots = np.flatnonzero(rows)
    return slots, np.zeros_like(slots), rows[slots]


def _kish(sets: Array, bags: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The weight of each set, its effective size, and its evenness.

    Rows and units fall into bags at random, so the central moments of the bags' weights estimate
    the sums of their own squares and cubes, however many share a bag.
    """
    totals, index = np.bincount(sets, weights), Index(2)
    shares = np.bincount(index.ids(np.column_stack([sets, bags])), weights / totals[sets])
    squares = np.maximum(np.bincount(index.keys[:, 0], shares**2) - 1 / BAGS, 1e-18)
    cubes = np.bincount(index.keys[:, 0], shares**3) - (3 * squares + 1 / BAGS) / BAGS
    return totals, 1 / squares, squares**2 / np.maximum(cubes, squares**2)


def samples_of(
    bagged: KeyedState, slices: KeyedState, need: Need, *, units: bool
) -> Iterator[tuple[int, SampleSize]]:
    """The slots of the slices that may have enough data for an interval, and their samples."""
    storage, rows = bagged.storages[need.settings], slices.storages[need.settings].slot_rows
    statistic = need.statistics[0]
    skips = isinstance(statistic, QueryStatistic) and statistic.skip  # As weights of 0 would.
    if not (units or storage.weighted or skips):
        yield from ((int(x), SampleSize(rows[x])) for x in np.flatnonzero(rows >= LEAST_ROWS))
        return
    if not rows.any():
        return
    parents = slices.parents(bagged)
    if statistic.by_query and storage.stores[statistic].ranker.splits_a_query(parents):
        raise InputError.about(UNIT, "differs within a query", "give all its rows the same")
    bags, classes, weights = _weights(statistic, storage.stores[statistic], storage.slot_rows)
    if not len(bags):
        return
    totals, sizes, evenness = _kish(parents[bags], bags, weights)
    index = Index(2)
    parts, counts, _ = _kish(index.ids(np.column_stack([parents[bags], classes])), bags, weights)
    owners, fewest = index.keys[:, 0], np.full(len(totals), np.inf)
    np.minimum.at(fewest, owners, counts)
    rarest, slots = counts < 1.1 * fewest[owners], np.flatnonzero(totals)
    each = np.bincount(owners, parts * rarest)[slots] / np.bincount(owners, counts * rarest)[slots]
    if units and not classes.any():  # The rows that matter are taken to be spread over the units.
        each = totals[slots] / rows[slots]
    members = np.bincount(parents[np.flatnonzero(storage.slot_rows)]) if units else rows
    for slot, weight in zip(slots.tolist(), each.tolist(), strict=True):
        if members[slot] >= LEAST_ROWS:
            size = min(sizes[slot], rows[slot])
            yield slot, SampleSize(size, weight, evenness[slot], LEAST_EFFECTIVE)
