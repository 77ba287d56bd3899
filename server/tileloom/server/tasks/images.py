"""Whole images through a model: the path that Classify and ExtractFeatures share."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.runtime.session import Features, Route, Session
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.memory import working
from tileloom.wire.errors import ModelFailure, TileloomError, attempt

Item = ImageData | LazyImage | TileloomError
"""An image, or why it could not be had."""
Outcome = Array | TileloomError
_Opened = LazyImage | TileloomError

T = TypeVar("T")
R = TypeVar("R")

_LEAST_CHUNK, _MOST_CHUNK = 8, 64
_THUMBNAIL_PIXELS = 96 * 96
_THUMBNAIL_BYTES = 16 * _THUMBNAIL_PIXELS
_GATHERED_VALUES = 3 * 512 * 512
"""A larger image would hold up the calls that it is gathered with."""
_LIGHT_IMAGES = 16
"""So many thumbnails hold the event loop for a millisecond or two."""
_LIGHT_BYTES = 2**22
_JPEG_OR_PNG = (b"\xff\xd8", b"\x89PNG")
_BYTES_A_VALUE = 12
"""At worst an input is held as float32 three times: preprocessed, in its chunk, and in its batch."""


def chunks_in_work(engine: Engine) -> int:
    """One for each core to decode, and one on the device."""
    return engine.cores + 1


async def gather_if_small(
    engine: Engine, key: Hashable, images: Sequence[Item], work: Callable[[Sequence[Item]], Awaitable[list[R]]]
) -> list[R]:
    """The work's results for a live call. One small image joins those of other calls that have the same key."""
    if len(images) == 1 and _is_small(images[0]):
        images = [image := attempt(partial(_open_one, engine.limits), images[0])]
        if isinstance(image, LazyImage) and math.prod(image.size) * image.channels <= _GATHERED_VALUES:
            return [await engine.gatherer.run(key, image, work)]
    return await work(images)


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
    small = all(map(_is_small, images))
    opened, needs = await _open(engine, model, images, small)
    thumbnails = small and max(needs, default=0) <= _THUMBNAIL_BYTES and math.prod(model.size) <= _THUMBNAIL_PIXELS
    route = Route(True, features)

    def cost(chunk: int, workers: int) -> int:
        rows = min(len(images), workers * chunk)
        inputs = rows * math.prod(shape) * _BYTES_A_VALUE
        return extra_bytes + sum(needs[:workers]) + inputs + session.run_bytes(shape, rows)

    async def run_chunk(chunk: list[_Opened]) -> list[Outcome]:
        errors, pixels = await _prepare(engine, model, chunk, thumbnails)
        if pixels is None:
            return [error for error in errors if error]
        try:
            if len(pixels) >= _LEAST_CHUNK and engine.cores > 1 and session.is_tiny(shape):
                running = engine.batcher.submit_to_core(session, lambda run: run(pixels), len(pixels), caller, route)
            else:
                running = engine.batcher.submit(session, pixels, caller, route)
            outputs = iter(await running)
        except ModelFailure as failure:
            return [error or failure for error in errors]
        return [error or next(outputs) for error in errors]

    size, workers = len(images), 1
    if len(images) > (_LIGHT_IMAGES if thumbnails else _LEAST_CHUNK):
        # A live call is spread over the cores. An evaluation has several messages in work, which does that already.
        batch = session.batch_sizes(shape)[-1]
        size = min(max(_LEAST_CHUNK, batch // engine.cores if caller.live else 2 * batch), _MOST_CHUNK)
        workers = min(math.ceil(len(images) / size), chunks_in_work(engine))
    while size * workers > 1 and cost(size, workers) > engine.limits.memory // 2:
        size, workers = (size, workers - 1) if workers > 1 else (size // 2, 1)
    async with working(engine, cost(size, workers)):
        return await (run_chunk(opened) if len(opened) <= size else _run_chunks(run_chunk, opened, size, workers))


async def _run_chunks(
    run: Callable[[list[_Opened]], Awaitable[list[Outcome]]], images: list[_Opened], size: int, workers: int
) -> list[Outcome]:
    """So many chunks at a time. The list is emptied, since an image holds its decoded file."""
    chunks, outcomes = deque(enumerate(images[at : at + size] for at in range(0, len(images), size))), {}
    images.clear()

    async def work() -> None:
        while chunks:
            place, chunk = chunks.popleft()
            outcomes[place] = await run(chunk)
            await asyncio.sleep(0)  # All of a light chunk may have run on the event loop.

    tasks = [asyncio.ensure_future(work()) for _ in range(workers)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return [outcome for place in sorted(outcomes) for outcome in outcomes[place]]


def _is_small(image: Item) -> bool:
    """Whether its header is sure to be read quickly."""
    if isinstance(image, bytes):
        return len(image) <= 3 * _THUMBNAIL_PIXELS and image.startswith(_JPEG_OR_PNG)
    return not isinstance(image, tuple)


async def _each(engine: Engine, light: bool, function: Callable[[T], R], items: list[Any]) -> list[R | TileloomError]:
    """Each item's result or error. The list is emptied as it goes, since an image holds its decoded file.

    Light work stays on the event loop. On a thread it would lose more in handing the GIL over than it gains.
    """

    def take(count: int) -> list[R | TileloomError]:
        return [attempt(function, items.pop(0)) for _ in range(min(count, len(items)))]

    if not light or len(items) <= _LIGHT_IMAGES:
        return await engine.compute(not light, take, len(items))
    results = []
    while items:
        results += await engine.run_on_loop(take, _LIGHT_IMAGES)
    return results


def _open_one(limits: Limits, image: ImageData | LazyImage) -> LazyImage:
    return image if isinstance(image, LazyImage) else LazyImage(image, limits)


async def _open(engine: Engine, model: Model, images: Sequence[Item], small: bool) -> tuple[list[_Opened], list[int]]:
    """Read the headers, and refuse what is past the limits. Also gives the bytes that decoding takes, most first."""
    limits, needs, by_header = engine.limits, [], dict[Hashable, int]()

    def open_image(data: ImageData | LazyImage) -> LazyImage:
        image = _open_one(limits, data)
        if (need := by_header.get(image.header)) is None:
            model.preprocess.output_size(image.size, limits, image.geometry)
            need = by_header[image.header] = model.preprocess.host_bytes(image)
        if need > limits.memory:
            raise limits.exceeded("memory", f"the image needs about {need:,} bytes of memory")
        needs.append(need)
        return image

    return await _each(engine, small, open_image, list(images)), sorted(needs, reverse=True)


async def _prepare(
    engine: Engine, model: Model, images: list[_Opened], thumbnails: bool
) -> tuple[list[TileloomError | None], Array | None]:
    """Each image's error, if any, and the pixels of the others. The list is emptied."""
    seconds = 0.0

    def read(image: LazyImage) -> Array:
        nonlocal seconds
        started = time.perf_counter()
        pixels = model.preprocess.read_before_affine(image)
        seconds += time.perf_counter() - started
        return pixels

    prepared = await _each(engine, thumbnails, read, images)
    engine.metrics.stage_seconds(model.name, "decode").observe(seconds)
    good = [image for image in prepared if not isinstance(image, TileloomError)]
    errors = [image if isinstance(image, TileloomError) else None for image in prepared]
    if not good:
        return errors, None
    return errors, await engine.compute(len(good) * good[0].nbytes > _LIGHT_BYTES, np.array, good)
