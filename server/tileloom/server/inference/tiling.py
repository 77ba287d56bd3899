"""Cutting an image into tiles, and blending the tiles' results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tileloom.server.imaging.files import Array, Size
from tileloom.server.models.manifest import Manifest
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import Blend, Edge, Tiling, Tta

DEFAULT_TILE = (256, 256)


@dataclass(frozen=True)
class Plan:
    """A tiling with every choice made."""

    tile: Size
    stride: Size
    blend: Blend
    edge: Edge
    tta: Tta

    def settings(self) -> Tiling:
        """The request that gives this plan."""
        stride = self.stride[0] if self.stride[0] == self.stride[1] else None
        return Tiling(self.tile, stride, self.blend, self.edge, self.tta)


def plan_tiling(asked: Tiling, manifest: Manifest) -> Plan:
    """Fill in what a request leaves open from the manifest, and then from the defaults."""
    stored, fixed = manifest.tiling, manifest.input.size
    usual = stored.tile or fixed or DEFAULT_TILE
    tile = asked.tile_size or usual
    if fixed and tile != fixed:
        raise InvalidSettings(f"the model takes only {fixed[0]}x{fixed[1]} tiles; got {tile[0]}x{tile[1]}")
    stride = asked.stride or (stored.stride if tile == usual else None)
    if stride and stride > min(tile):
        raise InvalidSettings(f"stride {stride} is larger than the tile ({min(tile)}), so pixels would be skipped")
    return Plan(
        tile,
        (stride, stride) if stride else (max(tile[0] // 2, 1), max(tile[1] // 2, 1)),
        asked.blend or stored.blend or "gaussian",
        asked.edge or stored.edge or "shift",
        asked.tta or stored.tta or "none",
    )


def count_starts(length: int, tile: int, stride: int) -> int:
    return 1 + -(-max(length - tile, 0) // stride)


class Axis:
    """Where tiles start along one side of an image, and how much each of a tile's pixels counts."""

    def __init__(self, length: int, plan: Plan, axis: int) -> None:
        self.length = length
        self.tile = tile = plan.tile[axis]
        self.starts = np.arange(count_starts(length, tile, plan.stride[axis])) * plan.stride[axis]
        if plan.edge == "shift":
            self.starts[-1] = max(length - tile, 0)
        self.padded = int(self.starts[-1]) + tile
        from_centre = (np.arange(tile) - (tile - 1) / 2) / (tile / 8)
        bell = np.exp(-0.5 * from_centre**2)
        self.weights: Array = (bell if plan.blend == "gaussian" else np.ones(tile)).astype(np.float32)

    def coverage(self) -> Array:
        """The sum of the weights that fall on each pixel."""
        total = np.zeros(self.padded)
        for start in self.starts:
            total[start : start + self.tile] += self.weights
        return total[: self.length].astype(np.float32)


class Mosaic:
    """One image under one grid of tiles. It holds the image and the result, never all of the tiles."""

    def __init__(self, image: Array, region: Array | None, plan: Plan, channels: int) -> None:
        """The image is (H, W, C), the region bool (H, W); the result will have so many channels."""
        self._rows, self._columns = Axis(image.shape[0], plan, 0), Axis(image.shape[1], plan, 1)
        padded = (self._rows.padded, self._columns.padded)
        if padded != image.shape[:2]:
            image = np.pad(image, ((0, padded[0] - image.shape[0]), (0, padded[1] - image.shape[1]), (0, 0)))
        self._windows = sliding_window_view(image, plan.tile, axis=(0, 1))
        self._region = region
        self._weights = np.outer(self._rows.weights, self._columns.weights)
        self._canvas = np.zeros((channels, *padded), np.float32)

    def corners(self, batch: int) -> Iterator[Array]:
        """The (top, left) of each tile that touches the region, in batches of (N, 2)."""
        waiting = np.empty((0, 2), int)
        for top in self._rows.starts:
            lefts = self._columns.starts
            if self._region is not None:
                marked = np.flatnonzero(self._region[top : top + self._rows.tile].any(axis=0))
                lefts = lefts[marked.searchsorted(lefts) < marked.searchsorted(lefts + self._columns.tile)]
            waiting = np.concatenate([waiting, np.column_stack([np.full_like(lefts, top), lefts])])
            while len(waiting) >= batch:
                yield waiting[:batch]
                waiting = waiting[batch:]
        if len(waiting):
            yield waiting

    def cut(self, corners: Array) -> Array:
        """Tiles as (N, H, W, C)."""
        tiles: Array = self._windows[corners[:, 0], corners[:, 1]].transpose(0, 2, 3, 1)
        return tiles

    def add(self, corners: Array, results: Array) -> None:
        """Blend in the tiles' results, (N, C, H, W)."""
        height, width = self._weights.shape
        for (top, left), weighted in zip(corners.tolist(), results * self._weights, strict=True):
            self._canvas[:, top : top + height, left : left + width] += weighted

    def finish(self) -> Array:
        """The weighted mean, (C, H, W). It is right inside the region, where no tile was left out."""
        blended = self._canvas[:, : self._rows.length, : self._columns.length]
        blended /= self._rows.coverage()[:, None]
        blended /= self._columns.coverage()
        return blended
