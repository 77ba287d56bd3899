"""The gRPC server around the servicer, from start to drain."""

import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from tileloom.server.inference.engine import Engine
from tileloom.server.inference.registry import Registry
from tileloom.server.rpc.servicer import VisionServicer
from tileloom.v1 import vision_pb2_grpc
from tileloom.wire.errors import InvalidSettings, Unavailable
from tileloom.wire.messages import LARGEST_MESSAGE


def is_local(address: str) -> bool:
    """Whether only this machine can reach HOST:PORT, or unix:PATH."""
    if address.startswith("unix:"):
        return True
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidSettings(f"an address is HOST:PORT, such as 127.0.0.1:50051; got {address!r}")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@asynccontextmanager
async def listening(engine: Engine, registry: Registry, address: str, drain_seconds: float) -> AsyncIterator[str]:
    """Serve within the block. Gives the address, with the real port in place of 0."""
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),  # Or a second server would share a busy port in silence.
            ("grpc.max_receive_message_length", min(engine.limits.bytes, LARGEST_MESSAGE)),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ]
    )
    vision_pb2_grpc.add_VisionServiceServicer_to_server(VisionServicer(engine, registry), server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {address}: the port is in use, or the address is not ours") from None
    await server.start()
    try:
        yield address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
    finally:
        await server.stop(drain_seconds)
