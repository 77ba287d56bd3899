"""Who may call: TLS, client certificates and the bearer token."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from tileloom.server.monitoring.metrics import Metrics
from tileloom.wire.access import check_token, is_local, read_pem
from tileloom.wire.errors import InvalidSettings, Unauthenticated
from tileloom.wire.status import to_status


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    """Callers must show a certificate that this authority signed."""
    insecure: bool = False

    def check(self, address: str) -> None:
        if self.token is not None:
            check_token(self.token)
        if (self.cert is None) != (self.key is None) or (self.client_ca is not None and self.cert is None):
            raise InvalidSettings("TLS needs both --cert and --key")
        if not (is_local(address) or self.insecure or self.client_ca or (self.token and self.cert)):
            raise InvalidSettings(
                f"other machines can reach {address}, so it needs a token with TLS (--token-file, --cert, --key), "
                "or mutual TLS (--ca, --cert, --key), or else --insecure"
            )

    def credentials(self) -> grpc.ServerCredentials | None:
        if self.cert is None:
            return None
        pem = read_pem(self.client_ca, self.cert, self.key)
        assert pem.key and pem.cert
        return grpc.ssl_server_credentials([(pem.key, pem.cert)], pem.ca, self.client_ca is not None)


class TokenGuard(grpc.aio.ServerInterceptor):
    """Guards every RPC, and refuses before a request's body is read."""

    def __init__(self, token: str, metrics: Metrics) -> None:
        self._expected, self._metrics = token.encode(), metrics

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any) -> Any:
        scheme, _, token = dict(handler_call_details.invocation_metadata).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._expected):
            return await continuation(handler_call_details)
        self._metrics.refusals(Unauthenticated.kind).inc()
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: Any, context: Any) -> None:
    await context.abort(*to_status(Unauthenticated("the bearer token is missing or wrong; see --token-file")))
