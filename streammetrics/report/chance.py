"""Which slices are worse than the others by more than chance allows.

A slice is set against the mean of the slices' own values. The value of all rows pooled would not
do: where base rates differ, a pooled AUC is above that of every slice of a healthy model.
"""

import math
from collections.abc import Callable, Iterable, Iterator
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
from streammetrics.statistics.contingency import Contingency
from streammetrics.statistics.density import ResidualGrid

FALSE_ALARMS = 0.01  # The chance that a page names any slice of a model that is alike in all.
_LEAST_GAP = 0.01  # With very many rows, chance allows nothing, but so small a share is no news.
_MOST_TESTED = 200  # In each breakdown, the most suspect first.
_FEW = 1 / 3  # While the worse slices are under this share, the others are tested anew.
# Powers of a residual, and of the value.
_LOSSES: dict[type, tuple[int, int]] = {MAE: (1, 1), MSE: (2, 1), RMSE: (2, 2)}

Test = Callable[[Slice, float, float, float], bool]
"""From a slice, its value, its size and the typical value: whether the two surely differ."""


class Worse(NamedTuple):
    """The slices of a breakdown that are, the worst first, with their values.

    `others` is the mean of the rest. With `more`, there may be further ones that were not tested.
    `undefined` are the slices that have no value.
    """

    breakdown: Breakdown
    slices: list[tuple[Slice, float]]
    others: float
    more: bool
    undefined: list[Slice]


class Verdict(NamedTuple):
    """What testing all slices and windows by the metric `name` has found."""

    name: str
    breakdowns: list[Worse]

    @property
    def is_bad(self) -> bool:
        return any(x.slices for x in self.breakdowns)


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
    if storage.weighted:  # Weights may be on any scale.
        return float(storage.slot_rows[slot])
    summaries = [storage.read(statistic, slot) for statistic in metric.statistics()]
    ranked = isinstance(metric, RetrievalMetric)
    size = summaries[0].weight if ranked else np.min(metric.weight_behind(*summaries))
    return float(np.clip(size, 1, storage.slot_rows[slot]))


class _Search:
    """The slices of a breakdown that have a value, and which of them were `found` to be worse."""

    def __init__(self, breakdown: Breakdown, name: str, test: Test) -> None:
        view, metric = breakdown.views[0], breakdown.members[0][name]
        filled = [x for x in breakdown.slices if x.rows]
        values = {x.slot: view.value(metric, x.slot) for x in filled}
        self.undefined = [x for x in filled if not math.isfinite(values[x.slot])]
        self.pieces = [x for x in filled if math.isfinite(values[x.slot])]
        self.values = np.array([values[x.slot] for x in self.pieces])
        self.sizes = np.array([_size(view, metric, x.slot) for x in self.pieces])
        self.found, self.more = np.zeros(len(self.pieces), np.bool_), False
        self._test, self._sign = test, 1 if metric.higher_is_better else -1
        self._power = _LOSSES.get(type(metric), (1, 1))[1]
        self._bias = self._flattery(metric, breakdown.result.overall.values[name])

    def _flattery(self, metric: Metric, pooled: float) -> float:
        """How much small slices improve the mean, so that large ones would look worse.

        The value of all rows shows it, but a broken slice may spoil that too. So it is limited to
        about their noise, except for mutual information and its kin, which many cells inflate.
        """
        mean = self.mean()
        noise = abs(mean) * np.sqrt(self.sizes).sum() / max(self.sizes.sum(), 1)
        most = math.inf if any(type(x) is Contingency for x in metric.statistics()) else noise
        return float(np.clip(self._sign * (mean - pooled), 0, most))

    def mean(self) -> float:
        """Of those that were not found."""
        sizes, values = self.sizes[~self.found], self.values[~self.found]
        return float(((sizes / sizes.sum()) @ values**self._power) ** (1 / self._power))

    def _apart(self, gaps: Array, typical: float) -> list[int]:
        """Those with a gap that is wide enough, and sure."""
        suspects = np.flatnonzero((gaps > _LEAST_GAP * abs(typical)) & ~self.found)
        suspects = suspects[np.argsort(-gaps[suspects] * np.sqrt(self.sizes[suspects]))]
        sure = [
            k
            for k in suspects[:_MOST_TESTED].tolist()
            if self._test(self.pieces[k], self.values[k], self.sizes[k], typical)
        ]
        self.more |= len(suspects) > _MOST_TESTED and suspects[_MOST_TESTED - 1] in sure
        return sure

    def _round(self) -> list[int]:
        typical = self.mean() - self._sign * self._bias
        gaps = self._sign * (typical - self.values)
        if found := self._apart(gaps, typical):
            return found
        # A slice with most of the rows is itself the mean. It is worse if most others are better.
        sizes = np.where(self.found, 0, self.sizes)
        rest = sizes.sum() - sizes[largest := int(sizes.argmax())]
        if rest < sizes[largest] and gaps[largest] * sizes.sum() > _LEAST_GAP * abs(typical) * rest:
            more = self.more
            better, self.more = self._apart(-gaps, typical), more
            return [largest] if 2 * sizes[better].sum() > rest else []
        return []

    def run(self) -> None:
        """A very bad slice spoils the mean and so hides others, until it is left out."""
        while not self.more and self.sizes @ self.found < _FEW * self.sizes.sum():
            if not (found := self._round()):
                return
            self.found[found] = True


def _worse(breakdown: Breakdown, name: str, test: Test) -> Worse:
    search = _Search(breakdown, name, test)
    search.run()
    worst = [(search.pieces[k], search.values[k]) for k in np.flatnonzero(search.found)]
    worst.sort(key=lambda pair: pair[1], reverse=not breakdown.members[0][name].higher_is_better)
    return Worse(breakdown, worst, search.mean(), search.more, search.undefined)


def _names(result: Sliced) -> Iterator[str]:
    """The single numbers that have a direction, the leading one first."""
    values, members = result.overall.values, result.members
    for name in sorted(values, key=lambda name: name != result.lead):
        defined = isinstance(values[name], float) and math.isfinite(values[name])
        if defined and members[name].higher_is_better is not None:
            yield name


def _verdicts(result: Sliced, names: Iterable[str], alarm: float) -> Iterator[Verdict]:
    """By each of these metrics whose state says enough for a test."""
    breakdowns = [x for x in result.single_breakdowns if len(x.slices) > 1]
    alarm /= max(sum(len(x.slices) for x in breakdowns), 1)
    for name in names if breakdowns else ():
        if test := _by_interval(result, name, alarm) or _by_rows(result, name, alarm):
            yield Verdict(name, [_worse(x, name, test) for x in breakdowns])


def verdict(result: Sliced) -> Verdict | None:
    """By the first metric that can be tested. None if none can."""
    names, kinds = [*_names(result)], {name: type(x) for name, x in result.members.items()}
    # One wild row makes squared errors too uncertain to tell anything, and absolute ones less so.
    squared = bool(names) and kinds[names[0]] in (MSE, RMSE)
    spare = [name for name in names if kinds[name] is MAE and squared][:1]
    alarm = FALSE_ALARMS / (1 + len(spare))
    with quietly():
        first = next(_verdicts(result, names, alarm), None)
        if not first or first.is_bad:
            return first
        return next((x for x in _verdicts(result, spare, alarm) if x.is_bad), first)
