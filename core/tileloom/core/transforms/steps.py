"""The preprocessing steps, read from their text. docs/preprocessing.md describes each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from tileloom.core.io.files import narrow, size_of
from tileloom.core.transforms import intensity, resizing, spatial
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.transforms.resizing import METHODS, PILLOW_METHODS, resize
from tileloom.core.transforms.scale import Scale
from tileloom.core.types import Array, Shape, Size
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import parse_size

_METHOD = f"[:{'|'.join(METHODS)}][:float]"
USAGE = {
    "fast-jpeg": "fast-jpeg",
    "gray": "gray",
    "rgb": "rgb",
    "bgr": "bgr",
    "bands": "bands=3/2/1, counted from 1",
    "resize": f"resize=HxW{_METHOD}",
    "resize-short": f"resize-short=N{_METHOD}",
    "resize-fit": f"resize-fit=HxW{_METHOD}",
    "resize-cover": f"resize-cover=HxW{_METHOD}",
    "crop": "crop=HxW[:floor]",
    "pad": "pad=HxW[:VALUE]",
    "raw": "raw",
    "8bit": "8bit",
    "rescale": "rescale[=MAX]",
    "multiply": "multiply=FACTOR",
    "normalize": "normalize=MEAN:STD",
    "clip": "clip=LOW:HIGH",
    "window": "window=LOW:HIGH",
    "percentile": "percentile=LOW:HIGH, within 0..100",
    "zscore": "zscore[=nonzero|filled]",
    "minmax": "minmax",
    "clahe": "clahe[=CLIP:GRID]",
    "gamma": "gamma=G",
    "orient": "orient=RAS, with one letter each of L or R, P or A, and I or S; or orient=stored",
    "axes": "axes=zyx, or another order of those letters",
    "spacing": "spacing=A/B/C[:nnunet]",
    "trim": "trim",
    "flatten": "flatten",
}
PRESETS = {
    "none": [],
    "imagenet": ["rescale", "normalize=0.485/0.456/0.406:0.229/0.224/0.225"],
    "keras-vgg": ["8bit", "bgr", "normalize=103.939/116.779/123.68:1"],
}


def _unchanged(pixels: Array) -> Array:
    return pixels


@dataclass(frozen=True)
class Step:
    name: str
    apply: Callable[[Array], Array] = _unchanged
    """Maps channels-last pixels, uint8 or float32, to the same."""
    scale: Scale | None = None
    """What the step takes, if it depends on the scale."""
    affine: tuple[Array, Array] | None = None
    """Set for a step that is `x * scale + offset`: the scale and the offset, for all channels or for each."""
    channels: int = 1
    """How many channels the step's own values are for."""
    only_channel: int | None = None
    """The one channel that the step changes, counted from 1."""
    resized: Callable[[Shape], Size] | None = None
    """For a step that changes a picture's size: the size that comes out for a size that goes in."""
    keeps_8bit: bool = False
    """8-bit pixels come out as 8-bit pixels."""
    pillow_method: str | None = None
    """Set for a resize that Pillow can do on 8-bit pixels."""
    move: Callable[[Inverse, Array | None], spatial.Moved] | None = None
    """For a step that depends on the geometry, in place of `apply`."""

    @property
    def makes_floats(self) -> bool:
        return not (self.keeps_8bit or self.apply is _unchanged) or self.name == "spacing"

    @property
    def planar(self) -> bool:
        """Whether the step takes only one picture at a time."""
        return self.resized is not None or self.name == "clahe"

    def resize_image(self, image: Image.Image) -> Image.Image:
        """A resize, done on the decoder's own image, which spares two copies at full size."""
        if not self.pillow_method or not self.resized:
            return image
        return image.resize(self.resized(size_of(image))[::-1], PILLOW_METHODS[self.pillow_method])


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _numbers(text: str, number: Callable[[str], float] = float) -> Array:
    return np.asarray_chkfinite([number(part) for part in text.split("/")], np.float64)


def _affine(name: str, factor: Array, offset: Array, scale: Scale | None) -> Step:
    apply = partial(intensity.scale_and_shift, scale=factor, offset=offset)
    return Step(name, apply, scale, affine=(factor, offset), channels=len(factor))


def _resizing(name: str, resized: Callable[[Shape], Size], options: list[str]) -> Step:
    rounds = options[-1:] != ["float"]
    (method,) = (options if rounds else options[:-1]) or ["bilinear"]
    if method not in METHODS:
        raise ValueError(method)

    def apply(pixels: Array) -> Array:
        return resize(pixels if rounds else pixels.astype(np.float32, copy=False), resized(pixels.shape[:2]), method)

    pillow_method = method if rounds and method in PILLOW_METHODS else None
    return Step(name, apply, resized=resized, keeps_8bit=rounds, pillow_method=pillow_method)


