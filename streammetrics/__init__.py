"""scikit-learn's metrics over streams: update by batch, merge across workers, compute."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from streammetrics.api import *
else:

    def __getattr__(name: str) -> Any:
        # Loading numba takes most of a second, which `streammetrics --help` should not wait for.
        remedy = ""
        if name == "__all__" or not name.startswith("_"):
            collects = gc.isenabled()
            gc.disable()  # Importing makes many objects and no garbage; this saves a sixth.
            try:
                api = vars(importlib.import_module("streammetrics.api"))
            finally:
                if collects:
                    gc.enable()
            public = {key: value for key, value in api.items() if callable(value)}
            globals().update(public, __all__=sorted(public))
            remedy = importlib.import_module("streammetrics.core.mistakes").counterpart(
                name, public
            )
        if name not in globals():
            raise AttributeError(f"module 'streammetrics' has no attribute {name!r}{remedy}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
