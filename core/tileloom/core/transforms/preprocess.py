"""A model's preprocessing: its steps, fitted to its input."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tileloom.core.io.decode import LazyImage
from tileloom.core.io.files import describe
from tileloom.core.io.source import Pixels, Shortcut
from tileloom.core.limits import Limits
from tileloom.core.transforms import resampling
from tileloom.core.transforms.intensity import scale_and_shift
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.transforms.scale import to_scale
from tileloom.core.transforms.steps import Step, parse_step
from tileloom.core.types import Array, Geometry, Shape, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings

_FLOAT_BYTES = 11
"""What a step on floats takes for each value: its input, its output, and most of a third array."""
_TO_UNIT_RANGE = ("rescale", "window", "percentile", "zscore")


def parse_steps(texts: Sequence[str]) -> list[Step]:
    return [step for text in texts for step in parse_step(text)]


def fixed_size(steps: Sequence[Step]) -> Size | None:
    """The size that these steps give every image, if there is one."""
    last = next((step for step in reversed(steps) if step.resized or step.name in ("spacing", "trim")), None)
    return last.resized((1, 1)) if last and last.resized and last.name in ("resize", "crop") else None


class Preprocessor:
    """Turns pixels into a model's input: float32, channels last.

    With a `size`, the model takes whole pictures, and each comes out at that size. With none, and two `axes`, a volume
    comes out as (slices, height, width, channels).
    """

    def __init__(
        self, texts: Sequence[str], channels: int, size: Size | None = None, axes: int = 2, manifest_format: int = 2
    ) -> None:
        steps = parse_steps(texts)
        self.channels, self.axes, self._whole, self._format_1 = channels, axes, size is not None, manifest_format == 1
        _check_fit(steps, channels, size, axes)
        _check_order(steps, self._format_1)
        names = [step.name for step in steps]
        self._chooses_channels = "bands" in names or "gray" in names
        if channels == 1 and not self._chooses_channels:
            steps = parse_step("gray") + steps
        if size and not fixed_size(steps):
            after = _after_last([bool(step.resized or step.move) for step in steps])
            steps[after:after] = parse_step(f"resize={size[0]}x{size[1]}")
        self.steps = steps
        self._first_scaled = next((step for step in steps if step.scale), Step("none"))
        self._keeps_bands, self._fast_dct = "bands" in names, "fast-jpeg" in names
        on_host = _after_last([not step.affine for step in steps])
        self.affine = _compose(steps[on_host:], channels)
        """The trailing `rescale` and `normalize` steps as a scale and an offset, each float32 of (channels,)."""
        self._host_steps = self._volume_steps = steps[:on_host]
        self._moves_pictures = any(step.move for step in self._host_steps)
        self._shortcut = steps[0].resize_image if steps and steps[0].pillow_method and not self._fast_dct else None
        if axes == 2 and "axes" not in names:
            after = _after_last([step.name == "orient" for step in steps])
            self._volume_steps = [*steps[:after], *parse_step("axes=zyx"), *steps[after:on_host]]

    def _sizes(self, size: Shape, geometry: Geometry | None) -> Iterator[tuple[Step, Shape]]:
        """Each step on the host, and the size after it, at most."""
        grid = Inverse.identity(size, geometry or Geometry((1.0,) * len(size))) if self._moves(len(size)) else None
        for step in self._steps_for(len(size)):
            if grid and (step.move or step.resized):
                grid = step.move(grid, None)[0] if step.move else _record(step, grid)
                size = grid.size
            elif step.resized:
                size = step.resized(size)
            yield step, size

    def output_size(self, size: Shape, limits: Limits, geometry: Geometry | None = None) -> Shape:
        """The size that an image will have, at most. Refuses one that would grow past the limit on the way."""
        for step, after in self._sizes(size, geometry):
            if after != size:
                size = after
                limits.check("pixels", math.prod(size), f"the image after `{step.name}` ({describe(size)})")
        return size

    def host_bytes(self, image: LazyImage) -> int:
        """About the most memory that decoding the image and the steps on the host will take at any time."""
        pixels, channels = math.prod(image.size), max(image.channels, self.channels)
        floats = image.itemsize > 1 or (image.channels in (2, 4) and image.channels != self.channels)
        stored = pixels * image.channels * image.itemsize
        # Pillow holds four bytes for each pixel, and every decoder may hold a second copy as it hands them over.
        resized_early = self._whole and self._shortcut and image.is_photograph and not floats
        peak = 4 * pixels * image.is_photograph + (pixels // 2 if resized_early else 2 * stored)
        if floats:
            peak = max(peak, stored + pixels * image.channels * _FLOAT_BYTES)
        for step, size in self._sizes(image.size, image.geometry):
            pixels = math.prod(size) if resized_early else max(pixels, math.prod(size))
            each = _FLOAT_BYTES if floats or step.name == "spacing" else 5 if step.makes_floats else 2
            peak = max(peak, stored * (not resized_early) + pixels * channels * each)
            floats |= step.makes_floats
            pixels, channels = math.prod(size), 1 if step.name == "gray" else channels
        return peak

    def prepare(self, image: LazyImage) -> tuple[Array, Inverse]:
        """What `before_affine` gives, and the way back to the image's own grid."""
        values, inverse = self._run(self._decode(image), Inverse.identity(image.size, image.geometry))
        assert inverse
        return values, inverse

    def read(self, image: LazyImage) -> Array:
        """Decode and preprocess, where the image's own grid is of no further use."""
        return scale_and_shift(self.read_before_affine(image), *self.affine)

    def __call__(self, pixels: Pixels) -> Array:
        return scale_and_shift(self.before_affine(pixels), *self.affine)

    def read_before_affine(self, image: LazyImage) -> Array:
        return self.before_affine(self._decode(image, self._shortcut))

    def before_affine(self, pixels: Pixels) -> Array:
        """Channels-last `x`, such that `x * scale + offset` is the model's input. uint8 if exact, else float32."""
        size = pixels.values.shape[:-1]
        geometry = pixels.geometry or Geometry((1.0,) * len(size))
        return self._run(pixels, Inverse.identity(size, geometry) if self._moves(len(size)) else None)[0]

    def _decode(self, image: LazyImage, shortcut: Shortcut | None = None) -> Pixels:
        self._steps_for(len(image.size))
        channels = image.channels if self._keeps_bands else self.channels
        return image.decode(channels, shortcut, raw=self._first_scaled.name == "raw", fast_dct=self._fast_dct)

    def _moves(self, axes: int) -> bool:
        return axes == 3 or self._moves_pictures

    def _steps_for(self, axes: int) -> list[Step]:
        if axes < self.axes:
            raise InvalidInput("the model takes volumes, but the image is 2-D")
        if axes == 3 and self._whole:
            raise InvalidInput("the image is a volume, but the model takes one picture; only segmenting takes volumes")
        return self._volume_steps if axes == 3 else self._host_steps

    def _run(self, pixels: Pixels, grid: Inverse | None) -> tuple[Array, Inverse | None]:
        axes, first = pixels.values.ndim - 1, self._first_scaled
        steps = self._steps_for(axes)
        shape = pixels.values.shape
        if shape[-1] > max(4, self.channels) and shape[0] in (1, 3, self.channels) and not self._keeps_bands:
            raise InvalidInput(
                f"the image has the shape {shape}, so {shape[-1]} channels, but the model takes {self.channels}; "
                "an array has its channels last, so if they are first, move them with np.moveaxis(array, 0, -1)"
            )
        if not self._chooses_channels:
            self._check_channels(pixels.values, pixels.is_picture)
        values = to_scale(pixels, first.scale or "unstated", first.name, self._format_1)
        # A 2-D model sees each slice as a picture of its own, once the steps that need the whole volume are done.
        by_slice_from = _after_last([bool(step.move) for step in steps])
        for index, step in enumerate(steps):
            if step.move and grid:
                grid, moved = step.move(grid, values)
                values = values if moved is None else moved
                continue
            if axes > self.axes and (step.planar or index >= by_slice_from):
                values = np.stack([step.apply(picture) for picture in values])
            else:
                values = step.apply(values)
            if step.resized and grid:
                grid = _record(step, grid)
        if values.shape[-1] == 1 and self.channels == 3 and self.axes == 2:
            values = np.repeat(values, 3, axis=-1)
        self._check_channels(values, is_picture=False)
        return values, grid

    def _check_channels(self, values: Array, is_picture: bool) -> None:
        found = values.shape[-1]
        converts = self.axes == 2 and ((found, self.channels) == (1, 3) or (is_picture and found == 3 > self.channels))
        if found != self.channels and not (converts and self.channels in (1, 3)):
            example = "/".join(str(band + 1) for band in range(self.channels))
            advice = f"; choose them with a first step such as `bands={example}`" if found > self.channels else ""
            raise InvalidInput(
                f"the image has {found} channels (shape {values.shape}, channels last), "
                f"but the model takes {self.channels}{advice}"
            )


