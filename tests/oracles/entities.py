from functools import partial

import numpy as np

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import ROWS

NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
_random = np.random.default_rng(5)
_true = _random.choice(5, (ROWS, 6), p=[0.4, 0.2, 0.15, 0.15, 0.1])
_guess = np.where(_random.random(_true.shape) < 0.8, _true, _random.integers(0, 5, _true.shape))
TAGS = {"y_true": np.take(NAMES, _true), "y_pred": np.take(NAMES, _guess)}
_ignored = _random.random(_true.shape) < [0, 0.2, 0.2, 0.2, 0.2, 0.5]
PADDED = {"y_true": np.where(_ignored, -100, _true), "y_pred": _guess}


def spans(tags):
    """By the rules of the CoNLL script. tests/metrics/test_entities.py compares with seqeval."""
    found = []
    for place, tag in enumerate(tags):
        if tag[0] == "I" and found and found[-1][::2] == (tag[2:], place):
            found[-1] = (*found[-1][:2], place + 1)
        elif tag != "O":
            found.append((tag[2:], place, place + 1))
    return set(found)


def report(y_true, y_pred, sample_weight=None):
    counts = {"LOC": np.zeros(3), "PER": np.zeros(3)}
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    for true, guess, weight in zip(y_true.tolist(), y_pred.tolist(), weights, strict=True):
        if not isinstance(true[0], str):
            true, guess = (
                [NAMES[x] for x, y in zip(row, true, strict=True) if y >= 0]
                for row in (true, guess)
            )
        true, guess = spans(true), spans(guess)
        for column, entities in enumerate((true & guess, guess, true)):
            for kind, *_ in entities:
                counts[kind][column] += weight
    counts["micro avg"] = sum(counts.values())
    lines = {k: [hit / p, hit / t, 2 * hit / (p + t), t] for k, (hit, p, t) in counts.items()}
    table = np.array([lines["LOC"], lines["PER"]])
    for name, shares in (("macro avg", None), ("weighted avg", table[:, 3])):
        lines[name] = [*np.average(table[:, :3], 0, shares), table[:, 3].sum()]
    columns = ("precision", "recall", "f1-score", "support")
    return {name: dict(zip(columns, line, strict=True)) for name, line in lines.items()}


def entry(line, column, **columns):
    return report(**columns)[line][column]


def recalls(**columns):
    return {kind: x["recall"] for kind, x in report(**columns).items() if "avg" not in kind}


IDS = {"class_names": NAMES, "ignore_index": -100}
SUBJECTS = [
    Subject(metric, columns, oracle, weighted=True, from_counts=True)
    for metric, columns, oracle in [
        (sm.EntityF1(**IDS), PADDED, partial(entry, "micro avg", "f1-score")),
        (sm.EntityPrecision(average="macro"), TAGS, partial(entry, "macro avg", "precision")),
        (sm.EntityRecall(average=None), TAGS, recalls),
        (sm.EntityReport(**IDS), PADDED, report),
    ]
]
