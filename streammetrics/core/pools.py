"""Keep results over many slots as accurate as those of a plain metric.

Slots that share a budget get coarse, and merging them cannot bring back what they forgot. So their
rows also go to a few pools of slots, which have a budget of their own. A merge that sends all of a
pool's slots to one target then takes the pool in their place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.statistics.base import Context, Routes, Store, require
from streammetrics.statistics.statistic import Statistic


class Level(NamedTuple):
    """One way to pool the slots: the pool of each, and a store whose slots are those pools."""

    parents: Array
    store: Store

    @property
    def size(self) -> int:
        return int(self.parents.max()) + 1

    def onward(self, routes: Routes) -> Routes:
        """Routes to slots, as routes to their pools."""
        return Routes(np.where(routes.targets < 0, -1, self.parents[routes.targets]), self.size)

    def targets(self, of_slots: Array) -> Array:
        """For each pool, the target that all its slots have, or else -1."""
        of_slots, of_pools = of_slots[: len(self.parents)], np.empty(self.size, np.int64)
        of_pools[self.parents] = of_slots
        of_pools[self.parents[of_pools[self.parents] != of_slots]] = -1
        return of_pools


class Pools:
    """The levels of pools of one statistic's store, which is `slots`."""

    def __init__(self, statistic: Statistic, slots: Store) -> None:
        self.statistic, self.slots = statistic, slots
        self.levels: list[Level] = []

    def follow(self, routes: Routes, held: int) -> None:
        """Get the levels that these routes ask for, before rows come to the `held` slots."""
        if routes.pools and self.levels and routes.size == held:
            return
        levels: list[Level] = []
        unused = list(self.levels)
        for parents in routes.pools() if routes.pools else ():
            if parents[-1] == len(parents) - 1 or any(
                np.array_equal(parents, x.parents) for x in levels
            ):
                continue  # The slots themselves are these pools, or another level is.
            same = [np.array_equal(x.parents, parents[:held]) for x in unused]
            store = unused.pop(same.index(True)).store if any(same) else self.statistic.store()
            levels.append(level := Level(parents, store))
            if not any(same):
                self.pour(store, Routes(parents[:held], level.size))
        self.levels = levels

    def add(self, part: Any, routes: Routes) -> None:
        for level in self.levels:
            level.store.add(part, level.onward(routes))

    def merge(self, other: "Pools", routes: Routes) -> None:
        """Take another store into the slots and the pools."""
        for level in self.levels:
            other.pour(level.store, level.onward(routes))
        if other.levels and np.bincount(routes.targets + 1)[1:].max(initial=0) > 1:
            other.pour(self.slots, routes)
        else:
            self.slots.merge(other.slots, routes)

    def pour(self, store: Store, routes: Routes) -> None:
        """Merge the slots into a store, with whole pools in their place wherever that can be."""
        left = routes.targets.copy()

        def served(level: Level) -> tuple[int, int]:
            return int((level.targets(left)[level.parents] >= 0).sum()), -level.size

        for level in sorted(self.levels, key=served, reverse=True):
            if ((targets := level.targets(left)) >= 0).any():
                store.merge(level.store, Routes(targets, routes.size))
                left[np.flatnonzero(targets[level.parents] >= 0)] = -1
        if (left >= 0).any():
            store.merge(self.slots, Routes(left, routes.size))

    def dump(self) -> list[dict[str, Any]]:
        return [{"homes": level.parents, "store": level.store.dump()} for level in self.levels]

    def restore(self, saved: Sequence[Mapping[str, Any]], context: Context) -> None:
        for tree in saved:
            level = Level(parents := np.array(tree["homes"], np.int64), self.statistic.store())
            require(parents.shape == context.rows.shape, "the slots of its pools")
            require(parents.min() == 0 and level.size < len(parents), "its number of pools")
            rows = np.zeros(level.size, np.int64)
            np.add.at(rows, parents, context.rows)
            require(np.bincount(parents).all(), "a pool without slots")
            level.store.restore(tree["store"], level.size)
            self.statistic.check_saved(level.store, replace(context, rows=rows))
            self.levels.append(level)
