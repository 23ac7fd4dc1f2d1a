"""Plots of scores: curves, distributions, thresholds and reliability."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from streammetrics.batch.batch import CLASSES
from streammetrics.compose.access import members_of
from streammetrics.kernels.compile import Array
from streammetrics.metrics.areas import ROCAUC, AreaMetric, AveragePrecision
from streammetrics.metrics.calibration import CalibrationMetric, ExpectedCalibrationError
from streammetrics.metrics.curves import PRCurve, ROCCurve, at_thresholds
from streammetrics.report.figures.drawing import (
    DASHES,
    GUIDE,
    Axes,
    captioned,
    finish,
    literal,
    thinned,
    unit_square,
    view_of,
)
from streammetrics.report.snapshot import Snapshot
from streammetrics.roles import Y_LOGIT
from streammetrics.statistics.calibration import CalibrationBins, Reliability
from streammetrics.statistics.equal_bins import ProbabilityHistogram, equal_bins
from streammetrics.statistics.histogram import Ranking, ScoreHistogram

_MOST_CURVES = 6
_CROWDED = 0.6  # With such a share of the rows in one even bin, the others say little.
_RARE = 0.15  # Below this mean probability, the axes are logarithmic.


def _curves(
    ax: Axes,
    models: Sequence[Snapshot],
    points: Callable[[Ranking], tuple[Array, Array]],
    measure: AreaMetric,
    area: str,
    **style: Any,
) -> list[Ranking]:
    """Draw each model, or each class of a single one. Returns the rankings of whole models."""

    def draw(ranking: Ranking, name: str, **more: Any) -> None:
        value = measure.area(ranking)
        fact = f"{area} undefined" if np.isnan(value) else f"{area} {value:.3f}"
        ax.plot(*thinned(*points(ranking)), label=captioned(name, fact), **style, **more)

    wholes = []
    for model in models:
        found, context = model.read(ScoreHistogram)
        if isinstance(found, Ranking):
            wholes.append(found)
            draw(found, model.name)
            continue
        ones = np.ones(len(context.labels))
        classes = [found.against(k, ones) for k in range(len(ones))] if found.paired else found
        if len(models) > 1:
            draw(found.pooled, f"{model.name}, micro")
            continue
        present = [x for x in zip(classes, context.names, strict=False) if x[0].positives]
        if many := len(present) > _MOST_CURVES:
            present = sorted(present, key=lambda x: measure.area(x[0]))[: _MOST_CURVES - 2]
        for ranking, label in present:
            draw(ranking, f"{label} (weak)" if many else str(label), linewidth=1.2)
        draw(found.pooled, "all, micro", color="black")
    return wholes


def roc(ax: Axes, models: Sequence[Snapshot]) -> None:
    curve = ROCCurve(drop_intermediate=False)
    _curves(ax, models, lambda ranking: curve.formula(ranking)[:2], ROCAUC(), "AUC")
    ax.plot([0, 1], [0, 1], **GUIDE)
    unit_square(ax)
    finish(ax, "ROC curve", "False positive rate", "True positive rate", "lower right")


def precision_recall(ax: Axes, models: Sequence[Snapshot]) -> None:
    def points(ranking: Ranking) -> tuple[Array, Array]:
        precision, recall, _ = PRCurve().formula(ranking)
        return recall, precision

    wholes = _curves(ax, models, points, AveragePrecision(), "AP", drawstyle="steps-post")
    rates = (x.positives / (x.positives + x.negatives) for x in wholes)
    for text, rate in {f"{rate:.3g}": rate for rate in rates}.items():
        ax.axhline(rate, label=f"Base rate {text}", **GUIDE)
    unit_square(ax)
    finish(ax, "Precision and recall", "Recall", "Precision")


def _score_axis(ax: Axes, models: Sequence[Snapshot]) -> tuple[Array, str]:
    """Set the axis to suit the scores. Returns edges of bins along it, and their name."""
    read = [model.read(ScoreHistogram) for model in models]
    sides = [(x.steps.thresholds, side) for x, _ in read for side in x.steps[1:3] if side.any()]
    low, high = view_of(sides)
    name = "Logit" if read[0][1].seen.form.get("scale") == Y_LOGIT else "Score"
    # Both numbers of bins hold equally many of the scores that have two decimals.
    bins = 50 if read[0][0].rows >= 5000 else 25
    medians = [np.quantile(x, 0.5, weights=w, method="inverted_cdf") for x, w in sides]
    if low > 0 and min(medians) < high / 30 and max(medians) < high / 6:  # As for rare events.
        ax.set_xscale("log")
        logs = view_of([(np.log10(np.maximum(x, low)), w) for x, w in sides])
        return np.logspace(*logs, bins + 1), name
    low, high = (0, 1) if 0 <= low < 0.2 and 0.8 < high <= 1 else (low, high)
    return np.linspace(low, high, bins + 1), name


def _legend_place(models: Sequence[Snapshot]) -> str:
    """Several lines for each of several models leave no room inside."""
    return "best" if len(models) == 1 else "below"


def distributions(ax: Axes, models: Sequence[Snapshot]) -> None:
    edges, name = _score_axis(ax, models)
    for position, model in enumerate(models):
        ranking, context = model.read(ScoreHistogram)
        scores, *sides, _ = ranking.steps
        # The nudge keeps rounded scores from falling on either side of an edge by chance.
        bins = np.searchsorted(edges[1:-1] - 1e-6 * np.diff(edges)[1:], scores)
        labels = (context.negative, context.settings.positive)
        for side, (label, weights) in enumerate(zip(labels, sides, strict=True)):
            if weights.any():
                shares = np.bincount(bins, weights, len(edges) - 1) / weights.sum()
                color = f"C{position if len(models) > 1 else side}"
                dashes = DASHES[1 - side] if len(models) > 1 else "-"
                text = captioned(model.name, f"truly {literal(label)}")
                ax.stairs(shares, edges, color=color, linestyle=dashes, linewidth=1.4, label=text)
                if len(models) == 1:
                    ax.stairs(shares, edges, color=color, fill=True, alpha=0.2)
    ax.margins(y=0.22)
    finish(ax, f"{name}s of the two classes", name, "Share of the class", _legend_place(models))


def thresholds(ax: Axes, models: Sequence[Snapshot]) -> None:
    edges, name = _score_axis(ax, models)
    for position, model in enumerate(models):
        ranking, _ = model.read(ScoreHistogram)
        false, true, cuts = at_thresholds(ranking)
        cuts = np.clip(cuts, edges[0], edges[-1])
        places = ax.xaxis.get_transform().transform(cuts)
        lines = {
            "Precision": true / (true + false),
            "Recall": true / ranking.positives,
            "F1": 2 * true / (true + false + ranking.positives),
        }
        for k, (label, values) in enumerate(lines.items()):
            if label == "F1" and ranking.positives and len(models) == 1:
                best = values.argmax()
                label = f"F1, best {values[best]:.3f} at {ranking.steps.thresholds[best]:.4g}"
            ax.plot(
                *thinned(cuts, values, places),
                drawstyle="steps-post",
                color=f"C{position if len(models) > 1 else k}",
                linestyle=DASHES[2 - k] if len(models) > 1 else "-",
                label=captioned(model.name, label),
            )
    ax.set_ylim(-0.02, 1.02)
    ax.grid(color="0.92")
    finish(
        ax,
        "Choice of threshold",
        f"Threshold on the {name.lower()}",
        "Value",
        _legend_place(models),
    )


def _bins_of(model: Snapshot) -> tuple[Reliability, bool]:
    """Bins of probability, and whether they are of the top class. Rare events get equal weights."""
    bins, context = model.read(ProbabilityHistogram, CalibrationBins)
    top = int(context.seen.form.get(CLASSES, 2)) > 2
    if isinstance(bins, Ranking):
        members = members_of(model.plain).values()
        own = (x for x in members if isinstance(x, CalibrationMetric) and x.strategy == "quantile")
        return next(own).bins(bins), top
    if top or bins.weight.max() < _CROWDED * bins.weight.sum() or not model.holders(ScoreHistogram):
        return bins, top
    ranking, context = model.read(ScoreHistogram)
    return equal_bins(ranking, 10, logits=context.seen.form.get("scale") == Y_LOGIT), top


def reliability(ax: Axes, models: Sequence[Snapshot]) -> None:
    found = [*map(_bins_of, models)]
    points = np.concatenate([x for bins, _ in found for x in (bins.confidence, bins.frequency)])
    rare = all(bins.weight @ bins.confidence < _RARE * bins.weight.sum() for bins, _ in found)
    least, most = points[points > 0].min(initial=1) / 1.5, min(1.5 * points.max(), 1)
    if rare := rare and least < most:
        ax.set(xscale="log", yscale="log")
    for model, (bins, _) in zip(models, found, strict=True):
        error = f"{ExpectedCalibrationError().formula(bins):.3g}"
        x, y = (np.maximum(x, least * rare) for x in (bins.confidence, bins.frequency))
        (line,) = ax.plot(x, y, label=captioned(model.name, f"ECE {error}"))
        sizes = 8 + (30 if rare else 110) * bins.weight / bins.weight.max()
        colors = np.where(y > bins.frequency, "white", to_hex(line.get_color()))
        ax.scatter(x, y, sizes, colors, edgecolors=line.get_color(), clip_on=False, zorder=3)
    ends = (least, most) if rare else (0, 1)
    ax.plot(ends, ends, label="Calibrated", **GUIDE)
    unit_square(ax, ends if rare else None)
    top = found[-1][1]
    x_name = "Top class's probability" if top else "Predicted probability"
    hollow = " (hollow: none)" * (rare and not points.all())
    y_name = "Share correct" if top else "Share positive" + hollow
    finish(ax, "Reliability", f"{x_name} (dot size: rows)", y_name)
