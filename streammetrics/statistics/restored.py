"""The check of a restored `Table` against the rows that are said to be behind it."""

import numpy as np

from streammetrics.statistics.base import Context, require
from streammetrics.statistics.table import Table


def require_table(store: Table, context: Context, outputs: object, *, signed: bool = False) -> None:
    """Each slot with rows has `outputs` outputs and some weight. Only `signed` sums go below 0."""
    data, filled = store.data[: store.size], np.flatnonzero(context.rows)
    require(not len(data) or data.shape[1] == outputs, "a table's number of outputs")
    require((filled < len(data)).all() and data[filled].any(axis=(1, 2)).all(), "a table's slots")
    require((data[..., : 1 if signed else None] >= 0).all(), "a table's values")
