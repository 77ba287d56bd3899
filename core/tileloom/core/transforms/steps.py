"""The preprocessing steps. Each maps (H, W, C) pixels, uint8 or float32, to the same."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from tileloom.core.io.files import narrow, size_of
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings
from tileloom.wire.settings import parse_size

USAGE = {
    "gray": "gray",
    "rgb": "rgb",
    "bgr": "bgr",
    "resize": "resize=HxW[:nearest|bilinear|bicubic]",
    "resize-short": "resize-short=N[:nearest|bilinear|bicubic]",
    "crop": "crop=HxW",
    "minmax": "minmax",
    "clahe": "clahe[=CLIP:GRID]",
    "gamma": "gamma=G",
    "rescale": "rescale",
    "normalize": "normalize=MEAN:STD",
    "flatten": "flatten",
}
PRESETS = {
    "none": [],
    "imagenet": ["rescale", "normalize=0.485/0.456/0.406:0.229/0.224/0.225"],
    "keras-vgg": ["bgr", "normalize=103.939/116.779/123.68:1"],
}
_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


@dataclass(frozen=True)
class Step:
    name: str
    apply: Callable[[Array], Array]
    resized: Callable[[Size], Size] | None = None
    """The size that comes out for a size that goes in; None if the step keeps it."""
    assumes_255: bool = False
    """The step gives nonsense for pixels that are already on the scale 0..1."""
    channels: int = 1
    """How many channels the step's own values are for."""
    method: str | None = None
    """Set for a resize, which leaves an image that it has resized already as it is."""
    affine: tuple[Array, Array] | None = None
    """Set for a step that is `x * scale + offset`: the scale and the offset, for all channels or for each."""

    def resize_image(self, image: Image.Image) -> Image.Image:
        """A resize, done on the decoder's own image, which spares two copies at full size."""
        if not self.method or not self.resized:
            return image
        return image.resize(self.resized(size_of(image))[::-1], _FILTERS[self.method])


def gray(pixels: Array) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    if pixels.shape[2] != 3:
        raise InvalidInput(f"`gray` needs 1 or 3 channels, but the image has {pixels.shape[2]}")
    # Whole-number weights make the sum exact, so a grey picture saved as RGB keeps its levels.
    total = pixels[..., :1] * np.float32(299)
    total += pixels[..., 1:2] * np.float32(587)
    total += pixels[..., 2:] * np.float32(114)
    total /= 1000
    return narrow(total)


def resize(pixels: Array, size: Size, method: str = "bilinear") -> Array:
    """Pillow's resize, which smooths as it shrinks. 8-bit pixels are rounded to 8 bits."""
    if size_of(pixels) == size:
        return pixels
    whole = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = [pixels] if whole else [pixels[..., channel] for channel in range(pixels.shape[2])]
    resized = [np.asarray(Image.fromarray(plane).resize(size[::-1], _FILTERS[method])) for plane in planes]
    return np.atleast_3d(resized[0]) if len(resized) == 1 else np.dstack(resized)


def _short_side(size: Size, side: int) -> Size:
    short = min(size)
    return size[0] * side // short, size[1] * side // short


def _crop(pixels: Array, size: Size) -> Array:
    height, width = size_of(pixels)
    if height < size[0] or width < size[1]:
        raise InvalidInput(f"the image ({height}x{width}) is smaller than crop={size[0]}x{size[1]}")
    top, left = round((height - size[0]) / 2), round((width - size[1]) / 2)
    return pixels[top : top + size[0], left : left + size[1]]


def _minmax(pixels: Array) -> Array:
    low, high = float(pixels.min()), float(pixels.max())
    stretched = np.subtract(pixels, low, dtype=np.float32)
    if high > low:
        stretched /= high - low
        stretched *= 255
    return stretched


