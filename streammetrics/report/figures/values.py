"""Plots of real values: predictions against the truth, residuals, and a single column."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm

from streammetrics.kernels.compile import Array
from streammetrics.metrics.regression import R2
from streammetrics.report.figures.drawing import (
    GUIDE,
    Axes,
    beyond,
    captioned,
    finish,
    note,
    view_of,
)
from streammetrics.report.readings import number_text
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.density import PairGrid, ResidualGrid
from streammetrics.statistics.histogram.columns import ValueHistogram
from streammetrics.statistics.moments import Moments

_MOST_DOTS = 2000
_SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.25, 1, 128)))


def _edges(low: float, high: float, width: float, most: int) -> Array:
    """Edges of at most about `most` bins, each of which holds whole cells of this width."""
    step = max(width, 2.0 ** math.ceil(math.log2((high - low) / most)))
    return np.arange(low // step, high // step + 2) * step


def density(ax: Axes, model: Snapshot) -> None:
    (corners, weights, width), _ = model.read(PairGrid)
    low, high = view_of([(column, weights) for column in corners.T])
    inside = ((corners >= low) & (corners <= high)).all(axis=1)
    (x, y), shown = corners[inside].T, weights[inside]
    if not width and len(x) <= _MOST_DOTS and shown.max(initial=0) <= 8 * shown.min(initial=np.inf):
        sizes = 14 * shown / shown.min(initial=np.inf)
        ax.scatter(x, y, sizes, alpha=0.8 if len(x) < 100 else 0.35, linewidths=0, rasterized=True)
        low, high = low - (high - low) / 30, high + (high - low) / 30
    else:
        edges = _edges(low, high, width, 128 if len(x) > _MOST_DOTS else 64)
        low, high = edges[0], edges[-1]
        cells = np.ma.masked_equal(np.histogram2d(y, x, [edges, edges], weights=shown)[0], 0)
        norm = LogNorm(cells.min(), max(cells.max(), 10 * cells.min()))
        place = {"extent": (low, high, low, high), "origin": "lower", "aspect": "auto"}
        image = ax.imshow(cells, cmap=_SHADES, norm=norm, interpolation="none", **place)
        bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
        bar.set_label("Rows in a cell", fontsize="small")
        bar.ax.tick_params(labelsize="x-small")
    label = f"R² {number_text(R2().formula(model.read(Moments)[0]))}"
    ax.plot([low, high], [low, high], **GUIDE | {"color": "C1", "zorder": 3})
    ax.set(xlim=(low, high), ylim=(low, high))
    ax.locator_params(nbins=5)
    note(ax, label)
    name = "Observed" + beyond(weights[~inside].sum() / weights.sum())
    finish(ax, captioned(model.name, "Predicted against observed"), name, "Predicted", None)


def _histograms(
    ax: Axes, models: Sequence[Snapshot], samples: Sequence[tuple[Array, Array]], width: float
) -> str:
    """Returns words for what lies beyond the view."""
    most = int(np.clip(math.sqrt(max(model.plain.rows for model in models)) * 1.5, 16, 128))
    edges, outside = _edges(*view_of(samples), width, most), 0.0
    for position, (model, (values, weights)) in enumerate(zip(models, samples, strict=True)):
        shares = np.histogram(values, edges, weights=weights)[0] / weights.sum()
        away = (values < edges[0]) | (values > edges[-1])
        outside = max(outside, weights[away].sum() / weights.sum())
        name = captioned(model.name, "").removesuffix(": ")
        ax.stairs(shares, edges, color=f"C{position}", linewidth=1.4, label=name or None)
        ax.stairs(shares, edges, color=f"C{position}", fill=True, alpha=0.2)
    ax.locator_params(nbins=5)
    return beyond(outside)


def residuals(ax: Axes, models: Sequence[Snapshot]) -> None:
    grids = [model.read(ResidualGrid)[0] for model in models]
    samples = [(grid.corners[:, 0], grid.weights) for grid in grids]
    rest = _histograms(ax, models, samples, max(grid.width for grid in grids))
    ax.axvline(0, **GUIDE)
    finish(ax, "Residuals", "Observed - predicted" + rest, "Share of rows")


def column(ax: Axes, models: Sequence[Snapshot]) -> None:
    samples = [model.read(ValueHistogram)[0][0].spreads[1] for model in models]
    finish(ax, "Distribution", "Value" + _histograms(ax, models, samples, 0), "Share of rows")
