"""Whole images through a model: the path that Classify and ExtractFeatures share."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from tileloom.core.io.decode import LazyImage
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.runtime.session import Features, Route, Session
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.memory import working
from tileloom.wire.errors import ModelFailure, TileloomError, attempt

Item = ImageData | TileloomError
"""An image, or why it could not be had."""
Outcome = Array | TileloomError
_Opened = LazyImage | TileloomError

_LEAST_CHUNK, _MOST_CHUNK = 8, 64
_THUMBNAIL_PIXELS = 96 * 96
_BYTES_A_VALUE = 12
"""At worst an input is held as float32 three times: preprocessed, in its chunk, and in its batch."""


async def run_images(
    engine: Engine,
    model: Model,
    session: Session,
    images: Sequence[Item],
    caller: Caller,
    extra_bytes: int,
    features: Features | None = None,
) -> list[Outcome]:
    """Each image's raw output or its features, or its error. Only a few chunks are decoded at any time."""
    shape = (*model.size, model.manifest.input.channels)
    # A lone thumbnail is decoded in less time than it takes to hand it to a thread and back.
    inline = len(images) == 1 and _is_small(images[0])
    opened = _open(engine, model, images) if inline else await engine.offload(_open, engine, model, images)
    sizes = sorted((image.decoding_bytes, image.size) for image in opened if isinstance(image, LazyImage))
    thumbnails = math.prod(model.size) <= _THUMBNAIL_PIXELS and all(
        math.prod(s) <= _THUMBNAIL_PIXELS for _, s in sizes[-1:]
    )
    # A live call is spread over the cores. An evaluation has several messages in work, which does that already.
    batch = session.batch_sizes(shape)[-1]
    size = min(max(_LEAST_CHUNK, batch // engine.cores if caller.live else 2 * batch), _MOST_CHUNK)
    chunks = deque((start, opened[start : start + size]) for start in range(0, len(opened), size))
    del opened  # An image holds its decoded file, so each is let go as it is read.
    workers, outcomes = min(len(chunks), engine.cores + 1), {}
    in_flight = min(len(images), workers * size)
    cost = (
        extra_bytes + sum(decoding for decoding, _ in sizes[-workers:]) + in_flight * math.prod(shape) * _BYTES_A_VALUE
    )

    async def run_chunk(chunk: list[_Opened]) -> list[Outcome]:
        prepare = partial(_prepare, engine, model, chunk, thumbnails)
        errors, pixels = prepare() if inline and thumbnails else await engine.offload(prepare)
        if pixels is None:
            return [error for error in errors if error]
        try:
            outputs = iter(await engine.batcher.submit(session, pixels, caller, Route(True, features)))
        except ModelFailure as failure:
            return [error or failure for error in errors]
        return [error or next(outputs) for error in errors]

    async def work() -> None:
        while chunks:
            start, chunk = chunks.popleft()
            outcomes[start] = await run_chunk(chunk)

    async with working(engine, cost + session.run_bytes(shape, in_flight)):
        others = [asyncio.ensure_future(work()) for _ in range(workers - 1)]
        try:
            await (asyncio.gather(work(), *others) if others else work())
        finally:
            chunks.clear()
            for worker in others:
                worker.cancel()
    return [outcome for start in sorted(outcomes) for outcome in outcomes[start]]


def _is_small(image: Item) -> bool:
    """Whether its header is sure to be read quickly."""
    return len(image) <= 3 * _THUMBNAIL_PIXELS if isinstance(image, bytes) else not isinstance(image, tuple)


def _open(engine: Engine, model: Model, images: Sequence[Item]) -> list[_Opened]:
    """Read the headers, and refuse what is past the limits."""

    def open_image(data: ImageData) -> LazyImage:
        image = LazyImage(data, engine.limits)
        model.preprocess.output_size(image.size, engine.limits, image.geometry)
        return image

    return [attempt(open_image, image) for image in images]


def _prepare(
    engine: Engine, model: Model, images: list[_Opened], thumbnails: bool
) -> tuple[list[TileloomError | None], Array | None]:
    """Each image's error, if any, and the pixels of the others. The list is emptied."""
    started = time.perf_counter()
    # Threads that decode thumbnails side by side lose more in handing the GIL over than they gain.
    with engine.thumbnail_turn if thumbnails and len(images) > 1 else nullcontext():
        prepared = [attempt(model.preprocess.read_before_affine, images.pop(0)) for _ in range(len(images))]
    good = [image for image in prepared if not isinstance(image, TileloomError)]
    errors = [image if isinstance(image, TileloomError) else None for image in prepared]
    pixels = np.array(good) if good else None
    engine.metrics.stage_seconds(model.name, "decode").observe(time.perf_counter() - started)
    return errors, pixels
