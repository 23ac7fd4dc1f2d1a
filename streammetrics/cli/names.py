"""What the names of columns say about classes."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from streammetrics.batch.labels import Label

Words = tuple[str, ...]

_PAIRS = {
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("negative", "positive"),
    ("neg", "pos"),
}
_AFFIRMATIVE = {positive for _, positive in _PAIRS}
_NEGATIONS = {"no", "not", "non", "neg", "negative", "without"}
_CHANCE = ("probabilities", "probability", "proba", "probs", "prob", "pr", "p", "class")
_FILLERS = {*_CHANCE, "score", "logit", "pred", "predicted", "is", "of", "y"}
_JOINED = re.compile(rf"(?<![^\W_])((?i:{'|'.join(_FILLERS)}))(?=\d)|([a-z])(?=[A-Z])")
_WORD = re.compile(r"(?:(?<![^\W_])-(?=\d))?[^\W_]+(?:(?<=\d)\.\d+)*|[<>=+]+")
_ALIASES = {"true": "1", "1.0": "1", "false": "0", "0.0": "0"}


def words(name: object) -> Words:
    """The words and numbers of a name or label, in lower case."""
    spaced = _JOINED.sub(r"\1\2 ", str(name)).casefold()
    return tuple(_ALIASES.get(word, word) for word in _WORD.findall(spaced))


def is_affirmative(label: Label) -> bool:
    return " ".join(words(label)) in _AFFIRMATIVE


def usual_pairs(classes: Collection[Label]) -> list[tuple[Label, Label]]:
    """Each negative and positive class, such as no and yes, that convention pairs."""
    spelt = {x: " ".join(words(x)) for x in classes}
    positives = [x for x in classes if spelt[x] in _AFFIRMATIVE]
    return [(x, y) for y in positives for x in classes if (spelt[x], spelt[y]) in _PAIRS]


def _find(part: Words, whole: Words) -> int | None:
    starts = range(len(whole) - len(part) + 1) if part else ()
    return next((i for i in starts if whole[i : i + len(part)] == part), None)


def _without(part: Words, whole: Words) -> Words:
    start = _find(part, whole)
    return whole if start is None else whole[:start] + whole[start + len(part) :]


def scored_class(column: str, classes: Collection[Label], truth: str) -> Label | None:
    """Which of up to two classes a column of scores is about, if its name leaves no doubt.

    That is the class that it names, or else one such as 1 or yes. `truth` names the true column.
    """
    spelt, name = {x: words(x) for x in classes}, words(column)
    if all(_find(words(truth), x) is None for x in spelt.values()):
        name = _without(words(truth), name)  # `p_no_show` is about the yes of `no_show`.
    named = [x for x in classes if _find(spelt[x], name) is not None]
    named = [x for x in named if all(x == y or _find(spelt[x], spelt[y]) is None for y in named)]
    pairs = usual_pairs(classes) if len(classes) > 1 else [(None, x) for x in classes]
    usual = next((x for _, x in pairs if is_affirmative(x)), None)
    if not named:
        return None if {*_NEGATIONS, "0"}.intersection(name) else usual
    label, own = named[0], spelt[named[0]]
    rest, before = set(_without(own, name)), name[: _find(own, name)][-1:]
    if len(named) > 1 or rest & _NEGATIONS:
        return None
    if label == usual or not rest or {*before} & {*_CHANCE}:
        return label
    # A number or a letter could as well be that of a model or a fold.
    text = "".join(own)
    return label if not text.lstrip("-").isdigit() and (len(text) > 2 or rest <= _FILLERS) else None


def stated_class(column: str, classes: Collection[Label]) -> Label | None:
    """The class of a name that says nothing else, such as `p_no` or `prob0`."""
    name = words(column)
    for label in classes:
        rest = {*_without(own := words(label), name)}
        if _find(own, name) is not None and rest <= {*_CHANCE} and (rest or isinstance(label, str)):
            return label
    return None


def looks_reversed(first: str, second: str, truth: str) -> bool:
    """Whether the names of two columns suggest that the first is about the positive class."""

    def leaning(own: Words, other: Words) -> int:
        if {*_NEGATIONS, "0"} & ({*_without(subject, own)} - {*_without(subject, other)}):
            return -1
        named = _find(subject, own) is not None and _find(subject, other) is None
        return named or bool({"yes", "pos", "positive"} & ({*own} - {*other}))

    subject = tuple(word for word in words(truth) if word not in _FILLERS)
    return leaning(words(first), words(second)) > leaning(words(second), words(first))


def stems(columns: Sequence[str]) -> Iterator[list[str]]:
    """The names without some of the prefix and suffix that they share, the longest stems first."""
    prefix, suffix = (os.path.commonprefix([x[::s] for x in columns]) for s in (1, -1))  # noqa: RUF071

    def splits_number(place: int) -> bool:
        return any(x[:place][-1:].isdigit() and x[place:][:1].isdigit() for x in columns)

    ends = [j for j in range(len(suffix) + 1) if not (j and splits_number(-j))]
    for start in (i for i in range(len(prefix) + 1) if not splits_number(i)):
        for end in ends:
            if all(found := [name[start : len(name) - end] for name in columns]):
                yield found


def in_another_order(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether two lists of columns are named after the same things, but not in the same order."""
    if len(ours) < 2 or len(ours) != len(theirs) or set(ours) == set(theirs):
        return False
    one, other = ([[], *stems([x.casefold() for x in names])][-1] for names in (ours, theirs))
    return one != other and sorted(one) == sorted(other)
