"""Fill the cache of compiled kernels, by evaluating simulated predictions."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import streammetrics as sm
from streammetrics.cli.terminal import print_text
from streammetrics.kernels.compile import Array
from streammetrics.kernels.internals import writable_folder
from streammetrics.kernels.interpreter import SETTING

_ROWS = 600_000  # Enough for threads, and for the loops that histograms keep for long streams.
_FLAGS = {
    "binary": ["--true flag --score p", "--true answer --score rounded"],
    "multiclass": ["--true name --pred guess", "--true class --score p0,p1,p2"],
    "regression": ["--true amount --pred p"],
    "ranking": ["--true flag --score p --query query"],
}


def _columns(dtype: str) -> dict[str, Array]:
    random, names = np.random.default_rng(0), np.array(["cat", "dog", "emu"])
    classes, scores = random.integers(0, 3, _ROWS), random.dirichlet([1, 1, 1], _ROWS).astype(dtype)
    return {
        "flag": classes % 2,
        "answer": np.array(["no", "yes"])[classes % 2],
        "rounded": scores[:, 0].round(3),
        "class": classes,
        "name": names[classes],
        "guess": names[scores.argmax(axis=1)],
        "amount": random.normal(size=_ROWS).astype(dtype),
        "p": random.random(_ROWS).astype(dtype),
        "query": np.arange(_ROWS) // 20,
        "group": random.choice(["a", "b"], _ROWS),
        "shop": random.integers(0, 50, _ROWS),
    } | {f"p{i}": scores[:, i] for i in range(3)}


def _update(task: str, log: dict[str, Array]) -> None:
    """As a program does: the usual metrics alone and together, in large and small batches."""
    scores = np.stack([log[f"p{i}"] for i in range(3)], axis=1)
    of_scores = [sm.ROCAUC(), sm.AveragePrecision(), sm.LogLoss(), sm.BrierScore()]
    of_classes: list[sm.Metric] = [sm.Accuracy(), sm.F1(average="macro")]
    uses: dict[str, list[tuple[list[sm.Metric], dict[str, Array]]]] = {
        "binary": [([*of_scores, sm.Accuracy(), sm.F1()], {"y_score": log["p"]})],
        "multiclass": [
            (of_classes, {"y_pred": scores.argmax(axis=1)}),
            ([*of_classes, sm.LogLoss()], {"y_logit": scores}),
        ],
        "regression": [([sm.MSE(), sm.MAE(), sm.R2(), sm.Pearson()], {"y_pred": log["p"]})],
        "ranking": [([sm.NDCG(k=10), sm.MRR()], {"y_score": log["p"], "query": log["query"]})],
    }
    truth = log[{"multiclass": "class", "regression": "amount"}.get(task, "flag")]
    for metrics, columns in uses[task]:
        for accumulator in (
            sm.Collection([x.copy() for x in metrics]),
            *(x.copy() for x in metrics),
        ):
            for rows in (slice(200), slice(200), slice(200), slice(None)):
                accumulator.update(truth[rows], **{role: x[rows] for role, x in columns.items()})
                accumulator.compute()
            accumulator.merge(accumulator.copy()).compute()
    if task == "binary":  # A long stream of rounded scores has kernels of its own.
        sm.ROCAUC().update(np.tile(truth, 2), np.tile(log["p"].round(3), 2)).compute()


def fill_cache(
    tasks: Sequence[str], dtypes: Sequence[str], command: Callable[[list[str]], object]
) -> None:
    """`command` runs the command line with some arguments."""
    writable_folder(fill_cache)
    os.environ[SETTING] = "always"
    for dtype in dtypes or ("float64", "float32"):
        with TemporaryDirectory() as folder:
            columns = _columns(dtype)
            # Text has no float32.
            log = str(Path(folder, "log.csv" if dtype == "float64" else "log.parquet"))
            (csv.write_csv if dtype == "float64" else parquet.write_table)(pa.table(columns), log)
            for task in tasks or _FLAGS:
                start = time.monotonic()
                with Path(folder, "output").open("w") as output, redirect_stdout(output):
                    for flags in _FLAGS[task]:
                        for slices in ([], ["--by", "group"], ["--by", "shop"]):
                            command(["replay", log, *flags.split(), *slices])
                _update(task, columns)
                print_text(f"{task}, {dtype}: {time.monotonic() - start:.1f} s\n")
