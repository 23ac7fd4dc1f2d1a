"""Read a batch's scores or logits as what a statistic needs of them."""

import math
from types import ModuleType

import numpy as np

from streammetrics.batch import matrix, tiles
from streammetrics.batch.arrays import HALVES, frozen
from streammetrics.batch.batch import Batch, derived
from streammetrics.batch.domains import FINITE, LOGITS, NUMBERS, PROBABILITIES, Domain, scan
from streammetrics.batch.labels import NEGATIVE, Coded, code_of
from streammetrics.batch.matrix import Matrix
from streammetrics.batch.reduced import ReducedMatrix, StandIn
from streammetrics.batch.settings import Settings
from streammetrics.batch.truth import CLASSES, coded, is_positive, true_class
from streammetrics.kernels.compile import Array

_UNIT = PROBABILITIES._replace(
    problem="scores outside [0, 1] need an explicit threshold=; pass logits as y_logit="
)
RANKED = {"y_pred": NUMBERS, "y_score": NUMBERS, "y_logit": LOGITS}


@derived
def score_role(batch: Batch) -> str:
    """Which of `y_score` and `y_logit` the batch has."""
    roles = [role for role in ("y_score", "y_logit") if role in batch.columns]
    if len(roles) != 1:
        given = ", ".join(batch.columns)
        raise ValueError(f"exactly one of y_score and y_logit is needed; got {given}")
    batch.settle("scale", roles[0])
    return roles[0]


def has_classes(batch: Batch, role: str) -> bool:
    """Whether a column has a score for each class."""
    return batch.column(role).data.ndim > batch.column("y_true").data.ndim == 1


@derived
def class_scores(batch: Batch, role: str) -> Matrix:
    batch.expect(role, FINITE)
    data = batch.column(role).data
    if isinstance(data, StandIn):
        return ReducedMatrix.behind(data, batch.index)
    return Matrix.of(data if data.dtype in HALVES else batch.numeric(role), batch.index)


def _kernels(scores: Matrix) -> ModuleType:
    return tiles if scores.classes <= 48 or scores.layout[4] != 1 else matrix


def columns(batch: Batch) -> int:
    """How many scores or logits a row has."""
    role = score_role(batch)
    return class_scores(batch, role).classes if has_classes(batch, role) else 1


def single_column(batch: Batch, role: str, domain: Domain) -> Array:
    """One score a row, which the caller checks."""
    is_positive(batch)
    batch.settle(CLASSES, 2)
    return batch.numbers(role, domain)


@derived
def top_class(batch: Batch, role: str) -> Array:
    """The column of each row's largest score, the first if several tie."""
    domain = RANKED[role]
    scores = class_scores(batch, role)
    top = scores.reduce(_kernels(scores).top_class, np.int32, domain.high)
    if top.min() < 0:
        batch.verify(role, domain, top < 0)
    return frozen(top)


@derived
def true_probability(batch: Batch) -> Array:
    """The probability that each row of `y_score` gives to its true class."""
    scores = class_scores(batch, "y_score")
    slack = min(0.01 + 0.005 * scores.classes, 0.1)  # Room for rounding to two decimals.
    batch.expect("y_score", PROBABILITIES._replace(slack=0.99 * slack))
    truth = true_class(batch, scores.classes)
    chosen = scores.reduce(_kernels(scores).true_probability, np.float64, truth, slack)
    if (wrong := np.isnan(chosen)).any():
        batch.verify("y_score", PROBABILITIES, wrong)
        problem = "a row's probabilities must sum to 1; pass logits as y_logit="
        row = batch.take(batch.numeric("y_score").reshape(-1, scores.classes))[wrong.argmax()]
        batch.refuse("y_score", wrong, row.tolist(), problem)
    return frozen(chosen)


@derived
def cross_entropy(batch: Batch) -> Array:
    """Minus the log of the probability that each row of `y_logit` gives to its true class."""
    scores = class_scores(batch, "y_logit")
    losses = scores.reduce(
        _kernels(scores).cross_entropy, np.float64, true_class(batch, scores.classes)
    )
    _refuse_undefined_logits(batch, losses)
    return frozen(losses)


def _refuse_undefined_logits(batch: Batch, results: Array) -> None:
    if (wrong := np.isnan(results)).any():
        batch.verify("y_logit", LOGITS, wrong)
        batch.refuse("y_logit", wrong, -math.inf, "some logit must be finite", missing=True)


@derived
def true_rank(batch: Batch) -> Array:
    """How many classes outscore each row's true class."""
    role = score_role(batch)
    scores = class_scores(batch, role)
    most = np.finfo(scores.precision).max if role == "y_logit" else scores.precision("inf")
    ranks = scores.reduce(matrix.true_rank, np.int32, true_class(batch, scores.classes), most)
    if ranks.min() < 0:
        batch.verify(role, RANKED[role], ranks < 0)
    return ranks


