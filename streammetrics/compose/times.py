"""Timestamps in their usual types and spellings, as microseconds since 1970."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streammetrics.batch.arrays import is_pandas_column, to_column
from streammetrics.batch.domains import AMBIGUOUS, Domain
from streammetrics.batch.protocols import offers_arrow, to_arrow
from streammetrics.compose.zones import EPOCH, MICROSECOND
from streammetrics.errors import InputError, Message, advised, message_of, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import TIME

_EARLIEST, _LATEST = ((datetime(year, 1, 1) - EPOCH) // MICROSECOND for year in (1000, 9000))
_NUMERIC = re.compile(r"\s*(\d{1,2})[-/.](\d{1,2})[-/.]")
_YEAR_FIRST, _DOTTED = re.compile(r"\s*\d{4}\D"), re.compile(r"\s*\d{1,2}\.\d{1,2}\.\d")
_NO = np.asarray(False)
_STEPS, _MOMENTS = Domain(-4e18, 4e18), Domain(_EARLIEST * (1 - 1e-15), _LATEST * (1 - 1e-15))
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Unix times from 1973 on, whose size tells their unit.
_UNITS = {
    (10**8, 10**11): "s",
    (10**11, 10**14): "ms",
    (10**14, 10**17): "us",
    (10**17, 9 * 10**18): "ns",
}
# Numbers that may spell a date: the years that they begin with, and their digits after the day.
_COMPACT = (*((1970, 2100, digits) for digits in (0, 2, 4, 6, 9)), (20, 40, 4), (20, 40, 6))
_USUAL = 4e8, 1.97e9  # Seconds from 1982 to 2032, which spell no date in any unit.
_OUT_OF_RANGE = "it is no timestamp in the years 1000 to 8999"
_NO_STEP = advised(
    worded("a whole {size} takes step numbers"),
    worded('for timestamps give one such as {size="1h"}'),
)
_NO_UNIX = advised(
    "it is no clear Unix time", worded('set {time_format="s"} for seconds since 1970')
)
_DATE_OR_UNIX = advised(
    f"{AMBIGUOUS}: these digits spell a date, and so are no clear Unix time",
    worded(
        'set {time_format="%Y%m%d"} or the like for a date, or {time_format="s"} for seconds '
        "since 1970"
    ),
)


class TimeFormat(NamedTuple):
    """What the options say of how timestamps are written."""

    day_first: bool | None
    format: str | None
    zone: ZoneInfo | None

    def checked(self) -> "TimeFormat":
        if self.format not in (None, *_NANOSECONDS) and not re.search("%[Yy]", str(self.format)):
            raise InputError(
                'time_format must have a year, as "%Y%m%d" has, or be one of '
                f"{', '.join(_NANOSECONDS)}; not {self.format!r}"
            )
        return self

    @property
    def pattern(self) -> str | None:
        """The format, if it is one for `strptime`."""
        return None if self.format in _NANOSECONDS else self.format


class Times(NamedTuple):
    """Microseconds in UTC, or on the wall clock where `naive`; or step numbers.

    `refused` flags rows that cannot be read, and `problems` has for each of them a value and why.
    Of those, the `ambiguous` ones only lack an option. Numbers in `safe` are sure to be read as
    these were.
    """

    ticks: Array
    naive: Array = _NO
    missing: Array = _NO
    refused: Array = _NO
    problems: Any = None
    safe: Domain | None = None
    ambiguous: Array = _NO


def _within(data: Array, domain: Domain) -> bool:
    """Whether all numbers lie in a range, which spares a closer look at each."""
    return bool(data.size and domain.low <= data.min().item() and data.max().item() <= domain.high)


def read_steps(value: Any) -> Times:
    data, names, missing = column = to_column(TIME, value)
    if names is None and missing is None and data.dtype.kind in "iu" and _within(data, _STEPS):
        return Times(data.astype(np.int64, copy=False), safe=_STEPS)
    shown = column.cells()
    if names is not None:
        numbers = [np.nan if name is None else _number(name) for name in names]
        data = np.array([np.inf if x is None else x for x in numbers], np.float64)[data]
    absent = np.isnan(data) if missing is None else missing | np.isnan(data)
    refused = ~absent & ~(np.abs(data.astype(np.float64)) < 2.0**62)
    data = np.where(absent | refused, 0, data)
    ticks = (np.floor(data) if data.dtype.kind == "f" else data).astype(np.int64)
    return Times(ticks, _NO, absent, refused, lambda at: (shown.item(at), _NO_STEP), _STEPS)


def read_times(value: Any, spelling: TimeFormat) -> Times:
    """Read datetimes of any library, text, or Unix times."""
    zoned, plain = False, isinstance(getattr(value, "dtype", None), np.dtype)
    if is_pandas_column(value) or offers_arrow(value):
        value, zoned = _from_arrow(value, spelling)
    data = np.asarray(value, object if isinstance(value, list | tuple) else None)
    if data.dtype.kind == "M":
        ticks = data.astype("M8[us]", copy=False).view(np.int64)
        if not np.ma.isMaskedArray(value) and _within(ticks, _MOMENTS):
            return Times(ticks, np.asarray(not zoned), safe=_MOMENTS if plain else None)
        missing = np.isnat(data) | np.ma.getmask(value)
        refused = ~missing & ((ticks < _EARLIEST) | (ticks > _LATEST))
        return Times(
            ticks,
            np.asarray(not zoned),
            missing,
            refused,
            lambda at: (str(data.flat[at]), _OUT_OF_RANGE),
        )
    if data.dtype.kind in "OUST":
        return _from_objects(data, spelling)
    numbers, _, hidden = to_column(TIME, value)
    numbers = numbers.astype(
        np.float64 if numbers.dtype.kind == "f" else numbers.dtype.kind + "8", copy=False
    )
    for unit in _NANOSECONDS if hidden is None and spelling.format is None else ():
        low, high = (x * (10**9 // _NANOSECONDS[unit]) for x in _USUAL)
        safe = Domain(low, high)
        if numbers.size and safe.holds(numbers.item(0)) and _within(numbers, safe):
            return Times(_ticks(numbers, unit), safe=safe)
    missing = np.isnan(numbers) if hidden is None else hidden | np.isnan(numbers)
    if spelling.pattern:
        distinct, places = np.unique(np.where(missing, 0, numbers), return_inverse=True)
        read = _from_objects(distinct.astype(object), spelling)
        ticks, naive, refused = (x[places] for x in (read.ticks, read.naive, read.refused))
        return Times(
            ticks, naive, missing, refused & ~missing, lambda at: read.problems(places.item(at))
        )
    read = _from_unix(np.where(missing, 0, numbers), spelling.format)
    return read._replace(missing=missing, refused=read.refused & ~missing)


def _ticks(numbers: Array, unit: str) -> Array:
    ticks = numbers // 1000 if unit == "ns" else numbers * (_NANOSECONDS[unit] // 1000)
    return np.asarray(ticks).astype(np.int64, copy=False)


def _from_unix(numbers: Array, unit: str | None) -> Times:
    """Unix times in this unit, or else in any mix of units."""
    ticks, refused = np.zeros(numbers.shape, np.int64), np.ones(numbers.shape, np.bool_)
    units: Any = _UNITS
    if unit:
        units = {tuple(x * 1000 / _NANOSECONDS[unit] for x in (_EARLIEST, _LATEST)): unit}
    for (low, stop), own in units.items():
        if (inside := (low <= numbers) & (numbers < stop)).any():
            ticks[inside], refused[inside] = _ticks(numbers[inside], own), False
    dates = np.zeros_like(refused) if unit else _spell_dates(np.clip(numbers, 0, 10**18))

    def problem(at: int) -> tuple[Any, str]:
        why = _OUT_OF_RANGE if unit else _DATE_OR_UNIX if dates.item(at) else _NO_UNIX
        return numbers.item(at), why

    return Times(ticks, _NO, _NO, refused | dates, problem, ambiguous=dates)


def _spell_dates(numbers: Array) -> Array:
    """Which numbers have the digits of a year, a month, a day and an hour."""
    found = np.zeros(numbers.shape, np.bool_)
    for first, stop, digits in _COMPACT:
        rest, clock = np.divmod(numbers, 10**digits)
        rest, day = np.divmod(rest, 100)
        year, month = np.divmod(rest, 100)
        in_year = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        found |= in_year & (clock < 0.24 * 10**digits) & (first <= year) & (year < stop)
    return found


def _from_arrow(value: Any, spelling: TimeFormat) -> tuple[Any, bool]:
    """A column as NumPy, and whether its datetimes are in UTC. Arrow reads ISO 8601 quickly."""
    import pyarrow as pa

    dtype = str(getattr(value, "dtype", ""))
    if dtype.lower().startswith(("object", "sparse", "int128", "uint128")):  # Arrow lacks these.
        return (value if is_pandas_column(value) else value.to_list()), False
    if dtype.startswith("period"):
        value = getattr(value, "dt", value).to_timestamp()
    array = pa.array(value) if is_pandas_column(value) else to_arrow(TIME, value)
    if pa.types.is_dictionary(kind := array.type):
        # Arrow can neither take rows of string views nor parse them.
        values = pa.large_string() if kind.value_type == pa.string_view() else kind.value_type
        array = array.cast(pa.dictionary(kind.index_type, values)).cast(values)
    elif kind == pa.string_view():
        array = array.cast(pa.large_string())
    if "string" in str(array.type) and not spelling.pattern:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                array[:8].cast(kind)  # Failing on many rows is slow.
                array = array.cast(kind)
                break
    return array.to_numpy(zero_copy_only=False), getattr(array.type, "tz", None) is not None


def _from_objects(data: Array, spelling: TimeFormat) -> Times:
    values = data.ravel().tolist()
    # Datetimes in one zone are equal across the end of summer time, so only text is looked up.
    texts = {text: _read(text, spelling) for text in {x for x in values if isinstance(x, str)}}
    read = [texts[x] if isinstance(x, str) else _read(x, spelling) for x in values]
    table = np.array([row[:3] for row in read], np.int64).reshape(*data.shape, 3)
    problems = np.array([row[3][: len(AMBIGUOUS)] for row in read], str).reshape(data.shape)
    naive, missing = (table[..., j].astype(np.bool_) for j in (1, 2))
    refused, ambiguous = problems != "", problems == AMBIGUOUS
    return Times(
        table[..., 0],
        naive,
        missing,
        refused,
        lambda at: (values[at], read[at][3]),
        None,
        ambiguous,
    )


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError):
        return float(value)
    return None


def _read(value: Any, spelling: TimeFormat) -> tuple[int, bool, bool, str]:
    """One timestamp's ticks, whether it is naive, whether it is missing, and any problem."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    blank = isinstance(value, str) and not value.strip()
    if value is None or blank or type(value).__name__ in ("NAType", "NaTType"):
        return 0, False, True, ""
    if not isinstance(value, date) and (number := _number(value)) is not None:
        if np.isnan(number):
            return 0, False, True, ""
        if not spelling.pattern:
            unix = _from_unix(np.array(number), spelling.format)
            return int(unix.ticks), False, False, unix.problems(0)[1] if unix.refused else ""
    try:
        moment = value
        if spelling.pattern and not isinstance(value, date):
            moment = _formatted(value, spelling.pattern)
        elif isinstance(value, str):
            moment = _parse(value, spelling.day_first, spelling.zone)
        if not isinstance(moment, date) or not 1000 <= moment.year < 9000:
            raise InputError(_OUT_OF_RANGE)
    except (ValueError, OverflowError) as error:
        return 0, False, False, message_of(error)
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    naive = moment.utcoffset() is None
    epoch = EPOCH if naive else EPOCH.replace(tzinfo=UTC)
    return (moment - epoch) // MICROSECOND, naive, False, ""


