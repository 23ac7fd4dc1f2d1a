"""Checkpoints, live logs, signals, pipes and terminals."""

import gzip
import json
import os
import pty
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.sources import text

MEAN = "--values x --metrics mean --format json"
RESUME = f"replay log {MEAN} --checkpoint saved"


def append(data, name="log"):
    with Path(name).open("ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def result(found):
    return found["rows"], found["metrics"]["mean"]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def saved_rows():
    return sm.load("saved").rows if Path("saved").exists() else 0


def running(process, rows):
    """The first running result with so many rows."""
    while (found := json.loads(process.stdout.readline()))["rows"] < rows:
        pass
    assert found["partial"]
    return result(found)


@pytest.mark.parametrize("packed", [bytes, lambda data: gzip.compress(data, 1)])
def test_every_row_counts_once_after_kills(cli, start, packed):
    rounds, rows = 24, 100_000
    for i in range(rounds):
        append(packed(b"x\n" * (i == 0) + b"%d\n" % i * rows))
    killed = []
    for pause in (0, 0.01, 0.03):
        before, process = saved_rows(), start(RESUME, block=256)
        until(lambda: saved_rows() > before or process.poll() is not None)  # noqa: B023
        time.sleep(pause)
        process.kill()
        process.wait()
        killed.append(saved_rows())
    assert 0 < killed[0] < killed[1] < killed[2] < rounds * rows
    assert result(cli(RESUME).json) == (rounds * rows, (rounds - 1) / 2)


def test_a_grown_file_and_a_half_written_line(cli):
    append("x\n1\n2")
    assert result(cli(RESUME).json) == (2, 1.5)
    append("0\n6\n")
    assert result(cli(RESUME).json) == result(cli(RESUME).json) == (3, 9)
    append("bad\n")
    assert "line 5" in cli(RESUME).error
    assert result(cli("show saved --format json").json) == (3, 9)


def test_of_a_large_grown_file_only_the_ends_and_the_new_rows_are_read(cli, monkeypatch):
    monkeypatch.setattr(text, "CHECKED_WHOLE", 0)
    half = "1\n" * 100_000
    append(f"x\n{half}1\n{half}")
    cli(RESUME)
    Path("log").write_text(f"x\n{half}?\n{half}1\n")
    assert result(cli(RESUME).json) == (200_002, 1)


@pytest.mark.parametrize("changed", ["x\n1\n4\n", "x\n1\n", "", "x\n2\n3\n5\n"])
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_changed_file_is_refused(cli, packed, changed):
    append(packed(b"x\n1\n3\n"))
    cli(RESUME)
    Path("log").write_bytes(packed(changed.encode()))
    assert "has changed since the checkpoint" in cli(RESUME).error
    assert saved_rows() == 2


def test_a_folder_gains_files_and_options_stay(cli):
    Path("log").mkdir()
    pd.DataFrame({"x": [1, 3]}).to_parquet("log/b.parquet")
    cli(RESUME)
    append('{"x": 8}\n', "log/a.jsonl")
    assert result(cli(RESUME).json) == (3, 4)
    assert "--metrics was mean and is now mean,std" in cli(f"{RESUME} --metrics std").error
    pd.DataFrame({"x": [3, 1]}).to_parquet("log/b.parquet")
    assert "has changed" in cli(RESUME).error
    Path("log/b.parquet").unlink()
    assert result(cli(RESUME).json) == (3, 4)
    append("x\n1\n", "other")
    assert "no longer among the files" in cli(RESUME.replace("log", "other")).error


def test_following_through_rotation_and_truncation(start):
    append("x\n1\n2")
    process = start(f"replay log {MEAN} --follow --save state", block=256)
    assert running(process, 1) == (1, 1)
    append("1\n")
    assert running(process, 2) == (2, 11)
    Path("log").rename("old")
    append("8\n", "old")
    append("y,x\n0,10\n")
    assert running(process, 4) == (4, 10)
    Path("log.1").write_bytes(Path("log").read_bytes())
    Path("log").write_text("0,20\n0,10\n0,20\n")
    assert running(process, 7) == (7, 90 / 7)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert (process.returncode, err, json.loads(out)["partial"]) == (0, "", True)
    assert sm.load("state").rows == 7


def test_a_log_that_was_rotated_after_a_kill(start):
    append('{"x": 1}\n{"x"')
    process = start(f"{RESUME} --follow", block=256)
    until(saved_rows)
    process.kill()
    append(": 2}\n")
    Path("log").rename("log.1")
    append('{"x": 6}\n')
    assert running(start(f"{RESUME} --follow", block=256), 3) == (3, 3)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_standard_input(start, packed):
    process = start(f"replay - {MEAN}", stdin=subprocess.PIPE, text=False)
    assert result(json.loads(process.communicate(packed(b"x\n1\n2\n"))[0])) == (2, 1.5)


def test_progress_on_a_terminal_and_an_interrupted_run(start):
    screen, terminal = pty.openpty()
    process = start(f"replay - {MEAN} --save state", stdin=subprocess.PIPE, stderr=terminal)
    process.stdin.write("x\n" + "1\n" * 20_000)
    process.stdin.flush()
    shown = b""
    while b"20,000 rows" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    found = json.loads(process.stdout.read())
    assert (process.wait(), result(found), found["partial"]) == (130, (20_000, 1), True)
    assert not Path("state").exists()
    for descriptor in (screen, terminal):
        with suppress(OSError):
            os.close(descriptor)


def test_a_closed_pipe(start):
    append("x\n1\n")
    process = start("replay log --values x")
    process.stdout.close()
    assert process.wait() == 2
    assert process.stderr.read() == "streammetrics: error: cannot write the output: Broken pipe\n"


def test_a_failed_write_leaves_the_old_state(cli, start):
    append("x\n1\n")
    cli(f"replay log {MEAN} --save saved")
    process = start(
        f"replay log log {MEAN} --save saved",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert process.communicate()[1] == "streammetrics: error: saved: File too large\n"
    assert (process.returncode, saved_rows(), len(list(Path().iterdir()))) == (2, 1, 2)


def test_help_loads_no_numba(python):
    script = (
        "import sys; from streammetrics.cli.commands import run\n"
        "run(['--help']), run(['replay', '--help'])\n"
        "print({'numba', 'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert python("-c", script).endswith("set()\n")
