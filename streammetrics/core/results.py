"""Results as numbers: a result is a number, an array, or a named tuple or dict of those."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from streammetrics.core.state import Storage
from streammetrics.kernels.compile import Array

# Ranges of results.
ANY, POSITIVE, SHARE, SIGNED = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0), (-1.0, 1.0)
UP_TO_ONE = (-math.inf, 1.0)

LEVEL = 0.95  # Of intervals, where none is asked for.
Row = dict[str, Any]  # Its fields are those of `Accumulator.tidy`.


class NoInterval(ValueError):  # noqa: N818
    """The state does not hold what a confidence interval needs."""

    def __str__(self) -> str:
        return f"{self.args[0]}; wrap it in Bootstrap before the updates"


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def is_curve(result: Any) -> bool:
    """Whether a result has a point for each threshold, so that two cannot be lined up."""
    return "thresholds" in getattr(result, "_fields", ())


def map_numbers(function: Callable[..., Any], *results: Any) -> Any:
    """Apply a function to the matching numbers or arrays of results with one structure."""
    first = results[0]
    if isinstance(first, Mapping):
        return {key: map_numbers(function, *(each[key] for each in results)) for key in first}
    if isinstance(first, tuple):
        fields = (map_numbers(function, *parts) for parts in zip(*results, strict=True))
        return type(first)(*fields)
    value = function(*results)
    return float(value) if np.ndim(value) == 0 else value


def _parts(result: Any, field: Any = None) -> Iterator[tuple[Any, Any]]:
    """The numbers and arrays of a result, each after the name of its field."""
    if isinstance(result, Mapping | tuple):
        named = result if isinstance(result, Mapping) else result._asdict()  # type: ignore[attr-defined]
        for name, part in named.items():
            yield from _parts(part, name)
    else:
        yield field, result


def flat(result: Any, size: int | None = None) -> Array:
    """All numbers of a result in a row. If there are not `size` of them, that many NaN."""
    if type(result) is float:
        values = np.array([result])
    else:
        values = np.concatenate([[], *(np.ravel(part) for _, part in _parts(result))])
    return values if size in (None, len(values)) else np.full(size, math.nan)


def with_keys_of(like: Any, result: Any) -> Any:
    """A result whose dicts have the keys of another's, in that order; NaN where it lacks one."""
    if not (isinstance(like, Mapping) and isinstance(result, Mapping)):
        return result
    return {
        key: with_keys_of(x, result[key]) if key in result else shaped_like(x, flat(x) * math.nan)
        for key, x in like.items()
    }


def fields_of(result: Any) -> list[tuple[Any, int]]:
    """The name of each field of a result, and how many numbers it has in `flat`."""
    return [(field, np.size(part)) for field, part in _parts(result)]


def shaped_like(result: Any, values: Array) -> Any:
    """The inverse of `flat`."""
    if type(result) is float:
        return values.item()
    pieces = iter(np.split(values.copy(), np.cumsum([size for _, size in fields_of(result)])))
    return map_numbers(lambda part: next(pieces).reshape(np.shape(part)), result)


def places(
    result: Any, labels: Sequence[Any], name: str = "", key: tuple[Any, ...] = (), *, whole: bool
) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    """Each single value of a result, after its place in that as a name and as a key."""
    if is_curve(result) and not whole:
        return
    if isinstance(result, Mapping | tuple):
        parts = result if isinstance(result, Mapping) else result._asdict()  # type: ignore[attr-defined]
        labels = () if is_curve(result) else labels
        for field, part in parts.items():
            yield from places(part, labels, f"{name}.{field}", (*key, field), whole=whole)
    elif not (isinstance(result, list) or getattr(result, "ndim", 0) > 0):
        yield name, key, result
    elif whole or np.ndim(result) == 1:
        indexes = labels if len(labels) == len(result) else range(len(result))
        for index, part in zip(indexes, result, strict=True):
            yield from places(part, labels, f"{name}[{index}]", (*key, index), whole=whole)


def key_fields(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A slice's keys as fields of a row. A key of several columns has a field for each."""
    fields: dict[str, Any] = {}
    for axis, key in keys.items():
        several = isinstance(key, tuple)
        fields |= {f"{axis}_{j}": x for j, x in enumerate(key)} if several else {axis: key}
    return fields


def key_headings(
    fields: Iterable[str], columns: Mapping[str, Sequence[str]], taken: Collection[str]
) -> dict[str, str]:
    """For each of the `key_fields`, its column's name, marked if another heading has `taken` it."""
    headings = {key: key for key in fields}
    groups, names = [key for key in headings if key != "window"], columns.get("group", ())
    for key, name in zip(groups, names, strict=True) if len(groups) == len(names) else ():
        while name in taken or name in (x for other, x in headings.items() if other != key):
            name = f"by_{name}"
        headings[key] = name
    return headings


def scalars(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Tidy rows as one value for each name, with any keys after it: "f1/de"."""

    def name_of(row: Mapping[str, Any]) -> str:
        keys = list(row.values())[: list(row).index("metric")]
        return "/".join(map(str, [row["metric"], *keys]))

    return by_name((name_of(row), row["value"]) for row in rows)


def by_name(results: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict that loses no result, as it would if the keys None and "None" both had one."""
    named: dict[str, Any] = {}
    for name, result in results:
        if name in named:
            raise ValueError(f"two results would be named {name!r}; rename a key, or use tidy()")
        named[name] = result
    return named


def tidy_row(
    name: str, result: Any, interval: Sequence[Any] | None, storage: Storage, slot: int
) -> Row:
    """The row of a whole result, however many numbers that has."""
    rows = storage.slot_rows.item(slot) if slot < len(storage.slot_rows) else 0
    low, high = interval or (None, None)
    return {"metric": name, "value": result, "rows": rows, "low": low, "high": high}


def split_row(row: Row, labels: Sequence[Any], *, whole: bool = False) -> list[Row]:
    """A row for each single number of a result. Only `whole` has those of matrices and curves."""
    if type(row["value"]) is float:  # The usual case, spelled out for the sake of many slices.
        return [row]
    fields = {
        field: {
            name: float(value)
            for name, _, value in places(part, labels, row["metric"], whole=whole)
            if isinstance(value, Real)
        }
        for field, part in row.items()
        if field not in ("metric", "rows")
    }
    return [
        row | {"metric": name} | {field: found.get(name) for field, found in fields.items()}
        for name in fields["value"]
    ]
