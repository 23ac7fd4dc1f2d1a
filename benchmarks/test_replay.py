"""Whole processes that evaluate a log: AUC, average precision, a loss and the confusion counts."""

import json
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.harness import Contest, contests, run_process

ROWS = {"csv": 20_000_000, "parquet": 20_000_000, "ndjson": 10_000_000}
METRICS = "roc_auc,average_precision,log_loss,confusion_matrix"
FOLDER = tempfile.TemporaryDirectory()

POLARS = """
import sys, polars as pl
from rapidstats import metrics
scan = getattr(pl, "scan_" + sys.argv[1].split(".")[-1])
y, p = scan(sys.argv[1]).select("label", "score").collect()
metrics.average_precision(y, p), metrics.brier_loss(y, p), metrics.confusion_matrix(y, p >= 0.5)
print(metrics.roc_auc(y, p))
"""
PANDAS = """
import sys, pandas as pd
from sklearn import metrics
rows = pd.read_csv(sys.argv[1], usecols=["label", "score"], engine="pyarrow")
y, p = rows.label.to_numpy(), rows.score.to_numpy()
metrics.average_precision_score(y, p), metrics.log_loss(y, p), metrics.confusion_matrix(y, p >= 0.5)
print(metrics.roc_auc_score(y, p))
"""
AUCS = {}


@cache
def log(kind):
    rng, rows = np.random.default_rng(0), ROWS[kind]
    score = rng.beta(0.5, 2, rows).round(7)
    columns = {
        "id": np.arange(rows),
        "country": pl.Series(["de", "fr", "no"]).gather(rng.integers(0, 3, rows)),
        "label": (rng.random(rows) < score).astype(np.int64),
        "score": score,
    }
    path = Path(FOLDER.name) / f"log.{kind}"
    getattr(pl.DataFrame(columns), f"write_{kind}")(path)
    return path


def ours(path, times=1):
    options = f"--true label --score score --metrics {METRICS} --format json".split()
    done = run_process(sys.executable, "-m", "streammetrics", "replay", *[path] * times, *options)
    agree(path, json.loads(done.output)["metrics"]["roc_auc"])
    return done


def peer(script, path):
    done = run_process(sys.executable, "-c", script, path)
    agree(path, float(done.output))
    return done


def agree(path, auc):
    assert auc == pytest.approx(AUCS.setdefault(path, auc), abs=1e-5)


def replay(name, target, kind, peers):
    return Contest(f"Replay {name}", target, partial(log, kind), ours, peers, seconds=5)


polars = {"Polars + rapidstats": partial(peer, POLARS)}
pandas = {"pandas + scikit-learn": partial(peer, PANDAS)}

test_replay = contests(
    replay("CSV, 20M rows", 3, "csv", polars),
    replay("CSV against pandas", 10, "csv", pandas),
    replay("Parquet, 20M rows", 4, "parquet", polars),
    replay("JSON Lines, 10M rows", 2, "ndjson", polars),
)


@pytest.mark.parametrize("kind", ROWS)
def test_memory_is_flat(record_property, kind):
    ours(log(kind))  # Compiles.
    once, tenfold = (ours(log(kind), times).peak / 1e6 for times in (1, 10))
    missed = "" if tenfold < min(500, 1.2 * once) else " (**missed**)"
    record_property(
        "note",
        f"Peak memory of a {kind} replay: {once:.0f} MB at {ROWS[kind]:,} rows, and "
        f"{tenfold:.0f} MB at ten times as many; the target is under 500 MB and flat{missed}.",
    )
