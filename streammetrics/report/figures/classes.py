"""Plots of classes and clusters."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.ticker import EngFormatter, PercentFormatter

from streammetrics.kernels.compile import Array
from streammetrics.report.crossings import Occupied, confusions_of, occupied
from streammetrics.report.figures.drawing import Axes, captioned, finish, literal, rank_rows
from streammetrics.report.snapshot import Snapshot
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.clusters import ClusterMoments
from streammetrics.statistics.label_counts import LabelCounts

_MOST_SIDE, _MOST_ROWS, _MOST_TICKS, _MOST_WRITTEN = 200, 15, 20, 10


def _largest(values: Array, most: int) -> Array:
    return np.argsort(-values, kind="stable")[:most]


def _count(weight: float, limit: float) -> str:
    if weight >= limit:
        return EngFormatter(sep="")(float(f"{weight:.2g}"))
    return f"{weight:,.0f}" if weight >= 100 or weight.is_integer() else f"{weight:.2g}"


def _heat_map(ax: Axes, table: Occupied, rows: Array, columns: Array) -> None:
    matrix, side = table.dense(rows, columns), max(len(rows), len(columns))
    shares = np.nan_to_num(matrix / table.totals()[0][rows, None])
    # The root keeps rare mistakes visible beside a full diagonal.
    norm = PowerNorm(0.5, 0, 1)
    image = ax.imshow(shares, cmap="Blues", norm=norm, aspect="auto", interpolation="none")
    for axis, chosen, labels in (
        (ax.yaxis, rows, table.row_labels),
        (ax.xaxis, columns, table.column_labels),
    ):
        ticks = range(0, len(chosen), math.ceil(len(chosen) / _MOST_TICKS))
        names = [literal(labels[chosen[k]], 14) for k in ticks]
        axis.set_ticks(ticks, names, fontsize="small" if len(ticks) <= 12 else "x-small")
    if len(names) * (1 + max(map(len, names))) > 32:
        ax.tick_params(axis="x", labelrotation=90)
    ax.spines[:].set_visible(False)
    if side > _MOST_WRITTEN:
        bar = ax.figure.colorbar(image, ax=ax, format=PercentFormatter(1), aspect=30, pad=0.02)
        bar.set_ticks([0, 0.01, 0.1, 0.25, 0.5, 1])
        bar.set_label("Share of the true class", fontsize="small")
        bar.ax.tick_params(labelsize="x-small")
        return
    ax.tick_params(length=0)
    size = "medium" if side < 3 else "small" if side < 7 else "x-small"
    limit = 1e9 if side < 3 else 1e5 if side <= 5 else 1e3
    for (i, j), weight in np.ndenumerate(matrix):
        if weight or side <= 5:
            text = _count(float(weight), limit) + f"\n{shares[i, j]:.1%}" * (side <= 5)
            color = "white" if shares[i, j] > 0.4 else "black"
            ax.text(j, i, text, ha="center", va="center", color=color, fontsize=size)


def confusion(ax: Axes, model: Snapshot) -> None:
    table = confusions_of(model)
    assert table is not None
    size, title = len(table.row_labels), "Confusion matrix"
    chosen = np.arange(size)
    if size > _MOST_SIDE:
        wrong = table.weights * (table.rows != table.columns)
        errors = np.bincount(table.rows, wrong, size) + np.bincount(table.columns, wrong, size)
        chosen = np.sort(_largest(errors, _MOST_TICKS))
        title = f"The {len(chosen)} most confused of {size:,}"
    _heat_map(ax, table, chosen, chosen)
    finish(ax, captioned(model.name, title), "Predicted class", "True class", None)


def contingency(ax: Axes, model: Snapshot) -> None:
    table = occupied(model, clusters=True)
    assert table is not None
    rows, columns = (
        np.sort(_largest(x, len(x) if len(x) <= _MOST_SIDE else _MOST_TICKS))
        for x in table.totals()
    )
    # Each cluster stands by the class that fills it most, so that agreement is a diagonal.
    columns = columns[np.argsort(table.dense(rows, columns).argmax(axis=0), kind="stable")]
    _heat_map(ax, table, rows, columns)
    x, y = (
        name + f" ({len(shown)} largest of {len(labels):,})" * (len(shown) < len(labels))
        for name, shown, labels in (
            ("Cluster", columns, table.column_labels),
            ("True class", rows, table.row_labels),
        )
    )
    finish(ax, captioned(model.name, "Classes in clusters"), x, y, None)


def per_class(ax: Axes, models: Sequence[Snapshot]) -> None:
    read = [model.read(ClassCounts, LabelCounts) for model in models]
    counts, context = read[0]
    f1 = 2 * counts.tp / (2 * counts.tp + counts.fp + counts.fn)
    labels = [context.names[k] for k in _largest(-f1, _MOST_ROWS)]
    for position, (model, (counts, context)) in enumerate(zip(models, read, strict=True)):
        places = {label: k for k, label in enumerate(context.names)}
        rows = np.arange(len(labels)) + 0.5 * ((position + 0.5) / len(models) - 0.5)
        for k, (name, wrong) in enumerate({"Precision": counts.fp, "Recall": counts.fn}.items()):
            values = np.append(counts.tp / (counts.tp + wrong), np.nan)
            ax.plot(
                values[[places.get(label, -1) for label in labels]],
                rows,
                "ox"[k],
                color=f"C{position if len(models) > 1 else k}",
                label=captioned(model.name, name),
            )
    rank_rows(ax, [literal(label, 16) for label in labels])
    ax.set_xlim(-0.03, 1.03)
    title = f"The {len(labels)} worst of {len(f1):,} classes" if len(f1) > len(labels) else None
    finish(ax, title or "Classes, worst F1 first", "Precision and recall", "")


def cluster_sizes(ax: Axes, model: Snapshot) -> None:
    storage, statistic = model.holders(ClusterMoments)[0]
    clusters, cluster_index = storage.read(statistic, 0), storage.stores[statistic].cluster_index
    named = storage.context.of_clusters()
    labels = [
        named.labels[k] for k in named.positions(cluster_index.keys[cluster_index.of_slot(0), 1])
    ]
    chosen, total = _largest(clusters.weights, _MOST_ROWS), len(clusters.weights)
    bars = ax.barh(range(len(chosen)), clusters.weights[chosen] / clusters.weights.sum(), 0.7)
    radii = np.sqrt(clusters.squares / clusters.weights)[chosen]
    ax.bar_label(bars, [f"{radius:.3g}" for radius in radii], padding=3, fontsize="small")
    rank_rows(ax, [literal(labels[k], 16) for k in chosen])
    ax.margins(x=0.25)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(False, axis="y")
    title = f"The {len(chosen)} largest of {total:,} clusters" if total > len(chosen) else None
    title = captioned(model.name, title or "Cluster sizes")
    finish(ax, title, "Share of rows (figures: RMS radius)", "Cluster", None)
