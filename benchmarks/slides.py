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


def slide_rate(run, side=8192):
    """Megapixels a second in windows, file to file, beside one call for the whole image."""
    slide = write_slide(run.scratch / "rate.tif", side)
    for name, widths in (("a 1x1 convolution", ()), ("two 3x3 convolutions of 16 channels", (16, 16))):
        model = run.network(f"slide-{len(widths)}", "segment", 256, widths, 2)
        with Client.local(model, device=run.device) as client:
            client.segment(model.name, np.zeros((1024, 1024, 3), np.uint8), **TILING)
            whole, _ = timed(client.segment, model.name, slide, **TILING)
            windows, _ = timed(client.segment_large, model.name, slide, run.scratch / "mask.tif", **TILING)
        show(f"{name}, whole", side**2 / 1e6 / whole, "Mpx/s")
        show(f"{name}, in windows", side**2 / 1e6 / windows, "Mpx/s", whole=whole / windows)


def slide_memory(run, sides=(15_811, 50_000)):
    """`segment` on 2.5 gigapixels and on a tenth of that, with the server in the same process."""
    model, peaks = run.network("slide", "segment", 256, (), 2), []
    for side in sides:
        slide = write_slide(run.scratch / "slide.tif", side)
        options = ("--stride", 256, "--out", run.scratch / "masks", "--device", run.device)
        seconds, peak = command("segment", model, slide, *options)
        peaks.append(peak)
        show(f"{side:,} x {side:,}: peak memory", peak, "MB", the_smaller=peak / peaks[0])
        show(f"{side:,} x {side:,}: rate", side**2 / 1e6 / seconds, "Mpx/s")
