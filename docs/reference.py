"""Rewrite the table in metrics.md from the metrics themselves: `python docs/reference.py`."""

import dataclasses
import re
import sys
from pathlib import Path

import streammetrics as sm
from streammetrics.core.metric import BoundedMetric

PAGE = Path(__file__).with_name("metrics.md")
REQUIRED = {"n_features": 1, "min_precision": 0.9, "min_recall": 0.9, "metric": sm.F1()}


def row(kind: type[sm.Metric]) -> str:
    names = {field.name for field in dataclasses.fields(kind)}
    metric = kind(**{name: value for name, value in REQUIRED.items() if name in names})
    memory = {statistic.memory for statistic in metric.statistics()} - {"constant"}
    result = "approximate" if "histogram" in memory else "exact"
    result = "sampled" if hasattr(kind, "standard_error") else result
    cells = (
        f"`{kind.__name__}`",
        f"`{kind.name}`",
        ", ".join(f"`{name}`" for name in kind.sklearn),
        f"`{kind.torchmetrics}`" if kind.torchmetrics else "",
        {True: "higher", False: "lower", None: ""}[kind.higher_is_better],
        "bounded" if isinstance(metric, BoundedMetric) else result,
        ", ".join(sorted(memory)) or "constant",
    )
    return "| " + " | ".join(cells) + " |\n"


def page() -> str:
    exported = (getattr(sm, name) for name in sorted(sm.__all__, key=str.lower))
    metrics = [x for x in exported if isinstance(x, type) and issubclass(x, sm.Metric)]
    rows = "".join(row(kind) for kind in metrics if hasattr(kind, "formula"))
    table = re.compile(r"(\| Class \| Name \|.*\n.*\n)(\|.*\n)*")
    return table.sub(lambda found: found[1] + rows, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    if "--check" in sys.argv:
        stale = page() != PAGE.read_text(encoding="utf-8")
        sys.exit("the table is out of date; run python docs/reference.py" if stale else 0)
    PAGE.write_text(page(), encoding="utf-8")
