"""Centred moments of the truth, the prediction and their difference, for each output."""

from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.batch import OUTPUTS, Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array, helper, kernel, scalar, summing
from streammetrics.kernels.rows import at, block_rows, blockwise
from streammetrics.kernels.threads import chunks_for
from streammetrics.roles import VALUES, Y_PRED, Y_TRUE
from streammetrics.statistics.base import Context, plain
from streammetrics.statistics.partials import DeviceBatch, Partial
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import verified
from streammetrics.statistics.table import Table

# A cell's fields. Three follow each of the middle names: truth, prediction and residual. A mean is
# ORIGIN + OFFSET, because one float64 rounds too coarsely to merge data far from 0.
WEIGHT, ORIGIN, OFFSET, SQUARES, PRODUCTS, FIELDS = 0, 1, 4, 7, 10, 11
_IN_PLACE = 1 << 14  # Rows of a block that need no gathering. Longer ones round more.


class Series(NamedTuple):
    """For each output, the mean and the weighted sum of squares about it."""

    mean: Array
    squares: Array


class Spread(NamedTuple):
    """The moments of one slot. `products` sums (truth - its mean) * (prediction - its mean)."""

    rows: int
    weight: float
    truth: Series
    prediction: Series
    residual: Series
    products: Array

    @property
    def squared_error(self) -> Array:
        total: Array = self.residual.squares + self.weight * self.residual.mean**2
        return total


@scalar
def _shifted(y: float, p: float, origin: Any) -> tuple[float, float, float]:
    y, p = np.float64(y), np.float64(p)
    return y - origin[0], p - origin[1], (y - p) - origin[2]


@scalar
def _set_origin(cell: Array, y: float, p: float) -> None:
    cell[ORIGIN], cell[ORIGIN + 1], cell[ORIGIN + 2] = _shifted(y, p, (0, 0, 0))


@scalar
def _deposit(cell: Array, sums: Any) -> None:
    cell[WEIGHT] += sums[0]
    for k in range(7):
        cell[OFFSET + k] += sums[1 + k]


@summing
def _sum_about_origins(
    y: Array, p: Any, weights: Any, slots: Any, cells: Array, first_try: bool
) -> None:
    """On the first try, the first row of each slot becomes its origin."""
    if slots is None and first_try:
        _set_origin(cells[0], y[0], at(p, 0, 0.0))
    origin = cells[0, ORIGIN], cells[0, ORIGIN + 1], cells[0, ORIGIN + 2]
    mass = sum_a = sum_b = sum_e = aa = bb = ee = ab = 0.0
    for i in range(len(y)):
        if slots is not None:
            cell = cells[np.uint64(slots[i])]
            if first_try and not cell[WEIGHT]:
                _set_origin(cell, y[i], at(p, i, 0.0))
            origin = cell[ORIGIN], cell[ORIGIN + 1], cell[ORIGIN + 2]
        w = np.float64(at(weights, i, 1.0))
        a, b, e = _shifted(y[i], at(p, i, 0.0), origin)
        wa, wb, we = w * a, w * b, w * e
        if slots is not None:
            _deposit(cell, (w, wa, wb, we, wa * a, wb * b, we * e, wa * b))
        else:
            mass, sum_a, aa = mass + w, sum_a + wa, aa + wa * a
            if p is not None:
                sum_b, sum_e = sum_b + wb, sum_e + we
                bb, ee, ab = bb + wb * b, ee + we * e, ab + wa * b
    if weights is None and slots is None:
        mass = float(len(y))
    _deposit(cells[0], (mass, sum_a, sum_b, sum_e, aa, bb, ee, ab))


@helper
def _centre(cells: Array) -> bool:
    """Turn sums about origins into centred ones, and say whether they kept their digits."""
    accurate = True
    for cell in cells:
        if cell[WEIGHT] > 0:
            cell[PRODUCTS] -= cell[OFFSET] / cell[WEIGHT] * cell[OFFSET + 1]
            for k in range(3):
                offset = cell[OFFSET + k] / cell[WEIGHT]
                excess = offset * cell[OFFSET + k]
                accurate &= not excess > 0.999 * cell[SQUARES + k]
                cell[OFFSET + k], cell[SQUARES + k] = offset, max(cell[SQUARES + k] - excess, 0.0)
    return accurate


@helper
def _measure(y: Array, p: Any, weights: Any, slots: Any, cells: Array) -> None:
    """The moments of some rows, about a value from each slot or, if that is far out, the mean."""
    for attempt in range(3):
        _sum_about_origins(y, p, weights, slots, cells, attempt == 0)
        if _centre(cells) or attempt == 2:
            return
        for cell in cells:
            cell[WEIGHT] = cell[PRODUCTS] = 0
            for k in range(3):
                cell[ORIGIN + k] += cell[OFFSET + k]
                cell[OFFSET + k] = cell[SQUARES + k] = 0


