"""The user's images as a model's inputs."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.model.manifest import Manifest
from tileloom.core.model.tensors import to_input
from tileloom.core.tiling.plans import usual_tile
from tileloom.core.types import Array, ImageData
from tileloom.wire.errors import InvalidInput

Image = Path | ImageData
_PIXELS = 2**21
"""About how many pixels the tiles of a set of images have together."""


def take_inputs(images: Sequence[Image], manifest: Manifest) -> Array:
    """Each image after the model's own preprocessing, or for segmentation some tiles from seeded places in each."""
    preprocess, limits, rng = manifest.preprocessor(), Limits.from_environment(), np.random.default_rng(0)
    tile, inputs = usual_tile(manifest), []
    for image in images:
        try:
            values = preprocess.read(LazyImage(image.read_bytes() if isinstance(image, Path) else image, limits))
        except InvalidInput as error:
            raise InvalidInput(f"{image if isinstance(image, Path) else 'an image'}: {error}") from None
        if not manifest.segments:
            inputs.append(values)
            continue
        box = (1,) * (values.ndim - 1 - len(tile)) + tile  # A 2-D model takes a volume's slices.
        values = np.pad(
            values, [(0, max(side - length, 0)) for side, length in zip((*box, 0), values.shape, strict=True)]
        )
        count = min(_PIXELS // len(images), values[..., 0].size) / math.prod(tile)
        for corner in rng.integers(np.subtract(values.shape[:-1], box) + 1, size=(math.ceil(count), len(box))):
            inputs.append(values[tuple(map(slice, corner, corner + box))].reshape(*tile, -1).copy())
    return to_input(np.stack(inputs), manifest.input)
