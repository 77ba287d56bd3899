"""Classification: probabilities for whole images, and the labels that they choose."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from tileloom.core.decision import Rule, confidence
from tileloom.core.model.tensors import check_probabilities, to_classes
from tileloom.core.types import Array
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.images import Item, Outcome, run_images
from tileloom.server.tasks.memory import reply_bytes
from tileloom.wire.errors import TileloomError, attempt
from tileloom.wire.settings import UNKNOWN

_BYTES_A_CLASS = 16
"""A score is held as an output, as a probability, and with its rank."""
_LIGHT_SCORES = 8192
_CLASSES_AN_IMAGE = 100
"""An image's own bookkeeping takes as long as so many scores."""


async def classify(
    engine: Engine, model: Model, images: Sequence[Item], caller: Caller, extra_bytes: int = 0
) -> list[Outcome]:
    """Each image's float32 probability for each class, or its error. `extra_bytes` are reserved for the caller."""
    held = extra_bytes + len(images) * model.manifest.classes * _BYTES_A_CLASS
    outcomes = await run_images(engine, model, model.session, images, caller, held)
    return await engine.compute(is_heavy(model, images), _to_probabilities, model, outcomes)


def is_heavy(model: Model, images: Sized) -> bool:
    """Whether going through these images' scores would hold up the event loop."""
    return len(images) * (model.manifest.classes + _CLASSES_AN_IMAGE) > _LIGHT_SCORES


def _to_probabilities(model: Model, outcomes: list[Outcome]) -> list[Outcome]:
    raw = [outcome for outcome in outcomes if not isinstance(outcome, TileloomError)]
    if not raw:
        return outcomes
    probabilities = to_classes(np.asarray(raw), model.manifest)
    rows, suspect = iter(probabilities), np.isnan(probabilities).any()

    def next_row(output: Array) -> Array:
        row: Array = next(rows)
        if suspect:
            check_probabilities(row, output)
        return row

    return [attempt(next_row, outcome) for outcome in outcomes]


@dataclass(frozen=True)
class Classified:
    outcomes: list[Outcome]
    """For every image. The other fields are for those that did not fail."""
    scores: Array
    chosen: list[list[int]]
    confidence: list[float]


async def classify_live(engine: Engine, model: Model, images: Sequence[Item], threshold: float | None) -> Classified:
    """Classify for a caller who waits for the labels, which are counted in the metrics."""
    model.require("classify", "multilabel")
    manifest = model.manifest
    reply = reply_bytes(len(images) * manifest.classes * 8, "send fewer images")
    rule = Rule.settle(manifest.multilabel, manifest.classes, threshold, manifest.threshold)
    outcomes = await classify(engine, model, images, Caller(), reply)
    return await engine.compute(is_heavy(model, images), _decide, engine.metrics, model, rule, outcomes)


def _decide(metrics: Metrics, model: Model, rule: Rule, outcomes: list[Outcome]) -> Classified:
    scores = np.array([o for o in outcomes if not isinstance(o, TileloomError)], np.float32).reshape(-1, rule.classes)
    picked = rule.choose(scores)
    chosen = [row.nonzero()[0].tolist() for row in picked]
    found = Classified(outcomes, scores, chosen, confidence(scores, picked).tolist())
    for ids, score in zip(found.chosen, found.confidence, strict=True):
        metrics.confidence(model.name).observe(score)
        for name in [model.class_names[index] for index in ids] or [UNKNOWN]:
            metrics.predictions(model.name, name).inc()
    return found
