"""Each engine against an empty pass, Spark against MLlib, and what a state costs to reduce."""

import os
import time
import timeit
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from benchmarks.conftest import duration
from benchmarks.harness import OURS
from streammetrics.sources.engines.job import Job, tree
from streammetrics.sources.request import Request
from tests.engines.host import hosted

FILES, ROWS = 8, 20_000_000
SLOWEST = 1.1
EMPTY, MLLIB = "an empty pass", "MLlib's evaluator"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    for number in range(FILES):
        label = random.integers(0, 2, ROWS // FILES)
        p = 1 / (1 + np.exp(random.normal(1 - 2 * label, 1.5)))
        table = pa.table({"id": np.arange(len(p)), "label": label, "p": p})
        pq.write_table(table, folder / f"{number}.parquet")
    return str(folder)


def log_loss(frame):
    return sm.accumulate(sm.LogLoss(), frame, y_true="label", y_score="p").compute()


def auc(frame):
    return sm.accumulate(sm.ROCAUC(), frame, y_true="label", y_score="p").compute()


def empty_dask(frame):
    counts = frame[["label", "p"]].map_partitions(lambda part: len(part), meta=(None, int))
    return counts.compute().sum()


def empty_spark(frame):
    def count(batches):
        yield pa.record_batch({"rows": [sum(map(len, batches))]})

    return sum(x.rows for x in frame.select("label", "p").mapInArrow(count, "rows long").collect())


def empty_ray(dataset):
    counts = dataset.select_columns(["label", "p"]).map_batches(
        lambda block: {"rows": [len(block)]}, batch_size=None, batch_format="pyarrow"
    )
    return sum(row["rows"] for row in counts.take_all())


def mllib(frame):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    return BinaryClassificationEvaluator(rawPredictionCol="p").evaluate(frame)


def race(engine, folder, contenders):
    """The result and median seconds of each (function, rounds). They take turns."""
    results, seconds = {}, {}
    for turn in range(max(rounds for _, rounds in contenders.values())):
        for who, (name, rounds) in contenders.items():
            if turn < rounds:
                frame, start = engine.parquet(folder), time.perf_counter()
                results[who] = globals()[name](frame)
                seconds.setdefault(who, []).append(time.perf_counter() - start)
    return results, {who: float(np.median(x)) for who, x in seconds.items()}


def record(record_property, work, target, ours, peer, theirs):
    for who, seconds in ((OURS, ours), (peer, theirs)):
        record_property("contest", (work, "", target, who, seconds, None))


@pytest.mark.parametrize("name", ["dask", "spark", "ray"])
def test_against_an_empty_pass(name, folder, tmp_path, record_property):
    rounds = {"dask": 7, "spark": 5, "ray": 5}[name]
    works = {"AUC": "auc"} | ({"Log loss": "log_loss"} if name == "dask" else {})
    contenders = {who: (x, rounds) for who, x in (works | {EMPTY: f"empty_{name}"}).items()}
    with hosted(name, tmp_path) as call:
        results, seconds = call(race, folder=folder, contenders=contenders)
    assert results[EMPTY] == ROWS
    assert results["AUC"] == pytest.approx(0.827, abs=1e-3)  # Phi(2 / (1.5 sqrt 2))
    for work in works:
        title, target = f"{work} of 20M rows on {name.title()}", round(1 / SLOWEST, 2)
        record(record_property, title, target, seconds[work], EMPTY, seconds[EMPTY])


def test_against_mllib(folder, tmp_path, record_property):
    """MLlib takes minutes on all 8 files, so it gets 2 unless MLLIB_FILES says otherwise."""
    files = int(os.environ.get("MLLIB_FILES", 2))
    contenders = {OURS: ("auc", 3), MLLIB: ("mllib", 1)}
    with hosted("spark", tmp_path) as call:
        results, seconds = call(
            race, folder=f"{folder}/[0-{files - 1}].parquet", contenders=contenders
        )
    assert results[OURS] == pytest.approx(results[MLLIB], rel=1e-4)
    title = f"AUC of {files * ROWS / FILES / 1e6:g}M rows on Spark, against MLlib"
    record(record_property, title, 10, seconds[OURS], MLLIB, seconds[MLLIB])


def partition(seed, rows=200_000):
    random = np.random.default_rng(seed)
    label, kind, y = random.integers(0, 2, rows), random.integers(0, 100, rows), random.random(rows)
    values = {"y_true": y, "y_pred": y + random.normal(0, 0.1, rows)}
    scores = {"y_true": label, "y_score": 1 / (1 + np.exp(random.normal(1 - 2 * label, 1.5)))}
    classes = {"y_true": kind, "y_pred": np.where(y < 0.7, kind, random.permutation(kind))}
    points = {"X": random.normal(kind[:, None] % 10, 1, (rows, 16)), "y_pred": kind % 10}
    groups = {"group": random.integers(0, 1000, rows)}
    return {
        "Loss sums": (sm.MAE(), values),
        "Moments": (sm.R2(), values),
        "Class counts, 100 classes": (sm.F1(average="macro"), classes),
        "Contingency table, 100 x 100": (sm.AdjustedRandIndex(), classes),
        "Calibration bins": (sm.ExpectedCalibrationError(), scores),
        "Score histogram": (sm.ROCAUC(), scores),
        "Value histogram": (sm.Quantile(0.5), {"values": y}),
        "Cluster moments, 10 x 16": (sm.CalinskiHarabasz(), points),
        "Points, 10 x 16": (sm.Silhouette(), points),
        "Moments by 1,000 groups": (sm.Grouped(sm.R2()), values | groups),
        "Moments in 1,024 bags": (sm.Bootstrap(sm.R2()), values),
    }


def test_states(record_property):
    """A merge is what a worker does for each state: it checks, reads and merges it."""
    partitions = [partition(seed) for seed in range(16)]
    merges, longest = 10_000, tree([0] * 10_000, lambda children: len(children) + max(children))
    lines = [
        "| Statistic | Metric | State | Merge | 10,000 states | All merges | Longest chain |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for name, (metric, _) in partitions[0].items():
        job = Job(metric, Request({}), skip_bad_rows=False)
        states = [job.fill([rows[name][1]], name) for rows in partitions]
        assert sm.from_bytes(job.merge(states)).rows == 16 * 200_000
        each = np.median(timeit.repeat(partial(job.merge, states), number=1, repeat=3)) / 16
        size = len(states[0])
        cells = (size_of(size), duration(each), size_of(merges * size))
        cells += (duration(each * merges * 16 / 15), duration(each * longest))
        lines.append(f"| {name} | `{type(metric).__name__}` | {' | '.join(cells)} |")
    record_property("note", "\n".join(lines))


def size_of(size):
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:.3g} {unit}"
