"""One image on its way through a network, block by block: cut, run by the caller, folded, and merged."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.core.model import kernels as batch_kernels
from tileloom.core.model.kernels import RunKernel
from tileloom.core.model.manifest import Input
from tileloom.core.model.tensors import check_range, input_shape
from tileloom.core.tiling import kernels
from tileloom.core.tiling.blocks import Block, Box, Span, split_grid, sweep, sweep_order
from tileloom.core.tiling.grid import TileGrid
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.tiling.merger import TileMerger
from tileloom.core.tiling.resampling import Resampler
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.types import Array

_FOLDING_COPIES = 4
_MOST_PATTERNS = 8
_CHEAP_SIDE = 96
_CHUNK_VALUES = 2**23
"""Larger chunks, of many sizes, would leave large gaps in the device's arena."""


@dataclass(frozen=True)
class Network:
    """How a network takes its tiles, and what its results mean."""

    input: Input
    outputs: Outputs
    affine: tuple[Array, Array]
    """The scale and the offset, for each channel, that turn pixels into its input."""


def _chunk_borders(spans: Sequence[Span], axes: int, channels: int) -> list[int]:
    """Where the sums are cut along an axis: where blocks start and end, so that few chunks are only partly covered.

    Each chunk that a block falls on costs a run, so none is much shorter than a block, or in 2-D shorter than is cheap.
    """
    length, extent = spans[0].axis.length, spans[0].covered.stop - spans[0].covered.start
    least = max(extent // 4, min(2 * extent, _CHEAP_SIDE) if axes == 2 else 1)
    borders = [0]
    for edge in sorted(edge for span in spans for edge in (span.covered.start, span.covered.stop)):
        if borders[-1] + least <= edge <= length - least:
            borders.append(edge)
    most = (_CHUNK_VALUES / channels) ** (1 / axes)
    cuts: list[int] = []
    for start, stop in itertools.pairwise([*borders, length]):
        cuts += range(start, stop, math.ceil((stop - start) / math.ceil((stop - start) / most)))
    return [*cuts, length]


def tile_values(grid: TileGrid, network: Network) -> int:
    """About how many floats a tile takes while it is cut and folded."""
    return math.prod(grid.input_tile) * (_FOLDING_COPIES * (network.outputs.channels + 1) + network.input.channels)


def working_values(grids: Sequence[TileGrid], most_tiles: int, in_flight: int, network: Network) -> int:
    """About how many floats the device holds, apart from the network's own: the unfinished sums, and blocks in work."""
    shape, channels = tuple(axis.length for axis in grids[0].axes), network.outputs.kept + 1
    slowest = sweep_order(shape)[0]
    spans = split_grid(grids[0], most_tiles)[slowest]
    chunks = np.diff(_chunk_borders(spans, len(shape), channels)).tolist()
    depth = max(spans[0].covered.stop - spans[0].covered.start, *chunks)
    front: int = min(shape[slowest], depth * (1 + (len(grids) > 1))) * math.prod(shape) // shape[slowest]
    tiles = min(most_tiles * in_flight, sum(grid.count for grid in grids))
    return front * channels + tiles * tile_values(grids[0], network)


class Tiler:
    """Blocks may be cut and folded in any order and on any thread, but are merged in the order of `blocks`."""

    def __init__(
        self,
        run: RunKernel,
        network: Network,
        pixels: Array,
        grids: Sequence[TileGrid],
        most_tiles: int,
        inverse: Inverse | None = None,
    ) -> None:
        """The pixels are (*spatial, C). The merged values go back through the inverse's resampling."""
        self._run, self._network, self._pixels, self._grids = run, network, pixels, grids
        self._pixel_type = pixels.dtype.name
        self._spans = [split_grid(grid, most_tiles) for grid in grids]
        trailing = () if network.input.channels_last else (1,) * (pixels.ndim - 1)
        self._affine = [part.reshape(-1, *trailing) for part in network.affine]
        self._weight_sums: dict[tuple[bytes, ...], Any] = {}
        """By the pattern of a block. Most of an image's blocks have the same one."""
        boxes = [[[span.covered for span in spans] for spans in view] for view in self._spans]
        borders = [_chunk_borders(spans, pixels.ndim - 1, network.outputs.kept + 1) for spans in self._spans[0]]
        self._merger = TileMerger(run, borders, boxes)
        self._resampler = None
        if inverse and inverse.resamples:
            self._resampler = Resampler(run, self._merger.ranges, inverse, network.outputs.kept)
            for box in self._merger.untouched():
                list(self._resampler.add(box, None))

    def blocks(self) -> Iterator[Block]:
        return sweep(self._grids, self._spans)

    def cut(self, block: Block, tile_indices: Array | None) -> Any:
        """The network's input for these tiles of the block, or for all."""
        spec = self._network.input
        box, indices = zip(*(span.cutting for span in block.spans), strict=True)
        gathered = tuple(table is not None for table in indices)
        padded = any(span.overhangs for span in block.spans)
        shape = (block.count, *input_shape(spec, block.grid.input_tile[-spec.axes :]))
        reshaped = sum(gathered) != 1 or len(shape) != self._pixels.ndim + 1
        kernel = kernels.cut(
            self._pixel_type, spec.dtype, spec.channels_last, gathered, padded, block.grid.swapped, reshaped
        )
        tables = [table for table in indices if table is not None]
        pixels = np.ascontiguousarray(self._pixels[box])
        if gathered[0] and not spec.channels_last:
            tables[0] = tables[0][:, None] + np.arange(spec.channels)[:, None] * (len(pixels) + padded)
        (tiles,) = self._run(kernel, pixels, *self._affine, *tables, *[np.array(shape)] * reshaped)
        return tiles if tile_indices is None else self._run(batch_kernels.take(spec.dtype), tiles, tile_indices)[0]

    def fold(self, block: Block, tile_indices: Array | None, results: Any) -> Any:
        """The block's sums, from the network's results for what `cut` gave."""
        outputs, spans, dtype = self._network.outputs, block.spans, str(results.dtype)
        if outputs.kind != "logits":
            check_range(*map(float, self._run(kernels.value_range(dtype), results)))
        if tile_indices is not None:
            # A skipped tile lies outside the region, so any other tile's result may stand in for it.
            rows = np.minimum(tile_indices.searchsorted(np.arange(block.count)), len(tile_indices) - 1)
            (results,) = self._run(batch_kernels.take(dtype), results, rows)
        gathered = tuple(span.folding is not None for span in spans)
        tile = (*block.grid.tile, outputs.channels) if outputs.channels_last else (outputs.channels, *block.grid.tile)
        pattern, least = tuple(span.pattern for span in spans), block.grid.least_weight
        weight_sums = self._weight_sums.get(pattern)
        sums = self._run(
            kernels.fold(dtype, outputs, gathered, block.grid.swapped, bool(least), weight_sums is None),
            results,
            np.array([*(len(span.tiles) for span in spans if span.folding is not None), *tile]),
            np.array([outputs.kept, *(span.weights.size for span in spans)]),
            *([np.array(least, np.float32)] if least else []),
            *(span.weights.reshape(-1, *[1] * (len(spans) - axis)) for axis, span in enumerate(spans, 1)),
            *(span.folding for span in spans if span.folding is not None),
        )
        if weight_sums is None:
            if len(self._weight_sums) >= _MOST_PATTERNS:
                self._weight_sums.clear()
            # A copy, since one output of a run keeps the others alive.
            (weight_sums,) = self._run(batch_kernels.take("float32"), sums[1], np.zeros(1, np.int64))
            self._weight_sums[pattern] = weight_sums
        return [sums[0], weight_sums]

    def merge(self, block: Block, sums: Any | None) -> Iterator[tuple[Box, Any]]:
        """Add a block's sums, or None if it was skipped. Yields the weighted mean of each box that this finishes."""
        for box, finished in self._merger.add(block.covered, sums):
            mean = None if finished is None else self._run(kernels.weighted_mean(), *finished)[0]
            pieces = self._resampler.add(box, mean) if self._resampler else [(box, mean)]
            yield from (piece for piece in pieces if piece[1] is not None)
