"""What sources, reports and integrations need of an accumulator, beyond its public methods.

These are functions, because the attributes of a metric are its author's to name.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from streammetrics.batch.labels import Label
from streammetrics.batch.settings import Settings
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.state import Storage
from streammetrics.execute.arguments import Signature

A = TypeVar("A", bound=Accumulator)


def empty_like(accumulator: A, **changed: Any) -> A:
    """One with no rows and the same options, but for any that are `changed`."""
    return type(accumulator)(**accumulator._options() | changed)


def from_bytes_like(accumulator: Accumulator, data: bytes | memoryview) -> Any:
    """`from_bytes`, which takes its classes from this accumulator where names are shared."""
    return accumulator._decode(data)


def to_bytes_with(accumulator: Accumulator, more: Mapping[str, Any]) -> bytes:
    """`to_bytes`, with more entries in the saved tree."""
    return accumulator._encode(more)


def signature_of(accumulator: Accumulator) -> Signature:
    return accumulator._executor.signature


def storages_of(accumulator: Accumulator) -> list[Storage]:
    """For reading only. Rows that wait for `flush` are not in them yet."""
    return list(accumulator._state.storages.values())


def settings_of(accumulator: Accumulator) -> Settings:
    """Those of a metric, or of the first member."""
    return accumulator._needs()[0].settings


def entry_names_of(metric: Any, storage: Storage | None = None) -> list[Label]:
    """What the entries of a metric's per-class results are called, in its own storage or this."""
    storage = storage or metric._inspect(lambda own: own)
    return list(metric._entry_names(storage.context))


def columns_of(accumulator: Accumulator) -> Mapping[str, Sequence[str]]:
    """The names of each role's columns; none unless its rows were read by name."""
    return accumulator._state.columns


def flush(accumulator: Accumulator) -> None:
    """Take in the rows that wait. Those from a device may yet be refused."""
    accumulator._executor.flush()


def count_skipped(accumulator: Accumulator, rows: int) -> None:
    """Add to `skipped`, so that the count is saved and merged with the state."""
    for storage in accumulator._state.storages.values():
        storage.skipped += rows
