"""Tests of results, such as roc_auc>=0.9 or each:roc_auc>=0.7."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from streammetrics.cli.messages import UsageError
from streammetrics.compose.access import axes_of, breakdowns_of, members_of, plan_of
from streammetrics.compose.view import View
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.results import places
from streammetrics.errors import count_of
from streammetrics.metrics.distances import OF_CLASSES, OF_NUMBERS
from streammetrics.report.outcomes import Failure, Outcome
from streammetrics.report.readings import COMPANION, key_text
from streammetrics.report.slices import Breakdown, Slice, Sliced
from streammetrics.roles import AGAINST, folded
from streammetrics.sources.cells import Spelling, key_of
from streammetrics.sources.comparisons import OPERATORS, Comparison

ROWS, WINDOW = "rows", "window"
COUNTS = (ROWS, "skipped", "late")
_FIELDS = {"difference": "value", "low": "low", "high": "high", "p_value": "p_value"}
_SCOPE = re.compile(r"\s*(?:each(?:\s+([^:]+?))?|(latest))\s*:", re.IGNORECASE)
_FIELD = rf"(?:\.({'|'.join(_FIELDS)}))?"
_SUBJECT = re.compile(rf"\s*([^\[(:]+?(?:\(.*?\))?){_FIELD}\s*(?:\[(.*)\])?{_FIELD}", re.DOTALL)


class _Picks(NamedTuple):
    """What the brackets of a check name. `key` is a group's, without its columns."""

    columns: dict[str, str]
    key: str | None = None
    window: str | None = None
    against: str | None = None
    part: str | None = None


class Check(NamedTuple):
    """All values that it picks must pass, and there must be one.

    `each` is None, empty for all slices, or else "window" or a breakdown's columns. `field` is that
    of an interval or a comparison.
    """

    text: str
    name: str
    operator: str
    limit: float
    each: str | None = None
    latest: bool = False
    field: str | None = None
    brackets: Sequence[str] = ()

    @classmethod
    def parse(cls, text: str) -> "Check":
        rest, each, latest, limit = text, None, False, math.nan
        while scope := _SCOPE.match(rest):
            if each is not None and not scope[2]:
                raise UsageError(f"--check {text}: write each once, and a check for each breakdown")
            rest, latest = rest[scope.end() :], latest or bool(scope[2])
            each = each if scope[2] else scope[1] or ""
        if comparison := Comparison.parse(rest):
            with suppress(ValueError):
                limit = float(comparison.value)
        if not (comparison and math.isfinite(limit) and (x := _SUBJECT.fullmatch(comparison.name))):
            raise UsageError(
                f"write --check in quotes, as in 'roc_auc>=0.9' or 'each:f1>=0.7', not {text!r}"
            )
        brackets = [] if x[3] is None else [*map(str.strip, re.split(r"\]\s*\[", x[3]))]
        name, field = x[1].replace(" ", ""), x[2] or x[4]
        return cls(text.strip(), name, comparison.operator, limit, each, latest, field, brackets)

    def _refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"--check {self.text}: {problem}")

    def require(self, metric: Accumulator, drifts: Collection[str], *, intervals: bool) -> None:
        """Refuse a check that no rows could ever pass. `drifts` are the measures of drift."""
        members = [name for name in members_of(metric) if not name.startswith(COMPANION)]
        plan, axes = plan_of(metric), axes_of(metric)
        if self.name not in (*COUNTS, *members, *drifts):
            if self.name in (*OF_NUMBERS, *OF_CLASSES):
                self._refuse(
                    f"drift has {', '.join(drifts)} here" if drifts else "it needs --baseline"
                )
            self._refuse(f"the metrics are {', '.join([*members, *drifts])}")
        if self.name in members and self.name in (*COUNTS, *drifts):
            self._refuse(f"{self.name} may mean a metric or not; give the metric another name")
        if self.name in COUNTS[1:] and (self.each is not None or self.latest or self.brackets):
            self._refuse(f"{self.name} is a single number, counted for the whole log")
        if self.field and (self.name in drifts or self.name not in members):
            self._refuse(f"only a metric has a {self.field}")
        if self.field and not (plan.compared or self.field in ("low", "high")):
            self._refuse("it needs --against")
        if self.field and not (plan.resamples or intervals):
            self._refuse("it needs --interval or --against")
        if (self.latest or self.each == WINDOW) and WINDOW not in axes:
            self._refuse("it needs --time and --window")
        if self.each == "" and not axes:
            self._refuse("it needs --by or --time")
        names = [",".join(by) for by in breakdowns_of(metric)]
        if self.each and not any(_is_named(self.each, x.split(",")) for x in (*names, WINDOW)):
            known = " or ".join([*names, *[WINDOW] * (WINDOW in axes)])
            self._refuse(f"write each with {known}" if known else "it needs --by")

    def outcome(self, result: Sliced, min_rows: int) -> Outcome:
        if self.name in COUNTS[1:]:
            count = result.late if self.name == "late" else result.overall.skipped
            failures = [] if self._holds(count) else [Failure(count, result.overall.rows, {})]
            return Outcome(self.text, failures, tested=1)
        picks, least = self._picks(result), 0 if self.name == ROWS else min_rows
        failures, tested, spared = [], 0, 0
        for pieces in self._slices(result, picks, least):
            large = [x for x in pieces if x.rows >= least or not x.breakdown.axes]
            values = [x for piece in large for x in self._values(piece, picks)]
            failures += sorted((x for x in values if not self._holds(x.value)), key=self._badness)
            tested, spared = tested + len(values), spared + len(pieces) - len(large)
        problem = None
        if spared and not tested:
            problem = f"nothing is left to test: no such slice has {count_of(least, 'row')}"
        elif not tested:
            absent = " with ".join(map(repr, self.brackets))
            problem = f"the result has no {absent}" if absent else "the value is undefined"
        return Outcome(self.text, failures, tested, spared, problem)

    def _holds(self, value: float) -> bool:
        return value == value and bool(OPERATORS[self.operator](value, self.limit))

    def _badness(self, failure: Failure) -> float:
        return -abs(failure.value - self.limit) if failure.value == failure.value else math.inf

    def _picks(self, result: Sliced) -> _Picks:
        columns = {folded(name): name for x in result.breakdowns for name in x.by}
        is_metric = self.name != ROWS and self.name not in result.drift
        has_parts = is_metric and isinstance(result.overall.values.get(self.name), list | dict)
        picks, named = _Picks({}), set()
        for text in self.brackets:
            name, equals, value = map(str.strip, text.partition("="))
            if equals and folded(name) in named:
                self._refuse(f"{name} is named twice; write a check for each")
            named.add(folded(name) if equals else "")
            if equals and folded(name) in columns:
                picks.columns[columns[folded(name)]] = value.lstrip("= ")
            elif equals and name == WINDOW and WINDOW in axes_of(result.metric):
                picks = picks._replace(window=value)
            elif equals and name == AGAINST and self.field and result.compared:
                picks = picks._replace(against=value)
            elif has_parts and picks.part is None:
                picks = picks._replace(part=text)
            elif columns and picks.key is None:
                picks = picks._replace(key=text)
            elif result.overall.rows:
                hint = "; a class needs --average none, and a group needs --by"
                self._refuse(f"{self.name} is a single number{hint * is_metric}")
        return picks

    def _slices(self, result: Sliced, picks: _Picks, least: int) -> list[list[Slice]]:
        """The slices that it is about, for each breakdown."""
        grouped = bool(
            picks.columns or picks.key is not None or self.each not in (None, "", WINDOW)
        )
        windowed = self.latest or picks.window is not None or self.each == WINDOW
        if not (grouped or windowed or self.each is not None):
            return [[result.whole]]
        # A bare `each` adds the axis that nothing else names, if there is one.
        size = min(grouped + windowed + (self.each == ""), len(axes_of(result.metric)))
        wanted = [
            x
            for x in result.breakdowns
            if len(x.axes) == size
            and (bool(x.by) >= grouped and (WINDOW in x.axes) >= windowed)
            and (self.each in (None, "", WINDOW) or _is_named(self.each or "", x.by))
            and picks.columns.keys() <= set(x.by)
        ]
        latest = _latest(result.breakdowns[0], least) if self.latest else None
        found = {
            x: [y for y in x.slices if _is_picked(y, picks) and latest in (None, y.window)]
            for x in wanted
        }
        if (picks.columns or picks.key is not None) and not self.each:
            # A group that is there as such is not also tested where it is crossed with others.
            fewest = min((len(x.by) for x in found if found[x]), default=0)
            return [found[x] for x in found if len(x.by) == fewest]
        return list(found.values())

    def _values(self, piece: Slice, picks: _Picks) -> Iterator[Failure]:
        """Each value of a slice that is tested, as the failure that it may be."""
        result, here = piece.breakdown.result, (piece.rows, piece.group, piece.window)
        if self.name == ROWS:
            yield Failure(piece.rows if piece.key else result.overall.rows, *here)
            return
        if self.name in result.drift:
            yield Failure(piece.drift[self.name], *here)
            return
        if self.name not in result.overall.values:
            return
        labels = result.overall.by_class.get(self.name, ())
        for rival in result.rivals if self.field else [0]:
            against = result.models[1 + rival] if self.field and result.compared else None
            if picks.against not in (None, against):
                continue
            row = piece.row(
                self.name, rival, None if self.field in (None, "difference") else result.level
            )
            found = row.get(_FIELDS[self.field]) if self.field else row.get("model", row["value"])
            for _, part, value in places(found, labels, whole=True):
                if picks.part is None or _starts_with(part, picks.part):
                    yield Failure(_number(value), *here, part, against)


