"""How strongly two columns of categories depend on each other, from Pearson's chi-squared."""

import math
from typing import Any

from streammetrics.core.results import SHARE
from streammetrics.errors import worded
from streammetrics.metrics.partitions import TableMetric
from streammetrics.statistics.contingency import Crossing

__all__ = ["ContingencyCoefficient", "CramersV", "TschuprowsT"]


def _phi_squared(table: Crossing) -> float:
    """Chi-squared over the total weight. An empty cell adds the share that was expected there."""
    total = table.cells.sum()
    expected = (table.row_totals / total)[table.rows] * (table.column_totals / total)[table.columns]
    full = len(expected) == len(table.row_totals) * len(table.column_totals)
    terms = (table.cells / total - expected) ** 2 / expected
    return math.fsum(terms.tolist()) + (0.0 if full else max(1 - math.fsum(expected.tolist()), 0))


class AssociationMetric(TableMetric[float]):
    """A formula over chi-squared, with no correction for bias or continuity."""

    higher_is_better = True
    value_range = SHARE

    def of(self, phi_squared: float, rows: int, columns: int) -> float:
        """The squared result. `rows` and `columns` are each one less than the table has."""
        raise NotImplementedError

    def formula(self, table: Crossing, chance: float = 0.0) -> float:
        rows, columns = len(table.row_totals) - 1, len(table.column_totals) - 1
        if not (rows and columns):
            return self.undefined(worded("{y_true} or {y_pred} has only one class"))
        beyond = max(_phi_squared(table) - chance * rows * columns, 0)
        return min(math.sqrt(self.of(beyond, rows, columns)), 1.0)

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        """Chance alone gives a chi-squared of about its degrees of freedom."""
        (table,) = summaries
        return self.formula(table) - self.formula(table, 2 * row / table.cells.sum()), 0.0


class CramersV(AssociationMetric):
    """Cramer's V of a table of r x c cells and n rows: sqrt(chi-squared / (n (min(r, c) - 1))).

    >>> CramersV().update([0, 0, 1, 1], ["a", "a", "b", "c"]).compute()
    1.0
    """

    torchmetrics = "CramersV"

    def of(self, phi_squared: float, rows: int, columns: int) -> float:
        return phi_squared / min(rows, columns)


class TschuprowsT(AssociationMetric):
    """Tschuprow's T of r x c cells and n rows: sqrt(chi-squared / (n sqrt((r - 1) (c - 1)))).

    >>> round(TschuprowsT().update([0, 0, 1, 1], ["a", "a", "b", "c"]).compute(), 6)
    0.840896
    """

    torchmetrics = "TschuprowsT"

    def of(self, phi_squared: float, rows: int, columns: int) -> float:
        return phi_squared / math.sqrt(rows * columns)


class ContingencyCoefficient(AssociationMetric):
    """Pearson's contingency coefficient of n rows: sqrt(chi-squared / (chi-squared + n)).

    >>> round(ContingencyCoefficient().update([0, 0, 1, 1], ["a", "a", "b", "c"]).compute(), 6)
    0.707107
    """

    torchmetrics = "PearsonsContingencyCoefficient"

    def of(self, phi_squared: float, rows: int, columns: int) -> float:
        return phi_squared / (1 + phi_squared)
