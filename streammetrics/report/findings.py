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
_CHANCES = 8  # So many times the index that chance gives is rare even among very many slices.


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


def _all(breakdown: Breakdown, less: int = 0) -> str:
    """Such as "3 slices by country"."""
    by = f" by {', '.join(breakdown.by)}" * (breakdown.by != (GROUP,))
    count = len(breakdown.slices) - less
    return count_of(count, "slice") + by if breakdown.by else count_of(count, "window")


def _some(pieces: Sequence[Slice]) -> str:
    """The place of a single slice, or else how many they are."""
    breakdown = pieces[0].breakdown
    if len(pieces) == 1:
        return _place(pieces[0], breakdown.result)
    return f"{len(pieces):,} of the {_all(breakdown)}"


def _largest(pieces: Sequence[Slice]) -> str:
    piece = max(pieces, key=lambda x: x.rows)
    rows, place = count_of(piece.rows, "row"), _place(piece, piece.breakdown.result)
    return f"The largest is {place}, with {rows}." if len(pieces) > 1 else f"It has {rows}."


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
    where = "at least " * worse.more + _some([piece for piece, _ in worse.slices])
    if count == 1:
        values = f"{number_text(value)}, on {count_of(first.rows, 'row')}"
    else:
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
    for pieces in filter(None, (x.undefined for x in verdict.breakdowns)):
        yield Finding("plain", f"There is no {verdict.name} in {_some(pieces)}.", _largest(pieces))
    even = [
        _all(x.breakdown, len(x.undefined))
        for x in verdict.breakdowns
        if not x.slices and len(x.breakdown.slices) - len(x.undefined) > 1
    ]
    if even:
        alone = not any(x.slices or x.undefined for x in verdict.breakdowns)
        detail = f"None of the {' or '.join(even)} has a worse {verdict.name} than chance allows."
        yield Finding("good", f"Nothing {'else ' * (not alone)}stands out.", detail)


def _has_moved(piece: Slice) -> bool:
    measures, chance = piece.breakdown.drift(piece)
    return measures["psi"] >= _MOVED + _CHANCES * chance


def _of_drift_in(breakdown: Breakdown, *, overall: bool) -> Iterator[Finding]:
    """With `overall`, all rows together have drifted."""
    found = sorted(filter(_has_moved, breakdown.slices), key=lambda x: -x.drift["psi"])
    if found and not (overall and len(found) == len(breakdown.slices)):
        named = _listed([_in(x.drift["psi"], x) for x in found[:_MOST_NAMED]], len(found))
        named = named if len(found) > 1 else number_text(found[0].drift["psi"])
        yield Finding("bad", f"Predictions have drifted in {_some(found)}.", f"The psi is {named}.")
    if new := [x for x in breakdown.slices if x.rows and math.isnan(x.drift["psi"])]:
        yield Finding("plain", f"The baseline has no rows of {_some(new)}.", _largest(new))


def _of_drift(result: Sliced) -> Iterator[Finding]:
    if math.isnan(psi := result.drift["psi"]):
        return
    figures = ", ".join(f"{name} {number_text(x)}" for name, x in result.drift.items())
    scale = f"A psi from {_MOVED} is a shift, and from {_MOVED_FAR} a large one."
    detail = f"Over all rows: {figures}. {scale}"
    if moved := _has_moved(result.whole):
        far = "far " * (psi >= _MOVED_FAR)
        yield Finding("bad", f"Predictions have drifted {far}from the baseline.", detail)
    matched = [x for x in result.single_breakdowns if not x.is_unmatched]
    local = [finding for x in matched for finding in _of_drift_in(x, overall=moved)]
    if others := [", ".join(x.by) for x in result.single_breakdowns if x.is_unmatched]:
        reason = "The baseline has no such groups, so their psi is against all its rows."
        local.append(Finding("plain", f"Drift by {' or '.join(others)} is not known.", reason))
    yield from local
    if moved or any(x.tone == "bad" for x in local):
        return
    if psi < _MOVED:
        claim = f"Predictions{' as a whole' * bool(local)} have not drifted from the baseline."
        yield Finding("good", claim, detail)
    else:
        yield Finding("plain", "There are too few rows to tell drift from chance.", detail)


def _of_comparison(result: Sliced, rival: int, name: str, level: float) -> Finding:
    ours, theirs = result.models[0], result.models[1 + rival]
    row = result.whole.row(name, rival, level)
    values = f"Its {name} is {number_text(row['model'])} against {number_text(row['against'])}"
    p_value, higher_wins = row["p_value"], result.members[name].higher_is_better
    if p_value * len(result.rivals) < 1 - level:
        detail = f"{values}, a wider gap than chance allows (p-value {p_text(p_value)})."
        if higher_wins is None:
            return Finding("plain", f"{ours} differs from {theirs}.", detail)
        if (row["value"] > 0) == higher_wins:
            return Finding("good", f"{ours} beats {theirs}.", detail)
        return Finding("bad", f"{ours} loses to {theirs}.", detail)
    doubt = f"chance could explain that (p-value {p_text(p_value)})"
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
