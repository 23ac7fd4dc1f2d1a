"""Filters, such as country==US: which cells pass one, and which ranges of cells may."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.batch.decoding import filled, nulls, plain
from streammetrics.compose.times import TimeFormat, read_times
from streammetrics.compose.zones import DAY, offsets
from streammetrics.errors import InputError, Message, advised, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import TIME, folded
from streammetrics.sources.cells import Spelling, spelt, text_of
from streammetrics.sources.columns import ParsedColumn, read_column
from streammetrics.sources.comparisons import OPERATORS, Comparison
from streammetrics.sources.request import Holds, Request

_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,"'<>=\s](?:[^,<>=]*[^,<>=\s])?)\s*(,(?!\s*$)|$)""")
_NUMBER = re.compile(r"[-+]?(\d{1,99}(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WORDS = {"null": None, "true": True, "false": False}
_FEW = 8  # So many values of a list are compared one after the other.
_ISO = TimeFormat(None, None, None)


class Verdict(NamedTuple):
    """Flags for the cells that pass, and for those that cannot be compared, with the reason."""

    passes: Array
    unknown: Array
    reason: str = ""

    def spread(self, cells: ParsedColumn) -> "Verdict":
        """For each row, from the verdict on each of its column's names."""
        if cells.names is None:
            return self
        return Verdict(self.passes[cells.data], self.unknown[cells.data], self.reason)


class Filter(NamedTuple):
    """A column and the values that it is compared with, by kind. Only == and != take several.

    `times` are in microseconds since 1970, and `time_format` says how the column writes its own.
    In a column of `keys`, NA is no missing value.
    """

    text: str
    name: str
    operator: str
    numbers: tuple[float, ...] = ()
    times: tuple[int, ...] = ()
    words: tuple[str, ...] = ()
    null: bool = False
    time_format: TimeFormat = _ISO
    keys: bool = False

    @classmethod
    def parse(cls, text: str, time_format: TimeFormat = _ISO) -> "Filter":
        if not (isinstance(text, str) and (found := Comparison.parse(text))):
            raise InputError(
                worded("{where=} takes a column, an operator and a value, in quotes, ")
                + f"as in 'country==US'; not {text!r}"
            )
        try:
            values = [_value(item, found.operator) for item in _items(found.value)]
            if found.operator not in ("==", "!=") and (values[1:] or values[0] is None):
                raise InputError("a list or null needs == or !=")
            moments = np.array([x for x in values if isinstance(x, datetime)], object)
            times, unknown, reason = _moments(moments, time_format._replace(format=None))
            if unknown.any():
                raise InputError(reason)
        except ValueError as error:
            raise InputError.at(f"the filter {text.strip()!r}", error) from None
        return cls(
            text.strip(),
            found.name[1:-1] if found.name[0] == found.name[-1] == '"' else found.name,
            found.operator,
            tuple(x for x in values if isinstance(x, int | float)),
            tuple(times.tolist()),
            tuple(text_of(x, Spelling(frozenset())) or "" for x in values if isinstance(x, str)),
            None in values,
            time_format,
        )

    @property
    def holds(self) -> Holds:
        """What a parser should expect of the column."""
        if self.words:
            return "text keys"
        exact = any(abs(x) >= 2**53 for x in self.numbers)
        return "times" if self.times else "numbers" if self.numbers and not exact else "labels"

    @property
    def _orders(self) -> bool:
        return self.operator not in ("==", "!=")

    def judge(self, array: Any, spelling: Spelling, *, keys: bool = False) -> Verdict:
        """Compare each cell of an Arrow array. A missing one passes only where null is named."""
        array, none = plain(array), np.zeros(len(array), np.bool_)
        if self.words and (typed := self._for_type(array.type)) != self:
            return typed.judge(array, spelling, keys=keys)
        absent = self._absent(array, spelling, keys or self.keys)
        passes, unknown, reason = none, none, ""
        for values, compare in [
            (self.numbers, self._with_numbers),
            (self.times, self._with_times),
            (self.words, self._with_words),
        ]:
            if values and not absent.all():
                found = compare(array, spelling)
                passes, unknown = passes | found.passes, unknown | found.unknown
                reason = reason or found.reason
        unknown = unknown & ~(passes | absent)
        passes = (~(passes | unknown) if self.operator == "!=" else passes) & ~absent
        return Verdict(passes | absent if self._takes_null else passes, unknown, reason)

    def _for_type(self, kind: Any) -> "Filter":
        """As in SQL, a quoted time or number is no text if the column's type is that of such."""
        types, timed = pa.types, _is_moment(kind)
        numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
        with suppress(ValueError):
            if types.is_time(kind):
                clocks = pa.array(map(time.fromisoformat, self.words), kind).cast(pa.string())
                return self._replace(words=tuple(clocks.to_pylist()))
            if timed or (numeric and self._orders):
                bare = self.parse("x" + self.operator + ",".join(self.words), self.time_format)
                if len(bare.times if timed else bare.numbers) == len(self.words):
                    numbers, times = self.numbers + bare.numbers, self.times + bare.times
                    return self._replace(words=(), numbers=numbers, times=times)
        return self

    def refusal(self, cell: Any, verdict: Verdict) -> str:
        """What is wrong with a cell that cannot be compared."""
        shown = Message(repr(cell)).cut(80)
        start = f"column {self.name!r} has {shown}, which {self.text!r} cannot compare: "
        return advised(start + verdict.reason, "to compare it as text, quote the filter's value")

    @property
    def _takes_null(self) -> bool:
        return self.null and self.operator == "=="

    def _absent(self, array: Any, spelling: Spelling, keys: bool) -> Array:
        kind = array.type
        if pa.types.is_floating(kind):
            return np.asarray(np.isnan(filled(array)))
        if not re.match("(large_)?(string|binary)|dictionary", str(kind)):
            flags = nulls(array)
            return np.zeros(len(array), np.bool_) if flags is None else flags
        missing = spelling.missing.difference(self.words, ["NA"] * keys)
        cells = read_column(array, spelling._replace(missing=missing), "text keys", self.name)
        flags = np.zeros(len(array), np.bool_) if cells.missing is None else cells.missing
        if isinstance(cells.names, list):
            names = [x is None or x in missing for x in cells.names]
            flags = flags | np.array(names, np.bool_)[cells.data]
        return flags

    def _cells(self, array: Any, spelling: Spelling, holds: Holds) -> ParsedColumn:
        cells = read_column(array, spelling, holds, self.name)
        if cells.lengths is not None:
            raise InputError(f"column {self.name!r} holds lists, which no filter can compare")
        return cells

    def _compared(self, data: Array, values: tuple[Any, ...]) -> Array:
        """As if != were ==. Python's numbers take the column's precision, so float32 0.1 is 0.1."""
        if len(values) > _FEW and data.dtype == object:
            return np.fromiter(map(set(values).__contains__, data), np.bool_, len(data))
        if len(values) > _FEW and data.dtype.kind == np.array(values).dtype.kind == "i":
            return np.isin(data, values)
        compare = OPERATORS[self.operator if self._orders else "=="]
        flags = np.zeros(len(data), np.bool_)
        with np.errstate(all="ignore"):
            for value in values:
                flags |= compare(data, value)
        return flags

    def _with_numbers(self, array: Any, spelling: Spelling) -> Verdict:
        cells = self._cells(array, spelling, "numbers" if self.holds == "numbers" else "labels")
        data, others = cells.data, np.zeros(len(cells.data), np.bool_)
        if cells.names is not None:
            data = np.array(cells.listed(), object)
            others = np.array([not isinstance(x, int | float) for x in data], np.bool_)
            data[others] = np.nan
        passes = self._compared(data, self.numbers)
        unknown = others & (self._orders or _is_moment(array.type))
        return Verdict(passes, unknown, "it is no number").spread(cells)

    def _with_times(self, array: Any, spelling: Spelling) -> Verdict:
        cells = self._cells(array, spelling, "times")
        data: Any = cells.data if cells.names is None else cells.names
        if isinstance(data, list):
            data = np.array(data, object)
        elif cells.names is not None and not self.time_format.pattern:
            with suppress(pa.ArrowInvalid):  # `read_times` would import pandas for this.
                data = filled(data.cast(pa.timestamp("us")).cast(pa.int64())).view("M8[us]")
        zone = None if cells.utc else self.time_format.zone
        ticks, unknown, reason = _moments(data, self.time_format._replace(zone=zone))
        return Verdict(self._compared(ticks, self.times) & ~unknown, unknown, reason).spread(cells)

    def _with_words(self, array: Any, spelling: Spelling) -> Verdict:
        missing = spelling.missing.difference(self.words)
        cells = self._cells(array, spelling._replace(missing=missing), "text keys")
        if cells.names is None:
            distinct, codes = np.unique(cells.data, return_inverse=True)
            cells = ParsedColumn(codes, distinct.tolist())
        texts = np.array([spelt(x) or "" for x in cells.listed()], object)
        unknown = np.zeros(len(texts), np.bool_)
        if self._orders and self.text[-1] not in "\"'":  # As in dt>yesterday.
            unknown = np.array([bool(_NUMBER.match(x)) for x in texts], np.bool_)
        passes = self._compared(texts, self.words) & ~unknown
        return Verdict(passes, unknown, "it is no word").spread(cells)

    def may_pass(self, bounds: Array | None, some_null: bool) -> bool:
        """Whether any cell may pass, by the least and the greatest. Nulls have no `bounds`."""
        if bounds is None:
            return self._takes_null
        if self._takes_null and (some_null or bounds.dtype.kind not in "biu"):
            return True  # NaN and the words for it are not counted among the nulls.
        low, high = bounds
        if not any(kinds := [bool(self.numbers), bool(self.times), bool(self.words)]):
            return not self._takes_null
        if sum(kinds) > 1 or not low <= high:
            return True
        if self.numbers and bounds.dtype.kind in "biuf":
            return self._may_be_within(bounds, self.numbers)
        if self.words and isinstance(low, str) and self.operator == "==":
            # Cells are compared without the spaces and quotes around them.
            bare = low > "#" and "".join([high, *self.words]).isascii()
            return not bare or any(re.split("[^!-~]", low)[0] <= x <= high for x in self.words)
        dated = isinstance(low, str) and _DATE.match(low) and _DATE.match(high)
        if self.times and (isinstance(low, date) or (dated and not self.time_format.format)):
            ticks, unknown, _ = _moments(bounds, self.time_format._replace(format=None))
            # The order of text, or of a wall clock, is that of time only to within the zones' span.
            on_wall = self.time_format.zone and not getattr(low, "tzinfo", None)
            slack = 3 * DAY if dated else DAY if on_wall else 0
            within = self._may_be_within(ticks + np.array([-slack, slack]), self.times)
            return within or bool(unknown.any())
        return True

    def _may_be_within(self, bounds: Array, values: tuple[Any, ...]) -> bool:
        if self.operator != "==":
            found = self._compared(bounds, values)
            return bool(found.any() if self._orders else bounds[0] != bounds[1] or not found[0])
        with np.errstate(all="ignore"):
            return any(bounds[0] <= value <= bounds[1] for value in values)


def together(verdicts: Sequence[Verdict]) -> tuple[Array, Array]:
    """Flags for the rows that pass all filters, and for the others that fail none."""
    passes = reduce(np.logical_and, (x.passes for x in verdicts))
    return passes, reduce(np.logical_and, (x.passes | x.unknown for x in verdicts)) & ~passes


def filtered(request: Request, texts: Iterable[str], time_format: TimeFormat | None) -> Request:
    """The request with these filters. The `time_format` of its column of times is no other's."""
    known = {folded(name): name for name in request.names}
    where, time_format = [], (time_format or _ISO).checked()
    for test in (Filter.parse(text, time_format) for text in texts):
        name = known.get(folded(test.name), test.name) if test.name not in known else test.name
        own = name in request.roles.get(TIME, [name])
        test = test._replace(time_format=time_format if own else time_format._replace(format=None))
        keys = request.holds.get(name, test.holds).endswith("keys")
        where.append(test._replace(name=name, keys=keys))
        known.setdefault(folded(name), name)
    return replace(request, where=tuple(where))


def _is_moment(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _items(text: str) -> list[str]:
    """The values of a list, which may be in brackets, each with its quotes."""
    text = text[1:-1] if text[0] + text[-1] in ("()", "[]") else text
    items, end = list[str](), 0
    while end < len(text) or not items:
        if not (found := _ITEM.match(text, end)):
            raise InputError(
                "its value cannot be read",
                "give each comparison as a filter of its own, and quote text that has , < > or =",
            )
        items.append(found[1])
        end = found.end()
    return items


def _value(item: str, operator: str) -> float | datetime | str | None:
    if item[0] in "\"'":
        return item[1:-1]
    if item.lower() in _WORDS:
        return _WORDS[item.lower()]
    if _NUMBER.fullmatch(item):
        return int(item) if item.lstrip("+-").isdecimal() else float(item)
    with suppress(ValueError):
        if _DATE.match(item):
            return datetime.fromisoformat(item)
    if operator not in ("==", "!=") and _NUMBER.match(item):
        raise InputError(
            f"{item} is no number or time", "write a date as 2026-12-31, or quote it as text"
        )
    return item


def _moments(values: Any, time_format: TimeFormat) -> tuple[Array, Array, str]:
    """Microseconds since 1970 in UTC, flags for the values that give none, and the first reason."""
    times = read_times(values, time_format)
    ticks, unknown = times.ticks, np.broadcast_to(times.refused, times.ticks.shape)
    if time_format.zone and len(ticks) and times.naive.any():
        ticks = np.where(unknown | times.missing, 0, ticks)
        ticks = ticks - times.naive * offsets(time_format.zone, ticks, wall=True)
    reason = times.problems(int(unknown.argmax()))[1] if unknown.any() else Message("")
    return ticks, unknown, reason
