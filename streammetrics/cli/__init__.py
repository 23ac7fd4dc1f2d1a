"""The command line. Only running a command loads the rest of the package."""

from streammetrics.cli.commands import main

__all__ = ["main"]
