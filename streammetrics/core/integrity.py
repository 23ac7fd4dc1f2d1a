"""What formulas take for granted of the plain stores, required of those that are restored."""

from typing import Any

import numpy as np

from streammetrics.batch.batch import OUTPUTS
from streammetrics.batch.multilabel import LABEL_COLUMNS
from streammetrics.statistics.base import Context, Statistic, require
from streammetrics.statistics.cells import Cells
from streammetrics.statistics.label_counts import LabelCounts, RowMatches, RowRatios
from streammetrics.statistics.own_loss import OwnLoss
from streammetrics.statistics.queries import ONE_CLASS, LabelOrders
from streammetrics.statistics.table import Table


def check_store(statistic: Statistic, store: Any, context: Context) -> None:
    """Require that a store has something for each slot with rows, and all that it reads of it."""
    filled = context.rows > 0
    if isinstance(store, Table):
        require(not filled[store.size :].any(), "a table lacks slots that have rows")
        if store.size and (outputs := _outputs(statistic, context)) is not None:
            require(store.data.shape[1] == outputs, "its number of outputs")
    elif isinstance(store, Cells):
        cells = np.bincount(store.dump()["keys"][:, 0], minlength=len(filled))
        require(np.array_equal(cells > 0, filled), "its cells do not match its rows")
    statistic.check(store, context)


def _outputs(statistic: Statistic, context: Context) -> int | str | None:
    """The number of outputs in a table, where a formula depends on it."""
    if isinstance(statistic, LabelCounts):
        return context.seen.form.get(LABEL_COLUMNS, 0)
    if statistic.roles == ("y_true", "y_pred") and not isinstance(statistic, OwnLoss):
        return context.seen.form.get(OUTPUTS)
    return {RowMatches: 2, RowRatios: 2, LabelOrders: ONE_CLASS + 1}.get(type(statistic))
