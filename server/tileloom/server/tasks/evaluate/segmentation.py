"""Evaluate for segmentation, of a served model or of ready predictions."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from tileloom.core.io.decode import LazyImage
from tileloom.core.io.files import check_array, describe, size_of
from tileloom.core.io.masks import Mask, read_mask
from tileloom.core.io.render import MOST_CLASSES, mask_panels, thumbnail
from tileloom.core.metrics.segmentation import PixelCounts, PixelTally
from tileloom.core.metrics.validation import as_probabilities
from tileloom.core.tiling.plans import plan_tiling
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import retry_overloaded
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.records import Counts, Example, ItemResult, Row, Summary, Thumbnails
from tileloom.server.tasks.evaluate.worst import Worst
from tileloom.server.tasks.segment import Segmenter, choose_threshold, decide
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError, listing
from tileloom.wire.settings import EvaluateSettings

_THUMBNAIL_SIDE = 600


@dataclass(frozen=True)
class _Case:
    """An example whose masks are read, with scores as `Segmenter.run` gives them, or a hard mask."""

    example: Example
    truth: Mask
    region: Mask | None
    prediction: Array | Mask
    tiles: int = 0


def _ignored_value(text: str | None, labels: tuple[str, ...]) -> int | None:
    if text is None:
        return None
    if text in labels:
        return labels.index(text)
    if not text.removeprefix("-").isdecimal():
        raise InvalidSettings(f"cannot ignore {text!r}: give a mask value, or one of {listing(labels)}")
    return int(text)


class SegmentationEvaluation:
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings) -> None:
        self._engine, self._settings = engine, settings
        self._classes = len(settings.labels)
        if self._classes > MOST_CLASSES:
            raise InvalidSettings(f"a mask holds at most {MOST_CLASSES} classes; got {self._classes} labels")
        self._ignore = _ignored_value(settings.ignore, settings.labels)
        stored = model.manifest.threshold if model else None
        self._threshold = choose_threshold(settings.threshold, stored, self._classes)
        self._plan = plan_tiling(settings.tiling, model.manifest) if model else None
        self._segmenter = None
        if model and self._plan:
            self._segmenter = Segmenter(engine, model, self._plan, Caller(live=False))
        self.window = 2 + len(engine.devices)

        self._adding = threading.Lock()
        self._tally = PixelTally(settings.labels)
        self._worst = Worst[Thumbnails](settings.pictures)
        # Exact sums, so that the means do not depend on the order in which images finish.
        self._sums: dict[str, Fraction] = defaultdict(Fraction)
        self._defined: dict[str, int] = defaultdict(int)
        self._cut = 0
        self._tiles = 0

    async def score(self, examples: list[Example]) -> list[ItemResult]:
        return [ItemResult(example.index, example.id, await self._score(example)) for example in examples]

    async def _score(self, example: Example) -> Row | Counts | TileloomError:
        offload = self._engine.offload
        try:
            if self._settings.stage == "merge":
                return await offload(self._merge, example)
            if self._segmenter:
                return await retry_overloaded(partial(self._run_model, self._segmenter, example))
            return await offload(lambda: self._count(self._read_ready(example)))
        except TileloomError as error:
            return type(error)(str(error))

    async def _run_model(self, segmenter: Segmenter, example: Example) -> Row | Counts:
        offload = self._engine.offload
        picture = await offload(segmenter.open, example.need("image"))
        with self._engine.memory.hold(segmenter.footprint(picture, copies=1)):
            scene = await offload(segmenter.prepare, picture, example.region)
            del picture  # It holds the decoded file.
            truth = await offload(self._read_truth, example, scene.size)
            scores, tiles = await segmenter.run(scene)
            return await offload(self._count, _Case(example, truth, scene.region, scores, tiles))

    def _read_truth(self, example: Example, size: tuple[int, int] | None) -> Mask:
        data = example.need("truth_mask")
        return read_mask(data, "truth mask", self._classes, self._engine.limits, size, self._ignore)

    def _read_ready(self, example: Example) -> _Case:
        data, limits = example.need("prediction"), self._engine.limits
        prediction: Array | Mask
        if isinstance(data, np.ndarray) and data.dtype.kind == "f":
            prediction = self._read_scores(check_array(data, "prediction", limits))
            size = size_of(data)
        else:
            prediction = read_mask(data, "prediction", self._classes, limits, None)
            size = size_of(prediction.ids)
        truth = self._read_truth(example, None)
        if size_of(truth.ids) != size:
            raise InvalidInput(
                f"the truth mask is {describe(size_of(truth.ids))}, but the prediction is {describe(size)}"
            )
        region = None if example.region is None else read_mask(example.region, "region", 2, limits, size)
        return _Case(example, truth, region, prediction)

    def _read_scores(self, array: Array) -> Array:
        if array.shape[2] not in ({1, 2} if self._classes == 2 else {self._classes}):
            raise InvalidInput(
                f"the prediction's shape is {array.shape}, but {self._classes} classes need "
                f"(height, width, {self._classes})"
            )
        scores = as_probabilities(array).transpose(2, 0, 1)
        if len(scores) == 2 and np.abs(scores[0] + scores[1] - 1).max() > 0.02:
            raise InvalidInput("the prediction's two channels do not add up to 1; give the second alone")
        return scores[-1:] if self._classes == 2 else scores

    def _count(self, case: _Case) -> Row | Counts:
        truth, prediction = case.truth, case.prediction
        scored = case.region.ids.view(bool) if case.region else None
        if truth.ignored is not None:
            scored = ~truth.ignored if scored is None else scored & ~truth.ignored

        def pick(plane: Array) -> Array:
            return plane.ravel() if scored is None else plane[scored]

        if isinstance(prediction, Mask):
            predicted, planes = prediction.ids, None
        else:
            predicted, planes = decide(prediction, self._threshold), [pick(plane) for plane in prediction]
        counts = PixelCounts.of(pick(truth.ids), pick(predicted), planes, self._classes)
        cut = any(isinstance(mask, Mask) and mask.cut for mask in (truth, case.region, prediction))
        draw = partial(self._render, case, predicted, scored)
        if self._settings.stage != "count":
            return self._add(case.example.index, counts, cut, case.tiles, draw)
        panels = self._consider(case.example.index, float(counts.metrics()["f1"]), draw)
        return Counts([np.array([cut, case.tiles]), *counts.to_arrays()], panels)

    def _merge(self, example: Example) -> Row:
        sent = example.counts
        if sent is None or sent.arrays[0].shape != (2,):
            raise InvalidInput("the example has no counts")
        cut, tiles = sent.arrays[0].tolist()
        counts = PixelCounts.from_arrays(sent.arrays[1:], self._classes)
        return self._add(example.index, counts, bool(cut), tiles, lambda: sent.panels)

    def _consider(self, index: int, f1: float, draw: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
        """Draw an image's thumbnails only if it is among the worst so far."""
        rank = (math.inf if math.isnan(f1) else f1, index)
        with self._adding:
            wanted = self._worst.wants(rank)
        if panels := draw() if wanted else {}:
            with self._adding:
                self._worst.offer(rank, Thumbnails(index, panels))
        return panels

    def _add(self, index: int, counts: PixelCounts, cut: bool, tiles: int, draw: Callable[[], dict[str, bytes]]) -> Row:
        row: Row = {name: float(value) for name, value in counts.metrics().items()}
        self._consider(index, row["f1"], draw)
        with self._adding:
            self._tally.add(index, counts)
            self._cut += cut
            self._tiles += tiles
            for name, value in row.items():
                self._sums[name] += 0 if math.isnan(value) else Fraction(value)
                self._defined[name] += not math.isnan(value)
        row["pixels"] = counts.confusion.sum()
        if self._classes == 2:
            row |= dict(zip(("tn", "fp", "fn", "tp"), counts.confusion.ravel(), strict=True))
        return row | {"cut_at_half": cut}

    def _render(self, case: _Case, predicted: Array, scored: Array | None) -> dict[str, bytes]:
        if case.region:
            predicted = predicted * case.region.ids
        panels = mask_panels(case.truth.ids, predicted, scored, self._classes, _THUMBNAIL_SIDE)
        if case.example.image is not None:
            pixels = LazyImage(case.example.image, self._engine.limits).decode(None)
            panels["image"] = thumbnail(pixels.values, _THUMBNAIL_SIDE)
        return panels

    async def summarize(self) -> Summary:
        figures = await self._engine.offload(self._tally.summary, self._settings.seed)
        notes = []
        if self._cut:
            notes.append(f"{self._cut} of the items had a mask with soft edges or JPEG noise, cut at half range.")
        if not self._tally.has_scores:
            notes.append("Hard masks are among the predictions, so curves and their areas are undefined.")
        means = {name: float(self._sums[name] / n) if n else None for name, n in self._defined.items()}
        tiling = asdict(self._plan.settings()) if self._plan else {}
        settings = {"threshold": self._threshold, **tiling}
        figures |= {"per_item_mean": means, "tiles": self._tiles, "notes": notes, "settings": settings}
        return Summary(figures, self._worst.items())
