"""A reservation over gRPC, from before a request's bytes until its work ends and its reply is read."""

import asyncio
import queue
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from processes import eventually
from tileloom.client import AsyncClient, Client, LimitExceeded
from tileloom.client.calls import segment
from tileloom.server import Limits, ServerSettings, in_background
from tileloom.server.rpc import replies
from tileloom.server.scheduling.engine import Engine
from tileloom.v1.vision_pb2 import SegmentPartsRequest
from tileloom.wire.geometry import Geometry, SpatialImage
from tileloom.wire.status import SIZE_KEY
from toys import encode, flat_colour, noise

SEGMENT = "/tileloom.v1.VisionService/Segment"
MEMORY = 300_000_000


@pytest.fixture
def server(models, monkeypatch):
    """Its admission, a client, and a channel that takes only what it has been asked to read."""
    engines, start = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda engine, *given: start(engine, *given) or engines.append(engine))
    settings = ServerSettings(models / "identity", "127.0.0.1:0", limits=Limits(memory=MEMORY), drain_seconds=0)
    with (
        in_background(settings) as address,
        Client(address) as client,
        grpc.insecure_channel(address, [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]) as raw,
    ):
        yield SimpleNamespace(admission=engines[0].admission, calls=engines[0].calls, client=client, channel=raw)


@contextmanager
def withheld(server, size=None):
    """A call whose request has not been sent."""
    requests = queue.Queue()
    stated = [(SIZE_KEY, str(size))] if size else []
    call = server.channel.stream_unary(SEGMENT).future(iter(requests.get, None), metadata=stated)
    try:
        yield call
    finally:
        call.cancel()
        requests.put(None)


