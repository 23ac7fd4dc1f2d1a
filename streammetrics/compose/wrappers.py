"""Slices, windows, intervals and comparisons, for any metric or collection."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, overload

from streammetrics.compose.cuts import Edges, edges_of
from streammetrics.compose.gaps import gap_of
from streammetrics.compose.panes import Panes, as_text
from streammetrics.compose.slicing import Slicing
from streammetrics.compose.view import Comparison
from streammetrics.compose.wrapper import DEFAULT_RESAMPLES, Wrapper, whole_number
from streammetrics.core.accumulator import Accumulator, Result
from streammetrics.core.metric import Metric
from streammetrics.roles import RIVALS

__all__ = ["Bootstrap", "Compare", "Grouped", "Windowed"]


def _names(option: str, given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else given
    if not (isinstance(names, Sequence) and names and all(isinstance(x, str) for x in names)):
        raise ValueError(f"{option} takes names, not {given!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"{option} names {max(names, key=names.count)!r} twice")
    return tuple(names)


def _edges_by_column(edges: Any, columns: Sequence[str]) -> tuple[Edges | None, ...]:
    if isinstance(edges, Mapping):
        if unknown := [name for name in edges if name not in columns]:
            raise ValueError(f"edges are given for {unknown[0]!r}, which by= does not name")
        edges = [edges.get(name) for name in columns]
    elif not (isinstance(edges, list | tuple) and any(hasattr(x, "__len__") for x in edges)):
        edges = [edges]
    if len(edges) != (len(columns) or len(edges)):
        raise ValueError('name the column that edges are for, as in {"age": [18, 30, 65]}')
    return tuple(None if x is None else edges_of(x) for x in edges)


class Grouped(Wrapper[dict[Any, Result]]):
    """A result for each value of `group=`: integers, text, or a list of such columns.

    by: makes several breakdowns in one pass, and puts their names first in results. Each is the
        name of a column of `group=`, or a list of names to cross.
    edges: cuts a column of numbers into ranges, each from one edge up to the next. For several
        columns, a dict by name, or a list with the edges or None for each.

    >>> from streammetrics import MAE
    >>> errors = Grouped(MAE()).update([1, 2, 3], [2, 2, 8], group=["de", "de", None])
    >>> errors.compute(), errors.overall()
    ({'de': 0.5, None: 5.0}, 2.0)
    >>> both = Grouped(MAE(), by=["shop", "age"], edges={"age": [30]})
    >>> both.update([1, 2], [2, 5], group={"shop": ["a", "a"], "age": [17, 41.5]}).compute()
    {'shop': {'a': 2.0}, 'age': {'under 30': 1.0, '30 and over': 3.0}}
    """

    _axis = "group"

    def __init__(
        self,
        metric: Accumulator[Result],
        *,
        by: Sequence[str | Sequence[str]] | None = None,
        edges: Any = None,
    ) -> None:
        options: dict[str, Any] = {}  # Those that are not given stay out of saved states.
        if by is not None:
            options["by"] = tuple(_names("by", x) for x in ([by] if isinstance(by, str) else by))
            _names("by", [*map(",".join, options["by"])])
        if edges is not None:
            columns = Slicing(by=options.get("by", ())).columns
            options["edges"] = _edges_by_column(edges, columns)
        super().__init__(metric, options, grouped=True, **options)

    def gap(self) -> Any:
        """The `difference` and the `ratio` between the groups with the greatest and least result.

        Groups whose result is NaN are left out. Breakdowns, members of a collection and windows
        each get their own.

        >>> from streammetrics import Mean
        >>> Grouped(Mean()).update([2, 8, 5], group=["a", "b", "c"]).gap()
        Gap(difference=6.0, ratio=0.25)
        """
        if self._state.plan.compared:
            raise ValueError("a gap is between the groups of one model; leave out Compare")

        def gaps(state: Any, slot: int) -> Any:
            found = self._evaluate(state, slot)
            if state.plan.by:
                return {name: gap_of([*groups.values()]) for name, groups in found.items()}
            return gap_of([*found.values()])

        return self._read(gaps)


class Windowed(Wrapper[dict[Any, Result]]):
    """A result for each window of `time=`, by its start.

    size: a number of steps, or a length of time such as "15m", "1h", "1d", "1w" or "1mo".
    step: how far apart windows start; by default `size`.
    keep: how many of the newest windows that have rows to keep; by default all.
    tz: the zone of calendar windows and of timestamps that name none; by default UTC.
    day_first: whether 01/02/2024 is in February. Unset, such a date is refused.
    time_format: how timestamps are written, as for `strptime`; or the unit of Unix times, "s",
        "ms", "us" or "ns". Unset, a number such as 2024013112, which could be either, is refused.

    >>> from streammetrics import Mean
    >>> Windowed(Mean(), size=10).update([1, 3, 8], time=[0, 9, 25]).compute()
    {0: 2.0, 20: 8.0}
    """

    _axis = "window"

    def __init__(
        self,
        metric: Accumulator[Result],
        size: int | str | timedelta,
        step: int | str | timedelta | None = None,
        keep: int | None = None,
        *,
        tz: str | None = None,
        day_first: bool | None = None,
        time_format: str | None = None,
    ) -> None:
        keep = None if keep is None else whole_number("keep", keep, 1, 2**20)
        layout = {
            "size": as_text(size),
            "step": as_text(step),
            "tz": None if tz is None else str(tz),
            "day_first": day_first,
        }
        layout |= {} if time_format is None else {"time_format": time_format}
        super().__init__(metric, layout | {"keep": keep}, panes=Panes(**layout), keep=keep)


class Bootstrap(Wrapper[Result]):
    """A streaming Poisson bootstrap, whose `interval` serves any metric, with weights too.

    With `unit=` it resamples whole units, such as users, in place of rows. Unweighted rows
    of a metric that has an interval of its own keep that one.

    resamples: how many copies of the state to fill. More give steadier intervals, and cost more.
    seed: fixes the random weights of the rows or units.

    >>> from streammetrics import Mean
    >>> mean = Bootstrap(Mean()).update(range(100))
    >>> low, high = mean.interval()
    >>> 42 < low < mean.compute() < high < 57
    True
    """

    def __init__(
        self, metric: Accumulator[Result], resamples: int = DEFAULT_RESAMPLES, seed: int = 0
    ) -> None:
        options = {
            "resamples": whole_number("resamples", resamples, 2, 100_000),
            "seed": whole_number("seed", seed, 0, 2**64 - 1),
        }
        super().__init__(metric, options, **options)


class Compare(Wrapper[Result]):
    """The paired difference from a second model, whose predictions are `against=`.

    It resamples as `Bootstrap` does; nest the two to set `resamples` or `seed`.

    against: the names of several models to compare with, which then come first in results. Each
        update gives their predictions as a dict or a data frame with these names.

    >>> from streammetrics import MAE
    >>> result = Compare(MAE()).update([0] * 50, [1, 2] * 25, against=[4, 2] * 25).compute()
    >>> result.difference, result.p_value < 0.001
    (-1.5, True)
    """

    @overload
    def __init__(self: "Compare[Comparison]", metric: Metric) -> None: ...
    @overload
    def __init__(
        self: "Compare[Any]", metric: Accumulator, *, against: Sequence[str] | None = None
    ) -> None: ...
    def __init__(self, metric: Accumulator, *, against: Sequence[str] | None = None) -> None:
        options = {} if against is None else {"against": _names("against", against)}
        if len(options.get("against", ())) > len(RIVALS):
            raise ValueError(f"a model can be compared with at most {len(RIVALS)} others")
        super().__init__(metric, options, compared=True, **options)
