"""Results with groups, windows, intervals or a comparison, as JSON, CSV and tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from streammetrics.compose.access import axes_of, plan_of
from streammetrics.compose.view import Comparison, View
from streammetrics.compose.wrapper import Wrapper
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import BoundedMetric
from streammetrics.core.results import (
    LEVEL,
    NoInterval,
    Row,
    is_curve,
    key_fields,
    key_headings,
    split_row,
)
from streammetrics.core.undefined import quietly, undefined
from streammetrics.report.companions import without_companions
from streammetrics.report.escaping import printable, shortened
from streammetrics.report.formats import csv_lines, json_line, to_csv, to_tree
from streammetrics.report.origin import Origin
from streammetrics.report.summary import Summary, summarise
from streammetrics.roles import AGAINST

_MOST_SHOWN = 60
_LINES_AT_ONCE = 4096


class Results(NamedTuple):
    """The row of each metric's whole result, and the bounds of those that have any."""

    rows: Sequence[Row]
    bounds: dict[str, Any]

    @property
    def values(self) -> dict[str, Any]:
        """The results by metric; in a comparison, those of the model."""
        return {row["metric"]: row.get("model", row["value"]) for row in self.rows}


@dataclass(slots=True)
class Slice:
    """A slice, whose results are worked out when they are asked for: many would not fit."""

    axes: Sequence[str]
    key: Sequence[Any]
    rows: int
    slot: int = 0
    read: Callable[[int], Results] = lambda slot: Results((), {})

    @property
    def keys(self) -> dict[str, Any]:
        return dict(zip(self.axes, self.key, strict=True))

    @property
    def results(self) -> Results:
        return self.read(self.slot)

    def lines(self, overall: Summary, *, whole: bool = False) -> Iterator[Row]:
        """Each single number, with what else is known of it; see `split_row` for `whole`."""
        for result in self.results.rows:
            labels = overall.by_class.get(result["metric"], overall.labels)
            for row in split_row(result, labels, whole=whole):
                line = {name: row[name] for name in ("metric", "value", "low", "high")}
                if "model" in row:
                    line |= {"value": row["model"], "against": row["against"]}
                    line |= {"difference": row["value"], "p_value": row["p_value"]}
                yield line


@dataclass
class Sliced:
    """The summary of all rows, and slices: the whole, then by window, by group, and by both."""

    overall: Summary
    level: float | None = None
    compared: bool = False
    late: int = 0
    expired: int = 0
    slices: list[Slice] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)


def summarise_slices(
    metric: Accumulator, level: float | None, origin: Origin, *, partial: bool = False
) -> Sliced:
    """With a `level`, intervals are added; those of a comparison are of its difference.

    Nothing may update the metric until the slices have been read. Reading them adds their notes.
    """
    metric = without_companions(metric)
    base = metric.unwrapped() if isinstance(metric, Wrapper) else metric
    result = Sliced(summarise(base, partial=partial), level, origin=origin)
    result.expired = metric.rows - result.overall.rows
    if isinstance(metric, Wrapper):
        result.late, result.compared = metric.late, plan_of(metric).compared
        result.level = level or (LEVEL if plan_of(metric).resamples else None)
    elif level is None:
        return result
    for part in _views(metric):
        result.slices += _slices(part, result.overall, result.level)
    notes = result.overall.notes
    if result.expired:
        notes.append(f"{result.expired:,} rows are in windows that --keep has dropped")
    if result.late:
        notes.append(f"{result.late:,} rows came too late for --keep, and are left out")
    return result


def _views(metric: Any) -> list[Accumulator]:
    """The accumulator with no keys, with each one alone, and with both."""
    axes = axes_of(metric)
    singly = map(metric.pooled, ("group", "window")) if len(axes) > 1 else ()
    return [metric.pooled(), *singly, metric] if axes else [metric]


def _slices(metric: Accumulator, overall: Summary, level: float | None) -> Iterator[Slice]:
    def explain(error: NoInterval) -> None:
        undefined(f"{error.args[0]}; replay with --interval to get one")

    view, axes = View.of(metric), axes_of(metric)
    slices, counts = (
        view.slices(axes),
        next(iter(view.keyed_states[0, False].storages.values())).slot_rows,
    )
    members = [(name, x) for name, x in leaves(view.base) if name in overall.values]
    bounded = [(name, x) for name, x in members if isinstance(x, BoundedMetric)]

    def read(slot: int) -> Results:
        with quietly() as reasons:
            rows = [
                row for name, x in members for row in view.rows(name, x, [slot], level, explain)
            ]
            bounds = {name: view.bounds(x, slot) for name, x in bounded}
        known = "; ".join(overall.notes)
        overall.notes += [reason for reason in reasons if reason not in known]
        return Results(rows, bounds)

    for slot, keys in slices:
        count = counts.item(slot) if slot < len(counts) else 0
        yield Slice(axes, keys, count, slot, read)


def _start(window: Any) -> Any:
    return window if isinstance(window, int) else window.isoformat()


def _entry(piece: Slice, result: Sliced) -> dict[str, Any]:
    found = piece.results
    parts = {"metrics": found.values, "bounds": found.bounds}
    points = (row for row in found.rows if not is_curve(row["value"]))
    if result.compared:
        parts["comparison"] = {
            x["metric"]: Comparison(x["value"], *map(x.get, Comparison._fields[1:])) for x in points
        }
    elif result.level:
        parts["intervals"] = {
            x["metric"]: None if x["low"] is None else (x["low"], x["high"]) for x in points
        }
    start = {"start": _start(piece.keys["window"])} if "window" in piece.keys else {}
    return start | {"rows": piece.rows} | {k: x for k, x in parts.items() if x or k == "metrics"}


