"""Keep a change of state whole across Ctrl-C, threads and forks."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in 10 us of enum lookups.
import os
import threading
import weakref
from typing import Any


class Uninterrupted:
    """A block that finishes before Ctrl-C takes effect."""

    def __enter__(self) -> None:
        self.caught: tuple[Any, ...] = ()
        self.handler = _signal.getsignal(_signal.SIGINT)
        if callable(self.handler) and threading.current_thread() is threading.main_thread():
            _signal.signal(_signal.SIGINT, self._catch)
        else:
            self.handler = None

    def _catch(self, *signal_and_frame: Any) -> None:
        self.caught = signal_and_frame

    def __exit__(self, *error: object) -> None:
        if self.handler is not None:
            _signal.signal(_signal.SIGINT, self.handler)
            if self.caught:
                self.handler(*self.caught)


class Changes(Uninterrupted):
    """The changes of one state, which cannot be undone. After one fails, the state is refused."""

    failure: str | None = None

    def require_whole(self) -> None:
        if self.failure:
            raise RuntimeError(
                f"a {self.failure} stopped an earlier change halfway, so this accumulator lacks "
                "some of its rows; reset() it, or load a saved state"
            )

    def __exit__(self, *error: Any) -> None:
        if error[0] is not None:
            self.failure = error[0].__name__
        super().__exit__(*error)


_locks: "weakref.WeakValueDictionary[int, threading.RLock]" = weakref.WeakValueDictionary()
_held = threading.local()
_registry = threading.RLock()


def new_lock() -> "threading.RLock":
    """A lock that a fork waits for, so that no child inherits half an update."""
    lock = threading.RLock()
    with _registry:
        _locks[id(lock)] = lock
    return lock


def _before_fork() -> None:
    # In the order that `State.merge` takes them. The registry comes last: holders make new locks.
    with _registry:
        locks = sorted(_locks.items())
    _held.locks = []
    for _, lock in locks:
        lock.acquire()
        _held.locks.append(lock)
    _registry.acquire()
    _held.locks.append(_registry)


def _after_fork() -> None:
    while _held.locks:
        _held.locks.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
