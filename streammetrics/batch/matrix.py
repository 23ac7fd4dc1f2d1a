"""The reductions of a matrix of class scores to a value a row, for `tiles.Matrix.reduce`."""

import math
import sys

import numpy as np

from streammetrics.batch.tiles import (
    Tile,
    classes_at,
    filled,
    fold_max,
    fold_sum,
    look_ahead,
    others_at,
    score_of,
    scores_at,
)
from streammetrics.kernels.compile import scalar
from streammetrics.kernels.vectors import Vector, cast, exp, larger, log1p, where

_LARGEST = sys.float_info.max
_RUN = 32  # Short float32 sums keep their rounding small.


@scalar
def _wide(values: Vector) -> Vector:
    return cast(values, np.float64)


@scalar
def _checked(tile: Tile, values: Vector, largest: Vector, faults: Vector, most: float) -> Vector:
    """NaN for the rows with a fault in some lane, or a score above `most`."""
    fine = (fold_max(tile, faults) == 0) & (_wide(largest) <= most)
    return where(fine, _wide(values), math.nan)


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
def top_class(tile: Tile, unused: Vector, most: float) -> Vector:
    """The first class with the largest score, if none is NaN or above `most`."""
    largest, best, faults = _top(tile)
    return _checked(tile, best, largest, faults, most)


@scalar
def true_rank(tile: Tile, truth: Vector, most: float) -> Vector:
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


@scalar
def lead(tile: Tile, chosen: Vector, unused: float) -> Vector:
    """How far the chosen logit is above the best other, if none is NaN or +inf."""
    own, rival, faults = score_of(tile, chosen), filled(tile, -math.inf), cast(0, np.int32)
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores = others_at(tile, step, chosen, -math.inf)
        rival, faults = larger(scores, rival), where(scores < math.inf, faults, 1)
    return _checked(tile, _wide(own) - _wide(fold_max(tile, rival)), own, faults, _LARGEST)


@scalar
def hinge(tile: Tile, truth: Vector, unused: float) -> Vector:
    """What the true class's lead falls short of 1, if the row is finite."""
    loss, faults = larger(cast(0, np.float64), 1 - lead(tile, truth, 0.0)), cast(0, np.int32)
    for step in range(tile.steps):
        faults = where(scores_at(tile, step, 0) == -math.inf, 1, faults)
    return _checked(tile, loss, loss, faults, math.inf)


@scalar
def _probabilities(tile: Tile, truth: Vector, slack: float) -> tuple[Vector, Vector]:
    """The true class's score, if the row is a distribution, and the others' sum of squares."""
    own = least = largest = score_of(tile, truth)
    total, squares = filled(tile, 0), cast(0, np.float64)
    for step in range(tile.steps):
        look_ahead(tile, step)
        scores = others_at(tile, step, truth, 0)
        least, largest = where(scores < least, scores, least), larger(scores, largest)
        total, squares = total + scores, squares + _wide(scores) * _wide(scores)
    excess = _wide(fold_sum(tile, total) + own) - 1
    faults = where((least >= 0) & (largest <= 1) & (excess >= -slack), 0, cast(1, np.int32))
    return _checked(tile, own, excess, faults, slack), fold_sum(tile, squares)


@scalar
def true_probability(tile: Tile, truth: Vector, slack: float) -> Vector:
    """The true class's score, if all lie in [0, 1] and their sum within `slack` of 1."""
    return _probabilities(tile, truth, slack)[0]


@scalar
def misses_of_probabilities(tile: Tile, truth: Vector, slack: float) -> Vector:
    """The squared distance from the truth; checked as `true_probability` is."""
    own, squares = _probabilities(tile, truth, slack)
    return squares + (1 - own) * (1 - own)


@scalar
def _softmax(tile: Tile, chosen: Vector, precision: Vector) -> tuple[Vector, ...]:
    """The chosen logit's gap to the top; against the top, its odds, and the sum of the others' odds
    and of their squares. NaN for a row with NaN, +inf or only -inf.

    The others are summed against the best of them, so a small loss keeps its digits in float32.
    """
    own, rival = _wide(score_of(tile, chosen)), filled(tile, -math.inf)
    for step in range(tile.steps):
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
        rest, squares = rest + _wide(some), squares + _wide(some_squares)
    gap = where(own < math.inf, _wide(rival) - own, math.nan)
    lesser = exp(where(gap < 0, gap, 0 - gap))
    mine, scale = where(gap < 0, 1, lesser), where(gap < 0, lesser, 1)
    rest, squares = fold_sum(tile, rest) * scale, fold_sum(tile, squares) * scale * scale
    return where(gap < 0, 0, gap), mine, rest, squares


@scalar
def cross_entropy(tile: Tile, truth: Vector, unused: float) -> Vector:
    """Minus the log-softmax at the true class."""
    gap, mine, rest, _ = _softmax(tile, truth, filled(tile, 0))
    return log1p(rest + (mine - 1)) + gap


@scalar
def odds_against(tile: Tile, top: Vector, unused: float) -> Vector:
    """The odds against the top class, in float64 throughout, for results that are ranked."""
    _, mine, rest, _ = _softmax(tile, top, cast(0, np.float64))
    return rest / mine


@scalar
def misses_of_logits(tile: Tile, truth: Vector, unused: float) -> Vector:
    """The squared distance of the softmax from the truth."""
    _, mine, rest, squares = _softmax(tile, truth, filled(tile, 0))
    return (squares + rest * rest) / ((mine + rest) * (mine + rest))
