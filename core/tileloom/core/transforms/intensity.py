"""Steps that change values. Each takes channels-last pixels, uint8 or float32, on any number of axes."""

from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np

from tileloom.core.io.files import narrow
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput


def gray(pixels: Array) -> Array:
    if pixels.shape[-1] == 1:
        return pixels
    if pixels.shape[-1] != 3:
        raise InvalidInput(f"`gray` needs 1 or 3 channels, but the image has {pixels.shape[-1]}; choose with `bands`")
    # Whole-number weights make the sum exact, so a grey picture saved as RGB keeps its levels.
    total = pixels[..., :1] * np.float32(299)
    total += pixels[..., 1:2] * np.float32(587)
    total += pixels[..., 2:] * np.float32(114)
    total /= 1000
    return narrow(total)


def bands(pixels: Array, numbers: Sequence[int]) -> Array:
    """The bands with these numbers, counted from 1."""
    if max(numbers) > pixels.shape[-1]:
        raise InvalidInput(f"`bands` asks for band {max(numbers)}, but the image has {pixels.shape[-1]}")
    return np.take(pixels, [number - 1 for number in numbers], axis=-1)


def on_channel(pixels: Array, apply: Callable[[Array], Array], number: int) -> Array:
    changed = pixels.astype(np.float32)
    changed[..., number - 1 : number] = apply(bands(pixels, [number]))
    return changed


def minmax(pixels: Array) -> Array:
    low, high = float(pixels.min()), float(pixels.max())
    stretched: Array = np.subtract(pixels, low, dtype=np.float32)
    if high > low:
        stretched /= high - low
        stretched *= 255
    return stretched


def clip(pixels: Array, low: float, high: float) -> Array:
    clipped: Array = np.clip(pixels, np.float32(low), np.float32(high))
    return clipped


def window(pixels: Array, low: float | Array, high: float | Array) -> Array:
    """Map low..high to 0..1, and clip. Where the two are equal, all that is above them becomes 1."""
    scaled: Array = pixels - np.float32(low)
    with np.errstate(over="ignore"):
        scaled /= np.maximum(np.float32(high - low), np.finfo(np.float32).tiny)
    return np.clip(scaled, 0, 1, out=scaled)


def percentile(pixels: Array, low: float, high: float) -> Array:
    """A window between two percentiles of each channel."""
    limits = np.percentile(pixels.reshape(-1, pixels.shape[-1]), [low, high], axis=0)
    return window(pixels, limits[0], limits[1])


def zscore(pixels: Array, over: str) -> Array:
    """Give each channel mean 0 and deviation 1, over "all" pixels, or only the "nonzero" or "filled" ones."""
    chosen: Array | EllipsisType = ...
    if over == "filled":
        from scipy.ndimage import binary_fill_holes

        chosen = binary_fill_holes(pixels.any(axis=-1))
    scores = pixels.astype(np.float32)
    for channel in np.moveaxis(scores, -1, 0):
        if over == "nonzero":
            chosen = channel != 0
        values = channel[chosen]
        if values.size:
            values -= np.float32(values.mean(dtype=np.float64))
            values /= np.float32(np.sqrt(np.square(values).mean(dtype=np.float64)) or 1)
            channel[chosen] = values
    return scores


def clahe(pixels: Array, limit: float, grid: int) -> Array:
    """For one picture, (H, W, C)."""
    import cv2

    if pixels.dtype != np.uint8:
        if pixels.min() < -128 or pixels.max() > 384:  # Bicubic resizing overshoots a little.
            raise InvalidInput("`clahe` needs pixels within 0..255; put `minmax` before it")
        # The nudge keeps a level that float32 left just short of a whole number from dropping by one.
        pixels = np.clip(pixels + np.float32(2e-5), 0, 255).astype(np.uint8)
    equalizer = cv2.createCLAHE(limit, (grid, grid))
    return np.dstack([equalizer.apply(pixels[..., channel]) for channel in range(pixels.shape[2])])


def gamma(pixels: Array, power: float) -> Array:
    if pixels.dtype == np.uint8:
        table = (255 * (np.arange(256) / 255) ** (1 / power) + 1e-9).astype(np.uint8)
        return table[pixels]
    corrected: Array = 255 * (np.maximum(pixels, 0) / 255) ** (1 / power)
    return corrected


def scale_and_shift(pixels: Array, scale: Array, offset: Array) -> Array:
    scaled: Array = pixels * scale.astype(np.float32, copy=False)
    scaled += offset.astype(np.float32, copy=False)
    return scaled
