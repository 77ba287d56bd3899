"""The server's promises under load, on loopback: bounded memory, fair turns, and a free event loop."""

import io
import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import grpc
import numpy as np
from PIL import Image

from harness import serving, show, timed
from tileloom.client import Client, Example, TileloomError
from tileloom.client.calls import segment
from tileloom.v1 import open_inference_pb2

LIMIT = 500_000_000
SEGMENT = "/tileloom.v1.VisionService/Segment"
INFER = "/inference.GRPCInferenceService/ModelInfer"


def write_models(run):
    """A folder of segmenters: one that costs nothing, one of any size with wide activations, one of 150 classes."""
    (root := run.scratch / "loads").mkdir(exist_ok=True)
    run.network("loads/light", "segment", 256, (), 2)
    run.network("loads/wide", "segment", "side", (32, 32), 2)
    run.network("loads/classes", "segment", 256, (), 150)
    return root


@cache
def png(side, mode="RGB"):
    """Smooth, so that its file is small and its pixels are many."""
    cells = np.random.default_rng(side).integers(0, 256, (16, 16, 3), np.uint8)
    image = Image.fromarray(cells if mode == "RGB" else cells[..., 0] // 128 * 255)
    image.resize((side, side), Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def outcome(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
    except TileloomError as error:
        return error.kind
    except grpc.RpcError as error:
        return error.code().name.lower()
    return "failed items" if getattr(result, "data", {}).get("failed") else "served"


def together(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: outcome(call), range(count)))


def raw_channel(address, *options):
    """A connection of its own, as another program's would be."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1), *options]
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), *options])


def read_slowly(address, request, seconds):
    """The reply to a Segment request, which is left unread for so long."""
    with raw_channel(address, ("grpc.http2.bdp_probe", 0)) as channel:
        while True:
            replies = channel.unary_stream(SEGMENT)(request)  # gRPC takes the reply only when it is asked for.
            time.sleep(seconds)
            try:
                return next(replies)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise


def huge_tiles(address):
    """A 64x64 image with tiles of 2560 and 768, and tensors of those sizes"""
    outcomes = []
    with Client(address) as client, raw_channel(address) as channel:
        for side in (2560, 768):
            outcomes.append(outcome(client.segment, "wide", png(64), tile=side))
            tensor = [{"name": "image", "datatype": "FP32", "shape": (1, 3, side, side)}]
            request = open_inference_pb2.OpenInferRequest(model="wide", inputs=tensor, raw_inputs=[bytes(12 * side**2)])
            outcomes.append(outcome(channel.unary_unary(INFER), request.SerializeToString()))
    return outcomes


def many_classes(address):
    """Two 600x600 images of 150 classes"""
    with Client(address) as client:
        return together(2, lambda: client.segment("classes", png(600)))


def timeouts(address):
    """Twelve 7000x7000 images and twelve of 4000x4000, timing out after 80 ms"""
    with Client(address, timeout=0.08) as client:
        return [outcome(client.segment, "light", png(side)) for side in (7000, 4000) for _ in range(12)]


def slow_readers(address):
    """Twenty callers that read 32 MB of probabilities slowly"""
    request = segment("light", png(2000), probabilities=True).request

    return together(20, lambda: read_slowly(address, request, 3))


def ready_masks(address):
    """Three streams that score ready 7000x7000 masks"""
    examples = [Example(truth=png(7000, "L"), prediction=png(7000, "L")) for _ in range(2)]
    with Client(address) as client:
        return together(3, lambda: client.evaluate(None, examples, task="segment", labels=["background", "thing"]))


def uploads(address, sizes=((8, 100_000_000), (2, 300_000_000))):
    """Eight uploads of 100 MB and two of 300 MB, from a client that states no size"""
    outcomes = []
    for count, size in sizes:
        request = segment("light", bytes(size)).request
        with raw_channel(address) as channel:
            outcomes += together(count, lambda request=request, channel=channel: channel.unary_unary(SEGMENT)(request))
    return outcomes


LOADS = [huge_tiles, many_classes, timeouts, slow_readers, ready_masks]


def megabytes(child, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1]) * 1024 / 1e6


@contextmanager
def repeating(callers, call):
    """Threads that make the call again and again within the block. Gives the list of its results."""
    results, over = [], threading.Event()

    def loop():
        while not over.is_set():
            results.append(call())

    with ThreadPoolExecutor(callers) as pool:
        loops = [pool.submit(loop) for _ in range(callers)]
        try:
            yield results
        finally:
            over.set()
    for finished in loops:
        finished.result()


@contextmanager
def checking_health(address):
    """Gives a list that has each check's seconds after the block. They come from a process with nothing else to do."""
    words = [sys.executable, Path(__file__).with_name("health_probe.py"), address]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
        probe.stdout.readline()
        yield (delays := [])
        delays += json.loads(probe.communicate()[0])


def describe(outcomes):
    return ", ".join(f"{count} {name}" for name, count in Counter(outcomes).items())


def bounded(run, loads=(*LOADS, uploads)):
    """how far each load makes a server with --max-memory at 500 MB grow"""
    models = write_models(run)
    for side, mode in ((7000, "RGB"), (4000, "RGB"), (7000, "L")):
        png(side, mode)
    for load in loads:
        with serving(run, models, "--max-memory", LIMIT) as (address, server), checking_health(address) as delays:
            idle = megabytes(server, "VmRSS")
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
            outcomes = load(address)
            time.sleep(1.5)  # For work whose callers have left.
            rise, kept = megabytes(server, "VmHWM") - idle, megabytes(server, "VmRSS") - idle
        print(f"  {load.__doc__}: {describe(outcomes)}")
        show("  at the peak", rise, "MB", the_limit=rise * 1e6 / LIMIT)
        show("  afterwards", kept, "MB")
        show("  the slowest health check", 1000 * max(delays), "ms")


def event_loop(run):
    """the slowest health check during large requests and replies, with the default limits"""
    models = write_models(run)
    run.network("loads/many", "classify", 8, (), 21_000)
    with serving(run, models) as (address, _), Client(address) as client:
        for label, call in {
            "a reply of 21,000 classes for 256 images": lambda: client.classify_many("many", [png(8)] * 256),
            "32 MB of probabilities": lambda: client.segment("light", png(2000), probabilities=True),
            "three uploads of 300 MB": lambda: together(3, lambda: client.segment("light", bytes(300_000_000))),
        }.items():
            with checking_health(address) as delays:
                call()
            show(label, 1000 * max(delays), "ms")


def fairness(run, items=120):
    """Evaluate and a large image, beside live callers who ask for more than the server can do"""
    models, truth = write_models(run), png(256, "L")

    def evaluate():
        """Items a second."""
        with Client(address) as own:
            return items / timed(own.evaluate, "wide", [Example(png(256), truth)] * items)[0]

    with serving(run, models, "--max-memory", LIMIT) as (address, _), Client(address) as client:
        alone, large_alone = evaluate(), timed(client.segment, "light", png(3000))[0]
        show("Evaluate alone", alone, "items/s")
        for callers in (4, 64):
            with (
                checking_health(address) as delays,
                repeating(callers, lambda: outcome(client.segment, "wide", png(256))) as live,
            ):
                rate, large = evaluate(), timed(client.segment, "light", png(3000))[0]
            print(f"  Beside {callers} looping Segment callers: {describe(live)}")
            show("  Evaluate", rate, "items/s", alone=rate / alone)
            show("  a 3000x3000 image", large, "s", alone=large / large_alone)
            show(f"  the slowest of {len(delays):,} health checks", 1000 * max(delays), "ms")
