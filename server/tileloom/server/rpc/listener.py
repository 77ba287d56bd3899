"""The gRPC server around the servicers, from start to drain."""

import asyncio
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tileloom.server.registry import Registry
from tileloom.server.rpc import open_inference
from tileloom.server.rpc.access import Access, TokenGuard
from tileloom.server.rpc.servicer import VisionServicer
from tileloom.server.rpc.uploads import Uploads, largest_request
from tileloom.server.scheduling.engine import Engine
from tileloom.v1 import vision_pb2
from tileloom.wire.errors import Unavailable
from tileloom.wire.settings import LARGEST_MESSAGE

_SERVICE = vision_pb2.DESCRIPTOR.services_by_name["VisionService"].full_name
_FLUSH_SECONDS = 0.1


class _Health(health.aio.HealthServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.draining = asyncio.Event()

    async def Watch(self, request: Any, context: Any) -> None:
        """Ends after the news of a drain, which would otherwise wait for it to the last second."""
        watching = asyncio.ensure_future(super().Watch(request, context))
        try:
            await self.draining.wait()
            await asyncio.sleep(_FLUSH_SECONDS)
        finally:
            watching.cancel()


class Listener:
    def __init__(self, engine: Engine, registry: Registry, address: str, access: Access, shared: bool) -> None:
        """Binds the address. `self.address` has the real port in place of 0."""
        self._health = _Health()
        self._server = server = grpc.aio.server(
            interceptors=[TokenGuard(access.token, engine.metrics)] if access.token else None,
            options=[
                ("grpc.so_reuseport", int(shared)),  # On by default, which hides that a port is in use.
                ("grpc.max_receive_message_length", min(largest_request(engine.limits), LARGEST_MESSAGE)),
                ("grpc.enable_channelz", 0),  # Nothing serves its counts.
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.keepalive_time_ms", 60_000),
                # Clients look for new replicas only when they reconnect. Calls in flight are not cut short.
                ("grpc.max_connection_age_ms", 300_000),
            ],
        )
        uploads = Uploads(engine.admission, engine.limits)
        for name, kind in ((_SERVICE, VisionServicer), (open_inference.SERVICE, open_inference.OpenInferenceServicer)):
            handlers = kind(engine, registry, uploads).handlers()
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        # Each method that is "registered" as well as generic slows the accepting of every call.
        generic = SimpleNamespace(
            add_generic_rpc_handlers=server.add_generic_rpc_handlers, add_registered_method_handlers=lambda *_: None
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, generic)
        reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], generic)
        credentials = access.credentials()
        try:
            port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        except RuntimeError:
            cause = "the port is in use or the address is not this machine's"
            raise Unavailable(f"cannot listen on {address}: {cause}") from None
        self.address = address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"

    async def start(self) -> None:
        await self.set_serving(True)
        await self._server.start()

    async def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", _SERVICE):
            await self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def drain(self, seconds: float) -> None:
        """Take no more calls, and let those in flight finish."""
        await self._health.enter_graceful_shutdown()
        self._health.draining.set()
        await self._server.stop(seconds)
