import pickle
import sys
import warnings
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.compose import slices
from streammetrics.testing import assert_close
from tests.oracles import SUBJECTS
from tests.test_laws import title


def on_workers(template, workers=3, batches=11, **columns):
    """Shuffle the rows over batches and workers, and merge their pickles."""
    rows = np.random.default_rng(0).permutation(len(next(iter(columns.values()))))
    parts = [template.copy() for _ in range(workers + 1)]
    for i, chosen in enumerate(np.array_split(rows, batches)):
        parts[i % workers].update(**{role: x[chosen] for role, x in columns.items()})
    return sum(pickle.loads(pickle.dumps(part)) for part in parts)


@pytest.mark.parametrize("subject", SUBJECTS, ids=title)
def test_every_metric_in_a_nest_of_wrappers(subject):
    number = np.arange(subject.size)
    group, time = np.array(["b", "a"])[number % 2], number * 2 // subject.size
    nest = sm.Grouped(sm.Windowed(sm.Bootstrap(subject.metric, resamples=3), size=2, step=1))
    nest = on_workers(nest, **subject.columns, group=group, time=time)
    results = nest.compute()
    assert {key: list(results[key]) for key in results} == {"a": [-1, 0, 1], "b": [-1, 0, 1]}
    for key in results:
        subject.agrees(nest[key][0], group == key)
        subject.agrees(nest[key][1], (group == key) & (time == 1))
        assert_close(results[key][1], nest[key][1].compute(), subject.rtol)
    subject.agrees(pickle.loads(pickle.dumps(nest.pooled())))
    subject.agrees(nest.unwrapped())
    with warnings.catch_warnings(action="ignore", category=sm.UndefinedMetricWarning):
        assert len(nest.interval()["a"][0]) == 2


@pytest.mark.parametrize("subject", [x for x in SUBJECTS if x.metric._slotwise], ids=title)
def test_a_formula_over_many_slots_treats_each_as_it_would_alone(subject, monkeypatch):
    monkeypatch.setattr("streammetrics.core.metric._CELLS_AT_ONCE", 40)
    group = np.log2(1 + np.arange(subject.size)).astype(int) * 9 + np.arange(subject.size) % 3
    grouped = sm.Grouped(subject.metric).update(**subject.columns, group=group)
    with warnings.catch_warnings(record=True, action="always") as together:
        results = grouped.compute()
    with warnings.catch_warnings(record=True, action="always") as apart:
        expected = {key: grouped[key].compute() for key in np.unique(group).tolist()}
    assert_close(results, expected, 1e-12)
    assert list(map(type, results.values())) == list(map(type, expected.values()))
    assert {reason for x in together for reason in str(x.message).split("; ")} == {
        reason for x in apart for reason in str(x.message).split("; ")
    }


def test_a_users_ratio_sees_one_group_at_a_time():
    class Prevalence(sm.Recall):
        def ratio(self, counts):
            return counts.support, np.full_like(counts.tp, counts.support.sum())

    grouped = sm.Grouped(Prevalence()).update([0, 1, 1, 1], [0, 1, 1, 1], group=[0, 0, 1, 1])
    assert grouped.compute() == {0: 0.5, 1: 1.0}


@pytest.mark.parametrize(
    "keys",
    [
        [3, 5, 3, None],
        [-(2**63), 10**30, -(2**63), None],
        np.array([3, 5, 3, np.nan]),
        pd.Series(["x", "y", "x", None], dtype="category"),
        pl.Series(["x", "y", "x", None]),
        pa.array([False, True, False, None]),
    ],
)
def test_kinds_of_key(keys):
    means = sm.from_bytes(sm.Grouped(sm.Mean()).update([1, 2, 4, 8], group=keys).to_bytes())
    listed = keys.to_pylist() if hasattr(keys, "to_pylist") else list(keys)
    assert list(means.compute().items()) == [(listed[0], 2.5), (listed[1], 2), (None, 8)]


