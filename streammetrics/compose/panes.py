"""Windows as runs of panes: equal, numbered stretches of time on which all workers agree."""

import math
import re
from datetime import UTC, timedelta
from numbers import Integral
from typing import Any

import numpy as np

from streammetrics.batch.batch import Batch
from streammetrics.compose.keys import counted
from streammetrics.compose.times import TimeFormat, Times, read_steps, read_times
from streammetrics.compose.zones import DAY, offset_at, offsets, with_offset, zone_named
from streammetrics.errors import InputError, keyword, worded
from streammetrics.kernels.compile import Array

MOST_OVERLAP = 1000
# How windows shorter than a day follow their zone. Saved state says which.
WALL, FIXED = "the wall clock", "the zone's offset in January, as version 0.3.0 saved it"
_HOUR = DAY // 24
_JANUARY = 19_723 * DAY  # The start of 2024.
_UNITS = {
    "ms": ("time", 1000),
    "s": ("time", 10**6),
    "m": ("time", 60 * 10**6),
    "min": ("time", 60 * 10**6),
    "h": ("time", _HOUR),
    "d": ("days", DAY),
    "w": ("days", 7 * DAY),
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
        and int(found[1]) * unit[1] <= (1200 if unit[0] == "months" else 36_600 * DAY)
    ):
        return unit[0], int(found[1]) * unit[1]
    raise InputError(
        keyword(name)
        + f" must be a whole number of steps, or up to 100 years as a count and one of "
        f'{", ".join(_UNITS)}, as in "1h"; not {given!r}'
    )


class Panes:
    """Window w is the panes from `w * step` up to `w * step + size`."""

    def __init__(
        self,
        size: Any,
        step: Any,
        tz: str | None,
        day_first: bool | None,
        time_format: str | None = None,
    ) -> None:
        kind, length = _length("size", size)
        other, stride = (kind, length) if step is None else _length("step", step)
        if kind != other and {kind, other} != {"days", "time"}:
            raise InputError(
                worded(
                    "{} and {} have no common unit",
                    keyword(f"size={size!r}"),
                    keyword(f"step={step!r}"),
                )
            )
        if not stride <= length <= MOST_OVERLAP * stride:
            raise InputError(worded("{size} must be from 1 to {} times step", MOST_OVERLAP))
        self.kind = kind if kind == other else "time"
        self.width = math.gcd(length, stride)
        self.size, self.step = length // self.width, stride // self.width
        self.zone = None if tz is None else zone_named(tz)
        self.spelling = TimeFormat(day_first, time_format, self.zone).checked()
        if self.kind == "steps" and time_format:
            raise InputError(
                "time_format is for timestamps", worded('give them a length such as {size="1h"}')
            )
        self.origin = 4 * DAY if self.kind == "days" and not stride % (7 * DAY) else 0  # A Monday.
        # Lengths of time count from the zone's midnight in one season, and on the wall clock if
        # they fit its days. Those that fit an hour tell the two passes of a repeated hour apart.
        self.clock = None
        if self.kind == "time" and self.zone:
            self.origin = -offset_at(self.zone, _JANUARY, wall=True)
            self.clock = WALL if not DAY % stride or not stride % DAY else None
        self._cycle = 0 if _HOUR % stride else stride

    def read(self, value: Any) -> Times:
        return read_steps(value) if self.kind == "steps" else read_times(value, self.spelling)

    def of_rows(self, batch: Batch, times: Times, clock: str | None) -> Array:
        """The pane of each row that counts."""
        if times.missing.any() and (missing := counted(batch, "time", times.missing)).any():
            batch.refuse("time", missing, None, "values must be present", missing=True)
        for flags in (times.ambiguous, times.refused):  # The first must not be skipped as bad rows.
            if flags.any() and (refused := counted(batch, "time", flags)).any():
                row = counted(batch, "time", np.arange(flags.size).reshape(flags.shape))[refused][0]
                batch.refuse("time", refused, *times.problems(int(row)))
        ticks = counted(batch, "time", times.ticks)
        if self.zone and self.kind != "steps":
            ticks = self._on_our_clock(ticks, counted(batch, "time", times.naive), clock)
        if self.kind == "months":
            ticks = ticks.view("M8[us]").astype("M8[M]").view(np.int64)
        panes: Array = (ticks - self.origin if self.origin else ticks) // self.width
        return panes

    def _on_our_clock(self, ticks: Array, naive: Array, clock: str | None) -> Array:
        assert self.zone
        if self.kind != "time" or (clock == WALL and not self._cycle):
            if not naive.all():
                ticks = ticks + offsets(self.zone, ticks, wall=False) * ~naive
            return ticks + self.origin if self.kind == "time" else ticks
        if naive.any():
            ticks = ticks - offsets(self.zone, ticks, wall=True) * naive
        return ticks + self._shift(ticks) if clock == WALL else ticks

    def _shift(self, moments: Array) -> Array:
        """How far the wall clock moves the edges of panes at these moments, against January."""
        assert self.zone
        shift = offsets(self.zone, moments, wall=False) + self.origin
        return shift % self._cycle if self._cycle else shift

    def clock_of(self, saved: Array) -> str | None:
        """The clock of panes that version 0.3.0 saved: the wall clock, if that gives the same."""
        if not self.clock or not len(saved):
            return None
        starts = saved * self.width + self.origin
        return FIXED if self._shift(np.append(starts, starts + self.width - 1)).any() else WALL

    def could_hold_rows(self, panes: Array) -> bool:
        """Whether these panes lie about where the times that are accepted do."""
        years = 12 if self.kind == "months" else 365 * DAY
        low, high = (-5 << 60, 5 << 60) if self.kind == "steps" else (-1100 * years, 7100 * years)
        return bool(((low // self.width <= panes) & (panes <= high // self.width)).all())

    def starts(self, windows: Array, clock: str | None) -> list[Any]:
        """Where windows begin: step numbers, or datetimes."""
        return self.edges(windows * self.step, clock)

    def edges(self, panes: Array, clock: str | None) -> list[Any]:
        """Where panes begin."""
        ticks = panes * self.width + self.origin
        if self.kind == "steps":
            return list(ticks.tolist())
        in_utc = self.kind == "time"
        if clock == WALL and self._cycle:
            ticks = ticks - self._shift(ticks)
        elif clock == WALL:
            ticks, in_utc = ticks - self.origin, False
        starts = ticks.view("M8[M]" if self.kind == "months" else "M8[us]").astype("M8[us]")
        if not self.zone:
            return list(starts.tolist())
        given = UTC if in_utc else None
        return [with_offset(x.replace(tzinfo=given), self.zone) for x in starts.tolist()]
