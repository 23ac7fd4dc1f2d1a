"""Our thread pool and text numbering, each beside the library call that could take its place.

    python -m benchmarks.races [pool] [text]

Ours is worth its code only while it wins by 1.3x on some of these jobs.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import streammetrics as sm
from streammetrics.kernels import threads
from streammetrics.kernels.compile import helper, kernel
from streammetrics.kernels.internals import borrow
from streammetrics.kernels.intrinsics import fetch_add

ROUNDS = 7


class Pools:
    """Takes the place of `threads.threaded`, and runs kernels on either pool."""

    def __init__(self):
        self.ours, self.plain = threads.threaded, False
        self.executor = ThreadPoolExecutor(max(1, threads.get_num_threads() - 1))

    def __call__(self, body):
        compiled, ours = helper(body), self.ours(body)

        @kernel
        def work(taken, rows, chunks, *args):
            given, chunk = borrow(args), fetch_add(taken, 0, 1)
            while chunk < chunks:
                compiled(chunk, rows * chunk // chunks, rows * (chunk + 1) // chunks, *given)
                chunk = fetch_add(taken, 0, 1)

        def plain(rows, chunks, *args):
            """The caller works too, and does not wait for a helper that has not started."""
            job = partial(work, np.zeros(1, np.int64), rows, chunks, *args)
            helpers = range(min(chunks, threads.get_num_threads()) - 1)
            futures = [self.executor.submit(job) for _ in helpers]
            job()
            for future in futures:
                future.cancel() or future.result()

        return lambda *args: (plain if self.plain else ours)(*args)


def race(name, ours, theirs):
    """Print the median times of two jobs that take turns, and their ratio."""
    assert ours() == theirs(), name
    seconds = np.empty((ROUNDS, 2))
    for turn, side in np.ndindex(seconds.shape):
        time.sleep(0.002)  # Lets our threads stop spinning.
        start = time.perf_counter()
        (ours, theirs)[side]()
        seconds[turn, side] = time.perf_counter() - start
    a, b = np.median(seconds, 0)
    print(f"| {name} | {a * 1e3:.1f} ms | {b * 1e3:.1f} ms | {b / a:.2f}x |", flush=True)


def race_pools(pools, random, rows=10**7):
    chances = random.random(rows, np.float32)
    binary = (random.random(rows) < chances).astype(np.int64), chances
    jobs = {
        "MSE": (sm.MSE, random.random((2, rows), np.float32)),
        "Macro F1": (partial(sm.F1, average="macro"), random.integers(0, 10, (2, rows))),
        "Log loss": (sm.LogLoss, binary),
        "ROC AUC": (sm.ROCAUC, binary),
    }

    def job(make, columns, batch, plain):
        pools.plain, metric = plain, make()
        for start in range(0, rows, batch):
            metric.update(*(column[start : start + batch] for column in columns))
        pools.plain = False
        return metric.compute()

    for name, (make, columns) in jobs.items():
        for batch in (10**5, 2**17, 250_000, 10**6, 10**7):
            sides = (partial(job, make, columns, batch, plain) for plain in (False, True))
            race(f"{name}, batches of {batch:,}", *sides)


def encoded(column):
    """Text as numbered by Arrow, which reads NumPy's strings in place as bytes of one width."""
    from streammetrics.batch.arrays import named
    from streammetrics.batch.protocols import to_arrow

    if isinstance(column, np.ndarray):
        buffers = [None, pa.py_buffer(column)]
        cells = pa.Array.from_buffers(pa.binary(column.itemsize), len(column), buffers)
        coded = cells.dictionary_encode()
        names = np.frombuffer(coded.dictionary.buffers()[1], column.dtype).tolist()
    else:
        array = to_arrow("text", getattr(column, "array", column))
        coded = (array.chunk(0) if hasattr(array, "chunks") else array).dictionary_encode()
        names = coded.dictionary.to_pylist()
    return named("text", coded.indices.to_numpy(), names, None)


def race_text(random, rows=10**6):
    values = random.random((2, rows))

    def labels(read, y_true, y_pred):
        return sm.F1(average="macro").update(read(y_true), read(y_pred)).compute()

    def keys(read, groups, _):
        return len(sm.Grouped(sm.MSE()).update(*values, group=read(groups)).compute())

    jobs = {
        "F1, 2 labels": (labels, ["ham", "spam"]),
        "F1, 10 labels": (labels, [f"class {i}" for i in range(10)]),
        "F1, 1,000 long labels": (labels, [f"products/garden/{i}" for i in range(1000)]),
        "MSE by 200 keys": (keys, [f"c{i}" for i in range(200)]),
        "MSE by 200 long keys": (
            keys,
            [f"shop/{'x' * (10 + i % 20)}/{i}" for i in range(200)],
        ),
        "MSE by 30,000 keys": (keys, [f"user-{i}" for i in range(30_000)]),
    }
    for name, (job, texts) in jobs.items():
        picks = random.integers(0, len(texts), (2, rows))
        arrow = [pa.array(texts).take(x) for x in picks]
        forms = {
            "NumPy": np.array(texts)[picks],
            "pandas": [pd.Series(x, dtype="str") for x in arrow],
            "Polars": map(pl.Series, arrow),
            "Arrow": arrow,
        }
        for form, (first, second) in forms.items():
            sides = (partial(job, read, first, second) for read in (lambda x: x, encoded))
            race(f"{name}, from {form}", *sides)


if __name__ == "__main__":
    print("| Work | Ours | The library | Ratio |\n|---|--:|--:|--:|")
    chosen = sys.argv[1:] or ["pool", "text"]
    if "pool" in chosen:
        threads.threaded = Pools()  # Before any metric is imported.
        race_pools(threads.threaded, np.random.default_rng(0))
    if "text" in chosen:
        race_text(np.random.default_rng(0))
