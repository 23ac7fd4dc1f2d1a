"""Entities in tagged sequences, as the CoNLL tasks and seqeval score them."""

from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from streammetrics.batch.settings import SequenceSettings
from streammetrics.core.accumulator import Result
from streammetrics.core.metric import Metric
from streammetrics.core.results import POSITIVE, SHARE
from streammetrics.metrics.labels import bias_of_macro
from streammetrics.metrics.rates import F1, AveragedMetric, Precision, Recall
from streammetrics.statistics.class_counts import Counts
from streammetrics.statistics.entities import SCHEMES, Entities, EntityCounts, parsed, tag_rule
from streammetrics.statistics.statistic import Statistic

__all__ = ["EntityF1", "EntityPrecision", "EntityRecall", "EntityReport"]

_AVERAGES = ("micro", "macro", "weighted")
_RATES = {"precision": Precision, "recall": Recall, "f1-score": F1}


class EntityMetric(Metric[Result]):
    """A metric of sequences of tags, such as O, B-PER and I-PER. Each sequence is a row.

    scheme: "IOB2", "IOBES" or "BILOU" counts only the entities that are well formed in it, as
        seqeval's strict mode does. By default any tag but O may begin one.
    zero_division: what stands for 0 / 0: 0, 1 or NaN. "warn" is 0 with a warning.
    """

    scheme: Literal["IOB2", "IOBES", "BILOU"] | None = None
    zero_division: Literal["warn"] | float = "warn"
    value_range = SHARE
    _kind_of_settings = SequenceSettings

    def check_options(self) -> None:
        self.require_one_of("scheme", *SCHEMES)
        named = zip(self._settings.labels or (), self._settings.class_names or (), strict=False)
        tags = all(parsed(name, self.scheme) for label, name in named if label != self.ignore_index)
        self.require("class_names", tags, f"tags, where {tag_rule(self.scheme)}")
        self._rate(F1, None)

    def statistics(self) -> tuple[Statistic, ...]:
        return (EntityCounts(self.scheme),)

    @cached_property
    def _rates(self) -> dict[Any, AveragedMetric]:
        return {}

    def _rate(self, kind: type[AveragedMetric], average: Any) -> AveragedMetric:
        if (kind, average) not in self._rates:
            self._rates[kind, average] = kind(average=average, zero_division=self.zero_division)
        return self._rates[kind, average]

    def score(self, kind: type[AveragedMetric], average: str | None, counts: Counts) -> Any:
        if average and not counts.labels:  # Without entities, any average is one 0 / 0.
            average, counts = "micro", Counts(*np.zeros((4, 1)), None)  # type: ignore[call-arg]
        return self._rate(kind, average).formula(counts)


class EntityRate(EntityMetric[float]):
    """A ratio that each type of entity has.

    average: "micro" pools the entities; "macro" and "weighted" average the types that occur,
        equally or by their true weight; None gives a dict by type.
    """

    average: Literal["micro", "macro", "weighted"] | None = "micro"
    higher_is_better = True
    _of_counts: ClassVar[type[AveragedMetric]]

    def check_options(self) -> None:
        super().check_options()
        self.require_one_of("average", *_AVERAGES, None)

    def formula(self, entities: Entities) -> Any:
        scores = self.score(self._of_counts, self.average, counts := entities.counts)
        return scores if self.average else dict(zip(counts.labels, scores.tolist(), strict=True))

    def weight_behind(self, *summaries: Any) -> Any:
        trials = _trials(self._rate(self._of_counts, self.average), summaries[0].counts)
        return trials.sum() if self.average else trials

    def unseen_bias(self, row: float, *summaries: Any) -> tuple[Any, Any]:
        bias = bias_of_macro(summaries[0].counts, row) if self.average == "macro" else 0.0
        return bias, bias

    def without_rows(self) -> Any:
        return super().without_rows() if self.average else {}


def _trials(rate: AveragedMetric, counts: Counts) -> Any:
    """How many entities of each type a ratio rests on."""
    return np.minimum(rate.ratio(counts)[1], counts.support + counts.fp)


class EntityF1(EntityRate):
    """F1 of entities. A predicted one is right if a true one has its type, its start and its end.

    >>> EntityF1().update([["B-PER", "I-PER", "B-LOC"]], [["B-PER", "O", "B-LOC"]]).compute()
    0.5
    >>> names = ["O", "B-PER", "I-PER"]
    >>> EntityF1(class_names=names, ignore_index=-100).update([[1, -100, 2]], [[1, 0, 2]]).compute()
    1.0
    """

    _of_counts = F1


class EntityPrecision(EntityRate):
    """Share of the predicted entities that are true ones, with the same type, start and end.

    >>> EntityPrecision().update([["B-PER", "O"]], [["B-PER", "B-LOC"]]).compute()
    0.5
    """

    _of_counts = Precision


class EntityRecall(EntityRate):
    """Share of the true entities that were predicted, with the same type, start and end.

    >>> EntityRecall().update([["B-PER", "B-LOC"]], [["B-PER", "O"]]).compute()
    0.5
    """

    _of_counts = Recall


class EntityReport(EntityMetric[dict[str, Any]]):
    """Scores of each type of entity and their averages, as the dict of seqeval's report.

    >>> EntityReport().update([["B-PER", "B-PER"]], [["B-PER", "O"]]).compute()["PER"]
    {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.666..., 'support': 2.0}
    """

    field_ranges: ClassVar = {"support": POSITIVE}

    def formula(self, entities: Entities) -> dict[str, Any]:
        counts = entities.counts
        columns = {name: self.score(x, None, counts).tolist() for name, x in _RATES.items()}
        columns["support"] = counts.support.tolist()
        lines = {
            str(kind): {name: x[k] for name, x in columns.items()}
            for k, kind in enumerate(counts.labels)
        }
        for average in _AVERAGES:
            scores = {name: self.score(x, average, counts) for name, x in _RATES.items()}
            lines[f"{average} avg"] = scores | {"support": float(counts.support.sum())}
        return lines

    def weight_behind(self, *summaries: Any) -> Any:
        counts = summaries[0].counts
        trials = [_trials(self._rate(x, None), counts) for x in _RATES.values()]
        table = np.column_stack([*trials, counts.support])
        return np.append(table, np.tile(table.sum(axis=0), len(_AVERAGES)))

    def without_rows(self) -> dict[str, Any]:
        return {}
