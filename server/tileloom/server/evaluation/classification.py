"""Evaluate for classification and multi-label, of a served model or of ready predictions."""

from collections.abc import Sequence

import numpy as np

from tileloom.server.evaluation.gallery import Gallery
from tileloom.server.evaluation.records import Example, ItemResult, Row, Summary
from tileloom.server.imaging.files import Array, ImageData
from tileloom.server.inference.batcher import Caller
from tileloom.server.inference.classify import Rule, classify, confidence
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.images import Outcome
from tileloom.server.inference.model import Model
from tileloom.server.scoring.labels import Predictions, summarize
from tileloom.server.scoring.ready import as_probabilities
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError, attempt, listing
from tileloom.wire.settings import UNKNOWN, EvaluateSettings


def describe_items(predictions: Predictions, labels: Sequence[str]) -> tuple[list[Row], list[float]]:
    """Each item's row, and its quality: lowest for the most confident mistake."""
    truth, scores, chosen = predictions.truth, predictions.scores, predictions.chosen
    correct, sure = (truth == chosen).all(axis=1), confidence(scores, chosen)
    if predictions.multilabel:
        quality = correct - np.abs(truth - scores).max(axis=1)
        names = [[[labels[i] for i in np.flatnonzero(row)] for row in side] for side in (truth, chosen)]
        pairs: list[tuple[object, object]] = list(zip(*names, strict=True))
    else:
        quality = np.where(correct, sure, -sure)
        pairs = [
            (labels[true], labels[best] if known else UNKNOWN)
            for true, best, known in zip(truth.argmax(1), chosen.argmax(1), chosen.any(1), strict=True)
        ]
    rows = [
        {"truth": true, "label": label, "score": score, "correct": right}
        for (true, label), score, right in zip(pairs, sure.tolist(), correct.tolist(), strict=True)
    ]
    return rows, quality.tolist()


class ClassificationEvaluation:
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self._engine, self._model, self._settings = engine, model, settings
        self._ids = {label: index for index, label in enumerate(settings.labels)}
        multilabel = settings.task == "multilabel"
        if multilabel and settings.ignore:
            raise InvalidSettings("--ignore does not apply to multi-label scores")
        stored = model.manifest.threshold if model else None
        self._rule = Rule.settle(multilabel, len(self._ids), settings.threshold, stored)
        self._caller = Caller(live=False)
        self._gallery = Gallery(settings.pictures, settings.labels, engine.limits)
        self._batches: dict[int, Predictions] = {}
        self._count = 0
        self.window = 3 if model else 1

    async def score(self, examples: list[Example]) -> list[ItemResult]:
        ignored = (self._settings.ignore,)
        results = [ItemResult(e.index, e.id, None) for e in examples if e.truth_labels == ignored]
        examples = [example for example in examples if example.truth_labels != ignored]
        self._count += len(examples)
        self._engine.limits.check("values", self._count * len(self._ids), "keeping every item's scores")

        sources = [attempt(self._check, example) for example in examples]
        outcomes: list[Outcome]
        if self._model:
            outcomes = await classify(self._engine, self._model, sources, self._caller)
        else:
            outcomes = [attempt(self._read_ready, source) for source in sources]
        good = []
        for example, outcome in zip(examples, outcomes, strict=True):
            if isinstance(outcome, TileloomError):
                results.append(ItemResult(example.index, example.id, outcome))
            else:
                good.append((example, outcome))
        return results + (self._keep(good) if good else [])

    def _check(self, example: Example) -> ImageData:
        source = example.need("image" if self._model else "prediction")
        if not self._rule.multilabel and len(example.truth_labels) != 1:
            raise InvalidInput(f"the example needs one true label; it has {len(example.truth_labels)}")
        for label in example.truth_labels:
            if label not in self._ids:
                raise InvalidInput(f"the true label {label!r} is not one of {listing(self._ids)}")
        return source

    def _read_ready(self, data: ImageData) -> Array:
        if isinstance(data, bytes) or data.shape != (len(self._ids),):
            raise InvalidInput(
                f"the prediction must be an array of {len(self._ids)} scores, one for each label"
            )
        return as_probabilities(data)

    def _keep(self, scored: list[tuple[Example, Array]]) -> list[ItemResult]:
        scores = np.stack([row for _, row in scored])
        truth = np.zeros(scores.shape, bool)
        for place, (example, _) in enumerate(scored):
            for label in example.truth_labels:
                truth[place, self._ids[label]] = True
        batch = Predictions(truth, scores, self._rule.choose(scores), self._rule.multilabel)
        self._batches[scored[0][0].index] = batch
        rows, qualities = describe_items(batch, self._settings.labels)
        for (example, _), quality in zip(scored, qualities, strict=True):
            self._gallery.offer(example, quality)
        return [
            ItemResult(example.index, example.id, row) for (example, _), row in zip(scored, rows, strict=True)
        ]

    async def summarize(self) -> Summary:
        return await self._engine.offload(self._summarize)

    def _summarize(self) -> Summary:
        settings, nothing = self._settings, np.empty((0, len(self._ids)), bool)
        batches = [self._batches[index] for index in sorted(self._batches)]
        truth, scores, chosen = (
            np.concatenate([nothing, *(getattr(batch, name) for batch in batches)])
            for name in ("truth", "scores", "chosen")
        )
        whole = Predictions(truth, scores.astype(np.float32, copy=False), chosen, self._rule.multilabel)
        figures = summarize(whole, settings.labels, settings.top_k, settings.seed)
        figures["settings"] = {"threshold": self._rule.threshold, "top_k": settings.top_k}
        if not whole.normalized:
            figures["notes"] = ["The scores do not add up to 1, so log loss and calibration are undefined."]
        return Summary(figures, self._gallery.render())
