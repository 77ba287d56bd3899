"""Opening a channel: addresses, TLS, the token, and gRPC's own balancing."""

import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from tileloom.wire.access import is_local, split_address
from tileloom.wire.errors import InvalidSettings, Unavailable

File = str | os.PathLike[str] | None

_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 5000),
    # With no deadline, only pings tell a long call from a dead server.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    ca: File = None
    cert: File = None
    key: File = None

    def credentials(self, addresses: list[str]) -> grpc.ChannelCredentials | None:
        """TLS if any of its files is given. A token never leaves the machine without it."""
        if bool(self.cert) != bool(self.key):
            raise InvalidSettings("a client certificate needs both --cert and --key")
        if not (self.ca or self.cert or (self.token and not all(map(is_local, addresses)))):
            return None
        ca, key, cert = (Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.cert))
        return grpc.ssl_channel_credentials(ca, key, cert)


def _resolve(address: str) -> str:
    host, port = split_address(address)
    try:
        return f"{socket.gethostbyname(host)}:{port}"
    except OSError as error:
        raise Unavailable(f"cannot find an IPv4 address for {host}: {error}") from None


def open_channel(library: Any, addresses: list[str], security: Security) -> Any:
    """`library` is grpc or grpc.aio. One name may stand for many replicas, as a headless Service's does."""
    target, options = addresses[0], _OPTIONS
    if len(addresses) > 1:  # gRPC takes a list only as numbers. Certificates are checked for the first name.
        target = "ipv4:" + ",".join(map(_resolve, addresses))
        options = [*options, ("grpc.default_authority", addresses[0])]
    elif not target.startswith("unix:"):
        split_address(target)
    credentials = security.credentials(addresses)
    return (
        library.secure_channel(target, credentials, options)
        if credentials
        else library.insecure_channel(target, options)
    )
