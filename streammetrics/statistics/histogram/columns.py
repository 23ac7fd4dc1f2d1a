"""Histograms as statistics: one in each slot, or one for each class, pair of classes or output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from streammetrics.batch import multilabel, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE
from streammetrics.batch.labels import Coded
from streammetrics.batch.truth import CLASSES, note, true_class
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import Context, Routes, Statistic, require
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.ranking import Ranking, Rankings
from streammetrics.statistics.histogram.resampling import Thinned
from streammetrics.statistics.histogram.sheets import OpenBins, Sheet
from streammetrics.statistics.histogram.sieve import Rows
from streammetrics.statistics.histogram.store import Histogram

MOST_PAIRED = 128  # Beyond this many classes, a histogram for each pair would be too coarse.
_SHARED_BUDGET = 3 << 18
_PIECE = 1 << 22


class ColumnHistograms(Histogram):
    """Each slot is `width` inner slots of one histogram, which share its budget of bins."""

    def __init__(self) -> None:
        super().__init__()
        self.width = 1
        self._open: OpenBins | None = None
        self._flowing = False  # Whether the open bins took most of the last rows.

    @property
    def limits(self) -> tuple[int, int]:
        most, budget = super().limits
        if self.width == 1:
            return most, budget
        # Once exactness is lost, fewer bins are nearly as accurate, and stay in the cache.
        exact = (self._bins.keys[:, 0] == self._bins.keys[:, 1]).all()
        return most if exact else most // 4, _SHARED_BUDGET

    def add(self, part: Rows | Sheet, routes: Routes) -> None:
        if isinstance(part, Rows):
            super().add(part, routes)
            return
        self.width, (rows, columns) = part.width, part.scores.shape
        if routes.size * self.width > self._slots:
            self._close()
            self._slots = routes.size * self.width
        slots = np.broadcast_to(routes.targets[0 if part.slots is None else part.slots], rows)
        bases = slots * self.width + (0 if part.lanes is None else part.lanes)
        kept, start = np.flatnonzero(slots >= 0) if routes.targets.min() < 0 else None, 0
        while start < (rows if kept is None else len(kept)):
            cells = _PIECE if self._flowing else self.patience
            stop = start + max(1, cells // columns)
            chosen, start = slice(start, stop) if kept is None else kept[start:stop], stop
            weights = None if part.weights is None else part.weights[chosen]
            self._put(part.scores[chosen], part.positive[chosen], weights, bases[chosen])

    def _put(self, values: Array, positive: Array, weights: Array | None, bases: Array) -> None:
        columns = values.shape[1]
        step = self.width // columns
        if self._open is None and len(self._bins.keys):
            usual = 1.0 if weights is None else float(np.median(weights[:1024]))
            self._open = OpenBins(self._bins.padded(self._slots), usual)
        if self._open is None:
            left = np.ones((columns, len(values)), np.bool_)
        else:
            left = self._open.sift(values, positive, weights, bases, step)
        refused = int(np.count_nonzero(left))
        self._flowing = refused < left.size // 8
        # A few rows at a time, so that the queue stays short and all columns settle alike.
        stride = max(1, self.patience * len(values) // (2 * refused + 1))
        for start in range(0, len(values), stride):
            block = left[:, start : start + stride]
            column, row = np.divmod(np.flatnonzero(block), block.shape[1])
            row += start
            cells, heavy = row * columns + column, None if weights is None else weights[row]
            rest = Rows(values.take(cells), positive.take(cells), heavy, None)
            self._queue.put_rows(rest, bases[row] + step * column)
            if self._queue.size >= self.patience:
                self.settled()

    def _close(self) -> None:
        if self._open is not None:
            self._bins, self._open = self._open.closed(), None

    def settled(self) -> Bins:
        self._close()
        return super().settled()

    def merge(self, other: "ColumnHistograms", routes: Routes) -> None:  # type: ignore[override]
        self.width = width = max(self.width, other.width)
        targets = routes.targets[:, None]
        inner = np.where(targets < 0, -1, targets * width + np.arange(width)).reshape(-1)
        super().merge(other, Routes(inner, routes.size * width))

    def resampler(self, homes: Array, rows: Array) -> Callable[[Array], "ColumnHistograms"]:
        """A quick way to merge these slots into their homes, which have `rows`, many times over.

        It takes a row of repeats of the slots for each copy of the homes that is wanted.
        """
        inner = (homes[:, None] * self.width + np.arange(self.width)).reshape(-1)
        thinned = Thinned(self.settled(), inner, np.repeat(rows, self.width))

        def resample(repeats: Array) -> ColumnHistograms:
            store = ColumnHistograms()
            store._bins = thinned.repeated(np.repeat(repeats, self.width, axis=1))
            store.width, store._slots = self.width, len(store._bins.starts) - 1
            return store

        return resample

    def dump(self) -> dict[str, Array]:
        return super().dump() | {"width": np.array([self.width])}

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        self.width = int(np.asarray(arrays["width"]).item())
        inner = np.size(arrays["starts"]) - 1
        require(
            self.width == 1 or (1 < self.width <= inner and not inner % self.width), "its columns"
        )
        super().restore(arrays, slots * self.width)

    def of_slot(self, slot: int, rows: int) -> Rankings:
        keys, mass, starts = self.settled()
        starts = starts[slot * self.width : (slot + 1) * self.width + 1]
        own = slice(starts[0], starts[-1])
        return Rankings(Bins(keys[own], mass[own], starts - starts[0]), rows)


@dataclass(frozen=True)
class ScoreHistogram(Statistic):
    """The scores of the positive and the negative rows: in all, or for each class or label.

    With `pairs`, each of up to `MOST_PAIRED` classes has its scores split by the true class.
    """

    pairs: bool = False
    roles = ("y_true", "y_score", "y_logit")
    memory = "histogram"

    def store(self) -> ColumnHistograms:
        return ColumnHistograms()

    def summarise(self, batch: Batch) -> Rows | Sheet:
        if batch.settings.multilabel:
            flags = multilabel.true_flags(batch)
            return Sheet(multilabel.ranking_scores(batch), flags, batch.weights, batch.slots)
        if (classes := scores.columns(batch)) <= 2:
            positive, column = scores.binary_scores(batch)
            return Rows(column, positive, batch.weights, batch.slots)
        if batch.binary:
            raise ValueError(
                f"{scores.score_role(batch)} has {classes} columns, and a binary metric takes one "
                'or two; for ROCAUC set multi_class="ovr" or "ovo"'
            )
        truth, flags = true_class(batch, classes), np.zeros((batch.size, classes), np.uint8)
        flags[np.arange(batch.size), truth] = 1
        if batch.settings.labels is None:  # Each column has a result, and so is one of `labels`.
            note(batch, "y_true", Coded(truth), np.arange(classes))
        lanes = truth if self.pairs and classes <= MOST_PAIRED else None
        return Sheet(scores.ranking_scores(batch), flags, batch.weights, batch.slots, lanes)

    def read(self, store: ColumnHistograms, slot: int, context: Context) -> Ranking | Rankings:
        rankings = store.of_slot(slot, int(context.rows[slot]))
        rankings.paired = len(rankings) != context.seen.form.get(CLASSES, len(rankings))
        return rankings[0] if len(rankings) == 1 else rankings


@dataclass(frozen=True)
class ValueHistogram(Statistic):
    """The distribution of the `values` column."""

    roles = ("values",)
    memory = "histogram"

    def store(self) -> ColumnHistograms:
        return ColumnHistograms()

    def column(self, batch: Batch) -> Array:
        batch.values()
        return batch.checked("values", FINITE)

    def summarise(self, batch: Batch) -> Rows | Sheet:
        values = self.column(batch)
        kind = Rows if values.ndim == 1 else Sheet
        return kind(values, np.zeros(values.shape, np.uint8), batch.weights, batch.slots)

    def read(self, store: ColumnHistograms, slot: int, context: Context) -> Rankings:
        return store.of_slot(slot, int(context.rows[slot]))


class TruthHistogram(ValueHistogram):
    """The distribution of each output of `y_true`."""

    roles = ("y_true", "y_pred")  # type: ignore[assignment]

    def column(self, batch: Batch) -> Array:
        batch.pair()
        return batch.checked("y_true", FINITE)


class ErrorHistogram(TruthHistogram):
    """The distribution of the absolute errors of each output."""

    def column(self, batch: Batch) -> Array:
        y, p = batch.pair()
        errors = np.empty(y.shape)
        finite = np.empty(chunks_for(y.size), np.bool_)
        _distances(y.size, len(finite), y.reshape(-1), p.reshape(-1), errors.reshape(-1), finite)
        if not finite.all():
            for role in self.roles:
                batch.verify(role, FINITE)
        return frozen(errors)


@threaded
def _distances(
    chunk: int, start: int, stop: int, y: Array, p: Array, out: Array, finite: Array
) -> None:
    a, b, errors, fine = y[start:stop], p[start:stop], out[start:stop], True
    for i in range(len(a)):
        errors[i] = abs(np.float64(a[i]) - np.float64(b[i]))
        fine &= errors[i] < np.inf
    finite[chunk] = fine
