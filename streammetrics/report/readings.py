"""Single values with their intervals: in all, for each group, or for each window."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self

from streammetrics.compose.access import axes_of, members_of, narrowed
from streammetrics.compose.view import View
from streammetrics.core.access import entry_names_of
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import Metric
from streammetrics.core.results import LEVEL, split_row
from streammetrics.core.undefined import quietly
from streammetrics.errors import count_of
from streammetrics.metrics.calibration import CalibrationCurve
from streammetrics.metrics.density import DensityMetric
from streammetrics.metrics.labels import ConfusionMatrix
from streammetrics.metrics.partitions import ContingencyMatrix

FEW_ROWS = 30
COMPANION = "plot:"
"""Begins the name of a member that is there only to be drawn."""

_PICTURES = (CalibrationCurve, ConfusionMatrix, ContingencyMatrix, DensityMetric)


class Reading(NamedTuple):
    """A tidy row with its slice's key. In a comparison, `value` is `model - against`."""

    name: str
    key: Any
    rows: int
    value: float
    low: float | None = None
    high: float | None = None
    model: float | None = None
    against: float | None = None
    p_value: float | None = None


def _shown(members: Mapping[str, Metric]) -> dict[str, Metric]:
    return {
        name: metric
        for name, metric in members.items()
        if not (name.startswith(COMPANION) or isinstance(metric, _PICTURES))
    }


class Reader:
    """Reads a view, which is sliced by one axis or by none.

    Unlike `tidy`, it evaluates only the slices and metrics that are asked for.
    """

    def __init__(self, view: View, axis: str | None = None, level: float = LEVEL) -> None:
        self._view, self.level, self.compared = view, level, view.plan.compared
        self.members = _shown(dict(leaves(view.base)))
        slices = view.slices([axis]) if axis else [(0, (None,))]
        self.keys: dict[int, Any] = {slot: key for slot, (key,) in slices}

    @classmethod
    def of(cls, accumulator: Accumulator, axis: str | None = None, only: str | None = None) -> Self:
        """Of a snapshot, with `only` one member or with all."""
        wanted = {k: x for k, x in _shown(members_of(accumulator)).items() if only in (None, k)}
        source = narrowed(accumulator, wanted) if wanted else accumulator.copy()
        if others := [other for other in axes_of(source) if other != axis]:
            source = source.pooled(*others)  # type: ignore[union-attr]
        return cls(View.of(source), axis)

    def read(self, name: str, slot: int = 0, *, intervals: bool = False) -> list[Reading]:
        """The single numbers in a member's result."""
        metric = self.members[name]
        storage = self._view.storage(metric)
        level = self.level if intervals and storage.slot_rows[slot : slot + 1].any() else None
        with quietly():
            (whole,) = self._view.rows(name, metric, [slot], level)
        rows = split_row(whole, entry_names_of(metric, storage.context))
        return [Reading(row.pop("metric"), self.keys[slot], **row) for row in rows]


class Series:
    """One number in each slice, by its slot. Those that are `flagged` stand out from the rest."""

    compared, level = False, LEVEL
    higher_is_better: bool | None = False

    def __init__(self, overall: Reading, readings: dict[int, Reading], title: str = "") -> None:
        self.title = title  # Of its plot, if not the usual one.
        self.name, self.overall, self.readings = overall.name, overall, readings
        self.flagged: list[int] = []

    def with_interval(self, slot: int) -> Reading:
        return self.readings[slot]

    def worst(self, most: int) -> tuple[list[int], str]:
        """The slots of the worst slices, and words that say which were chosen."""
        ranked = {slot: x for slot, x in self.readings.items() if not math.isnan(x.value)}
        undefined = len(self.readings) - len(ranked)
        # Among very many slices, the worst would all be tiny ones that were unlucky.
        large = {slot: x for slot, x in ranked.items() if x.rows >= FEW_ROWS}
        choice = large if len(ranked) > len(large) >= most else ranked
        sign, flagged = 1 if self.higher_is_better else -1, set(self.flagged)
        slots = sorted(
            choice.keys() | (flagged & ranked.keys()),
            key=lambda x: (x not in flagged, sign * ranked[x].value, -ranked[x].rows, x),
        )
        end = "highest" if self.higher_is_better is None else "worst"
        words = f"The {most} {end} of " if len(slots) > most else ""
        words += count_of(len(slots), "slice")
        words += f" with {FEW_ROWS} rows or more" * (choice is large)
        words += f", {end} first" * (1 < len(slots) <= most)
        words += f"; {undefined:,} more undefined" * bool(undefined)
        return slots[:most], words


class SliceSeries(Series):
    """A metric's number in each slice: that called `name`, or else the first that has a direction.

    `sliced` gives the reader of a member's slices.
    """

    @classmethod
    def of(cls, accumulator: Accumulator, axis: str, name: str | None = None) -> Self:
        return cls(Reader.of(accumulator), lambda only: Reader.of(accumulator, axis, only), name)

    def __init__(self, whole: Reader, sliced: Callable[[str], Reader], name: str | None) -> None:
        found = [(member, x) for member in whole.members for x in whole.read(member)]
        wanted = [pair for pair in found if name in (None, pair[1].name)]
        if not wanted:
            names = ", ".join(x.name for _, x in found[:20]) or "none"
            raise ValueError(f"value must name a single number of the result; there are: {names}")
        self._member, overall = min(
            wanted,
            key=lambda x: (math.isnan(x[1].value), whole.members[x[0]].higher_is_better is None),
        )
        super().__init__(overall, {})
        self.compared, self.level = whole.compared, whole.level
        self.higher_is_better = whole.members[self._member].higher_is_better
        self._reader = sliced(self._member)
        self._intervals: dict[int, Reading] = {}
        self.readings = {slot: self._read(slot) for slot in self._reader.keys}

    def with_interval(self, slot: int) -> Reading:
        if slot not in self._intervals:
            self._intervals[slot] = self._read(slot, intervals=True)
        return self._intervals[slot]

    def _read(self, slot: int, *, intervals: bool = False) -> Reading:
        found = self._reader.read(self._member, slot, intervals=intervals)
        absent = Reading(self.name, self._reader.keys[slot], 0, math.nan)
        return next((reading for reading in found if reading.name == self.name), absent)


def key_text(key: Any, *, hours: bool = False) -> str:
    """With `hours`, midnight shows too, as it should beside other times of the day."""
    if isinstance(key, tuple):
        return ", ".join(map(key_text, key))
    if isinstance(key, datetime):
        precision = "auto" if key.second or key.microsecond else "minutes"
        return key.isoformat(" ", precision).removesuffix("" if hours else " 00:00")
    return "(missing)" if key is None else str(key) or "(empty)"


def number_text(value: float) -> str:
    """Four digits, or up to seven before the point."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else str(value)
    return f"{value:z,.0f}" if 999.95 <= abs(value) < 1e7 or not value else f"{value:#.4g}"
