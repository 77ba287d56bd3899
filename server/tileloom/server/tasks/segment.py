"""Segmentation: an image of any size, through a model that takes tiles. Segment and Evaluate both run this."""

import asyncio
import itertools
import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileloom.core.decision import Rule, painted_probabilities
from tileloom.core.io.decode import LazyImage
from tileloom.core.io.files import describe
from tileloom.core.io.masks import Mask, read_mask
from tileloom.core.model.kernels import Kernel
from tileloom.core.model.manifest import build_manifest
from tileloom.core.model.tensors import check_maps, input_shape
from tileloom.core.tiling.blocks import Block
from tileloom.core.tiling.canvas import Canvas
from tileloom.core.tiling.grid import TileGrid, plan_tiles
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.tiling.plans import format_shape, plan_tiling
from tileloom.core.tiling.tiler import Network, Tiler, tile_values, working_values
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.transforms.postprocess import clean_mask
from tileloom.core.types import Array, Geometry, ImageData, Shape
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.memory import reply_bytes, working
from tileloom.wire.settings import Tiling, check_count

_turns = itertools.count()
_MOST_BLOCKS_IN_FLIGHT = 8
_BATCHES_OF_MEMORY = 24
"""The blocks in work take at most as much memory as so many full batches."""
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

    def _grids(self, shape: Shape, region: Array | None = None) -> list[TileGrid]:
        plan = self.plan if len(shape) == len(self.plan.tile) else self.plan.over_slices()
        return plan_tiles(shape, plan, self._engine.devices[0].pads_batches, region)

    def _tile_shape(self, grid: TileGrid) -> Shape:
        return input_shape(self._network.input, grid.input_tile[-self._network.input.axes :])

    def _block_tiles(self, grids: list[TileGrid]) -> int:
        """A batch, unless on a CPU the blending of so many tiles would not stay in the cache."""
        device, batch = self._engine.devices[0], self._model.session.batch_sizes(self._tile_shape(grids[0]))[-1]
        fitting = max(device.batch_bytes // (4 * tile_values(grids[0], self._network)), 1)
        return batch if device.pads_batches or self._network.input.batch else min(batch, fitting)

    def open(self, data: ImageData) -> LazyImage:
        """Refuse, from its header alone, an image that would be too much work. This blocks."""
        limits = self._engine.limits
        image = LazyImage(data, limits, self._network.input.axes)
        grids = self._grids(self._preprocess.output_size(image.size, limits, image.geometry))
        what = f"the image ({describe(image.size)}) at stride {format_shape(self.plan.stride)}"
        limits.check("tiles", sum(grid.count for grid in grids), what)
        return image

    def _cost(self, image: LazyImage, grids: list[TileGrid], scores: bool, in_flight: int) -> int:
        """About how many bytes the work needs at its peak, with so many blocks in work at once."""
        limits, classes, area = self._engine.limits, self._outputs.kept, math.prod(image.size)
        what = f"the image ({describe(image.size)}) with {self.rule.classes} classes"
        limits.check("values", max(area * scores, math.prod(grids[0].tile)) * classes, what)
        decoding = self._preprocess.host_bytes(image)
        result = area * ((classes if self.rule.multilabel else 1) + 4 * classes * scores)
        result += area * _CLEANING_BYTES * bool(self._options.min_size or self._options.largest)
        tiles = min(self._block_tiles(grids), grids[0].count)
        blending = 4 * working_values(grids, tiles, in_flight, self._network) * (self._engine.devices[0].gpu is None)
        network = self._model.session.run_bytes(self._tile_shape(grids[0]), tiles)
        # Decoding is over before the first tile is cut, and at most half of what it took is kept.
        return max(decoding, decoding // 2 + result + blending + network)

    def _budget(self, image: LazyImage, scores: bool) -> tuple[int, int]:
        """How many blocks to have in work at once, and the cost of that.

        The device runs one block while others are cut and folded, unless that takes too much memory.
        """
        engine = self._engine
        grids = self._grids(self._preprocess.output_size(image.size, engine.limits, image.geometry))
        block_bytes = 4 * self._block_tiles(grids) * tile_values(grids[0], self._network)
        fitting = _BATCHES_OF_MEMORY * engine.devices[0].batch_bytes // block_bytes
        in_flight = max(min(engine.cores + 1, _MOST_BLOCKS_IN_FLIGHT, fitting), 1)
        cost = self._cost(image, grids, scores, in_flight)
        return (in_flight, cost) if cost <= engine.limits.memory // 2 else (1, self._cost(image, grids, scores, 1))

    async def run(self, image: LazyImage, region: ImageData | None, scores: bool, extra_bytes: int = 0) -> Segmented:
        """With `scores`, the probabilities leave the device too. `extra_bytes` are reserved for the caller."""
        engine = self._engine
        in_flight, cost = self._budget(image, scores)
        async with working(engine, cost + extra_bytes):
            prepared = await engine.offload(self._prepare, image, region)
            canvas, tiles = await self._run_tiles(prepared, scores, in_flight)
            mask, found = await engine.offload(self._finish, canvas, prepared)
        return Segmented(mask, found, prepared.region, image.geometry, tiles, canvas.confidence)

    def _prepare(self, image: LazyImage, region: ImageData | None) -> PreparedImage:
        with self._engine.metrics.stage_seconds(self._model.name, "decode").time():
            pixels, inverse = self._preprocess.prepare(image)
            if region is None:
                return PreparedImage(pixels, inverse, None, None)
            mask = read_mask(region, "region", 2, self._engine.limits, image.size, geometry=image.geometry)
            return PreparedImage(pixels, inverse, mask, inverse.needed(mask.ids.view(bool)))

    async def _run_tiles(self, image: PreparedImage, scores: bool, in_flight: int) -> tuple[Canvas, int]:
        engine, model = self._engine, self._model
        device = engine.devices[next(_turns) % len(engine.devices)]  # An image's sums stay on one device.
        device_seconds = engine.metrics.stage_seconds(model.name, "model")

        def run_kernel(kernel: Kernel, /, *inputs: Any) -> list[Any]:
            started = time.perf_counter()
            outputs = device.run_kernel(kernel, *inputs)
            device_seconds.observe(time.perf_counter() - started)
            return outputs

        grids = await engine.offload(self._grids, image.pixels.shape[:-1], image.wanted)
        batch = self._block_tiles(grids)
        tiler = Tiler(run_kernel, self._network, image.pixels, grids, batch, image.inverse)
        threshold = 0.5 if self.rule.threshold is None else self.rule.threshold
        canvas = Canvas(run_kernel, image.inverse.covered_size, self._outputs, self.rule.multilabel, threshold, scores)
        full, tiles = sum(grid.count for grid in grids) > batch, 0

        def cut(block: Block) -> tuple[Array | None, Any]:
            indices = block.tile_indices(image.wanted)
            return indices, tiler.cut(block, indices) if indices is None or len(indices) else None

        async def run_block(block: Block) -> Any:
            nonlocal tiles
            indices, inputs = await engine.offload(cut, block)
            if inputs is None:
                return None
            results = await engine.batcher.submit(model.session, inputs, self._caller, full=full)
            del inputs
            check_maps(results.shape[1:], model.manifest.output, block.grid.input_tile[-model.manifest.input.axes :])
            tiles += len(results)
            engine.metrics.tiles(model.name).inc(len(results))
            return await engine.offload(tiler.fold, block, indices, results)

        def merge(block: Block, sums: Any) -> None:
            for box, values in tiler.merge(block, sums):
                canvas.draw(box, values)

        # Blocks are merged in order, so the result does not depend on who else is calling.
        blocks, running = tiler.blocks(), deque[tuple[Block, asyncio.Task[Any]]]()
        try:
            while True:
                for block in itertools.islice(blocks, in_flight - len(running)):
                    running.append((block, asyncio.create_task(run_block(block))))
                if not running:
                    return canvas, tiles
                await engine.offload(merge, running[0][0], await running[0][1])
                running.popleft()
        finally:
            for _, task in running:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Or asyncio would log a failure that nobody looked at.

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
