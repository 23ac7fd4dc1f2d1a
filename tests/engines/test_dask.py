import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.docs.blocks import shop_module
from tests.engines.common import *  # noqa: F403
from tests.engines.common import LABEL, ROLES, ROWS, TABLE, WEIGHT, P, expected, report, split
from tests.engines.host import hosted
from tests.oracles import SUBJECTS
from tests.stores.servers import Store, minio_program

ENGINE = "dask"

dask = pytest.importorskip("dask", reason="dask is not installed; it comes with the [dask] extra")
da = pytest.importorskip("dask.array")


def test_every_metric_equals_its_oracle(engine):
    for subject in SUBJECTS:
        arrays = {
            role: da.from_array(x, chunks=(100, 2)[: x.ndim]) for role, x in subject.columns.items()
        }
        filled = sm.accumulate(subject.metric, arrays)
        assert filled.rows == subject.size, subject.metric
        subject.agrees(filled)


def test_arrays_by_name_position_field_or_column_with_unlike_chunks(engine):
    label, p = da.from_array(LABEL, 700), da.from_array(P, 450)
    records = da.from_array(np.rec.fromarrays([LABEL, P], names="label,p").view(np.ndarray), 700)
    for source, roles in [
        ({"label": label, "p": p, "unread": da.zeros(1)}, ROLES),
        ((label, p), {}),
        ([LABEL, p], {}),
        ((p, label), {"y_true": 1, "y_score": 0}),
        (records, ROLES),
        (da.stack([p, label], axis=1), {"y_true": 1, "y_score": 0}),
    ]:
        assert_close(sm.accumulate(report(), source, **roles).compute(), expected())
    assert_close(sm.accumulate(sm.Mean(), p).compute(), P.mean())


def test_arrays_of_unknown_length_and_a_series(engine):
    label, p, weight = (da.from_array(x, 700) for x in (LABEL, P, WEIGHT))
    filled = sm.accumulate(sm.ROCAUC(), (label[weight > 1], p[weight > 1]))
    assert_close(filled.compute(), sk.roc_auc_score(LABEL[WEIGHT > 1], P[WEIGHT > 1]))
    series = engine.frame(split(TABLE, 3))["p"]
    for roles in ({}, {"values": "p"}):
        assert_close(sm.accumulate(sm.Mean(), series, **roles).compute(), P.mean())


