"""Batches on a device, read as statistics need them without looking at any value.

The host has taken a batch of the same form, so shapes and settings are known to fit. Values are
checked by `require`, which may doubt more than the host would refuse: the host has the last word.
"""

import copy
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from streammetrics.batch import matrix, scores
from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Seen
from streammetrics.batch.domains import LOGITS, WEIGHTS, Domain
from streammetrics.batch.labels import NEGATIVE, code_of
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.settings import Settings
from streammetrics.batch.shapes import Shape, lead_of
from streammetrics.batch.truth import objection
from streammetrics.device.arrays import DeviceArray, has_float64
from streammetrics.kernels.compile import Array
from streammetrics.roles import MASK, SAMPLE_WEIGHT, SCORES, Y_LOGIT, Y_PRED, Y_SCORE, Y_TRUE

F = TypeVar("F", bound=Callable[..., Any])

MOST_CELLS = 1 << 24  # Of one table of counts.
_FEWEST_KEYS, _MOST_KEYS = 32, 1 << 19


class Placed(NamedTuple):
    """Each row's position among `codes`."""

    positions: Any
    codes: Array


class Samples(NamedTuple):
    """The shape of the rows of each batch that was joined, and whether weights are of samples."""

    shapes: list[Shape]
    weighted: bool

    @property
    def sizes(self) -> Array:
        """How many rows each sample has."""
        each = [math.prod(shape[1:]) for shape in self.shapes]
        return np.repeat(each, [math.prod(shape[:1]) for shape in self.shapes])


