"""Working out a model's input from its graph."""

import math
from typing import Any

import onnx

from tileloom.convert.graph import Shape, declared_shape
from tileloom.core.model.manifest import InputLayout
from tileloom.core.types import Shape as Sides
from tileloom.wire.errors import InvalidInput, InvalidSettings


def describe_input(
    graph: onnx.GraphProto, layout: InputLayout | None, size: Sides | None, gray: bool
) -> dict[str, Any]:
    """The manifest's input table. `size` and `gray` are what the preprocessing makes."""
    value = graph.input[0]
    shape = declared_shape(value)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
    if not shape or not 2 <= len(shape) <= 5:
        raise InvalidInput(f"the input {value.name} has the shape {shape}, which is not a batch of images")
    sides: Shape
    if len(shape) == 2:
        layout, (channels, sides) = "flat", _unflatten(shape[1], size, gray)
    elif len(shape) == 3:
        if shape[0] in (3, None) and shape[2] == 3:
            raise InvalidInput(f"the input {value.name} has the shape {shape}, with no batch axis")
        layout, channels, sides = "NHW", 1, shape[1:]
    else:
        layout = layout or _find_channels(graph, shape)
        if len(shape) == 5:
            layout = "NCDHW" if layout.startswith("NC") else "NDHWC"
        declared, sides = (shape[1], shape[2:]) if layout.startswith("NC") else (shape[-1], shape[1:-1])
        channels = declared or (1 if gray or len(shape) == 5 else 3)
    fixed = sides if all(sides) else None
    return {
        "name": value.name,
        "layout": layout,
        "dtype": dtype,
        "channels": channels,
        "size": fixed,
        "batch": shape[0],
    }


def _find_channels(graph: onnx.GraphProto, shape: Shape) -> InputLayout:
    users = {node.op_type for node in graph.node if graph.input[0].name in node.input[:1]}
    first, last = (side is not None and side <= 4 for side in (shape[1], shape[-1]))
    if "Conv" in users or (first and not last):
        return "NCHW"
    if last and not first:
        return "NHWC"
    raise InvalidSettings(f"cannot tell which axis of the input {shape} is the channels; add --layout NCHW or NHWC")


def _unflatten(length: int | None, size: Sides | None, gray: bool) -> tuple[int, Sides]:
    """A length is at most one of a grey square and a colour square, since 3 is not a square."""
    for channels in (1,) if gray else (1, 3):
        side = math.isqrt((length or 0) // channels)
        sides = size or (side, side)
        if sides[0] * sides[1] * channels == length:
            return channels, sides
    raise InvalidSettings(f"the model takes {length} values in a row; give the `resize=HxW` step that makes so many")
