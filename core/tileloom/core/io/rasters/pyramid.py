"""A mask as a tiled TIFF with overviews. Its tiles are compressed as they come, and put in order at the end."""

import math
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from tileloom.core.io.rasters.base import Box, Georeference, blocks
from tileloom.core.types import Array, Shape, Size

TILE = 256

Place = tuple[int, int, int]
"""A tile's level, row and column."""

_CLASSIC_TIFF_PIXELS = 2**31


def level_sizes(size: Size) -> list[Size]:
    """Halved until one tile holds it."""
    sizes = [size]
    while max(sizes[-1]) > TILE:
        sizes.append((-(-sizes[-1][0] // 2), -(-sizes[-1][1] // 2)))
    return sizes


def _compress(tile: Array) -> bytes:
    padding = (0, TILE - tile.shape[0]), (0, TILE - tile.shape[1]), (0, 0)
    whole = tile if tile.shape[:2] == (TILE, TILE) else np.pad(tile, padding[: tile.ndim])
    return bytes(imagecodecs.deflate_encode(whole.tobytes(), level=1))


def cut_tiles(mask: Array, top: int, left: int, levels: int) -> dict[Place, bytes]:
    """The tiles of so many levels that are not empty, for a window that starts on a tile of each of them."""
    tiles = {}
    for level in range(levels):
        whole, first = Box.whole(mask.shape[:2]), (top // (TILE << level), left // (TILE << level))
        for block in blocks(whole.size, (TILE, TILE)):
            if (tile := mask[block.within(whole)]).any():
                tiles[level, first[0] + block.top // TILE, first[1] + block.left // TILE] = _compress(tile)
        mask = np.ascontiguousarray(mask[::2, ::2])
    return tiles


class Pyramid:
    def __init__(self, shape: Shape, stored: Callable[[Place], bytes | None], stored_levels: int) -> None:
        """`stored` gives the tiles of the first levels, or None for an empty one. The rest are made from those.

        The shape has a third side if each class has a channel of its own.
        """
        self._sizes, self._channels = level_sizes((shape[0], shape[1])), shape[2:]
        self._stored, self._stored_levels = stored, stored_levels
        self._empty = _compress(np.zeros((TILE, TILE, *self._channels), np.uint8))
        self._made: dict[Place, bytes] = {}

    def _tile(self, level: int, row: int, column: int) -> bytes:
        if level < self._stored_levels:
            return self._stored((level, row, column)) or self._empty
        if (level, row, column) not in self._made:
            finer = self.read(Box(*(2 * TILE * edge for edge in (row, column, row + 1, column + 1))), level - 1)
            self._made[level, row, column] = _compress(finer[::2, ::2])
        return self._made[level, row, column]

    def read(self, box: Box, level: int = 0) -> Array:
        """What lies past the mask's end is left off."""
        box = box.overlap(Box.whole(self._sizes[level]))
        mask = np.empty((*box.size, *self._channels), np.uint8)
        for block in blocks(self._sizes[level], (TILE, TILE), box):
            data = zlib.decompress(self._tile(level, block.top // TILE, block.left // TILE))
            part = block.overlap(box)
            mask[part.within(box)] = np.frombuffer(data, np.uint8).reshape(TILE, TILE, *self._channels)[
                part.within(block)
            ]
        return mask

    def sample(self, size: Size) -> Array:
        """The whole mask at a small size."""
        level = max(
            at for at, found in enumerate(self._sizes) if not at or (found[0] >= size[0] and found[1] >= size[1])
        )
        mask = self.read(Box.whole(self._sizes[level]), level)
        rows, columns = (np.arange(side) * stored // side for side, stored in zip(size, mask.shape, strict=False))
        return np.asarray(mask[rows][:, columns])

    def _tiles(self, level: int) -> Iterator[bytes]:
        for block in blocks(self._sizes[level], (TILE, TILE)):
            yield self._tile(level, block.top // TILE, block.left // TILE)

    def write(self, path: Path, colours: Array, mpp: tuple[float, float] | None, place: Georeference | None) -> None:
        """`colours` is uint8 (classes, 3), and `mpp` the height and width of a slide's pixel in micrometres."""
        colormap = np.zeros((3, 256), np.uint16)
        colormap[:, : len(colours)] = colours.T.astype(np.uint16) * 257
        (height, width), several = self._sizes[0], math.prod(self._channels) > 1
        with tifffile.TiffWriter(path, bigtiff=height * width > _CLASSIC_TIFF_PIXELS) as file:
            for level, size in enumerate(self._sizes):
                file.write(
                    self._tiles(level),
                    shape=(*size, *self._channels) if several else size,
                    dtype=np.uint8,
                    tile=(TILE, TILE),
                    compression="zlib",
                    photometric="minisblack" if several else "palette",
                    planarconfig="contig" if several else None,
                    colormap=None if several else colormap,
                    subfiletype=1 if level else 0,
                    resolution=(1e4 / mpp[1] / 2**level, 1e4 / mpp[0] / 2**level) if mpp else None,
                    resolutionunit="centimeter" if mpp else None,
                    software="tileloom",
                    metadata=None,
                )
        if place:
            from tileloom.core.io.rasters import maps

            maps.place(path, place)