def _build_sizing(name: str, arguments: list[str]) -> Step | None:
    match name, arguments:
        case "resize", [text, *options]:
            size = parse_size(text)
            return _resizing(name, lambda _: size, options)
        case "resize-short", [text, *options] if int(text) > 0:
            return _resizing(name, partial(resizing.with_short_side, side=int(text)), options)
        case "resize-fit" | "resize-cover", [text, *options]:
            choose = max if name == "resize-fit" else min
            return _resizing(name, partial(resizing.keeping_ratio, box=parse_size(text), choose=choose), options)
        case "crop", [text] | [text, "floor"]:
            size = parse_size(text)
            apply = partial(resizing.crop, size=size, floor=len(arguments) > 1)
            return Step(name, apply, resized=lambda _: size, keeps_8bit=True)
        case "pad", [text] | [text, _]:
            size, fill = parse_size(text), narrow(_numbers([*arguments, "0"][1]).astype(np.float32))
            apply = partial(resizing.pad, size=size, fill=fill)
            return Step(
                name, apply, channels=len(fill), resized=lambda old: (max(old[0], size[0]), max(old[1], size[1]))
            )
    return None


def _build_spatial(name: str, arguments: list[str]) -> Step | None:
    match name, arguments:
        case "orient", [codes] if codes == "stored" or sorted(codes.translate(str.maketrans("lpi", "ras"))) == [*"ars"]:
            return Step(name, move=partial(spatial.orient, codes=codes.upper()))
        case "axes", [letters] if sorted(letters) == [*"xyz"]:
            return Step(name, move=partial(spatial.transpose, order=["xyz".index(letter) for letter in letters]))
        case "spacing", [text] | [text, "nnunet"] if text.count("/") in (1, 2):
            resample = spatial.nnunet_spacing if len(arguments) > 1 else spatial.spacing
            return Step(name, move=partial(resample, wanted=_numbers(text, _positive).tolist()))
        case "trim", []:
            return Step(name, move=spatial.trim)
    return None


def _build_values(name: str, arguments: list[str]) -> Step | None:
    match name, arguments:
        case "gray", []:
            return Step(name, intensity.gray)
        case "bgr", []:
            return Step(name, lambda pixels: pixels[..., ::-1], keeps_8bit=True)
        case "bands", [text] if min(numbers := [int(part) for part in text.split("/")]) > 0:
            return Step(name, partial(intensity.bands, numbers=numbers), keeps_8bit=True)
        case "rgb" | "fast-jpeg" | "flatten", []:  # The decoder does the first two, and the manifest's layout the last.
            return Step(name, affine=(np.ones(1), np.zeros(1)))
        case "raw" | "8bit", []:
            return Step(name, scale="stored" if name == "raw" else "8bit", affine=(np.ones(1), np.zeros(1)))
        case "rescale", []:
            return _affine(name, np.full(1, 1 / 255), np.zeros(1), "8bit")
        case "rescale", [text]:
            return _affine(name, 1 / _numbers(text, _positive), np.zeros(1), "stored")
        case "multiply", [text]:
            return _affine(name, _numbers(text), np.zeros(1), "stored")
        case "normalize", [means, stds]:
            mean, std = np.broadcast_arrays(_numbers(means), _numbers(stds, _positive))
            return _affine(name, 1 / std, -mean / std, "unit" if max(mean.max(), std.max()) <= 1 else "unstated")
        case "clip" | "window", [low, high] if -math.inf < float(low) < float(high) < math.inf:
            function = intensity.clip if name == "clip" else intensity.window
            return Step(name, partial(function, low=float(low), high=float(high)), "stored")
        case "percentile", [low, high] if 0 <= float(low) < float(high) <= 100:
            return Step(name, partial(intensity.percentile, low=float(low), high=float(high)), "stored")
        case "zscore", [] | ["nonzero" | "filled"]:
            return Step(name, partial(intensity.zscore, over=[*arguments, "all"][0]), "stored")
        case "minmax", []:
            return Step(name, intensity.minmax, "any")
        case "clahe", []:
            return _build_values(name, ["2", "8"])
        case "clahe", [limit, grid] if 0 < int(grid) <= 256:
            return Step(name, partial(intensity.clahe, limit=_positive(limit), grid=int(grid)), "8bit")
        case "gamma", [text]:
            return Step(name, partial(intensity.gamma, power=_positive(text)), "8bit")
    return None


def _on_channel(step: Step, number: int) -> Step:
    if number < 1 or not step.scale or step.channels > 1 or step.apply is _unchanged:
        raise ValueError(number)
    apply = partial(intensity.on_channel, apply=step.apply, number=number)
    return replace(step, apply=apply, affine=None, only_channel=number)


def expand_presets(texts: Sequence[str]) -> list[str]:
    """One text for each step."""
    return [part for text in texts for part in PRESETS.get(text.strip().lower(), [text.strip().lower()])]


def parse_step(text: str) -> list[Step]:
    """The step that a text names, or the steps of a preset."""
    text = text.strip().lower()
    if text in PRESETS:
        return [step for part in PRESETS[text] for step in parse_step(part)]
    body, _, channel = text.partition("@")
    name, _, rest = body.partition("=")
    if name not in USAGE:
        raise InvalidSettings(f"unknown preprocessing step {text!r}; use {', '.join([*USAGE, *PRESETS])}")
    arguments = rest.split(":") if rest else []
    try:
        step = _build_values(name, arguments) or _build_sizing(name, arguments) or _build_spatial(name, arguments)
        if step is None:
            raise ValueError(text)
        return [_on_channel(step, int(channel)) if channel else step]
    except ValueError:
        raise InvalidSettings(f"cannot read the preprocessing step {text!r}; write {USAGE[name]}") from None