def test_a_request_is_weighed_before_it_is_sent(server):
    with withheld(server, MEMORY // 2) as call:
        assert call.code() == grpc.StatusCode.OUT_OF_RANGE and "--max-memory" in call.details()
    with withheld(server, MEMORY // 3):
        eventually(lambda: server.admission.used == MEMORY)
    eventually(lambda: server.admission.used == 0)


def test_a_full_queue_refuses_with_a_hint_that_the_client_honours(server, monkeypatch):
    with withheld(server, MEMORY // 3) as running, withheld(server, MEMORY // 3) as waiting:
        eventually(lambda: server.admission.queue)
        with pytest.raises(grpc.RpcError) as refusal:
            server.channel.unary_unary(SEGMENT)(segment("identity", noise(8, 8)).request)
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert dict(refusal.value.trailing_metadata())["grpc-retry-pushback-ms"] == "100"
        pauses = []
        sleep = SimpleNamespace(sleep=lambda pause: (pauses.append(pause), running.cancel(), waiting.cancel()))
        monkeypatch.setattr("tileloom.client.clients.time", sleep)
        assert server.client.segment("identity", noise(8, 8)).tiles == 1 and min(pauses) >= 0.1


def test_uploads_of_unknown_size_are_refused_once_the_server_grows(server, monkeypatch):
    resident = iter(range(1, 10**12, MEMORY // 100))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=next(resident)))
    with withheld(server) as first, withheld(server) as second:
        assert {first.code(), second.code()} == {grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.OUT_OF_RANGE}


@pytest.mark.parametrize("size", [None, 1000])
def test_an_upload_that_never_ends_gives_up_its_place(server, monkeypatch, size):
    monkeypatch.setattr("tileloom.server.rpc.uploads._UPLOAD_IDLES", 0.001)
    with withheld(server, size) as call:
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED and "--max-idle" in call.details()
        eventually(lambda: server.calls.used == server.admission.used == 0)


def test_a_request_that_can_never_fit_is_past_a_limit(server):
    with pytest.raises(LimitExceeded, match="--max-memory"):
        server.client.segment("identity", bytes(MEMORY // 3 + 1))


def test_bytes_that_are_no_request_are_an_invalid_argument(server):
    with pytest.raises(grpc.RpcError, match="not a valid SegmentRequest"):
        server.channel.unary_unary(SEGMENT)(b"\xff")


def test_a_reply_stays_reserved_until_it_is_read(server):
    request = segment("identity", noise(512, 512), probabilities=True, stride=16).request
    call = server.channel.unary_stream(SEGMENT)(request)
    size = 512 * 512 * 2 * 4
    eventually(lambda: 2 * size < server.admission.used < 2.2 * size or call.done())
    assert server.admission.used and len(next(call)) > size
    eventually(lambda: server.admission.used == 0)


def test_memory_stays_reserved_while_a_thread_works_for_a_caller_that_has_left(server, monkeypatch):
    entered, release, pack = threading.Event(), threading.Event(), replies.segmentation
    monkeypatch.setattr(replies, "segmentation", lambda *given: (entered.set(), release.wait(30)) and pack(*given))
    request = segment("identity", noise(64, 64)).request
    call = server.channel.unary_unary(SEGMENT).future(request)
    assert entered.wait(30)
    call.cancel()
    eventually(lambda: server.calls.used == 0)
    assert server.admission.used > 0
    release.set()
    eventually(lambda: server.admission.used == 0)


def test_a_batch_of_large_images_takes_fewer_at_a_time_and_one_that_can_never_fit_fails_alone(models):
    settings = ServerSettings(models / "colour", "127.0.0.1:0", limits=Limits(memory=6_000_000), drain_seconds=0)
    fitting, huge = (encode(flat_colour(255, 0, 0, side=side)) for side in (900, 2000))
    with in_background(settings) as address, Client(address, patience=0) as client:
        *results, refused = client.classify_many("colour", [fitting] * 70 + [huge])
    assert {result.label for result in results} == {"red"} and isinstance(refused, LimitExceeded)


def in_parts(server, first, *parts):
    messages = [SegmentPartsRequest(request=first), *(SegmentPartsRequest(data=part) for part in parts)]
    return server.channel.stream_unary(f"{SEGMENT}Parts")(message.SerializeToString() for message in messages)


def header(*shape, **fields):
    return {"model": "identity", "image": {"array": {"dtype": "uint8", "shape": shape, **fields}}}


@pytest.mark.parametrize(
    "image",
    [
        noise(50, 70),
        noise(70, 50).T[::-1],
        noise(50, 70).astype(">u2") * 257,
        SpatialImage(noise(50, 70), Geometry((1.0, 1.0)), black_level=255),
    ],
    ids=["plain", "strided", "big-endian", "inverted"],
)
def test_an_array_in_parts_gives_what_it_gives_whole(server, monkeypatch, image):
    options = {"probabilities": True, "region": noise(50, 70) > 40, "preprocess": "8bit,rescale"}
    whole = server.client.segment("identity", image, **options)
    monkeypatch.setattr("tileloom.client.calls._LARGEST_WHOLE_ARRAY", 1000)
    monkeypatch.setattr("tileloom.client.calls._PART_BYTES", 333)
    assert segment("identity", image).method == "SegmentParts"

    async def awaited():
        async with AsyncClient(server.client.address) as client:
            return await client.segment("identity", image, **options)

    for parts in (server.client.segment("identity", image, **options), asyncio.run(awaited())):
        assert parts.png == whole.png and parts.mask.any()
        np.testing.assert_array_equal(parts.probabilities, whole.probabilities)


@pytest.mark.parametrize(
    ("first", "parts", "message"),
    [
        (header(4, 4), [bytes(15)], "ended after 15 of its array's 16 bytes"),
        (header(4, 4), [bytes(10), bytes(7)], "more of its array's 16 bytes"),
        (header(4, 4), [b"", bytes(16)], "more of its array's 16 bytes"),
        (header(4, 4, data=bytes(16)), [], "without its data"),
        ({"model": "identity", "image": {"file": b"x"}}, [], "without its data"),
        (header(0, 4), [], "none of them 0"),
        (header(2**40, 2**40), [], "--max-bytes"),
        (header(20_000, 20_000), [], "--max-memory"),
    ],
)
def test_parts_that_do_not_make_their_array_are_refused(server, first, parts, message):
    with pytest.raises(grpc.RpcError, match=message):
        in_parts(server, first, *parts)
    eventually(lambda: server.calls.used == server.admission.used == 0)


def test_an_array_is_reserved_before_its_parts_and_given_up_if_they_never_come(server, monkeypatch):
    requests = queue.Queue()
    requests.put(SegmentPartsRequest(request=header(10_000, 10_000)).SerializeToString())
    monkeypatch.setattr("tileloom.server.rpc.uploads._UPLOAD_IDLES", 0.02)
    call = server.channel.stream_unary(f"{SEGMENT}Parts").future(iter(requests.get, None))
    eventually(lambda: 10**8 < server.admission.used < 10**8 + 1000)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    requests.put(None)
    eventually(lambda: server.calls.used == server.admission.used == 0)
