"""torch's antialiased resize of 8-bit pixels, which transformers' processors and torchvision's v2 transforms use.

Its filters are Pillow's, but its weights are rounded to 16 bits. That moves some pixels by one level, which has
moved a vision transformer's scores by 0.02.
"""

import math
from functools import lru_cache

import numpy as np

from tileloom.core.transforms.resampling import Weights, centres
from tileloom.core.types import Array, Shape

TORCH_METHODS = {"bilinear-torch": 1, "bicubic-torch": 2}
"""Each method's radius, in source pixels when it enlarges."""


@lru_cache(64)
def _weights(old: int, new: int, radius: int) -> tuple[Weights, int]:
    """Whole-number weights, and how many of their bits are a fraction."""
    from scipy.sparse import csr_array

    positions, widening = centres(old, new)[:, None], max(1, old / new)
    reach = math.ceil(radius * widening)
    taps = np.floor(positions).astype(np.intp) + np.arange(-reach, reach + 1)
    far = np.minimum(np.abs(taps - positions) / widening, radius)
    cubic = np.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2)
    values = (1 - far if radius == 1 else cubic) * ((taps >= 0) & (taps < old))
    values /= values.sum(axis=1, keepdims=True)
    bits = next((bits for bits in range(22) if int(0.5 + values.max() * 2 ** (bits + 1)) >= 2**15), 22)
    rounded = np.trunc(values * 2**bits + np.copysign(0.5, values)).astype(np.int32)
    starts = np.arange(new + 1) * taps.shape[1]
    return csr_array((rounded.ravel(), np.clip(taps, 0, old - 1).ravel(), starts), shape=(new, old)), bits


def _resize_rows(pixels: Array, rows: int, radius: int) -> Array:
    if len(pixels) == rows:
        return pixels
    weights, bits = _weights(len(pixels), rows, radius)
    sums: Array = weights @ pixels.astype(np.int32, order="C").reshape(len(pixels), -1)
    sums += 1 << (bits - 1)
    sums >>= bits
    return sums.clip(0, 255, out=sums).astype(np.uint8).reshape(rows, *pixels.shape[1:])


def resize_as_torch(pixels: Array, size: Shape, method: str) -> Array:
    """For uint8 (H, W, C). The width is resized first, and rounded."""
    import cv2

    def turned(values: Array) -> Array:  # OpenCV's is several times as fast as NumPy's, for up to four channels.
        return np.atleast_3d(cv2.transpose(values)) if values.shape[2] <= 4 else values.swapaxes(0, 1)

    radius = TORCH_METHODS[method]
    return _resize_rows(turned(_resize_rows(turned(pixels), size[1], radius)), size[0], radius)
