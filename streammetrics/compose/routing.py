"""Give each row of a batch the key of its slot: its pane, its bag and its group."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import Column, to_column
from streammetrics.batch.batch import Batch, Seen, Slots
from streammetrics.batch.domains import BadRows
from streammetrics.batch.keys import Dates, key_columns
from streammetrics.batch.labels import Label
from streammetrics.compose.bags import bags_of_rows, bags_of_units
from streammetrics.compose.cuts import cut
from streammetrics.compose.keyed import GROUP, MOST_COLUMNS, PANE
from streammetrics.compose.keys import Encoded, Keys, Numbering, encode, split_matrix
from streammetrics.compose.retention import NEVER, Kept
from streammetrics.compose.slicing import Slicing
from streammetrics.core.state import Entry, Storage
from streammetrics.errors import InputError, worded
from streammetrics.execute.host import summarise
from streammetrics.kernels.compile import Array
from streammetrics.roles import AGAINST, PREDICTIONS, QUERY, RIVALS, TIME, UNIT, VALUES

RESAMPLED, COLUMNS = "what is resampled", "the number of group columns"
CLOCK = "what the windows follow"
KIND, DATES = "group column {}", "the dates of group column {}"
COMPARABLE = (*PREDICTIONS, VALUES)  # What `against` may stand for.
_UNUSED = Keys(np.zeros(0, np.int64), np.zeros((1, 1), np.int64))


@dataclass
class Facts:
    """What the keys so far have settled."""

    names: dict[int, Label]
    kinds: dict[str, str]
    kept: Kept = field(default_factory=Kept)
    offered: int = 0  # Rows, counted or not. A row's number picks its bag.
    late: int = 0

    def copy(self) -> "Facts":
        return replace(self, names=dict(self.names), kinds=dict(self.kinds))

    def of_columns(self, positions: Sequence[int]) -> "Facts":
        """What holds for some of the group columns, if those are numbered anew."""
        kinds = {k: x for k, x in self.kinds.items() if "group column " not in k}
        for new, old in enumerate(positions):
            for what in (KIND, DATES):
                if what.format(old) in self.kinds:
                    kinds[what.format(new)] = self.kinds[what.format(old)]
        if COLUMNS in kinds:
            kinds[COLUMNS] = str(len(positions))
        return replace(self, kinds=kinds)

    def forget_windows(self) -> None:
        self.kept = Kept()
        self.kinds.pop(CLOCK, None)

    def settle(self, what: str, kind: str) -> None:
        if self.kinds.setdefault(what, kind) != kind:
            raise InputError(
                f"{what} was {self.kinds[what]} and is now {kind}; one accumulator cannot mix them"
                + worded(" ({text_labels=True} reads the keys in files as text)")
                * (kind in ("numbers", "text"))
            )


class Placed(NamedTuple):
    """An entry for a batch, its slots that have rows, their keys, and its group columns."""

    entry: Entry
    filled: Array
    keys: Array
    groups: dict[int, Encoded]


class Router:
    """One batch on its way into the keyed states."""

    def __init__(
        self,
        plan: Slicing,
        facts: Facts,
        numberings: Mapping[int, Numbering],
        given: Mapping[str, Any],
    ) -> None:
        self.plan, self.known, self.numberings = plan, facts.names, numberings
        self.facts = Facts({}, dict(facts.kinds), facts.kept, facts.offered, facts.late)
        self.groups = key_columns("group", plan.in_order(given["group"])) if plan.grouped else []
        units = given.get(UNIT, given.get(QUERY))  # Whole queries are resampled.
        self.units = [] if units is None else key_columns(UNIT, units)
        self.clock = facts.kinds.get(CLOCK, plan.panes.clock) if plan.panes else None
        self.times = plan.panes and plan.panes.read(given[TIME])
        self.encoded: dict[int, Encoded] = {}
        own = {r: to_column(r, x) for r, x in given.items() if r not in (UNIT, *plan.roles)}
        self.models: list[dict[str, Column]] = [own]
        self.compared = [role for role in COMPARABLE if role in own]
        if plan.compared:
            if not self.compared:
                raise InputError.about(
                    AGAINST, "stands for predictions, which no metric here reads"
                )
            if len(self.compared) > 1:
                raise InputError(
                    f"against could stand for {' or '.join(self.compared)}", "pass one"
                )
            self.models += [own | {self.compared[0]: to_column(x, given[x])} for x in plan.rivals]

    def place(
        self, storage: Storage, number: int, bagged: bool, skipped: Array, seen: Seen
    ) -> Placed:
        codes = np.zeros((1, GROUP), np.int64)
        breakdown, model = self.plan.split(number)

        def slots_of(batch: Batch) -> Slots:
            nonlocal codes
            positions, codes = self._keys(
                batch, breakdown, bagged, any(x.whole_samples for x in storage.stores)
            )
            if len(codes) == 1:
                return Slots()
            if batch.index is not None:
                positions, kept = np.zeros(np.prod(batch.shape), positions.dtype), positions
                positions[batch.index] = kept
            return Slots(positions, len(codes))

        try:
            entry = summarise(storage, self.models[model], skipped, slots_of, seen)
        except BadRows as error:
            if model and error.role == self.compared[0]:
                raise BadRows(RIVALS[model - 1], *error.args[1:]) from None
            raise
        filled = np.flatnonzero(entry.rows)
        keys = codes if len(filled) == len(codes) else codes.take(filled, axis=0)
        return Placed(entry, filled, keys, self.encoded)

    def _keys(self, batch: Batch, breakdown: int, bagged: bool, whole_samples: bool) -> Keys:
        panes = bags = _UNUSED
        if self.plan.panes and self.times:
            of_rows = self.plan.panes.of_rows(batch, self.times, self.clock)
            if self.plan.keep:
                of_rows = self.facts.kept.without_late(of_rows, self.plan.panes, self.plan.keep)
            panes = Keys.of(of_rows)
        if bagged and self.units:
            if QUERY in batch.columns:
                batch.column(QUERY)  # Refuses missing ids under their own name.
            units = [encode(batch, UNIT, unit).keys for unit in split_matrix(batch, self.units)]
            bags = Keys.of(bags_of_units(batch, self.plan.seed, units))
        elif bagged:
            together = math.prod(batch.shape[1:]) if whole_samples else 1
            bags = Keys.of(bags_of_rows(batch, self.plan.seed, self.facts.offered, together))
        columns = split_matrix(batch, self.groups) if self.groups else ()
        if len(columns) > MOST_COLUMNS:
            raise InputError(
                worded("{group} has {} columns; the limit is {}", len(columns), MOST_COLUMNS)
            )
        self.plan.require_columns(len(columns))
        self.encoded = {
            j: cut(batch, columns[j], edges)
            if (edges := self.plan.edges_at(j))
            else encode(batch, "group", columns[j], self.numberings[j])
            for j in self.plan.positions(breakdown, len(columns))
        }
        return reduce(Keys.cross, [panes, bags, *(x.keys for x in self.encoded.values())])

    def finish(self, storages: list[Placed]) -> Facts:
        """The facts after this batch, from the first model's storages. Only new names are in it."""
        facts = self.facts
        facts.offered += math.prod(storages[0].entry.batch.shape)
        for placed in storages:
            entry, filled, keys, groups = placed
            if not entry.parts:
                continue
            facts.kept = self.plan.keeping(facts.kept, keys[:, PANE])
            if self.clock:
                facts.settle(CLOCK, self.clock)
            if self.plan.keep and placed is storages[0]:
                facts.late += int(entry.rows[filled[keys[:, PANE] == NEVER]].sum())
            if self.plan.resamples:
                facts.settle(RESAMPLED, "units" if self.units else "rows")
            if self.plan.grouped:
                facts.settle(COLUMNS, str(len(self.plan.columns) or len(groups)))
            for place, (j, column) in enumerate(groups.items()):
                for kind in sorted(column.kinds):
                    facts.settle(KIND.format(j), kind)
                if isinstance(column.labels, Dates):
                    facts.settle(DATES.format(j), "in one spelling")
                if column.labels:
                    self._learn(column, keys[:, GROUP + place])
        return facts

    def _learn(self, column: Encoded, used: Array) -> None:
        codes, labels = column.keys.codes[: len(column.labels), 0].tolist(), column.labels
        known = list(map(self.known.get, codes))
        if known == labels:
            return
        wanted = set(used.tolist())
        for code, label, earlier in zip(codes, labels, known, strict=True):
            new = earlier != label and code in wanted
            if new and (earlier is not None or self.facts.names.setdefault(code, label) != label):
                raise InputError("two keys have the same 64-bit hash", "rename one of them")