def _formatted(value: Any, pattern: str) -> datetime:
    text = value.strip() if isinstance(value, str) else str(value).removesuffix(".0")
    width = len(datetime(2000, 1, 1).strftime(pattern))
    # A number has lost its leading zeros, and `strptime` would cut 2024111 anywhere.
    return datetime.strptime(text.zfill(width) if text.isdecimal() else text, pattern)


def _zone(zone: ZoneInfo | None, named: list[str], name: str | None, offset: int | None) -> Any:
    """For dateutil: an offset as written, or else our zone for a name, which joins `named`."""
    if name and offset is None:
        named.append(name)
        return zone
    return offset


def _parse(text: str, day_first: bool | None, zone: ZoneInfo | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip())
    from dateutil import parser

    if len(text) > 100:
        raise InputError("it is too long for a timestamp")
    text = re.sub(r"(?<=\d{4}):(?=\d\d:)", " ", text)  # Web servers join date and time so.
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)  # dateutil reads GMT+2 as behind UTC.
    if _YEAR_FIRST.match(text):
        day_first = False
    elif _DOTTED.match(text) and day_first is None:
        day_first = True
    named: list[str] = []
    try:
        # A part that the text lacks shows as a difference between the two defaults.
        one, other = (
            parser.parse(
                text,
                default=datetime(year, 1, 1),
                dayfirst=first if day_first is None else day_first,
                tzinfos=partial(_zone, zone, named),
            )
            for year, first in ((2000, False), (2004, True))
        )
    except parser.ParserError as error:
        raise InputError(f"it cannot be read as a timestamp ({error})") from error
    if one.year != other.year:
        raise InputError("it has no year")
    if named and one.tzname() != named[0]:
        raise InputError(
            f"{AMBIGUOUS} which zone {named[0]} is",
            worded(
                "set {tz=} to one with this name at that time, or write an offset, as in +02:00"
            ),
        )
    numeric = _NUMERIC.match(text)
    if numeric and day_first is not None and one.month != int(numeric[1 + day_first]):
        flag = "--day-first" if day_first else "--month-first"
        raise InputError("it is no date with " + Message(f"day_first={day_first}", flag))
    if one != other or (day_first is None and not re.search(r"\d{4}", text)):
        raise InputError(
            f"{AMBIGUOUS} which of day and month is first",
            Message("set day_first to say which", "give --day-first or --month-first"),
        )
    return one
