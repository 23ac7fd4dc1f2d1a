"""What reading a wrapper takes for granted of its sheets, required of those that are restored."""

from typing import Any

import numpy as np

from streammetrics.compose.bags import BAGS
from streammetrics.compose.keys import MISSING
from streammetrics.compose.routing import COLUMNS, Facts, Plan
from streammetrics.compose.sheet import BAG, GROUP, PANE, Lane, Sheet
from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import require


def check_keys(keys: Array, plan: Plan, facts: Facts) -> None:
    """Require keys that the plan could have made, and a name for each that is text."""
    if not len(keys):
        return
    panes, groups = keys[:, PANE], keys[:, GROUP:].T
    require(plan.panes.could_hold_rows(panes) if plan.panes else not panes.any(), "a pane")
    require(plan.grouped == bool(len(groups)), "its group columns")
    require(not plan.grouped or facts.kinds.get(COLUMNS) == str(len(groups)), "its group columns")
    texts = np.array([code for code, name in facts.names.items() if type(name) is str], np.int64)
    for j, codes in enumerate(groups):
        is_text = np.isin(codes[codes != MISSING], texts)
        require((is_text == (facts.kinds.get(f"group column {j}") == "text")).all(), "a group")


def check_alike(sheets: dict[Lane, Sheet]) -> None:
    """Require that all sheets have the same slices, and have seen the same."""
    first = sheets[0, False]
    slices, width = first.keys.shape
    for (_, bagged), sheet in sheets.items():
        bags = sheet.keys[:, BAG]
        require(((bags >= 0) & (bags < (BAGS if bagged else 1))).all(), "its bags")
        if sheet is first:
            continue
        require(_seen(sheet) == _seen(first), "its sheets differ in their labels or shapes")
        if slices or len(bags):
            require(len(bags) and sheet.keys.shape[1] == width, "its sheets differ in their keys")
            used = np.bincount(first.homes(sheet), minlength=slices)
            require(len(used) == slices and used.all(), "its sheets differ in their keys")


def _seen(sheet: Sheet) -> list[Any]:
    ledgers = sheet.ledgers.values()
    return [(x.seen.form, x.context.labels, set(x.seen.clusters.labels())) for x in ledgers]
