"""Give each row of a batch the key of its slot: its pane, its bag and its group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, to_column
from streammetrics.batch.batch import PREDICTIONS, Batch, Seen, Slots
from streammetrics.batch.domains import BadRows
from streammetrics.batch.labels import Label
from streammetrics.compose.bags import bags_of_rows, bags_of_units
from streammetrics.compose.keys import MISSING, Keys, encode, key_columns, split_matrix
from streammetrics.compose.panes import Panes
from streammetrics.compose.sheet import GROUP, PANE
from streammetrics.core.ledger import Entry, Ledger
from streammetrics.kernels.compile import Array

MOST_COLUMNS = 16
NEVER = -(2**62)  # The pane of rows that come too late.
RESAMPLED = "what is resampled"


@dataclass(frozen=True)
class Plan:
    """What a nest of wrappers asks for."""

    grouped: bool = False
    panes: Panes | None = None
    keep: int | None = None
    resamples: int = 0
    seed: int = 0
    compared: bool = False

    @property
    def roles(self) -> list[str]:
        """The columns that it needs beside the metric's."""
        wanted = {"group": self.grouped, "time": self.panes, "against": self.compared}
        return [role for role in wanted if wanted[role]]

    def horizon(self, newest: Any) -> Any:
        """The oldest pane that is kept once the pane `newest` has been seen."""
        if self.panes is None or self.keep is None:
            return NEVER
        return (newest // self.panes.step - self.keep + 1) * self.panes.step


@dataclass
class Facts:
    """What the keys so far have settled."""

    names: dict[int, Label]
    kinds: dict[str, str]
    newest: int = NEVER
    offered: int = 0  # Rows, counted or not. A row's number picks its bag.
    late: int = 0

    def copy(self) -> "Facts":
        return replace(self, names=dict(self.names), kinds=dict(self.kinds))

    def settle(self, what: str, kind: str) -> None:
        if self.kinds.setdefault(what, kind) != kind:
            raise ValueError(
                f"{what} was {self.kinds[what]} and is now {kind}; one accumulator cannot mix them"
                + " (text_labels=True reads the keys in files as text)"
                * (kind in ("numbers", "text"))
            )


class Reading:
    """One batch on its way into the sheets."""

    def __init__(self, plan: Plan, facts: Facts, given: Mapping[str, Any]) -> None:
        self.plan, self.known = plan, facts.names
        self.facts = Facts({}, dict(facts.kinds), facts.newest, facts.offered, facts.late)
        self.groups = key_columns("group", given["group"]) if plan.grouped else []
        self.units = key_columns("unit", given["unit"]) if "unit" in given else []
        self.times = plan.panes and plan.panes.read(given["time"])
        self.names: list[Mapping[int, Label]] = []
        own = {r: to_column(r, x) for r, x in given.items() if r not in ("unit", *plan.roles)}
        self.models: list[dict[str, Column]] = [own]
        self.compared = [role for role in (*PREDICTIONS, "values") if role in own]
        if plan.compared:
            if len(self.compared) > 1:
                raise ValueError(f"against could stand for {' or '.join(self.compared)}; pass one")
            self.models.append(own | {self.compared[0]: to_column("against", given["against"])})

    def entry(
        self, ledger: Ledger, model: int, bagged: bool, skipped: Array, seen: Seen
    ) -> tuple[Entry, Array]:
        """A ledger's entry for the batch, and the key of each of the entry's slots."""
        codes = np.zeros((1, GROUP), np.int64)

        def place(batch: Batch) -> Slots:
            nonlocal codes
            positions, codes = self._keys(batch, bagged)
            if len(codes) == 1:
                return Slots()
            if batch.index is not None:
                positions, kept = np.zeros(np.prod(batch.shape), np.int64), positions
                positions[batch.index] = kept
            return Slots(positions, len(codes))

        try:
            entry = ledger.prepare(self.models[model], place, skipped, seen)
        except BadRows as error:
            if model and error.role == self.compared[0]:
                raise BadRows("against", *error.args[1:]) from None
            raise
        return entry, codes if entry.parts else codes[:1]

    def _keys(self, batch: Batch, bagged: bool) -> Keys:
        unused = Keys(np.zeros(0, np.int64), np.zeros((1, 1), np.int64))
        panes = bags = unused
        if self.plan.panes and self.times:
            of_rows = self.plan.panes.of_rows(batch, self.times)
            if self.plan.keep:
                newest = np.maximum(np.maximum.accumulate(of_rows), self.facts.newest)
                of_rows = np.where(of_rows < self.plan.horizon(newest), NEVER, of_rows)
            panes = Keys.of(of_rows)
        if bagged and self.units:
            units = [encode(batch, "unit", unit)[0] for unit in split_matrix(batch, self.units)]
            bags = Keys.of(bags_of_units(batch, self.plan.seed, units))
        elif bagged:
            bags = Keys.of(bags_of_rows(batch, self.plan.seed, self.facts.offered))
        keys, self.names = panes.cross(bags), []
        for column in split_matrix(batch, self.groups) if self.groups else ():
            groups, names = encode(batch, "group", column)
            keys = keys.cross(groups)
            self.names.append(names)
        if len(self.names) > MOST_COLUMNS:
            raise ValueError(f"group has {len(self.names)} columns; the limit is {MOST_COLUMNS}")
        return keys

    def finish(self, first: Entry, placed: list[tuple[Entry, Array]]) -> Facts:
        """The facts after this batch, with only its own names."""
        facts = self.facts
        facts.offered += int(np.prod(first.batch.shape))
        for entry, keys in placed:
            if not entry.parts:
                continue
            used = keys[entry.rows > 0]
            facts.newest = max(facts.newest, int(used[:, PANE].max()))
            if entry is first:
                facts.late += int(entry.rows[keys[:, PANE] == NEVER].sum())
            if self.plan.resamples:
                facts.settle(RESAMPLED, "units" if self.units else "rows")
            if self.plan.grouped:
                facts.settle("the number of group columns", str(len(self.names)))
            for j, names in enumerate(self.names):
                self._learn(f"group column {j}", used[:, GROUP + j], names)
        return facts

    def _learn(self, column: str, codes: Array, names: Mapping[int, Label]) -> None:
        codes = codes[codes != MISSING]
        types: set[type] = {int}
        if names:
            listed = codes.tolist()
            used = dict(zip(listed, map(names.get, listed, listed), strict=True))
            if list(map(self.known.get, used, used.values())) != list(used.values()):
                raise ValueError("two keys have the same 64-bit hash; rename one of them")
            self.facts.names |= used
            types = set(map(type, used.values()))
        for kind in types if len(codes) else ():
            self.facts.settle(column, "numbers" if kind is int else "text")
