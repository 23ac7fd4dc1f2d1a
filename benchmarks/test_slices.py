"""Groups and intervals."""

import functools

import numpy as np
import polars as pl
import polars_ds as pds
import rapidstats

import streammetrics as sm
from benchmarks.harness import Contest, contests
from benchmarks.streams import scores, values

ROWS = 10**6


@functools.cache
def grouped(source, batches, groups, text=False):
    def data():
        y, p = source(batches, ROWS)().whole
        keys = np.random.default_rng(1).integers(0, groups, len(y))
        frame = pl.DataFrame({"y": y, "p": p, "key": keys})
        if text:
            frame = frame.with_columns(key="store-" + pl.col("key").cast(pl.String))
        parts = [part.get_columns() for part in frame.iter_slices(ROWS)]
        return frame, [
            (y.to_numpy(), p.to_numpy(), k if text else k.to_numpy()) for y, p, k in parts
        ]

    return data


def ours(make):
    def run(data):
        metric = sm.Grouped(make())
        for y, p, keys in data[1]:
            metric.update(y, p, group=keys)
        return float(np.mean(list(metric.compute().values())))

    return run


def group_by(expression):
    return lambda data: data[0].group_by("key").agg(value=expression)["value"].mean()


POLARS = {"Polars": group_by(((pl.col("y") - pl.col("p")) ** 2).mean())}
POLARS_DS = {"polars-ds": group_by(pds.query_roc_auc("y", "p"))}

test_groups = contests(
    *(
        Contest(name, target, grouped(values, 20, *keys), ours(sm.MSE), POLARS, per=20)
        for name, target, *keys in [
            ("MSE by 1,000 groups, 10^6 rows", 5, 1000),
            ("MSE by 1,000 text keys", 2, 1000, True),
            ("MSE by 100,000 groups", 2, 100_000),
        ]
    ),
    Contest(
        "ROC AUC by 1,000 groups", 5, grouped(scores, 10, 1000), ours(sm.ROCAUC), POLARS_DS, 10
    ),
)


def width(make):
    return lambda data: float(np.ptp(make().update(*data.whole).interval()))


def rapid_width(data):
    low, _, high = rapidstats.Bootstrap(iterations=200, seed=0).roc_auc(*data.whole)
    return high - low


test_intervals = contests(
    *(
        Contest(
            name, 20, scores(1, 200_000, bool), width(make), {"rapidstats": rapid_width}, rtol=0.3
        )
        for name, make in [
            ("Interval of an AUC, 200,000 rows: DeLong", sm.ROCAUC),
            ("The same, 200 resamples", lambda: sm.Bootstrap(sm.ROCAUC(), resamples=200)),
        ]
    )
)
