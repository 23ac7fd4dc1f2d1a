"""What the statistics of one model say, whichever metrics asked for them."""

from typing import Any

from streammetrics.compose.access import axes_of, plan_of, unwrapped
from streammetrics.core.access import ledgers_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.ledger import Ledger
from streammetrics.statistics.base import Context
from streammetrics.statistics.statistic import Statistic


class Evidence:
    """A snapshot of an accumulator's statistics on all rows. `name` is for legends."""

    def __init__(self, source: Accumulator, name: str = "", plain: Any = None) -> None:
        self.source, self.name = source, name
        self.plain = unwrapped(source) if plain is None else plain

    def holder(self, *kinds: type[Statistic]) -> tuple[Ledger, Statistic] | None:
        """The first statistic of these very types that has rows, with its ledger."""
        found = (
            (ledger, statistic)
            for kind in kinds
            for ledger in ledgers_of(self.plain)
            for statistic in ledger.stores
            if type(statistic) is kind and ledger.slot_rows[0]
        )
        return next(found, None)

    def read(self, *kinds: type[Statistic]) -> tuple[Any, Context]:
        """The summary of a statistic that is there, and its context."""
        found = self.holder(*kinds)
        assert found is not None
        return found[0].read(found[1], 0), found[0].context

    def store(self, *kinds: type[Statistic]) -> Any:
        found = self.holder(*kinds)
        assert found is not None
        return found[0].stores[found[1]]

    def has_axis(self, axis: str) -> bool:
        return axis in axes_of(self.source)

    def sides(self, names: tuple[str, str] = ("model", "against")) -> list["Evidence"]:
        """Itself, or the two models of a comparison."""
        if not plan_of(self.source).compared:
            return [self]
        other = self.source.unwrapped(against=True)  # type: ignore[attr-defined]
        return [
            Evidence(self.plain, self.name or names[0], self.plain),
            Evidence(other, f"{self.name} {names[1]}".strip(), other),
        ]
