"""Settling how an image is to be tiled, from the request, the manifest and the defaults."""

from dataclasses import dataclass, replace

from tileloom.core.model.manifest import Manifest
from tileloom.core.types import Shape
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import Blend, Edge, Preset, Tiling, Tta

DEFAULT_TILE = (256, 256)
_DEFAULT_VOLUME_TILE = (96, 96, 96)
_WHOLE_SIDE = {2: 640, 3: 128}
"""By the number of axes: the largest tile of a whole-image pass, which bounds its memory."""
_HALOS_IN_A_SIDE = {2: 5, 3: 4}
"""A wide halo makes that tile larger, so that most of the arithmetic is not spent on halos."""


@dataclass(frozen=True)
class _Defaults:
    overlap: float
    blend: Blend
    tta: Tta


_PRESETS: dict[Preset | None, _Defaults] = {
    None: _Defaults(0.5, "gaussian", "none"),
    "monai": _Defaults(0.25, "mean", "none"),
    "nnunet": _Defaults(0.5, "gaussian", "flips"),
}


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Plan:
    """A tiling with every choice made. Sizes are in pixels, one for each spatial axis."""

    tile: Shape
    """The part of the image that a tile gives a result for."""
    stride: Shape
    blend: Blend = "mean"
    edge: Edge = "shift"
    tta: Tta = "none"
    preset: Preset | None = None
    views: int | None = None
    """How many of the augmentation's views are used. None is all."""
    halo: int | None = None
    """Set for a whole-image pass: the border of each tile that sees past the tile, and so does not count."""
    alignment: int = 1
    margin: int = 0
    """The context that a network without padding takes on each side of the tile."""
    mirror_axes: tuple[int, ...] | None = None
    """The axes that test-time augmentation may flip. None is all."""
    sliced: bool = False
    """A 2-D network runs over a volume, whose first axis is the slices."""

    @property
    def input_tile(self) -> Shape:
        """The tile as the network takes it."""
        return tuple(side + 2 * self.margin for side in self.tile[self.sliced :])

    def settings(self) -> Tiling:
        """The request that gives this plan."""
        if self.halo is not None:
            return Tiling("whole", tta=self.tta, preset=self.preset, views=self.views)
        stride = self.stride[0] if len(set(self.stride)) == 1 else self.stride
        return Tiling(self.input_tile, stride, self.blend, self.edge, self.tta, self.preset, self.views)

    def over_slices(self) -> "Plan":
        return replace(self, tile=(1, *self.tile), stride=(1, *self.stride), sliced=True)

    def fitted(self, shape: Shape, few_shapes: bool) -> "Plan":
        """For a whole-image pass, the tile that suits this image. With `few_shapes`, from a short list of sizes."""
        if self.halo is None:
            return self
        lengths = [round_up(length, self.alignment) for length in shape[self.sliced :]]
        tile = tuple(self._fit_side(length, self.halo, few_shapes) for length in lengths)
        stride = tuple(max(side - 2 * self.halo, self.alignment) for side in tile)
        fitted = replace(self, tile=tile, stride=stride)
        return fitted.over_slices() if self.sliced else fitted

    def _fit_side(self, length: int, halo: int, few_shapes: bool) -> int:
        """Never longer than the image, since zeros there would differ from the network's own padding."""
        largest = self.tile[-1]
        if few_shapes:
            ladder = [round_up(largest * eighths // 8, self.alignment) for eighths in (8, 6, 4, 3, 2)]
            return next((side for side in ladder if 3 * halo <= side <= length), length)
        inner = length - 2 * halo
        count = -(-inner // (largest - 2 * halo))
        return length if count <= 1 else round_up(-(-inner // count), self.alignment) + 2 * halo


def usual_tile(manifest: Manifest) -> Shape:
    default = DEFAULT_TILE if manifest.input.axes == 2 else _DEFAULT_VOLUME_TILE
    return manifest.tiling.tile or manifest.input.size or default


def _for_each_axis(what: str, sides: int | Shape, axes: int) -> Shape:
    if isinstance(sides, int):
        return (sides,) * axes
    if len(sides) != axes:
        raise InvalidSettings(f"the model takes {axes} spatial axes, but the {what} is {format_shape(sides)}")
    return sides


def plan_tiling(asked: Tiling, manifest: Manifest) -> Plan:
    stored, axes = manifest.tiling, manifest.input.axes
    preset = asked.preset or stored.preset
    # The manifest's choices were made under its own preset, so another preset starts from its own defaults.
    if preset != stored.preset:
        stored = type(stored)(tile=stored.tile, mirror_axes=stored.mirror_axes)
    defaults = _PRESETS[preset]
    tta = asked.tta or stored.tta or defaults.tta
    if tta == "d4" and (axes == 3 or preset):
        raise InvalidSettings("--tta d4 is for 2-D models with no preset; use --tta flips")
    if asked.views and tta == "none":
        raise InvalidSettings("--views chooses among the views of --tta flips or d4; give one of those too")
    views = asked.views or (None if asked.tta else stored.views)
    common = Plan((), (), tta=tta, preset=preset, views=views, mirror_axes=stored.mirror_axes)
    overlapping = asked.stride or asked.blend or asked.edge
    if asked.tile == "whole" and overlapping:
        raise InvalidSettings("--tile whole has no stride, blend or edge to choose")
    if asked.tile == "whole" or (stored.whole and not asked.tile and not overlapping):
        return _plan_whole(common, manifest)

    taken = _choose_tile(asked, manifest)
    margin = manifest.output.margin or 0
    tile = tuple(side - 2 * margin for side in taken)
    usual_stride = tuple(max(int(side * (1 - defaults.overlap)), 1) for side in tile)
    stored_stride = stored.stride if taken == usual_tile(manifest) else None
    stride = _for_each_axis("stride", asked.stride or stored_stride or usual_stride, axes)
    for step, side in zip(stride, tile, strict=True):
        if step > side:
            raise InvalidSettings(f"stride {step} is larger than the tile ({side}), so pixels would be skipped")
    blend, edge = asked.blend or stored.blend or defaults.blend, asked.edge or stored.edge or "shift"
    if preset and edge != "shift":
        raise InvalidSettings(f"--preset {preset} places its own tiles, so it takes no --edge")
    return replace(common, tile=tile, stride=stride, blend=blend, edge=edge, margin=margin)


def _choose_tile(asked: Tiling, manifest: Manifest) -> Shape:
    tile = _for_each_axis("tile", asked.tile_sides or usual_tile(manifest), manifest.input.axes)
    fixed, alignment = manifest.input.size, manifest.whole.alignment if manifest.whole else 1
    if fixed and tile != fixed:
        raise InvalidSettings(f"the model takes only {format_shape(fixed)} tiles; got {format_shape(tile)}")
    if any(side % alignment for side in tile):
        raise InvalidSettings(f"the model needs a tile whose sides divide by {alignment}; got {format_shape(tile)}")
    if min(tile) <= 2 * (manifest.output.margin or 0):
        raise InvalidSettings(
            f"the model loses {manifest.output.margin} pixels on each side, so it needs a larger tile"
        )
    return tile


def _plan_whole(common: Plan, manifest: Manifest) -> Plan:
    whole, axes = manifest.whole, manifest.input.axes
    if whole is None or whole.reach is None:
        cause = whole.refusal if whole and whole.refusal else "its manifest records no receptive field"
        raise InvalidSettings(f"--tile whole needs a fully convolutional model, but {cause}")
    halo = round_up(whole.reach, whole.alignment)
    side = round_up(max(_WHOLE_SIDE[axes], _HALOS_IN_A_SIDE[axes] * halo), whole.alignment)
    return replace(common, tile=(side,) * axes, stride=(side - 2 * halo,) * axes, halo=halo, alignment=whole.alignment)
