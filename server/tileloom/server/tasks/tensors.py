"""A ready input tensor through a model, with no preprocessing, tiling or activation."""

import math

from tileloom.core.model.tensors import check_finite
from tileloom.core.types import Array
from tileloom.server.runtime.device import concatenate
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.memory import reply_bytes, working

_GATHERED_BYTES = 2**18


async def run_tensor(engine: Engine, model: Model, batch: Array) -> Array:
    async def run_together(inputs: list[Array]) -> list[Array]:
        return list((await _run(engine, model, concatenate(inputs)))[:, None])

    if len(batch) == 1 and batch.nbytes <= _GATHERED_BYTES:
        return await engine.gatherer.run((model, batch.shape), batch, run_together)
    return await _run(engine, model, batch)


async def _run(engine: Engine, model: Model, batch: Array) -> Array:
    size = model.sample_output.nbytes * batch.size // (math.prod(model.size) * model.manifest.input.channels)
    cost = reply_bytes(size, "send a smaller batch") + model.session.run_bytes(batch.shape[1:], len(batch))
    async with working(engine, cost):
        output: Array = await engine.batcher.submit(model.session, batch, Caller())
    check_finite(output)
    return output
