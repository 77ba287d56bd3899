"""`serve` and `models`."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Device, Json, PrecisionOption, Target
from tileloom.client.cli.terminal import print_json, print_table, printable


@dataclass(frozen=True)
class LimitOptions:
    max_bytes: Annotated[int | None, Option(min=1, help="The largest request.")] = None
    max_pixels: Annotated[int | None, Option(min=1, help="The most pixels in one image.")] = None
    max_tiles: Annotated[int | None, Option(min=1, help="The most tiles for one image.")] = None
    max_items: Annotated[int | None, Option(min=1, help="The most images in one message.")] = None
    max_values: Annotated[int | None, Option(min=1, help="The most scores or features held for one call.")] = None
    max_folds: Annotated[int | None, Option(min=1, help="The most folds of one cross-validation.")] = None


def serve(
    limits: LimitOptions,
    models: Annotated[
        Path | None, Argument(metavar="MODELS", help="A model folder or a folder of them; none only scores.")
    ] = None,
    listen: Annotated[str, Option(metavar="HOST:PORT")] = "127.0.0.1:50051",
    device: Device = "auto",
    precision: PrecisionOption = None,
    insecure: Annotated[bool, Option("--insecure", help="Let anyone on the network call.")] = False,
    as_json: Json = False,
) -> None:
    """Serve models over gRPC until stopped."""
    server = extras.server()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    chosen = server.Limits.from_environment(**{name.removeprefix("max_"): v for name, v in vars(limits).items()})
    server.serve(server.ServerSettings(models, listen, device, chosen, insecure, precision))


def _shape(sides: tuple[int, ...]) -> str:
    return "x".join(str(side or "any") for side in sides)


def models(
    target: Target,
    folder: Annotated[Path | None, Argument(metavar="MODELS", help="List this folder, not a server.")] = None,
    as_json: Json = False,
) -> None:
    """List a server's models, with their layers and the device that they run on."""
    target = replace(target, server=None if folder else target.server or "localhost:50051")
    with target.connect(folder) as client:
        served = client.models()
    if as_json:
        print_json([asdict(info) for info in served])
        return
    rows = [(m.name, m.version, m.task, _shape(m.input_shape), str(len(m.labels) or ""), m.device) for m in served]
    print_table([("MODEL", "VERSION", "TASK", "INPUT", "CLASSES", "DEVICE"), *rows])
    for info in (info for info in served if info.layers):
        print(f"\nLayers of {printable(info.name)}:")
        marks = {info.feature_layer: "(default for features)"}
        print_table([("", name, _shape(shape), marks.get(name, "")) for name, shape in info.layers.items()])
