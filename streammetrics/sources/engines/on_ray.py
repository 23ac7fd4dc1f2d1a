"""Ray Data."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa

from streammetrics.roles import QUERY
from streammetrics.sources.engines.job import Job, refusing, tree

_MOST_SHARES = 128  # Each block is cut into as many objects.


def reduce(job: Job, dataset: Any) -> Any:
    """The state of all rows, or None if there are none."""
    ray, data = import_module("ray"), import_module("ray.data")
    if not isinstance(dataset, data.Dataset):
        raise TypeError(f"cannot read a Ray {type(dataset).__name__}; pass a Dataset")
    # Columns that are not known yet come out of a function, and to ask would run it twice.
    if available := dataset.columns(fetch_if_missing=False):
        dataset = dataset.select_columns(job.columns(available))
    if False in job.orders(available or [QUERY]):
        blocks = _of_shares(job, list(_blocks(dataset)))
    else:
        fill = partial(_fill, job)
        blocks = _blocks(dataset.map_batches(fill, batch_size=None, batch_format="pyarrow"))
    merge = partial(ray.remote(_merge).remote, job)
    root = tree(blocks, lambda children: merge(*children))
    return None if root is None else job.merge(_states(ray.get(root)))


def _blocks(dataset: Any) -> Iterator[Any]:
    # The order of merges decides the last bits. Setting it on a copy spares the caller's context.
    dataset = import_module("ray.data").Dataset.copy(dataset, _deep_copy=True)
    dataset.context.execution_options.preserve_order = True
    bundles = dataset.iter_internal_ref_bundles()
    return (block for bundle in bundles if bundle.num_rows() for block in bundle.block_refs)


def _of_shares(job: Job, blocks: list[Any]) -> Iterator[Any]:
    """States that each have all the rows of some queries. Ray's shuffles may cut a key's rows."""
    ray, count = import_module("ray"), max(2, min(len(blocks), _MOST_SHARES))
    split, fill = ray.remote(num_returns=count)(_split), ray.remote(_fill_share)
    pieces = [split.remote(job, count, i % count, block) for i, block in enumerate(blocks)]
    return (fill.remote(replace(job, gathered=True), x) for x in zip(*pieces, strict=True))


def _split(job: Job, count: int, share: int, block: Any) -> list[Any]:
    table = import_module("ray.data.block").BlockAccessor.for_block(block).to_arrow()
    if not (len(table) and job.orders(table.column_names)):  # Each row is a whole query.
        return [table if i == share else table[:0] for i in range(count)]
    with refusing("in one block"):
        table = table.select(job.columns(table.column_names))
        return [table.take(rows) for rows in job.split(table, count)]


def _fill_share(job: Job, pieces: Iterable[Any]) -> Any:
    tables = filter(len, map(import_module("ray").get, pieces))
    return _block(job.fill((x for table in tables for x in _batches(job, table)), "in one block"))


def _fill(job: Job, block: Any) -> Any:
    return _block(job.fill(_batches(job, block), "in one block"))


def _batches(job: Job, block: Any) -> Iterator[dict[str, Any]]:
    yield {name: _column(block, name) for name in job.columns(block.column_names)}


def _column(block: Any, name: str) -> Any:
    """Tensor columns have types that only Ray can read."""
    if isinstance(block[name].type, pa.BaseExtensionType):
        return import_module("ray.data.block").BlockAccessor.for_block(block).to_numpy(name)
    return block[name]


def _merge(job: Job, *blocks: Any) -> Any:
    return _block(job.merge(state for block in blocks for state in _states(block)))


def _states(block: Any) -> list[bytes]:
    return list(block["state"].to_pylist()) if len(block) else []


def _block(state: bytes) -> Any:
    return pa.table({"state": pa.array([state], pa.large_binary())})
