"""The state behind all wrappers: rows are routed to slots by group, pane and bag."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics.batch.labels import code_of
from streammetrics.compose.bags import shuffled_bags
from streammetrics.compose.integrity import check_alike, check_keys
from streammetrics.compose.keys import MISSING
from streammetrics.compose.panes import FIXED, WALL, Panes
from streammetrics.compose.retention import NEVER, Kept
from streammetrics.compose.routing import (
    CLOCK,
    RESAMPLED,
    Facts,
    Placed,
    Plan,
    Reading,
)
from streammetrics.compose.sheet import BAG, GROUP, PANE, Lane, Sheet
from streammetrics.core.ledger import Need
from streammetrics.core.state import State
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Routes, require

MOST_SLICES = 1 << 20  # Groups, times the panes of each.
MOST_BAGS = 1 << 24


class Routed(NamedTuple):
    """A batch that has passed every check, with its slots in each sheet and the facts after it."""

    reading: Reading
    placed: dict[Lane, list[Placed]]
    facts: Facts


class Slices(State):
    """For each model, a sheet by group and pane; and for resampling, one by bag as well."""

    def __init__(self, needs: Iterable[Need], plan: Plan) -> None:
        self.plan = plan
        super().__init__(needs)

    def reset(self) -> None:
        super().reset()
        self.facts = Facts({}, {})
        lanes = range(1 + self.plan.compared), range(1 + bool(self.plan.resamples))
        blocks = self.plan.block, None
        self.install(
            {(m, bool(b)): Sheet(self.needs, blocks[b]) for m in lanes[0] for b in lanes[1]}
        )

    def install(self, sheets: dict[Lane, Sheet]) -> None:
        self.sheets, self.ledgers = sheets, sheets[0, False].ledgers

    def require_whole(self) -> None:
        for sheet in self.sheets.values():
            sheet.require_whole()

    def commit(self, summary: Routed) -> None:  # type: ignore[override]
        _, placed, facts = summary
        for lane, sheet in self.sheets.items():
            for ledger, result in zip(sheet.ledgers.values(), placed[lane], strict=True):
                # Rows that expire within their own batch would only crowd the others.
                panes, horizon = result.keys[:, PANE], facts.kept.horizon
                ledger.commit(result.entry, self._routes(sheet, result, horizon))
                if self.plan.keep:
                    expired = result.filled[(panes != NEVER) & (panes < horizon)]
                    ledger.unplaced += int(result.entry.rows[expired].sum())
        self._adopt(facts)

    def _routes(self, sheet: Sheet, placed: Placed, horizon: int) -> Routes:
        entry, filled, keys, _ = placed
        kept = keys[:, PANE] >= max(horizon, NEVER + 1) if self.plan.keep else None
        routes = sheet.routes(keys, kept)
        # Stores pay for dropped slots, even empty ones, so those go to any slot that there is.
        targets = np.full(len(entry.rows), 0 if sheet.index.size else -1)
        targets[filled] = routes.targets[: len(filled)]
        return routes._replace(targets=targets)

    def _adopt(self, facts: Facts) -> None:
        moved = facts.kept.horizon > self.facts.kept.horizon
        self.facts.names.update(facts.names)
        facts.names, self.facts = self.facts.names, facts
        if moved:
            self._expire()

    def _expire(self) -> None:
        sheets = dict(self.sheets)
        for lane, old in self.sheets.items():
            if not (kept := old.keys[:, PANE] >= self.facts.kept.horizon).all():
                sheets[lane] = new = old.rekeyed([(old.keys, kept)])
                for settings, ledger in new.ledgers.items():
                    ledger.unplaced += old.ledgers[settings].rows - ledger.rows
        if sheets != self.sheets and self.facts.names:
            used = {code for x in sheets.values() for code in x.keys[:, GROUP:].ravel().tolist()}
            self.facts.names = {
                code: self.facts.names[code] for code in sorted(used & self.facts.names.keys())
            }
        self.install(sheets)

    def respell(self, position: int, spell: Callable[[Any], str]) -> None:
        """Turn one column of the groups into text."""
        sheets, names = {}, self.facts.names
        for lane, sheet in self.sheets.items():
            keys = sheet.keys.copy()
            found, places = np.unique(keys[:, GROUP + position], return_inverse=True)
            spelt = {x: spell(names.get(x, x)) for x in found.tolist() if x != MISSING}
            names |= {code_of(text): text for text in spelt.values()}
            codes = [code_of(spelt[x]) if x in spelt else x for x in found.tolist()]
            keys[:, GROUP + position] = np.array(codes, np.int64)[places]
            sheets[lane] = sheet.rekeyed([(keys, None)])
        self.install(sheets)
        self.facts.kinds[f"group column {position}"] = "text"

    def room(self, lane: Lane) -> int:
        """How many more slots a sheet may have."""
        return (MOST_BAGS if lane[1] else MOST_SLICES) - self.sheets[lane].index.size

    def check_room(self, lane: Lane, arrivals: list[Array]) -> None:
        if sum(map(len, arrivals)) <= self.room(lane):
            return
        sheet, most = self.sheets[lane], MOST_BAGS if lane[1] else MOST_SLICES
        if sheet.size_with(np.concatenate([*filter(len, arrivals)])) > most:
            what = "bags of rows to resample" if lane[1] else "groups and panes of windows"
            raise InputError(
                f"this would make over {most:,} {what}",
                worded("use coarser keys or windows, or set {keep=}"),
            )

    def prepare_merge(self, other: Self) -> Callable[[], None]:
        ours, theirs = self.facts, other.facts
        kept = ours.kept._replace(horizon=max(ours.kept.horizon, theirs.kept.horizon))
        kept = self.plan.keeping(kept, other.sheets[0, False].keys[:, PANE])
        facts = Facts(dict(theirs.names), dict(ours.kinds), kept)
        facts.offered, facts.late = ours.offered + theirs.offered, ours.late + theirs.late
        for what, kind in theirs.kinds.items():
            facts.settle(what, kind)
        keys = {lane: sheet.keys.copy() for lane, sheet in other.sheets.items()}
        if ours.offered and facts.kinds.get(RESAMPLED) == "rows":
            # Workers with one seed fill their bags alike, so theirs must meet ours at random.
            shuffled = shuffled_bags(self.plan.seed, ours.offered, theirs.offered)
            for (_, bagged), moved in keys.items():
                moved[:, BAG] = shuffled[moved[:, BAG]] if bagged else 0
        agreed = {lane: sheet.reconcile(other.sheets[lane]) for lane, sheet in self.sheets.items()}
        for lane in self.sheets:
            self.check_room(lane, [keys[lane]])

        def commit() -> None:
            for lane, sheet in self.sheets.items():
                sheet.absorb(other.sheets[lane], sheet.routes(keys[lane]), agreed[lane])
            self._adopt(facts)
            self._expire()

        return commit

    def dump(self) -> dict[str, Any]:
        facts: dict[str, Any] = vars(self.facts) | {"names": list(self.facts.names.values())}
        facts["horizon"] = facts.pop("kept").horizon
        return facts | {"sheets": [sheet.dump() for sheet in self.sheets.values()]}

    def restore(self, tree: Mapping[str, Any]) -> None:
        require(set(map(type, tree["names"])) <= {int, str}, "the names of its groups")
        names = {code_of(name): name for name in tree["names"]}
        counts = [int(tree[name]) for name in ("offered", "late")]
        require(0 <= min(counts) <= max(counts) <= 2**62, "its counts")
        self.facts = Facts(names, dict(tree["kinds"]), Kept(), *counts)
        require(len(tree["sheets"]) == len(self.sheets), "its number of sheets")
        for sheet, saved in zip(self.sheets.values(), tree["sheets"], strict=True):
            sheet.restore(saved)
        check_keys(self.sheets[0, False].keys, self.plan, self.facts)
        check_alike(self.sheets)
        if self.plan.panes:
            self._restore_windows(tree, self.plan.panes)

    def _restore_windows(self, tree: Mapping[str, Any], panes: Panes) -> None:
        saved, horizon = np.unique(self.sheets[0, False].keys[:, PANE]), NEVER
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
