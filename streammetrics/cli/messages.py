"""What goes to standard error, and the exit statuses."""

import re
import sys
from contextlib import suppress

from streammetrics.report.escaping import printable
from streammetrics.roles import ROLE_FLAGS

FAILED_CHECK, BAD_INPUT, INTERRUPTED = 1, 2, 130

_OWN_FLAGS = (
    "pos_label|labels|average|threshold|encoding|text_labels|keep|separator|no_header|row_names"
    "|tz|time_format|decimal|backslash_escapes|totals|repeated_headers|json_layout"
)
_WORDING = [
    (r"\b(y_true|y_pred|y_score|y_logit|sample_weight)\b=?", lambda m: ROLE_FLAGS[m[1]]),
    (rf'\b({_OWN_FLAGS})=(?:"([\w%.,-]+)"|True)?', lambda m: _flag(m[1], m[2])),
    (r"\bheader_line=(\d*)", lambda m: _flag("header_line", m[1])),
    (r"\bset day_first to say which", "give --day-first or --month-first"),
    (r"\bday_first=(True|False)", lambda m: "--day-first" if m[1] == "True" else "--month-first"),
    (r'\bsize=?(?:"(\w+)")?(?= must| takes|$)', lambda m: _flag("window", m[1])),
    (r"must sum to 1; ", "must sum to 1; give a second model with --against, and "),
    (r"\bset ignore_index\b", "use --set ignore_index=LABEL"),
]
_QUOTED = re.compile(r"((?<!\w)'(?:[^'\\]|\\.)*')")


def _flag(option: str, value: str | None) -> str:
    return f"--{option.replace('_', '-')}" + (f" {value}" if value else "")


def in_flags(message: str) -> str:
    """A message of the library, with flags in place of its keywords. Quoted data is left alone."""
    parts = _QUOTED.split(message)
    for pattern, replacement in _WORDING:
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]  # type: ignore[call-overload]
    return re.sub(r"(--(?:pos-label|labels|threshold))(?=['\[\d])", r"\1 ", "".join(parts))


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, UsageError):
        return str(error)
    file, separator, rest = str(error).partition(": ")
    return (
        file + separator + in_flags(rest) if " " not in file.split(",")[0] else in_flags(str(error))
    )


class UsageError(ValueError):
    """Its message already speaks of flags."""


def say(message: str) -> None:
    """Write one line, in which nothing can control the terminal."""
    with suppress(OSError):
        print(f"streammetrics: {printable(message)}", file=sys.stderr, flush=True)
