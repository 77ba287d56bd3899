"""How much of the image around a window its tiles need, so that its result is that of the whole image."""

import math
from dataclasses import dataclass, replace

from tileloom.client.results import ModelInfo
from tileloom.core.io.rasters.base import Box
from tileloom.core.types import Size
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import Sides, Tiling

_TTA_SHIFT = 4
"""More than any view's grid is shifted."""


def _pair(sides: Sides) -> Size:
    if isinstance(sides, int):
        return sides, sides
    if len(sides) != 2:
        raise InvalidSettings("a slide or a map takes a tile and a stride of two sides")
    return sides[0], sides[1]


@dataclass(frozen=True)
class Context:
    tiling: Tiling
    """What every window asks for. It states the tile and the stride, so that the server cannot choose others."""
    reach: Size
    """The tile, or for a whole-image pass its halo."""
    step: Size
    """A window starts at a multiple of this."""
    tight: bool
    """The tiles are those of one grid, and see no pixel outside themselves."""

    def around(self, core: Box, size: Size) -> Box:
        (top, bottom), (left, right) = (self._span(core[axis], core[axis + 2], size[axis], axis) for axis in (0, 1))
        return Box(top, left, bottom, right)

    def waste(self, side: int) -> float:
        """About what share of the arithmetic is done twice, with windows of this side."""
        if self.tiling.tile == "whole":
            return sum(2 * halo / side for halo in self.reach)
        pairs = zip(self.reach, self.step, strict=True)
        return sum((tile - step if self.tight and side % step == 0 else tile) / side for tile, step in pairs)

    def _span(self, start: int, end: int, length: int, axis: int) -> tuple[int, int]:
        reach, step = self.reach[axis], self.step[axis]
        if self.tight:  # From the first tile that touches the core to the last, which may be one that was moved inward.
            first = min(-((reach - 1 - start) // step), (length - reach) // step)
            return max(first, 0) * step, length if end > length - reach else (end - 1) // step * step + reach
        # A mirrored view's grid starts at the image's far end, so both of the window's ends lie on a grid.
        # The window's own last tile, which is off the grid, then stays clear of the core.
        reach += _TTA_SHIFT
        return max(start - reach, 0) // step * step, length - max(length - end - reach, 0) // step * step


def plan_context(info: ModelInfo, asked: Tiling) -> Context:
    usual = info.tiling or Tiling()
    preset = asked.preset or usual.preset
    stored = usual if preset == usual.preset else Tiling()
    tta = asked.tta or stored.tta or "none"
    if asked.tile == "whole" or (
        stored.tile == "whole" and not (asked.tile or asked.stride or asked.blend or asked.edge)
    ):
        return Context(replace(asked, tile="whole"), _pair(info.halo), _pair(info.period), tight=False)
    if preset == "nnunet":
        raise InvalidSettings("--preset nnunet spaces its tiles by the whole image's size, so it cannot run in windows")
    tile = _pair(asked.tile_sides or info.usual_tile)
    usual_stride = tuple(max(int((side - 2 * info.margin) * (0.75 if preset == "monai" else 0.5)), 1) for side in tile)
    stride = _pair(asked.stride or (stored.stride if tile == info.usual_tile else None) or usual_stride)
    tiling = replace(asked, tile=tile, stride=stride)
    if tta == "d4":  # A turned view has its sides swapped.
        return Context(tiling, _pair(max(tile)), _pair(math.lcm(*stride)), tight=False)
    return Context(tiling, tile, stride, tight=tta == "none" and not info.margin)
