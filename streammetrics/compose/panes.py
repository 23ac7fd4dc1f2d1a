"""Windows as runs of panes: equal, numbered stretches of time on which all workers agree."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone
from numbers import Integral
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.compose.keys import counted
from streammetrics.compose.times import MICROSECOND, Times, read_steps, read_times
from streammetrics.kernels.compile import Array

MOST_OVERLAP = 1000
_DAY = 86_400 * 10**6
_UNITS = {
    "ms": ("time", 1000),
    "s": ("time", 10**6),
    "m": ("time", 60 * 10**6),
    "min": ("time", 60 * 10**6),
    "h": ("time", 3600 * 10**6),
    "d": ("days", _DAY),
    "w": ("days", 7 * _DAY),
    "mo": ("months", 1),
    "M": ("months", 1),
    "y": ("months", 12),
}


def as_text(length: Any) -> Any:
    """A length of time in the form that saved options hold."""
    if isinstance(length, np.timedelta64):
        length = length.astype("m8[us]").item()
    if isinstance(length, timedelta):
        whole_days = not length % timedelta(1)
        return f"{length.days}d" if whole_days else f"{length / timedelta(milliseconds=1):.15g}ms"
    return length


def _length(name: str, given: Any) -> tuple[str, int]:
    if isinstance(given, Integral) and 0 < int(given) < 2**60:
        return "steps", int(given)
    found = isinstance(given, str) and re.fullmatch(r"0*([1-9]\d{0,11}) ?([a-zA-Z]+)", given)
    unit = found and (_UNITS.get(found[2]) or _UNITS.get(found[2].lower()))
    if (
        found
        and unit
        and int(found[1]) * unit[1] <= (1200 if unit[0] == "months" else 36_600 * _DAY)
    ):
        return unit[0], int(found[1]) * unit[1]
    raise ValueError(
        f"{name} must be a whole number of steps, or up to 100 years as a count and one of "
        f'{", ".join(_UNITS)}, as in "1h"; not {given!r}'
    )


class Panes:
    """Window w is the panes from `w * step` up to `w * step + size`."""

    def __init__(self, size: Any, step: Any, tz: str | None, day_first: bool | None) -> None:
        kind, length = _length("size", size)
        other, stride = (kind, length) if step is None else _length("step", step)
        if kind != other and {kind, other} != {"days", "time"}:
            raise ValueError(f"size={size!r} and step={step!r} have no common unit")
        if not stride <= length <= MOST_OVERLAP * stride:
            raise ValueError(f"size must be from 1 to {MOST_OVERLAP} times step")
        self.kind = kind if kind == other else "time"
        self.width = math.gcd(length, stride)
        self.size, self.step = length // self.width, stride // self.width
        self.tz, self.day_first = tz, day_first
        try:
            self.zone = None if tz is None else ZoneInfo(tz)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError) as error:
            raise ValueError(f'tz must name a zone, such as "Europe/Oslo", not {tz!r}') from error
        self.origin = 0
        if self.kind == "days" and not stride % (7 * _DAY):
            self.origin = 4 * _DAY  # A Monday.
        elif self.kind == "time" and self.zone:
            # Hours are counted from the zone's midnight in one fixed season, so all are equal.
            self.origin = -(datetime(2024, 1, 1, tzinfo=self.zone).utcoffset() // MICROSECOND)  # type: ignore[operator]

    def read(self, value: Any) -> Times:
        return read_steps(value) if self.kind == "steps" else read_times(value, self.day_first)

    def of_rows(self, batch: Batch, times: Times) -> Array:
        """The pane of each row that counts."""
        if times.missing.any() and (missing := counted(batch, "time", times.missing)).any():
            batch.refuse("time", missing, None, "values must be present", missing=True)
        if times.refused.any() and (refused := counted(batch, "time", times.refused)).any():
            row = batch.take(np.arange(times.refused.size))[refused][0] if times.refused.ndim else 0
            batch.refuse("time", refused, *times.problems(int(row)))
        if times.safe:
            batch.expect("time", times.safe)
        else:
            batch.stageable = False
        ticks = counted(batch, "time", times.ticks)
        if self.zone and self.kind != "steps":
            ticks = self._on_our_clock(ticks, counted(batch, "time", times.naive))
        if self.kind == "months":
            ticks = ticks.view("M8[us]").astype("M8[M]").view(np.int64)
        panes: Array = (ticks - self.origin if self.origin else ticks) // self.width
        return panes

    def _on_our_clock(self, ticks: Array, naive: Array) -> Array:
        """Calendar windows follow the wall clock, and shorter ones the time that has passed."""
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.kind == "time":
            if not naive.any():
                return ticks
            wall = pa.array(ticks, pa.timestamp("us"))
            moved = pc.assume_timezone(wall, self.tz, ambiguous="earliest", nonexistent="latest")
            return np.where(naive, moved.cast(pa.int64()).to_numpy(), ticks)
        if naive.all():
            return ticks
        moved = pc.local_timestamp(pa.array(ticks, pa.timestamp("us", self.tz)))
        return np.where(naive, ticks, moved.cast(pa.int64()).to_numpy())

    def could_hold_rows(self, panes: Array) -> bool:
        """Whether these panes lie about where the times that are accepted do."""
        years = 12 if self.kind == "months" else 365 * _DAY
        low, high = (-5 << 60, 5 << 60) if self.kind == "steps" else (-1100 * years, 7100 * years)
        return bool(((low // self.width <= panes) & (panes <= high // self.width)).all())

    def starts(self, windows: Array) -> list[Any]:
        """Where windows begin: step numbers, or datetimes."""
        ticks = windows * (self.step * self.width) + self.origin
        if self.kind != "steps":
            ticks = ticks.view("M8[M]" if self.kind == "months" else "M8[us]").astype("M8[us]")
        starts: list[Any] = ticks.tolist()
        return list(map(self._zoned, starts)) if self.zone and self.kind != "steps" else starts

    def _zoned(self, moment: datetime) -> datetime:
        if self.kind == "time":
            moment = moment.replace(tzinfo=UTC).astimezone(self.zone)
        else:
            moment = moment.replace(tzinfo=self.zone)
        # A fixed offset, since the two 02:00 at the end of summer time are equal in their zone.
        return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta()))
