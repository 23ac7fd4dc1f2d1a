"""What the statistics of one model say, whichever metrics asked for them."""

from typing import Any

from streammetrics.compose.access import plan_of, unwrapped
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

    def holders(self, *kinds: type[Statistic]) -> list[tuple[Ledger, Statistic]]:
        """The statistics of these very types that have rows, with their ledgers."""
        return [
            (ledger, statistic)
            for kind in kinds
            for ledger in ledgers_of(self.plain)
            for statistic in ledger.stores
            if type(statistic) is kind and ledger.slot_rows[0]
        ]

    def read(self, *kinds: type[Statistic]) -> tuple[Any, Context]:
        """The summary of the first such statistic, and its context."""
        ledger, statistic = self.holders(*kinds)[0]
        return ledger.read(statistic, 0), ledger.context

    def sides(self, names: tuple[str, str] = ("model", "against")) -> list["Evidence"]:
        """Itself, or the two models of a comparison."""
        if not plan_of(self.source).compared:
            return [self]
        other = self.source.unwrapped(against=True)  # type: ignore[attr-defined]
        return [
            Evidence(self.plain, self.name or names[0], self.plain),
            Evidence(other, f"{self.name} {names[1]}".strip(), other),
        ]