def hinges(batch: Batch) -> Array:
    """Each row's hinge loss."""
    role = score_role(batch)
    scores = class_scores(batch, role)
    losses = scores.reduce(matrix.hinge, np.float64, true_class(batch, scores.classes))
    if (wrong := np.isnan(losses)).any():
        batch.verify(role, FINITE, wrong)
    return losses


def squared_misses(batch: Batch) -> Array:
    """The squared distance of each row's probabilities from its true class."""
    role = score_role(batch)
    scores = class_scores(batch, role)
    if role == "y_score":
        true_probability(batch)  # Checks the rows.
    truth = true_class(batch, scores.classes)
    misses = scores.reduce(matrix.squared_misses, np.float64, truth, role == "y_logit")
    _refuse_undefined_logits(batch, misses)
    return misses


@derived
def confidence(batch: Batch) -> tuple[Array, Array]:
    """Whether each row's top class is the true one, and its probability."""
    role = score_role(batch)
    scores = class_scores(batch, role)
    truth, top = true_class(batch, scores.classes), frozen(top_class(batch, role).astype(np.int64))
    if role == "y_score":
        true_probability(batch)  # Checks the rows.
        chances = scores.reduce(matrix.class_column, np.float64, top)
    else:
        chances = np.exp(-scores.reduce(_kernels(scores).cross_entropy, np.float64, top))
        _refuse_undefined_logits(batch, chances)
    return frozen((top == truth).view(np.uint8)), frozen(chances)


@derived
def ranking_scores(batch: Batch) -> Array:
    """A checked array of (rows, classes) that orders the rows for each class."""
    role = score_role(batch)
    scores = class_scores(batch, role)
    if role == "y_score":
        data = frozen(batch.take(batch.numeric(role).reshape(-1, scores.classes)))
        if scan(data, NUMBERS)[0]:
            batch.verify(role, NUMBERS)
        return data
    logs = scores.reduce(matrix.log_softmax, (np.float64, scores.classes))
    _refuse_undefined_logits(batch, logs[:, 0])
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
    if not has_classes(batch, role):
        single_column(batch, role, domain)
        return is_positive(batch), batch.checked(role, domain)
    scores, chosen = class_scores(batch, role), positive_column(batch.settings)
    if scores.classes != 2:
        raise ValueError(f"{role} has {scores.classes} columns; a binary metric takes one or two")
    truth, positive = true_class(batch, 2), batch.settings.positive
    if chosen is None:
        raise ValueError(f"pos_label={positive!r} is no column of {role}; name them with labels=")
    top_class(batch, role)  # Checks both columns.
    column = scores.reduce(matrix.class_column, np.float64, np.broadcast_to(chosen, batch.size))
    if role == "y_logit":
        with np.errstate(invalid="ignore", over="ignore"):
            column -= scores.reduce(
                matrix.class_column, np.float64, np.broadcast_to(1 - chosen, batch.size)
            )
        _refuse_undefined_logits(batch, column)
    return frozen((truth == chosen).view(np.uint8)), frozen(column)


def prediction_role(batch: Batch, threshold: float | None) -> str:
    """The column that predicted labels come from."""
    scored = "y_score" in batch.columns or "y_logit" in batch.columns
    given = not scored or ("y_pred" in batch.columns and threshold is None)
    return "y_pred" if given else score_role(batch)


def domain_for(role: str, threshold: float | None) -> Domain:
    """The values that can be held against a threshold."""
    return _UNIT if role == "y_score" and threshold is None else RANKED[role]


def cut_for(role: str, threshold: float | None) -> float:
    """A threshold on the scale of a column."""
    cut = 0.5 if threshold is None else threshold
    if role != "y_logit":
        return cut
    if not 0 <= cut <= 1:
        raise ValueError(f"threshold={cut} must be a probability when used with y_logit")
    with np.errstate(divide="ignore"):
        return float(np.log(cut) - np.log(1 - cut))


@derived
def predicted(batch: Batch, threshold: float | None) -> tuple[str, Coded]:
    """The predicted labels, and the role of the column that they came from."""
    role = prediction_role(batch, threshold)
    given, declared = role == "y_pred", batch.settings.labels
    if has_classes(batch, role):
        classes = class_scores(batch, role).classes
        true_class(batch, classes)
        if threshold is None:
            top = top_class(batch, role)
            return role, Coded(top) if declared is None else Coded.of(top, declared)
        if given:
            raise ValueError("a threshold needs to know the scale: pass y_score= or y_logit=")
    elif given:
        return role, coded(batch, role)

    cut, domain = cut_for(role, threshold), domain_for(role, threshold)
    if has_classes(batch, role):
        flags = frozen((binary_scores(batch)[1] >= cut).view(np.uint8))
    else:
        single_column(batch, role, domain)
        flags = batch.flags(role, domain, cut)
    positive = Coded.of(flags, [batch.settings.positive])
    return role, positive._replace(codes=np.array([NEGATIVE, code_of(batch.settings.positive)]))
