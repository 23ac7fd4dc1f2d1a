"""Tell a person at a terminal, once, that a long wait is for the compiler."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace

_process = SimpleNamespace(patience=1.0)  # In seconds, over all kernels.
_told = threading.Lock()


def _tell() -> None:
    if not _told.acquire(blocking=False):
        return
    with suppress(OSError, ValueError):
        message = "streammetrics: compiling for this kind of input; later runs reuse the code"
        print(message, file=sys.stderr, flush=True)


@contextmanager
def compiling() -> Iterator[None]:
    """Around the compilation of a kernel, under the compiler's lock."""
    deadline = time.monotonic() + _process.patience
    timer = threading.Timer(max(_process.patience, 0), _tell)
    with suppress(AttributeError, ValueError, RuntimeError):  # No stream or thread is to be had.
        if not _told.locked() and sys.stderr.isatty():
            timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        _process.patience = deadline - time.monotonic()
