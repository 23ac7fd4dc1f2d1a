"""What decisions cost."""

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from streammetrics.errors import InputError, worded
from streammetrics.metrics.labels import LabelMetric
from streammetrics.statistics.contingency import GradePairs, Grades
from streammetrics.statistics.statistic import Statistic

__all__ = ["ExpectedCost"]


class ExpectedCost(LabelMetric[float]):
    """Mean cost of a row, where each pair of true and predicted class has a cost of its own.

    costs: a row for each true class and a column for each predicted one, as in `ConfusionMatrix`.
        The classes are those of `labels=`, or else 0, 1 and so on. A gain is a negative cost.

    >>> ExpectedCost([[0, 1], [20, 0]]).update([0, 0, 1, 1], [0, 1, 0, 1]).compute()
    5.25
    """

    costs: Sequence[Sequence[float]] = field(kw_only=False)
    higher_is_better = False

    def __post_init__(self) -> None:
        try:
            costs = np.array(self.costs, np.float64, ndmin=2)
        except (TypeError, ValueError):
            costs = np.zeros(0)
        square = len(costs) > 1 and costs.shape == (len(costs),) * 2
        self.require("costs", square and np.isfinite(costs).all(), "a square matrix of numbers")
        self.costs, self._costs = tuple(map(tuple, costs.tolist())), costs
        self._numbered = self._declared is None
        if self._numbered:  # The classes that happen to occur must not shift the matrix.
            self._declared = range(len(costs))
            if self.pos_label not in (None, *self._declared):
                raise InputError(
                    "the classes of costs have no order", worded("list them in {labels=}")
                )
        super().__post_init__()

    def _options(self) -> dict[str, Any]:
        # A collection may still name the classes.
        return super()._options() | ({"labels": None} if self._numbered else {})

    def check_options(self) -> None:
        super().check_options()
        labels = self._settings.labels or ()
        self.require("costs", len(self.costs) == len(labels), f"a matrix of {len(labels)} labels")
        self.require("ignore_index", self.ignore_index not in labels, "none of the classes")

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return float(self._costs.min()), float(self._costs.max())

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return self.value_range

    def statistics(self) -> tuple[Statistic, ...]:
        return (GradePairs(self.threshold),)

    def formula(self, table: Grades) -> float:
        spent = self._costs[table.rows, table.columns] * table.cells
        return float(np.clip(math.fsum(spent.tolist()) / table.cells.sum(), *self.value_range))
