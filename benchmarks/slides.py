"""Slides: memory and rate in windows, beside the same pixels sent whole."""

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from harness import command, show, timed
from tileloom.client import Client

TILING = {"tile": 256, "stride": 128}


def write_slide(path, side):
    """JPEG tiles, as scanners write them, of a few stained-looking textures."""
    rng = np.random.default_rng(0)
    textures = [Image.fromarray(rng.integers(60, 256, (16, 16, 3), np.uint8)).resize((256, 256)) for _ in range(16)]
    encoded = [imagecodecs.jpeg8_encode(np.asarray(texture), level=70) for texture in textures]
    tiles = (encoded[index] for index in rng.integers(len(encoded), size=(-(-side // 256)) ** 2))
    options = {"tile": (256, 256), "compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=np.uint8, bigtiff=True, **options)
    return path


def in_memory_rate(client, model, slide, side):
    """Megapixels a second of one call for the whole file, from the file to the mask's array."""
    return side**2 / 1e6 / timed(lambda: client.segment(model.name, slide, **TILING).mask)[0]


def slide_rate(run, side=8192, rounds=3):
    """a 1x1 convolution, which shows all that windows cost, beside one call for a quarter of the pixels"""
    small, large = write_slide(run.scratch / "small.tif", side), write_slide(run.scratch / "large.tif", 2 * side)
    model, rates = run.network("free", "segment", 256, (), 2), []
    with Client.local(model, device=run.device) as client:
        client.segment(model.name, np.zeros((1024, 1024, 3), np.uint8), **TILING)
        for _ in range(rounds):
            seconds, _ = timed(client.segment_large, model.name, large, run.scratch / "mask.tif", **TILING)
            rates.append((in_memory_rate(client, model, small, side), (2 * side) ** 2 / 1e6 / seconds))
    whole, windows = np.median(rates, axis=0)
    show("in memory", whole, "Mpx/s")
    show("in windows, file to file", windows, "Mpx/s", in_memory=windows / whole)


def slide_memory(run, sides=(15_811, 50_000), small_side=8192):
    """`segment` with two 3x3 convolutions on 2.5 gigapixels and on a tenth, with the server in the same process"""
    model, peaks = run.network("slide", "segment", 256, (16, 16), 2), []
    small = write_slide(run.scratch / "small.tif", small_side)

    def in_memory():
        with Client.local(model, device=run.device) as client:
            client.segment(model.name, np.zeros((1024, 1024, 3), np.uint8), **TILING)
            return [in_memory_rate(client, model, small, small_side) for _ in range(2)]

    after = in_memory()
    for side in sides:
        slide = write_slide(run.scratch / "slide.tif", side)
        options = ("--stride", TILING["stride"], "--out", run.scratch / "masks", "--device", run.device)
        seconds, peak = command("segment", model, slide, *options)
        peaks.append(peak)
        before, after, rate = after, in_memory(), side**2 / 1e6 / seconds
        show(f"{side:,} x {side:,}: peak memory", peak, "MB", the_smaller=peak / peaks[0])
        show(f"{side:,} x {side:,}: rate", rate, "Mpx/s", in_memory=rate / np.median(before + after))
