"""What every reader gives: a header first, and then the stored values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from tileloom.core.types import Array, Geometry, Shape, SpatialImage
from tileloom.wire.errors import InvalidInput

Shortcut = Callable[[Image.Image], Image.Image]
"""Applied to an opaque 8-bit photograph before it becomes an array."""


@dataclass(frozen=True)
class Pixels:
    values: Array
    """(*size, channels), upright, in the file's own type and units."""
    full_scale: float | None = None
    """The value of white, where the file states one that its type does not imply."""
    geometry: Geometry | None = None
    is_picture: bool = True
    """Three channels are red, green and blue, and not separate stains or modalities."""


class ImageSource(ABC):
    """An image whose header has been read. Creating one decodes no pixel."""

    size: Shape
    """(height, width) of the upright picture, or (x, y, z) of a volume."""
    channels: int
    itemsize: int = 1
    """The bytes of one value, once it is read."""
    geometry: Geometry = Geometry()
    kind: Literal["photograph", "bands", "channels"] = "bands"
    """A photograph's second or fourth channel is transparency. An extra band may be. A channel never is."""
    lossy: bool = False
    orientation: int = 1
    """The Exif or TIFF tag, which reading follows."""

    @abstractmethod
    def read(self) -> Array:
        """The stored values, as (*size, channels). Those of a palette image are its indices."""

    def palette(self) -> Array | None:
        """uint8 (entries, 3): the colours of the stored values, unless they are only a way to display them."""
        return None

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        """The picture that the stored values stand for; if `raw`, as near to them as the format allows."""
        return self._pixels(self.read())

    def _pixels(self, values: Array, full_scale: float | None = None) -> Pixels:
        return Pixels(values, full_scale, self.geometry, self.kind != "channels")


class ArraySource(ImageSource):
    def __init__(self, data: Array | SpatialImage, what: str, axes: int) -> None:
        """A bare array of three dimensions is a volume if `axes` is 3, and else a picture with channels."""
        if isinstance(data, np.ndarray):
            is_volume = data.ndim == 4 == axes + 1 or data.ndim == 3 == axes
            data = SpatialImage(data, Geometry((1.0, 1.0, 1.0)) if is_volume else self.geometry)
        values, self.geometry, self._black_level = data.values, data.geometry, data.black_level
        if values.ndim - self.geometry.axes not in (0, 1):
            sides = "height, width" if self.geometry.axes == 2 else "x, y, z"
            raise InvalidInput(f"the {what} must be ({sides}) or ({sides}, channels); got {values.shape}")
        self._values = values if values.ndim > self.geometry.axes else values[..., None]
        self.size, self.channels = self._values.shape[:-1], self._values.shape[-1]
        self.itemsize = values.itemsize
        self.kind = "bands" if self.geometry.axes == 2 else "channels"

    def read(self) -> Array:
        return self._values

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        values = self._values
        if raw or self._black_level is None:
            return self._pixels(values)
        return self._pixels((np.float32(self._black_level) - values).astype(values.dtype))
