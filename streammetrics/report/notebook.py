"""A small table of an accumulator, for notebooks."""

from itertools import islice
from xml.etree.ElementTree import Element, SubElement, tostring

from streammetrics.compose.access import axes_of, plan_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.report.escaping import printable
from streammetrics.report.readings import Reader, key_text, number_text

_MOST_VALUES, _MOST_SLICES, _MOST_COLUMNS = 30, 12, 8


def notebook_table(accumulator: Accumulator) -> str:
    """HTML of the first values, or of the first slices by the outermost key."""
    axis = next(iter(axes_of(accumulator)), None)
    reader = Reader.of(accumulator, axis)
    slices = [
        [reading for name in reader.members for reading in reader.read(name, slot)]
        for slot in islice(reader.keys, _MOST_SLICES)
    ]
    first = slices[0] if slices else []
    caption = f"{type(accumulator).__name__} of {accumulator.rows:,} rows"
    caption += f", {accumulator.skipped:,} skipped" * bool(accumulator.skipped)
    plan = plan_of(accumulator)
    caption += "".join(f"; by {', '.join(names)}" for names in plan.by[:1])
    caption += "".join(f"; against {name}" for name in plan.against[:1])
    caption += "; differences between the models" * reader.compared
    if axis and first:
        names = [reading.name for reading in first[:_MOST_COLUMNS]]
        lines = [[axis, "rows", *names]]
        for readings in slices:
            values = {reading.name: number_text(reading.value) for reading in readings}
            key, rows = key_text(readings[0].key), f"{readings[0].rows:,}"
            lines.append([key, rows, *(values.get(name, "") for name in names)])
        hidden = {f"{axis}s": len(reader.keys) - len(slices), "values": len(first) - len(names)}
    else:
        lines = [["metric", "value"]] * bool(first)
        lines += [[x.name, number_text(x.value)] for x in first[:_MOST_VALUES]]
        hidden = {"values": len(first) - _MOST_VALUES}
    caption += "".join(f"; {n:,} more {what}" for what, n in hidden.items() if n > 0)
    # The classes keep MathJax from taking dollar signs for mathematics.
    table = Element("table", {"class": "tex2jax_ignore mathjax_ignore"})
    SubElement(table, "caption", style="white-space: nowrap").text = printable(caption)
    for position, line in enumerate(lines):
        row = SubElement(table, "tr")
        for place, text in enumerate(line):
            SubElement(row, "td" if position and place else "th").text = printable(text)
    return tostring(table, "unicode", method="html")
