"""The memory of a task's work, and of its reply."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tileloom.server.scheduling.admission import reserve
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import LimitExceeded
from tileloom.wire.settings import LARGEST_MESSAGE

_LARGE_SHARE = 1 / 8
_REPLY_COPIES = 3
"""A reply is held as an array, as a message, and serialised."""


def reply_bytes(size: int, cure: str) -> int:
    """The memory for a reply of so many bytes. Refuses one that no message can hold."""
    if size > LARGEST_MESSAGE:
        raise LimitExceeded(f"the reply would take {size:,} bytes, past protobuf's limit of 2 GiB; {cure}")
    return _REPLY_COPIES * size


@asynccontextmanager
async def working(engine: Engine, cost: int) -> AsyncIterator[None]:
    """Wait for so many bytes. After work that took a large share of the budget, make onnxruntime hand them back."""
    await reserve(cost)
    try:
        yield
    finally:
        for device in engine.devices if cost > _LARGE_SHARE * engine.limits.memory else ():
            engine.offload(device.release_memory)
