"""Rewrite the tables in metrics.md from the metrics themselves: `python docs/reference.py`."""

import dataclasses
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import streammetrics as sm
from streammetrics.core.help import option_help
from streammetrics.core.metric import BoundedMetric

PAGE = Path(__file__).with_name("metrics.md")
REQUIRED = {"n_features": 1, "min_precision": 0.9, "min_recall": 0.9, "metric": sm.F1()}
REQUIRED["costs"] = [[0, 1], [1, 0]]


def metric_row(kind: type[sm.Metric]) -> tuple[str, ...]:
    names = {x.name for x in dataclasses.fields(kind) if x.default is dataclasses.MISSING}
    metric = kind(**{name: value for name, value in REQUIRED.items() if name in names})
    memory = {statistic.memory for statistic in metric.statistics()} - {"constant"}
    result = "approximate" if "histogram" in memory else "exact"
    result = "sampled" if hasattr(kind, "standard_error") else result
    return (
        f"`{kind.__name__}`",
        f"`{kind.name}`",
        ", ".join(f"`{name}`" for name in kind.sklearn),
        f"`{kind.torchmetrics}`" if kind.torchmetrics else "",
        {True: "higher", False: "lower", None: ""}[kind.higher_is_better],
        "bounded" if isinstance(metric, BoundedMetric) else result,
        ", ".join(sorted(memory)) or "constant",
    )


def option_rows(metrics: list[type[sm.Metric]]) -> list[tuple[str, ...]]:
    """A row for each meaning of each option, in the words of `help()`."""
    takers: dict[tuple[str, str], list[str]] = {}
    for kind in metrics:
        for option, text in option_help(kind).items():
            takers.setdefault((option, " ".join(text.split())), []).append(f"`{kind.__name__}`")
    return [
        (f"`{option}`", "all" if len(names) == len(metrics) else ", ".join(names), text)
        for (option, text), names in sorted(takers.items())
    ]


def with_table(text: str, heading: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = "".join("| " + " | ".join(x.replace("|", r"\|") for x in row) + " |\n" for row in rows)
    return re.sub(rf"(\| {heading} \|.*\n.*\n)(\|.*\n)*", lambda found: found[1] + lines, text)


def page() -> str:
    exported = (getattr(sm, name) for name in sorted(sm.__all__, key=str.lower))
    metrics = [x for x in exported if hasattr(x, "formula")]
    text = with_table(PAGE.read_text(encoding="utf-8"), "Class", map(metric_row, metrics))
    return with_table(text, "Option", option_rows(metrics))


if __name__ == "__main__":
    if "--check" in sys.argv:
        stale = page() != PAGE.read_text(encoding="utf-8")
        sys.exit("the tables are out of date; run python docs/reference.py" if stale else 0)
    PAGE.write_text(page(), encoding="utf-8")
