"""What a nest of wrappers asks for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streammetrics.batch.arrays import column_names
from streammetrics.compose.cuts import Edges
from streammetrics.compose.keyed import ALL_PANES
from streammetrics.compose.panes import Panes
from streammetrics.compose.retention import NEVER, Kept
from streammetrics.errors import InputError, count_of
from streammetrics.kernels.compile import Array
from streammetrics.roles import AGAINST, GROUP, RIVALS, TIME

_BLOCKS = 30  # Of kept panes. With a part of one at either end, their pools are not crowded.


@dataclass(frozen=True)
class Slicing:
    """`by` has the columns of each breakdown, and `against` the other models, if they have names.

    `edges` has an entry for each group column, if any is cut.
    """

    grouped: bool = False
    panes: Panes | None = None
    keep: int | None = None
    resamples: int = 0
    seed: int = 0
    compared: bool = False
    running: bool = False  # Whether the panes are updates, which are read together.
    by: tuple[tuple[str, ...], ...] = ()
    edges: tuple[Edges | None, ...] = ()
    against: tuple[str, ...] = ()

    @cached_property
    def rivals(self) -> tuple[str, ...]:
        """The roles of the other models."""
        return RIVALS[: len(self.against) or self.compared]

    @cached_property
    def roles(self) -> list[str]:
        """The columns that it needs beside the metric's."""
        wanted = {GROUP: self.grouped, TIME: self.panes}
        return [*(role for role in wanted if wanted[role]), *self.rivals]

    @property
    def numbers(self) -> range:
        """One for each model of each breakdown."""
        return range(self.number(len(self.by) or 1, 0))

    def number(self, breakdown: int, model: int) -> int:
        return breakdown * (1 + len(self.rivals)) + model

    def split(self, number: int) -> tuple[int, int]:
        """The breakdown and the model that have a number."""
        return divmod(number, 1 + len(self.rivals))

    @cached_property
    def columns(self) -> list[str]:
        """The group columns that `by` names, each once."""
        return list(dict.fromkeys(name for names in self.by for name in names))

    def positions(self, breakdown: int, count: int) -> Sequence[int]:
        """Which of `count` group columns a breakdown has."""
        return [*map(self.columns.index, self.by[breakdown])] if self.by else range(count)

    def edges_at(self, position: int) -> Edges | None:
        return self.edges[position] if self.edges else None

    def cut_among(self, names: Sequence[str]) -> frozenset[str]:
        """Which of these group columns are cut."""
        return frozenset(name for name, edges in zip(names, self.edges, strict=False) if edges)

    def require_columns(self, count: int) -> None:
        if count != (expected := len(self.columns or self.edges) or count):
            option = "by" if self.by else "edges"
            raise InputError.about(
                GROUP, f"has {count_of(count, 'column')}, and {option}= is for {expected}"
            )

    def in_order(self, group: Any) -> Any:
        """The group columns, which are picked by name if both they and `by` have names."""
        return _picked(GROUP, group, self.columns) if self.by and column_names(group) else group

    def with_rivals(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A batch's columns, where each of the other models has a role of its own."""
        if not self.against or column_names(given.get(AGAINST)) is None:
            return given
        models = _picked(AGAINST, given[AGAINST], self.against)
        return {**given, **dict(zip(self.rivals, models, strict=True))}

    def with_named(self, roles: Mapping[str, Any]) -> dict[str, Any]:
        """The names of a source's columns by role. Those that the plan names need not be given."""
        roles, group = dict(roles), roles.get(GROUP)
        if self.by and (group is None or set(self.columns) == set(group)):
            roles[GROUP] = self.columns
        if self.against and not isinstance(models := roles.get(AGAINST), Mapping):
            models = [models] if isinstance(models, str) else models
            if models is not None and set(models) != set(self.against):
                raise TypeError("against takes a dict from each model's name to its columns")
            roles[AGAINST] = dict(zip(self.against, self.against, strict=True))
        return dict(self.with_rivals(roles))

    @property
    def block(self) -> int:
        """How many panes share a pool. When one expires, the rest of its block are read singly."""
        if self.panes is None or self.keep is None:
            return ALL_PANES
        return math.ceil(self.keep * self.panes.step / _BLOCKS)

    def keeping(self, kept: Kept, arrivals: Array) -> Kept:
        """What is kept once these panes have rows too."""
        if self.panes is None or self.keep is None:
            return kept
        return kept.after(np.unique(arrivals[arrivals != NEVER]), self.panes, self.keep)[0]


def _picked(role: str, table: Any, names: Sequence[str]) -> list[Any]:
    if absent := [name for name in names if name not in (column_names(table) or ())]:
        raise InputError.about(role, f"has no column {absent[0]!r}", f"give {', '.join(names)}")
    return [table[name] for name in names]
