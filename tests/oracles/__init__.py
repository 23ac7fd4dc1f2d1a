"""The table of metrics and their independent oracles. Each module here lists `SUBJECTS`."""

import importlib
import pkgutil

SUBJECTS = [
    subject
    for module in pkgutil.iter_modules(__path__)
    for subject in getattr(importlib.import_module(f"{__name__}.{module.name}"), "SUBJECTS", [])
]
