"""Labels and keys that look like numbers in some logs, and turn out to be text in others."""

from collections.abc import Iterable
from typing import Any

from streammetrics.batch.batch import CLASSES
from streammetrics.batch.labels import code_of
from streammetrics.compose.access import facts_of, members_of, respell_keys
from streammetrics.compose.collection import Collection
from streammetrics.compose.keyed import MOST_COLUMNS
from streammetrics.core.access import A, empty_like, signature_of, storages_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.errors import InputError, worded
from streammetrics.roles import Y_PRED, Y_TRUE, X
from streammetrics.sources.cells import Spelling, Value, key_of, literal_of
from streammetrics.sources.columns import ParsedColumn

# Among the roles that are text: their cells are not read as numbers first.
AS_WRITTEN = "as written"
_BOTH = {"numbers", "text"}


def takes_any_labels(metric: Accumulator, roles: Iterable[str]) -> bool:
    """Whether a metric that is given these roles would take text as well as numbers for labels."""
    if any(CLASSES in storage.seen.form for storage in storages_of(metric)):
        return False
    row = {Y_TRUE: ["a", "b", "c"], Y_PRED: ["a", "b", "c"], X: [[0.0], [1.0], [2.0]]}
    given = {role: row.get(role, [1.0] * 3) for role in roles}
    base = Collection({name: empty_like(x) for name, x in members_of(metric).items()})
    try:
        base.update(**{role: given[role] for role in given.keys() & signature_of(base).roles})
    except ValueError:
        return False
    return True


def have_mixed_labels(*metrics: Accumulator) -> bool:
    """Whether the classes, or the clusters, of these are numbers and text."""
    seen = [storage.seen for metric in metrics for storage in storages_of(metric)]
    return any(
        len({type(label) for vocabulary in side for label in vocabulary.labels()}) > 1
        for side in ([x.classes for x in seen], [x.clusters for x in seen])
    )


def check_spellings(metric: Accumulator) -> None:
    """Refuse text labels such as 7 and 007, which would be one label if all were numbers."""
    for storage in storages_of(metric):
        for vocabulary in (storage.seen.classes, storage.seen.clusters):
            found: dict[Value, str] = {}
            for text in sorted(vocabulary.texts):
                other = found.setdefault(literal_of(text), text)
                if other != text:
                    raise InputError(
                        f"{other!r} and {text!r} may be one label or two",
                        worded(
                            "set {text_labels=True} to keep them apart, or name each label once "
                            "with {labels=}"
                        ),
                    )


def _key_kinds(metric: Accumulator) -> list[str | None]:
    """What each column of keys has held so far."""
    kinds = facts_of(metric).kinds
    return [kinds.get(f"group column {position}") for position in range(MOST_COLUMNS)]


def mixed_keys(metric: Accumulator, columns: Iterable[ParsedColumn]) -> set[str]:
    """Which of these columns of keys would give `metric` numbers and text, as in "group 0"."""
    kinds: dict[type, str] = {int: "numbers", str: "text"}
    return {
        f"group {position}"
        for position, (known, cells) in enumerate(zip(_key_kinds(metric), columns, strict=False))
        if {known, *map(kinds.get, map(type, cells.values()))} >= _BOTH
    }


def spell_keys(metric: Accumulator, mixed: Iterable[str]) -> None:
    """Turn the columns of keys that `mixed_keys` named into text.

    Nothing is lost, since a key is read as a number only where that text would mean the same.
    """
    for position, kind in enumerate(_key_kinds(metric)):
        if kind == "numbers" and f"group {position}" in mixed:
            respell_keys(metric, position)


def merge_logs(total: A, other: A, *, any_columns: bool = False) -> A:
    """Merge as if the logs were one: a column of keys that is text in either becomes so in both."""
    for position, kinds in enumerate(zip(_key_kinds(total), _key_kinds(other), strict=True)):
        if set(kinds) == _BOTH:
            respell_keys((total, other)[kinds.index("numbers")], position)
    return total.merge(other, any_columns=any_columns)


def migrate_keys(old: Accumulator, new: Accumulator | None = None) -> None:
    """Spell keys as logs are read now: 0.3.0 kept 1.0 and True as written.

    Those that a `new` state has too are left alone, since it was asked to keep them.
    """
    names = {} if new is None else facts_of(new).names

    def spell(key: Any) -> str:
        read = None if code_of(key) in names else key_of(key, Spelling())
        return str(read) if isinstance(read, int) or read in ("true", "false") else str(key)

    for position, kind in enumerate(_key_kinds(old)):
        if kind == "text":
            respell_keys(old, position, spell)
