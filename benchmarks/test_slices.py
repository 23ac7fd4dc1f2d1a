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


def by_zipf(keys):
    return pl.Series((np.random.default_rng(1).zipf(1.3, len(keys)) - 1) % 3000 * 1009)


KEYS = {
    "integers": pl.col("key"),
    "sparse integers": pl.col("key") * 1009,
    "skewed": pl.col("key").map_batches(by_zipf),
    "64-bit ids": (pl.col("key").hash() // 2).cast(pl.Int64),
    "text keys": "store-" + pl.col("key").cast(pl.String),
    "dates": pl.col("key").cast(pl.Date),
    "hours": pl.from_epoch(pl.col("key").sort() * 3600 + pl.int_range(pl.len()) % 3600),
}


@functools.cache
def grouped(source, batches, groups, kind="integers", rows=ROWS):
    def data():
        y, p = source(batches, ROWS)().whole
        keys = np.random.default_rng(1).integers(0, groups, len(y))
        frame = pl.DataFrame({"y": y, "p": p, "key": keys}).with_columns(key=KEYS[kind])
        parts = [part.get_columns() for part in frame.iter_slices(rows)]
        return frame, [(y.to_numpy(), p.to_numpy(), key) for y, p, key in parts]

    return data


def ours(make, wrap=sm.Grouped, role="group"):
    def run(data):
        metric = wrap(make())
        for y, p, keys in data[1]:
            metric.update(y, p, **{role: keys})
        return float(np.mean(list(metric.compute().values())))

    return run


def group_by(expression, key="key"):
    return lambda data: data[0].group_by(key).agg(value=expression)["value"].mean()


SQUARES = ((pl.col("y") - pl.col("p")) ** 2).mean()
POLARS = {"Polars": group_by(SQUARES)}
POLARS_DS = {"polars-ds": group_by(pds.query_roc_auc("y", "p"))}

test_groups = contests(
    *(
        Contest(name, target, grouped(values, 20, *keys), ours(sm.MSE), POLARS, per=20)
        for name, target, *keys in [
            ("MSE by 1,000 groups, 10^6 rows", 5, 1000),
            ("MSE by 1,000 text keys", 2, 1000, "text keys"),
            ("MSE by 1,000 dates", 2, 1000, "dates"),
            ("MSE by 1,000 sparse integers", 2, 1000, "sparse integers"),
            ("MSE by 100,000 groups", 2, 100_000),
            ("MSE by 100,000 64-bit ids", 2, 100_000, "64-bit ids"),
        ]
    ),
    Contest(
        "MSE by 3,000 skewed, sparse integers, in one batch of 8M rows",
        5,
        grouped(values, 8, 3000, "skewed", 8 * ROWS),
        ours(sm.MSE),
        POLARS,
    ),
    Contest(
        "Pearson by 100,000 groups",
        2,
        grouped(values, 20, 100_000),
        ours(sm.Pearson),
        {"Polars": group_by(pl.corr("y", "p"))},
        per=20,
    ),
    Contest(
        "MSE in 1,000 windows of an hour",
        2,
        grouped(values, 20, 1000, "hours"),
        ours(sm.MSE, functools.partial(sm.Windowed, size="1h"), "time"),
        {"Polars": group_by(SQUARES, pl.col("key").dt.truncate("1h"))},
        per=20,
    ),
    Contest(
        "ROC AUC by 1,000 groups", 15, grouped(scores, 10, 1000), ours(sm.ROCAUC), POLARS_DS, 10
    ),
)


def delong_width(data):
    return float(np.ptp(sm.ROCAUC().update(*data.whole).interval()))


def resampled_width(data):
    """Each row is a unit of its own, since plain rows would keep DeLong's interval."""
    metric = sm.Bootstrap(sm.ROCAUC(), resamples=200)
    return float(np.ptp(metric.update(*data.whole, unit=np.arange(len(data.whole[0]))).interval()))


def rapid_width(data):
    low, _, high = rapidstats.Bootstrap(iterations=200, seed=0).roc_auc(*data.whole)
    return high - low


test_intervals = contests(
    *(
        Contest(name, 20, scores(1, 200_000, bool), width, {"rapidstats": rapid_width}, rtol=0.3)
        for name, width in [
            ("Interval of an AUC, 200,000 rows: DeLong", delong_width),
            ("Interval of an AUC, 200,000 rows: 200 resamples", resampled_width),
        ]
    )
)
