"""Settling how an image is to be tiled, from the request, the manifest and the defaults."""

from dataclasses import dataclass, replace

from tileloom.core.model.manifest import Manifest
from tileloom.core.types import Size
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import Blend, Edge, Tiling, Tta

DEFAULT_TILE = (256, 256)
_WHOLE_SIDE = 640
"""The largest tile of a whole-image pass, which bounds its memory, unless the halo needs more."""


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


@dataclass(frozen=True)
class Plan:
    """A tiling with every choice made."""

    tile: Size
    stride: Size
    blend: Blend = "mean"
    edge: Edge = "shift"
    tta: Tta = "none"
    halo: int | None = None
    """Set for a whole-image pass: the border of each tile that sees past it, and so does not count."""
    alignment: int = 1

    def settings(self) -> Tiling:
        """The request that gives this plan."""
        if self.halo is not None:
            return Tiling("whole", tta=self.tta)
        stride = self.stride[0] if self.stride[0] == self.stride[1] else None
        return Tiling(self.tile, stride, self.blend, self.edge, self.tta)

    def fitted(self, size: Size, few_shapes: bool) -> "Plan":
        """For a whole-image pass, the tile that suits this image."""
        if self.halo is None:
            return self
        height, width = (self._side(round_up(length, self.alignment), self.halo, few_shapes) for length in size)
        strides = (max(height - 2 * self.halo, self.alignment), max(width - 2 * self.halo, self.alignment))
        return replace(self, tile=(height, width), stride=strides)

    def _side(self, length: int, halo: int, few_shapes: bool) -> int:
        """Never past the image: zeros there would not be what the network's own padding is."""
        largest = self.tile[0]
        if few_shapes:
            ladder = [round_up(largest * eighths // 8, self.alignment) for eighths in (8, 6, 4, 3, 2)]
            return next((side for side in ladder if 3 * halo < side <= length), length)
        count = -(-(length - 2 * halo) // (largest - 2 * halo))
        return length if count <= 1 else round_up(-(-(length - 2 * halo) // count), self.alignment) + 2 * halo


def usual_tile(manifest: Manifest) -> Size:
    return manifest.tiling.tile or manifest.input.size or DEFAULT_TILE


def plan_tiling(asked: Tiling, manifest: Manifest) -> Plan:
    stored, fixed, usual = manifest.tiling, manifest.input.size, usual_tile(manifest)
    tta = asked.tta or stored.tta or "none"
    overlapping = asked.stride or asked.blend or asked.edge
    if asked.tile == "whole" and overlapping:
        raise InvalidSettings("--tile whole has no stride, blend or edge to choose")
    if asked.tile == "whole" or (stored.whole and not asked.tile and not overlapping):
        return _plan_whole(manifest, tta)
    tile = asked.tile_size or usual
    alignment = manifest.whole.alignment if manifest.whole else 1
    if fixed and tile != fixed:
        raise InvalidSettings(f"the model takes only {fixed[0]}x{fixed[1]} tiles; got {tile[0]}x{tile[1]}")
    if any(side % alignment for side in tile):
        raise InvalidSettings(f"the model needs a tile whose sides divide by {alignment}; got {tile[0]}x{tile[1]}")
    stride = asked.stride or (stored.stride if tile == usual else None)
    if stride and stride > min(tile):
        raise InvalidSettings(f"stride {stride} is larger than the tile ({min(tile)}), so pixels would be skipped")
    strides = (stride, stride) if stride else (max(tile[0] // 2, 1), max(tile[1] // 2, 1))
    return Plan(tile, strides, asked.blend or stored.blend or "gaussian", asked.edge or stored.edge or "shift", tta)


def _plan_whole(manifest: Manifest, tta: Tta) -> Plan:
    receptive_field = manifest.whole
    if receptive_field is None or receptive_field.reach is None:
        cause = (
            receptive_field.refusal
            if receptive_field and receptive_field.refusal
            else "its manifest records no receptive field"
        )
        raise InvalidSettings(f"--tile whole needs a fully convolutional model, but {cause}")
    halo = round_up(receptive_field.reach, receptive_field.alignment)
    side = round_up(max(_WHOLE_SIDE, 5 * halo), receptive_field.alignment)
    return Plan((side, side), (side - 2 * halo,) * 2, tta=tta, halo=halo, alignment=receptive_field.alignment)
