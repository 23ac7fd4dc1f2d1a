"""Many small files, and one week of a year's lake: within this process, and as whole processes."""

import datetime as dt
import json
import sys
from functools import cache, partial
from pathlib import Path

import polars as pl
from rapidstats import metrics as rapidstats

import streammetrics as sm
from benchmarks.harness import Contest, contests, run_process
from benchmarks.test_replay import FOLDER, METRICS, agree, auc_of, frame, ours, polars

FIRST, END = dt.date(2026, 12, 8), dt.date(2026, 12, 15)
WEEK = [f"dt>={FIRST}", f"dt<{END}"]
POLARS = f"""
import sys, datetime, polars as pl
from rapidstats import metrics
week = pl.col("dt").is_between({FIRST!r}, {END!r}, closed="left")
y, p = pl.scan_parquet(sys.argv[1]).filter(week).select("label", "score").collect()
metrics.average_precision(y, p), metrics.brier_loss(y, p), metrics.confusion_matrix(y, p >= 0.5)
print(metrics.roc_auc(y, p))
"""


def small_files(kind):
    for i, part in enumerate(frame(1_000_000).iter_slices(1000)):
        getattr(part, f"write_{kind}")(Path(FOLDER.name) / f"part-{i}.{kind}")
    return f"{FOLDER.name}/part-*.{kind}"


@cache
def year(files, rows):
    """So many files a day. To spare the disk, those of other weeks have 100 rows."""
    lake, parts = Path(FOLDER.name) / f"lake-{rows}", frame(7 * files * rows).iter_slices(rows)
    other = frame(100)
    for day in pl.date_range(dt.date(2026, 1, 1), dt.date(2026, 12, 31), eager=True):
        (folder := lake / f"dt={day}").mkdir(parents=True)
        for i in range(files):
            (next(parts) if FIRST <= day < END else other).write_parquet(folder / f"{i}.parquet")
    return str(lake)


def our_week(lake):
    return sm.accumulate(sm.ROCAUC(), lake, y_true="label", y_score="score", where=WEEK).compute()


def polars_week(lake):
    week = pl.scan_parquet(lake).filter(pl.col("dt").is_between(FIRST, END, closed="left"))
    return rapidstats.roc_auc(*week.select("label", "score").collect())


def our_process(lake):
    options = f"--true label --score score --metrics {METRICS} --format json".split()
    filters = [f"--where={test}" for test in WEEK]
    done = run_process(sys.executable, "-m", "streammetrics", "replay", lake, *options, *filters)
    agree(lake, json.loads(done.output)["metrics"]["roc_auc"])
    return done


def polars_process(lake):
    done = run_process(sys.executable, "-c", POLARS, lake)
    agree(lake, float(done.output))
    return done


PEER = "Polars + rapidstats"
small, large = partial(year, 8, 5000), partial(year, 8, 250_000)

test_lakes = contests(
    auc_of("1,000 CSV files of 1,000 rows", partial(small_files, "csv")),
    auc_of("1,000 Parquet files of 1,000 rows", partial(small_files, "parquet"), "parquet"),
    auc_of("1,000 JSON Lines files of 1,000 rows", partial(small_files, "ndjson"), "ndjson"),
    Contest("Replay 1,000 Parquet files", 2, partial(small_files, "parquet"), ours, polars),
    Contest("AUC of a week of a year, 280,000 rows", 2, small, our_week, {PEER: polars_week}),
    Contest("Replay a week of a year, 14M rows", 2, large, our_process, {PEER: polars_process}),
)
