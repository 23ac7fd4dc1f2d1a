"""Read rows that are sequences, with a label at each place: padded, or as lists of any lengths."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, to_column
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import BadRows
from streammetrics.batch.queries import Lists, checked_lengths, read_columns
from streammetrics.batch.settings import Settings
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.roles import MASK, OF_ROWS, WITH_CLASSES, Y_TRUE


class Padded(Column):
    """Stands for rows of one length, whose `places` are columns with an axis for that."""

    places: dict[str, Column]


def read_ragged(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A batch with its labels as columns, which are `Lists` if rows differ in length."""
    try:
        roles = given.keys() & {Y_TRUE, MASK, *WITH_CLASSES}
        return {**given, **{role: to_column(role, given[role]) for role in roles}}
    except InputError:
        return read_columns(given, lists=True)


def as_rows(columns: Mapping[str, Column]) -> Mapping[str, Column]:
    """Columns with one entry for each sequence."""
    if (
        isinstance(columns[Y_TRUE], Lists)
        or not len(shape := columns[Y_TRUE].data.shape)
        or not shape[0]
    ):
        return columns
    if len(shape) != 2:
        raise InputError.about(
            Y_TRUE, f"has shape {shape}", "pass a list of tags for each row, as in [[tag, tag]]"
        )
    rows = {role: x for role, x in columns.items() if role in OF_ROWS}
    if MASK in rows and rows[MASK].data.ndim > 1:
        del rows[MASK]
    padded = Padded(np.zeros(shape[0], np.uint8))
    padded.places = {role: x for role, x in columns.items() if role not in rows}
    return {Y_TRUE: padded, **rows}


def _listed(batch: Batch) -> tuple[dict[str, Column], Array]:
    """The items of the lists that count, and the row of each."""
    lists: dict[str, Any] = {x: batch.column(x) for x in batch.columns if x not in OF_ROWS}
    counted, columns = np.zeros(batch.shape, np.bool_), {}
    counted[rows := batch.take(np.arange(len(counted)))] = True
    for role, column in lists.items():
        lengths = checked_lengths(batch, role, lists[Y_TRUE], column)
        (data, names, missing), kept = column.items, counted.repeat(column.data)
        columns[role] = Column(data[kept], names, None if missing is None else missing[kept])
    return columns, rows.repeat(lengths)


@contextmanager
def places_of(batch: Batch) -> Iterator[tuple[Batch, Array]]:
    """A batch whose rows are the places that count, and the position in `batch` of each one's row.

    A refusal of places becomes one of their rows, and what they settle holds for `batch`.
    """
    if isinstance(truth := batch.columns[Y_TRUE], Padded):
        columns = truth.places
        rows = np.arange(len(truth.data)).repeat(columns[Y_TRUE].data.shape[1])
    else:
        columns, rows = _listed(batch)
    options: dict[str, Any] = {x.name: getattr(batch.settings, x.name) for x in fields(Settings)}
    options["elementwise"] = True
    places = Batch(columns, Settings(**options), batch.seen, batch.binary)
    positions = np.full(batch.shape, -1)
    positions[batch.take(np.arange(len(positions)))] = np.arange(batch.size)
    try:
        if places.size:
            places = places.keeping(positions[rows] >= 0).unmasked()
        yield places, positions[places.take(rows)]
    except BadRows as error:
        whole = np.unique(rows[error.rows])
        raise BadRows(error.role, whole, error.value, error.problem, error.missing) from None
    batch.seen = places.seen
