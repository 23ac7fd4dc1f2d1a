"""Lakes as PyArrow, Polars, DuckDB and Delta Lake write them."""

import json
import os

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import streammetrics as sm

CITIES = ["New York", "a/b=c%", None, "Zürich"]
OFFLINE = {"autoinstall_known_extensions": False}
TABLE = pa.table(
    {
        "x": [2.0**i for i in range(12)],
        "dt": [f"2026-12-{7 + i // 4:02}" for i in range(12)],
        "city": CITIES * 3,
    }
)


def sums(source, by, where=(), **options):
    metric = sm.Grouped(sm.Mean())
    metric = sm.accumulate(metric, source, values="x", group=by, where=where, **options)
    return {key: round(x * metric[key].rows, 6) for key, x in metric.compute().items()}


def write_lake(writer, folder):
    by = ["dt", "city"]
    if writer == "polars":
        pytest.importorskip("polars").from_arrow(TABLE).write_parquet(folder, partition_by=by)
    elif writer == "delta":
        pytest.importorskip("deltalake").write_deltalake(folder, TABLE, partition_by=by)
    elif writer == "duckdb":
        rows = pytest.importorskip("duckdb").connect(config=OFFLINE).from_arrow(TABLE)
        rows.to_parquet(str(folder), partition_by=by)
    elif writer == "jsonl":
        for row in TABLE.to_pylist():
            city = ["New%20York", "a%2Fb%3Dc%25", "__HIVE_DEFAULT_PARTITION__", "Zürich"]
            inner = folder / f"dt={row['dt']}" / f"city={city[CITIES.index(row['city'])]}"
            inner.mkdir(parents=True)
            (inner / "a.jsonl").write_text(json.dumps({"x": row["x"]}) + "\n")
    else:
        pyarrow.dataset.write_dataset(
            TABLE, folder, format=writer, partitioning=by, partitioning_flavor="hive"
        )
    return folder


@pytest.mark.parametrize("writer", ["parquet", "csv", "ipc", "jsonl", "polars", "duckdb", "delta"])
def test_folder_names_are_columns(tmp_path, writer):
    lake = write_lake(writer, tmp_path / "lake")
    assert sums(lake, "city") == {city: 273 * 2**i for i, city in enumerate(CITIES)}
    assert sums(lake, "City", "dt>=2026-12-09") == {x: 256 * 2**i for i, x in enumerate(CITIES)}
    where = ["city in 'a/b=c%',null", "dt!=2026-12-08", "x>2"]
    assert sums(lake, "dt", where) == {"2026-12-07": 4, "2026-12-09": 512 + 1024}
    days = sm.accumulate(sm.Windowed(sm.Mean(), "1d"), lake, values="x", time="dt").compute()
    assert {start.day: 4 * value for start, value in days.items()} == {7: 15, 8: 240, 9: 3840}
    assert sm.accumulate(sm.Mean(), lake, values="x", where="dt>2027-01-01").rows == 0


def test_a_glob_a_subfolder_and_a_list_of_files_keep_their_partitions(tmp_path):
    lake = write_lake("parquet", tmp_path / "lake")
    for source in (f"{lake}/dt=*/*/*.parquet", lake / "dt=2026-12-08", [*lake.glob("*/*/*")]):
        assert sums(source, "dt", "dt==2026-12-08") == {"2026-12-08": 240}


def test_folders_that_cannot_pass_are_not_listed(tmp_path, monkeypatch):
    lake, listed, scandir = write_lake("parquet", tmp_path / "lake"), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert sums(lake, "dt", ["dt==2026-12-08", "city==Zürich"]) == {"2026-12-08": 128}
    inner = lake / "dt=2026-12-08"
    assert listed == list(map(str, [lake, inner, inner / "city=Z%C3%BCrich"]))


def test_values_are_numbers_in_filters_and_keys_as_written(write, tmp_path):
    for i, month in enumerate(["01", "09", "10"]):
        write(f"x\n{2**i}\n", f"_month={month}/country=NA/a.csv")
    assert sums(tmp_path, "_month", "_month>=9") == {"09": 2, "10": 4}
    assert sums(tmp_path, "country", ["_month==1", "country!=null"]) == {"NA": 1}


def test_a_folder_may_hold_the_truth(write, tmp_path):
    write("p\ncat\ndog\n", "label=cat/a.csv")
    write("p\ndog\ndog\n", "label=dog/a.csv")
    assert sm.accumulate(sm.Accuracy(), tmp_path, y_true="label", y_pred="p").compute() == 0.75


def test_a_files_own_column_comes_before_a_folder_of_its_name(write, tmp_path):
    write("x\n1\n5\n", "x=3/a.csv")
    assert sm.accumulate(sm.Mean(), tmp_path, values="x").compute() == 3
    with pytest.raises(ValueError, match=r"line 2 has '1' in column 'x'.*rename the folder"):
        sm.accumulate(sm.Mean(), tmp_path, values="x", where="x>2")


def test_a_column_with_two_values_in_one_path_is_refused(write, tmp_path):
    write("x\n1\n", "k=1/k=2/a.csv")
    assert sm.accumulate(sm.Mean(), tmp_path, values="x").compute() == 1
    for source, where in ((tmp_path, "k==1"), (tmp_path / "k=1" / "k=2", "k==2"), (tmp_path, ())):
        with pytest.raises(ValueError, match="both k=1 and k=2"):
            sums(source, "k", where)


def test_a_folder_that_cannot_be_compared_is_not_dropped_in_silence(write, tmp_path):
    write("x\n1\n", "dt=2026-12-08/a.csv")
    write("x\n2\n", "dt=backfill/a.csv")
    with pytest.raises(ValueError, match="line 2: column 'dt' has 'backfill'"):
        sums(tmp_path, "dt", "dt>=2026-12-08")


def test_files_may_differ_in_their_columns_and_types(write, tmp_path):
    tables = [
        {"x": pa.array([1], pa.int8()), "k": pa.array([7], pa.int32())},
        {"k": [7.0], "other": ["a"], "x": pa.array([2], pa.float32())},
        {"x": pa.array([4], pa.decimal128(20, 1)), "k": pa.array([7], pa.uint64())},
        {"x": [8.5]},
        {"other": ["b"]},
    ]
    for i, columns in enumerate(tables):
        pq.write_table(pa.table(columns), tmp_path / f"part-{i:03}.parquet")
    write("x\n16\n", "k=7/a.csv")
    assert sums(tmp_path, "k", "x!=null") == {7: 23, None: 8.5}
    assert sums(tmp_path, "k", skip_bad_rows=True) == {7: 23, None: 8.5}
    assert sums(tmp_path, "k", "k==7") == {7: 23}
    with pytest.raises(ValueError, match=r"part-004\.parquet, row 1.*no column 'x'"):
        sums(tmp_path, "k")
    with pytest.raises(ValueError, match="no column 'region'"):
        sums(tmp_path, "region", skip_bad_rows=True)
