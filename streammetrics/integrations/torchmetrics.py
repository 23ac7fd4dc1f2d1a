"""Any accumulator as a `torchmetrics.Metric`, so that a port changes only constructors."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Self

import numpy as np

from streammetrics.compose.access import axes_of, members_of
from streammetrics.core.access import empty_like, from_bytes_like, settings_of, signature_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra
from streammetrics.core.results import by_name, key_fields
from streammetrics.errors import InputError
from streammetrics.execute.mistakes import SWAP
from streammetrics.roles import PREDICTIONS, QUERY, SAMPLE_WEIGHT, VALUES, Y_PRED, Y_TRUE, X

with needs_extra("torchmetrics"):
    import torch
    import torchmetrics
    from torchmetrics.utilities.distributed import gather_all_tensors

    from streammetrics.integrations.deferred import Deferred
    from streammetrics.integrations.torch import all_reduce, as_bytes, as_tensor, has_ranks

__all__ = ["TorchMetric"]

# torchmetrics' names for columns, other than `preds` and `target`.
_ROLES = {"value": VALUES, "weight": SAMPLE_WEIGHT, "indexes": QUERY, "data": X, "labels": Y_PRED}
_MOST_BYTES = 1 << 20  # Of a batch that is copied, so that its own value can be deferred.
_MOST_DEFERRED = 4  # An older value that is still in use is computed, which frees its batch.

Call = tuple[tuple[Any, ...], dict[str, Any]]


class TorchMetric(torchmetrics.Metric):
    """Takes `(preds, target)`, gives tensors, and synchronises in `compute`.

    Further columns, such as `sample_weight` or `group`, go by name.

    metric: an empty metric, collection or wrapper. It is a template, and stays empty.
    preds: what the predictions are: "y_logit", "y_score" or "y_pred". By default they are what the
        metric takes after the truth, and never logits.
    name: its key in a `MetricCollection` that is made from a list; by default the metric's class.
    options: those of any `torchmetrics.Metric`, such as `sync_on_compute` and `process_group`.
    """

    is_differentiable = False
    full_state_update = True  # Wrappers that reach into a metric's tensors then refuse this one.

    def __new__(cls, metric: Any = None, *_: Any, name: str | None = None, **__: Any) -> Self:
        name = name or (type(metric) if cls is TorchMetric else cls).__name__
        instance: Self = _instance(cls, name)
        return instance

    def __init__(
        self,
        metric: Accumulator,
        *,
        preds: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(metric, Accumulator):
            raise TypeError(f"TorchMetric takes a metric, such as sm.MSE(), not {metric!r}")
        if metric.rows:
            raise ValueError("the metric already holds rows; TorchMetric takes an empty one")
        super().__init__(**{"distributed_available_fn": has_ranks} | options)
        vars(self)["higher_is_better"] = getattr(metric, "higher_is_better", None)
        self._local = empty_like(metric)
        self._calls = _Calls(metric, preds)
        self._steps = _Steps(self._local)
        self._reduced = self._local
        self._is_saved = self._has_rows = False

    @property
    def accumulator(self) -> Any:
        """This rank's accumulator or, while the metric is synchronised, that of all ranks."""
        return self._reduced if self._is_synced else self._local

    @torch.compiler.disable
    def update(self, *batch: Any, **columns: Any) -> None:
        """Add a batch, whole or not at all."""
        self._add(self._local.update, self._calls.translate(batch, columns))

    @torch.compiler.disable
    def forward(self, *batch: Any, **columns: Any) -> Any:
        """Add a batch, and return its own value, which may be computed only once it is used."""
        call, steps = self._calls.translate(batch, columns), self._steps
        if self.dist_sync_on_step:
            self._add(self._local.update, call)
            alone = empty_like(self._local).update(*call[0], **call[1])
            if self.distributed_available_fn():
                alone = self._of_all_ranks(alone, self.dist_sync_fn, self.process_group)
            value = self._as_tensors(alone.compute())
        elif steps.are_numbers and (copied := _copied(call)):
            self._add(self._local.update, copied)
            value = steps.defer(copied, self._float, self._device)
        else:
            result = self._add(self._local, call)
            if type(result) is float and not steps.are_numbers:
                steps.begin(call)
            value = self._as_tensors(result)
        vars(self)["_forward_cache"] = value
        return value

    def _add(self, take: Callable[..., Any], call: Call) -> Any:
        try:
            result = take(*call[0], **call[1])
        except InputError as error:
            raise self._calls.explained(error) from None
        vars(self).update(_computed=None, _update_count=self._update_count + 1, _has_rows=True)
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        # A module's own method takes half as long as an update, and a collection sets this at each.
        if name == "_computed":
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update  # `_add` keeps the count, and no gradient is ever recorded.

    def _filter_kwargs(self, **columns: Any) -> dict[str, Any]:
        """Of the columns that a collection was given, those that this member reads."""
        return columns and {name: x for name, x in columns.items() if name in self._calls.roles}

    @torch.compiler.disable
    def compute(self) -> Any:
        """The result on the rows of all ranks, with tensors for its numbers and arrays."""
        if self.update_called and not self._has_rows:
            raise ValueError(
                "this metric's batches went to another, whose state it cannot share; remove "
                "compute_groups= from the MetricCollection"
            )
        return self._as_tensors(self.accumulator.compute())

    def _as_tensors(self, result: Any) -> Any:
        if isinstance(result, Mapping):
            result = by_name(_named_parts(result, self._local))
        return _tensors(result, self._float, self._device)

    @property
    def _float(self) -> torch.dtype:
        return torch.float64 if self._dtype is torch.float64 else torch.float32

    def reset(self) -> None:
        super().reset()
        self._reduced = self._local.reset()
        self._steps, self._has_rows = _Steps(self._local), False

    def merge_state(self, incoming_state: Any) -> None:
        """Add the rows of another `TorchMetric`."""
        other = getattr(incoming_state, "accumulator", incoming_state)
        self._add(self._local.merge, ((other,), {}))

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        group = process_group or self.process_group
        self._reduced = self._of_all_ranks(self._local, dist_sync_fn, group)

    def _of_all_ranks(self, own: Accumulator, gather: Any, group: Any) -> Accumulator:
        if gather in (None, gather_all_tensors):
            return all_reduce(own, group)
        merged = empty_like(own)
        for state in gather(as_tensor(own.to_bytes()).to(self._device), group=group):
            merged.merge(from_bytes_like(own, as_bytes(state)))
        return merged

    def persistent(self, mode: bool = False) -> None:
        """Set whether `state_dict` holds the rows. As in torchmetrics, at first it does not."""
        self._is_saved = mode

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._is_saved:
            destination[prefix + "state"] = as_tensor(self.accumulator.to_bytes())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if (saved := state_dict.pop(prefix + "state", None)) is not None:
            self._add(self._local.load_state_dict, (({"state": as_bytes(saved)},), {}))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot values as torchmetrics does. `sm.plot(metric.accumulator)` draws curves."""
        return self._plot(val, ax)

    def extra_repr(self) -> str:
        return repr(empty_like(self._local))[1:].rpartition(" of ")[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _instance, (type(self).__base__, type(self).__name__), self.__getstate__()


def _instance(base: type, name: str) -> Any:
    return object.__new__(_named(base, name))


@cache
def _named(base: type, name: str) -> type:
    """A `MetricCollection` names the metrics of a list after their classes."""
    return type(name, (base,), {"__module__": base.__module__, "__doc__": base.__doc__})


class _Calls:
    """Turns torchmetrics' arguments into an accumulator's."""

    def __init__(self, metric: Accumulator, preds: str | None) -> None:
        signature = signature_of(metric)
        self.allowed = [role for role in PREDICTIONS if role in signature.roles]
        if preds is not None and preds not in self.allowed:
            choices = " or ".join(map(repr, [*self.allowed, None]))
            raise ValueError(f"preds must be {choices} for this metric, not {preds!r}")
        self.ours = signature.positional
        self.theirs = (*self.ours, signature.last)
        self.roles = {role: role for role in signature.roles}
        self.roles |= {name: role for name, role in _ROLES.items() if role in signature.roles}
        self.preds = preds or self.ours[-1]
        if self.ours[0] == Y_TRUE and len(self.ours) == 2:
            third = QUERY if QUERY in signature.roles else signature.last
            self.theirs = self.preds, Y_TRUE, third
            self.roles |= {"preds": self.preds, "target": Y_TRUE}
        self.knows_axis = settings_of(metric).class_axis != -1
        self.multilabel = settings_of(metric).multilabel

    def translate(self, batch: tuple[Any, ...], columns: Mapping[str, Any]) -> Call:
        if self.knows_axis and len(batch) == 2 and not columns and self.theirs[1] == Y_TRUE:
            preds, target = batch  # The usual call, spelled out for speed.
            in_order = self.preds == self.ours[1]
            return ((target, preds), {}) if in_order else ((target,), {self.preds: preds})
        given = dict(zip(self.theirs, batch, strict=False))
        if columns:
            given |= {self.roles.get(name, name): x for name, x in columns.items()}
        if len(given) < len(batch) + len(columns):
            raise TypeError("pass preds and target once, and further columns by name")
        if not self.knows_axis:
            self._check_axis(*(np.shape(given.get(role, 0)) for role in (self.preds, Y_TRUE)))
        if VALUES in given:  # torchmetrics takes any shape. With three axes, each entry is a row.
            values = _tensor(given[VALUES])
            shape = (*values.shape, 1) if values.ndim == 2 else values.shape
            given[VALUES] = values.reshape(shape)
            # Its weights line up with the last axes, and `sample_weight` with the first.
            weights = given.get(SAMPLE_WEIGHT)
            if weights is not None and not np.ndim(columns.get(SAMPLE_WEIGHT, 1)):
                given[SAMPLE_WEIGHT] = _tensor(weights).broadcast_to(values.shape).reshape(shape)
        return (), given

    def _check_axis(self, preds: tuple[int, ...], target: tuple[int, ...]) -> None:
        """torchmetrics has classes on axis 1. The first batch must show that these have not."""
        if len(preds) > 2 and (self.multilabel or (preds[0], *preds[2:]) == target == preds[:-1]):
            raise InputError(
                f"preds of shape {tuple(preds)} may have their classes on axis 1 or on the last",
                f"give the metric class_axis=1 or class_axis={len(preds) - 1}",
            )
        self.knows_axis = True

    def explained(self, error: InputError) -> InputError:
        """A refusal, with its remedy as it is here."""
        if error.remedy == SWAP:
            problem = str(error).removesuffix(f"; {SWAP}")
            return InputError(problem, "a TorchMetric takes (preds, target)", Y_TRUE, error.row)
        if others := [x for x in self.allowed if x != self.preds and f"{x}=" in str(error)]:
            choices = " or ".join(f'preds="{x}"' for x in self.allowed if x in (*others, "y_logit"))
            remedy = f"in a TorchMetric, say so with {choices}"
            return InputError(str(error), remedy, error.column, error.row)
        return error


class _Steps:
    """The own values of an epoch's steps, where those are single numbers."""

    def __init__(self, metric: Accumulator) -> None:
        self.twin = empty_like(metric)  # Takes the batches whose values are used.
        self.are_numbers = False  # The first step shows it.
        self.latest: deque[weakref.ref[Deferred]] = deque()

    def begin(self, call: Call) -> None:
        """The twin must read later batches in the light of the first, as the metric does."""
        self.are_numbers = self.twin.update(*call[0], **call[1]).rows > 0

    def defer(self, call: Call, dtype: torch.dtype, device: torch.device) -> Deferred:
        if len(self.latest) >= _MOST_DEFERRED and (old := self.latest.popleft()()) is not None:
            with suppress(InputError):  # A bad batch from a device is for a read to report.
                old.wait()
        value = Deferred.of(
            lambda: _tensors(self.twin(*call[0], **call[1]), dtype, device), dtype, device
        )
        self.latest.append(weakref.ref(value))
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Steps, (empty_like(self.twin),)


