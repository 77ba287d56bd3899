"""What a network costs to run, worked out from its graph. No timing is taken, so every machine decides alike."""

import math
from dataclasses import dataclass

import onnx
import onnxruntime
from onnx.helper import make_tensor_value_info

from tileloom.core.model.graphs import needs
from tileloom.server.runtime.device import CPU, FATAL_ONLY

_CHANNEL_BLOCK = 16
_NARROW_PRODUCTS = 4
_WEIGHTS_ARE_NOT_INPUTS = 4
"""From this version of the format, a weight need not be listed among the inputs."""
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
    """The shapes that onnxruntime can infer for this input, with nothing run. The model loses its weights.

    It folds the arithmetic on shapes at which ONNX's own inference stops, as in a transformer's decoder.
    """
    graph = model.graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    source = next(value for value in graph.input if value.name not in shapes)
    inputs = [make_tensor_value_info(source.name, source.type.tensor_type.elem_type, shape)]
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if math.prod(tensor.dims) > _LARGEST_SHAPE_CONSTANT or tensor.external_data:
            inputs.append(make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del graph.initializer[index]
    shapes[source.name], model.ir_version = shape, max(model.ir_version, _WEIGHTS_ARE_NOT_INPUTS)
    del graph.input[:], graph.value_info[:], graph.output[:]
    graph.input.extend(inputs)
    graph.output.extend(onnx.ValueInfoProto(name=name) for node in graph.node for name in node.output if name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    try:
        outputs = onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU]).get_outputs()
    except Exception:  # An operator may exist only on a GPU. If the graph is at fault, its own session will say so.
        return shapes
    known = (v for v in outputs if v.shape and all(isinstance(side, int) and side > 0 for side in v.shape))
    return shapes | {value.name: tuple(value.shape) for value in known}


def estimate_cost(graph: bytes, shape: tuple[int, ...]) -> Cost:
    """For a batch of this shape. A tensor whose shape cannot be inferred counts as the largest so far."""
    model = onnx.load_from_string(graph)
    weights = max(len(graph), 4 * sum(math.prod(tensor.dims) for tensor in model.graph.initializer))
    constants = {tensor.name for tensor in model.graph.initializer} | {""}
    shapes, nodes = _infer_shapes(model, shape), model.graph.node
    last_use = {name: index for index, node in enumerate(nodes) for name in needs(node)}
    products = [_products_for_each_output(node, shapes) for node in nodes]
    blocked = any(count > _NARROW_PRODUCTS for count in products)
    alive: dict[str, int] = {}
    peak, largest, multiplications = 0, math.prod(shape), 0
    for index, node in enumerate(nodes):
        if constants.issuperset(needs(node)):  # Such as an int8 weight's way back to floats, which is never taken.
            constants.update(node.output)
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
