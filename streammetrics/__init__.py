"""scikit-learn's metrics over streams: update by batch, merge across workers, compute."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from streammetrics.api import *
else:

    def __getattr__(name: str) -> Any:
        # Loading numba takes most of a second, which `streammetrics --help` should not wait for.
        if name == "__all__" or not name.startswith("_"):
            api = vars(importlib.import_module("streammetrics.api"))
            public = {key: value for key, value in api.items() if callable(value)}
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module 'streammetrics' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
