"""Which columns to read for each role, and how to find them by name."""

import codecs
import difflib
import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from streammetrics.batch.settings import Settings

NUMERIC_ROLES = frozenset({"y_score", "y_logit", "sample_weight", "mask", "values", "X"})
KEY_ROLES = frozenset({"group", "unit"})
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "\\N"}
)
MOST_COLUMNS = 1 << 18

FieldPath = tuple[str, ...]
Holds = Literal["labels", "numbers", "keys", "times"]
"""Labels may be numbers too. Keys are told apart as they are written."""
_HOLDS: dict[str, Holds] = {
    **dict.fromkeys(NUMERIC_ROLES, "numbers"),
    **dict.fromkeys(KEY_ROLES, "keys"),
    "time": "times",
}


@dataclass(frozen=True)
class Request:
    """The columns of each role, the encoding of text, and the words for a missing value."""

    roles: Mapping[str, tuple[str, ...]]
    encoding: str = "utf-8"
    missing: frozenset[str] = MISSING

    @classmethod
    def of(
        cls, roles: Mapping[str, Any], encoding: str = "utf-8", settings: Iterable[Settings] = ()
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
            raise ValueError(f"{encoding!r} is not a known text encoding") from None
        return cls(named, codecs.lookup(encoding).name, MISSING - set(text_labels_of(settings)))

    @cached_property
    def names(self) -> list[str]:
        """Each column once."""
        return list(dict.fromkeys(name for names in self.roles.values() for name in names))

    @cached_property
    def holds(self) -> dict[str, Holds]:
        """What each column is read as. That is labels if its roles disagree."""
        found: dict[str, Holds] = {}
        for role, names in self.roles.items():
            kind = _HOLDS.get(role, "labels")
            found |= {name: kind if found.get(name, kind) == kind else "labels" for name in names}
        return found


def text_labels_of(settings: Iterable[Settings]) -> list[str]:
    """The labels that these settings name in text."""
    named = (x for s in settings for x in (*(s.labels or ()), s.pos_label, s.ignore_index))
    return [label for label in named if isinstance(label, str)]


def folded(name: object) -> str:
    """A column's name without the differences that people do not see as such."""
    text = str(name)
    return (_remembered if len(text) < 100 else _folded)(text)


def _folded(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).replace("_", " ").replace("-", " ")
    return " ".join(words.strip("\ufeff#\"' \t").casefold().split())


_remembered = lru_cache(1 << 12)(_folded)


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} columns")


def find_fields(names: Sequence[str], paths: Iterable[FieldPath]) -> dict[str, FieldPath]:
    """The path that each name stands for, whose parts it joins with dots."""
    listed = list(itertools.islice(paths, MOST_COLUMNS + 1))
    check_width(len(listed))
    positions = find_columns(names, [".".join(path) for path in listed])
    return {name: listed[i] for name, i in zip(names, positions, strict=True)}


def find_columns(names: Sequence[str], available: Sequence[Any]) -> list[int]:
    """Where each name is: as it is spelt, or else in another case or spacing."""
    exact: dict[Any, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for position, candidate in enumerate(available):
        exact.setdefault(candidate, []).append(position)
    for position, candidate in enumerate(() if exact.keys() >= set(names) else available):
        alike.setdefault(folded(candidate), []).append(position)
    positions = []
    for name in names:
        found = exact.get(name) or alike.get(folded(name), [])
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {name!r}; rename all but one")
        if not found:
            raise ValueError(f"there is no column {name!r}; {_suggestion(name, available)}")
        positions += found
    return positions


def _suggestion(name: str, available: Sequence[Any]) -> str:
    spelt, wanted = {folded(x): repr(str(x)[:60]) for x in available}, folded(name)
    near = difflib.get_close_matches(wanted, spelt) + [x for x in spelt if wanted in x]
    if near:
        return f"did you mean {' or '.join(spelt[x] for x in list(dict.fromkeys(near))[:4])}?"
    more = f" and {len(spelt) - 20:,} more" if len(spelt) > 20 else ""
    return f"the columns are {', '.join(list(spelt.values())[:20])}{more}"
