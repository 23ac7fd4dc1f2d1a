"""One self-contained HTML page about an accumulator."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from streammetrics.compose.drift import Baseline
from streammetrics.compose.view import View
from streammetrics.core import saving
from streammetrics.core.access import columns_of, where_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra
from streammetrics.core.metric import Metric
from streammetrics.core.results import LEVEL, check_level
from streammetrics.report.chance import verdict
from streammetrics.report.companions import companions
from streammetrics.report.crossings import confusions_of
from streammetrics.report.escaping import printable, shortened
from streammetrics.report.findings import findings_of, p_text
from streammetrics.report.origin import Origin
from streammetrics.report.plotting import KINDS, allows, draw
from streammetrics.report.readings import Reader, key_text, number_text
from streammetrics.report.sections import MOST_HEADLINES, drift_plots, sections
from streammetrics.report.slices import Sliced
from streammetrics.report.snapshot import Snapshot
from streammetrics.roles import flag_of

__all__ = ["companions", "write_report"]

_MOST_DETAILS, _MOST_LISTED, _MOST_MISTAKES = 300, 20, 10
_STYLE = {"svg.fonttype": "none", "font.size": 9.5, "savefig.dpi": 160}


def write_report(
    metric: Accumulator,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    read: Sequence[str | os.PathLike[str]] = (),
    skipped: int | None = None,
    level: float = LEVEL,
    origin: Origin | None = None,
    lead: str | None = None,
    baseline: Accumulator | None = None,
) -> None:
    """Write a page of findings, the values with their intervals, and the plots of the state.

    read: the names of the files that the rows came from.
    skipped: the number of bad rows in all; by default `metric.skipped`.
    level: that of the confidence intervals.
    origin: what the command line knows of the columns and files.
    lead: the metric that comes first and ranks slices; by default one that needs no threshold.
    baseline: an earlier state, to show how the predictions have drifted from it.
    """
    check_level(level)
    if not isinstance(metric, Accumulator):
        raise TypeError(f"write_report takes a metric, then a path; got {type(metric).__name__}")
    origin = origin or Origin(columns=columns_of(metric), where=where_of(metric))
    earlier = None if baseline is None else Baseline(baseline.copy())
    result = Sliced(metric.copy(), origin=origin, lead=lead, baseline=earlier)
    write_page(result, path, title=title, read=read, skipped=skipped, level=level)


def write_page(
    result: Sliced,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    read: Sequence[str | os.PathLike[str]] = (),
    skipped: int | None = None,
    level: float = LEVEL,
) -> None:
    """`write_report` for results that others read too. What they have worked out is used."""
    with needs_extra("plot"):
        import jinja2
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number_text, "text": _text, "count": "{:,}".format}
    environment.filters |= {"printable": printable, "p_text": p_text}
    metric, model, origin = result.source, Snapshot(result.source), result.origin
    tested, salts = verdict(result), count()

    def svg(name: str, subject: Any) -> str:
        return _svg(name, subject, next(salts))  # The ids within each plot must differ.

    values = [_values(result, rival, level) for rival in result.rivals]
    files = [read] if isinstance(read, str | os.PathLike) else list(read)
    page = environment.get_template("page.html").render(
        title=title or "Evaluation report",
        rows=result.overall.rows,
        expired=result.expired,
        skipped=metric.skipped if skipped is None else skipped,
        late=getattr(metric, "late", 0),
        files=files[:_MOST_LISTED],
        more_files=len(files[_MOST_LISTED:]),
        period=_period(metric),
        columns=_columns(origin),
        findings=findings_of(result, tested, level),
        lead=result.lead and (result.lead, _meaning(result.members[result.lead])),
        plots=[(name, svg(name, x)) for name, x in _task_plots(model, result.models)],
        drift_plots=[(name, svg(name, x)) for name, x in drift_plots(result)],
        origin=origin,
        mistakes=_mistakes(model),
        breakdowns=[(x, svg(x.kind, {"": x.series})) for x in sections(result, tested, level)],
        level=f"{100 * level:g}%",
        compared=result.compared,
        models=result.models,
        values=values,
        averages=result.overall.averages,
        notes=result.overall.notes[:_MOST_LISTED],
    )
    saving.write(path, page.encode())


def _text(value: Any) -> str:
    return shortened(key_text(value))


def _period(metric: Accumulator) -> str:
    """The dates or steps that the windows cover."""
    if not (ends := View.of(metric, windows=False).period()):
        return ""
    first, last = ends
    if not isinstance(first, datetime):
        return f"steps {first:,} to {last - 1:,}"
    zone = f" ({first.tzinfo})" * bool(first.tzinfo)
    if first.time() == last.time() == time():
        days = dict.fromkeys(x.date().isoformat() for x in (first, last - timedelta(days=1)))
        return " to ".join(days) + zone
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}{zone}"


def _columns(origin: Origin) -> list[tuple[str, str]]:
    """What each role is called on the command line, and its first and last columns."""
    return [
        (flag_of(role).split()[-1].lstrip("-"), ", ".join([x[0], "…", x[-1]] if len(x) > 4 else x))
        for role, x in origin.columns.items()
    ]


def _meaning(metric: Metric) -> str:
    """The first sentence of its help, and its direction."""
    sentence = " ".join((metric.__doc__ or "").partition("\n\n")[0].split()).partition(". ")[0]
    better = {True: " Higher is better.", False: " Lower is better.", None: ""}
    return sentence.replace("`", "").removesuffix(".") + "." + better[metric.higher_is_better]


def _values(result: Sliced, rival: int, level: float) -> dict[str, Any]:
    reader, summary = Reader(result.whole.breakdown.views[rival], level=level), result.overall
    results = [
        reader.read(name, intervals=True)
        for name in sorted(summary.values, key=lambda name: name != result.lead)
        if name in reader.members
    ]
    headlines = [readings[0] for readings in results if len(readings) == 1][:MOST_HEADLINES]
    named = {reading.name for reading in headlines}
    details = [x for readings in results for x in readings if x.name not in named]
    bounds = {
        name: ends
        for name, ends in summary.bounds.items()
        if isinstance(ends[0], float) and number_text(ends[0]) != number_text(ends[1])
    }
    return {
        "headlines": headlines,
        "details": details[:_MOST_DETAILS],
        "more_details": len(details[_MOST_DETAILS:]),
        "against": result.models[1 + rival] if result.compared else None,
        "bounds": {} if reader.compared else bounds,
    }


def _task_plots(model: Snapshot, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each kind that says something new, and what it draws."""
    sides, drawn = model.sides(names), False
    for name, kind in KINDS.items():
        told = (name == "classes" and len(model.plain.labels) <= 2) or (
            name == "predictions" and drawn
        )
        if not kind.axis and not told and allows(model, name):
            drawn = True
            yield from ((name, subject) for subject in ([sides] if kind.overlays else sides))


def _mistakes(model: Snapshot) -> list[tuple[Any, Any, float, float]]:
    """The heaviest cells off the diagonal of a confusion matrix too large to hold its numbers."""
    table = confusions_of(model)
    if not table or len(table.row_labels) <= _MOST_MISTAKES:
        return []
    rows, columns, weights, labels, _ = table
    order, totals = np.lexsort((columns, rows, -weights)), table.totals()[0]
    return [
        (labels[rows[k]], labels[columns[k]], weights[k], weights[k] / totals[rows[k]])
        for k in order[(rows != columns)[order]][:_MOST_MISTAKES]
    ]


def _svg(name: str, subject: Any, salt: int) -> str:
    """A plot whose text stays text, so that the browser's fonts show any script."""
    with needs_extra("plot"):
        from matplotlib import style
        from matplotlib.figure import Figure
    markup = io.StringIO()
    with (
        style.context(["default", _STYLE | {"svg.hashsalt": str(salt)}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = Figure((4.2, 3.5), layout="constrained")
        draw(name, figure.subplots(), subject)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(markup, format="svg", metadata=blank)
    return "<svg" + markup.getvalue().partition("<svg")[2]
