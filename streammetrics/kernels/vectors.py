"""Sixteen numbers as one value in compiled code, which LLVM maps to any processor's registers.

Operators work lane by lane, and a plain number takes the type of the vector that it meets. This is
for loops that the compiler cannot vectorise by itself, such as several reductions over short rows.
`view`, `where` and the functions made of them take single numbers too.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from streammetrics.kernels.compile import scalar
from streammetrics.kernels.internals import address_of
from streammetrics.kernels.interpreter import python_form, spend

LANES = 16
Vector: TypeAlias = Any
_INT = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


def _shuffle(builder: Any, a: Any, b: Any, places: Iterable[int]) -> Any:
    order = list(places)
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(order))(order))


def _cast(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    if not isinstance(target, _Vector):
        return context.cast(builder, value, kind, target)
    wanted = context.get_value_type(target)
    if not isinstance(kind, _Vector):
        lane = context.cast(builder, value, kind, target.dtype)
        one = builder.insert_element(wanted(ir.Undefined), lane, _INT(0))
        return _shuffle(builder, one, one, [0] * LANES)
    if kind == target:
        return value
    if isinstance(target.dtype, types.Float):
        widen = builder.fpext if isinstance(kind.dtype, types.Float) else builder.sitofp
    else:
        widen = builder.sext if kind.dtype.signed else builder.zext
    return widen(value, wanted)


def _common(*kinds: Any) -> _Vector | None:
    found = {kind for kind in kinds if isinstance(kind, _Vector)}
    return found.pop() if len(found) == 1 else None


def _define(function: Callable[..., Any], of_floats: str, of_integers: str = "") -> None:
    compares = not of_floats.isalpha() and not of_integers

    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda a, b: (
            _common(a, b) and (_Vector(types.boolean) if compares else _common(a, b))
        )

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind: Any = _common(*signature.args)
        a, b = (_cast(context, builder, *x, kind) for x in zip(args, signature.args, strict=True))
        floats = isinstance(kind.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if floats else builder.icmp_signed)(of_floats, a, b)
        return getattr(builder, of_floats if floats else of_integers)(a, b)

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(build)


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.lshift, "", "shl")
_define(operator.rshift, "", "ashr")
_define(operator.lt, "<")
_define(operator.le, "<=")
_define(operator.eq, "==")
_define(operator.ge, ">=")
_define(operator.gt, ">")


@intrinsic
def cast(typing: Any, value: Any, like: Any) -> Any:
    """A number in every lane, or a vector widened, to a NumPy type or to that of a vector."""
    target = _Vector(like.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], value, target)

    return target(value, like), build


@intrinsic
def view(typing: Any, vector: Any, like: Any) -> Any:
    """The same bits as another type of the same width."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    lane = getattr(like, "dtype", like)
    return (_Vector(lane) if isinstance(vector, _Vector) else lane)(vector, like), build


@intrinsic
def where(typing: Any, flags: Any, yes: Any, no: Any) -> Any:
    kind: Any = _common(yes, no) or typing.unify_types(yes, no)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_cast(context, builder, args[i], signature.args[i], kind) for i in (1, 2))
        return builder.select(args[0], a, b)

    return kind(flags, yes, no), build


@intrinsic
def count(typing: Any, flags: Any) -> Any:
    """How many lanes are true."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(builder.bitcast(args[0], ir.IntType(LANES)))

    return types.uint16(flags), build


@intrinsic
def first(typing: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda _, builder, __, args: builder.extract_element(
        *args, _INT(0)
    )


@intrinsic
def lanes(typing: Any) -> Any:
    """0, 1, 2 and so on, as int32."""
    return _Vector(types.int32)(), lambda *_: ir.VectorType(_INT, LANES)(list(range(LANES)))


@intrinsic
def pairs(typing: Any, vector: Any) -> Any:
    """The even lanes and the odd ones, each twice over. Four rounds combine all lanes in each."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = [_shuffle(builder, args[0], args[0], range(i, 2 * LANES, 2)) for i in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(vector, 2)(vector), build


def _run(context: Any, builder: Any, kind: Any, array: Any, start: Any, size: int) -> Any:
    """A pointer to `size` entries of a contiguous array."""
    run = ir.VectorType(context.get_data_type(kind.dtype), size)
    return builder.bitcast(address_of(context, builder, kind, array, start, size), run.as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_run(context, builder, array, args[0], args[1], LANES), align=1)

    return _Vector(array.dtype)(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _run(context, builder, array, args[0], args[1], LANES), align=1)

    return types.none(array, types.intp, _Vector(array.dtype)), build


