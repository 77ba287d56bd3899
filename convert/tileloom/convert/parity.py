"""Checking that a converted graph gives what its source gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tileloom.convert.graph import Runner
from tileloom.core.io.source import Pixels
from tileloom.core.model.manifest import Input
from tileloom.core.model.tensors import to_input, with_batch_axis
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.transforms.resizing import resize
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

LARGE_INPUT = 2**22
"""Past so many pixels or voxels, one input may take gigabytes to run."""
_ARRANGING = ("axes", "bands", "crop", "orient", "pad", "resize", "spacing", "trim")


def noise_image(height: int, width: int, channels: int, cells: int) -> Array:
    """Seeded 8-bit blotches, so many to a side."""
    return resize(np.random.default_rng(cells).integers(0, 256, (cells, cells, channels), np.uint8), (height, width))


def make_probes(steps: Sequence[str], spec: Input, size: Sequence[int]) -> Array:
    """Four images, from blotches to fine noise and one of them dark, with the values that the steps give."""
    steps = [step.lower() for step in steps if not step.lower().startswith(_ARRANGING)]
    if any(step.startswith(("clip", "window")) for step in steps) and spec.dtype != "uint8":
        # 8-bit noise may lie outside the window, and a flat input magnifies rounding in normalisation layers.
        steps = ["zscore"]
    preprocess = Preprocessor(steps, spec.channels)
    styles = [(12, 1), (4, 1), (40, 6), (200, 1)][: 1 if math.prod(size) > LARGE_INPUT else None]
    images = [noise_image(math.prod(size[:-1]), size[-1], spec.channels, cells) // dim for cells, dim in styles]
    return to_input(np.stack([preprocess(Pixels(image)).reshape(*size, -1) for image in images]), spec)


def one_by_one(run: Callable[[Array], Array], inputs: Array) -> Array:
    return np.concatenate([with_batch_axis(run(single[None]), 1) for single in inputs])


@dataclass(frozen=True)
class Parity:
    """The source's output for each of some probes, run alone."""

    probes: Array
    expected: Array

    @classmethod
    def of(cls, reference: Callable[[Array], Array], probes: Array) -> "Parity":
        return cls(probes, one_by_one(reference, probes))

    def check(self, model: onnx.ModelProto, batch: int | None) -> float:
        """The largest difference from the source. A mismatch is an error."""
        found = Runner(model).run_alone(self.probes, batch)
        if found.shape != self.expected.shape:
            raise InvalidInput(
                f"the converted model gives the shape {found.shape}, and its source {self.expected.shape}"
            )
        difference, allowed = float(np.abs(found.astype(np.float64) - self.expected).max()), self.allowed(1e-3)
        if not difference <= allowed:
            raise InvalidInput(
                f"the converted model differs from its source by {difference:.3g}, where {allowed:.3g} is allowed"
            )
        return difference

    def allowed(self, share: float) -> float:
        """That share of the largest output, or 2% of it in float16."""
        half = np.float16 in (self.expected.dtype, self.probes.dtype)
        return (2e-2 if half else share) * float(np.abs(self.expected).max())
