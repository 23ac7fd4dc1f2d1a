"""The sum of a loss that a user's function gives for each row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import FINITE
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Context
from streammetrics.statistics.sums import Sum, all_finite, sum_rows


@dataclass(frozen=True)
class OwnLoss(Sum):
    """`key` names the function and its options in saved files; `code` tells namesakes apart."""

    key: str
    code: Any = field(repr=False)
    function: Callable[[Array, Array], Any] = field(repr=False, compare=False)
    roles = ("y_true", "y_pred")

    @property
    def _fact(self) -> str:
        return f"number of losses a row of {self.key}"

    def outputs(self, context: Context) -> object:
        return context.seen.form.get(self._fact)

    def summarise(self, batch: Batch) -> Array:
        batch.stageable = False
        batch.pair()
        y, p = (frozen(np.asarray(batch.checked(role, FINITE), np.float64)) for role in self.roles)
        with np.errstate(all="ignore"):
            losses = np.asarray(self.function(y, p), np.float64)
        if losses.shape not in (y.shape, y.shape[:1]):
            raise ValueError(
                f"the loss of {self.key} has shape {losses.shape} for columns of shape {y.shape}; "
                "return one value for each row, or for each row and output"
            )
        batch.settle(self._fact, losses.size // len(y))
        tables = sum_rows(batch, losses)
        if not all_finite(tables):
            wrong: Any = ~np.isfinite(losses).reshape(len(y), -1).all(axis=1)
            if wrong.any():
                problem = f"the loss of {self.key} is not finite there; remove or mask such rows"
                batch.refuse("y_pred", wrong, p[wrong.argmax()].tolist(), problem)
        return tables
