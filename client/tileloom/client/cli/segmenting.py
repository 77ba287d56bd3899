"""`segment`."""

import json
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tileloom.client.cli.batches import Resume, Run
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
    WindowOptions,
)
from tileloom.client.cli.terminal import print_json, printable, say_notes
from tileloom.client.journal import file_key, open_journal


def segment(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="DIR", help="Where the masks go: STEM.png, STEM.nii.gz or STEM.tif.")],
    tiling: TilingOptions,
    cleaning: CleaningOptions,
    windows: WindowOptions,
    target: Target,
    region: Region = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also save them, as STEM.npy.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Also draw the mask on the image: STEM.overlay.png.")] = False,
    outlines: Annotated[bool, Option("--outlines", help="For slides and maps, also write STEM.geojson.")] = False,
    threshold: Threshold = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a mask for each image."""
    from tileloom.client.cli.mask_writer import Extras, MaskWriter
    from tileloom.client.datasets.examples import with_masks
    from tileloom.client.datasets.inputs import find_images
    from tileloom.client.datasets.outputs import MaskFolder, output_stems
    from tileloom.wire.settings import Tiling

    tiles, scale, extras = Tiling(**tiling.keywords()), windows.settings(), Extras(probabilities, overlay, outlines)
    options = {"threshold": threshold, **cleaning.keywords()}
    chosen = vars(tiles) | vars(scale) | options | {"window": None, "tissue": scale.tissue or None}
    settings = {name: value for name, value in chosen.items() if value is not None}
    with (
        target.open_model(model) as (client, info),
        open_journal(out / "segment", (info, settings, extras), out) as journal,
    ):
        found = find_images(images, info.input_shape[-1])
        examples = dict(zip(output_stems(found.files), with_masks(found, "image", None, region).examples, strict=True))
        read = [path for example in examples.values() for path in MaskWriter.inputs(example)]
        folder = MaskFolder(out, examples, read, (info.version, settings), force)
        writer = MaskWriter(client, info, examples, folder, tiles, scale, options, extras)
        say_notes(found.notes)
        run, rows = Run("Segmenting", len(examples), lambda stem: examples[stem].describe(0)), {}
        resume: Resume[str, Any] = Resume(
            journal,
            lambda stem: file_key([*writer.inputs(examples[stem]), *folder.paths(stem)]),
            lambda row: json.dumps(row).encode(),
            json.loads,
        )
        small = run.results(writer.write, ([stem] for stem in examples if stem not in writer.large), resume)
        for stem, row in chain(small, run.one_by_one(writer.write, writer.large, resume)):
            rows[stem] = row
            if not as_json:
                print(printable(row["mask"]))
        for stem in examples.keys() - rows:
            folder.discard(stem)
        folder.finish()
    if as_json:
        print_json([*(rows[stem] for stem in examples if stem in rows), *run.failed])
    run.exit()