def _copied(call: Call) -> Call | None:
    """A call that later changes to its tensors cannot reach, if it has only small, plain ones."""
    values, named = call
    size = 0
    for x in (*values, *named.values()):
        if type(x) is not torch.Tensor or x.layout is not torch.strided:
            return None
        size += x.nbytes
    if size > _MOST_BYTES:
        return None
    return tuple(map(_copy, values)), {role: _copy(x) for role, x in named.items()}


def _tensor(column: Any) -> torch.Tensor:
    """Python's floats keep their precision."""
    return column if isinstance(column, torch.Tensor) else torch.tensor(np.asarray(column))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def _named_parts(
    result: Any, metric: Accumulator, path: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Loggers take flat dicts with text for keys. These are named as in `scalars`: "f1/de"."""
    if isinstance(result, Mapping):
        for key, part in result.items():
            yield from _named_parts(part, metric, (*path, key))
        return
    axes = axes_of(metric)
    keys = key_fields(dict(zip(axes, path, strict=False))).values()
    name = ".".join(map(str, path[len(axes) :])) or next(iter(members_of(metric)))
    yield "/".join(map(str, (name, *keys))), result


def _tensors(result: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """A result with tensors for its numbers and arrays. Counts stay integers."""
    if isinstance(result, float):
        return torch.scalar_tensor(result, dtype=dtype, device=device)
    if isinstance(result, Mapping):
        return {key: _tensors(x, dtype, device) for key, x in result.items()}
    if isinstance(result, tuple | list):
        parts = [_tensors(x, dtype, device) for x in result]
        return getattr(result, "_make", type(result))(parts)
    if (array := np.array(result)).dtype.kind not in "biuf":
        return result
    return torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None, device=device)
