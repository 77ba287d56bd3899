"""The kernels of tiled inference. This is the only place where tiles are cut, activated, blended and decided.

Sums come in two parts: the weighted results, (channels, *pixels), and the weights themselves, (1, *pixels).
"""

from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from tileloom.core.model.builder import Builder
from tileloom.core.model.kernels import Kernel, add_normalize
from tileloom.core.model.manifest import Manifest

T = TypeVar("T")

_TINY = np.array(np.finfo(np.float32).tiny)
_ONE = np.array(1.0)


@dataclass(frozen=True)
class Outputs:
    """What a network's output channels mean."""

    channels: int
    channels_last: bool
    kind: str
    independent: bool
    """Each channel is a sigmoid of its own."""
    blends_logits: bool
    regions: tuple[int, ...] | None = None

    @classmethod
    def of(cls, manifest: Manifest, blends_logits: bool) -> "Outputs":
        spec = manifest.output
        independent = manifest.multilabel or spec.channels == 1 or bool(spec.regions)
        last, logits = spec.layout.endswith("C"), blends_logits and spec.kind == "logits"
        return cls(spec.channels, last, spec.kind, independent, logits, spec.regions)

    @property
    def kept(self) -> int:
        """The channels that are blended. Of two exclusive classes, the first follows from the second."""
        return 1 if self.channels == 2 and not self.independent else self.channels


def _pad_ends(builder: Builder, tensor: str, rank: int, axes: list[int]) -> str:
    pads = [0] * rank + [int(axis in axes) for axis in range(rank)]
    return builder.add("Pad", tensor, np.array(pads))


def _viewed(axes: list[T], swapped: bool) -> list[T]:
    return [*axes[:-2], axes[-1], axes[-2]] if swapped else axes


@cache
def cut(
    pixel_type: str,
    input_type: str,
    channels_last: bool,
    gathered: tuple[bool, ...],
    padded: bool,
    swapped: bool,
    reshaped: bool,
) -> Kernel:
    """From a block's pixels, (*pixels, C), to its tiles as the network takes them.

    Each gathered axis has an input of indices, as `Span.cutting` gives them. With `padded`, each of those axes gets a
    zero at its end. Channels that come first count as a part of the first axis, whose indices are (tiles, C, tile).
    Unless `reshaped`, which costs a copy, the result has an axis of tiles for each gathered axis.
    """
    builder, rank = Builder(), len(gathered) + 1
    first = 0 if channels_last else 1
    axes = [axis for axis, wanted in enumerate(gathered, first) if wanted]
    pixels = "pixels" if channels_last else builder.transpose("pixels", [rank - 1, *range(rank - 1)])
    values = add_normalize(builder, pixels, input_type)
    values = _pad_ends(builder, values, rank, axes) if padded else values
    labels = [f"pixels_{axis}" for axis in range(first, first + rank - 1)]
    wanted = [*_viewed(labels, swapped), "C"] if channels_last else ["C", *_viewed(labels, swapped)]
    labels.insert(rank - 1 if channels_last else 0, "C")
    for axis in reversed(axes):
        if axis == 1 and not channels_last:  # The tiles then come out before the channels, which saves a copy.
            rows = builder.add("Reshape", values, np.array([1, -1, *[0] * (len(labels) - 2)]))
            values = builder.add("Gather", builder.add("Squeeze", rows, np.array([0])), "indices_1")
            labels.insert(0, "tiles_1")
        else:
            values = builder.add("Gather", values, f"indices_{axis}", axis=axis)
            labels.insert(axis, f"tiles_{axis}")
    values = builder.transpose(values, list(map(labels.index, [*(f"tiles_{axis}" for axis in axes), *wanted])))
    tiles = builder.add("Reshape", values, "shape") if reshaped else values
    inputs = {"pixels": pixel_type, "scale": "float32", "offset": "float32"}
    inputs |= {f"indices_{axis}": "int64" for axis in axes} | ({"shape": "int64"} if reshaped else {})
    return Kernel.of(builder, inputs, [builder.cast_from("float32", tiles, input_type)])


