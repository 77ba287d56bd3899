"""TensorFlow's own files: SavedModels, frozen graphs and TF1 checkpoints."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.convert.readers.source import TENSORFLOW_RESIZE, ReadOptions, Source, choose
from tileloom.convert.readers.tf_graph import freeze, tensorflow, to_onnx
from tileloom.convert.readers.tf_nodes import (
    find_input,
    find_layers,
    find_output,
    input_shape,
    settle_training,
)
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

_SAVED_MODEL = "saved_model.pb"
_EFFECTS = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "WriteFile", "ReadFile", "PrintV2", "DebugIdentityV2"}


def _checkpoints(path: Path) -> list[Path]:
    """The .meta files that a path can mean. The `checkpoint` file is no guide: it names another machine's paths."""
    if path.is_dir() or path.name == "checkpoint":
        return sorted((path if path.is_dir() else path.parent).glob("*.meta"))
    named = path.suffix in (".meta", ".index") or path.suffix.startswith(".data-")
    meta = path.with_suffix(".meta") if named else path.with_name(path.name + ".meta")
    return [meta] if meta.is_file() else []


def is_tensorflow(path: Path) -> bool:
    return (path.suffix == ".pb" and path.is_file()) or (path / _SAVED_MODEL).is_file() or bool(_checkpoints(path))


def read_tensorflow(path: Path, options: ReadOptions) -> Source:
    folder = path.parent if path.name == _SAVED_MODEL else path
    if (folder / _SAVED_MODEL).is_file():
        return _read_saved_model(folder, options)
    tf = tensorflow().compat.v1
    graph = tf.Graph()
    if path.suffix == ".pb":
        graph_def = tf.GraphDef.FromString(path.read_bytes())
        _refuse_effects([graph_def], options)
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
        return _read_session("TensorFlow frozen graph", tf.Session(graph=graph), options)
    meta, *others = _checkpoints(path)
    if others:
        raise InvalidSettings(f"{path} holds several checkpoints; name one of {listing([meta, *others])}")
    meta_graph = tf.MetaGraphDef.FromString(meta.read_bytes())
    _refuse_effects([meta_graph.graph_def], options)
    session = tf.Session(graph=graph)
    with graph.as_default():
        tf.train.import_meta_graph(meta_graph, clear_devices=True).restore(session, str(meta.with_suffix("")))
    return _read_session("TensorFlow checkpoint", session, options)


def _refuse_effects(graph_defs: Iterable[Any], options: ReadOptions) -> None:
    for graph_def in graph_defs:
        nodes = [
            *graph_def.node,
            *(node for function in graph_def.library.function for node in function.node_def),
        ]
        if effects := {node.op for node in nodes} & _EFFECTS:
            options.require_code_allowed(f"a graph with the operation {min(effects)}")


def _read_saved_model(folder: Path, options: ReadOptions) -> Source:
    tf = tensorflow()
    from tensorflow.core.protobuf import saved_model_pb2

    stored = saved_model_pb2.SavedModel.FromString((folder / _SAVED_MODEL).read_bytes())
    _refuse_effects((meta.graph_def for meta in stored.meta_graphs), options)
    loaded = tf.saved_model.load(str(folder), tags=["serve"])
    signatures = dict(loaded.signatures)
    if "serving_default" not in signatures and len(signatures) != 1:
        raise InvalidInput(f"the SavedModel has no serving_default signature; it has {listing(signatures) or 'none'}")
    function = signatures.get("serving_default") or next(iter(signatures.values()))
    frozen = freeze(function)
    outputs = dict(zip(sorted(function.structured_outputs), frozen.outputs, strict=True))
    specs = function.structured_input_signature[1]
    inputs = dict(zip(sorted(specs), frozen.inputs, strict=True))
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(frozen.graph.as_graph_def(), name="")
    # A signature's own names are the ones that its users know.
    floats = {name: tensor.shape for name, tensor in outputs.items() if tensor.dtype.is_floating}
    key = choose(floats, options.output, "output") if options.output in (None, *outputs) else None
    wanted = outputs[key].name if key else options.output
    source = inputs[options.input].name if options.input in inputs else options.input
    chosen = ReadOptions(options.task, input=source, output=wanted, size=options.size)
    read = _read_session("TensorFlow SavedModel", tf.compat.v1.Session(graph=graph), chosen)
    if key is None or len(specs) > 1:
        return read

    def reference(batch: Any, keep_alive: Any = loaded) -> Any:
        return np.asarray(function(**{next(iter(specs)): tf.constant(batch)})[key])

    return Source(read.format, read.graph, reference, read.layers, read.layout, resize=TENSORFLOW_RESIZE)


def _read_session(name: str, session: Any, options: ReadOptions) -> Source:
    tf = tensorflow().compat.v1
    source = find_input(session.graph, options.input)
    output = find_output(session.graph, source, options.output)
    shape = input_shape(source)
    graph_def = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), [output.op.name])
    feed = settle_training(session, graph_def, source, output, shape, options.size)
    for node in graph_def.node:
        if node.name == source.op.name:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    layers = find_layers(source, output, {node.name for node in graph_def.node})

    def reference(batch: Any) -> Any:
        size = source.shape[0] if source.shape.rank else None
        if not size:
            return session.run(output, {source: batch, **feed})
        filled = [np.repeat(image[None], size, axis=0) for image in batch]
        return np.concatenate([session.run(output, {source: same, **feed})[:1] for same in filled])

    return Source(
        name, to_onnx(graph_def, source.name, output.name, layers), reference, layers, resize=TENSORFLOW_RESIZE
    )
