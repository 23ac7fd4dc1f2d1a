"""Dask data frames and arrays."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from streammetrics.batch.arrays import library
from streammetrics.core.access import signature_of
from streammetrics.errors import InputError
from streammetrics.sources.engines.job import Job, tree

_SHARE = "streammetrics share"
_MOST_SHARES = 64  # Each chunk of an array is cut into as many tasks.


def reduce(job: Job, source: Any) -> Any:
    """The state of all rows, from the scheduler that `compute()` would use."""
    states = _of_frame(job, source) if _is_frame(source) else _of_arrays(job, source)
    root: Any = tree(states, import_module("dask").delayed(job.merge))
    return root.compute()


def _is_frame(source: Any) -> bool:
    return library(source) == "dask" and hasattr(type(source), "map_partitions")


def _of_frame(job: Job, frame: Any) -> Iterable[Any]:
    if not hasattr(type(frame), "to_frame"):
        frame = frame[job.columns(list(frame.columns))]
        if False in job.orders(frame.columns):
            job, frame = replace(job, gathered=True), _gathered(job, frame)
    elif job.request.roles:
        return _of_frame(job, frame.to_frame())
    elif not hasattr(frame, "dtype"):
        raise TypeError(f"cannot read a Dask {type(frame).__name__}; pass a data frame or arrays")
    states = frame.map_partitions(
        _fill_partition, job, meta=(None, object), enforce_metadata=False, token="fill-state"
    )
    # Tuning joins partitions, and then an error could not name the one that the caller sees.
    with import_module("dask").config.set({"optimization.tune.active": False}):
        return list(states.to_delayed())


def _gathered(job: Job, frame: Any) -> Any:
    """The frame with all rows of a query in one partition, and adjacent if a metric needs that."""
    if frame.npartitions == 1:
        return frame
    meta = {**frame.dtypes, _SHARE: np.int64}
    marked = frame.map_partitions(_marked, job, meta=meta, enforce_metadata=False)
    shuffled = marked.shuffle(on=_SHARE, ignore_index=True)
    if True in job.orders(frame.columns):
        shuffled = shuffled.map_partitions(lambda part: part.sort_values(_SHARE))
    return shuffled.drop(columns=_SHARE)


def _marked(partition: Any, job: Job) -> Any:
    return partition.assign(**{_SHARE: job.shares(partition, 2**63 - 1)})


def _fill_partition(partition: Any, job: Job, partition_info: Any = None) -> bytes:
    return job.fill([partition], f"partition {partition_info['number']}")


def _of_arrays(job: Job, source: Any) -> Iterable[Any]:
    da, columns = import_module("dask.array"), _named(job, source)
    if any(map(_is_frame, columns.values())):
        raise TypeError("the rows of separate Dask series may not line up; pass one data frame")
    arrays = _aligned({name: da.asarray(column) for name, column in columns.items()})
    # The first axis is shared. Each other axis has an index of its own, and is joined up.
    indexed = [(x, (0, *(100 * i + j for j in range(1, x.ndim)))) for i, x in enumerate(arrays)]
    numbers = da.arange(arrays[0].numblocks[0], chunks=1)
    gathered = False in job.orders(columns)
    states = da.blockwise(
        _chunk if gathered else _fill_chunk,
        (0,),
        *(item for pair in [(numbers, (0,)), *indexed] for item in pair),
        job=job,
        names=list(columns),
        concatenate=True,
        align_arrays=False,
        meta=np.empty(0, object),
        token="fill-state",
    )
    chunks = list(states.to_delayed())
    return _of_shares(replace(job, gathered=True), chunks) if gathered else chunks


def _of_shares(job: Job, chunks: list[Any]) -> list[Any]:
    """States that each have all the rows of some queries."""
    delayed, count = import_module("dask").delayed, min(len(chunks), _MOST_SHARES)
    pieces = [delayed(partial(_split, job, count), nout=count)(chunk) for chunk in chunks]
    shares = enumerate(zip(*pieces, strict=True))
    return [delayed(job.fill)(list(share), f"part {number}") for number, share in shares]


def _split(job: Job, count: int, chunk: dict[Any, Any]) -> list[dict[Any, Any]]:
    return [{name: x[rows] for name, x in chunk.items()} for rows in job.split(chunk, count)]


def _chunk(number: Any, *chunks: Any, job: Job, names: list[Any]) -> dict[Any, Any]:
    return dict(zip(names, chunks, strict=True))


def _fill_chunk(number: Any, *chunks: Any, job: Job, names: list[Any]) -> bytes:
    return job.fill([dict(zip(names, chunks, strict=True))], f"chunk {number[0]}")


def _named(job: Job, source: Any) -> dict[Any, Any]:
    """The arrays that are needed, by the names that the roles use."""
    if isinstance(source, Mapping):
        return {name: source[name] for name in job.columns(list(source))}
    if isinstance(source, tuple | list):
        if job.request.roles:
            return _named(job, dict(enumerate(source)))
        return signature_of(job.template).bind(tuple(source), {})
    if not hasattr(type(source), "rechunk"):
        raise TypeError(f"cannot read a Dask {type(source).__name__}; pass a data frame or arrays")
    if source.dtype.names:
        return {name: source[name] for name in job.columns(list(source.dtype.names))}
    if job.request.roles and source.ndim > 1:
        return {name: source[:, name] for name in job.columns(list(range(source.shape[1])))}
    return _named(job, [source])


def _aligned(arrays: dict[Any, Any]) -> list[Any]:
    """The arrays with their rows cut alike: as those of the largest are."""
    if single := [name for name, array in arrays.items() if not array.ndim]:
        raise InputError(f"{single[0]!r} is a single value", "give each array one value a row")
    if any(math.isnan(array.shape[0]) for array in arrays.values()):
        if len({array.numblocks[0] for array in arrays.values()}) > 1:
            raise InputError("the arrays have unlike chunks", "call compute_chunk_sizes() on them")
        return list(arrays.values())
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(array):,}" for name, array in arrays.items())
        raise InputError(f"the arrays need the same number of rows, but {lengths}")
    rows = max(arrays.values(), key=lambda array: (array.nbytes, array.numblocks[0])).chunks[0]
    return [array.rechunk({0: rows}) for array in arrays.values()]
