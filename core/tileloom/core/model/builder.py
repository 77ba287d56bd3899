"""Building ONNX graphs, node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tileloom.core.types import Array


def _declare(name: str, dtype: str, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Builder:
    """Collects the nodes and weights of a new graph, or of an addition to one."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._prefix = prefix

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node, with arrays among its inputs as weights. Returns its output's name."""
        name = f"{self._prefix}{operator.lower()}_{len(self.nodes)}"
        names = [entry if isinstance(entry, str) else f"{name}_{place}" for place, entry in enumerate(inputs)]
        for entry, own in zip(inputs, names, strict=True):
            if not isinstance(entry, str):
                value = entry.astype(np.float32) if entry.dtype.kind == "f" else entry
                self.weights.append(numpy_helper.from_array(value, own))
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def cast(self, tensor: str, dtype: str) -> str:
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def cast_from(self, known: str, tensor: str, dtype: str) -> str:
        """For a tensor whose type is known. onnxruntime may copy one that is cast to its own type."""
        return tensor if known == dtype else self.cast(tensor, dtype)

    def slice(self, tensor: str, axis: int, start: int, stop: int) -> str:
        return self.add("Slice", tensor, np.array([start]), np.array([stop]), np.array([axis]))

    def transpose(self, tensor: str, order: Sequence[int]) -> str:
        return tensor if list(order) == sorted(order) else self.add("Transpose", tensor, perm=list(order))

    def model(self, name: str, shape: Sequence[int | str | None], output: str, opset: int) -> onnx.ModelProto:
        """A whole graph, with one float32 input."""
        return self._finish([_declare(name, "float32", shape)], [_declare(output, "float32")], opset)

    def function(self, inputs: Mapping[str, str], outputs: Sequence[str], opset: int) -> onnx.ModelProto:
        """A whole graph for inputs of any shape, given by name and type."""
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return self._finish([_declare(name, dtype) for name, dtype in inputs.items()], results, opset)

    def _finish(self, inputs: Any, outputs: Any, opset: int) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "tileloom", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
