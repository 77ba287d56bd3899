"""Segmentation: an image of any size, through a model that takes tiles."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from tileloom.core.io.decode import DECODING_BYTES, LazyImage
from tileloom.core.io.files import describe, size_of
from tileloom.core.io.masks import Mask, read_mask
from tileloom.core.model.tensors import activate, check_probabilities, to_input, to_maps
from tileloom.core.tiling.grid import Mosaic, count_tiles
from tileloom.core.tiling.plans import Plan
from tileloom.core.tiling.tta import TtaTransform, views_for
from tileloom.core.transforms.steps import resize
from tileloom.core.types import Array, ImageData, Size
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller, abandon
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import InvalidSettings


@dataclass(frozen=True)
class PreparedImage:
    """An image that is decoded, checked and ready to be cut."""

    size: Size
    """Of the upright input, and so of the result."""
    region: Mask | None
    image: Array
    """Preprocessed: float32, (H, W, C)."""
    wanted: Array | None
    """The pixels of `image` that the region's result depends on."""


def choose_threshold(asked: float | None, stored: float | None, classes: int) -> float | None:
    """The threshold for two classes; with more, the most probable class wins."""
    if classes == 2:
        return next(value for value in (asked, stored, 0.5) if value is not None)
    if asked is not None:
        raise InvalidSettings(f"a threshold applies to two classes, and there are {classes}")
    return None


def decide(scores: Array, threshold: float | None) -> Array:
    """uint8 class ids for scores as `Segmenter.run` gives them."""
    if threshold is not None:
        positive: Array = scores[0] >= np.float32(threshold)
        return positive.view(np.uint8)
    # argmax along the first axis would copy every score.
    ids, best = np.zeros(scores.shape[1:], np.uint8), scores[0].copy()
    for index in range(1, len(scores)):
        np.putmask(ids, scores[index] > best, index)
        np.maximum(best, scores[index], out=best)
    return ids


def to_probabilities(scores: Array) -> Array:
    """(H, W, classes) for scores as `Segmenter.run` gives them."""
    return np.stack([1 - scores[0], scores[0]], axis=2) if len(scores) == 1 else scores.transpose(1, 2, 0)


class Segmenter:
    """One model under one tiling."""

    def __init__(self, engine: Engine, model: Model, plan: Plan, caller: Caller) -> None:
        engine.limits.check("pixels", math.prod(plan.tile), "the tile")
        self._engine, self._model, self._plan, self._caller = engine, model, plan, caller
        self._views = views_for(plan.tta)
        # With two classes the first's probability follows from the second's, which halves the work.
        self._channels = 1 if model.manifest.classes == 2 else model.manifest.classes

    def open(self, image: ImageData) -> LazyImage:
        """Refuse, from its header alone, an image that would be too much work."""
        limits, plan = self._engine.limits, self._plan
        picture = LazyImage(image, limits)
        size = self._model.preprocess.output_size(picture.size, limits)
        tiles = sum(count_tiles(view.size(size), plan) for view in self._views)
        what = f"the image ({describe(picture.size)})"
        limits.check("tiles", tiles, f"{what} at stride {plan.stride[0]}")
        pixels = max(math.prod(picture.size), math.prod(map(max, size, plan.tile)))
        limits.check("values", pixels * self._channels, f"{what} with {self._model.manifest.classes} classes")
        return picture

    def footprint(self, picture: LazyImage, copies: int) -> int:
        """About how many bytes the image will need, if its probabilities are held so many more times."""
        pixels = max(
            math.prod(picture.size), math.prod(self._model.preprocess.output_size(picture.size, self._engine.limits))
        )
        canvases = 1 + (len(self._views) > 1)
        return pixels * (DECODING_BYTES + 4 * (self._channels * canvases + self._model.manifest.classes * copies))

    def prepare(self, picture: LazyImage, region: ImageData | None) -> PreparedImage:
        with self._engine.metrics.stage_seconds(self._model.name, "decode").time():
            return self._prepare(picture, region)

    def _prepare(self, picture: LazyImage, region: ImageData | None) -> PreparedImage:
        pixels = picture.decode(self._model.manifest.input.channels)
        size, image = size_of(pixels.values), self._model.preprocess(pixels)
        if region is None:
            return PreparedImage(size, None, image, None)
        mask = read_mask(region, "region", 2, self._engine.limits, size)
        wanted = mask.ids.view(bool)
        if size_of(image) != size:
            import cv2

            touched = resize(wanted[..., None].astype(np.float32), size_of(image))[..., 0] > 0
            wanted = cv2.dilate(touched.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        return PreparedImage(size, mask, image, wanted)

    async def run(self, scene: PreparedImage) -> tuple[Array, int]:
        """Probabilities as float32 (classes, H, W), and the number of tiles run.

        For two classes only the second's are given, as (1, H, W).
        """
        total, tiles = await self._run_view(scene, self._views[0])
        for view in self._views[1:]:
            scores, count = await self._run_view(scene, view)
            await self._engine.offload(np.add, total, scores, total)
            tiles += count
        return await self._engine.offload(self._finish, total, scene), tiles

    async def _run_view(self, scene: PreparedImage, view: TtaTransform) -> tuple[Array, int]:
        engine, session, spec = self._engine, self._model.session, self._model.manifest.input
        mosaic = await engine.offload(self._lay_out, scene, view)
        batches = mosaic.places(session.batch_sizes((*mosaic.tile, spec.channels))[-1])

        def cut_next() -> tuple[Array, Array] | None:
            places = next(batches, None)
            return None if places is None else (places, to_input(mosaic.cut(places), spec))

        # Batches are blended in order, so the result does not depend on who else is calling.
        running: deque[tuple[Array, asyncio.Future[Array]]] = deque()
        tiles = 0
        try:
            while (cut := await engine.offload(cut_next)) or running:
                if cut:
                    running.append((cut[0], engine.batcher.submit(session, cut[1], self._caller)))
                    tiles += len(cut[0])
                # Each device keeps one batch running and one waiting while the host cuts and blends.
                if not cut or len(running) > 2 * len(engine.devices):
                    places, outputs = running.popleft()
                    await engine.offload(self._blend, mosaic, places, await outputs)
        finally:
            for _, outputs in running:
                abandon(outputs)
        return view.undo(await engine.offload(mosaic.finish)), tiles

    def _lay_out(self, scene: PreparedImage, view: TtaTransform) -> Mosaic:
        wanted = None if scene.wanted is None else view.apply(scene.wanted)
        plan = self._plan.fitted(view.size(size_of(scene.image)), self._engine.devices[0].pads_batches)
        return Mosaic(view.apply(scene.image), wanted, plan, self._channels)

    def _blend(self, mosaic: Mosaic, places: Array, outputs: Array) -> None:
        manifest = self._model.manifest
        with self._engine.metrics.stage_seconds(self._model.name, "stitch").time():
            probabilities = activate(to_maps(outputs, manifest.output, mosaic.tile), manifest)
            check_probabilities(probabilities, outputs)
            mosaic.add(places, probabilities[:, -self._channels :])
        self._engine.metrics.tiles(self._model.name).inc(len(places))

    def _finish(self, scores: Array, scene: PreparedImage) -> Array:
        if len(self._views) > 1:
            scores /= len(self._views)
        if scores.shape[1:] != scene.size:
            scores = np.stack([resize(plane[..., None], scene.size)[..., 0] for plane in scores])
        np.minimum(scores, 1, out=scores)
        if scene.region:
            scores *= scene.region.ids
            if len(scores) > 1:
                scores[0] += 1 - scene.region.ids
        return scores
