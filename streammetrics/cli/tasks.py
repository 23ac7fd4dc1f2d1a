"""Settle the task and the form of the labels, or refuse and name the flag that does."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from streammetrics.batch.labels import Label, as_label
from streammetrics.cli.classes import sums_to_one
from streammetrics.cli.messages import UsageError
from streammetrics.cli.names import in_another_order, stems
from streammetrics.roles import (
    FORECASTS,
    PREDICTIONS,
    QUERY,
    RIVALS,
    SCORES,
    VALUES,
    Y_LOGIT,
    Y_PRED,
    Y_SCORE,
    Y_TRUE,
    X,
)
from streammetrics.sources.cells import tag_of
from streammetrics.sources.indicators import is_one_hot, label_roles
from streammetrics.sources.sample import Sample

_AMOUNT = re.compile(r"[-+(]?[$€£¥₹]? ?[-+]?\d[\d.,' ]*[%$€£¥₹]?\)?")
_OF_CLASSES = {
    "labels",
    "classes",
    "class_names",
    "pos_label",
    "average",
    "threshold",
    "multilabel",
}


def task_from(sample: Sample, shared: Mapping[str, Any]) -> str:
    roles = sample.roles.keys()
    if QUERY in roles:
        return "ranking"
    if X in roles:
        return "clustering"
    if Y_TRUE not in roles and (VALUES in roles or roles & SCORES):
        return "description"
    if Y_TRUE not in roles:
        return "classification" if shared.keys() & _OF_CLASSES else _task_of_predictions(sample)
    if roles & FORECASTS:
        return "regression"
    if roles & SCORES or shared.keys() & _OF_CLASSES:
        return "classification"
    truths, predictions = (
        set(sample.counts(role, until=lambda found: len(found) > 1)) for role in (Y_TRUE, Y_PRED)
    )
    text = {x for x in truths | predictions if isinstance(x, str)}
    numbers = (truths | predictions) - text
    if any(as_label(x) is None for x in numbers) and len(numbers) > len(text):
        fractions = any(as_label(x) is None for x in predictions)
        if fractions and (truths <= text or _are_flags(truths - text)):
            raise UsageError("--pred looks like scores; use --score, or --task regression")
        return "regression"
    if not sample.text_labels and 2 * sum(bool(_AMOUNT.fullmatch(x)) for x in text) > len(text):
        raise UsageError(
            f"values such as {min(filter(_AMOUNT.fullmatch, text))[:40]!r} may be amounts or "
            "classes; write amounts as plain numbers, or set --task classification"
        )
    if not _are_flags(numbers) and len(numbers) > len(text):
        raise UsageError(
            "the numbers may be classes, amounts or clusters; "
            "set --task classification, regression or clustering"
            + ", or multilabel for lists of tags"
            * bool(sample.lists(Y_TRUE))
        )
    if min(len(truths), len(predictions)) > 1 and truths.isdisjoint(predictions):
        raise UsageError(
            "--true and --pred have no label in common; write the classes alike in both, "
            "or set --task clustering or classification"
        )
    return "classification"


def _task_of_predictions(sample: Sample) -> str:
    found = set(sample.counts(Y_PRED, until=lambda found: len(found) > 1))
    text = {x for x in found if isinstance(x, str)}
    numbers = found - text
    if any(as_label(x) is None for x in numbers) and len(numbers) > len(text):
        return "regression"
    amounts = not sample.text_labels and 2 * sum(bool(_AMOUNT.fullmatch(x)) for x in text) > len(
        text
    )
    if amounts or (not _are_flags(numbers) and len(numbers) > len(text)):
        raise UsageError(
            "the predictions may be classes or amounts; set --task classification or regression"
        )
    return "classification"


def _are_flags(numbers: set[Any]) -> bool:
    return numbers <= {0, 1} or numbers <= {-1, 1}


def has_tags(sample: Sample, *, multilabel: bool) -> bool:
    """Whether lists name a row's labels, and are no flags. `multilabel` was asked for."""
    lists = sample.lists(Y_TRUE) or (sample.lists(Y_PRED) if multilabel else [])
    if not lists and len(sample.roles[Y_TRUE]) == 1 and Y_PRED in sample.roles:
        truths = sample.counts(Y_TRUE) if sample.size else ()  # Text has [c] for a list of one.
        lists = [[tag_of(x)] for x in truths] if all(tag_of(x) != x for x in truths) else []
    if not lists:
        return False
    items = {x for row in lists + sample.lists(Y_PRED) for x in row}
    repeats = sum(len(set(row)) < len(row) for row in lists)
    text = 2 * sum(isinstance(x, str) for x in items) > len(items)
    if not text and items & {0, 1} and sample.width(Y_TRUE) > 1:
        flags = sum({*row} <= {0, 1} for row in lists if row)
        if items <= {0, 1} or (repeats and 2 * flags > len(lists)):
            return False
    if multilabel:
        return True
    lengths = set(map(len, lists))
    if lengths == {1} and not (text and Y_PRED in sample.roles):
        return False
    if repeats or not (text or len(lengths) > 1):
        raise UsageError(
            "the lists of --true may be sets of tags, or sequences with a label for each place; "
            "set --task multilabel for tags, --task ranking for grades of relevance, "
            "--metrics entity_f1 for entities, or give a sequence one row for each place"
        )
    return True


