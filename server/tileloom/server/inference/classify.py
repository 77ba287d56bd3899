"""Classification: probabilities for whole images, and the labels that they choose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileloom.server.imaging.files import Array
from tileloom.server.inference.batcher import Caller
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.images import Item, Outcome, run_images
from tileloom.server.inference.model import Model
from tileloom.server.models.manifest import Manifest
from tileloom.server.models.tensors import activate, check_probabilities
from tileloom.wire.errors import TileloomError, attempt


def to_classes(outputs: Array, manifest: Manifest) -> Array:
    """(N, classes) probabilities for a batch of the model's outputs."""
    probabilities = activate(outputs.reshape(len(outputs), -1), manifest)
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] < manifest.classes else probabilities


async def classify(engine: Engine, model: Model, images: Sequence[Item], caller: Caller) -> list[Outcome]:
    """Each image's float32 probability for each class, or its error."""
    outcomes = await run_images(engine, model, model.session, images, caller)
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
class Rule:
    """How probabilities choose labels."""

    multilabel: bool
    classes: int
    threshold: float | None

    @classmethod
    def settle(cls, multilabel: bool, classes: int, asked: float | None, stored: float | None) -> "Rule":
        default = 0.5 if multilabel or classes == 2 else None
        return cls(multilabel, classes, next((t for t in (asked, stored) if t is not None), default))

    def choose(self, scores: Array) -> Array:
        """bool (N, classes) for float32 (N, classes). A row of single-label scores with none is "unknown"."""
        passed: Array = scores >= np.float32(self.threshold or 0)
        if self.multilabel:
            return passed
        if self.classes == 2:
            return np.column_stack([~passed[:, 1], passed[:, 1]])
        chosen: Array = passed & (np.arange(self.classes) == scores.argmax(axis=1)[:, None])
        return chosen


def confidence(scores: Array, chosen: Array) -> Array:
    """For each row, the score of the best chosen class, or of the best class if none is chosen."""
    best: Array = np.where(chosen | ~chosen.any(axis=1, keepdims=True), scores, 0).max(axis=1)
    return best
