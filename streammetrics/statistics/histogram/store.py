"""The store of histograms: rows wait, are counted in fixed bins if they are many, and settle."""

from collections.abc import Callable, Mapping

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Routes, require
from streammetrics.statistics.guards import Changes
from streammetrics.statistics.histogram.bins import Bins, in_order, score_of
from streammetrics.statistics.histogram.budget import Budget
from streammetrics.statistics.histogram.fixed_bins import CELLS, ExactBins, FixedBins, PagedBins
from streammetrics.statistics.histogram.ranking import Rankings
from streammetrics.statistics.histogram.resampling import Thinned
from streammetrics.statistics.histogram.rows import Rows, SomeCells
from streammetrics.statistics.histogram.settling import settled

_SHARED_CELLS = 3 << 18  # Of all fixed bins together, unless that leaves each too few.
_FEWEST_CELLS = 512  # With fewer, an area's bounds would be 1% wide.
_WAITING = 1 << 18  # The scores that may wait for each histogram,
_MOST_WAITING = 1 << 22  # and for all.
_PIECE = 1 << 20
_SAMPLE = 1 << 14
_HEAVIEST = 1e150  # Far above any sum of weights, and far below an overflow.


class _Queue:
    """Rows that wait."""

    def __init__(self) -> None:
        self.parts: list[Rows] = []
        self.size = 0

    def put(self, rows: Rows) -> None:
        self.parts.append(rows)
        self.size += rows.scores.size
        if len(self.parts) > 256 + self.size // 1024:  # Tiny parts would outweigh their rows.
            self.parts = [Rows.joined(self.parts)]

    def drain(self) -> Rows:
        rows = Rows.joined(self.parts or [Rows()])
        self.parts, self.size = [], 0
        return rows


def _evenly(size: int, most: int) -> Array:
    return np.linspace(0, size - 1, min(size, most), dtype=np.int64)


