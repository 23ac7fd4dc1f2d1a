"""Sums over a long column of binary scores that read the truth as it came.

The usual way makes a flag of each label first, which is one more pass through memory.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics.batch import scores
from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Batch
from streammetrics.batch.labels import Coded
from streammetrics.batch.truth import note
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.threads import CHUNK
from streammetrics.kernels.vectors import where
from streammetrics.roles import Y_TRUE
from streammetrics.statistics.sums import Term, all_finite

LONG = CHUNK // 4  # Fewer rows do not repay a kernel of their own.
_GLANCE = 128


def in_one_pass(batch: Batch, add: Callable[[Array, Array], Array]) -> Array | None:
    """`add(truth, scores)`, if the labels are 0 and 1 and the scores are good; else None.

    `add` gives sums that are not finite for any other label, and for a bad score.
    """
    if batch.size <= LONG or batch.slots is not None:
        return None
    role, settings, (data, names, _) = (
        scores.score_role(batch),
        batch.settings,
        batch.column(Y_TRUE),
    )
    if settings.multilabel or settings.positive != 1 or names is not None:
        return None
    if data.ndim > 1 or batch.column(role).data.ndim > 1 or batch.column(role).names is not None:
        return None
    truth = batch.numbers(Y_TRUE, strided=True)
    # The sums do not say whether both labels occur.
    known = ONE_COLUMN in batch.seen.form and batch.seen.classes.is_run_over(0, 2)
    first = set(truth[:_GLANCE].tolist())
    if not (first <= {0, 1} if known else first == {0, 1}):
        return None
    if not all_finite(tables := add(truth, batch.numbers(role, strided=True))):
        return None
    if not known:
        batch.settle(ONE_COLUMN, 1)
        note(batch, Y_TRUE, Coded(truth), np.arange(2))
    batch.settle(CLASSES, 2)
    return tables


@functools.cache
def of_zero_or_one(term: Term) -> Term:
    """A term that is NaN unless its first column is 0 or 1."""
    value = scalar(term)

    def checked(label: float, score: float, parameter: float) -> Any:
        return where((label == 0) | (label == 1), value(label, score, parameter), math.nan)

    return checked
