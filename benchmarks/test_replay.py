"""Whole processes that evaluate a log: AUC, average precision, a loss and the confusion counts.

Logs of other shapes are read within this process, where starting Python does not hide their cost.
"""

import json
import shutil
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rapidstats import metrics as rapidstats

import streammetrics as sm
from benchmarks.harness import Contest, contests, run_process

ROWS = {"csv": 20_000_000, "parquet": 20_000_000, "ndjson": 10_000_000}
METRICS = "roc_auc,average_precision,log_loss,confusion_matrix"
CLASSES = [f"p{i}" for i in range(1000)]
FOLDER = tempfile.TemporaryDirectory()

POLARS = """
import sys, polars as pl
from rapidstats import metrics
scan = getattr(pl, "scan_" + sys.argv[1].split(".")[-1])
y, p = scan(sys.argv[1]).select("label", "score").collect()
metrics.average_precision(y, p), metrics.brier_loss(y, p), metrics.confusion_matrix(y, p >= 0.5)
print(metrics.roc_auc(y, p))
"""
AUCS = {}


def frame(rows):
    rng = np.random.default_rng(0)
    score = rng.beta(0.5, 2, rows).round(7)
    columns = {
        "id": np.arange(rows),
        "country": pl.Series(["de", "fr", "no"]).gather(rng.integers(0, 3, rows)),
        "label": (rng.random(rows) < score).astype(np.int64),
        "score": score,
    }
    return pl.DataFrame(columns)


@cache
def log(kind):
    path = Path(FOLDER.name) / f"log.{kind}"
    getattr(frame(ROWS[kind]), f"write_{kind}")(path)
    return path


def other_csv(name, **options):
    path = f"{FOLDER.name}/{name}"
    frame(5_000_000).write_csv(path, **options)
    return path


def wide_csv():
    rng, path = np.random.default_rng(0), f"{FOLDER.name}/wide.csv"
    scores = pl.DataFrame(rng.dirichlet(np.ones(len(CLASSES)), 10_000).round(9), CLASSES)
    scores.with_columns(label=rng.integers(0, len(CLASSES), len(scores))).write_csv(path)
    return path


def ours(path, times=1):
    options = f"--true label --score score --metrics {METRICS} --format json".split()
    with tempfile.TemporaryDirectory() as folder:  # A file counts once, under any name or link.
        paths = [path, *(shutil.copy(path, f"{folder}/{i}") for i in range(1, times))]
        done = run_process(sys.executable, "-m", "streammetrics", "replay", *paths, *options)
    agree(path, json.loads(done.output)["metrics"]["roc_auc"])
    return done


def peer(script, path):
    done = run_process(sys.executable, "-c", script, path)
    agree(path, float(done.output))
    return done


def agree(path, auc):
    assert auc == pytest.approx(AUCS.setdefault(path, auc), abs=1e-5)


def replay(name, target, kind, peers):
    return Contest(f"Replay {name}", target, partial(log, kind), ours, peers, seconds=3)


def our_auc(path):
    return sm.accumulate(sm.ROCAUC(), path, y_true="label", y_score="score").compute()


def polars_auc(kind, path):
    return rapidstats.roc_auc(*getattr(pl, f"scan_{kind}")(path).select("label", "score").collect())


def our_loss(path):
    return sm.accumulate(sm.LogLoss(), path, y_true="label", y_score=CLASSES).compute()


def polars_loss(path):
    loss = -pl.concat_arr(CLASSES).arr.get(pl.col("label")).clip(np.finfo(float).eps).log().mean()
    return pl.scan_csv(path).select(loss).collect().item()


def auc_of(name, data, kind="csv"):
    peers = {"Polars + rapidstats": partial(polars_auc, kind)}
    return Contest(f"AUC of {name}", 2, data, our_auc, peers, seconds=1)


polars = {"Polars + rapidstats": partial(peer, POLARS)}

test_replay = contests(
    replay("CSV, 20M rows", 4, "csv", polars),
    replay("Parquet, 20M rows", 5, "parquet", polars),
    replay("JSON Lines, 10M rows", 2, "ndjson", polars),
    auc_of("quoted CSV, 5M rows", partial(other_csv, "quoted.csv", quote_style="always")),
    auc_of("CSV under gzip, 5M rows", partial(other_csv, "log.csv.gz", compression="gzip")),
    Contest("Log loss of 1,000 CSV columns", 2, wide_csv, our_loss, {"Polars": polars_loss}),
)


@pytest.mark.parametrize("kind", ROWS)
def test_memory_is_flat(record_property, kind):
    ours(log(kind))  # Compiles.
    once, tenfold = (ours(log(kind), times).peak / 1e6 for times in (1, 10))
    record_property(
        "note",
        f"Peak memory of a {kind} replay: {once:.0f} MB at {ROWS[kind]:,} rows, and "
        f"{tenfold:.0f} MB at ten times as many.",
    )
    assert tenfold < min(500, 1.2 * once)
