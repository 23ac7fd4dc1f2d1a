"""Settle which classes the scores are about, or refuse and name the flag that does."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from streammetrics.batch.labels import Label, as_label
from streammetrics.batch.scores import slack_for
from streammetrics.batch.settings import Settings
from streammetrics.cli.messages import UsageError
from streammetrics.cli.names import (
    looks_reversed,
    scored_class,
    stated_class,
    stems,
    usual_pairs,
    words,
)
from streammetrics.roles import RIVALS, ROLE_FLAGS, Y_LOGIT, Y_PRED, Y_SCORE, Y_TRUE
from streammetrics.sources.cells import literal_of
from streammetrics.sources.sample import Sample

_RARE = 0.01


def score_role(sample: Sample) -> str:
    return Y_LOGIT if Y_LOGIT in sample.roles else Y_SCORE


def sums_to_one(sample: Sample) -> Any:
    """Flags for the first rows whose scores could be the probabilities of all classes."""
    slack = slack_for(sample.width(Y_SCORE))
    with np.errstate(invalid="ignore", over="ignore"):
        return abs(sample.table(Y_SCORE).sum(axis=1) - 1) <= slack


def usual_positive(labels: Sequence[Label]) -> dict[str, Any]:
    """The option that makes yes, or the like, the positive one of two classes in any order."""
    pairs = usual_pairs(labels) if len(labels) == 2 else []
    return _positive(pairs[0][1], labels) if pairs else {}


def _positive(label: Label, labels: Sequence[Label] | None) -> dict[str, Any]:
    """A default is left unset, so that states merge with those that Python has made."""
    return {} if label == Settings(labels and tuple(labels)).positive else {"pos_label": label}  # type: ignore[arg-type]


def _labels(counts: Counter[Any]) -> Counter[Label]:
    """Fractions are no labels, so their rows are bad."""
    return Counter({label: n for x, n in counts.items() if (label := as_label(x)) is not None})


def _listed(labels: Any, joint: str) -> str:
    shown = sorted(repr(x)[:40] for x in labels)
    return joint.join(shown[:5]) + ", ..." * (len(shown) > 5)


def of_one_score(sample: Sample, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say which class a single score is about, and which is the other."""
    (column,), declared = sample.roles[score_role(sample)], given.get("labels")
    seen = Counter[Label]()
    if not declared:
        seen = _labels(sample.counts(Y_TRUE, until=lambda found: len(found) > 1))
    classes = list(declared or _two_classes(seen, column))
    if len(classes) > 2:
        raise UsageError(f"{column!r} is one score, for two classes, but --labels names more")
    if {*classes} <= {0, 1} or classes == [-1]:
        classes = [-1 if -1 in classes else 0, 1]
    options: dict[str, Any] = {}
    if (positive := given.get("pos_label")) is None:
        positive = _scored_class(sample, column, classes)
        plain = positive != 1 or {*classes} <= {-1, 0, 1}
        options = _positive(positive, declared) if plain else {"pos_label": 1}
    elif len(seen) > 1 and str(positive) not in map(str, classes):
        raise UsageError(f"--pos-label {positive} is neither {_listed(classes, ' nor ')}")
    others = {role: sample.roles[role] for role in RIVALS if role in sample.roles}
    for name in (column, *chain.from_iterable(others.values())):
        if (stated := stated_class(name, classes)) is not None and str(stated) != str(positive):
            raise UsageError(
                f"{name!r} and the positive class {positive!r} are about different classes; "
                "--pos-label, a single score and --against must all be about the same"
            )
    for role in others:
        _check_against(sample, role, classes, positive, named="pos_label" in given)
    # The library takes the first label other than the positive one for the negative class.
    if next((x for x in seen if str(x) != str(positive)), classes[0]) not in classes:
        options |= {"labels": sorted(classes), "pos_label": positive}
    return options


def _scored_class(sample: Sample, column: str, classes: list[Label]) -> Label:
    _check_not_confidence(sample, column)
    positive = _told_class(sample, score_role(sample), classes)
    if positive is None:
        raise UsageError(
            f"set --pos-label to the class that {column!r} is about, "
            f"such as {_listed(classes, ' or ')}"
        )
    _check_not_opposed(sample, column, positive)
    return positive


