"""Running a source and its graph, and completing a manifest from what they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from tileloom.convert.activation import Activation, output_kind
from tileloom.convert.batching import settle_batch
from tileloom.convert.graph import Runner
from tileloom.convert.layers import feature_layer, find_layers
from tileloom.convert.outputs import describe_output, enlarge_output, find_margin, times
from tileloom.convert.parity import Parity, make_probes
from tileloom.convert.pipeline import FileCheck, check_files
from tileloom.convert.readers.source import TENSORFLOW_RESIZE, Source
from tileloom.convert.scaling import check_scaled_once
from tileloom.convert.segmenters import improve
from tileloom.core.model.graphs import prune
from tileloom.core.model.manifest import Input, Manifest, build_manifest
from tileloom.core.transforms.preprocess import fixed_size, parse_steps
from tileloom.core.types import Shape
from tileloom.wire.errors import InvalidSettings


@dataclass(frozen=True)
class Examined:
    graph: onnx.ModelProto
    manifest: Manifest
    difference: float
    files: FileCheck | None


def examine(
    source: Source, fields: dict[str, Any], size: Shape | None, activation: Activation | None, images: Sequence[Path]
) -> Examined:
    """`fields` are the manifest's, as far as the user and the reader know them. `size` is the tile or the resize."""
    task, graph, segments = fields["task"], source.graph, fields["task"].startswith("segment")
    spec, size = _settle_size(fields, size, source.resize)
    probes = make_probes(fields["preprocess"], spec, size)
    check_scaled_once(graph.graph, fields["preprocess"], probes)
    parity = Parity.of(source.reference, probes)
    example = probes[:1].repeat(spec.batch or 1, axis=0)
    layers = {} if segments else find_layers(graph, source.layers, probes[:1].repeat(spec.batch or 2, 0), spec.layout)
    prune(graph, [graph.graph.output[0].name])
    output, values = describe_output(graph.graph.output[0].name, task, parity.expected, spec, size)
    kind = "features" if task == "embed" else output_kind(graph.graph, task, values, activation, source.kind)
    fields |= {
        "output": fields["output"] | output | {"kind": kind},
        "layers": layers,
        "feature_layer": None if task == "embed" else feature_layer(graph.graph, layers),
    }
    difference = parity.check(graph, spec.batch)
    files = check_files(source, graph, build_manifest(fields), size, images)
    if segments and "P" not in output["layout"] and values.shape[2:] != size:
        if margin := find_margin(graph, example, size, values.shape[2:]):
            fields["output"]["margin"], fields["input"]["size"] = margin, size
        else:
            enlarge_output(graph, spec, output["channels"])
            fields["output"]["name"] = graph.graph.output[0].name
            parity = Parity(probes, Runner(graph).run_alone(probes, spec.batch))
    graph, fields["input"]["batch"] = settle_batch(graph, parity, spec.batch)
    manifest = build_manifest(fields)
    if segments:
        graph, manifest = improve(graph, manifest, parity, size)
    return Examined(graph, manifest, difference, files)


def _settle_size(fields: dict[str, Any], size: Shape | None, method: str) -> tuple[Input, Shape]:
    """Fill in the input's size or the default tile, and the resize that a whole image then needs."""
    table, steps = fields["input"], fields["preprocess"]
    spec = Input(**table)
    if not (size := spec.size or size):
        raise InvalidSettings("the model takes any size; add the `resize=HxW` step that it was trained with")
    if fields["task"].startswith("segment"):
        fields["tiling"]["tile"] = fields["tiling"]["tile"] or (None if spec.size else size)
        return spec, size
    table["size"] = size
    if not fixed_size(parse_steps(steps)):
        after = max(
            (index + 1 for index, step in enumerate(steps) if step.lower().startswith(("resize", "pad"))), default=0
        )
        steps.insert(after, f"resize={times(size)}:{method}")
        if method == TENSORFLOW_RESIZE and "fast-jpeg" not in steps:
            steps.insert(0, "fast-jpeg")  # Its loader also decodes JPEGs less exactly, which moves scores.
    return Input(**table), size
