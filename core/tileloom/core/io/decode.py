"""Pictures to pixels on one scale, 0..255."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from tileloom.core.io.files import check_array, decoding, load_upright, narrow, open_file, size_of
from tileloom.core.limits import Limits
from tileloom.core.types import Array, ImageData
from tileloom.wire.errors import InvalidInput

Shortcut = Callable[[Image.Image], Image.Image]
"""Applied to an opaque 8-bit image before it becomes an array."""
DECODING_BYTES = 20
"""About how many bytes a pixel takes while it is decoded and preprocessed."""


@dataclass(frozen=True)
class Pixels:
    values: Array
    """(H, W, C), upright, RGB if in colour. uint8 where that is exact, else float32."""
    unit_range: bool = False
    """The source holds floats within 0..1, so it may be either very dark or already rescaled."""


class LazyImage:
    """An image whose size is known and within the limits, but whose pixels are not decoded yet."""

    def __init__(self, data: ImageData, limits: Limits) -> None:
        self._data = data
        self._limits = limits
        opened = open_file(data, "image", limits) if isinstance(data, bytes) else data
        self._source = opened if isinstance(opened, Image.Image) else check_array(opened, "image", limits)
        self.size = size_of(self._source)
        """Before any orientation tag is followed."""

    def decode(self, channels: int | None = 3, shortcut: Shortcut | None = None) -> Pixels:
        """Pixels for a model with so many channels, or for None to look at. Transparency is laid over white."""
        if isinstance(self._source, Image.Image):
            with decoding("image", self._limits):
                raw = np.atleast_3d(self._read(self._source, shortcut))
        else:
            raw = self._source
        values, unit_range = _to_scale(raw)
        found = values.shape[2]
        if found != channels and found in (2, 4) and raw.dtype.kind == "u":
            values = _over_white(values)
        elif channels and found != channels and not {found, channels} <= {1, 3}:
            raise InvalidInput(
                f"the image has {found} channels (shape {raw.shape}, channels last), but the model takes {channels}"
            )
        return Pixels(narrow(values), unit_range)

    def _read(self, image: Image.Image, shortcut: Shortcut | None) -> Array:
        if _is_deep_colour(image) and isinstance(self._data, bytes):
            return _read_deep_colour(image, self._data)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
        load_upright(image)
        if image.mode.startswith("I;16") and bits == (12,):
            return np.asarray(image).astype(np.float32) * 255 / 4095
        if image.mode == "I" and image.format == "PPM":
            return np.asarray(image).astype(np.uint16)
        if image.mode == "F" or image.mode.startswith("I"):
            return np.asarray(image)
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        image = image if image.mode == mode else image.convert(mode)
        return np.asarray(shortcut(image) if shortcut and "A" not in mode else image)


def _to_scale(raw: Array) -> tuple[Array, bool]:
    if raw.dtype == np.uint8:
        return raw, False
    if raw.dtype == bool:
        return raw.astype(np.uint8) * 255, False
    with np.errstate(over="ignore"):
        values = raw.astype(np.float32)
    if raw.dtype.name == "uint16":
        values /= 257
    if raw.dtype.kind != "f":
        return values, False
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        raise InvalidInput("the image holds NaN or infinite values")
    return values, bool(low >= 0 and 0 < high <= 1)


def _over_white(values: Array) -> Array:
    colour, alpha = values[..., :-1], values[..., -1:]
    if alpha.min() == 255:
        return colour
    blended: Array = 255 - (255 - colour.astype(np.float32)) * alpha / 255
    return blended


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour."""
    tiles = getattr(image, "tile", None)
    return image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in str(tiles and tiles[0])


def _read_deep_colour(image: Image.Image, data: bytes) -> Array:
    import cv2

    load_upright(image)  # Checks the whole file, and gives the alpha.
    # These flags follow the orientation tag, as Pillow has just done.
    colour = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if colour is None or size_of(colour) != size_of(image):
        raise InvalidInput("the image's 16-bit colour cannot be read")
    if not image.has_transparency_data:
        return colour[..., ::-1]
    alpha = np.asarray(image.convert("RGBA").getchannel("A")).astype(np.uint16) * 257
    return np.dstack([colour[..., ::-1], alpha])
