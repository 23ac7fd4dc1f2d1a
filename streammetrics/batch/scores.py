"""Read a batch's scores or logits as what a statistic needs of them."""

import math
from collections.abc import Container

import numpy as np

from streammetrics.batch import matrix
from streammetrics.batch.arrays import HALVES, frozen
from streammetrics.batch.batch import CLASSES, SCALE, Batch, derived
from streammetrics.batch.domains import (
    AS_LOGITS,
    LABELS,
    LOGITS,
    NUMBERS,
    PROBABILITIES,
    RANKS,
    Domain,
    scan,
)
from streammetrics.batch.labels import NEGATIVE, Coded, code_of
from streammetrics.batch.matrix import Reduction
from streammetrics.batch.reduced import Reduced
from streammetrics.batch.settings import Settings
from streammetrics.batch.tiles import NONE, Matrix
from streammetrics.batch.truth import coded, is_positive, true_class
from streammetrics.errors import InputError, Message, advised, keyword, role_name, worded
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.roles import SCORES, Y_LOGIT, Y_PRED, Y_SCORE, Y_TRUE

_UNIT = Domain(
    0.0,
    1.0,
    advised(
        worded("scores outside [0, 1] need an explicit {threshold=}"),
        AS_LOGITS,
    ),
    any_matrix=True,
)
RANKED = {Y_PRED: NUMBERS, Y_SCORE: RANKS, Y_LOGIT: LOGITS}
# The inputs of statistics that rank rows by their scores, and of those that need probabilities.
OF_RANKS = {Y_TRUE: LABELS, Y_SCORE: RANKS, Y_LOGIT: LOGITS}
OF_PROBABILITIES = OF_RANKS | {Y_SCORE: PROBABILITIES}


@derived
def score_role(batch: Batch) -> str:
    """Which of `y_score` and `y_logit` the batch has."""
    roles = [role for role in SCORES if role in batch.columns]
    if len(roles) != 1:
        given = ", ".join(batch.columns)
        raise InputError(worded("exactly one of {y_score} and {y_logit} is needed; got {}", given))
    batch.settle(SCALE, roles[0])
    return roles[0]


@derived
def class_scores(batch: Batch, role: str) -> Matrix | Reduced:
    data = batch.column(role).data
    if isinstance(data, Reduced):
        return data.keeping(batch.index)
    return Matrix(data if data.dtype in HALVES else batch.numeric(role), batch.index)


def columns(batch: Batch) -> int:
    """How many scores or logits a row has."""
    role = score_role(batch)
    return class_scores(batch, role).classes if batch.has_classes(role) else 1


def single_column(batch: Batch, role: str) -> Array:
    """One score a row, which the caller checks."""
    is_positive(batch)
    batch.settle(CLASSES, 2)
    return batch.numbers(role)


def _truth(batch: Batch) -> Array:
    return true_class(batch, class_scores(batch, score_role(batch)).classes)


def _reduce(
    batch: Batch,
    role: str,
    domain: Domain,
    reduction: Reduction,
    chosen: Array,
    dtype: type = float,
) -> Array:
    """Reduce class scores, and refuse the bad rows."""
    values, bad = reduction(class_scores(batch, role), chosen, domain.high, dtype)
    refuse_rows(batch, role, domain, bad)
    return values


def refuse_rows(batch: Batch, role: str, domain: Domain, bad: Array) -> None:
    """Refuse any flagged rows, which leave the domain or have no finite logit."""
    if bad.any():
        batch.verify(role, domain, bad)
        batch.refuse(role, bad, -math.inf, "some logit must be finite", missing=True)


def slack_for(classes: int) -> float:
    """How far from 1 a row of probabilities may sum: room for rounding to two decimals."""
    return min(0.01 + 0.005 * classes, 0.1)


def _reduce_probabilities(batch: Batch, reduction: Reduction, chosen: Array) -> Array:
    """Reduce `y_score`, and refuse the rows that are no distributions."""
    scores = class_scores(batch, Y_SCORE)
    values, bad = reduction(scores, chosen, slack_for(scores.classes))
    if bad.any():
        batch.verify(Y_SCORE, PROBABILITIES, bad)
        remedy = Message("", "give a second model with --against, and ") + AS_LOGITS
        problem = advised("a row's probabilities must sum to 1", remedy)
        shown = scores[matrix.row_sum] if isinstance(scores, Reduced) else _rows(batch, Y_SCORE)
        batch.refuse(Y_SCORE, bad, shown[bad.argmax()].tolist(), problem)
    return values


def _rows(batch: Batch, role: str) -> Array:
    return frozen(batch.take(batch.numeric(role).reshape(-1, class_scores(batch, role).classes)))


@derived
def top_class(batch: Batch, role: str) -> Array:
    """The column of each row's largest score, the first if several tie."""
    return _reduce(batch, role, RANKED[role], matrix.top_class, NONE, np.int32)


@derived
def true_probability(batch: Batch) -> Array:
    """The probability that each row of `y_score` gives to its true class."""
    return _reduce_probabilities(batch, matrix.true_probability, _truth(batch))


def require_distributions(batch: Batch) -> None:
    """Refuse class columns of `y_score` that do not sum to 1, such as logits given by position."""
    if not batch.settings.multilabel and score_role(batch) == Y_SCORE and columns(batch) > 2:
        true_probability(batch)


@derived
def true_rank(batch: Batch) -> Array:
    """How many classes outscore each row's true class."""
    role = score_role(batch)
    return _reduce(batch, role, RANKED[role], matrix.true_rank, _truth(batch), np.int32)


