"""How a model's predictions are distributed, which needs no truth."""

from collections.abc import Mapping

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE, LABELS, LOGITS, NUMBERS, Domain
from streammetrics.batch.labels import Label
from streammetrics.batch.scores import refuse_rows
from streammetrics.batch.truth import coded, note
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import tally
from streammetrics.roles import Y_LOGIT, Y_PRED, Y_SCORE
from streammetrics.statistics.base import Context
from streammetrics.statistics.cells import Cells, Part
from streammetrics.statistics.histogram.columns import ValueHistogram
from streammetrics.statistics.statistic import Statistic

_DOMAINS = {Y_PRED: FINITE, Y_SCORE: NUMBERS, Y_LOGIT: LOGITS}


class PredictionHistogram(ValueHistogram):
    """The distribution of each column of a role. The logits of classes count as probabilities."""

    role: str
    key = "PredictionHistogram({role})"

    @property
    def inputs(self) -> Mapping[str, Domain]:  # type: ignore[override]
        return {self.role: _DOMAINS[self.role]}

    def column(self, batch: Batch) -> Array:
        values = batch.checked(self.role, _DOMAINS[self.role]).reshape(batch.size, -1)
        batch.settle(OUTPUTS, values.shape[1])
        if self.role != Y_LOGIT or values.shape[1] == 1 or batch.settings.multilabel:
            return values
        top = values.max(axis=1, keepdims=True)
        refuse_rows(batch, self.role, LOGITS, np.isinf(top[:, 0]))
        odds = np.exp(np.subtract(values, top, dtype=np.float64))
        return frozen(odds / odds.sum(axis=1, keepdims=True))


class PredictedClasses(Statistic):
    """The weight of each class in `y_pred`."""

    key = "PredictedClasses()"
    inputs = {Y_PRED: LABELS}
    memory = "classes"

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        guess = coded(batch, Y_PRED)
        keys, weights = tally(guess.values, None, batch.slots, batch.weights)
        keys[:, 1] = guess.decode(keys[:, 1])
        note(batch, Y_PRED, guess, keys[:, 1])
        return keys, weights

    def read(self, store: Cells, slot: int, context: Context) -> dict[Label, float]:
        codes, _, weights = store.of_slot(slot)
        totals = np.bincount(context.positions(codes), weights, len(context.labels))
        return dict(zip(context.labels, totals.tolist(), strict=False))
