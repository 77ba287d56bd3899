"""Arguments and options that several commands take."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.terminal import say
from tileloom.client.large.settings import WindowSettings
from tileloom.wire.access import read_token
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, listing
from tileloom.wire.settings import (
    Blend,
    Edge,
    FeatureSettings,
    Pooling,
    Precision,
    Preset,
    Tta,
    parse_sides,
    parse_tile,
)

if TYPE_CHECKING:
    from tileloom.client import Client, ModelInfo

Model = Annotated[str, Argument(metavar="MODEL", help="A model folder, or with --server a model's name.")]
Images = Annotated[list[str], Argument(metavar="IMAGES...", help="Files, folders, quoted globs, or a table of them.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Region = Annotated[str | None, Option(metavar="MASKS", help="Binary masks of the pixels that count.")]
Threshold = Annotated[float | None, Option(help="A probability at or above this is positive.")]
Labels = Annotated[
    str | None,
    Option(metavar="A,B,...|FILE", help="Class names in the model's order; a file of them; 1..10; or imagenet."),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where models run.")]
PrecisionOption = Annotated[Precision | None, Option("--precision", help="Default: the manifest's, else fp32.")]
TokenFile = Annotated[Path | None, Option(metavar="FILE", help="The bearer token. Default: TILELOOM_TOKEN.")]
AllowMissing = Annotated[bool, Option("--allow-missing", help="Leave out truth that has no image or prediction.")]
Force = Annotated[bool, Option("--force", help="Overwrite what is in the way at --out.")]


def read_labels(text: str | None) -> list[str]:
    if text is None:
        return []
    if text == "imagenet":
        from tileloom.client.datasets.labels import imagenet_synsets

        return list(imagenet_synsets())
    if span := re.fullmatch(r"(\d{1,6})\.\.(\d{1,6})", text):
        return [str(number) for number in range(int(span[1]), int(span[2]) + 1)]
    if "," in text or not (Path(text).is_file() or text.endswith(".txt")):
        return [label.strip() for label in text.split(",")]
    try:
        lines = Path(text).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InvalidInput(f"{text} is not UTF-8 text") from None
    return [line.strip() for line in lines if line.strip()]


@dataclass(frozen=True)
class TilingOptions:
    tile: Annotated[
        str | None, Option(metavar="N|HxW|AxBxC|whole", help="The tile's size. Default: the model's input.")
    ] = None
    stride: Annotated[
        str | None, Option(metavar="N|HxW|AxBxC", help="Pixels between tiles. Default: half the tile.")
    ] = None
    blend: Annotated[Blend | None, Option(help="How overlaps are weighted. Default: gaussian.")] = None
    edge: Annotated[Edge | None, Option(help="Move the last tile inward (default), or pad with zeros.")] = None
    tta: Annotated[Tta | None, Option(help="Average 4 flips, or 8 flips and turns. Default: none.")] = None
    views: Annotated[int | None, Option(help="Use only the first so many of those views.")] = None
    preset: Annotated[Preset | None, Option(help="Tile and blend as that tool does.")] = None

    def keywords(self) -> dict[str, Any]:
        return vars(self) | {"tile": parse_tile(self.tile), "stride": self.stride and parse_sides(self.stride)}


@dataclass(frozen=True)
class CleaningOptions:
    min_size: Annotated[int, Option(min=0, metavar="N", help="Remove connected components of fewer pixels.")] = 0
    largest: Annotated[bool, Option("--largest", help="Keep only each class's largest connected component.")] = False

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class WindowOptions:
    mpp: Annotated[
        float | None, Option(help="The pixel size to run at: microns, or metres for a map. Default: the manifest's.")
    ] = None
    source_mpp: Annotated[float | None, Option(help="The file's own pixel size, if it states none.")] = None
    downsample: Annotated[float | None, Option(help="In place of --mpp: shrink by this factor.")] = None
    tissue: Annotated[bool, Option("--tissue", help="Leave out a slide's empty glass.")] = False
    window: Annotated[int | None, Option(help="The side of a slide's part in one call. Default: up to 4096.")] = None

    def settings(self) -> WindowSettings:
        return WindowSettings(**vars(self))


@dataclass(frozen=True)
class FeatureOptions:
    layer: Annotated[str | None, Option(help="The layer to read; `tileloom models` lists them.")] = None
    pooling: Annotated[Pooling, Option("--pooling", "--pool", help="How a layer's map becomes a vector.")] = "flatten"
    normalize: Annotated[bool, Option("--normalize", help="Scale each vector to length 1.")] = False

    def settings(self) -> FeatureSettings:
        return FeatureSettings(**vars(self))


@dataclass(frozen=True)
class Target:
    """Where calls go: to a running server, or to one embedded for the length of the command."""

    server: Annotated[
        str | None, Option(metavar="HOST:PORT[,...]", envvar="TILELOOM_SERVER", help="Call this running server.")
    ] = None
    connections: Annotated[int, Option(min=1, help="Connections to the server; several reach all its workers.")] = 1
    device: Device = "auto"
    precision: PrecisionOption = None
    token_file: TokenFile = None
    ca: Annotated[Path | None, Option(metavar="FILE", help="The authority that signed the server's certificate.")] = (
        None
    )
    cert: Annotated[Path | None, Option(metavar="FILE", help="A client certificate, for mutual TLS.")] = None
    key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None

    @contextmanager
    def connect(self, folder: str | Path | None) -> Iterator["Client"]:
        from tileloom.client import Client
        from tileloom.core.heap import reuse_buffers

        reuse_buffers()
        if self.server and (self.precision or self.device != "auto"):
            raise InvalidSettings("a running server has its own --device and --precision")
        if self.server:
            token = read_token(self.token_file)
            with Client(
                self.server, connections=self.connections, token=token, ca=self.ca, cert=self.cert, key=self.key
            ) as client:
                yield client
        else:
            with extras.server().embedded(folder, self.device, self.precision) as address, Client(address) as client:
                yield client

    @contextmanager
    def open_model(self, model: str) -> Iterator[tuple["Client", "ModelInfo"]]:
        if not self.server and not (Path(model) / "model.toml").is_file():
            raise NotFound(
                f"{model} is not a model folder; make one with `tileloom convert`, or name a served model with --server"
            )
        with self.connect(model) as client:
            served = {info.name: info for info in client.models()}
            info = served.get(model) if self.server else next(iter(served.values()))
            if info is None:
                raise NotFound(f"{self.server} has no model {model!r}; it has {listing(served) or 'none'}")
            say(f"{info.name} runs on {info.device}")
            yield client, info
