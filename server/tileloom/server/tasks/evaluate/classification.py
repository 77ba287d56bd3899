"""Evaluate for classification and multi-label, of a served model or of ready predictions."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.io.panels import image_panel
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.classification import Predictions, report_predictions
from tileloom.core.metrics.report import ItemKey, Results
from tileloom.core.metrics.validation import as_prediction
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.classify import classify, light_images
from tileloom.server.tasks.evaluate.records import Example, ItemResult, ItemState, Outcome
from tileloom.server.tasks.evaluate.truth import LabelSet
from tileloom.server.tasks.images import chunks_in_work
from tileloom.wire.errors import InvalidInput, TileloomError, attempt
from tileloom.wire.settings import EvaluateSettings

_SCORES = "scores/1"
"""float32 probabilities, or bool decisions, one for each class."""


class ClassificationEvaluation:
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self._engine, self._model, self._settings = engine, model, settings
        self.window = chunks_in_work(engine)
        self._labels, self._classes = LabelSet(settings, model is not None), Classes.of(settings)
        stored = model.manifest.threshold if model else None
        self._rule = Rule.settle(self._classes.multilabel, len(self._classes), settings.threshold, stored)
        self._caller, self.quick_items = Caller(live=False), light_images(len(self._classes))
        self._adding = threading.Lock()
        self._batches: dict[int, tuple[list[ItemKey], Predictions]] = {}
        self._count = 0

    def resolve(self, example: Example) -> Example | None:
        return self._labels.resolve(example)

    async def measure(self, examples: list[Example]) -> list[Outcome]:
        sources = [attempt(self._labels.source, example) for example in examples]
        if self._model:
            scores = await classify(self._engine, self._model, sources, self._caller)
        else:
            scores = await self._engine.offload(lambda: [attempt(self._read_ready, source) for source in sources])
        outcomes = [attempt(partial(self._state, example), row) for example, row in zip(examples, scores, strict=True)]
        states = [outcome for outcome in outcomes if not isinstance(outcome, TileloomError)]
        if states and self._settings.pictures:
            for state, quality in zip(states, self._predictions(states).qualities().tolist(), strict=True):
                state.quality = quality
        return outcomes

    def _read_ready(self, data: ImageData) -> Array:
        if not isinstance(data, np.ndarray) or data.shape != (len(self._classes),):
            raise InvalidInput(f"the prediction must be an array of {len(self._classes)} scores, one for each label")
        return as_prediction(data, self._classes)

    def _state(self, example: Example, scores: Array) -> ItemState:
        shown = self._settings.pictures and example.image is not None
        draw = partial(image_panel, example.image, self._engine.limits) if shown else None
        return ItemState(example.without_payload(), {_SCORES: scores}, draw=draw)

    def check(self, state: ItemState) -> None:
        self._labels.check(state.example)
        self._read_ready(state.values.get(_SCORES, b""))

    def _predictions(self, states: list[ItemState]) -> Predictions:
        rows = [state.values[_SCORES] for state in states]
        truth = self._labels.matrix([state.example for state in states])
        return Predictions.decide(truth, np.array(rows), np.array([row.dtype == bool for row in rows]), self._rule)

    def add(self, states: list[ItemState], failed: list[Example]) -> list[ItemResult]:
        if not states:
            return []
        batch, keys = self._predictions(states), [state.example.key for state in states]
        with self._adding:
            self._count += len(states)
            self._engine.limits.check("values", self._count * len(self._classes), "keeping every item's scores")
            self._batches[keys[0].index] = keys, batch
        rows = batch.rows(self._classes.labels)
        return [ItemResult(state.example, row) for state, row in zip(states, rows, strict=True)]

    def report(self, check: Callable[[], None]) -> tuple[Results, list[ItemResult]]:
        batches = [self._batches.pop(index) for index in sorted(self._batches)]
        keys = [key for own, _ in batches for key in own]
        whole = Predictions.join([batch for _, batch in batches], len(self._classes), self._rule.multilabel)
        del batches
        return report_predictions(whole, keys, self._settings, self._rule.threshold), []
