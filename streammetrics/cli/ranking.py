"""Give up the default metrics that need probabilities, once a score turns out to be none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.cli.catalogue import reads_scores
from streammetrics.cli.messages import say
from streammetrics.compose.access import members_of, narrowed
from streammetrics.core.access import empty_like, settings_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.metric import Metric
from streammetrics.metrics.areas import AreaMetric
from streammetrics.metrics.curves import RankingMetric
from streammetrics.metrics.labels import LabelMetric
from streammetrics.metrics.predictions import PredictionQuantile
from streammetrics.metrics.retrieval import QueryMetric
from streammetrics.report.readings import COMPANION
from streammetrics.roles import MASK, RIVALS, SAMPLE_WEIGHT, Y_SCORE
from streammetrics.sources.feeding import skipping_bad_rows
from streammetrics.sources.sample import Roles, Sample, width_of


class NoProbabilityError(Exception):
    """A worker has met this score, which lies outside [0, 1]."""


@dataclass(frozen=True)
class Fallback:
    """Called with each batch before it is taken in, and gives the metric that is to take it.

    If any of the `checked` metrics needs probabilities, other scores stay bad rows. A worker is
    `remote`: it raises, so that all workers can start again with the same metrics.
    """

    roles: Roles
    widths: Mapping[str, int]
    checked: Collection[str]
    remote: bool

    def __call__(self, metric: Accumulator, columns: Mapping[str, Any]) -> Accumulator:
        scores = [columns[role] for role in (Y_SCORE, *RIVALS) if role in columns]
        if not any(map(_may_leave_range, scores)) or not self._dropped(metric):
            return metric
        table = np.ma.filled(np.ma.column_stack(scores).astype(np.float64), np.nan)
        outside = (table < 0) | (table > 1)
        rows = outside.any(axis=1)
        if SAMPLE_WEIGHT in columns:
            rows &= np.ma.filled(columns[SAMPLE_WEIGHT] != 0, False).reshape(-1)
        if not rows.any():
            return metric
        trial = self._narrowed(empty_like(metric))
        try:
            masked = {**columns, MASK: rows.copy()}
            skipping_bad_rows(trial, masked, rows.shape, lambda bad: rows.put(bad.rows, False))
        except ValueError:
            return metric  # It refuses the batch too, and then the row is named.
        if not trial.rows:
            return metric
        score = float(table[rows][outside[rows]][0])
        if self.remote:
            raise NoProbabilityError(score)
        return self.after(metric, score)

    def before(self, metric: Accumulator, sample: Sample) -> Any:
        """The metric to begin with, given the first rows."""
        scores = sample.table(Y_SCORE)
        outside = scores[(scores < 0) | (scores > 1)]
        return self.after(metric, outside[0]) if len(outside) and self._dropped(metric) else metric

    def after(self, metric: Accumulator, score: float) -> Accumulator:
        """The metric with its rows so far, and without the members that would refuse this score."""
        names = ", ".join(x for x in self._dropped(metric) if not x.startswith(COMPANION))
        say(f"a score of {score:g} is no probability, so these are left out: {names}")
        return self._narrowed(metric)

    def _narrowed(self, metric: Accumulator) -> Accumulator:
        dropped = self._dropped(metric)
        kept = {name: x for name, x in members_of(metric).items() if name not in dropped}
        return narrowed(metric, kept)  # type: ignore[no-any-return]

    def _dropped(self, metric: Accumulator) -> list[str]:
        several = width_of(self.roles, self.widths, Y_SCORE) > 1
        if several and not settings_of(metric).multilabel:
            return []  # The scores of all classes must be probabilities even to be ranked.
        names = [name for name, x in members_of(metric).items() if not self._takes_any_score(x)]
        return [] if any(name in self.checked for name in names) else names

    def _takes_any_score(self, member: Metric) -> bool:
        if isinstance(member, LabelMetric):
            return member.threshold is not None or not reads_scores(type(member), None, self.roles)
        return isinstance(member, AreaMetric | QueryMetric | RankingMetric | PredictionQuantile)


def _may_leave_range(scores: Any) -> bool:
    data = np.ma.getdata(scores)
    return data.dtype.kind in "fiu" and not (data.min() >= 0 and data.max() <= 1)
