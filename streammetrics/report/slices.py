"""All results of an accumulator, overall and by slice, which every format and check reads."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property
from typing import Any, NamedTuple

from streammetrics.compose.access import (
    axes_of,
    breakdowns_of,
    members_of,
    part_of,
    plan_of,
    unwrapped,
)
from streammetrics.compose.drift import Baseline, Drift, other_groups
from streammetrics.compose.view import View
from streammetrics.compose.wrapper import Wrapper
from streammetrics.core.accumulator import Accumulator, leaves, name_columns
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import LEVEL, NoInterval, Row, split_row
from streammetrics.core.undefined import quietly, undefined
from streammetrics.errors import InputError, Message
from streammetrics.metrics.labels import LabelMetric
from streammetrics.report.companions import without_companions
from streammetrics.report.origin import Origin
from streammetrics.report.outcomes import Outcome
from streammetrics.report.summary import summarise


@dataclass(slots=True)
class Slice:
    """A slice, whose results are worked out when they are asked for: many would not fit.

    A `rival` counts the models that this one is compared with, from 0.
    """

    breakdown: "Breakdown"
    key: Sequence[Any]
    rows: int
    slot: int

    @property
    def keys(self) -> dict[str, Any]:
        """By axis."""
        return dict(zip(self.breakdown.axes, self.key, strict=True))

    @property
    def group(self) -> dict[str, Any]:
        """The group's key, by column."""
        key = self.keys.get("group")
        return dict(zip(self.breakdown.by, key if isinstance(key, tuple) else [key], strict=False))

    @property
    def window(self) -> Any:
        return self.keys["window"] if "window" in self.breakdown.axes else None

    def row(self, name: str, rival: int = 0, level: float | None = None) -> Row:
        """The row of a metric's whole result, as `View.rows` gives it."""
        view, metric = self.breakdown.views[rival], self.breakdown.members[rival][name]
        with self.breakdown.result.noting():
            return next(view.rows(name, metric, [self.slot], level, _explain))

    def results(self, rival: int = 0) -> list[Row]:
        """The row of each metric, with the intervals that were asked for."""
        result = self.breakdown.result
        view, members = self.breakdown.views[rival], self.breakdown.members[rival]
        with result.noting():
            return [
                row
                for name in result.overall.values
                for row in view.rows(name, members[name], [self.slot], result.level, _explain)
            ]

    def bounds(self) -> dict[str, Any]:
        if not (members := self.breakdown.bounded):
            return {}
        with quietly():
            return {name: self.breakdown.views[0].bounds(x, self.slot) for name, x in members}

    def lines(self, rival: int = 0, *, whole: bool = False) -> Iterator[Row]:
        """Each single number, with what else is known of it; see `split_row` for `whole`."""
        overall = self.breakdown.result.overall
        for result in self.results(rival):
            labels = overall.by_class.get(result["metric"], overall.labels)
            for row in split_row(result, labels, whole=whole):
                line = {name: row[name] for name in ("metric", "value", "low", "high")}
                if "model" in row:
                    line |= {"value": row["model"], "against": row["against"]}
                    line |= {"difference": row["value"], "p_value": row["p_value"]}
                yield line

    @property
    def drift(self) -> Mapping[str, float]:
        """Each measure of its distance from the baseline; none without one."""
        return self.breakdown.drift(self).measures if self.breakdown.result.baseline else {}


def _explain(error: NoInterval) -> None:
    undefined(f"{error.args[0]}; replay with --interval to get one")


class Breakdown:
    """The slices by window, by the columns `by`, by both, or by nothing.

    `position` says which of the accumulator's breakdowns has those columns.
    """

    def __init__(self, result: "Sliced", axes: Sequence[str], position: int = 0) -> None:
        self.result, self.axes, self.position = result, list(axes), position
        self.by = breakdowns_of(result.metric)[position] if "group" in axes else ()
        self._drifts: dict[int, Drift] = {}

    @cached_property
    def accumulator(self) -> Accumulator:
        part: Any = part_of(self.result.metric, self.position, None)
        others = [axis for axis in axes_of(part) if axis not in self.axes]
        return part.pooled(*others) if others else part  # type: ignore[no-any-return]

    @cached_property
    def views(self) -> list[View]:
        """One for each model that is compared with, or else one. Their slots are the same."""
        rivals = range(len(plan_of(self.accumulator).against) or 1)
        return [View.of(part_of(self.accumulator, None, rival)) for rival in rivals]

    @cached_property
    def members(self) -> list[dict[str, Metric]]:
        return [dict(leaves(view.base)) for view in self.views]

    @cached_property
    def bounded(self) -> list[tuple[str, Metric]]:
        members = ((name, self.members[0][name]) for name in self.result.overall.values)
        return [(name, x) for name, x in members if isinstance(x, BoundedMetric)]

    @cached_property
    def slices(self) -> list[Slice]:
        """In the order of their keys."""
        counts = next(iter(self.views[0].keyed_states[0, False].storages.values())).slot_rows
        return [
            Slice(self, keys, counts.item(slot) if slot < len(counts) else 0, slot)
            for slot, keys in self.views[0].slices(self.axes)
        ]

    @cached_property
    def _in_baseline(self) -> int | None:
        assert self.result.baseline is not None
        return self.result.baseline.matching(self.result.metric, self.position) if self.by else None

    @property
    def is_unmatched(self) -> bool:
        """Whether the baseline has no such groups, so that each is set against all its rows."""
        return bool(self.by) and self._in_baseline is None

    @cached_property
    def _measure(self) -> Callable[[View, int, Any], Drift]:
        assert self.result.baseline is not None
        if self.is_unmatched:
            undefined(other_groups(self.by))
        return self.result.baseline.measure(self.result.metric, self._in_baseline)

    def drift(self, piece: Slice) -> Drift:
        if piece.slot not in self._drifts:
            with self.result.noting():
                found = self._measure(self.views[0], piece.slot, piece.keys.get("group"))
            self._drifts[piece.slot] = found
        return self._drifts[piece.slot]


