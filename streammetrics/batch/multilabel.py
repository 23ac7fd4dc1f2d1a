"""Read columns that have an entry for each label, or for each item of a query."""

from typing import Any

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import FLAGS, Domain, at_least, scan
from streammetrics.batch.sparse import Sparse, joined
from streammetrics.errors import InputError, advised, keyword, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_PRED, Y_TRUE

LABEL_COLUMNS = "number of label columns"
IGNORED = 2  # What a sparse truth holds in such cells, beside 0 and 1.
_PREDICTED = FLAGS._replace(
    problem=advised("it must hold 0 and 1", worded("pass probabilities as {y_score=}"))
)


def entries(batch: Batch, role: str) -> Array:
    """A column of shape (rows, entries) like `y_true`, which the caller checks."""
    _width(batch, role)
    return batch.numbers(role)


def _width(batch: Batch, role: str) -> int:
    """How many entries a row has, in this column as in `y_true`."""
    shape = batch.column(Y_TRUE).data.shape
    if len(shape) != 2:
        raise InputError(
            worded(
                "{y_true} has one column, and needs one for each of two or more labels or "
                "items; a single label is a binary problem, which needs no multilabel=True"
            )
            if batch.settings.multilabel
            else advised(
                worded("{y_true} has one column"),
                worded("name the query of each row with {query=}, or pass a row for each query"),
            )
        )
    data = batch.column(role).data
    if data.shape[1:] != shape[1:]:
        columns = data.shape[1] if data.ndim > 1 else 1
        raise InputError.about(
            Y_TRUE,
            worded(
                "has {} columns and {} has {}; each needs one for each label or item",
                shape[1],
                role_name(role),
                columns,
            ),
        )
    return int(shape[1])


def _settle_labels(batch: Batch) -> None:
    labels, declared = _width(batch, Y_TRUE), batch.settings.labels
    if batch.settings.multilabel:
        if declared is not None and len(declared) != labels:
            option = keyword("class_names=" if batch.settings.class_names else "labels=")
            raise InputError.about(
                Y_TRUE, worded("has {} columns, and {} {}", labels, option, len(declared))
            )
        batch.settle(LABEL_COLUMNS, labels)


def _or_ignored(batch: Batch, domain: Domain) -> Domain:
    ignored = batch.settings.ignore_index
    return domain._replace(also=ignored) if isinstance(ignored, int) else domain


def _checked(batch: Batch, role: str, domain: Domain) -> Sparse:
    """The rows that count of a sparse column."""
    data: Any = batch.column(role).data
    matrix: Sparse = data.take(batch.index)
    outside = ~domain.holds(matrix.values)
    for wrong, missing in ((outside & ~np.isfinite(matrix.values), True), (outside, False)):
        if wrong.any():
            problem = "values must be finite" if missing else domain.rule
            value = matrix.values[wrong.argmax()].item()
            batch.refuse(role, matrix.count(wrong) > 0, value, problem, missing=missing)
    return matrix


@derived
def _sparse_truth(batch: Batch) -> Sparse:
    matrix = _checked(batch, Y_TRUE, _or_ignored(batch, FLAGS))
    known = FLAGS.holds(matrix.values)
    return matrix.holding(np.where(known, matrix.values, IGNORED).astype(np.uint8))


@derived
def _truth(batch: Batch) -> tuple[Array, Array | None]:
    """The unchecked truth with 0 in ignored cells, and flags for those if there are any."""
    _settle_labels(batch)
    ignored = batch.settings.ignore_index
    if isinstance(batch.column(Y_TRUE).data, Sparse):
        values, ignored = _sparse_truth(batch).dense(), ignored and IGNORED
    else:
        values = batch.numbers(Y_TRUE)
    if ignored is None or not (cells := values == ignored).any():
        return frozen(values), None
    return frozen(values * ~cells), cells


def ignored_cells(batch: Batch) -> Array | None:
    """Flags for the cells whose truth is `ignore_index`, if there are any."""
    return _truth(batch)[1]


def truth_within(batch: Batch, domain: Domain) -> Array:
    """The checked truth, with 0 in ignored cells."""
    values = _truth(batch)[0]
    if scan(values, domain)[0]:
        batch.verify(Y_TRUE, _or_ignored(batch, domain))
    return values


@derived
def flags_if_any(batch: Batch) -> Array | None:
    """The `true_flags`, unless the truth holds other values."""
    return at_least(_truth(batch)[0], 1, FLAGS)


def true_flags(batch: Batch) -> Array:
    """1 for each label that a row has, else 0, as in ignored cells."""
    if (flags := flags_if_any(batch)) is None:
        batch.verify(Y_TRUE, _or_ignored(batch, FLAGS))
    assert flags is not None
    return frozen(flags)


def _decision(batch: Batch, threshold: float | None) -> tuple[str, Domain, float]:
    """The column that predicts labels, its domain, and the value from which it says yes."""
    role = scores.prediction_role(batch, threshold)
    _width(batch, role)
    if role == Y_PRED:
        return role, _PREDICTED, 1
    return role, scores.domain_for(role, threshold), scores.cut_for(role, threshold)


@derived
def predicted_flags(batch: Batch, threshold: float | None) -> Array:
    """1 for each label that a row is predicted to have, else 0, as in ignored cells."""
    role, domain, cut = _decision(batch, threshold)
    if isinstance(batch.column(role).data, Sparse) and cut > 0:
        flags = _sparse_guess(batch, role, domain, cut).dense()
    else:
        flags = batch.flags(role, domain, cut)
    ignored = ignored_cells(batch)
    return frozen(flags if ignored is None else flags * ~ignored)


def _sparse_guess(batch: Batch, role: str, domain: Domain, cut: float) -> Sparse:
    matrix = _checked(batch, role, domain)
    return matrix.holding((matrix.values >= np.float64(cut)).view(np.uint8))


@derived
def stored_cells(batch: Batch, threshold: float | None) -> tuple[Array, Array, Array] | None:
    """If both matrices are sparse: the row, label and outcome of each cell that either stores.

    Outcomes are 0 to 3 for TN, FP, FN and TP, and 4 in ignored cells. All other cells are TN.
    """
    if not isinstance(batch.column(Y_TRUE).data, Sparse):
        return None
    role, domain, cut = _decision(batch, threshold)
    if not (isinstance(batch.column(role).data, Sparse) and cut > 0):
        return None
    _settle_labels(batch)
    rows, labels, true, guess = joined(
        _sparse_truth(batch), _sparse_guess(batch, role, domain, cut)
    )
    return rows, labels, np.minimum(2 * true + guess, 2 * IGNORED)


@derived
def ranking_scores(batch: Batch) -> Array:
    """The checked score or logit of each entry."""
    role = scores.score_role(batch)
    entries(batch, role)
    return batch.checked(role, scores.RANKED[role])
