"""A contest runs us and our peers on the same data. `conftest.py` prints the table."""

import ctypes
import functools
import gc
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

OURS = "streammetrics"


@dataclass(eq=False)
class Contest:
    """Functions of what `data()` returns, whose results must agree to `rtol`.

    That is None only where a peer is a yardstick, such as a dot product or an import. Contenders
    that are whole processes compare their own output. `then` brings a result to a common form.

    `target` is the least ratio of the fastest peer's time to ours. `per` divides the times, for
    example by the number of updates. Contests of one name stand in one line, each in its `column`.
    """

    name: str
    target: float
    data: Callable
    ours: Callable
    peers: dict[str, Callable]
    per: int = 1
    rtol: float | None = 1e-3
    seconds: float = 1.5
    column: str = ""
    results: dict = field(default_factory=dict)


@dataclass
class Process:
    """What a contender returns if it ran a process of its own."""

    output: str
    peak: int


def _status(field, process="self"):
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def run_process(*command, **options):
    """Run a command to its end, watching its peak resident memory."""
    # An installed package has its bytecode.
    env = {
        k: x for k, x in options.pop("env", os.environ).items() if k != "PYTHONDONTWRITEBYTECODE"
    }
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=env, **options
    ) as process:
        peak = 0
        while True:
            peak = max(peak, _status("VmHWM", process.pid))
            try:
                output = process.communicate(timeout=0.02)[0]
                break
            except subprocess.TimeoutExpired:
                continue
    assert process.returncode == 0, command
    return Process(output, peak)


def with_peak(function, data):
    """A call's result, its seconds, and how far it raised resident memory (on Linux)."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status("VmRSS"), time.perf_counter()
    result = function(data)
    seconds, peak = time.perf_counter() - start, max(0, _status("VmHWM") - before)
    return result, seconds, result.peak if isinstance(result, Process) else peak


def then(function, convert):
    """A contender whose result is compared as `convert(result, data)`, which is not timed."""

    @functools.wraps(function)
    def run(data):
        return function(data)

    run.convert = convert
    return run


def numbers(result):
    """All the numbers of a result, in order."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return np.concatenate([numbers(part) for part in result])
    return np.ravel(result.toarray() if hasattr(result, "toarray") else np.asarray(result, float))


def _label(who, function):
    """The peer, and which of its functions was raced. † marks one that gets all rows at once."""
    name, whole = getattr(function, "label", None), not getattr(function, "takes_batches", True)
    return who + f" `{name}`" * bool(name and who != OURS) + "†" * whole


_loaded = {}


def contests(*listed):
    """The pytest function that runs these contests, one benchmark for each contender."""
    entries = [(contest, who) for contest in listed for who in (OURS, *contest.peers)]
    ids = [re.sub(r"\W+", "_", f"{c.name} {c.column} {who}".replace(",", "")) for c, who in entries]

    @pytest.mark.parametrize(("contest", "who"), entries, ids=ids)
    def test(benchmark, record_property, contest, who):
        if contest.data not in _loaded:
            _loaded.clear()
            _loaded[contest.data] = contest.data()
        data, function = _loaded[contest.data], contest.peers.get(who, contest.ours)
        if who == OURS:
            with pytest.MonkeyPatch.context() as patch:  # The first run has contests of its own.
                patch.setenv("STREAMMETRICS_COMPILE", "always")
                function(data)
        result, seconds, peak = with_peak(function, data)
        time.sleep(0.02)  # Lets the last contender's threads stop spinning.
        rounds = max(1, min(25, round(contest.seconds / seconds / 2)))
        benchmark.group = f"{contest.name} {contest.column}"
        benchmark.pedantic(function, (data,), rounds=2 * rounds)
        median = np.median([seconds, *benchmark.stats["data"]]) / contest.per
        entry = contest.name, contest.column, contest.target, _label(who, function), median, peak
        record_property("contest", entry)
        if contest.rtol is not None and not isinstance(result, Process):
            found = numbers(getattr(function, "convert", lambda x, _: x)(result, data))
            expected = contest.results.setdefault("first", found)
            slack = contest.rtol * np.abs(expected).max() / 100  # For entries next to 0.
            np.testing.assert_allclose(found, expected, contest.rtol, slack, equal_nan=False)

    return test