@scalar
def _pool(cell: Array, other: Array) -> None:
    """Chan's pairwise update, moving from the heavier mean towards the lighter."""
    if not other[WEIGHT]:
        return
    total = cell[WEIGHT] + other[WEIGHT]
    heavy, light = (cell, other) if cell[WEIGHT] >= other[WEIGHT] else (other, cell)
    share, both = light[WEIGHT] / total, light[WEIGHT] / total * heavy[WEIGHT]
    cross = both
    for k in range(3):
        gap = (light[ORIGIN + k] - heavy[ORIGIN + k]) + (light[OFFSET + k] - heavy[OFFSET + k])
        gap = gap if both else 0.0
        origin, offset = heavy[ORIGIN + k], heavy[OFFSET + k] + gap * share
        cell[ORIGIN + k] = origin + offset
        cell[OFFSET + k] = offset - (cell[ORIGIN + k] - origin)
        cell[SQUARES + k] += other[SQUARES + k] + gap * gap * both
        cross *= gap if k < 2 else 1.0
    cell[PRODUCTS] += other[PRODUCTS] + cross
    cell[WEIGHT] = total


@blockwise
@helper
def _moments(
    y: Array, p: Any, unused: float, weights: Any, slots: Any, table: Array, which: int
) -> None:
    cells = np.zeros((len(table), FIELDS))
    _measure(y, p, weights, slots, cells)
    for slot in range(len(cells)):
        _pool(table[slot, which], cells[slot])


@kernel
def _combine(table: Array, parts: Array, targets: Array) -> None:
    for chunk in range(len(parts)):
        for slot in range(min(parts.shape[1], len(targets))):
            if targets[slot] >= 0:
                for which in range(parts.shape[2]):
                    _pool(table[targets[slot], which], parts[chunk, slot, which])


def _pool_on_device(a: Any, b: Any) -> Any:
    """`_pool` for whole tables."""
    first = a[..., :ORIGIN] >= b[..., :ORIGIN]
    heavy, light = np.where(first, a, b), np.where(first, b, a)
    total, apart = a[..., :ORIGIN] + b[..., :ORIGIN], light - heavy
    share = light[..., :ORIGIN] / np.where(total > 0, total, 1.0)
    gap = np.where(share > 0, apart[..., ORIGIN:OFFSET] + apart[..., OFFSET:SQUARES], 0.0)
    between = np.concatenate([gap * gap, gap[..., :1] * gap[..., 1:2]], -1)
    sums = a[..., SQUARES:] + b[..., SQUARES:] + between * (share * heavy[..., :ORIGIN])
    offset = heavy[..., OFFSET:SQUARES] + gap * share
    return np.concatenate([total, heavy[..., ORIGIN:OFFSET], offset, sums], -1)


class Moments(Statistic):
    """Means and centred sums of squares and products of `y_true` and `y_pred`."""

    key = "Moments()"
    inputs = {Y_TRUE: FINITE, Y_PRED: FINITE}

    def store(self) -> Table:
        return Table(FIELDS, _combine)

    def series(self, batch: Batch) -> tuple[Array, Array | None]:
        return batch.pair(strided=True)

    def summarise(self, batch: Batch) -> Array:
        y, p = self.series(batch)
        slots, outputs = batch.all_slots.size, y.shape[1] if y.ndim > 1 else 1
        chunks = min(len(y), chunks_for(y.size, 4 * slots * outputs))
        tables = np.zeros((chunks, slots, outputs, FIELDS))
        # Each block costs a step for each slot, so with slots a chunk is one block.
        step = block_rows(outputs) if batch.slots is None else len(y) // chunks + 1
        step = max(step, _IN_PLACE) if y.strides == (y.itemsize,) else step
        _moments(len(y), chunks, step, y, p, 0.0, batch.weights, batch.slots, tables)
        return verified(batch, tables, **self.inputs)

    def on_device(self, batch: DeviceBatch, store: Any) -> Partial:
        y, *p = (batch.numbers(role).reshape(batch.size, -1) for role in self.inputs)
        series, weight = (y, *p, y - p[0]) if p else (y,), batch.weight()
        origins = [*map(batch.mean, series)]
        shifted = [x - batch.of_rows(origin) for x, origin in zip(series, origins, strict=True)]
        offsets = [batch.total(x) / np.where(weight > 0, weight, 1.0) for x in shifted]

        def centred(j: int, k: int) -> Any:
            return batch.total(shifted[j] * shifted[k]) - offsets[j] * offsets[k] * weight

        squares = [np.maximum(centred(k, k), 0.0) for k in range(len(series))]
        zero = np.zeros_like(origins[0])
        fields = [zero + weight]
        for some in (origins, offsets, squares):
            fields += [*some, zero, zero][:3]
        return Partial(
            np.stack([*fields, centred(0, 1) if p else zero], -1), combine=_pool_on_device
        )

    def check_saved(self, store: Table, context: Context) -> None:
        outputs = 1 if VALUES in self.inputs else context.seen.form.get(OUTPUTS)
        store.check(context, outputs, signed=True)

    def read(self, store: Table, slot: int, context: Context) -> Spread:
        cells = store.data[slot].T.copy()
        truth, prediction, residual = (
            Series(cells[ORIGIN + k] + cells[OFFSET + k], cells[SQUARES + k]) for k in range(3)
        )
        rows, weight = plain(context.rows[slot]), plain(cells[WEIGHT, 0])
        return Spread(rows, weight, truth, prediction, residual, cells[PRODUCTS])


class ValueMoments(Moments):
    """The moments of the `values` column, which stands as the truth."""

    key = "ValueMoments()"
    inputs = {VALUES: FINITE}

    def series(self, batch: Batch) -> tuple[Array, None]:
        return batch.values(strided=True), None
