"""A model's preprocessing: its steps, fitted to its input."""

from collections.abc import Sequence

import numpy as np

from tileloom.core.io.decode import LazyImage, Pixels
from tileloom.core.io.files import describe
from tileloom.core.limits import Limits
from tileloom.core.transforms.steps import Step, parse_step
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings


def parse_steps(texts: Sequence[str]) -> list[Step]:
    return [step for text in texts for step in parse_step(text)]


def fixed_size(steps: Sequence[Step]) -> Size | None:
    """The size that these steps give every image, if there is one."""
    last = next((step for step in reversed(steps) if step.resized), None)
    return last.resized((1, 1)) if last and last.resized and last.name != "resize-short" else None


class Preprocessor:
    """Turns pixels into float32 (H, W, channels). With a size, every image comes out at that size."""

    def __init__(self, texts: Sequence[str], channels: int, size: Size | None = None) -> None:
        steps = parse_steps(texts)
        _check(steps, channels, size)
        if channels == 1 and not any(step.name == "gray" for step in steps):
            steps = parse_step("gray") + steps
        if size and not fixed_size(steps):
            after = max((index + 1 for index, step in enumerate(steps) if step.resized), default=0)
            steps[after:after] = parse_step(f"resize={size[0]}x{size[1]}")
        self.steps = steps
        self.channels = channels
        self._on_host = max((index + 1 for index, step in enumerate(steps) if not step.affine), default=0)
        self.affine = _compose(steps[self._on_host :], channels)
        """The trailing `rescale` and `normalize` steps as a scale and an offset, each float32 of (channels,)."""

    def output_size(self, size: Size, limits: Limits) -> Size:
        """The size that an image will have. Refuses one that would grow past the limit on the way."""
        for step in self.steps:
            if step.resized:
                size = step.resized(size)
                limits.check("pixels", size[0] * size[1], f"the image after `{step.name}` ({describe(size)})")
        return size

    def read(self, image: LazyImage) -> Array:
        """Decode and preprocess, where the image's own size is of no further use."""
        return self._apply_affine(self.read_before_affine(image))

    def __call__(self, pixels: Pixels) -> Array:
        return self._apply_affine(self.before_affine(pixels))

    def read_before_affine(self, image: LazyImage) -> Array:
        return self.before_affine(image.decode(self.channels, self.steps[0].resize_image if self.steps else None))

    def before_affine(self, pixels: Pixels) -> Array:
        """Channels-last `x`, such that `x * scale + offset` is the model's input. uint8 if exact, else float32."""
        values, doubtful = pixels.values, pixels.unit_range
        for index, step in enumerate(self.steps):
            doubtful &= step.name != "minmax"
            if doubtful and step.assumes_255:
                raise InvalidInput(
                    f"the image holds floats within 0..1, but `{step.name}` expects 0..255, so it may "
                    "have been rescaled already; multiply it by 255, or send 8 or 16 bits"
                )
            if index < self._on_host:
                values = step.apply(values)
        if values.dtype != np.uint8:
            values = values.astype(np.float32, copy=False)
        return values if values.shape[-1] == self.channels else np.repeat(values, self.channels, axis=-1)

    def _apply_affine(self, values: Array) -> Array:
        scale, offset = self.affine
        scaled: Array = values * scale
        scaled += offset
        return scaled


def _compose(steps: Sequence[Step], channels: int) -> tuple[Array, Array]:
    scale, offset = np.ones(channels), np.zeros(channels)
    for factor, shift in (step.affine for step in steps if step.affine):
        scale, offset = scale * factor, offset * factor + shift
    return scale.astype(np.float32), offset.astype(np.float32)


def _check(steps: Sequence[Step], channels: int, size: Size | None) -> None:
    rescaled = False
    for step in steps:
        if step.channels not in (1, channels):
            raise InvalidSettings(
                f"`{step.name}` has values for {step.channels} channels, but the model takes {channels}"
            )
        if rescaled and step.name in ("clahe", "gamma"):
            raise InvalidSettings(f"`{step.name}` works on 0..255, so put it before `rescale` and `normalize`")
        rescaled = step.name in ("rescale", "normalize") or (rescaled and step.name != "minmax")
    made = fixed_size(steps)
    if size and made and made != size:
        raise InvalidSettings(
            f"the preprocessing gives {made[0]}x{made[1]} pixels, but the model takes {size[0]}x{size[1]}"
        )
