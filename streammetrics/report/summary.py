"""An accumulator's results as plain values, ready for any format."""

import itertools
import math
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streammetrics.batch.labels import Label
from streammetrics.core.access import entry_names_of, settings_of
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import BoundedMetric
from streammetrics.core.results import places
from streammetrics.core.undefined import UndefinedMetricWarning
from streammetrics.errors import message_of
from streammetrics.metrics import ConfusionMatrix
from streammetrics.report.readings import COMPANION

MOST_CLASSES = 2000  # In a confusion matrix, which is quadratic in them.

Key = tuple[Label, ...]


@dataclass
class Summary:
    """`values` and `bounds` hold only numbers, text, lists and dicts; `results` are as computed.

    `by_class` has the classes of each result that has axes of them, and `confusions` names the
    matrices among those. `notes` say what was undefined, and why.
    """

    rows: int
    skipped: int
    labels: list[Label]
    values: dict[str, Any] = field(default_factory=dict)
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    averages: dict[str, str] = field(default_factory=dict)
    by_class: dict[str, list[Label]] = field(default_factory=dict)
    confusions: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    partial: bool = False
    results: dict[str, Any] = field(default_factory=dict)

    def entries(self, name: str) -> Iterator[tuple[Key, Any, Any, Any]]:
        """Each single value of a result: its place in that, itself, and its bounds or None."""
        labels = self.by_class.get(name, ())
        values, low, high = (
            {key: value for _, key, value in places(result, labels, whole=True)}
            for result in (self.values[name], *self.bounds.get(name, ({}, {})))
        )
        for key, value in values.items():
            yield key, value, low.get(key), high.get(key)


def summarise(accumulator: Accumulator, *, partial: bool = False) -> Summary:
    labels = settings_of(accumulator).named(getattr(accumulator, "labels", []))
    summary = Summary(accumulator.rows, accumulator.skipped, labels, partial=partial)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UndefinedMetricWarning)
        for name, metric in leaves(accumulator):
            if not name.startswith(COMPANION):
                _add(summary, name, metric)
    summary.notes += dict.fromkeys(message_of(warning.message) for warning in caught)
    summary.notes += itertools.islice(_lookalikes(labels), 3)
    return summary


def _lookalikes(labels: Sequence[Label]) -> Iterator[str]:
    first: dict[str, Label] = {}
    for label in labels:
        if isinstance(label, str):
            bare = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if first.setdefault(bare, label) != label:
                yield f"the labels {first[bare]!r} and {label!r} look alike, but count as two"


def _add(summary: Summary, name: str, metric: Any) -> None:
    if isinstance(metric, ConfusionMatrix):
        if len(summary.labels) > MOST_CLASSES:
            summary.notes.append(f"{name} is left out: there are over {MOST_CLASSES:,} classes")
            return
        summary.confusions.add(name)
    summary.results[name] = metric.compute()
    summary.values[name] = plain(summary.results[name])
    if isinstance(metric, BoundedMetric):
        low, high = metric.bounds()
        summary.bounds[name] = plain(low), plain(high)
    average = getattr(metric, "average", "")
    if name in summary.confusions or (average is None and summary.labels):
        summary.by_class[name] = entry_names_of(metric)
    if average == "binary":
        (x,) = settings_of(metric).named([settings_of(metric).positive])
        summary.averages[name] = f"class {x}" if isinstance(x, int) else x
    elif average and getattr(metric, "classes", None):
        summary.averages[name] = f"{average} of {', '.join(map(str, entry_names_of(metric)))}"
    elif average and (len(summary.labels) > 2 or type(metric).average == "binary"):
        summary.averages[name] = average


def plain(value: Any, finite: bool = False) -> Any:
    """Arrays as lists, and named tuples as dicts. With `finite`, NaN and infinity are None."""
    if type(value) is float:
        return None if finite and not math.isfinite(value) else value
    if type(value) in (int, str):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, (dict, Mapping)):
        return {
            key if isinstance(key, (str, int)) else str(key): plain(item, finite)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item, finite) for item in value]
    if not hasattr(value, "tolist"):
        return value
    return plain(value.tolist(), finite) if finite else value.tolist()
