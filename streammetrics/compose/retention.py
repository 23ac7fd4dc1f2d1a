"""Which windows `keep=` keeps: the newest that have rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.compose.keys import Keys
from streammetrics.compose.panes import Panes
from streammetrics.kernels.compile import Array

NEVER = -(2**62)  # The pane of rows that come too late.


class Kept(NamedTuple):
    """The newest windows whose first step has rows, and the oldest pane that still takes rows.

    Counting steps, a stray row takes one place however many sliding windows hold it.
    """

    windows: Sequence[int] = ()
    horizon: int = NEVER

    def after(self, arrivals: Array, panes: Panes, keep: int) -> tuple["Kept", Array]:
        """What is kept after rows of these panes, and the horizon that each of them leaves."""
        windows, horizons = list(self.windows), [self.horizon]
        for window in (arrivals // panes.step).tolist():
            if window * panes.step >= horizons[-1]:
                windows[bisect_left(windows, window) : bisect_right(windows, window)] = [window]
            oldest = windows[-keep] * panes.step if len(windows) >= keep else NEVER
            horizons.append(max(horizons[-1], oldest))
        return Kept(windows[-keep:], horizons[-1]), np.array(horizons[1:], np.int64)

    def first_shown(self, panes: Panes, keep: int | None) -> int:
        """The pane at which results begin. Unused places go to the windows before the oldest."""
        if not keep or not self.windows:
            return self.horizon
        return max(self.horizon, (self.windows[0] - keep + len(self.windows)) * panes.step)

    def without_late(self, of_rows: Array, panes: Panes, keep: int) -> Array:
        """The panes of rows, with `NEVER` for those whose pane was dropped before they came."""
        (positions, distinct), rows = Keys.of(of_rows), len(of_rows)
        firsts = np.full(len(distinct), rows)
        np.minimum.at(firsts, positions, np.arange(rows))
        firsts = np.sort(firsts[firsts < rows])
        horizons = self.after(of_rows[firsts], panes, keep)[1]
        return np.where(of_rows < horizons.repeat(np.diff(firsts, append=rows)), NEVER, of_rows)
