"""Members that are accumulated only so that a page can draw them, or for drift."""

from collections.abc import Collection, Iterator
from typing import Any

import streammetrics.metrics as metrics  # `from` would load the whole API, which imports this.
from streammetrics.compose.access import members_of, narrowed
from streammetrics.compose.drift import predictions_of
from streammetrics.core.access import settings_of, signature_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.help import SETTINGS
from streammetrics.core.metric import Metric
from streammetrics.core.results import SHARE
from streammetrics.metrics.calibration import CalibrationMetric
from streammetrics.metrics.density import DensityMetric, PredictionDensity, ResidualDensity
from streammetrics.metrics.distances import OF_CLASSES, OF_NUMBERS
from streammetrics.metrics.regression import RegressionMetric
from streammetrics.metrics.retrieval import CutoffMetric
from streammetrics.report.readings import COMPANION
from streammetrics.roles import SCORES, VALUES, Y_PRED
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.contingency import OfPredictions
from streammetrics.statistics.forecasts import Pinballs
from streammetrics.statistics.matches import Matches
from streammetrics.statistics.moments import Moments, ValueMoments

_MOST_RANKED = 1000
_MOST_LINES = 4
_DISTRIBUTION = COMPANION + metrics.PredictionQuantile.name
_CLASSES = COMPANION + metrics.BalancedAccuracy.name  # It keeps the counts of each class.
_OF_PROBABILITIES = (
    metrics.LogLoss,
    metrics.BrierScore,
    metrics.NormalizedEntropy,
    CalibrationMetric,
)


def companions(
    metric: Accumulator, roles: Collection[str] = (), score_columns: int = 1
) -> dict[str, Metric]:
    """Empty members to add to a collection, so that its page has all the plots of its task.

    `roles` are those of the columns that will be given, and `score_columns` is the number of scores
    or logits in a row. Companions read only what a member reads already, so they neither refuse
    nor skip a further row. Their names begin with `COMPANION`, which keeps them out of the page's
    tables.
    """
    members = members_of(metric).values()
    held = {type(statistic) for member in members for statistic in member.statistics()}
    added: dict[str, Metric] = {}
    for member in members:
        settings = {name: getattr(settings_of(member), name) for name in SETTINGS}
        for kind, options in () if member.multilabel else _wanted(member, roles, score_columns):
            companion = kind(**settings, **options)
            if (statistic := type(companion.statistics()[0])) not in held:
                held.add(statistic)
                added[COMPANION + companion.name] = companion
    ranked = [x for x in members if isinstance(x, CutoffMetric) and x.value_range == SHARE]
    asked = {(x.name, x.k) for x in ranked}
    for member in ranked[:_MOST_LINES]:
        twins = member.at_cutoffs().items()
        added |= {f"{COMPANION}{x.name}@{k}": x for k, x in twins if (x.name, k) not in asked}
    return added


def for_drift(metric: Accumulator, roles: Collection[str]) -> dict[str, Metric]:
    """Companions that keep the distribution of the predictions, unless a member does."""
    held, members = predictions_of(metric), members_of(metric).values()
    settings = {name: getattr(settings_of(metric), name) for name in SETTINGS}
    amounts = any(isinstance(x, RegressionMetric | DensityMetric) for x in members)
    role: Any = next((x for x in (*SCORES, *[Y_PRED] * amounts) if x in roles), None)
    added: dict[str, Metric] = {}
    matches = [x for member in members for x in member.statistics() if isinstance(x, Matches)]
    if OF_CLASSES not in held and matches:
        added[_CLASSES] = metrics.BalancedAccuracy(threshold=matches[0].threshold, **settings)
    if OF_NUMBERS not in held and role:
        added[_DISTRIBUTION] = metrics.PredictionQuantile(of=role, **settings)
    elif OF_NUMBERS not in held and VALUES in roles and VALUES in signature_of(metric).roles:
        added[COMPANION + metrics.Quantile.name] = metrics.Quantile(**settings)
    return added


def lacks_companions(metric: Accumulator, roles: Collection[str], score_columns: int) -> bool:
    """Whether an accumulator was made without the companions that its page would draw."""
    drawn = _names(metric) - {_DISTRIBUTION, _CLASSES}
    return not drawn and bool(companions(metric, roles, score_columns))


def without_companions(metric: Accumulator, kept: Collection[str] = ()) -> Any:
    """The accumulator itself, or a snapshot of it if it has companions other than those `kept`."""
    if not (dropped := _names(metric).difference(kept)):
        return metric
    return narrowed(metric, {k: x for k, x in members_of(metric).items() if k not in dropped})


def sharing_companions(one: Accumulator, other: Accumulator) -> tuple[Any, Any]:
    """Two accumulators with only the companions that both have, so that they can merge."""
    return without_companions(one, _names(other)), without_companions(other, _names(one))


def _names(metric: Accumulator) -> set[str]:
    return {name for name in members_of(metric) if name.startswith(COMPANION)}


def _wanted(
    member: Metric, roles: Collection[str], score_columns: int
) -> Iterator[tuple[type[Metric], dict[str, Any]]]:
    statistics = {type(statistic): statistic for statistic in member.statistics()}
    if (
        isinstance(member, RegressionMetric) and Pinballs not in statistics
    ) or Moments in statistics:
        yield from ((PredictionDensity, {}), (ResidualDensity, {}))
    if ValueMoments in statistics:
        yield metrics.Quantile, {}
    if scored := isinstance(member, _OF_PROBABILITIES):
        yield metrics.ExpectedCalibrationError, {}
    if isinstance(counts := statistics.get(ClassCounts, statistics.get(Matches)), OfPredictions):
        yield metrics.BalancedAccuracy, {"threshold": counts.threshold}
        yield metrics.ConfusionMatrix, {"threshold": counts.threshold}
        scored = Y_PRED not in roles and any(role in roles for role in SCORES)
        scored &= score_columns == 1  # Only the top class is read from several.
    if scored and score_columns <= _MOST_RANKED:
        yield metrics.ROCAUC, {"multi_class": "ovr"}
