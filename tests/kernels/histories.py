"""Short processes that share one kernel cache: `python -m tests.kernels.histories FIRST LAST`.

Each seed from FIRST to LAST is a history that begins with an empty cache. Its processes use a few
metrics in changing wrappers, dtypes and sizes, so each loads some kernels and compiles others.
Between processes, some cached files are deleted, emptied or cut off.
"""

import os
import random
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import streammetrics as sm

ROOT = Path(__file__).parent.parent.parent


def plain(metric, columns):
    return metric.copy().update(**columns)


def in_small_batches(metric, columns):
    metric, size = metric.copy(), len(next(iter(columns.values())))
    for rows in np.array_split(np.arange(size), 8):
        metric.update(**{role: column[rows] for role, column in columns.items()})
    return metric


def grouped(metric, columns):
    keys = np.arange(len(next(iter(columns.values())))) % 3
    groups = sm.Grouped(metric).update(**columns, group=keys)
    groups.compute()
    return groups.pooled()


def windowed(metric, columns):
    steps = np.arange(len(next(iter(columns.values())))) % 40
    windows = sm.Windowed(metric, 20, 10).update(**columns, time=steps)
    windows.compute()
    return windows.pooled()


def resampled(metric, columns):
    return sm.Bootstrap(metric).update(**columns).unwrapped()


def saved_and_merged(metric, columns):
    return metric.copy().merge(sm.from_bytes(plain(metric, columns).to_bytes()))


def run_process(history, process):
    from tests.oracles import SUBJECTS

    warnings.simplefilter("ignore", sm.UndefinedMetricWarning)
    subjects = random.Random(history).sample(SUBJECTS, 3)
    chance = random.Random(f"{history} {process}")
    for subject in chance.choices(subjects, k=2):
        dtypes = {"i": chance.choice(["i4", "i8"]), "f": chance.choice(["f4", "f8"])}
        narrow = {
            r: x.astype(dtypes.get(x.dtype.kind, x.dtype)) for r, x in subject.columns.items()
        }
        if "y_logit" in narrow:  # The laws allow this much from logits in float32.
            subject = replace(subject, rtol=max(subject.rtol, 1e-6))
        subject = replace(subject, columns=narrow)
        cells = max(column.size for column in subject.columns.values())
        repeats = chance.choice([1, 1, 1 if "X" in subject.columns else 1 + 140_000 // cells])
        rows = np.arange(subject.size * repeats) % subject.size
        use = chance.choice(
            [plain, in_small_batches, grouped, windowed, resampled, saved_and_merged]
        )
        print(subject.metric, use.__name__, dtypes, len(rows), flush=True)
        subject.agrees(use(subject.metric, subject.rows(rows)), rows)


def run_history(history, processes, cache):
    """Raise AssertionError if a process crashes, or disagrees with an oracle."""
    chance = random.Random(history)
    for process in range(processes):
        script = f"from tests.kernels.histories import *; run_process({history}, {process})"
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", script],
            cwd=ROOT,
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        for path in sorted(Path(cache).rglob("*.nbc")):
            if (fate := chance.random()) < 0.1:
                path.unlink()
            elif fate < 0.2:
                os.truncate(path, chance.choice([0, path.stat().st_size // 2]))


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        with tempfile.TemporaryDirectory() as folder:
            run_history(seed, 5, folder)
        print(f"history {seed} passed", flush=True)
