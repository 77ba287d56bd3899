"""The tileloom server."""

from tileloom.core.limits import Limits
from tileloom.core.model.folder import update_manifest
from tileloom.server.app import ServerSettings, embedded, in_background, serve
from tileloom.server.monitoring.logs import log_as_json
from tileloom.server.rpc.access import Access
from tileloom.server.runtime.discovery import has_gpu
from tileloom.server.runtime.system import describe_system
from tileloom.server.workers import serve_workers

__all__ = [
    "Access",
    "Limits",
    "ServerSettings",
    "describe_system",
    "embedded",
    "has_gpu",
    "in_background",
    "log_as_json",
    "serve",
    "serve_workers",
    "update_manifest",
]
