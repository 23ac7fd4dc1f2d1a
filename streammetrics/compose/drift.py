"""How far a model's predictions have moved from one state to another."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.batch import CLASSES, ONE_COLUMN, SCALE, Seen
from streammetrics.batch.scores import positive_column
from streammetrics.batch.settings import Settings
from streammetrics.compose.access import axes_of, breakdowns_of, part_of, plan_of, unwrapped
from streammetrics.compose.view import View
from streammetrics.core.access import columns_of, storages_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.undefined import undefined, warning_once
from streammetrics.errors import InputError, Message, worded
from streammetrics.kernels.compile import Array
from streammetrics.metrics.distances import (
    OF_CLASSES,
    OF_NUMBERS,
    Distribution,
    between_classes,
    between_numbers,
    greatest,
)
from streammetrics.roles import VALUES, Y_LOGIT, Y_SCORE, folded
from streammetrics.statistics.class_counts import ClassCounts, Counts
from streammetrics.statistics.contingency import Confusions, Contingency, Crossing
from streammetrics.statistics.histogram import Ranking, ScoreHistogram
from streammetrics.statistics.histogram.columns import Histogram, ValueHistogram
from streammetrics.statistics.predictions import PredictedClasses, PredictionHistogram
from streammetrics.statistics.statistic import Statistic

# The statistics that hold the distribution of predictions, by what is measured on them.
_HOLDERS: dict[tuple[str, ...], tuple[type[Statistic], ...]] = {
    OF_NUMBERS: (PredictionHistogram, ScoreHistogram, ValueHistogram),
    OF_CLASSES: (PredictedClasses, ClassCounts, Confusions, Contingency),
}
_KEPT = {OF_NUMBERS: "scores or values", OF_CLASSES: "predicted classes"}
_REMEDY = Message(
    "accumulate ROCAUC or PredictionQuantile for scores, Quantile for values, or F1 or ClassShares "
    "for classes",
    "replay its log with --save and the default metrics, or add prediction_quantile or "
    "class_shares to --metrics",
)
_COARSE = 4e-3  # Bins with this share of the weight keep errors well under 0.001.
_HEAVIEST = 1e-4  # The share of one point, among those that stand for a bin of several values.
_REMEMBERED = 16  # Distributions of the baseline. Slices come in the order of their keys.
_DECILES = 10
_BITS = 36  # Of probabilities from logits, so that ties stay ties however each was worked out.


class Drift(NamedTuple):
    """The measures by name. `chance` is about the PSI of two such samples of one distribution."""

    measures: dict[str, float]
    chance: float = math.nan


class Sample(NamedTuple):
    """A `Distribution` for each column, or the weight of each class, as of so many even rows."""

    spread: Any
    size: float


class Predictions(NamedTuple):
    """Where the state of an accumulator has the distribution of its predictions."""

    accumulator: Accumulator
    settings: Settings
    statistic: Statistic

    @property
    def _seen(self) -> Seen:
        return next(x.seen for x in storages_of(self.accumulator) if x.settings == self.settings)

    @property
    def role(self) -> str:
        scored = self._seen.form.get(SCALE) if type(self.statistic) is ScoreHistogram else VALUES
        return str(getattr(self.statistic, "role", scored))

    @property
    def _is_one_of_two(self) -> bool:
        """Whether a row had two scores, of which only the positive class's is kept."""
        form, scored = self._seen.form, type(self.statistic) is ScoreHistogram
        return scored and form.get(CLASSES) == 2 and ONE_COLUMN not in form

    @property
    def columns(self) -> list[tuple[int | None, str | None]]:
        """For each distribution, its place among a row's predictions, and its column's name."""
        assert isinstance(self.statistic, Histogram)
        width = 1 if self.role == VALUES else self.statistic.width(self._seen)
        width = math.isqrt(width) if getattr(self.statistic, "pairs", False) else width
        names = [*map(folded, columns_of(self.accumulator).get(self.role, ()))]
        if self._is_one_of_two:
            place = positive_column(self.settings) or 0
            return [(place, names[place] if len(names) == 2 else None)]
        places = range(width) if width > 1 else [None]
        return list(zip(places, names if len(names) == width else [None] * width, strict=True))

    @property
    def is_logit(self) -> bool:
        """Whether it stays on the scale of logits, as a single one does, and each label's."""
        return self.role == Y_LOGIT and (self.settings.multilabel or self.columns[0][0] is None)

    def read(self, view: View, slot: int) -> Sample | None:
        """None without rows."""
        storage = view.keyed_states[0, False].storages[self.settings]
        if not (rows := int(storage.slot_rows[slot : slot + 1].sum())):
            return None
        found = storage.read(self.statistic, slot)
        if not isinstance(self.statistic, Histogram):
            return Sample(_by_class(found, storage.context.labels), rows)
        rankings = [found] if isinstance(found, Ranking) else list(found)
        lanes = len(rankings) // len(self.columns)  # A class's scores may be split by the truth.
        spread = [self._joined(rankings[k : k + lanes]) for k in range(0, len(rankings), lanes)]
        return Sample(spread, rows * (spread[0].evenness if storage.weighted else 1))

    def _joined(self, rankings: Sequence[Ranking]) -> Distribution:
        parts = [x.points(_HEAVIEST) for x in rankings if len(x.keys)]
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        mixed = (x.mass[~x.tied].sum(axis=1).max(initial=0) for x in rankings if x.coarse)
        if max(mixed, default=0) > _COARSE * weights.sum():
            undefined(
                "drift may be off by more than 0.001, as groups, windows and classes "
                "share a budget of bins; raise the option min_bins in both states"
            )
        if self.role == Y_LOGIT and not self.is_logit:
            if type(self.statistic) is ScoreHistogram:
                values = np.exp(-np.logaddexp(0, -values) if self._is_one_of_two else values)
            fractions, exponents = np.frexp(values)
            values = np.ldexp(np.round(np.ldexp(fractions, _BITS)), exponents - _BITS)
        if not (values[:-1] < values[1:]).all():
            values, places = np.unique(values, return_inverse=True)
            weights = np.bincount(places, weights)
        return Distribution(values, weights, rankings[0].rows)