@pytest.mark.parametrize(
    "keys",
    [
        [["de", "de", "fr"], np.array([1, 2, 1])],
        [("de", 1), ("de", 2), ("fr", 1)],
        pd.DataFrame({"country": ["de", "de", "fr"], "tier": [1, 2, 1]}),
        np.array([["de", 1], ["de", 2], ["fr", 1]], object),
    ],
)
def test_several_columns(keys):
    means = sm.Grouped(sm.Mean()).update([1, 2, 4], group=keys)
    assert means.compute() == {("de", 1): 1, ("de", 2): 2, ("fr", 1): 4}
    assert means["de", 2].compute() == 2
    assert means.tidy()[2] == {
        "group_0": "fr",
        "group_1": 1,
        "metric": "mean",
        "value": 4,
        "rows": 1,
        "low": None,
        "high": None,
    }


@pytest.mark.parametrize("spacing", [1, 10**13])
def test_100000_groups_with_no_python_call_for_each(spacing):
    random = np.random.default_rng(0)
    group = random.integers(0, 100_000, 400_000) * spacing
    y, p = random.normal(size=(2, len(group)))
    report = sm.Grouped(sm.Collection([sm.MSE(), sm.Covariance()]))
    report.copy().update(y, p, group=group)
    calls = []
    sys.setprofile(lambda *event: calls.append(1))
    try:
        report.update(y, p, group=group)
    finally:
        sys.setprofile(None)
    assert len(calls) < 3000
    means = pd.DataFrame({"e": (y - p) ** 2, "y": y, "p": p, "yp": y * p}).groupby(group).mean()
    results = pd.DataFrame(report.compute().values(), index=report.compute())
    assert results.index.equals(means.index)
    np.testing.assert_allclose(results.mse, means.e, 1e-10)
    np.testing.assert_allclose(results.covariance, means.yp - means.y * means.p, atol=1e-12)
    assert len(report.to_bytes()) < 160 * len(means)


@pytest.mark.parametrize(("groups", "workers"), [(300, 2), (300, 1), (3, 1)])
def test_groups_share_a_budget_of_bins_and_bounds_hold(groups, workers):
    random = np.random.default_rng(0)
    group, scores = random.integers(0, groups, 3_000_000), random.random(3_000_000)
    y = random.random(len(group)) < scores
    group[:500] = -1
    scores[group == 1] = scores[group == 1].round(2)
    auc = on_workers(sm.Grouped(sm.ROCAUC()), workers, 4, y_true=y, y_score=scores, group=group)
    assert len(auc.to_bytes()) < 128 << 20
    values, bounds = auc.compute(), auc.bounds()
    for key in (-1, 0, 1, groups - 1):
        exact, (low, high) = sk.roc_auc_score(y[group == key], scores[group == key]), bounds[key]
        assert low - 1e-12 <= exact <= high + 1e-12 < low + 2e-3
        assert values[key] == pytest.approx(exact, abs=1e-12 if abs(key) == 1 else 5e-5)


@pytest.mark.parametrize("convert", [np.asarray, pd.Series, pl.Series, pa.array])
def test_dates_as_keys(convert):
    days = convert(np.array(["2024-01-02", "NaT", "2024-01-02"], "M8[D]"))
    means = sm.Grouped(sm.Mean()).update([1, 2, 4], group=days).compute()
    assert {key and key[:10]: x for key, x in means.items()} == {"2024-01-02": 2.5, None: 2}


def test_periods_and_intervals():
    days = pd.Series(pd.period_range("2024-01-31", periods=2, freq="D"))
    means = sm.Grouped(sm.Windowed(sm.Mean(), "1mo")).update(
        [1, 2], time=days, group=pd.cut([1, 1], [0, 5])
    )
    assert means.compute() == {"(0, 5]": {datetime(2024, 1, 1): 1, datetime(2024, 2, 1): 2}}


