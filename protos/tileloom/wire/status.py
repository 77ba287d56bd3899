"""Errors to and from gRPC statuses and per-item messages."""

from typing import Any

import grpc

from tileloom.v1 import types_pb2
from tileloom.wire.errors import KINDS, DeadlineExceeded, LimitExceeded, Overloaded, TileloomError, Unavailable

SIZE_KEY = "tileloom-request-bytes"
"""Metadata that states a request's size, so that the server can reserve memory before it reads."""
_KIND_KEY = "tileloom-error"
_RETRY_KEY = "grpc-retry-pushback-ms"
# A status travels in a header, and gRPC drops headers of 8 KiB; a character can take 12 bytes there.
_LONGEST_DETAILS = 640


def to_status(error: TileloomError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """The code, details and trailing metadata that end a failed call."""
    hint = ((_RETRY_KEY, str(round(1000 * error.retry_seconds))),) if isinstance(error, Overloaded) else ()
    return grpc.StatusCode[error.status], str(error)[:_LONGEST_DETAILS], ((_KIND_KEY, error.kind), *hint)


def from_status(call: Any, address: str) -> TileloomError:
    """The error behind a failed call, blocking or asynchronous."""
    code, details = call.code().name, call.details() or ""
    trailers = dict(list(call.trailing_metadata() or ()))
    if _KIND_KEY in trailers:
        error = KINDS.get(trailers[_KIND_KEY], TileloomError)(details)
        if isinstance(error, Overloaded) and _RETRY_KEY in trailers:
            error.retry_seconds = int(trailers[_RETRY_KEY]) / 1000
        return error
    # The server names each of its own errors, so these come from the connection or from a proxy.
    if code in ("UNAVAILABLE", "INTERNAL"):
        return Unavailable(f"no answer from {address}; is `tileloom serve` running there? ({details})")
    if code == "DEADLINE_EXCEEDED":
        return DeadlineExceeded("the call did not finish within its timeout")
    if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
        return LimitExceeded(
            f"{details}; the server takes up to --max-bytes (TILELOOM_MAX_BYTES), and a third of --max-memory"
        )
    return TileloomError(f"{code}: {details}")


def error_to_message(error: TileloomError) -> types_pb2.Error:
    return types_pb2.Error(kind=error.kind, message=str(error))


def error_from_message(message: types_pb2.Error) -> TileloomError:
    return KINDS.get(message.kind, TileloomError)(message.message)
