"""The reductions of a matrix of class scores to a value a row.

Each is declared here whole: its kernel for the host, the features that a device computes for it,
and how the same answer follows from those.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.batch.reduced import (
    Feature,
    OnDevice,
    Reduced,
    least_score,
    top_column,
    top_score,
)
from streammetrics.batch.tiles import (
    Kernel,
    Matrix,
    Phases,
    Tile,
    classes_at,
    filled,
    fold_max,
    fold_sum,
    look_ahead,
    others_at,
    score_of,
    scores_at,
    widen,
)
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.interpreter import never_interpreted
from streammetrics.kernels.vectors import Vector, cast, exp, larger, log1p, where
from streammetrics.roles import SCORES, Y_LOGIT, Y_SCORE

_LARGEST = sys.float_info.max
_RUN = 32  # Short float32 sums keep their rounding small.

Answer = tuple[Array, Array]  # Values, and which of them stand.


class Reduction(NamedTuple):
    """Where scores of these `roles` are on a device, it computes `features` for `answer`."""

    kernel: Kernel | Phases
    features: tuple[Feature, ...] = ()
    answer: Any = None
    roles: tuple[str, ...] = SCORES

    def __call__(
        self, scores: Matrix | Reduced, chosen: Array, parameter: float = 0.0, dtype: Any = float
    ) -> tuple[Array, Array]:
        """A value for each row, and flags for the rows that are bad."""
        if isinstance(scores, Matrix):
            return scores.reduce(self.kernel, chosen, parameter, dtype)
        with np.errstate(all="ignore"):
            values, fine = self.answer(scores, chosen, parameter)
            bad = ~fine | np.isnan(values) if values.dtype.kind == "f" else ~fine
            return frozen(values.astype(dtype, copy=False)), bad


def reduction(
    kernel: Kernel | Phases, *features: Feature, roles: tuple[str, ...] = SCORES
) -> Callable[[Callable[[Reduced, Array, float], Answer]], Reduction]:
    """Declare a reduction above its answer, which may read the top score and column too."""
    return lambda answer: Reduction(kernel, features, answer, roles)


@scalar
def _checked(tile: Tile, values: Vector, largest: Vector, faults: Vector, most: float) -> Vector:
    """NaN for the rows with a fault in some lane, or a score above `most`."""
    fine = (fold_max(tile, faults) == 0) & (widen(largest) <= most)
    return where(fine, widen(values), math.nan)


@scalar
def _top(tile: Tile) -> tuple[Vector, Vector, Vector]:
    """The largest score, the first class that has it, and the lanes that met a NaN."""
    largest, best, faults = filled(tile, -math.inf), cast(0, np.int32), cast(0, np.int32)
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores = scores_at(tile, step, -math.inf)
        best = where(scores <= largest, best, classes_at(tile, step))
        largest, faults = larger(scores, largest), where(scores == scores, faults, 1)
    overall = fold_max(tile, largest)
    return overall, 0 - fold_max(tile, where(largest == overall, 0 - best, -(2**31))), faults


@scalar
def _top_class(tile: Tile, unused: Vector, most: float) -> Vector:
    """The first class with the largest score, if none is NaN or above `most`."""
    largest, best, faults = _top(tile)
    return _checked(tile, best, largest, faults, most)


@reduction(_top_class)
def top_class(rows: Reduced, unused: Array, most: float) -> Answer:
    return rows.as_sent(top_column), rows.as_sent(top_score) <= np.float64(most)


def _true_score(on: OnDevice) -> Any:
    return on.scores.gather(-1, on.truth)


def _rank(on: OnDevice) -> Any:
    import torch

    later = torch.arange(on.scores.shape[-1], device=on.scores.device) > on.truth
    ahead = torch.where(later, on.scores >= on[_true_score], on.scores > on[_true_score])
    return ahead.sum(-1, keepdim=True, dtype=torch.int32)


@scalar
def _true_rank(tile: Tile, truth: Vector, most: float) -> Vector:
    """How many classes beat the true one, later ones on ties; checked as `top_class` is."""
    own, rank, faults = score_of(tile, truth), cast(0, np.int32), cast(0, np.int32)
    largest = own
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores = scores_at(tile, step, math.nan)
        ahead = (scores > own) | (scores == own) & (classes_at(tile, step) > truth)
        rank, largest = where(ahead, rank + 1, rank), larger(scores, largest)
        faults = where(scores_at(tile, step, 0) >= -math.inf, faults, 1)
    return _checked(tile, fold_sum(tile, rank), fold_max(tile, largest), faults, most)


@reduction(_true_rank, _rank)
def true_rank(rows: Reduced, truth: Array, most: float) -> Answer:
    return rows.as_sent(_rank), rows.as_sent(top_score) <= np.float64(most)


@scalar
def _lead(tile: Tile, chosen: Vector, unused: float) -> Vector:
    """How far the chosen logit is above the best other, if none is NaN or +inf."""
    own, rival, faults = score_of(tile, chosen), filled(tile, -math.inf), cast(0, np.int32)
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores = others_at(tile, step, chosen, -math.inf)
        rival, faults = larger(scores, rival), where(scores < math.inf, faults, 1)
    return _checked(tile, widen(own) - widen(fold_max(tile, rival)), own, faults, _LARGEST)


lead = Reduction(_lead)  # Only asked of two columns, which come to the host as they are.


@scalar
def _hinge(tile: Tile, truth: Vector, unused: float) -> Vector:
    """What the true class's lead falls short of 1, if the row is finite."""
    loss, faults = larger(cast(0, np.float64), 1 - _lead(tile, truth, 0.0)), cast(0, np.int32)
    for step in range(tile.steps):
        faults = where(scores_at(tile, step, 0) == -math.inf, 1, faults)
    return _checked(tile, loss, loss, faults, math.inf)


