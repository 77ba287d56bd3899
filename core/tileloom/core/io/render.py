"""Masks and thumbnails as image files."""

import colorsys
import io

import numpy as np
from PIL import Image

from tileloom.core.types import Array

MOST_CLASSES = 256
"""What a palette PNG can hold."""

_HUES = [colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 1 - index % 3 * 0.15) for index in range(255)]
_COLOURS = (np.array([(0, 0, 0), *_HUES]) * 255).astype(np.uint8)
_BLACK_AND_WHITE = np.array([(0, 0, 0), (255, 255, 255)], np.uint8)
# Right background, right foreground, false positive, missed, wrong class, not scored.
_OUTCOMES = np.array(
    [(0, 0, 0), (200, 200, 200), (255, 140, 0), (40, 150, 255), (230, 60, 200), (60, 60, 60)], np.uint8
)


def _paletted(ids: Array, palette: Array) -> Image.Image:
    image = Image.fromarray(ids)
    image.putpalette(palette.tobytes())
    return image


def _coloured(ids: Array, classes: int) -> Image.Image:
    return _paletted(ids, _BLACK_AND_WHITE if classes == 2 else _COLOURS[:classes])


def _encode(image: Image.Image, file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def mask_png(ids: Array, classes: int) -> bytes:
    """A palette PNG whose indices are the class ids, in colours that can be told apart."""
    return _encode(_coloured(ids, classes), "PNG", compress_level=1)


def thumbnail(pixels: Array, side: int) -> bytes:
    """A JPEG of (H, W, C) pixels, at most `side` on its longer side."""
    pixels = pixels if pixels.shape[2] == 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:  # Deep and float images seldom fill their range.
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    return _encode(image, "JPEG", quality=85)


def _mask_thumbnail(image: Image.Image, side: int) -> bytes:
    if max(image.size) > side:  # Averaging keeps thin lines that picking pixels would lose.
        image = image.convert("RGB")
        image.thumbnail((side, side), Image.Resampling.BOX)
        image = image.quantize(64, Image.Quantize.FASTOCTREE)
    return _encode(image, "PNG")


def mask_panels(truth: Array, predicted: Array, scored: Array | None, classes: int, side: int) -> dict[str, bytes]:
    """Thumbnails of the truth, the prediction, and where they differ."""
    outcome = (truth > 0).astype(np.uint8)
    wrong = truth != predicted
    outcome[wrong] = 4
    outcome[wrong & (truth == 0)] = 2
    outcome[wrong & (predicted == 0)] = 3
    if scored is not None:
        outcome[~scored] = 5
    panels = {
        "truth": _coloured(truth, classes),
        "prediction": _coloured(predicted, classes),
        "errors": _paletted(outcome, _OUTCOMES),
    }
    return {name: _mask_thumbnail(image, side) for name, image in panels.items()}
