"""Plots of one number across groups or windows."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib import dates

from streammetrics.kernels.compile import Array
from streammetrics.report.figures.drawing import (
    GUIDE,
    Axes,
    captioned,
    finish,
    literal,
    rank_rows,
    thinned,
)
from streammetrics.report.readings import Reading, Series, key_text, number_text

MOST_SLICES = 15
_MOST_INTERVALS = 100
_ALERT = "#b3261e"


def _numbers(readings: Sequence[Reading]) -> Array:
    """The values, lows and highs, with NaN for what cannot be drawn."""
    table = np.array([(x.value, x.low, x.high) for x in readings], np.float64).reshape(-1, 3)
    return np.where(np.isfinite(table), table, np.nan).T


def _name(series: Series, lows: Array) -> str:
    name = "Difference in " * series.compared + literal(series.name, 26)
    return name + f", {100 * series.level:g}% interval" * bool(np.isfinite(lows).any())


def _overall(name: str, series: Series) -> str:
    return captioned(name, f"overall {number_text(series.overall.value)}")


def _flag(ax: Axes, x: Array, y: Array, flagged: Any) -> None:
    if np.any(flagged):
        ax.plot(x[flagged], y[flagged], "D", color=_ALERT, markersize=6, zorder=3)


def ranked(ax: Axes, models: Mapping[str, Series]) -> None:
    first = next(iter(models.values()))
    chosen, words = first.worst(MOST_SLICES)
    worst = [*map(first.with_interval, chosen)]
    for position, (name, series) in enumerate(models.items()):
        slots = {reading.key: slot for slot, reading in series.readings.items()}
        found = (
            series.with_interval(slots[x.key]) if x.key in slots else Reading("", 0, 0, np.nan)
            for x in worst
        )
        values, lows, highs = _numbers(list(found))
        rows = np.arange(len(worst)) + 0.6 * ((position + 0.5) / len(models) - 0.5)
        color = f"C{position}"
        ax.hlines(rows, lows, highs, color, alpha=0.6)
        ax.plot(values, rows, "o", color=color, markersize=4.5)
        _flag(ax, values, rows, [slots.get(x.key) in series.flagged for x in worst])
        overall = [series.overall.value] * 2, [-0.5, len(worst)]
        ax.plot(*overall, **GUIDE | {"color": color}, label=_overall(name, series))
    rank_rows(ax, [literal(key_text(x.key), 18) for x in worst] or [""])
    ax.set_ylim(top=-0.9 - 0.085 * len(models) * len(worst))  # Room for the legend.
    title = words.partition(";")[0].partition(" with ")[0]
    finish(
        ax, literal(first.title, 34) or title, _name(first, _numbers(worst)[1]), "", "upper right"
    )


def trend(ax: Axes, models: Mapping[str, Series]) -> None:
    title, axis = "Over time", "First step of the window"
    for position, (name, series) in enumerate(models.items()):
        readings, few = list(series.readings.values()), len(series.readings) <= _MOST_INTERVALS
        if few:
            readings = [series.with_interval(slot) for slot in series.readings]
        starts = [reading.key for reading in readings]
        timed, (values, lows, highs) = isinstance(starts[0], datetime), _numbers(readings)
        x = dates.date2num(starts) if timed else np.array(starts, np.float64)  # type: ignore[no-untyped-call]
        color = f"C{position}"
        ax.fill_between(x, lows, highs, color=color, alpha=0.2, linewidth=0)
        ax.plot(*thinned(x, values), ".-" if few else "-", color=color, linewidth=1.2)
        _flag(ax, x, values, np.isin([*series.readings], series.flagged))
        ax.axhline(series.overall.value, **GUIDE | {"color": color}, label=_overall(name, series))
        if timed:
            zone = starts[0].tzinfo
            ticks = dates.AutoDateLocator(zone, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(ticks)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks, zone))  # type: ignore[no-untyped-call]
            title, axis = "Over time" + f" ({zone})" * bool(zone), "Window's start"
            if len(x) == 1:
                ax.set_xlim(x[0] - 2, x[0] + 2)
        else:
            ax.locator_params(axis="x", nbins=5, integer=True)
    ax.grid(color="0.92")
    finish(ax, series.title or title, axis, _name(series, lows))
