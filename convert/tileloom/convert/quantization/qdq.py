"""Calibrating a graph's tensors, and writing it with QuantizeLinear and DequantizeLinear nodes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import cast

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
from onnxruntime.quantization.calibrate import TensorsData

from tileloom.convert.graph import Runner, attribute, copy_model, dependents, producers
from tileloom.core.model.graphs import needs, prune
from tileloom.core.types import Array

LAYERS = ("Conv", "Gemm", "MatMul")
_BETWEEN_LAYERS = ("Add", "Relu", "Clip", "Concat", "MaxPool", "Resize", "Reshape", "Transpose", "Slice", "Identity")
_LARGEST_WEIGHT = 63
"""Seven bits. Without VNNI a CPU adds pairs of products in 16 bits, which 8-bit weights would overflow."""


@dataclass(frozen=True)
class Statistics:
    """Of one tensor, over the calibration inputs. The range includes 0."""

    low: float
    high: float
    means: Array
    """Along axis 1, which for a convolution's input is the channels."""
    shape: tuple[int, ...]


def calibrate(model: onnx.ModelProto, batches: Sequence[Array]) -> dict[str, Statistics]:
    """For every float32 tensor that depends on the input."""
    probe = copy_model(model)
    names = dependents(model.graph, model.graph.input[0].name)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runner, found = Runner(probe, optimize=False), dict[str, Statistics]()
    for batch in batches:
        for name, values in zip([runner.input, *names], [batch, *runner.run({runner.input: batch})], strict=True):
            if getattr(values, "dtype", None) == np.float32:
                means = values.mean(axis=(0, *range(2, values.ndim))) / len(batches) if values.ndim > 1 else 0
                seen = found.get(name, Statistics(0, 0, np.zeros(()), values.shape))
                low, high = values.min(initial=seen.low), values.max(initial=seen.high)
                found[name] = Statistics(low, high, seen.means + means, values.shape)
    return found


def narrow_before_relus(graph: onnx.GraphProto, statistics: Mapping[str, Statistics]) -> dict[str, Statistics]:
    """The ranges that can shrink: in Relu(a + b), every a below minus the largest b gives 0, and needs no level."""
    readers = defaultdict[str, list[str]](list)
    for node in graph.node:
        for name in needs(node):
            readers[name].append(node.op_type)
    return {
        term: replace(statistics[term], low=-statistics[other].high)
        for node in graph.node
        if node.op_type == "Add" and readers[node.output[0]] == ["Relu"] and statistics.keys() >= set(node.input)
        for term, other in permutations(node.input)
        if len(readers[term]) == 1 and statistics[term].low < -statistics[other].high
    }


def to_qdq(original: onnx.ModelProto, statistics: Mapping[str, Statistics], layers: Collection[str]) -> onnx.ModelProto:
    """The graph with these layers in int8, and with them the nodes that only lie between two of them."""
    model = onnx.shape_inference.infer_shapes(original)
    _round_weights(model.graph, statistics, layers)
    ranges = {name: (np.array(s.low, np.float32), np.array(s.high, np.float32)) for name, s in statistics.items()}
    quantizer = QDQQuantizer(
        model,
        per_channel=True,
        reduce_range=True,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=_integer_nodes(model.graph, statistics.keys(), layers),
        nodes_to_exclude=[],
        op_types_to_quantize=[*LAYERS, *_BETWEEN_LAYERS],
        extra_options={},
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    model = cast(onnx.ModelProto, quantizer.model.model)
    made = producers(model.graph)
    for node in model.graph.node:  # A tensor need not be turned back into floats only to read its shape.
        if node.op_type == "Shape" and (source := made.get(node.input[0])) and source.op_type == "DequantizeLinear":
            node.input[0] = source.input[0]
    prune(model, [model.graph.output[0].name])
    return model


def _integer_nodes(graph: onnx.GraphProto, data: Collection[str], layers: Collection[str]) -> list[str]:
    after, before = set[str](), set[str]()
    for node in graph.node:
        given = [name for name in node.input if name in data]
        if node.name in layers or (node.op_type in _BETWEEN_LAYERS and given and after.issuperset(given)):
            after.update(node.output)
    for node in reversed(graph.node):
        if node.name in layers or (node.op_type in _BETWEEN_LAYERS and not before.isdisjoint(node.output)):
            before.update(node.input)
    return [
        node.name
        for node in graph.node
        if node.output[0] in after and (node.name in layers or node.output[0] in before or node.op_type == "Relu")
    ]


def _round_weights(graph: onnx.GraphProto, statistics: Mapping[str, Statistics], layers: Collection[str]) -> None:
    """Round each convolution's kernel now, and take the mean error that this causes out of its bias."""
    weights, uses = {t.name: t for t in graph.initializer}, [name for node in graph.node for name in node.input]
    for node in graph.node:
        owns = len(node.input) == 3 and all(name in weights and uses.count(name) == 1 for name in node.input[1:])
        if node.op_type != "Conv" or node.name not in layers or not owns:
            continue
        kernel, bias = (numpy_helper.to_array(weights[name]) for name in node.input[1:])
        taps, groups = kernel.reshape(*kernel.shape[:2], -1), attribute(node, "group", 1)
        step = np.maximum(np.abs(taps).max(axis=(1, 2), keepdims=True), 1e-12) / _LARGEST_WEIGHT
        rounded = np.rint(taps / step) * step
        means = statistics[node.input[0]].means.reshape(groups, -1).repeat(len(kernel) // groups, axis=0)
        corrected = bias - ((rounded - taps).sum(axis=2) * means).sum(axis=1)
        for name, value in zip(node.input[1:], (rounded.reshape(kernel.shape), corrected), strict=True):
            weights[name].CopyFrom(numpy_helper.from_array(value.astype(np.float32), name))
