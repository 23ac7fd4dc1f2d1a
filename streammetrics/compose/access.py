"""The parts of any accumulator, whether it is wrapped or not."""

from collections.abc import Callable, Mapping
from typing import Any

from streammetrics.compose.collection import Collection
from streammetrics.compose.routing import COLUMNS, Facts
from streammetrics.compose.slices import Slices
from streammetrics.compose.slicing import Slicing
from streammetrics.compose.wrapper import Wrapper
from streammetrics.core.access import columns_of, empty_like
from streammetrics.core.accumulator import Accumulator, leaves
from streammetrics.core.metric import Metric
from streammetrics.core.results import key_fields
from streammetrics.roles import GROUP
from streammetrics.statistics.retrieval.store import Ranker


def axes_of(accumulator: Accumulator) -> list[str]:
    """Any of "group" and "window", the outermost first."""
    return accumulator._axes if isinstance(accumulator, Wrapper) else []


def plan_of(accumulator: Accumulator) -> Slicing:
    return accumulator._state.plan if isinstance(accumulator, Wrapper) else Slicing()


def facts_of(accumulator: Accumulator) -> Facts:
    """For reading only."""
    return accumulator._state.facts if isinstance(accumulator, Wrapper) else Facts({}, {})


def part_of(accumulator: Accumulator, breakdown: int | None, rival: int | None) -> Any:
    """For reading only: one of several breakdowns or comparisons, or else the accumulator."""
    return accumulator._part(breakdown, rival) if isinstance(accumulator, Wrapper) else accumulator


def breakdowns_of(accumulator: Accumulator) -> list[tuple[str, ...]]:
    """The names of the columns of each breakdown, as far as they are known."""
    if not (plan := plan_of(accumulator)).grouped or plan.by:
        return list(plan.by)
    count = int(facts_of(accumulator).kinds.get(COLUMNS, 1))
    unnamed = key_fields({GROUP: (None,) * count if count > 1 else None})
    names = columns_of(accumulator).get(GROUP, ())
    return [tuple(names if len(names) == count or not accumulator.rows else ()) or tuple(unnamed)]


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
