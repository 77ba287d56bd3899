"""Taking blended values back to the input's own grid, chunk by chunk, with one linear map for each axis."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tileloom.core.model.kernels import RunKernel
from tileloom.core.tiling import kernels
from tileloom.core.tiling.blocks import Box
from tileloom.core.tiling.merger import Grid, TileMerger
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.transforms.resampling import Weights, selection

_CHUNK_VALUES = 2**21


class Resampler:
    def __init__(self, run: RunKernel, chunks: Grid, inverse: Inverse, channels: int) -> None:
        """`chunks` are the boxes of old pixels that will be added, each once."""
        weights = [
            selection(np.arange(side), side) if (matrix := axis.weights()) is None else matrix
            for axis, side in zip(inverse.axes, inverse.size, strict=True)
        ]
        self._run, side = run, int((_CHUNK_VALUES / channels) ** (1 / len(weights)))
        self._pieces = [
            {old.start: _pieces(matrix[:, old], side) for old in olds}
            for matrix, olds in zip(weights, chunks, strict=True)
        ]
        expected = [[new for pieces in axis.values() for new, _ in pieces] for axis in self._pieces]
        borders = [[*range(0, matrix.shape[0], side), matrix.shape[0]] for matrix in weights]
        self._merger = TileMerger(run, borders, [expected])

    def add(self, box: Box, values: Any | None) -> Iterator[tuple[Box, Any | None]]:
        """As `TileMerger.add` with one part, but the chunks that it yields lie on the new grid."""
        for pieces in itertools.product(*(axis[old.start] for axis, old in zip(self._pieces, box, strict=True))):
            resampled = None
            if values is not None:
                matrices = [weights.T.toarray(order="C") for _, weights in pieces]
                resampled = self._run(kernels.resample(len(box)), values, *matrices)
            for chunk, parts in self._merger.add(tuple(new for new, _ in pieces), resampled):
                yield chunk, parts[0] if parts else None


def _pieces(weights: Weights, side: int) -> list[tuple[slice, Weights]]:
    """The new pixels that these weights reach, with their rows. They may be many, so they are cut as the chunks are."""
    rows = weights.nonzero()[0]
    if not len(rows):
        return []
    first, stop = int(rows.min()), int(rows.max()) + 1
    cuts = [slice(max(start, first), min(start + side, stop)) for start in range(first - first % side, stop, side)]
    return [(new, weights[new]) for new in cuts]
