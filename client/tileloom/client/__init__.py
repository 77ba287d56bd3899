"""The Python client of a tileloom server."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tileloom.client.api import *  # noqa: F403
else:
    # The CLI lives in this package, and `tileloom --help` should not wait for gRPC and NumPy.
    def __getattr__(name: str) -> Any:
        if name != "__all__" and not name[0].isupper():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("tileloom.client.api"), name)
