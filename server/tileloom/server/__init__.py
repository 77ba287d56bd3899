"""The tileloom server."""

from tileloom.server.limits import Limits
from tileloom.server.models.folder import update_manifest
from tileloom.server.running import ServerSettings, embedded, in_background, serve

__all__ = ["Limits", "ServerSettings", "embedded", "in_background", "serve", "update_manifest"]