def _after_last(flags: Sequence[bool]) -> int:
    return max((index + 1 for index, flag in enumerate(flags) if flag), default=0)


def _record(step: Step, grid: Inverse) -> Inverse:
    """The grid after a step that resizes, pads or crops the last two axes."""
    assert step.resized
    for axis, new in enumerate(step.resized(grid.size[-2:]), len(grid.size) - 2):
        old = grid.size[axis]
        if new == old:
            continue
        if step.name in ("pad", "crop"):
            margin = (new - old) // 2
            grid = grid.resampled(axis, new, -margin, 1, partial(_undo_padding, old, new, margin))
        else:
            grid = grid.resampled(axis, new, (old / new - 1) / 2, old / new, partial(resampling.antialiased, new, old))
    return grid


def _undo_padding(old: int, new: int, margin: int) -> resampling.Weights:
    return resampling.selection(np.arange(old) + margin, new)


def _compose(steps: Sequence[Step], channels: int) -> tuple[Array, Array]:
    scale, offset = np.ones(channels), np.zeros(channels)
    for factor, shift in (step.affine for step in steps if step.affine):
        scale, offset = scale * factor, offset * factor + shift
    return scale.astype(np.float32), offset.astype(np.float32)


def _check_fit(steps: Sequence[Step], channels: int, size: Size | None, axes: int) -> None:
    for step in steps:
        if step.channels not in (1, channels) or (step.only_channel or 1) > channels:
            count = step.only_channel or step.channels
            raise InvalidSettings(f"`{step.name}` has values for {count} channels, but the model takes {channels}")
        if axes == 3 and step.planar:
            raise InvalidSettings(f"`{step.name}` works on pictures, but the model takes volumes")
    if axes == 3 and not any(step.name == "orient" for step in steps):
        raise InvalidSettings(
            "a 3-D model must say which orientation it was trained in: add a step such as `orient=RAS`, "
            "or `orient=stored` if it takes volumes as they are stored"
        )
    made = fixed_size(steps)
    if size and made and made != size:
        raise InvalidSettings(
            f"the preprocessing gives {made[0]}x{made[1]} pixels, but the model takes {size[0]}x{size[1]}"
        )


def _check_order(steps: Sequence[Step], format_1: bool) -> None:
    """Refuse a step that takes 0..255 after one that has left that scale, and a scale that is stated too late."""
    left_by, scaled_by = None, None
    for step in steps:
        if not step.scale or step.only_channel:
            continue
        if step.name in ("raw", "8bit") and scaled_by not in (None, step.name, "minmax"):
            raise InvalidSettings(
                f"`{step.name}` states the scale that pixels start on, so put it before `{scaled_by}`"
            )
        if left_by and step.name in ("clahe", "gamma"):
            raise InvalidSettings(f"`{step.name}` works on 0..255, so put it before `{left_by}`")
        if left_by in _TO_UNIT_RANGE and (step.name, step.scale) == ("rescale", "8bit") and not format_1:
            raise InvalidSettings(
                f"`rescale`, which is part of `imagenet`, would divide by 255 what `{left_by}` has scaled already; "
                "leave it out, and write `normalize=MEAN:STD` for the rest of a preset"
            )
        scaled_by = scaled_by or step.name
        if step.name in (*_TO_UNIT_RANGE, "normalize"):
            left_by = step.name
        elif step.name in ("minmax", "multiply"):
            left_by = None
