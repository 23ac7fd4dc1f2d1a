"""Results as JSON and CSV."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from streammetrics.report.escaping import inert
from streammetrics.report.summary import Summary, plain


def to_tree(summary: Summary) -> dict[str, Any]:
    """What `json_line` prints of a summary."""
    tree = {
        "rows": summary.rows,
        "skipped": summary.skipped,
        "metrics": summary.values,
        "bounds": summary.bounds,
    }
    if summary.by_class and summary.labels != list(range(len(summary.labels))):
        tree["labels"] = summary.labels
    if own := {name: x for name, x in summary.by_class.items() if x != summary.labels}:
        tree["classes"] = own
    if summary.partial:
        tree["partial"] = True
    return tree


def json_line(tree: Any) -> str:
    """JSON has no NaN or infinity, so those are null."""
    return json.dumps(plain(tree, finite=True), allow_nan=False) + "\n"


def to_csv(summary: Summary) -> str:
    """One row for each single value. `key` and `subkey` give its place in a larger result."""
    facts = {"rows": summary.rows, "skipped": summary.skipped}
    facts |= {"partial": 1} if summary.partial else {}
    rows: list[tuple[Any, ...]] = [("metric", "value", "low", "high", "key", "subkey")]
    rows += [(name, count, None, None, None, None) for name, count in facts.items()]
    for name in summary.values:
        for key, *numbers in summary.entries(name):
            first, *rest = key or (None,)
            rows.append(
                (name, *numbers, first, rest[0] if len(rest) == 1 else "/".join(map(str, rest)))
            )
    return csv_lines(rows)


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    """Rows in which no text is a formula, and undefined values are empty."""

    def cell(value: Any) -> Any:
        return inert(value) if isinstance(value, str) else None if value != value else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()
