"""Evaluate for segmentation, of a served model or of ready predictions."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.io.decode import LazyImage
from tileloom.core.io.masks import Mask
from tileloom.core.io.panels import draw_panels
from tileloom.core.io.render import MOST_CLASSES
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.report import Results
from tileloom.core.metrics.segmentation import MaskMetrics, MaskTally, State
from tileloom.core.types import Array, Geometry
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import reserve
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.gallery import Gallery
from tileloom.server.tasks.evaluate.masks import Headers, MaskReader
from tileloom.server.tasks.evaluate.records import Example, ItemResult, ItemState, Outcome, Panels
from tileloom.server.tasks.segment import Segmenter, SegmentOptions
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError
from tileloom.wire.settings import EvaluateSettings

_THUMBNAIL_SIDE = 600
_PREVIEW_SIDE = 256


@dataclass(frozen=True)
class _Case:
    """An example whose masks are read. The predicted mask is decided, and there may be scores behind it."""

    example: Example
    truth: Mask
    region: Mask | None
    predicted: Mask
    scores: Array | None
    tiles: int = 0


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
        if len(classes) > MOST_CLASSES:
            raise InvalidSettings(f"a mask holds at most {MOST_CLASSES} classes; got {len(classes)} labels")
        self._reader = MaskReader(settings, classes, engine.limits)
        stored = model.manifest.threshold if model else None
        self._rule = Rule.for_pixels(classes.multilabel, len(classes), settings.threshold, stored)
        options = SegmentOptions(settings.tiling, settings.threshold)
        self._segmenter = Segmenter(engine, model, options, Caller(live=False)) if model else None
        self._metrics = MaskMetrics(classes, settings)
        self._tally = MaskTally(self._metrics, settings)
        self._merging = threading.Lock()
        self._wholes: dict[str, _Whole] = {}
        self.window = 2 + len(engine.devices)

    def resolve(self, example: Example) -> Example | None:
        return example

    async def measure(self, examples: list[Example]) -> list[Outcome]:
        return [await self._measure(example) for example in examples]

    async def _measure(self, example: Example) -> Outcome:
        if example.part_of and self._settings.metrics:
            names = ", ".join(self._settings.metrics)
            raise InvalidSettings(f"{names} would need the whole mask at once, but {example.part_of} comes in windows")
        try:
            if self._segmenter:
                return await self._run_model(self._segmenter, example)
            headers = await self._engine.offload(self._reader.open_ready, example)
            await reserve(headers.cost + self._metrics.cost(math.prod(headers.prediction.size)))
            return await self._engine.offload(lambda: self._count(self._read_ready(example, headers)))
        except TileloomError as error:
            return type(error)(str(error))  # A fresh error holds no traceback, and so none of the pixels.

    async def _run_model(self, segmenter: Segmenter, example: Example) -> ItemState:
        offload = self._engine.offload
        picture = await offload(segmenter.open, example.need("image"))
        area = math.prod(picture.size)
        await reserve(self._metrics.cost(area))
        truth = await offload(self._reader.truth, example, picture.size, picture.geometry)
        # Curves need every probability on the host. Past the limit, as for a volume of many classes, they are left out.
        scores = area * len(self._classes) <= self._engine.limits.values
        found = await segmenter.run(picture, example.region, scores, self._metrics.cost(area))
        case = _Case(example, truth, found.region, self._as_mask(found.mask), found.scores, found.tiles)
        return await offload(self._count, case)

    def _read_ready(self, example: Example, headers: Headers) -> _Case:
        grid = headers.prediction.size, headers.prediction.geometry
        prediction = self._reader.prediction(example, headers.prediction)
        truth, region = self._reader.truth(example, *grid), self._reader.region(example, *grid)
        if isinstance(prediction, Mask):
            return _Case(example, truth, region, prediction, None)
        return _Case(example, truth, region, self._as_mask(self._rule.mask(prediction)), prediction)

    def _as_mask(self, decided: Array) -> Mask:
        return Mask(decided.view(bool) if self._classes.multilabel else decided)

    def _count(self, case: _Case) -> ItemState:
        example, truth = case.example, case.truth
        scored = case.region.ids.view(bool) if case.region else None
        if truth.ignored is not None:
            scored = ~truth.ignored if scored is None else scored & ~truth.ignored
        masks = MaskPair(truth.ids, case.predicted.ids, case.scores, scored, truth.geometry)
        cut = any(mask and mask.cut for mask in (truth, case.region, case.predicted))
        state = ItemState(example.without_payload(), self._metrics.update(masks, case.tiles, cut))
        state.quality = self._metrics.quality(state.values)
        # Masks are too large to keep until the end, so whatever is among the worst so far is drawn now.
        if self._gallery.wants(state.quality, example.key.index):
            state.draw = self._draw(example, masks, state.values, _THUMBNAIL_SIDE).copy
        if example.part_of and self._settings.pictures:
            state.preview = self._draw(example, masks, state.values, _PREVIEW_SIDE)
        return state

    def _draw(self, example: Example, masks: MaskPair, values: State, side: int) -> Panels:
        """Of overlapping classes, the one with the lowest Dice is shown."""
        classes, layers = self._classes, {"truth": masks.truth, "prediction": masks.predicted}
        if classes.multilabel:
            layers = {name: planes[self._metrics.worst_class(values)].view(np.uint8) for name, planes in layers.items()}
        size = layers["truth"].shape
        with suppress(TileloomError):  # A picture never decides whether an item is scored.
            picture = None if example.image is None else LazyImage(example.image, self._engine.limits, len(size))
            if picture and picture.size == size and picture.geometry.affine in ((), masks.geometry.affine):
                layers["image"] = picture.decode(None).values
        if masks.scored is not None:
            layers["scored"] = masks.scored
        shown = (2, 0) if classes.multilabel else (len(classes), classes.background or 0)
        return draw_panels(layers, *shown, masks.geometry if masks.geometry.axes == len(size) else Geometry(), side)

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
        results = self._tally.report(self._rule.threshold)
        results.figures.settings |= asdict(self._segmenter.plan.settings()) if self._segmenter else {}
        return results, wholes
