"""The state behind all wrappers: rows are routed to slots by group, pane and bag."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics.batch.keys import date_text
from streammetrics.batch.labels import code_of
from streammetrics.compose.bags import shuffled_bags
from streammetrics.compose.integrity import check_alike, check_keys
from streammetrics.compose.keyed import BAG, GROUP, PANE, KeyedState, Variant
from streammetrics.compose.keys import MISSING
from streammetrics.compose.panes import FIXED, WALL, Panes
from streammetrics.compose.retention import NEVER, Kept
from streammetrics.compose.routing import (
    CLOCK,
    COLUMNS,
    DATES,
    KIND,
    RESAMPLED,
    Facts,
    Placed,
    Router,
)
from streammetrics.compose.slicing import Slicing
from streammetrics.core.state import Need, State
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import AGAINST, RIVALS
from streammetrics.statistics.base import Routes, require

MOST_SLICES = 1 << 20  # Groups, times the panes of each.
MOST_BAGS = 1 << 24


class Routed(NamedTuple):
    """A checked batch, with its slots in each variant and the facts after it."""

    router: Router
    placed: dict[Variant, list[Placed]]
    facts: Facts


class Slices(State):
    """For each breakdown and model, a keyed state by group and pane, and any by bag as well."""

    def __init__(self, needs: Iterable[Need], plan: Slicing) -> None:
        self.plan = plan
        super().__init__(needs)

    def reset(self) -> None:
        super().reset()
        self.facts = Facts({}, {})
        keyed_states = {}
        for number in self.plan.numbers:
            keyed_states[number, False] = KeyedState(self.needs, self.plan.block)
            if self.plan.resamples:
                keyed_states[number, True] = KeyedState(self.needs)
        self.install(keyed_states)

    def install(self, keyed_states: dict[Variant, KeyedState]) -> None:
        self.keyed_states, self.storages = keyed_states, keyed_states[0, False].storages

    def part(self, breakdown: int | None, rival: int | None) -> "Slices":
        """One named breakdown, or one named comparison, or both. It shares what it holds."""
        plan, facts, columns = self.plan, self.facts, dict(self.columns)
        breakdowns, models = range(len(plan.by) or 1), [*range(1 + len(plan.rivals))]
        if plan.by and breakdown is not None:
            positions, breakdowns = plan.positions(breakdown, 0), range(breakdown, breakdown + 1)
            edges = tuple(map(plan.edges_at, positions))
            plan = replace(plan, by=(), edges=edges if any(edges) else ())
            facts = facts.of_columns(positions)
            if len(names := columns.get("group", ())) == len(self.plan.columns):
                columns["group"] = [names[j] for j in positions]
        if plan.against and rival is not None:
            plan, models = replace(plan, against=()), [0, 1 + rival]
            others = [columns.pop(role, None) for role in RIVALS]
            columns |= {AGAINST: names} if (names := others[rival] or ()) else {}
        part = Slices(self.needs, plan)
        numbers = [self.plan.number(x, model) for x in breakdowns for model in models]
        part.install({(n, x): self.keyed_states[numbers[n], x] for n, x in part.keyed_states})
        part.facts, part.columns, part.where = facts, columns, self.where
        return part

    def require_whole(self) -> None:
        for keyed in self.keyed_states.values():
            keyed.require_whole()

    def commit(self, summary: Routed) -> None:  # type: ignore[override]
        _, placed, facts = summary
        for variant, keyed in self.keyed_states.items():
            for storage, result in zip(keyed.storages.values(), placed[variant], strict=True):
                # Rows that expire within their own batch would only crowd the others.
                panes, horizon = result.keys[:, PANE], facts.kept.horizon
                storage.commit(result.entry, self._routes(keyed, result, horizon))
                if self.plan.keep:
                    expired = result.filled[(panes != NEVER) & (panes < horizon)]
                    storage.unplaced += int(result.entry.rows[expired].sum())
        self._adopt(facts, self.facts.kinds)

    def _routes(self, keyed: KeyedState, placed: Placed, horizon: int) -> Routes:
        entry, filled, keys, _ = placed
        kept = keys[:, PANE] >= max(horizon, NEVER + 1) if self.plan.keep else None
        routes = keyed.routes(keys, kept)
        # Stores pay for dropped slots, even empty ones, so those go to any slot that there is.
        targets = np.full(len(entry.rows), 0 if keyed.index.size else -1)
        targets[filled] = routes.targets[: len(filled)]
        return routes._replace(targets=targets)

    def _adopt(self, facts: Facts, shared: Collection[str]) -> None:
        """`shared` are the kinds that both the old rows and the new ones had settled."""
        moved = facts.kept.horizon > self.facts.kept.horizon
        self.facts.names.update(facts.names)
        facts.names, self.facts = self.facts.names, facts
        if moved:
            self._expire()
        for j in range(int(facts.kinds.get(COLUMNS, 0))):
            # Version 0.3.0 saved dates as each library spells them, and as if they were text.
            newly = DATES.format(j) in facts.kinds and DATES.format(j) not in shared
            if newly and any(date_text(x) != x for x in facts.names.values()):
                self.respell(j, date_text)

    def _expire(self) -> None:
        keyed_states = dict(self.keyed_states)
        for variant, old in self.keyed_states.items():
            if not (kept := old.keys[:, PANE] >= self.facts.kept.horizon).all():
                keyed_states[variant] = new = old.rekeyed([(old.keys, kept)])
                for settings, storage in new.storages.items():
                    storage.unplaced += old.storages[settings].rows - storage.rows
        if keyed_states != self.keyed_states and self.facts.names:
            used = {
                code for x in keyed_states.values() for code in x.keys[:, GROUP:].ravel().tolist()
            }
            self.facts.names = {
                code: self.facts.names[code] for code in sorted(used & self.facts.names.keys())
            }
        self.install(keyed_states)

    def respell(self, position: int, spell: Callable[[Any], str]) -> None:
        """Turn one column of the groups into text."""
        keyed_states, names = dict(self.keyed_states), self.facts.names
        for variant, keyed in self.keyed_states.items():
            positions = self.plan.positions(self.plan.split(variant[0])[0], position + 1)
            if position not in positions:
                continue
            keys, column = keyed.keys.copy(), GROUP + positions.index(position)
            found, places = np.unique(keys[:, column], return_inverse=True)
            spelt = {x: spell(names.get(x, x)) for x in found.tolist() if x != MISSING}
            names |= {code_of(text): text for text in spelt.values()}
            codes = [code_of(spelt[x]) if x in spelt else x for x in found.tolist()]
            keys[:, column] = np.array(codes, np.int64)[places]
            keyed_states[variant] = keyed.rekeyed([(keys, None)])
        self.install(keyed_states)
        self.facts.kinds[KIND.format(position)] = "text"

    def room(self, variant: Variant) -> int:
        """How many more slots a keyed state may have."""
        return (MOST_BAGS if variant[1] else MOST_SLICES) - self.keyed_states[variant].index.size

    def check_room(self, variant: Variant, arrivals: list[Array]) -> None:
        if sum(map(len, arrivals)) <= self.room(variant):
            return
        keyed, most = self.keyed_states[variant], MOST_BAGS if variant[1] else MOST_SLICES
        if keyed.size_with(np.concatenate([*filter(len, arrivals)])) > most:
            what = "bags of rows to resample" if variant[1] else "groups and panes of windows"
            raise InputError(
                f"this would make over {most:,} {what}",
                worded("use coarser keys or windows, or set {keep=}"),
            )

    def prepare_merge(self, other: Self) -> Callable[[], None]:
        ours, theirs = self.facts, other.facts
        kept = ours.kept._replace(horizon=max(ours.kept.horizon, theirs.kept.horizon))
        kept = self.plan.keeping(kept, other.keyed_states[0, False].keys[:, PANE])
        facts = Facts(dict(theirs.names), dict(ours.kinds), kept)
        facts.offered, facts.late = ours.offered + theirs.offered, ours.late + theirs.late
        for what, kind in theirs.kinds.items():
            facts.settle(what, kind)
        keys = {variant: keyed.keys.copy() for variant, keyed in other.keyed_states.items()}
        if ours.offered and facts.kinds.get(RESAMPLED) == "rows":
            # Workers with one seed fill their bags alike, so theirs must meet ours at random.
            shuffled = shuffled_bags(self.plan.seed, ours.offered, theirs.offered)
            for (_, bagged), moved in keys.items():
                moved[:, BAG] = shuffled[moved[:, BAG]] if bagged else 0
        agreed = {
            variant: keyed.reconcile(other.keyed_states[variant])
            for variant, keyed in self.keyed_states.items()
        }
        for variant in self.keyed_states:
            self.check_room(variant, [keys[variant]])

        def commit() -> None:
            for variant, keyed in self.keyed_states.items():
                keyed.absorb(
                    other.keyed_states[variant], keyed.routes(keys[variant]), agreed[variant]
                )
            self._adopt(facts, ours.kinds.keys() & theirs.kinds.keys())
            self._expire()

        return commit

    def dump(self) -> dict[str, Any]:
        facts: dict[str, Any] = vars(self.facts) | {"names": list(self.facts.names.values())}
        facts["horizon"] = facts.pop("kept").horizon
        return facts | {"sheets": [keyed.dump() for keyed in self.keyed_states.values()]}

    def restore(self, tree: Mapping[str, Any]) -> None:
        require(set(map(type, tree["names"])) <= {int, str}, "the names of its groups")
        names = {code_of(name): name for name in tree["names"]}
        counts = [int(tree[name]) for name in ("offered", "late")]
        require(0 <= min(counts) <= max(counts) <= 2**62, "its counts")
        self.facts = Facts(names, dict(tree["kinds"]), Kept(), *counts)
        require(len(tree["sheets"]) == len(self.keyed_states), "its number of keyed states")
        for keyed, saved in zip(self.keyed_states.values(), tree["sheets"], strict=True):
            keyed.restore(saved)
        for breakdown in range(len(self.plan.by) or 1):
            part = self.part(breakdown, None)
            check_keys(part.keyed_states[0, False].keys, part.plan, part.facts)
            check_alike(part.keyed_states)
            rows = [[x.rows for x in y.storages.values()] for y in (self, part)]
            require(rows[0] == rows[1], "its breakdowns differ in their rows")
        if self.plan.panes:
            self._restore_windows(tree, self.plan.panes)

    def _restore_windows(self, tree: Mapping[str, Any], panes: Panes) -> None:
        saved, horizon = np.unique(self.keyed_states[0, False].keys[:, PANE]), NEVER
        if "horizon" in tree:
            horizon = int(tree["horizon"])
        else:  # Version 0.3.0 kept a run of windows that ended with the newest, with rows or not.
            if self.plan.keep and len(saved):
                horizon = (int(tree["newest"]) // panes.step - self.plan.keep + 1) * panes.step
            if clock := panes.clock_of(saved):
                self.facts.kinds[CLOCK] = clock
        clocks = (WALL, FIXED) if panes.clock else (None,)
        require(not len(saved) or self.facts.kinds.get(CLOCK) in clocks, "its clock")
        require(abs(horizon) <= 2**62 and (saved >= horizon).all(), "its oldest window")
        self.facts.kept = self.plan.keeping(Kept(horizon=horizon), saved)
