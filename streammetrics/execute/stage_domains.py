"""Which values may be staged: those in the domains that every statistic declares."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streammetrics.batch.batch import CLASSES, ONE_COLUMN, Batch, Seen
from streammetrics.batch.domains import FINITE, FLAGS, PROBABILITIES, WEIGHTS, WHOLE, Domain
from streammetrics.batch.scores import slack_for
from streammetrics.core.state import Entry, Storage
from streammetrics.execute.stage_columns import MOST_CELLS
from streammetrics.roles import MASK, PREDICTIONS, QUERY, SAMPLE_WEIGHT, Y_PRED, Y_SCORE, Y_TRUE

_NOTHING = Domain(1.0, 0.0)


def safe_domains(storages: Iterable[Storage], entries: Iterable[Entry]) -> dict[str, Domain]:
    """The values under which batches like one just taken are sure to pass; none if it is unsure."""
    domains: dict[str, Domain] = {}
    for storage, (batch, parts, *_) in zip(storages, entries, strict=True):
        small = sum(column.data.size for column in batch.columns.values()) < MOST_CELLS
        if not (parts and small and storage.settings.class_axis in (-1, 1)):
            return {}
        if not all(statistic.is_stageable(storage.settings) for statistic in storage.stores):
            return {}
        if not all(storage.stores[x].ranker.may_stage(batch) for x in storage.ranked):
            return {}
        for role, domain in _declared(storage, batch):
            domains[role] = domains[role] & domain if role in domains else domain
    return domains


def row_axes(storages: Iterable[Storage], entries: Iterable[Entry]) -> int:
    """How many first axes may be staged as one: those of labels with class scores on the last."""
    axes = 1
    for storage, (batch, *_) in zip(storages, entries, strict=True):
        settings, roles = storage.settings, batch.columns.keys() & PREDICTIONS
        if settings.class_axis != -1 or settings.multilabel or settings.of_sequences:
            return 1
        if not roles or storage.ranked or batch.shapes.get(Y_TRUE) != batch.shape:
            return 1
        if not all(map(batch.has_classes, roles)):
            return 1
        axes = len(batch.shape)
    return axes


def _declared(storage: Storage, batch: Batch) -> Iterator[tuple[str, Domain]]:
    """Each declared domain, as it applies to this batch's layout and to the labels seen so far."""
    declared = [(SAMPLE_WEIGHT, WEIGHTS), (MASK, FLAGS), (QUERY, WHOLE)]
    declared += [pair for statistic in storage.stores for pair in statistic.inputs.items()]
    for role, domain in (pair for pair in declared if pair[0] in batch.columns):
        if role in PREDICTIONS and batch.has_classes(role):
            classes = batch.columns[role].data.shape[-1]
            yield role, FINITE if domain.any_matrix else FINITE & domain
            if classes <= domain.summed or (role == Y_SCORE and storage.distributions):
                yield role, PROBABILITIES._replace(slack=0.99 * slack_for(classes))
            if domain.labels != "clusters" and (role != Y_PRED or domain.labels):
                yield Y_TRUE, _columns_of(storage, classes)
        elif not domain.labels:
            yield role, domain
        elif storage.settings.multilabel:
            yield role, FLAGS._replace(also=_ignored(storage)) if role == Y_TRUE else FLAGS
        elif batch.columns[role].data.ndim > 1:  # Soft targets.
            yield role, _NOTHING
        else:
            yield role, _known_labels(storage, domain.labels == "clusters")


def _ignored(storage: Storage) -> float:
    return (
        storage.settings.ignore_index if isinstance(storage.settings.ignore_index, int) else np.nan
    )


def _is_binary(storage: Storage) -> bool:
    return storage.binary or ONE_COLUMN in storage.seen.form


def _columns_of(storage: Storage, classes: int) -> Domain:
    """True labels that have a column among so many, if no column can predict a third class."""
    declared, known = storage.settings.labels, storage.seen.classes
    if storage.seen.class_columns > classes:  # Gathered, short batches would be short no more.
        return _NOTHING
    if _is_binary(storage) and not {*known.labels(), storage.settings.ignore_index}.issuperset(
        declared or range(classes)
    ):
        return _NOTHING._replace(texts=frozenset())
    return WHOLE if declared else Domain(0, classes - 1, whole=True, also=_ignored(storage))


def _known_labels(storage: Storage, clusters: bool) -> Domain:
    """Classes, or predicted clusters, that are sure to be admitted after those seen."""
    seen: Seen = storage.seen
    allowed: Any = storage.settings.labels
    known = seen.clusters if clusters else seen.classes
    if known.names or (not clusters and allowed and isinstance(allowed[0], str)):
        return _NOTHING._replace(texts=known.texts)
    if clusters:
        return WHOLE if known.size else _NOTHING
    if _is_binary(storage):
        allowed = known.labels()
    elif allowed is None:
        if CLASSES not in seen.form:
            return WHOLE
        allowed = range(int(seen.form[CLASSES]))
    low, high = min(allowed, default=1), max(allowed, default=0)
    if max(-low, high) > WHOLE.high:
        return _NOTHING
    if high - low + 1 == len(allowed):
        return Domain(low, high, whole=True, also=_ignored(storage))
    return Domain(low, low, whole=True, also=high)