def likely_keys(known: Array) -> Array:
    """Whole numbers to expect after these: a run that holds them with room to spare, if it can."""
    low, high = int(known.min(initial=0)), int(known.max(initial=0))
    span = max(_FEWEST_KEYS, 1 << (high - low + (high - low) // 8).bit_length())
    fits = span <= min(_MOST_KEYS, 1024 * max(len(known), 1))
    return np.arange(low, low + span) if fits else np.unique(known)


def _once(method: F) -> F:
    @functools.wraps(method)
    def cached(self: "DeviceBatch", *values: Any) -> Any:
        if (key := (method, values)) not in self.cache:
            self.cache[key] = method(self, *values)
        return self.cache[key]

    return cached  # type: ignore[return-value]


class DeviceBatch:
    """Columns with one axis of rows. Those that do not count stay, and `keep` flags the others."""

    def __init__(
        self,
        columns: Mapping[str, Any],
        samples: Samples,
        settings: Settings,
        seen: Seen,
        binary: bool,
    ) -> None:
        self.columns, self.samples, self.settings, self.seen = columns, samples, settings, seen
        self.lead: Any = columns[lead_of(columns)]
        self.size, self.binary = len(self.lead), binary or ONE_COLUMN in seen.form
        self.has_float64 = has_float64(self.lead.tensor.device)
        self.cache: dict[Any, Any] = {}
        self.keep: Any = None
        self.known: Any = None  # The cells of a multilabel truth that are not ignored.
        self.slots: Any = None
        self.slot_count = 1
        self.weights: Any = None
        self.truth: Placed | None = None  # Once a statistic has read it as labels.
        self.doubts: list[torch.Tensor] = []
        self._rules: list[Any] = []

    # Rows that count

    def unmask(self) -> None:
        """Leave out the rows that `mask` or `ignore_index` exclude."""
        if MASK in self.columns:
            self.leave_out(self.flags(MASK))
        if isinstance(ignored := self.settings.ignore_index, int):
            known = self.lead != ignored
            self.known = known if self.settings.multilabel else None
            self.leave_out(known if self.known is None else known.any(1))

    def weigh(self) -> None:
        """Leave out the rows of weight 0."""
        if SAMPLE_WEIGHT in self.columns:
            self.weights = self.checked(SAMPLE_WEIGHT, WEIGHTS)
            self.leave_out(self.weights > 0)

    def leave_out(self, unless: Any) -> None:
        """Rules that are required from now on do not apply to these rows."""
        self.close_rules()
        self.keep = unless if self.keep is None else self.keep & unless

    def require(self, holds: Any) -> None:
        """Doubt the batch unless this holds in each row that counts."""
        self._rules.append(holds if holds.ndim == 1 else holds.reshape(self.size, -1).all(1))

    def close_rules(self) -> None:
        if self._rules:
            broken = ~functools.reduce(operator.and_, self._rules)
            self.doubts.append((broken if self.keep is None else broken & self.keep).tensor.any())
            self._rules = []

    def present(self, role: str) -> Any:
        """Flags for the rows that have no NaN in a column."""
        column = self.columns[role]
        column = column.extremes() if isinstance(column, Reduced) else column
        return ~np.isnan(column).reshape(self.size, -1).any(1)

    # Numbers

    @_once
    def numbers(self, role: str) -> Any:
        """One number a row, or a row of outputs. The caller checks them."""
        column = self.columns[role].astype(np.float64)
        if not self.has_float64 and role not in SCORES:
            # Products of smaller numbers would underflow, and larger integers have lost digits.
            size = DeviceArray(column.tensor.abs())
            most = math.inf if self.columns[role].dtype.kind == "f" else 2.0**47
            self.require((size <= 0.0) | (size >= 2.0**-36) & (size <= most))
        return column

    @_once
    def verified(self, role: str, domain: Domain) -> Any:
        """A column as it came, which is required to lie in a domain."""
        column = self.columns[role]
        if domain.low > -math.inf:
            self.require(column >= float(domain.low))
        self.require(column <= float(domain.high))
        if domain.whole and column.dtype.kind == "f":
            self.require(np.floor(column) == column)
        return column

    def checked(self, role: str, domain: Domain) -> Any:
        self.verified(role, domain)
        return self.numbers(role)

    def pair(self) -> tuple[Any, Any]:
        return self.numbers(Y_TRUE), self.numbers(Y_PRED)

    def true_cells(self) -> Any:
        """The truth, with 0 in the cells that are ignored."""
        return self.lead if self.known is None else np.where(self.known, self.lead, 0)

    def flags(self, role: str) -> Any:
        """A column of 0 and 1, as booleans."""
        column = self.true_cells() if role == Y_TRUE else self.columns[role]
        if column.dtype != np.bool_:
            self.require((column == 0) | (column == 1))
        return column.astype(np.bool_)

    # Sums and counts, each with a first axis of slots

    def total(self, values: Any) -> Any:
        """The weighted sums of a number, or a row of numbers, for each row."""
        values = values.astype(np.float64).reshape(self.size, -1)
        values = values if self.weights is None else values * self.weights[:, None]
        return self._by_slot(values, "sum", 0.0)

    def largest(self, values: Any) -> Any:
        """0 for a slot without rows."""
        found = self._by_slot(values.astype(np.float64).reshape(self.size, -1), "amax", -math.inf)
        return found if self.keep is None else np.where(found == -math.inf, 0.0, found)

    def mean(self, values: Any) -> Any:
        """Taken about a value of each slot, so that equal values have exactly their mean."""
        origin, weight = self.largest(values), self.weight()
        return origin + self.total(values - self.of_rows(origin)) / np.where(weight > 0, weight, 1)

    def _by_slot(self, values: Any, how: str, neutral: float) -> Any:
        if self.keep is not None:
            values = np.where(self.keep[:, None], values, neutral)
        return values.by_slot(how, self.slots, self.slot_count)

    def spread(self, values: Array, sizes: Array) -> Any:
        """For each row, the value of its run of rows. The runs have these sizes."""
        repeats = self.lead.beside(sizes).tensor
        return self.lead.beside(values).each(
            lambda x: x.repeat_interleave(repeats, output_size=self.size)
        )

    def in_slots(self, slots: Any, count: int) -> "DeviceBatch":
        """The same rows in other slots. Closing its rules adds to the same doubts."""
        self.close_rules()
        other = copy.copy(self)
        other.slots, other.slot_count, other.cache, other._rules = slots, count, {}, []  # noqa: SLF001
        return other

    def of_rows(self, table: Any) -> Any:
        """For each row, its slot's entry."""
        return table if self.slots is None else table.at(self.slots)

    def count(self, cells: Any, size: int, values: Any = None) -> Any:
        """The weight in each of `size` cells, or the weighted sum of the rows' `values` there.

        A row has one cell, or a row of them.
        """
        if self.weights is not None:
            values = self.weights if values is None else values * self.weights
        slots, cells = self.slot_count, cells.astype(np.int64).reshape(self.size, -1)
        if slots * size > MOST_CELLS:
            raise TypeError("the table would be too large")
        cells = cells if self.slots is None else cells + (self.slots * size)[:, None]
        if self.keep is not None:
            cells = np.where(self.keep[:, None], cells, slots * size)
        if values is None:  # All devices can add int32 atomically.
            one = self.lead.beside(1).each(lambda x: x.int() if cells.size < 2**31 else x)
            each = np.broadcast_to(one, (cells.size,))
        else:
            each = np.broadcast_to(values[:, None], cells.shape).reshape(-1)
        table = each.by_slot("sum", cells.reshape(-1), slots * size + 1)  # type: ignore[attr-defined]
        return table[:-1].reshape(slots, size)

    def rows(self, flags: Any = None) -> Any:
        """How many rows count in each slot, or how many of those are flagged."""
        flags = self.keep if flags is None else flags if self.keep is None else flags & self.keep
        if flags is None and self.slots is None:
            return DeviceArray(self.lead.tensor.new_full((1,), self.size, dtype=torch.int64))
        flags = np.broadcast_to(self.lead.beside(1), (self.size,)) if flags is None else flags
        return flags.astype(np.int64).by_slot("sum", self.slots, self.slot_count)

    @_once
    def weight(self) -> Any:
        """Of each slot, as a column."""
        if self.weights is None:
            return self.rows().astype(np.float64)[:, None]
        return self._by_slot(self.weights[:, None], "sum", 0.0)

    # Labels

    def place(self, column: Any, codes: Array) -> Placed:
        """Where a column's values stand among whole numbers, which must hold them."""
        if column.ndim > 1 or not len(codes) or np.abs(codes).max() > 2**47:
            raise TypeError("these keys are not small")
        whole, low = column.astype(np.int64), int(codes[0])
        if np.array_equal(codes, np.arange(low, low + len(codes))):
            found = whole.clip(low, int(codes[-1]))
            positions = found - low if low else found
        else:
            order = np.argsort(codes)
            ascending, values = whole.beside(codes[order]).tensor, whole.tensor.contiguous()
            nearest = DeviceArray(torch.searchsorted(ascending, values)).clip(0, len(codes) - 1)
            positions = whole.beside(order).at(nearest)
            found = whole.beside(codes).at(positions)
        self.require(found == column)
        return Placed(positions, codes)

    def place_like(self, column: Any, known: Array) -> Placed:
        return self.place(column, likely_keys(known))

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

    @_once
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

    @_once
    def true_class(self, classes: int) -> Placed:
        """For a score of each class: the column of each row's true class."""
        if classes != self.seen.form[CLASSES]:
            raise TypeError("only a last, short batch may have other columns")
        codes = np.arange(classes) if self._declared is None else self._declared
        self.truth = self.place(self.columns[Y_TRUE], self._admitted(codes))
        return self.truth

    @_once
    def is_positive(self) -> Any:
        if self.settings.multilabel:
            return self.flags(Y_TRUE)
        self.labels(Y_TRUE)
        return self.columns[Y_TRUE] == self.settings.positive

    # Soft targets

    def may_be_soft(self) -> bool:
        """Whether fractions would be chances, in a truth where 0 and 1 then mean the same."""
        if self.lead.dtype.kind != "f" or self.settings.multilabel:
            return self.lead.dtype.kind == "f"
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

    @_once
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

    @_once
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

    @_once
    def predicted_flags(self, threshold: float | None) -> Any:
        """Whether each row, or each of its labels, is predicted to be positive."""
        if (role := self.prediction_role(threshold)) == Y_PRED:
            flags = self.flags(role)
        else:
            domain = scores.domain_for(role, threshold)
            column = self.binary_scores()[1] if self.classes(role) else self.verified(role, domain)
            flags = column >= scores.cut_for(role, threshold)
        return flags if self.known is None else flags & self.known

    @_once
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
