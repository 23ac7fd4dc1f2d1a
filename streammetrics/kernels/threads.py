"""Run a serial kernel over fixed chunks of rows on several threads.

Chunk boundaries depend on the input alone and each chunk has its own output, so results do not
depend on the number of threads. numba's `parallel=True` is not used: by threading layer, it aborts
under concurrent callers or kills forked children.
"""

import operator
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel
from streammetrics.kernels.intrinsics import borrow, fetch_add

CHUNK = 1 << 16
_MOST_CHUNKS = 64
_NEXT, _DONE, _CHUNKS, _ROWS = range(4)
_SPINS = 20_000  # Some 0.1 ms: waking a sleeping thread would cost as much as a chunk.


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, min(cores or 1, int(limit) if limit.isdigit() else _MOST_CHUNKS))


class _Pool:
    """Threads that join in on a job if they wake in time. The caller never waits for a start."""

    def __init__(self) -> None:
        self.size = _default_threads()
        self.forget_threads()

    def forget_threads(self) -> None:
        self.jobs: SimpleQueue[list[Callable[[], object]]] = SimpleQueue()
        self.started = 0

    def offer(self, job: list[Callable[[], object]], helpers: int) -> None:
        while self.started < helpers:
            self.started += 1
            threading.Thread(target=self._serve, name="streammetrics", daemon=True).start()
        for _ in range(helpers):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            any(work() for work in self.jobs.get()[:1])


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def set_num_threads(threads: int) -> None:
    """Limit the threads that one large update uses, the calling thread included."""
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    _pool.size = threads


def get_num_threads() -> int:
    """The thread limit: by default the CPU affinity, or `OMP_NUM_THREADS` if that is lower."""
    return _pool.size


def chunks_for(work: int, output: int = 0) -> int:
    """How many chunks suit `work` values, when each chunk fills a table of `output` values."""
    chunks = min(work // max(CHUNK, 6 * output), _MOST_CHUNKS)
    return max(1, chunks & ~1)


def threaded(body: Callable[..., None], *sources: Callable[..., Any]) -> Callable[..., None]:
    """Turn `body(chunk, start, stop, *args)` into `run(rows, chunks, *args)`."""
    compiled = helper(body)

    def drain(work: Array, spins: int, *args: Any) -> bool:
        chunks, rows = work[_CHUNKS], work[_ROWS]
        chunk = fetch_add(work, _NEXT, 1)
        while chunk < chunks:
            compiled(chunk, rows * chunk // chunks, rows * (chunk + 1) // chunks, *borrow(args))
            fetch_add(work, _DONE, 1)
            chunk = fetch_add(work, _NEXT, 1)
        while spins and fetch_add(work, _DONE, 0) < chunks:
            spins -= 1
        return spins > 0

    # Cached code is linked by name, so each instance needs its own.
    drain.__qualname__ = f"{body.__module__}.{body.__qualname__}"
    drain = kernel(drain, sources=(body, *sources))

    def run(rows: int, chunks: int, *args: Any) -> None:
        work = np.array((0, 0, chunks, rows), np.int64)
        helpers = min(chunks, _pool.size) - 1
        if not helpers:
            drain(work, 0, *args)
            return
        errors: list[Exception] = []

        def join_in() -> None:
            try:
                drain(work, 0, *args)
            except Exception as error:
                errors.append(error)

        job: list[Callable[[], object]] = [join_in]
        _pool.offer(job, helpers)
        try:
            while not drain(work, _SPINS, *args):
                if errors:
                    raise errors[0]
                time.sleep(0)
        finally:
            job.clear()

    return run
