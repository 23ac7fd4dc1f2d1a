"""Labels and scores on a device, read as `batch/truth.py` and `batch/scores.py` read the host's."""

import dataclasses
import operator
from typing import Any

import numpy as np

from streammetrics.batch import matrix, scores
from streammetrics.batch.batch import CLASSES
from streammetrics.batch.domains import LOGITS
from streammetrics.batch.labels import NEGATIVE, code_of
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.truth import objection
from streammetrics.device.arrays import DeviceArray
from streammetrics.device.rows import DeviceRows, Placed, likely_keys, once
from streammetrics.kernels.compile import Array
from streammetrics.roles import SCORES, Y_LOGIT, Y_PRED, Y_SCORE, Y_TRUE


class DeviceBatch(DeviceRows):
    """What `Statistic.on_device` gets."""

    # Labels

    def _admits(self, codes: Array) -> bool:
        """Whether any of these labels may join the classes, which they are then taken to have."""
        if self.binary:
            codes = codes[codes != self.settings.ignore_index]
            seen = self.seen._replace(classes=self.seen.classes.union(codes, {}))
            if objection(seen.classes, seen, self.settings, binary=True):
                return False
            self.seen = seen
        return True

    def _admitted(self, codes: Array) -> Array:
        if not self._admits(codes):
            raise TypeError("some of these labels would be refused")
        return codes

    @once
    def labels(self, role: str) -> Placed:
        """A column of one label a row."""
        known, declared = self.seen.classes, self._declared
        if known.names:
            raise TypeError("the labels are not small integers")
        codes = known.codes[known.codes != NEGATIVE]
        if declared is not None:
            codes = declared if self._admits(declared) else codes
        elif not self.binary:
            codes = likely_keys(codes)
        elif self._admits(usual := np.arange(2)):
            codes = usual
        placed = self.place(self.columns[role], codes)
        self.truth = placed if role == Y_TRUE else self.truth
        return placed

    def clusters(self) -> Placed:
        """The predicted ones."""
        if self.seen.clusters.names:
            raise TypeError("the clusters are not small integers")
        if classes := self.classes(Y_PRED):
            return Placed(self.top_class(Y_PRED), np.arange(classes))
        return self.place_like(self.columns[Y_PRED], self.seen.clusters.codes)

    @property
    def _declared(self) -> Array | None:
        labels = self.settings.labels
        if labels and any(code_of(label) != label for label in labels):
            raise TypeError("the labels are not small integers")
        return None if labels is None else np.array(labels)

    @once
    def true_class(self, classes: int) -> Placed:
        """For a score of each class: the column of each row's true class."""
        if classes != self.seen.form[CLASSES]:
            raise TypeError("only a last, short batch may have other columns")
        codes = np.arange(classes) if self._declared is None else self._declared
        self.truth = self.place(self.columns[Y_TRUE], self._admitted(codes))
        return self.truth

    @once
    def is_positive(self) -> Any:
        if self.settings.multilabel:
            return self.flags(Y_TRUE)
        self.labels(Y_TRUE)
        return self.columns[Y_TRUE] == self.settings.positive

    # Soft targets

    def may_be_soft(self) -> bool:
        """Whether fractions would be chances, in a truth where 0 and 1 then mean the same."""
        if self.lead.dtype.kind != "f":
            return False
        if self.settings.multilabel:
            return True
        usual = self.settings.positive == 1 and self.settings.is_positional
        return usual and self.seen.classes.is_run_over(0, 2) and not self.classes(self.score_role)

    def chances(self) -> Any:
        truth = self.true_cells().astype(np.float64)
        self.require(truth.clip(0, 1) == truth)
        if Y_SCORE in self.columns:  # Only the host can tell if the two columns were swapped.
            given = self.columns[Y_SCORE]
            self.require((given > 0.0) & (given < 1.0) | (np.floor(truth) == truth))
        return truth

    def distributions(self, rows: Any) -> Any:
        self.require(abs(rows.sum(1) - 1) <= 0.99 * scores.slack_for(rows.shape[1]))
        return rows

    # Scores

    @property
    def score_role(self) -> str:
        (role,) = self.columns.keys() & SCORES
        return role

    def classes(self, role: str) -> int:
        """How many classes a column scores; 0 if it has no axis of classes."""
        column = self.columns[role]
        return column.shape[-1] if column.ndim > self.lead.ndim == 1 else 0

    @once
    def reduce(
        self, role: str, reduction: matrix.Reduction, limit: float, top: bool = False
    ) -> Any:
        """A value a row from class scores, about the true class or the `top` one."""
        rows = self.columns[role]
        if not isinstance(rows, Reduced):
            settings = dataclasses.replace(self.settings, class_axis=-1)
            rows = Reduced.of(rows.tensor, self.lead.tensor, reduction.features, settings)
            rows = rows.changed(DeviceArray)
        chosen = self.true_class(rows.classes).positions if reduction.features else None
        values, fine = reduction.answer(rows, self.top_class(role) if top else chosen, limit)
        self.require(fine)
        return values

    def top_class(self, role: str) -> Any:
        return self.reduce(role, matrix.top_class, scores.RANKED[role].high)

    def of_probabilities(self, reduction: matrix.Reduction, top: bool = False) -> Any:
        return self.reduce(Y_SCORE, reduction, scores.slack_for(self.classes(Y_SCORE)), top)

    def of_logits(self, reduction: matrix.Reduction) -> Any:
        return self.reduce(Y_LOGIT, reduction, LOGITS.high)

    @once
    def binary_scores(self) -> tuple[Any, Any]:
        """Whether each row is positive, and its score or logit for that class."""
        role = self.score_role
        column = self.checked(role, scores.RANKED[role])
        if not self.classes(role):
            return self.is_positive(), column
        chosen = scores.positive_column(self.settings)
        assert chosen is not None
        if role == Y_SCORE:
            self.of_probabilities(matrix.true_probability)
        own = column[:, chosen] if role == Y_SCORE else column[:, chosen] - column[:, 1 - chosen]
        self.require(~np.isnan(own))
        return self.true_class(2).positions == chosen, own

    def prediction_role(self, threshold: float | None) -> str:
        return Y_PRED if scores.takes_labels(self.columns, threshold) else self.score_role

    @once
    def predicted_flags(self, threshold: float | None) -> Any:
        """Whether each row, or each of its labels, is predicted to be positive."""
        if (role := self.prediction_role(threshold)) == Y_PRED:
            flags = self.flags(role)
        else:
            domain = scores.domain_for(role, threshold)
            column = self.binary_scores()[1] if self.classes(role) else self.verified(role, domain)
            flags = column >= scores.cut_for(role, threshold)
        return flags if self.known is None else flags & self.known

    @once
    def predicted(self, threshold: float | None) -> tuple[Placed, Placed]:
        """The true labels and the predicted ones."""
        classes = self.classes(role := self.prediction_role(threshold))
        truth = self.true_class(classes) if classes else self.labels(Y_TRUE)
        if classes and threshold is None:
            return truth, Placed(self.top_class(role), truth.codes)
        if role == Y_PRED:
            return truth, self.labels(role)
        codes = self._admitted(np.array([NEGATIVE, operator.index(self.settings.positive)]))  # type: ignore[arg-type]
        return truth, Placed(self.predicted_flags(threshold), codes)
