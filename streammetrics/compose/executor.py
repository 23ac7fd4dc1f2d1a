"""The way of a batch into a wrapper's sheets."""

from collections.abc import Mapping
from typing import Any

from streammetrics.batch.batch import Seen
from streammetrics.batch.domains import Domain
from streammetrics.batch.settings import Settings
from streammetrics.compose.routing import Placed, Reading
from streammetrics.compose.sheet import Lane
from streammetrics.compose.slices import Routed, Slices
from streammetrics.execute.executor import Executor
from streammetrics.execute.host import NO_ROWS, omitted_unevenly
from streammetrics.execute.stage import MOST_ROWS
from streammetrics.execute.stage_domains import safe_domains
from streammetrics.kernels.compile import Array
from streammetrics.roles import AGAINST, GROUP, TIME, UNIT

_STAGE_NAMES = 1 << 12  # Each new name costs a pass over all of them.
_KEYS = Domain(-9e18, 9e18, whole=True)


class RoutingExecutor(Executor):
    """Gives each row its slot in each sheet."""

    state: Slices

    def __init__(self, state: Slices) -> None:
        super().__init__(state)
        plan, signature = state.plan, self.signature
        roles = signature.roles.union(plan.roles, [UNIT] if plan.resamples else [])
        last = AGAINST if plan.compared else signature.last
        self.signature = signature._replace(roles=roles, last=last)

    def _summarise(self, given: Mapping[str, Any]) -> Routed:
        state = self.state
        if absent := [role for role in state.plan.roles if role not in given]:
            raise ValueError(f"{absent[0]} is missing: got {', '.join(given)}; pass {absent[0]}=")
        reading = Reading(state.plan, state.facts, given)
        read = [self._place(reading, x, NO_ROWS) for x in state.ledgers]
        if (skipped := omitted_unevenly([x.entry for y in read for x in y.values()])) is not None:
            read = [self._place(reading, x, skipped) for x in state.ledgers]
        placed = {lane: [x[lane] for x in read] for lane in state.sheets}
        for lane, results in placed.items():
            state.check_room(lane, [result.keys for result in results])
        return Routed(reading, placed, reading.finish(placed[0, False]))

    def _place(self, reading: Reading, settings: Settings, skipped: Array) -> dict[Lane, Placed]:
        """Read a batch for one ledger of each sheet.

        Both models have the classes of either, so their results line up.
        """
        results: dict[Lane, Placed] = {}
        seen: Seen = self.state.ledgers[settings].seen
        for lane, sheet in self.state.sheets.items():
            results[lane] = reading.place(sheet.ledgers[settings], *lane, skipped, seen)
            seen = results[lane].entry.batch.seen
        for result in results.values():
            result.entry.batch.seen = seen
        return results

    def _may_stage(self) -> bool:
        return all(self.state.room(lane) >= MOST_ROWS for lane in self.state.sheets)

    def _safe_domains(self, summary: Routed) -> dict[str, Domain]:
        reading, placed, _ = summary
        keys, facts = {GROUP: _KEYS, UNIT: _KEYS}, self.state.facts
        # A stage would take a list of two columns of two rows for two rows.
        if max(len(reading.groups), len(reading.units)) > 1 or not self._may_stage():
            return {}
        if reading.times:
            if not reading.times.safe:
                return {}
            keys[TIME] = reading.times.safe
        if "text" in facts.kinds.values():
            if len(facts.names) > _STAGE_NAMES:
                return {}
            texts = frozenset(x for x in facts.names.values() if isinstance(x, str))
            keys[GROUP] = Domain(1, 0, texts=texts)
        domains, *others = (
            safe_domains(self.state.ledgers.values(), (x.entry for x in results))
            for (_, bagged), results in placed.items()
            if not bagged
        )
        for against in others:
            (role,) = reading.compared
            domains = domains and against and domains | {AGAINST: against[role]}
        return domains and domains | keys
