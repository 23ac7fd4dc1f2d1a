"""Agreement of two partitions of the rows, whatever their labels are called."""

import math
from collections.abc import Callable
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import Metric
from streammetrics.core.results import POSITIVE, SHARE, SIGNED, UP_TO_ONE
from streammetrics.kernels.compile import Array
from streammetrics.metrics.labels import whole_if_possible
from streammetrics.statistics.chance import expected_information
from streammetrics.statistics.contingency import Contingency, Crossing
from streammetrics.statistics.losses import SelfPairs
from streammetrics.statistics.statistic import Statistic
from streammetrics.statistics.sums import Sums

__all__ = [
    "AdjustedMutualInfo",
    "AdjustedRandIndex",
    "Completeness",
    "ContingencyMatrix",
    "FowlkesMallows",
    "Homogeneity",
    "MutualInfo",
    "NormalizedMutualInfo",
    "PairConfusionMatrix",
    "RandIndex",
    "VMeasure",
]

_LEAST_WEIGHT = 1e-140
_MEANS: dict[str, Callable[[float, float], float]] = {
    "min": min,
    "geometric": lambda a, b: math.sqrt(a * b),
    "arithmetic": lambda a, b: (a + b) / 2,
    "max": max,
}


class Pairs(NamedTuple):
    """Ordered pairs of rows, by where they are together. Exact, since the counts nearly cancel."""

    both: Fraction
    only_true: Fraction
    only_predicted: Fraction
    neither: Fraction


def _sum_of_squares(weights: Array) -> Fraction:
    whole = weights.astype(np.int64)
    if (whole != weights).any():
        return Fraction(math.fsum((weights * weights).tolist()))
    if weights.sum() < 2**31:
        return Fraction(int(whole @ whole))
    return Fraction(sum(weight * weight for weight in whole.tolist()))


def _count_pairs(table: Crossing, selves: Sums) -> Pairs:
    cells, rows, columns = map(
        _sum_of_squares, (table.cells, table.row_totals, table.column_totals)
    )
    # With one class or one cluster, no rounding may leave pairs that it holds apart.
    total = rows if len(table.row_totals) == 1 else columns
    if min(len(table.row_totals), len(table.column_totals)) > 1:
        total = Fraction(float(table.cells.sum())) ** 2
    both = max(cells - Fraction(float(selves.total[0])), Fraction(0))
    return Pairs(both, rows - cells, columns - cells, total - rows - columns + cells)


class PairMetric(Metric[Result]):
    """A formula over pairs of rows."""

    higher_is_better: ClassVar[bool | None] = True

    def statistics(self) -> tuple[Statistic, ...]:
        return Contingency(), SelfPairs()

    def formula(self, table: Crossing, selves: Sums) -> Any:
        result = self.of_pairs(_count_pairs(table, selves))
        if selves.weight < _LEAST_WEIGHT:
            return result * self.undefined("the weights are too small to square; scale them up")
        return result

    def of_pairs(self, pairs: Pairs) -> Any:
        raise NotImplementedError


class RandIndex(PairMetric[float]):
    """Share of the pairs of rows that both partitions keep together, or both keep apart.

    >>> round(RandIndex().update([0, 0, 1, 1], ["a", "a", "b", "c"]).compute(), 6)
    0.833333
    """

    sklearn = ("rand_score",)
    torchmetrics = "RandScore"
    value_range = SHARE

    def of_pairs(self, pairs: Pairs) -> float:
        if not pairs.only_true and not pairs.only_predicted:
            return 1.0
        return float((pairs.both + pairs.neither) / sum(pairs))


class AdjustedRandIndex(PairMetric[float]):
    """The Rand index, scaled so that chance scores 0 and equal partitions 1.

    It is (index - expected) / (1 - expected), for random partitions with the same sizes.

    >>> round(AdjustedRandIndex().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.571429
    """

    sklearn = ("adjusted_rand_score",)
    torchmetrics = "AdjustedRandScore"
    value_range = SIGNED

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return SHARE

    def of_pairs(self, pairs: Pairs) -> float:
        both, true, predicted, neither = pairs
        scale = (both + true) * (true + neither) + (both + predicted) * (predicted + neither)
        if not scale or not (true or predicted):
            return 1.0
        return float(2 * (both * neither - true * predicted) / scale)


