"""model.toml: everything about a model that its graph does not say. docs/models.md describes each key."""

import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tileloom.core.io.render import MOST_CLASSES
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.wire.errors import InvalidInput, InvalidSettings
from tileloom.wire.settings import Blend, Edge, Precision, Task, Tta

FORMAT = 2
"""The format that is written. Format 1 has the same keys, and guesses more about the scale of pixels."""
InputLayout = Literal["NCHW", "NHWC", "NHW", "flat", "NCDHW", "NDHWC"]
OutputLayout = Literal["NCHW", "NHWC", "NCP", "NPC", "NC", "NCDHW", "NDHWC"]
OutputKind = Literal["logits", "probabilities", "scores", "similarities", "features"]
Sides = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=3)]
Stride = PositiveInt | Sides


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Input(Table):
    name: str
    layout: InputLayout
    dtype: Literal["float32", "float16", "float64", "uint8"] = "float32"
    channels: PositiveInt
    size: Sides | None = None
    batch: PositiveInt | None = None
    """The only batch size to run. It is 1 for a model whose answers depend on the rest of the batch."""

    @property
    def axes(self) -> int:
        """How many spatial axes the model takes."""
        return 3 if "D" in self.layout else 2

    @property
    def channels_last(self) -> bool:
        return not self.layout.startswith("NC")


class Output(Table):
    name: str
    layout: OutputLayout
    kind: OutputKind
    channels: PositiveInt
    margin: PositiveInt | None = None
    """The pixels that a network without padding loses on each side of a tile."""
    regions: tuple[PositiveInt, ...] | None = None
    """For nested regions, the class that each channel paints where its sigmoid passes 0.5. Later ones paint on top."""


class TilingDefaults(Table):
    tile: Sides | None = None
    whole: bool | None = None
    stride: Stride | None = None
    blend: Blend | None = None
    edge: Edge | None = None
    tta: Tta | None = None
    views: Annotated[int, Field(ge=1, le=8)] | None = None
    preset: Literal["monai", "nnunet"] | None = None
    mirror_axes: tuple[NonNegativeInt, ...] | None = None
    """The spatial axes that `tta = "flips"` mirrors, in the tensor's order. By default, all."""


class Whole(Table):
    """What `convert` proved about a segmentation network, or why it could not."""

    reach: NonNegativeInt | None = None
    """How many pixels a result can see to each side: the receptive field is twice this, plus one."""
    alignment: PositiveInt = 1
    refusal: str | None = None


class Runtime(Table):
    batch: PositiveInt | None = None
    precision: Precision | None = None
    channels_last: bool | None = None


class Layer(Table):
    tensor: str
    shape: tuple[PositiveInt, ...]
    """For one image, in the source model's axis order."""
    axes: tuple[NonNegativeInt, ...] | None = None
    """The transposition from the tensor to that order, batch axis included."""
    channel_axis: int = -1
    """Within `shape`."""


