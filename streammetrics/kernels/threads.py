"""Run a serial kernel over fixed chunks of rows on several threads.

Chunk boundaries depend on the input alone and each chunk has its own output, so results do not
depend on the number of threads. numba's `parallel=True` is not used: by threading layer, it aborts
under concurrent callers or kills forked children.

The caller posts a job on a board, as the addresses of its code and its arguments. Helpers take
chunks from there without the GIL, and watch the board a little longer before they sleep: waking a
thread, or handing it the GIL, costs as much as a chunk.
"""

import functools
import operator
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
from numba import types

from streammetrics.kernels.compile import Array, helper, kernel_with
from streammetrics.kernels.cores import usable_cores
from streammetrics.kernels.internals import borrow, invoke, package
from streammetrics.kernels.interpreter import Interpreter
from streammetrics.kernels.intrinsics import exchange, fetch_add, peek

CHUNK = 1 << 16
_MOST_CHUNKS = 64
_LEFT, _NEXT, _DONE, _FAILED, _CODE, _ARGUMENTS, _ROWS, _CHUNKS, _HELPERS, _OWNERS = range(10)
_LOOKS = 500_000  # Some 0.2 ms.
_yield = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)


@helper
def _take_chunks(board: Array, rank: int) -> bool:
    """Work until no chunk is left. A job stays on the board until all taken chunks are done.

    The caller takes chunks from the front and helpers from the back, so that each stays in its own
    stretch of memory.
    """
    taken = 0
    while peek(board, _LEFT) > 0 and rank <= board[_HELPERS]:
        if fetch_add(board, _LEFT, -1) <= 0:
            break
        rows, chunks = board[_ROWS], board[_CHUNKS]
        chunk, taken = fetch_add(board, _NEXT, -1) if rank else taken, taken + 1
        start, stop = rows * chunk // chunks, rows * (chunk + 1) // chunks
        if not invoke(board[_CODE], board[_ARGUMENTS], chunk, start, stop):
            board[_FAILED] = chunk
        fetch_add(board, _DONE, 1)
    return taken > 0


@helper
def _lead(board: Array, job: tuple[int, int], rows: int, chunks: int, helpers: int) -> int:
    """Post a job and see it done. Returns a chunk that raised an exception, or -1."""
    if not helpers or exchange(board, _OWNERS, 1):  # A concurrent caller has the helpers.
        for chunk in range(chunks):
            if not invoke(
                job[0], job[1], chunk, rows * chunk // chunks, rows * (chunk + 1) // chunks
            ):
                return chunk
        return -1
    board[_CODE], board[_ARGUMENTS] = job
    board[_ROWS], board[_CHUNKS], board[_HELPERS] = rows, chunks, helpers
    board[_NEXT], board[_DONE], board[_FAILED] = chunks - 1, 0, -1
    exchange(board, _LEFT, chunks)
    _take_chunks(board, 0)
    looks = 0
    while peek(board, _DONE) < chunks:
        looks += 1
        if looks > _LOOKS:  # A helper may be waiting for this core.
            _yield()
    failed: int = board[_FAILED]
    exchange(board, _OWNERS, 0)
    return failed


@functools.partial(kernel_with, interpreter=None)
def _watch(board: Array, rank: int, patience: int) -> None:
    looks = patience
    while looks:
        looks = patience if peek(board, _LEFT) > 0 and _take_chunks(board, rank) else looks - 1
        if not looks % 16384:  # The caller may be waiting for this core.
            _yield()


def _default_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, min(usable_cores(), int(limit) if limit.isdigit() else _MOST_CHUNKS))


class _Helper(threading.Thread):
    def __init__(self, board: Array, rank: int) -> None:
        super().__init__(name="streammetrics", daemon=True)
        self.board, self.rank, self.asleep = board, rank, True
        self.bell: SimpleQueue[None] = SimpleQueue()
        _watch(board, rank, 0)  # Compiles here, where a fork cannot catch it halfway.
        self.start()

    def run(self) -> None:
        while True:
            self.bell.get()
            _watch(self.board, self.rank, _LOOKS)
            self.asleep = True


class _Pool:
    """Threads that join in on a job if they wake in time. The caller never waits for a start."""

    def __init__(self) -> None:
        self.size = _default_threads()
        self.forget_threads()

    def forget_threads(self) -> None:
        self.board = np.zeros(_OWNERS + 1, np.int64)
        self.helpers: dict[int, _Helper] = {}

    def wake(self, count: int) -> None:
        for rank in range(1, count + 1):
            thread = self.helpers.get(rank) or self.helpers.setdefault(
                rank, _Helper(self.board, rank)
            )
            if thread.asleep:
                thread.asleep = False
                thread.bell.put(None)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def set_num_threads(threads: int) -> None:
    """Limit the threads that one large update uses, the calling thread included."""
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    _pool.size = operator.index(threads)


def get_num_threads() -> int:
    """The thread limit: by default the least of the CPU affinity, quota and `OMP_NUM_THREADS`."""
    return _pool.size


def chunks_for(work: int, output: int = 0) -> int:
    """How many chunks suit `work` values, when each chunk fills a table of `output` values."""
    chunks = min(work // max(CHUNK, 6 * output), _MOST_CHUNKS)
    return max(1, chunks & ~1)


def threaded(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(chunk, start, stop, *args)` into `run(rows, chunks, *args)`."""
    compiled = helper(body)

    def serial(rows: int, chunks: int, *args: Any) -> None:
        for chunk in range(chunks):
            compiled(chunk, rows * chunk // chunks, rows * (chunk + 1) // chunks, *args)

    @functools.partial(kernel_with, interpreter=Interpreter(serial, unused=2))
    def lead(board: Array, helpers: int, rows: int, chunks: int, *args: Any) -> None:
        failed = _lead(board, package(compiled, borrow(args)), rows, chunks, helpers)
        if failed >= 0:  # Raises the same exception here, unless it was a passing lack of memory.
            compiled(failed, rows * failed // chunks, rows * (failed + 1) // chunks, *args)
            raise MemoryError

    def run(rows: int, chunks: int, *args: Any) -> None:
        if helpers := max(0, min(chunks, _pool.size) - 1):
            _pool.wake(helpers)
        lead(_pool.board, helpers, rows, chunks, *args)

    return run
