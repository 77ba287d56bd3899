"""`convert`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Force, Json, Labels, read_labels
from tileloom.client.cli.terminal import print_json, print_table, without_native_logs
from tileloom.wire.errors import InvalidSettings, listing
from tileloom.wire.settings import Preset, Task, parse_tile


def convert(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="A model file or folder, hf:NAME, timm:NAME, torchvision:NAME, keras:NAME or "
            "py:MODULE_OR_FILE:CALLABLE. Several make an ensemble.",
        ),
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    task: Annotated[Task | None, Option(help="What the model does. Required, except for nnU-Net.")] = None,
    preprocess: Annotated[
        str | None,
        Option(metavar="STEPS", help="What training did to pixels of 0..255, such as gray,rescale."),
    ] = None,
    weights: Annotated[
        list[Path] | None,
        Option(metavar="FILE", exists=True, help="Weights kept apart from the source. Repeat it for an ensemble."),
    ] = None,
    weights_prefix: Annotated[
        str | None, Option(metavar="KEY", help="Which copy of the network to take, if the weights hold several.")
    ] = None,
    args: Annotated[str | None, Option(metavar="JSON", help="Arguments for the code that builds the network.")] = None,
    input: Annotated[str | None, Option(metavar="NAME", help="The image input, if there is a choice.")] = None,
    output: Annotated[str | None, Option(metavar="NAME", help="The output, or the layer to stop at.")] = None,
    activation: Annotated[
        Literal["softmax", "sigmoid", "none"] | None,
        Option(help="What turns the output into probabilities, if the graph does not show it."),
    ] = None,
    labels: Labels = None,
    tile: Annotated[
        str | None, Option(metavar="N|HxW|AxBxC|whole", help="The tile, for a model that takes any size.")
    ] = None,
    preset: Annotated[Preset | None, Option(help="Cut and blend tiles as this tool does, by default.")] = None,
    layout: Annotated[Literal["NCHW", "NHWC"] | None, Option(help="The input's axes, if in doubt.")] = None,
    mpp: Annotated[float | None, Option(help="The micrometres per pixel that a slide model was trained at.")] = None,
    check: Annotated[
        str | None, Option(metavar="IMAGES", help="Also compare the model with its source on these images.")
    ] = None,
    allow_code: Annotated[bool, Option("--allow-code", help="Run code that the file holds.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Turn a trained model into a model folder, and check it against its source."""
    from tileloom.client.datasets.inputs import find_images

    with without_native_logs():
        done = extras.converter().convert(
            sources,
            out,
            task=task,
            preprocess=preprocess,
            labels=read_labels(labels),
            weights=weights,
            weights_prefix=weights_prefix,
            args=_parse_args(args),
            input=input,
            output=output,
            activation=activation,
            tile=parse_tile(tile),
            preset=preset,
            layout=layout,
            mpp=mpp,
            check=[found.path for found in find_images([check]).files] if check else (),
            allow_code=allow_code,
            force=force,
        )
    if as_json:
        checks = {"largest_difference": done.difference, "image_check": done.files and asdict(done.files)}
        print_json({"model": str(out), **checks, **done.manifest.model_dump(mode="json")})
    else:
        print_table([(f"{name}:", text) for name, text in _summary(done).items() if text])


def _parse_args(text: str | None) -> Any:
    try:
        args = None if text is None else json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidSettings(
            f"""--args is JSON, such as '{{"classes": 3, "encoder_weights": null}}': {error}"""
        ) from None
    if not isinstance(args, dict | list | None):
        raise InvalidSettings("--args is a JSON object of keyword arguments, or a list of positional ones")
    return args


def _summary(done: Any) -> dict[str, str | None]:
    manifest, files = done.manifest, done.files
    takes, gives, members = manifest.input, manifest.output, manifest.source.get("members")
    size = "x".join(map(str, takes.size or ("any size",)))
    batch = f", batch fixed at {takes.batch}" if takes.batch else ""
    margin = f", less a margin of {gives.margin}" if gives.margin else ""
    return {
        "Source": manifest.source["format"] + (f", an ensemble of {members}" if members else ""),
        "Input": f"{takes.name} ({size}, channels: {takes.channels}, {takes.layout}, {takes.dtype}{batch})",
        "Output": f"{gives.name} ({gives.kind}, channels: {gives.channels}, {gives.layout}{margin})",
        "Classes": listing(manifest.class_names, 6),
        "Whole images": manifest.whole and _whole(manifest.whole),
        "Preprocessing": ",".join(manifest.preprocess),
        "Largest difference": f"{done.difference:.2g} from the source, on the same inputs",
        "From image files": files
        and f"{files.difference:.2g} in {'cosine distance' if manifest.task == 'embed' else 'scores'} on "
        f"{files.images} images, from the source with {'its own' if files.own_pipeline else 'this'} preprocessing",
        "Model": str(done.folder),
    }


def _whole(whole: Any) -> str:
    if whole.refusal:
        return f"no, since {whole.refusal}"
    return f"yes; a pixel sees at most {whole.reach} to each side, and sizes align to {whole.alignment}"
