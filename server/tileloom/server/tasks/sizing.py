"""How a segmentation is cut into blocks on this server, and how much memory that takes."""

import math
from dataclasses import dataclass

from tileloom.core.model.tensors import input_shape
from tileloom.core.tiling.grid import TileGrid
from tileloom.core.tiling.tiler import Network, tile_values, working_values
from tileloom.server.runtime.session import Session

_MOST_BLOCKS_IN_FLIGHT = 8
_BATCHES_OF_MEMORY = 24
"""The blocks in work take at most as much memory as so many full batches."""


@dataclass(frozen=True)
class Sizing:
    session: Session
    network: Network
    grids: list[TileGrid]

    @property
    def _tile_shape(self) -> tuple[int, ...]:
        return input_shape(self.network.input, self.grids[0].input_tile[-self.network.input.axes :])

    @property
    def _tile_bytes(self) -> int:
        return 4 * tile_values(self.grids[0], self.network)

    @property
    def tiles(self) -> int:
        return sum(grid.count for grid in self.grids)

    @property
    def block_tiles(self) -> int:
        """A batch, unless on a CPU the blending of so many tiles would not stay in the cache."""
        device, batch = self.session.devices[0], self.session.batch_sizes(self._tile_shape)[-1]
        if device.pads_batches or self.network.input.batch:
            return batch
        return min(batch, max(device.batch_bytes // self._tile_bytes, 1))

    def in_flight(self, cores: int, most_bytes: float) -> int:
        """How many blocks to have in work: one for the device and one for each core, as far as memory allows."""
        fitting = _BATCHES_OF_MEMORY * self.session.devices[0].batch_bytes // (self.block_tiles * self._tile_bytes)
        count = max(min(cores + 1, _MOST_BLOCKS_IN_FLIGHT, fitting), 1)
        return count if self.host_bytes(count) <= most_bytes else 1

    def host_bytes(self, in_flight: int) -> int:
        """About how much of the host's memory the network and the blending take. A GPU does both in its own."""
        if self.session.devices[0].gpu is not None:
            return 0
        tiles = min(self.block_tiles, self.grids[0].count)
        blending = 4 * working_values(self.grids, tiles, in_flight, self.network)
        return blending + self.session.run_bytes(self._tile_shape, tiles)

    @property
    def tile_scores(self) -> int:
        return math.prod(self.grids[0].tile) * self.network.outputs.kept
