"""Between the server's own axis orders and those that a manifest declares."""

import math
from typing import Any, TypeVar

import numpy as np

from tileloom.core.model.manifest import Input, Manifest, Output
from tileloom.core.types import Array
from tileloom.wire.errors import ModelFailure

T = TypeVar("T", bound=Any)

_ROUNDING = 1e-3
"""How far a float16 probability may stray past 0 or 1."""


def input_shape(spec: Input, sides: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which the network takes one image or tile."""
    if spec.layout == "flat":
        return (math.prod(sides) * spec.channels,)
    return sides if spec.layout == "NHW" else (*sides, spec.channels) if spec.channels_last else (spec.channels, *sides)


def to_input(images: Array, spec: Input) -> Array:
    """The network's input tensor for preprocessed images of (N, *sides, C)."""
    shape = input_shape(spec, images.shape[1:-1])
    if spec.dtype == "uint8":
        images = np.clip(np.rint(images), 0, 255)
    return np.ascontiguousarray(images if spec.channels_last else np.moveaxis(images, -1, 1), spec.dtype).reshape(
        -1, *shape
    )


def with_batch_axis(raw: T, count: int) -> T:
    """The output for so many inputs, from a graph that may squeeze out the batch axis of a single one."""
    batch: T = raw.reshape((1, *raw.shape)) if count == 1 and raw.shape[:1] != (1,) else raw
    return batch


def check_maps(shape: tuple[int, ...], spec: Output, tile: tuple[int, ...]) -> tuple[int, ...]:
    """Check the shape of a segmentation output for one tile. Returns the sides of its map."""
    sides = tuple(side - 2 * (spec.margin or 0) for side in tile)
    pixels = (math.prod(sides),) if "P" in spec.layout else sides
    expected = (*pixels, spec.channels) if spec.layout.endswith("C") else (spec.channels, *pixels)
    if [side for side in shape if side != 1] != [side for side in expected if side != 1]:
        raise ModelFailure(
            f"for a {'x'.join(map(str, tile))} tile the model gave {shape}, where the manifest's layout "
            f"{spec.layout} needs {expected}; choose a tile that the model keeps the size of"
        )
    return sides


def to_maps(raw: Array, spec: Output, tile: tuple[int, ...]) -> Array:
    """A segmentation output as (N, C, *sides)."""
    sides = check_maps(raw.shape[1:], spec, tile)
    if spec.layout.endswith("C"):
        return np.moveaxis(raw.reshape(-1, *sides, spec.channels), -1, 1)
    return raw.reshape(-1, spec.channels, *sides)


def check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ModelFailure(
            "the model returned NaN or infinite values; check its weights and preprocessing, and under fp16 use fp32"
        )


def activate(values: Array, manifest: Manifest) -> Array:
    """float32 probabilities for outputs whose axis 1 is the channels. Values that cannot be right give NaN."""
    values = values.astype(np.float32, copy=False)
    independent = manifest.multilabel or values.shape[1] == 1
    with np.errstate(all="ignore"):
        if manifest.output.kind == "logits":
            values = np.where(np.isinf(values), np.nan, values)
            if independent:
                return np.asarray(1 / (1 + np.exp(-values)))
            values = np.exp(values - values.max(axis=1, keepdims=True))
        elif values.min() >= 0 and values.max() <= 1:
            pass
        else:
            plausible = (values >= -_ROUNDING) & (values <= 1 + _ROUNDING)
            values = np.where(plausible, np.clip(values, 0, 1), np.nan)
        if manifest.output.kind in ("logits", "scores") and not independent:
            values = values / values.sum(axis=1, keepdims=True)
    return values


def to_classes(outputs: Array, manifest: Manifest) -> Array:
    """(N, classes) probabilities for a batch of the model's outputs."""
    probabilities = activate(outputs.reshape(len(outputs), -1), manifest)
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] < manifest.classes else probabilities


def check_range(low: float, high: float) -> None:
    """For the least and the greatest of outputs that are declared to be probabilities."""
    check_finite(np.array([low, high]))
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ModelFailure(
            f"the model returned values from {low:.3g} to {high:.3g}, which are not the "
            'probabilities that its manifest declares; if they are logits, set output.kind = "logits"'
        )


def check_probabilities(probabilities: Array, raw: Array) -> None:
    """Say why `activate` gave NaN for these outputs, if it did."""
    if np.isnan(probabilities).any():
        check_range(float(raw.min()), float(raw.max()))
        check_finite(probabilities)
