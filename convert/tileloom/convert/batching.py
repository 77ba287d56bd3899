"""Finding which batches a graph may be given: freeing a size that was fixed at export, and spotting cross-talk."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper

from tileloom.convert.graph import Runner, constant, copy_model, dependents
from tileloom.convert.parity import Parity
from tileloom.wire.errors import InvalidInput


def settle_batch(model: onnx.ModelProto, parity: Parity, fixed: int | None) -> tuple[onnx.ModelProto, int | None]:
    """The graph to store, and the only batch size that it may run, if there is one."""
    if fixed:
        with suppress(Exception):  # A graph that cannot be freed fails in many ways, and is served as it is.
            freed = free_batch(model)
            parity.check(freed, None)
            if _shares_batches(freed, parity, None):
                return freed, None
            return (model if fixed == 1 else freed), 1
        if fixed > 1 and not _shares_batches(model, parity, fixed):
            raise InvalidInput(
                f"the model takes only batches of {fixed}, and its answer for an image depends on the others; "
                "export it in evaluation mode, or for a batch of 1"
            )
        return model, fixed
    with suppress(Exception):
        if _shares_batches(model, parity, None):
            return model, None
    return model, 1


def _shares_batches(model: onnx.ModelProto, parity: Parity, fixed: int | None) -> bool:
    """Whether each probe gets the same answer among the others as alone."""
    # Dynamic quantisation takes its scale from the whole batch, whether or not the probes show it.
    if any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node):
        return False
    if len(parity.probes) == 1:
        return False
    runner = Runner(model)
    alone, together = runner.run_alone(parity.probes, fixed), runner.run_fixed(parity.probes, fixed)
    return alone.shape == together.shape and float(np.abs(alone - together).max()) <= parity.allowed(1e-4)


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
