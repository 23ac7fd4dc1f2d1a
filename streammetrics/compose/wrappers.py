"""Slices, windows, intervals and comparisons, for any metric or collection."""

from datetime import timedelta
from typing import Any, overload

from streammetrics.compose.gaps import gap_of
from streammetrics.compose.panes import Panes, as_text
from streammetrics.compose.view import Comparison
from streammetrics.compose.wrapper import DEFAULT_RESAMPLES, Wrapper, whole_number
from streammetrics.core.accumulator import Accumulator, Result
from streammetrics.core.metric import Metric

__all__ = ["Bootstrap", "Compare", "Grouped", "Windowed"]


class Grouped(Wrapper[dict[Any, Result]]):
    """A result for each value of `group=`: integers, text, or a list of such columns.

    >>> from streammetrics import MAE
    >>> errors = Grouped(MAE()).update([1, 2, 3], [2, 2, 8], group=["de", "de", None])
    >>> errors.compute(), errors.overall()
    ({'de': 0.5, None: 5.0}, 2.0)
    """

    _axis = "group"

    def __init__(self, metric: Accumulator[Result]) -> None:
        super().__init__(metric, {}, grouped=True)

    def gap(self) -> Any:
        """The `difference` and the `ratio` between the groups with the greatest and least result.

        Groups whose result is NaN are left out. Members of a collection, and windows, each get
        their own.

        >>> from streammetrics import Mean
        >>> Grouped(Mean()).update([2, 8, 5], group=["a", "b", "c"]).gap()
        Gap(difference=6.0, ratio=0.25)
        """
        if self._state.plan.compared:
            raise ValueError("a gap is between the groups of one model; leave out Compare")
        return self._read(lambda state, slot: gap_of([*self._evaluate(state, slot).values()]))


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

    >>> from streammetrics import MAE
    >>> result = Compare(MAE()).update([0] * 50, [1, 2] * 25, against=[4, 2] * 25).compute()
    >>> result.difference, result.p_value < 0.001
    (-1.5, True)
    """

    @overload
    def __init__(self: "Compare[Comparison]", metric: Metric) -> None: ...
    @overload
    def __init__(self: "Compare[Any]", metric: Accumulator) -> None: ...
    def __init__(self, metric: Accumulator) -> None:
        super().__init__(metric, {}, compared=True)
