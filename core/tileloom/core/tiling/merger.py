"""Adding up boxes of values on a device, in memory that follows the front of the sweep and not the image."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tileloom.core.model.kernels import RunKernel
from tileloom.core.tiling import kernels
from tileloom.core.tiling.blocks import Box
from tileloom.core.types import Shape

Grid = Sequence[Sequence[slice]]
"""Ranges along each axis. Every combination of them is a box."""


class TileMerger:
    """An image's sums, held in chunks. A chunk exists from the first box that falls on it until the last."""

    def __init__(self, run: RunKernel, borders: Sequence[Sequence[int]], expected: Sequence[Grid]) -> None:
        """`borders` run from 0 to each axis's length. `expected` are the boxes that will be added, each once."""
        self._run, self._borders = run, borders
        self.ranges = [list(itertools.starmap(slice, itertools.pairwise(axis))) for axis in borders]
        """The chunks, along each axis."""
        self._sums: dict[Shape, list[Any]] = {}
        self._waiting = np.zeros([len(ranges) for ranges in self.ranges], np.int64)
        for grid in expected:
            self._waiting += reduce(np.multiply.outer, itertools.starmap(self._count_overlaps, enumerate(grid)))

    def _overlapped(self, axis: int, pixels: slice) -> range:
        borders = self._borders[axis]
        start, stop = max(pixels.start, 0), min(pixels.stop, borders[-1])
        return range(bisect_right(borders, start) - 1, bisect_left(borders, stop)) if start < stop else range(0)

    def _count_overlaps(self, axis: int, ranges: Sequence[slice]) -> Any:
        counts = np.zeros(len(self.ranges[axis]), np.int64)
        for pixels in ranges:
            chunks = self._overlapped(axis, pixels)
            counts[chunks.start : chunks.stop] += 1
        return counts

    def untouched(self) -> Iterator[Box]:
        """The chunks that no box will fall on, if none has been added yet."""
        for index in np.argwhere(self._waiting == 0).tolist():
            yield self._box(index)

    def _box(self, index: Sequence[int]) -> Box:
        return tuple(ranges[place] for ranges, place in zip(self.ranges, index, strict=True))

    def add(self, box: Box, parts: Sequence[Any] | None) -> Iterator[tuple[Box, list[Any] | None]]:
        """Add arrays of (channels, *box), or None for a box that was skipped. Yields the chunks that this finishes.

        Floats are summed in the order of the calls, so the same order gives the same bits.
        """
        for index in itertools.product(*itertools.starmap(self._overlapped, enumerate(box))):
            chunk = self._box(index)
            if parts is not None:
                before = [have.start - want.start for have, want in zip(box, chunk, strict=True)]
                after = [want.stop - have.stop for have, want in zip(box, chunk, strict=True)]
                earlier = self._sums.pop(index, [])
                pads = np.array([0, *before, 0, *after])
                self._sums[index] = self._run(kernels.place(len(parts), bool(earlier)), *parts, pads, *earlier)
            self._waiting[index] -= 1
            if not self._waiting[index]:
                yield chunk, self._sums.pop(index, None)
