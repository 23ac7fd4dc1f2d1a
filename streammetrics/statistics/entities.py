"""Hits, misses and false alarms of entities, which are spans of tags in a sequence."""

from typing import NamedTuple

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.domains import LABELS
from streammetrics.batch.labels import NEGATIVE, Coded, Label, code_of
from streammetrics.batch.sequences import places_of
from streammetrics.batch.truth import coded, note
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.tally import distinct, tally
from streammetrics.roles import Y_LOGIT, Y_PRED, Y_SCORE, Y_TRUE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.cells import Cells, Part
from streammetrics.statistics.class_counts import FALSE_ALARM, HIT, MISS, Counts
from streammetrics.statistics.statistic import Statistic

SCHEMES = {None: "BIESLU", "IOB2": "BI", "IOBES": "BIES", "BILOU": "BILU"}  # Their prefixes.
_OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(5)
_PARTS = {"B": _BEGIN, "I": _INSIDE, "E": _END, "L": _END, "S": _SINGLE, "U": _SINGLE}
_SEQUENCE = 3  # A fourth outcome, which gives a cell to the slots that have no entity.


class Entities(NamedTuple):
    """The counts of each type. They are no table of rows, as a row may have many entities."""

    counts: Counts


def parsed(tag: Label, scheme: str | None) -> tuple[int, str] | None:
    """Which part of an entity a tag marks, and of which type; None if it is no tag."""
    if tag == "O":
        return _OUTSIDE, ""
    prefix, _, kind = str(tag).partition("-")
    return (_PARTS[prefix], kind or "_") if prefix in [*SCHEMES[scheme]] else None


def tag_rule(scheme: str | None) -> str:
    return f"a tag is O, or one of {', '.join(SCHEMES[scheme])} with a type, as in B-PER"


class EntityCounts(Statistic):
    """The outcomes of each type of entity. With a `scheme`, only well-formed entities count."""

    scheme: str | None = None
    key = "EntityCounts(scheme={scheme!r})"
    inputs = {Y_TRUE: LABELS, Y_PRED: LABELS} | {x: scores.RANKED[x] for x in (Y_SCORE, Y_LOGIT)}
    reductions = ()
    stageable = False
    memory = "classes"

    def store(self) -> Cells:
        return Cells()

    def summarise(self, batch: Batch) -> Part:
        found = [(np.arange(batch.size), np.zeros(batch.size, np.int64), _SEQUENCE)]
        with places_of(batch) as (places, rows):
            if places.size:
                true, kinds = self._spans(places, Y_TRUE, coded(places, Y_TRUE), rows)
                guessed, guesses = self._spans(places, *scores.predicted(places, None), rows)
                hits = (true > 0) & (true == guessed) & (kinds == guesses)
                for flags, codes, outcome in (
                    (hits, kinds, HIT),
                    ((true > 0) & ~hits, kinds, MISS),
                    ((guessed > 0) & ~hits, guesses, FALSE_ALARM),
                ):
                    found.append((rows[flags], codes[flags], outcome))
        owners, codes = (np.concatenate([x[k] for x in found]) for k in (0, 1))
        outcomes = np.repeat([x[2] for x in found], [len(x[0]) for x in found])
        slots, weights = (
            x if x is None else frozen(x[owners]) for x in (batch.slots, batch.weights)
        )
        return tally(frozen(codes), frozen(outcomes), slots, weights)

    def _spans(self, places: Batch, role: str, tags: Coded, rows: Array) -> tuple[Array, Array]:
        """At each place, the length of the entity that begins there or 0, and its type's code."""
        parts, kinds = self._read_tags(places, role, tags)
        joins = np.zeros(len(parts) + 1, np.bool_)  # Whether a place goes on from the one before.
        joins[1:-1] = (rows[1:] == rows[:-1]) & (kinds[1:] == kinds[:-1])
        joins[1:-1] &= (parts[:-1] == _BEGIN) | (parts[:-1] == _INSIDE)
        joins[1:-1] &= (parts[1:] == _INSIDE) | (parts[1:] == _END)
        first, last = (np.flatnonzero((parts != _OUTSIDE) & ~x) for x in (joins[:-1], joins[1:]))
        lengths = np.zeros(len(parts), np.int64)
        lengths[first] = last - first + 1
        if self.scheme:
            closed = (parts[last] == _END) | (self.scheme == "IOB2")
            lengths[first] *= (parts[first] == _SINGLE) | ((parts[first] == _BEGIN) & closed)
        return lengths, kinds

    def _read_tags(self, places: Batch, role: str, tags: Coded) -> tuple[Array, Array]:
        values = np.sort(distinct(tags.values))
        codes, settings = tags.decode(values), places.settings
        if tags.codes is not None and NEGATIVE in tags.codes:
            raise InputError.about(role, "has one score for each place", "pass one for each tag")
        note(places, role, tags, codes)
        labels = [tags.names.get(code, code) for code in codes.tolist()]
        # What is ignored in the truth is outside of any entity as a prediction.
        names = ["O" if x == settings.ignore_index else settings.named([x])[0] for x in labels]
        read, which = [parsed(x, self.scheme) for x in names], values.searchsorted(tags.values)
        if None in read:
            wrong = np.array([x is None for x in read])[which]
            name, problem = names[which[wrong.argmax()]], tag_rule(self.scheme)
            if not isinstance(name, str):
                raise InputError.about(role, "has tag ids", worded("name them with {class_names=}"))
            places.refuse(role, wrong, name, problem)
        parts, kinds = zip(*filter(None, read), strict=True)
        return np.array(parts, np.int8)[which], np.array([*map(code_of, kinds)])[which]

    def _types(self, context: Context) -> list[str]:
        tags = filter(None, (parsed(name, self.scheme) for name in context.names))
        return sorted({kind for part, kind in tags if part != _OUTSIDE})

    def check_saved(self, store: Cells, context: Context) -> None:
        store.check(context)
        _, codes, outcomes = store.listed()[0].T
        known = np.isin(codes, [*map(code_of, self._types(context))])
        counted = known & np.isin(outcomes, [MISS, HIT, FALSE_ALARM])
        require((counted | (outcomes == _SEQUENCE)).all(), "an entity's type")

    def read(self, store: Cells, slot: int, context: Context) -> Entities:
        types = self._types(context)
        places = {code_of(kind): k for k, kind in enumerate(types)}
        counts = np.zeros((3, len(types)))
        for code, outcome, weight in zip(*(x.tolist() for x in store.of_slot(slot)), strict=True):
            if outcome != _SEQUENCE:
                counts[outcome, places[code]] = weight
        present = np.flatnonzero(counts.any(axis=0))
        fn, tp, fp = counts[:, present]
        return Entities(Counts(tp, fp, fn, 0 * tp, None, [types[k] for k in present]))
