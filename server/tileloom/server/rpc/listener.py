"""The gRPC server around the servicers, from start to drain."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tileloom.server.registry import Registry
from tileloom.server.rpc.access import Access, TokenGuard
from tileloom.server.rpc.open_inference import OpenInferenceServicer
from tileloom.server.rpc.servicer import VisionServicer
from tileloom.server.scheduling.engine import Engine
from tileloom.v1 import vision_pb2, vision_pb2_grpc
from tileloom.wire.errors import Unavailable
from tileloom.wire.settings import LARGEST_MESSAGE

_SERVICE = vision_pb2.DESCRIPTOR.services_by_name["VisionService"].full_name


@asynccontextmanager
async def listening(
    engine: Engine, registry: Registry, address: str, access: Access, drain_seconds: float
) -> AsyncIterator[str]:
    """Serve within the block. Gives the address, with the real port in place of 0."""
    server = grpc.aio.server(
        interceptors=[TokenGuard(access.token, engine.metrics)] if access.token else None,
        options=[
            ("grpc.so_reuseport", 0),  # Or a second server would share a busy port in silence.
            ("grpc.max_receive_message_length", min(engine.limits.bytes, LARGEST_MESSAGE)),
            ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.keepalive_time_ms", 60_000),
            # Clients look for new replicas only when they reconnect. Calls in flight are not cut short.
            ("grpc.max_connection_age_ms", 300_000),
        ],
    )
    vision_pb2_grpc.add_VisionServiceServicer_to_server(VisionServicer(engine, registry), server)
    server.add_generic_rpc_handlers([OpenInferenceServicer(engine, registry).handler()])
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    credentials = access.credentials()
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(
            f"cannot listen on {address}: the port is in use or the address is not this machine's"
        ) from None
    await server.start()
    try:
        yield address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(drain_seconds)
