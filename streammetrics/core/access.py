"""What sources, reports and integrations need of an accumulator, beyond its public methods.

These are functions, because the attributes of a metric are its author's to name.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from streammetrics.batch.labels import Label
from streammetrics.batch.settings import Settings
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.help import SETTINGS
from streammetrics.core.state import UNFILTERED, Need, State, Storage, joined_filters
from streammetrics.execute.arguments import Signature
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Context

A = TypeVar("A", bound=Accumulator)


def empty_like(accumulator: A, **changed: Any) -> A:
    """One with no rows and the same options, but for any that are `changed`."""
    return type(accumulator)(**accumulator._options() | changed)


def with_settings(name: str, member: A, shared: Settings) -> A:
    """An empty twin of a member, with the settings that its collection gives."""
    options, unset = member._options(), Settings()
    for setting in SETTINGS:
        value, default = getattr(shared, setting), getattr(unset, setting)
        if value != default:
            if options.get(setting, default) not in (default, value):
                raise ValueError(
                    f"{setting} differs between {name} and its collection; set it once"
                )
            options[setting] = value
    return type(member)(**options)


def own_options(metric: Accumulator) -> dict[str, Any]:
    """A metric's options, without the settings that all metrics have."""
    return {name: x for name, x in metric._options().items() if name not in SETTINGS}


def need_of(metric: Accumulator) -> Need:
    return metric._needs()[0]


def values_of(metric: Any, state: State, slots: Array) -> list[Any]:
    """A metric's result in each of these slots, which all have rows."""
    return list(metric._evaluate_each(state, slots))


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
    return need_of(accumulator).settings


def entry_names_of(metric: Accumulator, context: Context | None = None) -> list[Label]:
    """What the entries of a metric's per-class results are called, with its own rows or others."""
    context = context or metric._inspect(lambda storage: storage.context)
    return list(metric._entry_names(context))  # type: ignore[attr-defined]


def takes_lists(accumulator: Accumulator) -> bool:
    """Whether its rows may be lists of any length."""
    return accumulator._state.takes_lists


def columns_of(accumulator: Accumulator) -> Mapping[str, Sequence[str]]:
    """The names of each role's columns; none unless its rows were read by name."""
    return accumulator._state.columns


def where_of(accumulator: Accumulator) -> Sequence[str]:
    """The filters that chose its rows, as `Origin` has them."""
    return accumulator._state.where


def note_filters(filled: A, before: Accumulator, where: str) -> A:
    """Record that its rows are those it had `before`, and others that passed `where`."""
    with before._flushed() as state:
        filled._state.where = joined_filters(state.filters, [where or UNFILTERED])
    return filled


def flush(accumulator: Accumulator) -> None:
    """Take in the rows that wait. Those from a device may yet be refused."""
    accumulator._executor.flush()


def count_skipped(accumulator: Accumulator, rows: int) -> None:
    """Add to `skipped`, so that the count is saved and merged with the state."""
    for storage in accumulator._state.storages.values():
        storage.skipped += rows
