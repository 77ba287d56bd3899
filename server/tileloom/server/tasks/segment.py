"""Segmentation: an image of any size, through a model that takes tiles. Segment and Evaluate both run this."""

import itertools
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileloom.core.decision import Rule, painted_probabilities
from tileloom.core.io.decode import LazyImage
from tileloom.core.io.files import describe
from tileloom.core.io.masks import Mask, read_mask
from tileloom.core.model.kernels import Kernel
from tileloom.core.model.manifest import build_manifest
from tileloom.core.tiling.canvas import Canvas
from tileloom.core.tiling.grid import count_tiles, plan_tiles
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.tiling.pipeline import Pipeline
from tileloom.core.tiling.plans import format_shape, plan_tiling
from tileloom.core.tiling.tiler import Network, Tiler
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.transforms.postprocess import clean_mask
from tileloom.core.types import Array, Geometry, ImageData, Shape
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.blocks import BlockRunner
from tileloom.server.tasks.memory import reply_bytes, working
from tileloom.server.tasks.sizing import Sizing
from tileloom.wire.settings import Tiling, check_count

_turns = itertools.count()
_MOST_STEPS = 32
_CLEANING_BYTES = 12
"""For each pixel, while the connected components of one class are numbered."""


@dataclass(frozen=True)
class SegmentOptions:
    """vision.proto describes each field."""

    tiling: Tiling = field(default_factory=Tiling)
    threshold: float | None = None
    min_size: int = 0
    largest: bool = False
    preprocess: tuple[str, ...] = ()


@dataclass(frozen=True)
class PreparedImage:
    pixels: Array
    """Channels last, before the model's scale and offset."""
    inverse: Inverse
    region: Mask | None
    wanted: Array | None
    """The pixels that the region's result depends on."""


@dataclass(frozen=True)
class Segmented:
    mask: Array
    """uint8 class ids on the input's grid. Multi-label: a plane of 0 and 1 for each class, (classes, *pixels)."""
    scores: Array | None
    """float32 probabilities, (classes, *pixels). Of two exclusive classes only the second's, (1, *pixels)."""
    region: Mask | None
    geometry: Geometry
    tiles: int
    confidence: float | None


