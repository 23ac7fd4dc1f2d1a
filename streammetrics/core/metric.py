"""A metric: options, the statistics that it needs, and a formula over them."""

import dataclasses
import inspect
import math
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, TypeVar, dataclass_transform

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.batch.settings import Settings
from streammetrics.core.accumulator import Accumulator, Result
from streammetrics.core.estimates import explained, interval_of_table
from streammetrics.core.help import SETTINGS, explain_options
from streammetrics.core.intervals import Scatter
from streammetrics.core.mistakes import explaining_options, refuse_logging
from streammetrics.core.redrawing import Tables, can_redraw, singly
from streammetrics.core.results import ANY, SHARE, NoInterval, flat, is_curve
from streammetrics.core.state import Need, State
from streammetrics.core.undefined import undefined
from streammetrics.execute.executor import Executor
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Context, plain
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.losses import SelfPairs
from streammetrics.statistics.statistic import Statistic

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CELLS_AT_ONCE = 1 << 16  # Slots times classes.
F = TypeVar("F", bound=Callable[..., Any])


def slotwise(formula: F) -> F:
    """Mark a formula that also serves many slots at once, on the last axis of all its arrays."""
    vars(formula)["slotwise"] = True
    return formula


def is_slotwise(metric: "Metric") -> bool:
    return metric._slotwise


