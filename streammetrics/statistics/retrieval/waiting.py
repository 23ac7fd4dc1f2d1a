"""The items of the queries that may still get rows."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.domains import Domain, scan
from streammetrics.batch.queries import Queries
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import Routes, require
from streammetrics.statistics.retrieval.order import index_of
from streammetrics.statistics.retrieval.shortening import (
    Depth,
    joined,
    of_entries,
    shortened,
    tally,
)

_BYTES = Domain(0.0, 255.0)
_LEAST = 1 << 16  # Entries, below which tidying would save too little.


class Part(NamedTuple):
    """Parts of queries, each with the number of its id and its slot. It never changes."""

    numbers: Array
    slots: Array
    queries: Queries

    def take(self, chosen: Array) -> "Part":
        return Part(self.numbers[chosen], self.slots[chosen], self.queries.take(chosen))


@threaded
def _copy(chunk: int, start: int, stop: int, a: Array, b: Array, to_a: Array, to_b: Array) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        to_a[i], to_b[i] = a[i], b[i]


class Numbering:
    """Numbers ids in the order of their first appearance. While they ascend, none is hashed."""

    def __init__(self) -> None:
        self.size, self._index = 0, Index(1)
        self._ascending: list[Array] = []

    @property
    def index(self) -> Index:
        if self._ascending:
            self._index, self._ascending = index_of(self.ids), []
        return self._index

    @property
    def ids(self) -> Array:
        if len(self._ascending) > 1:
            self._ascending = [np.concatenate(self._ascending)]
        return self._ascending[0] if self._ascending else self._index.keys[:, 0]

    def numbers(self, ids: Array) -> Array:
        if len(ids) and not self._index.size and (ids[1:] > ids[:-1]).all():
            last = self._ascending[-1][-1] if self._ascending else None
            if last is None or ids[0] >= last:
                if len(new := ids[int(ids[0] == last) :].copy()):
                    self._ascending.append(new)
                self.size += len(new)
                return np.arange(self.size - len(ids), self.size)
        numbers = self.index.ids(ids)
        self.size = self._index.size
        return numbers


class Waiting:
    """Batches are listed as they come, and joined by query once that would halve them.

    A query whose rows fall into several slots is one query in each, until those slots merge.
    Without a `depth`, all items are kept.
    """

    def __init__(self, depth: Depth | None) -> None:
        self.depth, self.known = depth, Numbering()
        self.parts: list[Part] = []
        self._weights: Array | None = None  # By number, once any is not 1.
        self.held = self._tidied = 0  # Entries now, and after the last tidying.
        self._sliced = False
        self._positions = np.arange(0)  # Shared by the batches whose parts are single rows.

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None

    def weights(self, numbers: Array) -> Array:
        return np.ones(len(numbers)) if self._weights is None else self._weights[numbers]

    def reweighed(self, ids: Array, weights: Array | None) -> Array:
        """Which of these ids are here with another weight."""
        numbers = self.known.index.find(ids)
        known: Array = numbers >= 0
        known[known] = self.weights(numbers[known]) != (1 if weights is None else weights[known])
        return known

    def _numbers(self, ids: Array, weights: Array | None) -> Array:
        numbers = self.known.numbers(ids)
        if self._weights is None and (weights is None or (weights == 1).all()):
            return numbers
        known = np.ones(0) if self._weights is None else self._weights
        if len(known) < self.known.size:
            known = np.append(known, np.ones(2 * self.known.size - len(known)))
        known[numbers] = 1 if weights is None else weights
        self._weights = known
        return numbers

    def add(self, ids: Array, slots: Array, weights: Array | None, queries: Queries) -> None:
        """Keep a copy of these parts of queries."""
        entries = int(queries.stops.sum() - queries.starts.sum())
        whole = entries == len(queries.gains)
        if whole and (self.depth is None or entries <= self.depth.entries * len(ids)):
            queries = self._copied(queries)
        else:
            queries = shortened(queries, self.depth or Depth(entries, 0))
        self._append(Part(self._numbers(ids, weights), slots, queries))

    def _copied(self, queries: Queries) -> Queries:
        """A copy in few bytes. Fresh memory costs more time than all else that an update does."""
        starts, stops, gains, scores, _ = queries
        small = gains.dtype.kind in "iu" and not scan(gains, _BYTES)[0]
        if len(starts) == len(gains) and (stops - starts == 1).all():
            if len(self._positions) <= len(gains):
                self._positions = np.arange(len(gains) + 1)
            starts, stops = self._positions[: len(gains)], self._positions[1 : len(gains) + 1]
        copies = np.empty(len(gains), np.uint8 if small else gains.dtype), np.empty_like(scores)
        _copy(len(gains), chunks_for(len(gains)), gains, scores, *copies)
        return Queries(starts, stops, frozen(copies[0]), frozen(copies[1]))

    def _append(self, part: Part) -> None:
        self.parts.append(part)
        self.held += len(part.queries.gains) + 1
        self._sliced = self._sliced or bool(part.slots.any())

    def merge(self, other: "Waiting", routes: Routes) -> None:
        for part in other.parts:
            slots = routes.targets[part.slots]
            part = part._replace(slots=slots)
            if (slots < 0).any():
                part = part.take(np.flatnonzero(slots >= 0))
            if len(numbers := part.numbers):
                weights = other.weights(numbers) if other.is_weighted else None
                self._append(part._replace(numbers=self._numbers(other.ids[numbers], weights)))

    @property
    def ids(self) -> Array:
        return self.known.ids

    def is_untidy(self, *, closing: bool) -> bool:
        """Whether to join the parts. With `closing`, most queries would then leave."""
        if len(self.parts) > 256 + self.held // 1024:
            return True
        if not (closing or self.depth):
            return False
        needed = self.known.size * self.depth.entries if self.depth and not closing else 0
        return self.held > max(needed, 2 * self._tidied, _LEAST if closing else 0)

    def _grouped(self) -> tuple[Array, Array, list[Array], Array]:
        """Each query's number and slot, the query of each part, and `tally` of them."""
        if self._sliced:
            pairs = Index(2)
            targets = [pairs.ids(np.column_stack(part[:2])) for part in self.parts]
            numbers, slots = pairs.keys.T.copy()
        else:
            numbers, slots = np.arange(self.known.size), np.zeros(self.known.size, np.int64)
            targets = [part.numbers for part in self.parts]
        totals = np.zeros((len(numbers), 2), np.int64)
        for own, part in zip(targets, self.parts, strict=True):
            tally(own, *part.queries[:2], totals)
        return numbers, slots, targets, totals

    def _joined(self, parts: list[tuple[Array, Queries]], lengths: Array) -> Queries:
        entries, stops = joined(parts, lengths)
        queries = of_entries(stops - lengths, stops, entries)
        too_long = self.depth and lengths.max(initial=0) > self.depth.entries
        return shortened(queries, self.depth) if self.depth and too_long else queries

    def whole(self) -> Part:
        """All queries, each in one piece and as short as it can be."""
        numbers, slots, targets, totals = self._grouped()
        parts = [(own, part.queries) for own, part in zip(targets, self.parts, strict=True)]
        return Part(numbers, slots, self._joined(parts, totals[:, 1]))

    def pieces(self) -> tuple[Array, Array, Iterator[tuple[Array, Queries]]]:
        """The numbers and slots of `whole`, and its queries in any order, after their positions.

        This spares copying those that are in one piece already.
        """
        numbers, slots, targets, totals = self._grouped()
        ready = totals[:, 0] == 1
        if self.depth:
            ready &= totals[:, 1] <= self.depth.entries

        def found() -> Iterator[tuple[Array, Queries]]:
            rest = [(own, part.queries) for own, part in zip(targets, self.parts, strict=True)]
            if 2 * np.count_nonzero(ready) < len(ready):
                yield np.arange(len(ready)), self._joined(rest, totals[:, 1])
                return
            others = np.flatnonzero(~ready)
            for i, (own, queries) in enumerate(rest):
                alone = ready[own]
                yield own[alone], queries.take(alone)
                rest[i] = others.searchsorted(own[~alone]), queries.take(~alone)
            yield others, self._joined(rest, totals[others, 1])

        return numbers, slots, found()

    def replace(self, whole: Part, kept: Array | None = None) -> None:
        """Hold what `whole` gave, or only the queries of it that are `kept`."""
        self.parts, self.held = [], 0
        if kept is not None:
            whole = whole.take(np.flatnonzero(kept))
            ids, weights = self.ids[whole.numbers], self.weights(whole.numbers)
            self.known, self._weights = Numbering(), None
            depth = self.depth or Depth(len(whole.queries.gains), 0)
            whole = Part(self._numbers(ids, weights), whole.slots, shortened(whole.queries, depth))
        if len(whole.numbers):
            self._append(whole)
        self._tidied = self.held

    def dump(self) -> dict[str, Array]:
        if not self.known.size:
            return {}
        numbers, slots, queries = self.whole()
        lengths = queries.stops - queries.starts
        entries, _ = joined([(np.arange(len(lengths)), queries)], lengths)
        arrays = {"ids": self.ids[numbers], "slots": slots, "lengths": lengths, "entries": entries}
        return arrays | ({"weights": self.weights(numbers)} if self.is_weighted else {})

    def restore(self, arrays: Mapping[str, Array], size: int) -> None:
        if "ids" not in arrays:
            return
        ids, slots, lengths = (np.array(arrays[x], np.int64) for x in ("ids", "slots", "lengths"))
        entries = np.array(arrays["entries"], np.float64)
        weights = np.array(arrays.get("weights", np.ones(len(ids))), np.float64)
        require(ids.ndim == 1 and len(ids), "its queries")
        require(ids.shape == slots.shape == lengths.shape == weights.shape, "its queries")
        require(0 <= slots.min() <= slots.max() < size, "the slots of its queries")
        require(0 <= lengths.min() <= lengths.max() <= len(entries), "the lengths of its queries")
        require(entries.shape == (lengths.sum(), 3), "the lengths of its queries")
        gains, scores, counts = entries.T
        most = 2.0**62 if self.depth else 1
        whole = (counts >= 1) & (counts <= most) & (counts == np.floor(counts))
        require((whole & np.isfinite(gains) & (scores == scores)).all(), "the items of its queries")
        require(((weights > 0) & (weights < np.inf)).all(), "the weights of its queries")
        stops = np.cumsum(lengths)
        queries = of_entries(stops - lengths, stops, entries)
        self.replace(Part(self._numbers(ids, weights), slots, queries))
