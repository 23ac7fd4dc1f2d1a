"""Filters, against DuckDB's `where` and against values worked out by hand."""

import datetime as dt
import json
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streammetrics as sm
from streammetrics.sources.filters import Filter

DAYS = [dt.date(2026, 12, 1) + dt.timedelta(i // 4) for i in range(40)]
OFFLINE = {"autoinstall_known_extensions": False}
TABLE = pa.table(
    {
        "x": 2.0 ** np.arange(40)[::-1],  # So that a sum tells which rows counted.
        "n": [None if i % 7 == 3 else i // 3 - 2 for i in range(40)],
        "big": [2**60 + i for i in range(40)],
        "p": [None if i % 9 == 0 else i / 40 for i in range(40)],
        "ok": [None if i == 5 else i % 3 == 0 for i in range(40)],
        "country": [["DE", "NA", None, "US", "New York, NY"][i // 8] for i in range(40)],
        "day": DAYS,
        "ts": [dt.datetime(2026, 12, 1) + dt.timedelta(hours=6 * i) for i in range(40)],
    }
)
SQL = {
    "n==3": "n = 3",
    "n = 3.0": "n = 3",
    "n!=3": "n != 3",
    "n<-1": "n < -1",
    "n>=2.5": "n >= 2.5",
    "n in 1,2,99": "n in (1, 2, 99)",
    "n not in (1, 2)": "n not in (1, 2)",
    "n in 0,2,4,6,8,10,12,14,16": "n % 2 = 0 and n >= 0",
    "country not in A,B,C,DE,E,F,G,H,NA": "country not in ('DE', 'NA')",
    "n==null": "n is null",
    "n is not null": "n is not null",
    "n==[4,null]": "n = 4 or n is null",
    "n!=4,null": "n != 4",
    f"big=={2**60 + 1}": f"big = {2**60 + 1}",
    f"big>{2**60 + 37}": f"big > {2**60 + 37}",
    "p<=0.1": "p <= 0.1",
    "p==NULL": "p is null",
    "ok==true": "ok",
    "ok!=True": "not ok",
    "country==US": "country = 'US'",
    "Country==NA": "country = 'NA'",
    "country!=US": "country != 'US'",
    "country>NA": "country > 'NA'",
    "country in DE, 'New York, NY'": "country in ('DE', 'New York, NY')",
    "country==US,null": "country = 'US' or country is null",
    "day>=2026-12-08": "day >= date '2026-12-08'",
    "day==2026-12-02,2026-12-04": "day in (date '2026-12-02', date '2026-12-04')",
    "ts<2026-12-03": "ts < timestamp '2026-12-03'",
    "ts>=2026-12-03T06:00": "ts >= timestamp '2026-12-03 06:00'",
    "ts>2026-12-03 08:00+02:00": "ts > timestamp '2026-12-03 06:00'",
    "x>1024": "x > 1024",
}


def total(source, where, **options):
    """The sum of `x`, and the number of bad rows."""
    metric = sm.accumulate(sm.Mean(), source, values="x", where=where, **options)
    return round(metric.compute() * metric.rows) if metric.rows else 0, metric.skipped


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    pq.write_table(TABLE, folder / "a.parquet", row_group_size=4)
    pyarrow.feather.write_feather(TABLE, folder / "a.arrow", chunksize=16)
    pyarrow.csv.write_csv(TABLE, folder / "a.csv")
    pyarrow.csv.write_csv(TABLE, folder / "a.tsv", pyarrow.csv.WriteOptions(delimiter="\t"))
    records = TABLE.to_pylist()
    (folder / "a.jsonl").write_text("\n".join(json.dumps(x, default=str) for x in records))
    (folder / "a.json").write_text(json.dumps(records, default=str))
    return [*folder.iterdir(), TABLE, records]


@pytest.mark.parametrize("where", SQL)
def test_every_format_gives_the_rows_that_sql_does(sources, where):
    rows = (
        pytest.importorskip("duckdb").connect(config=OFFLINE).from_arrow(TABLE).filter(SQL[where])
    )
    [(expected,)] = rows.sum("x").fetchall()
    assert [total(source, where) for source in sources] == [(expected, 0)] * len(sources)


@pytest.mark.parametrize("library", ["pandas", "polars", "dask.dataframe"])
def test_frames_are_filtered(library):
    module, columns = pytest.importorskip(library), TABLE.to_pydict()
    frame = module.from_dict(columns, 3) if "dask" in library else module.DataFrame(columns)
    where = ["country in US,DE", "ts>=2026-12-02", "n!=null", "day<2026-12-08"]
    assert total(frame, where) == (sum(2 ** (39 - i) for i in (4, 5, 6, 7, 25, 26, 27)), 0)


NUMBERS = st.sampled_from([-1, 0, 0.1, 1, 2, 2.5, 300])
TEXTS = ["a", " a", "a ", "a b", '"a"', "b", "NA", "null", "", "e\u0301", "1"]
TIMES = ["2026-12-01", "2026-12-04T23:00-11:00", "2026-12-05T01:00+11:00", "2026-12-12 08:00"]
MOMENTS = [dt.datetime(2026, 12, day, 3) for day in (1, 4, 5, 12)]
COLUMNS = [
    (pa.int8(), st.integers(-2, 3), NUMBERS),
    (pa.float32(), NUMBERS | st.just(np.nan), NUMBERS),
    (pa.string(), st.sampled_from(TEXTS), st.sampled_from(["'a'", "'b'", "'NA'", "''", "'é'"])),
    (pa.string(), st.sampled_from(TIMES), st.sampled_from(TIMES)),
    (pa.timestamp("ms"), st.sampled_from(MOMENTS), st.sampled_from(TIMES)),
    (pa.timestamp("us", "Asia/Tokyo"), st.sampled_from(MOMENTS), st.sampled_from(TIMES)),
]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_pruning_changes_no_result(tmp_path_factory, data):
    kind, cells, values = data.draw(st.sampled_from(COLUMNS))
    column = pa.array(data.draw(st.lists(cells | st.none(), min_size=8, max_size=8)), kind)
    sign = data.draw(st.sampled_from(["==", "==", "!=", "<", "<=", ">", ">="]))
    listed = st.lists(values | st.just("null"), min_size=1, max_size=2)
    chosen = data.draw(listed) if sign in ("==", "!=") else [data.draw(values)]
    table, where = (
        pa.table({"x": TABLE["x"][:8], "c": column}),
        f"c{sign}{','.join(map(str, chosen))}",
    )
    path = tmp_path_factory.getbasetemp() / "pruned.parquet"
    pq.write_table(table, path, row_group_size=2)
    assert total(path, where) == total(table, where)


@pytest.mark.parametrize(
    "where",
    ["big>=1152921504606847012", "country=='New York, NY'", "day>=2026-12-10", "ts>=2026-12-10"],
)
def test_row_groups_that_cannot_pass_are_not_read(tmp_path, where):
    pq.write_table(TABLE, path := tmp_path / "a.parquet", row_group_size=4)
    expected, data = total(path, where), bytearray(path.read_bytes())
    end = pq.read_metadata(path).row_group(3).column(0).dictionary_page_offset
    data[4:end] = b"\xff" * (end - 4)
    path.write_bytes(data)
    assert total(path, where) == expected
    with pytest.raises(ValueError, match="damaged"):
        total(path, "x>0")


def test_a_bad_row_keeps_its_number_after_pruning(tmp_path):
    table = pa.table({"x": [1, None, 2, 3, 4, 5, 6, None], "k": [1, 0, 0, 0, 0, 0, 0, 1]})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=2)
    with pytest.raises(ValueError, match=r"a\.parquet, row 8, column 'x'"):
        total(path, "k==1")


def test_float32_is_compared_as_it_was_written():
    table = pa.table({"x": [1, 2], "p": pa.array([0.1, 0.7], pa.float32())})
    assert [total(table, x)[0] for x in ("p<=0.1", "p>=0.7", "p==0.7")] == [1, 2, 2]


def test_rows_left_out_are_neither_bad_nor_skipped(write):
    path = write('y,p,state\n1,1,done\npending,"1,200",open\n,,open\n0,1,done\n', "a.csv")
    metric = sm.accumulate(sm.Accuracy(), path, y_true="y", y_pred="p", where="state==done")
    assert (metric.compute(), metric.rows, metric.skipped, list(metric.labels)) == (
        0.5,
        2,
        0,
        [0, 1],
    )


def test_numbers_match_in_any_spelling_and_quoted_text_in_one(write):
    path = write("x,v\n1,1.1\n2,1.10\n4,007\n8,7\n16,beta\n32,N/A\n", "a.csv")
    filters = ["v==1.1", "v=='1.10'", "v==7", 'v=="007"', "v==7,beta", "v!=7", "v==N/A", "v==null"]
    assert [total(path, x)[0] for x in filters] == [3, 2, 12, 4, 28, 19, 32, 32]
    assert total(write("x\n007\n7\n1\n", "b.csv"), 'x!="007"') == (8, 0)


def test_decimal_commas_are_compared_as_numbers(write):
    assert total(write("x;p\n1;0,25\n2;0,75\n4;1\n", "a.csv"), "p>0.5") == (6, 0)


def test_a_row_of_totals_is_found_whatever_the_filter(write):
    path = write("name,x,k\na,1013,1\nb,2027,2\nc,3041,2\nd,4057,2\n,10138,7\n", "a.csv")
    with pytest.raises(ValueError, match=r"line 6.*totals"):
        total(path, "k>1")
    assert total(path, "k>1", totals="skip") == (9125, 0)


def test_a_cell_that_cannot_be_compared_is_a_bad_row(write):
    path = write("x,age,k\n1,30,a\n2,unknown,a\n4,12,a\n8,unknown,b\n", "a.csv")
    for source, place in [(path, "line 3"), (pyarrow.csv.read_csv(path), "row 1")]:
        with pytest.raises(
            ValueError, match=f"{place}: column 'age' has 'unknown', which 'age>18'"
        ):
            total(source, "age>18")
        assert total(source, ["age>18", "k==a"], skip_bad_rows=True) == (1, 1)
    with pytest.raises(ValueError, match="'2026-12-01'"):
        total(write("x,dt\n1,2026-12-01\n", "b.csv"), "dt<today")


def test_times_follow_the_options_of_windows(write):
    path = write("x,t\n1,07/12/2026 23:30\n2,2026-12-07T23:30Z\n4,1796686200\n", "a.csv")
    with pytest.raises(ValueError, match="day_first"):
        total(path, "t>=2026-12-08")
    windows = sm.Windowed(sm.Mean(), "1d", tz="Europe/Oslo", day_first=True)
    result = sm.accumulate(windows, path, values="x", time="t", where="t>=2026-12-08").compute()
    assert result == {dt.datetime(2026, 12, 8, tzinfo=ZoneInfo("Europe/Oslo")): 3}


def test_a_column_that_no_file_has_is_an_error(sources):
    for source in [*sources, sources[:2]]:
        for where in ("contry==US", "contry==null"):
            with pytest.raises(ValueError, match="no column 'contry'"):
                total(source, where)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("country", "a column, an operator and a value"),
        ("n>1 and n<5", "a filter of its own"),
        ("n==1,", "cannot be read"),
        ("n in ()", "cannot be read"),
        ("country=='US", "cannot be read"),
        ("p>0,5", "needs == or !="),
        ("p>null", "needs == or !="),
        ("day>=12/08/2026", "write a date as"),
        ("day>=2026-13-01", "write a date as"),
    ],
)
def test_a_filter_that_cannot_be_read_is_refused(where, message):
    with pytest.raises(ValueError, match=message):
        total(TABLE, where)


def test_a_filter_can_be_sent_to_a_worker():
    test = Filter.parse("day in 2026-12-08,null")
    assert pickle.loads(pickle.dumps(test)) == test


HOURS = [dt.datetime(2026, 12, 8, hour) for hour in (1, 5, 23)]


@pytest.mark.parametrize(
    ("column", "where", "expected"),
    [
        (pa.array([5, 2**63 + 2, 0], pa.uint64()), f"c>{2**63 + 1}", 2),
        (pa.array(HOURS), "c=='2026-12-08 05:00:00'", 2),
        (pa.array(HOURS), "c<='2026-12-08 05:00'", 3),
        (pa.array(HOURS), "c>'2026-12-08T04:00'", 6),
        (pa.array(HOURS, pa.timestamp("ms", "Asia/Tokyo")), "c<'2026-12-08 05:00'", 1),
        (pa.array([x.time() for x in HOURS]), "c in 05:00:00,23:00", 6),
        (pa.array([x.time() for x in HOURS], pa.time32("ms")), "c<='05:00'", 3),
        (pa.array([5, 10, 100]), "c>'7'", 6),
    ],
)
def test_a_value_is_compared_in_its_columns_type(tmp_path, column, where, expected):
    table = pa.table({"x": [1, 2, 4], "c": column})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    for source in (table, tmp_path):
        assert sm.accumulate(sm.Sum(), source, values="x", where=where).compute() == expected


def test_a_date_is_not_just_unequal_to_a_number():
    with pytest.raises(ValueError, match="cannot compare"):
        sm.accumulate(sm.Sum(), TABLE, values="x", where="day!=20261208")
