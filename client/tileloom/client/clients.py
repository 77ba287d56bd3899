"""The blocking and the asynchronous client. Their methods are written once, in calls.py and evaluation.py."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from tileloom.client import calls, evaluation
from tileloom.client.results import Report
from tileloom.v1 import vision_pb2_grpc
from tileloom.wire.status import from_status

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # With no deadline, only pings tell a long call from a dead server.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class _Connection:
    _grpc: Any

    def __init__(self, address: str = "localhost:50051", *, timeout: float | None = None) -> None:
        """The timeout, in seconds, is for each call. There is none by default, as a large image takes minutes."""
        self.address, self.timeout = address, timeout
        self._channel = self._grpc.insecure_channel(address, _OPTIONS)
        self._stub: Any = vision_pb2_grpc.VisionServiceStub(self._channel)

    def _start(self, method: str, request: Any) -> Any:
        return getattr(self._stub, method)(request, timeout=self.timeout)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            raise from_status(failure, self.address) from None


def _like(build: Callable[..., Any], method: F) -> F:
    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


def _blocking(build: Callable[P, calls.Call[R]]) -> Callable[Concatenate[_Connection, P], R]:
    def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> R:
        call = build(*arguments, **options)
        with self._errors():
            return call.read(self._start(call.method, call.request))

    return _like(build, method)


def _blocking_stream(
    build: Callable[P, evaluation.Exchange],
) -> Callable[Concatenate[_Connection, P], Report]:
    def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> Report:
        exchange = build(*arguments, **options)
        stream = self._start("Evaluate", exchange.requests())
        try:
            with self._errors():
                for response in stream:
                    exchange.receive(response)
        finally:
            stream.cancel()
        return exchange.finish()

    return _like(build, method)


def _awaitable(
    build: Callable[P, calls.Call[R]],
) -> Callable[Concatenate[_Connection, P], Coroutine[Any, Any, R]]:
    async def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> R:
        call = build(*arguments, **options)
        with self._errors():
            return call.read(await self._start(call.method, call.request))

    return _like(build, method)


def _awaitable_stream(
    build: Callable[P, evaluation.Exchange],
) -> Callable[Concatenate[_Connection, P], Coroutine[Any, Any, Report]]:
    async def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> Report:
        exchange = build(*arguments, **options)

        async def requests() -> AsyncIterator[Any]:
            packed = exchange.requests()
            while (request := await asyncio.to_thread(next, packed, None)) is not None:
                yield request

        stream = self._start("Evaluate", requests())
        try:
            with self._errors():
                async for response in stream:
                    exchange.receive(response)
        finally:
            stream.cancel()
        return exchange.finish()

    return _like(build, method)


class Client(_Connection):
    """A connection to a tileloom server. Threads may share one."""

    _grpc = grpc

    models = _blocking(calls.models)
    segment = _blocking(calls.segment)
    classify = _blocking(calls.classify)
    classify_many = _blocking(calls.classify_many)
    features = _blocking(calls.features)
    features_many = _blocking(calls.features_many)
    evaluate = _blocking_stream(evaluation.evaluate)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """Client's methods, as coroutines. Cancelling one stops its work on the server."""

    _grpc = grpc.aio

    models = _awaitable(calls.models)
    segment = _awaitable(calls.segment)
    classify = _awaitable(calls.classify)
    classify_many = _awaitable(calls.classify_many)
    features = _awaitable(calls.features)
    features_many = _awaitable(calls.features_many)
    evaluate = _awaitable_stream(evaluation.evaluate)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
