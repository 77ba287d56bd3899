"""What surrounds every call: admission, metrics and the log. Errors become statuses here, and nowhere else."""

import asyncio
import functools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar, cast, get_args

import grpc
from google.protobuf.message import DecodeError

from tileloom.server.registry import Registry
from tileloom.server.rpc.uploads import Uploads
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import Reservation
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import InvalidInput, LimitExceeded, Overloaded, TileloomError
from tileloom.wire.status import to_status

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])

_ID_KEY = "x-request-id"
LARGE_MESSAGE = 2**20
_FLOW_WINDOW = 2**16
"""A shorter reply leaves at once, even if its caller does not read."""
_model_name = ContextVar("model_name", default="")


class Servicer:
    def __init__(self, engine: Engine, registry: Registry, uploads: Uploads) -> None:
        self.engine, self.registry, self.uploads = engine, registry, uploads

    def handlers(self) -> dict[str, Any]:
        """For each method with a capital letter. Its annotations give the request's type."""
        return {name: _handler(getattr(self, name)) for name in vars(type(self)) if name[0].isupper()}

    def model(self, name: str) -> Model:
        """The model for this call. Only a name that the server knows reaches the metrics."""
        model = self.registry.get(name)
        _model_name.set(model.name)
        return model

    def count_images(self, model: Model, outcomes: Sequence[object]) -> None:
        """For a call that succeeds even if its images fail. The first failure is logged."""
        failures = [outcome for outcome in outcomes if isinstance(outcome, TileloomError)]
        self.engine.metrics.images(model.name, "OK").inc(len(outcomes) - len(failures))
        for failure in failures:
            self.engine.metrics.images(model.name, failure.status).inc()
        if failures:
            fields = {"model": model.name, "status": failures[0].status}
            log.info("%d of %d images failed: %s", len(failures), len(outcomes), failures[0], extra={"fields": fields})


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"the request is not a valid {kind.__name__}") from None


def _serialize(message: Any) -> Any:
    return message.SerializeToString()


def _handler(method: Any) -> Any:
    hints = method.__annotations__
    if "requests" in hints:
        return grpc.stream_stream_rpc_method_handler(method, get_args(hints["requests"])[0].FromString, _serialize)
    if hasattr(method, "__wrapped__"):
        # The same on the wire as a unary call, but the handler starts before the request has been read.
        return grpc.stream_unary_rpc_method_handler(method)
    return grpc.unary_unary_rpc_method_handler(method, hints["request"].FromString, _serialize)


def _when_sent(callback: Callable[[], None]) -> None:
    """gRPC ends a call's task once the reply has been sent, or the caller has left."""
    cast(asyncio.Task[None], asyncio.current_task()).add_done_callback(lambda _: callback())


def _admit(engine: Engine, live: bool) -> Reservation:
    engine.calls.take()
    reservation = engine.admission.open(live)
    reservation.make_current()
    return reservation


def _release(engine: Engine, reservation: Reservation) -> None:
    engine.calls.give_back()
    reservation.close()


def _admit_stream(engine: Engine) -> None:
    engine.streams.take()
    _when_sent(engine.streams.give_back)
    _when_sent(functools.partial(_release, engine, _admit(engine, live=False)))


async def _unary(method: Any, kind: Any, servicer: Servicer, context: Context) -> Any:
    engine, reply = servicer.engine, b""
    reservation = _admit(engine, live=True)
    try:
        data = await servicer.uploads.receive(context, reservation)
        request = await engine.compute(len(data) > LARGE_MESSAGE, parse, kind, data)
        del data
        reply = _serialize(await method(servicer, request, context))
        return reply
    finally:
        if len(reply) < _FLOW_WINDOW:
            _release(engine, reservation)
        else:
            reservation.settle(2 * len(reply))  # gRPC makes a copy.
            _when_sent(reservation.wait_for_caller())
            _when_sent(functools.partial(_release, engine, reservation))


def _request_id(context: Context) -> str:
    given = next((value for key, value in context.invocation_metadata() or () if key == _ID_KEY), "")
    return given if isinstance(given, str) and re.fullmatch(r"[\w.:-]{1,64}", given) else secrets.token_hex(8)


def rpc(method: Method) -> Method:
    """For a servicer's methods that do work."""
    name, kind = method.__name__, method.__annotations__.get("request")

    @functools.wraps(method)
    async def guarded(servicer: Servicer, requests: Any, context: Context) -> Any:
        engine, started = servicer.engine, time.perf_counter()
        failure: Exception | None = None
        status = "OK"
        _model_name.set("")
        try:
            if kind:
                return await _unary(method, kind, servicer, context)
            _admit_stream(engine)
            return await method(servicer, requests, context)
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
