"""Plain JPEG files, read with simplejpeg. It gives Pillow's pixels, and reads a thumbnail in a third of the time."""

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from tileloom.core.io.photographs import open_photograph
from tileloom.core.io.source import ImageSource, Pixels, Shortcut
from tileloom.core.types import Array

_COLOUR_SPACES = {"Gray": "GRAY", "YCbCr": "RGB"}
_THUMBNAIL_PIXELS = 128 * 128
"""Past this, handing the pixels to Pillow to be resized costs more than decoding them here saves."""


def open_plain_jpeg(data: bytes, what: str) -> "PlainJpeg | None":
    """None unless the file is a sound grey or colour JPEG, with no Exif or XMP data that could turn it."""
    if not data.startswith(b"\xff\xd8\xff") or b"Exif\0\0" in data or b"tiff:Orientation" in data:
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # The second is for a subsampling that it has no name for.
        return None
    return PlainJpeg(data, what, (height, width), _COLOUR_SPACES[space]) if space in _COLOUR_SPACES else None


class PlainJpeg(ImageSource):
    kind = "photograph"
    lossy = True

    def __init__(self, data: bytes, what: str, size: tuple[int, int], space: str) -> None:
        self._data, self._what, self._space = data, what, space
        self.size, self.channels = size, 3 if space == "RGB" else 1

    def read(self) -> Array:
        try:
            return np.asarray(simplejpeg.decode_jpeg(self._data, self._space))
        except ValueError:  # It stops at any of libjpeg's warnings. Pillow tells the harmless ones from damage.
            return self._with_pillow().read()

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        if shortcut and self.size[0] * self.size[1] > _THUMBNAIL_PIXELS:
            return self._with_pillow().read_pixels(raw, shortcut)
        return self._pixels(self.read())

    def _with_pillow(self) -> ImageSource:
        photograph = open_photograph(self._data, self._what)
        assert photograph
        return photograph


def decode_with_fast_dct(data: bytes, channels: int) -> Array | None:
    """The pixels that TensorFlow gives, before any turning. None unless the file is a sound grey or colour JPEG."""
    try:
        if simplejpeg.decode_jpeg_header(data)[2] not in _COLOUR_SPACES:
            return None
        return np.asarray(simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", fastdct=True))
    except (ValueError, KeyError):
        return None