def _by_class(found: Any, labels: Sequence[Any]) -> dict[str, float]:
    """Classes are matched by their spelling, since one log may have numbers among text."""
    weights: Array
    if isinstance(found, Crossing):
        clusters = found.context.of_clusters()
        labels = clusters.labels
        weights = np.bincount(clusters.positions(found.codes[1]), found.cells)
    elif isinstance(found, dict):
        weights = np.array([*found.values()])
    else:
        weights = found.tp + found.fp if isinstance(found, Counts) else found.sum(axis=0)
    return dict(zip(map(str, labels), weights.tolist(), strict=False))


def predictions_of(accumulator: Accumulator) -> dict[tuple[str, ...], Predictions]:
    """What a state holds of its predictions, by the names of what can be measured on it."""
    held = [
        Predictions(accumulator, x.settings, y) for x in storages_of(accumulator) for y in x.stores
    ]
    held.sort(key=lambda x: getattr(x.statistic, "threshold", None) is not None)
    found = {
        names: [x for kind in kinds for x in held if type(x.statistic) is kind]
        for names, kinds in _HOLDERS.items()
    }
    return {names: x[0] for names, x in found.items() if x}


class Baseline:
    """The predictions that others are set against. Nothing may update its accumulator."""

    def __init__(self, reference: Accumulator) -> None:
        if not reference.rows:
            raise InputError("the baseline has no rows")
        self.reference, self.held = reference, predictions_of(reference)
        if not self.held:
            raise InputError("the baseline does not keep how its predictions are spread", _REMEDY)
        self._slices, self.read = cache(self._find_slices), lru_cache(_REMEMBERED)(self._read)

    def measures(self, current: Accumulator) -> tuple[str, ...]:
        """The names of the measures of drift. Scores and values come before classes."""
        if not (held := predictions_of(current)):
            raise InputError("the state does not keep how its predictions are spread", _REMEDY)
        if not (shared := [names for names in self.held if names in held]):
            was, now = (_KEPT[next(iter(x))] for x in (self.held, held))
            raise InputError(f"the baseline keeps {was}, and the current state {now}", _REMEDY)
        return shared[0]

    def _find_slices(self, breakdown: int | None) -> tuple[View, dict[str, int]]:
        """All rows or one breakdown, over all time, and the slot of each key."""
        if breakdown is None:
            return View.of(unwrapped(self.reference)), {_spelt(None): 0}
        part = part_of(self.reference, breakdown, 0)
        view = View.of(part.pooled("window") if "window" in axes_of(part) else part)
        return view, {_spelt(key): slot for slot, (key,) in view.slices(["group"])}

    def _read(
        self, names: tuple[str, ...], breakdown: int | None = None, key: Any = None
    ) -> Sample | None:
        """What `Predictions.read` gives for all rows, or for one group."""
        view, slots = self._slices(breakdown)
        slot = slots.get(_spelt(key))
        return None if slot is None else self.held[names].read(view, slot)

    def matching(self, current: Accumulator, position: int) -> int | None:
        """Which of its breakdowns has the columns and edges of one of `current`.

        States whose columns have no names match if each has one breakdown, of as many columns.
        """
        ours, theirs = breakdowns_of(self.reference), breakdowns_of(current)
        named = all(plan_of(x).by or columns_of(x) for x in (self.reference, current))
        unnamed = not named and [*map(len, ours)] == [len(theirs[position])] == [*map(len, theirs)]
        edges = plan_of(part_of(current, position, 0)).edges
        for j, columns in enumerate(ours):
            alike = unnamed or [*map(folded, columns)] == [*map(folded, theirs[position])]
            if alike and plan_of(part_of(self.reference, j, 0)).edges == edges:
                return j
        return None

    def measure(
        self, current: Accumulator, breakdown: int | None = None
    ) -> Callable[[View, int, Any], Drift]:
        """A function from a view of `current`, a slot and its group's key to that slice's drift.

        A group is set against the same group of this `breakdown`, or without one against all rows.
        """
        names = self.measures(current)
        theirs = predictions_of(current)[names]
        pairs = _paired(self.held[names], theirs) if names == OF_NUMBERS and current.rows else []

        def of_slice(view: View, slot: int, key: Any) -> Drift:
            was = self.read(names, breakdown, None if breakdown is None else key)
            if not (now := theirs.read(view, slot)) or not was:
                reason = "a group has no rows in the baseline" if now else "there are no rows"
                return Drift(dict.fromkeys(names, undefined(f"drift is undefined: {reason}")))
            if names == OF_CLASSES:
                found = between_classes(was.spread, now.spread)
                bins = max(len(was.spread), len(now.spread), _DECILES)
            else:
                found = greatest([between_numbers(was.spread[i], now.spread[j]) for i, j in pairs])
                bins = _DECILES
            return Drift(found, bins * (1 / was.size + 1 / now.size))

        return of_slice


