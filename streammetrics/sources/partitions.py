"""Folders that are named as Hive names them, such as country=US, stand for columns."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from urllib.parse import unquote

from streammetrics.errors import InputError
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
    found = {x: exact.get(x, alike[folded(x)]) for x in names if folded(x) in alike}
    for name, value in partition if len(exact) < len(partition) else ():
        if value != exact[name] and folded(name) in map(folded, found):
            raise InputError(
                f"a path has both {name}={value} and {name}={exact[name]}",
                "rename one of those folders",
            )
    return found


def within(request: Request, partition: Partition) -> Request:
    """The request for a file in this partition."""
    values = values_of(partition, request.names) if partition else {}
    return replace(request, partition=values) if values else request


class Pruning:
    """Which partitions the filters in `where` rule out."""

    def __init__(self, where: Sequence[Filter]) -> None:
        self._where, self._fails = where, dict[tuple[str, str | None], bool]()

    def judge(self, partitions: Iterable[Partition]) -> None:
        """Compare the values of many at once, which takes about as long as to compare one."""
        new = defaultdict(list)
        for name, value in set().union(*partitions if self._where else ()).difference(self._fails):
            new[folded(name)].append((name, value))
            self._fails[name, value] = False
        for test in self._where:
            with suppress(ValueError):  # The rows will be compared, and the error placed there.
                if parts := new.get(folded(test.name)):
                    cells = texts([value for _, value in parts])
                    passes, unknown, _ = test.judge(cells, Spelling(), keys=True)
                    self._fails |= dict.fromkeys(compress(parts, ~(passes | unknown)), True)

    def rules_out(self, partition: Partition) -> bool:
        if self._where and not all(part in self._fails for part in partition):
            self.judge([partition])
        # A column that a path has twice is refused when the file is read.
        return len(dict(partition)) == len(partition) and any(map(self._fails.get, partition))
