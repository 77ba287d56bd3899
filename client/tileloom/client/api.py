"""The names that `tileloom.client` offers."""

from tileloom.client.clients import AsyncClient, Client
from tileloom.client.evaluation import Example
from tileloom.client.report.result import Report
from tileloom.client.results import Classification, Features, ModelInfo, Segmentation
from tileloom.wire.errors import (
    DeadlineExceeded,
    InvalidInput,
    InvalidSettings,
    LimitExceeded,
    ModelFailure,
    NotFound,
    Overloaded,
    TileloomError,
    Unauthenticated,
    Unavailable,
)
from tileloom.wire.geometry import Geometry, SpatialImage
from tileloom.wire.settings import CrossValidation, FeatureSettings, HeadSettings

__all__ = [
    "AsyncClient",
    "Classification",
    "Client",
    "CrossValidation",
    "DeadlineExceeded",
    "Example",
    "FeatureSettings",
    "Features",
    "Geometry",
    "HeadSettings",
    "InvalidInput",
    "InvalidSettings",
    "LimitExceeded",
    "ModelFailure",
    "ModelInfo",
    "NotFound",
    "Overloaded",
    "Report",
    "Segmentation",
    "SpatialImage",
    "TileloomError",
    "Unauthenticated",
    "Unavailable",
]
