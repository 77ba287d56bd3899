"""`convert`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Force, Json, Labels, read_labels
from tileloom.client.cli.terminal import print_json, print_table, without_native_logs
from tileloom.wire.settings import Task, parse_tile


def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="A model file or folder, keras:NAME or timm:NAME.")],
    task: Annotated[Task, Option(help="What the model does.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    preprocess: Annotated[
        str | None,
        Option(metavar="STEPS", help="What training did to pixels of 0..255, such as gray,rescale."),
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", exists=True, help="Weights kept apart from the source.")
    ] = None,
    input: Annotated[str | None, Option(metavar="NAME", help="The image input, if there is a choice.")] = None,
    output: Annotated[str | None, Option(metavar="NAME", help="The output, or the layer to stop at.")] = None,
    labels: Labels = None,
    tile: Annotated[
        str | None, Option(metavar="N|HxW|whole", help="The tile, for a model that takes any size.")
    ] = None,
    layout: Annotated[Literal["NCHW", "NHWC"] | None, Option(help="The input's axes, if in doubt.")] = None,
    allow_code: Annotated[bool, Option("--allow-code", help="Run code that the file holds.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Turn a trained model into a model folder, and check it against its source."""
    with without_native_logs():
        done = extras.converter().convert(
            source,
            out,
            task=task,
            preprocess=preprocess,
            labels=read_labels(labels),
            weights=weights,
            input=input,
            output=output,
            tile=parse_tile(tile),
            layout=layout,
            allow_code=allow_code,
            force=force,
        )
    manifest = done.manifest
    if as_json:
        print_json({"model": str(out), "largest_difference": done.difference, **manifest.model_dump(mode="json")})
        return
    takes, gives = manifest.input, manifest.output
    size = "x".join(map(str, takes.size or ("any size",)))
    batch = f", batch fixed at {takes.batch}" if takes.batch else ""
    print_table(
        [
            ("Source:", manifest.source["format"]),
            (
                "Input:",
                f"{takes.name} ({size}, channels: {takes.channels}, {takes.layout}, {takes.dtype}{batch})",
            ),
            ("Output:", f"{gives.name} ({gives.kind}, channels: {gives.channels}, {gives.layout})"),
            *([("Whole images:", _whole(manifest.whole))] if manifest.whole else []),
            ("Preprocessing:", ",".join(manifest.preprocess)),
            ("Largest difference:", f"{done.difference:.2g} from the source, at batch sizes 1 and 3"),
            ("Model:", str(out)),
        ]
    )


def _whole(whole: Any) -> str:
    if whole.refusal:
        return f"no, since {whole.refusal}"
    return f"yes; a pixel sees at most {whole.reach} to each side, and sizes align to {whole.alignment}"