def _clahe(pixels: Array, clip: float, grid: int) -> Array:
    import cv2

    if pixels.dtype != np.uint8:
        if pixels.min() < -128 or pixels.max() > 384:  # Bicubic resizing overshoots a little.
            raise InvalidInput("`clahe` needs pixels within 0..255; put `minmax` before it")
        # The nudge keeps a level that float32 left just short of a whole number from dropping by one.
        pixels = np.clip(pixels + np.float32(2e-5), 0, 255).astype(np.uint8)
    equalizer = cv2.createCLAHE(clip, (grid, grid))
    return np.dstack([equalizer.apply(pixels[..., channel]) for channel in range(pixels.shape[2])])


def _gamma(pixels: Array, gamma: float) -> Array:
    if pixels.dtype == np.uint8:
        table = (255 * (np.arange(256) / 255) ** (1 / gamma) + 1e-9).astype(np.uint8)
        return table[pixels]
    corrected: Array = 255 * (np.maximum(pixels, 0) / 255) ** (1 / gamma)
    return corrected


def _normalize(pixels: Array, mean: Array, std: Array) -> Array:
    normalized: Array = (pixels - mean) / std
    return normalized


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _per_channel(text: str, number: Callable[[str], float] = float) -> Array:
    return np.asarray_chkfinite([number(part) for part in text.split("/")], np.float32)


def _build(name: str, arguments: list[str]) -> Step:
    method = arguments[1] if len(arguments) == 2 else "bilinear"
    match name, arguments:
        case "gray", []:
            return Step(name, gray)
        case "rgb" | "flatten", []:  # Pixels start as RGB, and the manifest's layout does the flattening.
            return Step(name, lambda pixels: pixels, affine=(np.ones(1), np.zeros(1)))
        case "bgr", []:
            return Step(name, lambda pixels: pixels[..., ::-1])
        case "resize", [text] | [text, "nearest" | "bilinear" | "bicubic"]:
            size = parse_size(text)
            return Step(name, partial(resize, size=size, method=method), lambda _: size, method=method)
        case "resize-short", [text] | [text, "nearest" | "bilinear" | "bicubic"] if int(text) > 0:
            resized = partial(_short_side, side=int(text))
            return Step(name, lambda pixels: resize(pixels, resized(size_of(pixels)), method), resized, method=method)
        case "crop", [text]:
            size = parse_size(text)
            return Step(name, partial(_crop, size=size), lambda _: size)
        case "minmax", []:
            return Step(name, _minmax)
        case "clahe", []:
            return _build(name, ["2", "8"])
        case "clahe", [clip, grid] if 0 < int(grid) <= 256:
            return Step(name, partial(_clahe, clip=_positive(clip), grid=int(grid)), assumes_255=True)
        case "gamma", [text]:
            return Step(name, partial(_gamma, gamma=_positive(text)), assumes_255=True)
        case "rescale", []:
            affine = np.full(1, 1 / 255), np.zeros(1)
            return Step(name, lambda pixels: pixels / np.float32(255), assumes_255=True, affine=affine)
        case "normalize", [means, stds]:
            mean, std = np.broadcast_arrays(_per_channel(means), _per_channel(stds, _positive))
            apply = partial(_normalize, mean=mean, std=std)
            affine = 1 / std.astype(np.float64), -mean / std.astype(np.float64)
            return Step(name, apply, assumes_255=bool(mean.max() > 1), channels=len(mean), affine=affine)
    raise ValueError(name)


def parse_step(text: str) -> list[Step]:
    """The step that a text names, or the steps of a preset."""
    text = text.strip().lower()
    if text in PRESETS:
        return [step for part in PRESETS[text] for step in parse_step(part)]
    name, _, arguments = text.partition("=")
    if name not in USAGE:
        raise InvalidSettings(f"unknown preprocessing step {text!r}; use {', '.join([*USAGE, *PRESETS])}")
    try:
        return [_build(name, arguments.split(":") if arguments else [])]
    except ValueError:
        raise InvalidSettings(f"cannot read the preprocessing step {text!r}; write {USAGE[name]}") from None
