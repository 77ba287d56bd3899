"""Reading images, beside the libraries that a user would call."""

import io

import numpy as np
import tifffile
from PIL import Image

from harness import show, timed
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits

LIMITS = Limits()


def with_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def with_tifffile(data):
    return tifffile.imread(io.BytesIO(data))


def with_tileloom(data):
    return LazyImage(data, LIMITS).decode().values


def files(run):
    photograph = Image.open(next((run.data / "hrf" / "images").iterdir()))
    for file_format in ("JPEG", "PNG"):
        for size in ((50, 50), (500, 375), (2000, 1500)):
            buffer = io.BytesIO()
            photograph.resize(size).save(buffer, file_format)
            yield f"{file_format}, {size[0]}x{size[1]}", buffer.getvalue(), with_pillow
    for compression in (None, "zlib", "lzw"):
        for side in (256, 2048):
            buffer = io.BytesIO()
            deep = np.asarray(photograph.resize((side, side)).convert("L"), np.uint16) * 200
            tifffile.imwrite(buffer, deep, compression=compression)
            yield f"16-bit TIFF, {side}x{side}, {compression or 'plain'}", buffer.getvalue(), with_tifffile


def decoding(run):
    """from a file's bytes to its pixels, with the checks of its header"""
    for label, data, peer in files(run):
        repeats = min(200, max(5, 2_000_000 // len(data)))
        turns = [[timed(read, data)[0] for read in (with_tileloom, peer)] for _ in range(repeats)]
        ours, theirs = np.min(turns, axis=0)
        show(label, ours * 1000, "ms", **{peer.__name__.removeprefix("with_"): theirs / ours})
