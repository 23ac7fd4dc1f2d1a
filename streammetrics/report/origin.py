"""Where a result came from: what was read, and what the command line settled about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streammetrics.batch.labels import Label


@dataclass(frozen=True)
class Origin:
    """What is None or empty is not known, or does not apply.

    `positive` is the class that a single score is about. `passed_over` counts what was left out
    within files, by a singular noun such as "repeated header".
    """

    task: str | None = None
    positive: Label | None = None
    files: int | None = None
    passed_over: Mapping[str, int] = field(default_factory=dict)

    def line(self) -> str:
        parts = [self.task] if self.task else []
        if self.positive is not None:
            parts.append(f"positive class {self.positive!r}")
        if self.files is not None:
            parts.append(f"{_counted('file', self.files)} read")
        if passed := [_counted(*entry) for entry in self.passed_over.items()]:
            parts.append(f"passed over {', '.join(passed)}")
        return "; ".join(parts)

    def tree(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "positive": self.positive,
            "files": self.files,
            "passed_over": dict(self.passed_over),
        }


def _counted(noun: str, count: int) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