def _sample(rows: Rows) -> Bins:
    """Of all histograms together. Among classes, positives are few and need cells of their own."""
    chosen = _evenly(rows.scores.size, _SAMPLE)
    if rows.width > 1:
        positives = np.flatnonzero(rows.positive.view(np.bool_))
        chosen = np.append(chosen, positives[_evenly(len(positives), _SAMPLE // 2)])
    return settled(Bins(), rows.cells(chosen)._replace(slots=None), 1, 2 * _SAMPLE)


class Histograms:
    """Each slot has `width` histograms, and all share one budget of bins."""

    def __init__(self, min_bins: int = 0) -> None:
        self.min_bins = min_bins
        self.width, self._size = 1, 0  # The second counts the histograms of all slots.
        self._bins, self._waiting, self._refused = Bins(), _Queue(), _Queue()
        self._fixed_bins: FixedBins | None = None
        self._coarse: Array | None = None
        self.changes = Changes()  # Those that a read makes.

    def add(self, part: Rows | SomeCells, routes: Routes) -> None:
        self.width, self._coarse = (part if isinstance(part, Rows) else part.rows).width, None
        self._size = max(self._size, routes.size * self.width)
        if isinstance(part, SomeCells):
            part = part.rows.cells(part.chosen).routed(self._inner(routes.targets))
        else:
            part = part.routed(routes.targets)
        if self._waiting.parts and self._waiting.parts[0].width != part.width:
            self._take_in(self._waiting.drain())
        step = max(1, max(self._patience, _PIECE) // part.scores.shape[1])
        for start in range(0, len(part.scores), step):
            rows = part.take(slice(start, start + step))
            if 2 * rows.scores.size > self._patience or self._fills_cells(rows):
                self._take_in(rows)
                continue
            full = self._waiting.size + rows.scores.size >= self._patience
            self._waiting.put(rows if full else rows.copy())
            if full:
                self._take_in(self._waiting.drain())

    @property
    def _patience(self) -> int:
        """How many scores may wait."""
        return min(_WAITING * self._size, _MOST_WAITING)

    def _fills_cells(self, rows: Rows) -> bool:
        """Whether each fixed bin of many slots gets a row, so that waiting gains nothing."""
        grid = self._fixed_bins if self._size > 1 == self.width else None
        return grid is not None and 2 * len(rows.scores) > grid.mass.size

    def _take_in(self, rows: Rows) -> None:
        limit = None
        # A grid has a fixed number of cells, and so cannot give more bins than those.
        if self._fixed_bins is None and rows.scores.size > _WAITING // 4 and self.min_bins <= CELLS:
            limit, inexact = self._limit(self._bins, rows)
            self._fixed_bins = self._grid(rows, limit, np.flatnonzero(inexact))
            lone = self._fixed_bins is None and self._size == 1
            # A short stream would not repay the kernels of exact cells.
            if lone and (len(self._bins.keys) or len(rows.scores) >= _WAITING):
                self._bins = self._joined(self._bins, rows.take(slice(_WAITING // 8)))
                self._fixed_bins, rows = (
                    ExactBins(self._bins),
                    rows.take(slice(_WAITING // 8, None)),
                )
        if self._fixed_bins is None or rows.scores.size < self._fixed_bins.mass.size // 4:
            self._bins = self._joined(self._bins, rows, limit)
            return
        left = self._fixed_bins.sift(rows, self._size)
        if self._size == 1 and len(left.scores) >= _WAITING // 2:
            # The stream has moved, or is sorted: fit fixed bins to these rows alone.
            self._empty_fixed_bins()
            if self._limit(self._bins, left)[1].any():
                self._fixed_bins = PagedBins(_sample(left))
                left = self._fixed_bins.sift(left, 1)
        self._refused.put(left)
        if self._refused.size >= min(self._patience // 2, _MOST_WAITING // 4):
            self._empty_fixed_bins()
            self._fixed_bins = None

    def _grid(self, rows: Rows, limit: int, chosen: Array) -> PagedBins | None:
        """Fixed bins for the histograms that cannot stay exact with these rows, if it would pay."""
        if not len(chosen):
            return None
        if self._size == 1:
            return PagedBins(self._bins if self._bins.mixed().any() else _sample(rows))
        fewest = max(_FEWEST_CELLS, self.min_bins)
        cells = min(CELLS, limit, max(_SHARED_CELLS // len(chosen), fewest))
        pays = cells >= fewest and rows.scores.size >= cells * len(chosen)
        return PagedBins(_sample(rows), cells, chosen) if pays else None

    def _empty_fixed_bins(self) -> None:
        if self._fixed_bins and (self._refused.parts or self._fixed_bins.totals.any()):
            new = self._joined(self._fixed_bins.drain(), self._refused.drain())
            self._bins = self._joined(self._bins, new) if len(self._bins.keys) else new

    @property
    def _budget(self) -> Budget:
        return Budget(self._size, self.width, self.min_bins)

    def _limit(self, bins: Bins, new: Bins | Rows) -> tuple[int, Array]:
        """The most bins for each histogram of both together, and which are sure to be inexact."""
        bins, budget = bins.padded(self._size), self._budget
        counts, mixed = np.diff(bins.starts), bins.mixed()
        if isinstance(new, Bins):
            new = new.padded(self._size)
            more, mixed = np.diff(new.starts), mixed | new.mixed()
        else:
            more = new.distinct(self._size, 3 * min(budget.shared, budget.most * self._size) // 2)
        # The scores of an exact histogram may all be ties with those that it has.
        counts = np.where(mixed, counts + more, np.maximum(counts, more))
        limit = budget.limit(counts)
        inexact = mixed | (counts > limit)
        # Once exactness is lost, fewer bins for each class are nearly as accurate, and quicker.
        if self.width > 1 and inexact.any():
            limit = min(limit, max(budget.most // 4, self.min_bins))
        return limit, inexact

    def _joined(self, bins: Bins, new: Bins | Rows, limit: int | None = None) -> Bins:
        """Some bins with more bins or rows, within the budget, whose `limit` may be known."""
        most = len(bins.keys) + (len(new.keys) if isinstance(new, Bins) else new.scores.size)
        roomy = self._size == 1 or (most <= self._budget.shared and not len(bins.keys))
        limit = self._budget.most if roomy else limit or self._limit(bins, new)[0]
        joined = settled(bins, new, self._size, limit)
        if len(joined.keys) > 3 * self._budget.total // 2:  # The limit went by too low a count.
            return settled(joined, Bins(), self._size, self._limit(joined, Bins())[0])
        return joined

    def settled(self) -> Bins:
        """All rows so far, as bins."""
        if self._waiting.parts or self._fixed_bins:
            with self.changes:
                if self._waiting.parts:
                    self._take_in(self._waiting.drain())
                self._empty_fixed_bins()
        self._bins = self._bins.padded(self._size)
        return self._bins

    def coarse(self) -> Array:
        """For each histogram, whether the budget has made it coarser than a plain metric's."""
        if self._coarse is None:
            self._coarse = self.settled().coarse()
        return self._coarse

    def merge(self, other: "Histograms", routes: Routes) -> None:
        theirs = other.settled()
        if not len(theirs.keys):
            return
        self.width, self._coarse = other.width, None
        self._size = max(self._size, routes.size * self.width)
        ours, self._fixed_bins = self.settled(), None
        if routed := not np.array_equal(routes.targets, np.arange(len(routes.targets))):
            theirs = theirs.moved(self._inner(routes.targets), self._size)
        self._bins = self._joined(ours, theirs) if routed or len(ours.keys) else theirs

    def _inner(self, slots: Array) -> Array:
        """The histograms of these slots; negative ones for slot -1."""
        return np.ravel(slots[:, None] * self.width + np.arange(self.width))

    def of_slot(self, slot: int, rows: int) -> Rankings:
        keys, mass, starts = self.settled()
        first, stop = slot * self.width, (slot + 1) * self.width
        starts, coarse = starts[first : stop + 1], bool(self.coarse()[first:stop].any())
        own = slice(starts[0], starts[-1])
        return Rankings(Bins(keys[own], mass[own], starts - starts[0]), rows, coarse=coarse)

    def resampler(self, parents: Array, rows: Array) -> Callable[[Array], "Histograms"]:
        """A quick way to merge these slots into their parents, which have `rows`, many times over.

        It takes a row of repeats of the slots for each copy of the parents that is wanted.
        """
        thinned = Thinned(self.settled(), self._inner(parents), np.repeat(rows, self.width))

        def resample(repeats: Array) -> Histograms:
            store = Histograms()
            store._bins = thinned.repeated(np.repeat(repeats, self.width, axis=1))
            store.width, store._size = self.width, len(store._bins.starts) - 1
            store._coarse = np.zeros(store._size, np.bool_)  # Nobody reads a resample's bounds.
            return store

        return resample

    def dump(self) -> dict[str, Array]:
        return self.settled()._asdict() | {"width": np.array([self.width])}

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        keys, starts = np.array(arrays["keys"], np.int64), np.array(arrays["starts"], np.int64)
        mass, width = np.array(arrays["mass"], np.float64), int(np.asarray(arrays["width"]).item())
        require(keys.ndim == 2 and keys.shape == mass.shape == (len(keys), 2), "its bins' shape")
        require(starts.ndim == 1 and 0 < len(starts) <= slots * width + 1, "its bins' slots")
        size = len(starts) - 1
        require(width == 1 or (1 < width <= size and not size % width), "its columns")
        ascending = starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
        require(ascending and starts[-1] == len(keys), "its bins' slots")
        self.width, self._size = width, size
        if len(keys):
            ends = score_of(np.array([keys.min(), keys.max()]))
            require((keys[:, 0] <= keys[:, 1]).all() and not np.isnan(ends).any(), "a score")
            weighs = mass.min() >= 0 and mass.max() < _HEAVIEST
            require(weighs and (mass > 0).view(np.uint16).all(), "a bin's weight")
            self._bins = Bins(keys, mass, starts)
            if not in_order(keys, starts):
                self._bins = Bins.of(keys, mass, self._bins.slots(), size)
