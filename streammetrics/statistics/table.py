"""A store of a few numbers for each slot and output."""

from collections.abc import Callable, Mapping

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.statistics.base import Context, Routes, require


@kernel
def add_up(table: Array, parts: Array, targets: Array) -> None:
    for chunk in range(len(parts)):
        for slot in range(min(parts.shape[1], len(targets))):
            if targets[slot] >= 0:
                for output in range(parts.shape[2]):
                    for field in range(parts.shape[3]):
                        table[targets[slot], output, field] += parts[chunk, slot, output, field]


class Table:
    """An array of (slot, output, field), which `combine` fills from parts with a chunk axis."""

    def __init__(self, fields: int, combine: Callable[[Array, Array, Array], None] = add_up):
        self.data: Array = np.zeros((0, 0, fields))
        self.size = 0
        self.combine = combine

    def add(self, part: Array, routes: Routes) -> None:
        if routes.size > len(self.data):
            grown = np.zeros((max(routes.size, 2 * len(self.data)), *part.shape[2:]))
            if self.size:
                grown[: self.size] = self.data[: self.size]
            self.data = grown
        require(part.shape[2:] == self.data.shape[1:], "its number of outputs")
        self.size = max(self.size, routes.size)
        self.combine(self.data, part, routes.targets)

    def merge(self, other: "Table", routes: Routes) -> None:
        if other.size:
            self.add(other.data[None, : other.size], routes)

    def check(
        self, context: Context, outputs: object, *, signed: bool = False, weighed: bool = True
    ) -> None:
        """`require` of a restored table that each slot with rows is there, with `outputs` outputs.

        If it is `weighed`, no such slot is all 0. Only `signed` sums go below 0.
        """
        data, filled = self.data[: self.size], np.flatnonzero(context.rows)
        require(not len(data) or data.shape[1] == outputs, "a table's number of outputs")
        require((filled < len(data)).all(), "a table's slots")
        require(not weighed or data[filled].any(axis=(1, 2)).all(), "a table's weights")
        require((data[..., : 1 if signed else None] >= 0).all(), "a table's values")

    def dump(self) -> dict[str, Array]:
        return {"table": self.data[: self.size]}

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        data = np.array(arrays["table"], np.float64)
        require(data.ndim == 3 and data.shape[2] == self.data.shape[2], "a table's shape")
        require(len(data) <= slots and (data.size or not len(data)), "a table's slots")
        self.data, self.size = data, len(data)
