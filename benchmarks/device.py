"""A network that costs nothing, which shows what the host must do. It stands in for a GPU where there is none."""

import time
from contextlib import contextmanager

import numpy as np

from harness import serving, show, timed, watching
from tileloom.client import Client
from tileloom.core.io.decode import LazyImage
from tileloom.core.io.render import mask_png
from tileloom.core.limits import Limits
from tileloom.server import ServerSettings, in_background
from tileloom.server.runtime.device import Device
from tiles import PUBLISHED

AS_A_GPU = Device(batch_bytes=Device.cuda(0).batch_bytes, pads_batches=True)
"""The CPU, with a GPU's batches."""


@contextmanager
def watching_runs():
    """Gives a list that fills with the start and the end of each run in onnxruntime."""
    import onnxruntime

    runs, session = [], onnxruntime.InferenceSession
    originals = {name: getattr(session, name) for name in ("run", "run_with_iobinding")}

    def watched(original):
        def run(*arguments, **options):
            started = time.perf_counter()
            result = original(*arguments, **options)
            runs.append((started, time.perf_counter()))
            return result

        return run

    try:
        for name, original in originals.items():
            setattr(session, name, watched(original))
        yield runs
    finally:
        for name, original in originals.items():
            setattr(session, name, original)


def idle_seconds(client, name, image, tiling):
    """The time of one call during which onnxruntime is running nothing."""
    with watching_runs() as runs:
        seconds, _ = timed(client.segment, name, image, **tiling)
    starts, ends = np.array(sorted(runs)).T
    busy_until = np.maximum.accumulate(ends)
    return seconds - (busy_until[-1] - starts[0] - np.maximum(starts[1:] - busy_until[:-1], 0).sum())


def host(run):
    """a 1x1 convolution: the time outside onnxruntime's runs, beside decoding the image and encoding its mask"""
    drive, photograph = run.data / "drive/test/images/01_test.tif", run.data / "hrf/images/01_h.jpg"
    for label, image, side, classes, tiling in (
        ("11,445 tiles of 48, 2 classes", drive, 48, 2, PUBLISHED),
        ("8 megapixels, tiles of 512, 2 classes", photograph, 512, 2, {}),
        ("8 megapixels, tiles of 512, 20 classes", photograph, 512, 20, {}),
    ):
        model, data = run.network(f"free-{side}-{classes}", "segment", side, (), classes), image.read_bytes()
        with serving(run, model) as (address, server), Client(address) as client, watching(server) as memory:
            seconds, result = timed(client.segment, model.name, data, repeats=3, **tiling)
        show(f"{label}: the call, in {max(memory):.0f} MB", seconds, "s")
        files = timed(lambda data=data: LazyImage(data, Limits()).decode(), repeats=5)[0]
        files += timed(mask_png, result.mask, classes, repeats=5)[0]
        show("    decoding and encoding", files, "s")
        for batches, device in (("a CPU's", Device()), ("a GPU's", AS_A_GPU)):
            with in_background(ServerSettings(model, "127.0.0.1:0", [device])) as address, Client(address) as client:
                outside = min(idle_seconds(client, model.name, data, tiling) for _ in range(3))
            show(f"    outside the runs, with {batches} batches", outside, "s", that=outside / files)
