"""Wrap the chosen metrics as the flags for slices, intervals and comparisons ask."""

from collections.abc import Mapping
from typing import Any

from streammetrics.cli.messages import UsageError
from streammetrics.compose import Bootstrap, Collection, Compare, Grouped, Windowed
from streammetrics.core.access import storages_of
from streammetrics.report.companions import companions
from streammetrics.roles import AGAINST, SAMPLE_WEIGHT, SCORES, Y_TRUE
from streammetrics.sources.sample import Sample
from streammetrics.statistics.class_counts import ClassCounts
from streammetrics.statistics.contingency import Confusions, Contingency
from streammetrics.statistics.histogram import ScoreHistogram
from streammetrics.statistics.losses import SelfPairs

_SPELLING = ("tz", "day_first", "time_format")
_NEEDS = {
    "time": ("window",),
    **dict.fromkeys(("window", "step", "keep"), ("time",)),
    **dict.fromkeys(_SPELLING, ("time", "where")),
    **dict.fromkeys(("unit", "resamples", "seed"), ("interval", AGAINST)),
}
_COUNTS = (ClassCounts, Confusions, Contingency, SelfPairs)


def check_wrapping(options: Mapping[str, Any]) -> None:
    for name, others in _NEEDS.items():
        if options[name] is not None and all(options[other] in (None, ()) for other in others):
            flags = " or ".join(f"--{other}" for other in others)
            raise UsageError(f"--{name.replace('_', '-')} needs {flags}")


def wrapped(base: Collection, sample: Sample, options: Mapping[str, Any], *, drawn: bool) -> Any:
    """With `drawn`, it also gets the members that a page needs."""
    scores = sample.width(*SCORES)
    counted = (*_COUNTS, ScoreHistogram) if scores <= 2 and sample.width(Y_TRUE) < 2 else _COUNTS
    from_state = all(
        isinstance(s, counted) for storage in storages_of(base) for s in storage.stores
    )
    metric: Any = base
    if drawn:
        metric = Collection({**dict(base.items()), **companions(base, sample.roles, scores)})
    resampling = {
        name: options[name] for name in ("resamples", "seed") if options[name] is not None
    }
    plain_rows = options[SAMPLE_WEIGHT] is None and options["unit"] is None
    if resampling or (options["interval"] and not (from_state and plain_rows)):
        metric = Bootstrap(metric, **resampling)
    if options[AGAINST] is not None:
        metric = Compare(metric)
    if options["time"] is not None:
        size, step = (
            int(x) if x and x.isdecimal() else x for x in (options["window"], options["step"])
        )
        metric = Windowed(
            metric, size, step, options["keep"], **{name: options[name] for name in _SPELLING}
        )
    return metric if options["group"] is None else Grouped(metric)
