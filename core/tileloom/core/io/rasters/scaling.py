"""A raster at another resolution. A pixel's value never depends on the window that it is read in."""

import math

import numpy as np
from PIL import Image

from tileloom.core.io.rasters.base import Box, Raster, Window, blocks
from tileloom.core.types import Array, Size

TOLERANCE = 0.02
"""A stored level within this share of the wanted resolution is read as it is, as scanners call 0.499 "0.5"."""
_SOURCE_SIDE = 2048


def size_at(raster: Raster, factors: tuple[float, float]) -> Size:
    """The size with pixels so many times as high and as wide as the finest."""
    height, width = (side / factor for side, factor in zip(raster.size, factors, strict=True))
    for level in raster.levels:
        if abs(level[0] - height) <= TOLERANCE * height and abs(level[1] - width) <= TOLERANCE * width:
            return level
    return max(int(height + 1e-6), 1), max(int(width + 1e-6), 1)


def _resize(values: Array, size: Size, area: tuple[float, float, float, float], method: Image.Resampling) -> Array:
    if values.dtype == np.uint8 and values.shape[2] == 3:
        return np.asarray(Image.fromarray(values).resize(size[::-1], method, area))
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, 2, 0))
    resized = np.stack([np.asarray(plane.resize(size[::-1], method, area)) for plane in planes], axis=2)
    return (resized if values.dtype.kind == "f" else resized.round()).astype(values.dtype)


class Scaled:
    """Reads from the coarsest stored level that is fine enough."""

    def __init__(self, raster: Raster, size: Size, nearest: bool = False) -> None:
        """`nearest` picks values, as masks need, from the finest level. Else they are averaged."""
        self.raster, self.size, self._nearest = raster, size, nearest
        fine = [index for index, level in enumerate(raster.levels) if level[0] >= size[0] and level[1] >= size[1]]
        self._level = fine[-1] if fine and not nearest else 0
        self._stored = raster.levels[self._level]
        self._steps = self._stored[0] / size[0], self._stored[1] / size[1]
        self.factors = raster.size[0] / size[0], raster.size[1] / size[1]
        """The height and width of a pixel, in pixels of the finest level."""

    def _read_stored(self, box: Box) -> Window:
        values, valid = self.raster.read(box, self._level)
        palette = None if self._nearest else self.raster.palette
        return Window(values if palette is None else np.take(palette, values[..., 0], axis=0, mode="clip"), valid)

    def read(self, box: Box) -> Window:
        if self._stored == self.size:
            return self._read_stored(box)
        side = max(min(int(_SOURCE_SIDE / max(self._steps)), 512), 1)
        values, valid = None, np.ones(box.size, bool)
        for block in blocks(self.size, (side, side), box):
            found, part = self._read_block(block), block.overlap(box)
            if values is None:
                values = np.empty((*box.size, found.values.shape[2]), found.values.dtype)
            values[part.within(box)] = found.values[part.within(block)]
            if found.valid is not None:
                valid[part.within(box)] = found.valid[part.within(block)]
        assert values is not None
        return Window(values, None if valid.all() else valid)

    def _read_block(self, block: Box) -> Window:
        top, left, bottom, right = (edge * step for edge, step in zip(block, self._steps * 2, strict=True))
        source = Box(int(top) - 1, int(left) - 1, math.ceil(bottom) + 1, math.ceil(right) + 1)
        source = source.overlap(Box.whole(self._stored))
        values, valid = self._read_stored(source)
        rows = ((np.arange(block.top, block.bottom) + 0.5) * self._steps[0]).astype(int) - source.top
        columns = ((np.arange(block.left, block.right) + 0.5) * self._steps[1]).astype(int) - source.left
        valid = None if valid is None else valid[rows][:, columns]
        if self._nearest:
            return Window(values[rows].take(columns, axis=1), valid)
        height, width = source.size
        area = left - source.left, top - source.top, min(right - source.left, width), min(bottom - source.top, height)
        method = Image.Resampling.BOX if min(self._steps) >= 1 else Image.Resampling.BILINEAR
        return Window(_resize(values, block.size, area, method), valid)
