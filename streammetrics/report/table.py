"""Results as tables for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from streammetrics.errors import count_of
from streammetrics.report.escaping import shortened
from streammetrics.report.summary import Summary

_MOST_ENTRIES = 40
_ELSEWHERE = "see --format json or csv"


def to_table(summary: Summary, width: int) -> Group:
    """The results, for a console of this width."""
    heading = Text(count_of(summary.rows, "row"), "bold")
    if summary.skipped:
        heading.append(f", {summary.skipped:,} skipped", "yellow")
    if summary.partial:
        heading.append(" (partial)", "yellow")
    matrices = {name: _matrix(summary, name, width) for name in summary.values}
    lines = [
        line for name in summary.values if not matrices[name] for line in _lines(summary, name)
    ]
    tables = [*([_values(lines)] if lines else []), *filter(None, matrices.values())]
    parts: list[RenderableType] = [heading]
    for table in tables:
        parts += ["", table]
    return Group(*parts)


def new_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _values(lines: list[tuple[str, str, str]]) -> Table:
    table, bounded = new_table(), any(bounds for *_, bounds in lines)
    table.add_column("metric", overflow="fold")
    table.add_column("value", justify="right", overflow="fold")
    if bounded:
        table.add_column("exact value is within", style="dim", overflow="fold")
    for line in lines:
        table.add_row(*(Text(shortened(cell)) for cell in line[: 2 + bounded]))
    return table


def _lines(summary: Summary, name: str) -> Iterator[tuple[str, str, str]]:
    entries = list(summary.entries(name))
    if len(entries) > _MOST_ENTRIES or (entries and name in summary.confusions):
        yield name, f"{len(entries):,} values; {_ELSEWHERE}", ""
        return
    average = f" ({summary.averages[name]})" if name in summary.averages else ""
    for key, value, low, high in entries:
        place = f"[{', '.join(map(str, key))}]" if key else average
        exact = low is None or not low < high
        bounds = (
            "" if exact else f"{number_text(low, math.floor)} to {number_text(high, math.ceil)}"
        )
        yield name + place, number_text(value), bounds


def _matrix(summary: Summary, name: str, width: int) -> Table | None:
    """A confusion matrix, if it fits."""
    if name not in summary.confusions or not 0 < len(summary.by_class[name]) <= _MOST_ENTRIES:
        return None
    rows = summary.values[name]
    if isinstance(rows[0][0], list):
        return None
    labels = [Text(shortened(label)) for label in summary.by_class[name]]
    for label in labels:
        label.truncate(24, overflow="ellipsis")
    cells = [[Text("true \\ predicted"), *labels]]
    cells += [
        [x, *(Text(number_text(n)) for n in row)] for x, row in zip(labels, rows, strict=True)
    ]
    if sum(2 + max(x.cell_len for x in column) for column in zip(*cells, strict=True)) > width:
        return None
    table = new_table()
    if name != "confusion_matrix":
        table.title = Text(shortened(name))
    for position, heading in enumerate(cells[0]):
        table.add_column(heading, justify="right" if position else "left")
    for position, row in enumerate(cells[1:], 1):
        row[position].stylize("bold")
        table.add_row(*row)
    return table


def number_text(value: Any, rounding: Any = None) -> str:
    """Six decimals, or six digits of a tiny or huge value. Bounds are rounded outwards."""
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else str(value)
    plain = not value or 1e-3 <= abs(value) < 1e12
    if rounding and (plain or abs(value) > 1e-300):
        step = 10.0 ** (-6 if plain else math.floor(math.log10(abs(value))) - 5)
        value = rounding(value / step) * step
    return f"{value:,.6f}" if plain else f"{value:.5e}"
