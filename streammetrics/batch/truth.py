"""Read a batch's label columns, and check their labels against those seen so far."""

from typing import Any

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Batch, Seen, derived
from streammetrics.batch.domains import FINITE, WHOLE
from streammetrics.batch.labels import NEGATIVE, Coded, Label, Vocabulary, as_label, code_of
from streammetrics.batch.settings import Settings
from streammetrics.errors import InputError, advised, keyword, worded
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import distinct, window
from streammetrics.kernels.threads import CHUNK, chunks_for, threaded
from streammetrics.roles import Y_TRUE

_FRACTIONAL = advised(
    "labels are integers, booleans or text", worded("pass probabilities as {y_score=}")
)


@threaded
def _whole(chunk: int, start: int, stop: int, data: Array, out: Array, failed: Array) -> None:
    source, target, wrong = data[start:stop], out[start:stop], False
    for i in range(len(source)):
        fits = abs(source[i]) < 2.0**31
        target[i] = np.int32(source[i] if fits else 0)
        wrong |= target[i] != source[i]
    failed[chunk] = wrong


@derived
def coded(batch: Batch, role: str) -> Coded:
    """A column of one label a row."""
    data, names, _ = batch.column(role)
    if data.ndim > 1:
        raise InputError.about(
            role,
            f"has shape {batch.shapes[role]}, which is ambiguous for labels",
            "set multilabel=True for a 0 or 1 for each label, or elementwise=True if each entry "
            "is a label, as token ids are",
        )
    data = frozen(batch.take(data), strided=batch.size > CHUNK)
    if names is None:
        if data.dtype.kind == "f":
            out, failed = np.empty(len(data), np.int32), np.empty(chunks_for(len(data)), np.bool_)
            _whole(len(data), len(failed), data, out, failed)
            if not failed.any():
                return Coded(frozen(out))
            batch.verify(role, FINITE)
        elif data.dtype != np.uint64:
            return Coded(data)
        elif window(data.view(np.int64))[0] >= 0:
            return Coded(data.view(np.int64))
        values, data = np.unique(data, return_inverse=True)
        names = values.tolist()
    labels = list(map(as_label, names))
    if None in labels and (wrong := np.array([x is None for x in labels])[data]).any():
        batch.refuse(role, wrong, names[data[wrong.argmax()]], _FRACTIONAL)
    return Coded.of(frozen(data), (0 if label is None else label for label in labels))


def objection(
    labels: Vocabulary | list[Label], seen: Seen, settings: Settings, binary: bool
) -> tuple[Label, str] | None:
    """Why these labels cannot be the classes of an accumulator, if they cannot."""
    scored = ONE_COLUMN in seen.form
    if isinstance(labels, Vocabulary):
        if not (binary or scored or settings.labels or labels.names):
            return None
        labels = labels.labels()
    return settings.objection(labels, binary=binary or scored, scored=scored)


def note(batch: Batch, role: str, column: Coded, codes: Array, *, clusters: bool = False) -> None:
    """Admit the labels that a column was found to hold, as classes or as predicted clusters."""
    known = batch.seen.clusters if clusters else batch.seen.classes
    if not len(codes):
        return
    codes, settled = frozen(codes), ONE_COLUMN not in batch.seen.form
    low, span = window(codes)
    if column.codes is None and low == NEGATIVE:
        problem = "that is what a missing value becomes as an int64"
        batch.refuse(role, column.values == NEGATIVE, NEGATIVE, problem, missing=True)
    if settled and known.is_run_over(low, span):
        return
    codes = distinct(codes) if len(codes) > 8 * span else codes
    if batch.settings.ignore_index is not None and not clusters:
        codes = codes[codes != np.int64(code_of(batch.settings.ignore_index))]
    grown = known.union(codes, column.names)
    if grown is known and settled:
        return
    settings, binary = (Settings(), False) if clusters else (batch.settings, batch.binary)
    seen = Seen() if clusters else batch.seen
    if objection(grown, seen, settings, binary):
        rows = column.decode(column.values).astype(np.int64)
        new = {*grown.codes.tolist()} - {*known.codes.tolist(), NEGATIVE}
        arrivals = [code for code in dict.fromkeys(rows.tolist()) if code in new]
        labels = known.labels() + [column.names.get(code, code) for code in arrivals]
        label, problem = objection(labels, seen, settings, binary) or ("", "")
        if not (flags := rows == code_of(label)).any():
            raise InputError(f"an earlier batch had the label {label!r}: " + problem)
        place = labels.index(label)  # No rule looks further back than the first two labels.
        first = labels[: min(place, 2)]
        alike = [x for x in labels[place:] if objection([*first, x], seen, settings, binary)]
        batch.refuse(role, flags | np.isin(rows, [*map(code_of, alike)]), label, problem)
    seen = batch.seen
    batch.seen = seen._replace(clusters=grown) if clusters else seen._replace(classes=grown)


