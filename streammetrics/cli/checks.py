"""Tests of results, such as roc_auc>=0.9."""

import operator
import re
from typing import NamedTuple

from streammetrics.cli.messages import UsageError
from streammetrics.report.summary import Summary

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
    """`part` picks a class or field of the result. All values that are picked must pass."""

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

    def failure(self, summary: Summary) -> str | None:
        """Why it fails, if it does. An undefined value fails."""
        if self.name in COUNTS:
            values = [getattr(summary, self.name)]
        elif self.name in summary.values:
            wanted = [part.strip() for part in self.part.split(",")] if self.part else []
            entries = summary.entries(self.name)
            values = [x for key, x, *_ in entries if [*map(str, key[: len(wanted)])] == wanted]
        else:
            raise UsageError(f"--check {self.text}: the metrics are {', '.join(summary.values)}")
        for value in values or [None]:
            if not isinstance(value, int | float) or value != value:
                return f"check failed: {self.text}, but the value is undefined"
            if not _COMPARISONS[self.comparison](value, self.limit):
                return f"check failed: {self.text}, but the value is {value!r}"
        return None