def test_the_keys_of_expired_windows_go_too():
    means = sm.Grouped(sm.Windowed(sm.Mean(), 1, keep=1))
    for step in range(50):
        means.update([step] * 20, time=step, group=[f"user {step}.{i}" for i in range(20)])
    assert len(means.to_bytes()) < 3000
    assert (means.overall(), means.pooled().rows, means.rows) == (49, 20, 1000)


def test_undefined_slices_warn_once():
    auc = sm.Grouped(sm.ROCAUC()).update([0, 1, 1, 0], [0.1, 0.9, 0.5, 0.5], group=[1, 1, 2, 3])
    with pytest.warns(sm.UndefinedMetricWarning) as caught:
        assert_close(auc.compute(), {1: 1, 2: np.nan, 3: np.nan})
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"values": [1, np.nan], "group": [7, 8]}, "values has nan in row 1"),
        ({"values": [1, 2], "group": [7, 0.5]}, "group has 0.5 in row 1"),
        ({"values": [1, 2], "group": [7, 8, 9]}, "group has shape"),
        ({"values": [1], "group": ["7"]}, "numbers and is now text"),
        ({"values": [1], "group": [[7], [8]]}, "number of group columns"),
        ({"values": [1]}, "pass group="),
        ({"values": range(10), "group": range(10)}, "over 8 groups"),
    ],
)
def test_a_refused_batch_leaves_no_group(columns, message, monkeypatch):
    monkeypatch.setattr(slices, "MOST_SLICES", 8)
    means = sm.Grouped(sm.Mean())
    for _ in range(3):
        means.update(np.ones(1), group=np.ones(1, int))
    saved = means.to_bytes()
    with pytest.raises(ValueError, match=message):
        means.update(**columns)
    assert means.to_bytes() == saved


def test_rows_that_do_not_count_make_no_group():
    means = sm.Grouped(sm.Mean(nan_policy="omit"))
    means.update(
        [1, np.nan, 3, 4], group=["a", "b", 0.5, "d"], mask=[1, 1, 0, 1], sample_weight=[1, 1, 1, 0]
    )
    assert (means.compute(), means.skipped) == ({"a": 1}, 1)
    assert sm.Grouped(sm.Mean()).update([], group=[]).compute() == {}


