"""Tensors that answer NumPy's operators and functions, so that code for arrays runs on a device.

Nothing here reads a value. What would have to, or has no counterpart, raises `TypeError`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from streammetrics.batch.tensors import sent_to
from streammetrics.device import doubles
from streammetrics.kernels.compile import Array

WITHOUT_FLOAT64 = {"mps"}  # Devices that lack it without saying so.
_LANES = 256
_REAL, _WHOLE, _FLAG = map(np.dtype, (np.float64, np.int64, np.bool_))
_OPERATORS: dict[str, Callable[..., Any]] = {  # These take Python's numbers as they are.
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "power": operator.pow,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "invert": operator.invert,
}
_ROUNDS_UP = {"less": True, "greater_equal": True, "greater": False, "less_equal": False}
# torch has these under the same names, with the same values.
_NAMESAKES = """absolute negative square sqrt divide floor_divide remainder maximum minimum floor
    ceil trunc exp exp2 expm1 log log2 log10 log1p logaddexp hypot sin cos tan arcsin arccos arctan
    arctan2 sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg isfinite isnan isinf bitwise_and
    bitwise_or bitwise_xor logical_and logical_or logical_xor logical_not""".split()  # noqa: SIM905
_OTHERS: dict[str, Callable[..., Any]] = {
    "rint": torch.round,
    "sign": lambda x: torch.where(x == x, x.sign(), x),
}


def has_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type not in WITHOUT_FLOAT64


class DeviceArray(NDArrayOperatorsMixin):
    """Real numbers count as float64, and whole ones as int64, whatever the tensor's dtype.

    `parts` is one tensor or, for computed numbers on a device without float64, a `doubles.Pair`.
    """

    def __init__(self, *parts: Tensor) -> None:
        self.parts = parts
        self.is_shared = False  # Whether NumPy would have a view of it, or it would be one.

    @property
    def tensor(self) -> Tensor:
        return self.parts[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> Any:
        kind = self.tensor.dtype
        return _REAL if kind.is_floating_point else _FLAG if kind == torch.bool else _WHOLE

    def __len__(self) -> int:
        return len(self.tensor)

    def _unread(self, *values: Any, **named: Any) -> NoReturn:
        raise TypeError("these values are on a device, and reading them would wait for it")

    __array__ = __bool__ = __iter__ = _unread

    def each(self, change: Callable[[Tensor], Tensor]) -> "DeviceArray":
        """With its values picked or arranged in another way."""
        view = DeviceArray(*map(change, self.parts))
        self.is_shared = view.is_shared = True
        return view

    def reshape(self, *shape: Any) -> "DeviceArray":
        return self.each(lambda x: x.reshape(*shape))

    def __getitem__(self, index: Any) -> "DeviceArray":
        items = index if isinstance(index, tuple) else (index,)
        if not all(x is None or x is ... or type(x) in (int, slice) for x in items):
            self._unread()
        return self.each(lambda x: x[index])

    def at(self, positions: "DeviceArray") -> "DeviceArray":
        """The rows at positions that are known to exist. A device would crash on any other."""
        return self.each(lambda x: x[positions.tensor])

    def astype(self, dtype: Any, copy: bool = True) -> "DeviceArray":
        dtype, tensor = np.dtype(dtype), self.tensor
        if dtype == _FLAG:
            return DeviceArray(tensor if self.dtype == _FLAG else tensor != 0)
        if dtype == _WHOLE and len(self.parts) > 1:
            whole: Any = np.where(self < 0, np.ceil(self), np.floor(self))
            return DeviceArray(whole.parts[0].long() + whole.parts[1].long())
        if dtype not in (_WHOLE, _REAL):
            raise TypeError(f"a device does not compute in {dtype}")
        if len(self.parts) > 1:
            return DeviceArray(*self.parts)
        if dtype == _REAL and not has_float64(tensor.device):
            return DeviceArray(*doubles.of_tensor(tensor))
        return DeviceArray(tensor.long() if dtype == _WHOLE else tensor.double())

    def beside(self, value: Any, dtype: Any = None) -> "DeviceArray":
        """A number or a small array of the host, on this array's device."""
        if isinstance(value, DeviceArray):
            return value if dtype is None else value.astype(dtype)
        value = np.asarray(value, dtype or _dtype_of(value))
        device = self.tensor.device
        return DeviceArray(
            *_constant(value.tobytes(), value.dtype, value.shape, device, has_float64(device))
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *values: Any, **named: Any) -> Any:
        (out,), name = named.pop("out", (None,)), ufunc.__name__
        if method != "__call__" or named or (out is not None and getattr(out, "is_shared", True)):
            return NotImplemented
        dtype = _computed_in(ufunc, *map(_dtype_of, values))
        is_plain = len(self.parts) == 1 and self.dtype == _REAL and isinstance(values[-1], float)
        if name in _ROUNDS_UP and is_plain:  # Spares widening the tensor.
            bound = _rounded(float(values[1]), self.tensor.dtype, _ROUNDS_UP[name])
            result = DeviceArray(_OPERATORS[name](self.tensor, bound))
        elif dtype == _REAL and not has_float64(self.tensor.device):
            if name == "power" and type(values[1]) is int and values[1] > 0:
                result = functools.reduce(operator.mul, values[:1] * values[1])
            elif name in doubles.UFUNCS:
                found = doubles.UFUNCS[name](*(self.beside(x, dtype).parts for x in values))
                result = DeviceArray(*found) if isinstance(found, tuple) else DeviceArray(found)
            else:
                return NotImplemented
        elif name in _OPERATORS:
            plain = (x if type(x) in (int, float) else self.beside(x, dtype).tensor for x in values)
            result = DeviceArray(_OPERATORS[name](*plain))
        elif function := getattr(torch, name) if name in _NAMESAKES else _OTHERS.get(name):
            result = DeviceArray(function(*(self.beside(x, dtype).tensor for x in values)))
        else:
            return NotImplemented
        if out is not None:  # As for `a += b`. No tensor ever changes.
            out.parts = result.parts
        return result if out is None else out

    def __array_function__(self, function: Any, types: Any, values: Any, named: Any) -> Any:
        own = _FUNCTIONS.get(function.__name__)
        return own(*values, **named) if own else NotImplemented

    def along_rows(self, how: str, axis: Any) -> "DeviceArray":
        """Rows that do not count are still there, so nothing may reduce over rows."""
        if type(axis) is not int or axis % self.ndim == 0:
            raise TypeError("only the entries of each row can be reduced")
        if len((wide := self.astype(self.dtype)).parts) > 1:
            return wide.each(lambda x: x.movedim(axis, 0)).by_slot(how, None, 1)[0]
        return DeviceArray(getattr(torch, how)(wide.tensor, axis))

    def sum(self, axis: int | None = None) -> "DeviceArray":
        return self.along_rows("sum", axis)

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / self.shape[axis or 0]

    def max(self, axis: int | None = None) -> "DeviceArray":
        return self.along_rows("amax", axis)

    def min(self, axis: int | None = None) -> Any:
        return -(-self).max(axis)

    def any(self, axis: int | None = None) -> "DeviceArray":
        return self.astype(_FLAG).along_rows("any", axis)

    def all(self, axis: int | None = None) -> "DeviceArray":
        return self.astype(_FLAG).along_rows("all", axis)

    def clip(self, low: Any = None, high: Any = None) -> Any:
        kinds = (int,) if self.dtype == _WHOLE else (int, float)
        plain = {type(low), type(high)} <= {*kinds} and self.dtype != _FLAG
        if plain and len(wide := self.astype(self.dtype).parts) == 1:
            return DeviceArray(wide[0].clamp(low, high))
        raised = self if low is None else np.maximum(self, low)
        return raised if high is None else np.minimum(raised, high)

    def by_slot(self, how: str, slots: "DeviceArray | None", size: int) -> "DeviceArray":
        """The "sum" or the "amax" of the rows in each of `size` slots; 0 where there is none."""
        index = None if slots is None else slots.tensor
        if len(self.parts) == 1:
            return DeviceArray(scattered(self.tensor, how, index, size))
        found = (doubles.total if how == "sum" else doubles.largest)(
            (self.parts[0], self.parts[1]),
            lambda x, how: scattered(x, how, index, size),
            lambda x: x if index is None else x[index],
        )
        return DeviceArray(*found)


