"""Plots of order: the quality of rankings by cut-off, and ranks against ranks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.ticker import NullLocator, PercentFormatter

from streammetrics.kernels.compile import Array
from streammetrics.metrics.correlations import Spearman
from streammetrics.report.figures.drawing import DASHES, GUIDE, Axes, captioned, finish, note
from streammetrics.report.readings import number_text
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.ranks import JointRanks, Order
from streammetrics.statistics.ranks.axis import Axis


def cutoffs(ax: Axes, models: Sequence[Snapshot]) -> None:
    ticks: set[int] = set()
    for position, model in enumerate(models):
        for j, (name, values) in enumerate(model.by_cutoff().items()):
            style = DASHES[j % 4] if len(models) > 1 else "-"
            color = f"C{position if len(models) > 1 else j}"
            label = captioned(model.name, name)
            ax.plot(
                [*values],
                [*values.values()],
                "o",
                markersize=4,
                linestyle=style,
                color=color,
                label=label,
            )
            ticks |= values.keys()
    ax.set_xscale("log")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xticks(sorted(ticks), [*map(str, sorted(ticks))])
    ax.set_ylim(bottom=0)
    ax.grid(color="0.92")
    legend = "best" if len(models) == 1 else "below"
    finish(
        ax,
        "Ranking quality by depth",
        "Results counted for each query (k)",
        "Mean over queries",
        legend,
    )


def _spread(axis: Axis, count: int) -> Array:
    """For each bin, its share in each of so many even strips of the ranks. A tie spans several."""
    order = Order.of(axis, 1 / axis.weights.sum())
    widths = np.maximum(order.weights, 1e-9)[:, None]
    starts = np.clip(order.ranks[:, None] + 0.5 - widths / 2, 0, 1 - widths)
    return np.diff(np.clip((np.linspace(0, 1, count + 1) - starts) / widths, 0, 1))


def ranks(ax: Axes, model: Snapshot) -> None:
    (table, *others), context = model.read(JointRanks)
    count = int(np.clip(np.sqrt(context.rows[0] / 25), 4, 40))
    down, across = _spread(table.truth, count), _spread(table.guess, count)
    sums = [np.bincount(table.rows, table.weights * x[table.columns], len(down)) for x in across.T]
    cells = np.array(sums) @ down * count**2 / table.weights.sum()
    place = {"extent": (0, 1, 0, 1), "origin": "lower", "aspect": "auto", "interpolation": "none"}
    image = ax.imshow(cells, cmap="Blues", norm=PowerNorm(0.5, 0, max(cells.max(), 4)), **place)
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
    bar.set_label("Rows, as a multiple of chance", fontsize="small")
    bar.ax.tick_params(labelsize="x-small")
    ax.plot([0, 1], [0, 1], **GUIDE | {"color": "C1", "zorder": 3})
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    note(ax, f"Spearman {number_text(Spearman().formula([table]))}")
    title = captioned(model.name, "Rank against rank" + ", first output" * bool(others))
    finish(ax, title, "Rank of the observed value", "Rank of the prediction", None)
