"""Histograms as statistics: one in each slot, or one for each class, pair of classes or output."""

from dataclasses import field

import numpy as np

from streammetrics.batch import multilabel, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import CLASSES, OUTPUTS, Batch, Seen
from streammetrics.batch.domains import FINITE
from streammetrics.batch.truth import note_columns, true_class
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import VALUES, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.histogram.budget import Budget
from streammetrics.statistics.histogram.ranking import Ranking, Rankings
from streammetrics.statistics.histogram.rows import Rows, SomeCells
from streammetrics.statistics.histogram.store import Histograms
from streammetrics.statistics.statistic import Statistic

MOST_PAIRED = 128  # Beyond this many classes, a histogram for each pair would be too coarse.


def require_filled(store: Histograms, context: Context, columns: int, lanes: int = 1) -> None:
    """`require` bins in each column of the slots with rows, and in no others."""
    bins, filled = store.settled(), np.flatnonzero(context.rows)
    require(store.width == columns * lanes or (store.width == 1 and not len(filled)), "its columns")
    require(len(filled) or not len(bins.keys), "bins without rows")
    if len(filled):
        used = np.diff(bins.starts[::lanes]).reshape(-1, columns) > 0
        same = np.array_equal(np.flatnonzero(used.any(axis=1)), filled)
        gaps = context.settings.multilabel and context.settings.ignore_index is not None
        require(same and (gaps or used[filled].all()), "its bins and its counts of rows")


class Histogram(Statistic):
    """Histograms that share a budget of bins, which leaves each at least `min_bins`."""

    min_bins: int = field(default=0, kw_only=True)
    memory = "histogram"

    def store(self) -> Histograms:
        return Histograms(self.min_bins)

    def width(self, seen: Seen) -> int:
        """The number of histograms in a slot."""
        return int(seen.form.get(OUTPUTS, 1))

    def is_crowded(self, slots: int, rows: int, seen: Seen) -> bool:
        width = self.width(seen)
        return Budget(slots * width, width, self.min_bins).is_crowded(rows)

    @property
    def saved_key(self) -> str:
        return super().saved_key + f" with min_bins={self.min_bins}" * bool(self.min_bins)


class ScoreHistogram(Histogram):
    """The scores of the positive and the negative rows: in all, or for each class or label.

    With `pairs`, each of up to `MOST_PAIRED` classes has its scores split by the true class.
    """

    pairs: bool = False
    key = "ScoreHistogram(pairs={pairs!r})"
    inputs = scores.OF_RANKS
    ignores_cells = True

    def summarise(self, batch: Batch) -> Rows | SomeCells:
        if batch.settings.multilabel:
            flags, ignored = multilabel.true_flags(batch), multilabel.ignored_cells(batch)
            rows = Rows(multilabel.ranking_scores(batch), flags, batch.weights, batch.slots)
            return rows if ignored is None else SomeCells(rows, np.flatnonzero(~ignored))
        if (classes := scores.columns(batch)) <= 2:
            positive, column = scores.binary_scores(batch)
            return Rows(column[:, None], positive[:, None], batch.weights, batch.slots)
        if batch.binary:
            raise InputError(
                f"{scores.score_role(batch)} has {classes} columns, and a binary metric takes one "
                "or two",
                'for ROCAUC set multi_class="ovr" or "ovo"',
            )
        if self.pairs and classes > MOST_PAIRED:
            raise InputError(
                f'{scores.score_role(batch)} has {classes} columns, and multi_class="ovo" takes '
                f"at most {MOST_PAIRED}, since it needs a histogram for each pair of classes",
                'use "ovr", which has the same value when the classes are equally frequent',
            )
        truth, flags = true_class(batch, classes), np.zeros((batch.size, classes), np.uint8)
        flags[np.arange(batch.size), truth] = 1
        note_columns(batch)
        lanes = truth if self.pairs else None
        return Rows(scores.ranking_scores(batch), flags, batch.weights, batch.slots, lanes)

    def width(self, seen: Seen) -> int:
        classes = int(seen.form.get(CLASSES, 0))
        columns = int(seen.form.get(multilabel.LABEL_COLUMNS, classes if classes > 2 else 1))
        return columns * columns if self.pairs else columns

    def check_saved(self, store: Histograms, context: Context) -> None:
        tagged, declared = context.settings.multilabel, context.settings.labels
        columns = int(context.seen.form.get(multilabel.LABEL_COLUMNS if tagged else CLASSES, 0))
        if context.rows.any():
            require(
                columns >= 2 and (tagged or multilabel.LABEL_COLUMNS not in context.seen.form),
                "its columns",
            )
        if columns <= 2 and not tagged:
            require_filled(store, context, 1)
            return
        require(not columns or declared is None or len(declared) == columns, "its columns")
        # States from before the limit on pairs have a histogram for each class past it.
        paired = self.pairs and not tagged and columns <= MOST_PAIRED
        require_filled(store, context, columns, columns if paired else 1)
        if paired:
            bins = store.settled()
            own = bins.slots() % store.width % (columns + 1) == 0
            require(not np.where(own, bins.mass[:, 0], bins.mass[:, 1]).any(), "a pair's classes")

    def read(self, store: Histograms, slot: int, context: Context) -> Ranking | Rankings:
        rankings = store.of_slot(slot, int(context.rows[slot]))
        rankings.paired = len(rankings) != context.seen.form.get(CLASSES, len(rankings))
        return rankings[0] if len(rankings) == 1 else rankings


class ValueHistogram(Histogram):
    """The distribution of the `values` column."""

    key = "ValueHistogram()"
    inputs = {VALUES: FINITE}

    def column(self, batch: Batch) -> Array:
        batch.values()
        return batch.checked(VALUES, FINITE)

    def summarise(self, batch: Batch) -> Rows:
        values = self.column(batch).reshape(batch.size, -1)
        return Rows(values, np.zeros(values.shape, np.uint8), batch.weights, batch.slots)

    def check_saved(self, store: Histograms, context: Context) -> None:
        outputs = 1 if VALUES in self.inputs else int(context.seen.form.get(OUTPUTS, 0))
        require_filled(store, context, outputs)
        require(not store.settled().mass[:, 1].any(), "a bin's weight")

    def read(self, store: Histograms, slot: int, context: Context) -> Rankings:
        return store.of_slot(slot, int(context.rows[slot]))


class TruthHistogram(ValueHistogram):
    """The distribution of each output of `y_true`."""

    key = "TruthHistogram()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def column(self, batch: Batch) -> Array:
        batch.pair()
        return batch.checked(Y_TRUE, FINITE)


class ErrorHistogram(TruthHistogram):
    """The distribution of the absolute errors of each output."""

    key = "ErrorHistogram()"

    def column(self, batch: Batch) -> Array:
        y, p = batch.pair()
        errors = np.empty(y.shape)
        finite = np.empty(chunks_for(y.size), np.bool_)
        _distances(y.size, len(finite), y.reshape(-1), p.reshape(-1), errors.reshape(-1), finite)
        if not finite.all():
            for role in self.inputs:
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
