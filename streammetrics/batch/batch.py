"""One batch: columns with roles, reduced to the rows that count."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from inspect import unwrap
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

import numpy as np

from streammetrics.batch.arrays import Column, frozen, widened
from streammetrics.batch.domains import FLAGS, WEIGHTS, BadRows, Domain, at_least, scan
from streammetrics.batch.labels import Vocabulary
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.settings import Settings
from streammetrics.batch.shapes import arranged, lead_of, row_shape
from streammetrics.batch.sparse import Sparse
from streammetrics.errors import InputError, Message, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import count
from streammetrics.kernels.threads import CHUNK
from streammetrics.roles import MASK, PREDICTIONS, SAMPLE_WEIGHT, VALUES, Y_PRED, Y_TRUE, X

P = ParamSpec("P")
T = TypeVar("T")

OUTPUTS, SCALE = "number of outputs", "scale"  # Facts of `Seen.form`; all but the scale are counts.
CLASSES, ONE_COLUMN = "number of classes scored", "one score for both classes"


class Slots(NamedTuple):
    """For each row, which of `size` accumulations it belongs to. None puts all in slot 0."""

    of_row: Array | None = None
    size: int = 1


class Seen(NamedTuple):
    """What earlier batches have settled: their labels, and facts such as the number of outputs."""

    classes: Vocabulary = Vocabulary()
    clusters: Vocabulary = Vocabulary()
    form: Mapping[str, str | int] = {}

    @property
    def class_columns(self) -> int:
        """How many classes have had a column of scores each."""
        return 0 if ONE_COLUMN in self.form else int(self.form.get(CLASSES, 0))

    def with_columns(self, classes: int) -> "Seen":
        """With this many columns of class scores, unless there have been more."""
        return self._replace(form={**self.form, CLASSES: max(classes, self.class_columns)})

    def with_form(self, fact: str, value: str | int) -> "Seen":
        known = self.form.get(fact)
        if known is None:
            return self._replace(form={**self.form, fact: value})
        if known != value:
            raise InputError(
                f"the {fact} was {known} and is now {value}; one accumulator cannot mix them"
            )
        return self


def derived(
    function: Callable[Concatenate["Batch", P], T],
) -> Callable[Concatenate["Batch", P], T]:
    """Compute a function of a batch once, however many statistics ask. Arguments are positional."""

    @functools.wraps(function)
    def cached(batch: "Batch", /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args)
        if key not in batch.cache:
            batch.cache[key] = function(batch, *args, **kwargs)
        value: T = batch.cache[key]
        return value

    return cached


class Batch:
    """Columns checked for shape, and viewed through the rows that count.

    Values are checked by the kernels that read them anyway: a bad one shows as NaN in a sum, and
    `verify` then finds its row. Reading a batch records in `seen` what it settles.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        settings: Settings,
        seen: Seen,
        binary: bool,
        any_columns: bool = False,
    ) -> None:
        self.settings, self.seen, self.binary = settings, seen, binary
        self.any_columns = any_columns
        self.cache: dict[Hashable, Any] = {}
        self.index: Array | None = None
        self.all_slots = Slots()
        self.shapes = {role: column.data.shape for role, column in columns.items()}  # As given.
        self.lead, self.shape = lead_of(columns), row_shape(self.shapes, settings)
        self.size = math.prod(self.shape)
        self.columns = {role: self._flatten(role, column) for role, column in columns.items()}

    def _flatten(self, role: str, column: Column) -> Column:
        """Make the rows one axis; or, for class scores with several row axes, two."""
        (data, names, missing), shape = column, self.shape
        if data.ndim == 1 and data.shape == shape:
            return column
        if isinstance(data, Reduced | Sparse) and data.shape[:-1] == shape:
            return column
        data = data.dense() if isinstance(data, Sparse) else data
        if not self.size and not data.size:
            return Column(np.zeros(0))
        if data.shape == (1, 1) and self._has_one_candidate(role, column):
            return column
        data = arranged(role, data, shape, self.settings)
        if missing is not None:
            missing = arranged(role, missing, shape, self.settings)
            missing = missing.reshape(self.size, -1).any(axis=1)
        if data.ndim == 1 and (shape or data.size == 1):
            data = widened(data)
        elif math.prod(self.shapes[self.lead]) > self.size:  # The truth has several entries too.
            data = data.reshape(self.size, -1) if len(shape) > 1 else data
        elif len(shape) != 1:
            data = data.reshape(*(shape[:1] or (1,)), -1, data.shape[-1])
        return Column(data, names, missing)

    def _has_one_candidate(self, role: str, column: Column) -> bool:
        """Whether a single score is the last batch of in-batch negatives, and not a binary one."""
        scores = role in PREDICTIONS and column.data.dtype.kind in "fV" and self.shape == (1,)
        return scores and self.any_columns and self.seen.class_columns > 2

    def has_own_columns(self, classes: int) -> bool:
        """Whether it may be of in-batch negatives, where each row brings its own columns."""
        if not (self.any_columns and self.seen.class_columns and len(self.shape) == 1):
            return False
        (rows,) = self.shape
        return classes % rows == 0 and (rows > 1 or classes < self.seen.class_columns)

    def keeping(self, keep: Array) -> "Batch":
        """This batch with only the flagged ones of its current rows."""
        if keep.all():
            return self
        batch = copy.copy(self)
        batch.index = np.flatnonzero(keep) if self.index is None else self.index[keep]
        batch.size, batch.cache = len(batch.index), {}
        return batch

    def without(self, rows: Array) -> "Batch":
        """This batch without the rows at these original positions."""
        keep = np.ones(math.prod(self.shape), np.bool_)
        keep[rows] = False
        return self.keeping(self.take(keep))

    def unmasked(self) -> "Batch":
        """This batch without the rows that `mask` or `ignore_index` exclude."""
        batch, ignored = self, self.settings.ignore_index
        if MASK in self.columns:
            mask = self.numbers(MASK)
            if not ((mask == 1) | (mask == 0)).all():
                self.verify(MASK, FLAGS)
            batch = self.keeping(mask != 0)
        if ignored is not None and self.settings.multilabel:
            batch = batch.keeping(batch.take(self._has_known_label(ignored)))
        elif ignored is not None and self.lead != X and not self.settings.of_sequences:
            data, names, missing = self.columns[self.lead]
            if data.ndim > 1:
                raise InputError(
                    worded("ignore_index needs one {} a row", role_name(self.lead)),
                    "set elementwise=True to make each entry a row, or use mask= in its place",
                )
            keep = (
                data != ignored if names is None else np.array([n != ignored for n in names])[data]
            )
            batch = batch.keeping(batch.take(keep if missing is None else keep | missing))
        return batch

    def _has_known_label(self, ignored: Any) -> Array:
        """Flags for the multilabel rows that are not ignored in every cell."""
        data, _, missing = column = self.columns[self.lead]
        if isinstance(data, Sparse):
            return data.count(data.values == ignored) < data.shape[1]
        cells = column.cells().reshape(len(data), -1)
        known: Array = cells[:, 0] != ignored
        known[~known] = (cells[~known] != ignored).any(axis=1)
        return known if missing is None else known | missing

    def weighted(self) -> "Batch":
        """This batch without rows of weight 0, which must leave no trace in any statistic."""
        if self.weights is None:
            return self
        outside, zero = scan(self.weights, WEIGHTS)
        if outside:
            self.verify(SAMPLE_WEIGHT, WEIGHTS)
        return self.keeping(self.weights > 0) if zero else self

    def take(self, column: Array) -> Array:
        """The entries of an original-length column for the rows that count."""
        if self.index is None:
            return column
        whole = type(column) is np.ndarray and column.flags.c_contiguous  # Or `take` would copy it.
        return column.take(self.index, axis=0) if whole else column[self.index]

    @property
    def weights(self) -> Array | None:
        return self.numbers(SAMPLE_WEIGHT) if SAMPLE_WEIGHT in self.columns else None

    @property
    def slots(self) -> Array | None:
        return None if self.all_slots.of_row is None else _slots(self)

    def slot_rows(self) -> Array:
        """The number of rows in each slot."""
        return np.array([self.size]) if self.all_slots.of_row is None else _slot_rows(self)

    def note_slot_weights(self, by_chunk: Array) -> None:
        """Spare `slot_rows` its pass, if these sums of weights are counts of rows."""
        if self.slots is not None and self.weights is None and not self.has(_slot_rows):
            self.cache[unwrap(_slot_rows), ()] = by_chunk.sum(axis=0).astype(np.int64)

    def has(self, function: Any, *args: Hashable) -> bool:
        """Whether a `derived` function has been computed with these arguments."""
        return (function.__wrapped__, args) in self.cache

    def settle(self, fact: str, value: str | int) -> None:
        """Record something that all batches of an accumulator must share."""
        self.seen = self.seen.with_form(fact, value)

    def has_classes(self, role: str) -> bool:
        """Whether a column has a score for each class."""
        return self.column(role).data.ndim > self.columns[self.lead].data.ndim == 1

    def column(self, role: str) -> Column:
        """A column at its original length, with no missing value in the rows that count."""
        if role not in self.columns:
            raise InputError.about(
                role,
                f"is missing: got {', '.join(self.columns)}",
                "pass " + Message(f"{role}=", role_name(role).flags),
            )
        column = self.columns[role]
        if column.missing is not None and (missing := self.take(column.missing)).any():
            self.refuse(role, missing, None, "values must be present", missing=True)
        return column

    def numeric(self, role: str) -> Array:
        """A column of numbers at its original length."""
        data, names, _ = column = self.column(role)
        if names is None:
            return data.dense() if isinstance(data, Sparse) else widened(data)
        cells = column.cells()
        text: Any = np.array([isinstance(name, str) for name in names])[data]
        if (found := self.take(text.reshape(math.prod(self.shape), -1).any(axis=1))).any():
            value = next(cell for cell in self.take(cells).flat if isinstance(cell, str))
            self.refuse(role, found, value, "it must hold numbers, not text")
        try:
            return np.where(text, math.nan, cells).astype(np.float64)
        except OverflowError as error:
            raise InputError.about(role, "has an integer too large for float64") from error

    def numbers(self, role: str, *, strided: bool = False) -> Array:
        """One number a row, or a row of outputs. The caller checks them, or calls `verify`.

        `strided` spares copying a long column.
        """
        return (_in_place if strided and self.size > CHUNK else _numbers)(self, role)

    def checked(self, role: str, domain: Domain) -> Array:
        """Like `numbers`, for callers that would not notice a value outside the domain."""
        data = self.numbers(role)
        if domain.whole or scan(data, domain)[0]:
            self.verify(role, domain)
        return data

    def flags(self, role: str, domain: Domain, cut: float) -> Array:
        """Check a column of numbers, and give 1 where it reaches `cut`, else 0."""
        flags = at_least(self.numbers(role), cut, domain)
        if flags is None:
            self.verify(role, domain)
        assert flags is not None
        return frozen(flags)

    def pair(self, *, strided: bool = False) -> tuple[Array, Array]:
        """True and predicted values, with the same outputs."""
        y_true = self.numbers(Y_TRUE, strided=strided)
        y_pred = self.numbers(Y_PRED, strided=strided)
        if len(self.shape) == 2 == len(self.shapes[Y_TRUE]) and not self.settings.elementwise:
            raise InputError.about(
                Y_PRED, worded("has one axis more than {y_true}"), "make their shapes alike"
            )
        if y_true.shape != y_pred.shape:
            raise InputError.about(
                Y_TRUE,
                worded("has shape {} and {y_pred} {}", y_true.shape, y_pred.shape),
                "make them alike (nothing broadcasts)",
            )
        self.settle(OUTPUTS, y_true.shape[1] if y_true.ndim > 1 else 1)
        return y_true, y_pred

    def values(self, *, strided: bool = False) -> Array:
        """The single column of a one-column statistic."""
        values = self.numbers(VALUES, strided=strided)
        if values.ndim > 1:
            raise InputError.about(
                VALUES, f"has shape {values.shape}", "pass one column, or set elementwise=True"
            )
        return values

    def verify(self, role: str, domain: Domain, among: Array | None = None) -> None:
        """Refuse the rows with a value outside the domain, looking only `among` flagged ones."""
        data, names, _ = self.column(role)
        data = data if names is None and not isinstance(data, Sparse) else self.numeric(role)
        data = data.extremes() if isinstance(data, Reduced) else data
        rows = np.arange(self.size) if among is None else np.flatnonzero(among)
        where = rows if self.index is None else self.index[rows]
        cells = data[np.divmod(where, data.shape[1])] if data.ndim == 3 else data[where]
        cells = np.asarray(widened(cells.reshape(len(rows), -1)), np.float64)
        outside = ~domain.holds(cells)
        for wrong, missing in ((outside & ~np.isfinite(cells), True), (outside, False)):
            if wrong.any():
                flags = np.zeros(self.size, np.bool_)
                flags[rows] = wrong.any(axis=1)
                problem = "values must be finite" if missing else domain.rule
                self.refuse(role, flags, cells[wrong][0].item(), problem, missing=missing)

    def refuse(
        self, role: str, flags: Array, value: Any, problem: str, *, missing: bool = False
    ) -> NoReturn:
        """Refuse the flagged ones of the current rows, of which the first holds `value`."""
        rows = np.flatnonzero(flags) if self.index is None else self.index[flags]
        raise BadRows(
            role, rows, value, problem, missing and role != MASK, math.prod(self.shape[1:])
        )


@derived
def _numbers(batch: Batch, role: str) -> Array:
    return frozen(_in_place(batch, role))


def _in_place(batch: Batch, role: str) -> Array:
    data = batch.numeric(role)
    if data.ndim > 2:
        raise InputError.about(
            role,
            worded("has one axis more than {}", role_name(batch.lead)),
            "make their shapes alike",
        )
    return frozen(batch.take(data), strided=True)


@derived
def _slots(batch: Batch) -> Array:
    assert batch.all_slots.of_row is not None
    return frozen(batch.take(batch.all_slots.of_row))


@derived
def _slot_rows(batch: Batch) -> Array:
    if len(batch.shape) > 1 and batch.index is None:  # A sample's rows often share a slot.
        grid = _slots(batch).reshape(batch.shape[0], -1)
        if grid.shape[1] > 64 and (grid == grid[:, :1]).all():
            return np.bincount(grid[:, 0], minlength=batch.all_slots.size) * grid.shape[1]
    rows = count(_slots(batch), None, None, None, [(0, batch.all_slots.size), (0, 1), (0, 1)])
    assert rows is not None
    return rows.astype(np.int64)
