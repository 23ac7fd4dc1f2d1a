"""Timestamps in their usual types and spellings, as microseconds since 1970."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import is_pandas_column, to_column
from streammetrics.batch.domains import AMBIGUOUS_DATE, Domain
from streammetrics.batch.protocols import offers_arrow, to_arrow
from streammetrics.kernels.compile import Array

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
_EARLIEST, _LATEST = ((datetime(year, 1, 1) - EPOCH) // MICROSECOND for year in (1000, 9000))
_NUMERIC = re.compile(r"\s*(\d{1,2})[-/.](\d{1,2})[-/.]")
_YEAR_FIRST, _DOTTED = re.compile(r"\s*\d{4}\D"), re.compile(r"\s*\d{1,2}\.\d{1,2}\.\d")
_NO = np.asarray(False)
_STEPS, _MOMENTS = Domain(-4e18, 4e18), Domain(_EARLIEST * (1 - 1e-15), _LATEST * (1 - 1e-15))
# Unix times from 1973 on, whose size tells their unit, with the nanoseconds in that. The gaps are
# for numbers like 202401311200.
_UNITS = {
    (10**8, 10**11): 10**9,
    (10**11, 19 * 10**10): 10**6,
    (21 * 10**10, 19 * 10**12): 10**6,
    (21 * 10**12, 10**14): 10**6,
    (10**14, 10**17): 10**3,
    (10**17, 9 * 10**18): 1,
}


class Times(NamedTuple):
    """Microseconds in UTC, or on the wall clock where `naive`; or step numbers.

    `refused` flags rows that cannot be read, and `problems` has for each of them a value and why.
    Numbers in `safe` are sure to be read as these were.
    """

    ticks: Array
    naive: Array = _NO
    missing: Array = _NO
    refused: Array = _NO
    problems: Any = None
    safe: Domain | None = None


def _within(data: Array, domain: Domain) -> bool:
    """Whether all numbers lie in a range, which spares a closer look at each."""
    return bool(data.size and domain.low <= data.min().item() and data.max().item() <= domain.high)


def read_steps(value: Any) -> Times:
    data, names, missing = to_column("time", value)
    if names is None and missing is None and data.dtype.kind in "iu" and _within(data, _STEPS):
        return Times(data.astype(np.int64, copy=False), safe=_STEPS)
    shown = data if names is None else np.array(names, object)[data]
    if names is not None:
        numbers = [np.nan if name is None else _number(name) for name in names]
        data = np.array([np.inf if x is None else x for x in numbers], np.float64)[data]
    absent = np.isnan(data) if missing is None else missing | np.isnan(data)
    refused = ~absent & ~(np.abs(data.astype(np.float64)) < 2.0**62)
    data = np.where(absent | refused, 0, data)
    ticks = (np.floor(data) if data.dtype.kind == "f" else data).astype(np.int64)
    problem = 'a whole size takes step numbers; for timestamps give one such as size="1h"'
    return Times(ticks, _NO, absent, refused, lambda at: (shown.item(at), problem), _STEPS)


def read_times(value: Any, day_first: bool | None) -> Times:
    """Read datetimes of any library, text, or Unix times."""
    zoned, plain = False, isinstance(getattr(value, "dtype", None), np.dtype)
    if is_pandas_column(value) or offers_arrow(value):
        value, zoned = _from_arrow(value)
    data = np.asarray(value, object if isinstance(value, list | tuple) else None)
    if data.dtype.kind == "M":
        ticks = data.astype("M8[us]", copy=False).view(np.int64)
        if not np.ma.isMaskedArray(value) and _within(ticks, _MOMENTS):
            return Times(ticks, np.asarray(not zoned), safe=_MOMENTS if plain else None)
        missing = np.isnat(data) | np.ma.getmask(value)
        refused = ~missing & ((ticks < _EARLIEST) | (ticks > _LATEST))
        problem = "timestamps lie in the years 1000 to 8999"
        return Times(
            ticks, np.asarray(not zoned), missing, refused, lambda at: (str(data.flat[at]), problem)
        )
    if data.dtype.kind in "OUST":
        return _from_objects(data, day_first)
    numbers, _, hidden = to_column("time", value)
    numbers = numbers.astype(
        np.float64 if numbers.dtype.kind == "f" else numbers.dtype.kind + "8", copy=False
    )
    for (low, stop), nanoseconds in _UNITS.items() if hidden is None and numbers.size else ():
        # A stage compares in float64, so its domain stops short of the next unit.
        safe = Domain(low * (1 + 1e-15), stop * (1 - 1e-15))
        if low <= numbers.item(0) < stop and _within(numbers, safe):
            return Times(_ticks(numbers, nanoseconds), safe=safe)
    missing = np.isnan(numbers) if hidden is None else hidden | np.isnan(numbers)
    ticks, refused = _from_unix(numbers)
    return Times(ticks, _NO, missing, refused & ~missing, lambda at: (numbers.item(at), _UNIX))


_UNIX = "it is no clear Unix time; write dates as in 2024-01-31, or give steps a whole size"


def _ticks(numbers: Array, nanoseconds: int) -> Array:
    ticks = numbers * (nanoseconds // 1000) if nanoseconds > 1 else numbers // 1000
    return np.asarray(ticks).astype(np.int64, copy=False)


def _from_unix(numbers: Array) -> tuple[Array, Array]:
    """The ticks of Unix times in any mix of units, and which are none."""
    ticks, refused = np.zeros(numbers.shape, np.int64), np.ones(numbers.shape, np.bool_)
    for (low, stop), nanoseconds in _UNITS.items():
        if (inside := (low <= numbers) & (numbers < stop)).any():
            ticks[inside], refused[inside] = _ticks(numbers[inside], nanoseconds), False
    return ticks, refused


def _from_arrow(value: Any) -> tuple[Any, bool]:
    """A column as NumPy, and whether its datetimes are in UTC. Arrow reads ISO 8601 quickly."""
    import pyarrow as pa

    dtype = str(getattr(value, "dtype", ""))
    if dtype.lower().startswith(("object", "sparse", "int128", "uint128")):  # Arrow lacks these.
        return (value if is_pandas_column(value) else value.to_list()), False
    if dtype.startswith("period"):
        value = getattr(value, "dt", value).to_timestamp()
    array = pa.array(value) if is_pandas_column(value) else to_arrow("time", value)
    if pa.types.is_dictionary(kind := array.type):
        # Arrow can neither take rows of string views nor parse them.
        values = pa.large_string() if kind.value_type == pa.string_view() else kind.value_type
        array = array.cast(pa.dictionary(kind.index_type, values)).cast(values)
    elif kind == pa.string_view():
        array = array.cast(pa.large_string())
    if "string" in str(array.type):
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                array[:8].cast(kind)  # Failing on many rows is slow.
                array = array.cast(kind)
                break
    return array.to_numpy(zero_copy_only=False), getattr(array.type, "tz", None) is not None


def _from_objects(data: Array, day_first: bool | None) -> Times:
    values = data.ravel().tolist()
    # Datetimes in one zone are equal across the end of summer time, so only text is looked up.
    texts = {text: _read(text, day_first) for text in {x for x in values if isinstance(x, str)}}
    read = [texts[x] if isinstance(x, str) else _read(x, day_first) for x in values]
    table = np.array([row[:3] for row in read], np.int64).reshape(*data.shape, 3)
    refused = np.array([bool(row[3]) for row in read], np.bool_).reshape(data.shape)
    flags = table[..., 1:].astype(np.bool_)
    return Times(
        table[..., 0], flags[..., 0], flags[..., 1], refused, lambda at: (values[at], read[at][3])
    )


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError):
        return float(value)
    return None


def _read(value: Any, day_first: bool | None) -> tuple[int, bool, bool, str]:
    """One timestamp's ticks, whether it is naive, whether it is missing, and any problem."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    blank = isinstance(value, str) and not value.strip()
    if value is None or blank or type(value).__name__ in ("NAType", "NaTType"):
        return 0, False, True, ""
    if not isinstance(value, date) and (number := _number(value)) is not None:
        if np.isnan(number):
            return 0, False, True, ""
        ticks, refused = _from_unix(np.array(number))
        return int(ticks), False, False, _UNIX if refused else ""
    try:
        moment = _parse(value, day_first) if isinstance(value, str) else value
        if not isinstance(moment, date) or not 1000 <= moment.year < 9000:
            raise ValueError("it is no timestamp in the years 1000 to 8999")
    except (ValueError, OverflowError) as error:
        return 0, False, False, str(error)
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    naive = moment.utcoffset() is None
    return (
        (moment - (EPOCH if naive else EPOCH.replace(tzinfo=UTC))) // MICROSECOND,
        naive,
        False,
        "",
    )


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"the zone {name} is ambiguous; write an offset, as in +02:00")
    return offset


