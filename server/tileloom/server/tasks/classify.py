"""Classification: probabilities for whole images, and the labels that they choose."""

from collections.abc import Sequence

import numpy as np

from tileloom.core.model.tensors import check_probabilities, to_classes
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.images import Item, Outcome, run_images
from tileloom.wire.errors import TileloomError, attempt


async def classify(engine: Engine, model: Model, images: Sequence[Item], caller: Caller) -> list[Outcome]:
    """Each image's float32 probability for each class, or its error."""
    outcomes = await run_images(engine, model, model.session, images, caller)
    raw = [outcome for outcome in outcomes if not isinstance(outcome, TileloomError)]
    if not raw:
        return outcomes
    probabilities = to_classes(np.asarray(raw), model.manifest)
    rows, suspect = iter(probabilities), np.isnan(probabilities).any()

    def next_row(output: Array) -> Array:
        row: Array = next(rows)
        if suspect:
            check_probabilities(row, output)
        return row

    return [attempt(next_row, outcome) for outcome in outcomes]