class FowlkesMallows(PairMetric[float]):
    """Geometric mean of the precision and the recall of pairs that are kept together.

    >>> round(FowlkesMallows().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.707107
    """

    sklearn = ("fowlkes_mallows_score",)
    torchmetrics = "FowlkesMallowsIndex"
    value_range = SHARE

    def of_pairs(self, pairs: Pairs) -> float:
        both, true, predicted, _ = pairs
        return math.sqrt(both * both / ((both + true) * (both + predicted))) if both else 0.0


class PairConfusionMatrix(PairMetric[Array]):
    """Ordered pairs of rows: apart or together in the truth (rows), and as predicted (columns).

    >>> PairConfusionMatrix().update([0, 0, 1, 1], [0, 0, 1, 2]).compute().tolist()
    [[8, 0], [2, 2]]
    """

    higher_is_better = None
    value_range = POSITIVE
    sklearn = ("pair_confusion_matrix",)

    def of_pairs(self, pairs: Pairs) -> Array:
        whole = all(count.denominator == 1 and count < 2**63 for count in pairs)
        return np.array([(int if whole else float)(x) for x in reversed(pairs)]).reshape(2, 2)

    def without_rows(self) -> Array:
        return np.zeros((2, 2), np.int64)


class TableMetric(Metric[Result]):
    """A formula over the contingency table."""

    def statistics(self) -> tuple[Statistic, ...]:
        return (Contingency(),)


class ContingencyMatrix(TableMetric[Array]):
    """Weight of each class (rows, in the order of `labels`) in each cluster (columns, sorted).

    A collection shares its `labels`, so a class that another member only saw predicted has zeros.

    >>> ContingencyMatrix().update([0, 0, 1], ["b", "a", "b"]).compute().tolist()
    [[1, 1], [0, 1]]
    """

    sklearn = ("contingency_matrix",)
    value_range = POSITIVE

    def formula(self, table: Crossing) -> Array:
        return whole_if_possible(table.dense())

    def without_rows(self) -> Array:
        return np.zeros((0, 0), np.int64)


def _mean_log(ratios: Array, weights: Array) -> float:
    """The same bits in any order. Only a negligible weight has a ratio that leaves float64."""
    terms = weights * np.log(ratios)
    return float(math.fsum(terms[np.isfinite(terms)].tolist()) / weights.sum())


def _entropy(totals: Array) -> float:
    return _mean_log(totals.sum() / totals, totals)


def _information(table: Crossing) -> float:
    if min(len(table.row_totals), len(table.column_totals)) == 1:
        return 0.0
    total = table.cells.sum()
    expected = table.row_totals[table.rows] / total * table.column_totals[table.columns]
    return max(0.0, _mean_log(table.cells / expected, table.cells))


def _excess_information(table: Crossing, row: float) -> float:
    """How much more information a sparse table may show than its population has.

    The share of the rows that are alone in their cells estimates that of the unseen cells (Good and
    Turing). In simulations of 10 to 1,000 classes, the excess in nats was up to 3.2 times that.
    """
    return float(4 * table.cells.sum(where=table.cells < 1.5 * row) / table.cells.sum())


def _explained(table: Crossing, totals: Array, given: Array) -> float:
    """The share of one partition's entropy that the other accounts for."""
    if len(given) == len(table.cells) or not (entropy := _entropy(totals)):
        return 1.0
    return min(1.0, _information(table) / entropy)


class InformationMetric(TableMetric[float]):
    """Mutual information, over some entropy."""

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        table = summaries[0]
        entropy = min(_entropy(table.row_totals), _entropy(table.column_totals))
        return _excess_information(table, row) / entropy if entropy else 0.0, 0.0


class MutualInfo(TableMetric[float]):
    """Mutual information of the two partitions, in nats.

    It is the sum of p(i, j) log(p(i, j) / (p(i) p(j))) over classes i and clusters j.

    >>> round(MutualInfo().update([0, 0, 1, 1], [5, 5, 3, 3]).compute(), 6)
    0.693147
    """

    higher_is_better = True
    value_range = POSITIVE
    sklearn = ("mutual_info_score",)
    torchmetrics = "MutualInfoScore"

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        return _excess_information(summaries[0], row), 0.0

    def formula(self, table: Crossing) -> float:
        return _information(table)


