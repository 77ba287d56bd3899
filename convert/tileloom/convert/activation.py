"""Proving what an output means, by following the graph from its input.

Each tensor gets an origin:

- "pixels": the input, rearranged or pooled.
- "linear": the result of a layer of weights, which is what logits are.
- "rectified": logits after a function that may also serve to keep probabilities in range, such as a ReLU.
- "softmax" and "sigmoid": that function's result, rearranged or averaged.
- "derived": arithmetic on probabilities or exponentials, as in a softmax that is spelt out.
- None: anything else.
"""

from typing import Literal

import numpy as np
import onnx

from tileloom.convert.graph import dependents, is_quantized
from tileloom.core.model.manifest import OutputKind
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings
from tileloom.wire.settings import Task

Activation = Literal["softmax", "sigmoid", "none"]
Origin = Literal["pixels", "linear", "rectified", "softmax", "sigmoid", "derived"]

_REARRANGING = {
    *("AveragePool", "Cast", "DepthToSpace", "DequantizeLinear", "Dropout", "Flatten", "GlobalAveragePool", "Identity"),
    *("Mean", "QuantizeLinear", "ReduceMean", "Reshape", "Resize", "Squeeze", "Transpose", "Unsqueeze", "Upsample"),
}
_SELECTING = {"Concat", "Gather", "GlobalMaxPool", "Max", "MaxPool", "Pad", "ReduceMax", "Slice", "Split"}
_WEIGHTED = {"Conv", "ConvInteger", "ConvTranspose", "Einsum", "FusedConv", "FusedGemm", "Gemm", "MatMul"}
_WEIGHTED |= {"MatMulInteger", "MatMulNBits", "QGemm"}
_AFFINE = {"Add", "BatchNormalization", "Div", "LayerNormalization", "Mul", "Neg", "ReduceSum", "Sub", "Sum"}
_RECTIFIERS = {"Clip", "Elu", "Gelu", "LeakyRelu", "PRelu", "Relu", "Selu"}
_CHOICES = (
    "add --activation softmax or sigmoid if they are logits that need that function, "
    "or --activation none if they are probabilities already"
)


def _follow(node: onnx.NodeProto, given: list[Origin | None]) -> Origin | None:
    """The origin of a node's result, from those of its inputs that depend on the image."""
    operator, origins = node.op_type.removeprefix("QLinear"), set(given)
    if operator in ("Softmax", "Sigmoid", "HardSigmoid"):
        return "softmax" if operator == "Softmax" else "sigmoid"
    if operator == "LogSoftmax" or (operator == "Log" and origins <= {"softmax", "derived"}):
        return "linear"
    if operator in _WEIGHTED:
        # Weights after a sigmoid may be another layer, or a filter that only smooths the probabilities.
        return "derived" if origins == {"softmax"} else "rectified" if origins == {"sigmoid"} else "linear"
    if operator == "Exp":
        return "derived"
    if len(origins) == 1 and (operator in _REARRANGING or (operator in _SELECTING and origins != {"softmax"})):
        return given[0]
    if origins <= {"softmax", "sigmoid", "derived"}:
        return "derived" if operator in {*_AFFINE, *_SELECTING, *_REARRANGING, "Clip", "Reciprocal"} else None
    if not origins <= {"pixels", "linear", "rectified"} or (operator in ("Mul", "Div") and len(given) > 1):
        return None
    if operator in _AFFINE | _SELECTING | _REARRANGING:
        return "rectified" if "rectified" in origins else "linear"
    return "rectified" if operator in _RECTIFIERS else None


def find_origin(graph: onnx.GraphProto) -> Origin | None:
    origins: dict[str, Origin | None] = {graph.input[0].name: "pixels"}
    data, scales = set(dependents(graph, graph.input[0].name)), set()
    for node in graph.node:
        given = [origins[name] for name in node.input if name in origins]
        if node.op_type == "DynamicQuantizeLinear":  # Its scale and zero point act as constants.
            scales.update(node.output[1:])
        if given:
            origins |= dict.fromkeys(data.intersection(node.output) - scales, _follow(node, given))
    return origins.get(graph.output[0].name)


def output_kind(
    graph: onnx.GraphProto, task: Task, values: Array, stated: Activation | None, known: OutputKind | None
) -> OutputKind:
    """`values` are some outputs, with the classes on axis 1. `known` is what the source's library promises."""
    origin, channels = find_origin(graph), values.shape[1]
    independent = task.endswith("multilabel") or channels == 1
    bounded = values.min() >= -1e-3 and values.max() <= 1 + 1e-3
    rounding = 5e-3 + (channels / 255 if is_quantized(graph) else 0)
    sums_to_one = bounded and channels > 1 and np.allclose(values.sum(axis=1), 1, atol=rounding)
    span = f"values from {values.min():.3g} to {values.max():.3g}"
    if origin == "softmax" and not sums_to_one:
        raise InvalidInput("the model's softmax does not run across its classes, so its scores mean nothing")
    if origin in ("softmax", "sigmoid") and stated not in (None, "none", origin):
        raise InvalidSettings(f"the model ends in a {origin} of its own; leave out --activation {stated}")
    if "sigmoid" in (origin, stated) and not independent:
        if origin == "sigmoid" and (stated == "none" or task == "classify"):
            return "scores"
        raise InvalidSettings(
            f"the model has a sigmoid for each of {channels} classes; if they may overlap, use --task "
            f"{'segment-' * (task == 'segment')}multilabel, and if only the best one counts, "
            f"--activation {'none' if origin == 'sigmoid' else 'softmax'}"
        )
    if origin in ("softmax", "sigmoid"):
        return "probabilities"
    if stated == "none":
        if not bounded:
            raise InvalidSettings(f"the model gives {span}, which are not probabilities; {_CHOICES.split(', or')[0]}")
        return "probabilities" if independent or sums_to_one else "scores"
    if stated == "softmax" and independent:
        raise InvalidSettings("a softmax needs several classes that exclude each other; use --activation sigmoid")
    if origin is None and sums_to_one and not is_quantized(graph):
        return "probabilities"  # Such as scikit-learn's classifiers, which are single nodes.
    if origin == "derived" and sums_to_one:
        return "probabilities"
    if stated or known:
        return "logits" if stated or not known else known
    if bounded and independent and origin in ("pixels", "derived"):
        return "probabilities"
    if origin in ("pixels", "linear") or (origin == "rectified" and not bounded):
        return "logits"
    raise InvalidSettings(f"the model gives {span}, and its graph does not show what they mean; {_CHOICES}")
