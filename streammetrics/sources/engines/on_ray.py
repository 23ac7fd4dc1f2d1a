"""Ray Data."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa

from streammetrics.sources.engines.job import Job, tree


def reduce(job: Job, dataset: Any) -> Any:
    """The state of all rows, or None if there are none."""
    ray, data = import_module("ray"), import_module("ray.data")
    if not isinstance(dataset, data.Dataset):
        raise TypeError(f"cannot read a Ray {type(dataset).__name__}; pass a Dataset")
    # Columns that are not known yet come out of a function, and to ask would run it twice.
    if available := dataset.columns(fetch_if_missing=False):
        dataset = dataset.select_columns(job.columns(available))
    states = dataset.map_batches(partial(_fill, job), batch_size=None, batch_format="pyarrow")
    # The order of merges decides the last bits. Setting it on a copy spares the caller's context.
    states = data.Dataset.copy(states, _deep_copy=True)
    states.context.execution_options.preserve_order = True
    bundles = states.iter_internal_ref_bundles()
    blocks = (block for bundle in bundles if bundle.num_rows() for block in bundle.block_refs)
    merge = partial(ray.remote(_merge).remote, job)
    root = tree(blocks, lambda children: merge(*children))
    return None if root is None else job.merge(_states(ray.get(root)))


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
