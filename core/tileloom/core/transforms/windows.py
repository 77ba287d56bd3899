"""Preprocessing for an image that is sent in windows. What depends on the whole image is measured first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from tileloom.core.io.source import Pixels
from tileloom.core.transforms.scale import full_scale_of, to_scale
from tileloom.core.transforms.steps import Step, expand_presets, parse_step
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidSettings

Blocks = Callable[[], Iterator[Array]]
"""Makes one pass over an image: (h, w, channels) pieces that hold each pixel once."""


def window_steps(preprocess: Sequence[str], channels: int, full_scale: float | None, blocks: Blocks) -> list[str]:
    """Steps that give, on any window of the stored values, what these give on the whole image.

    `channels` is the model's. `full_scale` is the value of white, if the file states one.
    """
    texts = expand_presets(preprocess)
    steps = [step for text in texts for step in parse_step(text)]
    for text, step in zip(texts, steps, strict=True):
        if step.planar or step.name in ("spacing", "trim") or text.startswith("zscore="):
            raise InvalidSettings(f"the preprocessing step `{text}` cannot be done on an image that is read in windows")
    is_8bit = next(blocks()).dtype == np.uint8 and full_scale in (None, 255)
    if is_8bit and not any(step.name in ("minmax", "zscore", "percentile", "gamma") for step in steps):
        return list(preprocess)
    first = next((step for step in steps if step.scale), Step("none"))
    pinned = ["raw"] if is_8bit or first.scale == "stored" else _pin_scale(first, full_scale, blocks)
    if channels == 1 and not any(step.name in ("gray", "bands") for step in steps):
        pinned.append("gray")
    for text, step in zip(texts, steps, strict=True):
        so_far = partial(_after, blocks, list(pinned), step.only_channel)
        suffix = f"@{step.only_channel}" if step.only_channel else ""
        if step.name == "minmax":
            ranges = np.array([(block.min(), block.max()) for block in so_far()])
            pinned += [_window(ranges.min(), ranges.max()) + suffix, f"multiply=255{suffix}"]
        elif step.name in ("zscore", "percentile"):
            each = _zscores(so_far) if step.name == "zscore" else _percentile_windows(so_far, text)
            pinned += [f"{one}@{step.only_channel or number}" for number, one in enumerate(each, 1)]
        elif step.name == "gamma" and any(block.dtype != np.uint8 for block in so_far()):
            pinned += ["multiply=1", text]  # Or it would round in a window that happens to hold only whole levels.
        elif step.name not in ("raw", "8bit"):
            pinned.append(text)
    return pinned


def _pin_scale(first: Step, full_scale: float | None, blocks: Blocks) -> list[str]:
    """Steps that bring stored values to the first step's scale, once the whole image has passed the checks on it."""
    samples = []
    for block in blocks():
        samples += [block.min(), block.max(), *block.flat[:: block.size // 16 + 1]]
        if first.scale == "any" or (block.dtype == np.uint16 and block.max() >= 2**14):
            break  # No other pixel can change the verdict.
    pixels = Pixels(np.array(samples)[:, None, None], full_scale)
    to_scale(pixels, first.scale or "unstated", first.name, format_1=False)
    full = full_scale_of(pixels)
    return ["raw", f"multiply={255 / full!r}"] if full else ["raw"]


def _after(blocks: Blocks, texts: Sequence[str], channel: int | None) -> Iterator[Array]:
    """Each block after these steps, as (pixels, channels)."""
    steps = [step for text in texts for step in parse_step(text)]
    for values in blocks():
        values = values if values.dtype == np.uint8 else values.astype(np.float32)
        for step in steps:
            values = step.apply(values)
        values = values.reshape(-1, values.shape[-1])
        yield values[:, channel - 1 : channel] if channel else values


def _window(low: float, high: float) -> str:
    above = np.nextafter(np.float32(low), np.float32(np.inf))
    return f"window={float(low)!r}:{max(float(high), float(above))!r}"


def _zscores(blocks: Blocks) -> list[str]:
    moments = [(len(b), b.mean(axis=0, dtype=np.float64), b.var(axis=0, dtype=np.float64)) for b in blocks()]
    counts, means, variances = map(np.array, zip(*moments, strict=True))
    mean = np.average(means, axis=0, weights=counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
    return [f"normalize={m!r}:{d or 1!r}" for m, d in zip(mean.tolist(), deviation.tolist(), strict=True)]


def _sort_keys(blocks: Blocks) -> Iterable[Array]:
    """Each block's float32 values as uint32 that sort in the same order, as (channels, pixels)."""
    for block in blocks():
        bits = np.ascontiguousarray(block.T, np.float32).view(np.uint32)
        yield np.where(bits >> 31, ~bits, bits | np.uint32(2**31))


def _percentile_windows(blocks: Blocks, text: str) -> list[str]:
    """NumPy's percentiles, exactly and in little memory: one pass counts the keys' high halves, and one their low."""
    shares = np.array(text.partition("=")[2].partition("@")[0].split(":"), float) / 100
    counts = (
        np.array([np.bincount(channel >> 16, minlength=2**16) for channel in keys]) for keys in _sort_keys(blocks)
    )
    high = reduce(np.add, counts)
    positions = shares * (high[0].sum() - 1)
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
    totals = high.cumsum(axis=1)
    bins = np.array([np.searchsorted(total, ranks, side="right") for total in totals])
    low = np.zeros((*bins.shape, 2**16), np.int64)
    for keys in _sort_keys(blocks):
        for (channel, slot), top in np.ndenumerate(bins):
            low[channel, slot] += np.bincount(keys[channel][keys[channel] >> 16 == top] & 0xFFFF, minlength=2**16)
    within = ranks - np.take_along_axis(totals - high, bins, axis=1)
    found = (bins << 16 | (low.cumsum(axis=2) <= within[..., None]).sum(axis=2)).astype(np.uint32)
    values = np.where(found >> 31, found ^ np.uint32(2**31), ~found).view(np.float32).astype(np.float64)
    limits = values[:, :2] + (values[:, 2:] - values[:, :2]) * (positions % 1)
    return [_window(*pair) for pair in limits.tolist()]