def _is_saveable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return set(map(type, value)) <= {int, str} or all(map(_is_saveable, value))
    return isinstance(value, int | float | str | np.number | np.bool_ | Accumulator | None)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class _WithOptions(Accumulator[Result]):
    """Annotated attributes of subclasses are their keyword options."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} has an __init__, which copies would not see; annotate its options"
            )
        cls.__doc__ = cls.__doc__ or cls.__name__  # Spares `dataclass` inspecting the signature.
        if cls.__annotations__ or len(cls.__bases__) > 1:
            dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False, match_args=False)
            cls.__init__ = explaining_options(cls.__init__)  # type: ignore[method-assign]
        explain_options(cls)


class _WithSettings(_WithOptions[Result]):
    """The options that describe the data, which all metrics take.

    labels: the classes, in the order of score columns and of per-class results.
    pos_label: the positive class of a binary problem.
    ignore_index: rows with this truth do not count; with `multilabel`, single cells.
    class_axis: the axis of the classes, in scores that have one more axis than the truth.
    nan_policy: "raise" refuses missing and infinite values; "omit" drops their rows.
    multilabel: the truth has a column of 0 and 1 for each label, and so has the prediction.
    elementwise: each entry of two-axis columns is a row, as for token ids of (batch, time). With
        more axes that is so anyway.
    class_names: what results call the classes 0, 1, 2 and so on, or those in `labels`.
    """

    labels: Sequence[Label] | np.ndarray | None = None
    pos_label: Label | None = None
    ignore_index: Label | None = None
    class_axis: int = -1
    nan_policy: Literal["raise", "omit"] = "raise"
    multilabel: bool = False
    elementwise: bool = False
    class_names: Sequence[str] | Mapping[int, str] | None = None


class _CallSignature:
    """That of calling a metric. A scikit-learn scorer reads in it which class to get scores for."""

    def __get__(self, metric: "Metric | None", kind: type) -> inspect.Signature | None:
        if metric is None:
            return None
        signature = inspect.signature(metric.__call__)
        if metric.pos_label is None and len(metric._settings.labels or ()) != 2:
            return signature
        *named, columns = signature.parameters.values()
        positive = named[-1].replace(name="pos_label", default=metric._settings.positive)
        return signature.replace(parameters=[*named, positive, columns])


class Metric(_WithSettings[Result]):
    """The base of all metrics. A type checker takes `Metric[float]` to compute a float."""

    name: ClassVar[str]
    """The key in a collection: the class name in snake case."""

    higher_is_better: ClassVar[bool | None] = None

    value_range: ClassVar[tuple[float, float]] = ANY
    """The least and the greatest result. Intervals stay within them, and lean away from them."""

    field_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """The ranges of those named fields of a result that have another."""

    sklearn: ClassVar[tuple[str, ...]] = ()
    """The functions of `sklearn.metrics` that it replaces. Subclasses do not inherit this."""

    torchmetrics: ClassVar[str | None] = None
    """The class of torchmetrics that it replaces. Subclasses do not inherit this."""

    takes_multilabel: ClassVar[bool] = False
    _needs_distributions: ClassVar[bool] = False
    _kind_of_settings: ClassVar[type[Settings]] = Settings
    __signature__ = _CallSignature()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name") or _WORD_START.sub("_", cls.__name__).lower()
        cls.sklearn, cls.torchmetrics = vars(cls).get("sklearn", ()), vars(cls).get("torchmetrics")

    def __post_init__(self) -> None:
        given = {name: getattr(self, name) for name in SETTINGS if name != "labels"}
        self._settings = self._kind_of_settings(labels=self._declared, **given)
        if self.multilabel and not self.takes_multilabel:
            raise ValueError(f"{type(self).__name__} has no meaning with multilabel=True")
        self.check_options()
        for name, value in self._options().items():
            self.require(
                name, _is_saveable(value), "a number, text, None, a metric or a list of them"
            )
        statistics = self.statistics()
        if not isinstance(statistics, Sequence) or any(isinstance(x, type) for x in statistics):
            raise TypeError(f"{type(self).__name__}.statistics must give a tuple of instances")
        for statistic in statistics:
            statistic.check_declaration()
            if self.multilabel and self.ignore_index is not None and not statistic.ignores_cells:
                raise ValueError(
                    f"{type(self).__name__} needs every label of a row, so it takes no "
                    "ignore_index with multilabel=True; leave rows out with mask="
                )
        # A result that has no direction, or is not averaged, may have an entry for each class.
        per_class = self.higher_is_better is None or getattr(self, "average", "") is None
        self._need = Need(
            self._settings,
            statistics,
            self.is_binary(),
            self.outputs(),
            self._needs_distributions,
            per_class,
        )
        self._executor = Executor(State([self._need]))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__ and "_executor" in vars(self):
            refuse_logging()
            raise AttributeError(f"{name} can only be set when a metric is made")
        super().__setattr__(name, value)

    @property  # type: ignore[misc]
    def labels(self) -> list[Label]:
        """The classes, in the order of per-class results."""
        return self._seen_labels()

    @labels.setter
    def labels(self, declared: Any) -> None:
        self._declared = declared

    @abstractmethod
    def statistics(self) -> tuple[Statistic, ...]:
        """What to accumulate."""

    formula: ClassVar[Callable[..., Any]]
    """The result, from one argument for each statistic. It is called only if there are rows."""

    def check_options(self) -> None:
        """Raise ValueError for an option that makes no sense."""

    def is_binary(self) -> bool:
        """Whether to refuse a third class."""
        return False

    def outputs(self) -> int | None:
        """The number of outputs that batches must have, if an option fixes it."""
        return None

    def without_rows(self) -> Any:
        """The result before any row."""
        return math.nan

    def _options(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self._settings if name in SETTINGS else self, name) for name in names}

    def _entry_names(self, context: Context) -> list[Label]:
        """What the entries of a per-class result are called."""
        return context.names

    def _needs(self) -> list[Need]:
        return [self._need]

    def _summaries(self, state: State, slot: int) -> list[Any] | None:
        """What each statistic says of a slot, or None if it has no rows."""
        storage = state.storages[self._settings]
        if slot >= len(storage.slot_rows) or not storage.slot_rows[slot]:
            undefined(f"{self.name} is undefined: no row with any weight has been added")
            return None
        return [storage.read(statistic, slot) for statistic in self._need.statistics]

    def _evaluate(self, state: State, slot: int) -> Any:
        summaries = self._summaries(state, slot)
        return self.without_rows() if summaries is None else self.formula(*summaries)

    @cached_property
    def _slotwise(self) -> bool:
        # A user's subclass may override a method that the formula calls, with one slot in mind.
        ours = type(self).__module__.startswith("streammetrics.")
        return ours and hasattr(self.formula, "slotwise")

    def _evaluate_each(self, state: State, slots: Array) -> list[Any]:
        """The results of ascending slots that have rows, and that skip only empty ones."""
        if len(slots) < 2 or not self._slotwise:
            return [self._evaluate(state, slot) for slot in slots.tolist()]
        storage = state.storages[self._settings]
        results: list[Any] = []
        step = 1 + _CELLS_AT_ONCE // (1 + len(storage.context.labels))
        for start in range(0, len(slots), step):
            some: Any = slots[start : start + step]
            values = self.formula(*(storage.read(x, some) for x in self._need.statistics))
            results += values.tolist() if values.ndim == 1 else list(values.T.copy())
        return results

    def weight_behind(self, *summaries: Any) -> Any:
        """For intervals: the weight of the rows that the result rests on, if those are only some,
        such as the rows of the rarer class. An array has an entry for each number of the result.
        """
        return math.inf

    def row_range(self, rows: float) -> tuple[float, float] | None:
        """For intervals: if the result is like a mean, the least and the most that a row scores."""
        return SHARE if self.value_range == SHARE else None

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        """For intervals: how much too high, and too low, the result may be in ways that resampling
        cannot show, such as for classes that no row has. One row has the weight `row`.
        """
        return 0.0, 0.0

    def confidence(self, level: float, *summaries: Any) -> tuple[Any, Any] | None:
        """A confidence interval from unweighted rows, if a formula gives one."""
        return None

    def _scatter(self, summaries: Sequence[Any]) -> Scatter | None:
        """How the result varies between samples of unweighted rows, if a formula gives that."""
        return None

    def _of_tables(self, tables: Tables, summaries: Sequence[Any], size: int) -> Array:
        """For each of these tables in place of the one in `summaries`, a row of `size` numbers."""

        def formula(table: Any) -> Any:
            return self.formula(*(table if type(x) is type(table) else x for x in summaries))

        if isinstance(tables, Counts) and self._slotwise and len(summaries) == 1:
            return np.array(formula(tables)).reshape(size, -1).T
        return np.array([flat(formula(table), size) for table in singly(tables)])

    def _interval(self, state: State, slot: int, level: float) -> tuple[Any, Any]:
        storage = state.storages[self._settings]
        if storage.weighted:
            raise NoInterval(f"weights leave {self.name} with no interval from its state")
        if (summaries := self._summaries(state, slot)) is None:
            return math.nan, math.nan
        if (ends := self.confidence(level, *summaries)) is not None:
            return explained((plain(ends[0]), plain(ends[1])))
        # Of the sums that may come with a table, only these stay as they are when it is redrawn.
        tables = {statistic for statistic in self._need.statistics if statistic != SelfPairs()}
        if len(tables) > 1 or self.multilabel or not can_redraw(summaries[0]):
            raise NoInterval(f"{self.name} has no interval from its state")
        if is_curve(result := self.formula(*summaries)):
            return math.nan, undefined(f"{self.name} is a curve, which has no interval")
        rows = storage.slot_rows[slot]
        return explained(interval_of_table(self, summaries, result, rows, level))

    def undefined(self, reason: str, stand_in: float = math.nan) -> float:
        """For formulas: have `compute` warn with this reason, and return what stands for it."""
        instead = "" if math.isnan(stand_in) else f", so it is set to {stand_in:g}"
        return undefined(f"{self.name} is undefined{instead}: " + reason, stand_in)

    def unless(self, bad: Any, reason: str, values: Any) -> Any:
        """For formulas: these values, but undefined for this reason where `bad`."""
        if np.count_nonzero(bad):
            values = np.where(bad, self.undefined(reason), values)
        return plain(values)

    def require(self, option: str, holds: object, expected: str) -> None:
        """For `check_options`: refuse an option's value unless a condition holds."""
        if not holds:
            raise ValueError(f"{option} must be {expected}, not {getattr(self, option)!r}")

    def require_count(self, option: str) -> None:
        value = getattr(self, option)
        whole = isinstance(value, Integral)
        self.require(option, whole and value > 0, "a whole number above 0")
        setattr(self, option, int(value))

    def require_share(self, option: str) -> None:
        value = getattr(self, option)
        self.require(option, isinstance(value, Real) and 0 <= float(value) <= 1, "from 0 to 1")

    def require_shares(self, option: str) -> None:
        """One share, which becomes a float, or a list of them, which becomes a tuple."""
        given = np.asarray(getattr(self, option))
        numbers = given.dtype.kind in "biuf" and given.ndim < 2 and given.size
        self.require(option, numbers and ((given >= 0) & (given <= 1)).all(), "from 0 to 1")
        shares = given.astype(np.float64).tolist()
        setattr(self, option, tuple(shares) if given.ndim else shares)

    def require_one_of(self, option: str, *allowed: object) -> None:
        value = getattr(self, option)
        holds = isinstance(value, str | float | int | None) and value in allowed
        self.require(option, holds, "one of " + ", ".join(map(repr, allowed)))

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = (
            f"{name}={value!r}"
            for name, value in self._options().items()
            if repr(value) != repr(defaults[name])
        )
        return f"<{type(self).__name__}({', '.join(changed)}) of {self.rows:,} rows>"


class BoundedMetric(Metric[Result]):
    """A metric that bounded memory can make approximate."""

    enclosure: ClassVar[Callable[..., tuple[Any, Any]]]
    """Like `formula`, but gives the least and the greatest value that the rows may have."""

    def bounds(self) -> tuple[Result, Result]:
        """(low, high), which hold the exact value, and are equal when `compute` is exact."""
        return self._read(self._bounds)

    def _bounds(self, state: State, slot: int) -> tuple[Any, Any]:
        summaries = self._summaries(state, slot)
        return (math.nan, math.nan) if summaries is None else self.enclosure(*summaries)
