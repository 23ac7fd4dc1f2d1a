"""What the numbers of a table say about which of its rows are totals."""

import math
from collections.abc import Sequence

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import Value
from streammetrics.sources.columns import ParsedColumn

ROUNDING = 0.01  # A spreadsheet saves its cells as they are shown, so their sums may be off.
# The odds against a chance match that are enough, with and without a label that hints at totals.
_ODDS = {True: 20, False: 100_000}
_SMALL, _HUGE = 10, 1e100


def can_be_added(value: Value) -> bool:
    return isinstance(value, int | float) and abs(value) < _HUGE


def as_numbers(cells: ParsedColumn) -> Array | None:
    """With 0 for other values; None for a column of lists, or one that ends in text."""
    data = cells.data
    if cells.lengths is not None or not isinstance(cells.names, list | None):
        return None
    if cells.names is not None:
        if not cells.names or isinstance(cells.names[data[-1]], str):
            return None
        data = np.array([x if can_be_added(x) else 0 for x in cells.names], float)[data]
    return data if cells.missing is None else np.where(cells.missing, 0, data)


def ends_in_sums(numbers: Array, *, hinted: bool) -> bool:
    """Whether the last row holds the sums of the others, and chance does not explain that."""
    odds = 1.0
    for column in np.unique(np.nan_to_num(numbers), axis=1).T:
        above, last = column[:-1], abs(column[-1])
        digits = (n for n in range(12) if (np.round(column, n) == column).all())
        unit = 10.0 ** -next(digits, 12)
        off = abs(above.sum() - column[-1])
        if off > min(ROUNDING * last, unit * math.sqrt(len(above))) + 1e-9 * last:
            return False
        if last:
            odds *= last / (unit + 2 * off) * min(last / np.abs(above).max(), len(above))
    return len(numbers) > 3 - hinted and odds >= _ODDS[hinted]


def sum_up(numbers: Array, rows: Sequence[int], plain: Array) -> bool:
    """Whether most of these rows may sum up the `plain` ones above them, or those below."""
    ends = np.concatenate([[-1], np.flatnonzero(~plain), [len(plain)]])
    others, votes = numbers[plain], np.zeros(2)
    largest = np.abs(np.nan_to_num(others)).max(axis=0, initial=0)
    for row in rows:
        i, values = np.searchsorted(ends, row), numbers[row]
        of_all = row in (rows[0], rows[-1]) and _may_sum_up(values, others)
        sure = of_all or (np.abs(values) > 2 * largest).any()
        sides = numbers[ends[i - 1] + 1 : row], numbers[row + 1 : ends[i + 1]]
        votes += [sure or _may_sum_up(values, side) for side in sides]
    return bool(2 * votes.max() > len(rows))


def _may_sum_up(values: Array, rows: Array) -> bool:
    """Whether each is about the sum, or may be an average, as a small whole number hardly is."""
    if not len(rows := np.nan_to_num(rows)):
        return False
    sums = np.isclose(values, rows.sum(axis=0), rtol=10 * ROUNDING)
    small = (np.abs(values) < _SMALL) & (values % 1 == 0) & (rows % 1 == 0).all(axis=0)
    within = (rows.min(axis=0) <= values) & (values <= rows.max(axis=0))
    return bool((sums | (within & ~small) | np.isnan(values)).all())
