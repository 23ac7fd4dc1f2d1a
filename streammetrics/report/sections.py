"""The parts of a page that are about slices, windows and drift."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from streammetrics.compose.access import plan_of
from streammetrics.report.chance import Verdict
from streammetrics.report.plotting import figures
from streammetrics.report.readings import Reader, Reading, Series, SliceSeries, key_text
from streammetrics.report.slices import Breakdown, Slice, Sliced
from streammetrics.report.snapshot import Snapshot
from streammetrics.roles import GROUP

MOST_HEADLINES = 12
_MOST_WINDOWS = 10
_MOST_SECTIONS = 16  # Of breakdowns times comparisons, which keeps a page small.


class Line(NamedTuple):
    """A slice's name, its leading value, whether it stands out, and its other values."""

    name: str
    reading: Reading
    flagged: bool
    others: list[float]


class Section(NamedTuple):
    """The worst slices of one breakdown. `columns` names the other values of its lines."""

    kind: str
    id: str
    by: str
    against: str | None
    series: Series
    words: str
    columns: list[str]
    lines: list[Line]


def _kind(breakdown: Breakdown) -> str:
    return "slices" if breakdown.by else "windows"


def _series(breakdown: Breakdown, rival: int, level: float) -> Series | None:
    result = breakdown.result
    whole = Reader(result.whole.breakdown.views[rival], level=level)
    reader = Reader(breakdown.views[rival], breakdown.axes[0], level)
    with suppress(ValueError):  # The result has no single number.
        return SliceSeries(whole, lambda member: reader, result.lead)
    return None


def _others(piece: Slice, lead: Reading, rival: int) -> dict[str, float]:
    """By heading: both models' own values, the other headlines, and any drift."""
    result, found = piece.breakdown.result, {}
    if lead.model is not None and lead.against is not None:
        found = {result.models[0]: lead.model, result.models[1 + rival]: lead.against}
    names = [name for name, x in result.overall.values.items() if isinstance(x, float)]
    for name in (x for x in names[:MOST_HEADLINES] if x != lead.name):
        found["difference in " * result.compared + name] = piece.row(name, rival)["value"]
    return found | ({"psi": piece.drift["psi"]} if result.baseline else {})


def sections(result: Sliced, verdict: Verdict | None, level: float) -> Iterator[Section]:
    """One for each breakdown and comparison. That of the windows is last."""
    worse = {x.breakdown: x.slices for x in verdict.breakdowns} if verdict else {}
    named = result.origin.name_of(GROUP) or plan_of(result.metric).by
    pairs = sorted(product(result.single_breakdowns, result.rivals), key=lambda pair: pair[1])
    # If they are too many, those with a finding stay, and the windows.
    wanted = sorted(pairs, key=lambda x: (x[1], not worse.get(x[0]), bool(x[0].by)))
    for breakdown, rival in (x for x in pairs if x in wanted[:_MOST_SECTIONS]):
        if not (series := _series(breakdown, rival, level)) or not series.readings:
            continue
        series.flagged = [piece.slot for piece, _ in worse.get(breakdown, ())]
        slots, words = series.worst(
            figures("slices").MOST_SLICES if breakdown.by else _MOST_WINDOWS
        )
        pieces = {piece.slot: piece for piece in breakdown.slices}
        others = [_others(pieces[slot], series.readings[slot], rival) for slot in slots]
        lines = [
            Line(
                key_text(pieces[slot].key[0], hours=result.has_hours and not breakdown.by),
                series.with_interval(slot),
                slot in series.flagged,
                [*values.values()],
            )
            for slot, values in zip(slots, others, strict=True)
        ]
        yield Section(
            _kind(breakdown),
            _kind(breakdown) + f"-{breakdown.position}-{rival}" * bool(breakdown.position or rival),
            ", ".join(breakdown.by) if named else "",
            result.models[1 + rival] if result.compared else None,
            series,
            words if breakdown.by else words.replace("slice", "window"),
            [*others[0]] if others else [],
            lines,
        )


def drift_plots(result: Sliced) -> Iterator[tuple[str, Any]]:
    """The kind of each plot, and what it draws."""
    if not result.baseline or not result.overall.rows:
        return
    sides = Snapshot(result.baseline.reference, "baseline"), Snapshot(result.source, "now")
    yield "predictions", sides
    overall = Reading("psi", None, result.overall.rows, result.drift["psi"])
    for breakdown in result.single_breakdowns[:_MOST_SECTIONS]:
        readings = {
            x.slot: Reading("psi", x.key[0], x.rows, x.drift["psi"]) for x in breakdown.slices
        }
        title = f"Most drift, by {', '.join(breakdown.by)}" if breakdown.by else "Drift over time"
        yield _kind(breakdown), {"": Series(overall, readings, title)}
