"""Read the items of queries: from matrices, from lists of any lengths, or from a row for each."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch import multilabel, scores
from streammetrics.batch.arrays import Column, column_names, frozen, to_column
from streammetrics.batch.batch import Batch, Seen, derived
from streammetrics.batch.domains import FLAGS, BadRows, Domain
from streammetrics.batch.ids import read_ids
from streammetrics.batch.protocols import offers_arrow, to_arrow
from streammetrics.batch.settings import Settings
from streammetrics.batch.sparse import Sparse
from streammetrics.batch.tensors import from_tensor, is_tensor
from streammetrics.errors import InputError, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import MASK, QUERY, WITH_CLASSES, Y_TRUE


class Queries(NamedTuple):
    """Query i has the entries from `starts[i]` to `stops[i]`. Each stands for `counts` items."""

    starts: Array
    stops: Array
    gains: Array
    scores: Array
    counts: Array | None = None

    def take(self, chosen: Any) -> "Queries":
        return self._replace(starts=self.starts[chosen], stops=self.stops[chosen])


class Lists(Column):
    """A list in each row. Its `data` are their lengths, and `items` has them one after another."""

    items: Column

    @classmethod
    def of(cls, lengths: Array, items: Column, missing: Array | None = None) -> "Lists":
        lists = cls(lengths.astype(np.int64), None, missing)
        lists.items = items
        return lists


def read_columns(given: Mapping[str, Any], *, lists: bool) -> dict[str, Any]:
    """A batch with its ids as codes. With `lists`, rows may have any number of items."""
    columns = dict(given)
    itemised = [role for role in given if role in (Y_TRUE, *WITH_CLASSES)]
    for role in itemised:
        columns[role] = _column(role, given[role], lists=lists, alone=QUERY not in given)
    if lists and MASK in given:
        columns[MASK] = _column(MASK, given[MASK], lists=True, alone=False)
        mask, truth = columns[MASK], columns[Y_TRUE]
        of_cells = mask.data.ndim == 2 and (mask.data.shape[1] > 1 or isinstance(truth, Lists))
        if of_cells or isinstance(mask, Lists):
            itemised.append(MASK)
    if MASK in itemised or any(isinstance(columns[role], Lists) for role in itemised):
        columns |= _aligned({role: _as_lists(role, columns[role]) for role in itemised})
    if QUERY in given:
        shape = columns[Y_TRUE].data.shape
        if shape[1:] not in ((), (1,)) and getattr(given[QUERY], "shape", None) == shape:
            raise InputError.about(
                QUERY,
                "has an id for each cell",
                "flatten all columns, or give one id a row (several columns of ids in a list)",
            )
        columns[QUERY] = read_ids(given[QUERY], shape[:1] or (1,))
    return columns


def _column(role: str, value: Any, *, lists: bool, alone: bool) -> Column:
    """If rows are queries `alone`, lists of one item are no column of single values."""
    try:
        column = to_column(role, value)
    except InputError:
        if lists and (ragged := _ragged(role, value)) is not None:
            return ragged
        raise
    if lists and column.data.ndim == 2 and getattr(value, "ndim", 1) == 1:
        holed = column.missing is not None and column.missing.any()
        if (holed or column.data.shape[1] <= alone) and column_names(value) is None:
            return _ragged(role, value) or column
    return column


def _ragged(role: str, value: Any) -> Lists | None:
    """A column of lists, or None if it holds something else."""
    if offers_arrow(value) and not hasattr(value, "iloc"):
        import pyarrow.compute as pc

        if not hasattr((array := to_arrow(role, value)).type, "value_field"):
            return None
        lengths, _, missing = to_column(role, pc.list_value_length(array))
        lengths = lengths if missing is None else np.where(missing, 0, lengths)
        return Lists.of(lengths, to_column(role, pc.list_flatten(array)), missing)
    if not hasattr(value, "__len__"):
        return None
    rows = [from_tensor(role, row) if is_tensor(row) else row for row in value]
    listed = [isinstance(row, list | tuple) or np.ndim(row) == 1 for row in rows]
    present = list(itertools.compress(rows, listed))
    others = to_column(role, [row for row, kept in zip(rows, listed, strict=True) if not kept])
    if not present or (others.data.size and not _absent(others).all()):
        return None
    if all(type(row) is np.ndarray for row in present):
        items = to_column(role, np.concatenate(present))
    else:
        items = to_column(role, list(itertools.chain.from_iterable(present)))
    lengths = np.zeros(len(rows), np.int64)
    lengths[listed] = list(map(len, present))
    return Lists.of(lengths, items, ~np.array(listed)) if items.data.ndim == 1 else None


def _absent(column: Column) -> Array:
    flags: Array = column.data != column.data
    return flags if column.missing is None else flags | column.missing


def _as_lists(role: str, column: Column) -> Lists:
    if isinstance(column, Lists):
        return column
    data, names, missing = column
    if data.ndim == 1 and _absent(column).all():
        return Lists.of(np.zeros(len(data)), Column(np.zeros(0)), _absent(column))
    if data.ndim != 2:
        raise InputError.about(
            role, f"has shape {data.shape}, beside a list in each row", "give it a list a row too"
        )
    data = data.dense() if isinstance(data, Sparse) else data
    items = Column(data.reshape(-1), names, None if missing is None else missing.reshape(-1))
    return Lists.of(np.full(len(data), data.shape[1]), items)


def _aligned(columns: dict[str, Lists]) -> dict[str, Column]:
    """The lists without the items that a mask leaves out, which becomes a mask of rows."""
    if (mask := columns.pop(MASK, None)) is None:
        return dict(columns)
    for role, lists in columns.items():
        if not np.array_equal(lists.data, mask.data):
            raise InputError.about(
                MASK, worded("does not fit {}", role_name(role)), "give one flag a row or an item"
            )
    cells = Batch({MASK: mask.items, Y_TRUE: mask.items}, Settings(), Seen(), False)
    try:
        keep = cells.checked(MASK, FLAGS) != 0 if cells.size else np.zeros(0, np.bool_)
    except BadRows as error:
        raise _of_lists(error, mask.data) from None
    lengths = np.diff(np.append(0, np.cumsum(keep))[np.append(0, np.cumsum(mask.data))])
    kept: dict[str, Column] = {MASK: Column(((lengths > 0) | (mask.data == 0)).view(np.uint8))}
    for role, lists in columns.items():
        data, names, missing = lists.items
        items = Column(data[keep], names, None if missing is None else missing[keep])
        kept[role] = Lists.of(lengths, items, lists.missing)
    return kept


def _of_lists(error: BadRows, lengths: Array) -> BadRows:
    """A refusal of items, as one of their rows."""
    rows = np.unique(np.searchsorted(np.cumsum(lengths), error.rows, "right"))
    return BadRows(error.role, rows, error.value, error.problem, error.missing)


@derived
def items(batch: Batch, relevance: Domain) -> tuple[Array, Array, Array | None]:
    """The checked gains and scores of the rows that count, and where each row begins and ends.

    That is None if each row is one item.
    """
    role = scores.score_role(batch)
    truth, ranked = batch.column(Y_TRUE), batch.column(role)
    if isinstance(truth, Lists) and isinstance(ranked, Lists):
        return _items_of_lists(batch, role, truth, ranked, relevance)
    if QUERY in batch.columns and truth.data.ndim == 1:
        if ranked.data.ndim > 1:
            raise InputError.about(role, "has several values a row", "give each item one score")
        return batch.checked(Y_TRUE, relevance), batch.checked(role, scores.RANKED[role]), None
    values, gains = multilabel.ranking_scores(batch), batch.checked(Y_TRUE, relevance)
    return gains.reshape(-1), values.reshape(-1), np.arange(0, gains.size + 1, gains.shape[1])


def checked_lengths(batch: Batch, role: str, truth: Lists, lists: Lists) -> Array:
    """Those of the rows that count, where a role's lists must be as long as the true ones."""
    lengths = batch.take(truth.data)
    if (unlike := lengths != batch.take(lists.data)).any():
        problem = worded("its length must be that of {y_true}, {}", lengths[unlike.argmax()])
        start = int(batch.take(np.cumsum(lists.data) - lists.data)[unlike.argmax()])
        size = batch.take(lists.data)[unlike.argmax()]
        batch.refuse(role, unlike, lists.items.cells()[start : start + size].tolist(), problem)
    return lengths


def _items_of_lists(
    batch: Batch, role: str, truth: Lists, ranked: Lists, relevance: Domain
) -> tuple[Array, Array, Array]:
    lengths = checked_lengths(batch, role, truth, ranked)
    counted, found = np.zeros(len(truth.data), np.bool_), []
    counted[slice(None) if batch.index is None else batch.index] = True
    for name, lists, domain in (Y_TRUE, truth, relevance), (role, ranked, scores.RANKED[role]):
        cells = Batch({name: lists.items}, Settings(), Seen(), False)
        cells = cells if batch.index is None else cells.keeping(counted.repeat(lists.data))
        try:
            found.append(cells.checked(name, domain) if cells.size else frozen(np.zeros(0)))
        except BadRows as error:
            raise _of_lists(error, lists.data) from None
    return found[0], found[1], np.append(0, np.cumsum(lengths))