def _best_other(on: OnDevice) -> Any:
    return on.scores.to(on.wide).scatter(-1, on.truth, -math.inf).amax(-1, keepdim=True)


@reduction(_hinge, _true_score, _best_other, least_score)
def hinge(rows: Reduced, truth: Array, unused: float) -> Answer:
    finite = np.isfinite(rows[top_score]) & np.isfinite(rows[least_score])
    return np.maximum(1 - (rows[_true_score] - rows[_best_other]), 0), finite


@scalar
def _probabilities(tile: Tile, truth: Vector, slack: float) -> tuple[Vector, Vector]:
    """The true class's score, if the row is a distribution, and the others' sum of squares."""
    own = least = largest = total = filled(tile, 0)
    squares = cast(0, np.float64)
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores, true = scores_at(tile, step, 0), classes_at(tile, step) == truth
        least, largest = where(scores < least, scores, least), larger(scores, largest)
        own, total = where(true, scores, own), total + scores
        others = widen(where(true, 0, scores))
        squares = squares + others * others
    own = score_of(tile, truth) if tile.along else own
    excess = widen(fold_sum(tile, total)) - 1
    faults = where((least >= 0) & (largest <= 1) & (excess >= -slack), 0, cast(1, np.int32))
    return _checked(tile, own, excess, faults, slack), fold_sum(tile, squares)


@scalar
def _true_probability(tile: Tile, truth: Vector, slack: float) -> Vector:
    """The true class's score, if all lie in [0, 1] and their sum within `slack` of 1."""
    return _probabilities(tile, truth, slack)[0]


def row_sum(on: OnDevice) -> Any:
    return on.scores.sum(-1, keepdim=True, dtype=on.wide)


def _are_distributions(rows: Reduced, slack: float) -> Any:
    return (rows[least_score] >= 0) & (rows[top_score] <= 1) & (abs(rows[row_sum] - 1) <= slack)


@reduction(_true_probability, _true_score, least_score, row_sum, roles=(Y_SCORE,))
def true_probability(rows: Reduced, chosen: Array, slack: float) -> Answer:
    """The chosen class is the true one or the top one."""
    own = np.where(chosen == rows.as_sent(top_column), rows[top_score], rows[_true_score])
    return own, _are_distributions(rows, slack)


@scalar
def _misses_of_probabilities(tile: Tile, truth: Vector, slack: float) -> Vector:
    """The squared distance from the truth; checked as `true_probability` is."""
    own, squares = _probabilities(tile, truth, slack)
    return squares + (1 - own) * (1 - own)


def _other_squares(on: OnDevice) -> Any:
    others = on.scores.to(on.wide, copy=True).scatter_(-1, on.truth, 0)
    return others.square_().sum(-1, keepdim=True)


@reduction(_misses_of_probabilities, *true_probability.features, _other_squares, roles=(Y_SCORE,))
def misses_of_probabilities(rows: Reduced, truth: Array, slack: float) -> Answer:
    return rows[_other_squares] + (1 - rows[_true_score]) ** 2, _are_distributions(rows, slack)