def scattered(values: Tensor, how: str, index: Tensor | None, size: int) -> Tensor:
    """Reduce rows by their index, without the wait that `bincount` has for the largest."""
    if index is None:
        return values.sum(0, keepdim=True) if how == "sum" else values.amax(0, keepdim=True)
    rows, rest = len(index), values.shape[1:]
    # Neighbouring rows often share a cell; separate counters spare them waiting on each other.
    room = min(_LANES, rows // (8 * size))
    lanes = math.gcd(rows, 1 << room.bit_length() - 1) if room and how == "sum" else 1
    values = values.reshape(-1, lanes, *rest)
    index = index.reshape(-1, lanes, *[1] * len(rest)).expand_as(values)
    table = values.new_zeros(size, lanes, *rest)
    if how != "sum":
        return table.scatter_reduce_(0, index, values, how, include_self=False)[:, 0]
    table.scatter_add_(0, index, values)
    return table.sum(1) if lanes > 1 else table[:, 0]


def to_host(parts: Sequence[Array]) -> Array:
    """An array from its parts, once those have come over."""
    return parts[0] if len(parts) == 1 else np.add(*parts, dtype=np.float64)


@functools.lru_cache(maxsize=256)
def _constant(data: bytes, dtype: Any, shape: Any, device: Any, wide: bool) -> tuple[Tensor, ...]:
    values = np.frombuffer(data, dtype).reshape(shape)
    parts = doubles.split(values) if dtype == _REAL and not wide else (values,)
    return tuple(sent_to(torch.tensor(x), device) for x in parts)


@functools.lru_cache(maxsize=256)
def _rounded(bound: float, dtype: torch.dtype, up: bool) -> float:
    """The next number of a dtype, which its values compare with as they do with the bound."""
    near = torch.tensor(bound, dtype=torch.float64, device="cpu").to(dtype)
    if near.item() < bound if up else near.item() > bound:
        near = near.nextafter(near.new_tensor(math.inf if up else -math.inf))
    return float(near)


def _dtype_of(value: Any) -> Any:
    kind = (value if isinstance(value, DeviceArray) else np.asarray(value)).dtype.kind
    if kind not in "biuf":
        raise TypeError("a device computes only with real numbers")
    return _REAL if kind == "f" else _FLAG if kind == "b" else _WHOLE


@functools.cache
def _computed_in(ufunc: Any, *dtypes: Any) -> Any:
    return _dtype_of(np.empty(0, ufunc.resolve_dtypes((*dtypes, None))[0]))


def _alike(values: Sequence[Any], first: Any = None) -> list[tuple[Tensor, ...]]:
    """The parts of each value, in a dtype that holds them all."""
    first = next(x for x in (first, *values) if isinstance(x, DeviceArray))
    dtype = np.result_type(*map(_dtype_of, values))
    return [first.beside(x, dtype).parts for x in values]


def _where(flags: Any, yes: Any, no: Any) -> DeviceArray:
    both = _alike((yes, no), flags)
    flags = DeviceArray(*both[0]).beside(flags, _FLAG).tensor
    return DeviceArray(*(torch.where(flags, a, b) for a, b in zip(*both, strict=True)))


def _joiner(join: Callable[..., Tensor]) -> Callable[..., DeviceArray]:
    return lambda arrays, axis=0: DeviceArray(
        *(join(parts, axis) for parts in zip(*_alike(arrays), strict=True))
    )


def _sort(a: DeviceArray) -> DeviceArray:
    """Along the last axis. Pairs are ordered by their first parts, and those by their second."""
    if a.ndim < 2:
        raise TypeError("only the entries of each row can be sorted")
    for part in reversed(range(len(a.parts))):
        order = a.parts[part].argsort(stable=True)
        a = a.each(functools.partial(torch.gather, dim=-1, index=order))
    return a


def _like(fill: int) -> Callable[[DeviceArray], DeviceArray]:
    return lambda a: a.beside(fill, a.dtype).each(lambda x: x.expand(a.shape))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x: getattr(DeviceArray, x) for x in ("sum", "mean", "max", "min", "any", "all", "clip")},
    "where": _where,
    "sort": _sort,
    "stack": _joiner(torch.stack),
    "concatenate": _joiner(torch.cat),
    "column_stack": _joiner(lambda parts, axis: torch.column_stack(parts)),
    "zeros_like": _like(0),
    "ones_like": _like(1),
    "round": lambda a: np.rint(a),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "reshape": DeviceArray.reshape,
    "moveaxis": lambda a, source, to: a.each(lambda x: x.movedim(source, to)),
    "expand_dims": lambda a, axis: a.each(lambda x: x.unsqueeze(axis)),
    "squeeze": lambda a, axis: a.each(lambda x: x.squeeze(axis)),
    "broadcast_to": lambda a, shape: a.each(lambda x: x.expand(shape)),
}
