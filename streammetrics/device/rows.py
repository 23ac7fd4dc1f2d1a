"""The rows of batches on a device: which count, and their sums, without looking at any value.

The host has taken a batch of the same form, so shapes and settings are known to fit. Values are
checked by `require`, which may doubt more than the host would refuse: the host has the last word.
"""

import copy
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from streammetrics.batch.batch import ONE_COLUMN, Seen
from streammetrics.batch.domains import WEIGHTS, Domain
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.settings import Settings
from streammetrics.batch.shapes import Shape, lead_of
from streammetrics.device.arrays import DeviceArray, has_float64
from streammetrics.kernels.compile import Array
from streammetrics.roles import MASK, SAMPLE_WEIGHT, SCORES, Y_PRED, Y_TRUE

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


def once(method: F) -> F:
    """Compute it once for a batch, however many statistics ask."""

    @functools.wraps(method)
    def cached(self: Any, *values: Any) -> Any:
        if (key := (method, values)) not in self.cache:
            self.cache[key] = method(self, *values)
        return self.cache[key]

    return cached  # type: ignore[return-value]


class DeviceRows:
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

    @once
    def numbers(self, role: str) -> Any:
        """One number a row, or a row of outputs. The caller checks them."""
        column = self.columns[role].astype(np.float64)
        if not self.has_float64 and role not in SCORES:
            # Products of smaller numbers would underflow, and larger integers have lost digits.
            size = DeviceArray(column.tensor.abs())
            most = math.inf if self.columns[role].dtype.kind == "f" else 2.0**47
            self.require((size <= 0.0) | (size >= 2.0**-36) & (size <= most))
        return column

    @once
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

    def in_slots(self, slots: Any, count: int) -> Self:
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

    @once
    def weight(self) -> Any:
        """Of each slot, as a column."""
        if self.weights is None:
            return self.rows().astype(np.float64)[:, None]
        return self._by_slot(self.weights[:, None], "sum", 0.0)

    # Keys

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
