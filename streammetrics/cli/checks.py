"""Tests of results, such as roc_auc>=0.9."""

import operator
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from streammetrics.cli.messages import UsageError
from streammetrics.report.slices import Slice, Sliced

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CHECK = re.compile(rf"\s*(.+?)\s*(?:\[(.*)\])?\s*({'|'.join(_COMPARISONS)})\s*({_NUMBER})\s*")
COUNTS = ("rows", "skipped")


class Check(NamedTuple):
    """`part` picks a class or field of a result, or the group of a single number.

    All values that are picked must pass.
    """

    text: str
    name: str
    part: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Check":
        if not (found := _CHECK.fullmatch(text)):
            raise UsageError(f"write --check in quotes, as in 'roc_auc>=0.9', not {text!r}")
        return cls(text.strip(), found[1].replace(" ", ""), found[2], found[3], float(found[4]))

    def require_among(self, metrics: Collection[str]) -> None:
        if self.name not in (*COUNTS, *metrics):
            raise UsageError(f"--check {self.text}: the metrics are {', '.join(metrics)}")

    def failure(self, result: Sliced) -> str | None:
        """Why it fails, if it does. An undefined value fails."""
        if not (values := self._values(result)):
            absent = f"the result has no {self.part!r}" if self.part else "the value is undefined"
            return f"check failed: {self.text}, but {absent}"
        for value in values:
            if not isinstance(value, int | float) or value != value:
                return f"check failed: {self.text}, but the value is undefined"
            if not _COMPARISONS[self.comparison](value, self.limit):
                return f"check failed: {self.text}, but the value is {value!r}"
        return None

    def _values(self, result: Sliced) -> list[Any]:
        summary = result.overall
        self.require_among(summary.values)
        overall = getattr(summary, self.name) if self.name in COUNTS else summary.values[self.name]
        if isinstance(overall, list | dict):
            entries = summary.entries(self.name)
            return [x for key, x, *_ in entries if self._picks(key)]
        if not self.part:
            return [overall]
        groups = [piece for piece in result.slices if piece.keys.keys() == {"group"}]
        if not groups or self.name == "skipped":
            hint = "; a class needs --average none, and a group needs --by" * (
                self.name not in COUNTS
            )
            raise UsageError(f"--check {self.text}: {self.name} is a single number{hint}")
        return [self._of(x) for x in groups if self._picks(x.keys["group"])]

    def _of(self, group: Slice) -> Any:
        return group.rows if self.name == "rows" else group.results.values[self.name]

    def _picks(self, key: Any) -> bool:
        parts = [*map(str, key if isinstance(key, tuple) else [key])]
        wanted = [part.strip() for part in self.part.split(",")] if self.part else []
        return parts[: len(wanted)] == wanted or parts[:1] == [self.part]
