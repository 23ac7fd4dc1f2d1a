"""The modules that --import names, which define metrics of their own."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from streammetrics.cli import catalogue
from streammetrics.cli.messages import UsageError


def import_metrics(names: Sequence[str]) -> list[ModuleType]:
    """Add the modules' metrics to the catalogue, and give all that came from the working folder.

    That folder is searched only meanwhile, so that no later import runs a file that lies there.
    """
    catalogue.add_own([])
    if not names:
        return []
    folder, before = str(Path.cwd()), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        catalogue.add_own([_imported(name) for name in names])
    finally:
        sys.path.remove(folder)
    new = [sys.modules[name] for name in sys.modules.keys() - before if "." not in name]
    return [
        x
        for x in new
        if (spec := PathFinder.find_spec(x.__name__, [folder]))
        and spec.origin == getattr(x, "__file__", None)
    ]


def _imported(name: str) -> ModuleType:
    if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
        raise UsageError(f"--import takes a module's name, as in mine for mine.py, not {name!r}")
    try:
        return importlib.import_module(name)
    except Exception as error:  # Any other exit status would read as a failed check.
        raise UsageError(f"--import {name}: {type(error).__name__}: {error}") from error
