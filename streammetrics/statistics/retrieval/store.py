"""The sums of the queries that are complete, and the items of the others."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import BadRows
from streammetrics.batch.ids import Ids
from streammetrics.batch.queries import Lists, Queries
from streammetrics.errors import InputError, Message, advised, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.roles import QUERY, SAMPLE_WEIGHT, Y_TRUE
from streammetrics.statistics.base import Routes, require
from streammetrics.statistics.retrieval.measures import measured
from streammetrics.statistics.retrieval.order import Order
from streammetrics.statistics.retrieval.shortening import Depth
from streammetrics.statistics.retrieval.waiting import Waiting
from streammetrics.statistics.table import Table

if TYPE_CHECKING:
    from streammetrics.statistics.retrieval.statistics import QueryStatistic

_ONE_WEIGHT = "a weight is that of a whole query, so all its rows must have the same"
_ANY_ORDER = "sort the rows by query, or leave out " + Message(
    "contiguous=True", "--set contiguous=true"
)
_ONE_DATA_SET = worded(
    "pass all its rows as one data set; if they are another query's, add a column to {query=}"
)
_SAMPLE = 1 << 10


class Conflict(BadRows):
    """Rows that contradict earlier ones. Either may be at fault, so none is skipped."""

    skippable = False


class Runs(NamedTuple):
    """A batch as runs of rows that share their id, slot and weight. Without ids, each is a query.

    `rows` has the position in the batch at which each run begins.
    """

    queries: Queries
    rows: Array
    ids: Array | None
    slots: Array | None
    weights: Array | None


class Ranker:
    """Ranks each query once for several statistics, and keeps those that are open once."""

    def __init__(self, statistics: list["QueryStatistic"]) -> None:
        self.statistics = statistics
        self.closed = [Table(2) for _ in statistics]  # The sums of the complete queries.
        self.measures = [(x.measure, x.k) for x in statistics]
        depth = max(x.k or math.inf for x in statistics)
        gains = max(x.k or 0 if x.measure == "ndcg" else 0 for x in statistics)
        self.waiting = Waiting(Depth(int(depth), gains) if depth < 2**40 else None)
        self.order = Order() if statistics[0].contiguous else None
        self.finished = np.zeros(0, np.int64)  # A sample of the ids that `finish` has closed.
        self._tables: list[Table] | None = None  # With the open queries too, until those change.

    def check(self, batch: Batch, runs: Runs) -> None:
        """Refuse rows that contradict each other, or those that came before."""
        if (ids := runs.ids) is None:
            return
        if runs.weights is not None or self.waiting.is_weighted:
            weights = np.ones(len(ids)) if runs.weights is None else runs.weights
            numbers, first = Index(1).ids(ids), np.empty(len(ids), weights.dtype)
            first[numbers[::-1]] = weights[::-1]
            if (bad := (first[numbers] != weights) | self.waiting.reweighed(ids, weights)).any():
                rows = _positions(batch, runs.rows[bad])
                raise Conflict(SAMPLE_WEIGHT, rows, weights[bad][0].item(), _ONE_WEIGHT)
        if self.order:
            firsts = _changes(ids)
            if (bad := self.order.returning(ids[firsts])).any():
                problem = advised("that query had rows before, and then another came", _ANY_ORDER)
                raise _returned(batch, runs.rows[firsts][bad], problem)
        if len(self.finished) and (bad := np.isin(ids, self.finished)).any():
            problem = advised("an engine has already scored that query", _ONE_DATA_SET)
            raise _returned(batch, runs.rows[bad], problem)

    def may_stage(self, batch: Batch) -> bool:
        """Whether batches like this one are of one width, and cannot contradict earlier rows."""
        if isinstance(batch.columns[Y_TRUE], Lists):
            return False
        if not isinstance(ids := batch.columns.get(QUERY), Ids):
            return True
        weighted = SAMPLE_WEIGHT in batch.columns or self.waiting.is_weighted
        # A stage would take a list of two columns of two rows for two rows, and pass rounded ids.
        unlike = len(ids.written) > 1 or ids.written[0].data.dtype == np.float32
        return not (self.order or weighted or unlike or len(self.finished))

    def check_merge(self, other: "Ranker") -> None:
        ours, theirs = self.waiting, other.waiting
        if ours.is_weighted or theirs.is_weighted:
            weights = theirs.weights(np.arange(theirs.known.size))
            if ours.reweighed(theirs.ids, weights).any():
                raise InputError(worded("a query has another {sample_weight} in each"), _ONE_WEIGHT)
        if self.order and other.order and self.order.clashes(other.order):
            raise InputError(
                "both have rows of one query, and not just at their ends",
                "give each worker consecutive rows and " + _ANY_ORDER,
            )
        for a, b in ((self, other), (other, self)):
            if len(a.finished) and np.isin(np.append(b.finished, b.waiting.ids), a.finished).any():
                raise InputError("a query that an engine has scored has more rows", _ONE_DATA_SET)

    def add(self, runs: Runs, routes: Routes) -> None:
        queries, _, ids, slots, weights = runs
        size, self._tables = len(queries.starts), None
        targets = routes.targets
        slots = np.broadcast_to(targets[0], size) if slots is None else targets[slots]
        counted = slots >= 0

        def chosen(flags: Array) -> tuple[Any, Array, Array | None, Queries]:
            own: Any = slice(None) if flags.all() else np.flatnonzero(flags)
            kept = (None if x is None else x[own] for x in (ids, slots, weights))
            return *kept, queries.take(own)  # type: ignore[return-value]

        complete = counted if ids is None else np.zeros(size, np.bool_)
        if ids is not None and self.order:
            firsts = _changes(ids)
            self.order.add(ids[firsts])
            complete[1:-1] = firsts[1:-1] & firsts[2:]
            complete &= counted & (self.order.cut.find(ids) < 0)
        if complete.any():
            _, own, mass, whole = chosen(complete)
            self._sum(self.closed, measured(whole, self.measures), own, mass, routes.size)
        elif self.closed[0].size < routes.size:
            for table in self.closed:
                table.add(np.zeros((1, 0, 1, 2)), routes)
        if ids is not None and (rest := counted & ~complete).any():
            self.waiting.add(*chosen(rest))
            self._tidy()

    def _sum(
        self, tables: list[Table], values: Array, slots: Array, weights: Array | None, size: int
    ) -> None:
        for statistic, table, own in zip(self.statistics, tables, values, strict=False):
            part = statistic.sums(own, values, weights, slots if size > 1 else None, size)
            table.add(part, Routes(np.arange(size), size))

    def merge(self, other: "Ranker", routes: Routes) -> None:
        self._tables = None
        self.waiting.merge(other.waiting, routes)
        if self.order and other.order:
            self.order.merge(other.order)
        if len(other.finished):
            self.finished = _sampled(np.union1d(self.finished, other.finished))
        self._tidy()

    def _tidy(self) -> None:
        if not self.waiting.is_untidy(closing=self.order is not None):
            return
        if self.order:
            self.close(self.order.open)
        else:
            self.waiting.replace(self.waiting.whole())

    def close(self, but: Array) -> None:
        """Take the queries to be complete, `but` for those with some ids.

        One that lies in several slots stays open too, since it must be joined if they merge.
        """
        waiting, self._tables = self.waiting, None
        if not waiting.parts:
            return
        whole = waiting.whole()
        kept = np.bincount(whole.numbers)[whole.numbers] > 1
        kept |= np.isin(waiting.ids[whole.numbers], but)
        numbers, slots, queries = whole.take(np.flatnonzero(~kept))
        values, size = measured(queries, self.measures), self.closed[0].size
        self._sum(self.closed, values, slots, waiting.weights(numbers), size)
        waiting.replace(whole, kept)

    def finish(self, but: Array) -> None:
        """Close the queries that an engine has brought together, and refuse more rows of them."""
        ids = self.waiting.ids
        self.close(but)
        self.finished = _sampled(np.append(self.finished, ids[~np.isin(ids, self.waiting.ids)]))

    def tables(self) -> list[Table]:
        """For each statistic, the sums of all queries so far."""
        if not self.waiting.parts:
            return self.closed
        if self._tables is None:
            numbers, slots, pieces = self.waiting.pieces()
            values = np.empty((len(self.measures) + 2, len(numbers)))
            for places, queries in pieces:
                for row, found in zip(values, measured(queries, self.measures), strict=True):
                    row[places] = found
            tables, size = [Table(2) for _ in self.closed], self.closed[0].size
            for table, closed in zip(tables, self.closed, strict=True):
                table.merge(closed, Routes(np.arange(size), size))
            weights = self.waiting.weights(numbers) if self.waiting.is_weighted else None
            self._sum(tables, values, slots, weights, size)
            self._tables = tables
        return self._tables

    def splits_a_query(self, parents: Array) -> bool:
        """Whether a query lies in two slots that have the same parent."""
        numbers, slots, _ = self.waiting.pieces()
        pairs = Index(2)
        pairs.ids(np.column_stack([numbers, parents[slots]]))
        return pairs.size < len(numbers)


class QuerySums:
    """The store of one statistic. The first of a `ranker` fills and saves that for all."""

    def __init__(self, ranker: Ranker, position: int = 0) -> None:
        self.ranker, self.position, self.closed = ranker, position, ranker.closed[position]
        self.leads = not position

    def table(self) -> Table:
        """The sums of all queries so far."""
        return self.ranker.tables()[self.position]

    def add(self, part: Runs, routes: Routes) -> None:
        if self.leads:
            self.ranker.add(part, routes)

    def merge(self, other: "QuerySums", routes: Routes) -> None:
        self.closed.merge(other.closed, routes)
        if self.closed is self.ranker.closed[-1]:  # Now all have room for the queries that close.
            self.ranker.merge(other.ranker, routes)

    def dump(self) -> dict[str, Array]:
        waiting, order = self.ranker.waiting, self.ranker.order
        shared = waiting.dump() | (order.dump() if order else {}) if self.leads else {}
        if self.leads and len(self.ranker.finished):
            shared["finished"] = self.ranker.finished
        return self.closed.dump() | shared

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        self.closed.restore(arrays, slots)
        if self.leads:
            self.ranker.waiting.restore(arrays, self.closed.size)
            self.ranker.finished = np.array(arrays.get("finished", ()), np.int64)
            require(self.ranker.finished.ndim == 1, "its finished queries")
            if self.ranker.order:
                self.ranker.order.restore(arrays)


def share_rankers(stores: dict[Any, Any]) -> list["QueryStatistic"]:
    """Replace empty stores with ones that share a ranker, and give a statistic of each ranker."""
    groups: dict[bool, list[QueryStatistic]] = {}
    for statistic in stores:
        if statistic.by_query:
            groups.setdefault(statistic.contiguous, []).append(statistic)
    for group in groups.values():
        if len(group) > 1:
            ranker = Ranker(group)
            stores |= {x: QuerySums(ranker, position) for position, x in enumerate(group)}
    return [group[0] for group in groups.values()]


def _changes(ids: Array) -> Array:
    return np.append(True, ids[1:] != ids[:-1])


def _sampled(ids: Array) -> Array:
    """Those with the least hashes, so that all states sample alike."""
    if len(ids) > _SAMPLE:
        ids = ids[np.argpartition(ids * 0x2545F4914F6CDD1D, _SAMPLE)[:_SAMPLE]]
    return np.sort(ids)


def _returned(batch: Batch, rows: Array, problem: str) -> Conflict:
    rows, column = _positions(batch, rows), batch.columns[QUERY]
    shown = column.shown(rows[0]) if isinstance(column, Ids) else column.data[rows[0]]
    return Conflict(QUERY, rows, shown, problem)


def _positions(batch: Batch, rows: Array) -> Array:
    return rows if batch.index is None else batch.index[rows]
