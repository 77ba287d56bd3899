"""Working out how a model's output is laid out, and how its maps lie on its input."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import onnx

from tileloom.convert.graph import attribute, dependents, extend, observe_shapes, producers
from tileloom.core.model.builder import Builder
from tileloom.core.model.manifest import Input, OutputLayout
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import Task

Sides = tuple[int, ...]


def times(sides: Sides) -> str:
    return "x".join(map(str, sides))


def describe_output(name: str, task: Task, sample: Array, spec: Input, size: Sides) -> tuple[dict[str, Any], Array]:
    """The manifest's output table but for its kind, and the sample outputs as (N, classes, *sides)."""
    if sample.dtype.kind != "f":
        raise InvalidInput(f"the output {name} holds {sample.dtype} values; choose its scores with --output")
    if not np.isfinite(sample).all():
        raise InvalidInput("the model returns NaN or infinite values for ordinary images")
    if task.startswith("segment"):
        layout, axis = _map_layout(sample.shape[1:], size, spec.layout.endswith("C"))
    elif task != "embed" and sum(side > 1 for side in sample.shape[1:]) > 1:
        raise InvalidInput(f"the output has the shape {sample.shape[1:]}, which is not one score for each class")
    else:
        layout, axis, sample = "NC", 1, sample.reshape(len(sample), -1)
    values = np.moveaxis(sample[:, None] if axis is None else sample, axis or 1, 1).astype(np.float32)
    return {"name": name, "layout": layout, "channels": values.shape[1]}, values


def _map_layout(shape: Sides, size: Sides, channels_last: bool) -> tuple[OutputLayout, int | None]:
    """The layout, and the channel axis if there is one."""
    first: OutputLayout = "NCHW" if len(size) == 2 else "NCDHW"
    last: OutputLayout = "NHWC" if len(size) == 2 else "NDHWC"
    pixels = (math.prod(size),) if len(size) == 2 else None
    if shape in (size, pixels):
        return first if shape == size else "NCP", None
    fits: dict[OutputLayout, bool] = {
        first: shape[1:] == size and not (channels_last and shape[:-1] == size),
        last: shape[:-1] == size,
        "NCP": shape[1:] == pixels,
        "NPC": shape[:-1] == pixels,
    }
    for layout, fit in fits.items():
        if fit:
            return layout, layout.index("C")
    sides = shape[:-1] if channels_last else shape[1:]
    if len(sides) == len(size) and all(1 < side <= full for side, full in zip(sides, size, strict=True)):
        return (last, len(shape)) if channels_last else (first, 1)
    raise InvalidInput(
        f"for a {times(size)} input the output has the shape {shape}, which is not a result for each pixel"
    )


def find_margin(model: onnx.ModelProto, example: Array, size: Sides, sides: Sides) -> int | None:
    """For maps smaller than the input: the border that they lack, or None if they cover it all at a coarser scale."""
    graph, shapes, made = model.graph, observe_shapes(model, example), producers(model.graph)
    data = set(dependents(graph, graph.input[0].name))
    steps, trims = {graph.input[0].name: Fraction(1)}, made[graph.output[0].name].op_type == "Slice"
    for node in (node for node in graph.node if node.output[0] in data):
        step = min((steps[name] for name in node.input if name in steps), default=Fraction(1))
        stride = attribute(node, "strides", [1])[-1]
        if node.op_type == "Resize":
            step /= max(round(np.divide(shapes[node.output[0]], shapes[node.input[0]]).max()), 1)
        step = step / stride if node.op_type == "ConvTranspose" else step * stride
        steps |= dict.fromkeys(node.output, step)
        if node.op_type == "Conv" and getattr(made.get(node.input[0]), "op_type", None) != "Pad":
            trims |= shapes[node.output[0]][-1] < shapes[node.input[0]][-1] // stride
    lost = {full - side for full, side in zip(size, sides, strict=True)}
    step = steps[graph.output[0].name]
    if trims and step == 1 and len(lost) == 1 and min(lost) % 2 == 0:
        return min(lost) // 2
    factor = round(size[0] / sides[0])
    if not trims and factor > 1 and all(abs(full / factor - side) < 1 for full, side in zip(size, sides, strict=True)):
        return None
    raise InvalidInput(
        f"for a {times(size)} input the model gives maps of {times(sides)}, which are neither the input's centre nor "
        "all of it at a coarser scale; try a --tile that the network's strides divide, or resize them in the model"
    )


def enlarge_output(model: onnx.ModelProto, spec: Input, channels: int) -> None:
    """Up-sample the maps to the input's size, bilinearly as torch does with align_corners=False."""
    builder, maps, last = Builder("enlarge/"), model.graph.output[0].name, spec.layout.endswith("C")
    if last:  # onnxruntime's linear Resize wants the channels first.
        maps = builder.add("Transpose", maps, perm=[0, spec.axes + 1, *range(1, spec.axes + 1)])
    shape = builder.add("Shape", model.graph.input[0].name)
    spatial = [index for index, axis in enumerate(spec.layout) if axis in "DHW"]
    batch, sides = (builder.add("Gather", shape, np.array(axes)) for axes in ([0], spatial))
    target = builder.add("Concat", batch, np.array([channels]), sides, axis=0)
    maps = builder.add("Resize", maps, "", "", target, mode="linear")
    extend(model, builder, builder.add("Transpose", maps, perm=[0, *range(2, spec.axes + 2), 1]) if last else maps)
