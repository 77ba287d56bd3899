"""What calls return."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tileloom.client.report.result import Report as Report
from tileloom.client.segmentation import Segmentation as Segmentation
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
    """The two or three sides, and then the channels; 0 stands for any size."""
    preprocess: tuple[str, ...]
    device: str
    precision: str
    tiling: Tiling | None
    usual_tile: tuple[int, ...]
    takes_whole: bool
    layers: dict[str, tuple[int, ...]]
    feature_layer: str | None
    nodes_on_cpu: dict[str, int] = field(default_factory=dict)
    """On a GPU: how many nodes of each operator run on the CPU instead."""
    halo: int = 0
    """With `takes_whole`: the pixels of context that a result needs on each side."""
    period: int = 1
    """With `takes_whole`: a part of an image gives the whole's result if it starts at a multiple of this."""
    margin: int = 0
    """The pixels that a network without padding loses on each side of a tile."""
    mpp: float | None = None
    """The micrometres per pixel that it was trained at, if its manifest says."""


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
