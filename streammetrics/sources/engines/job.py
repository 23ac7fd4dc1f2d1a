"""What the tasks of every engine do: fill a state from a partition, and merge states.

States travel in the saved format. Bytes cannot change under a task that is run again, and every
engine can move them, spill them and tell their size.
"""

import functools
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from streammetrics.batch.ids import shares_of
from streammetrics.compose.access import rankers_of
from streammetrics.core.access import empty_like, from_bytes_like, signature_of
from streammetrics.core.accumulator import Accumulator
from streammetrics.errors import InputError, Message
from streammetrics.kernels.compile import Array
from streammetrics.kernels.sort import partition
from streammetrics.kernels.threads import get_num_threads, set_num_threads
from streammetrics.roles import QUERY
from streammetrics.sources import frames
from streammetrics.sources.request import Request

T = TypeVar("T")

FAN_IN = 16
_TAG = "streammetrics refusal"


@dataclass(frozen=True)
class Job:
    """`template` is empty.

    With `gathered`, a partition has all the rows of its queries, and so sends only their sums. It
    keeps those with `open_ids`, of which the driver has rows too.
    """

    template: Accumulator
    request: Request
    skip_bad_rows: bool
    gathered: bool = False
    open_ids: Any = ()

    def named(self, available: list[Any]) -> "Job":
        """This job with its columns spelt out, where they are just named after their roles."""
        signature = signature_of(self.template)
        roles = self.request.roles or {x: (x,) for x in available if x in signature.roles}
        signature.bind((), roles)  # Refuses missing roles before any task has run.
        return replace(self, request=replace(self.request, roles=roles))

    def paths(self, available: list[Any]) -> dict[Any, list[Any]]:
        """Each column to read: by the name asked for, its own and those of the fields within it."""
        return {
            name: frames.path_to(name, available) for name in self.named(available).request.names
        }

    def columns(self, available: list[Any]) -> list[Any]:
        """The columns to read, without their fields."""
        return list(dict.fromkeys(path[0] for path in self.paths(available).values()))

    def orders(self, available: Iterable[Any]) -> set[bool]:
        """The values of `contiguous` among the metrics that rank rows by their `query`."""
        ranks = QUERY in (self.request.roles or available)
        return {ranker.order is not None for ranker in rankers_of(self.template) if ranks}

    def shares(self, batch: Any, count: int) -> Array:
        """For each row, a number below `count` that depends on its query alone."""
        ids = (
            frames.columns_in(batch, self.request).get(QUERY)
            if self.request.roles
            else batch[QUERY]
        )
        return shares_of(ids, count)

    def split(self, batch: Any, count: int) -> list[Array]:
        """The rows of each share, in their order."""
        order, starts = partition(self.shares(batch, count), count)
        return np.split(order, starts[1:-1])

    def fill(self, batches: Iterable[Any], place: str) -> bytes:
        """The state of one partition. An error names its `place`."""
        with refusing(place + " of the rows regrouped by query" * self.gathered), one_thread:
            metric = empty_like(self.template)
            frames.fill(metric, batches, self.request, self.skip_bad_rows)
            for ranker in rankers_of(metric) if self.gathered else ():
                if not ranker.order:
                    ranker.finish(self.open_ids)
            return metric.to_bytes()

    def merge(self, states: Iterable[bytes]) -> bytes:
        """One state for one or more, which are read in turn."""
        with refusing("the partitions do not fit together"), one_thread:
            parts = (from_bytes_like(self.template, x) for x in states)
            whole: Accumulator = functools.reduce(Accumulator.merge, parts)
            return whole.to_bytes()


def tree(leaves: Iterable[T], merge: Callable[[list[T]], T]) -> T | None:
    """Merge neighbours, `FAN_IN` at a time. Each is let go once it has been passed to `merge`."""
    levels: list[list[T]] = [[]]
    for node in leaves:
        for level in levels:
            level.append(node)
            if len(level) < FAN_IN:
                break
            node = merge(level.copy())
            level.clear()
        else:
            levels.append([node])
    rest: list[T] = []
    for level in levels:
        rest = [*level, *rest]
        rest = [merge(rest)] if len(rest) > 1 else rest
    return rest[0] if rest else None


class _OneThread:
    """Keeps kernels to their caller's thread while any task runs: engines start a task a core."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.tasks, self.before = threading.Lock(), 0, 1

    def __enter__(self) -> None:
        with self.lock:
            if not self.tasks:
                self.before = get_num_threads()
                set_num_threads(1)
            self.tasks += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.tasks -= 1
            if not self.tasks:
                set_num_threads(self.before)


one_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_thread.reset)


@contextmanager
def refusing(place: str) -> Iterator[None]:
    """Tag a refusal, since Spark and Ray bury a task's error in the text of one of their own."""
    try:
        yield
    except ValueError as error:
        placed = InputError.at(place, error)
        message = json.dumps([placed.message, placed.remedy, placed.column, placed.row])
        raise ValueError(f"<{_TAG}>{message}</{_TAG}>") from error


@contextmanager
def refusals_unwrapped() -> Iterator[None]:
    """On the driver: raise a worker's refusal as it was worded, and other failures as they are."""
    try:
        yield
    except Exception as error:
        if found := re.search(f"<{_TAG}>(.*)</{_TAG}>", str(error)):
            text, remedy, column, row = json.loads(found[1])
            raise InputError(Message(text, remedy=remedy), column=column, row=row) from None
        raise
