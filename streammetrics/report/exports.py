"""Results with their slices, intervals, comparisons, drift and checks, as JSON and CSV."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from streammetrics.compose.access import plan_of
from streammetrics.compose.view import Comparison
from streammetrics.core.results import is_curve, key_headings
from streammetrics.report.formats import csv_lines, json_line, to_csv, to_tree
from streammetrics.report.outcomes import Failure, Outcome
from streammetrics.report.slices import Breakdown, Order, Slice, Sliced
from streammetrics.roles import AGAINST, GROUP

_LINES_AT_ONCE = 4096


def _start(window: Any) -> Any:
    return window if isinstance(window, int) else window.isoformat()


def _entry(piece: Slice, result: Sliced) -> dict[str, Any]:
    found = [piece.results(rival) for rival in result.rivals]
    values = {row["metric"]: row.get("model", row["value"]) for row in found[0]}
    parts: dict[str, Any] = {"bounds": piece.bounds()}
    points = [[x for x in rows if not is_curve(x["value"])] for rows in found if result.level]
    if result.compared:
        others = Comparison._fields[1:]
        each = [
            {x["metric"]: Comparison(x["value"], *map(x.get, others)) for x in y} for y in points
        ]
        named = {"comparisons": dict(zip(result.models[1:], each, strict=True))}
        parts |= named if len(each) > 1 else {"comparison": each[0]}
    elif result.level:
        parts["intervals"] = {
            x["metric"]: None if x["low"] is None else (x["low"], x["high"]) for x in points[0]
        }
    parts["drift"] = piece.drift
    start = {} if piece.window is None else {"start": _start(piece.window)}
    return start | {"rows": piece.rows, "metrics": values} | {k: x for k, x in parts.items() if x}


def _check_entry(outcome: Outcome) -> dict[str, Any]:
    def entry(failure: Failure) -> dict[str, Any]:
        window = None if failure.window is None else _start(failure.window)
        fields = failure._replace(window=window)._asdict()
        return {name: x for name, x in fields.items() if x not in (None, (), {})}

    fields = {"check": outcome.check, "passed": outcome.passed} | outcome._asdict()
    return fields | {"failures": [*map(entry, outcome.failures)]}


def _listed(name: str, entries: Iterable[Any]) -> Iterator[str]:
    """A further field of an object, unless it has no entries."""
    position = -1
    for position, entry in enumerate(entries):
        yield ", " + f'"{name}": [' * (not position) + json_line(entry).rstrip()
    yield "]" * (position >= 0)


def sliced_json(result: Sliced, order: Order) -> Iterator[str]:
    """One line, in pieces."""
    tree = to_tree(result.overall) | ({"drift": result.drift} if result.drift else {})
    if result.level:
        whole = _entry(result.whole, result)
        tree |= {x: whole[x] for x in ("intervals", "comparison", "comparisons") if x in whole}
    yield json_line(tree).removesuffix("}\n")

    def groups(breakdown: Breakdown) -> Iterator[dict[str, Any]]:
        panes: dict[Any, list[Slice]] = {}
        for crossed in (x for x in result.breakdowns if x.by == breakdown.by and len(x.axes) > 1):
            for piece in crossed.slices:
                panes.setdefault(piece.keys["group"], []).append(piece)
        for piece in result.in_order(breakdown, order):
            key = piece.keys["group"]
            windows = [_entry(x, result) for x in panes.get(key, ())]
            yield {"key": key, **_entry(piece, result)} | ({"windows": windows} if windows else {})

    for breakdown in (x for x in result.breakdowns if x.axes == ["window"]):
        yield from _listed(
            "windows", (_entry(x, result) for x in result.in_order(breakdown, order))
        )
    grouped = [x for x in result.breakdowns if x.axes == ["group"]]
    if len(grouped) == 1:
        yield from _listed("groups", groups(grouped[0]))
    elif grouped:
        for position, breakdown in enumerate(grouped):
            opening = json_line({"by": breakdown.by}).removesuffix("}\n")
            yield ", " + '"breakdowns": [' * (not position) + opening
            yield from _listed("groups", groups(breakdown))
            yield "}"
        yield "]"
    yield from _listed("checks", map(_check_entry, result.outcomes))
    counts = {name: n for name, n in (("late", result.late), ("expired", result.expired)) if n}
    yield ", " + json_line(counts | {"settled": result.origin.tree()}).removeprefix("{")


def key_cells(piece: Slice) -> dict[str, Any]:
    """A slice's keys, under "window" and under "group" and each column's name."""
    cells: dict[str, Any] = {}
    for axis in piece.breakdown.axes:
        group = {f"{GROUP} {name}": key for name, key in piece.group.items()}
        cells |= group if axis == GROUP else {axis: _start(piece.window)}
    return cells


def key_titles(breakdowns: Iterable[Breakdown], taken: Iterable[str]) -> dict[str, str]:
    """The heading for each of the `key_cells` of these breakdowns."""
    names: dict[str, str | None] = {}
    for breakdown in sorted(breakdowns, key=lambda x: -len(x.axes)):
        for axis in breakdown.axes:
            names |= {f"{GROUP} {x}": x for x in breakdown.by} if axis == GROUP else {axis: None}
    return key_headings(names, {GROUP: [x for x in names.values() if x is not None]}, set(taken))


def sliced_csv(result: Sliced, order: Order) -> Iterator[str]:
    """Tidy rows, in pieces. `scope` names the keys that a row is sliced by."""
    if not (result.breakdowns or result.level):
        yield to_csv(result.overall)
        yield csv_lines((name, x, *[None] * 4) for name, x in result.drift.items())
        return
    several = len(plan_of(result.metric).by) > 1
    named = result.origin.name_of(AGAINST) or len(result.rivals) > 1

    def rows_of(piece: Slice) -> Iterator[dict[str, Any]]:
        cells: dict[str, Any] = {"scope": "+".join(piece.breakdown.axes) or "all"}
        cells |= {"by": ",".join(piece.breakdown.by)} if several else {}
        cells |= dict.fromkeys(keys) | key_cells(piece) | {"rows": piece.rows}
        for rival in result.rivals:
            models = result.models[0], result.models[-len(result.rivals) + rival]
            names = dict(
                zip(("value_column", "against_column"), models * bool(named), strict=False)
            )
            yield from (cells | line | names for line in piece.lines(rival, whole=True))
        yield from (cells | {"metric": name, "value": x} for name, x in piece.drift.items())

    keys = list(key_titles(result.breakdowns, ()))
    header = list({name: None for row in rows_of(result.whole) for name in row})
    titles = key_titles(result.breakdowns, set(header) - set(keys))
    yield csv_lines([map(titles.get, header, header)])
    slices = chain([result.whole], *(result.in_order(x, order) for x in result.breakdowns))
    rows = chain.from_iterable(map(rows_of, slices))
    while text := csv_lines(map(row.get, header) for row in islice(rows, _LINES_AT_ONCE)):
        yield text
