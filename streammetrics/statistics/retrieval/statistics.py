"""Means over queries of a measure of their ranking."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import Domain
from streammetrics.batch.queries import Queries, items
from streammetrics.batch.scores import OF_RANKS
from streammetrics.kernels.compile import Array
from streammetrics.kernels.rows import at
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import QUERY, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.retrieval.measures import ITEMS, RELEVANT
from streammetrics.statistics.retrieval.store import QuerySums, Ranker, Runs
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import first, sum_by_slot

# Sums of grades, times weights of up to as much, must not overflow.
_GRADES = Domain(-1e100, 1e100, "relevance must lie between -1e100 and 1e100")
_GAINS = Domain(0.0, _GRADES.high, "relevance must not be negative, nor above 1e100")


@threaded
def _find_runs(
    chunk: int, start: int, stop: int, ids: Array, slots: Any, weights: Any, places: Array, out: Any
) -> None:
    """Count the rows that differ from the one before, or list them in `out` from `places` on."""
    place = places[chunk]
    if start == 0:
        place, start = place + 1, 1
        if out is not None:
            out[0] = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        j = i - np.uint64(1)
        new = ids[i] != ids[j]
        new |= (at(slots, i, 0) != at(slots, j, 0)) | (at(weights, i, 0) != at(weights, j, 0))  # type: ignore[arg-type]
        if out is not None:  # noqa: SIM102  # Alone, this test is settled by the compiler.
            if new:
                out[place] = i
        place += new
    places[chunk] = place


@derived
def _spans(batch: Batch) -> tuple[Array, list[Array | None]]:
    """Where each run begins, and the last ends; and the runs' ids, slots and weights."""
    if QUERY not in batch.columns:
        return np.arange(batch.size + 1), [None, batch.slots, batch.weights]
    columns = [batch.numbers(QUERY), batch.slots, batch.weights]
    counts = np.zeros(chunks_for(batch.size), np.int64)
    _find_runs(batch.size, len(counts), *columns, counts, None)
    if counts.sum() > 0.75 * batch.size:  # Runs would save less than they cost.
        return np.arange(batch.size + 1), columns
    edges = np.full(counts.sum() + 1, batch.size)
    _find_runs(batch.size, len(counts), *columns, np.cumsum(counts) - counts, edges)
    return edges, [None if x is None else x.take(edges[:-1]) for x in columns]


@derived
def _runs(batch: Batch, relevance: Domain) -> Runs:
    gains, scores, bounds = items(batch, relevance)
    edges, columns = _spans(batch)
    if bounds is None:
        bounds = edges
    elif len(edges) < len(bounds):
        bounds = bounds[edges]
    return Runs(Queries(bounds[:-1], bounds[1:], gains, scores), edges[:-1], *columns)


class QueryStatistic(Statistic):
    """The weight of the queries that count, and their weighted sum of one of `MEASURES`.

    With `skip`, a query that has no relevant item does not count.
    """

    measure: str
    k: int | None = None
    skip: bool = False
    contiguous: bool = False
    key = "ranking({measure}, k={k!r}, skip={skip}, contiguous={contiguous})"
    memory = "open queries, times k if there is one"
    by_query = True

    @property
    def saved_key(self) -> str:
        if self.measure in ("dcg", "ndcg") and not (self.skip or self.contiguous):
            return f"Gains(k={self.k!r}, normalized={self.measure == 'ndcg'})"
        return super().saved_key

    @property
    def inputs(self) -> Mapping[str, Domain]:
        return OF_RANKS | {Y_TRUE: _GAINS if self.measure == "ndcg" else _GRADES}

    def store(self) -> QuerySums:
        return QuerySums(Ranker([self]))

    def summarise(self, batch: Batch) -> Runs:
        return _runs(batch, self.inputs[Y_TRUE])

    def counted(self, measured: Array) -> Array | None:
        """What to multiply the weight of each query by."""
        return measured[RELEVANT] > 0 if self.skip else None

    def sums(
        self, values: Array, measured: Array, weights: Array | None, slots: Array | None, size: int
    ) -> Array:
        if (factors := self.counted(measured)) is not None:
            weights = factors.astype(np.float64) * (1 if weights is None else weights)
        weights, slots = (None if x is None else frozen(x) for x in (weights, slots))
        return sum_by_slot(first, frozen(values), None, 0.0, weights, slots, size)

    def read(self, store: Any, slot: int, context: Context) -> Any:
        table = store.table() if isinstance(store, QuerySums) else store
        return super().read(table, slot, context)

    def check_saved(self, store: QuerySums, context: Context) -> None:
        store.closed.check(context, 1, signed=self.measure == "dcg", weighed=False)
        require(store.closed.size == store.ranker.closed[0].size, "a table's slots")
        if not (self.skip or store.ranker.waiting.parts):
            store.closed.check(context, 1, signed=True)


class PairOrders(QueryStatistic):
    """The same for the ROC AUC, which only queries with items of both kinds have."""

    by_rows: bool = False
    key = "pair_orders(by_rows={by_rows}, contiguous={contiguous})"

    def counted(self, measured: Array) -> Array:
        mixed: Array = (measured[RELEVANT] > 0) & (measured[RELEVANT] < measured[ITEMS])
        return mixed * measured[ITEMS] if self.by_rows else mixed
