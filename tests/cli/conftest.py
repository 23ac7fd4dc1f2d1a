import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from streammetrics.cli.commands import run

ROOT = Path(__file__).parents[2]
HURRIED = """
import gc
gc.disable()
from streammetrics.cli import checkpoints, display, main
from streammetrics.sources import files, reading
files.BLOCK, reading.SMALL = {}, 0
checkpoints._LEAST_SECONDS = display._RESULT_SECONDS = 0.01
main()
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""
    return lambda command: Outcome(run(shlex.split(command)), *capsys.readouterr())


@pytest.fixture
def start():
    """Start a command in a process of its own, which is killed after the test.

    With a `block` size, it reads, saves and shows its results in small and quick steps.
    """
    started = []

    def start(command, block=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        program = ["-c", HURRIED.format(block)] if block else ["-m", "streammetrics"]
        arguments = [sys.executable, *program, *shlex.split(command)]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
        started.append(subprocess.Popen(arguments, env=environment, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
