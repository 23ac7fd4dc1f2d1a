"""Windows on the wall clock, `keep=`, and timestamps that need an option."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streammetrics as sm

SAVED = Path(__file__).parent.parent / "states" / "windows-0.3.0"
pytestmark = pytest.mark.filterwarnings("ignore:.*too late")


def spelt(windows):
    return {str(start): value for start, value in windows.compute().items()}


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("hours", [2, 6, 12, 24])
@pytest.mark.parametrize("year", [2024, 2040])
def test_lengths_that_divide_a_day_follow_the_wall_clock(zone, hours, year):
    times = [datetime(year, 3, 1, tzinfo=UTC) + timedelta(minutes=97 * i) for i in range(3600)]
    walls = [x.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for x in times]
    keys = [(x.date(), x.hour // hours) for x in walls]
    expected = pd.Series(range(len(times))).groupby(keys.__getitem__).mean().tolist()
    for column in (pd.Series(times), np.array(walls, "M8[us]")):
        means = sm.Windowed(sm.Mean(), f"{hours}h", tz=zone).update(range(3600), time=column)
        assert list(means.compute().values()) == expected
        assert {(x.hour % hours, x.minute) for x in means.compute()} == {(0, 0)}


def test_the_start_of_a_summer_day():
    for size in ("6h", "1d"):
        means = sm.Windowed(sm.Mean(), size, tz="Europe/Oslo")
        means.update([1, 2], time=["2024-07-01 00:30", "2040-07-01T22:30Z"])
        assert spelt(means) == {"2024-07-01 00:00:00+02:00": 1, "2040-07-02 00:00:00+02:00": 2}


def test_hours_stay_whole_where_the_clock_moves_by_half_of_one():
    means = sm.Windowed(sm.Mean(), "1h", tz="Australia/Lord_Howe")
    means.update([1, 3, 5], time=["2024-07-01 09:10", "2024-07-01 09:50", "2024-12-01 09:50"])
    assert spelt(means) == {"2024-07-01 09:00:00+10:30": 2, "2024-12-01 09:00:00+11:00": 5}


def test_a_window_whose_start_is_skipped_begins_at_the_change():
    means = sm.Windowed(sm.Mean(), "2h", tz="Antarctica/Troll")  # It skips from 01:00 to 03:00.
    means.update([1, 2], time=["2024-03-31T01:30Z", "2024-03-31T02:30Z"])
    assert means.compute() == {datetime(2024, 3, 31, h, tzinfo=UTC): h for h in (1, 2)}


def test_saved_windows_off_the_wall_clock_stay_as_they_were():
    old, new = sm.load(SAVED / "6h-summer.sm"), sm.Windowed(sm.Mean(), "6h", tz="Europe/Oslo")
    assert spelt(old) == {"2024-06-30 19:00:00+02:00": 1, "2024-07-01 01:00:00+02:00": 5}
    resumed = new.copy().load_state_dict(old.state_dict()).update(3, time="2024-07-01 00:45")
    assert list(sm.from_bytes(resumed.to_bytes()).compute().values()) == [2, 5]
    new.update(3, time="2024-07-01 00:45")
    for ours, theirs in ((old, new), (new, old)):
        with pytest.raises(ValueError, match="wall clock.*cannot mix"):
            ours.merge(theirs)


def test_a_call_fills_the_windows_that_were_saved():
    old = sm.load(SAVED / "6h-summer.sm")
    (start, mean), *others = old([3], time="2024-07-01 00:45").items()
    assert (str(start), mean, others) == ("2024-06-30 19:00:00+02:00", 3, [])
    assert list(old.compute().values()) == [2, 5]


@pytest.mark.parametrize(("size", "name", "day"), [("6h", "winter", "01"), ("1h", "summer", "07")])
def test_saved_windows_on_the_wall_clock_merge(size, name, day):
    new = sm.Windowed(sm.Mean(), size, tz="Europe/Oslo")
    new.update([3, 7], time=[f"2024-{day}-01 00:45", "2024-08-01 00:00"])
    merged = spelt(new.merge(sm.load(SAVED / f"{size}-{name}.sm")))
    assert list(merged.values()) == [2, 5, 7]
    assert list(merged)[-1] == "2024-08-01 00:00:00+02:00"


def test_windows_that_a_saved_state_dropped_do_not_return_in_part():
    means = sm.load(SAVED / "keep.sm").update([9, 9], time=[1, 3])
    assert (means.compute(), means.late) == ({2: 3, 3: 9, 4: 4}, 1)


def test_a_stray_date_costs_one_window():
    days = np.datetime64("2024-01-01") + np.arange(8)
    means = sm.Windowed(sm.Mean(), "1d", keep=7).update(np.ones(700), time=days[:7].repeat(100))
    means.update(5, time="2099-01-01").update([1, 3], time=days[6:])
    assert [x.date() for x in means.compute()] == [*days[2:].tolist(), date(2099, 1, 1)]
    assert (means.late, means.pooled().rows) == (0, 503)


def test_a_stray_date_costs_sliding_windows_one_place_too():
    days = np.datetime64("2024-01-01") + np.arange(8)
    means = sm.Windowed(sm.Mean(), "7d", "1d", keep=7).update(
        np.ones(700), time=days[:7].repeat(100)
    )
    assert [x.date() for x in means.compute()] == days[:7].tolist()
    means.update(5, time="2099-01-01").update([1, 1], time=days[6:])
    assert [x.date() for x in means.compute()][:6] == days[2:].tolist()
    assert (means.late, means.pooled().rows) == (0, 503)


def test_saved_date_keys_join_those_spelt_now():
    days = pd.Series(pd.to_datetime(["2024-03-01", "2024-03-02"]))
    old, new = sm.load(SAVED / "date-keys.sm"), sm.Grouped(sm.Mean()).update([5, 7], group=days)
    assert len(old.compute()) == 3
    for joined in (old + new, new + old, old.copy().update([5, 7], group=days)):
        assert sm.from_bytes(joined.to_bytes()).compute() == {"2024-03-01": 3, "2024-03-02": 6}


@given(
    st.lists(st.integers(-20, 20), min_size=1, max_size=30),
    st.integers(1, 3),
    st.integers(0, 4),
    st.integers(1, 4),
    st.integers(1, 30),
    st.booleans(),
)
def test_late_rows_do_not_depend_on_batches(times, step, extra, keep, batch, called):
    starts, late = set(), 0
    for time in times:
        late += len(starts) >= keep and time < sorted(starts)[-keep]
        starts.add(time // step * step)
    means = sm.Windowed(sm.Mean(), step + extra, step, keep)
    for first in range(0, len(times), batch):
        some = times[first : first + batch]
        (means if called else means.update)(some, time=some)
    shown = [start for start in means.compute() if start in starts]
    assert (means.late, shown) == (late, sorted(starts)[-keep:])


@pytest.mark.parametrize("column", [list, np.array, pa.array, lambda x: pa.array(map(str, x))])
@pytest.mark.parametrize(
    ("number", "form", "moment"),
    [
        (2024013112, "%Y%m%d%H", datetime(2024, 1, 31, 12)),
        (20261130, "%Y%m%d", datetime(2026, 11, 30)),
        (2401311200, "%y%m%d%H%M", datetime(2024, 1, 31, 12)),
        (240131120000, "%y%m%d%H%M%S", datetime(2024, 1, 31, 12)),
        (1022026, "%d%m%Y", datetime(2026, 2, 1)),
        (2024013112, "s", datetime(2034, 2, 20, 1)),
        (7_200_000, "ms", datetime(1970, 1, 1, 2)),
    ],
)
def test_numbers_that_need_their_format(column, number, form, moment):
    with pytest.raises(ValueError, match="time_format="):
        sm.Windowed(sm.Mean(), "1h").update([1], time=column([number]))
    means = sm.Windowed(sm.Mean(), "1h", time_format=form).update([1], time=column([number]))
    assert sm.from_bytes(means.to_bytes()).compute() == {moment: 1}


def test_a_time_that_does_not_match_its_format():
    with pytest.raises(ValueError, match="20241301 in row 1"):
        sm.Windowed(sm.Mean(), "1d", time_format="%Y%m%d").update([1, 2], time=[20240101, 20241301])
    with pytest.raises(ValueError, match="must have a year"):
        sm.Windowed(sm.Mean(), "1d", time_format="%m%d")


def test_the_names_of_a_zone():
    means = sm.Windowed(sm.Mean(), "1h", tz="America/Los_Angeles")
    means.update([1, 2], time=["Nov 3 2024 01:30 PDT", "2024-11-03 01:30:00 PST"])
    assert spelt(means) == {"2024-11-03 01:00:00-07:00": 1, "2024-11-03 01:00:00-08:00": 2}
    for text in ("2024-07-01 10:00 PST", "2024-07-01 10:00 CET"):
        with pytest.raises(ValueError, match="which zone"):
            means.update(1, time=text)


@pytest.mark.parametrize(
    "text", ["2024-03-01", "2024-03-01 09:00:00", "2024-03-01 09:30:00.250000"]
)
def test_one_moment_is_one_key_in_any_container(text):
    moment = datetime.fromisoformat(text)
    series = pd.Series([moment])
    columns = [series, series.values, series.astype("M8[ns]").values, series.astype("category")]
    columns += [series.astype(object), pl.Series([moment]), pa.array([moment]), [moment], moment]
    if not moment.hour:
        day = moment.date()
        columns += [series.values.astype("M8[D]"), series.dt.date, pl.Series([day]), [day], day]
    means = sm.Grouped(sm.Mean())
    for column in columns:
        means.update([1], group=column)
    assert (means.compute(), means.rows) == ({text: 1}, len(columns))


def test_a_repeated_hour_is_two_keys():
    hours = [datetime(2024, 10, 27, 2, tzinfo=ZoneInfo("Europe/Oslo"), fold=x) for x in (0, 1)]
    expected = {"2024-10-27 02:00:00+01:00": 2, "2024-10-27 02:00:00+02:00": 1}
    for column in (hours, pd.Series(hours), pd.Series(hours, dtype=object), pl.Series(hours)):
        assert sm.Grouped(sm.Mean())([1, 2], group=column) == expected
