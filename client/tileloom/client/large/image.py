"""A slide or a map at the resolution that a model runs at, as windows to send."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.client.large.context import Context, plan_context
from tileloom.client.large.masks import ClassIds, find_tissue, open_mask, thumbnail_size
from tileloom.client.large.settings import SMALLEST_WINDOW, WindowSettings
from tileloom.client.results import ModelInfo
from tileloom.core.io.files import decoding
from tileloom.core.io.rasters.base import Box, Raster, Window, blocks
from tileloom.core.io.rasters.opening import open_raster
from tileloom.core.io.rasters.scaling import Scaled, size_at
from tileloom.core.limits import Limits
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings
from tileloom.wire.geometry import Geometry, SpatialImage
from tileloom.wire.settings import Tiling

_WINDOW_BYTES = (3 * 2048**2, 3 * 3072**2, 3 * 4096**2)
"""Of the stored values that one call answers for. Tiles on a border run twice, so large windows waste least. The
smallest that wastes little is chosen, since it takes less memory."""
_LITTLE_WASTE = 0.0625
_SCORE_BYTES = 2**27
_MOST_ENLARGEMENT = 4


def _factors(raster: Raster, settings: WindowSettings, info: ModelInfo) -> tuple[float, float]:
    """How many of the file's finest pixels make one of the model's, down and across."""
    wanted = settings.mpp or (info.mpp if raster.unit == "um" or not raster.georeference else None)
    if settings.downsample or not wanted:
        return (settings.downsample or 1,) * 2
    if not raster.spacing and raster.georeference and raster.georeference.crs:
        raise InvalidInput(
            f"the map is not projected, so its pixels have no one size in metres to bring to {wanted:g}; "
            "reproject it, as with `gdalwarp -t_srs`, or choose a scale with --downsample"
        )
    if not raster.spacing:
        raise InvalidInput(
            f"the file does not state the size of its pixels, so it cannot be brought to {wanted:g}; "
            "state it with --source-mpp, or choose a scale with --downsample"
        )
    return wanted / raster.spacing[0], wanted / raster.spacing[1]


def as_bitmap(region: Array) -> bytes:
    """A PBM file, in which 1 is black. It takes an eighth of the array's bytes."""
    return b"P4 %d %d\n" % region.shape[::-1] + np.packbits(~region, axis=1).tobytes()


