"""The result on the last few updates, each of which is a window that is kept for a while."""

import copy
from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np

from streammetrics.compose.keyed import PANE
from streammetrics.compose.panes import Panes
from streammetrics.compose.retention import Kept
from streammetrics.compose.slices import Slices
from streammetrics.compose.wrapper import Wrapper, whole_number
from streammetrics.core.accumulator import Accumulator, Result
from streammetrics.core.help import shows_roles
from streammetrics.roles import TIME, Columns

__all__ = ["Running"]


class _Recent(Slices):
    """Panes are the numbers of updates. A merge pairs them off from the newest."""

    def prepare_merge(self, other: Self) -> Callable[[], None]:
        ours, theirs = (np.array(x.facts.kept.windows, np.int64) for x in (self, other))
        if len(ours) and len(theirs):
            targets = np.append(ours[0] + np.arange(-len(theirs), 0), ours)[-len(theirs) :]
            other, moved = copy.copy(other), {}
            for variant, keyed in other.keyed_states.items():
                keys = keyed.keys.copy()
                keys[:, PANE] = targets[theirs.searchsorted(keys[:, PANE])]
                moved[variant] = keyed.rekeyed([(keys, None)])
            other.install(moved)
            other.facts = other.facts.copy()
            other.facts.kept = Kept()
        return super().prepare_merge(other)


class Running(Wrapper[Result]):
    """The result on the rows of the last few updates. It goes around any other wrappers.

    A merge joins the last update of each, the one before that, and so on, as ranks need.

    batches: how many updates count. One that leaves no rows is not among them.

    >>> from streammetrics import Mean
    >>> Running(Mean(), batches=2).update([9]).update([1]).update([2, 6]).compute()
    3.0
    """

    _slices = _Recent

    def __init__(self, metric: Accumulator[Result], batches: int = 20) -> None:
        batches = whole_number("batches", batches, 1, 2**20)
        panes = Panes(size=1, step=None, tz=None, day_first=None)
        super().__init__(metric, {"batches": batches}, panes=panes, keep=batches, running=True)
        if "window" in self._axes:
            raise ValueError("Running cannot wrap a Windowed; set keep= on that")
        self._updates = 0

    @shows_roles
    def update(self, *batch: Any, **columns: Unpack[Columns]) -> Self:
        """Add a batch, whole or not at all, in place of the oldest."""
        if TIME in columns:
            raise TypeError("Running counts updates, and takes no time=; Windowed does")
        with self._executor.lock:
            self._updates = max([self._updates, *self._state.facts.kept.windows[-1:]]) + 1
            return super().update(*batch, **columns, time=self._updates)  # type: ignore[misc]

    @property
    def rows(self) -> int:
        """How many rows the result is of."""
        return self._inspect(lambda storage: int(storage.slot_rows.sum()))
