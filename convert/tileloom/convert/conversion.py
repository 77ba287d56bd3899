"""A conversion, from the source to the model folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

from tileloom.convert.activation import Activation
from tileloom.convert.ensemble import join
from tileloom.convert.examination import Examined, examine
from tileloom.convert.graph import is_quantized
from tileloom.convert.inputs import describe_input
from tileloom.convert.pipeline import FileCheck
from tileloom.convert.readers.detect import brings_steps, read_source
from tileloom.convert.readers.nnunet import is_nnunet
from tileloom.convert.readers.source import ReadOptions
from tileloom.core.model.folder import check_destination, write_model
from tileloom.core.model.manifest import Manifest
from tileloom.core.tiling.plans import plan_tiling
from tileloom.core.transforms.preprocess import fixed_size, parse_steps
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError, listing
from tileloom.wire.settings import Preset, Task, Tile, Tiling, check_choice

File = str | os.PathLike[str]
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
    files: FileCheck | None = None
    """The check that started from image files, if there was one."""


def split_steps(preprocess: str | Sequence[str]) -> list[str]:
    steps = preprocess.split(",") if isinstance(preprocess, str) else preprocess
    return [step.strip() for step in steps]


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """The frameworks raise errors of every type, and the user needs to know at which stage."""
    try:
        yield
    except TileloomError:
        raise
    except Exception as error:
        raise InvalidInput(f"cannot {doing}: {str(error).strip()[:1500] or type(error).__name__}") from error


def convert(
    source: Any,
    out: File,
    *,
    task: Task | None = None,
    preprocess: str | Sequence[str] | None = None,
    labels: Sequence[str] = (),
    weights: File | Sequence[File] | None = None,
    weights_prefix: str | None = None,
    args: Mapping[str, Any] | Sequence[Any] | None = None,
    input: str | None = None,
    output: str | None = None,
    activation: Activation | None = None,
    tile: Tile | None = None,
    preset: Preset | None = None,
    layout: Literal["NCHW", "NHWC"] | None = None,
    mpp: float | None = None,
    check: Sequence[File] = (),
    allow_code: bool = False,
    force: bool = False,
) -> Conversion:
    """Write a model folder for a source that docs/converting.md lists, or a live Keras, torch or scikit-learn model.

    A list of sources, or of weights, makes an ensemble.
    """
    check_choice("the task", task, Task)
    check_choice("the activation", activation, Activation)
    members = _members(source, weights)
    if task is None:
        if not (isinstance(members[0][0], str | os.PathLike) and is_nnunet(Path(members[0][0]))):
            raise InvalidSettings(f"--task is required; choose from {listing(get_args(Task))}")
        task = "segment"
    files = [Path(path) for member in members for path in member if isinstance(path, str | os.PathLike)]
    check_destination(Path(out), force, files)
    if preprocess is None and not brings_steps(members[0][0]):
        raise InvalidSettings(_NO_PREPROCESSING)
    if (tile or preset) and not task.startswith("segment"):
        raise InvalidSettings(
            "--tile and --preset are for segmentation; give other models their size with a `resize` step"
        )
    if task == "embed" and (activation not in (None, "none") or len(members) > 1):
        raise InvalidSettings("features have no activation, and cannot be averaged into an ensemble")
    steps = None if preprocess is None else split_steps(preprocess)
    parsed, sides = parse_steps(steps or ()), Tiling(tile).tile_sides
    sides = (sides, sides) if isinstance(sides, int) else sides
    size, gray = sides or fixed_size(parsed), any(step.name == "gray" for step in parsed)
    options = ReadOptions(task, None, input, output, allow_code, size, gray, args, weights_prefix, steps is None)

    def convert_member(model: Any, own_weights: Path | None) -> Examined:
        name = Path(model).name if isinstance(model, str | os.PathLike) else type(model).__name__
        with explained(f"read {name}"):
            read = read_source(model, replace(options, weights=own_weights))
        table = describe_input(read.graph.graph, layout or read.layout, size or read.size, gray)
        own_size = replace(options, size=size or read.size).size_on(3 if "D" in table["layout"] else 2)
        stated = {**read.tables.get("tiling", {}), **({"preset": preset} if preset else {})}
        fields = {
            "task": task,
            "labels": list(labels or read.labels),
            "preprocess": list(steps or read.preprocess or ()),
            "input": table,
            "tiling": {"tile": sides and own_size, "whole": tile == "whole" or None} | stated,
            "output": dict(read.tables.get("output", {})),
            "mpp": mpp,
            "quantized": is_quantized(read.graph.graph) or None,
            "source": {"name": name, "format": read.format},
        }
        with explained("run the model"):
            read = read if steps is None else replace(read, pipeline=None)
            return examine(read, fields, own_size, activation, [Path(path) for path in check])

    done = [convert_member(*member) for member in members]
    graph, manifest = (
        join([(d.graph, d.manifest) for d in done]) if len(done) > 1 else (done[0].graph, done[0].manifest)
    )
    if manifest.segments:
        plan_tiling(Tiling(), manifest)
    difference = max(member.difference for member in done)
    record = {"largest_difference": difference} | ({"members": len(done)} if len(done) > 1 else {})
    manifest = manifest.model_copy(update={"source": manifest.source | record})
    write_model(Path(out), manifest, graph)
    checks = [member.files for member in done if member.files]
    return Conversion(Path(out), manifest, difference, max(checks, key=lambda found: found.difference, default=None))


def _members(source: Any, weights: File | Sequence[File] | None) -> list[tuple[Any, Path | None]]:
    """Each network to convert, with its file of weights."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    files = [Path(path) for path in ([weights] if isinstance(weights, str | os.PathLike) else weights or ())]
    if not sources or (files and len(sources) > 1):
        raise InvalidSettings("give one source, and repeat --weights before each file of weights")
    return [(sources[0], path) for path in files] or [(model, None) for model in sources]
