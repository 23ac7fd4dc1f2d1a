"""Results with their slices, intervals, comparisons and drift, as tables for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from rich.console import Group
from rich.text import Text

from streammetrics.report.escaping import printable, shortened
from streammetrics.report.exports import key_cells, key_titles
from streammetrics.report.slices import Breakdown, Order, Slice, Sliced
from streammetrics.report.table import new_table, number_text, to_table
from streammetrics.roles import AGAINST

_MOST_SHOWN = 60


def sliced_table(result: Sliced, order: Order, width: int) -> Group:
    settled = printable(result.origin.line())
    parts: list[Any] = [*[Text(settled)] * bool(settled), to_table(result.overall, width)]
    if result.drift:
        rows = [[name, number_text(value)] for name, value in result.drift.items()]
        parts += _grid(["drift", "value"], rows, 1)
    for rival in result.rivals if result.level else ():
        parts += _intervals(result, rival)
    for breakdown in sorted(result.breakdowns, key=lambda x: (len(x.axes), not x.by)):
        parts += _slices(breakdown, order, width) if breakdown.slices else ()
    return Group(*parts)


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]], keys: int) -> list[Any]:
    table = new_table()
    for position, name in enumerate(header):
        table.add_column(Text(shortened(name)), justify="left" if position < keys else "right")
    for row in rows:
        table.add_row(*(Text(shortened(cell)) for cell in row))
    return ["", table]


def _span(line: Mapping[str, Any]) -> str:
    return "" if line["low"] is None else f"{line['low']:.4g} to {line['high']:.4g}"


def _intervals(result: Sliced, rival: int) -> list[Any]:
    compared, heading = result.compared, f"{100 * (result.level or 0):g}% interval"
    fields = ["value", *(["against", "difference"] if compared else [])]
    rows = [
        [line["metric"], *(number_text(line[x]) for x in fields), _span(line)]
        + ([f"{line['p_value']:.2g}"] if compared else [])
        for line in result.whole.lines(rival)
    ]
    if compared and (result.origin.name_of(AGAINST) or len(result.rivals) > 1):
        fields[:2] = result.models[0], result.models[1 + rival]
    return _grid(["metric", *fields, heading, *["p-value"] * compared], rows, 1)


def _cells(piece: Slice, first: str | None) -> dict[str, str]:
    """A slice's numbers by heading, with the one that it is sorted by `first`."""
    result, found = piece.breakdown.result, []
    for rival in result.rivals:
        words = f" vs {result.models[1 + rival]}" if len(result.rivals) > 1 else " difference"
        for place, line in enumerate(piece.lines(rival)):
            text = f"{line.get('difference', line['value']):.4g}"
            text += f" ({_span(line)})" * bool(_span(line))
            heading = line["metric"] + words * result.compared
            found.append((line["metric"] != first, place, heading, text))
    for name, value in piece.drift.items():
        heading = "drift " * (name in result.overall.values) + name
        found.append((name != first, len(found), heading, f"{value:.4g}"))
    return {heading: text for *_, heading, text in sorted(found, key=lambda x: x[:2])}


def _slices(breakdown: Breakdown, order: Order, width: int) -> Iterator[Any]:
    result, keys = breakdown.result, list(key_titles([breakdown], ["rows"]).values())
    pieces = result.in_order(breakdown, order)[: order.most or _MOST_SHOWN]
    shown, rows = [_cells(piece, order.name) for piece in pieces], []
    names = dict.fromkeys(chain.from_iterable(shown))
    for piece, values in zip(pieces, shown, strict=True):
        cells = ["(missing)" if x is None else shortened(x) for x in key_cells(piece).values()]
        rows.append([*cells, f"{piece.rows:,}", *(values.get(name, "") for name in names)])
    header = [*keys, "rows", *names]
    widths = [2 + max(map(len, column)) for column in zip(header, *rows, strict=False)]
    fixed = first = len(keys) + 1
    while first < len(widths):  # As many metrics side by side as fit.
        last = first + 1
        while last < len(widths) and sum(widths[:fixed] + widths[first : last + 1]) <= width:
            last += 1
        head, *body = ([*row[:fixed], *row[first:last]] for row in (header, *rows))
        yield from _grid(head, body, len(keys))
        first = last
    if (more := len(breakdown.slices) - len(pieces)) and order.most:
        ranking = printable(order.name or result.lead or "key")
        yield Text(f"the first {len(pieces):,} of {len(breakdown.slices):,} by {ranking}")
    elif more:
        yield Text(f"and {more:,} more; see --worst, or --format json or csv")
