"""Exact graph passes that prepare a float network for int8."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tileloom.convert.graph import attribute, constant
from tileloom.core.model.builder import Builder
from tileloom.core.model.graphs import prune
from tileloom.core.types import Array


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime's own portable passes, which above all fold each batch normalisation into its convolution."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # It lists every domain that it knows.
    folded.opset_import.extend(model.opset_import)
    return folded


def use_integer_operators(model: onnx.ModelProto) -> None:
    """Spell the operators that have no int8 kernel with ones that have, and give every node a name of its own."""
    graph, nodes = model.graph, []
    for node in graph.node:
        builder = Builder(f"{node.output[0]}/")
        if node.op_type == "Sum" and len(node.input) < 3:
            builder.add("Add" if len(node.input) == 2 else "Identity", *node.input)
        elif node.op_type == "ConvTranspose":
            _add_subpixel_convolution(builder, node, constant(graph, node.input[1]), graph)
        if builder.nodes:
            builder.nodes[-1].output[0] = node.output[0]
        nodes += builder.nodes or [node]
        graph.initializer.extend(builder.weights)
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    for node in graph.node:
        node.name = node.output[0]
    prune(model, [graph.output[0].name])


def _add_subpixel_convolution(
    builder: Builder, node: onnx.NodeProto, kernel: Array | None, graph: onnx.GraphProto
) -> None:
    """A transposed convolution of stride 2 is a plain one for each of four pixel phases, interleaved."""
    plain = {"strides": [2, 2], "group": 1, "dilations": [1, 1], "auto_pad": b"NOTSET", "output_shape": None}
    if kernel is None or not attribute(node, "strides") or any(attribute(node, k, v) != v for k, v in plain.items()):
        return
    (inputs, outputs), sides = kernel.shape[:2], np.array(kernel.shape[2:])
    pads, taps = np.array(attribute(node, "pads", [0] * 4)), (sides + 1) // 2
    surplus = sides % 2 + pads[2:] - attribute(node, "output_padding", [0, 0])
    biases = [constant(graph, name) for name in node.input[2:]]
    if surplus.min() < 0 or any(bias is None for bias in biases):
        return
    even = np.pad(kernel, [(0, 0), (0, 0), (0, sides[0] % 2), (0, sides[1] % 2)])
    phases = even.reshape(inputs, outputs, taps[0], 2, taps[1], 2)[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4)
    weights = [phases.reshape(-1, inputs, *taps), *(np.tile(bias, 4) for bias in biases if bias is not None)]
    maps = builder.add("Conv", node.input[0], *weights, pads=(taps - 1).tolist() * 2)
    # The int8 kernels keep channels last, where interleaving moves whole runs of bytes.
    maps = builder.transpose(maps, (0, 2, 3, 1))
    shape = builder.add("Mul", builder.add("Shape", node.input[0]), np.array([1, 0, 2, 2]))
    shape = builder.add("Add", shape, np.array([0, outputs, *(2 * taps - 2)]))
    maps = builder.transpose(builder.add("Reshape", maps, np.array([0, 0, 0, 2, -1])), (0, 1, 3, 2, 4))
    maps = builder.add("Reshape", maps, builder.add("Gather", shape, np.array([0, 2, 3, 1])))
    if pads[:2].any() or surplus.any():
        maps = builder.add("Slice", maps, pads[:2], np.where(surplus, -surplus, 2**31), np.array([1, 2]))
    builder.transpose(maps, (0, 3, 1, 2))
