"""Spark data frames."""

import gc
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.roles import QUERY
from streammetrics.sources.engines.job import Job

_STATES = "number long, state binary"
_FAN_IN = 128  # A level of the tree is a stage, which costs as much as a hundred merges.
_BATCH_BYTES = 1 << 22


def reduce(job: Job, frame: Any) -> Any:
    """The state of all rows, or None if there are none."""
    frame = frame.to_spark() if hasattr(type(frame), "to_spark") else frame
    if not hasattr(type(frame), "mapInArrow"):
        raise TypeError(f"cannot read a Spark {type(frame).__name__}; pass a data frame")
    if frame.isStreaming:
        raise InputError("a streaming frame has no end", "call accumulate within foreachBatch")
    job = job.named(frame.columns)
    paths = job.paths(frame.columns)
    columns = [_column(frame, path).alias(f"c{i}") for i, path in enumerate(paths.values())]
    rows = frame.select(columns)
    if orders := job.orders(frame.columns):
        # Spark packs files into partitions by size, so even contiguous queries need the shuffle.
        ids = [f"c{list(paths).index(name)}" for name in job.request.roles[QUERY]]
        job, rows = replace(job, gathered=True), rows.repartition(*ids)
        rows = rows.sortWithinPartitions(*ids) if True in orders else rows
    states = rows.mapInArrow(partial(_fill, job, list(paths)), _STATES)
    # Asking for the number of partitions would run the frame's shuffles twice, so the tree has a
    # fixed depth, and Spark sizes its middle level.
    groups = states.repartition((states["number"] / _FAN_IN).cast("long"))
    states = groups.sortWithinPartitions("number").mapInArrow(partial(_merge_groups, job), _STATES)
    last = states.repartition(1).sortWithinPartitions("number")
    rows = last.mapInArrow(partial(_merge_all, job), _STATES).collect()
    return rows[0].state if rows else None


def _column(frame: Any, path: list[str]) -> Any:
    """A column or a field within one. ML vectors become arrays in the JVM."""
    column = frame[".".join("`{}`".format(name.replace("`", "``")) for name in path)]
    kind = frame.select(column).schema[0].dataType
    if type(kind).__name__ != "VectorUDT":
        return column
    functions, ml = import_module("pyspark.sql.functions"), import_module("pyspark.ml.functions")
    # A dense vector is stored as its array, and `vector_to_array` is slower and fails on null.
    stored = functions.unwrap_udt(column)
    dense = functions.when(stored["type"] == 1, stored["values"])
    return dense.when(column.isNotNull(), ml.vector_to_array(column))


def _fill(job: Job, names: list[str], batches: Iterable[Any]) -> Iterator[Any]:
    tables = (table.rename_columns(names) for table in _joined(batches))
    if (first := next(tables, None)) is not None:
        number = import_module("pyspark").TaskContext.get().partitionId()
        yield _row(number, job.fill(itertools.chain([first], tables), f"partition {number}"))
        _spare_the_collector()


@cache
def _spare_the_collector() -> None:
    """A worker collects garbage after each task, which among numba's objects outlasts the task."""
    gc.collect()
    gc.freeze()


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    """Spark's batches are too small to repay an update each."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _BATCH_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _merge_groups(job: Job, batches: Iterable[Any]) -> Iterator[Any]:
    for group, rows in itertools.groupby(_rows(batches), lambda row: row[0] // _FAN_IN):
        yield _row(group, job.merge(state for _, state in rows))


def _merge_all(job: Job, batches: Iterable[Any]) -> Iterator[Any]:
    for _, rows in itertools.groupby(_rows(batches), lambda row: 0):
        yield _row(0, job.merge(state for _, state in rows))


def _rows(batches: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    for batch in batches:
        for number, state in zip(*batch.columns, strict=True):
            yield number.as_py(), state.as_py()


def _row(number: int, state: bytes) -> Any:
    return pa.record_batch({"number": [number], "state": pa.array([state], pa.binary())})
