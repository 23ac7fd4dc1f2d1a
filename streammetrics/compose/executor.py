"""The way of a batch into a wrapper's keyed states."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streammetrics.batch.batch import Seen
from streammetrics.batch.domains import Domain
from streammetrics.batch.settings import Settings
from streammetrics.compose.keyed import GROUP as GROUP_COLUMN
from streammetrics.compose.keyed import PANE, Variant
from streammetrics.compose.keys import MISSING, Numbering, counted
from streammetrics.compose.retention import NEVER
from streammetrics.compose.routing import Placed, Router
from streammetrics.compose.slices import Routed, Slices
from streammetrics.compose.slicing import Slicing
from streammetrics.core.state import Entry
from streammetrics.errors import InputError
from streammetrics.execute.devices import DeviceExecutor
from streammetrics.execute.executor import Executor
from streammetrics.execute.host import NO_ROWS, omitted_unevenly
from streammetrics.execute.stage import MOST_ROWS
from streammetrics.execute.stage_domains import safe_domains
from streammetrics.execute.transfers import Run
from streammetrics.kernels.compile import Array
from streammetrics.roles import AGAINST, GROUP, RIVALS, TIME, UNIT

if TYPE_CHECKING:
    from streammetrics.execute.shards import Rows, Shard

_STAGE_NAMES = 1 << 12  # Each new name costs a pass over all of them.
_DEVICE_GROUPS = 1 << 16
_KEYS = Domain(-9e18, 9e18, whole=True)


class _RoutingOnDevice(DeviceExecutor):
    """Slots for one column of integer groups, and for a step number. Other keys are the host's."""

    state: Slices
    keys_of_rows = staticmethod(counted)

    def __init__(self, host: Executor) -> None:
        super().__init__(host)
        plan = self.state.plan
        self.able &= replace(plan, grouped=False, panes=None, keep=None, running=False) == Slicing()
        self.keeps_shards &= not plan.panes

    def _rows(self, run: Run) -> "Rows | None":
        if not (panes := self.state.plan.panes):
            return super()._rows(run)
        step = run.columns.get(TIME)
        if panes.kind != "steps" or type(step) is not int or abs(step) >= 2**60:
            return None
        return super()._rows(run._replace(columns=run.columns | {TIME: step // panes.width}))

    def _groups(self) -> Array | None:
        if not self.state.plan.grouped:
            return None
        keys = self.state.keyed_states[0, False].keys[:, GROUP_COLUMN:]
        if self.state.facts.names or keys.shape[1] > 1 or len(keys) > _DEVICE_GROUPS:
            raise TypeError("the groups are not a few integers")
        known: Array = keys[keys != MISSING]
        return known

    def _summary(self, entries: list[Entry], shard: "Shard") -> Routed:
        plan, panes = self.state.plan, np.unique(shard.panes)
        if plan.panes and plan.keep:
            timely = self.state.facts.kept.without_late(shard.panes, plan.panes, plan.keep)
            if (timely == NEVER).any():
                raise TypeError("only the host counts late rows")
        columns: list[Any] = [panes, [0], *([] if shard.groups is None else [shard.groups])]
        keys = np.stack(np.meshgrid(*columns, indexing="ij"), -1).reshape(-1, len(columns))
        facts, placed = replace(self.state.facts, names={}), []
        for entry in entries:
            filled = np.flatnonzero(entry.rows)
            placed.append(Placed(entry, filled, keys[filled], {}))
            facts.kept = plan.keeping(facts.kept, keys[filled, PANE])
        if plan.panes:
            self.state.check_room((0, False), [x.keys for x in placed])
        return Routed(None, {(0, False): placed}, facts)  # type: ignore[arg-type]

    def _entries(self, summary: Routed) -> Iterable[Entry]:
        return (placed.entry for placed in summary.placed[0, False])

    def _count(self, rows: int) -> None:
        self.state.facts.offered += rows


class RoutingExecutor(Executor):
    """Gives each row its slot in each keyed state."""

    state: Slices
    _device_executor = _RoutingOnDevice

    def __init__(self, state: Slices) -> None:
        super().__init__(state)
        plan, signature = state.plan, self.signature
        roles = signature.roles.union(plan.roles, [UNIT] if plan.resamples else [])
        last = AGAINST if plan.compared else signature.last
        self.signature = signature._replace(roles=roles, last=last)

    def _forget(self) -> None:
        super()._forget()
        self._numberings: dict[int, Numbering] = defaultdict(Numbering)  # By group column.

    def _summarise(self, given: Mapping[str, Any]) -> Routed:
        state = self.state
        given = state.plan.with_rivals(given)
        if absent := [role for role in state.plan.roles if role not in given]:
            if absent[0] in RIVALS[1:]:
                names = ", ".join(state.plan.against)
                raise InputError.about(AGAINST, "lacks a model", f"pass a dict with {names}")
            raise InputError.about(
                absent[0], f"is missing: got {', '.join(given)}", f"pass {absent[0]}="
            )
        router = Router(state.plan, state.facts, self._numberings, given)
        read = [self._place(router, x, NO_ROWS) for x in state.storages]
        if (skipped := omitted_unevenly([x.entry for y in read for x in y.values()])) is not None:
            read = [self._place(router, x, skipped) for x in state.storages]
        placed = {variant: [x[variant] for x in read] for variant in state.keyed_states}
        for variant, results in placed.items():
            state.check_room(variant, [result.keys for result in results])
        firsts = (state.plan.number(x, 0) for x in range(len(state.plan.by) or 1))
        return Routed(router, placed, router.finish([x for y in firsts for x in placed[y, False]]))

    def _place(self, router: Router, settings: Settings, skipped: Array) -> dict[Variant, Placed]:
        """Read a batch for one storage of each keyed state.

        Each model has the classes of all, so their results line up.
        """
        results: dict[Variant, Placed] = {}
        seen: Seen = self.state.storages[settings].seen
        for variant, keyed in self.state.keyed_states.items():
            results[variant] = router.place(keyed.storages[settings], *variant, skipped, seen)
            seen = results[variant].entry.batch.seen
        for result in results.values():
            result.entry.batch.seen = seen
        return results

    def _row_axes(self, summary: Routed) -> int:
        return 1  # Keys and slots may belong to samples, which rows on one axis would lose.

    def _may_stage(self) -> bool:
        return all(self.state.room(variant) >= MOST_ROWS for variant in self.state.keyed_states)

    def _safe_domains(self, summary: Routed) -> dict[str, Domain]:
        router, placed, _ = summary
        keys, facts = {GROUP: _KEYS, UNIT: _KEYS}, self.state.facts
        # A stage would take a list of two columns of two rows for two rows.
        if max(len(router.groups), len(router.units)) > 1 or not self._may_stage():
            return {}
        if len(self.state.plan.numbers) > 1 + self.state.plan.compared:
            return {}
        if router.times:
            if not router.times.safe:
                return {}
            keys[TIME] = router.times.safe
        if "text" in facts.kinds.values():
            if len(facts.names) > _STAGE_NAMES:
                return {}
            texts = frozenset(x for x in facts.names.values() if isinstance(x, str))
            keys[GROUP] = Domain(1, 0, texts=texts)
        domains, *others = (
            safe_domains(self.state.storages.values(), (x.entry for x in results))
            for (_, bagged), results in placed.items()
            if not bagged
        )
        for against in others:
            (role,) = router.compared
            domains = domains and against and domains | {AGAINST: against[role]}
        return domains and domains | keys