def _parse(text: str, day_first: bool | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip())
    from dateutil import parser

    if len(text) > 100:
        raise ValueError("it is too long for a timestamp")
    text = re.sub(r"(?<=\d{4}):(?=\d\d:)", " ", text)  # Web servers join date and time so.
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)  # dateutil reads GMT+2 as behind UTC.
    if _YEAR_FIRST.match(text):
        day_first = False
    elif _DOTTED.match(text) and day_first is None:
        day_first = True
    try:
        # A part that the text lacks shows as a difference between the two defaults.
        one, other = (
            parser.parse(
                text,
                default=datetime(year, 1, 1),
                dayfirst=first if day_first is None else day_first,
                tzinfos=_zone,
            )
            for year, first in ((2000, False), (2004, True))
        )
    except parser.ParserError as error:
        raise ValueError(f"it cannot be read as a timestamp ({error})") from error
    if one.year != other.year:
        raise ValueError("it has no year")
    numeric = _NUMERIC.match(text)
    if numeric and day_first is not None and one.month != int(numeric[1 + day_first]):
        raise ValueError(f"it is no date with day_first={day_first}")
    if one != other or (day_first is None and not re.search(r"\d{4}", text)):
        raise ValueError(f"{AMBIGUOUS_DATE}; set day_first to say which")
    return one
