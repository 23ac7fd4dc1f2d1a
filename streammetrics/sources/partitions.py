"""Folders that are named as Hive names them, such as country=US, stand for columns."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from streammetrics.roles import folded
from streammetrics.sources.cells import Spelling
from streammetrics.sources.columns import texts
from streammetrics.sources.filters import Filter
from streammetrics.sources.request import Request

Partition = tuple[tuple[str, str | None], ...]
"""The columns that have one value in a whole file, each with that value."""

_NULL = "__HIVE_DEFAULT_PARTITION__"
_SEPARATOR = re.compile(f"[/{re.escape(os.sep)}]")


@lru_cache(1 << 12)
def partition_of(folder: str) -> Partition:
    """The columns and values in the path or URL of a folder, the outermost first.

    >>> partition_of("lake/dt=2026-12-08/city=New%20York")
    (('dt', '2026-12-08'), ('city', 'New York'))
    """
    parts = (part.partition("=") for part in _SEPARATOR.split(os.path.normpath(folder)))
    return tuple(
        (unquote(name), None if value == _NULL else unquote(value))
        for name, sign, value in parts
        if name and sign
    )


def values_of(partition: Partition, names: Iterable[str]) -> Mapping[str, str | None]:
    """Those of the wanted columns that a partition has, in any case or spacing."""
    exact, alike = dict(partition), {folded(name): value for name, value in partition}
    return {x: exact.get(x, alike[folded(x)]) for x in names if folded(x) in alike}


def within(request: Request, partition: Partition) -> Request:
    """The request for a file in this partition."""
    values = values_of(partition, request.names) if partition else {}
    return replace(request, partition=values) if values else request


def rules_out(where: Sequence[Filter], partition: Partition) -> bool:
    """Whether no row of a partition can pass all the filters."""
    return any(
        _fails(test, value)
        for test in where
        for name, value in partition
        if folded(name) == folded(test.name)
    )


@lru_cache(1 << 12)
def _fails(test: Filter, value: str | None) -> bool:
    verdict = test.judge(texts([value]), Spelling(), keys=True)
    return not (verdict.passes[0] or verdict.unknown[0])
