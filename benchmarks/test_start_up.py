"""From a new process to a first result, with and without compiled kernels in the cache."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Contest, contests, run_process

LOG = Path(__file__).parent.parent / "examples" / "predictions.csv"
REPLAY = (
    f"import sys; sys.argv[1:] = 'replay', {str(LOG)!r}, '--true=diagnosis', '--score=p_malignant';"
    "from streammetrics.cli import main; main()"
)


def first_result(metric, rows):
    return (
        f"import numpy, streammetrics as sm; y = numpy.arange({rows}) % 2; "
        f"p = y if {metric!r} == 'F1' else numpy.random.default_rng(0).random({rows}); "
        f"sm.{metric}().update(y, p).compute()"
    )


def process(script, *, cold=False):
    def run(_):
        with tempfile.TemporaryDirectory() as empty:
            more = {"NUMBA_CACHE_DIR": empty} if cold else {}
            return run_process(sys.executable, "-c", script, env=os.environ | more)

    return run


def contest(work, script, target, *, cold):
    name = f"{work}, {'cold' if cold else 'warm'} cache"
    peers = {"import sklearn.metrics": process("import sklearn.metrics")}
    return Contest(name, target, dict, process(script, cold=cold), peers, rtol=None, seconds=3)


test_start_up = contests(
    contest("First replay of 569 rows", REPLAY, 0.5, cold=True),
    *(
        contest(
            f"Import and first {metric} of {rows:,} rows",
            first_result(metric, rows),
            target,
            cold=cold,
        )
        for rows, cold, target in (
            (256, True, 2),
            (256, False, 2),
            (10**6, True, 0.2),
            (10**6, False, 1),
        )
        for metric in ("MSE", "F1", "ROCAUC")
    ),
)
