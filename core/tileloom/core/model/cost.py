"""What a network costs to run, worked out from its graph. No timing is taken, so every machine decides alike."""

import math
from dataclasses import dataclass

import onnx

from tileloom.core.model.graphs import needs

_CHANNEL_BLOCK = 16
_NARROW_PRODUCTS = 4
_LARGEST_SHAPE_CONSTANT = 1024
"""Values. A larger constant is a weight, of which shape inference needs only the size."""


@dataclass(frozen=True)
class Cost:
    weight_bytes: int
    activation_bytes: float
    """The peak of the tensors that are alive at one time, in float32, for each value of the input."""
    multiplications: float
    """For each value of the input."""
    blocked: bool
    """Whether blocks of channels pay. For a 1x1 convolution of a few channels they are mostly padding."""


def _infer_shapes(model: onnx.ModelProto, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The shapes that ONNX can infer for this input. The model loses its weights."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > _LARGEST_SHAPE_CONSTANT:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    source = next(value for value in graph.input if value.name not in weights)
    source.CopyFrom(onnx.helper.make_tensor_value_info(source.name, source.type.tensor_type.elem_type, shape))
    del graph.value_info[:], graph.output[:]
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for value in (*inferred.input, *inferred.value_info):
        sides = tuple(side.dim_value for side in value.type.tensor_type.shape.dim)
        if value.type.tensor_type.HasField("shape") and all(sides):
            shapes[value.name] = sides
    return shapes


def estimate_cost(graph: bytes, shape: tuple[int, ...]) -> Cost:
    """For a batch of this shape. A tensor whose shape cannot be inferred counts as the largest so far."""
    model = onnx.load_from_string(graph)
    weights = max(len(graph), 4 * sum(math.prod(tensor.dims) for tensor in model.graph.initializer))
    shapes, nodes = _infer_shapes(model, shape), model.graph.node
    last_use = {name: index for index, node in enumerate(nodes) for name in needs(node)}
    products = [_products_for_each_output(node, shapes) for node in nodes]
    blocked = any(count > _NARROW_PRODUCTS for count in products)
    alive: dict[str, int] = {}
    peak, largest, multiplications = 0, math.prod(shape), 0
    for index, node in enumerate(nodes):
        if node.op_type == "Constant":
            continue
        alive |= {
            name: _stored_values(node, shapes[name], blocked) if name in shapes else largest for name in node.output
        }
        size = math.prod(shapes.get(node.output[0], (largest,)))
        peak, largest = max(peak, sum(alive.values())), max(largest, size)
        multiplications += size * products[index]
        for name in {*needs(node)} & alive.keys():
            if last_use[name] == index:
                del alive[name]
    return Cost(weights, 4 + 4 * peak / math.prod(shape), multiplications / math.prod(shape), blocked)


def _stored_values(node: onnx.NodeProto, shape: tuple[int, ...], blocked: bool) -> int:
    """On a CPU, a 2-D convolution works on whole blocks of channels, however few it has."""
    if not blocked or node.op_type != "Conv" or len(shape) != 4:
        return math.prod(shape)
    return math.prod(shape) // shape[1] * -(-shape[1] // _CHANNEL_BLOCK) * _CHANNEL_BLOCK


def _products_for_each_output(node: onnx.NodeProto, shapes: dict[str, tuple[int, ...]]) -> int:
    operands = [shapes.get(name, ()) for name in node.input]
    if "Conv" in node.op_type:
        return math.prod(operands[3 if node.op_type == "QLinearConv" else 1][1:])
    if "MatMul" in node.op_type or node.op_type == "Gemm":
        return math.prod(operands[0][-1:])
    return 1