class LargeImage:
    def __init__(self, path: Path, info: ModelInfo, settings: WindowSettings, region: Any = None) -> None:
        """Opens the file, and reads its header. Close it afterwards."""
        if len(info.input_shape) != 3 or not info.task.startswith("segment"):
            raise InvalidSettings(f"a slide or a map needs a 2-D segmentation model, which {info.name} is not")
        self.path, self._info, self.settings, self._limits = path, info, settings, Limits.from_environment()
        self.sources = [path, Path(region) if isinstance(region, str) else region]
        with ExitStack() as opened:
            self._opened = opened
            self.raster = raster = opened.enter_context(closing(open_raster(path, "image", self._limits)))
            if settings.source_mpp:
                raster.spacing = (settings.source_mpp,) * 2
            factors = _factors(raster, settings, info)
            if min(factors) < 1 / _MOST_ENLARGEMENT:
                raise InvalidInput(
                    f"that resolution would enlarge the image {1 / min(factors):.3g} times; check its unit"
                )
            self.size = size_at(raster, factors)
            self._pixels = Scaled(raster, self.size)
            self.factors = self._pixels.factors
            self._regions = [self.open_mask(region, "region", None)] if region is not None else []
            with decoding("image", self._limits):
                self._regions += [Scaled(find_tissue(raster), self.size, nearest=True)] if settings.tissue else []
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def open_mask(self, source: Any, what: str, class_ids: ClassIds | None) -> Scaled:
        mask = open_mask(source, self.raster, self.size, what, class_ids, self._limits)
        return Scaled(self._opened.enter_context(closing(mask)), self.size, nearest=True)

    @property
    def spacing(self) -> tuple[float, float] | None:
        stored = self.raster.spacing
        return stored and (stored[0] * self.factors[0], stored[1] * self.factors[1])

    def plan(self, tiling: Tiling, scores: bool, needs_whole: str | None, in_parts: bool = True) -> "WindowPlan":
        """One call if the image is small, or if it fits a message and something asks for the whole image.

        A window that is not sent `in_parts` is held several times over, so it is kept smaller.
        """
        from tileloom.core.transforms.windows import window_steps

        info, raster, pixels = self._info, self.raster, math.prod(self.size)
        sides = [self._side(size, scores) for size in _WINDOW_BYTES[: None if in_parts else -1]]
        side = self.settings.window or sides[-1]
        whole = WindowPlan(self.size, max(self.size), None, tiling, ())
        if (max(self.size) <= side or (not self.settings.window and pixels <= side**2)) and not raster.full_scale:
            return whole
        try:
            if needs_whole:
                raise InvalidSettings(f"{needs_whole} needs the whole mask at once, so it cannot be done in windows")
            context = plan_context(info, tiling)
            steps = tuple(window_steps(info.preprocess, info.input_shape[-1], raster.full_scale, self._blocks))
        except InvalidSettings as error:
            if pixels > self._limits.pixels:
                raise InvalidSettings(f"{self.path}: {error}") from None
            if self.settings.window:
                raise InvalidSettings(f"{self.path}: {error}; leave out --window to send it whole") from None
            return whole
        if not self.settings.window:
            fewest = [math.ceil(length / side) for length in self.size]
            side = next(
                own
                for own in sides
                if context.waste(own) <= _LITTLE_WASTE or [math.ceil(length / own) for length in self.size] == fewest
            )
        return WindowPlan(self.size, side, context, context.tiling, () if steps == info.preprocess else steps)

    def _side(self, most_bytes: int, scores: bool) -> int:
        pixels = most_bytes // max(self.raster.channels * self.raster.dtype.itemsize, 3)
        pixels = min(pixels, _SCORE_BYTES // (4 * len(self._info.labels))) if scores else pixels
        side = math.isqrt(pixels)
        return side // 1024 * 1024 or max(side // SMALLEST_WINDOW, 1) * SMALLEST_WINDOW

    def _blocks(self) -> Iterator[Array]:
        return (self.read(block).values for block in blocks(self.size, (1024, 1024)))

    def read(self, box: Box) -> Window:
        with decoding("image", self._limits):
            values, valid = self._pixels.read(box)
        takes_all = values.shape[2] == self._info.input_shape[-1] or any("bands" in s for s in self._info.preprocess)
        if values.shape[2] in (2, 4) and values.dtype.kind == "u" and not takes_all:
            alpha = values[..., -1]
            if ((alpha == 0) | (alpha == np.iinfo(alpha.dtype).max)).all():
                valid = alpha > 0 if valid is None else valid & (alpha > 0)
        return Window(values, valid)

    def region(self, box: Box) -> Array | None:
        """bool, or None if no region was given."""
        with decoding("region", self._limits):
            parts = [region.read(box).values[..., :3].any(axis=2) for region in self._regions]
        return np.logical_and.reduce(parts) if parts else None

    def window(self, core: Box, outer: Box, mark_core: bool = True) -> tuple[SpatialImage, Array | None] | None:
        """The outer box's pixels, and which of them to answer for. None if the core holds nothing to run."""
        inside = self.region(core)
        if inside is not None and not inside.any():
            return None
        values, valid = self.read(outer)
        if valid is not None:
            inside = valid[core.within(outer)] & (True if inside is None else inside)
            if not inside.any():
                return None
        image = SpatialImage(values, Geometry(self.spacing, self.raster.unit) if self.spacing else Geometry())
        if inside is None and (core == outer or not mark_core):
            return image, None
        region = np.zeros(outer.size, bool)
        region[core.within(outer)] = True if inside is None else inside
        return image, region

    def thumbnail(self, side: int) -> Array:
        size = thumbnail_size(self.size, side)
        with decoding("image", self._limits):
            return Scaled(self.raster, size).read(Box.whole(size)).values


class WindowPlan:
    def __init__(self, size: Size, side: int, context: Context | None, tiling: Tiling, steps: tuple[str, ...]) -> None:
        self.side, self.tiling, self.steps = side, tiling, steps
        self.tight = bool(context and context.tight)
        """A window has no tile that misses its core, so it needs no region to skip those."""
        self.windows = [(core, context.around(core, size) if context else core) for core in blocks(size, (side, side))]
        """Each window's core, which it answers for, and its outer box, which it sends."""
