"""Cutting ONNX graphs, and halving their precision. onnx is imported on first use, since most servers never need it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tileloom.wire.errors import InvalidInput

if TYPE_CHECKING:
    import onnx

_LARGEST_HALF = 65504.0


def needs(node: "onnx.NodeProto") -> Iterator[str]:
    """The tensors that a node reads, those read inside its branches and loops included."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from needs(inner)
        yield from (output.name for output in attribute.g.output)


def _keep(entries: Any, wanted: set[str]) -> None:
    for index in reversed(range(len(entries))):
        if entries[index].name not in wanted:
            del entries[index]


def prune(model: "onnx.ModelProto", outputs: Sequence[str]) -> None:
    """Make these tensors the graph's outputs, and drop whatever they do not need."""
    graph = model.graph
    wanted, made = set(outputs), {value.name for value in graph.input}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if wanted.isdisjoint(node.output):
            del graph.node[index]
        else:
            wanted.update(name for name in needs(node) if name)
            made.update(node.output)
    if not made.issuperset(outputs):
        raise InvalidInput(f"the graph has no tensor named {min(set(outputs) - made)!r}")
    for entries in (graph.initializer, graph.input, graph.value_info):
        _keep(entries, wanted)
    _keep(graph.output, set(outputs))
    for name in outputs:
        if all(output.name != name for output in graph.output):
            graph.output.add().name = name  # onnxruntime works out the type.


def cut_at(graph: bytes, tensor: str) -> bytes:
    import onnx

    model = onnx.load_from_string(graph)
    prune(model, [tensor])
    return model.SerializeToString()


def to_half(graph: bytes) -> bytes:
    """The graph computing in float16, with the same input and output types. Overflow gives NaN."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.dtype == "float32" and weights.size > 1 and abs(weights).max() > _LARGEST_HALF:
            raise InvalidInput(f"the weights {tensor.name} are too large for fp16; use --precision fp32")
    # A sigmoid would turn an overflow into a confident 1. Infinity minus itself is NaN, which no activation hides.
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type in ("Sigmoid", "Softmax"):
            logits, zero, guarded = node.input[0], f"{node.output[0]}/zero", f"{node.output[0]}/guarded"
            node.input[0] = guarded
            model.graph.node.insert(index, onnx.helper.make_node("Add", [logits, zero], [guarded]))
            model.graph.node.insert(index, onnx.helper.make_node("Sub", [logits, logits], [zero]))
            break
    for output in model.graph.output:
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"  # The converter names its casts after the nodes.
    blocked = [node.name for node in model.graph.node if node.op_type in ("Sigmoid", "Softmax")][-1:]
    half = convert_float_to_float16(model, max_finite_val=_LARGEST_HALF, keep_io_types=True, node_block_list=blocked)
    OnnxModel.graph_topological_sort(half.graph)  # The converter appends its casts at the end.
    return bytes(half.SerializeToString())