def sliced_json(result: Sliced) -> Iterator[str]:
    """One line, in pieces."""
    tree = to_tree(result.overall)
    entry_of = partial(_entry, result=result)
    if result.slices:
        whole = entry_of(result.slices[0])
        tree |= {name: whole[name] for name in ("intervals", "comparison") if name in whole}
    panes: dict[Any, list[Slice]] = {}
    for piece in (x for x in result.slices if len(x.keys) > 1):
        panes.setdefault(piece.keys["group"], []).append(piece)

    def group(piece: Slice) -> dict[str, Any]:
        windows = [*map(entry_of, panes.get(key := piece.keys["group"], ()))]
        return {"key": key, **entry_of(piece)} | ({"windows": windows} if windows else {})

    yield json_line(tree).removesuffix("}\n")
    for axis, entry in (("window", entry_of), ("group", group)):
        pieces = [piece for piece in result.slices if piece.keys.keys() == {axis}]
        for position, piece in enumerate(pieces):
            yield ", " + f'"{axis}s": [' * (not position) + json_line(entry(piece)).rstrip()
        yield "]" * bool(pieces)
    counts = {name: n for name, n in (("late", result.late), ("expired", result.expired)) if n}
    yield ", " + json_line(counts | {"settled": result.origin.tree()}).removeprefix("{")


def _key_cells(piece: Slice) -> dict[str, Any]:
    return key_fields({k: _start(x) if k == "window" else x for k, x in piece.keys.items()})


def sliced_csv(result: Sliced) -> Iterator[str]:
    """Tidy rows, in pieces. `scope` names the keys that a row is sliced by."""
    if not result.slices:
        yield to_csv(result.overall)
        return
    keys, models = list(_key_cells(result.slices[-1])), {}
    if result.origin.name_of(AGAINST):
        models = dict(zip(("value_column", "against_column"), result.origin.models, strict=True))

    def rows_of(piece: Slice) -> list[dict[str, Any]]:
        cells = {"scope": "+".join(piece.keys) or "all", **dict.fromkeys(keys), **_key_cells(piece)}
        lines = piece.lines(result.overall, whole=True)
        return [cells | {"rows": piece.rows, **line, **models} for line in lines]

    header = list({name: None for row in rows_of(result.slices[0]) for name in row})
    headings = key_headings(keys, result.origin.columns, set(header) - set(keys))
    yield csv_lines([map(headings.get, header, header)])
    rows = chain.from_iterable(map(rows_of, result.slices))
    while text := csv_lines(map(row.get, header) for row in islice(rows, _LINES_AT_ONCE)):
        yield text


def sliced_table(result: Sliced, width: int) -> Any:
    from rich.console import Group
    from rich.text import Text

    from streammetrics.report.table import new_table, number_text, to_table

    def grid(header: list[str], rows: list[list[str]], keys: int) -> list[Any]:
        table = new_table()
        for position, name in enumerate(header):
            table.add_column(Text(shortened(name)), justify="left" if position < keys else "right")
        for row in rows:
            table.add_row(*(Text(shortened(cell)) for cell in row))
        return ["", table]

    def span(line: Mapping[str, Any]) -> str:
        return "" if line["low"] is None else f"{line['low']:.4g} to {line['high']:.4g}"

    settled = printable(result.origin.line())
    parts: list[Any] = [*[Text(settled)] * bool(settled), to_table(result.overall, width)]
    whole, *others = result.slices or [Slice((), (), 0)]
    if result.level:
        compared, heading = result.compared, f"{100 * result.level:g}% interval"
        extra = ["against", "difference"] if compared else []
        rows = [
            [line["metric"], *(number_text(line[x]) for x in ("value", *extra)), span(line)]
            + ([f"{line['p_value']:.2g}"] if compared else [])
            for line in whole.lines(result.overall)
        ]
        named = compared and result.origin.name_of(AGAINST)
        titles = [*result.origin.models, "difference"] if named else ["value", *extra]
        parts += grid(["metric", *titles, heading, *["p-value"] * compared], rows, 1)
    finest = [piece for piece in others if len(piece.keys) == len(others[-1].keys)]
    if finest:
        headings = key_headings(_key_cells(finest[0]), result.origin.columns, ["rows"])
        keys, rows = list(headings.values()), []
        shown = [
            {
                x["metric"] + " difference" * ("difference" in x): x
                for x in piece.lines(result.overall)
            }
            for piece in finest[:_MOST_SHOWN]
        ]
        names = dict.fromkeys(chain.from_iterable(shown))
        for piece, lines in zip(finest, shown, strict=False):
            cells = ["(missing)" if x is None else shortened(x) for x in _key_cells(piece).values()]
            values = (
                f"{x.get('difference', x['value']):.4g}" + f" ({span(x)})" * bool(span(x))
                if x
                else ""
                for x in map(lines.get, names)
            )
            rows.append([*cells, f"{piece.rows:,}", *values])
        header = [*keys, "rows", *names]
        widths = [2 + max(map(len, column)) for column in zip(header, *rows, strict=False)]
        fixed = first = len(keys) + 1
        while first < len(widths):  # As many metrics side by side as fit.
            last = first + 1
            while last < len(widths) and sum(widths[:fixed] + widths[first : last + 1]) <= width:
                last += 1
            head, *body = ([*row[:fixed], *row[first:last]] for row in (header, *rows))
            parts, first = parts + grid(head, body, len(keys)), last
        if len(finest) > _MOST_SHOWN:
            parts.append(Text(f"and {len(finest) - _MOST_SHOWN:,} more; see --format json or csv"))
    return Group(*parts)
