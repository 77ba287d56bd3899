"""Making a float32 graph compute in float16."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tileloom.core.model.graphs import needs

_HALF = np.finfo(np.float16)
_ACTIVATIONS = ("Sigmoid", "Softmax")


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the branches and loops inside it."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _fits_half(tensor: onnx.TensorProto) -> bool:
    """A few tiny values among ordinary ones are only rounding. A tensor of only those, like an epsilon, is lost."""
    if tensor.data_type != onnx.TensorProto.FLOAT:
        return True
    values = np.abs(numpy_helper.to_array(tensor))
    largest = values[np.isfinite(values)].max(initial=0)
    return bool(largest == 0 or _HALF.smallest_normal <= largest <= _HALF.max)


def _nodes_that_need_float32(model: onnx.ModelProto) -> set[str]:
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    unfit = {tensor.name for graph in graphs for tensor in graph.initializer if not _fits_half(tensor)}
    constants = [node for node in nodes if not all(_fits_half(attribute.t) for attribute in node.attribute)]
    unfit.update(node.output[0] for node in constants)
    return {node.name for node in constants + [node for node in nodes if unfit.intersection(node.input)]}


def _guard_last_activation(graph: onnx.GraphProto) -> str | None:
    """A sigmoid would turn an overflow into a confident 1. Infinity minus itself is NaN, which no activation hides."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _ACTIVATIONS:
            logits, zero, guarded = node.input[0], f"{node.output[0]}/zero", f"{node.output[0]}/guarded"
            node.input[0] = guarded
            graph.node.insert(index, helper.make_node("Add", [logits, zero], [guarded], guarded))
            graph.node.insert(index, helper.make_node("Sub", [logits, logits], [zero], zero))
            return str(node.name)
    return None


def _skip_round_trips(graph: onnx.GraphProto, original: set[str]) -> None:
    """Between two float32 nodes the converter casts to float16 and back, which loses what they were kept for."""
    added = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and node.name not in original}
    for node in added.values():
        if node.attribute[0].i == onnx.TensorProto.FLOAT and node.input[0] in added:
            node.input[0] = added[node.input[0]].input[0]
    used = {name for node in graph.node for name in needs(node)} | {output.name for output in graph.output}
    for name in added.keys() - used:
        graph.node.remove(added[name])


def to_half(graph: bytes, folder: Path | None = None) -> bytes:
    """The graph in float16, with the same input and output types. `folder` holds its external data.

    A node with a weight that float16 cannot hold stays in float32. An overflow gives NaN.
    """
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load_from_string(graph)
    onnx.load_external_data_for_model(model, str(folder or ""))
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    for index, node in enumerate(nodes):
        node.name = f"{node.op_type}_{index}"  # The converter names its casts after the nodes.
    for output in model.graph.output:
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    original, kept = {node.name for node in nodes}, _nodes_that_need_float32(model)
    kept.update(filter(None, [_guard_last_activation(model.graph)]))
    half = convert_float_to_float16(
        model, max_finite_val=float(_HALF.max), keep_io_types=True, node_block_list=sorted(kept)
    )
    _skip_round_trips(half.graph, original)
    OnnxModel.graph_topological_sort(half.graph)  # The converter appends its casts at the end.
    return bytes(half.SerializeToString())
