"""Say where a bad row is in its file, and what is wrong with it."""

import math
from collections.abc import Mapping
from typing import Any

from streammetrics.batch.domains import BadRows
from streammetrics.errors import Message, advised, worded
from streammetrics.roles import LABEL_ROLES
from streammetrics.sources.cells import CODE, value_of
from streammetrics.sources.chunk import Chunk
from streammetrics.sources.reading import PlacedError


class BadRowError(PlacedError):
    """A row of a file cannot be used, and could be skipped."""


def describe(chunk: Chunk, names: tuple[str, ...], bad: BadRows, row: int) -> BadRowError:
    """The refusal of a row. `names` are the columns that may be at fault."""
    line, written = chunk.locate(int(row))
    names = _culprits(names, written, bad) or names
    cells = [written.get(name, bad.value) for name in names]
    cell = cells[0] if len(cells) == 1 else cells
    problem = bad.problem
    if isinstance(cell, str) and (bad.missing or isinstance(bad.value, str)):
        if CODE.fullmatch(cell.strip()):
            problem = advised(
                "it must hold numbers", worded('if its points set off thousands, set {decimal=","}')
            )
        elif bad.missing and value_of(cell) is None:
            problem = "values must be present"
        elif bad.missing and isinstance(value_of(cell), str):
            problem = "it must hold numbers"
    if (
        bad.role in LABEL_ROLES
        and "label" in problem
        and isinstance(bad.value, float)
        and not bad.missing
    ):
        problem = advised(problem, worded("to read codes such as 401.9, set {text_labels=True}"))
    problem = next((chunk.lacking[name] for name in names if name in chunk.lacking), problem)
    shown = "no value" if cell is None else Message(repr(cell)).cut(80)
    column = f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:8]))}"
    text = f"{chunk.file}, {chunk.unit} {line}, {column} has {shown}: " + Message(problem).cut(500)
    return BadRowError(text, column=names[0] if len(names) == 1 else list(names), row=int(line))


def _culprits(names: tuple[str, ...], written: Mapping[str, Any], bad: BadRows) -> tuple[str, ...]:
    """The one of a role's columns that holds the bad value, if that can be told."""
    for name in names:
        cell = written.get(name)
        value = value_of(cell) if isinstance(cell, str) else cell
        absent = isinstance(value, str | None) or (isinstance(value, float) and math.isnan(value))
        if value == bad.value or (bad.missing and absent):
            return (name,)
    return ()
