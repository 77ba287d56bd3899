"""Making an int8 model folder: choosing the layers that stay in float, and checking the result."""

import math
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tileloom.convert.conversion import explained
from tileloom.convert.graph import Runner, is_quantized, producers
from tileloom.convert.quantization.agreement import Agreement, measure, squared_error
from tileloom.convert.quantization.qdq import LAYERS, Statistics, calibrate, narrow_before_relus, to_qdq
from tileloom.convert.quantization.rewrites import fold_constants, use_integer_operators
from tileloom.convert.quantization.samples import Image, take_inputs
from tileloom.core.model.folder import GRAPH_FILE, check_destination, read_model, write_model
from tileloom.core.model.manifest import Manifest, build_manifest
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings

MAX_LOSS = 0.01
_MOST_IMAGES = 300
_FEWEST_IMAGES = 20
"""For a model of whole images. Two are enough for segmentation, where each gives many answers."""
_GROUPS = 16
"""Layers stay in float in runs of neighbours, since every change of precision costs a pass over the tensor."""
_BATCH_VALUES = 2**16
_RANKING_BATCHES = 8
_LEAST_SPEEDUP = 1.05


@dataclass(frozen=True)
class Quantization:
    folder: Path
    manifest: Manifest
    layers: int
    float_layers: int
    calibration_images: int
    held_out_images: int
    agreement: Agreement
    """With the float model, on the held-out images."""
    speedup: float | None
    """Of the network alone, on this CPU."""


class _Candidate(NamedTuple):
    graph: onnx.ModelProto
    layers: int
    float_layers: int
    clipped: Collection[str]
    """Tensors that lose their lowest values in int8, where the output does not depend on them."""


def quantize(
    model: str | os.PathLike[str],
    images: Sequence[Image],
    out: str | os.PathLike[str],
    *,
    max_loss: float = MAX_LOSS,
    checked: bool = True,
    force: bool = False,
) -> Quantization:
    """Write an int8 copy of a model. If `checked`, refuse one that loses more than `max_loss`, or is no faster."""
    stored = read_model(Path(model))
    manifest = stored.manifest
    check_destination(Path(out), force, [Path(model, GRAPH_FILE)])
    if not 0 <= max_loss <= 1:
        raise InvalidSettings(f"--max-loss is a share, from 0 to 1; got {max_loss}")
    if len(images) < (fewest := 2 if manifest.segments else _FEWEST_IMAGES):
        raise InvalidSettings(f"calibrating and checking this model needs at least {fewest} images; got {len(images)}")
    original = onnx.load(stored.path)
    if is_quantized(original.graph):
        raise InvalidSettings(f"{stored.name} is quantised already")
    if manifest.output.kind == "similarities":
        raise InvalidSettings(f"{stored.name} has a threshold that was set on float features, which int8 would move")
    order = np.random.default_rng(0).permutation(len(images))[:_MOST_IMAGES]
    calibrating, held_out = (
        _batches(take_inputs([images[index] for index in half], manifest), manifest)
        for half in np.array_split(order, 2)
    )
    with explained(f"quantise {stored.name}"):
        reference = Runner(original)
        expected = _run(reference, calibrating), _run(reference, held_out)
        for candidate in _candidates(original, calibrating, expected[0], manifest):
            runner = Runner(candidate.graph)
            agreement = measure(expected[0], _run(runner, calibrating), manifest)
            if agreement.loss <= max_loss:
                agreement = measure(expected[1], _run(runner, held_out), manifest)
            if agreement.loss <= max_loss:
                break
        speedup = _speedup(reference, runner, held_out[0]) if checked else None
    graph, layers, in_float, clipped = candidate
    if checked and not agreement.loss <= max_loss:
        raise InvalidInput(
            f"even with {in_float} of {layers} layers in float, the model loses {agreement.loss:.4f} (agreement "
            f"{agreement.share:.4f}), which is more than --max-loss {max_loss}"
        )
    if speedup is not None and speedup < _LEAST_SPEEDUP:
        raise InvalidInput(
            f"on this CPU the int8 model has {speedup:.2f} times the float model's speed, so keep that one"
        )
    record = {"float_version": stored.version, "int8_agreement": agreement.share, "int8_loss": agreement.loss}
    manifest = _describe(manifest, graph, clipped, record)
    write_model(Path(out), manifest, graph)
    counts = len(order) - len(order) // 2, len(order) // 2
    return Quantization(Path(out), manifest, layers, in_float, *counts, agreement, speedup)


