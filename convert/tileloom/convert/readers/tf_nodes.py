"""Finding the model inside a TensorFlow graph that was built for training."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from tileloom.convert.graph import Shape
from tileloom.convert.readers.source import choose
from tileloom.convert.readers.tf_graph import tensorflow
from tileloom.core.types import Size
from tileloom.wire.errors import InvalidInput, listing

_PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")
_WEIGHTED = ("Conv2D", "DepthwiseConv2dNative", "MatMul")
_ACTIVATIONS = ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softmax")
_LAYERS = (
    *_WEIGHTED,
    *_ACTIVATIONS,
    "BiasAdd",
    "Add",
    "AddV2",
    "MaxPool",
    "AvgPool",
    "Mean",
    "ConcatV2",
    "Reshape",
)
_RANDOM = ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")


def _upstream(tensor: Any) -> set[Any]:
    """The operations that a tensor needs, its own included."""
    found, waiting = set(), [tensor.op]
    while waiting:
        operation = waiting.pop()
        if operation not in found:
            found.add(operation)
            waiting += [source.op for source in operation.inputs]
    return found


def _downstream(tensor: Any) -> list[Any]:
    """The operations whose values follow from a tensor's, in graph order."""
    found, waiting = set(), list(tensor.consumers())
    while waiting:
        operation = waiting.pop()
        if operation not in found and operation.type not in ("Shape", "ShapeN", "Size", "Rank"):
            found.add(operation)
            waiting += [user for output in operation.outputs for user in output.consumers()]
    return [operation for operation in tensor.graph.get_operations() if operation in found]


def _pick(graph: Any, candidates: list[Any], wanted: str | None, role: str) -> Any:
    if wanted and any(operation.name == wanted.partition(":")[0] for operation in graph.get_operations()):
        return graph.get_tensor_by_name(wanted if ":" in wanted else f"{wanted}:0")
    by_name = {tensor.name.removesuffix(":0"): tensor for tensor in candidates}
    return by_name[choose({name: tensor.shape for name, tensor in by_name.items()}, wanted, role)]


def _is_training(operation: Any) -> bool:
    return any(part.startswith("gradient") for part in operation.name.lower().split("/")[:-1])


def find_input(graph: Any, wanted: str | None) -> Any:
    """Labels and dropout rates are placeholders too, but only the image goes through every weighted layer."""
    tensors = [operation.outputs[0] for operation in graph.get_operations() if operation.type == "Placeholder"]
    images = [t for t in tensors if (t.dtype.is_floating or t.dtype.name == "uint8") and t.shape.rank not in (0, 1)]
    reach = [sum(op.type in _WEIGHTED and not _is_training(op) for op in _downstream(t)) for t in images]
    return _pick(graph, [t for t, count in zip(images, reach, strict=True) if count == max(reach)], wanted, "input")


def find_output(graph: Any, source: Any, wanted: str | None) -> Any:
    """The last float results of the image that need no labels, and are no part of a loss or its gradient."""
    others = [op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder" and op is not source.op]
    labels = [t for t in others if t.shape.rank and t.shape.num_elements() != 1]
    tainted = {operation for tensor in labels for operation in _downstream(tensor)}
    losses = {op.name.rpartition("/")[0] or op.name for op in tainted if "CrossEntropy" in op.type}

    def is_result(operation: Any) -> bool:
        if operation in tainted or _is_training(operation) or operation.name.rpartition("/")[0] in losses:
            return False
        return any(t.dtype.is_floating and t.shape.rank not in (0, 1) for t in operation.outputs[:1])

    results = {operation: None for operation in _downstream(source) if is_result(operation)}
    # A logarithm or a reshape that only feeds the loss is not what the model was meant to give.
    for operation in reversed(list(results)):
        users = operation.outputs[0].consumers()
        for_loss = users and all(user in tainted or user.type == "Log" or _is_training(user) for user in users)
        if for_loss and results.keys().isdisjoint(users) and operation.type in ("Log", "Reshape", "Maximum", "Minimum"):
            del results[operation]
    last = [op.outputs[0] for op in results if results.keys().isdisjoint(op.outputs[0].consumers())]
    return _pick(graph, last, wanted, "output")


def input_shape(source: Any) -> Shape:
    """The declared shape, or the one that the first layer's weights imply."""
    if source.shape.rank:
        return tuple(source.shape.as_list())
    tf = tensorflow()
    for user in source.consumers():
        other = user.inputs[-1]
        if user.type == "MatMul":
            return None, other.shape[int(user.get_attr("transpose_b"))]
        if user.type == "Conv2D":
            return None, None, None, other.shape[2]
        if user.type == "Reshape" and (shape := tf.get_static_value(other)) is not None:
            return None, *map(int, shape[1:])
    raise InvalidInput(f"the graph does not say what shape its input {source.name} has")


def settle_training(
    session: Any, graph_def: Any, source: Any, output: Any, shape: Shape, size: Size | None
) -> dict[Any, Any]:
    """Turn the training-only inputs in `graph_def` into constants. Returns their values, to feed the source.

    A number may be a keep probability or a drop rate: the right value is the one that leaves no randomness.
    """
    tf = tensorflow()
    needed = _upstream(output)
    extra = sorted((op for op in needed if op.type in _PLACEHOLDERS and op is not source.op), key=lambda op: op.name)
    extra = [op.outputs[0] for op in extra if op.type == "Placeholder" or not op.outputs[0].shape.rank]
    if wide := [tensor.name for tensor in extra if tensor.shape.rank and tensor.shape.num_elements() != 1]:
        raise InvalidInput(f"the output {output.name} also needs {listing(wide)}; choose another with --output")
    sides = iter(size or (64, 64))
    whole = [shape[0] or 1, *(side or next(sides, 3) for side in shape[1:])]
    probe, other = np.random.default_rng(0).random([2, *whole]) * (2 if source.dtype.is_floating else 255)
    for number in (None, 1, 0):
        feed = {
            tensor: np.full(
                tensor.shape.as_list() if tensor.shape.rank else (),
                bool(number) and tensor.dtype.name != "bool",
                tensor.dtype.as_numpy_dtype,
            )
            for tensor in extra
            if number is not None or tensor.op.type == "Placeholder" or tensor.dtype.name == "bool"
        }
        *runs, different = (session.run(output, {source: batch, **feed}) for batch in (probe, probe, probe, other))
        steady = np.isfinite(runs[0]).all() and all(np.array_equal(a, b) for a, b in itertools.pairwise(runs))
        # Dropping every unit is steady too, but then the image makes no difference.
        if steady and not (feed and np.array_equal(runs[0], different)):
            break
    else:
        raise InvalidInput(f"{output.name} is random whatever its inputs are; the graph was saved with dropout on")
    values = {tensor.op.name: value for tensor, value in feed.items()}
    values |= {op.name: op.outputs[0].dtype.as_numpy_dtype(0.5) for op in needed if op.type in _RANDOM}
    for node in graph_def.node:
        if node.name in values:
            value = tf.make_tensor_proto(values[node.name])
            node.op = "Const"
            node.ClearField("input")
            node.ClearField("attr")
            node.attr["dtype"].type = value.dtype
            node.attr["value"].tensor.CopyFrom(value)
    return feed


def find_layers(source: Any, output: Any, kept: Collection[str]) -> dict[str, str]:
    needed = _upstream(output)
    operations = [op for op in _downstream(source) if op in needed and op.name in kept and op.type in _LAYERS]
    return {op.name.split("PartitionedCall/")[-1]: op.outputs[0].name for op in operations if "cond/" not in op.name}
