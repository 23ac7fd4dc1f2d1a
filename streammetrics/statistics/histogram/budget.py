"""How many bins each histogram of a store may keep."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array

MAX_BINS = 1 << 16  # A histogram is exact up to this many distinct scores,
_SHARED = 1 << 21  # while all together have no more than this,
_SHARED_BY_COLUMNS = 3 << 18  # or than this, if they are of classes or outputs.
_SHARERS = 1 << 10  # Past so many histograms, the budget grows with their number,
MOST_SHARED = 3 << 21  # up to this: 200 MB, or some 300 bins for each of 20,000 groups.
_FEWEST = 64  # However many there are, each may keep so many.


class Budget(NamedTuple):
    """For `size` histograms, `width` to a slot, of which each may keep at least `min_bins`."""

    size: int
    width: int
    min_bins: int

    @property
    def most(self) -> int:
        """The bins of a histogram that is alone."""
        return max(MAX_BINS, self.min_bins)

    @property
    def fewest(self) -> int:
        return min(max(_FEWEST, self.min_bins), self.most)

    @property
    def shared(self) -> int:
        """The bins of all together, unless that leaves each under `fewest`."""
        least = _SHARED if self.width == 1 else _SHARED_BY_COLUMNS
        return min(max(least, least * self.size // _SHARERS), MOST_SHARED)

    @property
    def total(self) -> int:
        return max(self.shared, self.fewest * self.size)

    def is_crowded(self, rows: int) -> bool:
        """Whether so many rows may leave a histogram fewer bins than it would have alone."""
        scores = rows * self.width
        return self.size * self.most > self.total and scores > min(self.most, self.shared)

    def limit(self, counts: Array) -> int:
        """The most bins that each may keep, so that histograms with these counts fit."""

        def kept(limit: int) -> int:
            return int(np.minimum(counts, limit).sum())

        if kept(self.most) <= self.shared:
            return self.most
        limits = np.geomspace(self.fewest, self.most, 128).round().astype(int).tolist()
        return int(limits[max(bisect_right(limits, self.shared, key=kept) - 1, 0)])
