"""The scale that pixels enter the steps on. Where it is in doubt, the image is refused."""

from typing import Literal

import numpy as np

from tileloom.core.io.files import narrow
from tileloom.core.io.source import Pixels
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

Scale = Literal["stored", "any", "8bit", "unit", "unstated"]
"""What the first step that depends on the scale takes.

stored: the file's own units. any: whatever it is given, as it stretches it. 8bit: a picture on 0..255, whatever its
depth. unit: that, or floats within 0..1. unstated: 0..255 is likely, but nothing says what to do with deeper images.
"""

_OVERSHOOT = 64
"""How far past 0..255 a caller's own bicubic resizing may have taken floats."""


def full_scale_of(pixels: Pixels) -> float | None:
    """The value of white in a picture that is not 8-bit, if the file or the type says."""
    return pixels.full_scale or {"bool": 1, "uint16": 65535}.get(pixels.values.dtype.name)


def to_scale(pixels: Pixels, scale: Scale, step: str, format_1: bool) -> Array:
    """uint8 or float32 values for a first step of this scale. Folders of format 1 keep that format's looser rules."""
    values = pixels.values
    if values.dtype == np.uint8 and pixels.full_scale in (None, 255):
        return values
    if scale == "stored":
        return values if values.dtype == np.uint8 else values.astype(np.float32, copy=False)
    full = full_scale_of(pixels)
    scaled = values.astype(np.float32, copy=False)
    if full:
        scaled = scaled / np.float32(257) if full == 65535 else scaled * np.float32(255) / np.float32(full)
    scaled = narrow(scaled)
    if scale != "any":
        if values.dtype.kind == "f" and not full:
            _check_floats(float(values.min()), float(values.max()), scaled.dtype == np.uint8, scale, step, format_1)
        elif not format_1:
            _check_integers(values, full, scaled.dtype == np.uint8, scale, step)
    return scaled


def _check_integers(values: Array, full: float | None, is_8bit: bool, scale: Scale, step: str) -> None:
    if full and full > 255 and scale != "8bit":
        raise InvalidInput(
            f"the image has {int(full).bit_length()} bits, and `{step}` does not say what scale the model takes; "
            "start the preprocessing with `raw` for the stored values, or with `8bit` for 0..255"
        )
    if is_8bit:
        return
    low, high = int(values.min()), int(values.max())
    if not full or (full == 65535 and high < 2**14):
        top = next((2**bits - 1 for bits in (12, 14, 16) if high < 2**bits), high)
        raise InvalidInput(
            f"the image holds {'uint16' if full else values.dtype.name} values from {low} to {high}, so the scale for "
            f"`{step}` is in doubt; state it with `rescale=MAX` (rescale={top}, say) or `window=LOW:HIGH`, which give "
            "0..1, or keep the stored values with `raw`"
        )


def _check_floats(low: float, high: float, whole: bool, scale: Scale, step: str, format_1: bool) -> None:
    if format_1 and (scale == "unit" or step == "none"):
        return
    if low >= 0 and 0 < high <= 1:
        if scale == "unit":
            return
        raise InvalidInput(
            f"the image holds floats within 0..1, but `{step}` expects 0..255, so it may have been rescaled already; "
            "multiply it by 255, or start the preprocessing with `raw` if the model takes such values"
        )
    if format_1 and (scale != "8bit" or max(-low, high) > 255):
        return
    # Standardised pixels lie within a few units of 0. With only a mean taken off, they reach far below it.
    normalised = not whole and (high < 4 or (low < 0 and high < 32))
    if normalised or low < -_OVERSHOOT or high > 255 + _OVERSHOOT or -low > high / 4:
        raise InvalidInput(
            f"the image holds floats from {low:.4g} to {high:.4g}, but `{step}` expects 0..255, so it may have been "
            "normalised already; send the pixels as they were before, or give the model steps for such values: "
            "`raw`, `rescale=MAX` or `window=LOW:HIGH`"
        )
