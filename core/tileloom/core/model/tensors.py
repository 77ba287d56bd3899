"""Between the server's own axis orders and those that a manifest declares."""

import numpy as np

from tileloom.core.model.manifest import Input, Layer, Manifest, Output
from tileloom.core.types import Array, Size
from tileloom.wire.errors import ModelFailure

_ROUNDING = 1e-3
"""How far a float16 probability may stray past 0 or 1."""


def to_input(images: Array, spec: Input) -> Array:
    """The model's input tensor for float32 (N, H, W, C)."""
    if spec.dtype == "uint8":
        images = np.clip(np.rint(images), 0, 255)
    if spec.layout == "NCHW":
        images = images.transpose(0, 3, 1, 2)
    elif spec.layout == "NHW":
        images = images[..., 0]
    elif spec.layout == "flat":
        images = images.reshape(len(images), -1)
    return np.ascontiguousarray(images, spec.dtype)


def with_batch_axis(raw: Array, count: int) -> Array:
    """The output for so many inputs, from a graph that may squeeze out the batch axis of a single one."""
    return raw[None] if count == 1 and raw.shape[:1] != (1,) else raw


def to_maps(raw: Array, spec: Output, size: Size) -> Array:
    """A segmentation output as (N, C, H, W)."""
    channels, (height, width) = spec.channels, size
    last = spec.layout in ("NHWC", "NPC")
    pixels = (height * width,) if "P" in spec.layout else size
    expected = (*pixels, channels) if last else (channels, *pixels)
    if [side for side in raw.shape[1:] if side != 1] != [side for side in expected if side != 1]:
        raise ModelFailure(
            f"for a {height}x{width} tile the model gave {raw.shape[1:]}, where the manifest's layout "
            f"{spec.layout} needs {expected}; choose a tile that the model keeps the size of"
        )
    if last:
        return raw.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return raw.reshape(-1, channels, height, width)


def to_source_order(raw: Array, layer: Layer) -> Array:
    """A layer's tensor as (N, *layer.shape)."""
    return (raw.transpose(layer.axes) if layer.axes else raw).reshape(len(raw), *layer.shape)


def check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ModelFailure(
            "the model returned NaN or infinite values; check its weights and preprocessing, and under fp16 use fp32"
        )


def activate(values: Array, manifest: Manifest) -> Array:
    """float32 probabilities for outputs whose axis 1 is the channels. Values that cannot be right give NaN."""
    values = values.astype(np.float32, copy=False)
    independent = manifest.task == "multilabel" or values.shape[1] == 1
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


def check_probabilities(probabilities: Array, raw: Array) -> None:
    """Say why `activate` gave NaN for these outputs, if it did."""
    if np.isnan(probabilities).any():
        check_finite(raw)
        raise ModelFailure(
            f"the model returned values from {raw.min():.3g} to {raw.max():.3g}, which are not the "
            'probabilities that its manifest declares; if they are logits, set output.kind = "logits"'
        )
