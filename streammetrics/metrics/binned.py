"""What the metrics that read a histogram share: its budget, and a warning where that is short."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics.core.accumulator import Result
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.state import State
from streammetrics.core.undefined import undefined
from streammetrics.statistics.histogram.columns import Histogram

_TOLERANCE = 0.01
_MOST_BINS = 1 << 28


class BinnedMetric(Metric[Result]):
    """A formula over histograms.

    min_bins: each group, window or class is exact up to at least so many distinct values, and
        keeps about so many bins past that, of 32 bytes each. By default they share a budget.
    """

    min_bins: int | None = None

    def __post_init__(self) -> None:
        if self.min_bins is not None:
            self.require_count("min_bins")
            self.require("min_bins", self.min_bins <= _MOST_BINS, f"at most {_MOST_BINS:,}")
        super().__post_init__()

    def _histogram(self, kind: Callable[..., Histogram], **fields: Any) -> Histogram:
        return kind(min_bins=self.min_bins or 0, **fields)

    def _warn_if_wide(self, values: Any, widths: Any) -> None:
        if np.any(widths > _TOLERANCE * np.abs(values)):
            undefined(
                f"{self.name} is an estimate with bounds wider than {_TOLERANCE:.0%} of its value, "
                "as groups, windows and classes share a budget of bins; see its bounds, or raise "
                "the option min_bins, since each is exact up to that many rows"
            )


class CheckedMetric(BinnedMetric[Result], BoundedMetric[Result]):
    """A metric of one histogram, whose bounds are found with its value only if that is coarse."""

    def _check_bounds(self, summary: Any, value: Any) -> None:
        low, high = self.enclosure(summary)
        self._warn_if_wide(value, high - low)

    def _evaluate(self, state: State, slot: int) -> Any:
        if (summaries := self._summaries(state, slot)) is None:
            return self.without_rows()
        value = self.formula(*summaries)
        if getattr(summaries[0], "coarse", False):
            self._check_bounds(summaries[0], value)
        return value
