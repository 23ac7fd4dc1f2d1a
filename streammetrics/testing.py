"""The laws that every metric keeps, as checks that run on any metric."""

import pickle
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streammetrics.compose import Bootstrap, Collection, Grouped, Windowed
from streammetrics.core.access import empty_like
from streammetrics.core.accumulator import Accumulator, from_bytes
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.core.results import NoInterval, flat, is_curve
from streammetrics.core.undefined import UndefinedMetricWarning
from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import get_num_threads, set_num_threads
from streammetrics.roles import QUERY, SAMPLE_WEIGHT, SCORES, Y_LOGIT, Y_SCORE

__all__ = ["LAWS", "Subject", "assert_close", "assert_within", "check_metric"]

Columns = Mapping[str, Array]


def assert_close(actual: Any, expected: Any, rtol: float = 1e-10) -> None:
    """Compare numbers, arrays, and tuples and dicts of them. NaN equals NaN."""
    if isinstance(actual, Mapping):
        assert actual.keys() == expected.keys(), f"{list(actual)} != {list(expected)}"
        actual, expected = tuple(actual.values()), tuple(expected[key] for key in actual)
    if isinstance(actual, tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, rtol)
    else:
        assert np.shape(actual) == np.shape(expected), f"{actual} is not shaped like {expected}"
        np.testing.assert_allclose(actual, expected, rtol, atol=1e-5 * rtol)


def assert_within(value: Any, low: Any, high: Any, rtol: float = 1e-10) -> None:
    """Assert that bounds hold a number, an array or a tuple of numbers."""
    assert_close(np.asarray(value), np.clip(value, low, high), rtol)


def _loose_bounds(metric: Any) -> Any:
    """The bounds of a metric that has left its exact range, else None."""
    if not isinstance(metric, BoundedMetric):
        return None
    low, high = metric.bounds()
    return None if np.array_equal(low, high, equal_nan=True) else (low, high)


@dataclass(frozen=True)
class Subject:
    """An empty metric, rows to try it on, and an independent function of those rows.

    `oracle` takes the columns by role. With `weighted` it takes `sample_weight` too.
    `from_counts` says that unweighted results must not differ in a single bit.
    `exempt` names laws that have no meaning for the metric.
    """

    metric: Metric
    columns: Columns
    oracle: Callable[..., Any]
    weighted: bool = False
    from_counts: bool = False
    rtol: float = 1e-10
    exempt: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def laws(self) -> list[Callable[["Subject"], None]]:
        return [law for law in LAWS if law.__name__ not in self.exempt]

    def rows(self, chosen: Any) -> dict[str, Array]:
        return {role: column[chosen] for role, column in self.columns.items()}

    def filled(self, chosen: Any = slice(None), **more: Any) -> Metric:
        return self.metric.copy().update(**self.rows(chosen) | more)

    def numbers(self) -> Array:
        """For each row, the number of what is weighed and resampled: its query, or itself."""
        return np.unique(self.columns.get(QUERY, np.arange(self.size)), return_inverse=True)[1]

    def repeated(self, repeats: Array) -> "Subject":
        """With each row so many times. The copies of a query are queries of their own."""
        copies, chosen = np.nonzero(np.arange(repeats.max())[:, None] < repeats)
        columns = self.rows(chosen)
        if QUERY in columns:
            columns[QUERY] = self.numbers()[chosen] + self.size * copies
        return replace(self, columns=columns)

    def omitting(self) -> Metric:
        return empty_like(self.metric, nan_policy="omit")

    def agrees(self, metric: Accumulator, chosen: Any = slice(None), **more: Any) -> None:
        """Assert that an accumulator has the oracle's value on the chosen rows, or bounds on it."""
        wide = {
            role: column.astype(np.float64) if column.dtype.kind == "f" else column
            for role, column in self.rows(chosen).items()
        }
        expected = self.oracle(**wide, **more)
        if bounds := _loose_bounds(metric):
            for value in (expected, metric.compute()):
                assert_within(value, bounds[0], bounds[1], self.rtol)
        else:
            assert_close(metric.compute(), expected, self.rtol)

    def spoiled(self, row: int) -> list[tuple[str, dict[str, Array]]]:
        """For each column, the columns with one value of that one missing."""
        variants = []
        for role, column in self.columns.items():
            holed = column.astype(object if column.dtype.kind in "OU" else np.float64)
            holed.reshape(len(holed), -1)[row, 0] = np.nan
            variants.append((role, {**self.columns, role: holed}))
        return variants


