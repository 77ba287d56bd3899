"""`segment`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tileloom.client.cli.batches import Resume, Run, check_version
from tileloom.client.cli.journal import file_key, open_journal
from tileloom.client.cli.options import (
    CleaningOptions,
    Force,
    Images,
    Json,
    Model,
    Region,
    Target,
    Threshold,
    TilingOptions,
)
from tileloom.client.cli.terminal import print_json, printable, say_notes
from tileloom.wire.errors import InvalidInput

if TYPE_CHECKING:
    from tileloom.client import Example, ModelInfo


def _likely_suffix(example: "Example", info: "ModelInfo") -> str:
    """Of the mask, so that a file in its way is found before the work. Only the server can tell for sure."""
    from tileloom.client.datasets.cases import paths_of
    from tileloom.client.inputs import Series
    from tileloom.core.io.writers import VOLUME_SUFFIXES

    name = paths_of(example.image)[0].name.lower()
    if name.endswith(VOLUME_SUFFIXES) or isinstance(example.image, Series):
        return ".nii.gz"
    return ".tif" if len(info.input_shape) > 3 or info.task == "segment-multilabel" else ".png"


def segment(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="DIR", help="Where the masks go: STEM.png, STEM.nii.gz or STEM.tif.")],
    tiling: TilingOptions,
    cleaning: CleaningOptions,
    target: Target,
    region: Region = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also save them, as STEM.npy.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Also draw the mask on the image: STEM.overlay.png.")] = False,
    threshold: Threshold = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a mask for each image."""
    import numpy as np

    from tileloom.client.datasets.cases import paths_of
    from tileloom.client.datasets.examples import with_masks
    from tileloom.client.datasets.inputs import OVERLAY, find_images
    from tileloom.client.datasets.outputs import MaskFolder, output_stems

    options = {"threshold": threshold, **tiling.keywords(), **cleaning.keywords()}
    extras = {"probabilities": ".npy"} if probabilities else {}
    extras |= {"overlay": OVERLAY} if overlay else {}

    def work(stems: list[str]) -> list[dict[str, Any]]:
        (stem,), example = stems, examples[stems[0]]
        if example.error or example.image is None:
            raise InvalidInput(example.error)
        result = client.segment(info.name, example.image, region=example.region, probabilities=probabilities, **options)
        check_version(info.version, [result])
        with folder.writing(stem) as stage:
            stage(result.suffix).write_bytes(result.encode())
            if result.probabilities is not None:
                np.save(stage(".npy"), result.probabilities)
            if overlay:
                stage(OVERLAY).write_bytes(result.overlay(example.image))
        paths = {kind: str(folder.path(stem, suffix)) for kind, suffix in ({"mask": result.suffix} | extras).items()}
        return [{"item": example.describe(0), **paths, "tiles": result.tiles}]

    def inputs(example: "Example") -> list[Path]:
        return paths_of((example.image, example.region))

    with (
        target.open_model(model) as (client, info),
        open_journal(out / "segment", (info, options, extras), out) as journal,
    ):
        found = find_images(images, info.input_shape[-1])
        examples = dict(zip(output_stems(found.files), with_masks(found, "image", None, region).examples, strict=True))
        chosen = {name: value for name, value in options.items() if value is not None}
        read = [path for example in examples.values() for path in inputs(example)]
        folder = MaskFolder(out, examples, read, (info.version, chosen), force)
        wanted = {stem: (_likely_suffix(example, info), *extras.values()) for stem, example in examples.items()}
        folder.check([folder.path(stem, suffix) for stem, suffixes in wanted.items() for suffix in suffixes])
        say_notes(found.notes)
        run, rows = Run("Segmenting", len(examples), lambda stem: examples[stem].describe(0)), {}
        resume: Resume[str, Any] = Resume(
            journal,
            lambda stem: file_key([*inputs(examples[stem]), *folder.paths(stem)]),
            lambda row: json.dumps(row).encode(),
            json.loads,
        )
        for stem, row in run.results(work, ([stem] for stem in examples), resume):
            rows[stem] = row
            if not as_json:
                print(printable(row["mask"]))
        for stem in examples.keys() - rows:
            folder.discard(stem)
        folder.finish()
    if as_json:
        print_json([*rows.values(), *run.failed])
    run.exit()
