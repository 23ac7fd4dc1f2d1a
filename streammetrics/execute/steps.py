"""A small batch's own result, without the full path.

The stage checks and keeps the batch, as it does for an update. Statistics that can do so then give
the formulas their summaries straight from those rows.
"""

from collections.abc import Mapping
from typing import Any

from streammetrics.core.state import State
from streammetrics.execute.stage import Stage


class Steps:
    """Reads the batches that a stage takes into `alone`, which has seen all that the state has."""

    def __init__(self, stage: Stage, alone: State) -> None:
        self.stage, self.held = stage, stage.rows
        (self.storage,) = alone.storages.values()

    @staticmethod
    def suit(state: State, given: Mapping[str, Any]) -> bool:
        """Whether batches are just truth and prediction, and every statistic can read such rows."""
        storage, *others = state.storages.values()
        plain = storage.settings.ignore_index is None and not storage.settings.multilabel
        return len(given) == 2 and plain and not others and all(x.read_rows for x in storage.stores)

    def take(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
        """Keep and summarise a batch, or else change nothing."""
        stage, storage, start = self.stage, self.storage, self.held
        # Rows that an update has staged meanwhile may have new labels.
        if stage.rows != start or not stage.take(values, named):
            return False
        stop = stage.rows
        rows = {role: column[start:stop] for role, column in stage.columns.items()}
        summaries = {x: stop > start and x.read_rows(rows, storage.context) for x in storage.stores}
        if not all(summaries.values()):
            stage.clear(start)
            return False
        storage.summaries, storage.slot_rows[0], self.held = summaries, stop - start, stop
        return True
