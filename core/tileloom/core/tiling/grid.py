"""Where tiles lie on an image of any number of axes, and how much each of their pixels counts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileloom.core.tiling.plans import Plan, round_up
from tileloom.core.tiling.tta import TtaTransform, tta_transforms
from tileloom.core.types import Array, Shape

_SIGMAS_IN_A_TILE = 8
_LEAST_WEIGHT = {"monai": 1e-3, "nnunet": 6e-9}
"""MONAI clamps its Gaussian. nnU-Net scales its own to 10, and raises the zeros of float16 to its least value."""


@dataclass(frozen=True, eq=False)
class Axis:
    """The tiles along one axis of the image, in the image's own coordinates and direction."""

    length: int
    tile: int
    starts: Array
    """Ascending. A tile may overhang the image at either end."""
    window: Array
    """The weight of each pixel of a tile."""
    halo: int = 0
    flipped: bool = False
    normalized: bool = False
    """Scale the weights so that those on each pixel add up to 1."""

    def weights(self, tiles: range) -> Array:
        """float32 of (tiles, tile)."""
        weights = self._raw_weights(tiles)
        if self.normalized:
            pixels = (self.starts[tiles.start : tiles.stop, None] - self.starts[0]) + np.arange(self.tile)
            weights /= self._coverage[pixels]
        return weights.astype(np.float32)

    def _raw_weights(self, tiles: range) -> Array:
        weights = self.window[None].repeat(len(tiles), axis=0)
        if self.halo:  # At the image's own border a tile sees all that there is.
            weights[int(tiles.start == 0) :, : self.halo] = 0
            weights[: len(tiles) - (tiles.stop == len(self.starts)), -self.halo :] = 0
        return weights

    @cached_property
    def _coverage(self) -> Array:
        total = np.zeros(self.starts[-1] - self.starts[0] + self.tile)
        for index, start in enumerate(self.starts - self.starts[0]):
            total[start : start + self.tile] += self._raw_weights(range(index, index + 1))[0]
        return total


@dataclass(frozen=True, eq=False)
class TileGrid:
    """The tiles of one view of the image."""

    axes: tuple[Axis, ...]
    swapped: bool
    """The network sees each tile with its last two axes swapped."""
    margins: Shape
    least_weight: float

    @property
    def count(self) -> int:
        return math.prod(len(axis.starts) for axis in self.axes)

    @property
    def tile(self) -> Shape:
        """The shape of a tile's result, in the network's axis order."""
        return self.as_viewed(tuple(axis.tile for axis in self.axes))

    @property
    def input_tile(self) -> Shape:
        return tuple(side + 2 * margin for side, margin in zip(self.tile, self.margins, strict=True))

    def as_viewed(self, shape: Shape) -> Shape:
        return _swap(shape) if self.swapped else shape


def _swap(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def _count_starts(length: int, tile: int, stride: int) -> int:
    return 1 + -(-max(length - tile, 0) // stride)


def count_tiles(shape: Shape, plan: Plan) -> int:
    """About how many tiles all views have, at no cost however many they are."""
    slices, in_plane = shape[: -len(plan.tile)], shape[-len(plan.tile) :]
    views = len(tta_transforms(plan)[: plan.views])
    return views * math.prod(slices) * math.prod(map(_count_starts, in_plane, plan.tile, plan.stride))


def _tile_starts(length: int, tile: int, stride: int, plan: Plan) -> Array:
    if length < tile and plan.preset:  # Both tools pad a small image on both sides.
        return np.array([-((tile - length) // 2)])
    last = max(length - tile, 0)
    count = _count_starts(length, tile, stride)
    if plan.preset == "nnunet":
        return np.round(last / max(count - 1, 1) * np.arange(count)).astype(int)
    starts = np.arange(count) * stride
    if plan.edge == "shift":
        starts[-1] = last
    return starts


def _window(tile: int, plan: Plan) -> Array:
    if plan.blend == "mean":
        return np.ones(tile)
    centre = tile // 2 if plan.preset == "nnunet" else (tile - 1) / 2
    window: Array = np.exp(-0.5 * ((np.arange(tile) - centre) / (tile / _SIGMAS_IN_A_TILE)) ** 2)
    return window


def _extent(length: int, wanted: range, shift: int, mirrored: bool, alignment: int) -> range:
    """The aligned part of a view's axis that holds the wanted pixels. The view starts `shift` pixels early."""
    start, stop = (length - wanted.stop, length - wanted.start) if mirrored else (wanted.start, wanted.stop)
    first = (start + shift) // alignment * alignment if start > 0 else 0
    return range(first, round_up(min(stop, length) + shift, alignment))


def _plan_view(shape: Shape, bounds: list[range], plan: Plan, view: TtaTransform, few_shapes: bool) -> TileGrid:
    shifts = view.shifts or (0,) * len(shape)
    alignments = (1,) * plan.sliced + (plan.alignment,) * (len(shape) - plan.sliced)
    extents = [
        _extent(length, bounds[index], shifts[index], flipped and bool(view.shifts), alignments[index])
        for index, (length, flipped) in enumerate(zip(shape, view.flips, strict=True))
    ]
    lengths = tuple(map(len, extents))
    plan = plan.fitted(_swap(lengths) if view.swapped else lengths, few_shapes)
    tiles, strides = (_swap(sides) if view.swapped else sides for sides in (plan.tile, plan.stride))
    axes = []
    for index, (length, tile, flipped) in enumerate(zip(shape, tiles, view.flips, strict=True)):
        starts = _tile_starts(lengths[index], tile, strides[index], plan) + extents[index].start - shifts[index]
        if flipped and view.shifts:
            starts = (length - tile - starts)[::-1]
        halo = (plan.halo or 0) * (index >= plan.sliced)
        # Views with grids of their own must each count the same at every pixel.
        axes.append(Axis(length, tile, starts, _window(tile, plan), halo, flipped, normalized=bool(view.shifts)))
    margins = (0,) * plan.sliced + (plan.margin,) * (len(shape) - plan.sliced)
    least_weight = _LEAST_WEIGHT[plan.preset] if plan.preset and plan.blend == "gaussian" else 0
    return TileGrid(tuple(axes), view.swapped, margins, least_weight)


def plan_tiles(shape: Shape, plan: Plan, few_shapes: bool = False, region: Array | None = None) -> list[TileGrid]:
    """A grid for each view of an image of this shape. A whole-image pass covers only what the bool region needs."""
    bounds = [range(length) for length in shape]
    if region is not None and plan.halo is not None and not few_shapes and region.any():
        for axis in range(plan.sliced, len(shape)):
            marked = np.flatnonzero(region.any(axis=tuple(other for other in range(len(shape)) if other != axis)))
            bounds[axis] = range(int(marked[0]) - plan.halo, int(marked[-1]) + 1 + plan.halo)
    return [_plan_view(shape, bounds, plan, view, few_shapes) for view in tta_transforms(plan)[: plan.views]]