class Order(NamedTuple):
    """Slices are shown the worst first by the number `name`, and only the first `most`.

    Those under `min_rows` come last. With neither name nor `most`, all are in the order of keys.
    """

    name: str | None = None
    most: int | None = None
    min_rows: int = 0


class Sliced:
    """The summary of all rows, and their breakdowns. Nothing may update `source` meanwhile.

    With a `level`, intervals are added; those of a comparison are of its difference. `lead` is the
    metric that comes first and ranks slices, and `models` names the model and those it is compared
    with. `outcomes` are those of any checks. Reading slices adds to `notes`.
    """

    def __init__(
        self,
        source: Accumulator,
        level: float | None = None,
        origin: Origin | None = None,
        *,
        lead: str | None = None,
        baseline: Baseline | None = None,
        partial: bool = False,
    ) -> None:
        self.source, self.origin, self.baseline = source, origin or Origin(), baseline
        name_columns(source, self.origin.columns)
        self.metric = metric = source if baseline else without_companions(source)
        plan, axes = plan_of(metric), axes_of(metric)
        self.level = level or (LEVEL if plan.resamples else None)
        self.compared, self.late = plan.compared, getattr(metric, "late", 0)
        ours, theirs = self.origin.models
        self.models = [ours, *(plan.against or [theirs] * plan.compared)]
        self.outcomes: list[Outcome] = []
        self.notes: dict[str, None] = {}

        self.breakdowns = [Breakdown(self, ["window"])] if "window" in axes else []
        for crossed in (["group"], axes) if len(axes) > 1 else (["group"],):
            positions = range(len(breakdowns_of(metric)))
            self.breakdowns += [Breakdown(self, crossed, position) for position in positions]
        self._whole = Breakdown(self, [])
        plain = self._whole.accumulator
        self.overall = summarise(
            unwrapped(plain) if isinstance(plain, Wrapper) else plain, partial=partial
        )
        self.expired = metric.rows - self.overall.rows
        if self.expired:
            self.notes[f"{self.expired:,} rows are in windows that --keep has dropped"] = None
        if self.late:
            self.notes[f"{self.late:,} rows came too late for --keep, and are left out"] = None
        self.lead = lead or self._default_lead()
        if lead:
            self.require_number(Message("lead", "--lead"), lead)
            self.overall.values = {lead: None} | self.overall.values

    def _default_lead(self) -> str | None:
        """The first that is defined, has a direction and needs no threshold, as far as any is."""
        members, values = members_of(self.metric), self.overall.values

        def faults(name: str) -> tuple[bool, ...]:
            metric = members[name]
            aimless, labelled = metric.higher_is_better is None, isinstance(metric, LabelMetric)
            return math.isnan(values[name]), aimless, labelled

        return min((x for x in values if isinstance(values[x], float)), key=faults, default=None)

    def require_number(self, flag: str, name: str) -> None:
        numbers = [x for x, value in self.overall.values.items() if isinstance(value, float)]
        if name not in numbers:
            raise InputError(
                flag + f" {name} is no single number; those are {', '.join(numbers) or 'none'}"
            )

    @cached_property
    def whole(self) -> Slice:
        """The slice of all rows."""
        for view, members in zip(self._whole.views, self._whole.members, strict=True):
            view.remember({members[name]: x for name, x in self.overall.results.items()})
        return self._whole.slices[0]

    @property
    def drift(self) -> Mapping[str, float]:
        return self.whole.drift if self.baseline else {}

    @property
    def single_breakdowns(self) -> list[Breakdown]:
        """Those by groups alone, and then that by windows alone."""
        return sorted((x for x in self.breakdowns if len(x.axes) == 1), key=lambda x: not x.by)

    @property
    def members(self) -> dict[str, Metric]:
        return self._whole.members[0]

    @cached_property
    def has_hours(self) -> bool:
        """Whether any window starts within a day."""
        starts = (x.window for each in self.single_breakdowns for x in each.slices)
        return any(isinstance(start, datetime) and start.time() != time() for start in starts)

    @property
    def rivals(self) -> range:
        return range(max(len(self.models) - 1, 1))

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Keep the reasons why values are undefined, unless the summary has given them."""
        with quietly() as reasons:
            yield
        if reasons:
            known = "; ".join(self.overall.notes)
            self.notes |= {reason: None for reason in reasons if reason not in known}

    def in_order(self, breakdown: Breakdown, order: Order) -> list[Slice]:
        if not (name := order.name or (self.lead if order.most else None)):
            return breakdown.slices[: order.most]
        metric = None if name in self.drift else members_of(self.metric).get(name)
        sign = 1 if metric and metric.higher_is_better else -1

        def rank(piece: Slice) -> tuple[bool, bool, float]:
            value = piece.row(name)["value"] if metric else piece.drift.get(name, piece.rows)
            return (
                piece.rows < order.min_rows,
                value != value,
                sign * value if value == value else 0,
            )

        return sorted(breakdown.slices, key=rank)[: order.most]
