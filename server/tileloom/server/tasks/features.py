"""Feature extraction: a layer's values for whole images, as vectors."""

from collections.abc import Sequence

from tileloom.core.model.features import feature_length
from tileloom.core.model.tensors import check_finite
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.images import Item, Outcome, gather_if_small, run_images
from tileloom.server.tasks.memory import reply_bytes
from tileloom.wire.errors import attempt
from tileloom.wire.settings import FeatureSettings

_ENVELOPE_BYTES = 32


def _checked(vector: Array) -> Array:
    check_finite(vector)
    return vector


class Extractor:
    """One layer of one model, pooled in one way."""

    def __init__(self, engine: Engine, model: Model, settings: FeatureSettings, caller: Caller) -> None:
        model.require("classify", "multilabel", "embed")
        self.layer_name = settings.layer or model.manifest.default_layer
        self._layer = model.layer(self.layer_name)
        self._engine, self._model, self._settings, self._caller = engine, model, settings, caller
        self.length = feature_length(self._layer, settings)

    async def run(self, images: Sequence[Item]) -> list[Outcome]:
        """Each image's float32 vector, or its error."""
        if self._caller.live:
            return await gather_if_small(self._engine, ("features", self._model, self._settings), images, self._run)
        return await self._run(images)

    async def _run(self, images: Sequence[Item]) -> list[Outcome]:
        reply = reply_bytes(len(images) * (4 * self.length + _ENVELOPE_BYTES), "send fewer images, or pool")
        session, features = await self._model.session_for(self._layer), (self._layer, self._settings)
        vectors = await run_images(self._engine, self._model, session, images, self._caller, reply, features)
        return [attempt(_checked, vector) for vector in vectors]
