"""How the predictions of several states are spread, which shows drift."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from streammetrics.compose.drift import Baseline
from streammetrics.metrics.distances import OF_NUMBERS, Distribution
from streammetrics.report.figures.drawing import Axes, finish, literal, rank_rows, view_of
from streammetrics.report.snapshot import Snapshot

_MOST_CLASSES = 15


def _numbers(ax: Axes, spreads: dict[str, Distribution], title: str) -> None:
    samples = [(x.values, x.weights) for x in spreads.values()]
    low, high = view_of(samples)
    bins = 50 if min(x.rows for x in spreads.values()) >= 5000 else 25
    edges = np.linspace(low, high, bins + 1)
    if low > 0 and max(x.median for x in spreads.values()) < high / 15:
        ax.set_xscale("log")
        edges = np.logspace(
            *view_of([(np.log10(np.maximum(x, low)), w) for x, w in samples]), bins + 1
        )
    for position, (name, spread) in enumerate(spreads.items()):
        shares = np.diff(spread.up_to(edges[1:-1]), prepend=0, append=1)
        color = f"C{position}"
        ax.stairs(shares, edges, color=color, linewidth=1.4, label=literal(name) or None)
        ax.stairs(shares, edges, color=color, fill=True, alpha=0.2)
    ax.margins(y=0.22)
    finish(ax, title, "Prediction", "Share of rows")


def _classes(ax: Axes, weights: dict[str, dict[str, float]]) -> None:
    labels = [*{label: None for each in weights.values() for label in each}]
    shares = np.array([[each.get(x, 0.0) for x in labels] for each in weights.values()])
    shares /= shares.sum(axis=1, keepdims=True)
    chosen = np.lexsort((-shares[0], -np.ptp(shares, axis=0)))[:_MOST_CLASSES]
    height = 0.8 / len(weights)
    for position, (name, row) in enumerate(zip(weights, shares, strict=True)):
        rows = np.arange(len(chosen)) - 0.4 + height * (position + 0.5)
        ax.barh(rows, row[chosen], height, color=f"C{position}")[0].set_label(literal(name))
    rank_rows(ax, [literal(labels[k], 16) for k in chosen])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(x=0.3)
    some = f"The {len(chosen)} most changed of {len(labels):,}" * (len(chosen) < len(labels))
    finish(ax, some or "Predicted classes", "Share of rows", "")


def predictions(ax: Axes, models: Sequence[Snapshot]) -> None:
    names = Baseline(models[0].plain).measures(models[-1].plain)
    samples = {model.name: Baseline(model.plain).read(names) for model in models}
    spreads = {name: sample.spread for name, sample in samples.items() if sample}
    if names != OF_NUMBERS:
        _classes(ax, spreads)
        return
    several = max(map(len, spreads.values())) > 1
    title = "Predictions" + ", last column" * several
    _numbers(ax, {name: columns[-1] for name, columns in spreads.items()}, title)
