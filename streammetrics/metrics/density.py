"""The distribution of predictions against the truth, and of their residuals."""

from typing import NamedTuple

import numpy as np

from streammetrics.core.metric import Metric
from streammetrics.kernels.compile import Array
from streammetrics.statistics.density import LEAST_CELLS, Grid, PairGrid, ResidualGrid
from streammetrics.statistics.moments import Moments, Spread
from streammetrics.statistics.statistic import Statistic

__all__ = ["PredictionDensity", "ResidualDensity"]


class Density(NamedTuple):
    """Occupied cells in ascending order. Each reaches `width` up from its `thresholds`."""

    weights: Array
    thresholds: Array
    width: float


class DensityMetric(Metric[Density]):
    """The weight of the rows in the cells of a grid.

    max_cells: cells have the least width, a power of two, at which so many hold all rows. The
        width is 0 while each distinct value has a cell of its own. Several outputs are pooled.
    """

    max_cells: int = 16384

    def check_options(self) -> None:
        self.require_count("max_cells")
        self.require("max_cells", self.max_cells >= LEAST_CELLS, f"at least {LEAST_CELLS}")


class PredictionDensity(DensityMetric):
    """Weight of the rows in each occupied square of a grid over (truth, prediction).

    >>> density = PredictionDensity().update([1, 1, 3], [2, 2, 2.5]).compute()
    >>> density.thresholds.tolist(), density.weights.tolist()
    ([[1.0, 2.0], [3.0, 2.5]], [2.0, 1.0])
    """

    def statistics(self) -> tuple[Statistic, ...]:
        return PairGrid(self.max_cells), Moments()  # Its plot states R2.

    def formula(self, grid: Grid, spread: Spread) -> Density:
        return Density(grid.weights, grid.corners, grid.width)

    def without_rows(self) -> Density:
        return Density(np.zeros(0), np.zeros((0, 2)), 0.0)


class ResidualDensity(DensityMetric):
    """Weight of the rows in each occupied bin of the residual, truth minus prediction.

    >>> ResidualDensity().update([1, 1, 3], [2, 2, 2.5]).compute()
    Density(weights=array([2., 1.]), thresholds=array([-1. ,  0.5]), width=0.0)
    """

    max_cells: int = 4096

    def statistics(self) -> tuple[Statistic, ...]:
        return (ResidualGrid(self.max_cells),)

    def formula(self, grid: Grid) -> Density:
        return Density(grid.weights, grid.corners[:, 0], grid.width)

    def without_rows(self) -> Density:
        return Density(np.zeros(0), np.zeros(0), 0.0)
