"""Read columns that have an entry for each label, or for each item of a query."""

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import FLAGS, LOGITS, NUMBERS, Domain, admits
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded

LABEL_COLUMNS = "number of label columns"
_PREDICTED = FLAGS._replace(problem="it must hold 0 and 1; pass probabilities as y_score=")


def _compare(
    chunk: int,
    start: int,
    stop: int,
    data: Array,
    cut: float,
    limits: tuple[float, float, bool],
    out: Array,
    fine: Array,
) -> None:
    source, target, inside = data[start:stop], out[start:stop], True
    for i in range(len(source)):
        value = np.float64(source[i])
        target[i] = value >= cut
        inside &= admits(value, limits[0], limits[1], limits[2], np.nan)
    fine[chunk] = inside


_at_least = threaded(_compare, admits.py_func)  # type: ignore[attr-defined]


def entries(batch: Batch, role: str, domain: Domain) -> Array:
    """A column of shape (rows, entries) like `y_true`, which the caller checks."""
    data, shape = batch.numbers(role, domain), batch.column("y_true").data.shape
    if len(shape) != 2 or data.shape[1:] != shape[1:]:
        raise ValueError(
            f"{role} has shape {batch.column(role).data.shape} and y_true {shape}; each needs "
            "the shape (rows, labels), with the same two or more labels or items in a row"
        )
    return data


def _flags(batch: Batch, role: str, domain: Domain, cut: float) -> Array:
    data = entries(batch, role, domain)
    out, fine = np.empty(data.size, np.uint8), np.empty(chunks_for(data.size), np.bool_)
    limits = domain.low, domain.high, domain.whole
    _at_least(data.size, len(fine), data.reshape(-1), float(cut), limits, out, fine)
    if not fine.all():
        batch.verify(role, domain)
    return frozen(out.reshape(data.shape))


@derived
def true_flags(batch: Batch) -> Array:
    """1 for each label that a row has, else 0."""
    flags, declared = _flags(batch, "y_true", FLAGS, 1), batch.settings.labels
    if batch.settings.multilabel:
        if declared is not None and len(declared) != flags.shape[1]:
            raise ValueError(f"y_true has {flags.shape[1]} columns, and labels= {len(declared)}")
        batch.settle(LABEL_COLUMNS, flags.shape[1])
    return flags


@derived
def predicted_flags(batch: Batch, threshold: float | None) -> Array:
    """1 for each label that a row is predicted to have, else 0."""
    role = scores.prediction_role(batch, threshold)
    if role == "y_pred":
        return _flags(batch, role, _PREDICTED, 1)
    domain = LOGITS if role == "y_logit" else scores.UNIT if threshold is None else NUMBERS
    return _flags(batch, role, domain, scores.cut_for(role, threshold))


@derived
def ranking_scores(batch: Batch) -> Array:
    """The checked score or logit of each entry."""
    role = scores.score_role(batch)
    entries(batch, role, scores.RANKED[role])
    return batch.checked(role, scores.RANKED[role])
