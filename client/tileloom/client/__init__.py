"""The Python client of a tileloom server."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tileloom.client.api import *  # noqa: F403
    from tileloom.client.comparison.result import Comparison as Comparison
    from tileloom.client.comparison.result import compare as compare
    from tileloom.client.scoring import score as score
else:
    # The CLI lives in this package, and `tileloom --help` should not wait for gRPC and NumPy.
    _MODULES = {"Comparison": "comparison.result", "compare": "comparison.result", "score": "scoring"}

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [*importlib.import_module("tileloom.client.api").__all__, *_MODULES]
        if name not in _MODULES and not name[0].isupper():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"tileloom.client.{_MODULES.get(name, 'api')}"), name)
