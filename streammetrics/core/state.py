"""Everything that an accumulator has taken in: what commits, merges and is saved."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics.batch.batch import OUTPUTS, SCALE, Batch, Seen
from streammetrics.batch.labels import Vocabulary, code_of
from streammetrics.batch.settings import Settings
from streammetrics.batch.truth import objection
from streammetrics.core.pools import Pools
from streammetrics.kernels.compile import Array
from streammetrics.roles import SCORES
from streammetrics.statistics.base import Context, Routes, require
from streammetrics.statistics.guards import Changes
from streammetrics.statistics.retrieval.store import share_rankers
from streammetrics.statistics.statistic import Statistic

UNFILTERED = "no filter"
_UNGROUPED = Routes()
_MOST_COLUMNS = 1 << 24


def joined_filters(*parts: Sequence[str]) -> list[str]:
    """The `where` of the rows of several states, from the `filters` of each."""
    where = list(dict.fromkeys(text for part in parts for text in part))
    return [] if where == [UNFILTERED] else where


class Need(NamedTuple):
    """What one metric needs accumulated.

    `binary` allows only two classes. `outputs` is the number of outputs, where an option fixes it.
    With `distributions`, class columns of scores must sum to 1. With `per_class`, each such
    column has its class among the labels, even if no row has.
    """

    settings: Settings
    statistics: tuple[Statistic, ...]
    binary: bool
    outputs: int | None
    distributions: bool
    per_class: bool


class Entry(NamedTuple):
    """A batch that has passed every check, reduced for each statistic."""

    batch: Batch
    parts: list[Any]
    rows: Array  # For each of the batch's slots; rows of weight 0 are `unplaced`.
    unplaced: int
    skipped: Array  # The positions of omitted rows.


class State:
    """A storage for each distinct `Settings` among some needs. Its executor does the locking."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = list(needs)
        self.reset()

    def reset(self) -> None:
        self.storages = {
            settings: Storage([need for need in self.needs if need.settings == settings])
            for settings in dict.fromkeys(need.settings for need in self.needs)
        }
        self.changes = Changes()
        self.columns: Mapping[str, Sequence[str]] = {}  # Of each role, if rows were read by name.
        self.where: Sequence[str] = ()  # The filters of each part of the rows, if any had one.

    @property
    def filters(self) -> Sequence[str]:
        """Like `where`, with an entry for rows that no filter chose."""
        return self.where or [UNFILTERED] * any(x.rows for x in self.storages.values())

    @property
    def takes_lists(self) -> bool:
        """Whether rows may be lists of any length."""
        if all(settings.of_sequences for settings in self.storages):
            return True
        plain = all(x.ignore_index is None and not x.elementwise for x in self.storages)
        return plain and all(x.by_query for need in self.needs for x in need.statistics)

    def require_whole(self) -> None:
        """Refuse to go on if a store failed while it tidied itself, as some do in a read."""
        for storage in self.storages.values():
            pooled = (level.store for pools in storage.pools.values() for level in pools.levels)
            for store in (*storage.stores.values(), *pooled):
                if isinstance(changes := getattr(store, "changes", None), Changes):
                    changes.require_whole()

    def commit(self, entries: list[Entry]) -> None:
        for storage, entry in zip(self.storages.values(), entries, strict=True):
            storage.commit(entry, _UNGROUPED)

    def prepare_merge(self, other: Self) -> Callable[[], None]:
        """Check that another state can be taken in. Returns a step that cannot be refused."""
        agreed = self.reconcile(other)
        return lambda: self.absorb(other, _UNGROUPED, agreed)

    def reconcile(self, other: "State") -> list[Seen]:
        """What each storage will have seen after a merge, if they can merge."""
        return [ours.reconcile(other.storages[ours.settings]) for ours in self.storages.values()]

    def absorb(self, other: "State", routes: Routes, agreed: list[Seen] | None = None) -> None:
        """Take in another state's slots. Without `agreed`, it has seen all that this one has."""
        for position, ours in enumerate(self.storages.values()):
            theirs = other.storages[ours.settings]
            ours.merge(theirs, agreed[position] if agreed else theirs.seen, routes)

    def dump(self) -> dict[str, Any]:
        """The state as a tree of JSON values and arrays, which later changes may alter."""
        return {"ledgers": [storage.dump() for storage in self.storages.values()]}

    def restore(self, tree: Mapping[str, Any]) -> None:
        require(len(tree["ledgers"]) == len(self.storages), "its number of storages")
        for storage, saved in zip(self.storages.values(), tree["ledgers"], strict=True):
            storage.restore(saved)