def _spelt(key: Any) -> str:
    parts = key if isinstance(key, tuple) else (key,)
    return repr([x if x is None else str(x) for x in parts])


def _paired(reference: Predictions, current: Predictions) -> list[tuple[int, int]]:
    """The positions of the distributions that belong together: by name, or else by place."""
    both = reference, current
    if any(x.is_logit for x in both) and any(x.role == Y_SCORE for x in both):
        raise InputError(
            worded("one state is of {y_score} and the other of {y_logit}"), "give both on one scale"
        )
    if reference.role == current.role and reference.is_logit != current.is_logit:
        raise InputError(
            "the logits of one state each stand alone, and those of the other share a softmax",
            "give both the same columns and task",
        )
    ours, theirs = reference.columns, current.columns
    if len(ours) == len(theirs) == 1:
        was, now = (x.settings.positive for x in both)
        if all(type(x.statistic) is ScoreHistogram for x in both) and str(was) != str(now):
            raise InputError(
                f"the scores are about class {was!r} in the baseline and {now!r} now",
                worded("give both the same {pos_label=}"),
            )
        return [(0, 0)]
    for side in (1, 0) if len(ours) == len(theirs) or len(ours) + len(theirs) == 3 else ():
        places = {x[side]: j for j, x in enumerate(theirs) if x[side] is not None}
        pairs = [(i, places[x[side]]) for i, x in enumerate(ours) if x[side] in places]
        if len(pairs) == min(len(ours), len(theirs)):
            return pairs
    raise InputError(
        f"the number of predictions a row is {len(ours)} in the baseline and {len(theirs)} now",
        "give both the same columns",
    )


def drift(reference: Accumulator, current: Accumulator) -> dict[Any, Any]:
    """How far the predictions in `current` lie from those in `reference`. It needs no truth.

    Scores and values give "psi", "ks" and "wasserstein", and classes "psi" and "jensen_shannon".
    With groups or windows in `current`, each gets its own result, nested as by `compute`. A group
    is set against the same group of `reference`, if that has groups. For the overall result, pass
    `current.pooled()`.

    >>> from streammetrics import Quantile
    >>> found = drift(Quantile().update(range(100)), Quantile().update(range(10, 110)))
    >>> {name: round(value, 3) for name, value in found.items()}
    {'psi': 0.759, 'ks': 0.1, 'wasserstein': 10.0}
    """
    if not (isinstance(reference, Accumulator) and isinstance(current, Accumulator)):
        raise TypeError("drift takes two accumulators, such as those that load() gives")
    baseline, current = Baseline(reference.copy()), current.copy()
    by = plan_of(current).by

    def of_breakdown(position: int) -> Any:
        part = part_of(current, position, 0)
        view, axes = View.of(part), axes_of(part)
        same = baseline.matching(current, position) if "group" in axes else None
        if "group" in axes and same is None and plan_of(reference).grouped:
            undefined(other_groups(breakdowns_of(current)[position]))
        measure = baseline.measure(part, same)
        nested: dict[Any, Any] = {}
        for slot, keys in view.slices(axes):
            entry = nested
            for key in keys:
                entry = entry.setdefault(key, {})
            entry |= measure(view, slot, dict(zip(axes, keys, strict=True)).get("group")).measures
        return nested

    def of_all() -> Any:
        return {",".join(x): of_breakdown(j) for j, x in enumerate(by)} or of_breakdown(0)

    return warning_once(of_all)  # type: ignore[no-any-return]


def other_groups(by: Sequence[str]) -> str:
    return (
        f"the baseline has no such groups by {', '.join(by)}, so each is set against all its rows"
    )
