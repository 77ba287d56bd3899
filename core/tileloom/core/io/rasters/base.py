"""What every reader of windows gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tileloom.core.types import Array, Size


class Box(NamedTuple):
    """A rectangle of pixels. The bottom row and the right column are not in it."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, size: Size) -> Self:
        return cls(0, 0, *size)

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where it lies in an array that holds the outer box."""
        return slice(self.top - outer.top, self.bottom - outer.top), slice(
            self.left - outer.left, self.right - outer.left
        )

    def overlap(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


def blocks(size: Size, block: Size, touching: Box | None = None) -> Iterator[Box]:
    """The cells of a grid over an image, row by row. Those at its end are cut short."""
    box = touching or Box.whole(size)
    for top in range(box.top - box.top % block[0], box.bottom, block[0]):
        for left in range(box.left - box.left % block[1], box.right, block[1]):
            yield Box(top, left, min(top + block[0], size[0]), min(left + block[1], size[1]))


class Window(NamedTuple):
    values: Array
    """(height, width, channels), as stored."""
    valid: Array | None = None
    """bool (height, width): false where the file has no data. None if it has data everywhere."""


@dataclass(frozen=True)
class Georeference:
    crs: str
    """As WKT. Empty if the file names none."""
    transform: tuple[float, ...]
    """(a, b, c, d, e, f): x = a * column + b * row + c, and y = d * column + e * row + f."""

    def scaled(self, down: float, across: float) -> "Georeference":
        a, b, c, d, e, f = self.transform
        return Georeference(self.crs, (a * across, b * down, c, d * across, e * down, f))


class Raster(ABC):
    """An open file. Threads may read from it at once."""

    levels: list[Size]
    """The (height, width) of each stored resolution, from the finest."""
    channels: int
    dtype: np.dtype[Any]
    spacing: tuple[float, float] | None = None
    """The height and width of a pixel of the finest level, if the file states them."""
    unit: str = "um"
    georeference: Georeference | None = None
    palette: Array | None = None
    """uint8 (entries, 3), if the values are indices into it."""
    full_scale: int | None = None
    """The value of white, where the file states one that its type does not imply."""

    @property
    def size(self) -> Size:
        return self.levels[0]

    @abstractmethod
    def read(self, box: Box, level: int = 0) -> Window: ...

    def close(self) -> None:  # noqa: B027
        pass


class ArrayRaster(Raster):
    """An image that is already in memory."""

    def __init__(self, values: Array, palette: Array | None = None) -> None:
        self._values, self.palette = np.atleast_3d(values), palette
        self.levels, self.channels, self.dtype = [values.shape[:2]], self._values.shape[2], values.dtype

    def read(self, box: Box, level: int = 0) -> Window:
        return Window(self._values[box.top : box.bottom, box.left : box.right])
