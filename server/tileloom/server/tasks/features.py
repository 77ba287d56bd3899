"""Feature extraction: a layer's values for whole images, as vectors."""

import math
from collections.abc import Sequence

import numpy as np

from tileloom.core.model.tensors import check_finite, to_source_order
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.images import Item, Outcome, run_images
from tileloom.wire.errors import attempt
from tileloom.wire.settings import FeatureSettings

_SLICE_VALUES = 2**24
"""How many of a layer's values are held before they are pooled."""


class Extractor:
    """One layer of one model, pooled in one way."""

    def __init__(self, engine: Engine, model: Model, settings: FeatureSettings, caller: Caller) -> None:
        model.require("classify", "multilabel", "embed")
        self.layer_name = settings.layer or model.manifest.default_layer
        self._layer = layer = model.layer(self.layer_name)
        self._engine, self._model, self._settings, self._caller = engine, model, settings, caller
        self.length = math.prod(layer.shape) if settings.pooling == "flatten" else layer.shape[layer.channel_axis]

    async def run(self, images: Sequence[Item]) -> list[Outcome]:
        """Each image's float32 vector, or its error."""
        engine = self._engine
        session = await engine.offload(self._model.session_for, self._layer)
        step = max(1, _SLICE_VALUES // math.prod(self._layer.shape))
        vectors: list[Outcome] = []
        for start in range(0, len(images), step):
            outputs = await run_images(engine, self._model, session, images[start : start + step], self._caller)
            vectors += await engine.offload(self._to_vectors, outputs)
        return vectors

    def _to_vectors(self, outputs: list[Outcome]) -> list[Outcome]:
        return [attempt(self._to_vector, output) for output in outputs]

    def _to_vector(self, output: Array) -> Array:
        values: Array = to_source_order(output[None], self._layer)[0].astype(np.float32)
        check_finite(values)
        if self._settings.pooling != "flatten":
            values = np.moveaxis(values, self._layer.channel_axis, 0).reshape(self.length, -1)
            values = values.mean(axis=1) if self._settings.pooling == "average" else values.max(axis=1)
        values = values.ravel()
        if self._settings.normalize:
            values /= np.linalg.norm(values.astype(np.float64)) or 1
        return values
