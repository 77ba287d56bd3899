"""Taking an image's blocks through the network, a few at a time."""

import asyncio
import itertools
from collections import deque
from dataclasses import dataclass
from typing import Any

from tileloom.core.model.tensors import check_maps
from tileloom.core.tiling.pipeline import Pipeline, Work
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller, Network
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.sizing import Sizing


@dataclass(frozen=True)
class BlockRunner:
    engine: Engine
    model: Model
    caller: Caller
    pipeline: Pipeline

    async def run(self, sizing: Sizing, in_flight: int) -> int:
        """Draw the whole canvas. Returns the number of tiles that were run."""
        side_by_side, full = sizing.lanes(in_flight) > 1, sizing.is_long

        def start(work: Work) -> asyncio.Future[int]:
            return self._on_one_core(work) if side_by_side else asyncio.create_task(self._in_stages(work, full))

        waiting, running, tiles = self.pipeline.begin(), deque[asyncio.Future[int]](), 0
        try:
            while True:
                running.extend(map(start, itertools.islice(waiting, in_flight - len(running))))
                if not running:
                    return tiles
                tiles += await running.popleft()
                if not side_by_side:
                    await self.engine.offload(self.pipeline.merge_oldest)
        finally:
            for task in running:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Or asyncio would log a failure that nobody looked at.

    async def _in_stages(self, work: Work, full: bool) -> int:
        """Host threads cut and fold, while the whole device runs another block's tiles."""
        engine, session, tiles = self.engine, self.model.session, 0
        if await engine.offload(self.pipeline.cut, work):
            tiles = self._take_results(work, await engine.batcher.submit(session, work.values, self.caller, full=full))
        await engine.offload(self.pipeline.fold, work)
        return tiles

    def _on_one_core(self, work: Work) -> asyncio.Future[int]:
        def every_step(network: Network) -> int:
            tiles = self._take_results(work, network(work.values)) if self.pipeline.cut(work) else 0
            self.pipeline.fold(work)
            self.pipeline.merge_folded()
            return tiles

        return self.engine.batcher.submit_to_core(self.model.session, every_step, work.block.count, self.caller)

    def _take_results(self, work: Work, results: Any) -> int:
        manifest, work.values = self.model.manifest, results
        check_maps(results.shape[1:], manifest.output, work.block.grid.input_tile[-manifest.input.axes :])
        self.engine.metrics.tiles(self.model.name).inc(len(results))
        return len(results)