LAWS: list[Callable[[Subject], None]] = []


def _law(check: Callable[[Subject], None]) -> Callable[[Subject], None]:
    LAWS.append(check)
    return check


def check_metric(
    metric: Metric, columns: Mapping[str, Any], oracle: Callable[..., Any], **options: Any
) -> None:
    """Raise AssertionError unless a metric keeps every law on these columns; see `Subject`."""
    arrays = {role: np.asarray(column) for role, column in columns.items()}
    subject = Subject(metric, arrays, oracle, **options)
    for law in subject.laws():
        law(subject)


def _outcome(action: Callable[..., object], *args: Any, **kwargs: Any) -> str | None:
    """Why an action was refused, if it was."""
    try:
        action(*args, **kwargs)
    except ValueError as error:
        return str(error)
    return None


def _refusal(action: Callable[..., object], *args: Any, **kwargs: Any) -> str:
    message = _outcome(action, *args, **kwargs)
    assert message is not None, "it was not refused"
    return message


@_law
def equals_its_oracle(subject: Subject) -> None:
    before = subject.rows(np.arange(subject.size))
    metric = subject.filled()
    subject.agrees(metric)
    subject.agrees(metric)
    assert metric.rows == subject.size
    assert all(np.array_equal(before[role], subject.columns[role]) for role in before)


@_law
def ignores_batching_order_and_merge_tree(subject: Subject) -> None:
    random = np.random.default_rng(0)
    for batches, workers in ((subject.size, 1), (17, 1), (40, 7)):
        cuts = np.sort(random.integers(0, subject.size + 1, batches))
        parts = [subject.metric.copy() for _ in range(workers + 1)]
        for chosen in np.split(random.permutation(subject.size), cuts):
            columns = subject.rows(chosen)
            parts[random.integers(workers)].update(**columns)
            for column in columns.values():
                column[...] = column[:1]  # Nothing may still refer to a batch.
        while len(parts) > 1:
            other = parts.pop(random.integers(len(parts)))
            saved = other.to_bytes()
            parts[random.integers(len(parts))].merge(other)
            assert other.to_bytes() == saved, "merging changed its argument"
        subject.agrees(parts[0])
        assert parts[0].rows == subject.size
        if subject.from_counts:
            assert_close(parts[0].compute(), subject.filled().compute(), rtol=0)


