"""Keras 2 and 3: files, applications and live models."""

import inspect
import json
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.convert.labels import distinct
from tileloom.convert.readers.source import TENSORFLOW_RESIZE, ReadOptions, Source, choose, import_extra, normalize_step
from tileloom.convert.readers.tf_graph import freeze, tensorflow, to_onnx
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings

# Keras 2 stores `x + y` or `tf.concat(...)` as the name of a TensorFlow function. These only compute.
_PURE_FUNCTION = re.compile(r"(compat\.v\d\.)?((__operators__|math|nn|image|linalg)\.\w+|(?!.*(func|print|py_))\w+)")


def _library(version: str) -> Any:
    tensorflow()
    return import_extra("keras" if version.startswith("3") else "tf_keras", "convert")


def _refuse_code(config: Any, options: ReadOptions) -> None:
    if isinstance(config, dict):
        kind, own = config.get("class_name"), config.get("config")
        own = own if isinstance(own, dict) else {}
        calls = kind in ("TFOpLambda", "SlicingOpLambda") and not _PURE_FUNCTION.fullmatch(str(own.get("function")))
        if calls or kind in ("Lambda", "__lambda__", "TensorFlowOpLayer", "TFSMLayer", "TorchModuleWrapper"):
            options.require_code_allowed(f"the {kind} layer {own.get('name', '')!r}")
    for child in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        _refuse_code(child, options)


def read_archive(path: Path, options: ReadOptions) -> Source:
    with zipfile.ZipFile(path) as archive:
        _refuse_code(json.loads(archive.read("config.json")), options)
    model = _library("3").models.load_model(path, compile=False, safe_mode=not options.allow_code)
    if options.weights:
        model.load_weights(options.weights)
    return read_model(model, options)


def read_config(config: dict[str, Any], weights: Path, version: str, theano: bool, options: ReadOptions) -> Source:
    """From an architecture, out of a JSON or an HDF5 file, and an HDF5 file of weights."""
    _refuse_code(config, options)
    keras = _library(version)
    if version.startswith("3") and "module" not in config:  # Keras 3 writes HDF5 in Keras 2's own style.
        model = keras.models.load_model(weights, compile=False, safe_mode=not options.allow_code)
    else:
        with sys.modules[f"{keras.__name__}.src.saving.serialization_lib"].SafeModeScope(not options.allow_code):
            model = keras.models.model_from_json(json.dumps(config))
        model.load_weights(str(weights))
    for layer in _leaves(model) if theano else ():
        if type(layer).__name__ in ("Conv2D", "Conv2DTranspose"):  # Theano flips its kernels.
            layer.kernel.assign(layer.kernel[::-1, ::-1])
    return read_model(model, options)


def read_application(name: str, options: ReadOptions) -> Source:
    applications = _library("3").applications
    builders = {key.lower(): value for key, value in vars(applications).items() if inspect.isfunction(value)}
    if name.lower() not in builders:
        known = ", ".join(builder.__name__ for builder in builders.values())
        raise InvalidSettings(f"Keras has no application {name!r}; it has {known}")
    build, top = builders[name.lower()], options.task != "embed"
    module = sys.modules[build.__module__]
    shape = (*options.size, 3) if options.size else None if top else build(weights=None).input_shape[1:]
    model = build(weights=str(options.weights or "imagenet"), include_top=top, input_shape=shape)
    labels = (
        [best[0][1] for best in module.decode_predictions(np.eye(1000), top=1)] if top and not options.weights else []
    )
    return replace(read_model(model, options), preprocess=_steps_of(module.preprocess_input), labels=distinct(labels))


def _steps_of(preprocess: Any) -> list[str]:
    """An application's preprocessing is a shift and a scale for each channel, so four pixels reveal it."""
    black, *primaries = np.asarray(preprocess(np.vstack([np.zeros(3), 255 * np.eye(3)])[None, None]))[0, 0]
    slopes = (np.array(primaries) - black) / 255
    std = 1 / slopes.sum(axis=0)
    mean = -black * std
    return ["8bit", "bgr" if slopes[0, 2] else "rgb", normalize_step(mean, std)]


def _leaves(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        yield from _leaves(layer) if hasattr(layer, "layers") else [layer]


def _as_resize(layer: Any) -> Any:
    """The layer's call. Keras 3 spells up-sampling as a dozen reshapes for one size, where a Resize will do."""
    if type(layer).__name__ != "UpSampling2D" or (layer.interpolation, layer.data_format) != (
        "nearest",
        "channels_last",
    ):
        return layer.call
    tf = tensorflow()
    return lambda maps: tf.raw_ops.ResizeNearestNeighbor(images=maps, size=tf.shape(maps)[1:3] * layer.size)


@contextmanager
def _recording(model: Any, tracing: bool) -> Iterator[dict[str, list[Any]]]:
    """Each layer's outputs within the block. Unlike `layer.output`, this reaches into nested models."""
    outputs: dict[str, list[Any]] = defaultdict(list)

    def record(name: str, call: Any, *arguments: Any, **keywords: Any) -> Any:
        outputs[name].append(call(*arguments, **keywords))
        return outputs[name][-1]

    layers = {id(layer): (layer, vars(layer).get("call")) for layer in _leaves(model)}.values()
    for layer, _ in layers:
        vars(layer)["call"] = partial(record, layer.name, _as_resize(layer) if tracing else layer.call)
    try:
        yield outputs
    finally:
        for layer, own in layers:
            del vars(layer)["call"]
            vars(layer).update({"call": own} if own else {})


def read_model(model: Any, options: ReadOptions) -> Source:
    tf = tensorflow()
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        shapes = ", ".join(f"{value.name} {tuple(value.shape)}" for value in inputs)
        raise InvalidInput(f"the model has the inputs {shapes}, and only one image can be given")
    if not inputs and not options.size:
        raise InvalidSettings("the model does not declare its input; give the size with --tile or a `resize` step")
    shape = inputs[0].shape[1:] if inputs else (*(options.size or ()), 1 if options.gray else 3)
    signature = tf.TensorSpec((None, *shape), inputs[0].dtype if inputs else "float32", "image")

    def run(batch: Any) -> tuple[Any, dict[str, Any]]:
        with _recording(model, not tf.executing_eagerly()) as recorded:
            result = model(batch, training=False)
        layers = {name: calls[0] for name, calls in recorded.items() if len(calls) == 1 and tf.is_tensor(calls[0])}
        if options.output in layers:
            return layers[options.output], layers
        outputs = {
            next((name for name in reversed(layers) if layers[name] is value), str(place)): value
            for place, value in enumerate(tf.nest.flatten(result))
        }
        return outputs[choose({n: tuple(v.shape) for n, v in outputs.items()}, options.output, "output")], layers

    names: list[str] = []

    def traced(batch: Any) -> list[Any]:
        output, layers = run(batch)
        names[:] = layers
        return [output, *layers.values()]

    frozen = freeze(tf.function(traced, autograph=False).get_concrete_function(signature))
    output, *tensors = (tensor.name for tensor in frozen.outputs)
    layers = dict(zip(names, tensors, strict=True))

    def reference(batch: Array) -> Array:
        return np.asarray(run(tf.constant(batch))[0])

    graph = to_onnx(frozen.graph.as_graph_def(), frozen.inputs[0].name, output, layers)
    first = any(getattr(layer, "data_format", None) == "channels_first" for layer in _leaves(model))
    version = 2 if any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__) else 3
    return Source(f"Keras {version}", graph, reference, layers, None if first else "NHWC", resize=TENSORFLOW_RESIZE)
