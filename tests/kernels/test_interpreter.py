"""Small work runs in Python, gives what compiled kernels give, and is compiled if it goes on."""

import os
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streammetrics as sm
from streammetrics.kernels import interpreter, sort
from streammetrics.sources import records
from streammetrics.statistics import chance
from streammetrics.testing import assert_close
from tests.oracles import SUBJECTS

ROWS = 48
RUN = "from streammetrics.cli.commands import run\n"


@pytest.fixture
def cold(python, tmp_path):
    """Run a script as a user would, with a cache of its own. Also gives the kernels in that."""

    def run(script, *arguments):
        cache = tmp_path / "cache"
        output = python(
            "-c", script, *map(str, arguments), NUMBA_CACHE_DIR=str(cache), STREAMMETRICS_COMPILE=""
        )
        return output, {path.name.partition("-")[0] for path in cache.rglob("*.nbc")}

    return run


def results(subject):
    """From two merged halves, with weights, and by group."""
    rows = np.arange(min(subject.size, ROWS))
    weights = (1.0 + subject.numbers() % 3)[rows]
    groups = sm.Grouped(subject.metric).update(**subject.rows(rows), group=rows % 2)
    merged = subject.filled(rows[::2]).merge(subject.filled(rows[1::2]))
    with warnings.catch_warnings(action="ignore", category=sm.UndefinedMetricWarning):
        groups.compute()
        found = merged, groups.pooled(), subject.filled(rows, sample_weight=weights)
        return [x.compute() for x in found]


def interpret_everything():
    interpreter._COMPILING = interpreter._LOADING = interpreter._BUSY = 10**15
    interpreter._NEVER.clear()


def in_python(path):
    """Save every subject's results."""
    interpret_everything()
    Path(path).write_bytes(pickle.dumps([results(subject) for subject in SUBJECTS]))


def test_python_gives_what_compiled_kernels_give(cold, tmp_path):
    script = "import sys, tests.kernels.test_interpreter as t; t.in_python(sys.argv[1])"
    assert cold(script, tmp_path / "results")[1] == set()
    found = pickle.loads((tmp_path / "results").read_bytes())
    for subject, interpreted in zip(SUBJECTS, found, strict=True):
        rtol = 0 if subject.from_counts else subject.rtol
        for ours, theirs in zip(interpreted, results(subject), strict=True):
            try:
                assert_close(ours, theirs, rtol)
            except AssertionError as error:
                raise AssertionError(subject.metric) from error


def narrow_types():
    """NumPy's own arithmetic would wrap or round in these."""
    interpret_everything()
    for subject in SUBJECTS[::3]:
        columns = subject.rows(slice(None))
        for role, x in columns.items():
            if x.dtype.kind == "i" and (x == x.astype(np.int8)).all():
                columns[role] = x.astype(np.int8)
            elif x.dtype.kind == "f":
                columns[role] = x.astype(np.float32)
        rtol = max(subject.rtol, 1e-6) if "y_logit" in columns else subject.rtol
        narrow = replace(subject, columns=columns, rtol=rtol)
        narrow.agrees(narrow.filled())
    y = np.array([-128, 127, 127, 0], np.int8)
    assert sm.Accuracy()(y, y[::-1]) == 0.5 and sm.MSE()(y, y[::-1]) == 128**2 / 2
    assert sm.F1(average="macro")(y, y[::-1]) == 1 / 3
    p = np.array([0.1, 0.7], np.float32)  # The second is below 0.7 as a float64.
    assert sm.Recall(threshold=0.7)([0, 1], y_score=p) == 0


def test_python_computes_narrow_types_in_64_bits(cold):
    assert cold("import tests.kernels.test_interpreter as t; t.narrow_types()")[1] == set()


IDS = ["1-2", "72", "2024-01-31", "1.5", "", "-7", "-", "a b", str(2**62), str(2**62 + 1)]
LOGITS = np.random.default_rng(0).normal(size=(12, 4))


def first_halves(folder):
    """A relevant item of each query, and each row of logits with the class 0."""
    sm.MRR().update([1] * len(IDS), [0.1] * len(IDS), query=IDS).save(f"{folder}/mrr.sm")
    auc = sm.ROCAUC(multi_class="ovr", average=None)
    auc.update([0] * len(LOGITS), y_logit=LOGITS).save(f"{folder}/auc.sm")


def test_equal_ids_and_logits_are_equal_in_small_work_and_in_compiled(python, tmp_path):
    script = "import sys, tests.kernels.test_interpreter as t; t.first_halves(sys.argv[1])"
    python("-c", script, str(tmp_path), STREAMMETRICS_COMPILE="")
    mrr, auc = sm.load(tmp_path / "mrr.sm"), sm.load(tmp_path / "auc.sm")
    assert mrr.update([0] * len(IDS), [0.9] * len(IDS), query=IDS).compute() == 0.5
    for label in (1, 2, 3):
        auc.update([label] * len(LOGITS), y_logit=LOGITS)
    np.testing.assert_allclose(auc.compute(), 0.5, 1e-12)


