"""Checking that a converted graph gives what its source gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from tileloom.convert.graph import Runner
from tileloom.core.io.decode import Pixels
from tileloom.core.model.manifest import Input
from tileloom.core.model.tensors import to_input, with_batch_axis
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.transforms.steps import resize
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput


def make_probes(preprocess: Preprocessor, spec: Input, size: Size) -> Array:
    """Four seeded pictures, from blotches to fine noise, as the model would be given them."""
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 256, (cells, cells, spec.channels), np.uint8) for cells in (4, 12, 40, 200)]
    large = (2 * max(size),) * 2  # Leaves room for a crop.
    pictures = [resize(preprocess(Pixels(resize(pixels, large))), size) for pixels in noise]
    return to_input(np.stack(pictures), spec)


def _one_then_the_rest(run: Callable[[Array], Array], probes: Array) -> Array:
    return np.concatenate([with_batch_axis(run(part), len(part)) for part in (probes[:1], probes[1:])])


@dataclass(frozen=True)
class Parity:
    """The source's outputs for some probes, run as a batch of one and a batch of the rest."""

    probes: Array
    expected: Array

    @classmethod
    def of(cls, reference: Callable[[Array], Array], probes: Array) -> "Parity":
        return cls(probes, _one_then_the_rest(reference, probes))

    def check(self, model: onnx.ModelProto, batch: int | None) -> float:
        """The largest difference from the source. A mismatch is an error."""
        runner, name = Runner(model), model.graph.input[0].name
        if batch:
            found = runner.run_fixed(name, self.probes, batch)
        else:
            found = _one_then_the_rest(lambda part: runner.run({name: part})[0], self.probes)
        if found.shape != self.expected.shape:
            raise InvalidInput(
                f"the converted model gives the shape {found.shape}, and its source {self.expected.shape}"
            )
        difference = float(np.abs(found.astype(np.float64) - self.expected).max())
        half = np.float16 in (found.dtype, self.probes.dtype)
        allowed = (2e-2 if half else 1e-3) * float(np.abs(self.expected).max())
        if not difference <= allowed:
            raise InvalidInput(
                f"the converted model differs from its source by {difference:.3g}, where {allowed:.3g} is allowed"
            )
        return difference
