"""Tables of counts as another sample might have filled them, or with one more row."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.statistics.class_counts import Counts, others
from streammetrics.statistics.contingency import Crossing, Grades
from streammetrics.statistics.histogram import Ranking, Rankings
from streammetrics.statistics.histogram.bins import Bins
from streammetrics.statistics.histogram.resampling import Thinned

RESAMPLES = 400
_CELLS_AT_ONCE = 1 << 17
_MOST_PAIRED = 32  # Beyond this many classes, which class a miss went to hardly matters.
_MOST_VARIANTS = 128  # Beyond this many classes or cells, several get their extra row at once.

Tables = Counts | Rankings | list[Any]  # Several; those in `Counts` lie along its last axis.


def can_redraw(summary: Any) -> bool:
    """Whether a summary is a table in which each row is counted once."""
    return (
        isinstance(summary, Counts | Crossing | Grades | Ranking | np.ndarray)
        and getattr(summary, "ndim", 2) == 2
    )


def singly(tables: Tables) -> Iterator[Any]:
    if not isinstance(tables, Counts):
        return iter(tables)
    columns = zip(*(counts.T for counts in tables[:4]), strict=True)
    return (Counts(a, b, c, d, tables.positive, tables.labels) for a, b, c, d in columns)


def _batches(count: int, cells: int) -> list[Array]:
    return np.array_split(np.arange(count), min(count, 1 + count * cells // _CELLS_AT_ONCE))


def _draws(cells: Array, size: int = 0) -> Iterator[Array]:
    """Batches of tables with as many rows. Empty cells take no part, so they change no draw."""
    random, filled = np.random.default_rng(0), np.flatnonzero(cells)
    shares = cells.ravel()[filled] / cells.sum()
    for batch in _batches(RESAMPLES, max(size, cells.size)):
        drawn = np.zeros((len(batch), cells.size))
        drawn[:, filled] = random.multinomial(round(cells.sum()), shares, len(batch))
        yield drawn.reshape(-1, *cells.shape)


@singledispatch
def redrawn(matrix: Any) -> Iterator[Tables]:
    """`RESAMPLES` tables with as many rows, drawn from this one's cells."""
    return map(list, _draws(matrix))


@redrawn.register
def _(table: Grades) -> Iterator[Tables]:
    order = np.lexsort((table.columns, table.rows))
    rows, columns = table.rows[order], table.columns[order]
    for batch in _draws(table.cells[order]):
        yield [Grades(x[x > 0], rows[x > 0], columns[x > 0], table.grades) for x in batch]


@redrawn.register
def _(table: Crossing) -> Iterator[Tables]:
    order = np.lexsort(table.codes)

    def crossing(cells: Array) -> Crossing:
        kept, cells = order[cells > 0], cells[cells > 0]
        rows, columns = (np.cumsum(np.bincount(x[kept]) > 0)[x[kept]] - 1 for x in table[1:3])
        totals = np.bincount(rows, cells), np.bincount(columns, cells)
        codes = table.codes[0][kept], table.codes[1][kept]
        return Crossing(cells, rows, columns, *totals, codes, table.context)

    return ([*map(crossing, batch)] for batch in _draws(table.cells[order]))


@redrawn.register
def _(ranking: Ranking) -> Iterator[Tables]:
    bins = Bins(ranking.keys, ranking.mass, np.array([0, len(ranking.keys)]))
    thinned = Thinned(bins, np.zeros(1, np.int64), np.array([ranking.rows]))
    for batch in _draws(thinned.repeated(np.ones((1, 1))).mass):
        yield Rankings(thinned.filled(batch), ranking.rows)


@redrawn.register
def _(counts: Counts) -> Iterator[Tables]:
    present, random = np.flatnonzero(counts.support + counts.fp), np.random.default_rng(1)
    # The last alarms are misses that predicted the ignored label.
    misses, alarms = counts.fn[present], np.append(counts.fp[present], counts.predicted[-1])
    paired = len(present) <= _MOST_PAIRED
    cells = np.column_stack([counts.tp[present], _pair_up(misses, alarms) if paired else misses])
    for batch in _draws(cells, len(present)):
        errors = batch[:, :, 1:]
        if paired:
            false = errors.sum(axis=1)
        else:
            totals = errors.sum(axis=(1, 2)).astype(np.int64)
            false = random.multinomial(totals, alarms / max(alarms.sum(), 1))
        tp, fp, fn = np.zeros((3, len(counts.tp), len(batch)))
        tp[present], fp[present], fn[present] = batch[:, :, 0].T, false.T[:-1], errors.sum(axis=2).T
        yield Counts(tp, fp, fn, others(tp + fn), counts.positive, counts.labels)


def _pair_up(misses: Array, alarms: Array) -> Array:
    """The most even table of errors with these margins and an empty diagonal."""
    table: Array = np.outer(misses, alarms) * (1 - np.eye(len(misses), len(alarms)))
    for _ in range(50):
        table *= alarms / np.maximum(table.sum(axis=0), 1e-300)
        table *= (misses / np.maximum(table.sum(axis=1), 1e-300))[:, None]
        if np.abs(table.sum(axis=0) - alarms).max() < 1e-3:
            break
    return table


def _spread_over(places: Array, size: int, weight: float) -> Iterator[Array]:
    """Batches of columns of `size` zeros, which between them have `weight` at each place."""
    count = min(len(places), _MOST_VARIANTS)
    turns = np.full(size, -1)
    turns[places] = np.arange(len(places)) % count
    return ((turns[:, None] == batch) * weight for batch in _batches(count, 3 * size))


def with_another_row(table: Any, weight: float, *, absent: bool) -> Iterator[Tables]:
    """Class counts with one more hit, miss or false alarm, for each class in turn; or a confusion
    matrix with one more row in each cell. Classes without rows take their turn if `absent`.
    """
    if isinstance(table, np.ndarray) and table.ndim == 2:
        for extra in _spread_over(np.arange(table.size), table.size, weight):
            yield list(table + extra.T.reshape(-1, *table.shape))
    elif isinstance(table, Counts):
        size = len(table.tp)
        classes = np.flatnonzero((table.support + table.fp > 0) | absent)
        largest = classes[np.argsort(-table.support[classes], kind="stable")[:2]]
        for own in _spread_over(classes, size, weight):
            # An error involves a second class: the largest other one, where it matters least.
            other, none = np.zeros((2, *own.shape))
            other[largest[-1]] = own[largest[0]]
            other[largest[0]] = own.sum(axis=0) - own[largest[0]]
            outcomes = (own, none, none), (none, other, own), (none, own, other)
            tp, fp, fn = map(np.hstack, zip(*outcomes, strict=True))
            added = zip(table[:4], (tp, fp, fn, others(tp + fn)), strict=True)
            a, b, c, d = (counts[:, None] + extra for counts, extra in added)
            yield Counts(a, b, c, d, table.positive, table.labels)
