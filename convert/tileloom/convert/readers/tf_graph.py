"""From a frozen TensorFlow graph to ONNX: the last step for Keras and for every TensorFlow format."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tileloom.convert.readers.source import OPSET, import_extra
from tileloom.wire.errors import InvalidInput, listing


def tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    tf = import_extra("tensorflow", "convert")
    tf.get_logger().setLevel(logging.ERROR)
    return tf


def freeze(function: Any) -> Any:
    """A concrete function with its variables as constants, and its calls inlined."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)


def _spell_out_erfc(graph: onnx.GraphProto) -> None:
    """TensorFlow's GELU uses erfc(x), which ONNX lacks. It is 1 - erf(x)."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            source, result = node.input[0], node.output[0]
            one, typed, erf = (f"{result}/{part}" for part in ("one", "typed_one", "erf"))
            graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), one))
            node.CopyFrom(helper.make_node("Sub", [typed, erf], [result]))
            graph.node.insert(index, helper.make_node("Erf", [source], [erf]))
            graph.node.insert(index, helper.make_node("CastLike", [one, source], [typed]))


def to_onnx(graph_def: Any, source: str, output: str, layers: Mapping[str, str]) -> onnx.ModelProto:
    """The layers' tensors are converted as outputs too, which keeps their names and axis order."""
    tf2onnx = import_extra("tf2onnx", "convert")
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    outputs = list(dict.fromkeys([output, *layers.values()]))
    with tensorflow().device("/cpu:0"):
        model, _ = tf2onnx.convert.from_graph_def(graph_def, input_names=[source], output_names=outputs, opset=OPSET)
    _spell_out_erfc(model.graph)
    unmatched = {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)}
    if unmatched:
        raise InvalidInput(f"ONNX has no counterpart of the TensorFlow operations {listing(sorted(unmatched))}")
    return model  # type: ignore[no-any-return]
