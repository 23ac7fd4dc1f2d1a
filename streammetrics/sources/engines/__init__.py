"""Data sets of Dask, Spark and Ray, reduced where they are."""

from importlib import import_module
from typing import Any

import numpy as np

from streammetrics.batch.arrays import library
from streammetrics.compose.access import rankers_of
from streammetrics.core.access import A, empty_like, from_bytes_like
from streammetrics.sources.engines.job import Job, refusals_unwrapped
from streammetrics.sources.request import Request

_ADAPTERS = {"dask": "on_dask", "pyspark": "on_spark", "ray": "on_ray"}


def adapter_for(source: Any) -> str | None:
    """The module here that can reduce `source`, if it belongs to an engine."""
    columns = source.values() if isinstance(source, dict) else source
    if isinstance(source, dict | tuple | list):
        return "on_dask" if any(library(column) == "dask" for column in columns) else None
    return _ADAPTERS.get(library(source))


def fill(metric: A, source: Any, request: Request, skip_bad_rows: bool) -> A:
    """Merge the rows of an engine's data set into `metric`."""
    adapter = import_module(f"{__name__}.{adapter_for(source)}")
    # Workers start empty, so that the rows which `metric` already holds count once.
    held = [np.zeros(0, np.int64), *(ranker.waiting.ids for ranker in rankers_of(metric))]
    job = Job(empty_like(metric), request, skip_bad_rows, open_ids=np.unique(np.concatenate(held)))
    with refusals_unwrapped():
        state = adapter.reduce(job, source)
    return metric if state is None else metric.merge(from_bytes_like(metric, state))
