import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and so would the processes that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Small input would otherwise run in Python, which tests/kernels/test_interpreter.py covers.
os.environ.setdefault("STREAMMETRICS_COMPILE", "always")

ROOT = Path(__file__).parent.parent


def pytest_ignore_collect(collection_path):
    """Helpers are not searched for doctests, since some import an extra."""
    is_helper = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    return (is_helper and collection_path.is_relative_to(ROOT / "tests")) or None


def pytest_terminal_summary(terminalreporter, config):
    """List the skipped tests, for `pytest @.pytest_cache/d/skipped/tests` once extras are there."""
    names = (report.nodeid + "\n" for report in terminalreporter.stats.get("skipped", ()))
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        (config.cache.mkdir("skipped") / "tests").write_text("".join(dict.fromkeys(names)))


@pytest.fixture(scope="session")
def shared():
    """The folder of public prediction files and sample logs, which the project does not hold."""
    if not (folder := os.environ.get("STREAMMETRICS_SHARED")):
        pytest.skip("STREAMMETRICS_SHARED does not name the folder of public test files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def python():
    """Run Python in a fresh process with these arguments, and return what it prints."""

    def run(*arguments, **environment):
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
        done = subprocess.run(
            [sys.executable, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
