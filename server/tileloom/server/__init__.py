"""The tileloom server."""

from tileloom.server.limits import Limits
from tileloom.server.models.folder import update_manifest
from tileloom.server.monitoring.logs import log_as_json
from tileloom.server.rpc.access import Access
from tileloom.server.running import ServerSettings, embedded, in_background, serve

__all__ = ["Access", "Limits", "ServerSettings", "embedded", "in_background", "log_as_json", "serve", "update_manifest"]
