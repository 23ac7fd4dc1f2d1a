"""Give the arguments of `update` their roles."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import column_names
from streammetrics.batch.protocols import imported, is_in_memory
from streammetrics.batch.records import Records, fields_of
from streammetrics.errors import InputError
from streammetrics.roles import (
    AGAINST,
    FORECASTS,
    KEYS,
    LEADS,
    OF_ROWS,
    PREDICTIONS,
    QUERY,
    RIVALS,
    SAMPLE_WEIGHT,
    Y_SCORE,
    Y_TRUE,
)
from streammetrics.statistics.statistic import Statistic

_DATA = (*LEADS, *PREDICTIONS, *FORECASTS)
_BESIDE_DATA = frozenset((*OF_ROWS, *KEYS, *RIVALS))


def _roles_of(statistic: Statistic) -> tuple[str, ...]:
    """In the order of arguments. A threshold is for scores, so with one they follow the truth."""
    roles = tuple(statistic.inputs)
    has_threshold = Y_SCORE in roles and getattr(statistic, "threshold", None) is not None
    return tuple(dict.fromkeys((roles[0], Y_SCORE, *roles))) if has_threshold else roles


class Signature(NamedTuple):
    """The roles of positional arguments, and all the roles that are read."""

    positional: tuple[str, ...]
    roles: frozenset[str]
    last: str = SAMPLE_WEIGHT  # One more column may follow in order.

    @classmethod
    def of(cls, statistics: Iterable[Statistic]) -> "Signature":
        statistics = list(statistics)
        declared = [_roles_of(statistic) for statistic in statistics]
        ids = [QUERY for statistic in statistics if statistic.by_query]
        pairs = [roles[:2] for roles in declared if len(roles) > 1] or declared
        pairs.sort(key=lambda pair: pair[-1] not in PREDICTIONS)
        positional = (Y_TRUE, Y_SCORE) if (Y_TRUE, Y_SCORE) in pairs else pairs[0]
        return cls(positional, frozenset(OF_ROWS).union(*declared, ids))

    def bind(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        """The columns by role, from arguments or from one tuple, mapping, table or run of records.

        Whatever can be read only once has been read, so callers go on with the result alone.
        """
        given: dict[str, Any] = {}
        if len(values) == 1:
            (batch,) = values
            if not is_in_memory(type(batch)):
                values = (batch := self._table_of(imported("the batch", batch)),)
            if isinstance(batch, tuple) and self.roles.intersection(getattr(batch, "_fields", ())):
                batch = batch._asdict()  # type: ignore[attr-defined]
            if isinstance(batch, tuple):
                is_column = len(self.positional) == 1 and np.ndim(batch[0] if batch else 0) == 0
                values = values if is_column or named.keys() & _DATA else batch
            else:
                given = {x: batch[x] for x in column_names(batch) or () if x in self.roles}
        given = given or dict(zip((*self.positional, self.last), values, strict=False))
        if len(values) > len(self.positional) + 1:
            raise InputError(
                f"got {len(values)} columns in order",
                f"pass {', '.join(self.positional)} and perhaps {self.last} that way, and others "
                "by name",
            )
        for role, value in named.items():
            if role not in self.roles and role not in _DATA:
                raise InputError.about(
                    role, "is not a column here", f"use {', '.join(sorted(self.roles))}"
                )
            if value is not None and given.get(role) is not None:
                raise InputError.about(role, "was given twice", "pass it in order or by name")
            if value is not None:
                given[role] = value
        used = {
            role: x if type(x) is np.ndarray else imported(role, x)
            for role, x in given.items()
            if x is not None and role in self.roles
        }
        if self.positional[0] not in used or len(used.keys() - _BESIDE_DATA) < len(self.positional):
            raise InputError(
                f"update needs {' and '.join(self.positional)}, as arguments or as the names of a "
                f"batch's columns; got {', '.join(given) or 'nothing'}"
            )
        return used

    def _table_of(self, batch: Any) -> Any:
        """A lazy frame or an iterator with all its rows, and records as their columns."""
        if isinstance(batch, list):
            return Records(batch) if batch and self._is_record(batch[0]) else batch
        if hasattr(batch, "collect_batches"):
            return batch.collect()
        if not hasattr(batch, "__next__"):
            return batch
        for first in batch:
            return (Records if self._is_record(first) else list)(chain([first], batch))
        return {role: [] for role in (*self.positional, *KEYS, AGAINST)}

    def _is_record(self, item: Any) -> bool:
        return not self.roles.isdisjoint(fields_of(item) or ())