def _sigmoid(builder: Builder, logits: str) -> str:
    """Spelt out, since onnxruntime's own is coarse near 0. An infinite logit gives NaN, and not a confident 1."""
    probabilities = builder.add("Reciprocal", builder.add("Add", builder.add("Exp", builder.add("Neg", logits)), _ONE))
    return builder.add("Add", probabilities, builder.add("Sub", logits, logits))


def _share(builder: Builder, scores: str, axis: int) -> str:
    return builder.add("Div", scores, builder.add("ReduceSum", scores, np.array([axis])))


def _largest(builder: Builder, values: str, axis: int) -> str:
    """On a CPU, ReduceMax is twice as fast along any axis but the first."""
    first = np.array([0])
    return builder.add(
        "Squeeze", builder.add("ReduceMax", builder.add("Unsqueeze", values, first), axes=[axis + 1]), first
    )


def _activate(builder: Builder, logits: str, outputs: Outputs, axis: int) -> str:
    if outputs.independent or outputs.kept == 1:
        return _sigmoid(builder, logits)
    shifted = builder.add("Sub", logits, _largest(builder, logits, axis))
    return _share(builder, builder.add("Exp", shifted), axis)


def _to_blend(builder: Builder, values: str, outputs: Outputs, axis: int) -> str:
    """The kept channels' probabilities, or their logits if those are what is blended."""
    if outputs.kind == "scores" and not outputs.independent:
        values = _share(builder, values, axis)
    if outputs.kept < outputs.channels:
        second = builder.slice(values, axis, 1, 2)
        values = builder.add("Sub", second, builder.slice(values, axis, 0, 1)) if outputs.kind == "logits" else second
    return (
        _activate(builder, values, outputs, axis) if outputs.kind == "logits" and not outputs.blends_logits else values
    )


@cache
def fold(
    output_type: str, outputs: Outputs, gathered: tuple[bool, ...], swapped: bool, clamped: bool, with_weights: bool
) -> Kernel:
    """From the network's results for a block's tiles to the block's weighted sums, and if asked, those of its weights.

    `shape` parts the batch axis into one for each gathered axis. `flat_shape` is that of the sums, with the tiles laid
    end to end. Weights come shaped for broadcasting, and indices as `Span.folding` gives them. With `clamped`, no
    weight is less than `least_weight`.
    """
    builder, count, rank = Builder(), sum(gathered), len(gathered) + 1
    channel_axis = count + (rank - 1) * outputs.channels_last
    values = builder.add("Reshape", builder.cast_from(output_type, "results", "float32"), "shape")
    values = _to_blend(builder, values, outputs, channel_axis)
    pixel_axes = _viewed([axis for axis in range(count, count + rank) if axis != channel_axis], swapped)
    order, tile_axes = [channel_axis], iter(range(count))
    for pixel_axis, wanted in zip(pixel_axes, gathered, strict=True):
        order += [next(tile_axes), pixel_axis] if wanted else [pixel_axis]
    values = builder.add("Reshape", builder.transpose(values, order), "flat_shape")
    weights = "weights_1"
    for axis in range(2, rank):
        weights = builder.add("Mul", weights, f"weights_{axis}")
    weights = builder.add("Max", weights, "least_weight") if clamped else weights
    sums = [builder.add("Mul", values, weights)]
    if with_weights:
        sums.append(builder.add("Unsqueeze", weights, np.array([0])))
    axes = [axis for axis, wanted in enumerate(gathered, 1) if wanted]
    for axis in axes:
        padded = [_pad_ends(builder, part, rank, [axis]) for part in sums]
        terms = [builder.add("Gather", part, f"indices_{axis}", axis=axis) for part in padded]
        sums = [builder.add("ReduceSum", part, np.array([axis]), keepdims=0) for part in terms]
    inputs = {"results": output_type, "shape": "int64", "flat_shape": "int64"} | (
        {"least_weight": "float32"} if clamped else {}
    )
    inputs |= {f"weights_{axis}": "float32" for axis in range(1, rank)} | {f"indices_{axis}": "int64" for axis in axes}
    return Kernel.of(builder, inputs, sums)


