"""From a new process to a first result, with and without compiled kernels in the cache."""

import os
import sys
import tempfile

from benchmarks.harness import Contest, contests, run_process


def first_result(metric, rows, *, cold):
    def run(_):
        script = (
            f"import numpy, streammetrics as sm; y = numpy.arange({rows}) % 2; "
            f"p = y if {metric!r} == 'F1' else numpy.random.default_rng(0).random({rows}); "
            f"sm.{metric}().update(y, p).compute()"
        )
        with tempfile.TemporaryDirectory() as empty:
            cache = {"NUMBA_CACHE_DIR": empty} if cold else {}
            return run_process(sys.executable, "-c", script, env=os.environ | cache)

    return run


test_start_up = contests(
    *(
        Contest(
            f"Import and first {metric} of {rows:,} rows, {'cold' if cold else 'warm'} cache",
            0.2 if cold else 1,
            dict,
            first_result(metric, rows, cold=cold),
            {
                "import sklearn.metrics": lambda _: run_process(
                    sys.executable, "-c", "import sklearn.metrics"
                )
            },
            rtol=None,
            seconds=3,
        )
        for cold in (False, True)
        for metric in ("MSE", "F1", "ROCAUC")
        for rows in (256, 10**6)
    )
)
