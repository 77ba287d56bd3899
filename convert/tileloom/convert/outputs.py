"""Working out what a model's output means, from its graph and from what it gives."""

from typing import Any

import numpy as np
import onnx

from tileloom.convert.graph import producers
from tileloom.core.model.manifest import OutputKind, OutputLayout
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import Task

_REARRANGING = (
    "Identity",
    "Reshape",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Cast",
    "Resize",
    "Dropout",
)
_LINEAR = ("Gemm", "MatMul", "Conv", "ConvTranspose", "LogSoftmax")


def describe_output(graph: onnx.GraphProto, task: Task, sample: Array, size: Size, layout: str) -> dict[str, Any]:
    """The manifest's output table, given the outputs for some inputs of this size and layout."""
    name = graph.output[0].name
    if sample.dtype.kind != "f":
        raise InvalidInput(f"the output {name} holds {sample.dtype} values; choose its scores with --output")
    if not np.isfinite(sample).all():
        raise InvalidInput("the model returns NaN or infinite values for ordinary pictures")
    if task == "segment":
        found, axis = _map_layout(sample.shape[1:], size, layout == "NHWC")
    elif task != "embed" and sum(side > 1 for side in sample.shape[1:]) > 1:
        raise InvalidInput(f"the output has the shape {sample.shape[1:]}, which is not one score for each class")
    else:
        found, axis, sample = "NC", 1, sample.reshape(len(sample), -1)
    values = np.moveaxis(sample[:, None] if axis is None else sample, axis or 1, 1).astype(np.float32)
    kind = "features" if task == "embed" else _kind(graph, task, values)
    return {"name": name, "layout": found, "kind": kind, "channels": values.shape[1]}


def _map_layout(shape: tuple[int, ...], size: Size, prefer_last: bool) -> tuple[OutputLayout, int | None]:
    """The layout, and the channel axis if there is one."""
    pixels = (size[0] * size[1],)
    if shape in (size, pixels):
        return "NCHW" if shape == size else "NCP", None
    fits: dict[OutputLayout, bool] = {
        "NCHW": shape[1:] == size and not (prefer_last and shape[:-1] == size),
        "NHWC": shape[:-1] == size,
        "NCP": shape[1:] == pixels,
        "NPC": shape[:-1] == pixels,
    }
    for layout, fit in fits.items():
        if fit:
            return layout, layout.index("C")
    raise InvalidInput(
        f"for a {size[0]}x{size[1]} input the output has the shape {shape}, which is not a result for each pixel"
    )


def _kind(graph: onnx.GraphProto, task: Task, values: Array) -> OutputKind:
    made = producers(graph)
    node = made.get(graph.output[0].name)
    while node and node.op_type in _REARRANGING:
        node = made.get(node.input[0])
    last = node.op_type if node else "Identity"
    bounded = values.min() >= -1e-3 and values.max() <= 1 + 1e-3
    independent = task == "multilabel" or values.shape[1] == 1
    sums_to_one = np.allclose(values.sum(axis=1), 1, atol=5e-3)
    if last == "Softmax" and (values.shape[1] == 1 or not sums_to_one):
        raise InvalidInput("the model's softmax does not run across its classes, so its scores mean nothing")
    if last in ("Sigmoid", "HardSigmoid"):
        return "probabilities" if independent else "scores"
    # A softmax may be spelt out in several nodes, so the values have a say where the last node has none.
    biased = last == "Add" and node and any(made[n].op_type in _LINEAR for n in node.input if n in made)
    if bounded and ((sums_to_one and values.shape[1] > 1) or (independent and not biased and last not in _LINEAR)):
        return "probabilities"
    return "logits"
