"""Standard output. rich is loaded only for a table."""

import sys
from collections.abc import Callable
from typing import Any

_UNLIMITED = 200


def print_text(text: str) -> None:
    try:
        encoding = sys.stdout.encoding
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        # Not an OSError: click would take a closed pipe for a reason to exit with 1, in silence.
        raise ValueError(f"cannot write the output: {error.strerror}") from error


def print_rich(renderable: Callable[[int], Any]) -> None:
    """Print what `renderable` makes for the width of standard output."""
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED)
    lines = console.render_lines(renderable(console.width), pad=False)
    styled = console.is_terminal and not console.no_color and not console.is_dumb_terminal
    text = (
        "".join(x.style.render(x.text) if styled and x.style else x.text for x in line).rstrip()
        for line in lines
    )
    print_text("".join(f"{line}\n" for line in text))