@given(
    st.lists(st.tuples(st.integers(-30, 30), st.integers(0, 9)), min_size=1, max_size=40),
    st.integers(1, 6),
    st.integers(0, 7),
    st.none() | st.integers(1, 5),
    st.integers(1, 3),
)
@pytest.mark.filterwarnings("ignore:.*too late")
def test_windows_in_any_order_on_any_workers(rows, step, extra, keep, workers):
    parts = [sm.Windowed(sm.Mean(), step + extra, step, keep) for _ in range(workers)]
    for i, (time, value) in enumerate(rows):
        parts[i % workers].update(value, time=time)
    merged, (times, values) = sum(parts), np.array(rows).T
    inside = {s: (times >= s) & (times < s + step + extra) for s in range(-50 * step, 31, step)}
    steps = np.unique(times // step)[-(keep or 1000) :]
    first = (steps[0] - (keep or 1000) + len(steps)) * step
    means = {s: values[at].mean() for s, at in inside.items() if at.any() and s >= first}
    assert merged.compute() == means
    assert merged.rows + merged.late == len(rows)


def test_keep_bounds_memory_and_late_rows_are_reported():
    means = sm.Windowed(sm.Mean(), size=1, keep=2)
    for step in range(500):
        means.update([step, step + 1], time=step)
    means.update([7, 7, 501.5], time=[3, 497, 498])
    with pytest.warns(sm.UndefinedMetricWarning, match="2 rows came too late"):
        assert means.compute() == {498: 499.5, 499: 499.5}
    assert (means.rows, means.late, len(means.to_bytes()) < 1500) == (1001, 2, True)


@pytest.mark.parametrize(
    ("size", "rule"), [("1h", "1h"), ("1d", "1D"), ("1w", "W-MON"), ("1mo", "MS")]
)
@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo", "Asia/Kolkata"])
def test_calendar_windows_agree_with_pandas(size, rule, zone):
    times = pd.date_range("2024-02-25", "2024-11-05", freq="37min", tz="UTC")
    values = pd.Series(np.random.default_rng(0).random(len(times)), times.tz_convert(zone))
    expected = values.resample(rule, closed="left", label="left").mean()
    means = sm.Windowed(sm.Mean(), size, tz=zone).update(values, time=times).compute()
    assert [start.timestamp() for start in means] == [start.timestamp() for start in expected.index]
    assert_close(np.array([*means.values()]), expected.to_numpy())


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-03-14T15:30:00",
        "2024-03-14 16:30:00.5+01:00",
        "2024-03-14T15:30:00.123456789Z",
        "2024/03/14 15:30",
        "14.03.2024 15:30",
        "3/14/2024 3:30 PM",
        "14/03/2024 15:30:00 UTC",
        "14/Mar/2024:10:30:00 -0500",
        "Thu Mar 14 2024 17:30:00 GMT+0200",
        "1710430200",
        1710430200,
        1710430200123,
        1710430200.5,
        1710430200123456789,
        datetime(2024, 3, 14, 15, 30),
        datetime(2024, 3, 14, 16, 30, tzinfo=ZoneInfo("Europe/Oslo")),
    ],
)
@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pa.array, lambda x: x[0]])
def test_spellings_of_a_timestamp(stamp, column):
    means = sm.Windowed(sm.Mean(), timedelta(hours=1)).update([1], time=column([stamp]))
    assert means.compute() == {datetime(2024, 3, 14, 15): 1}


def test_dates_and_wall_clocks():
    days = sm.Windowed(sm.Mean(), "1d", tz="America/New_York")
    days.update(1, time=date(2024, 7, 1)).update(3, time=datetime(2024, 7, 2, 3, tzinfo=UTC))
    assert days.compute() == {datetime(2024, 7, 1, 4, tzinfo=UTC): 2}
    for first, month in ((True, 2), (False, 1)):
        months = sm.Windowed(sm.Mean(), "1mo", day_first=first).update(1, time="01/02/2024")
        assert list(months.compute()) == [datetime(2024, month, 1)]


@pytest.mark.parametrize(
    ("stamp", "message"),
    [
        ("01/02/2024", "ambiguous which of day and month"),
        ("2024-02-30", "cannot be read"),
        ("15:30", "no year"),
        ("2024-03-14 10:00 CST", "zone CST"),
        (20240314, "Unix time"),
        (45362.5, "Unix time"),
        (202403051015, "Unix time"),
        ("24-03-05", "ambiguous"),
        (None, "missing value"),
    ],
)
def test_unclear_timestamps_are_refused(stamp, message):
    with pytest.raises(ValueError, match=f"time has .*row 1.*{message}|{message}.*row 1"):
        sm.Windowed(sm.Mean(), "1d").update([1, 2], time=["2024-01-01", stamp])


@pytest.mark.parametrize(
    "options",
    [
        {"size": "1 fortnight"},
        {"size": 0},
        {"size": "1mo", "step": "1d"},
        {"tz": "Mars", "size": "1d"},
    ],
)
def test_bad_windows_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sm.Windowed(sm.Mean(), **options)


def test_the_published_monthly_threshold(shared):
    rows = pd.read_csv(shared / "data" / "nannyml_california_reference.csv")
    months = sm.Windowed(sm.ROCAUC(), "1mo").update(
        rows.clf_target, rows.y_pred_proba, time=rows.timestamp
    )
    areas = pd.DataFrame(months.tidy()).value
    assert areas.mean() - 3 * areas.std(ddof=0) == pytest.approx(0.708336, abs=5e-7)


