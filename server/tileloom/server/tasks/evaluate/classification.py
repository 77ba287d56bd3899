"""Evaluate for classification and multi-label, of a served model or of ready predictions."""

from collections.abc import Sequence

import numpy as np

from tileloom.core.decision import Rule, confidence
from tileloom.core.metrics.classification import Predictions, summarize
from tileloom.core.metrics.validation import as_probabilities
from tileloom.core.types import Array, ImageData
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.classify import classify
from tileloom.server.tasks.evaluate.gallery import Gallery, to_counts
from tileloom.server.tasks.evaluate.records import Example, ItemResult, Row, Summary, split_failures
from tileloom.server.tasks.evaluate.truth import LabelSet
from tileloom.server.tasks.images import Outcome
from tileloom.wire.errors import InvalidInput, attempt
from tileloom.wire.settings import UNKNOWN, EvaluateSettings


def describe_items(predictions: Predictions, labels: Sequence[str]) -> tuple[list[Row], list[float]]:
    """Each item's row, and its quality: lowest for the most confident mistake."""
    truth, scores, chosen = predictions.truth, predictions.scores, predictions.chosen
    correct, sure = (truth == chosen).all(axis=1), confidence(scores, chosen)
    if predictions.multilabel:
        quality = correct - np.abs(truth - scores).max(axis=1)
        names = [[[labels[i] for i in np.flatnonzero(row).tolist()] for row in side] for side in (truth, chosen)]
        pairs: list[tuple[object, object]] = list(zip(*names, strict=True))
    else:
        quality = np.where(correct, sure, -sure)
        pairs = [
            (labels[true], labels[best] if known else UNKNOWN)
            for true, best, known in np.column_stack([truth.argmax(1), chosen.argmax(1), chosen.any(1)]).tolist()
        ]
    rows = [
        {"truth": true, "label": label, "score": score, "correct": right}
        for (true, label), score, right in zip(pairs, sure.tolist(), correct.tolist(), strict=True)
    ]
    return rows, quality.tolist()


class ClassificationEvaluation:
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self._engine, self._model, self._settings = engine, model, settings
        self._labels, self._classes = LabelSet(settings, model is not None), len(settings.labels)
        stored = model.manifest.threshold if model else None
        self._rule = Rule.settle(settings.task == "multilabel", self._classes, settings.threshold, stored)
        self._caller = Caller(live=False)
        self._gallery = Gallery(settings.pictures, settings.labels, engine.limits)
        self._batches: dict[int, Predictions] = {}
        self._count = 0
        self.window = 3

    async def score(self, examples: list[Example]) -> list[ItemResult]:
        examples, ignored = self._labels.drop_ignored(examples)
        self._count += len(examples)
        self._engine.limits.check("values", self._count * self._classes, "keeping every item's scores")
        sources = [attempt(self._labels.source, example) for example in examples]
        outcomes: list[Outcome]
        if self._model and self._settings.stage != "merge":
            outcomes = await classify(self._engine, self._model, sources, self._caller)
        else:
            outcomes = [attempt(self._read_ready, source) for source in sources]
        scored, failed = split_failures(examples, outcomes)
        return ignored + failed + (await self._keep(scored) if scored else [])

    def _read_ready(self, data: ImageData) -> Array:
        if isinstance(data, bytes) or data.shape != (self._classes,):
            raise InvalidInput(f"the prediction must be an array of {self._classes} scores, one for each label")
        return as_probabilities(data)

    async def _keep(self, scored: list[tuple[Example, Array]]) -> list[ItemResult]:
        scores = np.stack([row for _, row in scored])
        truth = self._labels.matrix([example for example, _ in scored])
        batch = Predictions(truth, scores, self._rule.choose(scores), self._rule.multilabel)
        examples = [example for example, _ in scored]
        rows, qualities = describe_items(batch, self._settings.labels)
        shown = list(map(self._gallery.offer, examples, qualities))
        if self._settings.stage == "count":
            return await self._engine.offload(to_counts, scored, shown, self._engine.limits)
        self._batches[examples[0].index] = batch
        return [ItemResult(example.index, example.id, row) for example, row in zip(examples, rows, strict=True)]

    async def summarize(self) -> Summary:
        return await self._engine.offload(self._summarize)

    def _summarize(self) -> Summary:
        settings, batches = self._settings, [self._batches[index] for index in sorted(self._batches)]
        whole = Predictions.join(batches, self._classes, self._rule.multilabel)
        figures = summarize(whole, settings.labels, settings.top_k, settings.seed)
        figures["settings"] = {"threshold": self._rule.threshold, "top_k": settings.top_k}
        if not whole.normalized:
            figures["notes"] = ["The scores do not add up to 1, so log loss and calibration are undefined."]
        return Summary(figures, self._gallery.render())
