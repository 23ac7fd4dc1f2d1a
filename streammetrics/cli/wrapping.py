"""Wrap the chosen metrics as the flags for slices, intervals and comparisons ask."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streammetrics.cli.messages import UsageError
from streammetrics.compose import Bootstrap, Collection, Compare, Grouped, Windowed
from streammetrics.compose.cuts import Edges, edges_of
from streammetrics.core.access import storages_of
from streammetrics.report.companions import companions, for_drift
from streammetrics.roles import AGAINST, GROUP, RIVALS, SAMPLE_WEIGHT, SCORES, Y_TRUE, folded
from streammetrics.sources.sample import Sample
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.contingency import Confusions, Contingency
from streammetrics.statistics.histogram import ScoreHistogram
from streammetrics.statistics.losses import SelfPairs
from streammetrics.statistics.matches import Matches

_SPELLING = ("tz", "day_first", "time_format")
_NEEDS = {
    "time": ("window",),
    **dict.fromkeys(("window", "step", "keep"), ("time",)),
    **dict.fromkeys(_SPELLING, ("time", "where")),
    **dict.fromkeys(("unit", "resamples", "seed"), ("interval", AGAINST)),
}
_COUNTS = (ClassCounts, Confusions, Contingency, Matches, SelfPairs)


class Parts(NamedTuple):
    """The columns of each breakdown and of each other model, and the edges of any that are cut."""

    by: list[list[str]]
    edges: dict[str, Edges]
    against: list[list[str]]

    @classmethod
    def of(cls, by: list[list[str]], cuts: Sequence[str], against: list[list[str]]) -> "Parts":
        """A column that is cut, and that no --by names, is a breakdown of its own."""
        edges: dict[str, Edges] = {}
        for text in cuts:
            name, _, numbers = map(str.strip, text.rpartition("="))
            try:
                found = edges_of([float(x) for x in numbers.split(",")] if name else ())
            except ValueError:
                raise UsageError(
                    f"write --cut as a column and ascending edges, as in age=18,30,65, not {text!r}"
                ) from None
            name = next((x for names in by for x in names if folded(x) == folded(name)), name)
            if name in edges:
                raise UsageError(f"--cut {name} is given twice; list all its edges at once")
            edges[name] = found
            by = by if any(name in names for names in by) else [*by, [name]]
        for flag, lists in (("--by", by), ("--against", against)):
            for names in lists:
                if not names:
                    raise UsageError(f"{flag} takes the name of one column")
                if len(set(names)) < len(names):
                    raise UsageError(f"{flag} names a column twice")
                if lists.count(names) > 1:
                    raise UsageError(f"{flag} {','.join(names)} is given twice; give it once")
        if len(against) > len(RIVALS):
            raise UsageError(f"--against may be given at most {len(RIVALS)} times")
        return cls(by, edges, against)

    @property
    def roles(self) -> dict[str, list[str]]:
        columns = list(dict.fromkeys(name for names in self.by for name in names))
        return ({GROUP: columns} if columns else {}) | dict(zip(RIVALS, self.against, strict=False))

    def compared(self, metric: Any) -> Any:
        """One other model has no name in the state, which so merges with any of its kind."""
        names = [", ".join(columns) for columns in self.against]
        return Compare(metric, against=names if len(names) > 1 else None) if names else metric

    def grouped(self, metric: Any) -> Any:
        if len(self.by) != 1:
            return Grouped(metric, by=self.by, edges=self.edges or None) if self.by else metric
        return Grouped(metric, edges=[*map(self.edges.get, self.by[0])] if self.edges else None)


def check_wrapping(options: Mapping[str, Any]) -> None:
    for name, others in _NEEDS.items():
        if options[name] is not None and all(options[other] in (None, ()) for other in others):
            flags = " or ".join(f"--{other}" for other in others)
            raise UsageError(f"--{name.replace('_', '-')} needs {flags}")


def wrapped(
    base: Collection,
    sample: Sample,
    parts: Parts,
    options: Mapping[str, Any],
    *,
    drawn: bool,
    drifting: bool,
) -> Any:
    """With `drawn` it also gets the members that a page needs, and with `drifting` drift's."""
    scores = sample.width(*SCORES)
    counted = (*_COUNTS, ScoreHistogram) if scores <= 2 and sample.width(Y_TRUE) < 2 else _COUNTS
    from_state = all(
        isinstance(s, counted) for storage in storages_of(base) for s in storage.stores
    )
    metric: Any = base
    if drawn:
        metric = Collection({**dict(base.items()), **companions(base, sample.roles, scores)})
    if drifting and (companion := for_drift(metric, sample.roles)):
        metric = Collection({**dict(metric.items()), **companion})
    resampling = {
        name: options[name] for name in ("resamples", "seed") if options[name] is not None
    }
    plain_rows = options[SAMPLE_WEIGHT] is None and options["unit"] is None
    if resampling or (options["interval"] and not (from_state and plain_rows)):
        metric = Bootstrap(metric, **resampling)
    metric = parts.compared(metric)
    if options["time"] is not None:
        size, step = (
            int(x) if x and x.isdecimal() else x for x in (options["window"], options["step"])
        )
        metric = Windowed(
            metric, size, step, options["keep"], **{name: options[name] for name in _SPELLING}
        )
    return parts.grouped(metric)
