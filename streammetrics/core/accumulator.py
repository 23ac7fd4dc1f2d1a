"""The interface that metrics, collections and wrappers share."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from sys import modules
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, Unpack

from streammetrics.batch.labels import Label
from streammetrics.core import saving, stores
from streammetrics.core.eager import disabled, eager, is_compiling, uncompiled
from streammetrics.core.help import shows_roles
from streammetrics.core.mistakes import refuse_keras, refuse_logging
from streammetrics.core.results import NoInterval, check_level, scalars, split_row, tidy_row
from streammetrics.core.state import Need, State, Storage
from streammetrics.core.undefined import warning_once
from streammetrics.errors import InputError, Message, worded
from streammetrics.execute.executor import Executor
from streammetrics.execute.mistakes import note_padding
from streammetrics.roles import Columns, flag_of, folded

T = TypeVar("T")
if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13.
    import typing_extensions

    Result = typing_extensions.TypeVar("Result", covariant=True, default=Any)
else:
    Result = TypeVar("Result", covariant=True)


class Accumulator(ABC, Generic[Result]):
    """Takes in batches, merges with others of its kind, and computes a result."""

    _kinds: ClassVar[dict[str, type["Accumulator"]]] = {}
    _executor: Executor
    _is_member = False  # A member reads the state of its collection.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Accumulator._kinds[_kind(cls)] = cls

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """Keyword arguments that make an empty twin: JSON values, and template accumulators."""

    @abstractmethod
    def _needs(self) -> list[Need]:
        """What has to be accumulated."""

    @abstractmethod
    def _evaluate(self, state: State, slot: int) -> Result:
        """The result for one slot of a flushed state that meets the needs."""

    @abstractmethod
    def _interval(self, state: State, slot: int, level: float) -> Any:
        """The confidence interval for one slot."""

    @shows_roles
    def update(self, *batch: Any, **columns: Unpack[Columns]) -> Self:
        """Add a batch, whole or not at all.

        Pass `y_true` and the predictions in order, or any column by its role. Or pass one tuple, or
        one mapping or data frame whose names are roles.

        y_true, y_pred: the true and the predicted values, labels or clusters.
        y_score, y_logit: probabilities or scores, or else logits: one a row, or one for each class.
        y_lower, y_upper, y_naive: the ends of predicted intervals, and naive forecasts.
        values: the column of `Mean`, `Sum`, `Std`, `Quantile` and the like.
        X: the coordinates of points, whose clusters are `y_pred`.
        sample_weight, mask: how much each row counts, and whether it does.
        query: for `NDCG` and the like, the id of the query whose item each row is.
        group, time, unit, against: for `Grouped`, `Windowed`, `Bootstrap` and `Compare`.
        columns: any that a statistic of your own reads.
        """
        if self._is_member:
            self._refuse_change()
        executor = self._executor
        with executor.lock:
            # The test of `uncompiled` is spelled out, as the call would slow a small update.
            if "torch._dynamo" in modules and (disabled or is_compiling()):
                if not uncompiled(executor.stage.take)(batch, columns):
                    uncompiled(executor.update)(batch, columns)
            elif not executor.stage.take(batch, columns):
                executor.update(batch, columns)
        return self

    @shows_roles
    def __call__(self, *batch: Any, **columns: Unpack[Columns]) -> Result:
        """Add a batch as `update` does, and return its own result, from the same pass over it.

        So `F1()(y_true, y_pred)` is the one-shot call, and a metric serves as a scoring function.
        """
        if "keras" in modules:
            refuse_keras()
        if self._is_member:
            self._refuse_change()
        with self._executor.lock:
            evaluate = uncompiled(warning_once)
        return evaluate(lambda: self._step(batch, columns))

    def _step(self, batch: tuple[Any, ...], columns: Mapping[str, Any]) -> Result:
        with self._executor.lock:
            alone = self._executor.step(batch, columns)
            note_padding(alone)
            return self._evaluate(alone, 0)

    @eager
    def merge(self, other: Self, *, any_columns: bool = False) -> Self:
        """Add all that `other` has taken in, leaving it as it is.

        any_columns: merge even if the two were read from columns of other names.
        """
        if self._is_member:
            self._refuse_change()
        self._require_like(other)
        if not any_columns:
            _require_same_columns(self._state.columns, other._state.columns)
        self._executor.merge((other.copy() if other._state is self._state else other)._executor)
        return self

    def compute(self) -> Result:
        """The result on all rows so far."""
        return self._read(self._evaluate)

    def interval(self, level: float = 0.95) -> Any:
        """A confidence interval (low, high); NaN, with a warning, if there is too little data."""
        check_level(level)
        return self._read(lambda state, slot: self._interval(state, slot, level))

    def tidy(self, level: float | None = None) -> list[dict[str, Any]]:
        """A row for each number in the result, ready for pandas or Polars.

        Its fields are any keys, then `metric`, `value`, `rows`, `low` and `high`. The last two are
        the confidence interval at `level`, where one is asked for and there is one.
        """
        if level is not None:
            check_level(level)
        return self._read(lambda state, slot: self._tidy(state, slot, level))

    def scalars(self, prefix: str = "") -> dict[str, float]:
        """The numbers of `tidy` as a flat dict, for any experiment tracker.

        A class follows its metric in brackets, and a slice's key after a slash: "f1[cat]/de".
        """
        rows = self._read(lambda state, slot: self._tidy(state, slot, None))
        return {prefix + name: value for name, value in scalars(rows).items()}

    def _tidy(self, state: State, slot: int, level: float | None) -> list[dict[str, Any]]:
        rows = []
        for name, metric in leaves(self):
            interval = None
            if level is not None:
                with suppress(NoInterval):
                    interval = metric._interval(state, slot, level)
            storage = state.storages[metric._settings]
            row = tidy_row(name, metric._evaluate(state, slot), interval, storage, slot)
            rows += split_row(row, metric._entry_names(storage.context))
        return rows

    @eager
    def reset(self) -> Self:
        """Forget all rows."""
        if self._is_member:
            self._refuse_change()
        with self._executor.lock:
            self._executor.reset()
        return self

    @eager
    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        twin = type(self)(**self._options())
        twin._executor.merge(self._executor)
        return twin

    @property
    def rows(self) -> int:
        """How many rows were taken in, without masked, ignored and skipped ones."""
        return self._inspect(lambda storage: storage.rows)

    @property
    def skipped(self) -> int:
        """How many rows `nan_policy="omit"` has dropped."""
        return self._inspect(lambda storage: storage.skipped)

    def to_bytes(self) -> bytes:
        """The options and the state, for `from_bytes`."""
        return self._encode({})

    @eager
    def _encode(self, more: Mapping[str, Any]) -> bytes:
        with (self.copy() if self._is_member else self)._flushed() as state:
            tree = {"accumulator": self._description, "state": state.dump()}
            known = {"columns": state.columns} | ({"where": state.where} if state.where else {})
            origin = {"origin": known} if state.columns else {}
            return saving.encode({**tree, **origin, **more})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options and the state to a file or an object store, atomically, for `load`."""
        saving.write(path, self.to_bytes())

    def state_dict(self) -> dict[str, bytes]:
        """The state for a checkpoint. It passes through `torch.load(weights_only=True)`."""
        return {"state": self.to_bytes()}

    @eager
    def load_state_dict(self, state: Mapping[str, bytes]) -> Self:
        """Replace all rows with those of a `state_dict` from an accumulator with these options."""
        if self._is_member:
            self._refuse_change()
        if not isinstance(state, Mapping) or "state" not in state:
            raise ValueError("this is not what state_dict() returns: it has no entry 'state'")
        saved = self._decode(state["state"])
        self._require_like(saved)
        with self._executor.lock:
            return self.reset().merge(saved)

    def _decode(self, data: bytes | memoryview) -> Any:
        return _from_bytes(data, Accumulator._kinds | kinds_of(self))

    def _require_like(self, other: object) -> None:
        if not isinstance(other, Accumulator):
            raise TypeError(f"cannot merge a {type(other).__name__} into {type(self).__name__}")
        ours, theirs = self._description, other._description
        if difference := _difference("the kind of accumulator", ours, theirs):
            raise ValueError(f"cannot merge unlike accumulators: {difference}")

    @cached_property
    def _description(self) -> dict[str, Any]:
        return {"$kind": _kind(type(self)), "options": _describe(self._options())}

    @property
    def _state(self) -> State:
        return self._executor.state

    @contextmanager
    def _flushed(self) -> Iterator[State]:
        """The state with every row in it, which no other thread changes meanwhile."""
        with self._executor.lock:
            self._executor.flush()
            yield self._state

    @property
    def _base(self) -> "Accumulator":
        """The metric or collection inside any wrappers."""
        return self

    @eager
    def _read(self, evaluate: Callable[[State, int], T]) -> T:
        def read() -> T:
            note_padding(self._state)
            return evaluate(self._state, 0)

        with self._flushed():
            return warning_once(read)

    @eager
    def _inspect(self, look: Callable[[Storage], T]) -> T:
        with self._flushed():
            return look(self._state.storages[self._needs()[0].settings])

    def _seen_labels(self) -> list[Label]:
        return self._inspect(lambda storage: list(storage.context.labels))

    def _refuse_change(self) -> None:
        raise ValueError("a member changes with its collection; change that, or a copy() of this")

    if not TYPE_CHECKING:  # A checker would take this for the name of the class too.

        @property
        def __name__(self) -> str:
            """What XGBoost and the like call a scoring function."""
            return getattr(self._base, "name", type(self).__name__)

    def __format__(self, spec: str) -> str:
        refuse_logging()
        return super().__format__(spec)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        """Lets `sum` start from 0."""
        return self.copy() if isinstance(other, int) and other == 0 else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        # Naming the classes lets a worker import, or receive, those that users define.
        return _from_bytes, (self.to_bytes(), kinds_of(self))


