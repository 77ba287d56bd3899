"""Classification: probabilities for whole images, and the labels that they choose."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from tileloom.core.decision import Rule, confidence
from tileloom.core.model.tensors import check_probabilities, to_classes
from tileloom.core.types import Array
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.images import Item, Outcome, gather_if_small, run_images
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


def light_images(classes: int) -> int:
    """How many images' scores can be gone through without holding up the event loop."""
    return _LIGHT_SCORES // (classes + _CLASSES_AN_IMAGE)


def is_heavy(model: Model, images: Sized) -> bool:
    return len(images) > light_images(model.manifest.classes)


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


class Classified(NamedTuple):
    """One image's result."""

    scores: Array
    ranked: Array
    """The class ids, best first."""
    chosen: list[int]
    confidence: float


async def classify_live(
    engine: Engine, model: Model, images: Sequence[Item], threshold: float | None
) -> list[Classified | TileloomError]:
    """Classify for a caller who waits for the labels, which are counted in the metrics."""

    async def work(images: Sequence[Item]) -> list[Classified | TileloomError]:
        manifest = model.manifest
        reply = reply_bytes(len(images) * manifest.classes * 8, "send fewer images")
        rule = Rule.settle(manifest.multilabel, manifest.classes, threshold, manifest.threshold)
        outcomes = await classify(engine, model, images, Caller(), reply)
        return await engine.compute(is_heavy(model, images), _decide, engine.metrics, model, rule, outcomes)

    model.require("classify", "multilabel")
    return await gather_if_small(engine, ("classify", model, threshold), images, work)


def _decide(metrics: Metrics, model: Model, rule: Rule, outcomes: list[Outcome]) -> list[Classified | TileloomError]:
    scores = np.array([o for o in outcomes if not isinstance(o, TileloomError)], np.float32).reshape(-1, rule.classes)
    picked, ranked = rule.choose(scores), (-scores).argsort(axis=1, kind="stable")
    chosen = [row.nonzero()[0].tolist() for row in picked]
    found = list(map(Classified, scores, ranked, chosen, confidence(scores, picked).tolist()))
    for result in found:
        metrics.confidence(model.name).observe(result.confidence)
        for name in [model.class_names[index] for index in result.chosen] or [UNKNOWN]:
            metrics.predictions(model.name, name).inc()
    rows = iter(found)
    return [outcome if isinstance(outcome, TileloomError) else next(rows) for outcome in outcomes]
