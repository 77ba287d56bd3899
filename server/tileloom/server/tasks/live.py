"""Live calls, whichever protocol they came by: each is admitted, answered, and counted in the metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tileloom.core.decision import Rule, confidence
from tileloom.core.tiling.plans import plan_tiling
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import request_bytes
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.classify import classify
from tileloom.server.tasks.images import Item, Outcome
from tileloom.server.tasks.segment import Segmenter, choose_threshold, decide, to_probabilities
from tileloom.wire.errors import LimitExceeded, TileloomError
from tileloom.wire.settings import LARGEST_MESSAGE, UNKNOWN, Tiling

R = TypeVar("R")


def check_reply_size(size: int, cure: str) -> None:
    if size > LARGEST_MESSAGE:
        raise LimitExceeded(f"the reply would take {size:,} bytes, past protobuf's limit of 2 GiB; {cure}")


@dataclass(frozen=True)
class SegmentOptions:
    tiling: Tiling = field(default_factory=Tiling)
    threshold: float | None = None
    probabilities: bool = False


@dataclass(frozen=True)
class Segmented:
    ids: Array
    probabilities: Array | None
    tiles: int


async def segment_live(
    engine: Engine,
    model: Model,
    image: ImageData,
    region: ImageData | None,
    options: SegmentOptions,
    pack: Callable[[Segmented], R],
) -> R:
    """`pack` makes the reply. It runs off the event loop, while the memory for it is still held."""
    model.require("segment")
    manifest = model.manifest
    threshold = choose_threshold(options.threshold, manifest.threshold, manifest.classes)
    segmenter = Segmenter(engine, model, plan_tiling(options.tiling, manifest), Caller())
    picture = await engine.offload(segmenter.open, image)
    if options.probabilities:
        size = math.prod(picture.size) * (4 * manifest.classes + 1)
        check_reply_size(size, "ask for the mask alone, or send the image in parts")

    def finish() -> R:
        ids = decide(scores, threshold)
        if scene.region:
            ids *= scene.region.ids  # A threshold of 0 would let in what lies outside.
        _count_pixels(engine, model, ids, scores)
        return pack(Segmented(ids, to_probabilities(scores) if options.probabilities else None, tiles))

    with engine.memory.hold(
        request_bytes(image, region) + segmenter.footprint(picture, copies=4 * options.probabilities)
    ):
        scene = await engine.offload(segmenter.prepare, picture, region)
        del picture  # It holds the decoded file.
        scores, tiles = await segmenter.run(scene)
        return await engine.offload(finish)


def _count_pixels(engine: Engine, model: Model, ids: Array, scores: Array) -> None:
    """From a grid of some thousands of pixels, which is plenty to see a drift."""
    step = max(1, math.isqrt(ids.size) // 128)
    sample, names = ids[::step, ::step], model.manifest.class_names
    for name, count in zip(names, np.bincount(sample.ravel()).tolist(), strict=False):
        engine.metrics.predictions(model.name, name).inc(count * ids.size / sample.size)
    best = scores[:, ::step, ::step].max(axis=0)
    engine.metrics.confidence(model.name).observe(
        float((np.maximum(best, 1 - best) if len(scores) == 1 else best).mean())
    )


@dataclass(frozen=True)
class Classified:
    outcomes: list[Outcome]
    """For every image. The other fields are for those that did not fail."""
    scores: Array
    chosen: list[list[int]]
    confidence: list[float]


async def classify_live(engine: Engine, model: Model, images: Sequence[Item], threshold: float | None) -> Classified:
    model.require("classify", "multilabel")
    manifest, metrics = model.manifest, engine.metrics
    check_reply_size(len(images) * manifest.classes * 8, "send fewer images")
    rule = Rule.settle(manifest.task == "multilabel", manifest.classes, threshold, manifest.threshold)
    with engine.memory.hold(request_bytes(*images)):
        outcomes = await classify(engine, model, images, Caller())
    scores = np.array([o for o in outcomes if not isinstance(o, TileloomError)], np.float32).reshape(-1, rule.classes)
    picked = rule.choose(scores)
    found = Classified(
        outcomes, scores, [row.nonzero()[0].tolist() for row in picked], confidence(scores, picked).tolist()
    )
    for ids, score in zip(found.chosen, found.confidence, strict=True):
        metrics.confidence(model.name).observe(score)
        for name in [model.class_names[index] for index in ids] or [UNKNOWN]:
            metrics.predictions(model.name, name).inc()
    return found
