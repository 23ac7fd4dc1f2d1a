"""Bins of probability that have equal weight, cut from a histogram when it is read."""

import numpy as np

from streammetrics.batch import matrix, scores
from streammetrics.batch.arrays import frozen
from streammetrics.batch.batch import Batch, Seen
from streammetrics.batch.domains import PROBABILITIES
from streammetrics.kernels.compile import Array
from streammetrics.roles import Y_SCORE
from streammetrics.statistics.base import Context, require
from streammetrics.statistics.calibration import Reliability, outcomes
from streammetrics.statistics.histogram.bins import score_of
from streammetrics.statistics.histogram.columns import Histogram, require_filled
from streammetrics.statistics.histogram.ranking import Ranking
from streammetrics.statistics.histogram.rows import Rows
from streammetrics.statistics.histogram.store import Histograms


class ProbabilityHistogram(Histogram):
    """The probabilities of the positive class, or of the top class, by whether they came true."""

    key = "ProbabilityHistogram()"
    inputs = scores.OF_PROBABILITIES
    reductions = (matrix.true_probability, matrix.odds_against)

    def width(self, seen: Seen) -> int:
        return 1

    def summarise(self, batch: Batch) -> Rows:
        hits, column, logits = outcomes(batch)
        if logits:
            with np.errstate(over="ignore"):
                column = frozen(1 / (1 + np.exp(np.negative(column, dtype=np.float64))))
        elif scores.columns(batch) == 1:
            batch.checked(Y_SCORE, PROBABILITIES)
        return Rows(column[:, None], hits[:, None], batch.weights, batch.slots)

    def check_saved(self, store: Histograms, context: Context) -> None:
        require_filled(store, context, 1)
        require(PROBABILITIES.holds(score_of(store.settled().keys)).all(), "a bin's probability")

    def read(self, store: Histograms, slot: int, context: Context) -> Ranking:
        return store.of_slot(slot, int(context.rows[slot]))[0]


def _edges(values: Array, weights: Array, rows: int, bins: int) -> Array:
    """The inner edges. They round as scikit-learn's do, since a row may lie right on one."""
    ends = np.cumsum(weights)
    ends /= min(1.0, ends[-1] / rows)
    part, rank = np.modf(np.linspace(0, 1, bins + 1)[1:-1] * 100 / 100 * (ends[-1] - 1))
    low, high = values.take(ends.searchsorted([rank, rank + 1], "right"), mode="clip")
    edges: Array = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    return edges


def equal_bins(ranking: Ranking, bins: int, *, logits: bool = False) -> Reliability:
    """The occupied ones of so many bins between the quantiles of probabilities, or of logits."""
    values, weights = ranking.middles
    values = np.exp(-np.logaddexp(0, -values)) if logits else values
    places = _edges(values, weights, ranking.rows, bins).searchsorted(values)
    sums = (weights, ranking.steps.positive[::-1], weights * values)
    weight, hits, expected = (np.bincount(places, x) for x in sums)
    kept = weight > 0
    return Reliability(weight[kept], hits[kept] / weight[kept], expected[kept] / weight[kept])


def gap_limits(ranking: Ranking, bins: int) -> list[tuple[Array, Array]]:
    """Each bin's gap and share of the weight, such that any norm of them is least, and greatest."""
    lowest, _, highest = (_edges(*spread, ranking.rows, bins) for spread in ranking.spreads)
    low, high = score_of(ranking.keys).T
    first, last = highest.searchsorted(low), lowest.searchsorted(high)
    negative, positive = ranking.mass.T / ranking.mass.sum()

    def sure(terms: Array) -> Array:
        return np.bincount(first, terms * (first == last), bins)

    def possible(terms: Array) -> Array:
        changes = np.bincount(first, terms, bins + 1) - np.bincount(last + 1, terms, bins + 1)
        return np.cumsum(changes[:-1]).clip(0)

    # A positive adds 1 - p to its bin's excess of positives, and a negative takes p from it.
    least = sure(positive * (1 - high)) - possible(negative * high)
    most = possible(positive * (1 - low)) - sure(negative * low)
    near, far = np.maximum(least, -most).clip(0), np.maximum(most, -least)
    heaviest = possible(negative + positive)
    lightest = np.maximum(sure(negative + positive), far)  # No gap is above 1.
    return [(x / np.where(w > 0, w, np.inf), w) for x, w in ((near, heaviest), (far, lightest))]
