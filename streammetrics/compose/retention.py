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
    """The newest windows that have rows, in order, and the oldest pane that still takes rows."""

    windows: Sequence[int] = ()
    horizon: int = NEVER

    def after(self, arrivals: Array, panes: Panes, keep: int) -> tuple["Kept", Array]:
        """What is kept after rows of these panes, and the horizon that each of them leaves."""
        windows, horizons = list(self.windows), [self.horizon]
        for pane in arrivals.tolist():
            first, last = (pane - panes.size) // panes.step + 1, pane // panes.step
            if pane >= horizons[-1]:
                place = slice(bisect_left(windows, first), bisect_right(windows, last))
                windows[place] = range(first, last + 1)
            oldest = windows[-keep] * panes.step if len(windows) >= keep else NEVER
            horizons.append(max(horizons[-1], oldest))
        return Kept(windows[-keep:], horizons[-1]), np.array(horizons[1:], np.int64)

    def without_late(self, of_rows: Array, panes: Panes, keep: int) -> Array:
        """The panes of rows, with `NEVER` for those whose pane was dropped before they came."""
        (positions, distinct), rows = Keys.of(of_rows), len(of_rows)
        firsts = np.full(len(distinct), rows)
        np.minimum.at(firsts, positions, np.arange(rows))
        firsts = np.sort(firsts[firsts < rows])
        horizons = self.after(of_rows[firsts], panes, keep)[1]
        return np.where(of_rows < horizons.repeat(np.diff(firsts, append=rows)), NEVER, of_rows)