def _batches(inputs: Array, manifest: Manifest) -> list[Array]:
    size = manifest.input.batch or max(_BATCH_VALUES // inputs[0].size, 1)
    filled = np.resize(inputs, (-(-len(inputs) // size) * size, *inputs.shape[1:])) if manifest.input.batch else inputs
    return np.split(filled, range(size, len(filled), size))


def _run(runner: Runner, batches: Sequence[Array]) -> Array:
    return np.concatenate([runner.run_fixed(batch, None) for batch in batches])


def _candidates(
    original: onnx.ModelProto, batches: Sequence[Array], expected: Array, manifest: Manifest
) -> Iterator[_Candidate]:
    """int8 graphs, each with one more group of layers in float: the one that adds most error for the work it saves."""
    model = fold_constants(original)
    use_integer_operators(model)
    statistics = calibrate(model, batches)
    statistics |= (narrowed := narrow_before_relus(model.graph, statistics))
    weights = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    layers = [n for n in model.graph.node if n.op_type in LAYERS and n.input[0] in statistics and n.input[1] in weights]
    # The first and the last layer do little of the work, and see the finest detail.
    costs = {node.name: _multiplications(node, weights[node.input[1]], statistics) for node in layers[1:-1]}
    if not costs:
        raise InvalidInput("the model has no float32 layers to quantise between its first and its last")

    def candidate(chosen: Collection[str]) -> _Candidate:
        return _Candidate(to_qdq(model, statistics, chosen), len(layers), len(layers) - len(chosen), narrowed.keys())

    def harm(group: list[str]) -> float:
        found = _run(Runner(candidate(group).graph), batches[:_RANKING_BATCHES])
        return squared_error(expected[: len(found)], found, manifest) / sum(costs[name] for name in group)

    chosen = set(costs)
    yield candidate(chosen)
    groups = [group.tolist() for group in np.array_split(list(costs), min(_GROUPS, len(costs)))]
    for group in sorted(groups, key=harm, reverse=True)[:-1]:
        yield candidate(chosen := chosen - set(group))


def _multiplications(node: onnx.NodeProto, kernel: tuple[int, ...], statistics: Mapping[str, Statistics]) -> int:
    shape = statistics[node.output[0]].shape
    return math.prod(kernel) * math.prod(shape) // shape[1 if node.op_type == "Conv" else -1]


def _speedup(before: Runner, after: Runner, batch: Array) -> float:
    def seconds(runner: Runner) -> float:
        started = time.perf_counter()
        runner.run_fixed(batch, None)
        return time.perf_counter() - started

    old, new = np.min([[seconds(before), seconds(after)] for _ in range(7)], axis=0)
    return float(old / new)


def _describe(
    manifest: Manifest, graph: onnx.ModelProto, clipped: Collection[str], record: Mapping[str, object]
) -> Manifest:
    """A layer's values are read after their rounding, which also applies a ReLU that was folded into it."""
    made, layers = producers(graph.graph), {}
    for name, layer in manifest.layers.items():
        tensor = next((t for t in (f"{layer.tensor}_DequantizeLinear_Output", layer.tensor) if t in made), None)
        if tensor and layer.tensor not in clipped:
            layers[name] = layer.model_copy(update={"tensor": tensor})
    if manifest.feature_layer and manifest.feature_layer not in layers:
        manifest = manifest.model_copy(update={"feature_layer": None})
    fields = manifest.model_dump()
    fields["runtime"]["precision"] = None
    fields.update(quantized=True, layers=layers, source={**manifest.source, **record})
    return build_manifest(fields)
