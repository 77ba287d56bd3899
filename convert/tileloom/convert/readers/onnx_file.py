"""Plain ONNX."""

from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter

from tileloom.convert.graph import Runner, copy_model, declared_shape, dependents
from tileloom.convert.readers.source import OPSET, ReadOptions, Source, choose
from tileloom.core.model.graphs import prune
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_OLDEST_OPSET = 13


def read_onnx(path: Path, options: ReadOptions) -> Source:
    original = onnx.load(path)
    graph = original.graph
    made = {name for node in graph.node for name in node.output}
    outputs = {value.name: declared_shape(value) for value in graph.output}
    prune(original, [options.output if options.output in made else choose(outputs, options.output, "output")])

    model = copy_model(original)
    # Old exporters list the weights as inputs too, which stops onnxruntime from optimising them.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    flags = {name for name, value in inputs.items() if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL}
    name = choose({n: declared_shape(v) for n, v in inputs.items() if n not in flags}, options.input, "input")
    if others := set(inputs) - flags - {name}:
        raise InvalidInput(f"the output also needs the input {min(others)!r}, and only an image can be given")
    del model.graph.input[:]
    model.graph.input.append(inputs[name])
    model.ir_version = max(model.ir_version, 4)
    training = {flag: np.zeros([side or 1 for side in declared_shape(inputs[flag]) or ()], bool) for flag in flags}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, flag) for flag, value in training.items())
    layers = {tensor: tensor for tensor in dependents(model.graph, name)}
    if any(entry.domain == "" and entry.version < _OLDEST_OPSET for entry in model.opset_import):
        model = _upgraded(model)

    runner, fixed = Runner(original, optimize=False), (declared_shape(inputs[name]) or (None,))[0]

    def reference(batch: Array) -> Array:
        return runner.run_fixed(name, batch, fixed, training)

    return Source("ONNX", model, reference, layers)


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime's fast kernels cover recent opsets. A graph that cannot be upgraded runs as it is."""
    try:
        upgraded = version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return model
    upgraded.ir_version = max(upgraded.ir_version, 8)
    return upgraded
