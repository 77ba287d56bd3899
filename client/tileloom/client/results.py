"""What calls return."""

import io
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import PngImagePlugin

from tileloom.client.report.result import Report as Report
from tileloom.wire.settings import Task, Tiling


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: str
    task: Task
    labels: tuple[str, ...]
    labelled: bool
    """False if the labels are only the class numbers."""
    input_shape: tuple[int, ...]
    """Height, width and channels; 0 stands for any size."""
    preprocess: tuple[str, ...]
    device: str
    precision: str
    tiling: Tiling | None
    usual_tile: tuple[int, ...]
    takes_whole: bool
    layers: dict[str, tuple[int, ...]]
    feature_layer: str | None


@dataclass(frozen=True, eq=False)
class Segmentation:
    model: str
    version: str
    labels: tuple[str, ...]
    tiles: int
    png: bytes = field(repr=False)
    """The mask as a palette PNG."""
    probabilities: NDArray[np.float32] | None = field(repr=False)
    """(H, W, classes), if they were asked for."""

    @cached_property
    def mask(self) -> NDArray[np.uint8]:
        """(H, W) class ids."""
        # Image.open would take a large mask for a decompression bomb.
        return np.array(PngImagePlugin.PngImageFile(io.BytesIO(self.png)))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.png)

    def _repr_png_(self) -> bytes:
        return self.png


@dataclass(frozen=True)
class Classification:
    model: str
    version: str
    label: str
    """The best chosen label, or "unknown" if none is chosen."""
    labels: tuple[str, ...]
    """Every chosen label: at most one, unless the model is multi-label."""
    score: float
    scores: dict[str, float]
    """The top k, best first."""


@dataclass(frozen=True, eq=False)
class Features:
    model: str
    version: str
    layer: str
    vector: NDArray[np.float32]