class Segmenter:
    """One model under one tiling."""

    def __init__(self, engine: Engine, model: Model, options: SegmentOptions, caller: Caller) -> None:
        model.require("segment", "segment-multilabel")
        manifest = model.manifest
        self.rule = Rule.for_pixels(manifest.multilabel, manifest.classes, options.threshold, manifest.threshold)
        self.plan = plan_tiling(options.tiling, manifest)
        engine.limits.check("pixels", math.prod(self.plan.input_tile), "the tile")
        self._engine, self._model, self._options, self._caller = engine, model, options, caller
        self._preprocess = model.preprocess
        if options.preprocess:
            check_count("the number of steps", len(options.preprocess), most=_MOST_STEPS)
            self._preprocess = build_manifest(dict(manifest) | {"preprocess": options.preprocess}).preprocessor()
        self._outputs = Outputs.of(manifest, blends_logits=bool(self.plan.preset))
        self._network = Network(manifest.input, self._outputs, self._preprocess.affine)

    def _size(self, shape: Shape, region: Array | None = None) -> Sizing:
        plan = self.plan if len(shape) == len(self.plan.tile) else self.plan.over_slices()
        grids = plan_tiles(shape, plan, self._engine.devices[0].pads_batches, region)
        return Sizing(self._model.session, self._network, grids, self._engine.cores)

    def _shape_for(self, image: LazyImage) -> Shape:
        return self._preprocess.output_size(image.size, self._engine.limits, image.geometry)

    def open(self, data: ImageData) -> LazyImage:
        """Refuse, from its header alone, an image that would be too much work. This blocks."""
        limits = self._engine.limits
        image = LazyImage(data, limits, self._network.input.axes)
        what = f"the image ({describe(image.size)}) at stride {format_shape(self.plan.stride)}"
        limits.check("tiles", count_tiles(self._shape_for(image), self.plan), what)
        return image

    def _budget(self, image: LazyImage, scores: bool) -> tuple[int, int]:
        """How many blocks to have in work at once, and about how many bytes the work then needs at its peak."""
        limits, classes, area = self._engine.limits, self._outputs.kept, math.prod(image.size)
        sizing, decoding = self._size(self._shape_for(image)), self._preprocess.host_bytes(image)
        what = f"the image ({describe(image.size)}) with {self.rule.classes} classes"
        limits.check("values", max(area * classes * scores, sizing.tile_scores), what)
        # Decoding is over before the first tile is cut, and at most half of what it took is kept.
        held = decoding // 2 + area * ((classes if self.rule.multilabel else 1) + 4 * classes * scores)
        held += area * _CLEANING_BYTES * bool(self._options.min_size or self._options.largest)
        in_flight = sizing.in_flight(limits.memory / 2 - held)
        return in_flight, max(decoding, held + sizing.host_bytes(in_flight))

    async def run(self, image: LazyImage, region: ImageData | None, scores: bool, extra_bytes: int = 0) -> Segmented:
        """With `scores`, the probabilities leave the device too. `extra_bytes` are reserved for the caller."""
        engine = self._engine
        in_flight, cost = self._budget(image, scores)
        async with working(engine, cost + extra_bytes):
            prepared, sizing, pipeline, canvas = await engine.offload(self._lay_out, image, region, scores)
            tiles = await BlockRunner(engine, self._model, self._caller, pipeline).run(sizing, in_flight)
            mask, found = await engine.offload(self._finish, canvas, prepared)
        return Segmented(mask, found, prepared.region, image.geometry, tiles, canvas.confidence)

    def _prepare(self, image: LazyImage, region: ImageData | None) -> PreparedImage:
        with self._engine.metrics.stage_seconds(self._model.name, "decode").time():
            pixels, inverse = self._preprocess.prepare(image)
            if region is None:
                return PreparedImage(pixels, inverse, None, None)
            mask = read_mask(region, "region", 2, self._engine.limits, image.size, geometry=image.geometry)
            return PreparedImage(pixels, inverse, mask, inverse.needed(mask.ids.view(bool)))

    def _lay_out(
        self, source: LazyImage, region: ImageData | None, scores: bool
    ) -> tuple[PreparedImage, Sizing, Pipeline, Canvas]:
        image = self._prepare(source, region)
        devices, seconds = self._engine.devices, self._engine.metrics.stage_seconds(self._model.name, "model")
        device = devices[next(_turns) % len(devices)]  # An image's sums stay on one device.

        def run_kernel(kernel: Kernel, /, *inputs: Any) -> list[Any]:
            started = time.perf_counter()
            outputs = device.run_kernel(kernel, *inputs)
            seconds.observe(time.perf_counter() - started)
            return outputs

        sizing = self._size(image.pixels.shape[:-1], image.wanted)
        tiler = Tiler(run_kernel, self._network, image.pixels, sizing.grids, sizing.block_tiles, image.inverse)
        canvas = Canvas(run_kernel, image.inverse.covered_size, self._outputs, self.rule, scores)
        return image, sizing, Pipeline(tiler, canvas, image.wanted), canvas

    def _finish(self, canvas: Canvas, image: PreparedImage) -> tuple[Array, Array | None]:
        """The mask and the scores on the input's grid. Outside the region, or what was trimmed, the class is 0."""
        with self._engine.metrics.stage_seconds(self._model.name, "stitch").time():
            inverse, multilabel, scores = image.inverse, self.rule.multilabel, canvas.scores
            mask = inverse.restore(canvas.mask if multilabel else canvas.mask[0])
            if image.region:
                mask *= image.region.ids
            for plane in mask if multilabel else [mask]:
                plane[...] = clean_mask(plane, self._options.min_size, self._options.largest)
            if scores is None:
                return mask, None
            if self._outputs.regions:
                scores = painted_probabilities(scores, self._outputs.regions)[self.rule.classes == 2 :]
            scores = inverse.restore(scores)
            if image.region:
                scores *= image.region.ids
            if (
                len(scores) > 1
                and not multilabel
                and (image.region or scores[0].size > math.prod(inverse.covered_size))
            ):
                scores[0][~scores.any(axis=0)] = 1
            return mask, scores


async def segment_live(
    engine: Engine,
    model: Model,
    data: ImageData,
    region: ImageData | None,
    options: SegmentOptions,
    probabilities: bool,
) -> Segmented:
    """Segment for a caller who waits for the mask, whose classes are counted in the metrics."""
    segmenter = Segmenter(engine, model, options, Caller())
    image = await engine.offload(segmenter.open, data)
    area, classes = math.prod(image.size), model.manifest.classes
    # A picture's mask travels as a PNG, which is small. A volume's travels as it is.
    size = area * (4 * classes * probabilities + (len(image.size) == 3) * (classes if model.manifest.multilabel else 1))
    reply = reply_bytes(size, "ask for the mask alone, or send the image in parts")
    result = await segmenter.run(image, region, probabilities, reply)
    _count_pixels(engine, model, result)
    return result


def _count_pixels(engine: Engine, model: Model, result: Segmented) -> None:
    """From a grid of some thousands of pixels, which is plenty to see a drift."""
    planes = result.mask if model.manifest.multilabel else result.mask[None]
    step = max(1, round((planes[0].size / 2**14) ** (1 / planes[0].ndim)))
    sample = planes[:, *[np.s_[::step]] * planes[0].ndim].reshape(len(planes), -1)
    counts = sample.sum(axis=1) if model.manifest.multilabel else np.bincount(sample[0])
    for name, count in zip(model.class_names, counts.tolist(), strict=False):
        engine.metrics.predictions(model.name, name).inc(count * planes.size / sample.size)
    if result.confidence is not None:
        engine.metrics.confidence(model.name).observe(result.confidence)


def to_probabilities(scores: Array, classes: int) -> Array:
    """(*pixels, classes) for `Segmented.scores`."""
    return np.stack([1 - scores[0], scores[0]], axis=-1) if len(scores) < classes else np.moveaxis(scores, 0, -1)