def test_loops_over_no_range_count_as_work(monkeypatch):
    monkeypatch.setattr(interpreter, "_allowed", lambda: 1000)
    term = interpreter.Interpreter(chance._by_terms.py_func)
    with pytest.raises(TimeoutError):
        term._run((40_000.0, 40_000.0, 1e6, 1600.0), [])
    text, ends = np.frombuffer(b"a" * 1000, np.uint8), np.zeros((3, 1), np.int64)
    with pytest.raises(TimeoutError):
        interpreter.Interpreter(records._scan.py_func)._run((text, 44, 10, True, False, *ends), [])


def test_small_replays_compile_nothing(cold, tmp_path):
    lines = (f"{i % 2},{i / 9},{'ab'[i % 2]},{'ab'[i // 5]},{i // 4}\n" for i in range(8))
    (tmp_path / "log.csv").write_text("y,p,a,b,q\n" + "".join(lines))
    uses = ["y --score p", "y --logit p --by b", "a --pred b", "p --pred q --task regression"]
    script = RUN + "import sys\nfor x in sys.argv[2:]: "
    script += "assert run(['replay', sys.argv[1], '--true', *x.split()]) == 0"
    output, kernels = cold(script, tmp_path / "log.csv", *uses, "y --score p --query q")
    assert "0.625" in output and kernels == set()


def test_many_small_batches_end_up_compiled_and_cached_code_is_used(cold):
    script = """
import numpy as np, streammetrics as sm
from streammetrics.kernels import interpreter
metric, y = sm.MAE(), np.arange(8.0)
for _ in range(2000):
    metric.update(y, y + 2).compute()
before = interpreter._process.steps
print(metric.update(y, y + 2).compute(), interpreter._process.steps - before, before)
"""
    (first, kernels), (second, _) = cold(script), cold(script)
    assert int(second.split()[2]) < int(first.split()[2])
    assert {"lead", "_take_two"} <= kernels
    assert first.split()[:2] == second.split()[:2] == ["2.0", "0"]


def test_a_job_with_large_input_compiles_all_but_its_least_work(monkeypatch):
    def is_interpreted(rows):
        args = np.zeros(rows, np.int64), np.zeros(3, np.int64), np.empty(rows, np.int64)
        kernel = interpreter.Interpreter(sort._partition.py_func)
        return kernel(args, lambda: False) is not NotImplemented

    monkeypatch.delenv(interpreter.SETTING, raising=False)
    monkeypatch.setattr(interpreter, "_process", SimpleNamespace(steps=0, large=False))
    found = [is_interpreted(rows) for rows in (20_000, 100_000, 20_000, 100)]
    assert found == [True, False, False, True]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_work_that_python_gives_up_is_undone(error, monkeypatch):
    def halfway(counts):
        counts[0] += 1
        raise error

    monkeypatch.delenv(interpreter.SETTING, raising=False)
    monkeypatch.setattr(interpreter, "_translated", lambda function: function)
    counts = np.zeros(2, np.int32)
    try:
        assert interpreter.Interpreter(halfway)((counts,), lambda: False) is NotImplemented
    except KeyboardInterrupt:
        assert error is KeyboardInterrupt
    assert not counts.any()


def test_a_users_function_is_always_compiled(monkeypatch):
    monkeypatch.delenv(interpreter.SETTING, raising=False)
    assert interpreter.Interpreter(lambda: 1)((), lambda: False) is NotImplemented


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv(interpreter.SETTING, "never")
    with pytest.raises(ValueError, match="STREAMMETRICS_COMPILE must be 'always'"):
        interpreter.repays_compiling()


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a pseudo-terminal")
def test_only_a_terminal_is_told_of_compiling_and_only_once(tmp_path):
    script = """
import numpy as np
from streammetrics.kernels import notice, tally
notice._process.patience = 0
tally.window(np.arange(3)), tally.window(np.arange(3, dtype=np.int32))
"""

    def run(cache, stderr):
        more = {"NUMBA_CACHE_DIR": str(tmp_path / cache), interpreter.SETTING: "always"}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=os.environ | more, stderr=stderr, check=True).stderr

    assert run("piped", subprocess.PIPE) == b""
    screen, terminal = os.openpty()
    run("shown", terminal), run("shown", terminal)  # The second finds the cache filled.
    assert os.read(screen, 4096).count(b"compiling") == 1
    os.close(screen), os.close(terminal)
