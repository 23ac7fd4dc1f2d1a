"""What goes to standard error, and the exit statuses."""

import sys
from contextlib import suppress

from streammetrics.errors import message_of
from streammetrics.report.escaping import printable

FAILED_CHECK, BAD_INPUT, INTERRUPTED = 1, 2, 130


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    return message_of(error).flags


class UsageError(ValueError):
    """Its message already speaks of flags."""


def say(message: str) -> None:
    """Write one line, in which nothing can control the terminal."""
    with suppress(OSError):
        print(f"streammetrics: {printable(message)}", file=sys.stderr, flush=True)
