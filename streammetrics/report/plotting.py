"""Choose a plot for an accumulator, and draw it."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streammetrics.compose.access import axes_of, plan_of
from streammetrics.compose.drift import predictions_of
from streammetrics.core.access import storages_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra
from streammetrics.core.undefined import quietly
from streammetrics.metrics.areas import AveragePrecision
from streammetrics.metrics.curves import DETCurve, PRCurve, RankingMetric, ROCCurve
from streammetrics.report.crossings import confusions_of
from streammetrics.report.readings import SliceSeries
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.calibration import CalibrationBins
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.clusters import ClusterMoments
from streammetrics.statistics.contingency import Contingency
from streammetrics.statistics.density import PairGrid, ResidualGrid
from streammetrics.statistics.equal_bins import ProbabilityHistogram
from streammetrics.statistics.histogram import Ranking, ScoreHistogram
from streammetrics.statistics.histogram.columns import ValueHistogram
from streammetrics.statistics.label_counts import LabelCounts
from streammetrics.statistics.ranks import JointRanks
from streammetrics.statistics.statistic import Statistic


class Kind(NamedTuple):
    """`drawer` is a function in `figures`, and `source` says what to accumulate for it."""

    drawer: str
    source: str
    statistics: tuple[type[Statistic], ...] = ()
    axis: str | None = None
    overlays: bool = True


KINDS = {
    "slices": Kind("slices.ranked", "Grouped", axis="group"),
    "windows": Kind("slices.trend", "Windowed", axis="window"),
    "roc": Kind("scores.roc", "ROCAUC", (ScoreHistogram,)),
    "pr": Kind("scores.precision_recall", "AveragePrecision", (ScoreHistogram,)),
    "scores": Kind("scores.distributions", "ROCAUC of two classes", (ScoreHistogram,)),
    "thresholds": Kind("scores.thresholds", "ROCAUC of two classes", (ScoreHistogram,)),
    "confusion": Kind("classes.confusion", "ConfusionMatrix", overlays=False),
    "classes": Kind("classes.per_class", "F1", (ClassCounts, LabelCounts)),
    "reliability": Kind(
        "scores.reliability", "CalibrationCurve", (CalibrationBins, ProbabilityHistogram)
    ),
    "cutoffs": Kind("ranks.cutoffs", "a ranking metric such as NDCG at several k"),
    "ranks": Kind("ranks.ranks", "Spearman", (JointRanks,), overlays=False),
    "density": Kind("values.density", "PredictionDensity", (PairGrid,), overlays=False),
    "residuals": Kind("values.residuals", "ResidualDensity", (ResidualGrid,)),
    "contingency": Kind("classes.contingency", "RandIndex", (Contingency,), overlays=False),
    "clusters": Kind("classes.cluster_sizes", "DaviesBouldin", (ClusterMoments,), overlays=False),
    "distribution": Kind("values.column", "Quantile", (ValueHistogram,)),
    "predictions": Kind("predictions.predictions", "PredictionQuantile or ClassShares"),
}


def allows(model: Snapshot, name: str) -> bool:
    """Whether a state holds what a kind of plot shows."""
    kind = KINDS[name]
    if kind.axis:
        return kind.axis in axes_of(model.source)
    if name == "confusion":
        return confusions_of(model) is not None
    if name == "cutoffs":
        return bool(model.by_cutoff())
    if name == "predictions":
        return bool(model.plain.rows and predictions_of(model.plain))
    if not model.holders(*kind.statistics):
        return False
    return name not in ("scores", "thresholds") or type(model.read(ScoreHistogram)[0]) is Ranking


def _default(model: Snapshot) -> str:
    if isinstance(model.plain, AveragePrecision | PRCurve):
        own = "pr"
    elif isinstance(model.plain, RankingMetric) and type(model.plain) not in (ROCCurve, DETCurve):
        own = "thresholds"
    else:
        own = "roc"
    for name in ("slices", "windows", own, *KINDS):
        if allows(model, name):
            return name
    raise ValueError(
        f"{model.source!r} keeps nothing to draw; for classes, accumulate ConfusionMatrix or F1, "
        "for a regression PredictionDensity or ResidualDensity, and for probabilities "
        "CalibrationCurve"
    )


def figures(module: str) -> Any:
    with needs_extra("plot"):
        return importlib.import_module(f"streammetrics.report.figures.{module}")


def draw(
    name: str, ax: Any, subject: Snapshot | Sequence[Snapshot] | Mapping[str, SliceSeries]
) -> None:
    module, function = KINDS[name].drawer.split(".")
    with quietly():
        getattr(figures(module), function)(ax, subject)


def plot(
    metric: Accumulator | Mapping[Any, Accumulator],
    ax: Any = None,
    *,
    kind: str | None = None,
    value: str | None = None,
) -> Any:
    """Draw a metric, collection or wrapper from its state, and return matplotlib's axes.

    A dict of name -> metric overlays several models. Matrices and densities stand side by side
    instead, with one of `ax`, and of the result, for each.

    kind: "roc", "pr", "scores", "thresholds", "reliability", "confusion", "classes", "cutoffs",
        "ranks", "density", "residuals", "contingency", "clusters", "distribution", "predictions",
        "slices" or "windows". By default the one that suits the metric.
    value: the number that slices and windows show, such as "f1"; by default the first.
    """
    named = dict(metric) if isinstance(metric, Mapping) else {"": metric}
    if not named or not all(isinstance(x, Accumulator) for x in named.values()):
        raise TypeError("plot takes a metric, or a dict of name -> metric; not computed results")
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    models = [Snapshot(accumulator, str(name)) for name, accumulator in named.items()]
    for model in models:
        if not storages_of(model.plain)[0].slot_rows[0]:
            raise ValueError(f"{model.name or model.source!r} has no rows to draw; update it first")
        if not allows(model, kind := kind or _default(model)):
            raise ValueError(
                f"{model.source!r} keeps nothing for a plot of {kind}; "
                f"accumulate {KINDS[kind].source}"
            )
    assert kind is not None
    subjects: list[Any]
    if axis := KINDS[kind].axis:
        for plan in (plan_of(model.source) for model in models):
            for names in (plan.against, [*map(",".join, plan.by)] * (axis == "group")):
                if len(names) > 1:
                    raise ValueError(f"plot one of several at a time, as metric[{names[0]!r}]")
        first = SliceSeries.of(models[0].source, axis, value)
        others = {
            model.name: SliceSeries.of(model.source, axis, first.name) for model in models[1:]
        }
        subjects = [{models[0].name: first} | others]
    else:
        models = [side for model in models for side in model.sides()]
        subjects = [models] if KINDS[kind].overlays else models
    ax = _new_axes(len(subjects)) if ax is None else ax
    axes = list(ax) if hasattr(ax, "__len__") else [ax]
    if len(axes) != len(subjects):
        raise ValueError(f"this plot of {kind} needs {len(subjects)} axes in ax, or ax=None")
    for each, subject in zip(axes, subjects, strict=True):
        draw(kind, each, subject)
        figures("drawing").cover_scripts(each)
    return ax


def _new_axes(count: int) -> Any:
    with needs_extra("plot"):
        from matplotlib import pyplot
    return pyplot.subplots(1, count, figsize=(5.2 * count, 4.2), layout="constrained")[1]
