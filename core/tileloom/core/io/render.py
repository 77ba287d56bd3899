"""Masks, overlays and thumbnails as image files."""

import colorsys
import io

import numpy as np
from PIL import Image

from tileloom.core.io.planes import largest_component_centre, three_planes
from tileloom.core.types import Array, Geometry

MOST_CLASSES = 256
"""What a palette PNG can hold."""

_PLANE_SIDE = 512
_TINT = 80
"""The opacity of a class's colour in an overlay, out of 255."""
_HUES = [colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 1 - index % 3 * 0.15) for index in range(255)]
_COLOURS = (np.array([(0, 0, 0), *_HUES]) * 255).astype(np.uint8)
OVERLAY_COLOURS = _COLOURS[:, [2, 0, 1]]
"""Class 1 is green, since red is lost on stained tissue and on the retina."""
_BLACK_AND_WHITE = np.array([(0, 0, 0), (255, 255, 255)], np.uint8)


def _paletted(ids: Array, palette: Array) -> Image.Image:
    image = Image.fromarray(ids)
    image.putpalette(palette.tobytes())
    return image


def class_colours(classes: int) -> Array:
    """uint8 (classes, 3)."""
    return _BLACK_AND_WHITE if classes == 2 else _COLOURS[:classes]


def _encode(image: Image.Image, file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def mask_png(ids: Array, classes: int) -> bytes:
    """A palette PNG whose indices are the class ids, in colours that can be told apart."""
    return _encode(_paletted(ids, class_colours(classes)), "PNG", compress_level=1)


def to_display(pixels: Array) -> Array:
    """Channels-last values as 8-bit grey or RGB: their first band, or their first three."""
    pixels = pixels[..., : 3 if pixels.shape[-1] >= 3 and pixels.ndim == 3 else 1]
    if pixels.dtype == np.uint8:
        return pixels
    # Deep and float images seldom fill their range, and often have outliers.
    sample = pixels[(slice(None, None, 1 + max(pixels.shape) // 256),) * (pixels.ndim - 1)].astype(np.float32)
    low, high = np.percentile(sample, [0.5, 99.5]).tolist()
    if low == high:
        low, high = float(pixels.min()), float(pixels.max())
    stretched: Array = (pixels - np.float32(low)) * np.float32(255 / (high - low or 1))
    return np.clip(stretched, 0, 255, out=stretched).astype(np.uint8)


def _picture(pixels: Array) -> Image.Image:
    shown = to_display(pixels)
    return Image.fromarray(shown if shown.shape[2] == 3 else shown[..., 0])


def thumbnail(pixels: Array, side: int) -> bytes:
    """A JPEG of (H, W, C) pixels, at most `side` on its longer side."""
    image = _picture(pixels)
    image.thumbnail((side, side))
    return _encode(image, "JPEG", quality=85)


def overlay(pixels: Array, ids: Array, geometry: Geometry) -> bytes:
    """A PNG of channels-last pixels, with each class but 0 tinted and outlined in a colour of its own.

    Of a volume it shows three planes through the largest object.
    """
    if ids.ndim == 3:
        point = largest_component_centre(ids > 0)
        pixels, ids = (three_planes(volume, point, geometry, _PLANE_SIDE) for volume in (to_display(pixels), ids))
    outline = np.zeros(ids.shape, bool)
    for values, marks in ((ids, outline), (ids.T, outline.T)):
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    opacity = np.where(outline, np.uint8(255), np.uint8(_TINT)) * (ids > 0)
    colours = _paletted(np.ascontiguousarray(ids), OVERLAY_COLOURS).convert("RGB")
    blended = Image.composite(colours, _picture(pixels).convert("RGB"), Image.fromarray(opacity))
    return _encode(blended, "PNG", compress_level=1)
