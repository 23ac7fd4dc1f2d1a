"""Which columns to read for each role, and how to find them by name."""

import codecs
import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from streammetrics.batch.settings import Settings
from streammetrics.errors import InputError
from streammetrics.roles import GROUP, folded, holds
from streammetrics.sources.dialect import Dialect

if TYPE_CHECKING:
    from streammetrics.sources.filters import Filter

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "\\N"}
)
MOST_COLUMNS = 1 << 18

FieldPath = tuple[str, ...]
Holds = Literal["labels", "numbers", "keys", "times", "text", "text keys"]
"""Labels may be numbers too, and keys whole numbers. Text stays as it is written."""
_AS_TEXT: dict[Holds, Holds] = {"labels": "text", "keys": "text keys"}


@dataclass(frozen=True)
class Request:
    """The columns of each role, the encoding of text, and the words for a missing value.

    The labels or keys of the roles in `text` are read as they are written. With `several` files,
    one may lack a column that another has. Only rows that pass each filter in `where` count.
    `partition` has the wanted values that the file at hand has for all its rows.
    The key columns in `cut` hold any numbers.
    """

    roles: Mapping[str, tuple[str, ...]]
    encoding: str = "utf-8"
    missing: frozenset[str] = MISSING
    dialect: Dialect = field(default_factory=Dialect)
    text: frozenset[str] = frozenset()
    several: bool = False
    where: tuple["Filter", ...] = ()
    partition: Mapping[str, str | None] = field(default_factory=dict)
    cut: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        roles: Mapping[str, Any],
        encoding: str = "utf-8",
        settings: Iterable[Settings] = (),
        dialect: Dialect | None = None,
    ) -> "Request":
        named = {}
        for role, names in roles.items():
            if names is not None:
                named[role] = tuple(names) if isinstance(names, list | tuple) else (names,)
                if not named[role] or not all(isinstance(x, str | int) for x in named[role]):
                    raise TypeError(f"{role} takes the name of a column, or a list of names")
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is not a known text encoding") from None
        missing = MISSING - set(text_labels_of(settings))
        return cls(named, codecs.lookup(encoding).name, missing, dialect or Dialect())

    @cached_property
    def with_roles(self) -> list[str]:
        """Each column of a role, once."""
        return list(dict.fromkeys(name for names in self.roles.values() for name in names))

    @cached_property
    def names(self) -> list[str]:
        """Each column to read, once."""
        return list(dict.fromkeys([*self.with_roles, *(test.name for test in self.where)]))

    @property
    def filters(self) -> str:
        """All of `where`, as a state records it."""
        return " and ".join(test.text for test in self.where)

    def unmet(self, lacking: Mapping[str, str]) -> dict[str, str]:
        """Of the errors for columns that a file lacks, those that its partition leaves."""
        return {name: error for name, error in lacking.items() if name not in self.partition}

    @cached_property
    def holds(self) -> dict[str, Holds]:
        """What each column is read as. That is labels if its roles disagree."""
        found: dict[str, Holds] = {}
        for role, names in self.roles.items():
            kind: Holds = holds(role, self.roles)
            if role in self.text or (kind == "keys" and self.dialect.text_keys):
                kind = _AS_TEXT.get(kind, kind)
            for name in names:
                own = "numbers" if role == GROUP and name in self.cut else kind
                both = {own, found.get(name, own)}
                textual = "text" in both and both <= {"text", "keys", "text keys"}
                found[name] = own if len(both) == 1 else "text" if textual else "labels"
        for test in self.where:
            if test.name not in self.with_roles:
                agreed = found.get(test.name, test.holds) == test.holds
                found[test.name] = test.holds if agreed else "text keys"
        return found


def text_labels_of(settings: Iterable[Settings]) -> list[str]:
    """The labels that these settings name in text."""
    named = (x for s in settings for x in (*(s.labels or ()), s.pos_label, s.ignore_index))
    return [label for label in named if isinstance(label, str)]


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"it has more than the limit of {MOST_COLUMNS:,} columns")


def find_fields(
    names: Sequence[str], paths: Iterable[FieldPath]
) -> tuple[dict[str, FieldPath], dict[str, str]]:
    """Like `find_present`, for the paths whose parts the names join with dots."""
    listed = list(itertools.islice(paths, MOST_COLUMNS + 1))
    check_width(len(listed))
    positions, lacking = find_present(names, [".".join(path) for path in listed])
    return {name: listed[i] for name, i in positions.items()}, lacking


def field_of(record: Any, path: Iterable[Any]) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, (dict, Mapping)) else None
    return record


def find_present(
    names: Sequence[str], available: Sequence[Any]
) -> tuple[dict[str, int], dict[str, str]]:
    """Where the names are, as spelt or else in another case or spacing; and errors for the rest."""
    exact: dict[Any, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for position, candidate in enumerate(available):
        exact.setdefault(candidate, []).append(position)
    for position, candidate in enumerate(() if exact.keys() >= set(names) else available):
        alike.setdefault(folded(candidate), []).append(position)
    positions, lacking = {}, dict[str, str]()
    for name in names:
        found = exact.get(name) or alike.get(folded(name), [])
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {name!r}", "rename all but one", name)
        if found:
            positions[name] = found[0]
        else:
            hint = f"; {_suggestion(name, available)}" if available and len(lacking) < 9 else ""
            lacking[name] = f"there is no column {name!r}{hint}"
    return positions, lacking


def lacking_in_both(
    one: dict[str, str] | None, other: dict[str, str] | None
) -> dict[str, str] | None:
    """The errors for the columns that neither of two sets of rows has. None stands for no rows."""
    if one is None or other is None:
        return other if one is None else one
    return {name: error for name, error in one.items() if name in other}


def refuse_lacking(lacking: Mapping[str, str]) -> None:
    for name, message in lacking.items():
        raise InputError(message, column=name)


def _suggestion(name: str, available: Sequence[Any]) -> str:
    spelt, wanted = {folded(x): repr(str(x)[:60]) for x in available}, folded(name)
    near = difflib.get_close_matches(wanted, spelt) + [x for x in spelt if wanted in x]
    if near:
        return f"did you mean {' or '.join(spelt[x] for x in list(dict.fromkeys(near))[:4])}?"
    more = f" and {len(spelt) - 20:,} more" if len(spelt) > 20 else ""
    return f"the columns are {', '.join(list(spelt.values())[:20])}{more}"