@scalar
def _softmax(tile: Tile, chosen: Vector, precision: Vector) -> tuple[Vector, ...]:
    """How far the chosen logit is below the best other; and against that one, the sum of the
    others' odds and of their squares. NaN for a row with NaN, +inf or only -inf.

    Apart from the chosen class, a small loss keeps its digits in float32.
    """
    rival = filled(tile, -math.inf)
    own = score_of(tile, chosen) if tile.along else rival
    for step in range(tile.steps):
        if not tile.along:  # This spares the loop of `score_of`.
            own = where(chosen == step, scores_at(tile, step, 0), own)
        rival = larger(others_at(tile, step, chosen, -math.inf), rival)
    rival = fold_max(tile, rival)
    base = cast(where(rival == -math.inf, 0, rival), precision)
    rest = squares = cast(0, np.float64)
    for low in range(0, tile.steps, _RUN):
        some = some_squares = cast(0, base)
        for step in range(low, min(low + _RUN, tile.steps)):
            look_ahead(tile, step)
            odds = exp(cast(others_at(tile, step, chosen, -math.inf), base) - base)
            some, some_squares = some + odds, some_squares + odds * odds
        rest, squares = rest + widen(some), squares + widen(some_squares)
    gap = where(own < math.inf, widen(rival) - widen(own), math.nan)
    return gap, fold_sum(tile, rest), fold_sum(tile, squares)


@scalar
def _odds_of_others(tile: Tile, chosen: Vector, unused: float) -> tuple[Vector, ...]:
    gap, rest, _ = _softmax(tile, chosen, filled(tile, 0))
    return gap, rest, rest  # The compiler drops the squares.


@scalar
def _against_top(gap: Vector) -> tuple[Vector, Vector]:
    """The odds of the chosen class and of the best other, against the better of the two."""
    lesser = exp(where(gap < 0, gap, 0 - gap))
    return where(gap < 0, 1, lesser), where(gap < 0, lesser, 1)


@scalar
def _cross_entropy(gap: Vector, rest: Vector, unused: Vector) -> Vector:
    """Minus the log-softmax at the true class."""
    mine, rival = _against_top(gap)
    return log1p(rest * rival + (mine - 1)) + where(gap < 0, 0, gap)


def _odds(on: OnDevice) -> tuple[Any, Any]:
    """The odds against the top class, whose own 1 would swamp a small loss; and their sum."""
    odds = (on.scores - on.largest.to(on.wide)).exp_().scatter_(-1, on.top, 0)
    return odds, odds.sum(-1, keepdim=True)


def _odds_sum(on: OnDevice) -> Any:
    return on[_odds][1]


def _surprise(rows: Reduced) -> Any:
    return np.log1p(rows[_odds_sum]) + (rows[top_score] - rows[_true_score])


@reduction(Phases(_odds_of_others, _cross_entropy), _true_score, _odds_sum, roles=(Y_LOGIT,))
def cross_entropy(rows: Reduced, truth: Array, unused: float) -> Answer:
    return _surprise(rows), np.isfinite(rows[top_score])


@scalar
@never_interpreted
def _precise_odds(tile: Tile, top: Vector, unused: float) -> tuple[Vector, ...]:
    """In float64 throughout, for results that are ranked: equal rows of any batches must tie."""
    gap, rest, _ = _softmax(tile, top, cast(0, np.float64))
    return gap, rest, rest


@scalar
def _odds_against(gap: Vector, rest: Vector, unused: Vector) -> Vector:
    """The odds against the top class."""
    mine, rival = _against_top(gap)
    return rest * rival / mine


@reduction(Phases(_precise_odds, _odds_against), _odds_sum, roles=(Y_LOGIT,))
def odds_against(rows: Reduced, top: Array, unused: float) -> Answer:
    return rows[_odds_sum], np.isfinite(rows[top_score])


@scalar
def _odds_and_squares(tile: Tile, truth: Vector, unused: float) -> tuple[Vector, ...]:
    return _softmax(tile, truth, filled(tile, 0))


@scalar
def _misses_of_logits(gap: Vector, rest: Vector, squares: Vector) -> Vector:
    """The squared distance of the softmax from the truth."""
    mine, rival = _against_top(gap)
    rest, squares = rest * rival, squares * rival * rival
    return (squares + rest * rest) / ((mine + rest) * (mine + rest))


def _other_squared_odds(on: OnDevice) -> Any:
    others = (
        on[_odds][0].scatter_(-1, on.top, 1).scatter_(-1, on.truth, 0)
    )  # Nothing else reads it.
    return others.square_().sum(-1, keepdim=True)


@reduction(
    Phases(_odds_and_squares, _misses_of_logits),
    *cross_entropy.features,
    _other_squared_odds,
    roles=(Y_LOGIT,),
)
def misses_of_logits(rows: Reduced, truth: Array, unused: float) -> Answer:
    others = rows[_other_squared_odds] / (1 + rows[_odds_sum]) ** 2
    return others + np.expm1(-_surprise(rows)) ** 2, np.isfinite(rows[top_score])
