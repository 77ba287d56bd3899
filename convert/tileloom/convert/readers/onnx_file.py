"""Plain ONNX."""

import ast
from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter

from tileloom.convert.graph import Runner, attribute, copy_model, declared_shape, dependents, is_quantized, producers
from tileloom.convert.labels import distinct
from tileloom.convert.readers.source import OPSET, TENSORFLOW_RESIZE, ReadOptions, Source, choose
from tileloom.core.model.graphs import prune
from tileloom.core.model.tensors import with_batch_axis
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_OLDEST_OPSET = 13
_LABEL_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.STRING)


def read_onnx(path: Path, options: ReadOptions) -> Source:
    original = onnx.load(path)
    graph = original.graph
    labels = _labels(original) if options.task != "embed" else []
    prune(original, [_scores(graph, options.output)])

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

    # A quantised graph stands for its integer kernels, which round otherwise than its nodes do one by one.
    runner, fixed = Runner(original, is_quantized(graph)), (declared_shape(inputs[name]) or (None,))[0] or 1

    def reference(single: Array) -> Array:
        raw: Array = runner.run({name: single.repeat(fixed, axis=0), **training})[0]
        return with_batch_axis(raw, fixed)[:1]

    resize = TENSORFLOW_RESIZE if original.producer_name == "tf2onnx" else "bilinear"
    return Source("ONNX", model, reference, layers, labels=labels, resize=resize)


def _scores(graph: onnx.GraphProto, wanted: str | None) -> str:
    """The tensor to serve. Scores are taken from before a node that only packs them into a table or into integers."""
    made = producers(graph)
    floats = [value for value in graph.output if value.type.tensor_type.elem_type not in _LABEL_TYPES]
    name = (
        wanted
        if wanted in made
        else choose({v.name: declared_shape(v) for v in floats or graph.output}, wanted, "output")
    )
    return made[name].input[0] if name in made and made[name].op_type in ("ZipMap", "QuantizeLinear") else name


def _labels(model: onnx.ModelProto) -> list[str]:
    """The class names of scikit-learn's exporter, or of Ultralytics'."""
    for node in reversed(model.graph.node):
        for key in ("classlabels_strings", "classlabels_int64s", "classlabels_ints"):
            if names := attribute(node, key):
                return [name.decode() if isinstance(name, bytes) else str(name) for name in names]
    notes = {entry.key: entry.value for entry in model.metadata_props}
    if not notes.get("names", "").startswith(("{", "[")):
        return []
    names = ast.literal_eval(notes["names"])
    ordered = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    return distinct([str(name) for name in ordered])


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime's fast kernels cover recent opsets. A graph that cannot be upgraded runs as it is."""
    try:
        upgraded = version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return model
    upgraded.ir_version = max(upgraded.ir_version, 8)
    return upgraded