class NormalizedMutualInfo(InformationMetric):
    """Mutual information over a mean of the entropies of the two partitions.

    average_method: which mean of the entropies: "arithmetic", "geometric", "min" or "max".

    >>> NormalizedMutualInfo().update([0, 0, 1, 1], [5, 5, 3, 3]).compute()
    1.0
    """

    average_method: Literal["min", "geometric", "arithmetic", "max"] = "arithmetic"
    higher_is_better = True
    value_range = SHARE
    sklearn = ("normalized_mutual_info_score",)
    torchmetrics = "NormalizedMutualInfoScore"

    def check_options(self) -> None:
        self.require_one_of("average_method", *_MEANS)

    def row_range(self, rows: float) -> tuple[float, float] | None:
        return SHARE

    def by_chance(self, table: Crossing) -> float:
        """The information that scores 0."""
        return 0.0

    def formula(self, table: Crossing) -> float:
        sizes = len(table.row_totals), len(table.column_totals)
        if min(sizes) == len(table.cells):
            return 1.0
        if min(sizes) == 1:
            return 0.0
        most = _MEANS[self.average_method](
            _entropy(table.row_totals), _entropy(table.column_totals)
        )
        chance = self.by_chance(table)
        if math.isclose(most, chance, rel_tol=1e-13):
            return self.undefined("chance alone gives all the information that there can be")
        return float(np.minimum((_information(table) - chance) / (most - chance), 1))


class AdjustedMutualInfo(NormalizedMutualInfo):
    """Mutual information, scaled so that chance scores 0 and equal partitions 1.

    It is (information - expected) / (mean entropy - expected), for random partitions with the same
    sizes. Weights count as repeats, so they must be whole.

    >>> round(AdjustedMutualInfo().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.571429
    """

    sklearn = ("adjusted_mutual_info_score",)
    torchmetrics = "AdjustedMutualInfoScore"
    value_range = UP_TO_ONE

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        bias, _ = super().unseen_bias(row, *summaries)
        return bias, bias  # The adjustment may take away more than the excess.

    def by_chance(self, table: Crossing) -> float:
        if (table.cells % 1).any():
            return self.undefined("its model of chance counts rows, and needs whole weights")
        return expected_information(table.row_totals, table.column_totals)


class Homogeneity(InformationMetric):
    """How nearly each cluster holds a single class: mutual information / entropy of the classes.

    >>> Homogeneity().update([0, 0, 1, 1], [0, 0, 1, 2]).compute()
    1.0
    """

    higher_is_better = True
    value_range = SHARE
    sklearn = ("homogeneity_score", "homogeneity_completeness_v_measure")
    torchmetrics = "HomogeneityScore"

    def formula(self, table: Crossing) -> float:
        return _explained(table, table.row_totals, table.column_totals)


class Completeness(InformationMetric):
    """How nearly each class lies in one cluster: mutual information / entropy of the clusters.

    >>> round(Completeness().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.666667
    """

    higher_is_better = True
    value_range = SHARE
    sklearn = ("completeness_score", "homogeneity_completeness_v_measure")
    torchmetrics = "CompletenessScore"

    def formula(self, table: Crossing) -> float:
        return _explained(table, table.column_totals, table.row_totals)


class VMeasure(InformationMetric):
    """Harmonic mean of homogeneity h and completeness c: (1 + beta) h c / (beta h + c).

    beta: how many times as much completeness counts as homogeneity.

    >>> round(VMeasure().update([0, 0, 1, 1], [0, 0, 1, 2]).compute(), 6)
    0.8
    """

    beta: float = 1.0
    higher_is_better = True
    value_range = SHARE
    sklearn = ("v_measure_score", "homogeneity_completeness_v_measure")
    torchmetrics = "VMeasureScore"

    def check_options(self) -> None:
        self.require(
            "beta", isinstance(self.beta, Real) and 0 <= self.beta < math.inf, "at least 0"
        )

    def formula(self, table: Crossing) -> float:
        pure = _explained(table, table.row_totals, table.column_totals)
        whole = _explained(table, table.column_totals, table.row_totals)
        scale = self.beta * pure + whole
        return float((1 + self.beta) * pure * whole / scale) if scale else 0.0
