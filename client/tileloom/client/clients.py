"""The blocking and the asynchronous client. Their methods are written once, in calls.py and evaluation.py."""

import asyncio
import itertools
import os
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from tileloom.client import calls, evaluation, local
from tileloom.client.channel import Security, open_channel
from tileloom.client.large import methods as large
from tileloom.client.replicas import run_evaluation
from tileloom.client.report.result import Report
from tileloom.client.retry import Retry
from tileloom.v1 import vision_pb2
from tileloom.wire.access import File
from tileloom.wire.settings import Precision, check_count
from tileloom.wire.status import SIZE_KEY, from_status

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_STATED_BYTES = 2**16
"""From this size, a request tells the server its size beforehand."""


def _stub(channel: Any) -> dict[str, Any]:
    """Its methods but Evaluate take bytes, since asking a message for its size would serialise it a second time."""
    service = vision_pb2.DESCRIPTOR.services_by_name["VisionService"]
    methods = {}
    for method in service.methods:
        path, parse = f"/{service.full_name}/{method.name}", GetMessageClass(method.output_type).FromString
        if method.server_streaming:
            methods[method.name] = channel.stream_stream(
                path, GetMessageClass(method.input_type).SerializeToString, parse
            )
        else:
            connect = channel.stream_unary if method.client_streaming else channel.unary_unary
            methods[method.name] = connect(path, None, parse)
    return methods


class _Connection:
    _grpc: Any

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        timeout: float | None = None,
        patience: float = 60,
        connections: int = 1,
        token: str | None = None,
        ca: File = None,
        cert: File = None,
        key: File = None,
    ) -> None:
        """The address is HOST:PORT, or several with commas between.

        The timeout, in seconds, is for each call; there is none by default, as a large image takes minutes.
        A call that an overloaded server turns away is sent again for up to `patience` seconds.
        Calls take turns over so many `connections`: each reaches only one of a server's workers.
        """
        self.address, self.timeout, self.patience = address, timeout, patience
        self._addresses = [address] if address.startswith("unix:") else [part.strip() for part in address.split(",")]
        self._security = Security(token, ca, cert, key)
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        check_count("connections", connections)
        self.parallel = len(self._addresses) * connections
        """How many servers or workers the calls may reach."""
        self._channels = [open_channel(self._grpc, self._addresses, self._security) for _ in range(connections)]
        self._stubs = itertools.cycle(list(map(_stub, self._channels)))
        self._on_close: Callable[[], object] = lambda: None

    @classmethod
    def local(
        cls,
        models: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: Precision | None = None,
        timeout: float | None = None,
    ) -> Self:
        """A client of a server that runs inside this process, until the client is closed."""
        address, stop = local.start(models, device, precision)
        client = cls(address, timeout=timeout)
        client._on_close = weakref.finalize(client, stop)
        return client

    def _start(self, call: calls.Call[Any], timeout: float | None) -> Any:
        size = len(call.request)
        request = itertools.chain([call.request], call.later()) if call.later else call.request
        metadata = (*self._metadata, (SIZE_KEY, str(size))) if size >= _STATED_BYTES else self._metadata
        return next(self._stubs)[call.method](request, timeout=timeout, metadata=metadata)

    def _stream(self, requests: Iterator[Any]) -> Iterator[Any]:
        stream = next(self._stubs)["Evaluate"](requests, timeout=self.timeout, metadata=self._metadata)
        try:
            yield from stream
        except grpc.RpcError as failure:
            raise from_status(failure, self.address) from None
        finally:
            stream.cancel()

    def _evaluate(self, exchange: evaluation.Exchange) -> Report:
        return run_evaluation(self._stream, exchange, exchange.streams or len(self._addresses), self.patience)


def _like(build: Callable[..., Any], method: F) -> F:
    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


def _blocking(build: Callable[P, calls.Call[R]]) -> Callable[Concatenate[_Connection, P], R]:
    def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> R:
        call, retry = build(*arguments, **options), Retry(self.patience, self.timeout)
        while True:
            try:
                return call.read(self._start(call, retry.time_left()))
            except grpc.RpcError as failure:
                time.sleep(retry.pause(from_status(failure, self.address)))

    return _like(build, method)


def _blocking_stream(build: Callable[P, evaluation.Exchange]) -> Callable[Concatenate[_Connection, P], Report]:
    def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> Report:
        return self._evaluate(build(*arguments, **options))

    return _like(build, method)


def _awaitable(build: Callable[P, calls.Call[R]]) -> Callable[Concatenate[_Connection, P], Coroutine[Any, Any, R]]:
    async def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> R:
        call, retry = build(*arguments, **options), Retry(self.patience, self.timeout)
        while True:
            try:
                return call.read(await self._start(call, retry.time_left()))
            except grpc.RpcError as failure:
                await asyncio.sleep(retry.pause(from_status(failure, self.address)))

    return _like(build, method)


def _awaitable_stream(
    build: Callable[P, evaluation.Exchange],
) -> Callable[Concatenate[_Connection, P], Coroutine[Any, Any, Report]]:
    async def method(self: _Connection, /, *arguments: P.args, **options: P.kwargs) -> Report:
        # An evaluation reads files as it goes, so it runs in a thread. Closing its channel cancels it.
        settings: dict[str, Any] = {
            "timeout": self.timeout,
            "patience": self.patience,
            "connections": len(self._channels),
        }
        with Client(self.address, **settings | vars(self._security)) as client:
            return await asyncio.to_thread(client._evaluate, build(*arguments, **options))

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
    segment_large = large.segment_large
    evaluate_large = large.evaluate_large

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
        self._on_close()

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
        for channel in self._channels:
            await channel.close()
        await asyncio.to_thread(self._on_close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
