"""A time zone's offsets from UTC, for columns of microseconds since 1970."""

import bisect
import functools
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streammetrics.compose.keys import Keys
from streammetrics.kernels.compile import Array

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
DAY = 86_400 * 10**6


def zone_named(tz: str) -> ZoneInfo:
    try:
        return ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError) as error:
        raise ValueError(f'tz must name a zone, such as "Europe/Oslo", not {tz!r}') from error


def offset_at(zone: ZoneInfo, tick: int, wall: bool) -> int:
    """How far the wall clock is ahead of UTC, at a time on the `wall` clock or else in UTC.

    A wall time that comes twice, or never, takes the offset from before the change.
    """
    moment = EPOCH + tick * MICROSECOND
    moment = moment.replace(tzinfo=zone) if wall else moment.replace(tzinfo=UTC).astimezone(zone)
    return (moment.utcoffset() or timedelta()) // MICROSECOND


@functools.lru_cache(maxsize=1 << 14)
def _changes(zone: ZoneInfo, day: int, wall: bool) -> list[tuple[int, int]]:
    """The start of a day and any change within it, each with the offset from then on."""
    ticks = range(day * DAY, (day + 1) * DAY)
    first, last = (offset_at(zone, tick, wall) for tick in (ticks[0], ticks[-1]))
    if first == last:
        return [(ticks[0], first)]
    change = bisect.bisect_left(ticks, True, key=lambda x: offset_at(zone, x, wall) == last)
    return [(ticks[0], first), (ticks[change], last)]


def offsets(zone: ZoneInfo, ticks: Array, *, wall: bool) -> Array:
    """`offset_at` for each tick, or as one number for all. The zone is asked twice for each day."""
    positions, days = Keys.of(ticks // DAY)
    used = np.sort(days[np.flatnonzero(np.bincount(positions)), 0]).tolist()
    starts, shifts = np.array([x for day in used for x in _changes(zone, day, wall)]).T
    same = (shifts == shifts[0]).all()
    return np.asarray(shifts[0] if same else shifts[starts.searchsorted(ticks, "right") - 1])


def with_offset(moment: datetime, zone: ZoneInfo) -> datetime:
    """A moment in a zone, or the first at which its wall clock reaches a naive time.

    The offset is fixed, since the two 02:00 at the end of summer time are equal in their zone.
    """
    if moment.tzinfo:
        moment = moment.astimezone(zone)
        return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta()))
    tick = (moment - EPOCH) // MICROSECOND
    ahead = offset_at(zone, tick, True)
    if offset_at(zone, tick - ahead, False) != ahead:  # The clock skips it.
        tick = _changes(zone, (tick - ahead) // DAY, False)[-1][0] + ahead
    return (EPOCH + tick * MICROSECOND).replace(tzinfo=timezone(ahead * MICROSECOND))
