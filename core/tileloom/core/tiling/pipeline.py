"""Several threads at work on one image's blocks, with the result that one thread would give."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tileloom.core.tiling.blocks import Block
from tileloom.core.tiling.canvas import Canvas
from tileloom.core.tiling.tiler import Tiler
from tileloom.core.types import Array


@dataclass(eq=False)
class Work:
    """A block, from when it is begun until it is merged."""

    block: Block
    tile_indices: Array | None = None
    values: Any = None
    """Its tiles, which the caller replaces by the network's results, and last its sums. None if it is skipped."""
    folded: bool = False


class Pipeline:
    """Blocks are merged in the order in which they were begun, so the result does not depend on any timing."""

    def __init__(self, tiler: Tiler, canvas: Canvas, region: Array | None) -> None:
        """Tiles that miss the bool region are skipped."""
        self._tiler, self._canvas, self._region = tiler, canvas, region
        self._unmerged: deque[Work] = deque()
        self._merging = threading.Lock()

    def begin(self) -> Iterator[Work]:
        """Every block. Any thread may then `cut` it, run the network on it, and `fold` it."""
        for block in self._tiler.blocks():
            self._unmerged.append(work := Work(block))
            yield work

    def cut(self, work: Work) -> bool:
        """Whether it has tiles to run."""
        work.tile_indices = indices = work.block.tile_indices(self._region)
        if indices is None or len(indices):
            work.values = self._tiler.cut(work.block, indices)
        return work.values is not None

    def fold(self, work: Work) -> None:
        if work.values is not None:
            work.values = self._tiler.fold(work.block, work.tile_indices, work.values)
        work.folded = True

    def merge_oldest(self) -> None:
        """It must have been folded. Only one thread may merge at a time."""
        oldest = self._unmerged[0]
        for box, values in self._tiler.merge(oldest.block, oldest.values):
            self._canvas.draw(box, values)
        self._unmerged.popleft().values = None

    def merge_folded(self) -> None:
        """Merge every block whose turn has come, unless another thread is at that already."""
        # The test is repeated after the lock is free, since a thread that folded meanwhile has passed by.
        while self._has_turn() and self._merging.acquire(blocking=False):
            if self._has_turn():
                self.merge_oldest()  # If this fails the lock stays taken, so nothing more is merged.
            self._merging.release()

    def _has_turn(self) -> bool:
        try:
            return self._unmerged[0].folded
        except IndexError:
            return False
