"""Weighted sums of a value that each row has on its own, such as a loss."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import Domain
from streammetrics.kernels.compile import Array, helper, scalar, summing
from streammetrics.kernels.rows import at, block_rows, blockwise
from streammetrics.kernels.threads import chunks_for, threaded

_LANES = 512
_SCATTERED = 512  # Few, so that the next rows load while these go to their slots.

Term = Callable[[float, float, float], float]
"""A row's value from its two columns and a parameter; NaN or infinite if the row is bad."""


class Sums(NamedTuple):
    """The total weight, and the weighted sum for each output."""

    weight: float
    total: Array

    @property
    def mean(self) -> Array:
        return self.total / self.weight


@summing
def _all_alike(slots: Array) -> bool:
    mixed = slots[0] != slots[-1]
    for i in range(0 if mixed else len(slots)):
        mixed |= slots[i] != slots[0]
    return not mixed


@summing
def _scatter(terms: Array, weights: Any, slots: Array, table: Array, which: int) -> None:
    for i in range(len(slots)):
        slot, weight, term = np.uint64(slots[i]), np.float64(at(weights, i, 1.0)), terms[i]
        table[slot, which, 0] += weight
        table[slot, which, 1] += weight * term


@functools.cache
def _summer(term: Term) -> tuple[Callable[..., None], ...]:
    """The kernels for one term, which is inlined into their loops."""
    value = scalar(term)

    @summing
    def add_block(
        a: Array, b: Any, parameter: float, weights: Any, slots: Any, table: Array, which: int
    ) -> None:
        """Rows of one slot."""
        mass = total = 0.0
        for i in range(len(a)):
            weight = np.float64(at(weights, i, 1.0))
            mass += weight
            total += weight * value(np.float64(a[i]), np.float64(at(b, i, 0.0)), parameter)
        table[at(slots, 0, 0), which, 0] += len(a) if weights is None else mass
        table[at(slots, 0, 0), which, 1] += total

    @helper
    def add_to_slots(
        a: Array, b: Any, parameter: float, weights: Any, slots: Array, table: Array, which: int
    ) -> None:
        if _all_alike(slots):  # As in a window. Such rows would wait on each other.
            add_block(a, b, parameter, weights, slots, table, which)
            return
        terms = np.empty(len(a))  # A loop of their own vectorises.
        for i in range(len(a)):
            terms[i] = value(np.float64(a[i]), np.float64(at(b, i, 0.0)), parameter)
        _scatter(terms, weights, slots, table, which)

    @summing
    def add_lanes(a: Array, b: Array, parameter: float, lanes: Array) -> None:
        for i in range(len(a)):
            lanes[i] += value(np.float64(a[i]), np.float64(b[i]), parameter)

    def sum_plain(
        chunk: int, start: int, stop: int, a: Array, b: Array, parameter: float, tables: Array
    ) -> None:
        """Several unweighted outputs, read as they lie in memory, into lanes of whole rows."""
        outputs = tables.shape[2]
        # A multiple of 32 rows leaves no remainder to a vectorised loop.
        lanes = np.zeros(outputs * (32 * -(-_LANES // 32 // outputs) if outputs < 128 else 1))
        for low in range(start * outputs, stop * outputs, len(lanes)):
            high = min(low + len(lanes), stop * outputs)
            add_lanes(a[low:high], b[low:high], parameter, lanes)
        tables[chunk, 0, :, 0] = stop - start
        for lane in range(len(lanes)):
            tables[chunk, 0, lane % outputs, 1] += lanes[lane]

    return blockwise(add_block), blockwise(add_to_slots), threaded(sum_plain)


def sum_terms(
    batch: Batch, term: Term, a: Array, b: Array | None = None, parameter: float = 0.0
) -> Array:
    """Sum a term over a batch's rows, as a part for a `Table`."""
    tables = sum_by_slot(term, a, b, parameter, batch.weights, batch.slots, batch.all_slots.size)
    batch.note_slot_weights(tables[:, :, 0, 0])
    return tables


def sum_by_slot(
    term: Term,
    a: Array,
    b: Array | None,
    parameter: float,
    weights: Array | None,
    slots: Array | None,
    size: int,
) -> Array:
    """The weights and sums, by (chunk, slot, output), for slots below `size`."""
    outputs = a.shape[1] if a.ndim > 1 else 1
    tables = np.zeros((chunks_for(a.size, size * outputs), size, outputs, 2))
    together, by_slot, plain = _summer(term)
    if outputs > 1 and weights is None and slots is None:
        cells = a.reshape(-1), (a if b is None else b).reshape(-1)
        plain(len(a), len(tables), *cells, parameter, tables)
    elif slots is None:
        together(len(a), len(tables), block_rows(outputs), a, b, parameter, weights, None, tables)
    else:
        step = min(block_rows(outputs), _SCATTERED)
        by_slot(len(a), len(tables), step, a, b, parameter, weights, slots, tables)
    return tables


def first(value: float, unused: float, parameter: float) -> float:
    return value


def sum_rows(batch: Batch, *columns: Array) -> Array:
    """Sum values that are known for each row. Further columns make further outputs."""
    views = (frozen(x.view(np.uint8) if x.dtype == np.bool_ else x) for x in columns)
    parts = [sum_terms(batch, first, x) for x in views]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def as_part(batch: Batch, total: float) -> Array:
    """A sum over rows that have no weights or slots, as a part for a `Table`."""
    return np.array([[[[batch.size, total]]]], np.float64)


def sum_flags(batch: Batch, flags: Array) -> Array:
    """`sum_rows` of zeros and ones, which is a count where rows have no weights or slots."""
    if batch.weights is None and batch.slots is None and flags.ndim == 1:
        return as_part(batch, float(np.count_nonzero(flags.view(np.bool_))))
    return sum_rows(batch, flags)


def as_outputs(*parts: Array) -> Array:
    """Several sums as the outputs of one."""
    return np.concatenate([part.sum(axis=0, keepdims=True) for part in parts], axis=2)


def all_finite(tables: Array) -> bool:
    return bool(np.count_nonzero(np.isfinite(tables)) == tables.size)


def verified(batch: Batch, tables: Array, **domains: Domain) -> Array:
    """These tables, unless a value outside its column's domain has made them not finite."""
    if not all_finite(tables):
        for role, domain in domains.items():
            batch.verify(role, domain)
    return tables
