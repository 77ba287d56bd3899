"""Each RPC that a model serves, on generated images, so that two devices can be compared."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.client import Client, Example, Geometry, ModelInfo, SpatialImage, TileloomError

_TIMED_SECONDS = 0.5
_IMAGES = 32
_TILES_ON_A_SIDE = {2: 4, 3: 2}


@dataclass(frozen=True)
class Answer:
    values: Any
    """What the call gave, as an array of floats."""
    rate: float
    unit: str


def generate_images(info: ModelInfo) -> list[Any]:
    """Seeded blotches: one image of several tiles to segment, or a batch to classify."""
    *sides, channels = info.input_shape
    if info.usual_tile:
        sides = [side * _TILES_ON_A_SIDE[len(sides)] for side in info.usual_tile]
    rng, images = np.random.default_rng(0), []
    for _ in range(1 if info.usual_tile else _IMAGES):
        coarse = rng.integers(0, 256, (*(side // 4 + 1 for side in sides), channels), np.uint8)
        images.append(coarse[np.ix_(*(np.arange(side) // 4 for side in sides))])
    return images if len(sides) == 2 else [SpatialImage(image, Geometry.from_affine(np.eye(4))) for image in images]


def _timed(call: Callable[[], tuple[Any, int]], unit: str) -> Answer:
    """The first call is not timed, since a GPU searches for kernels on each new shape."""
    (values, _), count, started = call(), 0, time.perf_counter()
    while not count or time.perf_counter() - started < _TIMED_SECONDS:
        count += call()[1]
    return Answer(np.asarray(values, np.float32), count / (time.perf_counter() - started), unit)


def _all(outcomes: Sequence[Any]) -> Sequence[Any]:
    for outcome in outcomes:
        if isinstance(outcome, TileloomError):
            raise outcome
    return outcomes


def check_model(client: Client, info: ModelInfo, images: list[Any]) -> dict[str, Answer]:
    """Each RPC's answer, by its name."""
    name, labels = info.name, info.labels or ("a", "b")

    def segment() -> tuple[Any, int]:
        result = client.segment(name, images[0], probabilities=True)
        return result.probabilities, result.tiles

    def classify() -> tuple[Any, int]:
        results = _all(client.classify_many(name, images))
        return [[result.scores[label] for label in labels] for result in results], len(images)

    def features() -> tuple[Any, int]:
        return [result.vector for result in _all(client.features_many(name, images, normalize=True))], len(images)

    def evaluate() -> tuple[Any, int]:
        report = client.evaluate(name, examples)
        if report.failed:
            raise TileloomError(report.failed[0]["error"])
        return [report.metrics["roc_auc"] or 0], report.data.get("tiles") or len(images)

    if info.usual_tile:
        answers = {"Segment": _timed(segment, "tiles")}
        *sides, classes = answers["Segment"].values.shape
        multilabel = info.task.endswith("multilabel")
        truth = np.random.default_rng(0).integers(0, 2, (*sides, classes) if multilabel else sides, np.uint8)
        geometry = getattr(images[0], "geometry", None)
        examples = [Example(images[0], SpatialImage(truth, geometry) if geometry else truth)]
        return answers | {"Evaluate": _timed(evaluate, "tiles")}
    examples = [Example(image, label=labels[index % len(labels)]) for index, image in enumerate(images)]
    calls = ({} if info.task == "embed" else {"Classify": classify}) | {
        "ExtractFeatures": features,
        "Evaluate": evaluate,
    }
    return {rpc: _timed(call, "images") for rpc, call in calls.items()}
