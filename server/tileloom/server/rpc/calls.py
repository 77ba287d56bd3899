"""What surrounds every call: admission, metrics and the log. Errors become statuses here, and nowhere else."""

import asyncio
import functools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar, cast

import grpc

from tileloom.server.registry import Registry
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import LimitExceeded, Overloaded, TileloomError
from tileloom.wire.status import to_status

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])

_ID_KEY = "x-request-id"
_model_name = ContextVar("model_name", default="")


class Servicer:
    def __init__(self, engine: Engine, registry: Registry) -> None:
        self.engine, self.registry = engine, registry

    def model(self, name: str) -> Model:
        """The model for this call. Only a name that the server knows reaches the metrics."""
        model = self.registry.get(name)
        _model_name.set(model.name)
        return model


def _request_id(context: Context) -> str:
    given = next((value for key, value in context.invocation_metadata() or () if key == _ID_KEY), "")
    return given if isinstance(given, str) and re.fullmatch(r"[\w.:-]{1,64}", given) else secrets.token_hex(8)


def rpc(method: Method) -> Method:
    """For a servicer's methods that do work."""
    name = method.__name__

    @functools.wraps(method)
    async def guarded(servicer: Servicer, request: Any, context: Context) -> Any:
        engine, started = servicer.engine, time.perf_counter()
        failure: Exception | None = None
        status = "OK"
        _model_name.set("")
        try:
            with engine.calls.hold(1), engine.admission.open():
                return await method(servicer, request, context)
        except asyncio.CancelledError:
            status = "DEADLINE_EXCEEDED" if context.time_remaining() == 0 else "CANCELLED"
            raise
        except Exception as error:
            # Only the cause is kept: an error's traceback holds every array of the call.
            known = isinstance(error, TileloomError)
            failure = error.with_traceback(None) if known else error
            code, details, trailers = to_status(
                cast(TileloomError, error) if known else TileloomError("the server failed; its log has the details")
            )
            status = code.name
        finally:
            request_id = _record(engine, context, name, status, failure, time.perf_counter() - started)
        await context.abort(code, details, (*trailers, (_ID_KEY, request_id)))

    return cast(Method, guarded)


def _record(engine: Engine, context: Context, name: str, status: str, failure: Exception | None, seconds: float) -> str:
    model = _model_name.get()
    engine.metrics.requests(name, model, status).inc()
    engine.metrics.request_seconds(name, model).observe(seconds)
    if isinstance(failure, Overloaded | LimitExceeded):
        engine.metrics.refusals(failure.kind).inc()
    # Under overload, a line for each refusal would only add to it.
    quiet = failure is None or isinstance(failure, Overloaded)
    unexpected = failure if not isinstance(failure, TileloomError) else None
    level = logging.DEBUG if quiet else logging.ERROR if unexpected else logging.INFO
    if failure is None and not log.isEnabledFor(level):
        return ""
    fields = {"request_id": _request_id(context), "rpc": name, "model": model, "status": status}
    log.log(
        level, "%s", failure or status, exc_info=unexpected, extra={"fields": fields | {"seconds": round(seconds, 4)}}
    )
    return fields["request_id"]
