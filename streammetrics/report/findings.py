"""What a reader should know first, in plain sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from streammetrics.errors import count_of
from streammetrics.report.chance import Verdict, Worse
from streammetrics.report.escaping import shortened
from streammetrics.report.outcomes import Failure
from streammetrics.report.readings import key_text, number_text
from streammetrics.report.slices import Breakdown, Slice, Sliced
from streammetrics.roles import GROUP

_MOST_NAMED = 3
_MOVED, _MOVED_FAR = 0.1, 0.25  # The customary limits of the population stability index.


class Finding(NamedTuple):
    """A claim, and the figures behind it."""

    tone: Literal["bad", "good", "plain"]
    claim: str
    detail: str = ""


def _place(piece: Slice | Failure, result: Sliced) -> str:
    """Such as "country BR"."""
    words = [f"{name} {shortened(key_text(key))}" for name, key in piece.group.items()]
    if piece.window is not None:
        words.append(f"the window of {key_text(piece.window, hours=result.has_hours)}")
    return ", ".join(words)


def _in(value: float, piece: Slice) -> str:
    return f"{number_text(value)} in {_place(piece, piece.breakdown.result)}"


def _listed(items: Sequence[str], count: int) -> str:
    """The first few of so many."""
    more = f"; and {count - _MOST_NAMED:,} more" * (count > _MOST_NAMED)
    return "; ".join(items[:_MOST_NAMED]) + more


def _all(breakdown: Breakdown) -> str:
    """Such as "3 slices by country"."""
    by, count = f" by {', '.join(breakdown.by)}" * (breakdown.by != (GROUP,)), len(breakdown.slices)
    return count_of(count, "slice") + by if breakdown.by else count_of(count, "window")


def _share(count: int, breakdown: Breakdown) -> str:
    return f"{count:,} of the {_all(breakdown)}"


def _failure(failure: Failure, result: Sliced) -> str:
    value, place = failure.value, _place(failure, result)
    words = [
        number_text(value) if isinstance(value, float) else f"{value:,}",
        f"at {shortened(key_text(failure.part))}" * bool(failure.part),
        f"against {failure.against}" * bool(failure.against),
        f"in {place}" * bool(place),
    ]
    return " ".join(filter(None, words))


def _of_checks(result: Sliced) -> Iterator[Finding]:
    for outcome in (x for x in result.outcomes if not x.passed):
        values = "; ".join(
            _listed([_failure(x, result) for x in alike[:_MOST_NAMED]], len(alike))
            for alike in outcome.by_breakdown()
        )
        detail = f"The value is {values}." if values else f"It has no result, as {outcome.problem}."
        yield Finding("bad", f"The check {outcome.check} failed.", detail)
    if passed := [x.check for x in result.outcomes if x.passed]:
        count = len(passed)
        yield Finding("good", f"{count_of(count, 'check')} passed:", f"{_listed(passed, count)}.")


def _of_worse(worse: Worse, name: str) -> Finding:
    (first, value), count = worse.slices[0], len(worse.slices)
    if count == 1:
        where = _place(first, worse.breakdown.result)
        values = f"{number_text(value)}, on {count_of(first.rows, 'row')}"
    else:
        where = "at least " * worse.more + _share(count, worse.breakdown)
        values = _listed([_in(x, piece) for piece, x in worse.slices[:_MOST_NAMED]], count)
    detail = f"Its {name} is {values}. The others average {number_text(worse.others)}."
    return Finding("bad", f"The model does worse in {where}.", detail)


def _of_slices(result: Sliced, verdict: Verdict | None) -> Iterator[Finding]:
    if verdict is None:
        aimed = result.lead and result.members[result.lead].higher_is_better is not None
        if aimed and any(len(x.slices) > 1 for x in result.single_breakdowns):
            remedy = "These metrics need --interval, or Bootstrap, to tell a gap from chance."
            yield Finding("plain", "Slices and windows were not tested.", remedy)
        return
    yield from (_of_worse(x, verdict.name) for x in verdict.breakdowns if x.slices)
    if even := [x.breakdown for x in verdict.breakdowns if not x.slices]:
        kinds = " or ".join(map(_all, even))
        detail = f"None of the {kinds} has a worse {verdict.name} than chance allows."
        alone = len(even) == len(verdict.breakdowns)
        yield Finding("good", f"Nothing {'else ' * (not alone)}stands out.", detail)


def _of_drift(result: Sliced) -> Iterator[Finding]:
    if math.isnan(psi := result.drift["psi"]):
        return
    bins = max(10, len(result.overall.labels) * ("jensen_shannon" in result.drift))

    def has_moved(piece: Slice) -> bool:
        # Two samples of one distribution differ by a chi-squared of about `bins`, over rows / 2.
        return bool(piece.rows and piece.drift["psi"] >= _MOVED + 8 * bins / piece.rows)

    figures = ", ".join(f"{name} {number_text(x)}" for name, x in result.drift.items())
    scale = f"A psi from {_MOVED} is a shift, and from {_MOVED_FAR} a large one."
    detail = f"Over all rows: {figures}. {scale}"
    if moved := has_moved(result.whole):
        far = "far " * (psi >= _MOVED_FAR)
        yield Finding("bad", f"Predictions have drifted {far}from the baseline.", detail)
    for breakdown in result.single_breakdowns:
        found = sorted(filter(has_moved, breakdown.slices), key=lambda x: -x.drift["psi"])
        if found and len(found) < len(breakdown.slices):
            named = _listed([_in(x.drift["psi"], x) for x in found[:_MOST_NAMED]], len(found))
            where = _share(len(found), breakdown) if len(found) > 1 else _place(found[0], result)
            yield Finding("bad", f"Predictions have drifted in {where}.", f"The psi is {named}.")
            moved = True
    if not moved and psi < _MOVED:
        yield Finding("good", "Predictions have not drifted from the baseline.", detail)
    elif not moved:
        yield Finding("plain", "There are too few rows to tell drift from chance.", detail)


def _of_comparison(result: Sliced, rival: int, name: str, level: float) -> Finding:
    ours, theirs = result.models[0], result.models[1 + rival]
    row = result.whole.row(name, rival, level)
    values = f"Its {name} is {number_text(row['model'])} against {number_text(row['against'])}"
    p_value, higher_wins = row["p_value"], result.members[name].higher_is_better
    if p_value * len(result.rivals) < 1 - level:
        detail = f"{values}, a wider gap than chance allows (p {p_text(p_value)})."
        if higher_wins is None:
            return Finding("plain", f"{ours} differs from {theirs}.", detail)
        if (row["value"] > 0) == higher_wins:
            return Finding("good", f"{ours} beats {theirs}.", detail)
        return Finding("bad", f"{ours} loses to {theirs}.", detail)
    doubt = f"chance could explain that (p {p_text(p_value)})"
    detail = f"{values}, and {'the rows are too few to tell' if math.isnan(p_value) else doubt}."
    return Finding("plain", f"{ours} is not clearly better or worse than {theirs}.", detail)


def p_text(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"= {p_value:.2g}"


def findings_of(result: Sliced, verdict: Verdict | None, level: float) -> list[Finding]:
    """Bad news first."""
    found = [*_of_checks(result)]
    if result.overall.rows:
        if result.compared and result.lead:
            found += [_of_comparison(result, x, result.lead, level) for x in result.rivals]
        found += _of_slices(result, verdict)
        found += _of_drift(result) if result.baseline else ()
    return sorted(found, key=lambda finding: finding.tone != "bad")
