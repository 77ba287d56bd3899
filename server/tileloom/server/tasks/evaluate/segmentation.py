"""Evaluate for segmentation, of a served model or of ready predictions."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.io.alignment import align
from tileloom.core.io.decode import LazyImage
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.reading import MaskReader, pair_masks
from tileloom.core.metrics.report import Results
from tileloom.core.metrics.segmentation import THUMBNAIL_SIDE, MaskMetrics, State
from tileloom.core.metrics.tally import MaskTally
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import reserve
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.gallery import Gallery
from tileloom.server.tasks.evaluate.records import Example, ItemResult, ItemState, Outcome
from tileloom.server.tasks.segment import Segmenter, SegmentOptions
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError
from tileloom.wire.settings import EvaluateSettings

_MOST_SCORES = 2**28
"""Curves need an item's probabilities on the host. Past so many, as for a volume of many classes, they are left out."""
_TRUTH_BYTES = 4
_PREVIEW_SIDE = 256


@dataclass
class _Whole:
    """An item that comes in parts."""

    first: Example
    values: State | None = None
    parts: int = 0
    failed: int = 0


class SegmentationEvaluation:
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings, gallery: Gallery) -> None:
        self._engine, self._settings, self._gallery = engine, settings, gallery
        self._classes = classes = Classes.of(settings)
        self._reader = MaskReader(settings, classes, engine.limits)
        stored = model.manifest.threshold if model else None
        self._rule = Rule.for_pixels(classes.multilabel, len(classes), settings.threshold, stored)
        options = SegmentOptions(settings.tiling, settings.threshold, settings.min_size, settings.largest)
        self._model, self._options, self._caller = model, options, Caller(live=False)
        self._segmenter = Segmenter(engine, model, options, self._caller) if model else None
        self._metrics = MaskMetrics(classes, settings)
        self._tally = MaskTally(self._metrics, settings)
        self._merging = threading.Lock()
        self._wholes: dict[str, _Whole] = {}
        # A model spreads one image over its device, but a ready prediction is the work of one core.
        self.window, self.quick_items = 2 + len(engine.devices) if model else engine.cores + 1, 0

    def resolve(self, example: Example) -> Example | None:
        return example

    async def measure(self, examples: list[Example]) -> list[Outcome]:
        return [await self._measure(example) for example in examples]

    async def _measure(self, example: Example) -> Outcome:
        settings = self._settings
        if example.part_of and (settings.metrics or settings.min_size or settings.largest):
            names = ", ".join(settings.metrics) or "--min-size and --largest"
            raise InvalidSettings(f"{names} would need the whole mask at once, but {example.part_of} comes in windows")
        try:
            if self._model and example.preprocess:
                options = replace(self._options, preprocess=example.preprocess)
                return await self._run_model(Segmenter(self._engine, self._model, options, self._caller), example)
            if self._segmenter:
                return await self._run_model(self._segmenter, example)
            return await self._read_ready(example)
        except TileloomError as error:
            return type(error)(str(error))  # A fresh error holds no traceback, and so none of the pixels.

    async def _run_model(self, segmenter: Segmenter, example: Example) -> ItemState:
        offload = self._engine.offload
        picture = await offload(segmenter.open, example.need("image"))
        area, limits = math.prod(picture.size), self._engine.limits
        extra = self._metrics.cost(area) + _TRUTH_BYTES * area
        await reserve(extra)
        truth = await offload(self._reader.truth, example.need("truth_mask"), picture.size, picture.geometry)
        scores = area * len(self._classes.with_scores) <= min(_MOST_SCORES, limits.values // 2)
        found = await segmenter.run(picture, example.region, scores, extra)
        masks = await offload(pair_masks, truth, found.region, found.mask, found.scores)
        return await offload(self._count, example, masks, found.tiles)

    async def _read_ready(self, example: Example) -> ItemState:
        offload, reader = self._engine.offload, self._reader
        truth, prediction, region = example.need("truth_mask"), example.need("prediction"), example.region
        planes = all(isinstance(data, np.ndarray) and data.ndim == 2 for data in (truth, prediction))
        headers = await self._engine.compute(not planes, reader.open_ready, truth, prediction, region is not None)
        await reserve(headers.cost + self._metrics.cost(math.prod(headers.prediction.size)))
        return await offload(
            lambda: self._count(example, reader.read_ready(truth, prediction, region, headers, self._rule))
        )

    def _count(self, example: Example, masks: MaskPair, tiles: int = 0) -> ItemState:
        state = ItemState(example.without_payload(), self._metrics.update(masks, tiles))
        state.quality = self._metrics.quality(state.values, bool(example.part_of))
        # Masks are too large to keep until the end, so whatever is among the worst so far is drawn now.
        shown = self._gallery.wants(state.quality, example.key.index)
        previewed = example.part_of and self._settings.pictures
        image = self._image(example, masks) if shown or previewed else None
        if shown:
            state.draw = self._metrics.draw(masks, image, THUMBNAIL_SIDE).copy
        if previewed:
            state.preview = self._metrics.draw(masks, image, _PREVIEW_SIDE)
        return state

    def _image(self, example: Example, masks: MaskPair) -> Array | None:
        """None if it cannot be read: a picture never decides whether an item is scored."""
        size = masks.truth.shape[self._classes.multilabel :]
        with suppress(TileloomError):
            picture = LazyImage(example.need("image"), self._engine.limits, len(size))
            return align(picture.decode(None).values, picture.geometry, size, masks.geometry, "image")
        return None

    def check(self, state: ItemState) -> None:
        self._metrics.check(state.values)

    def add(self, states: list[ItemState], failed: list[Example]) -> list[ItemResult]:
        for example in failed:
            if example.part_of:
                self._add_part(example, None)
        results = []
        for state in states:
            example = state.example
            if example.part_of:
                self._add_part(example, state.values)
                row = {"part_of": example.part_of, **self._tally.describe(state.values)}
            else:
                row = self._tally.add(example.key, state.values)
            results.append(ItemResult(example, row, state.preview))
        self._engine.limits.check("values", self._tally.values, "keeping every item's counts")
        return results

    def _add_part(self, example: Example, values: State | None) -> None:
        with self._merging:
            whole = self._wholes.setdefault(example.part_of, _Whole(example.without_payload()))
            if example.key.index < whole.first.key.index:
                whole.first = example.without_payload()
            whole.parts += 1
            if values is None:
                whole.failed += 1
            else:
                whole.values = self._metrics.merge(whole.values, values) if whole.values else values

    def report(self, check: Callable[[], None]) -> tuple[Results, list[ItemResult]]:
        wholes = [
            ItemResult(whole.first, self._tally.add(whole.first.key, whole.values))
            if whole.values and not whole.failed
            else ItemResult(whole.first, InvalidInput(f"{whole.failed:,} of its {whole.parts:,} windows failed"))
            for whole in self._wholes.values()
        ]
        results, settings = self._tally.report(self._rule.threshold, ran_model=bool(self._segmenter)), self._settings
        if self._segmenter:
            results.figures.settings |= asdict(self._segmenter.plan.settings())
            results.figures.settings |= {"min_size": settings.min_size or None, "largest": settings.largest or None}
        return results, wholes
