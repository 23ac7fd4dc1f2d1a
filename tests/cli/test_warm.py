"""`streammetrics warm` leaves nothing to compile for the work that it covers."""

import numpy as np
import pandas as pd

RUN = "import sys; from streammetrics.cli.commands import run; print(run(sys.argv[1:]))"
# Root may write anywhere, so the test of a folder is made to fail.
READ_ONLY = """
import tempfile
from streammetrics.kernels import notice
tempfile.TemporaryFile = lambda **_: open("/no/such/file")
"""


def test_a_later_process_compiles_nothing_even_if_it_cannot_write(python, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "STREAMMETRICS_COMPILE": ""}
    output = python("-c", RUN, "warm", "regression", "--dtype", "float64", **cache)
    assert output.startswith("regression, float64: ") and output.endswith(" s\n0\n")
    y = np.random.default_rng(1).random(50_000)
    log = pd.DataFrame(
        {"y": y, "p": y + 2, "g": np.where(y > 0.5, "x", "z"), "k": (y * 9).astype(int)}
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    script = f"""{READ_ONLY}{RUN}
import numpy as np, streammetrics as sm
print(sm.MAE()(np.zeros(10**6), np.ones(10**6)), notice._process.patience)
"""
    flags = ("--true", "y", "--pred", "p", "--by", "g", "--by", "k")
    output = python("-c", script, "replay", str(tmp_path / "log.csv"), *flags, **cache)
    assert output.endswith("0\n1.0 1.0\n")


def test_a_cache_that_cannot_be_written_is_an_error(python, tmp_path):
    (tmp_path / "file").touch()
    script = "import sys; sys.stderr = sys.stdout; " + RUN
    output = python("-c", script, "warm", NUMBA_CACHE_DIR=str(tmp_path / "file"))
    assert "set NUMBA_CACHE_DIR" in output and output.endswith("2\n")
