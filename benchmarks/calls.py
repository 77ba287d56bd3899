"""Small calls, and start-up."""

import struct
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
import uvloop
from PIL import Image

from callers import Target
from harness import HERE, command, free_port, peer_python, process, serving, show, timed
from tileloom.client import Client
from tileloom.v1 import open_inference_pb2, vision_pb2

INFER = "/inference.GRPCInferenceService/ModelInfer"
CLASSIFY = "/tileloom.v1.VisionService/Classify"


def infer_request(model, name, datatype, shape, data):
    described = [{"name": name, "datatype": datatype, "shape": shape}]
    return open_inference_pb2.OpenInferRequest(model=model, inputs=described, raw_inputs=[data]).SerializeToString()


def classify_request(path, count=1):
    return vision_pb2.ClassifyRequest(model="cnn", images=[{"file": path.read_bytes()}] * count).SerializeToString()


def photograph(run):
    return min((run.data / "cats_dogs/test_set/cats").iterdir())


def calls(run, rounds=5, seconds=0.6):
    """a 50x50 CNN, from each of two load generators: one call at a time, then 32 callers"""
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
        words = [sys.executable, HERE.resolve() / "peers/bare_server.py", run.cnn / "model.onnx", port := free_port()]
        bare = f"127.0.0.1:{port}", servers.enter_context(process(words, port, run.scratch / "log"))
        targets["a bare grpcio handler", "tensor"] = [Target(*bare, "/bare/tensor", pixels.tobytes())]
        targets["a bare grpcio handler", "JPEG"] = [Target(*bare, "/bare/jpeg", file)]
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
    for generator in ("grpcio", "h2load"):
        for title, figure, unit, best, peer in (
            ("one caller", "latency", "ms", min, "MLServer"),
            ("32 callers", "rate", "calls/s", max, "Triton"),
            ("the server's CPU time for each of their calls", "cpu", "us", min, "Triton"),
        ):
            print(f"  From {generator}: {title}")
            found = {
                key: best(np.median(each.figures[figure, generator]) for each in variants)
                for key, variants in targets.items()
            }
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
