"""Everything that an accumulator has taken in: what commits, merges and is saved."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from streammetrics.batch.batch import Seen
from streammetrics.core.ledger import Entry, Ledger, Need
from streammetrics.statistics.base import Routes, require
from streammetrics.statistics.guards import Changes

_UNGROUPED = Routes()


class State:
    """A ledger for each distinct `Settings` among some needs. Its executor does the locking."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = list(needs)
        self.reset()

    def reset(self) -> None:
        self.ledgers = {
            settings: Ledger([need for need in self.needs if need.settings == settings])
            for settings in dict.fromkeys(need.settings for need in self.needs)
        }
        self.changes = Changes()

    def require_whole(self) -> None:
        """Refuse to go on if a store failed while it tidied itself, as some do in a read."""
        for ledger in self.ledgers.values():
            pooled = (level.store for pools in ledger.pools.values() for level in pools.levels)
            for store in (*ledger.stores.values(), *pooled):
                if isinstance(changes := getattr(store, "changes", None), Changes):
                    changes.require_whole()

    def commit(self, entries: list[Entry]) -> None:
        for ledger, entry in zip(self.ledgers.values(), entries, strict=True):
            ledger.commit(entry, _UNGROUPED)

    def prepare_merge(self, other: Self) -> Callable[[], None]:
        """Check that another state can be taken in. Returns a step that cannot be refused."""
        agreed = self.reconcile(other)
        return lambda: self.absorb(other, _UNGROUPED, agreed)

    def reconcile(self, other: "State") -> list[Seen]:
        """What each ledger will have seen after a merge, if they can merge."""
        return [ours.reconcile(other.ledgers[ours.settings]) for ours in self.ledgers.values()]

    def absorb(self, other: "State", routes: Routes, agreed: list[Seen] | None = None) -> None:
        """Take in another state's slots. Without `agreed`, it has seen all that this one has."""
        for position, ours in enumerate(self.ledgers.values()):
            theirs = other.ledgers[ours.settings]
            ours.merge(theirs, agreed[position] if agreed else theirs.seen, routes)

    def dump(self) -> dict[str, Any]:
        """The state as a tree of JSON values and arrays, which later changes may alter."""
        return {"ledgers": [ledger.dump() for ledger in self.ledgers.values()]}

    def restore(self, tree: Mapping[str, Any]) -> None:
        require(len(tree["ledgers"]) == len(self.ledgers), "its number of ledgers")
        for ledger, saved in zip(self.ledgers.values(), tree["ledgers"], strict=True):
            ledger.restore(saved)