def _told_class(sample: Sample, role: str, classes: list[Label]) -> Label | None:
    """The class that a column's name tells, or 1 if its values dispel a doubt as of `fold_0`."""
    label = scored_class(sample.roles[role][0], classes, sample.roles[Y_TRUE][0])
    if label is None and classes == [0, 1]:
        scores = sample.table(role)[:, :1]
        return 1 if _beats_chance(np.hstack([-scores, scores]), sample) else None
    return label


def _check_against(
    sample: Sample, role: str, classes: list[Label], positive: Label, *, named: bool
) -> None:
    column = sample.roles[role][0]
    theirs, unnamed = _told_class(sample, role, classes), scored_class("", classes, "")
    if theirs not in (None, unnamed) and str(theirs) != str(positive):
        raise UsageError(
            f"{column!r} and the first model's score are about different classes; "
            "give --against the same one"
        )
    if not named and unnamed is not None and theirs != positive:
        raise UsageError(
            f"{column!r} may be about another class than {positive!r}; "
            "if both models' scores are about the same, name it with --pos-label"
        )


def _two_classes(seen: Counter[Label], column: str) -> list[Label]:
    """Further labels make bad rows, where it is plain which two are meant."""
    if len(seen) < 3:
        return list(seen)
    common = [label for label, _ in seen.most_common(2)]
    rare = seen.total() - sum(seen[x] for x in common) < _RARE * seen[common[1]]
    if rare and type(common[0]) is type(common[1]):
        return common
    pairs = usual_pairs(seen)
    if len(pairs) == 1 and 2 * sum(seen[x] for x in pairs[0]) > seen.total():
        return list(pairs[0])
    raise UsageError(
        f"{column!r} is one score, for two classes, but --true has {_listed(seen, ', ')}; "
        "give a score for each class, or name the two with --labels A,B, "
        "or leave a label out with --set ignore_index=LABEL"
    )


def _scores_by_prediction(sample: Sample) -> dict[Any, Any]:
    """The single scores of the rows that --pred puts in each of two classes."""
    if sample.width(Y_PRED) != 1:
        return {}
    scores, predicted = sample.table(score_role(sample)), sample.table(Y_PRED, numbers=False)
    labels = {x for x in predicted.flat if x == x}
    return {x: scores[predicted == x] for x in labels} if len(labels) == 2 else {}


def _check_not_confidence(sample: Sample, column: str) -> None:
    """The probability of the predicted class is never under a half, whichever class that is."""
    scores = sample.table(score_role(sample))
    if Y_SCORE not in sample.roles or not ((scores >= 0.5) & (scores <= 1)).all():
        return
    sides = list(_scores_by_prediction(sample).values())
    overlap = bool(sides) and all(x.min() < y.max() for x, y in (sides, sides[::-1]))
    if overlap or {"confidence", "conf"}.intersection(words(column)):
        raise UsageError(
            f"{column!r} looks like the confidence in each row's predicted class, which ranks "
            "nothing; give --pred alone, or if it is about one class, name that with --pos-label"
        )


def _check_not_opposed(sample: Sample, column: str, positive: Label) -> None:
    sides = _scores_by_prediction(sample)
    if (ours := sides.pop(positive, None)) is not None:
        ((other, theirs),) = sides.items()
        if ours.max() < theirs.min():
            raise UsageError(
                f"{column!r} is higher wherever --pred is {other!r}; "
                "set --pos-label to the class that it is about"
            )


