"""Partitions and filters on the command line, and with checkpoints."""

import gzip
import json
import os
import shutil
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from streammetrics.cli import checkpoints
from streammetrics.core import saving
from streammetrics.sources import joining

REPLAY = "replay lake --values x --metrics mean --format json"
DAILY = f"{REPLAY} --by dt --where country==US --checkpoint daily.sm"


def put(name, *values):
    path = Path("lake", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        path.write_text("".join(f"{x}\n" for x in ("x", *values)))
    else:
        pq.write_table(pa.table({"x": values}), path)


def groups(outcome):
    return {x["key"]: (x["rows"], x["metrics"]["mean"]) for x in outcome.json["groups"]}


@pytest.fixture(params=["csv", "parquet"])
def kind(request):
    for day in (1, 2):
        put(f"dt={day}/country=US/a.{request.param}", day, day + 2)
        put(f"dt={day}/country=DE/a.{request.param}", 50)
    return request.param


def test_the_result_and_the_state_record_their_filters(cli, kind):
    printed = cli(f"{REPLAY} --where 'dt<2' --where 'x != 50' --save a.sm").json
    assert (printed["rows"], printed["skipped"], printed["metrics"]) == (2, 0, {"mean": 2})
    assert (printed["settled"]["where"], printed["settled"]["files"]) == (["dt<2 and x != 50"], 2)
    cli(f"{REPLAY} --where dt==2 --save b.sm")
    cli(f"{REPLAY} --save c.sm")
    assert "where dt<2 and x != 50 | dt==2" in cli("merge a.sm b.sm").out
    assert cli("merge c.sm b.sm --format json").json["settled"]["where"] == ["no filter", "dt==2"]


def test_a_state_from_python_records_its_filters(cli, kind):
    def filled(source, where=(), metric=None):
        return sm.accumulate(metric or sm.Mean(), source, values="x", where=where)

    def shown(metric):
        metric.save("a.sm")
        sm.load("a.sm").copy().save("b.sm")
        return cli("show b.sm --format json").json["settled"]["where"]

    first, frame = filled("lake", ["dt<2", "x!=50"]), {"x": [1, 2]}
    assert shown(sm.Mean() + first + sm.Mean()) == ["dt<2 and x!=50"]
    assert shown(first + filled(frame, "x>1")) == ["dt<2 and x!=50", "x>1"]
    assert shown(filled(frame, "x>1", sm.Mean().update([1]))) == ["no filter", "x>1"]
    assert shown(filled(frame, metric=first)) == ["dt<2 and x!=50", "no filter"]
    assert shown(filled(frame)) == shown(first.reset().update([1])) == []


@pytest.mark.parametrize("where", ["dt>5", "x>99"])
def test_a_filter_that_nothing_passes_is_named(cli, kind, where):
    for columns in ("--values x", "--true x --pred dt", "--true dt --score x"):
        assert f"where {where}" in cli(f"replay lake {columns} --where '{where}'").error


@pytest.mark.parametrize("where", ["contry==US", "contry==null"])
def test_a_misspelt_column_is_an_error_on_resuming_too(cli, kind, where, monkeypatch):
    put(f"dt=0/a.{kind}", *range(10_000))  # Enough rows to settle the task before the end.
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    for _ in range(2):
        assert "no column 'contry'" in cli(f"{REPLAY} --where {where} --checkpoint c.sm").error


def test_times_are_in_the_zone_that_is_given(cli):
    Path("lake").write_text("x,at\n1,2026-12-07T23:30Z\n3,2026-12-08T00:30Z\n")
    assert cli(f"{REPLAY} --where 'at>=2026-12-08'").json["metrics"] == {"mean": 3}
    assert cli(f"{REPLAY} --where 'at>=2026-12-08' --tz Europe/Oslo").json["metrics"] == {"mean": 2}


def test_a_daily_job_reads_what_is_new(cli, kind):
    assert groups(cli(DAILY)) == {1: (2, 2), 2: (2, 3)}
    shutil.rmtree("lake/dt=1")
    put(f"dt=2/country=US/late.{kind}", 9)
    assert groups(cli(DAILY)) == {1: (2, 2), 2: (3, 5)}
    put(f"dt=3/country=US/a.{kind}", 1, 3)  # The name and the bytes of one that is gone.
    put(f"dt=3/country=DE/a.{kind}", 50)
    assert groups(cli(DAILY)) == groups(cli(DAILY)) == {1: (2, 2), 2: (3, 5), 3: (2, 2)}
    assert "--where was country==US and is now country==DE" in cli(DAILY.replace("US", "DE")).error


def test_a_partition_that_is_overwritten_does_not_count_twice(cli, kind):
    cli(DAILY)
    shutil.rmtree("lake/dt=2")
    cli(DAILY)
    put(f"dt=2/country=US/again.{kind}", 4, 2, 3)
    assert "may count twice" in cli(DAILY).error
    assert groups(cli(f"{DAILY} --allow-gaps")) == groups(cli(DAILY)) == {1: (2, 2), 2: (5, 3)}


@pytest.mark.parametrize("order", ["delete write", "delete run write", "write run delete"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dt=1/{}.parquet", "dt=1/all.parquet"),
        ("dt=1/{}.csv", "dt=1/all.csv"),
        ("dt=1/hour={0}/{0}.parquet", "dt=1/all.parquet"),
        ("{}.parquet", "all.parquet"),
        ("{}.csv", "all.parquet"),
        ("{}.csv", "all.csv"),
        ("01/{}.csv", "archive/all.csv"),
    ],
)
def test_a_compaction_of_some_files_is_noticed(cli, order, old, new):
    command = f"{REPLAY} --checkpoint c.sm"
    for name, x in zip("abc", (1, 2, 4), strict=True):
        put(old.format(name), x)
    steps = {
        "run": lambda: cli(command).json,
        "delete": lambda: [Path("lake", old.format(name)).unlink() for name in "ab"],
        "write": lambda: put(new, 2, 1),
    }
    if order == "delete run write":  # Or else c might be the compacted file.
        os.utime(Path("lake", old.format("c")), (0, 0))
    for step in ["run", *order.split()]:
        steps[step]()
    for _ in range(2):
        error = cli(command).error
        assert str(Path("lake", new)) in error and "may count twice" in error
    assert cli(f"{command} --allow-gaps").json["rows"] == 5
    put(old.format("d"), 8)
    assert cli(command).json["rows"] == 6


@pytest.mark.parametrize("change", ["delete", "update", "compact", "overwrite"])
def test_a_delta_table_may_grow_and_change_only_where_it_is_not_read(cli, change):
    deltalake = pytest.importorskip("deltalake")

    def write(dt, country, x, mode="append", **more):
        rows = pa.table({"dt": [dt], "country": [country], "x": [x], **more})
        options = {"partition_by": ["dt", "country"], "schema_mode": "merge"}
        deltalake.write_deltalake("lake", rows, mode=mode, **options)

    write(1, "US", 1)
    write(1, "DE", 50)
    assert groups(cli(DAILY)) == {1: (1, 1)}
    write(1, "US", 3, added=["a"])
    write(2, "US", 7)
    deltalake.DeltaTable("lake").delete("country = 'DE'")
    assert groups(cli(DAILY)) == {1: (2, 2), 2: (1, 7)}
    table = deltalake.DeltaTable("lake")
    {
        "delete": lambda: table.delete("x = 3"),
        "update": lambda: table.update({"x": "4"}, predicate="x = 3"),
        "compact": table.optimize.compact,
        "overwrite": lambda: write(1, "US", 5, "overwrite"),
    }[change]()
    assert "rewritten in this Delta table" in cli(DAILY).error


def test_a_streams_file_counts_once_it_is_committed(cli):
    names = [f"dt=1/country=US/part-00000-{uuid.uuid4()}.c000.csv" for _ in range(3)]
    log = Path("lake/_spark_metadata")
    log.mkdir(parents=True)

    def commit(batch, name):
        entry = {"path": f"s3a://elsewhere/{name}", "isDir": False, "action": "add"}
        (log / str(batch)).write_text(f"v1\n{json.dumps(entry)}")

    for name, x in zip(names, (1, 5, 50), strict=True):
        put(name, x)
    commit(0, names[0])
    assert groups(cli(DAILY)) == {1: (1, 1)}
    commit(1, names[1])
    assert groups(cli(DAILY)) == {1: (2, 3)}
    commit(3, names[2])
    assert "some of its batches are missing" in cli(DAILY).error
    (log / "2").write_text("v2\n")
    assert "Spark's log cannot be read" in cli(DAILY).error


@pytest.mark.parametrize("bad", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet"])
def test_small_files_have_the_same_marks_together_as_alone(cli, monkeypatch, suffix, bad):
    def write(name, *values, end="\n"):
        if suffix == "parquet":
            return put(f"{name}.parquet", *values)
        lines = [json.dumps({"x": x}) for x in values] if suffix == "jsonl" else ["x", *values]
        text = ("\n".join(map(str, lines)) + end).encode()
        packed = gzip.compress(text) if suffix == "csv.gz" else text
        return Path("lake", f"{name}.{suffix}").write_bytes(packed)

    def run(checkpoint):
        printed = cli(f"{REPLAY} --skip-bad-rows --checkpoint {checkpoint}").json
        marks = dict(checkpoints._load_marks(saving.decode(saving.read(checkpoint))["replay"]))
        counts = printed["rows"], printed["skipped"], printed["metrics"]["mean"]
        return counts, [mark._replace(last=()) for mark in marks.values()]

    Path("lake").mkdir()
    write("a", 1, 2)
    write("b", 3, 4, *[float("inf")] * bad)
    write("c", 5, 6, end="")
    write("d", 7, 8)
    write("e", 9, 10)
    together = run("together.sm")
    monkeypatch.setattr(joining, "_LARGEST", 0)
    assert together == run("alone.sm") and together[0] == (10, bad, 5.5)
    if suffix != "parquet":
        write("d", 7, 8, 11)
    write("f", *[11] * (suffix == "parquet"), 12, 13)
    assert run("together.sm")[0] == (13, bad, 7)