class Storage:
    """Stores that share their settings, labels and counts of rows.

    `reconcile` may refuse, and changes nothing; `commit` and `merge` change the stores, and never
    refuse.
    """

    def __init__(self, needs: Sequence[Need]) -> None:
        self.settings = needs[0].settings
        self.binary = any(need.binary for need in needs)
        self.distributions = any(need.distributions for need in needs)
        self.per_class = any(need.per_class for need in needs)
        statistics = (x for need in needs for x in need.statistics)
        self.stores: dict[Statistic, Any] = dict.fromkeys(
            sorted(statistics, key=lambda x: x.coarsens is not None)
        )
        fixed = self.binary or self.per_class or self.settings.labels
        self.any_columns = not fixed and all(statistic.any_columns for statistic in self.stores)
        keys = [statistic.saved_key for statistic in self.stores]
        if len(set(keys)) < len(keys):
            raise ValueError(
                f"unlike statistics have the key {max(keys, key=keys.count)!r}; "
                "give each its own, with its options in braces"
            )
        self.seen = Seen()
        for outputs in filter(None, (need.outputs for need in needs)):
            self.seen = self.seen.with_form(OUTPUTS, outputs)
        self.slot_rows: Array = np.zeros(1, np.int64)
        self._context: Context | None = None
        self.clear()

    def clear(self) -> None:
        """Forget the rows, but not what they have settled."""
        self.stores = {statistic: statistic.store() for statistic in self.stores}
        self.ranked = share_rankers(self.stores)  # A statistic for each ranker of queries.
        self.pools: dict[Statistic, Pools] = {}  # Of the statistics whose slots are crowded.
        self.summaries: dict[Statistic, Any] = {}  # Of one step, in place of the stores.
        self.slot_rows[:] = 0
        self.unplaced = 0  # Rows in no slot: those of weight 0, and those of expired windows.
        self.skipped = 0
        self.weighted = False  # Whether any row has had a weight other than 0 and 1.

    @property
    def rows(self) -> int:
        return int(self.slot_rows.sum()) + self.unplaced

    @property
    def context(self) -> Context:
        if self._context is None:
            self._context = Context(self.settings, self.seen, self.slot_rows)
        return self._context

    def read(self, statistic: Statistic, slot: int) -> Any:
        if self.summaries:
            return self.summaries[statistic]
        return statistic.read(self.stores[statistic], slot, self.context)

    def commit(self, entry: Entry, routes: Routes) -> None:
        if routes.pools or self.pools:
            self._pool(routes, entry.batch.seen, entry.rows)
        for (statistic, store), part in zip(self.stores.items(), entry.parts, strict=False):
            store.add(part, routes)
            if self.pools and statistic in self.pools:
                self.pools[statistic].add(part, routes)
        if entry.parts and not self.weighted and (weights := entry.batch.weights) is not None:
            self.weighted = bool((weights != 1).any())
        self._count(entry.batch.seen, entry.rows, entry.unplaced, len(entry.skipped), routes)

    def reconcile(self, other: "Storage") -> Seen:
        """What the two have seen together, if they can merge."""
        seen, theirs = self.seen, other.seen
        ours, others = seen.class_columns, theirs.class_columns
        if self.any_columns and ours != others and ours and others:
            narrow, wide = (self, other) if ours < others else (other, self)
            if narrow.rows <= min(ours, others, wide.rows - 1):  # A short batch, and no more.
                seen, theirs = seen.with_columns(others), theirs.with_columns(ours)
        for fact, value in theirs.form.items():
            seen = seen.with_form(fact, value)
        seen = Seen(seen.classes | theirs.classes, seen.clusters | theirs.clusters, seen.form)
        if seen != self.seen:
            self._check_labels(seen)
        for statistic in self.ranked:
            self.stores[statistic].ranker.check_merge(other.stores[statistic].ranker)
        return seen

    def _check_labels(self, seen: Seen) -> None:
        found = objection(seen.classes, seen, self.settings, self.binary)
        found = found or objection(seen.clusters, Seen(), Settings(), binary=False)
        if found:
            raise ValueError(f"cannot take in the label {found[0]!r}: {found[1]}")

    def merge(self, other: "Storage", seen: Seen, routes: Routes) -> None:
        """Take in a storage that has these statistics, and perhaps more."""
        self._pool(routes, seen, other.slot_rows, other.pools)
        for statistic, store in self.stores.items():
            if statistic in self.pools or statistic in other.pools:
                self._pools_of(statistic).merge(other._pools_of(statistic), routes)
            else:
                store.merge(other.stores[statistic], routes)
        self.weighted |= other.weighted
        self._count(seen, other.slot_rows, other.unplaced, other.skipped, routes)

    def _pools_of(self, statistic: Statistic) -> Pools:
        return self.pools.get(statistic) or Pools(statistic, self.stores[statistic])

    def _pool(
        self, routes: Routes, seen: Seen, arriving: Array, pooled: Container[Statistic] = ()
    ) -> None:
        """Have pools ready for the statistics that new rows crowd, and those that come `pooled`."""
        if routes.pools:
            rows = int(self.slot_rows.sum() + arriving.sum())
            for statistic in self.stores:
                if statistic in pooled or statistic.is_crowded(routes.size, rows, seen):
                    self.pools[statistic] = self._pools_of(statistic)
        for pools in self.pools.values():
            pools.follow(routes, len(self.slot_rows))

    def _count(self, seen: Seen, rows: Array, unplaced: int, skipped: int, routes: Routes) -> None:
        if routes.size == 1 == len(rows) and not routes.targets[0]:
            self.slot_rows[0] += rows[0]
        else:
            added = np.zeros(max(0, routes.size - len(self.slot_rows)), np.int64)
            self.slot_rows = np.append(self.slot_rows, added) if len(added) else self.slot_rows
            targets = routes.targets[: len(rows)]
            np.add.at(self.slot_rows, targets[targets >= 0], rows[: len(targets)][targets >= 0])
        self.unplaced += unplaced
        self.skipped += skipped
        if self._context and (seen != self.seen or self._context.rows is not self.slot_rows):
            self._context = None
        self.seen = seen

    def dump(self) -> dict[str, Any]:
        """The state as a tree of JSON values and arrays."""
        pools = {s.saved_key: self.pools[s].dump() for s in self.stores if self._pools_of(s).levels}
        return {
            "rows": self.slot_rows,
            "unplaced": self.unplaced,
            "skipped": self.skipped,
            "weighted": self.weighted,
            "form": dict(sorted(self.seen.form.items())),
            "classes": _dump_vocabulary(self.seen.classes),
            "clusters": _dump_vocabulary(self.seen.clusters),
            "statistics": {
                statistic.saved_key: store.dump() for statistic, store in self.stores.items()
            },
        } | ({"pools": pools} if pools else {})

    def restore(self, tree: Mapping[str, Any]) -> None:
        self.slot_rows = np.array(tree["rows"], np.int64)
        self.unplaced, self.skipped = int(tree["unplaced"]), int(tree["skipped"])
        self.weighted = bool(tree["weighted"])
        require(self.slot_rows.ndim == 1 and self.slot_rows.size, "its counts of rows")
        require(min(self.slot_rows.min(), self.unplaced, self.skipped) >= 0, "its counts of rows")
        require(self.slot_rows.sum(dtype=np.float64) < 2**62, "its counts of rows")
        classes, clusters = (_restore_vocabulary(tree[name]) for name in ("classes", "clusters"))
        self.seen = Seen(classes, clusters, dict(tree["form"]))
        require(self.seen.form.get(SCALE, SCORES[0]) in SCORES, "its scale")
        sizes = (x for fact, x in self.seen.form.items() if fact != SCALE)
        require(all(isinstance(x, int) and 0 <= x <= _MOST_COLUMNS for x in sizes), "a shape")
        self._context = None
        self._check_labels(self.seen)
        arrays, slots = tree["statistics"], len(self.slot_rows)
        sources = {x: x if x.saved_key in arrays else x.coarsens or x for x in self.stores}
        require(set(arrays) == {x.saved_key for x in sources.values()}, "its list of statistics")
        for statistic, source in sources.items():
            store = self.stores[statistic] if source is statistic else source.store()
            store.restore(arrays[source.saved_key], slots)
            source.check_saved(store, self.context)
            if source is not statistic:
                if self.slot_rows.any():
                    routes = Routes(np.arange(slots), slots)
                    self.stores[statistic].add(statistic.from_finer(store), routes)
            elif saved := tree.get("pools", {}).get(statistic.saved_key):
                self.pools[statistic] = Pools(statistic, store)
                self.pools[statistic].restore(saved, self.context)


def _dump_vocabulary(vocabulary: Vocabulary) -> dict[str, Any]:
    codes = vocabulary.codes
    plain = np.sort(codes[~np.isin(codes, [*vocabulary.names])] if vocabulary.names else codes)
    return {"integers": plain, "others": sorted(vocabulary.names.values())}


def _restore_vocabulary(tree: Mapping[str, Any]) -> Vocabulary:
    names = {code_of(label): label for label in tree["others"]}
    codes = np.append(np.asarray(tree["integers"], np.int64), np.fromiter(names, np.int64))
    return Vocabulary().union(codes, names)
