"""One self-contained HTML page about an accumulator."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from streammetrics.compose.access import plan_of
from streammetrics.core import saving
from streammetrics.core.access import columns_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.extras import needs_extra
from streammetrics.core.results import LEVEL, check_level
from streammetrics.report.companions import companions
from streammetrics.report.crossings import confusions_of
from streammetrics.report.escaping import printable, shortened
from streammetrics.report.origin import Origin
from streammetrics.report.plotting import KINDS, allows, draw, figures
from streammetrics.report.readings import Reader, SliceSeries, key_text, number_text
from streammetrics.report.slices import Sliced
from streammetrics.report.snapshot import Snapshot

__all__ = ["companions", "write_report"]

_MOST_HEADLINES, _MOST_DETAILS, _MOST_LISTED, _MOST_MISTAKES = 12, 300, 20, 10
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
) -> None:
    """Write a page of the values, their intervals, and every plot that the state allows.

    read: the names of the files that the rows came from.
    skipped: the number of bad rows in all; by default `metric.skipped`.
    level: that of the confidence intervals.
    origin: what the command line knows of the columns and files.
    """
    check_level(level)
    if not isinstance(metric, Accumulator):
        raise TypeError(f"write_report takes a metric, then a path; got {type(metric).__name__}")
    result = Sliced(metric.copy(), origin=origin or Origin(columns=columns_of(metric)))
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
    environment.filters["printable"] = printable
    metric, model, origin = result.source, Snapshot(result.source), result.origin
    files = [read] if isinstance(read, str | os.PathLike) else list(read)
    page = environment.get_template("page.html").render(
        title=title or "Evaluation report",
        rows=metric.rows,
        skipped=metric.skipped if skipped is None else skipped,
        late=getattr(metric, "late", 0),
        files=files[:_MOST_LISTED],
        more_files=len(files[_MOST_LISTED:]),
        plots=list(_task_plots(model, result.models)),
        origin=origin,
        mistakes=_mistakes(model),
        breakdowns=list(_breakdowns(result, level)),
        level=f"{100 * level:g}%",
        compared=result.compared,
        models=result.models,
        values=[_values(result, rival, level) for rival in result.rivals],
        averages=result.overall.averages,
        notes=result.overall.notes[:_MOST_LISTED],
    )
    saving.write(path, page.encode())


def _text(value: Any) -> str:
    return shortened(key_text(value))


def _values(result: Sliced, rival: int, level: float) -> dict[str, Any]:
    reader, summary = Reader(result.whole.breakdown.views[rival], level=level), result.overall
    results = [
        reader.read(name, intervals=True) for name in summary.values if name in reader.members
    ]
    headlines = [readings[0] for readings in results if len(readings) == 1][:_MOST_HEADLINES]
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


def _task_plots(model: Snapshot, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    sides = model.sides(names)
    for name, kind in KINDS.items():
        told_already = name == "classes" and len(model.plain.labels) <= 2
        if not kind.axis and not told_already and allows(model, name):
            subjects: Sequence[Any] = [sides] if kind.overlays else sides
            for position, subject in enumerate(subjects):
                yield name, _svg(name, subject, position)


def _breakdowns(result: Sliced, level: float) -> Iterator[dict[str, Any]]:
    """The worst slices of each breakdown and comparison, and then the windows."""
    single = sorted((x for x in result.breakdowns if len(x.axes) == 1), key=lambda x: not x.by)
    for position, (breakdown, rival) in enumerate(product(single, result.rivals)):
        whole = Reader(result.whole.breakdown.views[rival], level=level)
        reader, series = Reader(breakdown.views[rival], breakdown.axes[0], level), None
        with suppress(ValueError):  # The result has no single number.
            series = SliceSeries(
                whole, dict.fromkeys(whole.members, reader).__getitem__, result.lead
            )
        if not series or not series.readings:
            continue
        kind = "slices" if breakdown.by else "windows"
        worst, words = series.worst(figures("slices").MOST_SLICES if breakdown.by else 10)
        named = result.origin.name_of("group") or plan_of(result.metric).by
        yield {
            "kind": kind,
            "id": kind + f"-{breakdown.position}-{rival}" * bool(breakdown.position or rival),
            "heading": (", ".join(breakdown.by) if named else "Slice")
            if breakdown.by
            else "Window",
            "against": result.models[1 + rival] if len(result.rivals) > 1 else None,
            "plot": _svg(kind, {"": series}, position),
            "name": series.name,
            "worst": worst,
            "words": words if breakdown.by else words.replace("slice", "window"),
        }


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


def _svg(name: str, subject: Any, position: int = 0) -> str:
    """A plot whose text stays text, so that the browser's fonts show any script."""
    with needs_extra("plot"):
        from matplotlib import style
        from matplotlib.figure import Figure
    markup = io.StringIO()
    settings = _STYLE | {"svg.hashsalt": f"{name}{position}"}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = Figure((4.2, 3.5), layout="constrained")
        draw(name, figure.subplots(), subject)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(markup, format="svg", metadata=blank)
    return "<svg" + markup.getvalue().partition("<svg")[2]
