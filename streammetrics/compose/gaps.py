"""How far apart the results of groups lie."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core.results import flat, is_curve, shaped_like
from streammetrics.core.undefined import undefined


class Gap(NamedTuple):
    """The greatest result of a group less the least, and the least over the greatest."""

    difference: Any
    ratio: Any


def gap_of(results: Sequence[Any]) -> Any:
    """A `Gap` shaped like one of these results, or a dict of them where the results are dicts."""
    if results and isinstance(results[0], Mapping):
        keys = dict.fromkeys(key for result in results for key in result)
        return {key: gap_of([x[key] for x in results if key in x]) for key in keys}
    rows = list(map(flat, results))
    if len(set(map(len, rows))) != 1 or is_curve(results[0]):
        return Gap(*[undefined("a gap needs groups, whose results must be no curves")] * 2)
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    if (most == 0).any():
        undefined("the ratio of a gap is undefined where the greatest result is 0")
    ratio = np.where(most == 0, math.nan, least / most)
    return Gap(shaped_like(results[0], most - least), shaped_like(results[0], ratio))