@cache
def value_range(dtype: str) -> Kernel:
    builder = Builder()
    values = builder.cast("values", "float32")
    ends = [builder.add(reduction, values, keepdims=0) for reduction in ("ReduceMin", "ReduceMax")]
    return Kernel.of(builder, {"values": dtype}, ends, to_host=True)


@cache
def place(parts: int, onto_earlier: bool) -> Kernel:
    """Crop or pad each part of some sums to the box of a chunk, and add it to what the chunk holds."""
    builder, names = Builder(), [f"sums_{part}" for part in range(parts)]
    placed = [builder.add("Pad", name, "pads") for name in names]
    inputs = dict.fromkeys(names, "float32") | {"pads": "int64"}
    if onto_earlier:
        inputs |= {f"earlier_{name}": "float32" for name in names}
        placed = [builder.add("Add", part, f"earlier_{name}") for part, name in zip(placed, names, strict=True)]
    return Kernel.of(builder, inputs, placed)


@cache
def weighted_mean() -> Kernel:
    builder = Builder()
    mean = builder.add("Div", "sums", builder.add("Max", "weights", _TINY))
    return Kernel.of(builder, {"sums": "float32", "weights": "float32"}, [mean])


@cache
def resample(axes: int) -> Kernel:
    """Multiply each spatial axis of (channels, *pixels) by a matrix of (old pixels, new pixels)."""
    builder, values = Builder(), "values"
    for axis in range(axes):
        values = builder.add("MatMul", builder.transpose(values, [0, *range(2, axes + 1), 1]), f"matrix_{axis}")
    return Kernel.of(builder, {"values": "float32"} | {f"matrix_{axis}": "float32" for axis in range(axes)}, [values])


@cache
def decide(outputs: Outputs, multilabel: bool, with_probabilities: bool) -> Kernel:
    """From blended values to the uint8 mask, the sum of the best scores, and if asked for, the probabilities.

    That sum is NaN if any value is not finite. A multi-label mask has a plane for each class.
    """
    builder = Builder()
    total = builder.add("ReduceSum", "values", keepdims=0)
    scores = _activate(builder, "values", outputs, 0) if outputs.blends_logits else "values"
    if outputs.kind != "logits":
        scores = builder.add("Clip", scores, np.array(0.0), _ONE)
    if outputs.independent or outputs.kept == 1:
        passed = builder.add("GreaterOrEqual", scores, "threshold")
        best = builder.add("Max", scores, builder.add("Sub", _ONE, scores))
        best = builder.add("ReduceMean", best, axes=[0]) if outputs.kept > 1 else best
        mask = passed if multilabel else _paint(builder, passed, outputs.regions or (1,))
    else:
        best, mask = _largest(builder, scores, 0), builder.add("ArgMax", scores, axis=0)
    confidence = builder.add("Add", builder.add("ReduceSum", best, keepdims=0), builder.add("Sub", total, total))
    results = [builder.cast(mask, "uint8"), confidence] + [builder.add("Identity", scores)] * with_probabilities
    return Kernel.of(builder, {"values": "float32", "threshold": "float32"}, results, to_host=True)


def _paint(builder: Builder, passed: str, classes: tuple[int, ...]) -> str:
    """Each channel paints its class where it has passed the threshold. Later channels paint on top."""
    if classes == (1,):
        return passed
    mask: str | np.ndarray = np.array(0.0)
    for channel, value in enumerate(classes):
        mask = builder.add("Where", builder.slice(passed, 0, channel, channel + 1), np.array(float(value)), mask)
    return str(mask)