@pytest.mark.parametrize(
    ("keys", "spelt"),
    [
        (np.array([2**64 - 1, 7, 2**64 - 1], np.uint64), [2**64 - 1, 7]),
        (np.array([9, 2**62, 9], np.uint64), [9, 2**62]),
        (np.array([2.0**63, np.nan, 2.0**63]), [2**63, None]),
        (np.array([-(2**63), 1 - 2**63, -(2**63)]), [-(2**63), 1 - 2**63]),
        (np.array(["2024-03-01", "NaT", "2024-03-01"], "M8[D]"), ["2024-03-01", None]),
        (pl.Series([date(2024, 3, 1), None, date(2024, 3, 1)]), ["2024-03-01", None]),
        (pa.chunked_array([[date(2024, 3, 1)], [None, date(2024, 3, 1)]]), ["2024-03-01", None]),
        (
            pl.Series([datetime(2024, 3, day, tzinfo=UTC) for day in (1, 2, 1)]),
            ["2024-03-01 00:00:00+00:00", "2024-03-02 00:00:00+00:00"],
        ),
        (pd.PeriodIndex(["2024-03", None, "2024-03"], freq="M"), ["2024-03", None]),
        (pd.cut(pd.Series([1, 9, 1]), [0, 2, 4]), ["(0, 2]", None]),
    ],
)
def test_keys_that_are_not_their_own_codes(keys, spelt):
    grouped = sm.Grouped(sm.Mean()).update([1, 5, 3], group=keys)
    assert sm.from_bytes(grouped.to_bytes()).compute() == dict(zip(spelt, [2, 5], strict=True))


