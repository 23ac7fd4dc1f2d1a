"""What checks have found."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from streammetrics.errors import count_of
from streammetrics.report.escaping import shortened
from streammetrics.report.readings import key_text

_MOST_NAMED = 5


class Failure(NamedTuple):
    """A value that fails a check, or is NaN.

    `group` has its key by column, and `window` its start; neither applies to all rows. `part` is
    its place within a result of several numbers, and `against` the other model of a difference.
    """

    value: float
    rows: int
    group: Mapping[str, Any]
    window: datetime | int | None = None
    part: tuple[Any, ...] = ()
    against: str | None = None

    @property
    def place(self) -> str:
        """In words, such as "for country=BR"; empty for the one result of all rows."""
        keys = ", ".join(f"{name}={shortened(key_text(x))}" for name, x in self.group.items())
        words = [
            self.part and f"at [{shortened(key_text(self.part))}]",
            self.against and f"against {self.against}",
            keys and f"for {keys}",
            self.window is not None and f"in the window {key_text(self.window)}",
        ]
        return " ".join(x for x in words if isinstance(x, str) and x)

    def __str__(self) -> str:
        value = repr(self.value) if self.value == self.value else "undefined"
        sliced = self.group or self.window is not None
        value = f"{self.value:.6g}" if sliced and "." in value else value
        return f"{value} {self.place}".strip() + f" ({count_of(self.rows, 'row')})" * bool(sliced)


class Outcome(NamedTuple):
    """`check` is as it was written. `failures` are the worst first, within each breakdown.

    `tested` counts values, and `spared` the slices that had too few rows. If nothing was left to
    test, `problem` says why.
    """

    check: str
    failures: Sequence[Failure] = ()
    tested: int = 0
    spared: int = 0
    problem: str | None = None

    @property
    def passed(self) -> bool:
        return not (self.failures or self.problem)

    def by_breakdown(self) -> list[list[Failure]]:
        alike: dict[Any, list[Failure]] = {}
        for failure in self.failures:
            alike.setdefault((*failure.group, failure.window is None), []).append(failure)
        return list(alike.values())

    def lines(self) -> Iterator[str]:
        """In words, with a line for each breakdown that fails."""
        if self.passed:
            yield f"check passed: {self.check}"
        if self.problem:
            yield f"check failed: {self.check}, but {self.problem}"
        for failures in self.by_breakdown():
            named = "; ".join(map(str, failures[:_MOST_NAMED]))
            more = f"; and {len(failures) - _MOST_NAMED:,} more" * (len(failures) > _MOST_NAMED)
            yield f"check failed: {self.check}, but the value is {named}{more}"