class Manifest(Table):
    format: Literal[1, 2] = 2
    task: Task
    labels: tuple[str, ...] = ()
    preprocess: tuple[str, ...]
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    feature_layer: str | None = None
    mpp: PositiveFloat | None = None
    """The micrometres per pixel that a model for slides was trained at."""
    quantized: bool | None = None
    """Whether the graph computes in int8, which is then the precision that reports record."""
    input: Input
    output: Output
    tiling: TilingDefaults = TilingDefaults()
    whole: Whole | None = None
    runtime: Runtime = Runtime()
    source: dict[str, str | int | float] = {}
    layers: dict[str, Layer] = {}

    @property
    def segments(self) -> bool:
        return self.task.startswith("segment")

    @property
    def multilabel(self) -> bool:
        """Whether each class has a sigmoid of its own, so that an image or a pixel may be in any number of them."""
        return self.task.endswith("multilabel")

    @property
    def classes(self) -> int:
        """One channel stands for the second of two classes, except in a multi-label model."""
        if self.output.regions:
            return max(self.output.regions) + 1
        return self.output.channels if self.multilabel or self.task == "embed" else max(2, self.output.channels)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.labels or (() if self.task == "embed" else tuple(map(str, range(self.classes))))

    @property
    def all_layers(self) -> dict[str, Layer]:
        """A model that takes whole images also offers its own output."""
        own = {"output": Layer(tensor=self.output.name, shape=(self.output.channels,))}
        return self.layers if self.segments else self.layers | own

    @property
    def default_layer(self) -> str:
        return self.feature_layer or "output"

    def preprocessor(self) -> Preprocessor:
        size = None if self.segments or not self.input.size else (self.input.size[0], self.input.size[1])
        return Preprocessor(self.preprocess, self.input.channels, size, self.input.axes, self.format)

    @model_validator(mode="after")
    def _check(self) -> Self:
        segments = self.segments
        self._check_geometry()
        if self.labels and len(self.labels) != self.classes:
            raise ValueError(f"there are {len(self.labels)} labels, but the model has {self.classes} classes")
        if len(set(self.labels)) < len(self.labels) or "" in self.labels:
            raise ValueError("every label needs a name of its own")
        if segments == (self.output.layout == "NC"):
            raise ValueError(f"the output layout {self.output.layout} does not suit the task {self.task}")
        if (self.task == "embed") != (self.output.kind == "features"):
            raise ValueError(f"an output of {self.output.kind} does not suit the task {self.task}")
        if not segments and not self.input.size:
            raise ValueError(f"input.size is required for the task {self.task}")
        if self.feature_layer and self.feature_layer not in self.layers:
            raise ValueError(f"feature_layer {self.feature_layer!r} is not one of the layers")
        if segments and self.classes > MOST_CLASSES:
            raise ValueError(f"a mask holds at most {MOST_CLASSES} classes; the model has {self.classes}")
        try:
            steps = {step.name for step in self.preprocessor().steps}
        except InvalidSettings as error:
            raise ValueError(str(error)) from None
        if segments and "crop" in steps:
            raise ValueError("`crop` would leave part of the mask without a result; use `resize`, or tiles")
        if "flatten" in steps and self.input.layout != "flat":
            raise ValueError(f"`flatten` is for a model with a flat input, and this one takes {self.input.layout}")
        if self.input.dtype == "uint8" and (
            lossy := steps & {"rescale", "normalize", "raw", "window", "percentile", "zscore"}
        ):
            raise ValueError(f"the model takes uint8 pixels, which cannot hold what `{min(lossy)}` gives")
        return self

    def _check_geometry(self) -> None:
        axes, tiling, output = self.input.axes, self.tiling, self.output
        if not self.segments and (axes == 3 or self.mpp or output.margin or output.regions):
            raise ValueError("only a segmentation model takes volumes, or has mpp, output.margin or output.regions")
        if (axes == 3) != ("D" in output.layout):
            raise ValueError(f"the output layout {output.layout} does not suit the input layout {self.input.layout}")
        for key, sides in {"input.size": self.input.size, "tiling.tile": tiling.tile}.items():
            if sides and len(sides) != axes:
                raise ValueError(f"{key} has {len(sides)} sides, but the model takes {axes} spatial axes")
        if any(axis >= axes for axis in tiling.mirror_axes or ()):
            raise ValueError(f"tiling.mirror_axes counts from 0, and the model takes {axes} spatial axes")
        if output.regions and (len(output.regions), output.kind, self.task) != (output.channels, "logits", "segment"):
            raise ValueError("output.regions needs the task segment, and a class for each channel of logits")


def build_manifest(fields: dict[str, Any]) -> Manifest:
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise InvalidSettings("; ".join(_explain(problem) for problem in error.errors())) from None


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}"
    return f"{key}: {problem['msg']}" if key else str(problem["msg"]).removeprefix("Value error, ")


def parse_manifest(data: bytes, name: str) -> Manifest:
    try:
        fields = tomllib.loads(data.decode("utf-8-sig"))
        if fields.get("format") not in (1, FORMAT):
            raise InvalidSettings(f"this tileloom reads format = 1 or {FORMAT}; got {fields.get('format')}")
        return build_manifest(fields)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, InvalidSettings) as error:
        raise InvalidInput(f"{name}/model.toml: {error}") from None


def dump_manifest(manifest: Manifest) -> bytes:
    import tomlkit

    fields = manifest.model_dump(mode="json", exclude_none=True)
    return tomlkit.dumps({key: value for key, value in fields.items() if value != {}}).encode()


def edit_manifest(data: bytes, tables: dict[str, dict[str, Any]]) -> bytes:
    """Set these tables' keys, or remove those given as None. The rest, comments included, stays as it is."""
    import tomlkit

    document = tomlkit.parse(data.decode("utf-8-sig"))
    for name, values in tables.items():
        table = document.setdefault(name, tomlkit.table())
        for key, value in values.items():
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value
        if not table:
            del document[name]
    return tomlkit.dumps(document).encode()
