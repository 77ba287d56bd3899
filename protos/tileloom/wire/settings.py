"""Settings that the client states and the server follows. None leaves the choice to the model."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from tileloom.wire.errors import InvalidSettings

Task = Literal["segment", "classify", "multilabel", "embed", "segment-multilabel"]
Blend = Literal["mean", "gaussian"]
Edge = Literal["shift", "pad"]
Tta = Literal["none", "flips", "d4"]
Preset = Literal["monai", "nnunet"]
Sides = int | tuple[int, ...]
"""Pixels along each spatial axis, or one number for them all."""
Tile = Sides | Literal["whole"]
Precision = Literal["fp32", "fp16"]
Pooling = Literal["flatten", "average", "max"]
Head = Literal["logistic", "mlp", "nearest", "eigenfaces", "fisherfaces"]
Stage = Literal["count", "merge"]
Scheme = Literal["kfold", "leave-one-out", "random"]
ExtraMetric = Literal["hd95", "assd", "surface_dice", "cldice"]

LARGEST_MESSAGE = 2**31 - 2**20
"""Protobuf's own bound, less room for the fields around the payload."""
UNKNOWN = "unknown"
"""The answer when no class is chosen."""

_LARGEST_COUNT = 2**31 - 1


def check_choice(name: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise InvalidSettings(f"{name} must be one of {', '.join(get_args(choices))}; got {value!r}")


def check_count(name: str, value: int | None, least: int = 1, most: int = _LARGEST_COUNT) -> None:
    if value is not None and not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most:,}"
        raise InvalidSettings(f"{name} must be {bound}; got {value}")


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InvalidSettings(f"the threshold is a probability, from 0 to 1; got {threshold}")


def parse_sides(text: str, most: int = 3) -> Sides:
    """From "N", "HxW" or "AxBxC"."""
    sides = text.lower().split("x")
    if len(sides) > most or not all(side.strip().isdecimal() and int(side) for side in sides):
        raise InvalidSettings(f"a size is N{', HxW or AxBxC' if most > 2 else ' or HxW'}, in pixels; got {text!r}")
    return tuple(map(int, sides)) if len(sides) > 1 else int(sides[0])


def parse_size(text: str) -> tuple[int, int]:
    """Height and width from "N" or "HxW"."""
    sides = parse_sides(text, 2)
    return (sides, sides) if isinstance(sides, int) else (sides[0], sides[1])


def parse_tile(text: str | None) -> Tile | None:
    return None if text is None else "whole" if text == "whole" else parse_sides(text)


@dataclass(frozen=True)
class Tiling:
    """How an image is cut into tiles. Sizes follow the axes of the model's tensor."""

    tile: Tile | None = None
    stride: Sides | None = None
    blend: Blend | None = None
    edge: Edge | None = None
    tta: Tta | None = None
    preset: Preset | None = None
    views: int | None = None

    def __post_init__(self) -> None:
        for name, sides in (("the tile", self.tile_sides), ("the stride", self.stride)):
            for side in sides if isinstance(sides, tuple | list) else [sides]:
                check_count(name, side)
        check_choice("blend", self.blend, Blend)
        check_choice("edge", self.edge, Edge)
        check_choice("tta", self.tta, Tta)
        check_count("views", self.views, most=8)
        check_choice("preset", self.preset, Preset)

    @property
    def tile_sides(self) -> Sides | None:
        if isinstance(self.tile, str):
            return None if self.tile == "whole" else parse_sides(self.tile)
        return self.tile


@dataclass(frozen=True)
class FeatureSettings:
    """Which layer to read, and how its values become a vector."""

    layer: str | None = None
    pooling: Pooling = "flatten"
    normalize: bool = False

    def __post_init__(self) -> None:
        check_choice("pooling", self.pooling, Pooling)


@dataclass(frozen=True)
class HeadSettings:
    """A small classifier on top of features. `hidden` and `epochs` are the MLP's."""

    head: Head
    hidden: int = 100
    epochs: int = 200

    def __post_init__(self) -> None:
        check_choice("the head", self.head or "", Head)
        check_count("hidden", self.hidden, most=4096)
        check_count("epochs", self.epochs, most=10_000)


@dataclass(frozen=True)
class CrossValidation:
    """How a head is fitted and tested. evaluate.proto describes each field."""

    head: HeadSettings
    scheme: Scheme = "kfold"
    folds: int = 10
    test_share: float = 0.2
    shuffle: bool = False

    def __post_init__(self) -> None:
        check_choice("the scheme", self.scheme, Scheme)
        check_count("folds", self.folds, 2 if self.scheme == "kfold" else 1)
        if not 0 < self.test_share < 1:
            raise InvalidSettings(f"the share to hold out must be between 0 and 1; got {self.test_share}")


def parse_metrics(texts: Iterable[str]) -> tuple[str, ...]:
    """From names, each of which may be several with commas between."""
    names = (name.strip().lower() for text in texts for name in text.split(","))
    return tuple(dict.fromkeys("surface_dice" if name == "nsd" else name for name in names if name))


def parse_target(text: str) -> tuple[str, float]:
    """The rate and its wanted value, from "precision=0.95"."""
    match = re.fullmatch(r"\s*(precision|recall|sensitivity|specificity)\s*>?=\s*(1(?:\.0*)?|0?\.\d+)\s*", text.lower())
    if not match:
        raise InvalidSettings(
            f"a target is precision, recall or specificity, with a value up to 1: precision=0.95; got {text!r}"
        )
    return match[1].replace("sensitivity", "recall"), float(match[2])


@dataclass(frozen=True)
class EvaluateSettings:
    """What to score and how. evaluate.proto describes each field."""

    model: str | None = None
    task: Task | None = None
    labels: tuple[str, ...] = ()
    tiling: Tiling = Tiling()
    threshold: float | None = None
    ignore: tuple[str, ...] = ()
    pictures: int = 0
    seed: int = 0
    top_k: int = 5
    features: FeatureSettings = FeatureSettings()
    cross_validation: CrossValidation | None = None
    stage: Stage | None = None
    label_map: str = ""
    metrics: tuple[str, ...] = ()
    tolerance: float | None = None
    targets: tuple[str, ...] = ()
    pairs: tuple[tuple[str, str, bool], ...] = ()
    states: bool = False
    min_size: int = 0
    largest: bool = False

    def __post_init__(self) -> None:
        check_choice("task", self.task, Task)
        check_threshold(self.threshold)
        check_count("pictures", self.pictures, 0, 100)
        check_count("the seed", self.seed, 0)
        check_count("the least size", self.min_size, 0)
        check_count("top-k", self.top_k)
        if len(set(self.labels)) < len(self.labels):
            raise InvalidSettings("two labels have the same name")
        for metric in self.metrics:
            check_choice("each of the metrics", metric, ExtraMetric)
        if self.tolerance is not None and "surface_dice" not in self.metrics:
            raise InvalidSettings("a tolerance applies to surface_dice; add that to the metrics")
        if not 0 <= self.surface_tolerance < math.inf:
            raise InvalidSettings(f"the tolerance is a distance of 0 or more; got {self.tolerance}")
        for target in self.targets:
            parse_target(target)

    @property
    def surface_tolerance(self) -> float:
        return 1.0 if self.tolerance is None else self.tolerance
