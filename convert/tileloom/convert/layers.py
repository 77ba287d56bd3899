"""Finding the source model's layers in its ONNX graph, for ExtractFeatures."""

from collections.abc import Mapping

import numpy as np
import onnx

from tileloom.convert.graph import Runner, ancestors, attribute, dependents, producers
from tileloom.core.model.graphs import prune
from tileloom.core.model.manifest import Layer
from tileloom.core.types import Array

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


def find_layers(model: onnx.ModelProto, tensors: Mapping[str, str], example: Array, layout: str) -> dict[str, Layer]:
    """The layers that lie on the way to the first output, given an input that the graph can run.

    A converter keeps a layer in its source's axis order by adding a transposition off the main path. That is
    recorded in the manifest instead, so the stored graph holds nothing that its output does not need.
    """
    graph, made = model.graph, producers(model.graph)
    output, source = graph.output[0].name, graph.input[0].name
    on_path = ancestors(graph, output).intersection(dependents(graph, source))
    traced = {name: _trace_back(tensor, made, on_path) for name, tensor in tensors.items() if tensor in made}
    found = {name: route for name, route in traced.items() if route}
    prune(model, list(dict.fromkeys([output, *(tensors[name] for name in found)])))
    results = Runner(model, optimize=False).run({source: example})
    values = {value.name: result for value, result in zip(graph.output, results, strict=True)}
    channel_axes = _channel_axes(graph, layout)
    prune(model, [output])

    layers = {}
    for name, (tensor, axes) in found.items():
        value = values[tensors[name]]
        is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if is_floats and name != "output" and value.ndim > 1 and len(value) == len(example):
            axis = channel_axes.get(tensors[name], 0) if value.ndim == 4 else 0
            layers[name] = Layer(tensor=tensor, shape=value.shape[1:], axes=axes, channel_axis=axis - 1)
    return layers


def _trace_back(
    tensor: str, made: Mapping[str, onnx.NodeProto], on_path: set[str]
) -> tuple[str, tuple[int, ...] | None] | None:
    """The tensor on the main path that holds the same values, and the transposition from it."""
    axes = None
    while tensor not in on_path:
        node = made.get(tensor)
        if node and node.op_type == "Transpose":
            step = attribute(node, "perm")
            axes = tuple(step[axis] for axis in axes or range(len(step)))
        elif not node or (
            node.op_type != "Identity" and (axes or node.op_type not in ("Reshape", "Flatten", "Squeeze"))
        ):
            return None
        tensor = node.input[0]
    return tensor, axes


def _channel_axes(graph: onnx.GraphProto, layout: str) -> dict[str, int]:
    """Follow the channels from the input and from each convolution or pooling, through transpositions."""
    axes = {graph.input[0].name: layout.index("C")} if "C" in layout else {}
    for node in graph.node:
        axis = 1 if node.op_type in _CHANNELS_FIRST else next((axes[name] for name in node.input if name in axes), None)
        if axis is not None and node.op_type == "Transpose":
            order = attribute(node, "perm", [])
            axis = order.index(axis) if len(order) == 4 else None
        if axis is not None and node.op_type not in ("Reshape", "Flatten", "Shape"):
            axes[node.output[0]] = axis
    return axes


def feature_layer(graph: onnx.GraphProto, layers: Mapping[str, Layer]) -> str | None:
    """The last layer before a classifier's final weights."""
    final = next((node for node in reversed(graph.node) if node.op_type in ("Gemm", "MatMul", "Conv")), None)
    before = ancestors(graph, final.input[0]) if final else set()
    return next((name for name in reversed(list(layers)) if layers[name].tensor in before), None)
