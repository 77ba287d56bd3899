"""Opening a channel: addresses, TLS, the token, and gRPC's own balancing."""

import socket
from dataclasses import dataclass, field
from typing import Any

import grpc

from tileloom.wire.access import File, check_token, is_local, read_pem, split_address
from tileloom.wire.errors import Unavailable

_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.use_local_subchannel_pool", 1),  # Or channels to one address would share a connection.
    ("grpc.max_receive_message_length", -1),
    # With no deadline, only pings tell a long call from a frozen server. These three add up to under 20 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.min_reconnect_backoff_ms", 3_000),  # Despite its name, the time allowed for connecting.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 5_000),
]


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    ca: File = None
    cert: File = None
    key: File = None

    def credentials(self, addresses: list[str]) -> grpc.ChannelCredentials | None:
        """TLS if any of its files is given. A token never leaves the machine without it."""
        if self.token is not None:
            check_token(self.token)
        if (self.ca, self.cert, self.key) == (None, None, None) and (not self.token or all(map(is_local, addresses))):
            return None
        pem = read_pem(self.ca, self.cert, self.key)
        return grpc.ssl_channel_credentials(pem.ca, pem.key, pem.cert)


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
    # A proxy can reach neither this machine's own addresses nor a list.
    if len(addresses) > 1 or is_local(target) or split_address(target)[0] in ("0.0.0.0", "::"):
        options = [*options, ("grpc.enable_http_proxy", 0)]
    credentials = security.credentials(addresses)
    return (
        library.secure_channel(target, credentials, options)
        if credentials
        else library.insecure_channel(target, options)
    )
