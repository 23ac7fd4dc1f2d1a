"""The parts of any accumulator, whether it is wrapped or not."""

from collections.abc import Callable, Mapping
from typing import Any

from streammetrics.compose.collection import Collection
from streammetrics.compose.routing import Facts, Slicing
from streammetrics.compose.slices import Slices
from streammetrics.compose.wrapper import Wrapper
from streammetrics.core.access import empty_like
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import Metric
from streammetrics.statistics.retrieval.store import Ranker


def axes_of(accumulator: Accumulator) -> list[str]:
    """Any of "group" and "window", the outermost first."""
    return accumulator._axes if isinstance(accumulator, Wrapper) else []


def plan_of(accumulator: Accumulator) -> Slicing:
    return accumulator._state.plan if isinstance(accumulator, Wrapper) else Slicing()


def facts_of(accumulator: Accumulator) -> Facts:
    """For reading only."""
    return accumulator._state.facts if isinstance(accumulator, Wrapper) else Facts({}, {})


def members_of(accumulator: Accumulator) -> dict[str, Metric]:
    """The metrics within any wrappers and collections, by name."""
    return dict(leaves(accumulator._base))


def unwrapped(accumulator: Accumulator) -> Any:
    """An independent metric or collection on all rows."""
    return accumulator.unwrapped() if isinstance(accumulator, Wrapper) else accumulator.copy()


def narrowed(accumulator: Accumulator, members: Mapping[str, Metric]) -> Any:
    """A snapshot with only some members, whose resamples then cost nothing for the others."""
    part: Accumulator = Collection({name: empty_like(metric) for name, metric in members.items()})
    part = accumulator._around(part) if isinstance(accumulator, Wrapper) else part
    part._executor.merge(accumulator._executor)
    return part


def rankers_of(accumulator: Accumulator) -> list[Ranker]:
    """What ranks its queries, if it has any. Nothing else may use the accumulator meanwhile."""
    if not any(storage.ranked for storage in accumulator._state.storages.values()):
        return []
    with accumulator._flushed() as state:
        states = state.keyed_states.values() if isinstance(state, Slices) else [state]
        storages = [storage for one in states for storage in one.storages.values()]
        return [storage.stores[x].ranker for storage in storages for x in storage.ranked]


def respell_keys(wrapper: Any, position: int, spell: Callable[[Any], str] = str) -> None:
    """Turn a column of a wrapper's groups into text. Groups that are then spelt alike merge."""
    with wrapper._flushed() as state:
        state.respell(position, spell)
