"""Which slices are worse than the others by more than chance allows.

A slice is set against the mean of the slices' own values. The value of all rows pooled would not
do: where base rates differ, a pooled AUC is above that of every slice of a healthy model.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.compose.view import View
from streammetrics.core.intervals import z_score
from streammetrics.core.metric import Metric
from streammetrics.core.results import LEVEL, SHARE, NoInterval
from streammetrics.core.undefined import quietly
from streammetrics.kernels.compile import Array
from streammetrics.metrics.regression import MAE, MSE, RMSE
from streammetrics.metrics.retrieval import RetrievalMetric
from streammetrics.report.slices import Breakdown, Slice, Sliced
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.density import ResidualGrid

FALSE_ALARMS = 0.01  # The chance that a page names any slice of a model that is alike in all.
_LEAST_GAP = 0.01  # With very many rows, chance allows nothing, but so small a share is no news.
_MOST_TESTED = 200  # In each breakdown, the most suspect first.
_LOSSES = {MAE: (1, 1), MSE: (2, 1), RMSE: (2, 2)}  # Powers of a residual, and of the value.

Test = Callable[[Slice, float, float, float], bool]
"""From a slice, its value, its size and the typical value: whether it is surely worse."""


class Worse(NamedTuple):
    """The slices of a breakdown that are, the worst first, with their values.

    `others` is the mean of the rest. With `more`, there may be further ones that were not tested.
    """

    breakdown: Breakdown
    slices: list[tuple[Slice, float]]
    others: float
    more: bool


class Verdict(NamedTuple):
    """What testing all slices and windows by the metric `name` has found."""

    name: str
    breakdowns: list[Worse]


def _by_interval(result: Sliced, name: str, alarm: float) -> Test | None:
    def ends(piece: Slice, level: float) -> tuple[float, float]:
        view, metric = piece.breakdown.views[0], piece.breakdown.members[0][name]
        return view.model_interval(metric, piece.slot, level)

    def test(piece: Slice, value: float, size: float, typical: float) -> bool:
        low, high = ends(piece, 1 - 2 * alarm)
        if not (high < typical or low > typical):
            return False
        if result.members[name].value_range != SHARE or not 0 < typical < 1:
            return True
        # So far out, a normal tail is too thin for rare errors. Take the number of trials that
        # would give a proportion this interval, and ask the binomial's own bound too.
        near = high if high < typical else low
        trials = z_score(1 - 2 * alarm) ** 2 * near * (1 - near) / ((value - near) ** 2 or 1e-300)
        return _by_hoeffding(typical, alarm)(piece, value, trials, typical)

    try:
        ends(result.whole, LEVEL)
    except NoInterval:
        return None
    return test


def _by_chernoff(scores: Array, shares: Array, alarm: float, power: int = 1) -> Test:
    """A test of means, by Chernoff's bound on those of rows drawn from these scores.

    It holds for any skew and size. The scores are scaled to have the typical value as their mean.
    """
    gaps = scores / (shares @ scores) - 1
    tilts = np.geomspace(1e-3 / max(gaps.max(), 1), 1e3, 160) * [[1], [-1]]
    exponents = tilts.reshape(-1, 1) * gaps + np.log(shares)
    logs = np.logaddexp.reduce(exponents, axis=1)

    def test(piece: Slice, value: float, size: float, typical: float) -> bool:
        rate = (tilts.ravel() * ((value / typical) ** power - 1) - logs).max()
        return bool(size * rate > -math.log(alarm))

    return test


def _by_hoeffding(mean: float, alarm: float) -> Test:
    """Of all scores between 0 and 1, those at the two ends vary the most."""
    return _by_chernoff(np.array([0.0, 1.0]), np.array([1 - mean, mean]), alarm)


def _by_rows(result: Sliced, name: str, alarm: float) -> Test | None:
    """For a mean without an interval, if its rows' scores are known or lie between 0 and 1."""
    view, metric = result.whole.breakdown.views[0], result.members[name]
    mean = result.overall.values[name]
    if view.storage(metric).weighted or view.by_units or not mean > 0:
        return None
    if isinstance(metric, RetrievalMetric) and metric.value_range == SHARE and mean < 1:
        return _by_hoeffding(mean, alarm)
    whole = Snapshot(result.source)
    if type(metric) not in _LOSSES or not whole.holders(ResidualGrid):
        return None
    (corners, weights, width), (inner, outer) = whole.read(ResidualGrid)[0], _LOSSES[type(metric)]
    sizes = np.abs(corners[:, 0] + width / 2)
    return _by_chernoff((sizes / sizes.max()) ** inner, weights / weights.sum(), alarm, outer)


def _size(view: View, metric: Metric, slot: int) -> float:
    """What a slice's value rests on: its rows, those of its rarer class, or its queries."""
    storage = view.storage(metric)
    summaries = [storage.read(statistic, slot) for statistic in metric.statistics()]
    ranked = isinstance(metric, RetrievalMetric)
    size = summaries[0].weight if ranked else np.min(metric.weight_behind(*summaries))
    return float(np.clip(size, 1, storage.slot_rows[slot]))


def _worse(breakdown: Breakdown, name: str, test: Test) -> Worse:
    view, metric = breakdown.views[0], breakdown.members[0][name]
    pieces = [x for x in breakdown.slices if x.rows and math.isfinite(view.value(metric, x.slot))]
    values = np.array([view.value(metric, x.slot) for x in pieces])
    sizes = np.array([_size(view, metric, x.slot) for x in pieces])
    power = _LOSSES.get(type(metric), (1, 1))[1]  # type: ignore[arg-type]

    def mean(weights: Array) -> float:
        return float((weights @ values**power / weights.sum()) ** (1 / power))

    typical, found = mean(sizes), []
    gaps = (typical - values) * (1 if metric.higher_is_better else -1)
    suspects = np.flatnonzero(gaps > _LEAST_GAP * abs(typical))
    suspects = suspects[np.argsort(-gaps[suspects] * np.sqrt(sizes[suspects]))]
    for k in suspects[:_MOST_TESTED].tolist():
        if test(pieces[k], values[k], sizes[k], typical):
            found.append(k)
    more = len(suspects) > _MOST_TESTED and suspects[_MOST_TESTED - 1] in found
    sizes[found] = 0
    worst = [(pieces[k], values[k]) for k in sorted(found, key=lambda k: -gaps[k])]
    return Worse(breakdown, worst, mean(sizes), more)


def _names(result: Sliced) -> Iterator[str]:
    """The single numbers that have a direction, the leading one first."""
    values, members = result.overall.values, result.members
    for name in sorted(values, key=lambda name: name != result.lead):
        defined = isinstance(values[name], float) and math.isfinite(values[name])
        if defined and members[name].higher_is_better is not None:
            yield name


def verdict(result: Sliced) -> Verdict | None:
    """By the first metric whose state says enough for a test. None if none does."""
    breakdowns = [x for x in result.single_breakdowns if len(x.slices) > 1]
    alarm = FALSE_ALARMS / max(sum(len(x.slices) for x in breakdowns), 1)
    with quietly():
        for name in _names(result) if breakdowns else ():
            if test := _by_interval(result, name, alarm) or _by_rows(result, name, alarm):
                return Verdict(name, [_worse(x, name, test) for x in breakdowns])
    return None
