"""Results as JSON and CSV."""

import csv
import io
import json
import math
from typing import Any

from streammetrics.report.escaping import inert
from streammetrics.report.summary import Summary


def to_json(summary: Summary) -> str:
    """One line. JSON has no NaN or infinity, so those are null."""
    tree = {
        "rows": summary.rows,
        "skipped": summary.skipped,
        "metrics": summary.values,
        "bounds": summary.bounds,
    }
    if summary.by_class and summary.labels != list(range(len(summary.labels))):
        tree["labels"] = summary.labels
    if summary.partial:
        tree["partial"] = True
    return json.dumps(json_ready(tree), allow_nan=False) + "\n"


def json_ready(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_csv(summary: Summary) -> str:
    """One row for each single value. `key` and `subkey` give its place in a larger result."""
    facts = {"rows": summary.rows, "skipped": summary.skipped}
    facts |= {"partial": 1} if summary.partial else {}
    rows: list[tuple[Any, ...]] = [("metric", "value", "low", "high", "key", "subkey")]
    rows += [(name, count, None, None, None, None) for name, count in facts.items()]
    for name in summary.values:
        for key, *numbers in summary.entries(name):
            first, *rest = key or (None,)
            rows.append((name, *numbers, first, rest[0] if len(rest) == 1 else _joined(rest)))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()


def _joined(parts: list[Any]) -> str:
    return "/".join(map(str, parts))


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return inert(value)
    return None if value != value else value
