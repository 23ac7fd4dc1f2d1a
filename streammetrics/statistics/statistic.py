"""What a metric accumulates, as a declaration."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, Seen
from streammetrics.batch.domains import WHOLE, Domain
from streammetrics.batch.matrix import Reduction
from streammetrics.batch.settings import Settings
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import tally
from streammetrics.roles import AGAINST, KEYS, OF_ROWS, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, plain
from streammetrics.statistics.cells import Cells, Part
from streammetrics.statistics.partials import DeviceBatch, Partial, counted, summed
from streammetrics.statistics.sums import Sums, all_finite, sum_rows
from streammetrics.statistics.table import Table


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
@dataclasses.dataclass(frozen=True)
class Statistic:
    """What to accumulate. Metrics of a collection that name equal statistics share one.

    A subclass sets `key` and `inputs`, and has one of:

    - `term(self, **inputs)`: a number for each row, or a row of numbers, to be summed with the
      rows' weights. Formulas get `Sums`.
    - `keys(self, **inputs)`: a whole number for each row, or a tuple of two such columns, to be
      counted. Formulas get a dict from each key to its weight.
    - A store of its own, with `store`, `summarise` and `read`.

    Rules beyond the domains go in `check(self, **inputs)`. For each it yields the column to blame,
    which rows keep the rule, and the words for a refusal.

    Inputs are read-only float64 arrays of the rows that count. Annotated attributes are options.
    On a torch device, they stand in for such arrays, and rows that do not count are dropped later.
    """

    key: ClassVar[str]
    """Its name in saved files, with options in braces, as in "pinball({q})". Never change it."""

    term: ClassVar[Any] = None
    keys: ClassVar[Any] = None
    check: ClassVar[Any] = None

    read_rows: ClassVar[Any] = None
    """From a few checked rows by role, and a context: what `read` would give of them, or None."""

    stageable: ClassVar[bool] = False
    """Promises that no row whose values lie in the domains of `inputs` is refused.

    Small batches are then gathered, and summarised later. A subclass with code of its own has to
    promise anew.
    """

    memory: ClassVar[str] = "constant"
    """What the size of a slot's state follows, in a few words for the reference table."""

    reductions: ClassVar[tuple[Reduction, ...] | None] = None
    """What it takes from class scores beside the top class, or None if it needs them whole."""

    by_query: ClassVar[bool] = False
    """Whether it ranks the items of queries, and so takes `query` and lists of any length."""

    any_columns: ClassVar[bool] = False
    """Whether it means the same however many columns of class scores each batch has."""

    ignores_cells: ClassVar[bool] = False
    """Whether it leaves out the cells of a multilabel truth that hold `ignore_index`."""

    whole_samples: ClassVar[bool] = False
    """Whether all rows of an image or a sequence must be in one slot."""

    runs_on_device: ClassVar[bool] = True
    """Whether to try `on_device`. A subclass with its own `summarise` needs its own of that too."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        if "runs_on_device" not in own and own.keys() & {"summarise", "on_device"}:
            cls.runs_on_device = "on_device" in own
        if "stageable" not in own and own.keys() & {"term", "keys", "summarise"}:
            cls.stageable = cls.__module__.startswith("streammetrics.")
        if "read_rows" not in own and own.keys() & {"summarise", "read"}:
            cls.read_rows = None
        if cls.__annotations__:
            dataclasses.dataclass(cls, frozen=True)

    def __post_init__(self) -> None:
        vars(self).update({name: _hashable(value) for name, value in vars(self).items()})

    def check_declaration(self) -> None:
        """Name a mistake in the class before any batch comes."""
        name, inputs = type(self).__name__, self.inputs
        if not (isinstance(inputs, Mapping) and {*map(type, inputs.values())} == {Domain}):
            raise TypeError(f'{name} needs inputs such as {{"y_true": sm.Domain()}}')
        if taken := inputs.keys() & {*OF_ROWS, *KEYS, AGAINST}:
            raise TypeError(f"{name} cannot read {min(taken)}, which has a meaning; rename it")
        if Y_TRUE in [*inputs][1:]:
            raise TypeError(f"{name} must list y_true first in its inputs, as all metrics do")
        if self.check and not inspect.isgeneratorfunction(self.check):
            raise TypeError(f"{name}.check must yield a column's name, its good rows and a reason")
        if not (self.term or self.keys) and type(self).summarise is Statistic.summarise:
            raise TypeError(f"{name} needs a term, keys, or a store of its own")
        try:
            _ = self.saved_key
        except (AttributeError, KeyError, ValueError) as error:
            raise TypeError(
                f"{name} needs a key, with only annotated options in braces ({error!r})"
            ) from error

    @property
    def inputs(self) -> Mapping[str, Domain]:
        """The columns that it reads, and the values that each may hold. Two may come in order."""
        raise TypeError(f"{type(self).__name__} needs inputs")

    @property
    def saved_key(self) -> str:
        return self.key.format_map(vars(self))

    @property
    def coarsens(self) -> "Statistic | None":
        """A finer statistic that it follows from, and that earlier releases saved in its place.

        It is summarised last, so that it can use the other's work.
        """
        return None

    def from_finer(self, store: Any) -> Any:
        """What `Store.add` needs of a store of the statistic that it `coarsens`."""
        raise NotImplementedError

    def is_stageable(self, settings: Settings) -> bool:
        return self.stageable and not self.check

    def store(self) -> Any:
        """An empty `Store`."""
        return Cells() if self.keys else Table(2)

    def summarise(self, batch: Batch) -> Any:
        """Check a batch that has rows, and reduce it for `Store.add`. This changes no store."""
        columns = self.columns(batch)
        with np.errstate(all="ignore"):
            if self.keys:
                return self._counted(batch, self.keys(**columns))
            return self._summed(batch, columns, self.term(**columns))

    def columns(self, batch: Batch) -> dict[str, Array]:
        """The inputs as float64, once they are known to lie in their domains."""
        if {Y_TRUE, Y_PRED} <= self.inputs.keys():
            batch.pair()
        return {
            role: frozen(np.asarray(batch.checked(role, domain), np.float64))
            for role, domain in self.inputs.items()
        }

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        """What `summarise` gives, on the batch's device. A TypeError leaves it to the host."""
        columns = self.device_columns(batch)
        if not self.keys:
            terms = self.term(**columns)
            return summed(batch, np.column_stack(terms) if isinstance(terms, tuple) else terms)
        found, known = self.keys(**columns), store.listed()[0]
        keys = enumerate(found if isinstance(found, tuple) else [found], 1)
        return counted(batch, *(batch.place_like(column, known[:, j]) for j, column in keys))

    def device_columns(self, batch: DeviceBatch) -> dict[str, Any]:
        return {role: batch.checked(role, domain) for role, domain in self.inputs.items()}

    def enforce(self, batch: Batch) -> None:
        """Refuse the rows that break a rule of `check`."""
        columns = self.columns(batch)
        for role, holds, problem in self.check(**columns):
            _require_rows(batch, role, columns[role], holds, problem)

    @property
    def _width(self) -> str:
        """The fact that says how many terms or keys a row has."""
        return f"number of values a row of {self.saved_key}"

    @property
    def _term_name(self) -> str:
        return f"the term of {self.saved_key}"

    def _summed(self, batch: Batch, columns: dict[str, Array], terms: Any) -> Array:
        terms = np.column_stack(terms) if isinstance(terms, tuple) else terms
        terms, name = np.asarray(terms, np.float64), self._term_name
        if terms.ndim not in (1, 2) or len(terms) != batch.size:
            raise InputError(
                f"{name} has shape {terms.shape} for {batch.size} rows",
                "return one value for each row, or for each row and output",
            )
        batch.settle(self._width, terms.size // batch.size)
        tables = sum_rows(batch, terms)
        if not all_finite(tables):
            role, problem = (
                [*columns][:2][-1],
                f"{name} is not finite there; remove or mask the row",
            )
            _require_rows(batch, role, columns[role], np.isfinite(terms), problem)
        return tables

    def _counted(self, batch: Batch, found: Any) -> Part:
        keys = [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]
        numbers = all(x.shape == (batch.size,) and x.dtype.kind in "biuf" for x in keys)
        if len(keys) > 2 or not (numbers and WHOLE.holds(np.array(keys)).all()):
            raise InputError(
                f"the keys of {self.saved_key} must be one or two columns of whole numbers"
            )
        batch.settle(self._width, len(keys))
        first, second = (frozen(x.astype(np.int64)) for x in (*keys, 0 * keys[0])[:2])
        return tally(first, second, batch.slots, batch.weights)

    def read(self, store: Any, slot: int, context: Context) -> Any:
        """What formulas see of a slot that has rows.

        Those that `slotwise` formulas name also take an ascending array of such slots, which skips
        only empty ones, and then give each number or array a last axis for them.
        """
        if not self.keys:
            cells = store.data[slot].T
            return Sums(plain(cells[0, 0]), cells[1].copy())
        first, second, weights = (x.tolist() for x in store.of_slot(slot))
        keys = first if self.outputs(context) == 1 else zip(first, second, strict=True)
        return dict(sorted(zip(keys, weights, strict=True)))

    def outputs(self, context: Context) -> object:
        """How many sums a slot has."""
        return context.seen.form.get(self._width, 1)

    def check_saved(self, store: Any, context: Context) -> None:
        """`require` of a restored store what only this statistic knows of it."""
        if isinstance(store, Table):
            store.check(context, self.outputs(context), signed=True)
        elif isinstance(store, Cells):
            store.check(context)

    def is_crowded(self, slots: int, rows: int, seen: Seen) -> bool:
        """Whether so many slots and rows may share a budget that one slot would have to itself."""
        return False


def _hashable(option: Any) -> Any:
    """An option that is the same after saving, which turns tuples and arrays into lists."""
    if isinstance(option, np.ndarray | np.generic):
        option = option.tolist()
    return tuple(map(_hashable, option)) if type(option) in (list, tuple) else option


def _require_rows(batch: Batch, role: str, column: Array, holds: Any, problem: str) -> None:
    wrong: Any = ~np.asarray(holds, np.bool_).reshape(batch.size, -1).all(axis=1)
    if wrong.any():
        batch.refuse(role, wrong, column[wrong.argmax()].tolist(), problem)
