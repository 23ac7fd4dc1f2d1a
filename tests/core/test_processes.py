"""Real threads, forks, signals and cold starts."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streammetrics as sm

ROOT = Path(sm.__file__).parent.parent
SETUP = """
import os, signal, threading, numpy as np, streammetrics as sm
y, p = np.arange(300_000) % 2, np.linspace(0, 1, 300_000)
report = sm.Collection([sm.ConfusionMatrix(), sm.LogLoss(normalize=False), sm.ROCAUC()])
loss = report.update(y, p)["log_loss"].compute()
report.update(y, p).compute()

def whole():
    matrix, total, _ = report.compute().values()
    return matrix.sum() == report.rows and np.isclose(total, loss * report.rows / len(y))
"""


def test_many_threads_on_one_accumulator():
    mean = sm.Mean()

    def work(seed):
        for rows in [3] * 300 + [200_000]:
            mean.update(np.full(rows, float(seed)))
        mean.merge(sm.Mean().update(float(seed)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))
    assert (mean.rows, mean.compute()) == (16 * 200_901, 7.5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_threaded_updates(python):
    script = """
stop = threading.Event()
def keep_updating():
    while not stop.wait(0.0005):
        report.update(y, p)
threading.Thread(target=keep_updating).start()
for _ in range(8):
    if not (child := os.fork()):
        signal.alarm(120)
        report.update(y, p)
        os._exit(0 if whole() else 1)
    print(os.waitpid(child, 0)[1])
stop.set()
"""
    assert python("-c", SETUP + script).split() == ["0"] * 8


def test_ctrl_c_leaves_whole_batches(python):
    script = """
for attempt in range(40):
    try:
        threading.Timer(0.001 + attempt * 0.0003, os.kill, (os.getpid(), signal.SIGINT)).start()
        for _ in range(20_000):
            report.update(y, p)
    except KeyboardInterrupt:
        print(whole())
"""
    assert python("-c", SETUP + script).split() == ["True"] * 40


def test_cold_processes_share_one_cache(python, tmp_path):
    script = """
import sys, numpy as np, streammetrics as sm
for kind in sys.argv[1:]:
    print(sm.MSE().update(np.arange(4, dtype=kind), np.ones(4, kind)).compute())
"""
    kinds = ["f4", "f8", "i4", "i8"]

    def run(*kinds):
        return python("-c", script, *kinds, NUMBA_CACHE_DIR=str(tmp_path)).split()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, kinds * 4)) == [["1.5"]] * 16
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    assert run(*kinds) == ["1.5"] * 4
    assert written and written == {p: p.stat().st_mtime_ns for p in tmp_path.rglob("*.nbc")}


def test_a_read_only_install_without_a_home(tmp_path):
    # A read-only mount stops root too, which permissions do not.
    mount = 'mount --bind -o ro "$0" "$0" && cd "$0" && exec "$@"'
    sealed = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*sealed, "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    package = tmp_path / "streammetrics"
    shutil.copytree(ROOT / "streammetrics", package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "log.csv").write_text("y,p\n1,3\n")
    script = """
import os, streammetrics as sm, streammetrics.cli
assert not os.access(os.path.dirname(sm.__file__), os.W_OK)
print(sm.__file__, sm.MSE().update(1.0, 3.0).compute())
streammetrics.cli.main()
"""
    replay = [
        "replay",
        "log.csv",
        "--true",
        "y",
        "--pred",
        "p",
        "--metrics",
        "mse",
        "--format",
        "json",
    ]
    done = subprocess.run(
        [*sealed, sys.executable, "-c", script, *replay],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path / "nobody")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    library, command = done.stdout.splitlines()
    assert library == f"{package / '__init__.py'} 4.0"
    assert json.loads(command)["metrics"] == {"mse": 4.0}


def test_the_core_loads_only_numpy_and_numba(python):
    script = """
import sys, streammetrics as sm
print("numba" in sys.modules)
sm.F1().update([0, 1], [0, 1]).compute()
print({"torch", "pandas", "polars", "pyarrow", "sklearn", "matplotlib", "rich"} & set(sys.modules))
print(sm.get_num_threads())
"""
    assert python("-c", script, OMP_NUM_THREADS="1").split() == ["False", "set()", "1"]


def test_the_demo_agrees_with_scikit_learn(python):
    assert "All results agree" in python(str(ROOT / "examples" / "two_workers.py"))