def _number(value: Any) -> float:
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, int | float) else math.nan


def _is_named(text: str, columns: Sequence[str]) -> bool:
    return [*map(folded, text.split(","))] == [*map(folded, columns)]


def _latest(windows: Breakdown, least: int) -> Any:
    """The start of the longest window with the newest rows; those that slide after it are parts.

    A small one may have just begun, and so yields to the one before it.
    """
    if not windows.slices:
        return None
    count = View.of(windows.accumulator, windows=False).open_windows()
    newest = windows.slices[::-1][min(count, len(windows.slices)) - 1 :][:2]
    return next((x for x in newest if x.rows >= least), newest[0]).window


def _is_picked(piece: Slice, picks: _Picks) -> bool:
    group = piece.group if picks.columns or picks.key is not None else {}
    return (
        all(_spells(text, group[name]) for name, text in picks.columns.items())
        and (picks.key is None or _starts_with(tuple(group.values()), picks.key))
        and (picks.window is None or _is_start(piece.window, picks.window))
    )


def _is_start(window: Any, text: str) -> bool:
    if isinstance(window, int):
        return text == str(window)
    with suppress(ValueError):
        named = type(window).fromisoformat(text)
        return bool(named == (window if named.tzinfo else window.replace(tzinfo=None)))
    return False


def _spells(text: str, key: Any) -> bool:
    """As results write the key, or as a log may: 1.0 for 1, and True for true."""
    return key_text(key) == text or (key is not None and key == key_of(text, Spelling(frozenset())))


def _starts_with(key: tuple[Any, ...], text: str) -> bool:
    return any(
        len(parts) <= len(key) and all(map(_spells, parts, key))
        for parts in ([text], [part.strip() for part in text.split(",")])
    )
