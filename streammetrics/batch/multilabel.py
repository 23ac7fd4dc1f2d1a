"""Read columns that have an entry for each label, or for each item of a query."""

from streammetrics.batch import scores
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import FLAGS, Domain
from streammetrics.errors import InputError, advised, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_PRED, Y_TRUE

LABEL_COLUMNS = "number of label columns"
_PREDICTED = FLAGS._replace(
    problem=advised("it must hold 0 and 1", worded("pass probabilities as {y_score=}"))
)


def entries(batch: Batch, role: str) -> Array:
    """A column of shape (rows, entries) like `y_true`, which the caller checks."""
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
                "pass a row for each query, with two or more items in it",
            )
        )
    data = batch.numbers(role)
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
    return data


def _flags(batch: Batch, role: str, domain: Domain, cut: float) -> Array:
    entries(batch, role)
    return batch.flags(role, domain, cut)


@derived
def true_flags(batch: Batch) -> Array:
    """1 for each label that a row has, else 0."""
    flags, declared = _flags(batch, Y_TRUE, FLAGS, 1), batch.settings.labels
    if batch.settings.multilabel:
        if declared is not None and len(declared) != flags.shape[1]:
            raise InputError.about(
                Y_TRUE, worded("has {} columns, and {labels=} {}", flags.shape[1], len(declared))
            )
        batch.settle(LABEL_COLUMNS, flags.shape[1])
    return flags


@derived
def predicted_flags(batch: Batch, threshold: float | None) -> Array:
    """1 for each label that a row is predicted to have, else 0."""
    role = scores.prediction_role(batch, threshold)
    if role == Y_PRED:
        return _flags(batch, role, _PREDICTED, 1)
    return _flags(batch, role, scores.domain_for(role, threshold), scores.cut_for(role, threshold))


@derived
def ranking_scores(batch: Batch) -> Array:
    """The checked score or logit of each entry."""
    role = scores.score_role(batch)
    entries(batch, role)
    return batch.checked(role, scores.RANKED[role])
