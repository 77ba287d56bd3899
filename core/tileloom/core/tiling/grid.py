"""Cutting an image into tiles, and blending the tiles' results."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tileloom.core.tiling.plans import Plan, round_up
from tileloom.core.types import Array, Size


def _count_starts(length: int, tile: int, stride: int) -> int:
    return 1 + -(-max(length - tile, 0) // stride)


def count_tiles(size: Size, plan: Plan) -> int:
    return math.prod(map(_count_starts, size, plan.tile, plan.stride))


class Axis:
    """Where tiles start along one side of an image, and how much each pixel of each tile counts."""

    def __init__(self, length: int, plan: Plan, axis: int) -> None:
        self.length = length
        self.tile = tile = plan.tile[axis]
        aligned = round_up(length, plan.alignment)
        self.starts = np.arange(_count_starts(aligned, tile, plan.stride[axis])) * plan.stride[axis]
        if plan.edge == "shift":
            self.starts[-1] = max(aligned - tile, 0)
        self.padded = int(self.starts[-1]) + tile
        from_centre = (np.arange(tile) - (tile - 1) / 2) / (tile / 8)
        window = np.exp(-0.5 * from_centre**2) if plan.blend == "gaussian" else np.ones(tile)
        self.weights: Array = np.broadcast_to(window.astype(np.float32), (len(self.starts), tile))
        if plan.halo:  # At the image's own border a tile sees all that there is.
            self.weights = self.weights.copy()
            self.weights[1:, : plan.halo] = self.weights[:-1, -plan.halo :] = 0

    def coverage(self) -> Array:
        """The sum of the weights that fall on each pixel."""
        total = np.zeros(self.padded)
        for start, weights in zip(self.starts, self.weights, strict=True):
            total[start : start + self.tile] += weights
        return total[: self.length].astype(np.float32)


class Mosaic:
    """One image under one grid of tiles. It holds the image and the result, never all of the tiles."""

    def __init__(self, image: Array, region: Array | None, plan: Plan, channels: int) -> None:
        """The image is (H, W, C), the region bool (H, W); the result will have so many channels."""
        self.tile = plan.tile
        self._rows, self._columns = Axis(image.shape[0], plan, 0), Axis(image.shape[1], plan, 1)
        padded = (self._rows.padded, self._columns.padded)
        if padded != image.shape[:2]:
            image = np.pad(image, ((0, padded[0] - image.shape[0]), (0, padded[1] - image.shape[1]), (0, 0)))
        self._windows = sliding_window_view(image, plan.tile, axis=(0, 1))
        self._region = region
        self._canvas = np.zeros((channels, *padded), np.float32)

    def places(self, batch: int) -> Iterator[Array]:
        """The (row, column) in the grid of each tile that touches the region, in batches of (N, 2)."""
        waiting, lefts = np.empty((0, 2), int), self._columns.starts
        for row, top in enumerate(self._rows.starts):
            columns = np.arange(len(lefts))
            if self._region is not None:
                marked = np.flatnonzero(self._region[top : top + self.tile[0]].any(axis=0))
                columns = columns[marked.searchsorted(lefts) < marked.searchsorted(lefts + self.tile[1])]
            waiting = np.concatenate([waiting, np.column_stack([np.full_like(columns, row), columns])])
            while len(waiting) >= batch:
                yield waiting[:batch]
                waiting = waiting[batch:]
        if len(waiting):
            yield waiting

    def cut(self, places: Array) -> Array:
        """Tiles as (N, H, W, C)."""
        tiles: Array = self._windows[self._rows.starts[places[:, 0]], self._columns.starts[places[:, 1]]]
        return tiles.transpose(0, 2, 3, 1)

    def add(self, places: Array, results: Array) -> None:
        """Blend in the tiles' results, (N, C, H, W)."""
        (rows, columns), (height, width) = places.T, self.tile
        weighted = results * self._rows.weights[rows][:, None, :, None]
        weighted *= self._columns.weights[columns][:, None, None, :]
        tops, lefts = self._rows.starts[rows].tolist(), self._columns.starts[columns].tolist()
        for top, left, tile in zip(tops, lefts, weighted, strict=True):
            self._canvas[:, top : top + height, left : left + width] += tile

    def finish(self) -> Array:
        """The weighted mean, (C, H, W). It is right inside the region, where no tile was left out."""
        blended = self._canvas[:, : self._rows.length, : self._columns.length]
        blended /= self._rows.coverage()[:, None]
        blended /= self._columns.coverage()
        return blended