def leaves(accumulator: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The metrics of a metric or collection, with their names; nested ones are joined by dots."""
    if not hasattr(accumulator, "items"):
        yield name or accumulator.name, accumulator
        return
    for key, member in accumulator.items():
        yield from leaves(member, f"{name}.{key}" if name else key)


def from_bytes(data: bytes) -> Any:
    """The accumulator that `to_bytes` describes. No code in the data is run."""
    return _from_bytes(data, Accumulator._kinds)


def load(path: str | os.PathLike[str]) -> Any:
    """The accumulator that `save` wrote."""
    path = stores.checked(path) if stores.is_url(path) else path  # The error below repeats it.
    try:
        return from_bytes(saving.read(path))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _from_bytes(data: bytes | memoryview, kinds: Mapping[str, type[Accumulator]]) -> Accumulator:
    return decoded(data, kinds)[0]


def decoded(
    data: bytes | memoryview, kinds: Mapping[str, type[Accumulator]] = Accumulator._kinds
) -> tuple[Accumulator, Any]:
    """The accumulator, and the whole tree that was saved with it."""
    data = memoryview(data)
    try:
        tree = saving.decode(data)
        accumulator: Accumulator = _build(tree["accumulator"], kinds)
        accumulator._state.restore(tree["state"])
        name_columns(accumulator, tree.get("origin", {}).get("columns", {}))
        accumulator._state.where = [*map(str, tree.get("origin", {}).get("where", ()))]
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the saved state is inconsistent: {error!r}") from error
    return accumulator, tree


def name_columns(accumulator: Accumulator, columns: Mapping[str, Sequence[Any]]) -> None:
    """Record the columns of each role. As in a merge, the first names stay."""
    state = accumulator._state
    state.columns = state.columns or {role: [*map(str, names)] for role, names in columns.items()}


def _require_same_columns(*both: Mapping[str, Sequence[str]]) -> None:
    for role in {**both[0], **both[1]} if all(both) else ():
        ours, theirs = (columns.get(role, ()) for columns in both)
        if [*map(folded, ours)] != [*map(folded, theirs)]:
            was, now = (", ".join(names) or "not given" for names in (ours, theirs))
            raise InputError(
                "the states were made from other columns: "
                + Message(role, flag_of(role))
                + f" is {was} in one and {now} in the other",
                worded("if those hold the same thing, merge with {any_columns=True}"),
            )


def _kind(cls: type) -> str:
    ours = cls.__module__.startswith("streammetrics.")
    return cls.__name__ if ours else f"user:{cls.__name__}"


def _nested(value: Any) -> Iterator[Accumulator]:
    if isinstance(value, Accumulator):
        yield value
        value = value._options()
    for item in value.values() if isinstance(value, dict) else ():
        yield from _nested(item)


def kinds_of(accumulator: Accumulator) -> dict[str, type[Accumulator]]:
    kinds: dict[str, type[Accumulator]] = {}
    for kind in map(type, _nested(accumulator)):
        if kinds.setdefault(_kind(kind), kind) is not kind:
            raise ValueError(f"two classes are named {kind.__name__}; rename one of them")
    return kinds


def _describe(value: Any) -> Any:
    """Options as JSON values."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Accumulator):
        return value._description
    if isinstance(value, Mapping):
        return {name: _describe(item) for name, item in value.items()}
    return _describe(value.tolist()) if hasattr(value, "tolist") else [*map(_describe, value)]


def _build(node: Any, kinds: Mapping[str, type[Accumulator]]) -> Any:
    if not isinstance(node, dict):
        return node
    if not isinstance(kind := node.get("$kind"), str):
        return {name: _build(item, kinds) for name, item in node.items()}
    if kind not in kinds:
        remedy = "import the module that defines it" + Message("", " with --import MODULE")
        raise InputError(f"the state is of an unknown kind, {kind!r}", remedy)
    return kinds[kind](**_build(node["options"], kinds))


def _difference(name: str, ours: Any, theirs: Any) -> str | None:
    """The first setting in which two descriptions differ."""
    if ours == theirs:
        return None
    if not isinstance(ours, dict) or not isinstance(theirs, dict):
        same = json.dumps(ours) == json.dumps(theirs)  # NaN equals NaN here.
        return None if same else f"{name} is {ours!r} in one and {theirs!r} in the other"
    if ours.get("$kind") != theirs.get("$kind"):
        return _difference(name, ours.get("$kind"), theirs.get("$kind"))
    if ours.keys() != theirs.keys():
        return _difference(name, sorted(ours), sorted(theirs))
    return next(filter(None, (_difference(key, ours[key], theirs[key]) for key in ours)), None)
