"""Blocks: boxes of neighbouring tiles, which are cut, run and blended together.

The host works out only indices and weights, one small table for each axis. The kernels apply them on the device.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileloom.core.tiling.grid import Axis, TileGrid
from tileloom.core.types import Array, Shape

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Span:
    """A block's tiles along one axis."""

    axis: Axis
    tiles: range
    margin: int

    @cached_property
    def starts(self) -> Array:
        return self.axis.starts[self.tiles.start : self.tiles.stop]

    @cached_property
    def covered(self) -> slice:
        """The pixels that the tiles give a result for. They may lie outside the image."""
        return slice(int(self.starts[0]), int(self.starts[-1]) + self.axis.tile)

    @cached_property
    def inside(self) -> slice:
        return slice(max(self.covered.start, 0), min(max(self.covered.stop, 0), self.axis.length))

    @property
    def overhangs(self) -> bool:
        """Whether `cutting` may ask for zeros."""
        return self.covered != self.inside and not self.margin

    @cached_property
    def cutting(self) -> tuple[slice, Array | None]:
        """The pixels to read, and each tile's indices into them, or None if they are one tile as they stand.

        The index past the last pixel stands for a zero. A network with a margin gets a mirror image there instead.
        """
        length = self.axis.length
        if len(self.tiles) == 1 and not (self.overhangs or self.margin or self.axis.flipped):
            return self.covered, None
        pixels = self.starts[:, None] + np.arange(-self.margin, self.axis.tile + self.margin)
        if self.margin:
            period = max(2 * length - 2, 1)
            pixels = np.minimum(pixels % period, -pixels % period)
        read = slice(min(max(int(pixels.min()), 0), length - 1), min(max(int(pixels.max()) + 1, 1), length))
        count = read.stop - read.start
        indices = np.where((pixels < 0) | (pixels >= length), count, pixels - read.start)
        indices = indices[:, ::-1].copy() if self.axis.flipped else indices
        return read, None if np.array_equal(indices, np.arange(count)[None]) else indices

    @cached_property
    def weights(self) -> Array:
        """(tiles, tile), in the direction in which the network sees them."""
        weights = self.axis.weights(self.tiles)
        return weights[:, ::-1].copy() if self.axis.flipped else weights

    @cached_property
    def folding(self) -> Array | None:
        """For each covered pixel, the results that fall on it, as indices into the tiles laid end to end.

        The shape is (most tiles on one pixel, pixels), and the index past the end stands for a zero. None if the span
        is one tile as it stands.
        """
        tile, count = self.axis.tile, len(self.tiles)
        if count == 1 and not self.axis.flipped:
            return None
        pixels = np.arange(self.covered.start, self.covered.stop)
        first, stop = (self.starts.searchsorted(bound, "right") for bound in (pixels - tile, pixels))
        tiles = first + np.arange((stop - first).max())[:, None]
        offsets = pixels - self.starts[np.minimum(tiles, count - 1)]
        return np.where(
            tiles < stop, tiles * tile + (tile - 1 - offsets if self.axis.flipped else offsets), count * tile
        )

    @cached_property
    def pattern(self) -> bytes:
        """The same for spans whose weights fold to the same sums."""
        return self.weights.tobytes() + (b"" if self.folding is None else self.folding.tobytes())


@dataclass(frozen=True)
class Block:
    grid: TileGrid
    spans: tuple[Span, ...]

    @property
    def count(self) -> int:
        return math.prod(len(span.tiles) for span in self.spans)

    @property
    def covered(self) -> Box:
        return tuple(span.covered for span in self.spans)

    def tile_indices(self, region: Array | None) -> Array | None:
        """The tiles that touch the region, numbered in row-major order. None if all do."""
        if region is None:
            return None
        touched = region[tuple(span.inside for span in self.spans)]
        if not touched.any():
            return np.empty(0, int)
        for index, span in enumerate(self.spans):
            low = np.maximum(span.starts - span.inside.start, 0)
            high = np.maximum(span.starts + span.axis.tile - span.inside.start, 0)
            rows = np.moveaxis(touched, index, 0)
            touched = np.stack([rows[start:stop].any(axis=0) for start, stop in zip(low, high, strict=True)], index)
        return None if touched.all() else np.flatnonzero(touched)


def split_grid(grid: TileGrid, most_tiles: int) -> list[list[Span]]:
    """Each axis's spans, such that a block has at most so many tiles.

    The first axes are filled first, since a CPU gathers along the last one element by element.
    """
    spans = []
    for axis, margin in zip(grid.axes, grid.margins, strict=True):
        count = len(axis.starts)
        step = -(-count // -(-count // most_tiles))  # The fewest spans, of even lengths.
        most_tiles //= step
        spans.append([Span(axis, range(at, min(at + step, count)), margin) for at in range(0, count, step)])
    return spans


def sweep_order(shape: Shape) -> list[int]:
    """The axes from the slowest to the fastest. The sweep goes along the longest, so that its front is small."""
    return sorted(range(len(shape)), key=lambda axis: -shape[axis])


def sweep(grids: Sequence[TileGrid], spans: Sequence[list[list[Span]]]) -> Iterator[Block]:
    """The blocks of all views in one pass over the image, so that a pixel is finished soon after it is begun."""
    order = sweep_order(tuple(axis.length for axis in grids[0].axes))

    def blocks(grid: TileGrid, by_axis: list[list[Span]]) -> Iterator[Block]:
        for chosen in itertools.product(*(by_axis[axis] for axis in order)):
            yield Block(grid, tuple(chosen[order.index(axis)] for axis in range(len(order))))

    views = itertools.starmap(blocks, zip(grids, spans, strict=True))
    return iter(heapq.merge(*views, key=lambda block: [block.spans[axis].covered.start for axis in order]))
