"""Looking into ONNX graphs, running them, and building them."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tileloom.core.model.builder import Builder
from tileloom.core.model.folder import LARGEST_INLINE_BYTES, save_graph, weight_bytes
from tileloom.core.model.graphs import needs, prune
from tileloom.core.model.tensors import with_batch_axis
from tileloom.core.types import Array

Shape = tuple[int | None, ...]
_SEQUENCES = ("ToSequence", "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "Loop")


def declared_shape(value: onnx.ValueInfoProto) -> Shape | None:
    """None for a free side, and for a shape that is not declared at all."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim)


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def dependents(graph: onnx.GraphProto, source: str) -> list[str]:
    """The tensors whose values, and not only whose shapes, follow from the source's; in graph order."""
    found = {source: None}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and any(name in found for name in needs(node)):
            found |= dict.fromkeys(filter(None, node.output))
    return list(found)[1:]


def ancestors(graph: onnx.GraphProto, tensor: str) -> set[str]:
    """The tensor, and all that it is computed from."""
    found = {tensor}
    for node in reversed(graph.node):
        if not found.isdisjoint(node.output):
            found.update(needs(node))
    return found


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def constant(graph: onnx.GraphProto, name: str) -> Array | None:
    """The tensor's value, if the graph holds it."""
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    tensors += [attribute(n, "value") for n in graph.node if n.op_type == "Constant" and n.output[0] == name]
    return numpy_helper.to_array(tensors[0]) if tensors and tensors[0] else None


def is_quantized(graph: onnx.GraphProto) -> bool:
    return any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in graph.node)


class Runner:
    """A graph on the CPU."""

    def __init__(self, model: onnx.ModelProto, optimize: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Or one session would slow the next.
        options.add_session_config_entry("session.x64quantprecision", "1")  # Or 8-bit weights saturate without VNNI.
        options.enable_mem_pattern = False  # Planning pays only over many runs, and doubles the memory of a few.
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # Runs each Shape node at once.
        self.input = model.graph.input[0].name
        self._scratch = tempfile.TemporaryDirectory() if weight_bytes(model) > LARGEST_INLINE_BYTES else None
        graph = save_graph(model, Path(self._scratch.name)) if self._scratch else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(self, feed: Mapping[str, Array]) -> list[Any]:
        return list(self._session.run(None, dict(feed)))

    def run_fixed(self, batch: Array, size: int | None) -> Array:
        """The first output for a batch of any size, from a graph that may take only batches of one size."""
        size = size or len(batch)
        padded = np.resize(batch, (-(-len(batch) // size) * size, *batch.shape[1:]))
        parts = [self.run({self.input: part})[0] for part in np.split(padded, len(padded) // size)]
        return np.concatenate([with_batch_axis(part, size) for part in parts])[: len(batch)]

    def run_alone(self, batch: Array, size: int | None) -> Array:
        """The same, with no input in the company of another."""
        return np.concatenate([self.run_fixed(single[None], size) for single in batch])


def copy_model(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def observe_shapes(model: onnx.ModelProto, example: Array) -> dict[str, tuple[int, ...]]:
    """Every tensor's shape for this input. Running the graph works where shape inference gives up."""
    probe = copy_model(model)
    tensors = [node for node in model.graph.node if not node.op_type.endswith(_SEQUENCES)]
    names = [name for node in tensors for name in node.output if name]
    # Asking for the shapes alone lets each tensor be freed after its use.
    nodes = [helper.make_node("Shape", [name], [f"{name}/observed"]) for name in names]
    probe.graph.node.extend(nodes)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
    values = Runner(probe, optimize=False).run({model.graph.input[0].name: example})
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    shapes |= {name: tuple(value.tolist()) for name, value in zip(names, values, strict=True)}
    return shapes | {model.graph.input[0].name: example.shape}


def extend(model: onnx.ModelProto, builder: Builder, output: str) -> None:
    """Append the builder's nodes, and make this tensor the only output."""
    model.graph.node.extend(builder.nodes)
    model.graph.initializer.extend(builder.weights)
    prune(model, [output])
