"""Labels that a log has in another form than `update` takes: lists of tags, and one-hot rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.batch.domains import BadRows
from streammetrics.batch.labels import Label
from streammetrics.errors import InputError, advised, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import LABEL_ROLES, RIVALS, ROLES, Y_PRED, Y_TRUE
from streammetrics.sources.cells import literal_of, tag_of
from streammetrics.sources.chunk import Chunk
from streammetrics.sources.sample import Roles, absent, complete_rows, numbers_of, rows_of

TAGS, ONE_HOT = "tags", "one-hot"


class UnknownTag(BadRows):
    """The list of labels is at fault, and not the row."""

    @property
    def skippable(self) -> bool:
        return False


def label_roles(roles: Roles) -> list[str]:
    """The roles that hold true or predicted labels."""
    wanted = LABEL_ROLES if Y_PRED in roles else {Y_TRUE}
    return [role for role in (*ROLES, *RIVALS[1:]) if role in wanted and role in roles]


def tag_flags(roles: Roles, role: str, chunk: Chunk, labels: Sequence[Label]) -> Array:
    """For each row and label, whether the row's cells name it."""
    places: dict[Any, int] = {}
    for place, label in enumerate(labels):
        places[label] = place
        places.setdefault(literal_of(str(label)), place)
    flags = np.zeros((chunk.size, len(labels)), np.uint8)
    missing = np.zeros(chunk.size, np.bool_)
    for cells in (chunk.cells[name] for name in roles[role]):
        distinct, codes = np.unique(cells.data, return_inverse=True)
        tags = cells._replace(data=distinct, missing=None).values()
        columns = np.array([places.get(x, places.get(tag_of(x), -1)) for x in tags], np.int64)[
            codes
        ]
        rows, known = rows_of(cells), columns >= 0
        missing[rows[absent(cells)]] = True
        flags[rows[known], columns[known]] = 1
        if not known.all() and (unknown := ~known & complete_rows(roles, chunk)[rows]).any():
            tag = tags[codes[unknown.argmax()]]
            problem = advised(
                f"the tag {tag!r} is not among the labels", worded("name them all with {labels=}")
            )
            raise UnknownTag(role, np.unique(rows[unknown]), None, problem)
    if missing.any():
        return np.ma.MaskedArray(flags, np.broadcast_to(missing[:, None], flags.shape))
    return flags


def is_one_hot(table: Array) -> Array:
    """Flags for the rows that have a single 1 among zeros."""
    flags: Array = ((table == 1).sum(axis=1) == 1) & ((table != 0).sum(axis=1) == 1)
    return flags


def hot_labels(roles: Roles, role: str, chunk: Chunk, labels: Sequence[Label]) -> Array:
    """The label of the column in which each row has its 1. Without labels, that is its position."""
    table = np.hstack([numbers_of(chunk.cells[x]).reshape(chunk.size, -1) for x in roles[role]])
    if not (fine := is_one_hot(table)).all():
        problem = "a one-hot row has a single 1 among zeros; any number needs --task multilabel"
        raise BadRows(role, np.flatnonzero(~fine), table[fine.argmin()].tolist(), problem)
    if labels and len(labels) != table.shape[1]:
        raise InputError.about(
            role, worded("has {} columns, and {labels=} names {}", table.shape[1], len(labels))
        )
    places: Array = table.argmax(axis=1)
    return np.array(labels)[places] if labels else places
