"""The process that starts an engine, and runs the tests that it is sent.

It is a process of its own so that it can live in a network namespace that has only loopback.
"""

import os
import shutil
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
PACKAGES = {"dask": "distributed", "spark": "pyspark", "ray": "ray"}
SECONDS = 600


def can_isolate():
    found = shutil.which("unshare")
    return found and not subprocess.run([*ISOLATED, "true"], capture_output=True).returncode


def java_is_there():
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and f"{home}/bin")
    return java and not subprocess.run([java, "-version"], capture_output=True).returncode


@contextmanager
def hosted(name, folder, **environment):
    """Gives `call(function, **arguments)`, which runs `function(engine, **arguments)` there."""
    if not find_spec(PACKAGES[name]):
        pytest.skip(f"{PACKAGES[name]} is not installed; it comes with the [{name}] extra")
    if name == "spark" and not java_is_there():
        pytest.skip("Spark needs Java 17 or later, and there is no Java here")
    isolated = can_isolate()
    if name == "ray" and not isolated:
        pytest.skip("Ray probes outside addresses, and no network namespace can be made here")
    ours, theirs = Pipe()
    command = [sys.executable, "-m", "tests.engines.host", name, str(folder), str(theirs.fileno())]
    process = subprocess.Popen(
        [*ISOLATED, *command] if isolated else command,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        cwd=folder,
        pass_fds=[theirs.fileno()],
        start_new_session=True,
    )
    theirs.close()

    def call(function, **arguments):
        ours.send((function.__module__, function.__name__, arguments))
        if not ours.poll(SECONDS):
            os.killpg(process.pid, signal.SIGKILL)
        failure, result = ours.recv()
        if failure:
            pytest.fail(failure, pytrace=False)
        return result

    try:
        yield call
    finally:
        ours.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def serve(name, folder, descriptor):
    os.set_inheritable(int(descriptor), False)
    connection = Connection(int(descriptor))
    start = getattr(import_module("tests.engines.clusters"), name.title())
    with start(Path(folder)) as engine, suppress(EOFError):
        while True:
            module, function, arguments = connection.recv()
            try:
                reply = None, getattr(import_module(module), function)(engine, **arguments)
            except (Exception, pytest.fail.Exception):
                reply = traceback.format_exc(), None
            connection.send(reply)


if __name__ == "__main__":
    serve(*sys.argv[1:])
