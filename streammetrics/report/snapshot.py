"""What the statistics of one model say, whichever metrics asked for them."""

from collections.abc import Sequence
from typing import Any

from streammetrics.compose.access import members_of, part_of, plan_of, unwrapped
from streammetrics.core.access import storages_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.results import SHARE
from streammetrics.core.state import Storage
from streammetrics.core.undefined import quietly
from streammetrics.metrics.retrieval import CutoffMetric
from streammetrics.statistics.base import Context
from streammetrics.statistics.statistic import Statistic


class Snapshot:
    """A snapshot of an accumulator's statistics on all rows. `name` is for legends."""

    def __init__(self, source: Accumulator, name: str = "", plain: Any = None) -> None:
        self.source, self.name = source, name
        self.plain = unwrapped(source) if plain is None else plain

    def holders(self, *kinds: type[Statistic]) -> list[tuple[Storage, Statistic]]:
        """The statistics of these very types that have rows, with their storages."""
        return [
            (storage, statistic)
            for kind in kinds
            for storage in storages_of(self.plain)
            for statistic in storage.stores
            if type(statistic) is kind and storage.slot_rows[0]
        ]

    def read(self, *kinds: type[Statistic]) -> tuple[Any, Context]:
        """The summary of the first such statistic, and its context."""
        storage, statistic = self.holders(*kinds)[0]
        return storage.read(statistic, 0), storage.context

    def by_cutoff(self) -> dict[str, dict[int, float]]:
        """The value at each k, for the ranking metrics that members have at several."""
        found: dict[str, dict[int, float]] = {}
        for member in members_of(self.plain).values() if self.plain.rows else ():
            if isinstance(member, CutoffMetric) and member.k and member.value_range == SHARE:
                with quietly():
                    found.setdefault(member.name, {})[member.k] = member.compute()
        return {name: dict(sorted(x.items())) for name, x in found.items() if len(x) > 1}

    def sides(self, names: Sequence[str] = ()) -> list["Snapshot"]:
        """Itself, or each model of a comparison."""
        if not (plan := plan_of(self.source)).compared:
            return [self]
        ours, *theirs = names or ("model", *(plan.against or ["against"]))
        sides = [Snapshot(self.plain, self.name or ours, self.plain)]
        for rival, name in enumerate(theirs):
            other = part_of(self.source, 0, rival).unwrapped(against=True)
            sides.append(Snapshot(other, f"{self.name} {name}".strip(), other))
        return sides
