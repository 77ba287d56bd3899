"""The names that `tileloom.client` offers."""

from tileloom.client.clients import AsyncClient, Client
from tileloom.client.evaluation import Example
from tileloom.client.results import Classification, Features, ModelInfo, Report, Segmentation
from tileloom.wire.errors import (
    DeadlineExceeded,
    InvalidInput,
    InvalidSettings,
    LimitExceeded,
    ModelFailure,
    NotFound,
    TileloomError,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "Classification",
    "Client",
    "DeadlineExceeded",
    "Example",
    "Features",
    "InvalidInput",
    "InvalidSettings",
    "LimitExceeded",
    "ModelFailure",
    "ModelInfo",
    "NotFound",
    "Report",
    "Segmentation",
    "TileloomError",
    "Unavailable",
]