def of_class_scores(sample: Sample, given: Mapping[str, Any], *, ranked: bool) -> dict[str, Any]:
    """The options that give each of several scores its class. `ranked` needs probabilities."""
    role = score_role(sample)
    columns, width = sample.roles[role], sample.width(role)
    declared = given.get("labels")
    seen = Counter(declared) if declared else _labels(sample.counts(Y_TRUE))
    named = _named_classes(columns, seen) if len(columns) == width else None
    if declared:
        _check_probabilities(sample, needed=ranked)
        _check_declared(declared, named or [])
        return {}
    numbered = named is None or isinstance(named[0], int)
    _check_probabilities(sample, needed=ranked or (numbered and len(columns) > 1 and len(seen) < 3))
    positions: list[Label] = list(range(width))
    if not numbered or (named and set(named) == set(positions)):
        return {} if named == positions else {"labels": named}

    # Only a label that is in one numbering and not in the other tells the two apart.
    other = set(named or range(1, width + 1))
    from_zero, otherwise = set(positions) - other, other - set(positions)
    telling = from_zero | otherwise
    seen = _labels(sample.counts(Y_TRUE, until=lambda found: not telling.isdisjoint(found)))
    if not seen:
        return {}
    zero_based, as_named = (not x.isdisjoint(seen) for x in (from_zero, otherwise))
    if named and as_named and not zero_based:
        return {"labels": named}
    if named:
        fits = zero_based and not as_named and named == sorted(named)
    else:
        fits = zero_based or seen.keys() <= set(positions)
    if not fits:
        raise UsageError(
            "name the class of each score, in their order, with --labels A,B,...; "
            f"--true has {_listed(seen, ', ')}"
        )
    if len(columns) > 1:
        _check_positions(sample, seen)
    return {}


def _check_declared(declared: Sequence[Label], named: list[Any]) -> None:
    """Ascending numbers in the names may be mere positions. Other names of classes must agree."""
    positions = all(isinstance(x, int) for x in named) and named == sorted(named)
    if {*named} == {*declared} and named != list(declared) and not positions:
        raise UsageError(
            "--labels has another order than the names of the score columns; "
            "leave it out, or order them alike"
        )


def _named_classes(columns: Sequence[str], seen: Counter[Label]) -> list[Label] | None:
    """The stems of the names that are most rows' labels, or else any that are whole numbers."""
    best, most = None, (0, False)
    for found in stems(columns):
        values = [as_label(literal_of(x)) for x in found]
        numbers = all(isinstance(x, int) for x in values) and seen.keys().isdisjoint(found)
        labels: list[Any] = values if numbers else found
        covered = sum(seen[x] for x in {*found, *values} if x is not None)
        rank = (covered * (numbers or 2 * covered > seen.total()), numbers)
        if len(set(labels)) == len(labels) and any(rank) and rank >= most:
            best, most = labels, rank
    return best


def _check_probabilities(sample: Sample, *, needed: bool) -> None:
    if needed and Y_SCORE in sample.roles and 2 * sums_to_one(sample).sum() < sample.size:
        raise UsageError(
            "the values of --score do not sum to 1, as the probabilities of the classes do; "
            "compare two models with --score A --against B, give logits with --logit, or for "
            "other scores give --labels and --metrics such as accuracy"
        )


def _check_positions(sample: Sample, seen: Counter[Label]) -> None:
    """Columns whose names are no classes are classes 0, 1, ..., unless anything speaks against."""
    role = score_role(sample)
    columns, remedy = sample.roles[role], "name the class of each, in their order, with --labels"
    if role == Y_LOGIT and len(seen) < 3:
        raise UsageError(
            "the columns of --logit may be classes or models; "
            f"{remedy} 0,1, or compare two models with --logit A --against B"
        )
    reverse = len(columns) == 2 and looks_reversed(*columns, sample.roles[Y_TRUE][0])
    if reverse or _beats_chance(-sample.table(role), sample):
        raise UsageError(
            f"the columns of {ROLE_FLAGS[role]} do not seem to be in the order 0, 1, ...; {remedy}"
        )


def _beats_chance(scores: Any, sample: Sample) -> bool:
    """Whether the true class's score lies over its column's mean, by three standard errors."""
    truth = sample.table(Y_TRUE)[:, 0]
    fine = np.isin(truth, range(scores.shape[1])) & (abs(scores) < 1e100).all(axis=1)
    if fine.sum() < 2:
        return False
    centred = scores[fine] - scores[fine].mean(axis=0)
    leads = centred[np.arange(len(centred)), truth[fine].astype(np.int64)]
    return bool(leads.mean() * math.sqrt(len(leads) - 1) > 3 * leads.std() + 1e-9)