@_law
def ignores_the_number_of_threads(subject: Subject) -> None:
    cells = max(column.size for column in subject.columns.values())
    subject = subject.repeated(np.full(subject.size, 1 + 140_000 // cells))
    before, results = get_num_threads(), []
    try:
        for threads in (1, 3):
            set_num_threads(threads)
            results.append(subject.filled())
    finally:
        set_num_threads(before)
    subject.agrees(results[0])
    assert_close(results[0].compute(), results[1].compute(), rtol=0)


@_law
def weighs_rows_as_repeats(subject: Subject) -> None:
    random = np.random.default_rng(1)
    repeats = random.integers(0, 4, subject.size).astype(np.float64)[subject.numbers()]
    subject.repeated(repeats).agrees(subject.filled(sample_weight=repeats))
    if subject.weighted:
        weights = random.lognormal(0, 1, subject.size)[subject.numbers()]
        subject.agrees(subject.filled(sample_weight=weights), sample_weight=weights)


@_law
def skips_masked_rows(subject: Subject) -> None:
    mask = np.arange(subject.size) % 5 != 3
    for _, columns in subject.spoiled(3):
        metric = subject.filled(**columns, mask=mask)
        subject.agrees(metric, mask)
        assert (metric.rows, metric.skipped) == (mask.sum(), 0)


@_law
def refuses_a_bad_batch_whole(subject: Subject) -> None:
    metric = subject.filled()
    saved, ones = metric.to_bytes(), np.ones(subject.size)
    negative = np.where(np.arange(subject.size) == 7, -1.0, 1.0)
    for role, columns in [
        *subject.spoiled(7),
        (SAMPLE_WEIGHT, {**subject.columns, SAMPLE_WEIGHT: negative}),
    ]:
        message = _refusal(metric.update, **columns)
        assert role in message and "row 7" in message, message
    assert SAMPLE_WEIGHT in _refusal(metric.update, **subject.columns, sample_weight=ones[1:])
    assert metric.to_bytes() == saved


@_law
def omits_missing_rows_on_request(subject: Subject) -> None:
    for _, columns in subject.spoiled(7):
        metric = subject.omitting()
        subject.agrees(metric.update(**columns), np.arange(subject.size) != 7)
        assert (metric.rows, metric.skipped) == (subject.size - 1, 1)


@_law
def warns_without_rows(subject: Subject) -> None:
    for metric in (subject.filled(slice(0)), subject.filled().reset()):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = metric.compute()
        assert [warning.category for warning in caught] == [UndefinedMetricWarning]
        assert not isinstance(result, float) or np.isnan(result)
        assert metric.rows == 0


@_law
def keeps_its_size_as_rows_double(subject: Subject) -> None:
    metric = subject.filled()
    size = len(metric.to_bytes())
    if QUERY in subject.columns:
        _keeps_its_size_as_queries_grow(subject)
        return
    for _ in range(32):
        metric.merge(metric)
    assert metric.rows == subject.size << 32
    assert len(metric.to_bytes()) <= size + 64
    weighted = subject.filled(sample_weight=np.full(subject.size, 2.0**32))
    if bounds := _loose_bounds(metric):
        assert_within(weighted.compute(), *bounds)
    else:
        assert_close(metric.compute(), weighted.compute())


def _keeps_its_size_as_queries_grow(subject: Subject) -> None:
    """Each row again is one more item of its query. Only a cut-off bounds what is kept of those."""
    metric = subject.filled()
    subject.agrees(metric.merge(metric), np.arange(2 * subject.size) % subject.size)
    if k := getattr(metric, "k", None):
        for _ in range(31):
            metric.merge(metric)
        assert len(metric.to_bytes()) <= 2000 + (subject.numbers().max() + 1) * 96 * (k + 3)


@_law
def refuses_to_merge_unlike_accumulators(subject: Subject) -> None:
    other = subject.omitting()
    assert "nan_policy" in _refusal(subject.filled().merge, other)


@_law
def loses_nothing_to_concurrent_updates(subject: Subject) -> None:
    metric = subject.metric.copy()
    with ThreadPoolExecutor(4) as pool:
        batches = map(subject.rows, np.array_split(np.arange(subject.size), 32))
        list(pool.map(lambda columns: metric.update(**columns).rows, batches))
    subject.agrees(metric)


@_law
def refuses_small_batches_at_once(subject: Subject) -> None:
    """Small batches may wait to be summarised. That must not put off or change a refusal."""
    random = np.random.default_rng(2)
    good = subject.rows(slice(4))
    odd = [-1, 0, 1, 2, 0.5, 3.5, 1e300, -1e300, np.inf, -np.inf, np.nan]
    filled = subject.filled()
    for role, column in good.items():
        changes = [np.roll(column, 1, axis) for axis in range(column.ndim)]
        for value in odd if column.dtype.kind in "if" else ():
            if column.dtype.kind == "f" or value in (-1, 0, 1, 2):
                changes.append(changed := column.copy())
                with np.errstate(over="ignore"):
                    changed.flat[random.integers(column.size)] = value
        for changed in changes:
            waiting = filled.copy().update(**good).update(**good)
            found = [_outcome(x.update, **good | {role: changed}) for x in (waiting, filled.copy())]
            assert found[0] == found[1], f"{role}={changed.tolist()} gave {found}"


@_law
def ignores_its_company(subject: Subject) -> None:
    metric, turns = subject.metric, np.arange(subject.size)
    both = Collection({"ours": metric, "other": subject.omitting()}).update(**subject.columns)
    groups = Grouped(metric).update(**subject.columns, group=turns % 3)
    windows = Windowed(metric, 20, 10).update(**subject.columns, time=turns % 30)
    resampled = Bootstrap(metric).update(**subject.columns)
    for found in (both["ours"], groups.pooled(), windows.pooled(), resampled.unwrapped()):
        subject.agrees(found)
        assert found.rows == subject.size
        if not _loose_bounds(alone := subject.filled()):
            assert_close(found.compute(), alone.compute(), subject.rtol)


@_law
def guesses_no_meaning_from_values(subject: Subject) -> None:
    """Logits that look like probabilities stay logits, and scores that look like logits do not."""
    for role in subject.columns.keys() & SCORES:
        column = subject.columns[role]
        if role == Y_LOGIT:
            disguised = (np.tanh(column / 4) + 1) / 2
        else:
            disguised = column * 3 + np.arange(subject.size).reshape(-1, *[1] * (column.ndim - 1))
        changed = replace(subject, columns={**subject.columns, role: disguised})
        try:
            metric = changed.filled()
        except ValueError as error:
            assert role == Y_SCORE and "y_logit=" in str(error), error
        else:
            changed.agrees(metric)


@_law
def continues_from_saved_state(subject: Subject) -> None:
    half = subject.filled(slice(subject.size // 2))
    data = half.to_bytes()
    for restored in (from_bytes(data), pickle.loads(pickle.dumps(half)), half.copy()):
        assert_close(restored.compute(), half.compute(), rtol=0)
        subject.agrees(restored.update(**subject.rows(slice(subject.size // 2, None))))
    assert half.to_bytes() == data
    _refusal(from_bytes, data[:-1])
    _refusal(from_bytes, data[:-40] + bytes([data[-40] ^ 1]) + data[-39:])


def _interval(accumulator: Accumulator) -> tuple[Array, Array]:
    """The ends of an interval, each as a row of numbers. Any NaN must come with a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        low, high = map(flat, accumulator.interval())
    warned = UndefinedMetricWarning in (warning.category for warning in caught)
    assert warned or not np.isnan([low, high]).any(), "an interval is NaN, with no warning"
    return low, high


@_law
def has_an_interval_around_its_value(subject: Subject) -> None:
    units, weights = subject.numbers() // 3, 1.0 + subject.numbers() % 2
    for columns in (
        subject.rows(slice(3)),
        {**subject.columns, "unit": units, SAMPLE_WEIGHT: weights},
    ):
        metric = Bootstrap(subject.metric, resamples=8).update(**columns)
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            result = metric.compute()
        if is_curve(result):
            return
        (low, high), value = _interval(metric), flat(result)
        known = ~np.isnan(low)
        assert_within(value[known], low[known], high[known])
        # Only ties can make a value certain, as they do the median of many equal values.
        assert isinstance(subject.metric, BoundedMetric) or (low < high)[known].all(), "no width"


@_law
def has_the_same_interval_in_any_company(subject: Subject) -> None:
    columns = subject.rows(slice(60))
    alone = subject.filled(slice(60))
    try:
        expected = _interval(alone)
    except NoInterval:
        expected = _interval(Bootstrap(subject.metric, resamples=8).update(**columns))
    company = Collection({"other": subject.omitting(), "own": subject.metric})
    nest = Grouped(Bootstrap(company, resamples=8)).update(
        **columns, group=np.arange(min(subject.size, 60)) % 3
    )
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        found = nest.pooled().interval()["own"]
    assert_close(tuple(map(flat, found)), expected, max(subject.rtol, 1e-8))
