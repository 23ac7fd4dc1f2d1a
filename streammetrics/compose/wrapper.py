"""What all wrappers share. However they nest, they keep one state and are read in one way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.compose.collection import Collection
from streammetrics.compose.executor import RoutingExecutor
from streammetrics.compose.keyed import GROUP, PANE
from streammetrics.compose.routing import CLOCK
from streammetrics.compose.slices import Slices
from streammetrics.compose.slicing import Slicing
from streammetrics.compose.view import View, keys_of
from streammetrics.core.access import empty_like
from streammetrics.core.accumulator import Accumulator, Result, leaves
from streammetrics.core.eager import eager
from streammetrics.core.help import explain_options
from streammetrics.core.metric import Metric
from streammetrics.core.results import LEVEL, key_fields, key_headings, split_row
from streammetrics.core.state import Need, State
from streammetrics.core.undefined import undefined
from streammetrics.errors import keyword
from streammetrics.roles import QUERY
from streammetrics.statistics.base import Routes

DEFAULT_RESAMPLES = 200
_PARTS = {"by", "edges", "against"}
_TIDY_FIELDS = "metric", "value", "rows", "low", "high", "p_value", "model", "against"


def whole_number(name: str, value: int, least: int, most: int) -> int:
    if not (isinstance(value, Integral) and least <= value <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


class Wrapper(Accumulator[Result]):
    """An accumulator around another.

    metric: an empty metric, collection or other wrapper. It is a template, and stays empty.
    """

    _executor: RoutingExecutor
    _slices = Slices
    _axis: str | None = None  # The name of the keys that it adds to results.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_options(cls)

    def __init__(self, metric: Accumulator, options: dict[str, Any], **plan: Any) -> None:
        if not isinstance(metric, Metric | Collection | Wrapper):
            raise TypeError(f"{type(self).__name__} takes a metric, such as MSE(), not {metric!r}")
        if metric.rows and not metric._is_member:
            raise ValueError(
                f"the metric already holds rows; {type(self).__name__} takes an empty one"
            )
        self._inner, self._own = empty_like(metric), options
        inner = self._inner if isinstance(self._inner, Wrapper) else None
        self._layers: list[Wrapper] = [self, *(inner._layers if inner else ())]
        if len(set(map(type, self._layers))) < len(self._layers):
            raise ValueError(f"{type(self).__name__} cannot wrap another {type(self).__name__}")
        if inner and inner._state.plan.running:
            raise ValueError(f"Running goes outermost, as in Running({type(self).__name__}(...))")
        self._plan: dict[str, Any] = (inner._plan if inner else {}) | plan
        defaults = {"resamples": DEFAULT_RESAMPLES} if self._plan.get("compared") else {}
        whole = Slicing(**defaults | self._plan)  # type: ignore[arg-type]
        self._executor = RoutingExecutor(self._slices(self._needs(), whole))

    @property
    def _state(self) -> Slices:
        return self._executor.state

    def _options(self) -> dict[str, Any]:
        return {"metric": self._inner, **self._own}

    @property
    def _base(self) -> Accumulator:
        return self._inner._base

    def _needs(self) -> list[Need]:
        return self._base._needs()

    @property
    def _axes(self) -> list[str]:
        return [layer._axis for layer in self._layers if layer._axis]

    @property
    def labels(self) -> list[Label]:
        """The classes of all slices, in the order of per-class results."""
        return self._seen_labels()

    @property
    def late(self) -> int:
        """How many rows came after their window had been dropped. They are not among `rows`."""
        return self._inspect(lambda _: self._state.facts.late)

    def _view(self) -> View:
        if late := self._state.facts.late:
            undefined(
                f"{late:,} rows came too late for "
                + keyword(f"keep={self._state.plan.keep}")
                + ", and are left out"
            )
        return View(self._state, self._base)

    def _part(self, breakdown: int | None, rival: int | None) -> Any:
        """For reading only: a wrapper that shares one named breakdown or comparison, or both."""
        with self._flushed():
            state = self._state.part(breakdown, rival)
        if state.plan == self._state.plan:
            return self
        part = empty_like(self._base)
        for layer in reversed(self._layers):
            named = {name: getattr(state.plan, name) or None for name in _PARTS & layer._own.keys()}
            part = type(layer)(part, **layer._own | named)
        vars(part._state).update(vars(state))
        return part

    def _parts(self) -> dict[str, Any]:
        """Its named breakdowns, or else its named comparisons."""
        if by := self._state.plan.by:
            return {",".join(names): self._part(j, None) for j, names in enumerate(by)}
        return {name: self._part(None, j) for j, name in enumerate(self._state.plan.against)}

    def _by_part(self, read: Callable[[View], Any]) -> Any:
        """What `read` gives, under the name of each breakdown and of each other model."""
        return {name: x._by_part(read) for name, x in self._parts().items()} or read(self._view())

    def _by_slice(self, view: View, value: Callable[[Metric, int], Any] | None = None) -> Any:
        """Nest a value for each metric, by default its result, under the keys of each slice."""
        slots, columns = view.ordered(self._axes)

        def of(part: Any) -> Iterable[Any]:
            if not isinstance(part, Collection):
                return map(partial(value, part) if value else view.values(part).__getitem__, slots)
            found = {name: list(of(member)) for name, member in part.items()}
            found = {name: x for name, x in found.items() if x[0] is not None}
            rows = zip(*found.values(), strict=True) if found else [()] * len(slots)
            return (dict(zip(found, row, strict=True)) for row in rows)

        if not slots:
            return {}
        if not columns:
            return next(iter(of(self._base)))
        if len(columns) == 1:
            return dict(zip(keys_of(columns[0]), of(self._base), strict=True))
        nested: dict[Any, Any] = {}
        for outer, inner, result in zip(*map(keys_of, columns), of(self._base), strict=True):
            nested.setdefault(outer, {})[inner] = result
        return nested

    def _evaluate(self, state: State, slot: int) -> Any:
        return self._by_part(lambda x: self._by_slice(x, x.comparison if x.plan.compared else None))

    def _step(self, batch: tuple[Any, ...], columns: Mapping[str, Any]) -> Any:
        alone = empty_like(self)
        if clock := self._state.facts.kinds.get(CLOCK):  # Saved windows may have their own.
            alone._state.facts.settle(CLOCK, clock)
        alone.update(*batch, **columns)
        # Only an update sees the order of rows, and so finds late ones and queries that come back.
        if self._state.plan.keep or QUERY in self._executor.signature.roles:
            alone._executor.flush()
            self.update(*batch, **columns)
        else:
            self.merge(alone)
        return alone._evaluate(alone._state, 0)

    def _interval(self, state: State, slot: int, level: float) -> Any:
        return self._by_part(lambda x: self._by_slice(x, partial(x.interval, level=level)))

    def bounds(self) -> Any:
        """(low, high) that hold the exact value, for each slice and each metric that has bounds."""
        return self._read(lambda *_: self._by_part(lambda x: self._by_slice(x, x.bounds)))

    def _tidy(self, state: State, slot: int, level: float | None) -> list[dict[str, Any]]:
        if parts := self._parts():
            field = "by" if self._state.plan.by else "versus"
            tidied = ((name, x._tidy(x._state, slot, level)) for name, x in parts.items())
            return [{field: name} | row for name, rows in tidied for row in rows]
        view, rows = self._view(), []
        level = LEVEL if level is None and view.plan.resamples else level
        slots, columns = view.ordered(self._axes)
        fields = key_fields(dict(zip(self._axes, columns, strict=True)))
        if "group" not in fields:  # A single key is always `group`, which programs rely on.
            headings = key_headings(fields, state.columns, _TIDY_FIELDS)
            fields = {headings[key]: x for key, x in fields.items()}
        members = [
            (view.rows(name, x, slots, level), x._entry_names(view.storage(x).context))
            for name, x in leaves(self._base)
        ]
        for _, *keys in zip(slots, *fields.values(), strict=True):
            named = dict(zip(fields, keys, strict=True))
            for results, labels in members:
                for row in split_row(next(results), labels):
                    rows.append(named | row)
        return rows

    def overall(self) -> Any:
        """The result on all slices together, from the same state."""
        return self.pooled().compute()

    def pooled(self, *axes: str) -> Any:
        """An independent accumulator without the slices by "group" or "window", or without both."""
        return self._extract(axes or self._axes, self._state, None)

    @eager
    def unwrapped(self, *, against: bool = False) -> Any:
        """The plain metric or collection on all rows, for the model or the first `against` it."""
        plain = empty_like(self._base)
        with self._flushed():
            keyed = self._state.keyed_states[int(against), False]
            plain._state.absorb(keyed, Routes(np.zeros(max(len(keyed.keys), 1), np.int64)))
        for storage in plain._state.storages.values() if self._state.plan.keep else ():
            storage.unplaced = 0  # Expired rows are no part of its result.
        return plain

    @eager
    def __getitem__(self, key: Any) -> Any:
        """An independent accumulator of what `compute` gives under this key."""
        with self._flushed():
            if parts := self._parts():
                if key not in parts:
                    raise KeyError(f"{key!r} is not one of {', '.join(map(repr, parts))}")
                return parts[key].copy()
            if not self._axes:
                raise KeyError(f"{key!r}: there are no slices; for a member, use unwrapped()")
            axis = self._axes[0]
            view = View(self._state, self._base, windows=axis == "window", pooled=True)
            slot = next((slot for slot, keys in view.slices([axis]) if keys == (key,)), None)
            if slot is None:
                raise KeyError(f"there is no {axis} {key!r}")
            columns = slice(GROUP, None) if axis == "group" else slice(PANE, PANE + 1)
            wanted = view.keyed_states[0, False].keys[slot, columns]
            return self._extract(
                [axis],
                view if axis == "window" else self._state,
                lambda keys: (keys[:, columns] == wanted).all(axis=1),
            )

    __iter__ = None

    def _around(self, base: Accumulator, without: Sequence[str] = ()) -> Any:
        """These wrappers, empty, around another metric."""
        for layer in reversed(self._layers):
            base = base if layer._axis in without else type(layer)(base, **layer._own)
        return base

    @eager
    def _extract(
        self, axes: Any, source: Slices | View, select: Callable[[Any], Any] | None
    ) -> Any:
        part = self._around(empty_like(self._base), axes)
        with self._flushed():
            keyed_states = {}
            for variant, keyed in source.keyed_states.items():
                if "group" in axes and self._state.plan.split(variant[0])[0]:
                    continue  # The first breakdown has all rows.
                keys = keyed.keys[:, :GROUP].copy() if "group" in axes else keyed.keys.copy()
                keys[:, PANE] *= "window" not in axes
                keyed_states[variant] = keyed.rekeyed([(keys, select and select(keyed.keys))])
                for storage in keyed_states[variant].storages.values():
                    storage.unplaced *= not (select or self._state.plan.keep)
                    storage.skipped *= not select
            if isinstance(part, Wrapper):
                part._state.install(keyed_states)
                part._state.facts = self._state.facts.copy()
                if "window" in axes:
                    part._state.facts.forget_windows()
            else:
                part._state.absorb(keyed_states[0, False], Routes())
            taken = part._executor.signature.roles
            part._state.columns = {k: x for k, x in self._state.columns.items() if k in taken}
            part._state.where = self._state.where
        return part

    def __repr__(self) -> str:
        options = "".join(f", {k}={x!r}" for k, x in self._own.items() if x is not None)
        inner = repr(self._inner)[1:].rpartition(" of ")[0]
        return f"<{type(self).__name__}({inner}{options}) of {self.rows:,} rows>"
