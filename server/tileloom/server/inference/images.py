"""Whole images through a model: the path that Classify and ExtractFeatures share."""

import asyncio
from collections.abc import Sequence

import numpy as np

from tileloom.server.imaging.decode import Picture
from tileloom.server.imaging.files import Array, ImageData
from tileloom.server.inference.batcher import Caller
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.model import Model
from tileloom.server.inference.session import Session
from tileloom.server.models.tensors import to_input
from tileloom.wire.errors import ModelFailure, TileloomError, attempt

Item = ImageData | TileloomError
"""An image, or why it could not be had."""
Outcome = Array | TileloomError

_LEAST_CHUNK = 8


async def run_images(
    engine: Engine, model: Model, session: Session, images: Sequence[Item], caller: Caller
) -> list[Outcome]:
    """Each image's raw output, or its error. Only a few chunks are decoded at any time."""
    chunk = max(_LEAST_CHUNK, session.batch_sizes((*model.size, model.manifest.input.channels))[-1] // 4)
    if len(images) <= chunk:
        return await _run_chunk(engine, model, session, images, caller)
    outcomes: dict[int, list[Outcome]] = {}
    starts = iter(range(0, len(images), chunk))

    async def work() -> None:
        for start in starts:
            outcomes[start] = await _run_chunk(engine, model, session, images[start : start + chunk], caller)

    await asyncio.gather(*(work() for _ in range(engine.cores + 1)))
    return [outcome for start in sorted(outcomes) for outcome in outcomes[start]]


async def _run_chunk(
    engine: Engine, model: Model, session: Session, images: Sequence[Item], caller: Caller
) -> list[Outcome]:
    errors, inputs = await engine.offload(_prepare, engine, model, images)
    if inputs is None:
        return [error for error in errors if error]
    try:
        outputs = iter(await engine.batcher.submit(session, inputs, caller))
    except ModelFailure as failure:
        return [error or failure for error in errors]
    return [error or next(outputs) for error in errors]


def _prepare(engine: Engine, model: Model, images: Sequence[Item]) -> tuple[list[TileloomError | None], Array | None]:
    """Each image's error, if any, and the input tensor of the others."""

    def preprocess(data: ImageData) -> Array:
        picture = Picture(data, engine.limits)
        model.preprocess.output_size(picture.size, engine.limits)
        return model.preprocess(picture.decode(model.manifest.input.channels))

    prepared = [attempt(preprocess, image) for image in images]
    good = [image for image in prepared if not isinstance(image, TileloomError)]
    errors = [image if isinstance(image, TileloomError) else None for image in prepared]
    return errors, to_input(np.stack(good), model.manifest.input) if good else None
