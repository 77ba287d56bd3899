"""Small calls, and start-up."""

import asyncio
import struct
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import grpc
import numpy as np
import psutil
import uvloop
from PIL import Image

from harness import HERE, command, free_port, peer_python, process, serving, show, timed
from tileloom.client import Client
from tileloom.v1 import open_inference_pb2, vision_pb2

INFER = "/inference.GRPCInferenceService/ModelInfer"
CLASSIFY = "/tileloom.v1.VisionService/Classify"


@dataclass
class Target:
    """One kind of call to one server, and its figures from each round."""

    address: str
    server: psutil.Process
    method: str
    request: bytes
    connections: int = 1
    milliseconds: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    cpu_microseconds: list = field(default_factory=list)

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in (self.server, *self.server.children(recursive=True)))

    async def load(self, callers, seconds):
        """The number of calls answered."""

        async def caller(call):
            count = 0
            while time.perf_counter() < until:
                await call(self.request)
                count += 1
            return count

        own = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.aio.insecure_channel(self.address, own) for _ in range(self.connections)]
        until = time.perf_counter() + seconds
        calls = [channels[number % len(channels)].unary_unary(self.method) for number in range(callers)]
        counts = await asyncio.gather(*map(caller, calls))
        for channel in channels:
            await channel.close()
        return sum(counts)

    def measure(self, seconds):
        before = self.cpu_seconds()
        elapsed, count = timed(uvloop.run, self.load(32, seconds))
        self.rates.append(count / elapsed)
        self.cpu_microseconds.append(1e6 * (self.cpu_seconds() - before) / count)
        with grpc.insecure_channel(self.address) as channel:
            call = channel.unary_unary(self.method)
            self.milliseconds.append(1000 * np.median([timed(call, self.request)[0] for _ in range(200)]))


def infer_request(model, name, datatype, shape, data):
    described = [{"name": name, "datatype": datatype, "shape": shape}]
    return open_inference_pb2.OpenInferRequest(model=model, inputs=described, raw_inputs=[data]).SerializeToString()


def classify_request(path, count=1):
    return vision_pb2.ClassifyRequest(model="cnn", images=[{"file": path.read_bytes()}] * count).SerializeToString()


def photograph(run):
    return min((run.data / "cats_dogs/test_set/cats").iterdir())


def calls(run, rounds=5, seconds=0.8):
    """a 50x50 CNN, from one load generator: one call at a time, then 32 callers"""
    picture = Image.open(photograph(run)).resize((50, 50))
    picture.save(jpeg := run.scratch / "small.jpg")
    pixels, file = (np.asarray(picture).transpose(2, 0, 1)[None] / 255).astype(np.float32), jpeg.read_bytes()
    tensor = infer_request("cnn", "image", "FP32", pixels.shape, pixels.tobytes())
    encoded = infer_request("jpeg", "image_bytes", "BYTES", (1, 1), struct.pack("<I", len(file)) + file)
    targets = {}
    with ExitStack() as servers:
        for name, script in (("Triton", "triton_server.py"), ("MLServer", "mlserver_server.py")):
            for batching in ("batched", "single"):
                ports, python = [free_port() for _ in range(3)], peer_python(name.lower())
                words = [python, HERE.resolve() / "peers" / script, run.cnn / "model.onnx", batching, *ports]
                peer = f"127.0.0.1:{ports[0]}", servers.enter_context(process(words, ports[0], run.scratch / "log"))
                targets.setdefault((name, "tensor"), []).append(Target(*peer, INFER, tensor))
                if name == "Triton":
                    targets.setdefault((name, "JPEG"), []).append(Target(*peer, INFER, encoded))
        workers = max(psutil.cpu_count() // 2, 2)
        for name, count in ((f"tileloom --workers {workers}", workers), ("tileloom", 1)):
            ours = servers.enter_context(serving(run, run.cnn, "--workers", count))
            connections = 1 if count == 1 else 4 * count
            targets[name, "tensor"] = [Target(*ours, INFER, tensor, connections)]
            targets[name, "JPEG"] = [Target(*ours, CLASSIFY, classify_request(jpeg), connections)]
        time.sleep(4)  # The peers listen before their model is loaded.
        everyone = [target for variants in targets.values() for target in variants]
        for target in everyone:
            uvloop.run(target.load(8, 0.2))
        for target in everyone * rounds:  # In turns, so that a change in the machine's speed meets them all.
            target.measure(seconds)
        with Client(ours[0]) as client:
            through_client = 1000 * np.median([timed(client.classify, "cnn", jpeg)[0] for _ in range(500)])
    for title, figure, unit, best, peer in (
        ("One caller", "milliseconds", "ms", min, "MLServer"),
        ("32 callers", "rates", "calls/s", max, "Triton"),
        ("The server's CPU time for each of their calls", "cpu_microseconds", "us", min, "Triton"),
    ):
        print(f"  {title}")
        found = {key: best(np.median(getattr(each, figure)) for each in variants) for key, variants in targets.items()}
        for (name, kind), value in found.items():
            against = peer if (peer, kind) in found else "Triton"
            speed = value / found[against, kind] if best is max else found[against, kind] / value
            show(f"  {name}, {kind}", value, unit, **{f"the_speed_of_{against}": speed})
    show("Client.classify, from a path", through_client, "ms")


def lock(run, seconds=4):
    """how long a call holds Python's global lock, as py-spy samples it"""
    rate = 200
    for count in (1, 32):
        with serving(run, run.cnn) as (address, server):
            target = Target(address, server, CLASSIFY, classify_request(photograph(run), count))
            uvloop.run(target.load(8, 0.3))
            words = ["py-spy", "record", "--gil", "--nonblocking", "--format=raw", f"--rate={rate}"]
            words += [f"--pid={server.pid}", f"--duration={seconds}", f"--output={run.scratch / 'samples'}"]
            with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
                before = target.cpu_seconds()
                elapsed, answered = timed(uvloop.run, target.load(32 if count == 1 else 4, seconds))
                cpu = (target.cpu_seconds() - before) / elapsed
        stacks = (run.scratch / "samples").read_text().splitlines()
        held = sum(int(stack.split()[-1]) for stack in stacks) / rate / seconds
        each = held * elapsed / (answered * count)
        show(f"{count} to a call: a photograph holds the lock for", 1e6 * each, "us", its_CPU_time=held / cpu)
        show("  which caps one process at", 1 / each, "a second")


def startup(run):
    """whole commands, beside a Python that only imports what they need"""

    def importing(modules):
        return timed(subprocess.run, [sys.executable, "-c", f"import {modules}"], check=True, repeats=7)[0]

    picture = next((run.data / "cats_dogs/test_set/cats").iterdir())
    for words, modules in (
        (["--help"], "typer"),
        (
            ["classify", run.cnn, picture, "--device", run.device],
            "typer, grpc, numpy, onnxruntime, pydantic, PIL.Image",
        ),
    ):
        seconds = min(command(*words)[0] for _ in range(7))
        show(f"tileloom {words[0]}", seconds, "s", the_imports=seconds / importing(modules))