def losses(batch: Batch, reduction: Reduction, domain: Domain) -> Array | float:
    """Each row's loss against its true class; or their sum, if rows have no weights or slots."""
    role, truth = score_role(batch), _truth(batch)
    scores, distributions = class_scores(batch, role), domain is PROBABILITIES
    if isinstance(scores, Matrix) and batch.weights is None and batch.slots is None:
        limit = slack_for(scores.classes) if distributions else domain.high
        if not math.isnan(total := scores.total(reduction.kernel, truth, limit)):
            return total
    if distributions:
        return _reduce_probabilities(batch, reduction, truth)
    return _reduce(batch, role, domain, reduction, truth)


@derived
def confidence(batch: Batch) -> tuple[Array, Array]:
    """Whether each row's top class is the true one, and its probability."""
    role = score_role(batch)
    truth, top = _truth(batch), frozen(top_class(batch, role).astype(np.int64))
    if role == Y_SCORE:
        chances = _reduce_probabilities(batch, matrix.true_probability, top)
    else:
        chances = frozen(1 / (1 + _reduce(batch, role, LOGITS, matrix.odds_against, top)))
    return frozen((top == truth).view(np.uint8)), chances


@threaded
def _log_softmax(
    chunk: int, start: int, stop: int, logits: Array, top: Array, odds: Array, out: Array
) -> None:
    for i in range(start, stop):
        row, logs = logits[i], out[i]
        largest, surprise = np.float64(row[top[i]]), math.log1p(odds[i])
        for j in range(len(row)):
            logs[j] = (row[j] - largest) - surprise


@derived
def ranking_scores(batch: Batch) -> Array:
    """A checked array of (rows, classes) that orders the rows for each class."""
    role = score_role(batch)
    data = _rows(batch, role)
    if role == Y_SCORE:
        if scan(data, NUMBERS)[0]:
            batch.verify(role, NUMBERS)
        return data
    # One layout gives one order of summation, so equal rows tie however they arrive.
    top, logs = frozen(top_class(batch, role).astype(np.int64)), np.empty(data.shape)
    odds, bad = matrix.odds_against(Matrix(data, None), top)
    refuse_rows(batch, role, LOGITS, bad)
    _log_softmax(len(data), min(len(data), chunks_for(data.size)), data, top, odds, logs)
    return logs


def positive_column(settings: Settings) -> int | None:
    """Which of two score columns is the positive class, if either is."""
    labels = settings.labels or (0, 1)
    return labels.index(settings.positive) if settings.positive in labels else None


@derived
def binary_scores(batch: Batch) -> tuple[Array, Array]:
    """Whether each row is positive, and its score or logit for that class."""
    role = score_role(batch)
    domain = RANKED[role]
    if not batch.has_classes(role):
        single_column(batch, role)
        return is_positive(batch), batch.checked(role, domain)
    scores, chosen = class_scores(batch, role), positive_column(batch.settings)
    if scores.classes != 2:
        raise InputError.about(
            role, f"has {scores.classes} columns; a binary metric takes one or two"
        )
    truth, positive = true_class(batch, 2), batch.settings.positive
    if chosen is None:
        raise InputError(
            worded("{} is no column of {}", keyword(f"pos_label={positive!r}"), role_name(role)),
            worded("name them with {labels=}"),
        )
    place = frozen(np.full(batch.size, chosen))
    if role == Y_LOGIT:
        column = _reduce(batch, role, domain, matrix.lead, place)
    else:  # One column alone ranks the rows rightly only if the other follows from it.
        column = _reduce_probabilities(batch, matrix.true_probability, place)
    return frozen((truth == chosen).view(np.uint8)), column


def prediction_role(batch: Batch, threshold: float | None) -> str:
    """The column that predicted labels come from."""
    return Y_PRED if takes_labels(batch.columns, threshold) else score_role(batch)


def takes_labels(roles: Container[str], threshold: float | None) -> bool:
    """Whether predicted labels come from `y_pred`, and not from scores."""
    return not any(role in roles for role in SCORES) or (Y_PRED in roles and threshold is None)


def domain_for(role: str, threshold: float | None) -> Domain:
    """The values that can be held against a threshold."""
    return _UNIT if role == Y_SCORE and threshold is None else RANKED[role]


def cut_for(role: str, threshold: float | None) -> float:
    """A threshold on the scale of a column."""
    cut = 0.5 if threshold is None else threshold
    if role != Y_LOGIT:
        return cut
    if not 0 <= cut <= 1:
        raise InputError(
            worded("{} must be a probability when used with {y_logit}", keyword(f"threshold={cut}"))
        )
    with np.errstate(divide="ignore"):
        return float(np.log(cut) - np.log(1 - cut))


@derived
def predicted(batch: Batch, threshold: float | None) -> tuple[str, Coded]:
    """The predicted labels, and the role of the column that they came from."""
    role = prediction_role(batch, threshold)
    given, declared = role == Y_PRED, batch.settings.labels or ()
    if batch.has_classes(role):
        classes = class_scores(batch, role).classes
        true_class(batch, classes)
        if threshold is None:
            top = top_class(batch, role)
            return role, Coded(top) if batch.settings.is_positional else Coded.of(top, declared)
        if given:
            raise InputError(
                worded("a threshold needs to know the scale: pass {y_score=} or {y_logit=}")
            )
    elif given:
        return role, coded(batch, role)

    cut, domain = cut_for(role, threshold), domain_for(role, threshold)
    if batch.has_classes(role):
        flags = frozen((binary_scores(batch)[1] >= cut).view(np.uint8))
    else:
        single_column(batch, role)
        flags = batch.flags(role, domain, cut)
    positive = Coded.of(flags, [batch.settings.positive])
    return role, positive._replace(codes=np.array([NEGATIVE, code_of(batch.settings.positive)]))
