"""Where a result came from: what was read, and what the command line settled about it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streammetrics.batch.labels import Label
from streammetrics.core.state import UNFILTERED, joined_filters
from streammetrics.errors import count_of
from streammetrics.roles import AGAINST, SCORES, Y_PRED
from streammetrics.sources.names import markers_last, some_of

_MOST_KEPT = 100
_MOST_SHOWN = 3


@dataclass(frozen=True)
class Origin:
    """What is None or empty is not known, or does not apply.

    `positive` is the class that a single score is about, and `columns` has those of each role.
    `passed_over` counts what was left out, by a singular noun such as "repeated header" or "file".
    `files_passed_over` has the first such files, with reasons. `gaps` say where rows may be gone.
    `where` has the filters that chose the rows: one entry, or one for each unlike state of a merge.
    """

    task: str | None = None
    positive: Label | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    files: int | None = None
    passed_over: Mapping[str, int] = field(default_factory=dict)
    files_passed_over: Mapping[str, str] = field(default_factory=dict)
    gaps: Sequence[str] = ()
    where: Sequence[str] = ()

    @classmethod
    def of(cls, tree: Mapping[str, Any]) -> "Origin":
        """From what `tree` gave, but for the task and the class, which a metric tells itself."""
        return cls(
            columns={str(role): [*map(str, x)] for role, x in tree.get("columns", {}).items()},
            files=None if tree.get("files") is None else int(tree["files"]),
            passed_over={str(noun): int(n) for noun, n in tree.get("passed_over", {}).items()},
            files_passed_over={
                str(k): str(x) for k, x in tree.get("files_passed_over", {}).items()
            },
            gaps=[*map(str, tree.get("gaps", ()))],
            where=[*map(str, tree.get("where", ()))],
        )

    def tree(self) -> dict[str, Any]:
        return dict(vars(self))

    def passing_over(self, files: Mapping[str, str]) -> "Origin":
        passed = {"file": len(files)}
        return self + Origin(files=0, passed_over=passed, files_passed_over=files, where=self.where)

    def __add__(self, other: "Origin") -> "Origin":
        named = markers_last({**self.files_passed_over, **other.files_passed_over})
        return replace(
            self,
            columns=self.columns or other.columns,
            files=None if self.files is None or other.files is None else self.files + other.files,
            passed_over=Counter(self.passed_over) + Counter(other.passed_over),
            files_passed_over=dict(named[:_MOST_KEPT]),
            gaps=[*self.gaps, *other.gaps][-_MOST_KEPT:],
            where=joined_filters(self.where or [UNFILTERED], other.where or [UNFILTERED]),
        )

    @property
    def models(self) -> tuple[str, str]:
        """The names of the two models of a comparison."""
        role = next((x for x in (*SCORES, Y_PRED) if x in self.columns), "")
        ours, theirs = (self.name_of(x) for x in (role, AGAINST))
        return (ours, theirs) if ours and theirs and ours != theirs else ("model", "against")

    def name_of(self, role: str) -> str:
        return ", ".join(self.columns.get(role, ()))

    def line(self) -> str:
        parts = [self.task] if self.task else []
        if self.positive is not None:
            parts.append(f"positive class {self.positive!r}")
        if self.where:
            more = f" | {len(self.where) - _MOST_SHOWN:,} more" * (len(self.where) > _MOST_SHOWN)
            parts.append(f"where {' | '.join(self.where[:_MOST_SHOWN])}{more}")
        if self.files is not None:
            parts.append(f"{count_of(self.files, 'file')} read")
        return "; ".join(filter(None, [*parts, self.left_out()]))

    def left_out(self) -> str:
        """The end of the line."""
        passed = [count_of(n, noun) for noun, n in self.passed_over.items() if noun != "file"]
        if self.files_passed_over:
            passed.append(some_of(self.files_passed_over, self.passed_over.get("file")))
        parts = [f"passed over {', '.join(passed)}"] * bool(passed)
        if self.gaps:
            more = f" (and {count_of(len(self.gaps) - 1, 'earlier gap')})" * (len(self.gaps) > 1)
            parts.append(f"rows may be gone: {self.gaps[-1]}{more}")
        return "; ".join(parts)
