"""How a segmentation is cut into blocks on this server, and how much memory that takes."""

import math
from dataclasses import dataclass

from tileloom.core.model.tensors import input_shape
from tileloom.core.tiling.grid import TileGrid
from tileloom.core.tiling.tiler import Network, tile_values, working_values
from tileloom.server.runtime.session import Session

_MOST_BLOCKS_IN_FLIGHT = 8
"""Where blocks take turns on the whole device. More would only wait."""
_LEAST_BLOCKS_A_CORE = 4
"""With fewer, cores that each run their own blocks would too often wait for the last."""
_PLENTY_OF_TILES = 32
"""Past so many, a block takes only half of the cache, since more tiles add more memory than speed."""
_BATCHES_OF_MEMORY = 24
"""The blocks in work take at most as much memory as so many full batches."""


@dataclass(frozen=True)
class Sizing:
    session: Session
    network: Network
    grids: list[TileGrid]
    cores: int

    @property
    def _tile_shape(self) -> tuple[int, ...]:
        return input_shape(self.network.input, self.grids[0].input_tile[-self.network.input.axes :])

    @property
    def _tile_bytes(self) -> int:
        return 4 * tile_values(self.grids[0], self.network)

    @property
    def _tiles(self) -> int:
        return sum(grid.count for grid in self.grids)

    @property
    def is_long(self) -> bool:
        """Whether the image takes more than one batch."""
        return self._tiles > self.block_tiles

    @property
    def block_tiles(self) -> int:
        """A batch, unless on a CPU the blending of so many tiles would not stay in the cache."""
        device, batch = self.session.devices[0], self.session.batch_sizes(self._tile_shape)[-1]
        if device.pads_batches or self.network.input.batch:
            return batch
        fitting = max(device.batch_bytes // self._tile_bytes, 1)
        return min(batch, fitting, max(fitting // 2, _PLENTY_OF_TILES))

    def lanes(self, in_flight: int) -> int:
        """How many blocks the network runs at once: one on each core, or one on the whole device."""
        many = self._tiles >= _LEAST_BLOCKS_A_CORE * self.cores * self.block_tiles
        return self.cores if many and in_flight > self.cores and self.session.suits_one_core(self._tile_shape) else 1

    def in_flight(self, most_bytes: float) -> int:
        """How many blocks to have in work, as far as memory allows: enough that no core waits for its next."""
        fitting = _BATCHES_OF_MEMORY * self.session.devices[0].batch_bytes // (self.block_tiles * self._tile_bytes)
        in_turns = max(min(self.cores + 1, _MOST_BLOCKS_IN_FLIGHT, fitting), 1)
        counts = [2 * self.cores, in_turns] if self.lanes(self.cores + 1) > 1 else [in_turns]
        return next((count for count in counts if self.host_bytes(count) <= most_bytes), 1)

    def host_bytes(self, in_flight: int) -> int:
        """About how much of the host's memory the network and the blending take. A GPU does both in its own."""
        if self.session.devices[0].gpu is not None:
            return 0
        tiles = min(self.block_tiles, self.grids[0].count)
        blending = 4 * working_values(self.grids, tiles, in_flight, self.network)
        return blending + self.lanes(in_flight) * self.session.run_bytes(self._tile_shape, tiles)

    @property
    def tile_scores(self) -> int:
        return math.prod(self.grids[0].tile) * self.network.outputs.kept
