"""Which values may be staged: those in the domains that every statistic declares."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streammetrics.batch.batch import Batch, Seen
from streammetrics.batch.domains import FINITE, FLAGS, PROBABILITIES, WEIGHTS, WHOLE, Domain
from streammetrics.batch.scores import slack_for
from streammetrics.batch.truth import CLASSES, ONE_COLUMN
from streammetrics.core.ledger import Entry, Ledger
from streammetrics.execute.stage_columns import MOST_CELLS
from streammetrics.roles import MASK, PREDICTIONS, SAMPLE_WEIGHT, Y_SCORE, Y_TRUE

_NOTHING = Domain(1.0, 0.0)


def safe_domains(ledgers: Iterable[Ledger], entries: Iterable[Entry]) -> dict[str, Domain]:
    """The values under which batches like one just taken are sure to pass; none if it is unsure."""
    domains: dict[str, Domain] = {}
    for ledger, (batch, parts, *_) in zip(ledgers, entries, strict=True):
        small = sum(column.data.size for column in batch.columns.values()) <= MOST_CELLS
        if not (parts and small and ledger.settings.class_axis in (-1, 1)):
            return {}
        if not all(statistic.is_stageable(ledger.settings) for statistic in ledger.stores):
            return {}
        for role, domain in _declared(ledger, batch):
            domains[role] = domains[role] & domain if role in domains else domain
    return domains


def _declared(ledger: Ledger, batch: Batch) -> Iterator[tuple[str, Domain]]:
    """Each declared domain, as it applies to this batch's layout and to the labels seen so far."""
    declared = [(SAMPLE_WEIGHT, WEIGHTS), (MASK, FLAGS)]
    declared += [pair for statistic in ledger.stores for pair in statistic.inputs.items()]
    for role, domain in (pair for pair in declared if pair[0] in batch.columns):
        if role in PREDICTIONS and batch.has_classes(role):
            classes = batch.columns[role].data.shape[-1]
            yield role, FINITE if domain.any_matrix else FINITE & domain
            if classes <= domain.summed or (role == Y_SCORE and ledger.distributions):
                yield role, PROBABILITIES._replace(slack=0.99 * slack_for(classes))
            if domain.labels != "clusters":
                yield Y_TRUE, _columns_of(ledger, classes)
        elif not domain.labels:
            yield role, domain
        elif ledger.settings.multilabel:
            yield role, FLAGS
        else:
            yield role, _known_labels(ledger, domain.labels == "clusters")


def _ignored(ledger: Ledger) -> float:
    return ledger.settings.ignore_index if isinstance(ledger.settings.ignore_index, int) else np.nan


def _is_binary(ledger: Ledger) -> bool:
    return ledger.binary or ONE_COLUMN in ledger.seen.form


def _columns_of(ledger: Ledger, classes: int) -> Domain:
    """True labels that have a column among so many, if no column can predict a third class."""
    declared, known = ledger.settings.labels, ledger.seen.classes
    if _is_binary(ledger) and not {*known.labels(), ledger.settings.ignore_index}.issuperset(
        declared or range(classes)
    ):
        return _NOTHING._replace(texts=frozenset())
    return WHOLE if declared else Domain(0, classes - 1, whole=True, also=_ignored(ledger))


def _known_labels(ledger: Ledger, clusters: bool) -> Domain:
    """Classes, or predicted clusters, that are sure to be admitted after those seen."""
    seen: Seen = ledger.seen
    allowed: Any = ledger.settings.labels
    known = seen.clusters if clusters else seen.classes
    if known.names or (not clusters and allowed and isinstance(allowed[0], str)):
        return _NOTHING._replace(texts=known.texts)
    if clusters:
        return WHOLE if known.index.size else _NOTHING
    if _is_binary(ledger):
        allowed = known.labels()
    elif allowed is None:
        if CLASSES not in seen.form:
            return WHOLE
        allowed = range(int(seen.form[CLASSES]))
    low, high = min(allowed, default=1), max(allowed, default=0)
    if max(-low, high) > WHOLE.high:
        return _NOTHING
    if high - low + 1 == len(allowed):
        return Domain(low, high, whole=True, also=_ignored(ledger))
    return Domain(low, low, whole=True, also=high)
