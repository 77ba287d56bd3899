"""Gathering the features of every example, for the evaluations that need them all at once."""

import threading
from functools import partial

import numpy as np

from tileloom.core.io.panels import image_panel
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.records import Example, ItemResult, ItemState, Outcome
from tileloom.server.tasks.evaluate.truth import LabelSet
from tileloom.server.tasks.features import Extractor
from tileloom.server.tasks.images import chunks_in_work
from tileloom.wire.errors import InvalidInput, attempt
from tileloom.wire.settings import EvaluateSettings

_FEATURES = "features/1"
_KEPT_IMAGE_BYTES = 2**28
"""Which items are the worst is known only at the end, so images are kept for thumbnails, up to this much."""


class FeatureEvaluation:
    """The part of `Evaluation` that verification and cross-validation share."""

    quick_items = 0

    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self.engine, self.settings, self.window = engine, settings, chunks_in_work(engine)
        self.labels = LabelSet(settings, model is not None)
        self._extractor = Extractor(engine, model, settings.features, Caller(live=False)) if model else None
        self._length = self._extractor.length if self._extractor else 0
        self._adding = threading.Lock()
        self._states: list[ItemState] = []
        self._rows = np.empty((0, 0), np.float32)
        kept = min(_KEPT_IMAGE_BYTES, engine.limits.memory // 8)
        self._image_room = kept if settings.pictures and settings.cross_validation else 0

    def resolve(self, example: Example) -> Example | None:
        return self.labels.resolve(example)

    async def measure(self, examples: list[Example]) -> list[Outcome]:
        sources = [attempt(self.labels.source, example) for example in examples]
        vectors = await self._extractor.run(sources) if self._extractor else [attempt(self._read, s) for s in sources]
        return [
            attempt(partial(self._state, example), vector) for example, vector in zip(examples, vectors, strict=True)
        ]

    def _read(self, data: ImageData) -> Array:
        if not isinstance(data, np.ndarray) or data.ndim != 1 or not np.isfinite(data).all():
            raise InvalidInput("ready features must be an array of finite numbers, with one dimension")
        self._length = self._length or len(data)
        if len(data) != self._length:
            raise InvalidInput(f"it has {len(data)} features, and earlier examples have {self._length}")
        return data

    def _state(self, example: Example, vector: Array) -> ItemState:
        image = example.image
        self._image_room -= len(image) if isinstance(image, bytes) else getattr(image, "nbytes", 0)
        draw = partial(image_panel, image, self.engine.limits) if self._image_room > 0 else None
        return ItemState(example.without_payload(), {_FEATURES: vector.astype(np.float32, copy=False)}, draw=draw)

    def check(self, state: ItemState) -> None:
        self.labels.check(state.example)
        self._read(state.values.get(_FEATURES, b""))

    def add(self, states: list[ItemState], failed: list[Example]) -> list[ItemResult]:
        with self._adding:
            for state in states:
                # A row's place is its example's, so the result does not depend on the order of finishing.
                index = state.example.key.index
                if index >= len(self._rows):
                    self.engine.limits.check("values", (index + 1) * self._length, "keeping every item's features")
                    # Growing in place remaps pages, where joining a list of rows would need room for two copies.
                    self._rows.resize((index * 9 // 8 + 64, self._length), refcheck=False)
                self._rows[index] = state.values.pop(_FEATURES)
            self._states += states
        return []

    def collected(self) -> tuple[list[ItemState], Array]:
        """The states in their examples' order, with their features. To be called once."""
        states = sorted(self._states, key=lambda state: state.example.key.index)
        for row, state in enumerate(states):
            self._rows[row] = self._rows[state.example.key.index]
        return states, self._rows[: len(states)]

    def feature_settings(self) -> dict[str, object]:
        chosen = {**vars(self.settings.features), "layer": self._extractor.layer_name} if self._extractor else {}
        return chosen | {"features": self._length}
