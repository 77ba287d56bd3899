"""A conversion, from the source to the model folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import onnx

from tileloom.convert.batching import free_batch
from tileloom.convert.inputs import describe_input
from tileloom.convert.layers import feature_layer, find_layers
from tileloom.convert.outputs import describe_output
from tileloom.convert.parity import Parity, make_probes
from tileloom.convert.readers.detect import read_source
from tileloom.convert.readers.source import ReadOptions, Source
from tileloom.convert.segmenters import improve
from tileloom.core.model.folder import check_destination, write_model
from tileloom.core.model.graphs import prune
from tileloom.core.model.manifest import Input, Manifest, build_manifest
from tileloom.core.tiling.plans import DEFAULT_TILE, plan_tiling
from tileloom.core.transforms.preprocess import Preprocessor, fixed_size, parse_steps
from tileloom.core.types import Size
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError
from tileloom.wire.settings import Task, Tiling, check_choice

_NO_PREPROCESSING = (
    "--preprocess is required, since a guessed scale gives wrong answers in silence; "
    "use `rescale` for 0..1, `imagenet`, or `none` for 0..255"
)


@dataclass(frozen=True)
class Conversion:
    folder: Path
    manifest: Manifest
    difference: float
    """The largest difference between the source's outputs and the converted model's."""


def split_steps(preprocess: str | Sequence[str]) -> list[str]:
    steps = preprocess.split(",") if isinstance(preprocess, str) else preprocess
    return [step.strip() for step in steps]


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    """The frameworks raise errors of every type, and the user needs to know at which stage."""
    try:
        yield
    except TileloomError:
        raise
    except Exception as error:
        raise InvalidInput(f"cannot {doing}: {str(error).strip()[:1500] or type(error).__name__}") from error


def convert(
    source: Any,
    out: str | os.PathLike[str],
    *,
    task: Task,
    preprocess: str | Sequence[str] | None = None,
    labels: Sequence[str] = (),
    weights: str | os.PathLike[str] | None = None,
    input: str | None = None,
    output: str | None = None,
    tile: int | Size | Literal["whole"] | None = None,
    layout: Literal["NCHW", "NHWC"] | None = None,
    allow_code: bool = False,
    force: bool = False,
) -> Conversion:
    """Write a model folder for a file, keras:NAME, timm:NAME, or a live Keras, torch or scikit-learn model."""
    check_choice("the task", task, Task)
    check_destination(Path(out), force)
    if preprocess is None and not str(source).startswith(("keras:", "timm:")):
        raise InvalidSettings(_NO_PREPROCESSING)
    if tile and task != "segment":
        raise InvalidSettings("--tile is for segmentation; give other models their size with a `resize` step")
    steps = None if preprocess is None else split_steps(preprocess)
    parsed, sides = parse_steps(steps or ()), Tiling(tile).tile_size
    size, gray = sides or fixed_size(parsed), any(step.name == "gray" for step in parsed)
    options = ReadOptions(task, Path(weights) if weights else None, input, output, allow_code, size, gray)
    name = Path(source).name if isinstance(source, str | os.PathLike) else type(source).__name__
    with _explained(f"read {name}"):
        read = read_source(source, options)
    fields = {
        "task": task,
        "labels": list(labels or read.labels),
        "preprocess": read.preprocess if steps is None else steps,
        "input": describe_input(read.graph.graph, layout or read.layout, size, gray),
        "tiling": {"tile": sides, "whole": tile == "whole" or None},
    }
    with _explained("run the model"):
        graph, manifest, difference = _examine(read, fields, size)
    origin = {"name": name, "format": read.format, "largest_difference": difference}
    manifest = manifest.model_copy(update={"source": origin})
    write_model(Path(out), manifest, graph)
    return Conversion(Path(out), manifest, difference)


def _examine(read: Source, fields: dict[str, Any], size: Size | None) -> tuple[onnx.ModelProto, Manifest, float]:
    """Run the source and its graph, and complete the manifest's fields from what they give."""
    task, graph, table = fields["task"], read.graph, fields["input"]
    if task != "segment" and not table["size"]:
        if not size:
            raise InvalidSettings("the model takes any size; add the `resize=HxW` step that it was trained with")
        table["size"] = size
    if task == "segment" and not table["size"]:
        fields["tiling"]["tile"] = size
    spec = Input(**table)
    size = spec.size or size or DEFAULT_TILE
    preprocess = Preprocessor(fields["preprocess"], spec.channels, None if task == "segment" else size)
    parity = Parity.of(read.reference, make_probes(preprocess, spec, size))
    example = parity.probes[:1].repeat(spec.batch or 2, axis=0)
    layers = {} if task == "segment" else find_layers(graph, read.layers, example, spec.layout)
    prune(graph, [graph.graph.output[0].name])
    fields |= {
        "output": describe_output(graph.graph, task, parity.expected, size, spec.layout),
        "layers": layers,
        "feature_layer": None if task == "embed" else feature_layer(graph.graph, layers),
    }
    difference = parity.check(graph, spec.batch)
    if spec.batch:
        with suppress(Exception):  # A graph that cannot be freed fails in many ways, and is served as it is.
            freed = free_batch(graph)
            graph, difference, table["batch"] = freed, parity.check(freed, None), None
    manifest = build_manifest(fields)
    if task == "segment":
        graph, manifest, difference = improve(graph, manifest, parity, size)
        plan_tiling(Tiling(), manifest)
    return graph, manifest, difference
