"""Cutting and blending inside the ONNX graph, as a rival to the server's way of doing it on the host."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

from harness import serving, show, timed
from tileloom.client import Client
from tileloom.convert.graph import Builder
from tileloom.server.runtime.device import choose_devices, count_cores
from tiles import PUBLISHED, drive, preprocessed


def banded(model, rows, width, stride=5, tile=48):
    """The model inside a graph that takes a band of the image, and gives the sum of its tiles' results."""
    tops, lefts = np.arange(rows) * stride, np.arange(0, width - tile + 1, stride)
    down, across = (starts[:, None] + np.arange(tile) for starts in (tops, lefts))
    before, after = Builder("cut/"), Builder("blend/")
    tiles = before.add("Gather", before.add("Gather", "band", down, axis=0), across, axis=2)
    before.add("Reshape", before.add("Transpose", tiles, perm=(0, 2, 1, 3)), np.array([-1, 1, tile, tile]))
    before.nodes[-1].output[0] = model.graph.input[0].name
    maps = after.add("Gather", model.graph.output[0].name, np.array(1), axis=1)
    maps = after.add("Transpose", after.add("Reshape", maps, np.array([rows, -1, tile, tile])), perm=(0, 2, 1, 3))
    maps = after.add("Reshape", maps, np.array([rows * tile, -1]))
    total = after.add(
        "MatMul", after.add("MatMul", np.eye(down.max() + 1)[down.ravel()].T, maps), np.eye(width)[across.ravel()]
    )
    before.nodes += [*model.graph.node, *after.nodes]
    before.weights += [*model.graph.initializer, *after.weights]
    return before.model("band", (int(down.max()) + 1, width), total, model.opset_import[0].version).SerializeToString()


def stitching(run):
    """the same tiles, blended on the host by the server and on the device by the graph"""
    (device,) = choose_devices(run.device)
    rows, bands = (1, 16) if device.gpu is None else (6, 18)
    image = preprocessed(run, drive(run)[0].image)[: (rows * bands - 1) * 5 + 48]
    session = device.open_session(banded(onnx.load(run.vessels / "model.onnx"), rows, image.shape[1]), threads=1)
    height, tops = (rows - 1) * 5 + 48, range(0, rows * bands * 5, rows * 5)

    def in_graph():
        total = np.zeros_like(image)
        with ThreadPoolExecutor(count_cores() if device.gpu is None else 1) as pool:
            sums = pool.map(lambda top: session.run(None, {"band": image[top : top + height]})[0], tops)
            for top, band in zip(tops, sums, strict=True):
                total[top : top + height] += band
        return total

    graph_seconds, _ = timed(in_graph, repeats=2)
    with serving(run, run.vessels) as (address, _), Client(address) as client:
        seconds, result = timed(client.segment, "vessels", (image * 255).astype(np.uint8), repeats=2, **PUBLISHED)
    show("in the graph, with no RPC", result.tiles / graph_seconds, "tiles/s")
    show("on the host, through gRPC", result.tiles / seconds, "tiles/s", in_the_graph=graph_seconds / seconds)
