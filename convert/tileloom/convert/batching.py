"""Freeing a batch size that was fixed at export."""

import numpy as np
import onnx
from onnx import numpy_helper

from tileloom.convert.graph import constant, copy_model, dependents


def free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that may take any number of images. Only running it shows whether it does."""
    freed = copy_model(model)
    graph = freed.graph
    side = graph.input[0].type.tensor_type.shape.dim[0]
    size, side.dim_param = side.dim_value, "N"
    del graph.value_info[:]
    graph.output[0].ClearField("type")
    data = {graph.input[0].name, *dependents(graph, graph.input[0].name)}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] in data:
            shape = constant(graph, node.input[1])
            if shape is not None and len(shape) and shape[0] == size:
                node.input[1] = f"{node.output[0]}/any_batch"
                # 0 copies the input's side, unless the node allows empty tensors.
                node.ClearField("attribute")
                graph.initializer.append(numpy_helper.from_array(np.array([0, *shape[1:]]), node.input[1]))
    return freed
