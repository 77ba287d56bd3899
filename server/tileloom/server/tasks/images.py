"""Whole images through a model: the path that Classify and ExtractFeatures share."""

import asyncio
import math
import time
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from tileloom.core.io.decode import DECODING_BYTES, LazyImage
from tileloom.core.model.tensors import to_input
from tileloom.core.types import Array, ImageData, Size
from tileloom.server.runtime.model import Model
from tileloom.server.runtime.session import Session
from tileloom.server.scheduling.admission import retry_overloaded
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import ModelFailure, TileloomError, attempt

Item = ImageData | TileloomError
"""An image, or why it could not be had."""
Outcome = Array | TileloomError

_LEAST_CHUNK, _MOST_CHUNK = 8, 64
_LIGHT_VALUES = 3 * 96 * 96
_BYTES_A_VALUE = 12
"""An input is held as float32 three times: preprocessed, in its chunk, and in its batch."""


async def run_images(
    engine: Engine, model: Model, session: Session, images: Sequence[Item], caller: Caller
) -> list[Outcome]:
    """Each image's raw output, or its error. Only a few chunks are decoded at any time."""
    batch = session.batch_sizes((*model.size, model.manifest.input.channels))[-1]
    # A live call is spread over the cores. An evaluation has several messages in work, which does that already.
    chunk = max(_LEAST_CHUNK, batch // engine.cores if caller.live else min(2 * batch, _MOST_CHUNK))

    def run(part: Sequence[Item]) -> Awaitable[list[Outcome]]:
        work = partial(_run_chunk, engine, model, session, part, caller)
        return work() if caller.live else retry_overloaded(work)

    if len(images) <= chunk:
        return await run(images)
    outcomes: dict[int, list[Outcome]] = {}
    starts = iter(range(0, len(images), chunk))

    async def work() -> None:
        for start in starts:
            outcomes[start] = await run(images[start : start + chunk])

    workers = [asyncio.ensure_future(work()) for _ in range(engine.cores + 1)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [outcome for start in sorted(outcomes) for outcome in outcomes[start]]


async def _run_chunk(
    engine: Engine, model: Model, session: Session, images: Sequence[Item], caller: Caller
) -> list[Outcome]:
    values = math.prod(model.size) * model.manifest.input.channels
    with engine.memory.hold(len(images) * values * _BYTES_A_VALUE):
        light = _open_if_light(engine, images) if values <= _LIGHT_VALUES else None
        errors, inputs = (
            _prepare(engine, model, [light]) if light else await engine.offload(_prepare, engine, model, images)
        )
        if inputs is None:
            return [error for error in errors if error]
        try:
            outputs = iter(await engine.batcher.submit(session, inputs, caller))
        except ModelFailure as failure:
            return [error or failure for error in errors]
    return [error or next(outputs) for error in errors]


def _open_if_light(engine: Engine, images: Sequence[Item]) -> LazyImage | None:
    """A lone thumbnail is decoded in less time than it takes to hand it to a thread and back."""
    data = images[0] if len(images) == 1 else None
    if (
        not isinstance(data, bytes | np.ndarray)
        or (len(data) if isinstance(data, bytes) else data.size) > _LIGHT_VALUES
    ):
        return None
    picture = _open(engine, data)
    return picture if isinstance(picture, LazyImage) and _is_light(picture.size) else None


def _open(engine: Engine, image: Item) -> LazyImage | TileloomError:
    return attempt(partial(LazyImage, limits=engine.limits), image)


def _is_light(size: Size) -> bool:
    return 3 * size[0] * size[1] <= _LIGHT_VALUES


def _prepare(
    engine: Engine, model: Model, images: Sequence[Item | LazyImage]
) -> tuple[list[TileloomError | None], Array | None]:
    """Each image's error, if any, and the input tensor of the others."""
    started = time.perf_counter()

    def preprocess(picture: LazyImage) -> Array:
        model.preprocess.output_size(picture.size, engine.limits)
        with engine.memory.hold(math.prod(picture.size) * DECODING_BYTES):
            return model.preprocess.read(picture)

    pictures = [image if isinstance(image, LazyImage) else _open(engine, image) for image in images]
    thumbnails = (
        len(images) > 1
        and _is_light(model.size)
        and all(_is_light(p.size) for p in pictures if isinstance(p, LazyImage))
    )
    # Threads that decode thumbnails side by side lose more in handing the GIL over than they gain.
    with engine.thumbnail_turn if thumbnails else nullcontext():
        # A picture holds its decoded file, so each is let go as it is read.
        prepared = [attempt(preprocess, pictures.pop(0)) for _ in images]
    good = [image for image in prepared if not isinstance(image, TileloomError)]
    errors = [image if isinstance(image, TileloomError) else None for image in prepared]
    inputs = to_input(np.array(good), model.manifest.input) if good else None
    engine.metrics.stage_seconds(model.name, "decode").observe(time.perf_counter() - started)
    return errors, inputs
