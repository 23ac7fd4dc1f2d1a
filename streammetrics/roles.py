"""The roles of columns: what each holds, how it spreads over rows, and its flag.

A statistic may read further columns. Those hold one number a row, or a row of numbers.
"""

import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypedDict

Y_TRUE, Y_PRED, Y_SCORE, Y_LOGIT = "y_true", "y_pred", "y_score", "y_logit"
Y_LOWER, Y_UPPER, Y_NAIVE = "y_lower", "y_upper", "y_naive"
VALUES, X = "values", "X"
SAMPLE_WEIGHT, MASK, AGAINST = "sample_weight", "mask", "against"
GROUP, TIME, UNIT, QUERY = "group", "time", "unit", "query"
# The roles of the models of a comparison. Users give them all as `against`, by name.
RIVALS = (AGAINST, *(f"{AGAINST} {number}" for number in range(2, 17)))

Holds = Literal["labels", "numbers", "keys", "times"]


class Role(NamedTuple):
    """How the column of a role is read.

    holds: "labels" may be text or numbers. `against` holds what the first model's column does.
    spread: "lead" sets the shape of the rows; "classes" may have one more axis; "truth" is
        shaped as `y_true` is; "row" has one number a row;
        of a "key", one value may stand for the whole batch.
    several: whether more than one column of a file may fill it.
    """

    holds: Holds
    spread: Literal["lead", "classes", "truth", "row", "key"]
    flag: str | None
    help: str
    several: bool = True


ROLES = {
    Y_TRUE: Role("labels", "lead", "--true", "True values or labels."),
    Y_PRED: Role("labels", "classes", "--pred", "Predicted values, labels or clusters."),
    Y_SCORE: Role(
        "numbers",
        "classes",
        "--score",
        "Probabilities or scores: one column, one per class, or a list.",
    ),
    Y_LOGIT: Role("numbers", "classes", "--logit", "Logits, in the same forms."),
    Y_LOWER: Role("numbers", "truth", "--lower", "The lower ends of predicted intervals."),
    Y_UPPER: Role("numbers", "truth", "--upper", "Their upper ends."),
    Y_NAIVE: Role("numbers", "truth", "--naive", "Naive forecasts, which scale MASE."),
    VALUES: Role("numbers", "lead", "--values", "The column of means and quantiles.", False),
    X: Role("numbers", "lead", "--features", "Points, for cluster geometry with --pred."),
    SAMPLE_WEIGHT: Role("numbers", "row", "--weight", "Weights of the rows.", False),
    MASK: Role("numbers", "row", None, "Which rows count.", False),
    QUERY: Role("keys", "key", "--query", "Ids of queries, if each row is an item to rank."),
    GROUP: Role(
        "keys", "key", "--by", "Also give results for each value of these columns. Repeatable."
    ),
    TIME: Role("times", "key", "--time", "Timestamps or step numbers, for --window.", False),
    UNIT: Role(
        "keys", "key", "--unit", "Ids, such as of users, whose rows are resampled together."
    ),
    AGAINST: Role(
        "labels", "classes", "--against", "Another model's predictions, to compare. Repeatable."
    ),
}


class Columns(TypedDict, total=False):
    """The roles again, for type checkers, which cannot read the table."""

    y_true: Any
    y_pred: Any
    y_score: Any
    y_logit: Any
    y_lower: Any
    y_upper: Any
    y_naive: Any
    values: Any
    X: Any
    sample_weight: Any
    mask: Any
    query: Any
    group: Any
    time: Any
    unit: Any
    against: Any


def _spread_as(spread: str) -> tuple[str, ...]:
    return tuple(name for name, role in ROLES.items() if role.spread == spread)


def _holding(kind: Holds) -> frozenset[str]:
    return frozenset(name for name, role in ROLES.items() if role.holds == kind)


ROLE_FLAGS = {name: role.flag for name, role in ROLES.items() if role.flag}
LABEL_ROLES, KEY_ROLES = _holding("labels").union(RIVALS), _holding("keys")
LEADS, WITH_CLASSES, OF_ROWS, KEYS = map(_spread_as, ("lead", "classes", "row", "key"))
FORECASTS = _spread_as("truth")
PREDICTIONS = tuple(name for name in WITH_CLASSES if name != AGAINST)
WITH_CLASSES += RIVALS[1:]
SCORES = tuple(name for name in PREDICTIONS if ROLES[name].holds == "numbers")


def own_roles(roles: Iterable[str]) -> list[str]:
    """Those that a statistic has added."""
    return sorted(set(roles) - {*ROLES, *RIVALS})


def flag_of(role: str) -> str:
    return ROLE_FLAGS.get(AGAINST if role in RIVALS else role, f"--column {role}")


def holds(role: str, given: Collection[str] = ()) -> Holds:
    """What a role holds beside the `given` ones."""
    if role in RIVALS:
        return "numbers" if any(x in given for x in SCORES) else "labels"
    return ROLES[role].holds if role in ROLES else "numbers"


def folded(name: object) -> str:
    """A column's name without the differences that people do not see as such."""
    text = str(name)
    return (_remembered if len(text) < 100 else _folded)(text)


def _folded(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).replace("_", " ").replace("-", " ")
    return " ".join(words.strip("\ufeff#\"' \t").casefold().split())


_remembered = lru_cache(1 << 12)(_folded)
