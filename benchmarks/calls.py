"""Small calls, and start-up."""

import asyncio
import subprocess
import sys
import time

import grpc
import numpy as np
import uvloop
from PIL import Image

from harness import HERE, command, free_port, peer_python, process, serving, show, timed
from tileloom.client import Client
from tileloom.client.inputs import to_message
from tileloom.v1 import open_inference_pb2, vision_pb2

INFER = "/inference.GRPCInferenceService/ModelInfer"
SECONDS = 2


def measure(address, method, request):
    """The median milliseconds of one call at a time, and the calls a second of 32 callers."""
    data = request.SerializeToString()

    async def caller(call, until, times):
        while (started := time.perf_counter()) < until:
            await call(data)
            times.append(time.perf_counter() - started)

    async def load(callers, seconds):
        async with grpc.aio.insecure_channel(address) as channel:
            call, times, until = channel.unary_unary(method), [], time.perf_counter() + seconds
            await asyncio.gather(*(caller(call, until, times) for _ in range(callers)))
        return times

    def blocking():
        with grpc.insecure_channel(address) as channel:
            call = channel.unary_unary(method)
            return [timed(call, data)[0] for _ in range(1500)]

    uvloop.run(load(8, 1))
    rates = [len(uvloop.run(load(32, SECONDS))) / SECONDS for _ in range(5)]
    return 1000 * np.median(blocking()), np.median(rates)


def calls(run):
    """a 50x50 CNN, from one load generator: one call at a time, then 32 callers"""
    picture = Image.open(next((run.data / "cats_dogs/test_set/cats").iterdir())).resize((50, 50))
    picture.save(jpeg := run.scratch / "small.jpg")
    tensor = (np.asarray(picture).transpose(2, 0, 1)[None] / 255).astype(np.float32)
    described = [{"name": "image", "datatype": "FP32", "shape": tensor.shape}]
    infer = open_inference_pb2.OpenInferRequest(model="cnn", inputs=described, raw_inputs=[tensor.tobytes()])
    results = {}
    for name, script in (("Triton", "triton_server.py"), ("MLServer", "mlserver_server.py")):
        tried = []
        for batching in ("batched", "single"):
            ports = [free_port() for _ in range(3)]
            words = [
                peer_python(name.lower()),
                HERE.resolve() / "peers" / script,
                run.cnn / "model.onnx",
                batching,
                *ports,
            ]
            with process(words, ports[0], run.scratch / "peer.log"):
                time.sleep(4)  # Both listen before their model is loaded.
                tried.append(measure(f"127.0.0.1:{ports[0]}", INFER, infer))
        results[name] = min(latency for latency, _ in tried), max(rate for _, rate in tried)
    with serving(run, run.cnn) as (address, _), Client(address) as client:
        results["tileloom, the same tensor request"] = measure(address, INFER, infer)
        request = vision_pb2.ClassifyRequest(model="cnn", images=[to_message(jpeg)])
        results["tileloom Classify, which also decodes a JPEG"] = measure(
            address, "/tileloom.v1.VisionService/Classify", request
        )
        through_client = 1000 * np.median([timed(client.classify, "cnn", jpeg)[0] for _ in range(1000)])
    for name, (latency, _) in results.items():
        show(name, latency, "ms", of_Triton=latency / results["Triton"][0])
    show("Client.classify, from a path", through_client, "ms", of_Triton=through_client / results["Triton"][0])
    for name, (_, rate) in results.items():
        show(name, rate, "calls/s", Triton=rate / results["Triton"][1])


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
