"""What the plots share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.text import Text
from matplotlib.ticker import LogLocator
from rich.cells import cell_len, chop_cells

from streammetrics.kernels.compile import Array
from streammetrics.report.escaping import printable

Axes = Any

GUIDE = {"color": "0.45", "linewidth": 1, "linestyle": (0, (4, 3)), "zorder": 1.8}
DASHES = ("-", "--", ":", "-.")
COLUMNS = 1000
_TAIL = 0.001
_BELOW = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.2), "ncols": 2, "columnspacing": 1}
_UNNAMED = ("_child", "_nolegend_")


def literal(text: object, most: int = 22) -> str:
    """Users' text, shortened in the middle, which matplotlib cannot take for mathematics."""
    shown = printable(text)
    if cell_len(shown) > most:
        end = chop_cells(shown[::-1], most // 3)[0][::-1]
        shown = f"{chop_cells(shown, most - most // 3 - 1)[0]}…{end}"
    return shown.replace("$", r"\$")


def captioned(name: str, fact: str) -> str:
    return f"{literal(name)}: {fact}" if name else fact


def finish(ax: Axes, title: str, x: str, y: str, legend: str | None = "best") -> None:
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium")
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    # matplotlib's own choice would drop users' names that begin with an underscore.
    drawn = (*ax.lines, *ax.patches)
    named = [x for x in drawn if x.get_label() and not x.get_label().startswith(_UNNAMED)]
    if legend and named:
        labels = [x.get_label() for x in named]
        place = _BELOW if legend == "below" else {"loc": legend}
        ax.legend(named, labels, fontsize="small", edgecolor="none", framealpha=0.85, **place)


def note(ax: Axes, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    ax.text(0.04, 0.96, text, transform=ax.transAxes, va="top", bbox=box)


def unit_square(ax: Axes, part: tuple[float, float] | None = None) -> None:
    ax.set(xlim=part or (-0.02, 1.02), ylim=part or (-0.02, 1.02))
    if part:  # It is on log scales.
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3) if part[1] < 1e3 * part[0] else (1,)))
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.minorticks_off()
    ax.grid(color="0.92")


def rank_rows(ax: Axes, names: Sequence[str]) -> None:
    """Name the rows of a dot plot, from the top down."""
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=4)
    ax.grid(color="0.92")


def thinned(x: Array, y: Array, places: Array | None = None) -> tuple[Array, Array]:
    """The first, last, lowest and highest point in each of `COLUMNS` strips, which draw the same
    line as all. `places` are the positions of the sorted `x` on their axis, if that is not linear.
    """
    places = x if places is None else places
    if len(x) <= 4 * COLUMNS:
        return x, y
    strips = np.floor((places - places[0]) / (places[-1] - places[0] or 1) * (COLUMNS - 1))
    starts = np.flatnonzero(np.diff(strips, prepend=-1))
    ends = np.append(starts[1:], len(x)) - 1
    by_height = np.lexsort((y, strips))
    kept = np.unique([starts, ends, by_height[starts], by_height[ends]])
    return x[kept], y[kept]


def view_of(samples: Sequence[tuple[Array, Array]]) -> tuple[float, float]:
    """A range that holds all of these weighted values, apart from those far beyond the rest."""
    quantiles = [
        np.quantile(x[finite], [0, _TAIL, 1 - _TAIL, 1], weights=w[finite], method="inverted_cdf")
        for x, w in samples
        if (finite := np.isfinite(x) & (w > 0)).any()
    ]
    if not quantiles:
        return 0.0, 1.0
    ends = np.clip(quantiles, -1e300, 1e300)
    (least, low), (high, most) = ends[:, :2].min(axis=0), ends[:, 2:].max(axis=0)
    reach = (high - low) / 3 or np.inf
    inside = np.concatenate([x[(x >= low - reach) & (x <= high + reach)] for x, _ in samples])
    low, high = np.clip([inside.min(initial=high), inside.max(initial=low)], least, most)
    room = 0.0 if high - low > 1e-13 * abs(low) + 1e-280 else abs(low) / 100 + 0.5
    return float(low - room), float(high + room)


def beyond(outside: float) -> str:
    """Words for the share of the rows that a view leaves out."""
    return f" ({100 * outside:.2g}% beyond the view)" if outside > 0 else ""


@functools.cache
def _family_with(character: str) -> str | None:
    default = font_manager.findfont(font_manager.FontProperties())
    if font_manager.get_font(default).get_char_index(ord(character)):
        return None
    fonts = (x for x in font_manager.fontManager.ttflist if not x.name.startswith("Last Resort"))
    able = (x.name for x in fonts if font_manager.get_font(x.fname).get_char_index(ord(character)))
    return next(able, None)


def cover_scripts(ax: Axes) -> None:
    """Let each text fall back on installed fonts that have the letters its own font lacks."""
    for text in ax.findobj(Text):
        families = (_family_with(c) for c in text.get_text() if not c.isascii())
        text.set_fontfamily([*text.get_fontfamily(), *dict.fromkeys(filter(None, families))])