def test_arrays_that_may_not_line_up_are_refused(engine):
    label, p, frame = da.from_array(LABEL, 700), da.from_array(P, 450), engine.frame([TABLE])
    with pytest.raises(ValueError, match="'y_true' has 3,000, 'y_score' has 2,999"):
        sm.accumulate(report(), (label, p[1:]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        sm.accumulate(report(), (label[label >= 0], p))
    with pytest.raises(TypeError, match="one data frame"):
        sm.accumulate(report(), (frame["label"], frame["p"]))
    with pytest.raises(ValueError, match=r"^chunk 1: y_score has 1.5 in row 3"):
        sm.accumulate(
            report(), (label, da.from_array(np.where(np.arange(ROWS) == 703, 1.5, P), 700))
        )


def test_only_the_needed_columns_are_read_and_errors_name_the_frames_partition(engine):
    import pyarrow.parquet as pq

    folder = engine.write([TABLE[start : start + 500] for start in range(0, ROWS, 500)])
    for path in Path(folder).iterdir():
        start = pq.read_metadata(path).row_group(0).column(2).dictionary_page_offset
        with path.open("r+b") as file:
            file.seek(start)
            file.write(b"\xff" * 64)
    with pytest.raises(OSError, match="thrift"):
        sm.accumulate(sm.Mean(), engine.parquet(folder), values="weight")
    assert_close(sm.accumulate(report(), engine.parquet(folder), **ROLES).compute(), expected())
    bad = TABLE[:2].set_column(1, "p", pa.array([0.5, 1.5]))
    with pytest.raises(ValueError, match="^partition 5: .* row 1"):
        sm.accumulate(report(), engine.parquet(engine.write([TABLE] * 5 + [bad])), **ROLES)


def test_states_merge_in_a_tree_on_the_workers(engine):
    from distributed import get_task_stream

    with get_task_stream(engine.client) as stream:
        sm.accumulate(sm.Mean(), da.ones(300, chunks=1))
    merges = [task for task in stream.data if "merge-" in str(task["key"])]
    assert len(merges) == 19 + 2 + 1


def test_threads_of_the_callers_process_serve_too_and_its_limit_is_kept():
    before = sm.get_num_threads()
    filled = sm.accumulate(report(), (da.from_array(LABEL, 100), da.from_array(P, 100)))
    assert_close(filled.compute(), expected())
    assert sm.get_num_threads() == before


def cold_start(engine):
    """Each worker begins with another dtype, so both compile one kernel for unlike signatures."""
    tables = [
        pa.table(
            {"y_true": LABEL[i::4].astype(kind), "y_pred": (P[i::4] * 64).round().astype(kind)}
        )
        for i, kind in enumerate(["f4", "f8", "f8", "f4"])
    ]
    filled = sm.accumulate(sm.MSE(), engine.frame(tables))
    assert_close(filled.compute(), sk.mean_squared_error(LABEL, (P * 64).round()))


def test_workers_that_start_together_on_a_cold_cache(tmp_path):
    for folder in (tmp_path / "cold", tmp_path / "warm"):  # The second loads what the first left.
        folder.mkdir()
        with hosted("dask", folder, NUMBA_CACHE_DIR=str(tmp_path / "cache")) as call:
            call(cold_start)
    assert any((tmp_path / "cache").rglob("*.nbc"))


def both_ways(engine, folder, texts, metric, roles, **options):
    """The outcome of a replay, which must be the same here and on the cluster."""
    from streammetrics.sources.engines.logs import spread
    from streammetrics.sources.replay import Replay
    from streammetrics.sources.request import Request

    for number, text in enumerate(texts):
        (folder / f"{number:02}.csv").write_text(text)
    outcomes = []
    for fill in (Replay.fill, lambda replay, metric: spread(replay, metric, engine.address)):
        replay = Replay([str(folder)], Request.of(roles), **options)
        try:
            filled = fill(replay, metric)
        except ValueError as error:
            outcomes.append((type(error).__name__, str(error)))
        else:
            outcomes.append((filled.compute(), filled.rows, filled.skipped, replay.examples))
    assert outcomes[0] == outcomes[1], outcomes
    return outcomes[1]


LABELS = {"y_true": "y", "y_pred": "p"}


def test_a_spread_replay_counts_and_skips_as_a_local_one(engine, tmp_path):
    texts = ["y,p\n1,1\n0,1\n1,\n"] * 20 + ["", "y,p\n"]
    start = sm.Accuracy().update([1] * 10, [1] * 10)
    value, rows, skipped, examples = both_ways(
        engine, tmp_path, texts, start, LABELS, skip_bad_rows=True
    )
    assert (value, rows, skipped) == (0.6, 50, 20)
    assert [Path(example).name[:14] for example in examples] == [
        f"0{i}.csv, line 4" for i in range(5)
    ]


def test_a_spread_replay_names_the_file_and_line(engine, tmp_path):
    kind, message = both_ways(engine, tmp_path, ["y,p\n1,1\n", "y,p\n1,1\n2,x\n"], sm.MAE(), LABELS)
    assert kind == "BadRowError" and "01.csv, line 3, column 'p' has 'x'" in message


@pytest.mark.parametrize("other", ["y,p\na,a\na,b\n", "y,p\n1,1\na,1\n"])
def test_labels_that_are_text_in_one_file_are_text_in_all(engine, tmp_path, other):
    texts = ["y,p\n1,1\n2,2\n", other]
    assert both_ways(engine, tmp_path, texts, sm.Accuracy(), LABELS)[:3] == (0.75, 4, 0)


def test_groups_that_are_text_in_one_file_are_text_in_all(engine, tmp_path):
    texts = ["y,p,g\n1,2,7\n", "y,p,g\n1,4,a\n"]
    outcome = both_ways(engine, tmp_path, texts, sm.Grouped(sm.MAE()), LABELS | {"group": "g"})
    assert outcome[0] == {"7": 1, "a": 3}


def test_rows_that_clash_only_with_other_files_are_bad_rows(engine, tmp_path):
    texts = ["y,p\n1,1\n0,1\n", "y,p\n1,1\n2,2\n"]
    assert "01.csv, line 3" in both_ways(engine, tmp_path, texts, sm.F1(), LABELS)[1]
    assert both_ways(engine, tmp_path, texts, sm.F1(), LABELS, skip_bad_rows=True)[:3] == (
        0.8,
        3,
        1,
    )
    texts = ['y,p\n0,"[0.5,0.5]"\n', 'y,p\n0,"[0.5,0.25,0.25]"\n']
    scores = {"y_true": "y", "y_score": "p"}
    assert "01.csv, line 2" in both_ways(engine, tmp_path, texts, sm.LogLoss(), scores)[1]


@pytest.mark.parametrize(
    ("late", "flags", "name", "value"),
    [
        ('{"y": 0, "p": 2.5}', "--true y --score p", "roc_auc", 0.9998),
        ('{"t": ["c"], "u": ["c"]}', "--true t --pred u", "f1", 2 / 3),
    ],
)
def test_workers_read_the_columns_alike(engine, tmp_path, late, flags, name, value):
    rows = [f'{{"y": {y}, "p": 0.{y}, "t": ["a", "b"], "u": ["a"]}}\n' for y in (0, 1)]
    (tmp_path / "0.jsonl").write_text("".join(rows * 4999) + rows[1] * 2)
    (tmp_path / "1.jsonl").write_text(late + "\n")
    options = [*flags.split(), "--skip-bad-rows", "--format", "json"]
    command = [sys.executable, "-m", "streammetrics", "replay", str(tmp_path), *options]
    found = json.loads(subprocess.check_output([*command, "--scheduler", engine.address]))
    assert (found["rows"], found["metrics"][name]) == (10_001, pytest.approx(value))


def test_a_module_from_the_working_folder_goes_to_the_workers(engine, tmp_path):
    (tmp_path / "shop.py").write_text(shop_module())
    for number in range(2):
        (tmp_path / f"{number}.csv").write_text(f"y,p,price,g\n5,{number},10,a\n9,6,2,b\n")
    command = [sys.executable, "-m", "streammetrics", "replay", "*.csv", "--import", "shop"]
    command += ["--metrics=lost_revenue", "--true=y", "--pred=p", "--by=g", "--format=json"]
    found = subprocess.check_output([*command, "--scheduler", engine.address], cwd=tmp_path)
    assert json.loads(found)["metrics"] == {"lost_revenue": 102}


def test_the_command_line_prints_the_same_with_a_scheduler(engine, tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.csv").write_text(f"y,p,g\n1,0.9,a\n0,0.{number},b\n1,oops,a\n")

    def replay(*more):
        command = [sys.executable, "-m", "streammetrics", "replay", "*.csv", "--true", "y"]
        command += ["--score", "p", "--metrics", "log_loss", "--by", "g", *more]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    spread = ("--scheduler", engine.address)
    local = replay("--skip-bad-rows")
    assert local[0] == 0 and replay("--skip-bad-rows", *spread) == local
    status, _, message = replay(*spread)
    assert status == 2 and ".csv, line 4, column 'p' has 'oops'" in message, message
    assert "cannot follow" in replay("--checkpoint", str(tmp_path / "state"), *spread)[2]


def spread_as_local(engine, arguments):
    """What a replay prints, which must be the same on the cluster; and how many tasks that took."""
    from distributed import get_task_stream

    command = [sys.executable, "-m", "streammetrics", "replay", "--true=y", "--pred=p"]
    command += [*arguments.split(), "--metrics=accuracy", "--format=json"]
    local = subprocess.run(command, capture_output=True, text=True)
    with get_task_stream(engine.client) as tasks:
        there = subprocess.run(
            [*command, "--scheduler", engine.address], capture_output=True, text=True
        )
    assert (there.stdout, there.stderr) == (local.stdout, local.stderr), there.stderr
    return json.loads(there.stdout) if there.stdout else there.stderr, len(tasks.data)


def test_breakdowns_and_several_models_on_the_cluster(engine, tmp_path):
    (tmp_path / "0.csv").write_text("y,p,a,b,shop,age\n1,1,0,1,7,17.5\n0,1,0,0,8,40\n")
    (tmp_path / "1.csv").write_text("y,p,a,b,shop,age\n1,1,0,0,7,30\n0,0,1,0,web,12\n")
    flags = "--by shop --cut age=18 --against a --against b"
    found = spread_as_local(engine, f"{tmp_path} {flags}")[0]
    parts = [{x["key"]: x["metrics"]["accuracy"] for x in y["groups"]} for y in found["breakdowns"]]
    assert parts == [{"7": 1, "8": 0, "web": 1}, {"under 18": 1, "18 and over": 0.5}]
    assert [x["accuracy"]["against"] for x in found["comparisons"].values()] == [0.25, 0.75]


def test_one_parquet_file_is_spread_by_its_row_groups(engine, tmp_path):
    random, rows = np.random.default_rng(0), np.arange(400_000)
    y, p = random.integers(0, 2, (2, len(rows)))
    table = pa.table(
        {"y": y, "p": pa.array(p, mask=rows == 390_000), "i": rows, "x": random.random(len(y))}
    )
    pq.write_table(table, path := tmp_path / "log.parquet", row_group_size=30_001)
    kept = (rows >= 100_000) & (rows != 390_000)
    found, tasks = spread_as_local(engine, f"{path} --where i>=100000 --skip-bad-rows")
    assert (found["rows"], found["skipped"]) == (kept.sum(), 1) and tasks > 4
    assert_close(found["metrics"]["accuracy"], sk.accuracy_score(y[kept], p[kept]))
    assert "log.parquet, row 390001, column 'p'" in spread_as_local(engine, str(path))[0]


def test_a_large_file_without_row_groups_counts_once(engine, tmp_path):
    (tmp_path / "log").write_text("y,p\n" + "1,1\n0,1\n" * 400_000)
    assert both_ways(engine, tmp_path, [], sm.Accuracy(), LABELS)[:2] == (0.5, 800_000)


def set_environment(values):
    os.environ.update(values)


@pytest.mark.skipif(not (minio_program() and find_spec("s3fs")), reason="it needs minio and s3fs")
def test_workers_read_a_lake_and_a_delta_table_in_a_store(engine, tmp_path):
    from deltalake import write_deltalake

    with Store(tmp_path) as store, mock.patch.dict(os.environ, store.environment):
        engine.client.run(set_environment, store.environment)
        bucket = store.bucket()
        store.put(bucket, {f"lake/day={i % 4}/{i}.csv": f"y,p\n1,{i % 2}\n" for i in range(40)})
        table = pa.table({"y": [1, 1, 1], "p": [1, 0, 0], "day": [1, 0, 2]})
        options = {"partition_by": "day", "storage_options": {"allow_http": "true"}}
        write_deltalake(f"{bucket}/table", table, **options)
        found, tasks = spread_as_local(engine, f"{bucket} --where day>0 --by day")
        assert (found["rows"], found["metrics"]["accuracy"]) == (32, 21 / 32) and tasks < 20
        assert "there are no rows" in spread_as_local(engine, f"{bucket} --where day>9")[0]


@pytest.mark.parametrize("queries", [5, 5000])
def test_more_rows_of_the_queries_that_were_scored_are_refused(queries):
    dd, config = pytest.importorskip("dask.dataframe"), pytest.importorskip("dask").config
    rows = pd.DataFrame({"y_true": 1, "y_score": 0.5, "query": np.arange(2 * queries) % queries})
    others = rows.assign(y_true=0, query=rows["query"] + queries)
    with config.set(scheduler="synchronous"):
        filled = sm.accumulate(sm.MRR(), dd.from_pandas(rows, npartitions=3))
        filled = sm.from_bytes(filled.to_bytes())
        with pytest.raises(ValueError, match="an engine has scored"):
            sm.accumulate(filled, dd.from_pandas(rows, npartitions=2))
        assert sm.accumulate(filled, dd.from_pandas(others, npartitions=2)).compute() == 0.5
    assert len(filled.to_bytes()) < 10_000
    with pytest.raises(ValueError, match="an engine has scored"):
        sm.accumulate(sm.MRR(), rows).merge(filled)
    staged, new = sm.MRR(), np.full(queries, -1)
    for _ in range(3):
        staged.update(np.ones(queries), np.ones(queries), query=new)
    staged.merge(filled).update(np.ones(queries), np.ones(queries), query=new)
    with pytest.raises(ValueError, match="an engine has already scored"):
        staged.update(np.ones(queries), np.ones(queries), query=np.arange(queries))
    assert staged.compute() == 1
