"""Gathering the features of every example, for the evaluations that need them all at once."""

from dataclasses import replace

import numpy as np

from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.gallery import to_counts
from tileloom.server.tasks.evaluate.records import Example, ItemResult, split_failures
from tileloom.server.tasks.evaluate.truth import LabelSet
from tileloom.server.tasks.features import Extractor
from tileloom.wire.errors import InvalidInput, attempt
from tileloom.wire.settings import EvaluateSettings

_KEPT_IMAGE_BYTES = 2**28
"""Which items are the worst is known only at the end, so images are kept for thumbnails, up to this much."""


class FeatureEvaluation:
    """The part of `Evaluation` that verification and cross-validation share."""

    window = 3

    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self.engine, self.settings = engine, settings
        self.labels = LabelSet(settings, model is not None)
        self._extractor = Extractor(engine, model, settings.features, Caller(live=False)) if model else None
        self._length = self._extractor.length if self._extractor else 0
        self._examples: list[Example] = []
        self._rows = np.empty((0, 0), np.float32)
        self._image_room = _KEPT_IMAGE_BYTES if settings.pictures and settings.cross_validation else 0

    async def score(self, examples: list[Example]) -> list[ItemResult]:
        examples, ignored = self.labels.drop_ignored(examples)
        sources = [attempt(self.labels.source, example) for example in examples]
        if self._extractor and self.settings.stage != "merge":
            outcomes = await self._extractor.run(sources)
        else:
            outcomes = [attempt(self._read_ready, source) for source in sources]
        extracted, failed = split_failures(examples, outcomes)
        if self.settings.stage == "count":
            shown = [self._image_room > 0] * len(extracted)
            return ignored + failed + await self.engine.offload(to_counts, extracted, shown, self.engine.limits)
        for example, vector in extracted:
            self._keep(example, vector)
        return ignored + failed

    def _read_ready(self, data: ImageData) -> Array:
        if isinstance(data, bytes) or data.ndim != 1 or not np.isfinite(data).all():
            raise InvalidInput("ready features must be an array of finite numbers, with one dimension")
        self._length = self._length or len(data)
        if len(data) != self._length:
            raise InvalidInput(f"it has {len(data)} features, and earlier examples have {self._length}")
        return data

    def _keep(self, example: Example, vector: Array) -> None:
        # A row's place is its example's, so the result does not depend on the order of finishing.
        if example.index >= len(self._rows):
            self.engine.limits.check("values", (example.index + 1) * self._length, "keeping every item's features")
            # Growing in place remaps pages, where joining a list of rows would need room for two copies.
            self._rows.resize((example.index * 9 // 8 + 64, self._length), refcheck=False)
        self._rows[example.index] = vector
        size = example.image.nbytes if isinstance(example.image, np.ndarray) else len(example.image or b"")
        self._image_room -= size
        counts = replace(example.counts, arrays=[]) if example.counts else None
        self._examples.append(
            replace(example, prediction=None, counts=counts, image=example.image if self._image_room >= 0 else None)
        )

    def collected(self) -> tuple[list[Example], Array]:
        """The examples that did not fail, in order, with their features. To be called once."""
        examples = sorted(self._examples, key=lambda example: example.index)
        for row, example in enumerate(examples):
            self._rows[row] = self._rows[example.index]
        return examples, self._rows[: len(examples)]

    def feature_settings(self) -> dict[str, object]:
        chosen = {**vars(self.settings.features), "layer": self._extractor.layer_name} if self._extractor else {}
        return chosen | {"features": self._length}
