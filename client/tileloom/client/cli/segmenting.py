"""`segment`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tileloom.client.cli.batches import Resume, Run, check_version
from tileloom.client.cli.journal import file_key, open_journal
from tileloom.client.cli.options import Force, Images, Json, Model, Region, Target, Threshold, TilingOptions
from tileloom.client.cli.terminal import print_json, printable, say_notes
from tileloom.wire.errors import InvalidInput


def segment(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="DIR", help="Where STEM.png and STEM.npy go.")],
    tiling: TilingOptions,
    target: Target,
    region: Region = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also save (H, W, classes) as .npy.")] = False,
    threshold: Threshold = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a mask for each image."""
    import numpy as np

    from tileloom.client.datasets.examples import with_masks
    from tileloom.client.datasets.inputs import find_images
    from tileloom.client.datasets.outputs import MaskFolder, output_stems

    found = find_images(images)
    examples = dict(zip(output_stems(found.files), with_masks(found, "image", None, region).examples, strict=True))
    options = {"threshold": threshold, **tiling.keywords()}
    suffixes = {"mask": ".png"} | ({"probabilities": ".npy"} if probabilities else {})

    def work(stems: list[str]) -> list[dict[str, Any]]:
        (stem,), example = stems, examples[stems[0]]
        if example.error or example.image is None:
            raise InvalidInput(example.error)
        result = client.segment(info.name, example.image, region=example.region, probabilities=probabilities, **options)
        check_version(info.version, [result])
        with folder.writing(stem) as stage:
            result.save(stage(".png"))
            if result.probabilities is not None:
                np.save(stage(".npy"), result.probabilities)
        paths = {kind: str(folder.path(stem, suffix)) for kind, suffix in suffixes.items()}
        return [{"item": str(example.image), **paths, "tiles": result.tiles}]

    def key(stem: str) -> bytes:
        return file_key([examples[stem].image, examples[stem].region, *folder.paths(stem)])

    run, rows = Run("Segmenting", len(examples), lambda stem: str(examples[stem].image)), {}
    with (
        target.open_model(model) as (client, info),
        open_journal(out / "segment", (info, options, suffixes), out) as journal,
    ):
        chosen = {name: value for name, value in options.items() if value is not None}
        folder = MaskFolder(out, examples, (info.version, chosen), force)
        inputs = [path for example in examples.values() for path in (example.image, example.region)]
        folder.check(inputs, [folder.path(stem, suffix) for stem in examples for suffix in suffixes.values()])
        say_notes(found.notes)
        resume: Resume[str, Any] = Resume(journal, key, lambda row: json.dumps(row).encode(), json.loads)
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