def all_tags(sample: Sample) -> list[Label]:
    """The labels that lists name: those of the scores, or else all that the logs have."""
    found: Counter[Any] = sample.counts(*label_roles(sample.roles), until=lambda found: False)
    tags: list[Any] = [
        x if (label := as_label(x)) is None else label for x in {*map(tag_of, found)}
    ]
    numbers = all(isinstance(x, int) for x in tags)
    if columns := sample.roles.get(Y_SCORE) or sample.roles.get(Y_LOGIT):
        named = (x for x in stems(columns) if len(x) > 1 and {*map(str, tags)} <= {*x})
        if tags and (labels := next(named, None)):
            return [*map(int, labels)] if numbers and all(map(str.isdecimal, labels)) else [*labels]
        positions = range(sample.width(*SCORES))
        if len(columns) == 1 and {0} <= {*tags} <= {*positions}:
            return list(positions)
        raise UsageError("name the tag of each score, in their order, with --labels A,B,...")
    if len(tags) < 2:
        raise UsageError("the lists have fewer than two tags; name them all with --labels A,B,...")
    return sorted(tags if numbers else map(str, tags))


def has_one_class_a_row(sample: Sample) -> bool:
    """Whether several true flags a row are one-hot, and no multilabel."""
    truth = sample.table(Y_TRUE)
    truth = truth[(truth == truth).all(axis=1)]
    one_hot = bool(len(truth) and is_one_hot(truth).all())
    if Y_SCORE in sample.roles:
        distributions = sample.size and 10 * sums_to_one(sample).sum() > 9 * sample.size
        if one_hot == bool(distributions):
            return one_hot
        if one_hot and not sums_to_one(sample).any():
            return False
    elif not one_hot or (sample.width(Y_PRED) > 1 and (sample.table(Y_PRED).sum(axis=1) > 1).any()):
        return False
    raise UsageError(
        "the flags of --true may be one class a row, or any number of labels; "
        "set --task multiclass or --task multilabel"
    )


def check_pairing(sample: Sample) -> None:
    """Refuse predictions whose columns do not line up with the true ones, or with each other."""
    predicted = [x for role, x in sample.roles.items() if role in PREDICTIONS]
    others = [sample.roles.get(role, ()) for role in (Y_TRUE, *RIVALS)]
    for ours, theirs in ((x, y) for x in predicted for y in others):
        if in_another_order(ours, theirs):
            raise UsageError(
                f"the columns {', '.join(ours[:8])} and {', '.join(theirs[:8])} are paired in "
                "that order, but are about different classes or outputs; order them alike"
            )