@kernel
def _first_other(data: Array, value: Any) -> int:
    for i in range(len(data)):
        if data[i] != value:
            return i
    return 0


@threaded
def _flag(
    chunk: int, start: int, stop: int, data: Array, yes: Any, no: Any, out: Array, counts: Array
) -> None:
    source, target, some, strays = data[start:stop], out[start:stop], False, False
    for i in range(len(source)):
        target[i] = source[i] == yes
        some |= source[i] == yes
        strays |= (source[i] != yes) & (source[i] != no)
    counts[chunk, 0], counts[chunk, 1] = some, strays


@derived
def two_labels(batch: Batch) -> tuple[Array, Array] | None:
    """Flags for the positive rows and the labels found, if the rest share one small whole label."""
    positive, (data, names, _) = batch.settings.positive, batch.column(Y_TRUE)
    if names is not None or data.ndim > 1 or isinstance(positive, str) or abs(positive) >= 2**15:
        return None
    data = batch.numbers(Y_TRUE)
    yes = np.array(positive).astype(data.dtype)[()]
    no = data[_first_other(data, yes)]
    if yes.item() != positive or not WHOLE.holds(float(no)):
        return None
    flags, found = np.empty(len(data), np.uint8), np.empty((chunks_for(len(data)), 2), np.bool_)
    _flag(len(data), len(found), data, yes, no, flags, found)
    some, strays = np.logical_or.reduce(found)
    return None if strays else (frozen(flags), np.array([no, yes] if some else [no], np.int64))


@derived
def is_positive(batch: Batch) -> Array:
    """For a single score column: 1 where the truth is the positive class, else 0."""
    batch.settle(ONE_COLUMN, 1)
    if found := two_labels(batch):
        note(batch, Y_TRUE, Coded(batch.numbers(Y_TRUE)), found[1])
        return found[0]
    code, column = code_of(batch.settings.positive), coded(batch, Y_TRUE)
    note(batch, Y_TRUE, column, column.decode(distinct(column.values)))
    if column.codes is None:
        return frozen((column.values == code).view(np.uint8))
    return frozen((column.codes == code).view(np.uint8).take(column.values))


def note_columns(batch: Batch) -> None:
    """Admit the class of each score column, so that each has its entry in per-class results."""
    classes, known = int(batch.seen.form.get(CLASSES, 0)), batch.seen.classes
    if batch.settings.labels or not classes or ONE_COLUMN in batch.seen.form:
        return
    fits = not batch.binary or {batch.settings.positive, classes - 1} <= {0, 1}
    if fits and not known.is_run_over(0, classes):
        note(batch, Y_TRUE, coded(batch, Y_TRUE), np.arange(classes))


def settle_classes(batch: Batch, classes: int) -> None:
    """Record that a batch has a score for each of so many classes."""
    declared = batch.settings.labels
    if declared is not None and len(declared) != classes:
        option = keyword("class_names=" if batch.settings.class_names else "labels=")
        raise InputError(
            worded("the scores have {} classes, and {} names {}", classes, option, len(declared))
        )
    if batch.has_own_columns(classes):
        batch.seen = batch.seen.with_columns(classes)
    else:
        batch.settle(CLASSES, classes)


@derived
def true_class(batch: Batch, classes: int) -> Array:
    """For a score of each class: the column of each row's true class."""
    settle_classes(batch, classes)
    column, declared = coded(batch, Y_TRUE), batch.settings.labels
    positions = codes = column.decode(column.values)
    if declared and not batch.settings.is_positional:
        index = Index(1)
        index.ids(np.array(list(map(code_of, declared))))
        positions = index.ids(codes)
    low, span = window(frozen(positions))
    if low < 0 or low + span > classes:
        flags = (positions < 0) | (positions >= classes)
        code = int(codes[flags.argmax()])
        problem = advised(
            f"the score columns are classes 0 to {classes - 1}",
            worded("name others with {labels=}"),
        )
        problem = problem if declared is None else batch.settings.undeclared
        batch.refuse(Y_TRUE, flags, column.names.get(code, code), problem)
    plain = positions is column.values and ONE_COLUMN not in batch.seen.form
    if not (plain and batch.seen.classes.is_run_over(low, span)):  # This spares a pass.
        note(batch, Y_TRUE, column, codes)
    return frozen(positions.astype(np.int64, copy=False))
