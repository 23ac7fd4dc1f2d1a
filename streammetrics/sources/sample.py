"""The first good rows of some logs, from which the command line settles what the columns mean."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.roles import KEY_ROLES, SAMPLE_WEIGHT, Y_TRUE, holds
from streammetrics.sources.chunk import Chunk
from streammetrics.sources.columns import ParsedColumn

Roles = Mapping[str, tuple[str, ...]]
Rows = Mapping[str, ParsedColumn]

_ROWS = 10_000
_VALUES = 1_000_000  # Of wide rows, fewer are enough.


class TooFarError(Exception):
    """No more rows can be looked at ahead of the replay, since they cannot be read twice."""


def width_of(roles: Roles, widths: Mapping[str, int], *wanted: str) -> int:
    """How many values a row has in the first of the `wanted` roles that is given."""
    names = next((roles[role] for role in wanted if role in roles), ())
    return sum(widths.get(name, 1) for name in names)


def lengths_of(cells: ParsedColumn) -> Array:
    """How many values each row has."""
    return np.ones(len(cells.data), np.int64) if cells.lengths is None else cells.lengths


def rows_of(cells: ParsedColumn) -> Array:
    """The row that each value is in."""
    lengths = lengths_of(cells)
    return np.repeat(np.arange(len(lengths)), lengths)


def numbers_of(cells: ParsedColumn) -> Array:
    """The values as floats, with NaN for text and for missing ones."""
    data = cells.data
    if cells.names is not None:
        data = np.array([as_float(name) for name in cells.listed()], np.float64)[data]
    data = data.astype(np.float64)
    return data if cells.missing is None else np.where(cells.missing, math.nan, data)


def as_float(value: Any) -> float:
    fits = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**1023)
    return float(value) if fits else math.nan


def absent(cells: ParsedColumn) -> Array:
    """Flags for the missing values."""
    if cells.names is None:
        flags: Array = cells.data != cells.data
    else:
        flags = np.array([x is None or x != x for x in cells.listed()], np.bool_)[cells.data]
    return flags if cells.missing is None else flags | cells.missing


def filled_lists(cells: ParsedColumn) -> Array:
    """Flags for the rows that have a list with something in it."""
    lengths = lengths_of(cells)
    filled: Array = lengths > 1
    filled[lengths == 1] = ~absent(cells)[np.cumsum(lengths)[lengths == 1] - 1]
    return filled


def complete_rows(roles: Roles, chunk: Chunk) -> Array:
    """Flags for the rows that have all their values, and numbers where those are needed."""
    complete = np.ones(chunk.size, np.bool_)
    for role, names in roles.items():
        for cells in (chunk.cells[name] for name in names if role not in KEY_ROLES):
            if holds(role) == "numbers":
                numbers = numbers_of(cells)
                lacking = ~(numbers >= 0) if role == SAMPLE_WEIGHT else np.isnan(numbers)
                complete &= lengths_of(cells) > 0
            else:
                lacking = absent(cells)
            complete[rows_of(cells)[lacking]] = False
    return complete


class Sample:
    """Only rows that will count are in it, however the files are cut into chunks.

    `preview` gives the chunks from the start, and None wherever a live log has no more yet. Unless
    bad rows are `skipped`, the first of them will end the run, so nothing is read past its chunk.
    """

    def __init__(
        self,
        roles: Roles,
        preview: Callable[[], Generator[Chunk | None, None, None]],
        ignored: Any = None,
        *,
        skipped: bool = False,
        text_labels: bool = False,
    ) -> None:
        self.roles, self._preview, self._ignored, self._skipped = roles, preview, ignored, skipped
        self.text_labels, self._cut_short = text_labels, False
        self._parts: list[Rows] = []
        self.size = 0
        most = _ROWS
        for chunk, rows in self._good():
            if not self.size:
                values = sum(int(lengths_of(x)[rows[0]]) for x in chunk.cells.values())
                most = min(_ROWS, 1 + _VALUES // max(values, 1))
            rows = rows[: most - self.size]
            self._parts.append({name: x.take(rows) for name, x in chunk.cells.items()})
            self.size += len(rows)
            if self.size == most:
                break
        self._is_all = self.size < most
        self.widths = {name: self._usual_length(name) for name in next(iter(self._parts), ())}

    def _good(self) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk that has good rows, with their positions."""
        found = False
        try:
            with closing(self._preview()) as chunks:
                for chunk in chunks:
                    if chunk is None and found:
                        return
                    if chunk is None:
                        continue
                    good = complete_rows(self.roles, chunk) if chunk.size else np.ones(0, np.bool_)
                    if good.any() and (counted := good & self._counted(chunk)).any():
                        found = True
                        yield chunk, np.flatnonzero(counted)
                    if not self._skipped and (chunk.lost or not good.all()):
                        return
        except TooFarError:
            self._cut_short = True

    def _counted(self, chunk: Chunk) -> Array:
        counted = np.ones(chunk.size, np.bool_)
        for cells in (chunk.cells[name] for name in self.roles.get(SAMPLE_WEIGHT, ())):
            counted[rows_of(cells)[numbers_of(cells) == 0]] = False
        for name in self.roles.get(Y_TRUE, ()) if self._ignored is not None else ():
            cells = chunk.cells[name]
            counted[rows_of(cells)[np.array(cells.values(), object) == self._ignored]] = False
        return counted

    def _lengths(self, name: str) -> Array:
        return np.concatenate([lengths_of(part[name]) for part in self._parts])

    def _usual_length(self, name: str) -> int:
        if all(part[name].lengths is None for part in self._parts):
            return 1
        lengths, counts = np.unique(self._lengths(name), return_counts=True)
        return max(1, int(lengths[(counts * (lengths > 0)).argmax()]))

    def width(self, *roles: str) -> int:
        return width_of(self.roles, self.widths, *roles)

    def counts(self, *roles: str, until: Callable[[Counter[Any]], bool] = bool) -> Counter[Any]:
        """How often each value occurs. Rows after the first are read too, `until` that holds."""
        if self._cut_short and not self.size:
            raise InputError(
                "the input begins with too many bad rows to look past, and cannot be read twice",
                "leave them out, or replay it from a file",
            )
        names = [name for role in roles for name in self.roles.get(role, ())]
        found = Counter(x for part in self._parts for name in names for x in part[name].values())
        if self._is_all or until(found):
            return found
        found = Counter()
        for chunk, rows in self._good():
            for name in names:
                _count(chunk.cells[name].take(rows), found)
            if until(found):
                break
        return found

    def lists(self, role: str) -> list[list[Any]]:
        """The values of each row, if the role is one column of lists."""
        names = self.roles.get(role, ())
        if len(names) != 1 or all(part[names[0]].lengths is None for part in self._parts):
            return []
        values = (x for part in self._parts for x in part[names[0]].values())
        return [list(itertools.islice(values, length)) for length in self._lengths(names[0])]

    def table(self, role: str, *, numbers: bool = True) -> Array:
        """A role's values by row. A list of another length than the usual one gives NaN."""
        columns = []
        for name in self.roles[role] if self.size else ():
            cells, lengths = [part[name] for part in self._parts], self._lengths(name)
            values = [numbers_of(x) if numbers else np.array(x.values(), object) for x in cells]
            fits = lengths == self.widths[name]
            column = np.full((self.size, self.widths[name]), math.nan, values[0].dtype)
            column[fits] = np.concatenate(values)[fits.repeat(lengths)].reshape(-1, column.shape[1])
            columns.append(column)
        return np.hstack(columns) if columns else np.zeros((0, self.width(role)))


def _count(cells: ParsedColumn, found: Counter[Any]) -> None:
    """Add the values in the order in which they come."""
    _, first, counts = np.unique(cells.data, return_index=True, return_counts=True)
    order = first.argsort()
    values = ParsedColumn(cells.data[first[order]], cells.names).values()
    for value, count in zip(values, counts[order].tolist(), strict=True):
        found[value] += count