def _joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    a, b = _joined(builder, parts[: len(parts) // 2]), _joined(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, a, b, range(2 * a.type.count))


@intrinsic(prefer_literal=True)
def gather(typing: Any, array: Any, starts: Any, offset: Any, width: Any) -> Any:
    """`array[starts[:LANES] + offset + k]` for each k below `width`, a constant 1 or 4."""
    size = width.literal_value

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells = (address_of(context, builder, starts, args[1], _INT(i)) for i in range(LANES))
        places = map(builder.load, cells)
        runs = (
            _run(context, builder, array, args[0], builder.add(x, args[2]), size) for x in places
        )
        parts = [builder.load(run, align=1) for run in runs]
        found = [_joined(builder, parts[k::size]) for k in range(size)]
        # Processors shuffle fastest within runs of four lanes, so transpose each such square.
        for _ in range(size // 2):
            found = [
                _shuffle(
                    builder,
                    found[k // 2],
                    found[k // 2 + 2],
                    (i // 4 * 4 + k % 2 * 2 + i % 4 // 2 + i % 2 * LANES for i in range(LANES)),
                )
                for k in range(4)
            ]
        return context.make_tuple(builder, signature.return_type, found)

    return types.UniTuple(_Vector(array.dtype), size)(array, starts, types.intp, width), build


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to bring memory into the cache. The address need not be valid."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer(), _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [builder.inttoptr(args[0], kind.args[0]), *map(_INT, (0, 2, 1))])

    return types.none(types.intp), build


class _Lanes(np.ndarray[Any, Any]):
    """A vector where Python runs a kernel. `+=` makes a new one, as it does of a number."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        spend(2)
        return ufunc(*_alike(*operands)).view(_Lanes)


def _alike(*values: Any) -> list[Any]:
    """Plain arrays, all of the type of the vector among these values."""
    dtype = next((x.dtype for x in values if isinstance(x, _Lanes)), None)
    return [np.asarray(x).astype(dtype, copy=False) for x in values]


def _dtype(like: Any) -> Any:
    return like if isinstance(like, type) else np.asarray(like).dtype


@python_form(cast)
def _python_cast(value: Any, like: Any) -> Any:
    return np.full(LANES, np.asarray(value)).astype(_dtype(like)).view(_Lanes)


@python_form(where)
def _python_where(flags: Any, yes: Any, no: Any) -> Any:
    if isinstance(flags, _Lanes):
        return np.where(flags, *_alike(yes, no)).view(_Lanes)
    return yes if flags else no


@python_form(load)
def _python_load(array: Any, start: int) -> Any:
    return np.array(array[start : start + LANES]).reshape(LANES).view(_Lanes)


@python_form(store)
def _python_store(array: Any, start: int, vector: Any) -> None:
    array[start : start + LANES] = vector


@python_form(gather)
def _python_gather(array: Any, starts: Any, offset: int, width: int) -> Any:
    return tuple(np.array(array[starts[:LANES] + offset + k]).view(_Lanes) for k in range(width))


python_form(view)(lambda vector, like: np.asanyarray(vector).view(_dtype(like))[()])
python_form(count)(np.count_nonzero)
python_form(first)(operator.itemgetter(0))
python_form(lanes)(lambda: np.arange(LANES, dtype=np.int32).view(_Lanes))
python_form(pairs)(lambda vector: (np.tile(vector[::2], 2), np.tile(vector[1::2], 2)))
python_form(prefetch)(lambda address: None)


@scalar
def larger(a: Vector, b: Vector) -> Vector:
    """The larger in each lane; `b` where either is NaN."""
    return where(a > b, a, b)


@scalar
def exp(x: Vector) -> Vector:
    """The exponential of `x <= 0`, to 1e-15 relative (3e-7 in float32 lanes); 0 if too small."""
    return _exp(x)


def _exp(x: Vector) -> Vector:
    return np.exp(x)


@overload(_exp, jit_options={"forceinline": True, "fastmath": {"contract"}})
def _typed_exp(x):  # type: ignore[no-untyped-def]
    narrow = x == _Vector(types.float32)
    whole, degree = (np.int32, 5) if narrow else (np.int64, 11)
    facts, ln2 = np.finfo(np.float32 if narrow else np.float64), math.log(2)
    digits, bias = facts.nmant, facts.maxexp - 1
    rounder = 1.5 * 2.0**digits + bias  # Adding this leaves a power's exponent in the low bits.
    # Interpolating (exp(r) - 1) / r at Chebyshev's nodes keeps exp(0) exact.
    nodes = np.cos(np.pi * (np.arange(degree) + 0.5) / degree + 1e-9) * ln2 / 2
    terms = (*np.linalg.solve(np.vander(nodes), np.expm1(nodes) / nodes).tolist(), 1.0)

    # In float64, a first part of few bits has exact whole multiples.
    parts = (ln2,) if narrow else (0.693359375, -2.1219444005469058e-4)

    def exp(x):  # type: ignore[no-untyped-def]
        rest = larger(-bias * ln2, x)
        shifted = rest * (1 / ln2) + rounder
        power = shifted - rounder
        for part in parts:
            rest = rest - power * part
        total = rest * terms[0] + terms[1]
        for term in terms[2:]:
            total = total * rest + term
        return total * view(view(shifted, whole) << digits, rest)

    return exp


_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_TERMS = tuple(2 / k for k in range(19, 0, -2))


@scalar
def log1p(x: Vector) -> Vector:
    """`log(1 + x)` of float64 `x > -1`, accurate for tiny `x` too; NaN unless that is finite."""
    bits = view(1 + x, np.int64)
    power = (bits - _ROOT_HALF) >> 52
    rest = where(power == 0, x, view(bits - (power << 52), x) - 1)
    ratio, total = rest / (rest + 2), x * 0
    for term in _ATANH_TERMS:
        total = total * (ratio * ratio) + term
    # Read from a float's low bits, since few processors convert several int64 at once.
    return (view(power + (0x4338 << 48), x) - 1.5 * 2.0**52) * math.log(2) + total * ratio
