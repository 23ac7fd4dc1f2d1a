"""What reading a wrapper takes for granted of its state, required of one that is restored."""

from typing import Any

import numpy as np

from streammetrics.compose.bags import BAGS
from streammetrics.compose.keyed import BAG, GROUP, PANE, KeyedState, Variant
from streammetrics.compose.keys import MISSING
from streammetrics.compose.routing import COLUMNS, KIND, Facts
from streammetrics.compose.slicing import Slicing
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import require


def check_keys(keys: Array, plan: Slicing, facts: Facts) -> None:
    """Require keys that the plan could have made, and a name for each that is text."""
    if not len(keys):
        return
    panes, groups = keys[:, PANE], keys[:, GROUP:].T
    require(plan.panes.could_hold_rows(panes) if plan.panes else not panes.any(), "a pane")
    require(plan.grouped == bool(len(groups)), "its group columns")
    require(not plan.grouped or facts.kinds.get(COLUMNS) == str(len(groups)), "its group columns")
    require(len(plan.edges) in (0, len(groups)), "its group columns")
    texts = np.array([code for code, name in facts.names.items() if type(name) is str], np.int64)
    for j, codes in enumerate(groups):
        is_text = np.isin(codes[codes != MISSING], texts)
        require((is_text == (facts.kinds.get(KIND.format(j)) == "text")).all(), "a group")
        if edges := plan.edges_at(j):
            require(np.isin(codes, [MISSING, *range(len(edges) + 1)]).all(), "a group")


def check_alike(keyed_states: dict[Variant, KeyedState]) -> None:
    """Require that all keyed states have the same slices, and have seen the same."""
    first = keyed_states[0, False]
    slices, width = first.keys.shape
    for (_, bagged), keyed in keyed_states.items():
        bags = keyed.keys[:, BAG]
        require(((bags >= 0) & (bags < (BAGS if bagged else 1))).all(), "its bags")
        if keyed is first:
            continue
        require(_seen(keyed) == _seen(first), "its keyed states differ in their labels or shapes")
        if slices or len(bags):
            require(
                len(bags) and keyed.keys.shape[1] == width, "its keyed states differ in their keys"
            )
            used = np.bincount(parents := first.parents(keyed), minlength=slices)
            require(len(used) == slices and used.all(), "its keyed states differ in their keys")
            for ours, theirs in zip(first.storages.values(), keyed.storages.values(), strict=True):
                filled = np.unique(parents[np.flatnonzero(theirs.slot_rows)])
                alike = np.array_equal(filled, np.flatnonzero(ours.slot_rows))
                require(alike, "its keyed states differ in their rows")


def _seen(keyed: KeyedState) -> list[Any]:
    storages = keyed.storages.values()
    return [(x.seen.form, x.context.labels, set(x.seen.clusters.labels())) for x in storages]