def test_small_batches_of_unix_times_in_changing_units():
    seconds = 1_700_002_800 + np.arange(600) * 60
    hours = sm.Windowed(sm.Mean(), "1h")
    for number, batch in enumerate(seconds.reshape(-1, 10)):
        hours.update(batch, time=batch * 1000 ** (number // 15))
        with pytest.raises(ValueError, match="no clear Unix time"):
            hours.update(batch, time=np.full(10, 202401311200))
    assert list(hours.compute().values()) == seconds.reshape(-1, 60).mean(axis=1).tolist()


def test_small_batches_of_a_comparison_are_refused_at_once():
    compared = sm.Compare(sm.BrierScore())
    y, p, other = np.array([0, 1]), np.array([0.0, 0.5]), np.array([0.5, 0.5])
    for _ in range(5):
        compared.update(y, p, against=other)
        with pytest.raises(ValueError, match="against has 1.5 in row 0"):
            compared.update(y, p, against=other + 1)
    assert (compared.rows, compared.compute()[-2:]) == (10, (0.125, 0.25))


def test_two_unit_columns_of_two_rows_are_not_taken_for_rows():
    small, whole = sm.Bootstrap(sm.Mean()), sm.Bootstrap(sm.Mean())
    values = np.arange(40.0)
    for batch in values.reshape(-1, 2):
        small.update(batch, unit=[batch // 4, batch % 3])
    assert small.interval() == whole.update(values, unit=[values // 4, values % 3]).interval()


@pytest.mark.parametrize("container", [list, np.array, pl.Series])
def test_small_batches_of_text_keys(container):
    keys = np.random.default_rng(0).choice(
        ["de", "fr", "no", None], (60, 2), p=[0.6, 0.3, 0.05, 0.05]
    )
    values, grouped = np.arange(120.0).reshape(60, 2), sm.Grouped(sm.Mean())
    for batch, group in zip(values, keys.tolist(), strict=True):
        grouped.update(batch, group=container(group))
        with pytest.raises(ValueError, match="was text and is now numbers"):
            grouped.update(batch, group=container([1, 2]))
    assert_close(grouped.compute(), {k: values[keys == k].mean() for k in ("de", "fr", "no", None)})


def test_a_missing_key_column_is_named_in_the_error():
    with pytest.raises(sm.InputError, match="group is missing: got values; pass group=") as caught:
        sm.Grouped(sm.Mean()).update([1])
    assert (caught.value.column, caught.value.remedy) == ("group", "pass group=")


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
@pytest.mark.parametrize("skew", [1.05, 1.5])
def test_a_long_column_of_skewed_and_scattered_keys(dtype, skew):
    random = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    distinct = np.unique(random.integers(limits.min + 1, limits.max, 3000, dtype))
    places, values = random.zipf(skew, 300_000) % len(distinct), random.random(300_000)
    result = sm.Grouped(sm.Mean()).update(values, group=distinct[places]).compute()
    used = np.unique(places)
    means = np.bincount(places, values)[used] / np.bincount(places)[used]
    assert result == pytest.approx(dict(zip(distinct[used].tolist(), means, strict=True)), 1e-12)


def assert_means_by_key(batches):
    metric, random = sm.Grouped(sm.Mean()), np.random.default_rng(0)
    values = [random.random(len(keys)) for keys in batches]
    for keys, some in zip(batches, values, strict=True):
        metric.update(some, group=keys)
    keys, places = np.unique(np.concatenate(batches, dtype=np.int64), return_inverse=True)
    rows, result = np.bincount(places), metric.compute()
    assert (list(result), metric.rows) == (keys.tolist(), rows.sum())
    np.testing.assert_allclose(
        list(result.values()), np.bincount(places, np.concatenate(values)) / rows, 1e-12
    )


@pytest.mark.parametrize(
    "ranges",
    [
        [(0, 500), (250, 3000), (5000, 5001), (0, 9000)],
        [(0, 20_000), (0, 20_000), (10, 20_500), (0, 20_000)],
        [(0, 500), (0, 10**6), (0, 500)],  # Positions outgrow 16 bits within a batch.
    ],
)
@pytest.mark.parametrize("scattered", [False, True])
def test_keys_that_come_and_go_between_long_batches(ranges, scattered):
    random = np.random.default_rng(0)
    ids = random.integers(-(2**62), 2**62, 10**6) if scattered else np.arange(10**6)
    assert_means_by_key([ids[random.integers(*ends, 100_000)] for ends in ranges])


def test_long_batches_of_keys_in_other_types_and_of_one_hash():
    random, inverse = np.random.default_rng(0), pow(0x9E3779B97F4A7C15, -1, 2**64)
    crowded = (np.arange(40, dtype=np.uint64) * np.uint64(inverse)).view(np.int64)
    pools = [crowded, np.array([-(2**63), 7, 2**40]), np.array([-5, 7, 2**30], np.int32), crowded]
    assert_means_by_key([random.choice(pool, 70_000) for pool in pools])


def test_new_keys_late_in_a_very_long_batch():
    places = np.arange(1_200_000) % 50
    places[-3000::2] = np.arange(1500)
    assert_means_by_key([places * 10**9])


def test_a_refused_batch_leaves_none_of_its_keys():
    keys, values = np.arange(70_000) % 3 * 10**12, np.ones(70_000)
    metric = sm.Grouped(sm.Mean()).update(values, group=keys)
    with pytest.raises(ValueError, match="row 0"):
        metric.update(values * np.nan, group=keys + 1)
    assert metric.update(3 * values, group=keys).compute() == {0: 2, 10**12: 2, 2 * 10**12: 2}


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_that_come_in_runs_of_one_group(weighted):
    random = np.random.default_rng(0)
    keys = np.repeat([2, 0, 5, 0, 1], [9000, 1, 5000, 70_000, 2048])
    y, p, w = random.random((3, len(keys)))
    w = w if weighted else np.ones(len(keys))
    metric = sm.Grouped(sm.MSE()).update(y, p, group=keys, sample_weight=w if weighted else None)
    for key, value in metric.compute().items():
        own = keys == key
        assert value == pytest.approx(np.average((y - p)[own] ** 2, weights=w[own]), 1e-12)
        assert metric[key].rows == own.sum()
